//! Brings drift in Vault into a plan, so that a repair meets the same gate as any other change.
//! A Workspace needs nothing here: its ordinary `tofu plan` undoes its drift.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::context::RunContext;
use super::step::{Step, Task};
use crate::base::error::{Error, Result};
use crate::model::ids::NodeId;
use crate::vault::{self, DriftFindings, VaultIndex};

/// Checks the Vault resources in `repairs` for drift again, and plans a repair for each one that is
/// still drifted. Vault is contacted only if one of those resources is among `steps`.
pub async fn add(
    context: &RunContext<'_>,
    steps: &mut [Step],
    repairs: &BTreeSet<NodeId>,
    index: &VaultIndex,
) -> Result<()> {
    if repairs.is_empty() {
        return Ok(());
    }
    let declared = steps.iter().filter(|step| !step.is_removal() && repairs.contains(&step.node()));
    let (mut workspaces, mut resources) = (BTreeSet::new(), BTreeSet::new());
    for step in declared {
        if step.is_workspace() {
            workspaces.insert(step.name().clone());
        } else {
            resources.insert(step.name().clone());
        }
    }
    let findings = if resources.is_empty() {
        DriftFindings::default()
    } else {
        context.check_vault_drift(|name| resources.contains(name)).await?
    };
    let is_repaired = |name: &str| {
        workspaces.contains(name)
            || findings.found.get(name).is_some_and(|found| found.drift.next_step.is_none())
    };
    let affected = context.loaded.fed_by(is_repaired);
    for step in steps {
        let Task::Write(write) = &mut step.task else { continue };
        write.follows_repair = affected.contains(write.name.as_str());
        // Fail the step if its resource cannot be read. A failed step keeps its held change and
        // its grant, so that a later run can still do the repair.
        if let Some(why) = findings.unchecked.get(write.name.as_str())
            && write.change.is_none()
        {
            write.failure.get_or_insert_with(|| {
                Error::new(
                    format!("its drift could not be checked again: {why}"),
                    "let the token read it",
                )
            });
        }
        if let Some(found) = findings.found.get(write.name.as_str()) {
            // The digest is keyed, because the value that was found may be a weak secret.
            let key = context.keys.plan_key()?;
            let project = &context.project.config.name;
            let digest = |meaning: &Value| {
                key.digest(json!({"project": project, "vault": meaning}).to_string().as_bytes())
            };
            vault::plan_repair(write, found, index, digest);
        }
    }
    Ok(())
}
