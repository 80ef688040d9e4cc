//! Finds what has changed in Vault since it was applied. It only reads.

use std::collections::{BTreeMap, HashSet};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use crate::base::error::Result;
use crate::model::drift::{Drift, DriftCheck};
use crate::model::ids::NodeName;
use crate::model::settings::Method;
use crate::vault::compare::{self, Changed};
use crate::vault::paths::kinds::{Read, Write};
use crate::vault::paths::mask::Mask;
use crate::vault::paths::values::is_empty;
use crate::vault::server::read::{self, ReadResult};
use crate::vault::stored::index::Entry;
use crate::vault::stored::replies::Replies;
use crate::vault::working_state::WorkingState;
use crate::vault_api::{ApiError, Client};

pub struct DriftChecker<'a> {
    pub client: &'a Client,
    pub working: &'a WorkingState,
    pub lineage: &'a str,
    pub concurrency: usize,
}

/// Drift, with the values that a repair needs.
pub struct Found {
    pub drift: Drift,
    pub changed: Vec<Changed>,
    /// The read-back after the apply.
    pub applied: Value,
}

#[derive(Default)]
pub struct DriftFindings {
    pub found: BTreeMap<String, Found>,
    pub unchecked: BTreeMap<String, String>,
    unverifiable: BTreeMap<String, String>,
}

#[derive(Default)]
struct Comparison {
    deleted: bool,
    changed: Vec<Changed>,
    unchecked: Option<String>,
    unverifiable: Option<String>,
}

impl From<DriftFindings> for DriftCheck {
    fn from(DriftFindings { found, unchecked, unverifiable }: DriftFindings) -> Self {
        Self {
            drift: found.into_values().map(|found| found.drift).collect(),
            unchecked,
            unverifiable,
            ..Self::default()
        }
    }
}

impl DriftChecker<'_> {
    /// A server that stops answering fails the whole inspection. One that refuses a path fails only that.
    pub async fn check(&self, wanted: impl Fn(&str) -> bool) -> Result<DriftFindings> {
        let entries = self.working.index.resources.iter().filter(|(name, entry)| {
            entry.method == Method::Post && entry.retired.is_none() && wanted(name)
        });
        let judge = async |(name, entry)| match self.judge(name, entry).await {
            Err(error) if error.is_about_path() => Ok((
                name,
                entry,
                Comparison { unchecked: Some(error.summary()), ..Comparison::default() },
            )),
            verdict => verdict.map(|verdict| (name, entry, verdict)),
        };
        let entries = entries.map(|(name, entry)| (name.as_str(), entry));
        let verdicts: Vec<_> = stream::iter(entries)
            .map(judge)
            .buffer_unordered(self.concurrency)
            .try_collect()
            .await?;

        let deleted: HashSet<&str> = verdicts
            .iter()
            .filter(|(.., verdict)| verdict.deleted)
            .map(|(name, ..)| *name)
            .collect();
        let hierarchy = (!deleted.is_empty()).then(|| self.working.index.hierarchy());
        let mut findings = DriftFindings::default();
        for (name, entry, mut verdict) in verdicts {
            // A secret id cannot be read, but it does not outlive its role.
            let mut around =
                hierarchy.iter().flat_map(|hierarchy| hierarchy.surroundings(entry.item(name)));
            verdict.deleted |=
                entry.kind().write == Write::Once && around.any(|around| deleted.contains(around));
            if verdict.deleted || !verdict.changed.is_empty() {
                findings.found.insert(
                    name.to_owned(),
                    self.found(name, entry, verdict.deleted, verdict.changed),
                );
            }
            findings.unchecked.extend(verdict.unchecked.map(|why| (name.to_owned(), why)));
            findings.unverifiable.extend(
                verdict.unverifiable.filter(|_| !verdict.deleted).map(|why| (name.to_owned(), why)),
            );
        }
        Ok(findings)
    }

    async fn judge(&self, name: &str, entry: &Entry) -> Result<Comparison, ApiError> {
        let (nothing, mut verdict) = (Replies::default(), Comparison::default());
        let replies = self.working.replies(name).unwrap_or(&nothing);
        if entry.intent.is_some() {
            verdict.unchecked = Some("its last apply did not finish".into());
        } else if replies.lost {
            verdict.deleted = true;
        } else if let Some((engine, issuer)) = entry
            .engine
            .as_ref()
            .filter(|_| entry.kind().write == Write::Once)
            .zip(replies.data["issuer_id"].as_str())
        {
            let issuers = self
                .client
                .list(&entry.address.with_path(format!("{}/issuers", engine.path)))
                .await?;
            verdict.deleted = !issuers.iter().any(|id| id == issuer);
        } else {
            match read::read(self.client, &entry.address, entry.kind(), replies.id.as_deref())
                .await?
            {
                // With its mount gone there is no telling what it was, and it may be one that makes a credential.
                ReadResult::Missing
                    if entry.kind().read == Read::IfSafe && replies.read_back.is_none() =>
                {
                    verdict.unverifiable = Some("it was never read back".into())
                }
                ReadResult::Missing => verdict.deleted = true,
                ReadResult::Unreadable => {
                    verdict.unverifiable =
                        Some(format!("this {} cannot be read back", entry.kind().what))
                }
                ReadResult::Found(now) => {
                    verdict.changed = compare::with_applied(
                        entry,
                        Some(replies),
                        &now,
                        &self.working.index,
                        Mask { salt: self.lineage },
                        &self.client.version(),
                    );
                    verdict.unverifiable = never_returned(entry, &now);
                }
            }
        }
        Ok(verdict)
    }

    fn found(&self, name: &str, entry: &Entry, deleted: bool, changed: Vec<Changed>) -> Found {
        let kind = entry.kind();
        let makes_a_key = kind.precious
            && !kind.secret
            && !matches!(kind.write, Write::Mount | Write::Namespace | Write::Audit);
        let is_manual =
            matches!(kind.write, Write::Once | Write::Recreate) || (deleted && makes_a_key);
        let next_step = is_manual.then(|| format!("a repair never makes a new {}: to make one, raise the `revision` of `{name}` to {}", kind.what, entry.revision.saturating_add(1)));
        let fields =
            changed.iter().map(|field| field.show(entry, Mask { salt: self.lineage })).collect();
        let applied = self
            .working
            .replies(name)
            .and_then(|replies| replies.read_back.clone())
            .unwrap_or_default();
        Found {
            applied,
            drift: Drift {
                name: NodeName::new(name),
                what: kind.what.into(),
                deleted,
                fields,
                next_step,
                resources: Vec::new(),
            },
            changed,
        }
    }
}

fn never_returned(entry: &Entry, live: &Value) -> Option<String> {
    if entry.kind().secret || entry.data.keys().all(|field| live.get(field).is_some()) {
        return None;
    }
    let live = compare::as_request(entry.kind(), live);
    let missing =
        entry.data.iter().filter(|(field, value)| !live.contains_key(*field) && !is_empty(value));
    let fields: Vec<String> = missing.map(|(field, _)| format!("`{field}`")).collect();
    (!fields.is_empty()).then(|| format!("Vault does not give back {}", fields.join(", ")))
}
