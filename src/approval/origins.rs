//! Which merged pull requests a change has come from, even if it is applied many runs after the merge. This
//! is for the audit trail and for the issue about a failed apply. It approves nothing.

use std::collections::HashSet;

use super::gate::Gate;
use crate::model::ids::{Fingerprint, NodeName};
use crate::state::format::journal::{MergedPull, OpenMerge};
use crate::state::format::record::ProjectRecord;

/// How many merges with unapplied changes are remembered.
const REMEMBERED: usize = 50;

/// The pull requests that the run's changes can come from.
pub fn candidates(gate: &Gate<'_>) -> Vec<MergedPull> {
    let open = gate.judged.record.open_merges.iter().map(|merge| &merge.pull);
    let is_new = |pull: &&MergedPull| open.clone().all(|own| own.number != pull.number);
    open.clone().chain(gate.approvals.merged.iter().filter(is_new)).cloned().collect()
}

/// The pull requests that may have brought the edit of `name` that has `fingerprint`, oldest first.
pub fn of(gate: &Gate<'_>, name: &NodeName, fingerprint: Option<&Fingerprint>) -> Vec<u64> {
    let (open, merged) = (&gate.judged.record.open_merges, &gate.approvals.merged);
    let earlier = open.iter().filter(|merge| merge.waiting.contains_key(name));
    let is_as_before = earlier.clone().any(|merge| {
        gate.judged.plan.failed_earlier.contains(name)
            || (fingerprint.is_some() && merge.waiting[name].as_ref() == fingerprint)
    });
    // With many jobs, only the first one of a commit reads its pull request.
    let of_other_jobs = open.iter().filter(|merge| merge.is_seen_in_part && merged.is_empty());
    let mut numbers = Vec::from_iter(earlier.map(|merge| merge.pull.number));
    if !is_as_before {
        numbers
            .extend(of_other_jobs.map(|merge| &merge.pull).chain(merged).map(|pull| pull.number));
    }
    numbers.sort_unstable();
    numbers.dedup();
    numbers
}

/// How a run has left one node.
pub enum Left<'a> {
    /// The node is as its manifest says.
    Applied,
    Waiting(Option<&'a Fingerprint>),
}

/// Remembers the merges whose changes the run has left unapplied.
pub fn after_run(record: &mut ProjectRecord, gate: &Gate<'_>, nodes: &[(&NodeName, Left<'_>)]) {
    let (is_whole, merged) = (gate.judged.plan.coverage.is_whole(), &gate.approvals.merged);
    let known =
        |merge: &OpenMerge| gate.judged.record.open_merges.iter().any(|own| own.pull == merge.pull);
    let seen: HashSet<&NodeName> = nodes.iter().map(|(name, _)| *name).collect();
    let open = &mut record.open_merges;
    for merge in open.iter_mut().filter(|merge| known(merge)) {
        merge.is_seen_in_part &= !is_whole && merged.is_empty();
        merge.waiting.retain(|name, _| !is_whole || seen.contains(name));
    }
    for pull in merged {
        if open.iter().all(|merge| merge.pull.number != pull.number) {
            open.push(OpenMerge {
                pull: pull.clone(),
                waiting: Default::default(),
                is_seen_in_part: !is_whole,
            });
        }
    }
    for (name, left) in nodes {
        match left {
            Left::Applied => {
                for merge in open
                    .iter_mut()
                    .filter(|merge| merge.waiting.contains_key(*name) && known(merge))
                {
                    merge.waiting.remove(*name);
                }
            }
            Left::Waiting(own) => {
                let numbers = of(gate, name, *own);
                for merge in open.iter_mut().filter(|merge| numbers.contains(&merge.pull.number)) {
                    merge.waiting.insert((*name).clone(), own.cloned());
                }
            }
        }
    }
    open.retain(|merge| merge.is_seen_in_part || !merge.waiting.is_empty());
    open.drain(..open.len().saturating_sub(REMEMBERED));
}
