//! One Workspace's working folder, from `init` to the apply of the very plan that was shown.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use async_trait::async_trait;

use super::folder::Folder;
use super::generate::{self, VARIABLES_FILE};
use super::init_cache;
use super::inputs::{LOCK_FILE, RunInputs};
use crate::base::error::{Error, ErrorKind, Place, Problem, Result};
use crate::base::redact::Redactor;
use crate::base::{files, oidc};
use crate::input::manifest::workspace::Module;
use crate::secrets::{Output, Outputs};
use crate::workspace::Workspaces;
use crate::workspace::module::inspect::Declarations;
use crate::workspace::stored::parts::SealedWorkspace;
use crate::workspace::tofu::command::{Diagnostic, TofuCommand, TofuOutput, TofuStateStore};
use crate::workspace::tofu::json_plan::TofuPlan;

const PLAN_FILE: &str = "countersign.tfplan";

/// Why there is no plan.
pub struct PlanFailure {
    pub error: Error,
    /// The module and its variables are sound, so what it reads from outside may be the cause.
    pub may_be_early: bool,
}

impl From<Error> for PlanFailure {
    fn from(error: Error) -> Self {
        Self { error, may_be_early: false }
    }
}

/// A plan, ready to be applied.
pub struct TofuRun {
    pub material: RunInputs,
    pub declarations: Declarations,
    pub plan: TofuPlan,
    pub has_changes: bool,
    pub redactor: Redactor,
    folder: Folder,
    env: BTreeMap<String, String>,
}

/// While planning, state is served and never taken.
#[async_trait(?Send)]
impl TofuStateStore for SealedWorkspace {
    fn state(&self) -> Option<String> {
        self.tofu_state.clone()
    }

    async fn store(&self, _: String) -> bool {
        false
    }
}

impl TofuRun {
    /// `ask_why` spends one more command, after a failure, on telling whether the module itself is at fault.
    pub async fn plan(
        workspaces: &Workspaces<'_>,
        material: RunInputs,
        ask_why: bool,
    ) -> Result<Self, PlanFailure> {
        let mut redactor = Redactor::default();
        material
            .sealed
            .inputs
            .iter()
            .chain([&material.inputs])
            .for_each(|inputs| inputs.add_secrets_to(&mut redactor));
        material.credentials.iter().for_each(|(_, value)| redactor.add(value));
        // These were found to hold a secret, although the module does not mark them.
        let marked = material.sealed.outputs_in_state();
        let found = material.sealed.outputs.iter().filter(|(name, output)| {
            output.sensitive && marked.get(*name).is_some_and(|marked| !marked.sensitive)
        });
        found.for_each(|(_, output)| redactor.add_json(&output.value));
        let folder = Folder::claim(workspaces.context.folders.home, &material.name)?;
        let declarations = Declarations::of(&material.package);
        let mut run = Self {
            material,
            declarations,
            plan: TofuPlan::default(),
            has_changes: false,
            redactor,
            folder,
            env: BTreeMap::new(),
        };
        let mut is_copied = run.initialize(workspaces).await?;

        let (variables, out) = (format!("-var-file={VARIABLES_FILE}"), format!("-out={PLAN_FILE}"));
        let mut args = vec!["plan", "-json", "-lock=false", "-detailed-exitcode", &variables, &out];
        args.extend(run.material.destroy.then_some("-destroy"));
        let mut sensitive_outputs = BTreeSet::new();
        let planned = loop {
            let planned = run.tofu(workspaces, &args, &run.material.sealed).await?;
            let known = sensitive_outputs.len();
            for name in planned.errors.iter().filter_map(Diagnostic::exposed_output) {
                let declared = &run.declarations.outputs;
                // Where the name cannot be told, as in JSON, all of them are hidden.
                sensitive_outputs.extend(
                    name.and_then(|name| declared.get(name))
                        .map_or_else(|| declared.clone(), |name| [name.clone()].into()),
                );
            }
            if sensitive_outputs.len() > known {
                run.write_generated(&sensitive_outputs)?;
            } else if planned.code == Some(1) && std::mem::take(&mut is_copied) {
                // A module that was downloaded may choose its own modules by a variable.
                run.undo_copy()?;
                run.init(workspaces).await?;
            } else if planned.code == Some(1)
                && run.material.destroy
                && !args.contains(&"-refresh=false")
            {
                // A data source may read something that has been destroyed already.
                args.push("-refresh=false");
            } else {
                break planned;
            }
        };
        if !matches!(planned.code, Some(0 | 2)) {
            let is_sound = ask_why && !planned.errors.iter().any(Diagnostic::is_about_variables);
            let may_be_early = is_sound
                && run
                    .tofu(workspaces, &["validate", "-no-color"], &run.material.sealed)
                    .await?
                    .code
                    == Some(0);
            return Err(PlanFailure { error: run.explain(&planned), may_be_early });
        }
        if !planned.read_state {
            return Err(foreign_backend().into());
        }
        run.has_changes = planned.code == Some(2);
        if run.has_changes {
            let shown = run
                .succeed(workspaces, &["show", "-json", PLAN_FILE], &run.material.sealed)
                .await?;
            // Another checkout of the same commit must give the same fingerprint.
            let folder = serde_json::Value::from(run.folder.path.to_string_lossy()).to_string();
            let text = shown.stdout.replace(folder.trim_matches('"'), "<run>");
            run.plan = serde_json::from_str(&text).map_err(|_| {
                Error::new("cannot read OpenTofu's JSON plan", "use OpenTofu 1.11 or newer")
            })?;
            run.plan.add_secrets_to(&mut run.redactor);
        }
        Ok(run)
    }

    fn module_dir(&self) -> PathBuf {
        self.folder.path.join("module").join(&self.material.package.root)
    }

    pub fn lock_file(&self) -> Option<String> {
        std::fs::read_to_string(self.module_dir().join(LOCK_FILE)).ok()
    }

    /// Returns whether another Workspace's `init` was copied.
    async fn initialize(&mut self, workspaces: &Workspaces<'_>) -> Result<bool> {
        self.material.package.write_to(&self.folder.path.join("module"))?;
        self.write_generated(&BTreeSet::new())?;
        self.write_identity_tokens(workspaces).await?;
        let Some(key) = init_cache::key(&self.material) else {
            return self.init(workspaces).await.map(|()| false);
        };
        let runs = self.folder.path.parent().unwrap_or(&self.folder.path);
        workspaces
            .prepared
            .share(key, runs, &self.module_dir(), async || self.init(workspaces).await)
            .await
    }

    fn undo_copy(&self) -> Result<()> {
        init_cache::discard(&self.module_dir());
        // The module may have no lock file of its own.
        let _ = std::fs::remove_file(self.module_dir().join(LOCK_FILE));
        self.material.package.write_to(&self.folder.path.join("module"))
    }

    async fn init(&self, workspaces: &Workspaces<'_>) -> Result<()> {
        self.succeed(workspaces, &["init", "-json", "-no-color"], &self.material.sealed).await?;
        // A module's own override file can beat ours, and then nothing says so.
        let chosen = std::fs::read(self.module_dir().join(".terraform/terraform.tfstate"))
            .unwrap_or_default();
        let chosen: serde_json::Value = serde_json::from_slice(&chosen).unwrap_or_default();
        if chosen["backend"]["type"] == "http" { Ok(()) } else { Err(foreign_backend()) }
    }

    fn write_generated(&mut self, sensitive_outputs: &BTreeSet<String>) -> Result<()> {
        let generated = generate::generate(
            &self.material.inputs,
            &self.material.credentials,
            &self.declarations,
            sensitive_outputs,
        );
        self.env.extend(generated.env);
        generated.files.iter().try_for_each(|(name, content)| {
            files::write(&self.module_dir().join(name), format!("{content:#}").as_bytes())
        })
    }

    /// Written again before the apply, because such tokens live for minutes.
    async fn write_identity_tokens(&mut self, workspaces: &Workspaces<'_>) -> Result<()> {
        for oidc in
            self.material.inputs.providers.values().filter_map(|provider| provider.oidc.as_ref())
        {
            let token = oidc::token(workspaces.context.env, &oidc.audience).await?;
            let path = self.folder.path.join(&oidc.token_file_env);
            files::write(&path, token.as_bytes())?;
            self.redactor.add(&token);
            self.env.insert(oidc.token_file_env.clone(), path.to_string_lossy().into_owned());
        }
        Ok(())
    }

    pub async fn apply(
        &mut self,
        workspaces: &Workspaces<'_>,
        state_store: &dyn TofuStateStore,
    ) -> Result<()> {
        self.write_identity_tokens(workspaces).await?;
        let applied = self
            .succeed(workspaces, &["apply", "-json", "-lock=false", PLAN_FILE], state_store)
            .await;
        // Where `tofu` leaves state that its backend would not take.
        if let Ok(state) = std::fs::read_to_string(self.module_dir().join("errored.tfstate")) {
            state_store.store(state).await;
        }
        applied.map(drop)
    }

    async fn tofu(
        &self,
        workspaces: &Workspaces<'_>,
        args: &[&str],
        state_store: &dyn TofuStateStore,
    ) -> Result<TofuOutput> {
        let log = |line: &str| {
            if args[0] == "apply" {
                workspaces.context.progress.log(&self.material.name, &self.redactor.clean(line));
            }
        };
        workspaces
            .tofu
            .run(TofuCommand {
                dir: &self.module_dir(),
                args,
                env: &self.env,
                state_store,
                log: &log,
            })
            .await
    }

    async fn succeed(
        &self,
        workspaces: &Workspaces<'_>,
        args: &[&str],
        state_store: &dyn TofuStateStore,
    ) -> Result<TofuOutput> {
        let finished = self.tofu(workspaces, args, state_store).await?;
        if finished.code == Some(0) { Ok(finished) } else { Err(self.explain(&finished)) }
    }

    fn explain(&self, finished: &TofuOutput) -> Error {
        let module = &self.material.inputs.spec.module;
        let problem = |diagnostic: &Diagnostic| {
            let place = diagnostic
                .position
                .as_ref()
                .filter(|(file, ..)| !file.contains("countersign"))
                .map(|(file, line, column)| {
                    let folder = match module {
                        Module::Local(source) => Path::new(source),
                        Module::Oci(_) => Path::new(&self.material.package.root),
                    };
                    let file = files::normalize(&folder.join(file)).unwrap_or_else(|| file.clone());
                    Place {
                        file: if matches!(module, Module::Local(_)) {
                            file
                        } else {
                            format!("{module}/{file}")
                        },
                        line: *line,
                        column: *column,
                    }
                });
            let address = diagnostic
                .address
                .as_ref()
                .map(|address| format!("{address}: "))
                .unwrap_or_default();
            let message = self
                .redactor
                .clean(format!("{address}{}\n{}", diagnostic.summary, diagnostic.detail).trim());
            let is_generated =
                diagnostic.position.as_ref().is_some_and(|(file, ..)| file.contains("countersign"));
            let next_step = if diagnostic.is_about_for_each() {
                "a variable that is fed from a secret is sensitive; wrap the keys in `nonsensitive()`"
            } else if diagnostic.is_about_variables() {
                "set it under `vars` or `varsFrom` in the Workspace's manifest"
            } else if is_generated {
                "this comes from the Workspace's `imports`, or from the `config` of one of its Providers"
            } else {
                ""
            };
            Problem { place, message, next_step: next_step.into() }
        };
        let mut problems: Vec<Problem> = finished.errors.iter().map(problem).collect();
        if problems.is_empty() {
            let ended =
                finished.code.map_or("was killed".into(), |code| format!("exited with {code}"));
            problems.push(Problem::new(
                format!("OpenTofu {ended}: {}", self.redactor.clean(finished.stderr.trim())),
                "",
            ));
        }
        Error { kind: ErrorKind::Failed, problems }
    }
}

fn foreign_backend() -> Error {
    Error::new(
        "the module overrides its backend, so its state would not reach Countersign",
        "remove the `backend` block from the module's override file",
    )
}

impl TofuRun {
    /// Every declared output. One that holds a secret is sensitive, whatever the module says.
    pub fn outputs(&self, sealed: &SealedWorkspace) -> Outputs {
        let nulls = self.declarations.outputs.iter().map(|name| {
            (name.clone(), Output { value: serde_json::Value::Null, sensitive: false })
        });
        let mut outputs: Outputs = nulls.chain(sealed.outputs_in_state()).collect();
        outputs
            .values_mut()
            .for_each(|output| output.sensitive |= self.redactor.finds_in_json(&output.value));
        outputs
    }
}
