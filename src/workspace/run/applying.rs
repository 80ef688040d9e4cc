//! Runs `tofu apply` with the saved plan file, so that it runs exactly the plan that was shown.

use std::path::Path;
use std::time::Duration;

use tokio::sync::Notify;

use super::copy::REFUSED_STATE;
use super::custody::Custody;
use super::work_dir::TofuRun;
use crate::base::error::Result;
use crate::base::retry;
use crate::workspace::context::WorkspaceContext;
use crate::workspace::tofu::command::TofuStateStore;
use crate::workspace::tofu::diagnostic::Diagnostic;

/// How often a state that is in a file is looked at during an apply.
const POLL: Duration = Duration::from_secs(1);

/// The longest time to wait for the lock of a backend that is kept.
const LOCK_PATIENCE: Duration = Duration::from_secs(15);

impl TofuRun {
    /// Countersign has its own lock for a state that it keeps.
    fn lock_option(&self, context: &WorkspaceContext<'_>) -> Result<String> {
        Ok(match self.custody {
            Custody::Kept => format!(
                "-lock-timeout={}s",
                retry::patience(context.env)?.min(LOCK_PATIENCE).as_secs()
            ),
            Custody::Served | Custody::File { .. } => "-lock=false".into(),
        })
    }

    /// Returns the warnings of `tofu`.
    pub async fn apply(
        &mut self,
        context: &WorkspaceContext<'_>,
        state_store: &dyn TofuStateStore,
    ) -> Result<Vec<String>> {
        self.restore(context)?;
        self.write_identity_tokens(context).await?;
        let (lock, plan, ended) = (self.lock_option(context)?, self.plan_file(), Notify::new());
        let watch = self.observer.watch(&self.folder.top());
        let apply = async {
            let finished =
                self.command(context, (&["apply", "-json", &lock], Some(&plan)), state_store).await;
            ended.notify_one();
            finished
        };
        let follow = async {
            if let Some(file) = self.custody.file() {
                follow(file, &ended, state_store).await;
            }
        };
        let mut finished = tokio::join!(apply, follow).0?;
        self.was_overtaken = finished.errors.iter().any(Diagnostic::says_overtaken);
        state_store.note_renewed(&finished.renewed);
        if finished.is_abnormal {
            state_store.note_abnormal_exit();
        }
        if let Ok(state) = std::fs::read_to_string(self.module_dir().join(REFUSED_STATE)) {
            state_store.store(state).await;
        }
        let supplied = self.observer.take_in(watch);
        if !finished.errors.is_empty()
            && finished.errors.iter().all(|error| error.only_says_forgotten())
        {
            finished.warnings.append(&mut finished.errors);
            finished.code = Some(0);
        }
        let finished = match self.succeeded(context, finished) {
            Ok(finished) => finished,
            Err(mut error) => {
                error.problems.extend(supplied.err().into_iter().flat_map(|lack| lack.problems));
                return Err(error);
            }
        };
        supplied?;
        let warnings = self.explainer(context, "plan").warnings(&finished, &self.planned.json);
        Ok(warnings.iter().map(ToString::to_string).collect())
    }
}

/// Saves the state in `file` whenever it has changed, and a last time once the apply has `ended`.
async fn follow(file: &Path, ended: &Notify, state_store: &dyn TofuStateStore) {
    loop {
        let is_last = tokio::time::timeout(POLL, ended.notified()).await.is_ok();
        // `tofu` empties the file before it writes it anew.
        let is_whole =
            |state: &String| serde_json::from_str::<serde::de::IgnoredAny>(state).is_ok();
        let state = std::fs::read_to_string(file).ok().filter(is_whole);
        if let Some(state) = state.filter(|state| state_store.state().as_ref() != Some(state)) {
            state_store.store(state).await;
        }
        if is_last {
            return;
        }
    }
}
