//! Protects the approval settings themselves. Tightening one takes effect at once. Loosening one
//! is a gated change, and until that is applied the stricter value stays in force.
//!
//! Moving the project to another namespace or secret store is part of that same change. Until it is
//! applied, nothing else is.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::rulebook::{Revision, revise};
use crate::base::digest;
use crate::input::approval::ApprovalConfig;
use crate::input::environments::{Environment, Environments};
use crate::model::change::{Action, Change, ChangeKind, Gating};
use crate::model::claim::Claim;
use crate::model::diff::Field;
use crate::model::ids::{Fingerprint, NodeName};
use crate::model::rules::{Check, Effect, Needs, Rulebook};
use crate::model::settings::{Edition, GateMode};
use crate::state::format::record::{ApprovalSettings, Order, Settings};

/// The name of the change that moves the project to another namespace or secret store.
pub const MOVE_NAME: &str = "settings";

/// The settings of one run.
#[derive(Clone)]
pub struct Transition {
    /// The stricter of what was applied and what is declared, setting by setting.
    pub in_force: Settings,
    /// What will be in force once `loosening` is applied.
    pub declared: Settings,
    /// What to store while `loosening` is held.
    pub while_held: Settings,
    /// The claims that stay in force only until their principals have been removed.
    pub void_claims: BTreeSet<Claim>,
    pub loosening: Option<Change>,
    /// Whether nothing may run before `loosening`: the config names another namespace or secret store
    /// than the last apply used, drops an `after` that is not met, or adds a check that may stop a change.
    pub stops_all: bool,
}

/// What the config and the manifests say about approval now.
pub struct Declared<'a> {
    pub edition: Edition,
    pub config: &'a ApprovalConfig,
    pub order: Order,
    /// Every declared Workspace.
    pub workspaces: BTreeMap<NodeName, GateMode>,
    pub rulebook: Rulebook,
    /// Whether a claim may go without approval, because its principals are gone.
    pub is_void: &'a dyn Fn(&Claim) -> bool,
    /// Workspaces' new names, by their old ones.
    pub renamed: &'a BTreeMap<NodeName, NodeName>,
    /// How the namespace and the secret store differ from those of the last apply.
    pub moves: Vec<Field>,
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

impl From<&Environments> for Order {
    fn from(environments: &Environments) -> Self {
        let entry =
            |environment: &Environment| (environment.project.clone(), environment.name.clone());
        Self {
            environments: environments.all.iter().map(entry).collect(),
            after: environments.waited_for().map(entry).collect(),
            promotion: environments.own().map(|own| own.promotion).unwrap_or_default(),
        }
    }
}

/// Compares the applied settings with the declared ones.
/// `applied` is `None` before the first apply, when there is nothing to loosen.
pub fn transition(project: &str, applied: Option<&Settings>, now: &Declared<'_>) -> Transition {
    let with_mode = |wanted| {
        BTreeSet::from_iter(
            now.workspaces
                .iter()
                .filter(|(_, mode)| **mode == wanted)
                .map(|(name, _)| name.clone()),
        )
    };
    let mut declared = Settings {
        edition: now.edition,
        approval: now.config.into(),
        manual_workspaces: with_mode(GateMode::Manual),
        guarded_workspaces: with_mode(GateMode::Destructive),
        order: now.order.clone(),
        rulebook: now.rulebook.clone(),
    };
    let applied = &*applied.map_or_else(|| Cow::Owned(declared.clone()), Cow::Borrowed);

    // Neither renaming a gated Workspace nor removing its manifest takes its gate away.
    let carried_over = |applied: &BTreeSet<NodeName>, declared: &mut BTreeSet<NodeName>| {
        let both_names =
            applied.iter().flat_map(|name| [name, now.renamed.get(name).unwrap_or(name)]);
        let was_gated: BTreeSet<NodeName> = both_names.cloned().collect();
        declared
            .extend(was_gated.iter().filter(|name| !now.workspaces.contains_key(*name)).cloned());
        &was_gated | declared
    };
    let manual_workspaces =
        carried_over(&applied.manual_workspaces, &mut declared.manual_workspaces);
    let guarded = carried_over(&applied.guarded_workspaces, &mut declared.guarded_workspaces);
    let mut revision = revise(&applied.rulebook, &declared.rulebook, now.is_void);
    let in_force = Settings {
        edition: applied.edition.max(declared.edition),
        approval: stricter(&applied.approval, &declared.approval),
        guarded_workspaces: &guarded - &manual_workspaces,
        manual_workspaces,
        order: stricter_order(&applied.order, &declared.order),
        rulebook: std::mem::take(&mut revision.in_force),
    };
    // The apply job runs only approved checks, so it cannot tell whether a change meets a new one.
    let is_new_obstacle = |check: &Check| {
        !matches!(check.failure, Effect::Warn(_))
            && applied.rulebook.checks.iter().all(|old| old.name != check.name)
    };
    let adds_a_check = declared.rulebook.checks.iter().any(is_new_obstacle);
    let mut loosening = loosening(project, &in_force, &declared, &now.moves, &revision);
    if let Some(change) = loosening.as_mut().filter(|_| adds_a_check) {
        change.notes.push("this adds a check; until it is approved, nothing is applied".into());
    }
    Transition {
        stops_all: !now.moves.is_empty() || adds_a_check,
        while_held: Settings { rulebook: revision.while_held, ..in_force.clone() },
        void_claims: revision.void_claims,
        loosening,
        in_force,
        declared,
    }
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

fn stricter_order(old: &Order, new: &Order) -> Order {
    let both = |old: &BTreeMap<String, String>, new: &BTreeMap<String, String>| {
        old.clone().into_iter().chain(new.clone()).collect()
    };
    Order {
        environments: both(&old.environments, &new.environments),
        after: both(&old.after, &new.after),
        promotion: old.promotion.max(new.promotion),
    }
}

/// What `declared` drops of the order that is in force.
fn looser_order(Order { environments, after, promotion }: &Order, declared: &Order) -> Vec<Field> {
    let lists =
        [("environments", environments, &declared.environments), ("after", after, &declared.after)];
    let dropped = lists.into_iter().flat_map(|(setting, old, new)| {
        let gone = old.iter().filter(|(state, _)| !new.contains_key(*state));
        gone.map(move |(state, name)| {
            Field::changed(format!("{setting}: {name}"), format!("state {state}"), json!(null))
        })
    });
    dropped
        .chain([Field::changed("promotion", json!(promotion), json!(declared.promotion))])
        .flatten()
        .collect()
}

/// The change from `in_force` to `declared`, with `moves`. `None` if nothing differs.
fn loosening(
    project: &str,
    in_force: &Settings,
    declared: &Settings,
    moves: &[Field],
    revision: &Revision,
) -> Option<Change> {
    // Every field is named here, so that a new setting cannot be loosened without approval.
    let ApprovalSettings { vault, removal, required, approvers } = &in_force.approval;
    let new = &declared.approval;
    let of_project = [
        Field::changed("edition", in_force.edition.number(), declared.edition.number()),
        Field::changed("approval.vault", json!(vault), json!(new.vault)),
        Field::changed("approval.removal", json!(removal), json!(new.removal)),
        Field::changed("approval.required", *required, new.required),
        Field::changed("approval.approvers", approvers.clone(), new.approvers.clone()),
    ];
    let gated = in_force.manual_workspaces.iter().chain(&in_force.guarded_workspaces);
    let of_workspaces = gated.map(|name| {
        let [old, new] = [in_force, declared].map(|settings| json!(settings.mode_of(name)));
        Field::changed(format!("Workspace {name}: approval"), old, new)
    });
    let mut diff: Vec<Field> = of_project.into_iter().chain(of_workspaces).flatten().collect();
    diff.extend(looser_order(&in_force.order, &declared.order));
    let concerns_owners = !diff.is_empty() || !moves.is_empty() || revision.concerns_owners;
    let owners = in_force.rulebook.need_of_owners(String::new()).filter(|_| concerns_owners);
    diff.extend_from_slice(&revision.diff);
    let mut notes = Vec::new();
    if in_force.order.environments.len() > declared.order.environments.len() {
        notes.push("a removed environment keeps its state and all that it has applied");
    }
    if !diff.is_empty() {
        notes
            .push("this loosens a gate; until it is approved, the stricter settings stay in force");
    }
    if !moves.is_empty() {
        notes.push("this changes where secrets are read or resources are written; until it is approved, nothing is applied");
    }
    diff.extend_from_slice(moves);
    if diff.is_empty() {
        return None;
    }
    let meaning = json!({"project": project, "settings": diff});
    let (name, what) = if moves.is_empty() {
        ("approval", "approval settings")
    } else {
        (MOVE_NAME, "project settings")
    };
    Some(Change {
        name: NodeName::new(name),
        kind: ChangeKind::Settings,
        action: Action::Update,
        what: what.into(),
        fingerprint: Some(Fingerprint::from_digest(digest::of_json(&meaning))),
        gating: Gating::Gated,
        needs: Needs {
            groups: revision.needs.iter().cloned().chain(owners).collect(),
            are_all: false,
        },
        notes: notes.into_iter().map(str::to_owned).collect(),
        diff,
        ..Change::default()
    })
}
