//! Which changes are gated, and how the settings that say so are themselves protected.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use crate::base::digest;
use crate::input::config::{Approval, ApprovalMode, VaultGate};
use crate::input::manifest::Manifests;
use crate::model::change::{Action, Change, ChangeKind};
use crate::model::diff::Field;
use crate::model::plan;
use crate::state::format::record::Settings;

#[derive(Clone)]
pub struct Rules {
    /// The stricter of what was applied and what is declared, setting by setting.
    pub in_force: Settings,
    /// What holds once `loosening` is applied.
    pub declared: Settings,
    pub loosening: Option<Change>,
}

impl Rules {
    /// `renamed` maps Workspaces' old names to their new ones.
    pub fn new(
        project: &str,
        applied: Option<&Settings>,
        approval: &Approval,
        manifests: &Manifests,
        renamed: &BTreeMap<String, String>,
    ) -> Self {
        let manual = manifests
            .workspaces
            .values()
            .filter(|workspace| workspace.spec.approval == ApprovalMode::Manual);
        let mut declared = Settings {
            approval: approval.clone(),
            manual_workspaces: manual.map(|workspace| workspace.name.clone()).collect(),
        };
        let Some(applied) = applied else {
            return Self { in_force: declared.clone(), declared, loosening: None };
        };

        let was_manual: BTreeSet<String> = applied
            .manual_workspaces
            .iter()
            .flat_map(|name| [name, renamed.get(name).unwrap_or(name)])
            .cloned()
            .collect();
        // A Workspace whose manifest is gone stays manual until it is removed.
        declared.manual_workspaces.extend(
            was_manual.iter().filter(|name| !manifests.workspaces.contains_key(*name)).cloned(),
        );
        let (old, new) = (&applied.approval, approval);
        let narrows = old.approvers.is_empty()
            || (!new.approvers.is_empty()
                && new.approvers.iter().all(|name| old.approvers.contains(name)));
        let in_force = Settings {
            approval: Approval {
                vault: old.vault.max(new.vault),
                removal: old.removal.max(new.removal),
                // More approvals than the approvers in force can give would lock everyone out.
                required: if narrows {
                    old.required.max(new.required)
                } else {
                    old.required.max(new.required.min(old.approvers.len() as u64))
                },
                approvers: if narrows
                    && (new.approvers.is_empty() || new.approvers.len() as u64 >= old.required)
                {
                    new.approvers.clone()
                } else {
                    old.approvers.clone()
                },
            },
            manual_workspaces: &was_manual | &declared.manual_workspaces,
        };

        let strict = &in_force.approval;
        let mut diff: Vec<Field> = [
            Field::changed("approval.vault", json!(strict.vault), json!(new.vault)),
            Field::changed("approval.removal", json!(strict.removal), json!(new.removal)),
            Field::changed("approval.required", strict.required, new.required),
            Field::changed("approval.approvers", strict.approvers.clone(), new.approvers.clone()),
        ]
        .into_iter()
        .flatten()
        .collect();
        let freed = in_force.manual_workspaces.difference(&declared.manual_workspaces);
        diff.extend(freed.filter_map(|name| {
            Field::changed(format!("Workspace {name}: approval"), "manual", "auto")
        }));
        let loosening = (!diff.is_empty()).then(|| Change {
            name: "approval".into(),
            kind: ChangeKind::Settings,
            action: Action::Update,
            what: "approval settings".into(),
            fingerprint: Some(plan::to_id(digest::of_json(
                &json!({"project": project, "settings": diff}),
            ))),
            gated: true,
            notes: vec![
                "this loosens a gate; until it is approved, the stricter settings hold".into(),
            ],
            diff,
            ..Change::default()
        });
        Self { in_force, declared, loosening }
    }

    pub fn gates(&self, change: &Change) -> bool {
        let Settings { approval, manual_workspaces } = &self.in_force;
        let is_manual = manual_workspaces.contains(&change.name);
        let has_effects = change.provisional || !change.resources.is_empty();
        match (change.kind, change.action) {
            (ChangeKind::Settings, _) => true,
            (ChangeKind::Vault, _) if change.destructive => {
                approval.vault >= VaultGate::Destructive
            }
            (ChangeKind::Vault, _) => approval.vault == VaultGate::Manual && !change.follow_up,
            (ChangeKind::Workspace, Action::Forget) => {
                has_effects && approval.removal == ApprovalMode::Manual
            }
            (ChangeKind::Workspace, Action::Delete) => {
                has_effects && (approval.removal == ApprovalMode::Manual || is_manual)
            }
            (ChangeKind::Workspace, _) => has_effects && is_manual,
        }
    }
}
