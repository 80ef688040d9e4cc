//! All of a project's manifests, by name.

use std::collections::BTreeMap;

use super::provider::Provider;
use super::resource::Resource;
use super::template::Template;
use super::workspace::Workspace;
use crate::base::error::{Place, Problem};
use crate::input::shapes::is_secret_name;
use crate::model::ids::{NodeId, NodeName};
use crate::model::settings::SecretRef;

#[derive(Default)]
pub struct Manifests {
    pub resources: BTreeMap<NodeName, Resource>,
    pub workspaces: BTreeMap<NodeName, Workspace>,
    pub providers: BTreeMap<String, Provider>,
    pub warnings: Vec<Problem>,
    /// Names of documents that failed to load. Naming one as a dependency is no second mistake.
    pub broken: Vec<String>,
}

impl Manifests {
    pub fn is_empty(&self) -> bool {
        self.resources.is_empty() && self.workspaces.is_empty()
    }

    /// The names of the graph's nodes.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.resources.keys().chain(self.workspaces.keys()).map(NodeName::as_str)
    }

    /// The declared node that has `name`.
    pub fn node(&self, name: &str) -> Option<NodeId> {
        let resource =
            self.resources.get(name).map(|resource| NodeId::Resource(resource.name.clone()));
        resource.or_else(|| Some(NodeId::Workspace(self.workspaces.get(name)?.name.clone())))
    }

    pub fn place_of(&self, name: &str) -> Option<&Place> {
        let workspace = || self.workspaces.get(name).map(|workspace| &workspace.place);
        self.resources.get(name).map(|resource| &resource.place).or_else(workspace)
    }

    /// The Workspace whose outputs are the secret `name`.
    pub fn publisher_of(&self, secret: &str) -> Option<&Workspace> {
        self.workspaces.values().find(|workspace| workspace.outputs_secret() == secret)
    }
}

impl Manifests {
    /// Whether `template` reads the secret store. A node really named `secret` keeps the plain meaning.
    pub fn reads_secret(&self, template: &Template) -> bool {
        template.source == "secret" && self.place_of("secret").is_none()
    }

    /// The secret that `template` reads, if it reads one and names it well.
    pub fn secret_of(&self, template: &Template) -> Option<SecretRef> {
        let (name, key) = template.key.split_once('.').filter(|_| self.reads_secret(template))?;
        (is_secret_name(name) && !key.is_empty())
            .then(|| SecretRef { name: name.to_owned(), key: key.to_owned() })
    }
}
