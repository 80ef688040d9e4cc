//! Saves the Vault unit's state during an apply, at once or in batches.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use crate::base::error::Result;
use crate::state::Session;
use crate::vault::working_state::WorkingState;

/// How often the results of repeatable requests are saved. Other results are saved at once.
const SAVE_INTERVAL: Duration = Duration::from_secs(5);

pub struct VaultSaver {
    pub working: RefCell<WorkingState>,
    /// Whether `working` has edits that are not staged in the session yet.
    dirty: Cell<bool>,
    /// How many entries were forgotten since the last save.
    pub forgotten: Cell<usize>,
    /// Lets only one save run at a time.
    saving: tokio::sync::Mutex<()>,
    last_save: Cell<Instant>,
}

impl VaultSaver {
    pub fn new(working: WorkingState) -> Self {
        Self {
            working: RefCell::new(working),
            dirty: Cell::new(false),
            forgotten: Cell::new(0),
            saving: tokio::sync::Mutex::new(()),
            last_save: Cell::new(Instant::now()),
        }
    }

    /// Edits the state, and marks it as needing to be saved.
    pub fn edit<T>(&self, edit: impl FnOnce(&mut WorkingState) -> T) -> T {
        self.dirty.set(true);
        edit(&mut self.working.borrow_mut())
    }

    /// Saves the state if `SAVE_INTERVAL` has passed since the last save.
    pub async fn save_if_due(&self, session: &Session<'_>) -> Result<()> {
        if self.last_save.get().elapsed() < SAVE_INTERVAL {
            return Ok(());
        }
        self.last_save.set(Instant::now());
        self.save(session).await
    }

    /// Saves the state now. Steps that wait for the lock together share one write.
    pub async fn save(&self, session: &Session<'_>) -> Result<()> {
        let _turn = self.saving.lock().await;
        self.stage(session)?;
        self.last_save.set(Instant::now());
        let staged = self.forgotten.get();
        session.save().await.inspect(|()| self.forgotten.set(self.forgotten.get() - staged))
    }

    fn stage(&self, session: &Session<'_>) -> Result<()> {
        if self.dirty.replace(false) {
            let files = self.working.borrow_mut().files(session.key())?;
            for ((unit, part), bytes) in files {
                session.stage(&unit, part, bytes);
            }
        }
        Ok(())
    }

    /// Stages the state without the intents whose requests have not been sent, for other runs to see while
    /// this one has no lock. The intents stay in memory.
    pub fn stage_for_release(&self, session: &Session<'_>) -> Result<()> {
        let mut left = self.working.borrow().clone();
        if left.withdraw_unsent_intents() | self.dirty.replace(false) {
            for ((unit, part), bytes) in left.files(session.key())? {
                session.stage(&unit, part, bytes);
            }
        }
        Ok(())
    }

    /// Withdraws the intents whose requests were never sent, and stages the final state.
    pub fn finish(&self, session: &Session<'_>) -> Result<()> {
        if self.working.borrow_mut().withdraw_unsent_intents() {
            self.dirty.set(true);
        }
        self.stage(session)
    }
}
