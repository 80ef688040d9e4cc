//! Loads a project's manifests in four stages, and reports the problems of all of them together:
//!
//! 1. Discover the YAML files.
//! 2. Parse each file into documents.
//! 3. Expand the documents, of all files together, into the manifests that they stand for.
//! 4. Read each manifest into checked values. This stage knows nothing of files.

use std::path::Path;

use super::collection::Manifests;
use super::discover;
use super::envelope::{DocumentKind, Envelope};
use super::expand::{Unread, expand};
use super::provider::Provider;
use super::resource::Resource;
use super::workspace::Workspace;
use crate::base::error::{Place, Problem};
use crate::base::limits;
use crate::input::config::Config;
use crate::input::config_file;
use crate::input::yaml::{self, Mapping, Node, ParseBudget, Reader, Shape, section};
use crate::model::ids::{NodeName, UnitId};

/// The warning about a document of another tool.
pub const SKIPPED: &str = "skipped: this document is not a manifest";

/// Returns the manifests that load, and the problems of those that do not.
pub fn load(root: &Path, config: &Config) -> (Manifests, Vec<Problem>) {
    let (files, mut problems) = discover::files(root, config);
    // A subfolder with a misspelt config would not be a project of its own, but a part of this one.
    let misspelt = files.iter().filter(|file| config_file::differs_in_case(file));
    problems.extend(misspelt.filter_map(|file| config_file::near_miss(root, file, Config::KEYS)));
    if let Some(too_many) = check_document_count(root, &files) {
        return (Manifests::default(), vec![too_many]);
    }
    let mut manifests = Manifests::default();
    let documents = parse_all(root, &files, &mut problems, &mut manifests.broken);
    let expanded = expand(documents);
    problems.extend(expanded.problems);
    manifests.files = files.into_iter().collect();
    for place in expanded.skipped {
        manifests.files_with_skips.insert(place.file.to_string());
        manifests.warnings.push(Problem::at(
            &place,
            SKIPPED,
            "list the file under `exclude` in countersign.yaml to silence this",
        ));
    }
    let reader = Reader::default();
    for manifest in expanded.manifests {
        match &manifest {
            Unread::Resource(node) => add_resource(&mut manifests, node, &reader),
            Unread::Enveloped(node) => add_enveloped(&mut manifests, node, &reader),
        }
    }
    problems.extend(reader.into_problems());
    (manifests, problems)
}

/// Checks the limit on documents without parsing them, so that a project far over the limit is
/// refused quickly.
fn check_document_count(root: &Path, files: &[String]) -> Option<Problem> {
    let mut count = 0;
    let file = files.iter().find(|file| {
        count += yaml::count_documents(&root.join(file), file);
        count > limits::DOCUMENTS
    })?;
    Some(Problem::at(
        &Place::start_of(file),
        format!(
            "with this file, the project has more than the limit of {} documents",
            limits::DOCUMENTS
        ),
        "split it into projects, or list other tools' files under `exclude` in countersign.yaml",
    ))
}

/// Parses every file. For a document that does not parse, adds the values of its `name:` and
/// `path:` lines to `broken_names`.
fn parse_all(
    root: &Path,
    files: &[String],
    problems: &mut Vec<Problem>,
    broken_names: &mut Vec<String>,
) -> Vec<Node> {
    let (mut budget, mut all) = (ParseBudget::default(), Vec::new());
    for file in files {
        if budget.is_spent() && !problems.is_empty() {
            break;
        }
        let yaml::File { documents, broken } = yaml::read_file(&root.join(file), file, &mut budget);
        all.extend(documents);
        for (problem, text) in broken {
            let names = text.lines().filter_map(|line| {
                line.trim_start().strip_prefix("name:").or(line.strip_prefix("path:"))
            });
            broken_names.extend(names.map(|name| name.trim().trim_matches(['"', '\'']).to_owned()));
            problems.push(problem);
        }
    }
    all
}

fn add_resource(manifests: &mut Manifests, node: &Node, reader: &Reader) {
    match Resource::read(reader.document(node, "a Vault resource")) {
        Some(resource) if check_name_is_unused(manifests, &resource.name, node, reader) => {
            manifests.resources.insert(resource.name.clone(), resource);
        }
        Some(_) => {}
        None => manifests.broken.extend(
            ["name", "path"].iter().filter_map(|field| node.get(field)?.text()).map(str::to_owned),
        ),
    }
}

fn add_enveloped(manifests: &mut Manifests, node: &Node, reader: &Reader) {
    let Some(Envelope { kind, metadata, spec, .. }) =
        Envelope::read(reader.document(node, "the manifest"))
    else {
        let name = node.get("metadata").unwrap_or(node).get("name").and_then(Node::text);
        manifests.broken.extend(name.map(str::to_owned));
        return;
    };
    let (name, place) = (metadata.name, node.place.clone());
    match kind {
        DocumentKind::Provider => match (
            section().read(reader.document(&spec, "a Provider's spec")),
            manifests.providers.get(&name),
        ) {
            (_, Some(first)) => reader.report(
                node,
                format!("the Provider `{name}` is declared twice; the first is at {}", first.place),
                "rename one of them",
            ),
            (Some(spec), None) => {
                manifests.providers.insert(name, Provider { spec, place });
            }
            (None, None) => manifests.broken.push(name),
        },
        DocumentKind::Workspace if name == UnitId::VAULT_NAME => reader.report(
            node,
            "a Workspace cannot be named `vault`",
            "choose another name: `vault` is the unit of the Vault resources",
        ),
        DocumentKind::Workspace => match Workspace::read(
            reader.document(&spec, "a Workspace's spec"),
            NodeName::new(&name),
            place,
        ) {
            Some(workspace) if check_name_is_unused(manifests, &name, node, reader) => {
                manifests.workspaces.insert(workspace.name.clone(), workspace);
            }
            _ => manifests.broken.push(name),
        },
    }
}

/// Whether `name` is unused. If another resource or Workspace has it, reports a problem too.
fn check_name_is_unused(manifests: &Manifests, name: &str, node: &Node, reader: &Reader) -> bool {
    let Some(first) = manifests.place_of(name) else { return true };
    reader.report(
        node.get("name").unwrap_or(node),
        format!("duplicate name `{name}`; the first is at {first}"),
        "remove one, or give each its own `name` (a resource without one is named after its path)",
    );
    false
}
