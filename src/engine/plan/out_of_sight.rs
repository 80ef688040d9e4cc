//! Tells a manifest that was removed from one that has only dropped out of sight: it is ignored,
//! excluded, renamed, emptied, not recognised, not checked out, or in another project's folder. The
//! removal of such a node is gated, and says what hides the manifest.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use super::context::RunContext;
use super::ownership::{Others, take_command};
use super::request::PlanRequest;
use super::step::{Step, Task};
use crate::base::error::Result;
use crate::base::files;
use crate::engine::project::neighbours::Neighbour;
use crate::git::checkout;
use crate::input::config::StoreKind;
use crate::input::manifest::discover;
use crate::input::manifest::lookalike::{self, Lookalike};
use crate::model::change::{Action, Doubt};
use crate::model::ids::NodeName;
use crate::vault::VaultIndex;

/// A node that the plan deletes, or forgets although it could not be made again.
struct Removed<'a> {
    name: &'a NodeName,
    /// `None` for a Workspace.
    path: Option<&'a str>,
    /// Whether the path alone says which object this is. Tokens and aliases share theirs.
    has_own_path: bool,
}

impl Removed<'_> {
    fn is(&self, found: &Lookalike) -> bool {
        match found {
            Lookalike::Workspace { name } => self.path.is_none() && *name == **self.name,
            Lookalike::Resource { path, name } => {
                let is_named =
                    name.as_ref().map_or(self.name.ends_with(path), |name| *name == **self.name);
                self.path == Some(path) && (self.has_own_path || is_named)
            }
        }
    }
}

/// Sets `doubt` on each removal among `steps` whose manifest is out of sight.
pub async fn mark(
    context: &RunContext<'_>,
    request: &PlanRequest,
    steps: &mut [Step],
    index: &VaultIndex,
    others: &Others,
) -> Result<()> {
    let mut removed: HashMap<&str, Vec<Removed<'_>>> = HashMap::new();
    for node in steps.iter().filter_map(|step| removed_by(step, index)) {
        removed.entry(node.path.unwrap_or(node.name)).or_default().push(node);
    }
    if removed.is_empty() {
        return Ok(());
    }
    let search = Search { context, index, others, removed };
    let mut reasons = search.in_other_files().await?;
    // With `--allow-empty`, a project that has no manifest at all is meant to be empty.
    let is_emptied = request.allow_empty && context.loaded.manifests.is_empty();
    for (name, why) in search.in_earlier_files(is_emptied) {
        reasons.entry(name).or_insert(why);
    }
    for step in steps.iter_mut() {
        let change = match &mut step.task {
            Task::Remove(removal) if removal.is_listed => Some(&mut removal.change),
            Task::RemoveWorkspace(removal) => removal.change.as_mut(),
            _ => None,
        };
        if let Some(change) = change
            && let Some(why) = reasons.get(&change.name)
        {
            change.notes.insert(0, format!("its manifest is out of sight: {why}"));
            change.doubt = Some(Doubt::OutOfSight(why.clone()));
        }
    }
    Ok(())
}

fn removed_by<'a>(step: &'a Step, index: &'a VaultIndex) -> Option<Removed<'a>> {
    if step.listed_change()?.action != Action::Delete && !step.forgets_what_it_made() {
        return None;
    }
    let entry = match &step.task {
        // The rest of a replacement that was cut short has no manifest to look for.
        Task::Remove(removal) => {
            Some(index.resources.get(&removal.key).filter(|entry| entry.retired.is_none())?)
        }
        _ => None,
    };
    Some(Removed {
        name: step.name(),
        path: entry.map(|entry| entry.address.path.as_str()),
        has_own_path: entry
            .is_some_and(|entry| entry.object().is_some() && entry.kind().natural_key.is_empty()),
    })
}

struct Search<'a> {
    context: &'a RunContext<'a>,
    index: &'a VaultIndex,
    others: &'a Others,
    /// By a resource's path, or a Workspace's name.
    removed: HashMap<&'a str, Vec<Removed<'a>>>,
}

/// What hides a manifest, by the name of its node.
type Reasons = HashMap<NodeName, String>;

impl Search<'_> {
    /// Looks at the file that declared each node at the last apply. This finds a file that is still
    /// there, although its contents no longer show the manifest.
    fn in_earlier_files(&self, is_emptied: bool) -> Reasons {
        let (project, manifests) = (self.context.project, &self.context.loaded.manifests);
        let declaring = manifests.declaring_files();
        let removed: HashSet<&NodeName> =
            self.removed.values().flatten().map(|removed| removed.name).collect();
        let mut reasons = Reasons::new();
        for (file, names) in self.context.places.iter().flat_map(|places| &places.manifests) {
            if declaring.contains(file.as_str()) || !project.root.join(file).is_file() {
                continue;
            }
            let why = match manifests.files.contains(file) {
                false => self.why_not_loaded(&Path::new(&project.folder()).join(file)),
                true if manifests.files_with_skips.contains(file) => {
                    format!("`{file}` is still there, but nothing in it is a manifest")
                }
                true if is_emptied => continue,
                true => format!(
                    "`{file}` is still there, but empty; to remove its resources, delete the file"
                ),
            };
            reasons.extend(
                names
                    .iter()
                    .filter(|name| removed.contains(name))
                    .map(|name| (name.clone(), why.clone())),
            );
        }
        reasons
    }

    /// Looks for the manifests in the repository's files that were not loaded, or not all of.
    async fn in_other_files(&self) -> Result<Reasons> {
        let (project, manifests) = (self.context.project, &self.context.loaded.manifests);
        let mut reasons = Reasons::new();
        for file in self.repository_files().await? {
            let own =
                Path::new(&file).strip_prefix(project.folder()).ok().and_then(files::normalize);
            let why = || match own.as_ref().filter(|own| manifests.files.contains(*own)) {
                Some(own) => {
                    format!("`{own}` still has it, in a document that is skipped as not a manifest")
                }
                None => self.why_not_loaded(Path::new(&file)),
            };
            let is_loaded = own.as_ref().is_some_and(|own| {
                manifests.files.contains(own) && !manifests.files_with_skips.contains(own)
            });
            if is_loaded {
                continue;
            }
            for name in self.found_in(&project.boundary.join(&file)) {
                if !self
                    .project_around(Path::new(&file))
                    .is_some_and(|other| self.is_its_own(other, name))
                {
                    reasons.entry(name.clone()).or_insert_with(why);
                }
            }
        }
        self.in_commit_only(&mut reasons).await?;
        Ok(reasons)
    }

    /// Looks at the tracked version of the project's files where the checkout differs from it. On a
    /// laptop an edit that is not committed yet is meant, but in CI only a job's step can make one.
    async fn in_commit_only(&self, reasons: &mut Reasons) -> Result<()> {
        let project = self.context.project;
        let Some(repo) = project.repo.as_ref().filter(|_| !project.is_merged()) else {
            return Ok(());
        };
        let mut differing = checkout::left_out(repo).await?;
        if project.host.as_ref().is_some_and(|host| host.run().is_some()) {
            differing.extend(checkout::edited(repo).await?);
        }
        let folders = [
            Some(project.folder()),
            self.context.places.as_ref().map(|places| places.folder.clone()),
        ];
        let is_own = |file: &&str| {
            folders.iter().flatten().any(|folder| Path::new(file).starts_with(folder))
        };
        let wanted: Vec<&str> = differing
            .iter()
            .map(String::as_str)
            .filter(is_own)
            .filter(|file| discover::is_yaml(Path::new(file)))
            .collect();
        if wanted.is_empty() {
            return Ok(());
        }
        let tracked = checkout::as_tracked(repo, &wanted).await?;
        for file in wanted {
            for name in self.found_in(&tracked.path().join(file)) {
                reasons.insert(
                    name.clone(),
                    format!("the commit has it in `{file}`, but this checkout does not"),
                );
            }
        }
        Ok(())
    }

    /// The files that may have a manifest, from the repository's root: those that Git tracks, or
    /// all where there is no Git to ask.
    async fn repository_files(&self) -> Result<Vec<String>> {
        let project = self.context.project;
        let mut all = match project
            .repo
            .as_ref()
            .filter(|repo| repo.head.is_some() && !project.is_merged())
        {
            Some(repo) => checkout::tracked(repo).await?,
            None => {
                let mut walker = files::walker(&project.boundary);
                walker.standard_filters(false).filter_entry(|entry| {
                    ![".git", ".terraform", files::PRIVATE_DIR]
                        .iter()
                        .any(|name| entry.file_name() == *name)
                });
                let paths = walker.build().flatten().filter(|entry| entry.path().is_file());
                paths
                    .filter_map(|entry| {
                        files::normalize(entry.path().strip_prefix(&project.boundary).ok()?)
                    })
                    .collect()
            }
        };
        let earlier = self.context.places.iter().flat_map(|places| places.manifests.keys());
        let stems: BTreeSet<_> = earlier.filter_map(|file| Path::new(file).file_stem()).collect();
        all.retain(|file| {
            let name = file.rsplit('/').next().unwrap_or(file).to_lowercase();
            name.contains(".yaml")
                || name.contains(".yml")
                || Path::new(file).file_stem().is_some_and(|stem| stems.contains(stem))
        });
        Ok(all)
    }

    /// The removed nodes that the file seems to declare.
    fn found_in(&self, path: &Path) -> Vec<&NodeName> {
        let mut names = Vec::new();
        for found in lookalike::in_file(path, |word| self.removed.contains_key(word)) {
            let (Lookalike::Resource { path: word, .. } | Lookalike::Workspace { name: word }) =
                &found;
            let alike = self.removed.get(word.as_str()).into_iter().flatten();
            names.extend(alike.filter(|removed| removed.is(&found)).map(|removed| removed.name));
        }
        names
    }

    /// The other project whose folder has `file`, unless this project's own folder is nearer.
    fn project_around(&self, file: &Path) -> Option<&Neighbour> {
        let project = self.context.project;
        let own_depth = file.starts_with(project.folder()).then(|| project.folder().len());
        let around = project.neighbours().iter().filter(|other| file.starts_with(&other.folder));
        around
            .max_by_key(|other| other.folder.len())
            .filter(|other| Some(other.folder.len()) > own_depth)
    }

    /// Whether the manifest of `name` in the `other` project's folder is for a resource of that
    /// project's own, as where `dev` and `prod` declare the same paths.
    fn is_its_own(&self, other: &Neighbour, name: &NodeName) -> bool {
        let project = self.context.project;
        if !other.shares_store_with(&project.config) || project.config.state.store != StoreKind::Git
        {
            // Its state cannot be seen. Only a folder inside this project can have taken a manifest
            // from it without anyone moving the file.
            return !Path::new(&other.folder).starts_with(project.folder());
        }
        self.others.has_node(&other.config.name, name) == Some(true)
            || (self.index.resources.contains_key(name.as_str())
                && self
                    .others
                    .is_elsewhere(&other.config.name, self.index.bound_cluster().as_ref()))
    }

    /// `file` starts at the repository's root.
    fn why_not_loaded(&self, file: &Path) -> String {
        let project = self.context.project;
        let own = file.strip_prefix(project.folder()).ok().and_then(files::normalize);
        match (self.project_around(file), own) {
            (Some(other), _) => format!(
                "`{}` belongs to the project `{}`; to hand it over with nothing deleted, run `{}`",
                file.display(),
                other.config.name,
                take_command(&other.folder, &project.folder())
            ),
            (None, Some(own)) => {
                format!("`{own}` {}", discover::why_skipped(&project.root, &project.config, &own))
            }
            (None, None) => format!("`{}` is outside the project's folder", file.display()),
        }
    }
}
