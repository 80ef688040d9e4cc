//! Makes the plan: Vault's changes from the index, then Workspaces in graph order, then follow-ups.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::order;
use super::repairs::Repairs;
use super::select::{narrow, retain};
use super::step::{Step, Task};
use crate::approval::Rules;
use crate::base::digest;
use crate::base::error::{Error, Problem, Result};
use crate::engine::schedule::{self, Bounds};
use crate::engine::{Loaded, Project};
use crate::input::config::{AuthMethod, RefreshSetting};
use crate::model::change::{Action, Change};
use crate::model::plan::{self, Plan, Remark, VAULT_UNIT};
use crate::secrets::Sources;
use crate::state::format::record::ProjectRecord;
use crate::state::{Contents, Keys, State};
use crate::vault::{self, Planner};
use crate::workspace::{self, WorkspaceStep, Workspaces};

#[derive(Clone, Default)]
pub struct PlanOptions {
    pub targets: Vec<String>,
    pub allow_empty: bool,
    pub live: Live,
    /// Start no `tofu`: each Workspace that would run is listed as provisional.
    pub outline: bool,
}

/// Whether to ask Vault about the changes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Live {
    #[default]
    Never,
    /// With credentials at hand. A server that does not answer then costs only the findings.
    IfPossible,
    Always,
}

/// A plan, with what deciding on its approval needs.
pub struct Preview {
    pub plan: Plan,
    pub rules: Rules,
    pub record: ProjectRecord,
    /// What a plan with targets has looked at, changed or not.
    pub covered: BTreeSet<String>,
    /// For an outline: the units with changes, each after those that it waits for.
    pub waves: Vec<Vec<String>>,
}

pub struct Planned {
    pub preview: Preview,
    pub steps: Vec<Step>,
    /// Workspaces' new names, by their old ones.
    pub renamed: BTreeMap<String, String>,
}

/// What one attempt at planning and applying reads.
pub struct RunContext<'a> {
    pub project: &'a Project,
    pub loaded: &'a Loaded,
    pub keys: &'a Keys,
    pub contents: &'a Contents,
    pub lineage: &'a str,
    pub sources: &'a Sources<'a>,
    pub workspaces: Workspaces<'a>,
}

/// A dry run: it takes no lock and writes no state.
pub async fn plan(project: &Project, options: &PlanOptions) -> Result<Preview> {
    let (loaded, (store, snapshot)) = project.load().await?;
    // A Workspace's fingerprint is keyed, and has to match that of the apply that follows.
    let keys = project.keys(&*store, !loaded.manifests.workspaces.is_empty()).await?;
    let state = State::of(snapshot, &*store, &project.config.name, &keys)?;
    let sources = Sources::new(project.secrets(), &loaded.manifests);
    let nothing = Contents::default();
    let (contents, lineage) =
        state.as_ref().map_or((&nothing, ""), |state| (&state.contents, &state.head.lineage));
    let mut notices = Vec::new();
    if state.is_none() {
        notices.push(format!(
            "There is no state in {} yet, so this plans from nothing.",
            store.describe()
        ));
    }
    if let Some(behind) = behind(project, contents).await?.filter(|_| !project.is_merged()) {
        notices.push(format!(
            "{behind}, so what was added since shows as deletions. Merge or rebase first."
        ));
    }
    let run = RunContext::new(project, &loaded, &keys, contents, lineage, &sources);
    let work = async {
        let planned = run.plan(options, &Repairs::default()).await?;
        let asks = options.live == Live::Always
            || (options.live == Live::IfPossible && project.vault.has_credentials());
        let findings = if asks { run.findings(&planned).await.map(Some) } else { Ok(None) };
        Ok::<_, Error>((planned.preview, findings))
    };
    let (mut preview, findings) = project.vault.while_logged_in(work).await?;
    match findings {
        Err(error) if options.live == Live::IfPossible => notices.push(format!(
            "The changes could not be checked against Vault: {}.",
            error.problems[0].message
        )),
        findings => preview.plan.findings = findings?,
    }
    preview.plan.notices = notices;
    Ok(preview)
}

/// Says so if HEAD lacks the last applied commit.
pub async fn behind(project: &Project, contents: &Contents) -> Result<Option<String>> {
    let Some(applied) =
        contents.project()?.applied_commit.filter(|applied| project.commit() != Some(applied))
    else {
        return Ok(None);
    };
    let Some(ancestry) = project.ancestry().await else { return Ok(None) };
    let message = format!(
        "This branch is behind: it lacks the last applied commit, {}",
        digest::short(&applied)
    );
    Ok((!ancestry.head_contains(&applied).await?).then_some(message))
}

impl<'a> RunContext<'a> {
    pub fn new(
        project: &'a Project,
        loaded: &'a Loaded,
        keys: &'a Keys,
        contents: &'a Contents,
        lineage: &'a str,
        sources: &'a Sources<'a>,
    ) -> Self {
        let Project { config, env, cancel, progress, .. } = project;
        let context = workspace::WorkspaceContext {
            folders: project.folders(),
            config,
            env,
            manifests: &loaded.manifests,
            graph: &loaded.graph,
            secret_writers: &loaded.secret_writers,
            sources,
            contents,
            keys,
            progress: &**progress,
            cancel,
        };
        Self {
            project,
            loaded,
            keys,
            contents,
            lineage,
            sources,
            workspaces: Workspaces::new(context),
        }
    }

    pub fn bounds(&self) -> Bounds {
        let config = &self.project.config;
        Bounds { vault: config.vault.concurrency, workspaces: config.tofu.concurrency }
    }

    pub fn refresh_of(&self, unit: &str) -> Option<RefreshSetting> {
        match self.loaded.manifests.workspaces.get(unit) {
            Some(workspace) => workspace.spec.refresh,
            None => self.project.config.vault.refresh.filter(|_| unit == VAULT_UNIT),
        }
    }

    pub async fn plan(&self, options: &PlanOptions, repairs: &Repairs) -> Result<Planned> {
        let (config, manifests) = (&self.project.config, &self.loaded.manifests);
        let index = vault::VaultIndex::read(self.contents)?;
        let outline = |(name, workspace): (&String, _)| {
            Ok((name.clone(), WorkspaceStep::new(workspace, self.contents)?))
        };
        let workspaces: BTreeMap<String, WorkspaceStep> =
            manifests.workspaces.iter().map(outline).collect::<Result<_>>()?;
        let renamed = workspaces
            .values()
            .filter(|step| step.stored_as != step.name)
            .map(|step| (step.stored_as.clone(), step.name.clone()))
            .collect();
        let planner = Planner {
            project: &config.name,
            manifests,
            lineage: self.lineage,
            logs_in: config.vault.auth.method != AuthMethod::Token,
        };
        let mut steps = order::build(
            self.loaded,
            planner.plan(&index, &renamed)?,
            workspaces,
            &index,
            self.contents,
        )?;
        if manifests.is_empty()
            && !steps.is_empty()
            && !options.allow_empty
            && repairs.only.is_none()
        {
            return Err(Error::new(
                format!(
                    "no manifest was found, and the state has {} entries: this would remove them all",
                    steps.len()
                ),
                "check the folder, and `paths` and `exclude` in countersign.yaml; to really remove everything, pass --allow-empty",
            ));
        }
        self.check_withdrawn_outputs()?;
        if !options.targets.is_empty() {
            steps = narrow(steps, &options.targets)?;
        }
        if let Some(only) = &repairs.only {
            let keep =
                steps.iter().map(|step| !step.is_removal() && only.contains(step.name())).collect();
            steps = retain(steps, keep);
        }
        self.workspaces.outline.set(options.outline);
        self.add_repairs(&mut steps, repairs, &index)?;

        let mut plan = Plan {
            project: config.name.clone(),
            warnings: manifests.warnings.clone(),
            ..Plan::default()
        };
        let written =
            steps.iter().filter(|step| matches!(&step.task, Task::Write(write) if write.sends()));
        written
            .filter_map(|step| self.loaded.secret_writers.get(step.name()))
            .for_each(|secret| self.sources.expect_write(secret));
        match self.keys.plan_key() {
            Ok(_) if steps.iter().any(Step::is_workspace) => {
                self.plan_workspaces(&mut steps).await?
            }
            Ok(_) => {}
            Err(_) => {
                let remark = |step: &Step| {
                    Remark::new(
                        step.name(),
                        "a Workspace needs `COUNTERSIGN_PLAN_KEY`, which is not set",
                    )
                };
                plan.not_planned =
                    steps.iter().filter(|step| step.is_workspace()).map(remark).collect();
            }
        }

        let record = self.contents.project()?;
        let mut rules = Rules::new(
            &config.name,
            record.settings.as_ref(),
            &config.approval,
            manifests,
            &renamed,
        );
        rules.loosening.take_if(|_| repairs.only.is_some());
        plan.changes = steps
            .iter()
            .filter(|step| step.is_listed())
            .filter_map(Step::change)
            .cloned()
            .collect();
        plan.changes.extend(self.foreseen_follow_ups(&steps, &record));
        plan.changes.extend(rules.loosening.clone());
        let held: HashSet<&String> = record.held.iter().map(|held| &held.fingerprint).collect();
        for change in &mut plan.changes {
            change.gated = rules.gates(change);
            change.carried_over =
                change.fingerprint.as_ref().is_some_and(|fingerprint| held.contains(fingerprint));
        }
        hint_at_renames(&mut plan.changes);
        plan.changes.sort_by(|a, b| {
            (a.unit() != Some(VAULT_UNIT), &a.name).cmp(&(b.unit() != Some(VAULT_UNIT), &b.name))
        });
        let vault_lock = self.contents.status(VAULT_UNIT)?.lock;
        for (step, error) in steps.iter().filter_map(|step| Some((step, step.failure()?))) {
            match vault_lock.as_ref().filter(|_| !step.is_workspace()) {
                // The run that holds the lock may be waiting for this very answer.
                Some(lock) => plan.not_planned.push(Remark::new(
                    step.name(),
                    format!("its outcome is not known yet: `vault` is {lock}"),
                )),
                None => plan.failures.push(Remark {
                    problems: error.problems.clone(),
                    ..Remark::new(step.name(), error.to_string())
                }),
            }
        }
        let mentioned: HashSet<&String> = plan
            .changes
            .iter()
            .map(|change| &change.name)
            .chain(plan.not_planned.iter().chain(&plan.failures).map(|remark| &remark.name))
            .collect();
        plan.unchanged = steps
            .iter()
            .filter(|step| !step.is_removal() && !mentioned.contains(&step.name().to_owned()))
            .count();
        plan.id = plan::id_of(&plan.changes);
        // A rename that is left out must not reach the templates in state.
        let mut renamed: BTreeMap<String, String> = renamed;
        renamed
            .retain(|_, name| steps.iter().any(|step| step.is_workspace() && step.name() == name));
        let covered = steps
            .iter()
            .filter(|_| !options.targets.is_empty())
            .map(|step| step.name().to_owned())
            .collect();
        let waves = if options.outline { super::waves::of(&steps, &plan) } else { Vec::new() };
        Ok(Planned { preview: Preview { plan, rules, record, covered, waves }, steps, renamed })
    }

    /// The outputs of a Workspace that is removed or renamed may still be in the store, but not for long.
    fn check_withdrawn_outputs(&self) -> Result<()> {
        let mut problems = Vec::new();
        for unit in self.contents.units().into_iter().filter(|unit| *unit != VAULT_UNIT) {
            let Some(secret) = workspace::WorkspaceIndex::read(self.contents, unit)?
                .and_then(|index| index.outputs_secret)
            else {
                continue;
            };
            let readers = self.loaded.secret_reads.iter().filter(|(read, _)| {
                read.name == secret
                    && self.loaded.secret_writers.values().all(|written| *written != secret)
            });
            let message = format!(
                "this reads the secret `{secret}`, which the Workspace `{unit}` stops publishing"
            );
            problems.extend(readers.map(|(_, place)| {
                Problem::at(
                    place,
                    &message,
                    "read another secret, or keep the name with `outputs.secretName`",
                )
            }));
        }
        Error::check(problems)
    }

    async fn plan_workspaces(&self, steps: &mut [Step]) -> Result<()> {
        let planned = RefCell::new(Vec::new());
        let problems = RefCell::new(Vec::new());
        // Whether the step, or anything that it waits for, has a change that is not applied yet.
        let changing = vec![Cell::new(false); steps.len()];
        let plan_one = async |index: usize| {
            let step = &steps[index];
            let early = step.after.iter().any(|before| changing[*before].get());
            changing[index].set(early || step.change().is_some());
            let task = match (&step.task, self.loaded.manifests.workspaces.get(step.name())) {
                (Task::Workspace(_), Some(workspace)) => {
                    Box::pin(self.workspaces.plan(workspace, early)).await.map(|planned| {
                        changing[index]
                            .set(early || planned.change.is_some() || planned.failure.is_some());
                        Task::Workspace(Box::new(planned))
                    })
                }
                (Task::RemoveWorkspace(_), _) => self
                    .workspaces
                    .plan_removal(step.name())
                    .map(|planned| Task::RemoveWorkspace(Box::new(planned))),
                _ => return,
            };
            match task {
                Ok(task) => planned.borrow_mut().push((index, task)),
                Err(error) => problems.borrow_mut().extend(error.problems),
            }
        };
        schedule::run(steps, self.bounds(), plan_one).await;
        Error::check(problems.take())?;
        planned.take().into_iter().for_each(|(index, task)| steps[index].task = task);
        Ok(())
    }
}

/// A removal beside a creation of the same sort may be a rename that was not written as one.
fn hint_at_renames(changes: &mut [Change]) {
    let hints = [
        ("Workspace", "if this is being renamed, set `renamedFrom` on the new Workspace instead"),
        (
            "secrets engine",
            "to move it with its contents, first give it a `name`, then change its path",
        ),
        (
            "auth method",
            "to move it with its contents, first give it a `name`, then change its path",
        ),
    ];
    for (what, hint) in hints {
        if changes.iter().any(|change| change.what == what && change.action == Action::Create) {
            let removed = changes.iter_mut().filter(|change| {
                change.what == what && matches!(change.action, Action::Delete | Action::Forget)
            });
            removed.for_each(|change| change.notes.push(hint.into()));
        }
    }
}
