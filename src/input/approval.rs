//! The config's `approval` section.

use std::collections::BTreeSet;

use super::rules::{self, Draft, group_named};
use super::shapes::{APPROVAL_MODE, GATE_MODE, bounded};
use super::yaml::{List, Node, Reader, ShapeExt, Slot, Text, mapping};
use crate::model::rules::{Check, Group, Rule, Rulebook};
use crate::model::settings::{ApprovalMode, GateMode};

mapping! {
    #[derive(Clone, Debug)]
    pub struct ApprovalConfig {
        /// Which Vault changes need approval.
        vault: GateMode = GATE_MODE.or(GateMode::Destructive),
        /// Whether removing a Workspace that has resources needs approval.
        removal: ApprovalMode = APPROVAL_MODE.or(ApprovalMode::Manual),
        /// How many approvals a gated change needs.
        required: u64 = bounded().then(|count, _| Some(count as u64)).or(1),
        /// The user names of those who may approve. Empty means anyone with write access.
        approvers: Vec<String> = List(Text).then(approvers).or_default(),
        /// Lists of users and of the forge's teams (`"@ORG/TEAM"`), by the names that rules use.
        groups: Vec<Group> = rules::groups().or_default(),
        /// The group that approves loosening a denial, a check, an access test or these settings.
        owners: Option<Node> = Text.then(|_, slot| Some(slot.node.clone())).optional(),
        /// Who has to approve which changes, and which changes are forbidden.
        rules: Vec<Draft<Rule>> = rules::rules().or_default(),
        /// Programs that judge the plan of each unit that has changes.
        checks: Vec<Draft<Check>> = rules::checks().or_default(),
    }
}

impl ApprovalConfig {
    /// Gives each rule and check its effect, now that all groups are known.
    pub(super) fn fill_in_groups(&mut self, reader: &Reader) {
        self.owners.iter().for_each(|name| drop(group_named(name, &self.groups, reader)));
        let of_rules = self.rules.iter_mut().map(|(rule, written, _)| (&mut rule.effect, written));
        let of_checks =
            self.checks.iter_mut().map(|(check, written, _)| (&mut check.failure, written));
        for (effect, written) in of_rules.chain(of_checks) {
            if let Some(filled) = written.with_group(&self.groups, reader) {
                *effect = filled;
            }
        }
    }

    /// The forge's teams that any group has.
    pub fn teams(&self) -> BTreeSet<&String> {
        self.groups.iter().flat_map(Group::teams).collect()
    }

    /// The owners and the rules. The checks' files and the access tests are not in the config.
    pub fn rulebook(&self) -> Rulebook {
        let is_owner =
            |group: &&Group| self.owners.as_ref().and_then(Node::text) == Some(&group.name);
        Rulebook {
            owners: self.groups.iter().find(is_owner).cloned(),
            rules: self.rules.iter().map(|(rule, ..)| rule.clone()).collect(),
            ..Rulebook::default()
        }
    }
}

/// Normalises the names (no `@`, lower case, sorted), so that a different spelling or order does
/// not count as a change to the approval settings.
fn approvers(names: Vec<String>, slot: Slot<'_>) -> Option<Vec<String>> {
    if names.iter().any(|name| name.contains('/')) {
        return slot.reject(
            "`approvers` takes user names, not teams",
            "list the team's members, or put the team in one of the `groups` and write a rule",
        );
    }
    let names: BTreeSet<String> =
        names.into_iter().map(|name| name.trim_start_matches('@').to_lowercase()).collect();
    Some(names.into_iter().collect())
}
