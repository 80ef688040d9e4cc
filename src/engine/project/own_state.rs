//! Opens a project's state, and makes sure that it is this folder's: not that of another folder with
//! the same name, and not missing only because the project was renamed.

use std::path::Path;

use super::folder::Project;
use super::neighbours::Neighbour;
use crate::base::error::{Error, Result};
use crate::base::files;
use crate::base::text::first_few;
use crate::git::checkout;
use crate::input::config::{Config, StoreKind};
use crate::input::{config_file, manifest};
use crate::state::others::{self, OtherProject};
use crate::state::store::{Snapshot, Store};
use crate::state::{self, Keys, State};
use crate::vault::{VaultIndex, handover};

impl Project {
    /// The store, the keys at hand, and the state if there is any.
    pub async fn read_state(&self) -> Result<(Box<dyn Store>, Keys, Option<State>)> {
        let store = self.store().await?;
        let keys = self.keys()?;
        let state = self.state_in(store.load().await?, &*store, &keys)?;
        Ok((store, keys, state))
    }

    /// Verifies `snapshot`, which was just loaded from `store`. `None` if the project has no state.
    pub fn state_in(
        &self,
        snapshot: Snapshot,
        store: &dyn Store,
        keys: &Keys,
    ) -> Result<Option<State>> {
        // Look at the folder before the keys, because a twin may have keys of its own.
        let state = State::of(snapshot, store, &self.config.name, &Keys::default())?;
        let places = state.as_ref().map(|state| state.contents.places()).transpose()?.flatten();
        let last_folder = places.map(|places| places.folder);
        if last_folder != Some(self.folder()) {
            Error::check(self.twins().map(Neighbour::twin_problem).collect())?;
            // The folder that the state was applied from is no copy, even if it is excluded or hidden.
            let folder = last_folder.and_then(|folder| files::normalize(folder.as_ref()));
            let mut owners = folder
                .map(|folder| Neighbour::in_folder(&self.boundary, &folder))
                .unwrap_or_default();
            owners.retain(|owner| owner.shares_state_with(&self.config));
            Error::check(owners.iter().map(Neighbour::twin_problem).collect())?;
        }
        state.as_ref().map_or(Ok(()), |state| state.head.check_keys(keys))?;
        Ok(state)
    }

    /// Like [`Project::state_in`], but missing state is an error.
    pub async fn require_state(
        &self,
        snapshot: Snapshot,
        store: &dyn Store,
        keys: &Keys,
    ) -> Result<State> {
        match self.state_in(snapshot, store, keys)? {
            Some(state) => Ok(state),
            None => Err(self.missing_state(store).await),
        }
    }

    /// The other projects in the repository that would use this project's state.
    pub fn twins(&self) -> impl Iterator<Item = &Neighbour> {
        let neighbours =
            if self.config.state.store == StoreKind::Local { &[] } else { self.neighbours() };
        neighbours
            .iter()
            .filter(|other| other.is_twin_of(&self.config, &self.boundary, &self.folder()))
    }

    /// The error for a project without state. It names the projects that `store` has, because one
    /// of them may be this project under its earlier name.
    pub async fn missing_state(&self, store: &dyn Store) -> Error {
        if let Err(renamed) = self.refuse_if_renamed(store).await {
            return renamed;
        }
        let mut error = state::missing(store, &self.config.name);
        if let Some(hint) = self.rename_hint(store).await {
            error.problems[0].next_step.insert_str(0, &format!("{hint}; otherwise, "));
        }
        error
    }

    /// Names the other projects in `store`, and says how to rename one. `None` if there are none.
    pub async fn rename_hint(&self, store: &dyn Store) -> Option<String> {
        let mut others = others::of(store).await.ok()?;
        others.retain(|other| !self.is_sibling(&other.name));
        if others.is_empty() {
            return None;
        }
        let names = first_few(others.iter().map(|other| format!("`{}`", other.name)), 20);
        Some(match self.environment() {
            Some(_) => format!(
                "it has the state of {names}: if this environment was one of those, give it `project: OLD_NAME`"
            ),
            None => format!(
                "it has the state of {names}: if this project was one of those, run `countersign state rename --from OLD_NAME`"
            ),
        })
    }

    /// Whether `other` was applied from this repository, and its countersign.yaml is gone.
    pub async fn has_lost(&self, other: &OtherProject) -> Result<bool> {
        if self.neighbour_named(&other.name).is_some() {
            return Ok(false);
        }
        // A project in a hidden folder, or outside a sparse checkout, is no neighbour either.
        if let Some(folder) = other.folder().filter(|folder| *folder != self.folder()) {
            let left_out = match &self.repo {
                Some(repo) => checkout::left_out(repo).await?,
                None => Vec::new(),
            };
            let mut configs =
                config_file::FILE_NAMES.iter().map(|name| Path::new(&folder).join(name));
            if config_file::is_in(&self.boundary.join(&folder))
                || configs.any(|config| left_out.iter().any(|file| config == Path::new(file)))
            {
                return Ok(false);
            }
        }
        let applied = other.contents.project().ok().and_then(|record| record.applied_commit);
        match applied.zip(self.ancestry().await) {
            Some((commit, ancestry)) => ancestry.head_contains(&commit).await,
            None => Ok(true),
        }
    }

    /// For a project without state: fails if it has state in `store` under another name. Starting
    /// from nothing would make every token and CA a second time.
    pub async fn refuse_if_renamed(&self, store: &dyn Store) -> Result<()> {
        for other in others::of(store).await? {
            if self.neighbour_named(&other.name).is_some() {
                continue;
            }
            let old = &other.name;
            let evidence = if self.config.state.store == StoreKind::Local
                || other.folder() == Some(self.folder())
            {
                format!("this folder was last applied as the project `{old}`")
            } else if self.declares_a_node_of(&other) && self.has_lost(&other).await? {
                format!("its manifests were last applied as the project `{old}`")
            } else {
                continue;
            };
            return Err(Error::new(
                format!(
                    "there is no state for the project `{}` in {}, and {evidence}",
                    self.config.name,
                    store.describe(),
                ),
                match self.environment() {
                    Some(own) => format!(
                        "if `{own}` continues that project, give it `project: {old}` in countersign.yaml; \
                         only if it is a new environment, run `countersign state init --new --env {own}`"
                    ),
                    None => format!(
                        "to rename the project, run `countersign state rename --from {old}`, or else set `name` back; \
                         only if this is another project, run `countersign state init --new`",
                    ),
                },
            ));
        }
        Ok(())
    }

    fn declares_a_node_of(&self, other: &OtherProject) -> bool {
        let manifests = manifest::load(&self.root, &self.config).0;
        let stored = other.contents.workspaces();
        stored.iter().any(|name| manifests.workspace_continuing(name).is_some())
            || VaultIndex::read(&other.contents)
                .is_ok_and(|index| !handover::declared_in(&index, &manifests).is_empty())
    }

    /// The state of a project that uses another store. `None` if it has no state yet.
    pub async fn state_of(&self, neighbour: &Neighbour) -> Result<Option<OtherProject>> {
        let Config { name, state, .. } = &neighbour.config;
        let top = self.repo.as_ref().map_or(&self.boundary, |repo| &repo.top);
        let store = self.open_store(state, name, &top.join(&neighbour.folder)).await?;
        Ok(State::open(store.load().await?, name)?.map(|State { head, contents, .. }| {
            OtherProject { name: name.clone(), lineage: head.lineage, contents }
        }))
    }
}
