//! Computes the Vault plan from the manifests and the index. Planning needs no Vault token and no
//! state key.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

use super::pair::{Pairing, pair_all};
use super::step::{Sending, VaultPlan, VaultRemoval, VaultWrite};
use super::{access_diffs, diff, refusals};
use crate::base::digest;
use crate::base::error::{Error, Problem, Result};
use crate::input::manifest::{Manifests, Resource};
use crate::model::address::Address;
use crate::model::change::{Action, Certainty, Change, ChangeKind, Loss};
use crate::model::diff::{Field, Shown};
use crate::model::ids::{Fingerprint, NodeName};
use crate::model::settings::Method;
use crate::vault::paths::edit::Edit;
use crate::vault::paths::hierarchy::Hierarchy;
use crate::vault::paths::kinds::{Removal, Write};
use crate::vault::paths::mask::Mask;
use crate::vault::paths::{lockout, mount};
use crate::vault::stored::index::{Entry, VaultIndex};

pub struct Planner<'a> {
    pub project: &'a str,
    pub manifests: &'a Manifests,
    /// The state's random id, which salts masked values. Empty while there is no state.
    pub lineage: &'a str,
    /// Whether the run's token comes from a login, and so is revoked when the run ends.
    pub logs_in: bool,
}

impl Planner<'_> {
    fn mask(&self) -> Mask<'_> {
        Mask { salt: self.lineage }
    }

    fn changes(&self) -> ChangeBuilder<'_> {
        ChangeBuilder { project: self.project, mask: self.mask() }
    }

    /// `renamed` maps Workspaces' old names to their new ones.
    pub fn plan(
        &self,
        index: &VaultIndex,
        renamed: &BTreeMap<NodeName, NodeName>,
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

        let removals = RemovalPlanner::new(self.changes(), self.manifests, index);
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
                }
                Some((key, old)) => {
                    let removal = removals.plan(key, &old);
                    plan.removals.push(self.replace(&mut step, resource, removal, &old));
                }
            }
            plan.writes.insert(resource.name.clone(), step);
        }
        plan.removals.extend(stored.iter().map(|(key, old)| removals.plan(key.clone(), old)));
        problems.extend(refusals::removals(
            self.manifests,
            &plan,
            index,
            &moves,
            &hierarchy,
            self.mask(),
        ));
        Error::check(problems)?;
        access_diffs::explain(&mut plan, index);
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
            dependencies: resource
                .dependencies
                .iter()
                .map(|dependency| dependency.name.clone())
                .collect(),
            ..Entry::default()
        };
        entry.data = self.mask().apply(&resource.data, entry.kind().is_secret());
        entry
    }

    fn create(&self, step: &mut VaultWrite, resource: &Resource) {
        let action = if resource.method == Method::Get { Action::Read } else { Action::Create };
        let mut change =
            self.changes().build(&step.name, action, &step.entry, None, Some(&resource.data));
        change.notes = cautions(&step.entry, resource, self.logs_in);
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
        step.entry.reworded.clone_from(&old.reworded);
        let old_name = NodeName::new(old.name(&key));
        step.continues = Some(key);
        if old.is_outcome_unknown() {
            step.unsettled = Some(outcome_unknown(&old_name));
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
                "put it back; to start over and lose what is there, remove the resource in one change and add it again in the next",
            )
        };
        edit.refused.iter().map(refuse).collect()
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
        let (sends, is_renamed) = (step.sending != Sending::AsFollowUp, old_name != step.name);
        let action = match resource.method {
            _ if !sends && old.orphan != step.entry.orphan => Action::Update,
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
        change.notes = cautions(&step.entry, resource, self.logs_in);
        if resource.method == Method::Post && step.entry.kind().write == Write::Once {
            change
                .notes
                .push("the request is sent again; what the earlier one made stays valid".into());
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
        // Only a destructive follow-up can be gated, so only that one counts in the plan's id.
        if !destructive {
            change.fingerprint = None;
        }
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
        let action = if old.method == Method::Get && resource.method == Method::Get {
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
        change.notes = cautions(&step.entry, resource, self.logs_in);
        change.notes.extend(match removal.change.action {
            _ if action == Action::Read => None,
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

fn outcome_unknown(name: &NodeName) -> Error {
    Error::new(
        "outcome unknown: an earlier run sent this request and did not record the answer, and a second one would make a second result",
        format!(
            "look in Vault, then run `countersign state settle {name} --retry` to send it again, or `countersign state settle {name} --done` to leave it"
        ),
    )
}

#[derive(Clone, Copy)]
pub struct ChangeBuilder<'a> {
    pub project: &'a str,
    pub mask: Mask<'a>,
}

impl ChangeBuilder<'_> {
    /// Builds a change with its diff and fingerprint. `body` is the declared body, or `None` for a
    /// removal. The fingerprint hashes that body unmasked, so that it does not depend on the salt.
    pub fn build(
        &self,
        name: &str,
        action: Action,
        entry: &Entry,
        old: Option<&Entry>,
        body: Option<&Map<String, Value>>,
    ) -> Change {
        let describe = |entry: &Entry, data| {
            let mut described = json!({"address": entry.address, "method": entry.method, "revision": entry.revision, "data": data});
            if entry.orphan {
                described["orphan"] = true.into();
            }
            described
        };
        let meaning = json!({
            "project": self.project,
            "name": name,
            "action": action,
            "before": old.map(|old| describe(old, &old.data)),
            "after": body.map(|body| describe(entry, body)),
        });
        let empty = Map::new();
        let after = if body.is_some() { &entry.data } else { &empty };
        Change {
            name: NodeName::new(name),
            kind: ChangeKind::Vault,
            action,
            what: if entry.method == Method::Get { "read" } else { entry.kind().what }.to_owned(),
            target: entry.address.to_string(),
            fingerprint: Some(Fingerprint::from_digest(digest::of_json(&meaning))),
            diff: diff::fields(old.map_or(&empty, |old| &old.data), after, self.mask),
            ..Change::default()
        }
    }
}

/// The changes to a manifest's fields other than `data`.
pub fn envelope_diff(old: &Entry, new: &Entry) -> impl Iterator<Item = Field> {
    let policy = |entry: &Entry| if entry.orphan { "orphan" } else { "delete" };
    [
        Field::changed("(path)", old.address.to_string(), new.address.to_string()),
        Field::changed("(method)", json!(old.method), json!(new.method)),
        Field::changed("(revision)", old.revision, new.revision),
        Field::changed("(deletion_policy)", policy(old), policy(new)),
    ]
    .into_iter()
    .flatten()
}

/// Notes about parts of the manifest that will not work as its author expects. `logs_in` says
/// whether the run's token comes from a login.
pub fn cautions(entry: &Entry, resource: &Resource, logs_in: bool) -> Vec<String> {
    let mut notes = Vec::new();
    if entry.is_mount() {
        notes.extend(
            mount::misplaced(&resource.data)
                .map(|field| format!("Vault ignores `{field}` here; it belongs under `config`")),
        );
    }
    if entry.address.path.starts_with("sys/") {
        notes.extend(
            lockout::unknown(&resource.data)
                .map(|field| format!("Vault ignores `{field}` in `{}`", lockout::FIELD)),
        );
    }
    let is_child_token = entry.address.path == "auth/token/create"
        && resource.data.get("no_parent") != Some(&Value::Bool(true));
    if logs_in && is_child_token {
        notes.push("this token dies with the run's login token, when the run ends; use `auth/token/create-orphan`".into());
    }
    notes
}

pub struct RemovalPlanner<'a> {
    changes: ChangeBuilder<'a>,
    manifests: &'a Manifests,
    index: &'a VaultIndex,
    /// Each declared address, as (its text in lower case, the address). An object at one of these is
    /// still wanted, and must not be deleted.
    paths: BTreeSet<(String, &'a Address)>,
}

impl<'a> RemovalPlanner<'a> {
    pub fn new(
        changes: ChangeBuilder<'a>,
        manifests: &'a Manifests,
        index: &'a VaultIndex,
    ) -> Self {
        let paths = manifests
            .resources
            .values()
            .map(|resource| (resource.address.to_string().to_lowercase(), &resource.address));
        Self { changes, manifests, index, paths: paths.collect() }
    }

    /// Plans the removal of the entry `old`. Its object is either deleted, or forgotten and left in
    /// Vault.
    pub fn plan(&self, key: String, old: &Entry) -> VaultRemoval {
        let kind = old.kind();
        let (folded, lowest) = (old.address.to_string().to_lowercase(), Address::default());
        let mut alike = self
            .paths
            .range((folded.clone(), &lowest)..)
            .take_while(|(path, _)| *path == folded)
            .map(|(_, address)| *address);
        let why_kept = match kind.removal {
            _ if old.method == Method::Get => Some("it was only read"),
            _ if old.orphan => Some("its `deletion_policy` is orphan"),
            Removal::Forget(why) => Some(why),
            Removal::Delete if matches!(kind.write, Write::ById { .. }) => None,
            Removal::Delete if alike.clone().any(|address| *address == old.address) => {
                Some("its path is still declared")
            }
            // Many engines ignore letter case in names, and Vault does not say which ones do.
            Removal::Delete if !kind.secret && alike.next().is_some() => {
                Some("a declared path differs only in letter case, and may be the same object")
            }
            Removal::Delete => None,
        };
        let action = if why_kept.is_some() { Action::Forget } else { Action::Delete };
        let mut change = self.changes.build(old.name(&key), action, old, Some(old), None);
        change.loss = Loss::data_if(why_kept.is_none() && kind.is_precious());
        if let Some(why) = why_kept {
            change.diff.clear();
            change.notes.push(why.to_owned());
        }
        if old.is_outcome_unknown() {
            change.notes.push(
                "outcome unknown: look in Vault for what an earlier run may have made".into(),
            );
        }
        let successor = old
            .retired
            .as_ref()
            .map(|retired| retired.name.clone())
            .filter(|name| self.manifests.resources.contains_key(name.as_str()));
        // The approval of a replacement covers this deletion only once the new object exists.
        if successor
            .as_ref()
            .and_then(|name| self.index.resources.get(name))
            .is_some_and(Entry::is_confirmed)
        {
            change.fingerprint = old
                .retired
                .as_ref()
                .and_then(|retired| retired.fingerprint.clone())
                .or(change.fingerprint);
        }
        VaultRemoval {
            key,
            change,
            successor,
            is_listed: true,
            ignore_failures: old.ignore_failures,
        }
    }
}
