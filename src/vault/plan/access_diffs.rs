//! Attaches an access diff to each change that alters who may do what.

use super::step::VaultPlan;
use crate::model::access::Access;
use crate::model::change::Action;
use crate::vault::access::declared::Declared;
use crate::vault::stored::index::VaultIndex;

/// Sets `access` on each change to a policy, or to the policies of a role, group or entity.
pub(super) fn explain(plan: &mut VaultPlan, index: &VaultIndex) {
    if plan.removals.is_empty() && !plan.writes.values().any(|step| step.sends()) {
        return;
    }
    let declared =
        Declared::of(plan.writes.iter().map(|(name, step)| (name.as_str(), &step.entry)));
    let applied = |key: &String| index.resources.get(key).filter(|entry| entry.is_confirmed());
    let of_writes = plan.writes.values().map(|step| {
        if !step.sends() {
            return None;
        }
        declared.access(step.continues.as_ref().and_then(applied), Some(&step.entry))
    });
    let of_removals = plan.removals.iter().map(|step| {
        if step.change.action != Action::Delete {
            return None;
        }
        declared.access(applied(&step.key), None)
    });
    let diffs: Vec<Option<Access>> = of_writes.chain(of_removals).collect();
    let changes = plan
        .writes
        .values_mut()
        .map(|step| step.change.as_mut())
        .chain(plan.removals.iter_mut().map(|step| Some(&mut step.change)));
    for (change, access) in changes.zip(diffs) {
        if let Some(change) = change {
            change.access = access;
        }
    }
}
