//! A pin: which code a downloaded module is. The state stores pins, so their serialized form is part of the
//! state format.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::{digest, redact};

/// One downloaded module.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pin {
    /// Such as `module.db`, or [`Pin::ROOT`].
    pub address: String,
    /// As `tofu` has normalised it.
    pub source: String,
    /// The call's `version`, as it is written.
    pub constraint: Option<String>,
    pub version: Option<String>,
    pub commit: Option<String>,
    /// The digest of the files.
    pub content: String,
}

/// `source` without its `//subdirectory`.
pub fn package_of(source: &str) -> String {
    let (address, query) = source.split_at(source.find('?').unwrap_or(source.len()));
    let start = address.find("://").map_or(0, |at| at + 3);
    let end = address[start..].find("//").map_or(address.len(), |at| start + at);
    [&address[..end], query].concat()
}

impl Pin {
    /// The address of the root module.
    pub const ROOT: &str = "module";

    pub fn package(&self) -> String {
        format!("{} {}", package_of(&self.source), self.version.as_deref().unwrap_or_default())
    }

    /// Identifies what the code asks for. Pins that share it and differ in their revision have moved.
    pub fn upstream(&self) -> String {
        digest::sha256(format!("{} {:?}", package_of(&self.source), self.constraint))
    }

    /// Which code this is, such as `1.4.0, commit 0123456789ab`.
    pub fn revision(&self) -> String {
        let exact = match &self.commit {
            Some(commit) => format!("commit {}", digest::short(commit)),
            None => format!("files {}", digest::short(&self.content)),
        };
        self.version.as_ref().map_or(exact.clone(), |version| format!("{version}, {exact}"))
    }
}

impl fmt::Display for Pin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", redact::without_credentials(&self.source), self.revision())
    }
}
