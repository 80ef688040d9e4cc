//! Plans and carries out the removal of a Workspace whose manifest is gone.

use super::as_applied::as_applied;
use super::context::WorkspaceContext;
use super::diff::masked_plan;
use super::fingerprint::fingerprinted_removal;
use super::outputs::withdraw_outputs;
use super::run::inputs::{Goal, RunInputs};
use super::run::work_dir::{OnFailure, TofuRun};
use super::saver::StateSaver;
use super::step::WorkspaceRemoval;
use super::stored::parts::{Destruction, Inputs, SealedWorkspace, WORKSPACE_PARTS, WorkspaceIndex};
use crate::base::error::Result;
use crate::base::redact::Redactor;
use crate::model::change::{Action, Change, ChangeKind, Doubt, Loss};
use crate::model::diff::{Field, ResourceAction, ResourceChange};
use crate::model::ids::NodeName;
use crate::model::settings::DeletionPolicy;
use crate::state::Session;
use crate::unit::{Done, NodeStep, Prepared, StepRunner, Upstream};

/// Plans the removal from the state alone, so neither the module nor a credential is needed.
pub fn plan_removal(context: &WorkspaceContext<'_>, name: &NodeName) -> Result<WorkspaceRemoval> {
    let index = WorkspaceIndex::read(context.contents, name)?.unwrap_or_default();
    let sealed = SealedWorkspace::read(context.contents, name, context.keys)?;
    let resources = sealed.resources();
    let (action, on_resources, note) = match index.deletion_policy {
        DeletionPolicy::Destroy => {
            let note = context.tools.tofu.identity().map(|binary| format!("runs with `{binary}`"));
            (Action::Delete, ResourceAction::Delete, note)
        }
        DeletionPolicy::Orphan => {
            let note = "`deletionPolicy` is Orphan: its state is dropped, and its resources stay \
                        as they are";
            (Action::Forget, ResourceAction::Forget, Some(note.to_owned()))
        }
    };
    let protects_imports = sealed
        .inputs
        .as_ref()
        .is_some_and(|inputs| !inputs.imports.is_empty() && !inputs.spec.allow_destroy_imported);
    let loss = match action {
        _ if resources.is_empty() => Loss::Nothing,
        Action::Delete if protects_imports => Loss::ImportedResources,
        _ => Loss::Data,
    };
    let mut redactor = Redactor::default();
    if let Some(inputs) = &sealed.inputs {
        inputs.add_secrets_to(&mut redactor);
    }
    let shown = |(address, _): &(String, _)| ResourceChange {
        address: redactor.clean(address),
        action: on_resources,
        note: None,
        diff: Vec::new(),
    };
    let used = sealed.inputs.iter().filter(|_| action == Action::Delete);
    let references = used.flat_map(Inputs::references);
    let change = Change {
        name: name.clone(),
        kind: ChangeKind::Workspace,
        action,
        what: "Workspace".into(),
        target: index.module.unwrap_or_default(),
        loss,
        // The state is the only record of the resources that a killed apply may have left behind.
        doubt: (!sealed.unconfirmed.is_empty()).then_some(Doubt::Killed { once_settled: None }),
        diff: references.map(|(name, shown)| Field::new(name, Some(shown), None)).collect(),
        resources: resources.iter().map(shown).collect(),
        notes: note.into_iter().chain(sealed.warning()).collect(),
        ..Change::default()
    };
    let mut change = fingerprinted_removal(context, change, index.deletion_policy, &sealed)?;
    if context.needs_facts && !change.resources.is_empty() {
        change.facts = masked_plan::facts(&change, &masked_plan::of_removal(&change));
    }
    Ok(WorkspaceRemoval { name: name.clone(), change: Some(change) })
}

impl StepRunner<WorkspaceRemoval> for WorkspaceContext<'_> {
    /// The plan that destroys the resources, if there are any to destroy.
    type Work = Option<Box<TofuRun>>;

    async fn prepare(&self, step: &WorkspaceRemoval, _: Upstream) -> Result<Prepared<Self::Work>> {
        let (mut changes, mut work) = (Vec::from_iter(step.change.clone()), None);
        if let Some(change) = changes
            .first_mut()
            .filter(|own| own.action == Action::Delete && !own.resources.is_empty())
        {
            let run = work.insert(Box::new(plan_destruction(self, &step.name).await?));
            // Only now can a check see the attributes of what is destroyed.
            if let Some(plan) = run.masked_plan.take() {
                (change.facts, change.checks) = (masked_plan::facts(change, &plan), Vec::new());
            }
        }
        Ok(Prepared { changes, work })
    }

    async fn run(
        &self,
        step: &WorkspaceRemoval,
        work: Self::Work,
        session: &Session<'_>,
    ) -> Result<Done> {
        let Some(change) = &step.change else { return Ok(Done::default()) };
        let index = WorkspaceIndex::read(self.contents, &step.name)?.unwrap_or_default();
        let sealed = SealedWorkspace::read(self.contents, &step.name, self.keys)?;
        let notes = sealed.warning().into_iter().collect();
        if let Some(run) = work {
            destroy(self, change, run, index.clone(), sealed, session).await?;
        }
        withdraw_outputs(self, &index).await?;
        for part in WORKSPACE_PARTS {
            session.stage(&step.unit(), part, None);
        }
        Ok(Done { notes, resources: change.addresses(), ..Done::by(change.action) })
    }
}

/// Plans to destroy the Workspace's resources, using the module, inputs and credentials of the last apply.
async fn plan_destruction(context: &WorkspaceContext<'_>, name: &NodeName) -> Result<TofuRun> {
    let sealed = SealedWorkspace::read(context.contents, name, context.keys)?;
    let mut made_from =
        RunInputs { goal: Goal::Destroy, ..as_applied(context, name, sealed).await? };
    made_from.inputs.imports.clear();
    Box::pin(TofuRun::plan(context, made_from, OnFailure::Report))
        .await
        .map_err(|failure| failure.error)
}

async fn destroy(
    context: &WorkspaceContext<'_>,
    change: &Change,
    mut run: Box<TofuRun>,
    index: WorkspaceIndex,
    sealed: SealedWorkspace,
    session: &Session<'_>,
) -> Result<()> {
    let destruction = change.fingerprint.clone().map(|fingerprint| Destruction {
        fingerprint,
        resources: sealed.resources(),
        binary: context.tools.tofu.identity().map(str::to_owned),
    });
    let begun = SealedWorkspace { complete: false, destruction, ..sealed };
    let saver = StateSaver::new(&change.name, session, index, begun);
    if run.has_changes {
        run.apply(context, &saver).await?;
    }
    Ok(())
}
