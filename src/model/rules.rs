//! Approval rules and checks, with their groups filled in. The state stores those that are in force,
//! so these types are part of the state format.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::alarm::Alarm;
use super::claim::Claim;
use super::globs::Globs;
use crate::base::json::is_default;

/// All that a project asks of its changes besides the plain approval settings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rulebook {
    /// Who approves a loosening, other than that of a `require`.
    pub owners: Option<Group>,
    pub rules: Vec<Rule>,
    pub checks: Vec<Check>,
    /// What the access tests say.
    pub claims: BTreeSet<Claim>,
}

impl Rulebook {
    /// The approval of one of the owners, if there are any.
    pub fn need_of_owners(&self, why: String) -> Option<Need> {
        let require = Require { from: self.owners.clone()?, count: 1 };
        Some(Need { require, source: "`approval.owners`".into(), why })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Group {
    pub name: String,
    /// In lower case: users by their names, and the forge's teams as `@ORG/TEAM`.
    pub members: BTreeSet<String>,
}

impl Group {
    pub fn teams(&self) -> impl Iterator<Item = &String> {
        self.members.iter().filter(|member| member.starts_with('@'))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Require {
    pub from: Group,
    pub count: u64,
}

/// What a rule does to a change that it matches, or a check to one that fails it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Effect {
    Require(Require),
    /// With the text to show. A check has none.
    Deny(String),
    Warn(String),
}

impl Effect {
    pub fn require(&self) -> Option<&Require> {
        match self {
            Self::Require(require) => Some(require),
            Self::Deny(_) | Self::Warn(_) => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    pub name: String,
    pub r#match: Matcher,
    #[serde(default, skip_serializing_if = "is_default")]
    pub except: Option<Matcher>,
    pub effect: Effect,
}

/// A rule's `match` or `except`. A key that is empty is not set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Matcher {
    #[serde(skip_serializing_if = "is_default")]
    pub paths: Globs,
    #[serde(skip_serializing_if = "is_default")]
    pub names: Globs,
    #[serde(skip_serializing_if = "is_default")]
    pub workspaces: Globs,
    #[serde(skip_serializing_if = "is_default")]
    pub resource_types: Globs,
    #[serde(skip_serializing_if = "is_default")]
    pub actions: BTreeSet<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub alarms: BTreeSet<Alarm>,
    /// A field's dotted name, and what its new value is compared with.
    #[serde(skip_serializing_if = "is_default")]
    pub field: Option<(String, Comparison)>,
    /// Patterns as in a policy.
    #[serde(skip_serializing_if = "is_default")]
    pub grants: BTreeSet<String>,
}

impl Matcher {
    /// Whether it has a key that is tried on each resource of a Workspace.
    pub fn has_keys_of_objects(&self) -> bool {
        !self.resource_types.is_empty() || !self.actions.is_empty() || self.field.is_some()
    }

    /// Whether it matches every change that `other` does. In doubt, it does not.
    pub fn covers(&self, other: &Self) -> bool {
        fn has_all<T: Ord>(own: &BTreeSet<T>, theirs: &BTreeSet<T>) -> bool {
            own.is_empty() || (!theirs.is_empty() && own.is_superset(theirs))
        }
        // Every key is named here, so that a new one cannot narrow a rule without approval.
        let Self { paths, names, workspaces, resource_types, actions, alarms, field, grants } =
            self;
        let covers_field = match (field, &other.field) {
            (
                Some((name, Comparison::Above(own))),
                Some((their_name, Comparison::Above(theirs))),
            ) => name == their_name && quantity(own) <= quantity(theirs),
            _ => field.is_none() || *field == other.field,
        };
        let globs = [
            (paths, &other.paths),
            (names, &other.names),
            (workspaces, &other.workspaces),
            (resource_types, &other.resource_types),
        ];
        // A pattern that ends in `wild` covers each one that starts as it does.
        let covers_all = |own: &BTreeSet<String>, theirs: &BTreeSet<String>, wild: &str| {
            let starts = || own.iter().filter_map(|pattern| pattern.strip_suffix(wild));
            let is_covered = |other: &String| {
                own.contains(other)
                    || starts().any(|start| {
                        other.starts_with(start)
                            && (wild == "*" || start.is_empty() || start.ends_with('/'))
                    })
            };
            own.is_empty() || (!theirs.is_empty() && theirs.iter().all(is_covered))
        };
        globs.iter().all(|(own, theirs)| covers_all(&own.patterns, &theirs.patterns, "**"))
            && has_all(actions, &other.actions)
            && has_all(alarms, &other.alarms)
            && covers_all(grants, &other.grants, "*")
            && covers_field
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Comparison {
    Above(String),
    Equals(serde_json::Value),
    Contains(String),
}

/// The number that `text` is, or the seconds of the duration that it is.
pub fn quantity(text: &str) -> Option<f64> {
    let number = text.trim().parse::<f64>().ok().filter(|number| number.is_finite());
    number.or_else(|| Some(crate::base::duration::parse(text)?.as_secs_f64()))
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    /// The program and its arguments.
    pub run: Vec<String>,
    /// The files and folders that it needs, from the project's folder.
    pub files: BTreeSet<String>,
    /// A hash of the contents of `files`. It is empty until they have been read.
    pub digest: String,
    pub failure: Effect,
    pub timeout_seconds: u64,
}

/// A group whose approval one change needs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Need {
    pub require: Require,
    /// What asks for it, such as "the rule `logins`".
    pub source: String,
    /// What in the change makes it match. Empty where its name and action say that.
    pub why: String,
}

/// Such as "2 from `security`, by the rule `logins`".
impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} from `{}`, by {}", self.require.count, self.require.from.name, self.source)
    }
}

/// What the rules ask for one change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Needs {
    pub groups: Vec<Need>,
    /// Whether `groups` are all that it needs, because the plain settings do not gate it.
    pub are_all: bool,
}

/// The result of one check for one unit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckRun {
    pub check: Check,
    /// Whether the config has this version of the check. If not, it is the one that was approved.
    pub is_declared: bool,
    pub end: CheckEnd,
    pub output: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CheckEnd {
    Passed,
    Failed,
    /// It gave no verdict. The text says why, and follows the check's name.
    Broken(String),
}

impl CheckRun {
    /// "the check `cost`", and which version it is if there are two.
    pub fn title(&self) -> String {
        let version = if self.is_declared { "" } else { " as last approved" };
        format!("the check `{}`{version}", self.check.name)
    }

    /// Whether the unit's changes must not run.
    pub fn denies(&self) -> bool {
        match self.end {
            CheckEnd::Passed => false,
            CheckEnd::Failed => matches!(self.check.failure, Effect::Deny(_)),
            CheckEnd::Broken(_) => true,
        }
    }
}
