//! The Vault plan: a function of the manifests and the readable index. It needs no token and no key.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::step::{VaultPlan, VaultRemoval, VaultWrite};
use super::{access_diffs, diff, pair, refusals};
use crate::base::digest;
use crate::base::error::{Error, Problem, Result};
use crate::input::manifest::{Manifests, Method, Resource};
use crate::model::address::Address;
use crate::model::change::{Action, Change, ChangeKind};
use crate::model::diff::{Field, Shown};
use crate::model::plan;
use crate::vault::paths::edit::Edit;
use crate::vault::paths::hierarchy::Hierarchy;
use crate::vault::paths::kinds::{Removal, Write};
use crate::vault::paths::mask::Mask;
use crate::vault::paths::{lockout, mount};
use crate::vault::stored::index::{Entry, VaultIndex};

pub struct Planner<'a> {
    pub project: &'a str,
    pub manifests: &'a Manifests,
    /// Empty while there is no state.
    pub lineage: &'a str,
    /// The run's token comes from a login, and is revoked at the end.
    pub logs_in: bool,
}

/// What a removal must not take with it.
struct Surviving<'a> {
    /// Each declared address, after the same in lower case.
    paths: std::collections::BTreeSet<(String, &'a Address)>,
    index: &'a VaultIndex,
}

impl Planner<'_> {
    fn mask(&self) -> Mask<'_> {
        Mask { salt: self.lineage }
    }

    /// `renamed` maps Workspaces' old names to their new ones.
    pub fn plan(
        &self,
        index: &VaultIndex,
        renamed: &BTreeMap<String, String>,
    ) -> Result<VaultPlan> {
        let hierarchy = Hierarchy::of(self.manifests);
        let mut declared: BTreeMap<&str, Entry> = self
            .manifests
            .resources
            .values()
            .map(|resource| (resource.name.as_str(), self.entry_for(resource, &hierarchy)))
            .collect();
        let mut stored = index.resources.clone();

        // Mounts first: what lies in one that moves is compared at its new path.
        let mut pairs = self.pair(&declared, &stored, true);
        let moves: Vec<(Address, Address)> = pairs
            .iter()
            .filter_map(|(name, key)| Some((stored.get(key)?, declared.get(name.as_str())?)))
            .filter(|(old, new)| old.is_remounted_as(new))
            .map(|(old, new)| (old.address.clone(), new.address.clone()))
            .collect();
        for (from, to) in &moves {
            stored.values_mut().for_each(|entry| entry.follow_mount(from, to));
        }
        // So is what names a mount that is renamed, such as an alias by its accessor.
        let renames_in = |pairs: &BTreeMap<String, String>| {
            let changed = pairs
                .iter()
                .filter(|(name, key)| name != key)
                .map(|(name, key)| (key.clone(), name.clone()));
            renamed.clone().into_iter().chain(changed).collect::<BTreeMap<_, _>>()
        };
        let mut comparable = Cow::Borrowed(&stored);
        let mount_renames = renames_in(&pairs);
        if !mount_renames.is_empty() {
            comparable.to_mut().values_mut().for_each(|entry| entry.follow_renames(&mount_renames));
        }
        pairs.extend(self.pair(&declared, &comparable, false));
        let mut problems = refusals::displaced_mounts(self.manifests, &declared, &stored, &pairs);
        problems.extend(refusals::unfinished_moves(&stored, &moves));

        let renames = renames_in(&pairs);
        if !renames.is_empty() {
            stored.values_mut().for_each(|entry| entry.follow_renames(&renames));
        }

        let declared_paths = self
            .manifests
            .resources
            .values()
            .map(|resource| (resource.address.to_string().to_lowercase(), &resource.address))
            .collect();
        let surviving = Surviving { paths: declared_paths, index };
        let mut plan = VaultPlan::default();
        for resource in self.manifests.resources.values() {
            let Some(entry) = declared.remove(resource.name.as_str()) else { continue };
            let mut step =
                VaultWrite { name: resource.name.clone(), entry, ..VaultWrite::default() };
            match pairs.get(&resource.name).and_then(|key| stored.remove_entry(key)) {
                None => self.create(&mut step, resource),
                Some((key, old))
                    if old.is_same_object(&step.entry) || old.is_remounted_as(&step.entry) =>
                {
                    problems.extend(self.update(&mut step, resource, key, old))
                }
                Some((key, old)) => {
                    let removal = self.removal(key, &old, &surviving);
                    plan.removals.push(self.replace(&mut step, resource, removal, &old));
                }
            }
            plan.writes.insert(resource.name.clone(), step);
        }
        plan.removals
            .extend(stored.iter().map(|(key, old)| self.removal(key.clone(), old, &surviving)));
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

    pub fn entry_for(&self, resource: &Resource, hierarchy: &Hierarchy<'_>) -> Entry {
        let mut entry = Entry {
            address: resource.address.clone(),
            method: resource.method,
            engine: hierarchy.engine(&resource.address),
            revision: resource.revision,
            ignore_failures: resource.ignore_failures,
            orphan: resource.orphan,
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

    fn pair(
        &self,
        declared: &BTreeMap<&str, Entry>,
        stored: &BTreeMap<String, Entry>,
        mounts: bool,
    ) -> BTreeMap<String, String> {
        let declared = declared
            .iter()
            .filter(|(_, entry)| entry.is_mount() == mounts)
            .map(|(name, entry)| (*name, entry))
            .collect();
        let stored = stored
            .iter()
            .filter(|(_, entry)| entry.is_mount() == mounts)
            .map(|(key, entry)| (key.as_str(), entry))
            .collect();
        pair::pair(&declared, &stored, self.mask())
    }

    /// The fingerprint takes the declared body as written, so that it does not depend on the salt.
    fn change(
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
            name: name.to_owned(),
            kind: ChangeKind::Vault,
            action,
            what: if entry.method == Method::Get { "read" } else { entry.kind().what }.to_owned(),
            target: entry.address.to_string(),
            fingerprint: Some(plan::to_id(digest::of_json(&meaning))),
            diff: diff::fields(old.map_or(&empty, |old| &old.data), after, self.mask()),
            ..Change::default()
        }
    }

    fn create(&self, step: &mut VaultWrite, resource: &Resource) {
        let action = if resource.method == Method::Get { Action::Read } else { Action::Create };
        let mut change = self.change(&step.name, action, &step.entry, None, Some(&resource.data));
        change.notes = self.cautions(&step.entry, resource);
        change.destructive = step.entry.erases();
        step.change = Some(change);
        step.forced = true;
    }

    fn cautions(&self, entry: &Entry, resource: &Resource) -> Vec<String> {
        let mut notes = Vec::new();
        if entry.is_mount() {
            notes.extend(
                mount::misplaced(&resource.data).map(|field| {
                    format!("Vault ignores `{field}` here; it belongs under `config`")
                }),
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
        if self.logs_in && is_child_token {
            notes.push("this token dies with the run's login token, when the run ends; use `auth/token/create-orphan`".into());
        }
        notes
    }

    fn update(
        &self,
        step: &mut VaultWrite,
        resource: &Resource,
        key: String,
        old: Entry,
    ) -> Vec<Problem> {
        if step.entry.engine.is_none() && old.address == step.entry.address {
            step.entry.engine.clone_from(&old.engine);
        }
        step.entry.reworded.clone_from(&old.reworded);
        let previous_name = Some(old.name(&key).to_owned()).filter(|name| *name != step.name);
        step.continues = Some(key);
        if old.is_outcome_unknown() {
            step.unsettled = Some(Error::new(
                "outcome unknown: an earlier run sent this request and did not record the answer, and a second one would make a second result",
                format!(
                    "look in Vault, then run `countersign state settle {0} --retry` to send it again, or `countersign state settle {0} --done` to leave it",
                    old.name(step.continues.as_deref().unwrap_or_default())
                ),
            ));
            return Vec::new();
        }

        let kind = step.entry.kind();
        // An interrupted run may have set fields that the entry does not show.
        let on_server: Map<_, _> = old
            .intent
            .iter()
            .flat_map(|intent| intent.data.clone())
            .chain(old.data.clone())
            .collect();
        let edited = !self.mask().same_fields(&old.data, &step.entry.data);
        step.moved_from = old.is_remounted_as(&step.entry).then(|| old.address.clone());
        step.forced = old.revision != step.entry.revision
            || old.intent.is_some()
            || step.moved_from.is_some();
        let edit = if edited || step.forced {
            Edit::between(kind, &self.mask().reveal(on_server, &resource.data), &resource.data)
        } else {
            Edit::default()
        };
        if !resource.templates.is_empty() {
            step.follow_up = Some(self.follow_up(step, resource));
        }
        if !old.is_confirmed() {
            self.create(step, resource);
            step.cleared = edit.cleared;
            return Vec::new();
        }

        step.is_local = !edited && !step.forced;
        let action = match resource.method {
            _ if step.is_local && old.orphan != step.entry.orphan => Action::Update,
            _ if step.is_local && previous_name.is_none() => return Vec::new(),
            _ if step.is_local => Action::Rename,
            Method::Get => Action::Read,
            Method::Post if kind.is_replaced_by_edits() => Action::Replace,
            Method::Post => Action::Update,
        };
        let mut change =
            self.change(&step.name, action, &step.entry, Some(&old), Some(&resource.data));
        change.previous_name = previous_name;
        change.destructive = action == Action::Replace || (!step.is_local && step.entry.erases());
        for field in change
            .diff
            .iter_mut()
            .filter(|field| matches!(field.after, None | Some(Shown::Value(Value::Null))))
        {
            let top = field.name.split('.').next().unwrap_or_default();
            field.note =
                edit.fates.get(&field.name).or(edit.fates.get(top)).map(|fate| (*fate).to_owned());
        }
        change.diff.splice(0..0, envelope_diff(&old, &step.entry));
        if !step.is_local {
            change.notes = self.cautions(&step.entry, resource);
            let sends_again = resource.method == Method::Post && kind.write == Write::Once;
            change.notes.extend(sends_again.then(|| {
                "the request is sent again; what the earlier one made stays valid".into()
            }));
            change.notes.extend(step.moved_from.is_some().then(|| {
                "remounted: its contents move with it, and its leases are revoked".into()
            }));
            change.notes.extend(
                old.intent.is_some().then(|| {
                    "it is not known whether Vault has this version, so it is sent".into()
                }),
            );
        }
        step.change = Some(change);
        step.cleared = edit.cleared;
        let next_step = "put it back; to start over and lose what is there, remove the resource in one change and add it again in the next";
        let refuse = |field| {
            Problem::at(
                &resource.place,
                format!(
                    "`{}`: Vault cannot make this change to `{field}` on an existing {}",
                    step.name, kind.what
                ),
                next_step,
            )
        };
        edit.refused.iter().map(refuse).collect()
    }

    fn follow_up(&self, step: &VaultWrite, resource: &Resource) -> Change {
        let destructive = step.entry.kind().is_replaced_by_edits() || step.entry.erases();
        let action = if destructive { Action::Replace } else { Action::Update };
        let mut change =
            self.change(&step.name, action, &step.entry, Some(&step.entry), Some(&resource.data));
        change.fingerprint = change.fingerprint.filter(|_| destructive);
        let templates = diff::fields(&Map::new(), &step.entry.data, self.mask())
            .into_iter()
            .filter(|field| matches!(field.after, Some(Shown::Reference(_))));
        change.diff = templates
            .map(|field| Field::new(field.name, field.after, Some(Shown::KnownAfterApply)))
            .collect();
        Change { follow_up: true, destructive, ..change }
    }

    /// The path changed under one name: create the new, then delete the old.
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
            self.change(&step.name, action, &step.entry, Some(old), Some(&resource.data));
        change.diff.splice(0..0, envelope_diff(old, &step.entry));
        change.destructive = removal.change.destructive
            || step.entry.erases()
            || (old.method == Method::Post && old.kind().is_replaced_by_edits() && !old.orphan);
        change.notes = self.cautions(&step.entry, resource);
        change.notes.extend(match removal.change.action {
            _ if action == Action::Read => None,
            Action::Delete => Some(format!("{} is deleted once the new one exists", old.address)),
            _ => Some(format!("{} is forgotten: {}", old.address, removal.change.notes.join("; "))),
        });
        let deletion = Change { fingerprint: change.fingerprint.clone(), ..removal.change };
        step.change = Some(change);
        step.forced = true;
        step.replaces = Some(removal.key.clone());
        VaultRemoval {
            change: deletion,
            successor: Some(step.name.clone()),
            is_listed: false,
            ..removal
        }
    }

    fn removal(&self, key: String, old: &Entry, surviving: &Surviving<'_>) -> VaultRemoval {
        let kind = old.kind();
        let (folded, lowest) = (old.address.to_string().to_lowercase(), Address::default());
        let mut alike = surviving
            .paths
            .range((folded.clone(), &lowest)..)
            .take_while(|(path, _)| *path == folded)
            .map(|(_, address)| *address);
        let lives_on = match kind.removal {
            _ if old.method == Method::Get => Some("it was only read"),
            _ if old.orphan => Some("its `deletion_policy` is orphan"),
            Removal::Forget(why) => Some(why),
            Removal::Delete if matches!(kind.write, Write::ById { .. }) => None,
            Removal::Delete if alike.clone().any(|address| *address == old.address) => {
                Some("its path is still declared")
            }
            // Many engines fold case, and there is no asking which.
            Removal::Delete if !kind.secret && alike.next().is_some() => {
                Some("a declared path differs only in letter case, and may be the same object")
            }
            Removal::Delete => None,
        };
        let action = if lives_on.is_some() { Action::Forget } else { Action::Delete };
        let mut change = self.change(old.name(&key), action, old, Some(old), None);
        change.destructive = lives_on.is_none() && kind.is_precious();
        if let Some(why) = lives_on {
            change.diff.clear();
            change.notes.push(why.to_owned());
        }
        change.notes.extend(old.is_outcome_unknown().then(|| {
            "outcome unknown: look in Vault for what an earlier run may have made".into()
        }));
        let successor = old
            .retired
            .as_ref()
            .map(|retired| retired.name.clone())
            .filter(|name| self.manifests.resources.contains_key(name));
        // Approving a move approves this deletion only once the new object exists.
        if successor
            .as_ref()
            .and_then(|name| surviving.index.resources.get(name))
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

/// What changed outside `data`.
fn envelope_diff(old: &Entry, new: &Entry) -> impl Iterator<Item = Field> {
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
