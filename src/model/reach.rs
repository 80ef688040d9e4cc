//! The answers of `countersign access`. Their serialized form is the command's JSON.

use serde::Serialize;

use super::capabilities::Capabilities;
use super::ids::CommitId;

#[derive(Debug, Default, Serialize)]
pub struct Answer {
    pub principals: Vec<Reacher>,
    /// The ways in which a principal can get access that its policies do not give it.
    pub escalations: Vec<Escalation>,
    /// The principals for which the answer may be incomplete.
    pub unknown: Vec<Unknown>,
    /// For `who`: the policies that allow the path, and that no declared principal carries.
    pub unattached_policies: Vec<String>,
    /// With `--at`: the write of the state that the answer is about.
    pub at: Option<Write>,
}

/// A principal, with what its policies let it do.
#[derive(Debug, Serialize)]
pub struct Reacher {
    pub name: String,
    /// "role", "group", "entity", "user" and so on.
    pub kind: &'static str,
    pub capabilities: Capabilities,
    pub via: Vec<Via>,
}

/// One rule of a policy that a principal has.
#[derive(Debug, Serialize)]
pub struct Via {
    pub policy: String,
    /// The rule's path pattern.
    pub rule: String,
    pub capabilities: Capabilities,
    pub denies: bool,
    /// Whether the rule limits a request's parameters, or has another condition.
    pub has_conditions: bool,
    /// The entity and the groups through which the principal has the policy, nearest first.
    pub through: Vec<String>,
    /// With `--at`: the apply since which the principal has had this rule, if the history has it.
    pub granted: Option<Write>,
}

#[derive(Debug, Serialize)]
pub struct Escalation {
    pub name: String,
    /// What the principal would do, in order.
    pub chain: Vec<String>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Unknown {
    pub name: String,
    pub reason: String,
}

/// One write of the state, from its audit record.
#[derive(Clone, Debug, Serialize)]
pub struct Write {
    pub serial: u64,
    pub time: jiff::Timestamp,
    pub commit: Option<CommitId>,
    pub pull_requests: Vec<u64>,
    pub approvers: Vec<String>,
    pub r#override: bool,
}
