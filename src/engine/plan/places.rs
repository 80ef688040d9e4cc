//! Compares the config with where the last apply read secrets and wrote resources, and works out
//! what to record of that after this one.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::context::RunContext;
use crate::base::error::{Problem, Result};
use crate::input::config::Config;
use crate::input::manifest::Manifests;
use crate::model::address::clean_namespace;
use crate::model::diff::Field;
use crate::model::ids::NodeName;
use crate::state::Contents;
use crate::state::format::places::Places;
use crate::vault::VaultIndex;
use crate::workspace::WorkspaceIndex;

/// The settings that send requests somewhere else than the last apply did. No fingerprint of a
/// Vault change covers them.
pub fn moves(context: &RunContext<'_>) -> Result<Vec<Field>> {
    let (applied, declared) = (applied(context)?, declared(&context.project.config));
    let store = |places: &Places| places.secret_store.clone().unwrap_or("env".into());
    let fields = [
        Field::changed("vault.namespace", applied.namespace.as_str(), declared.namespace.as_str()),
        Field::changed("secrets", store(&applied), store(&declared)),
    ];
    Ok(fields.into_iter().flatten().collect())
}

/// A warning if `vault.namespace` has changed, and the state is still bound to the old namespace.
pub fn unbound_namespace(context: &RunContext<'_>, index: &VaultIndex) -> Option<Problem> {
    let (old, new) =
        (&context.places.as_ref()?.namespace, declared(&context.project.config).namespace);
    (*old != new && index.bound_cluster()?.namespace == *old).then(|| {
        Problem::new(
            "`vault.namespace` has changed, and the apply will stop: what was applied is not made again in the new namespace",
            "if Vault's data has moved there, run `countersign state rebind`; otherwise start a new project for that namespace",
        )
    })
}

fn declared(config: &Config) -> Places {
    let namespace = config.vault.namespace.clone().unwrap_or_default();
    Places {
        namespace: clean_namespace(&namespace).unwrap_or(namespace),
        secret_store: config.secrets.as_ref().map(|store| store.path_of("")),
        ..Places::default()
    }
}

/// State without a record of its places still shows where a Workspace published its outputs. The
/// rest is then taken to be as the config says.
fn applied(context: &RunContext<'_>) -> Result<Places> {
    if let Some(places) = &context.places {
        return Ok(places.clone());
    }
    let mut places = declared(&context.project.config);
    for name in context.contents.workspaces() {
        let index = WorkspaceIndex::read(&context.contents, &name)?.unwrap_or_default();
        if let Some(secret) = index.outputs_secret {
            let folder = |path: String| Some(path.strip_suffix(&format!("/{secret}"))?.to_owned());
            places.secret_store = index.published_at.and_then(folder);
        }
    }
    Ok(places)
}

/// Whether the run's [`moves`] were approved. A run without any counts as `Applied`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Moves {
    Applied,
    Held,
}

/// The places to store with `after`, the state that the run leaves.
pub fn after_run(context: &RunContext<'_>, after: &Contents, moves: Moves) -> Result<Places> {
    let (project, before) = (context.project, applied(context)?);
    let loaded = &context.loaded.manifests;
    let file_of = |name: &str| Some(loaded.place_of(name)?.outermost().file.to_string());
    let manifests = grouped(loaded, file_of, &before.manifests, after)?;
    let uses =
        grouped(loaded, |name| Some(loaded.made_by.get(name)?.to_string()), &before.uses, after)?;
    let mut places = if moves == Moves::Held { before.clone() } else { declared(&project.config) };
    let used = project.vault.cluster_if_connected().map(ToString::to_string);
    places.secret_store_cluster =
        before.secret_store_cluster.or(used).filter(|_| places.secret_store.is_some());
    Ok(Places { folder: project.folder(), manifests, uses, ..places })
}

type Groups = BTreeMap<String, BTreeSet<NodeName>>;

/// The declared nodes by `key_of` their names. A node that is no longer declared, but is still in the
/// state `after`, stays in the group that it had `before`.
fn grouped(
    manifests: &Manifests,
    key_of: impl Fn(&str) -> Option<String>,
    before: &Groups,
    after: &Contents,
) -> Result<Groups> {
    let mut groups = Groups::new();
    for name in manifests.names() {
        if let Some(key) = key_of(name) {
            groups.entry(key).or_default().insert(NodeName::new(name));
        }
    }
    let earlier = before.iter().flat_map(|(key, names)| names.iter().map(move |name| (key, name)));
    let undeclared: Vec<_> =
        earlier.filter(|(_, name)| manifests.place_of(name).is_none()).collect();
    if !undeclared.is_empty() {
        let resources = VaultIndex::read(after)?.resources.into_keys().map(NodeName::new);
        let stored: HashSet<NodeName> = resources.chain(after.workspaces()).collect();
        for (key, name) in undeclared.into_iter().filter(|(_, name)| stored.contains(*name)) {
            groups.entry(key.clone()).or_default().insert(name.clone());
        }
    }
    Ok(groups)
}
