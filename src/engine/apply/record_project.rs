//! What a run leaves in the project's record: grants, held changes, and how far it has read.

use std::collections::HashSet;

use super::execute::{Ending, Execution, Extent};
use crate::base::error::Result;
use crate::engine::plan::step::Step;
use crate::state::format::record::{Deferred, Grant, Held, HoldReason, ProjectRecord};
use crate::state::{Audit, Writer};

/// How many pull requests and commands are remembered as used.
const REMEMBERED: usize = 500;

impl Execution<'_> {
    /// `record` may be newer than the one that the plan saw, so only this run's share is changed.
    pub fn record_project(
        &self,
        record: &mut ProjectRecord,
        held: &[Held],
        units: &HashSet<String>,
        settings_held: bool,
    ) {
        let (extent, is_targeted) = (self.extent, self.extent != Extent::Whole);
        let (evidence, rules) = (&self.gate.evidence, self.gate.rules);
        // A step that was not planned for real says nothing about its holds and grants.
        let is_judged = |step: &Step, ending: &Ending| match ending {
            Ending::Done(_) | Ending::Held(_) => true,
            Ending::Locked(_) => false,
            _ => step.failure().is_none() && step.change().is_none_or(|change| !change.provisional),
        };
        let (judged, unjudged): (Vec<_>, Vec<_>) =
            self.ended().partition(|(step, ending)| is_judged(step, ending));
        let names = |steps: &[(&Step, &Ending)]| {
            steps
                .iter()
                .map(|(step, _)| (step.unit().to_owned(), step.name().to_owned()))
                .collect::<HashSet<_>>()
        };
        let (judged_names, unjudged_names) = (names(&judged), names(&unjudged));
        let covers = |unit: &Option<String>, name: &str| {
            let key = (unit.clone().unwrap_or_default(), name.to_owned());
            match unit {
                None => extent != Extent::Repairs,
                Some(_) => {
                    !unjudged_names.contains(&key) && (!is_targeted || judged_names.contains(&key))
                }
            }
        };
        let unfinished = judged
            .iter()
            .filter(|(_, ending)| matches!(ending, Ending::Failed { .. } | Ending::Stopped { .. }));
        // A repair that Vault refuses would otherwise fail every later apply.
        let unfinished = unfinished.filter(|(step, ending)| {
            step.is_workspace()
                || !matches!(ending, Ending::Failed { .. })
                || step.change().is_none_or(|change| !change.repair)
        });
        let unfinished: HashSet<&String> =
            unfinished.filter_map(|(step, _)| step.fingerprint()).collect();

        if evidence.mismatch.is_none() {
            let is_new = |pull: &Option<u64>| {
                pull.is_none_or(|pull| {
                    !record.read_pull_requests.contains(&pull)
                        || self.planned.preview.record.read_pull_requests.contains(&pull)
                })
            };
            record.grants.extend(
                evidence
                    .grants
                    .iter()
                    .filter(|grant| is_new(&grant.pull_request))
                    .cloned()
                    .collect::<Vec<_>>(),
            );
        }
        record.grants.retain(|grant| {
            !covers(&grant.unit, &grant.name) || unfinished.contains(&grant.fingerprint)
        });
        for voted in evidence.held.iter().flatten() {
            record
                .held
                .iter_mut()
                .filter(|held| held.fingerprint == voted.fingerprint)
                .for_each(|held| held.clone_from(voted));
        }
        let is_rejected = |grant: &Grant| {
            record.held.iter().any(|held| {
                held.fingerprint == grant.fingerprint && held.reason == HoldReason::Rejected
            }) && !evidence.is_override
        };
        record.grants = record.grants.iter().filter(|grant| !is_rejected(grant)).cloned().collect();
        record.held.retain(|old| !covers(&old.unit, &old.name));
        record.held.extend(held.iter().cloned());
        record.held.sort_by(|a, b| (&a.unit, &a.name).cmp(&(&b.unit, &b.name)));

        if extent == Extent::Repairs {
            return;
        }
        let is_open = |name: &str| unjudged_names.iter().any(|(_, open)| open == name);
        record
            .deferred
            .retain(|deferred| is_targeted || deferred.name.as_deref().is_some_and(is_open));
        let undecided =
            unjudged.iter().filter(|(step, _)| step.change().is_some() || step.failure().is_some());
        for name in undecided
            .map(|(step, _)| Some(step.name().to_owned()))
            .chain(is_targeted.then_some(None))
            .filter(|_| !evidence.authors.is_empty())
        {
            remember(
                &mut record.deferred,
                &[Deferred {
                    name,
                    authors: evidence.authors.clone(),
                    pull_request: evidence.pull_requests.first().copied(),
                }],
            );
        }
        remember(&mut record.spent_commands, &evidence.spent_commands);
        if let Some(commit) = &evidence.reviewed_commit {
            record.reviewed_commit = Some(commit.clone());
            remember(&mut record.read_pull_requests, &evidence.pull_requests);
        }
        if evidence.mismatch.is_none() && (judged.len() + unjudged.len() == 0 || !judged.is_empty())
        {
            let seen = &self.planned.preview.record.applied_commit;
            self.displaced
                .replace(record.applied_commit.clone().filter(|_| record.applied_commit != *seen));
            record.applied_commit =
                self.run.project.commit().map(str::to_owned).or(record.applied_commit.take());
        }
        let mut settings =
            if settings_held { rules.in_force.clone() } else { rules.declared.clone() };
        settings.manual_workspaces.retain(|name| {
            units.contains(name) || self.run.loaded.manifests.workspaces.contains_key(name)
        });
        record.settings = Some(settings);
    }

    /// Runs that overlap may end in either order, and the newer commit has to stay on record.
    pub async fn keep_newer_commit(&self, writer: &Writer<'_>, audit: &Audit) -> Result<()> {
        let (project, Some(other)) = (self.run.project, self.displaced.take()) else {
            return Ok(());
        };
        let Some(ancestry) = project.ancestry().await else { return Ok(()) };
        if !ancestry.head_precedes(&other).await? {
            return Ok(());
        }
        let put_back = |record: &mut ProjectRecord| {
            if record.applied_commit.as_deref() == project.commit() {
                record.applied_commit = Some(other.clone());
            }
        };
        writer.commit(&audit.named("save"), |contents| contents.edit_project(put_back)).await
    }
}

fn remember<T: Clone + PartialEq>(list: &mut Vec<T>, new: &[T]) {
    let fresh: Vec<T> = new.iter().filter(|item| !list.contains(item)).cloned().collect();
    list.extend(fresh);
    list.drain(..list.len().saturating_sub(REMEMBERED));
}
