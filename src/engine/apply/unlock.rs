//! Saves and unlocks each unit as soon as it has nothing to do, so that a slow Workspace keeps no other run
//! from the rest.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::sync::{Mutex, Notify};

use super::endings::Ending;
use super::status;
use crate::approval::Gate;
use crate::base::error::{ErrorKind, Result};
use crate::engine::plan::context::RunContext;
use crate::engine::plan::step::Step;
use crate::model::ids::UnitId;
use crate::state::Session;
use crate::state::format::record::UnitStatus;
use crate::vault::Applier;

/// How long a release waits for a save that happens anyway. A run of quick steps then makes no further writes.
const PATIENCE: Duration = Duration::from_millis(700);

pub struct Unlocker<'a, 's> {
    context: &'a RunContext<'a>,
    gate: &'a Gate<'a>,
    vault: Option<&'a Applier<'a>>,
    session: &'s Session<'s>,
    /// The indexes of the steps of each locked unit, until all of them have ended.
    open: RefCell<BTreeMap<UnitId, Vec<usize>>>,
    /// The units whose status has the result of all their steps.
    concluded: RefCell<BTreeSet<UnitId>>,
    /// Whether the steps in Vault that are left all wait for Workspaces.
    is_vault_idle: Cell<bool>,
    has_news: Notify,
    is_over: tokio::sync::watch::Sender<bool>,
    locking: Mutex<()>,
}

impl<'a, 's> Unlocker<'a, 's> {
    pub fn new(
        context: &'a RunContext<'a>,
        gate: &'a Gate<'a>,
        vault: Option<&'a Applier<'a>>,
        session: &'s Session<'s>,
        steps: &[Step],
    ) -> Self {
        let mut open: BTreeMap<UnitId, Vec<usize>> = BTreeMap::new();
        // A renamed Workspace is two units until the run's last write.
        let own = steps.iter().enumerate().filter(|(_, step)| step.unit() == step.stored_unit());
        for (index, step) in own.filter(|(_, step)| session.units.contains(&step.unit())) {
            open.entry(step.unit()).or_default().push(index);
        }
        let (concluded, is_vault_idle, has_news, is_over, locking) = Default::default();
        Self {
            context,
            gate,
            vault,
            session,
            open: RefCell::new(open),
            concluded,
            is_vault_idle,
            has_news,
            is_over,
            locking,
        }
    }

    /// Releases the units whose steps have all ended. Call this while only Workspaces are running.
    pub fn note_progress(&self, steps: &[Step], endings: &[Option<Ending>]) {
        self.open.borrow_mut().retain(|unit, own| {
            let ended: Option<Vec<_>> =
                own.iter().map(|index| Some((&steps[*index], endings[*index].as_ref()?))).collect();
            // If that fails, the unit stays locked until the run's last write, which reports the cause.
            ended.is_none_or(|ended| self.release_whole(unit, &ended).is_err())
        });
        self.is_vault_idle.set(true);
        self.has_news.notify_one();
    }

    pub fn note_vault_is_busy(&self) {
        self.is_vault_idle.set(false);
    }

    fn release_whole(&self, unit: &UnitId, ended: &[(&Step, &Ending)]) -> Result<()> {
        if !self.session.has_lock(unit) {
            return Ok(());
        }
        let mut status = UnitStatus { lock: None, ..self.session.state().contents.status(unit)? };
        status::UnitRun::of(self.context, self.gate, ended, true).record(&mut status);
        self.release(unit, status)?;
        self.concluded.borrow_mut().insert(unit.clone());
        Ok(())
    }

    fn release(&self, unit: &UnitId, status: UnitStatus) -> Result<()> {
        if let Some(vault) = self.vault.filter(|_| *unit == UnitId::Vault) {
            vault.stage_for_release(self.session)?;
        }
        self.session.release(unit, status);
        Ok(())
    }

    /// Saves the releases until [`Self::stop`] is called. It runs beside the steps, and never abandons a save.
    pub async fn run(&self) {
        let mut is_over = self.is_over.subscribe();
        loop {
            let is_due = async {
                self.has_news.notified().await;
                if !self.concluded.borrow().contains(&UnitId::Vault)
                    || self.session.released().contains_key(&UnitId::Vault)
                {
                    tokio::time::sleep(PATIENCE).await;
                }
            };
            tokio::select! {
                biased;
                _ = is_over.wait_for(|is_over| *is_over) => return,
                () = is_due => {}
            }
            let save = async {
                if self.is_vault_idle.get() && self.session.has_lock(&UnitId::Vault) {
                    self.release(
                        &UnitId::Vault,
                        self.session.state().contents.status(&UnitId::Vault)?,
                    )?;
                }
                self.session.save_releases().await
            };
            // The session remembers a failed save, and the run's last write reports it.
            let _: Result<()> = save.await;
        }
    }

    pub fn stop(&self) {
        self.is_over.send_replace(true);
    }

    /// Makes sure that the run has the Vault unit's lock. Returns the ending of a step that cannot get it.
    pub async fn lock_vault(&self, vault: &Applier<'_>) -> Result<Option<Ending>> {
        let _turn = self.locking.lock().await;
        if self.session.has_lock(&UnitId::Vault) {
            return Ok(None);
        }
        match self
            .session
            .lock_again(&UnitId::Vault, &vault.open_intents(self.session.key())?)
            .await
        {
            Err(error) if error.kind == ErrorKind::Outdated => Ok(Some(Ending::Overtaken)),
            other => Ok(other?.map(Ending::Locked)),
        }
    }

    /// The units whose result a save has stored already.
    pub fn recorded(&self) -> BTreeSet<UnitId> {
        &*self.concluded.borrow() & &self.session.released().into_keys().collect()
    }
}
