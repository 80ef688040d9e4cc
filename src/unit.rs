//! What the engine asks of a unit. Vault and Workspaces each implement both traits here.
//!
//! A unit knows what a change means and how to carry it out. It never decides whether the change
//! may run: the engine asks the approval gate between [`StepRunner::prepare`] and
//! [`StepRunner::run`].

use crate::base::error::{Error, Result};
use crate::model::change::{Action, Change};
use crate::model::diff::Addresses;
use crate::model::ids::{NodeName, UnitId};
use crate::state::Session;

/// What a unit has planned for one node: writing it, or removing it.
pub trait NodeStep {
    fn name(&self) -> &NodeName;

    /// The unit that the node belongs to after this step.
    fn unit(&self) -> UnitId;

    /// The unit that has the node's state before this step. It differs only in a rename.
    fn stored_unit(&self) -> UnitId {
        self.unit()
    }

    /// The planned change. `None` if the node is unchanged, or could not be planned.
    fn change(&self) -> Option<&Change>;

    /// The change that the step becomes if a value from another node turns out to have changed.
    fn follow_up(&self) -> Option<&Change> {
        None
    }

    /// Why the step cannot run, where the plan knows that already.
    fn failure(&self) -> Option<&Error> {
        None
    }

    /// Whether the run goes on, and succeeds, after this step has failed.
    fn ignores_failures(&self) -> bool {
        false
    }

    /// Whether the plan lists the change. The deletion that ends a replacement is not listed.
    fn is_listed(&self) -> bool {
        true
    }

    /// Whether the step drops from the state something that stays, and that the same manifest would
    /// make a second time: a token, a CA, or a Workspace's resources.
    fn forgets_what_it_made(&self) -> bool {
        false
    }

    /// Whether a step that ended as `done` leaves the node free of the drift on record.
    fn ends_drift(&self, _done: &Done) -> bool {
        true
    }
}

/// Whether the nodes that a step depends on are still as they were when it was planned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Upstream {
    AsPlanned,
    Changed,
}

/// A step whose inputs are all known. Nothing has been changed for it yet.
pub struct Prepared<Work> {
    /// The changes that `work` carries out. It runs only if the gate lets all of them through.
    pub changes: Vec<Change>,
    pub work: Work,
}

/// Carries out the steps of type `Step`.
pub trait StepRunner<Step> {
    type Work;

    /// Works out what the step will really do, now that everything it depends on has run.
    async fn prepare(&self, step: &Step, upstream: Upstream) -> Result<Prepared<Self::Work>>;

    /// Whether a run that is killed can leave the step's work in the state, although the step has not ended.
    fn saves_before_it_ends(&self, _step: &Step) -> bool {
        true
    }

    /// Makes the change, and stages its result in `session`.
    async fn run(&self, step: &Step, work: Self::Work, session: &Session<'_>) -> Result<Done>;
}

/// What a step that succeeded has done.
#[derive(Clone, Debug, Default)]
pub struct Done {
    /// `None` when there turned out to be nothing to do.
    pub action: Option<Action>,
    pub notes: Vec<String>,
    /// For a Workspace: what was done to its resources.
    pub resources: Addresses,
    /// The request was sent, and a field that the manifest leaves out is still drifted.
    pub drift_stays: bool,
}

impl Done {
    pub fn by(action: Action) -> Self {
        Self { action: Some(action), ..Self::default() }
    }
}
