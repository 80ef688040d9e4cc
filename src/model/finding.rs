//! Findings: what a server says about a plan's changes. They are no part of the plan's id.

use serde::Serialize;

use super::drift::Difference;
use crate::base::error::Place;

/// One result of checking a plan against the live Vault server, or a throwaway one.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// The name of the resource, or `vault` if the finding is about all resources.
    pub name: String,
    pub kind: FindingKind,
    pub message: String,
    pub fields: Vec<Difference>,
    #[serde(flatten)]
    pub place: Option<Place>,
}

/// The kinds of finding, the most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum FindingKind {
    /// A throwaway server has refused the change, or contradicts an access test.
    Rehearsal,
    /// Vault has no route that takes a POST to the path.
    Route,
    /// A field of `data` does not fit the route.
    Field,
    /// A create would overwrite an object that exists and is not managed.
    Overwrite,
    /// The object was changed or deleted in Vault since it was applied.
    Drift,
    /// The token lacks a capability that the apply needs.
    Capability,
    /// The change could not be checked.
    Unchecked,
    /// A create takes over an object that has the declared values already.
    Exists,
}
