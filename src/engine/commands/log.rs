//! `state log --name`: one resource's or Workspace's history, from the audit records of the signed writes.

use std::collections::{BTreeSet, HashSet};

use jiff::Timestamp;
use serde::Serialize;

use super::history::{History, Moment, index_digest};
use super::state::Opened;
use crate::base::error::{Error, Result, suggest};
use crate::model::change::Cause;
use crate::model::diff::{Field, ResourceChange};
use crate::model::drift::Drift;
use crate::model::ids::{CommitId, NodeName, PlanId, UnitId};
use crate::state::format::head::Head;
use crate::state::format::journal::{LoggedChange, LoggedOutcome, LoggedReview, MergedPull};
use crate::state::{Audit, Part};
use crate::vault::{VaultIndex, applied_diff};

/// One thing that has happened to the named node. These fields are the public JSON.
#[derive(Serialize)]
pub struct Event {
    pub serial: u64,
    pub time: Timestamp,
    pub operation: String,
    pub actor: String,
    pub commit: Option<CommitId>,
    pub run_url: Option<String>,
    pub plan_id: Option<PlanId>,
    pub reason: Option<String>,
    /// Empty for a pause of the whole project.
    pub name: NodeName,
    pub previous_name: Option<NodeName>,
    pub action: String,
    pub outcome: LoggedOutcome,
    /// `None` for a command such as `pause`.
    pub cause: Option<Cause>,
    pub diff: Vec<Field>,
    pub resources: Vec<ResourceChange>,
    pub overwrote: Option<Drift>,
    /// Whether the record has no values.
    pub shortened: bool,
    pub pull_requests: Vec<u64>,
    /// The author and the time of the merge of each of `pull_requests`, where they are known.
    pub merges: Vec<MergedPull>,
    /// The reviews of all `merges`.
    pub reviews: Vec<LoggedReview>,
    /// Whose approval a gated change ran on.
    pub approvers: Vec<String>,
    pub approvals: Vec<Approval>,
    pub r#override: bool,
}

#[derive(Serialize)]
pub struct Approval {
    pub user: String,
    pub time: Option<Timestamp>,
}

/// The events of `name` since `since`, newest first, with those under its earlier names.
pub async fn events(opened: &Opened<'_>, name: &str, since: Option<Moment>) -> Result<Vec<Event>> {
    let history = History::of(opened).await?;
    let index = VaultIndex::read(&opened.state.contents)?;
    let wanted = index.name_at(name.trim()).unwrap_or(name.trim());
    let (mut name, mut events, mut ended_runs) = (wanted.to_owned(), Vec::new(), HashSet::new());
    let mut is_known = index.resources.contains_key(wanted)
        || opened.state.contents.units().contains(&UnitId::workspace(&NodeName::new(wanted)));
    let files: HashSet<&String> = history.heads.iter().flat_map(|head| head.files.keys()).collect();
    for (position, head) in history.heads.iter().enumerate() {
        let is_wanted = since.is_none_or(|since| since.has_begun_by(head));
        if is_wanted && head.format_version == 1 {
            let last = history.end_of_run(position);
            if let Some(change) = of_format_1(&history, position, &name).await? {
                is_known = true;
                // A run saves a Workspace several times, and the first save tells whether it was new.
                if !ended_runs.insert(run_of(last)) {
                    events.pop_if(|later: &mut Event| later.serial == last.serial);
                }
                events.push(Event::of(last, change));
            }
        }
        for change in head.audit.changes.iter().rev() {
            let is_own = *change.name == *name || change.previous_name.as_deref() == Some(&name);
            if name == UnitId::VAULT_NAME
                && is_wanted
                && change.outcome != LoggedOutcome::Started
                && !files.contains(&Part::Status.path(&UnitId::workspace(&change.name)))
            {
                events.push(Event::of(head, change.clone()));
                continue;
            }
            let is_in_vault =
                *change.name == *UnitId::VAULT_NAME && index.resources.contains_key(wanted);
            if !(is_own || is_in_vault || change.name.is_empty()) {
                continue;
            }
            is_known |= is_own;
            // The start of a change is of interest only if the run was killed before its end.
            let has_ended =
                change.outcome == LoggedOutcome::Started && ended_runs.remove(&run_of(head));
            if is_own && change.outcome != LoggedOutcome::Started {
                ended_runs.insert(run_of(head));
            }
            if is_wanted && !has_ended {
                events.push(Event::of(head, change.clone()));
            }
            if let Some(previous) = change
                .previous_name
                .as_ref()
                .filter(|_| is_own && change.outcome == LoggedOutcome::Applied)
            {
                name = previous.to_string();
            }
        }
    }
    if !is_known && wanted != UnitId::VAULT_NAME {
        let logged = history
            .heads
            .iter()
            .flat_map(|head| &head.audit.changes)
            .map(|change| change.name.as_str());
        let names: BTreeSet<&str> =
            logged.chain(index.resources.keys().map(String::as_str)).collect();
        return Err(Error::new(
            format!("the history has no resource or Workspace `{wanted}`"),
            suggest(wanted, names, "give the name that plans show"),
        ));
    }
    Ok(events)
}

/// Tells the writes of one run from those of the runs around it.
fn run_of(head: &Head) -> String {
    let Audit { plan_id, run_url, commit, .. } = &head.audit;
    format!("{plan_id:?} {run_url:?} {commit:?}")
}

/// Countersign 0.1 recorded no changes, so they are worked out from the files of the write at `position` and of the
/// one before it. Its pull requests and approvers are those of the whole apply.
async fn of_format_1(
    history: &History<'_>,
    position: usize,
    name: &str,
) -> Result<Option<LoggedChange>> {
    let (head, Some(before)) = (&history.heads[position], history.heads.get(position + 1)) else {
        return Ok(None);
    };
    let action = |existed: bool, exists: bool| match (existed, exists) {
        (false, _) => "create",
        (true, true) => "update",
        (true, false) => "delete",
    };
    let path = Part::Sealed.path(&UnitId::workspace(&NodeName::new(name)));
    let [old, new] = [before, head].map(|head| head.files.get(&path));
    let mut change = None;
    if old != new && head.audit.plan_id.is_some() {
        change = Some(LoggedChange {
            is_shortened: true,
            ..LoggedChange::by_command(action(old.is_some(), new.is_some()), name)
        });
    } else if index_digest(before) != index_digest(head)
        && let Some(old) = history.index(position + 1).await?
        && let Some(new) = history.index(position).await?
    {
        let [old, new] = [&old, &new]
            .map(|index| index.resources.get(name).filter(|entry| entry.is_confirmed()));
        let diff = applied_diff(old, new, &head.lineage);
        if !diff.is_empty() || old.is_some() != new.is_some() {
            change = Some(LoggedChange {
                diff,
                ..LoggedChange::by_command(action(old.is_some(), new.is_some()), name)
            });
        }
    }
    let audit = &history.end_of_run(position).audit;
    let approvers = audit.approvers.iter().map(|user| (user.clone(), None)).collect();
    Ok(change.map(|change| LoggedChange {
        pull_requests: audit.pull_requests.clone(),
        approvers,
        r#override: audit.r#override,
        ..change
    }))
}

impl Event {
    fn of(head: &Head, change: LoggedChange) -> Self {
        let Audit {
            operation,
            actor,
            run_url,
            commit,
            plan_id,
            reason,
            mut merges,
            r#override,
            ..
        } = head.audit.clone();
        merges.retain(|pull| change.pull_requests.contains(&pull.number));
        let reviews =
            Vec::from_iter(merges.iter().flat_map(|pull| pull.reviews.iter().flatten()).cloned());
        let approval = |(user, commanded_at): (&String, &Option<Timestamp>)| {
            let reviewed_at = reviews
                .iter()
                .filter(|review| review.user == *user)
                .map(|review| review.time)
                .max();
            let time =
                if change.r#override { Some(head.time) } else { commanded_at.or(reviewed_at) };
            Approval { user: user.clone(), time }
        };
        Self {
            approvals: change.approvers.iter().map(approval).collect(),
            approvers: change.approvers.into_keys().collect(),
            r#override: change.r#override || (r#override && plan_id.is_none()),
            serial: head.serial,
            time: head.time,
            name: change.name,
            previous_name: change.previous_name,
            action: change.action,
            outcome: change.outcome,
            cause: Some(change.cause).filter(|cause| plan_id.is_some() || !cause.is_edit()),
            diff: change.diff,
            resources: change.resources,
            overwrote: change.overwrote,
            shortened: change.is_shortened,
            pull_requests: change.pull_requests,
            operation,
            actor,
            commit,
            run_url,
            plan_id,
            reason,
            merges,
            reviews,
        }
    }
}
