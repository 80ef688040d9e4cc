//! What the commit status `countersign/approval` says about a pull request's plan.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::request::{ApprovalRequest, approvable, merged_earlier};
use super::review::Reviews;
use super::rules::{JudgedPlan, Rules};
use crate::base::text::first_few;
use crate::forge::CheckState;
use crate::model::change::Change;
use crate::model::ids::{DEFAULT_PROJECT, NodeName};
use crate::model::plan::Plan;
use crate::model::rules::Need;

const NOT_NEEDED: &str = "No approval is needed";

/// The name of the status, by which branch protection requires it.
pub fn context(project: &str) -> String {
    match project {
        DEFAULT_PROJECT => "countersign/approval".into(),
        project => format!("countersign/{project}/approval"),
    }
}

/// Which commit gets the status.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Position {
    PullRequest,
    /// In a merge queue, where the commit includes the pull requests ahead of this one too.
    MergeQueue,
}

pub struct Status {
    pub state: CheckState,
    pub description: String,
}

/// The gated changes that this pull request's reviews have to approve. `Err` is the final status,
/// when reviews cannot change it. Changes that earlier merges left held are not included, so that
/// they never block an urgent fix.
pub fn awaiting_review<'p>(
    JudgedPlan { plan, record, .. }: &'p JudgedPlan,
    request: &ApprovalRequest,
    position: Position,
) -> Result<Vec<&'p Change>, Status> {
    let earlier = merged_earlier(record);
    let own_rows = || request.rows.iter().filter(|row| !row.carried_over);
    let is_own = |change: &&Change| {
        let is_new = change.fingerprint.as_ref().is_none_or(|own| !earlier.contains(own));
        is_new
            && (position == Position::PullRequest
                || request.set_id.is_some()
                || own_rows().any(|row| row.name == change.name))
    };
    let own: Vec<&Change> = approvable(plan).into_iter().filter(is_own).collect();
    if own.is_empty() {
        return Err(nothing_to_approve(plan));
    }
    let asked: HashSet<_> = own_rows().map(|row| Some(&row.fingerprint)).collect();
    match own.iter().find(|change| !asked.contains(&change.fingerprint.as_ref())) {
        Some(_) if plan.is_behind => Err(Status {
            state: CheckState::Failure,
            description:
                "The plan is behind the last apply; run it again, or merge the target branch".into(),
        }),
        Some(moved) if request.set_id.is_none() => Err(Status {
            state: CheckState::Failure,
            description: format!("PlanChangedSinceApproval: {}", moved.name),
        }),
        _ => Ok(own),
    }
}

pub fn nothing_to_approve(plan: &Plan) -> Status {
    let description = if plan.gated().any(Change::is_open_ended) || !plan.not_planned.is_empty() {
        "Nothing to approve yet; what is planned after the merge may need it"
    } else {
        NOT_NEEDED
    };
    Status { state: CheckState::Success, description: description.into() }
}

/// The status for `changes`, from [`awaiting_review`].
pub fn of_reviews(
    rules: &Rules,
    changes: &[&Change],
    reviews: &Reviews,
    position: Position,
) -> Status {
    let needs = |why: String| {
        let state = match position {
            Position::PullRequest => CheckState::Pending,
            // A queue does not wait for a review.
            Position::MergeQueue => CheckState::Failure,
        };
        Status { state, description: format!("Needs approval: {why}") }
    };
    let (mut approvers, mut first, mut awaited) = (BTreeSet::new(), None, Awaited::new());
    for change in changes {
        let requirement = rules.requirement_for(change);
        let tally = match reviews.tally(&requirement) {
            Ok(tally) => tally,
            Err(why) => return needs(why),
        };
        let Err(shortfall) = requirement.check(&tally.approvers, &reviews.teams) else {
            approvers.extend(tally.approvers);
            continue;
        };
        if let Some(why) = shortfall.unreadable {
            return needs(why);
        }
        for Need { require, source, .. } in &shortfall.groups {
            let key = (require.from.name.clone(), require.count, source.clone());
            awaited.entry(key).or_default().push(&change.name);
        }
        first.get_or_insert((tally, shortfall));
    }
    match first {
        Some((tally, shortfall)) if awaited.is_empty() => needs(tally.why_not(&shortfall)),
        Some((tally, _)) => needs(tally.explain(&in_words(&awaited))),
        None => Status {
            state: CheckState::Success,
            description: format!("Approved by {}", Vec::from_iter(approvers).join(", ")),
        },
    }
}

/// The changes that wait for each group, count and rule.
type Awaited<'a> = BTreeMap<(String, u64, String), Vec<&'a NodeName>>;

/// Says who is still needed, with as much detail as a status has room for.
fn in_words(awaited: &Awaited<'_>) -> String {
    const ROOM: usize = 120;
    let with_detail = |level: usize| {
        let items = awaited.iter().map(|((group, count, source), names)| {
            let parts = [
                format!("{count} from {group}"),
                format!(" for {}", first_few(names, 1)),
                format!(", by {source}"),
            ];
            parts[..level].concat().replace('`', "")
        });
        Vec::from_iter(items).join("; ")
    };
    [3, 2]
        .map(with_detail)
        .into_iter()
        .find(|text| text.len() <= ROOM)
        .unwrap_or_else(|| with_detail(1))
}

/// The status if any of `plans` has a denial.
pub fn of_denials<'p>(plans: impl IntoIterator<Item = &'p Plan>) -> Option<Status> {
    let denial =
        plans.into_iter().flat_map(|plan| &plan.failures).find(|failure| failure.is_denial)?;
    let message = denial.problems.first().map_or(&denial.message, |problem| &problem.message);
    let first_line = message.lines().next().unwrap_or_default().trim_end_matches(':');
    Some(Status {
        state: CheckState::Failure,
        description: format!("Denied: {}", first_line.replace('`', "")),
    })
}

/// The one status for all environments: the worst of theirs, with the environment that has it.
pub fn of_all(statuses: Vec<(Option<&str>, Status)>) -> Status {
    let rank = |(_, status): &(_, Status)| {
        (
            status.state != CheckState::Failure,
            status.state == CheckState::Success,
            status.description == NOT_NEEDED,
        )
    };
    let is_shared = statuses.windows(2).all(|pair| pair[0].1.description == pair[1].1.description);
    match statuses.into_iter().min_by_key(rank) {
        Some((Some(name), Status { state, description }))
            if state != CheckState::Success && !is_shared =>
        {
            Status { state, description: format!("{description} (in {name})") }
        }
        Some((_, status)) => status,
        None => Status { state: CheckState::Success, description: NOT_NEEDED.into() },
    }
}
