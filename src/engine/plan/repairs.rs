//! Brings drift into a plan, so that a repair meets the same gate as any other change.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde_json::json;

use super::builder::RunContext;
use super::step::{Step, Task};
use crate::base::error::{Error, Result};
use crate::engine::PlanOptions;
use crate::model::plan::VAULT_UNIT;
use crate::vault::{DriftChecker, Found, VaultIndex, WorkingState};

#[derive(Default)]
pub struct Repairs {
    vault: BTreeMap<String, Found>,
    /// What could not be looked at again, and why.
    unchecked: BTreeMap<String, String>,
    workspaces: BTreeSet<String>,
    /// The only nodes that may run, when the manifests' own changes are to be left alone.
    pub only: Option<HashSet<String>>,
    /// Nodes that are not repaired for that reason.
    pub waiting: Vec<String>,
}

impl RunContext<'_> {
    /// `drifted`, and what is held or granted as a repair, are looked at again now.
    pub async fn repairs(&self, drifted: &BTreeSet<String>, alone: bool) -> Result<Repairs> {
        let record = self.contents.project()?;
        let (held, granted) = (
            record.held.iter().filter(|held| held.repair),
            record.grants.iter().filter(|grant| grant.repair),
        );
        let names: BTreeSet<String> = held
            .map(|held| &held.name)
            .chain(granted.map(|grant| &grant.name))
            .chain(drifted)
            .cloned()
            .collect();
        let mut repairs = Repairs::default();
        if alone {
            let only = self.without_own_changes(&names).await?;
            repairs.waiting = names.iter().filter(|name| !only.contains(*name)).cloned().collect();
            repairs.only = Some(only);
        }
        let (workspaces, resources): (BTreeSet<String>, BTreeSet<String>) =
            names.into_iter().partition(|name| self.loaded.manifests.workspaces.contains_key(name));
        if !resources.is_empty() {
            let findings = self.check_vault_drift(|name| resources.contains(name)).await?;
            (repairs.vault, repairs.unchecked) = (findings.found, findings.unchecked);
        }
        Ok(Repairs { workspaces, ..repairs })
    }

    pub async fn check_vault_drift(
        &self,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<crate::vault::DriftFindings> {
        let working = WorkingState::open(self.contents, self.keys)?;
        // On another cluster everything would look deleted.
        working.index.require_cluster(self.project.vault.cluster().await?)?;
        let client = self.project.vault.client().await?;
        DriftChecker {
            client,
            working: &working,
            lineage: self.lineage,
            concurrency: self.bounds().vault,
        }
        .check(wanted)
        .await
    }

    /// `names` and what follows them, less whatever has, or waits for, a change that is not applied yet.
    async fn without_own_changes(&self, names: &BTreeSet<String>) -> Result<HashSet<String>> {
        let graph = &self.loaded.graph;
        let (mut only, fed) = (
            graph.with_dependants(|name| names.contains(name)),
            self.fed_by(|name| names.contains(name)),
        );
        // Any other template could only bring a rotated secret along.
        let has_templates = |name: &str| {
            self.loaded
                .manifests
                .resources
                .get(name)
                .is_some_and(|resource| !resource.templates.is_empty())
        };
        only.retain(|name| names.contains(*name) || fed.contains(name) || !has_templates(name));
        if !only.is_empty() {
            let options = PlanOptions {
                targets: only.iter().map(|name| (*name).to_owned()).collect(),
                allow_empty: true,
                ..PlanOptions::default()
            };
            let plan = self.plan(&options, &Repairs::default()).await?.preview.plan;
            let changed = plan.changes.iter().filter(|change| {
                !change.repair
                    && (!change.follow_up || change.carried_over)
                    && change.unit().is_some()
            });
            let pending: HashSet<&str> = changed
                .map(|change| change.name.as_str())
                .chain(plan.failures.iter().map(|failure| failure.name.as_str()))
                .collect();
            let waiting = graph.with_dependants(|name| pending.contains(name));
            only.retain(|name| !waiting.contains(name));
        }
        Ok(only.into_iter().map(str::to_owned).collect())
    }

    /// The nodes that take a value from one that `is_start` picks, directly or not.
    fn fed_by(&self, is_start: impl Fn(&str) -> bool) -> HashSet<&str> {
        let (graph, manifests, mut fed) =
            (&self.loaded.graph, &self.loaded.manifests, HashSet::new());
        for name in graph.order() {
            let sources = match manifests.resources.get(name) {
                Some(resource) => resource
                    .templates
                    .iter()
                    .map(|(template, _)| {
                        template
                            .secret(manifests)
                            .and_then(|secret| manifests.publisher_of(&secret.name))
                            .map_or(template.source.as_str(), |publisher| &publisher.name)
                    })
                    .collect(),
                None => graph.parents(name),
            };
            if sources.iter().any(|source| is_start(source) || fed.contains(source)) {
                fed.insert(name);
            }
        }
        fed
    }

    pub fn add_repairs(
        &self,
        steps: &mut [Step],
        repairs: &Repairs,
        index: &VaultIndex,
    ) -> Result<()> {
        self.workspaces.drifted.replace(repairs.workspaces.clone());
        if repairs.vault.is_empty() && repairs.workspaces.is_empty() && repairs.unchecked.is_empty()
        {
            return Ok(());
        }
        let key = self.keys.plan_key()?;
        let affected = self.fed_by(|name| {
            repairs.vault.get(name).is_some_and(|found| found.drift.next_step.is_none())
                || repairs.workspaces.contains(name)
        });
        for step in steps {
            let Task::Write(write) = &mut step.task else { continue };
            write.follows_repair = affected.contains(write.name.as_str());
            // As a failure it keeps its hold and its grant.
            if let Some(why) = repairs.unchecked.get(&write.name).filter(|_| write.change.is_none())
            {
                write.unsettled.get_or_insert_with(|| {
                    Error::new(
                        format!("its drift could not be checked again: {why}"),
                        "let the token read it",
                    )
                });
            }
            if let Some(found) = repairs.vault.get(&write.name) {
                write.repair(found, index, |meaning| {
                    key.digest(
                        json!({"project": self.project.config.name, VAULT_UNIT: meaning})
                            .to_string()
                            .as_bytes(),
                    )
                });
            }
        }
        Ok(())
    }
}
