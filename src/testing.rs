//! Builders for the tests of pure logic, which need no server.

use std::collections::{BTreeMap, BTreeSet};

use crate::approval::settings::Transition;
use crate::approval::{JudgedPlan, Rules};
use crate::base::digest;
use crate::input::config::Config;
use crate::input::manifest::Manifests;
use crate::model::change::{Action, Cause, Certainty, Change, ChangeKind, Loss};
use crate::model::diff::{ResourceAction, ResourceChange};
use crate::model::ids::{Fingerprint, NodeName};
use crate::model::plan::Plan;
use crate::model::rules::Rulebook;
use crate::model::settings::{ApprovalMode, Edition, GateMode};
use crate::state::format::record::{ApprovalSettings, ProjectRecord, Settings};
use crate::vault::VaultIndex;
use crate::vault::access::estate::Estate;
use crate::vault::access::gains::Gains;
use crate::vault::paths::hierarchy::Hierarchy;
use crate::vault::plan::facts::Describer;
use crate::vault::plan::planner::Planner;

/// An update of a Vault resource. Each `version` of it has a fingerprint of its own.
pub fn edit(name: &str, version: u32) -> Change {
    Change {
        name: NodeName::new(name),
        fingerprint: Some(Fingerprint::from_digest(digest::sha256(format!("{name} {version}")))),
        ..Change::default()
    }
}

/// A deletion in Vault that loses data, and so is gated by default.
pub fn deletion(name: &str) -> Change {
    Change { action: Action::Delete, loss: Loss::Data, ..edit(name, 0) }
}

pub fn repair(name: &str) -> Change {
    Change { cause: Cause::Drift, ..edit(name, 0) }
}

/// An update of a Workspace that changes one resource.
pub fn workspace_change(name: &str) -> Change {
    let resource = ResourceChange::new("a.b", ResourceAction::Update);
    Change { kind: ChangeKind::Workspace, resources: vec![resource], ..edit(name, 0) }
}

pub fn provisional(name: &str) -> Change {
    Change {
        certainty: Certainty::Provisional,
        fingerprint: None,
        resources: Vec::new(),
        ..workspace_change(name)
    }
}

/// The Workspace named `manual` has `approval: manual`. Removals are gated, and one approval is
/// enough.
pub fn rules(vault: GateMode) -> Rules {
    let approval = ApprovalSettings {
        vault,
        removal: ApprovalMode::Manual,
        required: 1,
        approvers: Vec::new(),
    };
    let settings = Settings {
        edition: Edition::ONE,
        approval,
        manual_workspaces: [NodeName::new("manual")].into(),
        guarded_workspaces: Default::default(),
        order: Default::default(),
        rulebook: Default::default(),
    };
    Rules {
        settings: Transition {
            in_force: settings.clone(),
            while_held: settings.clone(),
            declared: settings,
            void_claims: Default::default(),
            loosening: None,
            stops_all: false,
        },
        failed_tests: Default::default(),
        loosened_tests: Default::default(),
    }
}

pub fn judged(mut changes: Vec<Change>, rules: &Rules, record: &ProjectRecord) -> JudgedPlan {
    rules.mark(&mut changes, record);
    let mut plan = Plan { changes, ..Plan::default() };
    plan.compute_id();
    JudgedPlan { plan, rules: rules.clone(), record: record.clone() }
}

#[track_caller]
pub fn manifests(yaml: &str) -> Manifests {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("main.yaml"), yaml).unwrap();
    let root = dir.path().canonicalize().unwrap();
    let (manifests, problems) = crate::input::manifest::load(&root, &Config::load(&root).unwrap());
    assert_eq!(problems, []);
    manifests
}

/// The rulebook of a config whose `approval` section is the flow mapping with `inside`.
#[track_caller]
pub fn rulebook(inside: &str) -> Rulebook {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("countersign.yaml"), format!("approval: {{{inside}}}")).unwrap();
    let approval = Config::load(dir.path()).unwrap().approval;
    let checks = approval.checks.iter().map(|(check, ..)| check.clone()).collect();
    Rulebook { checks, ..approval.rulebook() }
}

pub fn planner(manifests: &Manifests) -> Planner<'_> {
    Planner {
        project: "p",
        manifests,
        lineage: "salt",
        auth: Box::leak(Box::default()),
        owners: Box::leak(Box::default()),
    }
}

/// The index after `yaml` has been applied.
pub fn applied(yaml: &str) -> VaultIndex {
    let manifests = manifests(yaml);
    let hierarchy = Hierarchy::of(&manifests);
    let entries = manifests.resources.values().map(|resource| {
        (resource.name.to_string(), planner(&manifests).entry_for(resource, &hierarchy))
    });
    VaultIndex { resources: entries.collect(), ..VaultIndex::default() }
}

/// The changes in Vault from the manifests `before` to `after`, with their facts. `watched` has the
/// patterns of `grants`.
#[track_caller]
pub fn described(before: &str, after: &str, watched: &BTreeSet<String>) -> Vec<Change> {
    let (index, manifests) = (applied(before), manifests(after));
    let mut plan = planner(&manifests).plan(&index, &BTreeMap::new(), &BTreeSet::new()).unwrap();
    let estates = (Estate::applied(&index), Estate::declared(&manifests));
    let gains = Gains::new(&estates.0, &estates.1, watched);
    let describer = Describer::new(&index, &manifests, Some(&gains));
    plan.writes.values_mut().for_each(|step| describer.describe_write(step));
    plan.removals.iter_mut().for_each(|step| describer.describe_removal(step));
    let removals = plan.removals.into_iter().filter(|step| step.is_listed).map(|step| step.change);
    plan.writes.into_values().filter_map(|step| step.change).chain(removals).collect()
}
