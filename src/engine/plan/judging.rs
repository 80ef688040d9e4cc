//! Gathers what the rules need to judge a plan: the rules in force, and the facts of each change in Vault.
//! Then lists the denials.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::context::RunContext;
use super::places;
use super::step::{Step, Task};
use crate::approval::{Rules, denial_by, settings};
use crate::base::error::Result;
use crate::base::text::first_few;
use crate::engine::project::loaded::Loaded;
use crate::model::change::Change;
use crate::model::claim::Claim;
use crate::model::ids::NodeName;
use crate::model::plan::{Plan, Remark};
use crate::model::rules::Rulebook;
use crate::state::format::record::ProjectRecord;
use crate::vault::VaultIndex;
use crate::vault::access::estate::Estate;
use crate::vault::access::gains::Gains;
use crate::vault::plan::facts::Describer;

/// `renamed` has the new names of Workspaces, by their old ones.
pub fn rules_of(
    context: &RunContext<'_>,
    record: &ProjectRecord,
    renamed: &BTreeMap<NodeName, NodeName>,
    is_void: &dyn Fn(&Claim) -> bool,
) -> Result<Rules> {
    let (config, loaded) = (&context.project.config, context.loaded);
    let workspaces = loaded.manifests.workspaces.iter();
    let declared = settings::Declared {
        edition: config.edition,
        config: &config.approval,
        order: (&config.environments).into(),
        workspaces: workspaces
            .map(|(name, workspace)| (name.clone(), workspace.spec.approval))
            .collect(),
        rulebook: Rulebook {
            checks: loaded.checks.iter().map(|(check, _)| check.clone()).collect(),
            claims: loaded.claims.iter().map(|(claim, _)| claim.clone()).collect(),
            ..config.approval.rulebook()
        },
        is_void,
        renamed,
        moves: places::moves(context)?,
    };
    let settings = settings::transition(&config.name, record.settings.as_ref(), &declared);
    Ok(Rules { settings, failed_tests: BTreeSet::new(), loosened_tests: BTreeSet::new() })
}

/// Gives each change in Vault its facts, if any rule or failed test needs them.
pub fn describe_vault(loaded: &Loaded, steps: &mut [Step], index: &VaultIndex, rules: &Rules) {
    let in_force = &rules.settings.in_force.rulebook.rules;
    if in_force.is_empty() && rules.failed_tests.is_empty() && rules.loosened_tests.is_empty() {
        return;
    }
    let watched: BTreeSet<String> =
        in_force.iter().flat_map(|rule| rule.r#match.grants.clone()).collect();
    // `Gains` adjusts its estates, so it does not get the one that the access tests use.
    let estates = (!watched.is_empty())
        .then(|| (Estate::applied(index), Estate::declared(&loaded.manifests)));
    let gains = estates.as_ref().map(|(applied, declared)| Gains::new(applied, declared, &watched));
    let describer = Describer::new(index, &loaded.manifests, gains.as_ref());
    for step in steps {
        match &mut step.task {
            Task::Write(write) => describer.describe_write(write),
            Task::Remove(removal) => describer.describe_removal(removal),
            Task::Workspace(_) | Task::RemoveWorkspace(_) => {}
        }
    }
}

/// Moves each change that a rule denies from the plan's changes to its failures. A check denies all
/// the changes of a unit, so those stay listed, and the unit gets one failure.
pub fn list_denials(plan: &mut Plan, loaded: &Loaded, rules: &Rules) {
    let of_checks = plan
        .check_runs()
        .into_iter()
        .filter_map(|(unit, run)| Some(Remark::of_error(unit.as_str(), &denial_by(run)?)));
    let of_checks = Vec::from_iter(of_checks);
    plan.failures.extend(of_checks);
    let failures = &mut plan.failures;
    plan.changes.retain(|change: &Change| {
        let Some(why) = rules.own_denial(change) else { return true };
        let why = loaded
            .manifests
            .place_of(&change.name)
            .into_iter()
            .fold(why, |why, place| why.at(place));
        failures.push(Remark::of_error(&change.name, &why));
        false
    });
}

/// A notice for the rules that are new. They need no approval, so no change shows them.
pub fn new_rules(rules: &Rules, record: &ProjectRecord) -> Option<String> {
    let applied: HashSet<&String> =
        record.settings.as_ref()?.rulebook.rules.iter().map(|rule| &rule.name).collect();
    let new =
        rules.settings.declared.rulebook.rules.iter().filter(|rule| !applied.contains(&rule.name));
    let names = Vec::from_iter(new.map(|rule| format!("`{}`", rule.name)));
    (!names.is_empty()).then(|| format!("New rules, in force at once: {}.", first_few(names, 10)))
}
