//! Manifests as plain data, each with its place in a file.

mod discover;
pub mod provider;
pub mod resource;
pub mod template;
pub mod workspace;

use std::collections::BTreeMap;
use std::path::Path;

pub use provider::Provider;
pub use resource::Resource;
pub use workspace::Workspace;

use super::config::{self, Config};
use super::yaml::{self, Fields, Node, Reader, Yaml};
use crate::base::error::{Place, Problem, suggest};
use crate::base::limits;
use crate::model::ids::{NodeId, NodeName};
use crate::model::settings::SecretRef;

const GROUP: &str = "tofu.stackngo.io";
pub const API_VERSION: &str = "tofu.stackngo.io/v1alpha1";
const KINDS: [&str; 2] = ["Workspace", "Provider"];

#[derive(Default)]
pub struct Manifests {
    pub resources: BTreeMap<NodeName, Resource>,
    pub workspaces: BTreeMap<NodeName, Workspace>,
    pub providers: BTreeMap<String, Provider>,
    pub warnings: Vec<Problem>,
    /// Names of documents that failed to load. Naming one as a dependency is no second mistake.
    pub broken: Vec<String>,
}

/// A name that a manifest refers to, and where it does.
#[derive(Clone, Debug)]
pub struct Mention {
    pub name: String,
    pub place: Place,
}

impl Manifests {
    /// Everything that loads, and a problem for everything that does not.
    pub fn load(root: &Path, config: &Config) -> (Self, Vec<Problem>) {
        let mut manifests = Self::default();
        let (files, mut problems) = discover::files(root, config);
        let mut documents = 0;
        for file in &files {
            documents += yaml::count_documents(&root.join(file), file);
            if documents > limits::DOCUMENTS {
                let message = format!(
                    "with this file, the project has more than the limit of {} documents",
                    limits::DOCUMENTS
                );
                return (
                    manifests,
                    vec![Problem::at(
                        &Place::start_of(file),
                        message,
                        "split it into projects, or list other tools' files under `exclude` in countersign.yaml",
                    )],
                );
            }
        }
        let mut allowance = yaml::ParseBudget::default();
        for file in &files {
            if allowance.is_spent() && !problems.is_empty() {
                break;
            }
            let yaml::File { documents, broken } =
                yaml::read_file(&root.join(file), file, &mut allowance);
            let reader = Reader::new(file);
            documents
                .iter()
                .filter(|document| !document.is_null())
                .for_each(|document| manifests.add_document(&reader, document));
            problems.extend(reader.into_problems());
            for (problem, text) in broken {
                let names = text.lines().filter_map(|line| {
                    line.trim_start().strip_prefix("name:").or(line.strip_prefix("path:"))
                });
                manifests
                    .broken
                    .extend(names.map(|name| name.trim().trim_matches(['"', '\'']).to_owned()));
                problems.push(problem);
            }
        }
        (manifests, problems)
    }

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

    fn add_document(&mut self, reader: &Reader<'_>, node: &Node) {
        let kind = node.get("kind").and_then(Node::text);
        let in_group = node
            .get("apiVersion")
            .and_then(Node::text)
            .is_some_and(|version| version.starts_with(GROUP));
        if in_group || kind.is_some_and(|kind| KINDS.contains(&kind)) {
            self.add_kinded(reader, node);
        } else if node.get("kind").is_none()
            && (resource::FIELDS.iter().any(|field| node.get(field).is_some())
                || ["path", "data"].iter().all(|field| node.has_in_any_case(field)))
        {
            match Resource::read(reader, node) {
                Some(resource) if self.is_free(reader, node, &resource.name) => {
                    self.resources.insert(resource.name.clone(), resource);
                }
                Some(_) => {}
                None => self.broken.extend(
                    ["name", "path"]
                        .iter()
                        .filter_map(|field| node.get(field)?.text())
                        .map(str::to_owned),
                ),
            }
        } else if matches!(&node.value, Yaml::List(items) if items.iter().any(|item| item.get("path").and(item.get("data")).is_some()))
        {
            reader.report(
                node,
                "this is a list of resources",
                "make each resource a document of its own, with `---` between them",
            );
        } else {
            self.warnings.push(Problem::at(
                &reader.place(node),
                "skipped: this document is not a manifest",
                "list the file under `exclude` in countersign.yaml to silence this",
            ));
        }
    }

    fn add_kinded(&mut self, reader: &Reader<'_>, node: &Node) {
        let Some((kind, name, spec)) = read_envelope(reader, node) else {
            self.broken.extend(
                node.get("metadata")
                    .unwrap_or(node)
                    .get("name")
                    .and_then(Node::text)
                    .map(str::to_owned),
            );
            return;
        };
        let place = reader.place(node);
        if kind == "Provider" {
            match (Provider::read(reader, spec, place), self.providers.get(&name)) {
                (_, Some(first)) => reader.report(
                    node,
                    format!(
                        "the Provider `{name}` is declared twice; the first is at {}",
                        first.place
                    ),
                    "rename one of them",
                ),
                (Some(provider), None) => {
                    self.providers.insert(name, provider);
                }
                (None, None) => self.broken.push(name),
            }
        } else if name == "vault" {
            reader.report(
                node,
                "a Workspace cannot be named `vault`",
                "choose another name: `vault` is the unit that holds the Vault resources",
            );
        } else {
            match Workspace::read(reader, spec, NodeName::new(&name), place) {
                Some(workspace) if self.is_free(reader, node, &name) => {
                    self.workspaces.insert(workspace.name.clone(), workspace);
                }
                _ => self.broken.push(name),
            }
        }
    }

    fn is_free(&self, reader: &Reader<'_>, node: &Node, name: &str) -> bool {
        let Some(first) = self.place_of(name) else { return true };
        reader.report(
            node.get("name").unwrap_or(node),
            format!("duplicate name `{name}`; the first is at {first}"),
            "remove one, or give each its own `name` (a resource without one is named after its path)",
        );
        false
    }
}

/// The kind, name and `spec` of a Kubernetes-style document.
fn read_envelope<'n>(reader: &Reader<'_>, node: &'n Node) -> Option<(String, String, &'n Node)> {
    let emptied = |field| node.get(field).is_some_and(Node::is_null);
    if (emptied("metadata") && node.get("name").is_some())
        || (emptied("spec") && node.get("module").is_some())
    {
        return reader.reject(node, "this document has lost its indentation: `metadata` or `spec` is empty and its fields stand beside it", "nest `name` under `metadata`, and `module` and the rest under `spec`");
    }
    let fields =
        reader.fields(node, "the manifest", &["apiVersion", "kind", "metadata", "spec"])?;
    if fields.required_text("apiVersion").is_some_and(|version| version != API_VERSION) {
        fields.report("apiVersion", "unknown `apiVersion`", format!("write `{API_VERSION}`; if the file is for another tool, list it under `exclude` in countersign.yaml"));
    }
    let kind = fields.required_text("kind")?;
    if !KINDS.contains(&kind.as_str()) {
        return fields.reject(
            "kind",
            format!("unknown kind `{kind}`"),
            suggest(&kind, KINDS, "use `Workspace` or `Provider`"),
        );
    }
    let metadata = fields.required_section("metadata", &["name", "labels", "annotations"])?;
    metadata.required_text("name")?;
    let name = config::plain_name(&metadata, "name")?;
    fields.require("spec")?;
    Some((kind, name, node.get("spec")?))
}

impl SecretRef {
    /// Reads the `secretRef` field of `parent`.
    fn read(parent: &Fields<'_>) -> Option<Self> {
        let fields = parent.required_section("secretRef", &["name", "key"])?;
        let key = fields.required_text("key");
        Some(Self { name: secret_name(&fields, "name")?, key: key? })
    }
}

/// A secret's name becomes part of a Vault path, so it must be a clean one.
fn is_secret_name(name: &str) -> bool {
    crate::model::address::clean_path(name).is_ok_and(|clean| !clean.is_empty() && clean == name)
}

fn secret_name(fields: &Fields<'_>, field: &str) -> Option<String> {
    match fields.required_text(field)? {
        name if is_secret_name(&name) => Some(name),
        name => fields.reject(
            field,
            format!("`{name}` is not a valid secret name"),
            "write it like `app-secrets`",
        ),
    }
}

/// The field's text, if it can be a name in OpenTofu's language.
fn identifier(fields: &Fields<'_>, field: &str) -> Option<String> {
    match fields.text(field)? {
        name if hcl::Identifier::new(name.as_str()).is_ok() => Some(name),
        name => fields.reject(
            field,
            format!("`{name}` is not a valid `{field}`"),
            "use letters, digits, `-` and `_`, starting with a letter",
        ),
    }
}
