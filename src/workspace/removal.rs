//! Plans and carries out the removal of a Workspace whose manifest is gone.

use serde_json::json;

use super::Workspaces;
use super::run::inputs::RunInputs;
use super::run::work_dir::TofuRun;
use super::saver::StateSaver;
use super::step::WorkspaceRemoval;
use super::stored::parts::{Destruction, Inputs, SealedWorkspace, WorkspaceIndex};
use crate::base::error::{Error, Result};
use crate::base::redact::Redactor;
use crate::input::manifest::workspace::DeletionPolicy;
use crate::model::change::{Action, Change, ChangeKind};
use crate::model::diff::{ResourceAction, ResourceChange};
use crate::model::report::{Done, Stop};
use crate::state::{Part, Session};

impl Workspaces<'_> {
    /// From state alone, so that it needs neither the module nor a credential.
    pub fn plan_removal(&self, name: &str) -> Result<WorkspaceRemoval> {
        let index = WorkspaceIndex::read(self.context.contents, name)?.unwrap_or_default();
        let sealed = SealedWorkspace::read(self.context.contents, name, self.context.keys)?;
        let resources = sealed.resources();
        let destroys = index.deletion_policy == DeletionPolicy::Destroy;
        let mut redactor = Redactor::default();
        sealed.inputs.iter().for_each(|inputs| inputs.add_secrets_to(&mut redactor));
        let action = if destroys { ResourceAction::Delete } else { ResourceAction::Forget };
        let shown = |(address, _): &(String, _)| ResourceChange {
            address: redactor.clean(address),
            action,
            note: None,
            diff: Vec::new(),
        };
        let note =
            "`deletionPolicy` is Orphan: its state is dropped, and its resources stay as they are";
        let meaning = json!({"removal": index.deletion_policy, "resources": resources, "inputs": sealed.inputs.as_ref().map(Inputs::meaning)});
        // What is left after a destroy that failed partway is still that destroy.
        let begun = sealed.destruction.as_ref().filter(|begun| {
            destroys && resources.iter().all(|left| begun.resources.contains(left))
        });
        let change = Change {
            name: name.to_owned(),
            kind: ChangeKind::Workspace,
            action: if destroys { Action::Delete } else { Action::Forget },
            what: "Workspace".into(),
            target: index.module.unwrap_or_default(),
            fingerprint: Some(begun.map_or_else(
                || self.fingerprint(name, &meaning),
                |begun| Ok(begun.fingerprint.clone()),
            )?),
            destructive: !resources.is_empty(),
            resources: resources.iter().map(shown).collect(),
            notes: (!destroys).then(|| note.into()).into_iter().chain(sealed.warning()).collect(),
            ..Change::default()
        };
        let has_imports = sealed.inputs.is_some_and(|inputs| {
            !inputs.imports.is_empty() && !inputs.spec.allow_destroy_imported
        });
        let failure = (destroys && has_imports && !resources.is_empty()).then(|| {
            Error::new(
                format!("`{name}` has `imports`, so it is not destroyed: that would destroy resources that it only adopted"),
                "put its manifest back with `allowDestroyImported: true` or `deletionPolicy: Orphan`, apply that, then remove it",
            )
        });
        Ok(WorkspaceRemoval { name: name.to_owned(), change, failure })
    }
}

impl Workspaces<'_> {
    pub async fn remove(
        &self,
        step: &WorkspaceRemoval,
        session: &Session<'_>,
    ) -> Result<Done, Stop> {
        let (name, contents) = (step.name.as_str(), self.context.contents);
        let index = WorkspaceIndex::read(contents, name)?.unwrap_or_default();
        let sealed = SealedWorkspace::read(contents, name, self.context.keys)?;
        let notes = sealed.warning().into_iter().collect();
        if step.change.action == Action::Delete && !step.change.resources.is_empty() {
            let destruction = step
                .change
                .fingerprint
                .clone()
                .map(|fingerprint| Destruction { fingerprint, resources: sealed.resources() });
            let begun = SealedWorkspace { complete: false, destruction, ..sealed.clone() };
            let saver = StateSaver::new(name, session, index.clone(), begun);
            let mut material = RunInputs { destroy: true, ..self.as_applied(name, sealed).await? };
            material.inputs.imports.clear();
            let mut run = Box::pin(TofuRun::plan(self, material, false))
                .await
                .map_err(|failure| failure.error)?;
            if run.has_changes {
                run.apply(self, &saver).await?;
            }
        }
        self.withdraw_outputs(&index).await?;
        for part in [Part::Index, Part::Sealed, Part::Module, Part::Credentials] {
            session.stage(name, part, None);
        }
        Ok(Done { notes, ..Done::by(step.change.action) })
    }
}
