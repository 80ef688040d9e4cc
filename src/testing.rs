//! Builders for the tests of pure logic, which need no server.

use crate::approval::settings::Transition;
use crate::approval::{JudgedPlan, Rules};
use crate::base::digest;
use crate::input::config::Config;
use crate::input::manifest::Manifests;
use crate::model::change::{Action, Cause, Certainty, Change, ChangeKind, Loss};
use crate::model::diff::{ResourceAction, ResourceChange};
use crate::model::ids::{Fingerprint, NodeName};
use crate::model::plan::Plan;
use crate::model::settings::{ApprovalMode, Edition, GateMode};
use crate::state::format::record::{ApprovalSettings, ProjectRecord, Settings};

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
    let resource = ResourceChange {
        address: "a.b".into(),
        action: ResourceAction::Update,
        note: None,
        diff: Vec::new(),
    };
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
