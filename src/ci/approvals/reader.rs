//! Reads approvals from the forge for the apply job. If the forge cannot be read, nothing is
//! approved.

use std::collections::BTreeSet;

use async_trait::async_trait;

use super::commands::CommandReader;
use crate::approval::merges::{self, Merge, Push, ReviewedRequest};
use crate::approval::quorum::Requirements;
use crate::approval::record::SeenPush;
use crate::approval::review::latest_by_user;
use crate::approval::{Approvals, JudgedPlan};
use crate::base::error::{Error, Result};
use crate::base::retry;
use crate::ci::comments::ForgeSession;
use crate::ci::event::{StartedBy, Trigger};
use crate::engine::{ApprovalSource, Project};
use crate::forge::{Flavor, PullRequest, Review, Stance, Topic};
use crate::model::change::Gating;
use crate::model::ids::CommitId;
use crate::state::format::journal::{LoggedReview, MergedPull};
use crate::state::format::record::ProjectRecord;

/// How many commits of the default branch are searched for merged pull requests, at most.
const LOOK_BACK: usize = 200;
/// Replaces [`LOOK_BACK`] for state that has never been applied from CI.
const FIRST_LOOK_BACK: usize = 20;

pub struct ApprovalReader<'a> {
    project: &'a Project,
    session: &'a Result<ForgeSession>,
    trigger: &'a Trigger,
    /// The pull requests and issues that were read. The run's result is posted there, even if the
    /// run fails.
    pub topics: BTreeSet<Topic>,
    /// The merged pull requests that no earlier run has read.
    pub merged: BTreeSet<u64>,
    /// Why the approvals could not be read, if they could not.
    pub failure: Option<String>,
}

#[async_trait(?Send)]
impl ApprovalSource for ApprovalReader<'_> {
    async fn approvals(&mut self, judged: &JudgedPlan) -> Result<Approvals> {
        Ok(self.read(judged).await.unwrap_or_else(|error| {
            let why = format!("approvals could not be read: {}", error.inline());
            self.failure = Some(why.clone());
            merges::unreadable(&judged.record, &self.push(), why)
        }))
    }

    async fn seen_push(&self) -> Option<SeenPush> {
        let Push { commit: Some(commit), by: Some(pusher) } = self.push() else { return None };
        let pull = async { self.session()?.client.merged_by(&commit, &self.trigger.branch).await };
        let is_merge = matches!(pull.await, Ok(Some(_)));
        Some(SeenPush { commit, author: (!is_merge).then_some(pusher) })
    }
}

impl<'a> ApprovalReader<'a> {
    pub fn new(
        project: &'a Project,
        session: &'a Result<ForgeSession>,
        trigger: &'a Trigger,
    ) -> Self {
        Self {
            project,
            session,
            trigger,
            topics: BTreeSet::new(),
            merged: BTreeSet::new(),
            failure: None,
        }
    }

    async fn read(&mut self, judged: &JudgedPlan) -> Result<Approvals> {
        let mut approvals = Approvals::none(&judged.record);
        self.read_merges(judged, &mut approvals).await?;
        self.read_commands(&judged.record, &judged.requirements(), &mut approvals).await?;
        Ok(approvals)
    }

    /// Carries out the new commands, by recording them in `approvals`. Returns why the command that
    /// started this run was refused, if it was.
    pub async fn read_commands(
        &mut self,
        record: &ProjectRecord,
        requirements: &Requirements<'_>,
        approvals: &mut Approvals,
    ) -> Result<Option<String>> {
        let reader = CommandReader {
            session: self.session()?,
            project: self.project,
            started_by: &self.trigger.started_by,
        };
        let read = reader.read(&record.spent_commands, requirements, approvals).await?;
        self.topics.extend(read.topics);
        Ok(read.refusal)
    }

    fn session(&self) -> Result<&'a ForgeSession> {
        self.session.as_ref().map_err(Error::clone)
    }

    fn push(&self) -> Push {
        let by = (self.trigger.started_by == StartedBy::Push)
            .then(|| self.project.actor().to_lowercase());
        Push { commit: self.project.commit().cloned(), by }
    }

    /// Asks again for a while, because GitHub may not know a commit's pull request in the first seconds
    /// after the merge. Without it, an approved change would be held as a direct push.
    async fn wait_for_pull_request(&self, commit: &CommitId) -> Result<Option<PullRequest>> {
        for pause in retry::for_up_to(retry::patience(&self.project.env)? / 2) {
            if tokio::time::timeout(pause, self.project.cancel.requested()).await.is_ok() {
                break;
            }
            if let Some(pull) =
                self.session()?.client.merged_by(commit, &self.trigger.branch).await?
            {
                return Ok(Some(pull));
            }
        }
        Ok(None)
    }

    /// Finds the pull requests that were merged since the last reviewed commit, and adds their
    /// authors and the grants from their reviews to `approvals`.
    async fn read_merges(&mut self, judged: &JudgedPlan, approvals: &mut Approvals) -> Result<()> {
        let session = self.session()?;
        let Some(ancestry) = self.project.ancestry().await else { return Ok(()) };
        let since = judged.record.reviewed_commit.as_ref();
        let needs_grants = merges::may_need_grants(&judged.plan);
        let may_have_waited = self.project.config.environments.waited_for().next().is_some();
        let has_edits = !judged.plan.failures.is_empty()
            || !judged.plan.coverage.is_whole()
            || judged.plan.changes.iter().any(|change| change.cause.is_edit());
        let limit = match since {
            // No reviews are needed, and no earlier merge's comment says that this environment waits.
            // Look up only the latest merge, to post the result there.
            None if !needs_grants && !may_have_waited => 1,
            Some(_) if !needs_grants && !may_have_waited && !has_edits => 1,
            Some(_) => LOOK_BACK,
            None => FIRST_LOOK_BACK,
        };
        let commits = ancestry.first_parents(since, limit + 1).await?;
        let mut merged = Vec::new();
        for commit in commits.iter().take(limit) {
            merged.push(Merge {
                commit: commit.clone(),
                pull: session.client.merged_by(commit, &self.trigger.branch).await?,
            });
        }
        if let Some(latest) = merged.first_mut().filter(|latest| latest.pull.is_none())
            && self.trigger.started_by == StartedBy::Push
            && session.flavor == Flavor::GitHub
            && judged.plan.gated().any(|change| {
                change.cause.is_edit() && matches!(change.gating, Gating::Gated | Gating::Promotion)
            })
        {
            latest.pull = self.wait_for_pull_request(&latest.commit).await?;
        }
        let unread = merges::attribute(
            approvals,
            &judged.record,
            &self.push(),
            &merged,
            commits.get(limit).or(since),
        );
        self.topics.extend(unread.iter().map(|pull| Topic::Pull(pull.number)));
        self.merged.extend(unread.iter().map(|pull| pull.number));
        for pull in unread.iter().filter(|_| has_edits) {
            approvals.merged.push(merged_pull(session, pull).await);
        }
        if needs_grants {
            let mut pulls = Vec::new();
            for pull in unread {
                pulls.push((
                    pull.number,
                    reviewed_request(session, pull, self.project, judged).await?,
                ));
            }
            merges::grant_reviewed(approvals, judged, &pulls);
        }
        Ok(())
    }
}

/// The pull request with its reviews, for the audit trail. An ungated change does not wait for those.
async fn merged_pull(session: &ForgeSession, pull: &PullRequest) -> MergedPull {
    let logged = |Review { user, stance, time, .. }| {
        let state = match stance {
            Stance::Approve => "approved",
            Stance::RequestChanges => "requested changes",
            Stance::Dismissed => "dismissed",
        };
        LoggedReview { user, state: state.into(), time }
    };
    let reviews = session.client.reviews(pull.number).await.ok();
    MergedPull {
        number: pull.number,
        author: pull.author.clone(),
        merged_at: pull.merged_at,
        reviews: reviews.map(|all| latest_by_user(all).into_iter().map(logged).collect()),
    }
}

/// Fetches a pull request's approval request and reviews. Returns `None` if it asked for no
/// approval.
async fn reviewed_request(
    session: &ForgeSession,
    pull: &PullRequest,
    project: &Project,
    judged: &JudgedPlan,
) -> Result<Option<ReviewedRequest>> {
    let thread = session.thread(Topic::Pull(pull.number)).await?;
    let Some(posted) = thread.request(project.config.project_name()).await? else {
        return Ok(None);
    };
    let request = posted.of(project.environment());
    if request.is_empty() {
        return Ok(None);
    }
    let reviews = thread.reviews(&pull.author, &posted, std::slice::from_ref(judged)).await?;
    Ok(Some(ReviewedRequest { reviews, request }))
}
