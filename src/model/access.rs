//! Who may do what, before and after a change to an ACL policy or to something that carries one.

use serde::Serialize;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Access {
    /// The most alarming first. Empty if access stays as it is.
    pub paths: Vec<PathAccess>,
    /// For a policy: the declared roles, groups and entities that carry it.
    pub carriers: Vec<String>,
    pub policies_gained: Vec<String>,
    pub policies_lost: Vec<String>,
    /// Why `paths` may not be the whole story.
    pub unknown: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct PathAccess {
    /// A pattern. It stands for the paths in it that no more specific rule covers.
    pub path: String,
    /// One such path.
    pub example: String,
    pub before: Vec<&'static str>,
    pub after: Vec<&'static str>,
    pub gains: Vec<&'static str>,
    pub loses: Vec<&'static str>,
    /// Allowed, denied or required parameters, wrapping or a control group differ.
    pub conditions_changed: bool,
    pub alarms: Vec<Alarm>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Alarm {
    Sudo,
    WritesToSys,
    DenyRemoved,
    NewWildcard,
}

impl Access {
    pub fn gains_root(&self) -> bool {
        self.policies_gained.iter().any(|name| name == "root")
    }

    pub fn is_unchanged(&self) -> bool {
        self.paths.is_empty() && self.unknown.is_empty() && !self.gains_root()
    }
}
