//! What is gated, and which settings are in force.

use std::collections::{BTreeMap, BTreeSet};

use crate::approval::rules::Judgement;
use crate::approval::settings::{Declared, Transition, transition};
use crate::input::approval::ApprovalConfig;
use crate::model::change::{Action, Certainty, Change, ChangeKind, Loss};
use crate::model::ids::NodeName;
use crate::model::settings::{ApprovalMode, Edition, GateMode};
use crate::state::format::record::Order;
use crate::state::format::record::Settings;
use crate::testing::{deletion, edit, provisional, repair, rules, workspace_change};

fn word(judgement: &Judgement<'_>) -> &'static str {
    match judgement {
        Judgement::Allow => "allow",
        Judgement::Require(_) => "require",
        Judgement::Deny(_) => "deny",
    }
}

#[test]
fn a_vault_change_is_gated_by_the_setting_and_by_what_it_destroys() {
    let follow_up = |change| Change { certainty: Certainty::FollowUp, ..change };
    // Under `auto`, `destructive` and `manual`.
    let table = [
        (edit("a", 0), ["allow", "allow", "require"]),
        (repair("a"), ["allow", "allow", "require"]),
        (deletion("a"), ["allow", "require", "require"]),
        (follow_up(edit("a", 0)), ["allow", "allow", "allow"]),
        (follow_up(deletion("a")), ["allow", "require", "require"]),
        (edit("manual", 0), ["allow", "allow", "require"]),
        (Change { kind: ChangeKind::Settings, ..edit("approval", 0) }, ["require"; 3]),
    ];
    for (change, expected) in table {
        let found = [GateMode::Auto, GateMode::Destructive, GateMode::Manual]
            .map(|gate| word(&rules(gate).judge(&change)));
        assert_eq!(found, expected, "{change:?}");
    }
}

#[test]
fn a_workspace_is_gated_if_it_is_manual_or_removed_and_touches_resources() {
    let with = |action, name| Change { action, ..workspace_change(name) };
    let empty = |change| Change { resources: Vec::new(), ..change };
    // Under `removal: auto` and `removal: manual`.
    let table = [
        (workspace_change("auto"), ["allow", "allow"]),
        (workspace_change("manual"), ["require", "require"]),
        (provisional("manual"), ["require", "require"]),
        (empty(workspace_change("manual")), ["allow", "allow"]),
        (with(Action::Delete, "auto"), ["allow", "require"]),
        (with(Action::Delete, "manual"), ["require", "require"]),
        (with(Action::Forget, "manual"), ["allow", "require"]),
        (empty(with(Action::Delete, "manual")), ["allow", "allow"]),
        (
            Change { loss: Loss::ImportedResources, ..with(Action::Delete, "auto") },
            ["deny", "deny"],
        ),
    ];
    for (change, expected) in table {
        let found = [ApprovalMode::Auto, ApprovalMode::Manual].map(|removal| {
            let mut rules = rules(GateMode::Manual);
            rules.settings.in_force.approval.removal = removal;
            word(&rules.judge(&change))
        });
        assert_eq!(found, expected, "{change:?}");
    }
}

fn declared(config: &ApprovalConfig) -> Declared<'_> {
    static NO_RENAMES: BTreeMap<NodeName, NodeName> = BTreeMap::new();
    Declared {
        order: Order::default(),
        edition: Edition::ONE,
        config,
        workspaces: BTreeMap::new(),
        renamed: &NO_RENAMES,
        moves: Vec::new(),
        rulebook: config.rulebook(),
        is_void: &|_| false,
    }
}

fn random_config(random: &mut fastrand::Rng) -> ApprovalConfig {
    let approvers: Vec<String> =
        ["a", "b", "c"].into_iter().filter(|_| random.bool()).map(str::to_owned).collect();
    ApprovalConfig {
        vault: [GateMode::Auto, GateMode::Destructive, GateMode::Manual][random.usize(..3)],
        removal: [ApprovalMode::Auto, ApprovalMode::Manual][random.usize(..2)],
        required: random.u64(1..=if approvers.is_empty() { 3 } else { approvers.len() as u64 }),
        approvers,
        groups: Vec::new(),
        owners: None,
        rules: Vec::new(),
        checks: Vec::new(),
    }
}

#[test]
fn no_edit_of_the_config_weakens_the_settings_in_force_or_locks_everyone_out() {
    let mut random = fastrand::Rng::with_seed(11);
    let mut loosenings = 0;
    for _ in 0..5000 {
        let old = random_config(&mut random);
        let new = random_config(&mut random);
        let [was, edition] = [(); 2].map(|()| [Edition::ONE, Edition::TWO][random.usize(..2)]);
        let applied = Settings {
            edition: was,
            approval: (&old).into(),
            manual_workspaces: BTreeSet::new(),
            ..rules(GateMode::Auto).settings.in_force
        };
        let now = Declared { edition, ..declared(&new) };
        let Transition { in_force, declared, loosening, .. } =
            transition("p", Some(&applied), &now);
        assert_eq!(in_force.edition, was.max(edition));
        let strict = &in_force.approval;
        let case = format!("{old:?} to {new:?}");

        assert!(
            strict.vault >= old.vault.max(new.vault)
                && strict.removal >= old.removal.max(new.removal)
                && strict.required >= old.required,
            "{case}"
        );
        let adds_nobody = !strict.approvers.is_empty()
            && strict.approvers.iter().all(|name| old.approvers.contains(name));
        assert!(old.approvers.is_empty() || adds_nobody, "{case}");
        assert!(
            strict.approvers.is_empty() || strict.required <= strict.approvers.len() as u64,
            "{case}"
        );
        assert_eq!(loosening.is_some(), in_force != declared, "{case}");
        loosenings += usize::from(loosening.is_some());
    }
    assert!((1000..4900).contains(&loosenings), "both outcomes must be reached: {loosenings}");
}

#[test]
fn a_manual_workspace_stays_manual_when_it_is_renamed_or_removed() {
    let config = random_config(&mut fastrand::Rng::with_seed(1));
    let [old, new] = ["old", "new"].map(NodeName::new);
    let applied = Settings {
        approval: (&config).into(),
        manual_workspaces: [old.clone()].into(),
        ..rules(GateMode::Auto).settings.in_force
    };

    let removed = transition("p", Some(&applied), &declared(&config));
    assert!(removed.in_force.manual_workspaces.contains(&old) && removed.loosening.is_none());

    let renamed = [(old, new.clone())].into();
    let freed = transition(
        "p",
        Some(&applied),
        &Declared {
            workspaces: [(new.clone(), GateMode::Auto)].into(),
            renamed: &renamed,
            ..declared(&config)
        },
    );
    assert!(freed.in_force.manual_workspaces.contains(&new));
    assert_eq!(freed.loosening.unwrap().diff[0].name, "Workspace new: approval");
}
