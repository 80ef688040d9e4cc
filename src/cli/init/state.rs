//! The part of `init` that creates the keys and the first state. If that is not possible yet, it
//! adds a step that tells the user how to do it later.

use super::scaffold::Scaffold;
use crate::base::error::Result;
use crate::base::files;
use crate::cli::state::initialized;
use crate::engine::Project;
use crate::engine::commands::state;
use crate::input::config::StoreKind;
use crate::render::words::env_flag;
use crate::state::{Keys, STATE_KEY, key_file};

impl Scaffold<'_> {
    pub(super) async fn state(&mut self, project: &Project) -> Result<()> {
        let (environment, suffix) = (project.environment(), project.env.suffix());
        let flag = env_flag(environment);
        let prefix = environment.map(|name| format!("{name}: ")).unwrap_or_default();
        let store = match project.store().await {
            Ok(store) if project.config.state.store != StoreKind::Artifact => store,
            other => {
                let when = match other {
                    Ok(_) => "In a CI job on the default branch".into(),
                    Err(error) => format!(
                        "The state is not created, because {}. Once that is fixed",
                        error.problems[0].message
                    ),
                };
                self.steps.apply.insert(
                    0,
                    format!(
                        "{when}, create the state: set COUNTERSIGN_STATE_KEY{suffix} to what `countersign \
                         keygen` prints, and run `countersign state init{flag}`."
                    ),
                );
                return Ok(());
            }
        };
        if project.state_in(store.load().await?, &*store, &Keys::default())?.is_some() {
            self.context.console.text(&format!("{prefix}Kept the state in {}\n", store.describe()));
            return Ok(());
        }
        if project.config.state.store == StoreKind::Git && is_empty_on_a_forge(project).await? {
            self.steps.plan.push(format!(
                "Push a first commit to {}. An empty one will do: `git commit --allow-empty -m \
                 Start`.",
                self.branch
            ));
            self.steps.apply.insert(
                0,
                "Run this command again to create the keys and the state. In an empty repository, \
                 the state's branch would become the default branch."
                    .into(),
            );
            return Ok(());
        }
        let plan_key = key_file(&project.home, "plan", environment);
        // `plan.key` is written only after the state is created. If the file exists and not even
        // the local store has state, the state has gone missing and must not be created again.
        let local_state = project.store_of(StoreKind::Local).await?.load().await?;
        if plan_key.exists() && local_state.files.is_empty() {
            return Err(project.missing_state(&*store).await);
        }
        let given = Keys::from_env(&project.env)?;
        let is_given = given.state.is_some();
        // New keys are written to files and not printed, because a terminal's output gets copied
        // into logs and chats.
        let keys = if is_given { given } else { Keys::create_local(&project.home, environment)? };
        let result =
            state::init(project, Some(keys.state_key()?), state::IfRenamed::Refuse).await?;
        if !is_given && !plan_key.exists() {
            files::create_private(
                &plan_key,
                format!("{}\n", keys.plan_key()?.reveal()).as_bytes(),
            )?;
            self.steps.apply.insert(0, self.keep_keys(environment));
        }
        if is_given {
            self.context.console.text(&format!(
                "Used the key in {}, and made no new one.\n",
                project.env.source_of(STATE_KEY)
            ));
        }
        if self.was_set_up && result == state::Initialized::Created {
            self.steps.apply.insert(
                0,
                "If this project had state before, do not apply: that would make its tokens and \
                 CAs again. Push its earlier state branch back."
                    .into(),
            );
        }
        self.context
            .console
            .text(&format!("{prefix}{}\n", initialized(&result, &store.describe())));
        Ok(())
    }

    /// The step about the new key files, with their folder as seen from the current one.
    fn keep_keys(&self, environment: Option<&str>) -> String {
        let folder = self.context.dir.join(files::PRIVATE_DIR);
        let here = std::env::current_dir().unwrap_or_default();
        let shown = folder.strip_prefix(".").or(folder.strip_prefix(here)).unwrap_or(&folder);
        format!(
            "Keep a copy of {0}/state{1}.key: the state cannot be opened without it. The plan key is \
             {0}/plan{1}.key. Git ignores both.",
            shown.display(),
            // This makes it one step for all environments.
            if environment.is_some() { ".ENVIRONMENT" } else { "" }
        )
    }
}

/// Whether the remote is on a forge and has no branch yet. A forge makes the first branch that is
/// pushed its default branch. A remote that is a local folder does not.
async fn is_empty_on_a_forge(project: &Project) -> Result<bool> {
    let Some(repo) = &project.repo else { return Ok(false) };
    let remote = &project.config.state.remote;
    let url = repo.git(&["ls-remote", "--get-url", "--", remote]).await?.text();
    if url.starts_with("file://") || repo.top.join(&url).exists() {
        return Ok(false);
    }
    let branches = repo.git(&["ls-remote", "--heads", "--", remote]).await?;
    Ok(branches.is_ok() && branches.stdout.is_empty())
}
