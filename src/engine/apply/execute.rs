//! Decides what is held, takes the locks, and runs the rest.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeSet, HashMap, VecDeque};

use crate::approval::Gate;
use crate::base::error::{Error, Result};
use crate::engine::plan::builder::{Planned, RunContext};
use crate::engine::plan::step::{Step, Task, of_vault};
use crate::engine::schedule;
use crate::model::change::Change;
use crate::model::plan::VAULT_UNIT;
use crate::model::report::{Done, Outcome, Report, Stop};
use crate::state::format::record::{Lock, ProjectRecord};
use crate::state::{Audit, Edits, Session, Writer};
use crate::vault::Applier;

/// How much of the project a run has planned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    Whole,
    Targets,
    /// It says nothing about the commit or the settings.
    Repairs,
}

/// How a step ended.
pub enum Ending {
    Done(Done),
    Failed {
        error: Error,
        ignored: bool,
    },
    /// By the gate itself.
    Held(Box<Change>),
    Locked(Lock),
    /// Not started. `cause` is the step that stopped it, if one did.
    Stopped {
        outcome: Outcome,
        cause: Option<String>,
    },
}

impl Ending {
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Done(_) => Outcome::Applied,
            Self::Failed { ignored: true, .. } => Outcome::Ignored,
            Self::Failed { .. } => Outcome::Failed,
            Self::Held(_) => Outcome::Held,
            Self::Locked(_) => Outcome::Locked,
            Self::Stopped { outcome, .. } => *outcome,
        }
    }

    /// What this means for a step that waits for the one named `name`.
    fn for_dependant(&self, name: &str) -> Option<Self> {
        let outcome = match self.outcome() {
            Outcome::Applied => return None,
            Outcome::Failed | Outcome::Ignored => Outcome::Skipped,
            other => other,
        };
        let cause = if let Self::Stopped { cause, .. } = self {
            cause.clone()
        } else {
            Some(name.to_owned())
        };
        Some(Self::Stopped { outcome, cause })
    }
}

pub struct Execution<'a> {
    pub run: &'a RunContext<'a>,
    pub planned: &'a Planned,
    pub gate: &'a Gate<'a>,
    pub extent: Extent,
    applier: Option<&'a Applier<'a>>,
    pub endings: Vec<OnceCell<Ending>>,
    /// The fingerprints of the gated changes that were started.
    pub used_grants: RefCell<Vec<String>>,
    /// The commit that another run recorded as applied meanwhile, and that this run's replaced.
    pub displaced: RefCell<Option<String>>,
    /// Whether the step, or anything that it waits for, did something in this run.
    moved: Vec<Cell<bool>>,
    /// A failure stops new work in Vault. Workspaces that do not depend on it go on.
    vault_failure: OnceCell<String>,
}

impl<'a> Execution<'a> {
    pub fn new(
        run: &'a RunContext<'a>,
        planned: &'a Planned,
        gate: &'a Gate<'a>,
        applier: Option<&'a Applier<'a>>,
        extent: Extent,
    ) -> Self {
        let count = planned.steps.len();
        Self {
            run,
            planned,
            gate,
            extent,
            applier,
            endings: (0..count).map(|_| OnceCell::new()).collect(),
            used_grants: RefCell::default(),
            displaced: RefCell::default(),
            moved: vec![Cell::new(false); count],
            vault_failure: OnceCell::new(),
        }
    }

    /// The first ending stands.
    fn end(&self, index: usize, ending: Ending) -> bool {
        self.endings[index].set(ending).is_ok()
    }

    fn open_steps(&self) -> impl Iterator<Item = (usize, &Step)> {
        self.planned
            .steps
            .iter()
            .enumerate()
            .filter(|(index, _)| self.endings[*index].get().is_none())
    }

    pub async fn carry_out(&self, writer: &Writer<'_>, audit: &Audit) -> Result<Report> {
        self.hold_what_the_plan_shows();
        let wanted = self.units_with_work().await;
        let intents = match self.applier.filter(|_| wanted.contains(VAULT_UNIT)) {
            Some(applier) => {
                let (writes, removals) = of_vault(self.open_steps().map(|(_, step)| step));
                applier.check_rights(&writes, &removals).await?;
                applier.intend(&writes, &removals, &self.planned.renamed, &writer.key)?
            }
            None => Edits::new(),
        };
        let project = self.run.project;
        if project.cancel.is_requested() {
            return Err(Error::new(
                "the run was interrupted before it wrote anything",
                "run it again",
            ));
        }
        let audit = Audit { plan_id: Some(self.planned.preview.plan.id.clone()), ..audit.clone() };
        // A rename can be saved long before the run ends, and must take its gate along.
        let manual = self
            .planned
            .renamed
            .values()
            .filter(|name| self.gate.rules.in_force.manual_workspaces.contains(*name));
        if manual.clone().next().is_some() {
            let keep_manual = |record: &mut ProjectRecord| {
                record
                    .settings
                    .iter_mut()
                    .for_each(|settings| settings.manual_workspaces.extend(manual.clone().cloned()))
            };
            writer
                .commit(&audit.named("save"), |contents| contents.edit_project(keep_manual))
                .await?;
        }
        let session = Session::begin(
            writer,
            self.run.contents,
            &wanted,
            &intents,
            project.new_lock()?,
            audit.clone(),
            &project.home,
        )
        .await?
        .cancelled_by(&project.cancel);

        project.progress.begin(self.planned.preview.plan.changes.len());
        schedule::run(&self.planned.steps, self.run.bounds(), async |index| {
            self.step(index, &session).await
        })
        .await;
        project.progress.end();
        if let Some(applier) = self.applier.filter(|_| session.units.contains(VAULT_UNIT)) {
            applier.finish(&session)?;
        }
        let mut report = self.conclude(session, audit.clone()).await?;
        report.notices.extend(
            self.keep_newer_commit(writer, &audit).await.err().map(|error| error.to_string()),
        );
        Ok(report)
    }

    /// Ends the steps that are gated without a grant, locked or known to fail, and all that they hold.
    fn hold_what_the_plan_shows(&self) {
        let steps = &self.planned.steps;
        let (mut ended, mut locks) = (VecDeque::new(), HashMap::new());
        let mut holds = vec![Vec::new(); steps.len()];
        for (index, step) in steps.iter().enumerate() {
            step.after.iter().chain(&step.inside).for_each(|other| holds[*other].push(index));
            let lock = locks
                .entry(step.unit())
                .or_insert_with(|| {
                    self.run.contents.status(step.unit()).ok().and_then(|status| status.lock)
                })
                .clone();
            let held = step
                .change()
                .filter(|change| step.is_listed() && !change.provisional)
                .cloned()
                .and_then(|mut change| (!self.gate.permits(&mut change)).then_some(change));
            let failure = step.failure().map(|error| Ending::Failed {
                error: error.clone(),
                ignored: self.ignores_failures(step),
            });
            if let Some(ending) = lock
                .map(Ending::Locked)
                .or(failure)
                .or(held.map(|change| Ending::Held(Box::new(change))))
            {
                self.end(index, ending);
                ended.push_back(index);
            }
        }
        while let Some(index) = ended.pop_front() {
            for other in &holds[index] {
                let ending = self.endings[index]
                    .get()
                    .and_then(|ending| ending.for_dependant(steps[index].name()));
                ended.extend(
                    ending.is_some_and(|ending| self.end(*other, ending)).then_some(*other),
                );
            }
        }
        if self.gate.evidence.mismatch.is_some() {
            for index in 0..steps.len() {
                self.end(index, Ending::Stopped { outcome: Outcome::Skipped, cause: None });
            }
        }
    }

    /// The units that may be written: those with work, and those downstream of work.
    async fn units_with_work(&self) -> BTreeSet<String> {
        let mut working = vec![false; self.planned.steps.len()];
        let mut units = BTreeSet::new();
        for (index, step) in self.open_steps() {
            let follows_work = step.after.iter().any(|before| working[*before]);
            working[index] = match (&step.task, self.applier) {
                (Task::Write(write), Some(applier)) => {
                    follows_work || applier.has_work(write).await
                }
                (Task::Workspace(workspace), _) => follows_work || workspace.has_work,
                _ => true,
            };
            if working[index] {
                units.insert(step.unit().to_owned());
                if let Task::Workspace(workspace) = &step.task {
                    units.insert(workspace.stored_as.clone());
                }
            }
        }
        units
    }

    fn ignores_failures(&self, step: &Step) -> bool {
        match &step.task {
            Task::Write(write) => self
                .run
                .loaded
                .manifests
                .resources
                .get(&write.name)
                .is_some_and(|resource| resource.ignore_failures),
            Task::Remove(removal) => removal.ignore_failures,
            _ => false,
        }
    }

    /// Why the step may not start, if so.
    fn obstacle(&self, step: &Step, session: &Session<'_>) -> Option<Ending> {
        let stored_as = if let Task::Workspace(workspace) = &step.task {
            &workspace.stored_as
        } else {
            step.unit()
        };
        let lock = session.refused.get(step.unit()).or(session.refused.get(stored_as));
        let blocked = || {
            step.after.iter().find_map(|before| {
                self.endings[*before].get()?.for_dependant(self.planned.steps[*before].name())
            })
        };
        let stopped = |outcome, cause| Ending::Stopped { outcome, cause };
        lock.cloned()
            .map(Ending::Locked)
            .or_else(blocked)
            .or_else(|| {
                (self.run.project.cancel.is_requested() || session.has_failed())
                    .then(|| stopped(Outcome::Interrupted, None))
            })
            .or_else(|| {
                self.vault_failure
                    .get()
                    .filter(|_| !step.is_workspace())
                    .map(|cause| stopped(Outcome::Skipped, Some(cause.clone())))
            })
    }

    async fn step(&self, index: usize, session: &Session<'_>) {
        let step = &self.planned.steps[index];
        if self.endings[index].get().is_some() {
            return;
        }
        if let Some(ending) = self.obstacle(step, session) {
            self.end(index, ending);
            return;
        }
        let stale = step.after.iter().any(|before| self.moved[*before].get());
        let result = if session.units.contains(step.unit()) {
            self.perform(step, stale, session).await
        } else {
            Ok(Done::default())
        };
        let acted = result.as_ref().is_ok_and(|done| done.action.is_some());
        self.moved[index].set(stale || acted);
        if step.change().is_some() && step.is_listed() {
            self.run.project.progress.advance(step.name());
        }
        self.end(
            index,
            match result {
                Ok(done) => Ending::Done(done),
                Err(Stop::Held(change)) => Ending::Held(change),
                Err(Stop::Failed(_))
                    if step.is_workspace() && self.run.project.cancel.is_requested() =>
                {
                    Ending::Stopped { outcome: Outcome::Interrupted, cause: None }
                }
                Err(Stop::Failed(error)) => {
                    let ignored =
                        self.ignores_failures(step) && !self.run.project.cancel.is_requested();
                    // One object that cannot be repaired must not keep the others drifted.
                    if !ignored
                        && !step.is_workspace()
                        && step.change().is_none_or(|change| !change.repair)
                    {
                        self.vault_failure.get_or_init(|| step.name().to_owned());
                    }
                    Ending::Failed { error, ignored }
                }
            },
        );
    }

    async fn perform(&self, step: &Step, stale: bool, session: &Session<'_>) -> Result<Done, Stop> {
        let run = self.run;
        let permit = |change: &mut Change| {
            let is_permitted = self.gate.permits(change);
            self.used_grants
                .borrow_mut()
                .extend(change.fingerprint.clone().filter(|_| change.gated && is_permitted));
            is_permitted
        };
        // A declared Workspace may be planned again first, and asks for itself.
        if let Some(mut change) = step
            .change()
            .filter(|_| step.is_listed() && !matches!(step.task, Task::Workspace(_)))
            .cloned()
            && !permit(&mut change)
        {
            return Err(Stop::Held(Box::new(change)));
        }
        match (&step.task, self.applier) {
            (Task::Write(write), Some(applier)) => {
                let done = applier.write(write, session, &permit).await?;
                if let Some(secret) = run.loaded.secret_writers.get(&write.name) {
                    run.sources.written(secret);
                }
                Ok(done)
            }
            (Task::Remove(removal), Some(applier)) => applier.remove(removal, session).await,
            (Task::Workspace(workspace), _) => {
                Box::pin(run.workspaces.apply(workspace, stale, session, &permit)).await
            }
            (Task::RemoveWorkspace(removal), _) => {
                Box::pin(run.workspaces.remove(removal, session)).await
            }
            (Task::Write(_) | Task::Remove(_), None) => Ok(Done::default()),
        }
    }
}
