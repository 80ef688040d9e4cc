//! The estate: all principals and policies of a project, and which policies each principal has.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use serde_json::Value;

use super::acl::{Acl, DEFAULT};
use super::declared::{PolicyId, policy_id};
use super::listed;
use super::part::{Part, Sort, split_at_mount};
use super::token::Token;
use crate::base::json::{as_text, is_true};
use crate::input::manifest::Manifests;
use crate::model::template::Template;
use crate::vault::paths::hierarchy::{Hierarchy, covered_by};
use crate::vault::stored::index::{Entry, VaultIndex};

/// A principal's position in [`Estate::principals`].
pub type Id = usize;

pub struct Principal {
    pub name: String,
    pub sort: Sort,
    pub namespace: String,
    /// The auth method that it logs in at, after the namespace.
    pub mount: Option<String>,
    /// The policies that it lists itself.
    pub own: Listing,
    /// The entity, groups and auth settings whose policies it has too.
    pub parents: Vec<Id>,
    pub members: Vec<Id>,
    /// Whether it is a group with members that no manifest declares.
    pub has_other_members: bool,
    /// The name of the resource that declares it.
    pub resource: String,
}

/// The policies that a principal lists.
#[derive(Clone, Default, PartialEq)]
pub struct Listing {
    pub names: BTreeSet<String>,
    /// Why there may be others.
    pub gaps: BTreeSet<String>,
    pub lacks_default: bool,
}

/// An auth method.
#[derive(Default)]
pub struct Mount {
    pub namespace: String,
    /// Empty if the auth method is not declared.
    pub r#type: String,
    pub principals: Vec<Id>,
    /// The entities and groups that have an alias here.
    pub aliased: Vec<Id>,
    /// Those of `aliased` that belong to one of the `principals`, and it is not known to which.
    pub strays: Vec<Id>,
}

#[derive(Default)]
pub struct Estate {
    pub principals: Vec<Principal>,
    /// The auth methods, by their paths after their namespaces.
    pub mounts: BTreeMap<String, Mount>,
    /// The resources that may play a part in access, by name.
    entries: BTreeMap<String, Entry>,
    /// Each principal by its name, and by the names of its resources.
    ids: HashMap<String, Id>,
    /// For each declared policy: its resource's name, and the policy once it has been parsed.
    declared: BTreeMap<PolicyId, (String, OnceCell<Rc<Acl>>)>,
    undeclared: RefCell<HashMap<PolicyId, Rc<Acl>>>,
    /// The principals that list each policy themselves.
    listers: OnceCell<HashMap<PolicyId, Vec<Id>>>,
}

fn may_play_a_part(path: &str) -> bool {
    ["auth/", "identity/", "sys/auth/", "sys/polic"].iter().any(|start| path.starts_with(start))
}

impl Estate {
    /// The estate once all of `manifests` are applied.
    pub fn declared(manifests: &Manifests) -> Self {
        let hierarchy = Hierarchy::of(manifests);
        let resources =
            manifests.resources.values().filter(|own| may_play_a_part(&own.address.path));
        Self::of(resources.map(|resource| {
            let entry = Entry {
                address: resource.address.clone(),
                method: resource.method,
                engine: hierarchy.engine(&resource.address),
                data: resource.data.clone(),
                ..Entry::default()
            };
            (resource.name.to_string(), entry)
        }))
    }

    /// The estate as it was applied.
    pub fn applied(index: &VaultIndex) -> Self {
        let is_wanted =
            |entry: &Entry| entry.is_confirmed() && may_play_a_part(&entry.address.path);
        let entries = index.resources.iter().filter(|(_, entry)| is_wanted(entry));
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
        let mut trimmed;
        let mut entry = entry;
        // A role that has both lists takes `token_policies`.
        if entry.address.path.starts_with("auth/")
            && !listed::is_token(entry)
            && ["policies", "token_policies"].iter().all(|field| entry.data.contains_key(*field))
        {
            trimmed = entry.clone();
            trimmed.data.remove("policies");
            entry = &trimmed;
        }
        let namespace = &entry.address.namespace;
        let declared = self.policy_ids().filter(|id| id.0 == *namespace).map(|id| id.1.as_str());
        let mut listed =
            listed::by(entry, declared, |source| Some(policy_id(self.entries.get(source)?)?.1));
        for banned in listed::texts(entry.data.get("disallowed_policies")) {
            listed.names.remove(&banned.to_lowercase());
        }
        let templates =
            listed.templates.iter().map(|own| format!("the policy `{own}` is known only at apply"));
        let mut gaps: BTreeSet<String> = templates.chain(listed.unknown).collect();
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
        let lacks_default = ["token_no_default_policy", "no_default_policy"]
            .iter()
            .any(|field| is_true(entry.data.get(*field)))
            || listed::texts(entry.data.get("disallowed_policies")).contains(DEFAULT);
        Listing { names: listed.names, gaps, lacks_default }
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

    /// The principal with this name, or whose resource has this name.
    pub fn id(&self, name: &str) -> Option<Id> {
        let folded = || {
            let (folder, own) = name.rsplit_once('/')?;
            self.ids.get(&format!("{folder}/{}", own.to_lowercase()))
        };
        self.ids.get(name).or_else(folded).copied()
    }

    /// The value of a field of the manifest that declares the principal.
    pub fn field(&self, id: Id, name: &str) -> Option<&Value> {
        self.entries.get(&self.principals[id].resource)?.data.get(name)
    }

    pub fn policy_ids(&self) -> impl Iterator<Item = &PolicyId> + Clone {
        self.declared.keys()
    }

    pub fn declares(&self, id: &PolicyId) -> bool {
        self.declared.contains_key(id)
    }

    pub fn policy(&self, id: &PolicyId) -> Rc<Acl> {
        if let Some((resource, parsed)) = self.declared.get(id) {
            return parsed
                .get_or_init(|| Rc::new(Acl::of(id.clone(), &self.entries[resource])))
                .clone();
        }
        let mut undeclared = self.undeclared.borrow_mut();
        undeclared.entry(id.clone()).or_insert_with(|| Rc::new(Acl::undeclared(id.clone()))).clone()
    }

    /// The principals that have the policy, themselves or through another.
    pub fn carriers_of(&self, id: &PolicyId) -> BTreeSet<Id> {
        let listers = self.listers.get_or_init(|| {
            let mut listers: HashMap<PolicyId, Vec<Id>> = HashMap::new();
            for (lister, principal) in self.principals.iter().enumerate() {
                for policy in self.policies_in(&principal.namespace, &principal.own) {
                    listers.entry(policy.id.clone()).or_default().push(lister);
                }
            }
            listers
        });
        listers.get(id).into_iter().flatten().flat_map(|lister| self.descendants(*lister)).collect()
    }

    /// Takes each policy that only `other` declares as empty. It does not exist here, yet or any more.
    pub fn expect_policies_of(&self, other: &Self) {
        let missing = other.policy_ids().filter(|id| !self.declares(id) && id.1 != DEFAULT);
        self.undeclared
            .borrow_mut()
            .extend(missing.map(|id| (id.clone(), Rc::new(Acl::empty(id.clone())))));
    }

    /// The policies of `listing`, with `default` unless the listing refuses that.
    pub fn policies_in(&self, namespace: &str, listing: &Listing) -> Vec<Rc<Acl>> {
        let default = (!listing.lacks_default).then_some(DEFAULT);
        let names = listing.names.iter().map(String::as_str).chain(default);
        names.map(|name| self.policy(&(namespace.to_owned(), name.to_owned()))).collect()
    }

    /// The principal, and then every principal whose policies it has too, nearest first. Each comes
    /// with the position in the list of the one that is its member.
    pub fn lineage(&self, id: Id) -> Vec<(Id, usize)> {
        self.walk(id, |principal| &principal.parents)
    }

    /// The principal, and every principal that has its policies.
    pub fn descendants(&self, id: Id) -> impl Iterator<Item = Id> {
        self.walk(id, |principal| &principal.members).into_iter().map(|(id, _)| id)
    }

    fn walk(&self, id: Id, next: fn(&Principal) -> &Vec<Id>) -> Vec<(Id, usize)> {
        let (mut found, mut seen, mut done) = (vec![(id, 0)], BTreeSet::from([id]), 0);
        while let Some((current, _)) = found.get(done) {
            let new = next(&self.principals[*current]).iter().filter(|other| seen.insert(**other));
            found.extend(new.map(|other| (*other, done)));
            done += 1;
        }
        found
    }

    /// The token of a login as the principal. A group stands for a member that has no other policy.
    pub fn token(&self, id: Id) -> Token {
        let principal = &self.principals[id];
        if self.lineage(id).iter().any(|(own, _)| is_true(self.field(*own, "disabled"))) {
            return Token::default();
        }
        let mut token =
            self.inherited(id).with(self.policies_in(&principal.namespace, &principal.own));
        token.gaps.extend(principal.own.gaps.iter().cloned());
        token
    }

    /// The policies that the principal has through its entity and its groups.
    pub fn inherited(&self, id: Id) -> Token {
        let parents =
            self.lineage(id).into_iter().skip(1).map(|(parent, _)| &self.principals[parent]);
        let policies = parents.clone().flat_map(|parent| {
            parent
                .own
                .names
                .iter()
                .map(|name| self.policy(&(parent.namespace.clone(), name.clone())))
        });
        let mut token = Token::of(policies);
        token.gaps.extend(parents.flat_map(|parent| parent.own.gaps.iter().cloned()));
        token
    }
}
