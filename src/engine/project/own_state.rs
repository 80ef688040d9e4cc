//! Opens a project's state, and makes sure that it is this folder's: not that of another folder with
//! the same name, and not missing only because the project was renamed.

use super::folder::Project;
use super::neighbours::Neighbour;
use crate::base::error::{Error, Result};
use crate::base::text::first_few;
use crate::input::config::StoreKind;
use crate::state::others::{self, OtherProject};
use crate::state::store::{Snapshot, Store};
use crate::state::{self, Keys, State};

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
        if places.is_none_or(|places| places.folder != self.folder()) {
            Error::check(self.twins().map(Neighbour::twin_problem).collect())?;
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
        let others = others::of(store).await.ok().filter(|others| !others.is_empty())?;
        Some(format!(
            "it has the state of {}: if this project was one of those, run `countersign state rename --from OLD_NAME`",
            first_few(others.iter().map(|other| format!("`{}`", other.name)), 20)
        ))
    }

    /// For a project without state: fails if this folder has state in `store` under another name.
    /// Starting from nothing would make every token and CA a second time.
    pub async fn refuse_if_renamed(&self, store: &dyn Store) -> Result<()> {
        let is_this_folders = |other: &&OtherProject| {
            self.config.state.store == StoreKind::Local
                || other
                    .contents
                    .places()
                    .ok()
                    .flatten()
                    .is_some_and(|places| places.folder == self.folder())
        };
        let others = others::of(store).await?;
        let has_moved_away = |other: &OtherProject| self.neighbour_named(&other.name).is_some();
        let Some(old) = others.iter().filter(is_this_folders).find(|other| !has_moved_away(other))
        else {
            return Ok(());
        };
        Err(Error::new(
            format!(
                "there is no state for the project `{}` in {}, and this folder was last applied as the project `{}`",
                self.config.name,
                store.describe(),
                old.name
            ),
            format!(
                "to rename the project, run `countersign state rename --from {}`, or else set `name` back; \
                 only if this is another project, run `countersign state init --new`",
                old.name
            ),
        ))
    }
}
