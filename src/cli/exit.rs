//! The exit codes, and which one a result gets.

use crate::engine::commands::refresh::{CheckResult, Refreshed};
use crate::model::report::{Report, Verdict};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    Changes = 2,
    Held = 3,
    Locked = 4,
}

impl Exit {
    /// The more important of two codes. The order is `Failed`, `Locked`, `Held`, `Changes`, `Done`.
    pub(super) fn or(self, other: Self) -> Self {
        std::cmp::max_by_key(self, other, |exit| (*exit == Self::Failed, *exit as u8))
    }
}

pub fn exit_of(report: &Report) -> Exit {
    match report.verdict() {
        Verdict::Unchanged | Verdict::Applied => Exit::Done,
        Verdict::Held => Exit::Held,
        Verdict::Locked => Exit::Locked,
        Verdict::Failed => Exit::Failed,
    }
}

pub fn exit_of_checks(refreshed: &Refreshed) -> Exit {
    let exits = refreshed.units.iter().map(|unit| match unit.result {
        CheckResult::Failed => Exit::Failed,
        CheckResult::Locked => Exit::Locked,
        CheckResult::Checked | CheckResult::NotDue => Exit::Done,
    });
    exits.chain(refreshed.rotations.iter().map(exit_of)).fold(Exit::Done, Exit::or)
}
