//! The estate: all principals and policies of a project, and which policies each principal has.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use serde_json::Value;

use super::acl::{Acl, DEFAULT};
use super::declared::PolicyId;
use super::part::{Sort, is_link};
use super::token::Token;
use crate::base::json::is_true;
use crate::model::template::Template;
use crate::vault::stored::index::Entry;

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
    pub(super) entries: BTreeMap<String, Entry>,
    /// Each principal by its name, and by the names of its resources.
    pub(super) ids: HashMap<String, Id>,
    /// For each declared policy: its resource's name, and the policy once it has been parsed.
    pub(super) declared: BTreeMap<PolicyId, (String, OnceCell<Rc<Acl>>)>,
    pub(super) undeclared: RefCell<HashMap<PolicyId, Rc<Acl>>>,
    /// The principals that list each policy themselves.
    pub(super) listers: OnceCell<HashMap<PolicyId, Vec<Id>>>,
    pub(super) templated: OnceCell<Vec<Rc<Acl>>>,
}

impl Estate {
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

    /// Whether removing the principal's manifest leaves it in Vault. Only an applied estate knows that.
    pub fn outlives_its_manifest(&self, id: Id) -> bool {
        let principal = &self.principals[id];
        principal.sort == Sort::Token || self.entries[&principal.resource].orphan
    }

    /// The entities and groups that a login through the role `id` can turn out to belong to, because
    /// their aliases are matched with what the login's own token or certificate says.
    pub fn aliased_through(&self, id: Id) -> impl Iterator<Item = Id> {
        let principal = &self.principals[id];
        let mount = principal.mount.as_ref().and_then(|mount| self.mounts.get(mount));
        let takes_claims = |mount: &&Mount| {
            principal.sort == Sort::Role
                && ["jwt", "oidc", "saml", "cert", ""].contains(&mount.r#type.as_str())
        };
        let has_groups = ["groups_claim", "groups_attribute"]
            .iter()
            .any(|name| self.field(id, name).is_some_and(|value| value != ""));
        let aliased =
            mount.filter(takes_claims).into_iter().flat_map(|mount| &mount.aliased).copied();
        aliased.filter(move |other| has_groups || self.principals[*other].sort == Sort::Entity)
    }

    /// Whether `template` only links to something declared: a principal's id, or an auth method's accessor.
    pub fn is_link(&self, template: &Template) -> bool {
        self.entries.get(&template.source).is_some_and(|source| is_link(source, &template.key))
    }

    pub fn policy_ids(&self) -> impl Iterator<Item = &PolicyId> + Clone {
        self.declared.keys()
    }

    pub fn declares(&self, id: &PolicyId) -> bool {
        self.declared.contains_key(id)
    }

    /// The name of the resource that declares the policy.
    pub fn resource_of(&self, id: &PolicyId) -> Option<&str> {
        Some(&self.declared.get(id)?.0)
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

    /// The declared policies that have an identity template, such as `{{identity.entity.name}}`.
    pub fn templated_policies(&self) -> &[Rc<Acl>] {
        self.templated.get_or_init(|| {
            let policies = self.policy_ids().map(|id| self.policy(id));
            policies
                .filter(|own| own.lines.iter().any(|line| line.pattern.contains("{{")))
                .collect()
        })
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
        let is_disabled = |(own, _): &(Id, usize)| {
            self.principals[*own].sort == Sort::Entity && is_true(self.field(*own, "disabled"))
        };
        if self.lineage(id).iter().any(is_disabled) {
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
