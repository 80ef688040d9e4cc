//! Reads the state of the environments in `after`, to tell whether this one may apply a revision.
//!
//! That takes none of their secret keys. An environment pins the public key of each in its own state
//! when it first sees it, and follows a later key only if the pinned one has signed the change.

use std::collections::BTreeMap;

use super::folder::Project;
use super::revision;
use crate::base::error::{Error, ErrorKind, Result};
use crate::state::format::record::{ApplyResult, ProjectRecord};
use crate::state::store::Store;
use crate::state::{Keys, State, history};

/// What the states of the environments in `after` show.
#[derive(Default)]
pub struct Standing {
    /// What this environment waits for, as a sentence. `None` if it may apply.
    pub waiting: Option<String>,
    /// The public keys to pin, by the name of their state.
    pub keys: BTreeMap<String, String>,
}

impl Project {
    /// `after` maps the names of states to those of their environments. `pinned` are the keys that
    /// this environment's own state has.
    pub async fn standing(
        &self,
        after: &BTreeMap<String, String>,
        pinned: &BTreeMap<String, String>,
        revision: &str,
    ) -> Result<Standing> {
        let (mut standing, mut reasons) = (Standing::default(), Vec::new());
        for (project, name) in after {
            let state = self.trusted_state(project, pinned.get(project)).await;
            let Some(state) =
                state.map_err(|error| error.about(format!("the state of `{name}`")))?
            else {
                reasons.push(format!("`{name}`, which has no state yet"));
                continue;
            };
            let record = state.contents.project()?;
            if !record.applied_whole.iter().any(|whole| whole == revision) {
                reasons.push(format!(
                    "`{name}` to apply {} whole{}",
                    revision::describe(revision),
                    self.obstacle(&state, &record, revision)
                ));
            }
            standing.keys.insert(project.clone(), state.head.public_key);
        }
        if !reasons.is_empty() {
            let own = self.environment().unwrap_or(&self.config.name);
            standing.waiting = Some(format!("`{own}` waits for {}", reasons.join(", and for ")));
        }
        Ok(standing)
    }

    /// The state of the environment whose state has the name `project`, without asking whose key
    /// signed it.
    pub async fn sibling_state(&self, project: &str) -> Result<Option<(Box<dyn Store>, State)>> {
        let store = self.store_named(self.config.state.store, project).await?;
        let state = State::load(&*store, project, &Keys::default()).await?;
        Ok(state.map(|state| (store, state)))
    }

    async fn trusted_state(&self, project: &str, pinned: Option<&String>) -> Result<Option<State>> {
        let Some((store, state)) = self.sibling_state(project).await? else { return Ok(None) };
        store.check_latest(&state.head).await?;
        let Some(pinned) = pinned.filter(|pinned| **pinned != state.head.public_key) else {
            return Ok(Some(state));
        };
        if history::verified(&*store, &state).await?.iter().any(|head| head.public_key == *pinned) {
            return Ok(Some(state));
        }
        let error = Error::new(
            format!(
                "it is signed with the key {}, which the pinned key {pinned} has not handed over to",
                state.head.public_key
            ),
            format!(
                "find out who replaced that state; if it was made anew on purpose, run `countersign state trust --env {}`",
                self.environment().unwrap_or("NAME")
            ),
        );
        Err(error.of_kind(ErrorKind::Tampered))
    }

    /// Why another environment has not applied this checkout whole, to end a sentence with.
    fn obstacle(&self, state: &State, record: &ProjectRecord, revision: &str) -> &'static str {
        let contents = &state.contents;
        let has_failed = contents.units().iter().any(|unit| {
            contents.status(unit).is_ok_and(|status| {
                matches!(status.result(), Some(ApplyResult::Failed | ApplyResult::Interrupted))
            })
        });
        if has_failed {
            ": its last apply failed"
        } else if record.held.iter().any(|held| held.cause.is_edit()) {
            ": it has changes that are held"
        } else if !contents.locks().is_empty() {
            ": a run there has a lock"
        } else if record.applied_commit.is_some() && record.applied_commit.as_ref() == self.commit()
        {
            if revision::has_edits(revision) {
                ": commit or undo your edits"
            } else {
                ": it has applied only a part, or had uncommitted edits"
            }
        } else {
            ""
        }
    }
}
