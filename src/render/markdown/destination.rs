//! The parts that all comments share: the heading, code blocks, diffs and table rows.

use serde::Serialize;

use crate::base::digest;
use crate::model::change::Change;
use crate::model::ids::CommitId;
use crate::model::plan::Remark;
use crate::render::diff;
use crate::render::escape::{block, code, html_code};
use crate::render::words::counted;

/// What every comment needs to know about where it goes.
#[derive(Clone, Copy, Default)]
pub struct Destination<'a> {
    pub project: &'a str,
    /// The most bytes that it may have.
    pub limit: usize,
    pub commit: Option<&'a CommitId>,
    pub run_url: Option<&'a str>,
    /// Whether a comment can start a run. On GitLab it cannot.
    pub takes_commands: bool,
    /// The user's own layout for the plan.
    pub template: Option<&'a str>,
}

#[derive(Serialize)]
pub struct Heading {
    /// "Countersign", with the project's name unless it is the default one.
    pub(super) title: String,
    commit: Option<String>,
    run_url: Option<String>,
    takes_commands: bool,
}

impl Destination<'_> {
    pub(super) fn heading(&self) -> Heading {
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
    pub(super) fn block<'l>(
        &self,
        language: &str,
        lines: impl IntoIterator<Item = &'l str>,
    ) -> String {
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

    pub(super) fn diff(&self, summary: String, lines: &[diff::Line]) -> Option<Diff> {
        let lines: Vec<String> =
            lines.iter().map(|line| format!("{} {}", line.sign, line.text)).collect();
        (!lines.is_empty())
            .then(|| Diff { summary, block: self.block("diff", lines.iter().map(String::as_str)) })
    }

    pub(super) fn diffs<'c>(&self, changes: impl IntoIterator<Item = &'c Change>) -> Vec<Diff> {
        let diff = |change: &Change| {
            self.diff(
                format!("{} {}", change.action, html_code(&change.name)),
                &diff::lines(change),
            )
        };
        changes.into_iter().filter_map(diff).collect()
    }

    pub(super) fn errors(&self, remarks: impl IntoIterator<Item = Remark>) -> Vec<Diff> {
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
pub struct Diff {
    summary: String,
    pub(super) block: String,
}

#[derive(Serialize)]
pub struct Row {
    pub(super) action: String,
    pub(super) name: String,
    pub(super) what: String,
    pub(super) remark: String,
}
