//! Runs `tofu init`, `plan` and `apply` in one Workspace's working folder. The apply uses the saved
//! plan file, so it runs exactly the plan that was shown.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use serde_json::Value;

use super::generate::{self, VARIABLES_FILE};
use super::inputs::{Goal, RunInputs, init_cache_key};
use crate::base::error::{Error, ErrorKind, Place, Problem, Result};
use crate::base::redact::Redactor;
use crate::base::{files, oidc};
use crate::model::sources::Module;
use crate::secrets::{Output, Outputs};
use crate::workspace::context::WorkspaceContext;
use crate::workspace::diff::masked_plan;
use crate::workspace::module::inspect::Declarations;
use crate::workspace::stored::parts::SealedWorkspace;
use crate::workspace::tofu::command::{Diagnostic, TofuCommand, TofuOutput, TofuStateStore};
use crate::workspace::tofu::folder::Folder;
use crate::workspace::tofu::init_cache::{self, LOCK_FILE};
use crate::workspace::tofu::json_plan::TofuPlan;

const PLAN_FILE: &str = "countersign.tfplan";

/// What to do when `tofu plan` fails.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnFailure {
    Report,
    /// Also run `tofu validate`, to set [`PlanFailure::may_be_early`].
    Diagnose,
}

/// Why there is no plan.
pub struct PlanFailure {
    pub error: Error,
    /// Whether the plan may have failed only because a dependency is not applied yet: the module
    /// and its variables are valid, so the cause may be something that it reads from outside.
    pub may_be_early: bool,
}

impl From<Error> for PlanFailure {
    fn from(error: Error) -> Self {
        Self { error, may_be_early: false }
    }
}

/// A plan, ready to be applied.
pub struct TofuRun {
    pub made_from: RunInputs,
    pub declarations: Declarations,
    pub plan: TofuPlan,
    /// All of the JSON plan with its secrets masked, if there are changes and the context needs facts.
    pub masked_plan: Option<Value>,
    pub has_changes: bool,
    pub redactor: Redactor,
    folder: Folder,
    env: BTreeMap<String, String>,
}

/// The state store for planning. It serves the state and refuses every write.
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
    pub async fn plan(
        context: &WorkspaceContext<'_>,
        made_from: RunInputs,
        on_failure: OnFailure,
    ) -> Result<Self, PlanFailure> {
        let mut run = Self {
            folder: Folder::claim(context.folders.home, &made_from.name)?,
            declarations: Declarations::of(&made_from.package),
            redactor: known_secrets(&made_from),
            made_from,
            plan: TofuPlan::default(),
            masked_plan: None,
            has_changes: false,
            env: BTreeMap::new(),
        };
        let planned = run.init_and_plan(context).await?;
        // With `-detailed-exitcode`, 0 means no changes and 2 means changes.
        if !matches!(planned.code, Some(0 | 2)) {
            let may_be_early = on_failure == OnFailure::Diagnose
                && !planned.errors.iter().any(Diagnostic::is_about_variables)
                && run.tofu(context, &["validate", "-no-color"], &run.made_from.sealed).await?.code
                    == Some(0);
            return Err(PlanFailure { error: run.explain(&planned), may_be_early });
        }
        if !planned.read_state {
            return Err(foreign_backend().into());
        }
        run.has_changes = planned.code == Some(2);
        if run.has_changes {
            run.read_plan(context).await?;
        }
        Ok(run)
    }

    /// Runs `tofu init` and `tofu plan`, and retries the plan after the failures that can be fixed
    /// here.
    async fn init_and_plan(&mut self, context: &WorkspaceContext<'_>) -> Result<TofuOutput> {
        let mut is_copied = self.initialize(context).await?;
        let variables = format!("-var-file={VARIABLES_FILE}");
        let out = format!("-out={PLAN_FILE}");
        let mut args = vec!["plan", "-json", "-lock=false", "-detailed-exitcode", &variables, &out];
        let destroys = self.made_from.goal == Goal::Destroy;
        if destroys {
            args.push("-destroy");
        }
        let mut sensitive_outputs = BTreeSet::new();
        loop {
            let planned = self.tofu(context, &args, &self.made_from.sealed).await?;
            let exposed = self.exposed_outputs(&planned);
            let has_failed = planned.code == Some(1);
            if !exposed.is_subset(&sensitive_outputs) {
                sensitive_outputs.extend(exposed);
                self.write_generated(&sensitive_outputs)?;
            } else if has_failed && is_copied {
                // A downloaded module may choose its own modules by a variable, so another
                // Workspace's `init` may not fit this one.
                is_copied = false;
                self.undo_copy()?;
                self.init(context).await?;
            } else if has_failed && destroys && !args.contains(&"-refresh=false") {
                // A data source may read something that has been destroyed already.
                args.push("-refresh=false");
            } else {
                return Ok(planned);
            }
        }
    }

    /// The outputs that `tofu` refused because they have a sensitive value and are not marked so.
    fn exposed_outputs(&self, planned: &TofuOutput) -> BTreeSet<String> {
        let declared = &self.declarations.outputs;
        // If the error does not name the output, as for a `.tf.json` file, take all outputs.
        let named = |name: Option<&str>| {
            name.and_then(|name| declared.get(name))
                .map_or_else(|| declared.clone(), |name| [name.clone()].into())
        };
        planned.errors.iter().filter_map(Diagnostic::exposed_output).flat_map(named).collect()
    }

    async fn read_plan(&mut self, context: &WorkspaceContext<'_>) -> Result<()> {
        let shown = self
            .tofu_or_fail(context, &["show", "-json", PLAN_FILE], &self.made_from.sealed)
            .await?;
        // Replace the folder's path, because another checkout of the same commit must give the same
        // fingerprint.
        let folder = Value::from(self.folder.path.to_string_lossy()).to_string();
        let text = shown.stdout.replace(folder.trim_matches('"'), "<run>");
        let unreadable =
            |_| Error::new("cannot read OpenTofu's JSON plan", "use OpenTofu 1.11 or newer");
        self.plan = serde_json::from_str(&text).map_err(unreadable)?;
        self.plan.add_secrets_to(&mut self.redactor);
        if context.needs_facts {
            let whole = self.masked_plan.insert(serde_json::from_str(&text).map_err(unreadable)?);
            masked_plan::mask(whole, &self.redactor);
        }
        Ok(())
    }

    fn module_dir(&self) -> PathBuf {
        self.folder.path.join("module").join(&self.made_from.package.root)
    }

    pub fn lock_file(&self) -> Option<String> {
        std::fs::read_to_string(self.module_dir().join(LOCK_FILE)).ok()
    }

    /// Writes the module and the generated files, then runs `tofu init` or copies its result from
    /// another Workspace. Returns whether the result was copied.
    async fn initialize(&mut self, context: &WorkspaceContext<'_>) -> Result<bool> {
        self.made_from.package.write_to(&self.folder.path.join("module"))?;
        self.write_generated(&BTreeSet::new())?;
        self.write_identity_tokens(context).await?;
        let Some(key) = init_cache_key(&self.made_from) else {
            return self.init(context).await.map(|()| false);
        };
        let runs = self.folder.path.parent().unwrap_or(&self.folder.path);
        context
            .tools
            .init_cache
            .share(key, runs, &self.module_dir(), async || self.init(context).await)
            .await
    }

    /// Deletes the copied result of `tofu init`, and writes the module's own files again.
    fn undo_copy(&self) -> Result<()> {
        init_cache::discard(&self.module_dir());
        // The module may have no lock file of its own.
        let _ = std::fs::remove_file(self.module_dir().join(LOCK_FILE));
        self.made_from.package.write_to(&self.folder.path.join("module"))
    }

    async fn init(&self, context: &WorkspaceContext<'_>) -> Result<()> {
        self.tofu_or_fail(context, &["init", "-json", "-no-color"], &self.made_from.sealed).await?;
        // Check which backend was chosen. A module's own override file can take precedence over the
        // generated one, and `tofu` does not report that.
        let chosen = std::fs::read(self.module_dir().join(".terraform/terraform.tfstate"))
            .unwrap_or_default();
        let chosen: Value = serde_json::from_slice(&chosen).unwrap_or_default();
        if chosen["backend"]["type"] == "http" { Ok(()) } else { Err(foreign_backend()) }
    }

    fn write_generated(&mut self, sensitive_outputs: &BTreeSet<String>) -> Result<()> {
        let generated = generate::generate(
            &self.made_from.inputs,
            &self.made_from.credentials,
            &self.declarations,
            sensitive_outputs,
        );
        self.env.extend(generated.env);
        generated.files.iter().try_for_each(|(name, content)| {
            files::write(&self.module_dir().join(name), format!("{content:#}").as_bytes())
        })
    }

    /// Writes an OIDC token file for each Provider that asks for one. Called again before the
    /// apply, because the tokens expire within minutes.
    async fn write_identity_tokens(&mut self, context: &WorkspaceContext<'_>) -> Result<()> {
        for oidc in
            self.made_from.inputs.providers.values().filter_map(|provider| provider.oidc.as_ref())
        {
            let token = oidc::token(context.env, &oidc.audience).await?;
            let path = self.folder.path.join(&oidc.token_file_env);
            files::write(&path, token.as_bytes())?;
            self.redactor.add(&token);
            self.env.insert(oidc.token_file_env.clone(), path.to_string_lossy().into_owned());
        }
        Ok(())
    }

    pub async fn apply(
        &mut self,
        context: &WorkspaceContext<'_>,
        state_store: &dyn TofuStateStore,
    ) -> Result<()> {
        self.write_identity_tokens(context).await?;
        let applied = self
            .tofu_or_fail(context, &["apply", "-json", "-lock=false", PLAN_FILE], state_store)
            .await;
        // If the backend refuses a write, `tofu` leaves its state in `errored.tfstate`.
        if let Ok(state) = std::fs::read_to_string(self.module_dir().join("errored.tfstate")) {
            state_store.store(state).await;
        }
        applied.map(drop)
    }

    async fn tofu(
        &self,
        context: &WorkspaceContext<'_>,
        args: &[&str],
        state_store: &dyn TofuStateStore,
    ) -> Result<TofuOutput> {
        let log = |line: &str| {
            if args[0] == "apply" {
                context.progress.log(&self.made_from.name, &self.redactor.clean(line));
            }
        };
        context
            .tools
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

    async fn tofu_or_fail(
        &self,
        context: &WorkspaceContext<'_>,
        args: &[&str],
        state_store: &dyn TofuStateStore,
    ) -> Result<TofuOutput> {
        let finished = self.tofu(context, args, state_store).await?;
        if finished.code == Some(0) { Ok(finished) } else { Err(self.explain(&finished)) }
    }

    /// Turns the diagnostics of a failed command into an error, with secrets redacted.
    fn explain(&self, finished: &TofuOutput) -> Error {
        let module = &self.made_from.inputs.spec.module;
        let problem = |diagnostic: &Diagnostic| {
            let place = diagnostic
                .position
                .as_ref()
                .filter(|(file, ..)| !file.contains("countersign"))
                .map(|(file, line, column)| {
                    let folder = match module {
                        Module::Local(source) => Path::new(source),
                        Module::Oci(_) => Path::new(&self.made_from.package.root),
                    };
                    let file = files::normalize(&folder.join(file)).unwrap_or_else(|| file.clone());
                    match module {
                        Module::Local(_) => Place::new(file, *line, *column),
                        Module::Oci(_) => Place::new(format!("{module}/{file}"), *line, *column),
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
                "a variable that is fed from a secret is sensitive; wrap the keys in \
                 `nonsensitive()`"
            } else if diagnostic.is_about_variables() {
                "set it under `vars` or `varsFrom` in the Workspace's manifest"
            } else if is_generated {
                "this comes from the Workspace's `imports`, or from the `config` of one of its \
                 Providers"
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

/// A redactor for every secret that is known before `tofu` runs.
fn known_secrets(RunInputs { inputs, credentials, sealed, .. }: &RunInputs) -> Redactor {
    let mut redactor = Redactor::default();
    for inputs in sealed.inputs.iter().chain([inputs]) {
        inputs.add_secrets_to(&mut redactor);
    }
    for (_, value) in credentials {
        redactor.add(value);
    }
    // Add the outputs in which an earlier run found a secret, although the module does not mark
    // them as sensitive.
    let marked = sealed.outputs_in_state();
    for (name, output) in &sealed.outputs {
        if output.sensitive && marked.get(name).is_some_and(|marked| !marked.sensitive) {
            redactor.add_json(&output.value);
        }
    }
    redactor
}

fn foreign_backend() -> Error {
    Error::new(
        "the module overrides its backend, so its state would not reach Countersign",
        "remove the `backend` block from the module's override file",
    )
}

impl TofuRun {
    /// Every declared output. An output that contains a secret is sensitive, whatever the module
    /// says.
    pub fn outputs(&self, sealed: &SealedWorkspace) -> Outputs {
        let nulls = self
            .declarations
            .outputs
            .iter()
            .map(|name| (name.clone(), Output { value: Value::Null, sensitive: false }));
        let mut outputs: Outputs = nulls.chain(sealed.outputs_in_state()).collect();
        for output in outputs.values_mut() {
            output.sensitive |= self.redactor.finds_in_json(&output.value);
        }
        outputs
    }
}
