//! Protects the approval settings themselves. Tightening one takes effect at once. Loosening one
//! is a gated change, and until that is applied the stricter value stays in force.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use crate::base::digest;
use crate::input::config::ApprovalConfig;
use crate::model::change::{Action, Change, ChangeKind, Gating};
use crate::model::diff::Field;
use crate::model::ids::{Fingerprint, NodeName};
use crate::model::settings::ApprovalMode;
use crate::state::format::record::{ApprovalSettings, Settings};

/// The settings of one run.
#[derive(Clone)]
pub struct Transition {
    /// The stricter of what was applied and what is declared, setting by setting.
    pub in_force: Settings,
    /// What will be in force once `loosening` is applied.
    pub declared: Settings,
    pub loosening: Option<Change>,
}

/// What the config and the manifests say about approval now.
pub struct Declared<'a> {
    pub config: &'a ApprovalConfig,
    /// Every declared Workspace.
    pub workspaces: BTreeMap<NodeName, ApprovalMode>,
    /// Workspaces' new names, by their old ones.
    pub renamed: &'a BTreeMap<NodeName, NodeName>,
}

impl From<&ApprovalConfig> for ApprovalSettings {
    fn from(config: &ApprovalConfig) -> Self {
        Self {
            vault: config.vault,
            removal: config.removal,
            required: config.required,
            approvers: config.approvers.clone(),
        }
    }
}

/// Compares the applied settings with the declared ones.
/// `applied` is `None` before the first apply, when there is nothing to loosen.
pub fn transition(project: &str, applied: Option<&Settings>, now: &Declared<'_>) -> Transition {
    let manual = now.workspaces.iter().filter(|(_, mode)| **mode == ApprovalMode::Manual);
    let mut declared = Settings {
        approval: now.config.into(),
        manual_workspaces: manual.map(|(name, _)| name.clone()).collect(),
    };
    let Some(applied) = applied else {
        return Transition { in_force: declared.clone(), declared, loosening: None };
    };

    // Neither renaming a manual Workspace nor removing its manifest takes its gate away.
    let was_manual: BTreeSet<NodeName> = applied
        .manual_workspaces
        .iter()
        .flat_map(|name| [name, now.renamed.get(name).unwrap_or(name)])
        .cloned()
        .collect();
    let undeclared = was_manual.iter().filter(|name| !now.workspaces.contains_key(*name));
    declared.manual_workspaces.extend(undeclared.cloned());

    let in_force = Settings {
        approval: stricter(&applied.approval, &declared.approval),
        manual_workspaces: &was_manual | &declared.manual_workspaces,
    };
    Transition { loosening: loosening(project, &in_force, &declared), in_force, declared }
}

/// The stricter of two settings, field by field. The result never requires more approvals than its
/// approvers can give, because then nobody could approve anything.
pub fn stricter(old: &ApprovalSettings, new: &ApprovalSettings) -> ApprovalSettings {
    // An empty list means anyone with write access.
    let adds_no_approver = old.approvers.is_empty()
        || (!new.approvers.is_empty()
            && new.approvers.iter().all(|name| old.approvers.contains(name)));
    let new_list_is_enough = new.approvers.is_empty() || new.approvers.len() as u64 >= old.required;
    let reachable =
        if adds_no_approver { new.required } else { new.required.min(old.approvers.len() as u64) };
    let approvers =
        if adds_no_approver && new_list_is_enough { &new.approvers } else { &old.approvers };
    ApprovalSettings {
        vault: old.vault.max(new.vault),
        removal: old.removal.max(new.removal),
        required: old.required.max(reachable),
        approvers: approvers.clone(),
    }
}

/// The change from `in_force` to `declared`, if they differ.
fn loosening(project: &str, in_force: &Settings, declared: &Settings) -> Option<Change> {
    // Every field is named here, so that a new setting cannot be loosened without approval.
    let ApprovalSettings { vault, removal, required, approvers } = &in_force.approval;
    let new = &declared.approval;
    let of_project = [
        Field::changed("approval.vault", json!(vault), json!(new.vault)),
        Field::changed("approval.removal", json!(removal), json!(new.removal)),
        Field::changed("approval.required", *required, new.required),
        Field::changed("approval.approvers", approvers.clone(), new.approvers.clone()),
    ];
    let of_workspaces = in_force
        .manual_workspaces
        .difference(&declared.manual_workspaces)
        .map(|name| Field::changed(format!("Workspace {name}: approval"), "manual", "auto"));
    let diff: Vec<Field> = of_project.into_iter().chain(of_workspaces).flatten().collect();
    if diff.is_empty() {
        return None;
    }
    let meaning = json!({"project": project, "settings": diff});
    Some(Change {
        name: NodeName::new("approval"),
        kind: ChangeKind::Settings,
        action: Action::Update,
        what: "approval settings".into(),
        fingerprint: Some(Fingerprint::from_digest(digest::of_json(&meaning))),
        gating: Gating::Gated,
        notes: vec![
            "this loosens a gate; until it is approved, the stricter settings stay in force".into(),
        ],
        diff,
        ..Change::default()
    })
}
