//! Checks what manifests say about each other, and builds the graph from it.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use crate::base::error::{Error, Place, Problem, Result, suggest};
use crate::engine::Project;
use crate::input::config::Config;
use crate::input::manifest::template::{self, Template};
use crate::input::manifest::workspace::{Module, Origin};
use crate::input::manifest::{Manifests, Mention, Method, Resource, SecretRef, Workspace};
use crate::model::graph::{Edge, Graph};
use crate::{secrets, vault, workspace};

pub struct Loaded {
    pub manifests: Manifests,
    pub graph: Graph,
    /// The resources that write a secret in the secret store, and that secret's name.
    pub secret_writers: BTreeMap<String, String>,
    /// The secrets that manifests read and no Workspace publishes, and where.
    pub secret_reads: Vec<(SecretRef, Place)>,
}

impl Loaded {
    /// Fails with every problem at once. It needs no network and no state.
    pub fn load(project: &Project) -> Result<Self> {
        let (loaded, problems) = Self::check(project);
        Error::check(problems).map(|()| loaded)
    }

    /// What loads, and every problem, in the order of the files.
    pub fn check(project: &Project) -> (Self, Vec<Problem>) {
        let (loaded, mut problems) = Self::load_leniently(project);
        problems.extend(workspace::check_local_modules(&loaded.manifests, project.folders()));
        problems
            .extend(project.comment_template().err().into_iter().flat_map(|error| error.problems));
        problems.sort();
        problems.dedup();
        (loaded, problems)
    }

    pub fn load_leniently(project: &Project) -> (Self, Vec<Problem>) {
        let (mut manifests, mut problems) = Manifests::load(&project.root, &project.config);
        let secret_writers = secret_writers(&manifests, &project.config);
        let mut links = Links {
            manifests: &manifests,
            secret_writers: &secret_writers,
            edges: Vec::new(),
            secrets: Vec::new(),
            problems: Vec::new(),
        };
        manifests.resources.values().for_each(|resource| links.resource(resource));
        manifests.workspaces.values().for_each(|workspace| links.workspace(workspace));
        let secret_reads = links
            .secrets
            .iter()
            .map(|(secret, place)| (secret.clone(), (*place).clone()))
            .collect();
        if project.config.secrets.is_none() {
            links.check_variables();
        }
        links.edges.extend(
            vault::implied_edges(&manifests)
                .into_iter()
                .map(|(from, to)| (from, to, Edge::Implied)),
        );
        if let Some(location) = &project.config.secrets {
            // The store's own mount has to exist before outputs are written to it.
            let mount = manifests.resources.values().find(|resource| {
                resource.address.to_string() == format!("sys/mounts/{}", location.mount)
            });
            links.edges.extend(mount.iter().flat_map(|mount| {
                manifests
                    .workspaces
                    .keys()
                    .map(|name| (name.as_str(), mount.name.as_str(), Edge::Implied))
            }));
        }
        let graph = Graph::new(manifests.names(), links.edges);
        problems.extend(links.problems);
        problems.extend(vault::check_writers(&manifests));
        for cycle in graph.cycles() {
            let message = format!("DependencyCycle: {} -> {}", cycle.join(" -> "), cycle[0]);
            problems.push(Problem {
                place: manifests.place_of(cycle[0]).cloned(),
                ..Problem::new(message, "remove one of these dependencies")
            });
        }
        manifests.warnings.extend(near_templates(&manifests));
        manifests.warnings.extend(vault::traps(&manifests));
        (Self { manifests, graph, secret_writers, secret_reads }, problems)
    }
}

/// Text that was probably meant as a template, and would be sent as it is. Masking would hide that.
fn near_templates(manifests: &Manifests) -> Vec<Problem> {
    let mut warnings = Vec::new();
    for resource in manifests.resources.values().filter(|resource| !resource.data.is_empty()) {
        let mut rest = Value::Object(resource.data.clone());
        template::substitute(&mut rest, &|_| Some(Value::Null));
        let (text, mut sources) = (
            rest.to_string(),
            resource
                .dependencies
                .iter()
                .map(|dependency| dependency.name.as_str())
                .chain(["secret"]),
        );
        if let Some(source) = sources.find(|source| text.contains(&format!("<{source}:"))) {
            warnings.push(Problem::at(
                &resource.place,
                format!("`<{source}:…>` is part of a longer text, so it is sent as written"),
                "a template has to be the whole value",
            ));
        }
    }
    for workspace in manifests.workspaces.values() {
        let written = workspace.spec.vars.iter().filter(|(_, value)| Template::of(value).is_some());
        warnings.extend(written.map(|(name, _)| {
            Problem::at(
                workspace.place_of_variable(name),
                "`vars` has no templates, so this is passed as written",
                "use `varsFrom`",
            )
        }));
    }
    warnings
}

fn secret_writers(manifests: &Manifests, config: &Config) -> BTreeMap<String, String> {
    let Some(prefix) = config.secrets.as_ref().map(|location| location.path_of("") + "/") else {
        return BTreeMap::new();
    };
    let writers = manifests.resources.values().filter(|resource| resource.method == Method::Post);
    writers
        .filter_map(|resource| {
            Some((
                resource.name.clone(),
                resource.address.to_string().strip_prefix(&prefix)?.to_owned(),
            ))
        })
        .collect()
}

struct Links<'a> {
    manifests: &'a Manifests,
    secret_writers: &'a BTreeMap<String, String>,
    edges: Vec<(&'a str, &'a str, Edge)>,
    /// Every reference to the secret store.
    secrets: Vec<(SecretRef, &'a Place)>,
    problems: Vec<Problem>,
}

impl<'a> Links<'a> {
    fn report(&mut self, place: &Place, message: String, next_step: impl Into<String>) {
        self.problems.push(Problem::at(place, message, next_step));
    }

    fn unknown<'k>(
        &mut self,
        place: &Place,
        what: &str,
        name: &str,
        known: impl IntoIterator<Item = &'k str>,
    ) {
        if !self.manifests.broken.iter().any(|broken| broken == name) {
            self.report(
                place,
                format!("{what} `{name}` is not declared"),
                suggest(name, known, "declare it, or remove this reference"),
            );
        }
    }

    fn depend(&mut self, from: &'a str, on: &'a Mention) {
        if self.manifests.place_of(&on.name).is_none() {
            self.unknown(&on.place, "the dependency", &on.name, self.manifests.names());
        }
        self.edges.push((from, &on.name, Edge::Declared));
    }

    /// Reading a secret that the graph itself writes is a dependency.
    fn read_secret(&mut self, from: &'a str, secret: &SecretRef, place: &'a Place) {
        if let Some(publisher) = self.manifests.publisher_of(&secret.name) {
            self.edges.push((from, &publisher.name, Edge::Declared));
            return;
        }
        let writers = self.secret_writers.iter().filter(|(_, written)| **written == secret.name);
        self.edges.extend(writers.map(|(writer, _)| (from, writer.as_str(), Edge::Declared)));
        self.secrets.push((secret.clone(), place));
    }

    fn resource(&mut self, resource: &'a Resource) {
        resource.dependencies.iter().for_each(|dependency| self.depend(&resource.name, dependency));
        for (template, place) in &resource.templates {
            let source = &template.source;
            if let Some(secret) = template.secret(self.manifests) {
                self.read_secret(&resource.name, &secret, place);
            } else if template.reads_secret(self.manifests) {
                self.report(
                    place,
                    format!("`{template}` does not name a secret and a key"),
                    "write it like `<secret:app-secrets.ssh-key>`",
                );
            } else if resource.dependencies.iter().all(|dependency| dependency.name != *source) {
                match self.manifests.place_of(source) {
                    Some(_) => self.report(
                        place,
                        format!("the source of `{template}` is not in `dependencies`"),
                        format!("add `{source}` to `dependencies`"),
                    ),
                    None => self.unknown(
                        place,
                        "a value in angle brackets with one colon is a template, and its source",
                        source,
                        self.manifests.names(),
                    ),
                }
            }
        }
    }

    fn workspace(&mut self, workspace: &'a Workspace) {
        let (manifests, name) = (self.manifests, workspace.name.as_str());
        workspace.places.depends_on.iter().for_each(|dependency| self.depend(name, dependency));
        workspace
            .spec
            .secrets()
            .for_each(|secret| self.read_secret(name, secret, &workspace.place));
        for (variable, source) in &workspace.spec.vars_from {
            let Origin::Output { workspace: parent, .. } = &source.from else { continue };
            if !manifests.workspaces.contains_key(parent) {
                self.unknown(
                    workspace.place_of_variable(variable),
                    "the parent Workspace",
                    parent,
                    manifests.workspaces.keys().map(String::as_str),
                );
            }
            self.edges.push((name, parent, Edge::Declared));
        }
        if let Module::Oci(oci) = &workspace.spec.module {
            let keys = oci.pull_secret.iter().flat_map(|secret| {
                ["username", "password"]
                    .map(|key| SecretRef { name: secret.clone(), key: key.into() })
            });
            keys.for_each(|secret| self.read_secret(name, &secret, &workspace.places.module));
        }
        self.providers(workspace);

        if let Some(old) = &workspace.renamed_from {
            let claims = |other: &&Workspace| {
                other.name < workspace.name && other.renamed_from == workspace.renamed_from
            };
            if manifests.workspaces.contains_key(old)
                || old == crate::model::plan::VAULT_UNIT
                || manifests.workspaces.values().any(|other| claims(&other))
            {
                self.report(&workspace.place, format!("`{name}` is renamed from `{old}`, which is still declared or claimed by another"), "remove `renamedFrom`, or the other Workspace");
            }
        }
        let secret = workspace.outputs_secret();
        let other_writer = self
            .secret_writers
            .iter()
            .find(|(_, written)| **written == secret)
            .map(|(writer, _)| writer);
        if let Some(other) = manifests
            .publisher_of(&secret)
            .map(|first| &first.name)
            .filter(|first| *first != name)
            .or(other_writer)
        {
            self.report(
                &workspace.place,
                format!("`{name}` and `{other}` both write the secret `{secret}`"),
                "set another `outputs.secretName`",
            );
        }
    }

    fn providers(&mut self, workspace: &'a Workspace) {
        let mut claimed = HashMap::new();
        for mention in &workspace.places.providers {
            let Some(provider) = self.manifests.providers.get(&mention.name) else {
                self.unknown(
                    &mention.place,
                    "the Provider",
                    &mention.name,
                    self.manifests.providers.keys().map(String::as_str),
                );
                continue;
            };
            let spec = &provider.spec;
            spec.secrets()
                .for_each(|secret| self.read_secret(&workspace.name, secret, &provider.place));
            let block = format!(
                "the provider `{}{}`",
                spec.r#type,
                spec.alias.as_ref().map(|alias| format!(".{alias}")).unwrap_or_default()
            );
            let variables = spec
                .env_from
                .iter()
                .map(|(variable, secret)| (format!("the variable {variable}"), secret.to_string()));
            for (thing, value) in variables.chain([(block, mention.name.clone())]) {
                if claimed.insert(thing.clone(), value.clone()).is_some_and(|other| other != value)
                {
                    self.report(
                        &mention.place,
                        format!("two Providers of `{}` set {thing}", workspace.name),
                        "remove one, or give it an `alias` and use `configFrom`",
                    );
                }
            }
        }
    }

    fn check_variables(&mut self) {
        let mut by_variable = HashMap::new();
        for (secret, place) in std::mem::take(&mut self.secrets) {
            let variable = secrets::variable_for(&secret);
            let first: &SecretRef =
                by_variable.entry(variable.clone()).or_insert_with(|| secret.clone());
            if *first != secret {
                self.report(
                    place,
                    format!(
                        "the secrets `{first}` and `{secret}` would both be read from {variable}"
                    ),
                    "rename one of them",
                );
            }
        }
    }
}
