//! Tells a manifest that was removed from one that has only dropped out of sight: it is ignored,
//! excluded, renamed, emptied, not recognised, or not checked out. The removal of such a node is
//! gated, and says what hides the manifest. A node whose manifest another project now declares is
//! handed over, and not removed at all.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use super::context::RunContext;
use super::departures::{self, Found, Removed, Verdict};
use super::ownership::Others;
use super::request::PlanRequest;
use super::step::{Handover, Step, Task};
use crate::base::error::Result;
use crate::base::files;
use crate::engine::project::neighbours::Neighbour;
use crate::git::checkout;
use crate::input::manifest::discover;
use crate::input::manifest::lookalike::{self, Lookalike};
use crate::model::change::{Action, Doubt};
use crate::model::ids::NodeName;
use crate::model::settings::Method;
use crate::vault::stored::index::Entry;
use crate::vault::{Owners, VaultIndex};

/// Sets `doubt` on each removal among `steps` whose manifest is out of sight, or else `handover`.
pub async fn mark(
    context: &RunContext<'_>,
    request: &PlanRequest,
    steps: &mut [Step],
    index: &VaultIndex,
    others: &Others,
    owners: &Owners<'_>,
) -> Result<()> {
    let removed = steps.iter().filter_map(|step| removed_by(step, index, owners));
    let Some(search) = Search::new(context, index, others, removed) else { return Ok(()) };
    let (mut reasons, handovers) = search.in_other_files().await?;
    // With `--allow-empty`, a project that has no manifest at all is meant to be empty.
    let is_emptied = request.allow_empty && context.loaded.manifests.is_empty();
    for (name, why) in search.in_earlier_files(is_emptied) {
        reasons.entry(name).or_insert(why);
    }
    for step in steps.iter_mut().filter(|step| step.is_removal() && step.is_listed()) {
        step.handover = handovers.get(step.name()).cloned();
        if !loses_something(step) {
            continue;
        }
        let change = match &mut step.task {
            Task::Remove(removal) => Some(&mut removal.change),
            Task::RemoveWorkspace(removal) => removal.change.as_mut(),
            _ => None,
        };
        if let Some(change) = change
            && let Some(why) = reasons.get(&change.name)
        {
            change.notes.insert(0, format!("its manifest is out of sight: {why}"));
            if !change.follows_a_kill() {
                change.doubt = Some(Doubt::OutOfSight(why.clone()));
            }
        }
    }
    Ok(())
}

/// The Vault resources in `index` whose manifests have moved to another project.
pub async fn handed_over(
    context: &RunContext<'_>,
    index: &VaultIndex,
    others: &Others,
) -> Result<BTreeSet<NodeName>> {
    let undeclared: Vec<(NodeName, &Entry)> = index
        .resources
        .iter()
        .filter(|(key, entry)| {
            entry.retired.is_none()
                && !context.loaded.manifests.resources.contains_key(key.as_str())
        })
        .map(|(key, entry)| (NodeName::new(key), entry))
        .collect();
    let removed =
        undeclared.iter().map(|(name, entry)| Removed { name, entry: Some(entry), lost_use: None });
    Ok(match Search::new(context, index, others, removed) {
        Some(search) => search.in_other_files().await?.1.into_keys().collect(),
        None => BTreeSet::new(),
    })
}

/// Whether the step deletes its node, or forgets one that could not be made again.
fn loses_something(step: &Step) -> bool {
    step.change().is_some_and(|change| change.action == Action::Delete)
        || step.forgets_what_it_made()
}

fn removed_by<'a>(
    step: &'a Step,
    index: &'a VaultIndex,
    owners: &Owners<'_>,
) -> Option<Removed<'a>> {
    step.listed_change()?;
    let entry = match &step.task {
        Task::Remove(removal) => Some(index.resources.get(&removal.key)?),
        Task::RemoveWorkspace(_) => None,
        Task::Write(_) | Task::Workspace(_) => return None,
    };
    // The rest of a replacement that was cut short has no manifest to look for. A read, or an object
    // that another project has in its state too, leaves nothing to hand over.
    let is_harmless = entry.is_some_and(|entry| {
        entry.retired.is_some()
            || (!loses_something(step)
                && (entry.method == Method::Get || owners.of_entry(entry).is_some()))
    });
    (!is_harmless).then(|| Removed { name: step.name(), entry, lost_use: None })
}

struct Search<'a> {
    context: &'a RunContext<'a>,
    index: &'a VaultIndex,
    others: &'a Others,
    /// By a resource's path or a Workspace's name, and again by the name of a lost use.
    removed: HashMap<&'a str, Vec<Removed<'a>>>,
}

/// What hides a manifest, by the name of its node.
type Reasons = HashMap<NodeName, String>;

type Handovers = HashMap<NodeName, Handover>;

impl<'a> Search<'a> {
    /// `None` if there is no node to search for.
    fn new(
        context: &'a RunContext<'a>,
        index: &'a VaultIndex,
        others: &'a Others,
        nodes: impl Iterator<Item = Removed<'a>>,
    ) -> Option<Self> {
        let mut removed: HashMap<&str, Vec<Removed<'_>>> = HashMap::new();
        let earlier = context.places.iter().flat_map(|places| &places.uses);
        let lost_uses: HashMap<&NodeName, &str> = earlier
            .filter(|(name, _)| !context.loaded.manifests.uses.contains(*name))
            .flat_map(|(name, made)| made.iter().map(move |node| (node, name.as_str())))
            .collect();
        for node in nodes {
            let node = Removed { lost_use: lost_uses.get(node.name).copied(), ..node };
            if let Some(name) = node.lost_use {
                removed.entry(name).or_default().push(node);
            }
            removed.entry(node.path().unwrap_or(node.name)).or_default().push(node);
        }
        (!removed.is_empty()).then_some(Self { context, index, others, removed })
    }

    /// Looks at the file that declared each node at the last apply. This finds a file that is still
    /// there, although its contents no longer show the manifest.
    fn in_earlier_files(&self, is_emptied: bool) -> Reasons {
        let (project, manifests) = (self.context.project, &self.context.loaded.manifests);
        let declaring = manifests.declaring_files();
        let removed: HashSet<&NodeName> =
            self.removed.values().flatten().map(|removed| removed.name).collect();
        let mut reasons = Reasons::new();
        for (file, names) in self.context.places.iter().flat_map(|places| &places.manifests) {
            if !project.root.join(file).is_file()
                || !names.iter().any(|name| removed.contains(name))
            {
                continue;
            }
            if declaring.contains(file.as_str()) {
                let why = format!(
                    "`{file}` still mentions it, but not in a document that is read as its manifest"
                );
                let garbled =
                    self.mentioned_in(file).into_iter().filter(|name| names.contains(*name));
                reasons.extend(garbled.map(|name| (name.clone(), why.clone())));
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

    /// The removed nodes whose manifests seem to be garbled in `file`, which has other manifests. A
    /// wrong indentation makes a document a part of the one before it, and a lost colon makes it text.
    fn mentioned_in(&self, file: &str) -> Vec<&NodeName> {
        let manifests = &self.context.loaded.manifests;
        let text =
            files::read_text(&self.context.project.root.join(file), file).unwrap_or_default();
        let has_skips = manifests.files_with_skips.contains(file);
        let lines = text.lines().map(str::trim).filter(|line| !line.starts_with('#'));
        let is_in_file = |name: &&NodeName| {
            !manifests.made_by.contains_key(*name)
                && manifests.place_of(name).is_some_and(|place| *place.file == *file)
        };
        let indirect = manifests.indirect.get(file).map_or(&[][..], Vec::as_slice);
        let kinds = lines.clone().filter(|line| {
            line.contains("kind") && lookalike::words(line).any(|word| word == "Workspace")
        });
        let hides_workspace = kinds.count()
            > manifests.workspaces.keys().filter(is_in_file).count()
                + indirect.iter().filter(|text| *text == "Workspace").count();
        let hides_use = lines.clone().filter(|line| line.starts_with("component:")).count()
            > indirect.iter().filter(|text| *text == "component").count();
        let lines = lines
            .filter(|line| has_skips || hides_workspace || hides_use || line.starts_with("path:"));
        let mut words: HashSet<&str> = lines.flat_map(lookalike::words).collect();
        for resource in manifests.resources.values() {
            words.remove(resource.address.path.as_str());
        }
        for text in indirect {
            words.remove(text.trim_matches('/'));
        }
        let mentioned = words.into_iter().filter_map(|word| self.removed.get(word));
        mentioned.flatten().map(|removed| removed.name).collect()
    }

    /// Looks for the manifests in the repository's files that were not loaded, or not all of.
    async fn in_other_files(&self) -> Result<(Reasons, Handovers)> {
        let (project, manifests) = (self.context.project, &self.context.loaded.manifests);
        let mut reasons = Reasons::new();
        let mut abroad: HashMap<&str, Vec<Found<'_>>> = HashMap::new();
        let declaring = manifests.declaring_files();
        for file in self.repository_files().await? {
            let own =
                Path::new(&file).strip_prefix(project.folder()).ok().and_then(files::normalize);
            let why = || match own.as_ref().filter(|own| manifests.files.contains(*own)) {
                Some(own) if manifests.files_with_skips.contains(own) => {
                    format!("`{own}` still has it, in a document that is skipped as not a manifest")
                }
                Some(own) => format!("`{own}` has it commented out; to remove it, delete the file"),
                None => self.why_not_loaded(Path::new(&file)),
            };
            let is_loaded = own.as_ref().is_some_and(|own| {
                declaring.contains(own.as_str()) && !manifests.files_with_skips.contains(own)
            });
            if is_loaded {
                continue;
            }
            for node in self.found_in(&project.boundary.join(&file)) {
                match self.project_around(Path::new(&file)) {
                    Some(other) => {
                        let found = Found { node, file: file.clone().into(), declared_as: None };
                        abroad.entry(&other.folder).or_default().push(found);
                    }
                    None => _ = reasons.entry(node.name.clone()).or_insert_with(why),
                }
            }
        }
        let mut handovers = Handovers::new();
        for other in self.other_projects() {
            let removed = self.removed.values().flatten();
            let mut found = departures::declared_by(self.context, self.index, other, removed);
            found.extend(abroad.remove(other.folder.as_str()).into_iter().flatten());
            if found.is_empty() {
                continue;
            }
            let verdicts =
                departures::judge(self.context, self.index, self.others, other, &found).await;
            for (Found { node, file, .. }, verdict) in found.into_iter().zip(verdicts) {
                match verdict {
                    Verdict::Unrelated => {}
                    Verdict::Moved(handover) => _ = handovers.insert(node.name.clone(), handover),
                    Verdict::Doubtful(more) => {
                        reasons
                            .entry(node.name.clone())
                            .or_insert_with(|| self.why_not_loaded(&file) + more);
                    }
                }
            }
        }
        self.in_commit_only(&mut reasons).await?;
        Ok((reasons, handovers))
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
            for node in self.found_in(&tracked.path().join(file)) {
                reasons.insert(
                    node.name.clone(),
                    format!("the commit has it in `{file}`, but this checkout does not"),
                );
            }
        }
        Ok(())
    }

    /// The files that may have a manifest, from the repository's root: those that Git tracks, or
    /// all where there is no Git to ask. Only files near a manifest count whatever their names. The
    /// YAML files beside a manifest count even if they are untracked: `.gitignore` may hide a new name.
    async fn repository_files(&self) -> Result<BTreeSet<String>> {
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
        let earlier: Vec<_> = earlier.map(|file| Path::new(&project.folder()).join(file)).collect();
        let stems: BTreeSet<_> = earlier.iter().filter_map(|file| file.file_stem()).collect();
        let folders: BTreeSet<_> = earlier.iter().filter_map(|file| file.parent()).collect();
        all.retain(|file| {
            let name = file.rsplit('/').next().unwrap_or(file).to_lowercase();
            name.contains(".yaml")
                || name.contains(".yml")
                || Path::new(file).file_stem().is_some_and(|stem| stems.contains(stem))
                || Path::new(file).ancestors().skip(1).take(2).any(|near| folders.contains(near))
        });
        for folder in folders {
            let entries = std::fs::read_dir(project.boundary.join(folder)).into_iter().flatten();
            let beside = entries.flatten().map(|entry| folder.join(entry.file_name()));
            all.extend(
                beside
                    .filter(|file| discover::is_yaml(file))
                    .filter_map(|file| files::normalize(&file)),
            );
        }
        Ok(BTreeSet::from_iter(all))
    }

    /// The removed nodes that the file seems to declare.
    fn found_in(&self, path: &Path) -> Vec<&Removed<'_>> {
        let mut nodes = Vec::new();
        for found in lookalike::in_file(path, |word| self.removed.contains_key(word)) {
            let (Lookalike::Resource { path: word, .. }
            | Lookalike::Workspace { name: word }
            | Lookalike::Use { name: word }) = &found;
            let alike = self.removed.get(word.as_str()).into_iter().flatten();
            nodes.extend(alike.filter(|removed| removed.is(&found)));
        }
        nodes
    }

    /// A folder whose config names this project's own state is a copy, and no other project.
    fn other_projects(&self) -> impl Iterator<Item = &Neighbour> {
        let project = self.context.project;
        project.neighbours().iter().filter(|other| {
            !other.shares_state_with(&project.config) && other.is_counterpart_of(&project.config)
        })
    }

    /// The other project whose folder has `file`, unless this project's own folder is nearer.
    fn project_around(&self, file: &Path) -> Option<&Neighbour> {
        let project = self.context.project;
        let own_depth = file.starts_with(project.folder()).then(|| project.folder().len());
        let around = self.other_projects().filter(|other| file.starts_with(&other.folder));
        around
            .max_by_key(|other| other.folder.len())
            .filter(|other| Some(other.folder.len()) > own_depth)
    }

    /// `file` starts at the repository's root.
    fn why_not_loaded(&self, file: &Path) -> String {
        let project = self.context.project;
        let own = file.strip_prefix(project.folder()).ok().and_then(files::normalize);
        match (self.project_around(file), own) {
            (Some(other), _) => {
                format!("`{}` belongs to the project `{}`", file.display(), other.config.name)
            }
            (None, Some(own)) => {
                format!("`{own}` {}", discover::why_skipped(&project.root, &project.config, &own))
            }
            (None, None) => format!("`{}` is outside the project's folder", file.display()),
        }
    }
}
