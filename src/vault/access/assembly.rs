//! Puts an estate together from manifests, or from the state's index.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use super::declared::policy_id;
use super::estate::{Estate, Id, Listing, Mount, Principal};
use super::listed;
use super::part::{Part, Sort, moved_mount, split_at_mount, written_by_id};
use crate::base::json::as_text;
use crate::input::manifest::Manifests;
use crate::model::template::Template;
use crate::vault::paths::hierarchy::{Hierarchy, covered_by};
use crate::vault::stored::index::{Entry, VaultIndex};

fn may_play_a_part(path: &str) -> bool {
    ["auth/", "identity/", "sys/auth/", "sys/polic"].iter().any(|start| path.starts_with(start))
}

fn is_applied(entry: &Entry) -> bool {
    entry.is_confirmed() && may_play_a_part(&entry.address.path)
}

fn declared_entries(manifests: &Manifests) -> impl Iterator<Item = (String, Entry)> {
    let hierarchy = Hierarchy::of(manifests);
    let resources = manifests.resources.values().filter(|own| may_play_a_part(&own.address.path));
    resources.map(move |resource| {
        let entry = Entry {
            address: resource.address.clone(),
            method: resource.method,
            engine: hierarchy.engine(&resource.address),
            data: resource.data.clone(),
            ..Entry::default()
        };
        (resource.name.to_string(), entry)
    })
}

impl Estate {
    /// The estate once all of `manifests` are applied.
    pub fn declared(manifests: &Manifests) -> Self {
        Self::of(declared_entries(manifests))
    }

    /// The estate if all of `manifests` are applied, and nothing of `index` is deleted. `None` if that is the
    /// declared one.
    pub fn with_leftovers(manifests: &Manifests, index: &VaultIndex) -> Option<Self> {
        let is_in_place = |key: &str, entry: &Entry| {
            manifests.resources.get(key).is_some_and(|own| own.address == entry.address)
        };
        let others = index.resources.iter().filter(|(key, entry)| !is_in_place(key, entry));
        let mut left = Vec::from_iter(others.filter(|(_, entry)| is_applied(entry)));
        if left.is_empty() {
            return None;
        }
        let mut entries = BTreeMap::from_iter(declared_entries(manifests));
        // What only has another name now is not left over. A token is known by its request alone.
        let identity = |entry: &Entry| {
            entry.object().unwrap_or_else(|| format!("{} {:?}", entry.address, entry.data))
        };
        let is_new = |name: &str, entry: &Entry| {
            index.resources.get(name).is_none_or(|old| old.address != entry.address)
        };
        let renamed = entries.iter().filter(|(name, entry)| is_new(name, entry));
        let renamed = BTreeSet::from_iter(renamed.map(|(_, entry)| identity(entry)));
        left.retain(|(_, entry)| !renamed.contains(&identity(entry)));
        // A mount that moves takes its contents along.
        let moves = left.iter().filter_map(|(key, old)| moved_mount(Some(old), entries.get(*key)?));
        let moved = Vec::from_iter(moves.map(|[old, _]| format!("{old}/")));
        left.retain(|(_, entry)| {
            let place = covered_by(&entry.address).unwrap_or(entry.address.clone());
            !moved.iter().any(|mount| format!("{place}/").starts_with(mount))
        });
        for (key, entry) in &left {
            // A token has no name but its resource's, so the new one stands for the old one.
            if !entries.contains_key(*key) {
                entries.insert((*key).clone(), (*entry).clone());
            } else if !listed::is_token(entry) {
                entries.insert(format!("{key} (replaced)"), (*entry).clone());
            }
        }
        (!left.is_empty()).then(|| Self::of(entries.into_iter()))
    }

    /// The estate as it was applied.
    pub fn applied(index: &VaultIndex) -> Self {
        let entries = index.resources.iter().filter(|(_, entry)| is_applied(entry));
        Self::of(entries.map(|(key, entry)| (key.clone(), entry.clone())))
    }

    fn of(entries: impl Iterator<Item = (String, Entry)>) -> Self {
        let mut estate = Self { entries: entries.collect(), ..Self::default() };
        let parts = estate
            .entries
            .iter()
            .filter_map(|(name, entry)| Some((name.clone(), Part::of(name, entry)?)));
        let parts: Vec<(String, Part)> = parts.collect();
        for entry in estate.entries.values().filter(|entry| entry.is_mount()) {
            if let Some(covered) = covered_by(&entry.address) {
                let r#type = entry.data.get("type").map(as_text).unwrap_or_default();
                let mount =
                    Mount { namespace: covered.namespace.clone(), r#type, ..Mount::default() };
                estate.mounts.insert(covered.to_string(), mount);
            }
        }
        for (resource, part) in &parts {
            if let Part::Policy(id) = part {
                estate.declared.insert(id.clone(), (resource.clone(), OnceCell::new()));
            }
        }
        for (resource, part) in &parts {
            if let Part::Principal { name, sort } = part {
                estate.add_principal(resource, name, *sort);
            }
        }
        for (resource, part) in &parts {
            match part {
                Part::Principal { name, .. } => estate.link(resource, estate.ids[name]),
                Part::Detail { of, path } if path == "policies" => estate.add_list(resource, of),
                Part::Alias => estate.add_alias(resource),
                Part::Policy(_) | Part::Detail { .. } => {}
            }
        }
        estate
    }

    fn add_principal(&mut self, resource: &str, name: &str, sort: Sort) {
        let entry = &self.entries[resource];
        let (id, namespace) = (self.principals.len(), entry.address.namespace.clone());
        let mut own = self.listing(entry);
        let mount = split_at_mount(entry).map(|(mount, _)| format!("{namespace}{mount}"));
        if let Some(known) =
            self.ids.get(name).copied().filter(|known| self.principals[*known].name == name)
        {
            own.gaps.insert("two manifests set its policies".into());
            own.names.append(&mut self.principals[known].own.names);
            self.principals[known].own = own;
            return;
        }
        if let Some(mount) = &mount {
            let unknown = || Mount { namespace: namespace.clone(), ..Mount::default() };
            self.mounts.entry(mount.clone()).or_insert_with(unknown).principals.push(id);
        }
        self.ids.insert(name.to_owned(), id);
        self.ids.entry(resource.to_owned()).or_insert(id);
        self.principals.push(Principal {
            name: name.to_owned(),
            parents: Vec::new(),
            members: Vec::new(),
            has_other_members: false,
            resource: resource.to_owned(),
            sort,
            namespace,
            mount,
            own,
        });
    }

    /// The policies that `entry`, which declares a principal, lists.
    pub fn listing(&self, entry: &Entry) -> Listing {
        let namespace = &entry.address.namespace;
        let declared = self.policy_ids().filter(|id| id.0 == *namespace).map(|id| id.1.as_str());
        let listed =
            listed::by(entry, declared, |source| Some(policy_id(self.entries.get(source)?)?.1));
        let templates =
            listed.templates.iter().map(|own| format!("the policy `{own}` is known only at apply"));
        let mut gaps: BTreeSet<String> = templates.chain(listed.unknown).collect();
        if listed::has_two_lists(entry) {
            gaps.insert("its `policies` and `token_policies` differ".into());
        }
        if written_by_id(entry).is_some() {
            gaps.insert("it is written by its id, so what else it has is not known".into());
        }
        if listed::is_token(entry) && listed.names.is_empty() {
            let role = listed::role_of_token(entry)
                .and_then(|role| self.id(&format!("{namespace}auth/token/roles/{role}")));
            let role = role.and_then(|role| self.entries.get(&self.principals[role].resource));
            match role.filter(|role| role.data.contains_key("allowed_policies")) {
                Some(role) => return self.listing(role),
                None => gaps
                    .insert("it lists no policy, so it gets those of the apply's own token".into()),
            };
        }
        Listing { names: listed.names, gaps, lacks_default: listed::lacks_default(entry) }
    }

    /// Takes in a resource such as `role/NAME/policies`, which sets the list of the principal `of`.
    fn add_list(&mut self, resource: &str, of: &str) {
        let (list, Some(id)) = (self.listing(&self.entries[resource]), self.id(of)) else { return };
        let own = &mut self.principals[id].own;
        if !own.names.is_empty() && own.names != list.names {
            own.gaps.insert("two manifests set its policies".into());
        }
        own.names.extend(list.names);
        own.gaps.extend(list.gaps);
    }

    /// Links the principal `id`, which `resource` declares, with its members and its parents.
    fn link(&mut self, resource: &str, id: Id) {
        let (entry, principal) = (&self.entries[resource], &self.principals[id]);
        let (members, has_others) = self.members_in(entry);
        let mut edges: Vec<(Id, Id)> = members.into_iter().map(|member| (member, id)).collect();
        edges.extend(self.groups_in(entry).into_iter().map(|group| (id, group)));
        if let Some(mount) = principal.mount.as_ref().filter(|_| principal.sort != Sort::Method) {
            edges.extend(self.id(&format!("{mount}/config")).map(|config| (id, config)));
        }
        self.principals[id].has_other_members = has_others;
        for (member, parent) in edges {
            self.add_edge(member, parent);
        }
        // The role of a token may have come after the token.
        if self.principals[id].sort == Sort::Token {
            self.principals[id].own = self.listing(&self.entries[resource]);
        }
    }

    fn add_edge(&mut self, member: Id, parent: Id) {
        self.principals[member].parents.push(parent);
        self.principals[parent].members.push(member);
    }

    /// The declared members that the group `entry` lists, and whether it lists others too.
    pub fn members_in(&self, entry: &Entry) -> (BTreeSet<Id>, bool) {
        let fields = ["member_entity_ids", "member_group_ids"];
        let items = fields.iter().flat_map(|field| listed::texts(entry.data.get(*field)));
        let found: Vec<Option<Id>> = items.map(|item| self.principal_with_id(&item)).collect();
        (found.iter().flatten().copied().collect(), found.contains(&None))
    }

    /// The mappings that `entry`, a user of a directory such as LDAP, names in `groups`.
    pub fn groups_in(&self, entry: &Entry) -> BTreeSet<Id> {
        let Some((mount, _)) = split_at_mount(entry) else { return BTreeSet::new() };
        let named = |group: String| {
            self.id(&format!("{}{mount}/groups/{}", entry.address.namespace, group.to_lowercase()))
        };
        listed::texts(entry.data.get("groups")).into_iter().filter_map(named).collect()
    }

    /// The entity or group whose id `text` is: a template such as `<alice:id>`, or the id itself.
    fn principal_with_id(&self, text: &str) -> Option<Id> {
        let Some(template) = Template::parse(text) else {
            return ["entity", "group"]
                .iter()
                .find_map(|kind| self.id(&format!("identity/{kind}/id/{text}")));
        };
        // The source may be a resource that only reads the principal.
        let read = || self.id(&self.entries.get(&template.source)?.address.to_string());
        self.ids.get(&template.source).copied().or_else(read)
    }

    /// The entity or group that the alias `entry` leads to, if it is declared.
    pub fn target_of(&self, entry: &Entry) -> Option<Id> {
        self.principal_with_id(&as_text(
            entry.data.get("canonical_id").or(entry.data.get("entity_id"))?,
        ))
    }

    /// The path of the auth method that the alias `entry` is for, if it is declared.
    fn mount_of(&self, entry: &Entry) -> Option<String> {
        let source = Template::of(entry.data.get("mount_accessor")?)?.source;
        Some(covered_by(&self.entries.get(&source)?.address)?.to_string())
    }

    /// The role or user whose logins have the alias `entry`, if that is known.
    pub fn login_of(&self, entry: &Entry) -> Option<Id> {
        let (mount, name) = (self.mount_of(entry)?, entry.data.get("name")?);
        // The alias of an AppRole login is named after the role id.
        let role_id = Template::of(name).and_then(|template| self.entries.get(&template.source));
        match role_id.map(|read| read.address.to_string()) {
            Some(path) => self.id(path.strip_suffix("/role-id")?),
            None => self.id(&format!("{mount}/users/{}", as_text(name))),
        }
    }

    fn add_alias(&mut self, resource: &str) {
        let entry = &self.entries[resource];
        let Some(target) = self.target_of(entry) else { return };
        let (login, mount) = (self.login_of(entry), self.mount_of(entry));
        let is_entity = self.principals[target].sort == Sort::Entity;
        if let Some(login) = login.filter(|_| is_entity) {
            self.add_edge(login, target);
        }
        // An accessor that is written out may be that of any auth method.
        for (path, own) in &mut self.mounts {
            if mount.as_ref().is_none_or(|mount| mount == path) {
                own.aliased.push(target);
                let names_roles = own.r#type == "approle" || path.ends_with("auth/token");
                let may_be_user = mount.is_none() && own.r#type == "userpass";
                own.strays.extend(
                    (login.is_none() && is_entity && (names_roles || may_be_user))
                        .then_some(target),
                );
            }
        }
    }
}
