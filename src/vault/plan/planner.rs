//! Computes the Vault plan from the manifests and the index. Planning needs no Vault token and no
//! state key.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};

use super::cautions::{cautions, of_second_ca};
use super::change::{ChangeBuilder, envelope_diff, rotation_diff};
use super::owners::Owners;
use super::pair::{Pairing, pair_all};
use super::removal::{self, RemovalPlanner};
use super::step::{Sending, VaultPlan, VaultRemoval, VaultWrite};
use super::{access_diffs, alarms, diff, refusals, rotation};
use crate::base::error::{Error, Problem, Result};
use crate::input::config::Auth;
use crate::input::manifest::resource::OnRemoval;
use crate::input::manifest::{Manifests, Resource};
use crate::model::change::{Action, Certainty, Change, Loss};
use crate::model::diff::{Field, Shown};
use crate::model::ids::NodeName;
use crate::model::settings::Method;
use crate::vault::paths::edit::Edit;
use crate::vault::paths::hierarchy::Hierarchy;
use crate::vault::paths::kinds::Write;
use crate::vault::paths::mask::Mask;
use crate::vault::stored::index::{Entry, VaultIndex};

pub struct Planner<'a> {
    pub project: &'a str,
    pub manifests: &'a Manifests,
    /// The state's random id, which salts masked values. Empty while there is no state.
    pub lineage: &'a str,
    /// How runs log in to Vault.
    pub auth: &'a Auth,
    pub owners: &'a Owners<'a>,
}

impl Planner<'_> {
    fn mask(&self) -> Mask<'_> {
        Mask { salt: self.lineage }
    }

    fn changes(&self) -> ChangeBuilder<'_> {
        ChangeBuilder { project: self.project, mask: self.mask() }
    }

    fn cautions(&self, entry: &Entry, resource: &Resource) -> Vec<String> {
        cautions(entry, resource, self.manifests, self.auth.logs_in())
    }

    /// `renamed` maps Workspaces' old names to their new ones. The removals of `handed_over` will
    /// not run, and so are no reason to refuse the plan.
    pub fn plan(
        &self,
        index: &VaultIndex,
        renamed: &BTreeMap<NodeName, NodeName>,
        handed_over: &BTreeSet<NodeName>,
    ) -> Result<VaultPlan> {
        let hierarchy = Hierarchy::of(self.manifests);
        let resources = self.manifests.resources.values();
        let mut declared: BTreeMap<&str, Entry> = resources
            .clone()
            .map(|resource| (resource.name.as_str(), self.entry_for(resource, &hierarchy)))
            .collect();
        let Pairing { pairs, mut stored, moves } = pair_all(&declared, index, renamed, self.mask());
        let mut problems = refusals::displaced_mounts(self.manifests, &declared, &stored, &pairs);
        problems.extend(refusals::unfinished_moves(&stored, &moves));

        let has_removals = pairs.len() < stored.len();
        let objects =
            declared.values().filter(|_| has_removals).filter_map(Entry::object).collect();
        let removals =
            RemovalPlanner::new(self.changes(), self.manifests, index, self.owners, objects);
        let mut plan = VaultPlan::default();
        for resource in resources {
            let Some(entry) = declared.remove(resource.name.as_str()) else { continue };
            let mut step =
                VaultWrite { name: resource.name.clone(), entry, ..VaultWrite::default() };
            match pairs.get(resource.name.as_str()).and_then(|key| stored.remove_entry(key)) {
                None => self.create(&mut step, resource),
                Some((key, old))
                    if old.is_same_object(&step.entry) || old.is_remounted_as(&step.entry) =>
                {
                    problems.extend(self.update(&mut step, resource, key, &old));
                    warn_of_rotated_credentials(&mut step, &old, index);
                }
                Some((key, old)) => {
                    let removal = removals.plan(key, &old);
                    plan.removals.push(self.replace(&mut step, resource, removal, &old));
                }
            }
            plan.writes.insert(resource.name.clone(), step);
        }
        plan.removals.extend(stored.iter().map(|(key, old)| removals.plan(key.clone(), old)));
        removal::note_lost_contents(&mut plan.removals, index);
        let running: Vec<&VaultRemoval> = plan
            .removals
            .iter()
            .filter(|step| !(step.is_listed && handed_over.contains(&step.change.name)))
            .collect();
        problems.extend(refusals::removals(
            self.manifests,
            &running,
            index,
            &moves,
            &hierarchy,
            self.mask(),
        ));
        Error::check(problems)?;
        access_diffs::explain(&mut plan, index);
        alarms::raise(&mut plan, index, self.auth);
        Ok(plan)
    }

    /// The entry that the index will have once `resource` is applied.
    pub fn entry_for(&self, resource: &Resource, hierarchy: &Hierarchy<'_>) -> Entry {
        let mut entry = Entry {
            address: resource.address.clone(),
            method: resource.method,
            engine: hierarchy.engine(&resource.address),
            revision: resource.revision,
            ignore_failures: resource.ignore_failures,
            orphan: resource.is_orphaned_on_removal(),
            revoke: resource.deletion_policy == OnRemoval::Revoke,
            rotate: resource.rotate,
            dependencies: resource
                .dependencies
                .iter()
                .map(|dependency| dependency.name.clone())
                .collect(),
            ..Entry::default()
        };
        entry.data = self.mask().apply(&resource.data, entry.kind());
        entry
    }

    fn create(&self, step: &mut VaultWrite, resource: &Resource) {
        let action = if resource.method == Method::Get { Action::Read } else { Action::Create };
        let mut change =
            self.changes().build(&step.name, action, &step.entry, None, Some(&resource.data));
        change.notes = self.cautions(&step.entry, resource);
        let revokes =
            Field::changed("(deletion_policy)", Value::Null, step.entry.revoke.then_some("revoke"));
        change.diff.splice(0..0, rotation_diff(None, &step.entry).into_iter().chain(revokes));
        change.loss = Loss::data_if(step.entry.erases());
        step.change = Some(change);
        step.sending = Sending::Always;
    }

    /// Plans a resource that is paired with the entry `old`, stored under `key`. Returns a problem
    /// for each edit that Vault would refuse.
    fn update(
        &self,
        step: &mut VaultWrite,
        resource: &Resource,
        key: String,
        old: &Entry,
    ) -> Vec<Problem> {
        if step.entry.engine.is_none() && old.address == step.entry.address {
            step.entry.engine.clone_from(&old.engine);
        }
        step.entry.shape = old.shape;
        step.entry.reworded.clone_from(&old.reworded);
        let old_name = NodeName::new(old.name(&key));
        step.continues = Some(key);
        if old.is_outcome_unknown() {
            step.failure = Some(outcome_unknown(&old_name));
            return Vec::new();
        }
        if old.is_remounted_as(&step.entry) {
            step.moved_from = Some(old.address.clone());
        }
        step.sending = if old.revision != step.entry.revision
            || old.intent.is_some()
            || step.moved_from.is_some()
        {
            Sending::Always
        } else if self.mask().same_fields(&old.data, &step.entry.data) {
            Sending::AsFollowUp
        } else {
            Sending::IfBodyDiffers
        };
        if !resource.templates.is_empty() {
            step.follow_up = Some(self.follow_up(step, resource));
        }

        let kind = step.entry.kind();
        let edit = if step.sending == Sending::AsFollowUp {
            Edit::default()
        } else {
            // An interrupted run may have set fields that the entry does not show.
            let on_server =
                old.intent.iter().flat_map(|intent| intent.data.clone()).chain(old.data.clone());
            Edit::between(
                kind,
                &self.mask().reveal(on_server.collect(), &resource.data),
                &resource.data,
            )
        };
        step.cleared.clone_from(&edit.cleared);
        if !old.is_confirmed() {
            self.create(step, resource);
            return Vec::new();
        }
        step.change = self.change_of_existing(step, resource, old, old_name, &edit);
        let refuse = |field| {
            Problem::at(
                &resource.place,
                format!(
                    "`{}`: Vault cannot make this change to `{field}` on an existing {}",
                    step.name, kind.what
                ),
                "put it back; to start over and lose what is there, remove the resource in one \
                 change and add it again in the next",
            )
        };
        let taken = refusals::taken_names(step, resource, old, self.mask());
        edit.refused.iter().map(refuse).chain(taken).collect()
    }

    /// The change to a resource that was applied before, or `None` if it is unchanged.
    fn change_of_existing(
        &self,
        step: &VaultWrite,
        resource: &Resource,
        old: &Entry,
        old_name: NodeName,
        edit: &Edit,
    ) -> Option<Change> {
        let sends = step.sending != Sending::AsFollowUp;
        let is_renamed = old_name != step.name;
        let settings = |entry: &Entry| (entry.deletion_policy(), entry.rotate);
        let action = match resource.method {
            _ if !sends && settings(old) != settings(&step.entry) => Action::Update,
            _ if !sends && is_renamed => Action::Rename,
            _ if !sends => return None,
            Method::Get => Action::Read,
            Method::Post if step.entry.kind().is_replaced_by_edits() => Action::Replace,
            Method::Post => Action::Update,
        };
        let mut change =
            self.changes().build(&step.name, action, &step.entry, Some(old), Some(&resource.data));
        change.previous_name = is_renamed.then_some(old_name);
        change.loss = Loss::data_if(action == Action::Replace || (sends && step.entry.erases()));
        for field in &mut change.diff {
            if matches!(field.after, None | Some(Shown::Value(Value::Null))) {
                let top = field.name.split('.').next().unwrap_or_default();
                field.note = edit
                    .fates
                    .get(&field.name)
                    .or(edit.fates.get(top))
                    .map(|fate| (*fate).to_owned());
            }
        }
        change.diff.splice(0..0, envelope_diff(old, &step.entry));
        if !sends {
            return Some(change);
        }
        change.notes = self.cautions(&step.entry, resource);
        if resource.method == Method::Post && step.entry.kind().write == Write::Once {
            let earlier = match step.entry.rotate {
                Some(_) => {
                    "a refresh revokes what the earlier one made, once its readers have the new one and the overlap is over"
                }
                None => "what the earlier one made stays valid",
            };
            change.notes.push(format!("the request is sent again; {earlier}"));
            change.notes.extend(of_second_ca(&step.entry, self.manifests));
        }
        if step.moved_from.is_some() {
            change
                .notes
                .push("remounted: its contents move with it, and its leases are revoked".into());
        }
        if old.intent.is_some() {
            change
                .notes
                .push("it is not known whether Vault has this version, so it is sent".into());
        }
        Some(change)
    }

    /// The change that the step becomes if the value of one of its templates has changed.
    fn follow_up(&self, step: &VaultWrite, resource: &Resource) -> Change {
        let destructive = step.entry.kind().is_replaced_by_edits() || step.entry.erases();
        let action = if destructive { Action::Replace } else { Action::Update };
        let mut change = self.changes().build(
            &step.name,
            action,
            &step.entry,
            Some(&step.entry),
            Some(&resource.data),
        );
        let templates = diff::fields(&Map::new(), &step.entry.data, self.mask())
            .into_iter()
            .filter(|field| matches!(field.after, Some(Shown::Reference(_))));
        change.diff = templates
            .map(|field| Field::new(field.name, field.after, Some(Shown::KnownAfterApply)))
            .collect();
        Change { certainty: Certainty::FollowUp, loss: Loss::data_if(destructive), ..change }
    }

    /// Plans a resource that kept its name but now writes another object, as after a change of
    /// path. The new object is created first. Returns the removal of the old one.
    fn replace(
        &self,
        step: &mut VaultWrite,
        resource: &Resource,
        removal: VaultRemoval,
        old: &Entry,
    ) -> VaultRemoval {
        let action = if old.method == Method::Get && resource.method == Method::Get && !old.revoke {
            Action::Read
        } else {
            Action::Replace
        };
        let mut change =
            self.changes().build(&step.name, action, &step.entry, Some(old), Some(&resource.data));
        change.diff.splice(0..0, envelope_diff(old, &step.entry));
        let loses_old = removal.change.is_destructive()
            || (old.method == Method::Post && old.kind().is_replaced_by_edits() && !old.orphan);
        change.loss = Loss::data_if(loses_old || step.entry.erases());
        change.notes = self.cautions(&step.entry, resource);
        change.notes.extend(match removal.change.action {
            _ if resource.rotate.is_some() && old.can_pass_on_credentials() => {
                Some(format!("what {} has issued is revoked after the overlap", old.address))
            }
            _ if action == Action::Read => None,
            Action::Delete if old.revoke => {
                Some(format!("what {} has issued is revoked once the new one exists", old.address))
            }
            Action::Delete => Some(format!("{} is deleted once the new one exists", old.address)),
            _ => Some(format!("{} is forgotten: {}", old.address, removal.change.notes.join("; "))),
        });
        let deletion = Change { fingerprint: change.fingerprint.clone(), ..removal.change };
        step.change = Some(change);
        step.sending = Sending::Always;
        step.replaces = Some(removal.key.clone());
        VaultRemoval {
            change: deletion,
            successor: Some(step.name.to_string()),
            is_listed: false,
            ..removal
        }
    }
}

/// Marks a step as destructive if it sends credentials in place of those that Vault has rotated.
fn warn_of_rotated_credentials(step: &mut VaultWrite, old: &Entry, index: &VaultIndex) {
    let entry = &step.entry;
    if !step.sends() && step.follow_up.is_none() {
        return;
    }
    let resends = old.revision != entry.revision && rotation::has_rotatable_credentials(entry);
    let overwrites = (resends && rotation::is_rotated(entry, index))
        || rotation::is_overwritten_by_any_write(entry, index);
    let sent = if step.sends() { &mut step.change } else { &mut step.follow_up };
    if let Some(change) = sent.as_mut().filter(|_| resends || overwrites) {
        change.loss = Loss::data_if(overwrites || change.is_destructive());
        change
            .notes
            .push(if overwrites { rotation::OVERWRITES } else { rotation::MAY_OVERWRITE }.into());
    }
}

fn outcome_unknown(name: &NodeName) -> Error {
    Error::new(
        "outcome unknown: an earlier run sent this request and did not record the answer, and a \
         second one would make a second result",
        format!(
            "look in Vault, then run `countersign state settle {name} --retry` to send it again, \
             or `countersign state settle {name} --done` to leave it"
        ),
    )
}
