//! Judges a removed node that has a manifest in another project's folder. That manifest has moved
//! there, or is for a node of that project's own, as where `dev` and `prod` declare the same paths.

use std::path::{Path, PathBuf};

use super::context::RunContext;
use super::ownership::{Others, take_command};
use super::step::Handover;
use crate::engine::project::neighbours::Neighbour;
use crate::input::config::StoreKind;
use crate::input::manifest::lookalike::Lookalike;
use crate::model::ids::NodeName;
use crate::vault::stored::index::Entry;
use crate::vault::{VaultIndex, handover};

/// A node that the plan deletes or forgets.
#[derive(Clone, Copy)]
pub struct Removed<'a> {
    pub name: &'a NodeName,
    /// `None` for a Workspace.
    pub entry: Option<&'a Entry>,
    /// The name of the use that made the node, if that use is not loaded any more.
    pub lost_use: Option<&'a str>,
}

impl<'a> Removed<'a> {
    pub fn path(&self) -> Option<&'a str> {
        self.entry.map(|entry| entry.address.path.as_str())
    }

    pub fn is(&self, found: &Lookalike) -> bool {
        match found {
            Lookalike::Use { name } => self.lost_use == Some(name),
            Lookalike::Workspace { name } => self.entry.is_none() && *name == **self.name,
            Lookalike::Resource { path, name } => {
                let is_named =
                    name.as_ref().map_or(self.name.ends_with(path), |name| *name == **self.name);
                // Tokens share their path, and so do aliases.
                let has_own_path = self.entry.is_some_and(|entry| {
                    entry.object().is_some() && entry.kind().natural_key.is_empty()
                });
                self.path() == Some(path) && (has_own_path || is_named)
            }
        }
    }
}

#[derive(Clone)]
pub enum Verdict {
    /// The manifest is for the other project's own node, so the removal is an ordinary one.
    Unrelated,
    Moved(Handover),
    /// The manifest is out of sight. The text continues a sentence that ends in the project's name.
    Doubtful(&'static str),
}

/// Where a removed node turned up in another project's folder.
pub struct Found<'a> {
    pub node: &'a Removed<'a>,
    /// From the repository's root.
    pub file: PathBuf,
    /// The node's name in that project. `None` if the file only looks like a manifest.
    pub declared_as: Option<NodeName>,
}

/// Those of `nodes` that `other` declares, in any spelling of a path or through `renamedFrom`.
/// `index` is this project's own.
pub fn declared_by<'a>(
    context: &RunContext<'_>,
    index: &VaultIndex,
    other: &Neighbour,
    nodes: impl Iterator<Item = &'a Removed<'a>>,
) -> Vec<Found<'a>> {
    let declared = other.manifests(&context.project.boundary);
    let resources = handover::declared_in(index, &declared);
    let found = |node: &'a Removed<'a>| {
        let name = match node.entry {
            Some(_) => resources.get(node.name),
            None => declared.workspace_continuing(node.name),
        };
        let file = Path::new(&other.folder).join(&*declared.place_of(name?)?.file);
        Some(Found { node, file, declared_as: name.cloned() })
    };
    nodes.filter_map(found).collect()
}

/// A verdict for each of `nodes`, which were found in the folder of `other`. `index` is this
/// project's own, and `in_store` are the projects that share its store.
pub async fn judge(
    context: &RunContext<'_>,
    index: &VaultIndex,
    in_store: &Others,
    other: &Neighbour,
    nodes: &[Found<'_>],
) -> Vec<Verdict> {
    let (project, name) = (context.project, &other.config.name);
    let is_inside = Path::new(&other.folder).starts_with(project.folder());
    let states = if other.shares_store_with(&project.config)
        && project.config.state.store == StoreKind::Git
    {
        in_store
    } else {
        match project.state_of(other).await.and_then(|state| state.map(Others::of_one).transpose())
        {
            Ok(Some(states)) => &{ states },
            // The local state of a project beside this one may be on another machine.
            Ok(None) if other.config.state.store == StoreKind::Local && !is_inside => {
                return vec![Verdict::Unrelated; nodes.len()];
            }
            Ok(None) => &Others::default(),
            Err(_) => return vec![Verdict::Doubtful(", whose state cannot be read"); nodes.len()],
        }
    };
    if !states.has_project(name)
        && other.is_excluded_by(&project.config, &project.boundary, &project.folder())
    {
        return vec![Verdict::Doubtful(", which is under `exclude` and has no state"); nodes.len()];
    }

    let is_elsewhere = states.is_elsewhere(name, index.bound_cluster().as_ref());
    let may_be_elsewhere = other.names_another_vault_than(&project.config)
        && states.index_of(name).and_then(VaultIndex::bound_cluster).is_none();
    // After an interrupted `state take`, both projects have a node that is still leaving.
    let has_its_own = |Found { node, declared_as, .. }: &Found<'_>| {
        states.has_node(name, declared_as.as_ref().unwrap_or(node.name))
            && !context.places.as_ref().is_some_and(|places| places.leaving.contains(node.name))
    };
    let moved = || {
        let command = take_command(
            (&other.folder, other.environment()),
            (&project.folder(), project.environment()),
        );
        Verdict::Moved(Handover { project: name.clone(), command })
    };
    let verdict = |found: &Found<'_>| match found.node.entry {
        None if has_its_own(found) => Verdict::Unrelated,
        Some(_) if is_elsewhere => Verdict::Unrelated,
        Some(entry) if entry.object().is_none() && has_its_own(found) => Verdict::Unrelated,
        Some(_) if may_be_elsewhere => {
            Verdict::Doubtful(", which has another `vault.address` but has not used it yet")
        }
        _ if found.declared_as.is_some() => moved(),
        _ => Verdict::Doubtful(""),
    };
    nodes.iter().map(verdict).collect()
}
