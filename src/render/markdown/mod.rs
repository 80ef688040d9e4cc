//! What all comments share: their marker, their templates, and fitting a size limit. Templates get
//! markdown that is escaped already.

mod drift;
mod plan;
pub mod request;
mod result;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
pub use drift::drift_issue;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, UndefinedBehavior};
pub use plan::plan;
pub use result::{failure, refusal, result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::escape::{block, code, html_code};
use super::{counted, diff};
use crate::base::digest;
use crate::base::error::{Context, Error, Result};
use crate::model::plan::{Change, Remark};

/// Template instructions before a runaway loop is stopped.
const FUEL: u64 = 50_000_000;
pub const MARKER_START: &str = "<!-- countersign:";
const DATA_START: &str = "<!-- countersign:data ";

/// What every comment needs to know about where it goes.
#[derive(Clone, Copy, Default)]
pub struct Frame<'a> {
    pub project: &'a str,
    /// The most bytes that it may have.
    pub limit: usize,
    pub commit: Option<&'a str>,
    pub run_url: Option<&'a str>,
    /// Whether a comment can start a run. On GitLab it cannot.
    pub takes_commands: bool,
    /// The user's own layout for the plan.
    pub template: Option<&'a str>,
}

/// A comment is recognised by its first line and its author. Users' text is never on that line.
pub fn marker(kind: &str, project: &str) -> String {
    format!("{MARKER_START}{kind} project={project} -->")
}

pub fn reply_marker(comment: u64, project: &str) -> String {
    marker(&format!("reply to={comment}"), project)
}

/// A last line that carries `data` unseen, if it takes no more than `room`.
fn hide(data: &impl Serialize, room: usize) -> String {
    let line = format!(
        "\n{DATA_START}{} -->\n",
        BASE64_STANDARD.encode(serde_json::to_vec(data).unwrap_or_default())
    );
    if line.len() <= room { line } else { String::new() }
}

fn unhide<T: DeserializeOwned>(comment: &str) -> Option<T> {
    let encoded =
        comment.trim_end().lines().next_back()?.strip_prefix(DATA_START)?.strip_suffix(" -->")?;
    serde_json::from_slice(&BASE64_STANDARD.decode(encoded).ok()?).ok()
}

fn render(template: &str, view: &impl Serialize) -> Result<String> {
    let failed =
        ("cannot render the comment's template", "mend the file that `comment.template` names");
    let mut environment = Environment::new();
    environment.set_syntax(
        SyntaxConfig::builder()
            .trim_blocks(true)
            .lstrip_blocks(true)
            .keep_trailing_newline(true)
            .build()
            .context(failed.0, failed.1)?,
    );
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_fuel(Some(FUEL));
    environment.render_named_str("template", template, Serde(view)).context(failed.0, failed.1)
}

/// Lists whose ends can be cut, the least important first.
type Caps = [usize; 3];

/// The longest rendering within `limit`: each list is cut only when those before it are gone.
fn fit(limit: usize, mut caps: Caps, render: impl Fn(Caps) -> Result<String>) -> Result<String> {
    let whole = render(caps)?;
    if whole.len() <= limit {
        return Ok(whole);
    }
    for list in 0..caps.len() {
        let (mut fits, mut too_many) = (0, caps[list]);
        caps[list] = 0;
        if render(caps)?.len() > limit {
            continue;
        }
        while too_many - fits > 1 {
            caps[list] = fits.midpoint(too_many);
            if render(caps)?.len() <= limit { fits = caps[list] } else { too_many = caps[list] }
        }
        caps[list] = fits;
        return render(caps);
    }
    Err(Error::new(
        format!("the comment's template gives more than {limit} bytes even with nothing listed"),
        "shorten the file that `comment.template` names",
    ))
}

/// The start of a list, and how many items are left out.
#[derive(Serialize)]
struct Cut<'a, T> {
    shown: &'a [T],
    omitted: usize,
}

fn cut<T>(items: &[T], cap: usize) -> Cut<'_, T> {
    let shown = &items[..cap.min(items.len())];
    Cut { shown, omitted: items.len() - shown.len() }
}

#[derive(Serialize)]
struct Heading {
    /// "Countersign", with the project's name unless it is the default one.
    title: String,
    commit: Option<String>,
    run_url: Option<String>,
    takes_commands: bool,
}

impl Frame<'_> {
    fn heading(&self) -> Heading {
        let is_url = |url: &&str| {
            url.starts_with("http")
                && url.chars().all(|c| c.is_ascii_alphanumeric() || ":/.-_%~".contains(c))
        };
        Heading {
            title: if self.project == "default" {
                "Countersign".into()
            } else {
                format!("Countersign ({})", code(self.project))
            },
            commit: self.commit.map(|commit| code(digest::short(commit))),
            run_url: self.run_url.filter(is_url).map(str::to_owned),
            takes_commands: self.takes_commands,
        }
    }

    /// A block of at most an eighth of the comment.
    fn block<'l>(&self, language: &str, lines: impl IntoIterator<Item = &'l str>) -> String {
        let (mut room, mut kept, mut dropped) = (self.limit / 8, Vec::new(), 0);
        for line in lines {
            match room.checked_sub(line.len() + 1).filter(|_| dropped == 0) {
                Some(left) => {
                    room = left;
                    kept.push(line);
                }
                None => dropped += 1,
            }
        }
        let rest = (dropped > 0)
            .then(|| format!("… {} more; the job's log has them", counted(dropped, "line")));
        block(language, kept.into_iter().chain(rest.as_deref()))
    }

    fn diff(&self, summary: String, lines: &[diff::Line]) -> Option<Diff> {
        let lines: Vec<String> =
            lines.iter().map(|line| format!("{} {}", line.sign, line.text)).collect();
        (!lines.is_empty())
            .then(|| Diff { summary, block: self.block("diff", lines.iter().map(String::as_str)) })
    }

    fn diffs<'c>(&self, changes: impl IntoIterator<Item = &'c Change>) -> Vec<Diff> {
        let diff = |change: &Change| {
            self.diff(
                format!("{} {}", change.action, html_code(&change.name)),
                &diff::lines(change),
            )
        };
        changes.into_iter().filter_map(diff).collect()
    }

    fn errors(&self, remarks: impl IntoIterator<Item = Remark>) -> Vec<Diff> {
        remarks
            .into_iter()
            .map(|remark| Diff {
                summary: code(&remark.name),
                block: self.block("text", remark.message.lines()),
            })
            .collect()
    }
}

#[derive(Serialize)]
struct Diff {
    summary: String,
    block: String,
}

#[derive(Serialize)]
struct Row {
    action: String,
    name: String,
    what: String,
    remark: String,
}
