//! Raises the alarms `irreversible` and `own_login`.

use std::collections::BTreeSet;

use super::step::{VaultPlan, VaultWrite};
use crate::input::config::Auth;
use crate::model::access::Access;
use crate::model::alarm::Alarm;
use crate::model::change::{Action, Change};
use crate::model::settings::Method;
use crate::vault::access::declared::policy_id;
use crate::vault::access::part::{Part, Sort, moved_mount};
use crate::vault::access::policy::DENY;
use crate::vault::access::{listed, login};
use crate::vault::paths::hierarchy::covered_by;
use crate::vault::paths::kinds::{Shape, Write};
use crate::vault::stored::index::{Entry, VaultIndex};

/// Call this after the access diffs are attached. A deletion has `irreversible` from its own planner.
pub(super) fn raise(plan: &mut VaultPlan, index: &VaultIndex, auth: &Auth) {
    let own = OwnLogin::of(index, auth);
    for step in plan.writes.values_mut() {
        let old = step.continues.as_ref().and_then(|key| index.resources.get(key));
        if let Some(follow_up) = &mut step.follow_up {
            follow_up.alarms.extend(cannot_be_undone(&step.entry).then_some(Alarm::Irreversible));
        }
        if !step.sends() {
            continue;
        }
        // Moving a mount revokes its leases, and the tokens of an auth method.
        let is_irreversible = step.moved_from.is_some() || cannot_be_undone(&step.entry);
        let locks_out = own.is_narrowed_by(step, old);
        for change in step.change.iter_mut() {
            change.alarms.extend(is_irreversible.then_some(Alarm::Irreversible));
            change.alarms.extend(locks_out.then_some(Alarm::OwnLogin));
        }
    }
    for step in plan.removals.iter_mut().filter(|step| step.change.action == Action::Delete) {
        if index.resources.get(&step.key).is_some_and(|old| own.needs(old, &step.change)) {
            step.change.alarms.insert(Alarm::OwnLogin);
        }
    }
    // The plan lists a replacement as one change, so that change has the old object's alarms too.
    for removal in plan.removals.iter().filter(|removal| !removal.is_listed) {
        let successor = removal.successor.as_deref().and_then(|name| plan.writes.get_mut(name));
        if let Some(change) = successor.and_then(|step| step.change.as_mut()) {
            change.alarms.extend(&removal.change.alarms);
            change.doubt = change.doubt.take().or(removal.change.doubt.clone());
        }
    }
}

/// Whether sending the entry does something that a revert does not undo. An unknown path under `sys/`
/// may be any command to the server.
fn cannot_be_undone(entry: &Entry) -> bool {
    let kind = entry.kind();
    let may_be_a_command = !kind.is_known
        && entry.address.path.starts_with("sys/")
        && matches!(entry.shape, None | Some(Shape::Action));
    entry.method == Method::Post
        && (may_be_a_command || (kind.irreversible && kind.write == Write::Once))
}

/// What the apply logs in with, by the config and by the last apply.
#[derive(Default)]
struct OwnLogin {
    mount: Option<String>,
    /// The roles' names as principals, such as `auth/jwt/role/apply`.
    roles: BTreeSet<String>,
    policies: BTreeSet<String>,
    /// The policies that come from the login's entity and its groups.
    identity_policies: BTreeSet<String>,
}

impl OwnLogin {
    fn of(index: &VaultIndex, auth: &Auth) -> Self {
        let configured = auth.mount_path();
        let last =
            index.login.clone().filter(|last| configured.is_none() || last.mount == configured);
        let last = last.unwrap_or_default();
        let mount = configured.or(last.mount);
        let roles = auth.role.iter().chain(&last.role).flat_map(|role| {
            let (mount, role) = (mount.as_deref().unwrap_or_default(), role.to_lowercase());
            ["role", "roles", "users", "certs"].map(|folder| format!("{mount}/{folder}/{role}"))
        });
        let mut own = Self {
            roles: roles.collect(),
            policies: &last.policies | &last.identity_policies,
            identity_policies: last.identity_policies,
            mount,
        };
        let applied_roles = index
            .resources
            .values()
            .filter(|entry| own.roles.contains(&entry.address.to_string().to_lowercase()));
        let listed =
            applied_roles.flat_map(listed::items).flat_map(|(_, item)| listed::texts(Some(item)));
        let listed = Vec::from_iter(listed.map(|name| name.to_lowercase()));
        own.policies.extend(listed);
        own
    }

    fn is_own_policy(&self, entry: &Entry) -> bool {
        policy_id(entry)
            .is_some_and(|(namespace, name)| namespace.is_empty() && self.policies.contains(&name))
    }

    /// Whether the entry is the login's role, a part of that, or the settings of its auth method.
    fn admits_it(&self, entry: &Entry) -> bool {
        let Some(mount) = &self.mount else { return false };
        match Part::of("", entry) {
            Some(Part::Principal { name, sort: Sort::Method }) => {
                name.starts_with(&format!("{mount}/"))
            }
            Some(Part::Principal { name, .. }) => self.roles.contains(&name),
            Some(Part::Detail { of, .. }) => {
                self.roles.contains(&of) && entry.kind().what != "secret id"
            }
            _ => false,
        }
    }

    fn loses_identity_policy(&self, entry: &Entry, access: Option<&Access>) -> bool {
        let mut lost = access.iter().flat_map(|access| &access.policies_lost);
        entry.address.to_string().starts_with("identity/")
            && lost.any(|name| self.identity_policies.contains(name))
    }

    /// Whether the login needs `old`, which `change` deletes.
    fn needs(&self, old: &Entry, change: &Change) -> bool {
        let covers = covered_by(&old.address).map(|mount| mount.to_string());
        (covers.is_some() && covers == self.mount)
            || self.is_own_policy(old)
            || self.admits_it(old)
            || self.loses_identity_policy(old, change.access.as_ref())
    }

    fn is_narrowed_by(&self, step: &VaultWrite, old: Option<&Entry>) -> bool {
        let (new, access) = (&step.entry, step.change.as_ref().and_then(|own| own.access.as_ref()));
        let takes_rights = access.is_some_and(|access| {
            let mut paths = access.paths.iter();
            access.may_hide_risk
                || paths.any(|path| {
                    let is_denied = path.after.contains(&DENY) && !path.before.contains(&DENY);
                    !path.loses.is_empty() || path.conditions_changed || is_denied
                })
        });
        if self.is_own_policy(new) {
            takes_rights
        } else if self.admits_it(new) {
            // Whom the edit would admit if it were undone, it shuts out.
            takes_rights
                || access.is_some_and(|access| !access.policies_lost.is_empty())
                || old.map_or(new.kind().what == "role id", |old| {
                    login::admits_someone_else(new, old)
                })
        } else {
            moved_mount(old, new).is_some_and(|[from, _]| Some(from) == self.mount)
                || self.loses_identity_policy(new, access)
        }
    }
}
