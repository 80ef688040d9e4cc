//! Claims: the single statements that access tests are made of. The state stores those that are in
//! force, so these types are part of the state format.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::capabilities::Capabilities;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Claim {
    /// The name of the access test that makes the claim.
    pub test: String,
    /// A path or a pattern, as in a policy.
    pub path: String,
    pub says: Statement,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Statement {
    Can { who: String, capability: String },
    Cannot { who: String, capability: String },
    Only { allowed: BTreeSet<String>, trusted: BTreeSet<String> },
}

impl Claim {
    /// The principals that the claim is about. Those that are only trusted are not among them.
    pub fn principals(&self) -> Vec<&String> {
        match &self.says {
            Statement::Can { who, .. } | Statement::Cannot { who, .. } => vec![who],
            Statement::Only { allowed, .. } => allowed.iter().collect(),
        }
    }

    /// Whether the claim says that someone lacks access, and not that someone has it.
    pub fn keeps_out(&self) -> bool {
        !matches!(self.says, Statement::Can { .. })
    }

    /// Equal for two claims of which one may [imply](Claim::implies) the other.
    pub fn topic(&self) -> (&str, Option<&str>) {
        match &self.says {
            Statement::Can { who, .. } | Statement::Cannot { who, .. } => (&self.path, Some(who)),
            Statement::Only { .. } => (&self.path, None),
        }
    }

    /// For two claims with `only`: the one that lists the principals of both.
    pub fn also_allowing(mut self, other: &Self) -> Self {
        use Statement::Only;
        if let (Only { trusted, .. }, Only { allowed: theirs, trusted: their_trusted }) =
            (&mut self.says, &other.says)
        {
            trusted.extend(theirs | their_trusted);
        }
        self
    }

    /// Whether `other` is true wherever this claim is. In doubt, it is not.
    pub fn implies(&self, other: &Self) -> bool {
        use Statement::{Can, Cannot, Only};
        self.topic() == other.topic()
            && match (&self.says, &other.says) {
                (Can { capability: narrow, .. }, Can { capability: wide, .. })
                | (Cannot { capability: wide, .. }, Cannot { capability: narrow, .. }) => {
                    wide == narrow || wide == Capabilities::ANY
                }
                (Only { allowed, trusted }, Only { allowed: theirs, trusted: their_trusted }) => {
                    (allowed | trusted).is_subset(&(theirs | their_trusted))
                }
                _ => false,
            }
    }
}

impl fmt::Display for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = &self.path;
        match &self.says {
            Statement::Can { who, capability } => write!(f, "{who} can: {capability} on {path}"),
            Statement::Cannot { who, capability } => {
                write!(f, "{who} cannot: {capability} on {path}")
            }
            Statement::Only { allowed, trusted } => {
                write!(f, "{path} only: [{}]", Vec::from_iter(allowed | trusted).join(", "))
            }
        }
    }
}

/// Checks a path or a pattern that a user asks about. The error is a message and a next step.
pub fn check_pattern(text: &str) -> Result<String, (String, &'static str)> {
    let path = text.trim().trim_start_matches('/');
    let fixed = path.strip_suffix('*').unwrap_or(path);
    let why = if path.is_empty() {
        "is empty"
    } else if fixed.contains('*') {
        "has a `*` before its end"
    } else if path.ends_with("+*") {
        "ends in `+*`"
    } else if path.contains("//") {
        "has an empty segment"
    } else if path.contains("{{") || path.contains(['<', '>']) || path.contains(char::is_control) {
        "has a template or a control character"
    } else {
        return Ok(path.to_owned());
    };
    Err((
        format!("the path `{text}` {why}, so it can match nothing"),
        "write it as in a policy: `+` stands for one segment, and a final `*` for the rest",
    ))
}
