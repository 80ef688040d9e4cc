//! A project's manifests with their references checked, and the dependency graph.

use std::collections::BTreeMap;

use serde_json::Value;

use super::links::Links;
use crate::base::error::{Error, Place, Problem, Result};
use crate::engine::Project;
use crate::input::config::Config;
use crate::input::manifest::template::{self, Template};
use crate::input::manifest::{Manifests, Method, SecretRef};
use crate::model::graph::{Edge, Graph};
use crate::{vault, workspace};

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
        manifests.warnings.extend(vault::lints(&manifests));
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
