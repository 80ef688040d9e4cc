//! The hidden lines of a comment, written as HTML comments. The first line, the marker, says which
//! kind of comment it is. The last line can store data for a later run.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub const MARKER_START: &str = "<!-- countersign:";

const DATA_START: &str = "<!-- countersign:data ";

/// The first line of a comment. Countersign recognises its own comments by this line and by their
/// author. Users' text never appears on this line.
pub fn marker(kind: &str, project: &str) -> String {
    format!("{MARKER_START}{kind} project={project} -->")
}

pub fn reply_marker(comment: u64, project: &str) -> String {
    marker(&format!("reply to={comment}"), project)
}

/// Encodes `data` as a hidden last line. Returns an empty string if the line would be longer than
/// `room` bytes.
pub fn hide(data: &impl Serialize, room: usize) -> String {
    let line = format!(
        "\n{DATA_START}{} -->\n",
        BASE64_STANDARD.encode(serde_json::to_vec(data).unwrap_or_default())
    );
    if line.len() <= room { line } else { String::new() }
}

/// Reads the data that [`hide`] stored in the last line of `comment`.
pub fn unhide<T: DeserializeOwned>(comment: &str) -> Option<T> {
    let encoded =
        comment.trim_end().lines().next_back()?.strip_prefix(DATA_START)?.strip_suffix(" -->")?;
    serde_json::from_slice(&BASE64_STANDARD.decode(encoded).ok()?).ok()
}
