//! The hidden lines of a comment: the first says which comment it is, and the last carries data.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub const MARKER_START: &str = "<!-- countersign:";

const DATA_START: &str = "<!-- countersign:data ";

/// A comment is recognised by its first line and its author. Users' text is never on that line.
pub fn marker(kind: &str, project: &str) -> String {
    format!("{MARKER_START}{kind} project={project} -->")
}

pub fn reply_marker(comment: u64, project: &str) -> String {
    marker(&format!("reply to={comment}"), project)
}

/// A last line that carries `data` unseen, if it takes no more than `room`.
pub fn hide(data: &impl Serialize, room: usize) -> String {
    let line = format!(
        "\n{DATA_START}{} -->\n",
        BASE64_STANDARD.encode(serde_json::to_vec(data).unwrap_or_default())
    );
    if line.len() <= room { line } else { String::new() }
}

pub fn unhide<T: DeserializeOwned>(comment: &str) -> Option<T> {
    let encoded =
        comment.trim_end().lines().next_back()?.strip_prefix(DATA_START)?.strip_suffix(" -->")?;
    serde_json::from_slice(&BASE64_STANDARD.decode(encoded).ok()?).ok()
}
