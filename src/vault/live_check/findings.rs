//! What the server says about a plan's changes. It takes a token that can read, and no key.

use std::collections::BTreeSet;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::fields;
use crate::base::error::{Error, Result};
use crate::input::manifest::{Manifests, Resource};
use crate::model::change::Action;
use crate::model::ids::UnitId;
use crate::model::plan::{Finding, FindingKind};
use crate::model::settings::Method;
use crate::vault::compare;
use crate::vault::paths::hierarchy::Hierarchy;
use crate::vault::paths::kinds::{Removal, Write};
use crate::vault::paths::mask::Mask;
use crate::vault::paths::values::is_empty;
use crate::vault::plan::step::{VaultRemoval, VaultWrite};
use crate::vault::server::read::{self, Engines, ReadResult};
use crate::vault::server::rights::{self, TokenRights};
use crate::vault::stored::index::{Entry, VaultIndex};
use crate::vault::working_state::WorkingState;
use crate::vault_api::{ApiError, Client};

/// How many paths a finding about all resources names.
const NAMED: usize = 5;

pub struct LiveChecker<'a> {
    pub client: &'a Client,
    pub manifests: &'a Manifests,
    pub index: &'a VaultIndex,
    /// Where the state key is set. Its read-backs show drift in fields that are not declared too.
    pub working: Option<&'a WorkingState>,
    pub lineage: &'a str,
    pub concurrency: usize,
}

/// What a plan's writes have in common.
struct Shared<'a> {
    hierarchy: Hierarchy<'a>,
    engines: Engines,
    /// Mounts and namespaces that are not at their path yet.
    arriving: BTreeSet<&'a str>,
}

impl LiveChecker<'_> {
    pub async fn findings(
        &self,
        writes: &[&VaultWrite],
        removals: &[&VaultRemoval],
    ) -> Result<Vec<Finding>> {
        let sent = writes.iter().copied().filter(|step| step.sends());
        let arriving =
            sent.clone().filter(|step| step.continues.is_none() || step.moved_from.is_some());
        let shared = Shared {
            hierarchy: Hierarchy::of(self.manifests),
            engines: Engines::default(),
            arriving: arriving.map(|step| step.name.as_str()).collect(),
        };
        let of_writes = stream::iter(sent)
            .map(|step| self.of_write(step, &shared))
            .buffer_unordered(self.concurrency);
        let mut findings = of_writes.try_concat().await?;
        let deleted = removals.iter().filter(|step| step.change.action == Action::Delete);
        let of_removals = stream::iter(deleted).map(|step| async {
            self.or_unchecked(&step.change.name, self.drift(&step.change.name, &step.key).await)
        });
        findings.extend(of_removals.buffer_unordered(self.concurrency).try_concat().await?);
        findings.extend(
            self.or_unchecked(UnitId::VAULT_NAME, self.capabilities(writes, removals).await)?,
        );
        findings.sort_by(|a, b| (a.kind, &a.name, &a.message).cmp(&(b.kind, &b.name, &b.message)));
        findings.dedup_by(|a, b| (&a.name, &a.message) == (&b.name, &b.message));
        Ok(findings)
    }

    fn finding(&self, name: &str, kind: FindingKind, message: impl Into<String>) -> Finding {
        Finding {
            name: name.to_owned(),
            kind,
            message: message.into(),
            fields: Vec::new(),
            place: self.manifests.place_of(name).cloned(),
        }
    }

    fn or_unchecked(
        &self,
        name: &str,
        result: Result<Vec<Finding>, ApiError>,
    ) -> Result<Vec<Finding>> {
        match result {
            Err(error) if error.is_about_path() => Ok(vec![self.finding(
                name,
                FindingKind::Unchecked,
                format!("could not check: {}", error.summary()),
            )]),
            other => other.map_err(Error::from),
        }
    }

    async fn of_write(&self, step: &VaultWrite, shared: &Shared<'_>) -> Result<Vec<Finding>> {
        let Some(resource) = self
            .manifests
            .resources
            .get(&step.name)
            .filter(|resource| resource.method == Method::Post)
        else {
            return Ok(Vec::new());
        };
        let mut entry = step.entry.clone();
        if entry.engine.is_none() {
            entry.engine = shared.engines.discover(self.client, &entry.address).await;
        }
        let awaited = shared
            .hierarchy
            .containers_of(&entry.address)
            .into_iter()
            .find(|name| shared.arriving.contains(name));
        let mut findings =
            self.or_unchecked(&step.name, self.of_body(resource, &entry, awaited).await)?;
        if awaited.is_some()
            && findings.iter().any(|finding| finding.kind == FindingKind::Unchecked)
        {
            return Ok(findings);
        }
        let of_object = match step
            .continues
            .as_ref()
            .filter(|key| self.index.resources.get(*key).is_some_and(Entry::is_confirmed))
        {
            Some(key) => self.drift(&step.name, key).await,
            None => self.overwrite(resource, entry).await,
        };
        findings.extend(self.or_unchecked(&step.name, of_object)?);
        Ok(findings)
    }

    async fn of_body(
        &self,
        resource: &Resource,
        entry: &Entry,
        awaited: Option<&str>,
    ) -> Result<Vec<Finding>, ApiError> {
        let (name, address) = (&resource.name, &entry.address);
        Ok(match (self.client.route(address).await?, awaited) {
            (Some(route), _) if route.can_post => {
                let finding = |(field, message): (String, String)| Finding { place: Some(resource.place_of(&field)), ..self.finding(name, FindingKind::Field, message) };
                fields::mistakes(entry.kind(), &resource.data, &route).into_iter().map(finding).collect()
            }
            (_, Some(mount)) => vec![self.finding(mount, FindingKind::Unchecked, "could not check what lies in it, because it is not there yet")],
            _ => vec![self.finding(name, FindingKind::Route, format!("Vault has no route that takes a POST to `{address}`; check the path, and that its mount exists or is declared"))],
        })
    }

    async fn drift(&self, name: &str, key: &str) -> Result<Vec<Finding>, ApiError> {
        let Some(entry) = self
            .index
            .resources
            .get(key)
            .filter(|entry| entry.method == Method::Post && entry.intent.is_none())
        else {
            return Ok(Vec::new());
        };
        let (replies, mask) =
            (self.working.and_then(|working| working.replies(key)), Mask { salt: self.lineage });
        let changed = match read::read(
            self.client,
            &entry.address,
            entry.kind(),
            replies.and_then(|replies| replies.id.as_deref()),
        )
        .await?
        {
            ReadResult::Unreadable => return Ok(Vec::new()),
            ReadResult::Missing => {
                return Ok(vec![self.finding(
                    name,
                    FindingKind::Drift,
                    "it was deleted in Vault since it was applied",
                )]);
            }
            ReadResult::Found(now) => compare::with_applied(
                entry,
                replies,
                &now,
                self.index,
                mask,
                &self.client.version(),
            ),
        };
        let fields: Vec<_> = changed.iter().map(|field| field.show(entry, mask)).collect();
        Ok((!fields.is_empty())
            .then(|| Finding {
                fields,
                ..self.finding(
                    name,
                    FindingKind::Drift,
                    "it was changed in Vault since it was applied",
                )
            })
            .into_iter()
            .collect())
    }

    async fn overwrite(
        &self,
        resource: &Resource,
        mut entry: Entry,
    ) -> Result<Vec<Finding>, ApiError> {
        let (kind, mask) = (entry.kind(), Mask { salt: self.lineage });
        let is_managed = || {
            self.index.resources.values().any(|other| {
                other.address == entry.address
                    && other.method == Method::Post
                    && other.is_confirmed()
            })
        };
        let Some(live) = read::read(self.client, &entry.address, kind, None)
            .await?
            .found()
            .filter(|_| !is_managed())
        else {
            return Ok(Vec::new());
        };
        let masked = std::mem::replace(&mut entry.data, resource.data.clone());
        let mut changed = compare::with_manifest(&entry, &live, mask);
        entry.data = masked;
        // Settings are always there. Only a value that someone gave them can be lost.
        let is_setting = matches!(kind.removal, Removal::Forget(_))
            && kind.write == Write::Post
            && !kind.is_built_in();
        changed.retain(|field| !(is_setting && field.found.as_ref().is_none_or(is_empty)));
        let fields: Vec<_> = changed.iter().map(|field| field.show(&entry, mask)).collect();
        let is_judged = !resource.data.values().any(|value: &Value| compare::is_templated(value))
            || !kind.secret;
        Ok(match fields.is_empty() && is_judged {
            true if is_setting => Vec::new(),
            true => vec![self.finding(
                &resource.name,
                FindingKind::Exists,
                "it exists already with the declared values, is not managed, and is taken over",
            )],
            false => vec![Finding {
                fields,
                ..self.finding(
                    &resource.name,
                    FindingKind::Overwrite,
                    format!(
                        "this {} exists already and is not managed; the create would overwrite it",
                        kind.what
                    ),
                )
            }],
        })
    }

    async fn capabilities(
        &self,
        writes: &[&VaultWrite],
        removals: &[&VaultRemoval],
    ) -> Result<Vec<Finding>, ApiError> {
        let needs = rights::needs(writes, removals, self.index);
        if needs.is_empty() {
            return Ok(Vec::new());
        }
        let lacking = TokenRights::of(self.client).await?.lacking(self.client, &needs).await?;
        let writes_in =
            |needs: &[rights::Need]| needs.iter().filter(|need| need.is_write()).count();
        if lacking.is_empty() || writes_in(&lacking) < writes_in(&needs) {
            return Ok(lacking
                .iter()
                .map(|need| {
                    self.finding(
                        &need.name,
                        FindingKind::Capability,
                        format!("the token lacks {need}"),
                    )
                })
                .collect());
        }
        let mut named: Vec<String> = lacking.iter().take(NAMED).map(ToString::to_string).collect();
        named
            .extend((lacking.len() > NAMED).then(|| format!("and {} more", lacking.len() - NAMED)));
        let message = format!(
            "the token lacks every capability that the writes need: {}. For a read-only token that is right; the apply checks its own before it writes",
            named.join(", ")
        );
        Ok(vec![self.finding(UnitId::VAULT_NAME, FindingKind::Capability, message)])
    }
}
