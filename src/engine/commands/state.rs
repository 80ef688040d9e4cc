//! The `state` commands. Each write is signed and recorded with its actor and reason.

use std::path::Path;

use serde_json::{Value, json};

use crate::base::error::{Context, Error, Result, suggest};
use crate::engine::{Loaded, Project};
use crate::input::config::StoreKind;
use crate::model::plan::VAULT_UNIT;
use crate::secrets::Outputs;
use crate::state::restore::{self, Restored};
use crate::state::store::contract::Store;
use crate::state::{
    self, Audit, Contents, Head, Keys, Part, State, StateKey, Writer, history, recovery,
};
use crate::vault::import::gitops;
use crate::vault::{Planner, WorkingState};
use crate::workspace;

/// A project's state, loaded and checked.
pub struct Opened<'a> {
    project: &'a Project,
    pub store: Box<dyn Store>,
    keys: Keys,
    pub state: State,
}

#[derive(PartialEq)]
pub enum Initialized {
    Created,
    /// State from a trial in the local store: starting afresh would make its tokens and CAs again.
    MovedFromLocal,
    Existing,
}

pub async fn init(project: &Project, key: Option<&StateKey>) -> Result<Initialized> {
    let (name, kind, store) =
        (&project.config.name, project.config.state.store, project.store().await?);
    let keys = match key {
        Some(key) => key.clone().into(),
        None => project.keys(&*store, true).await?,
    };
    let (key, audit) = (keys.state_key()?, project.audit(None));
    let local = project.store_of(StoreKind::Local).await?;
    let is_empty = store.load().await?.files.is_empty();
    if is_empty && !store.history().await?.is_empty() {
        return Err(Error::new(
            format!(
                "the state of `{name}` was removed from {}, and starting over would make its tokens and CAs again",
                store.describe()
            ),
            "bring it back with `countersign state restore`; a new project needs another `name`",
        ));
    }
    if kind != StoreKind::Local
        && is_empty
        && let Some(trial) = State::load(&*local, name, &keys)
            .await
            .map_err(|error| error.about("there is state in the local store"))?
    {
        Writer::new(&*local, key, trial).await?.migrate(&*store, kind.name(), &audit).await?;
        return Ok(Initialized::MovedFromLocal);
    }
    let created = Writer::create(&*store, name, key, &audit).await?.is_some();
    State::require(&*store, name, &keys).await?;
    Ok(if created { Initialized::Created } else { Initialized::Existing })
}

/// It works on state that fails verification too, so it does not open that first.
pub async fn restore(
    project: &Project,
    wanted: Option<&str>,
    reason: Option<&str>,
) -> Result<Restored> {
    let store = project.store().await?;
    let keys = project.keys(&*store, false).await?;
    restore::restore(
        &*store,
        &project.config.name,
        keys.state_key()?,
        wanted.map(str::trim),
        &project.audit(reason),
    )
    .await
}

impl<'a> Opened<'a> {
    pub async fn open(project: &'a Project) -> Result<Self> {
        let (store, keys, state) = project.read_state().await?;
        let state = state.ok_or_else(|| state::missing(&*store, &project.config.name))?;
        Ok(Self { project, store, keys, state })
    }

    pub fn has_state_key(&self) -> bool {
        self.keys.state.is_some()
    }

    /// Every write, newest first, with the whole chain checked.
    pub async fn history(&self) -> Result<Vec<Head>> {
        history::verified(&*self.store, &self.state).await
    }

    fn require_unit(&self, unit: &str) -> Result<()> {
        let units = self.state.contents.units();
        if units.contains(unit) {
            return Ok(());
        }
        Err(Error::new(
            format!("the state has no unit `{unit}`"),
            suggest(unit, units, "`countersign status` lists the units"),
        ))
    }

    /// The readable part: of one unit, or of everything.
    pub fn show(&self, unit: Option<&str>) -> Result<Value> {
        let State { head, contents, .. } = &self.state;
        let of_unit = |unit: &str| {
            Ok(
                json!({"index": contents.json::<Value>(unit, Part::Index)?, "status": contents.status(unit)?}),
            )
        };
        if let Some(unit) = unit {
            return self.require_unit(unit).and_then(|()| of_unit(unit));
        }
        let units = contents
            .units()
            .into_iter()
            .map(|unit| Ok((unit.to_owned(), of_unit(unit)?)))
            .collect::<Result<serde_json::Map<_, _>>>()?;
        Ok(
            json!({"project": head.project, "lineage": head.lineage, "serial": head.serial, "public_key": head.public_key, "record": contents.project()?, "units": units}),
        )
    }

    pub fn show_sealed(&self, unit: &str) -> Result<Value> {
        self.require_unit(unit)?;
        if unit == VAULT_UNIT {
            return Ok(WorkingState::open(&self.state.contents, &self.keys)?.all_replies());
        }
        Ok(self.state.contents.open_json(unit, Part::Sealed, &self.keys)?.unwrap_or_default())
    }

    fn workspace(&self, name: &str) -> Result<workspace::SealedWorkspace> {
        if name == VAULT_UNIT {
            return Err(Error::new(
                "`vault` is not a Workspace",
                "`countersign state show vault --sealed` prints Vault's replies",
            ));
        }
        self.require_unit(name)?;
        if self.state.contents.get(name, Part::Sealed).is_none() {
            return Err(Error::new(
                format!("`{name}` has not been applied yet"),
                "`countersign status` says what it waits for",
            ));
        }
        workspace::SealedWorkspace::read(&self.state.contents, name, &self.keys)
    }

    pub fn tofu_state(&self, name: &str) -> Result<String> {
        self.workspace(name)?.tofu_state.ok_or_else(|| {
            Error::new(format!("`{name}` has no OpenTofu state yet"), "apply it first")
        })
    }

    pub fn outputs(&self, name: &str) -> Result<Outputs> {
        Ok(self.workspace(name)?.outputs)
    }

    async fn writer(&self) -> Result<Writer<'_>> {
        Writer::new(&*self.store, self.keys.state_key()?, self.state.clone()).await
    }

    fn audit(&self, operation: &str, reason: Option<&str>) -> Audit {
        Audit { r#override: true, ..self.project.audit(reason).named(operation) }
    }

    async fn edit(
        &self,
        operation: &str,
        reason: Option<&str>,
        edit: impl Fn(&mut Contents) -> Result<()>,
    ) -> Result<()> {
        self.writer().await?.commit(&self.audit(operation, reason), edit).await
    }

    fn edit_vault(
        &self,
        contents: &mut Contents,
        edit: impl FnOnce(&mut WorkingState) -> Result<()>,
    ) -> Result<()> {
        contents.refuse_if_locked([VAULT_UNIT])?;
        let mut working = WorkingState::open(contents, &self.keys)?;
        edit(&mut working)?;
        working
            .files(self.keys.state_key()?)?
            .into_iter()
            .for_each(|((unit, part), bytes)| contents.set(&unit, part, bytes));
        Ok(())
    }

    /// Drops resources or Workspaces from state. Nothing outside it changes.
    pub async fn forget(&self, names: &[String], reason: Option<&str>) -> Result<()> {
        let forget = |contents: &mut Contents| {
            for name in names {
                if name != VAULT_UNIT && contents.units().contains(name.as_str()) {
                    contents.refuse_if_locked([name.as_str()])?;
                    Part::ALL.into_iter().for_each(|part| contents.set(name, part, None));
                } else {
                    self.edit_vault(contents, |working| working.forget(name))?;
                    contents.edit_status(VAULT_UNIT, |status| {
                        status
                            .check
                            .iter_mut()
                            .for_each(|check| check.settle(&[name.as_str()].into()))
                    })?;
                }
            }
            contents.edit_project(|record| {
                record.held.retain(|held| !names.contains(&held.name));
                record.grants.retain(|grant| !names.contains(&grant.name));
            })
        };
        self.edit("forget", reason, forget).await
    }

    pub async fn unlock(&self, id: &str, reason: Option<&str>) -> Result<()> {
        recovery::refuse_if_waiting(&self.project.home, id)?;
        let unknown = || {
            Error::new(
                format!("no lock has the id `{id}`"),
                "`countersign status` shows each lock's id",
            )
        };
        self.edit("unlock", reason, |contents| {
            contents.break_lock(id)?.then_some(()).ok_or_else(unknown)
        })
        .await
    }

    /// Returns the id of the cluster that the state now belongs to.
    pub async fn rebind(&self, reason: Option<&str>) -> Result<&str> {
        let cluster = self.project.vault.while_logged_in(self.project.vault.cluster()).await?;
        let rebind = |working: &mut WorkingState| {
            working.rebind(cluster);
            Ok(())
        };
        self.edit("rebind", reason, |contents| self.edit_vault(contents, rebind))
            .await
            .map(|()| cluster.id.as_str())
    }

    pub async fn settle(&self, name: &str, done: bool, reason: Option<&str>) -> Result<()> {
        self.edit("settle", reason, |contents| {
            self.edit_vault(contents, |working| working.settle(name, done))
        })
        .await
    }

    pub async fn recover(&self, file: &Path, reason: Option<&str>) -> Result<()> {
        recovery::take_in(&self.writer().await?, file, &self.audit("recover", reason)).await
    }

    /// Returns the Workspace's name. It may be left out when only one has no state.
    pub async fn import_tofu(
        &self,
        file: &Path,
        name: Option<&str>,
        reason: Option<&str>,
    ) -> Result<String> {
        let workspaces = Loaded::load(self.project)?.manifests.workspaces;
        let is_candidate = |found: &&String| {
            name.map_or_else(
                || self.state.contents.get(found, Part::Index).is_none(),
                |name| name == *found,
            )
        };
        let [name] = workspaces.keys().filter(is_candidate).collect::<Vec<_>>()[..] else {
            let declared = workspaces.keys().map(String::as_str);
            return Err(match name {
                Some(name) => Error::new(
                    format!("the Workspace `{name}` is not declared"),
                    suggest(name, declared, "declare it first"),
                ),
                None => Error::new(
                    "cannot tell which Workspace this state is for",
                    "declare the Workspace, and name it with --workspace",
                ),
            });
        };
        let text = std::fs::read_to_string(file).on_file(file)?;
        self.edit("import", reason, |contents| {
            workspace::import(contents, name, &text, self.keys.state_key()?)
        })
        .await?;
        Ok(name.clone())
    }

    pub async fn import_gitops(&self, file: &Path, reason: Option<&str>) -> Result<gitops::Taken> {
        let (loaded, text) =
            (Loaded::load(self.project)?, std::fs::read_to_string(file).on_file(file)?);
        let planner = Planner {
            project: &self.project.config.name,
            manifests: &loaded.manifests,
            lineage: &self.state.head.lineage,
            logs_in: false,
        };
        let taken = std::cell::RefCell::default();
        let import = |working: &mut WorkingState| {
            gitops::import(&text, &planner, working)
                .map(|names| drop(taken.replace(names)))
                .map_err(|error| error.about(file.display()))
        };
        self.edit("import", reason, |contents| self.edit_vault(contents, import)).await?;
        Ok(taken.take())
    }

    pub async fn rekey(&self, new: &StateKey, reason: Option<&str>) -> Result<()> {
        self.writer().await?.rekey(new, &self.audit("rekey", reason)).await
    }

    pub async fn migrate(&self, to: StoreKind, reason: Option<&str>) -> Result<()> {
        if to == self.project.config.state.store {
            return Err(Error::new(
                format!("the state is in {} already", self.store.describe()),
                "migrate first, and change `state.store` afterwards",
            ));
        }
        let target = self.project.store_of(to).await?;
        self.writer().await?.migrate(&*target, to.name(), &self.audit("migrate", reason)).await
    }
}
