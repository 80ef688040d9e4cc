//! What the commits since the last apply mean for approval: who their authors are, and which grants
//! the reviews of their pull requests give.

use std::collections::{BTreeSet, HashMap};

use super::approvals::Approvals;
use super::quorum::Requirement;
use super::request::ApprovalRequest;
use super::review::Reviews;
use super::rules::JudgedPlan;
use crate::forge::PullRequest;
use crate::model::ids::{CommitId, Fingerprint};
use crate::model::plan::{Coverage, Plan};
use crate::state::format::record::{Grant, ProjectRecord, UNKNOWN_AUTHOR};

/// A commit of the default branch, with the pull request whose merge ended in it.
pub struct Merge {
    pub commit: CommitId,
    pub pull: Option<PullRequest>,
}

/// The commit that a run applies, and who pushed it if the push is what started the run.
pub struct Push {
    pub commit: Option<CommitId>,
    pub by: Option<String>,
}

/// A merged pull request's approval request, with its reviews.
pub struct ReviewedRequest {
    pub request: ApprovalRequest,
    pub reviews: Reviews,
}

/// Whether this run, or a later one that trusts its record, can need a grant. If not, the reviews
/// need not be fetched.
pub fn may_need_grants(plan: &Plan) -> bool {
    plan.gated().next().is_some()
        || !plan.failures.is_empty()
        || matches!(plan.coverage, Coverage::Targets(_))
}

/// The approvals of a run that could not read the forge: no grants. No pull request is marked as
/// read, so the next run looks at them again.
pub fn unreadable(record: &ProjectRecord, push: &Push, why: String) -> Approvals {
    let mut approvals = Approvals { refusal: Some(why), ..Approvals::none(record) };
    attribute_to_pusher(&mut approvals, record, push);
    approvals
}

/// Until the forge names a pull request for the commit, its author is whoever pushed it.
fn attribute_to_pusher(approvals: &mut Approvals, record: &ProjectRecord, push: &Push) {
    approvals.unattributed.clone_from(&push.commit);
    if let Some(user) = &push.by {
        approvals.authors.push(user.clone());
    } else if push.commit != record.applied_commit && push.commit != record.waited_push {
        approvals.authors.push(UNKNOWN_AUTHOR.into());
    }
}

/// Notes the authors of `merges`, which come newest first. Returns the pull requests that no run
/// has read yet, oldest first. `before` is the commit that precedes the oldest of `merges`.
pub fn attribute<'m>(
    approvals: &mut Approvals,
    record: &ProjectRecord,
    push: &Push,
    merges: &'m [Merge],
    before: Option<&CommitId>,
) -> Vec<&'m PullRequest> {
    let is_direct_push = merges.first().is_some_and(|merge| merge.pull.is_none());
    if is_direct_push {
        approvals.refusal = Some("it was pushed directly, without a pull request".into());
        attribute_to_pusher(approvals, record, push);
    }
    // The forge may not know of a merge yet, so the next run looks at a direct push again.
    let last_read = merges.get(usize::from(is_direct_push)).map(|merge| &merge.commit);
    approvals.reviewed_commit = last_read.or(before).cloned();

    let mut unread: Vec<(&CommitId, &PullRequest)> = merges
        .iter()
        .filter_map(|merge| Some((&merge.commit, merge.pull.as_ref()?)))
        .filter(|(_, pull)| !record.read_pull_requests.contains(&pull.number))
        .collect();
    // A fast-forward merge puts each of a pull request's commits on the branch.
    unread.dedup_by_key(|(_, pull)| pull.number);
    approvals.pull_requests = unread.iter().map(|(_, pull)| pull.number).collect();
    approvals.authors.extend(unread.iter().map(|(_, pull)| pull.author.clone()));
    // An earlier run may have held a change before the forge could name its pull request.
    for held in &mut approvals.held {
        if let Some(at) =
            unread.iter().position(|(commit, _)| held.unattributed.as_ref() == Some(*commit))
        {
            held.authors = unread[at..].iter().map(|(_, pull)| pull.author.clone()).collect();
            (held.pull_request, held.unattributed) = (Some(unread[at].1.number), None);
        }
    }
    unread.into_iter().rev().map(|(_, pull)| pull).collect()
}

/// Turns reviews into grants, and notes why the other changes have none. `pulls` come oldest first,
/// each by its number, with `None` where it has no approval request.
pub fn grant_reviewed(
    approvals: &mut Approvals,
    judged: &JudgedPlan,
    pulls: &[(u64, Option<ReviewedRequest>)],
) {
    let plan = &judged.plan;
    let requirements = judged.requirements();
    let held: HashMap<_, _> = approvals.held.iter().map(|held| (&held.fingerprint, held)).collect();
    // When a run was skipped, a later pull request lists an earlier one's change as its own. The
    // author of the earlier one must not approve it there.
    let mut first_askers: HashMap<Fingerprint, (u64, &String)> = HashMap::new();
    let planned: HashMap<_, _> = plan
        .changes
        .iter()
        .filter_map(|change| Some((change.fingerprint.as_ref()?, change)))
        .collect();
    // No run has planned what these users pushed directly, so any of the changes may be theirs.
    let unplanned = judged.record.deferred.iter();
    let pushers: Vec<&String> = unplanned
        .filter(|deferred| deferred.name.is_none() && deferred.pull_request.is_none())
        .flat_map(|deferred| &deferred.authors)
        .collect();
    for (number, reviewed) in pulls {
        if approvals.unattributed.is_none() {
            let why = why_not_asked(reviewed.as_ref().map(|reviewed| &reviewed.request), plan);
            approvals.refusal = Some(format!("pull request {number} {why}"));
        }
        let Some(ReviewedRequest { request, reviews }) = reviewed else { continue };
        // A `set_id` stands for all gated changes, and a run with `--target` sees only some of
        // them. Leave the pull request unread, so that a whole run checks the id.
        if request.set_id.is_some() && !plan.coverage.is_whole() {
            approvals.reviewed_commit = None;
        }
        for grant in request.grants(plan, *number) {
            let held = held.get(&grant.fingerprint);
            let is_own = held.is_none_or(|held| held.pull_request == Some(*number));
            let mut first = None;
            if is_own {
                let entry = first_askers.entry(grant.fingerprint.clone());
                first = Some(*entry.or_insert((*number, &reviews.author)));
            }
            let (first_pull, first_author) = first.unzip();
            let change = planned.get(&grant.fingerprint).copied();
            if first_pull != Some(*number) && !judged.rules.lets_later_review_release(change) {
                continue;
            }
            let is_free = |change| !judged.rules.needs_promotion(change);
            let needs_command = judged.rules.is_promoted_by_hand() && !change.is_some_and(is_free);
            let mut requirement = requirements.of(&grant.fingerprint).clone();
            if needs_command {
                // Each review counts, since commands can make up the rest.
                requirement.count = 1;
            }
            let may_approve = |name: &String| {
                Some(name) != first_author
                    && !pushers.contains(&name)
                    && held.is_none_or(|held| !held.is_rejected() && !held.may_be_by(name))
            };
            let earlier = held
                .filter(|_| !requirement.groups.is_empty())
                .map_or(&[][..], |held| &held.approvers);
            let Count { approvers, is_met, refusal } =
                count(reviews, &requirement, earlier, may_approve);
            if let Some(why) = refusal.filter(|_| is_own) {
                let why = format!("pull request {number}: {why}");
                approvals.refusals.entry(grant.fingerprint.clone()).or_insert(why);
            }
            if is_met && !needs_command {
                let teams = reviews.teams.members_among(&approvers);
                approvals.grants.push(Grant { approvers, teams, ..grant });
            } else if is_met || (!requirement.groups.is_empty() && !approvers.is_empty()) {
                approvals.reviewers.entry(grant.fingerprint).or_default().extend(approvers);
            }
        }
        // Leave the pull request unread, so that its reviews count once the team can be read.
        if !reviews.teams.unreadable.is_empty() {
            approvals.reviewed_commit = None;
        }
    }
}

/// What the reviews of one pull request do for one change.
struct Count {
    approvers: Vec<String>,
    is_met: bool,
    /// What to tell users, if the reviews as such fall short.
    refusal: Option<String>,
}

/// `earlier` are those who have approved the change before.
fn count(
    reviews: &Reviews,
    requirement: &Requirement<'_>,
    earlier: &[String],
    may_approve: impl Fn(&String) -> bool,
) -> Count {
    let tally = match reviews.tally(requirement) {
        Ok(tally) => tally,
        Err(why) => return Count { approvers: Vec::new(), is_met: false, refusal: Some(why) },
    };
    let own = Vec::from_iter(tally.approvers.iter().filter(|name| may_approve(name)));
    // Those who approved earlier release nothing through a pull request that nobody has approved.
    let all: BTreeSet<&String> =
        earlier.iter().filter(|_| !own.is_empty()).chain(own.iter().copied()).collect();
    let approvers: Vec<String> = all.into_iter().cloned().collect();
    let shortfall = requirement.check(&approvers, &reviews.teams).err();
    let is_told = !requirement.groups.is_empty()
        || requirement.check(&tally.approvers, &reviews.teams).is_err();
    let refusal = shortfall.as_ref().filter(|_| is_told).map(|shortfall| tally.why_not(shortfall));
    Count { approvers, is_met: shortfall.is_none(), refusal }
}

/// Why a pull request's reviews gave no grant for a gated change that its request does not list.
fn why_not_asked(request: Option<&ApprovalRequest>, plan: &Plan) -> &'static str {
    match request {
        None => {
            "has no approval request from this token's user: the change was provisional, or was \
             not planned there"
        }
        Some(request) if request.set_id.is_some() && request.whole_set(plan).is_none() => {
            "asked for another set of changes (PlanChangedSinceApproval)"
        }
        Some(_) => "did not ask for this change, which was provisional or not in its plan",
    }
}
