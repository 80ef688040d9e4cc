//! The result of trying a plan's changes on a throwaway server. It is no part of the plan's id.

use serde::Serialize;

use super::finding::Finding;
use crate::base::error::Problem;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Rehearsal {
    /// The server's program and version. `None` if none was started.
    pub server: Option<String>,
    /// Why the server's network could not be cut off, if it could not.
    pub exposure: Option<String>,
    /// How many changes the server has accepted or refused.
    pub rehearsed: usize,
    pub skipped: Vec<Skip>,
    /// How many questions of the access tests the server has answered.
    pub access_questions: usize,
    /// What the server has refused. The JSON plan lists these with its other findings.
    #[serde(skip)]
    pub findings: Vec<Finding>,
    /// Why the rehearsal could not run, or not to its end.
    pub error: Option<Problem>,
}

/// A change or an access test that was not tried.
#[derive(Clone, Debug, Serialize)]
pub struct Skip {
    pub name: String,
    pub reason: String,
}

impl Rehearsal {
    pub fn has_failed(&self) -> bool {
        self.error.is_some() || !self.findings.is_empty()
    }

    /// Each finding, and the reason why the rehearsal could not run.
    pub fn problems(&self) -> impl Iterator<Item = Problem> {
        let findings = self.findings.iter().map(|finding| Problem {
            place: finding.place.clone(),
            ..Problem::new(&finding.message, "")
        });
        findings.chain(self.error.clone())
    }
}
