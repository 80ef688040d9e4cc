//! Gathers approvals from the forge for the apply job. Whatever cannot be read, holds.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};

use async_trait::async_trait;

use super::commands::Commands;
use crate::approval::Evidence;
use crate::approval::request::{self, counting_for};
use crate::base::error::{Error, Result};
use crate::ci::comments::ForgeSession;
use crate::ci::event::{StartedBy, Trigger};
use crate::engine::{Approver, Preview, Project};
use crate::forge::{PullRequest, Topic};
use crate::state::format::record::{Grant, UNKNOWN_AUTHOR};

/// How many commits back merged pull requests are looked for.
const LOOK_BACK: usize = 200;
/// The same, for state that has never been applied from CI.
const FIRST_LOOK_BACK: usize = 20;

pub struct ApprovalReader<'a> {
    pub project: &'a Project,
    pub session: &'a Result<ForgeSession>,
    pub trigger: &'a Trigger,
    pub is_targeted: bool,
    /// Where this run's result belongs.
    pub audience: RefCell<BTreeSet<Topic>>,
    pub notices: RefCell<Vec<String>>,
}

#[async_trait(?Send)]
impl Approver for ApprovalReader<'_> {
    async fn evidence(&self, preview: &Preview) -> Result<Evidence> {
        let mut evidence =
            Evidence { held: Some(preview.record.held.clone()), ..Evidence::default() };
        let gathered = async {
            let session = self.session.as_ref().map_err(Error::clone)?;
            self.read_merges(session, preview, &mut evidence).await?;
            Commands {
                session,
                gatherer: self,
                record: &preview.record,
                settings: &preview.rules.in_force.approval,
            }
            .read(&mut evidence)
            .await
        };
        let Err(error) = gathered.await else { return Ok(evidence) };
        let why =
            format!("approvals could not be read: {}", error.to_string().replace("\n  next:", ";"));
        self.notices.replace(vec![why.clone()]);
        // Nothing counts as read, so the next run looks again.
        let mut unread = Evidence { refusal: Some(why), ..Evidence::default() };
        self.blame_pusher(preview, &mut unread);
        Ok(unread)
    }
}

impl ApprovalReader<'_> {
    /// Until the forge names a pull request for the commit, its author is whoever pushed it.
    fn blame_pusher(&self, preview: &Preview, evidence: &mut Evidence) {
        evidence.unattributed = self.project.commit().map(str::to_owned);
        if self.trigger.cause == StartedBy::Push {
            evidence.authors.push(self.project.actor().to_lowercase());
        } else if evidence.unattributed != preview.record.applied_commit {
            evidence.authors.push(UNKNOWN_AUTHOR.into());
        }
    }

    async fn read_merges(
        &self,
        session: &ForgeSession,
        preview: &Preview,
        evidence: &mut Evidence,
    ) -> Result<()> {
        let (Preview { plan, record, .. }, Some(ancestry)) =
            (preview, self.project.ancestry().await)
        else {
            return Ok(());
        };
        let since = record.reviewed_commit.as_deref();
        // If nothing can need a grant, only the report needs a pull request.
        let may_need_grants =
            plan.gated().next().is_some() || !plan.failures.is_empty() || self.is_targeted;
        let limit = match since {
            _ if !may_need_grants => 1,
            Some(_) => LOOK_BACK,
            None => FIRST_LOOK_BACK,
        };
        let commits = ancestry.first_parents(since.unwrap_or_default(), limit + 1).await?;
        let mut merges = Vec::new();
        for commit in commits.iter().take(limit) {
            merges.push((commit, session.client.merged_by(commit, &self.trigger.branch).await?));
        }
        let is_direct = matches!(merges.first(), Some((_, None)));
        if is_direct {
            evidence.refusal = Some("it was pushed directly, without a pull request".into());
            self.blame_pusher(preview, evidence);
        }
        // The forge may not know of the merge yet, so then a rerun looks at this commit again.
        evidence.reviewed_commit =
            commits.get(usize::from(is_direct)).map(String::as_str).or(since).map(str::to_owned);

        let unread = merges
            .into_iter()
            .filter_map(|(commit, pull)| Some((commit, pull?)))
            .filter(|(_, pull)| !record.read_pull_requests.contains(&pull.number));
        let unread: Vec<(&String, PullRequest)> = unread.collect();
        evidence.pull_requests = unread.iter().map(|(_, pull)| pull.number).collect();
        evidence.authors.extend(unread.iter().map(|(_, pull)| pull.author.clone()));
        self.audience.borrow_mut().extend(evidence.pull_requests.iter().copied().map(Topic::Pull));
        for held in evidence.held.iter_mut().flatten() {
            if let Some(at) =
                unread.iter().position(|(commit, _)| held.unattributed.as_ref() == Some(*commit))
            {
                held.authors = unread[at..].iter().map(|(_, pull)| pull.author.clone()).collect();
                (held.pull_request, held.unattributed) = (Some(unread[at].1.number), None);
            }
        }
        let mut first_authors = HashMap::new();
        for (_, pull) in unread.iter().rev().filter(|_| may_need_grants) {
            read_reviews(session, pull, preview, &mut first_authors, evidence).await?;
        }
        Ok(())
    }
}

/// `first_authors` has, by fingerprint, the author of the oldest pull request that asked for it.
/// A later one lists the change too, and that author's review of it must not count.
async fn read_reviews(
    session: &ForgeSession,
    pull: &PullRequest,
    preview: &Preview,
    first_authors: &mut HashMap<String, String>,
    evidence: &mut Evidence,
) -> Result<()> {
    let (thread, settings) =
        (session.thread(Topic::Pull(pull.number)).await?, &preview.rules.in_force.approval);
    let asked =
        thread.request(&preview.plan.project).await?.filter(|(request, _)| !request.is_empty());
    // A job with targets sees only a part of a set, so the run after it has to read this again.
    if !preview.covered.is_empty()
        && asked.as_ref().is_some_and(|(request, _)| request.set_id.is_some())
    {
        evidence.reviewed_commit = None;
    }
    let why = match &asked {
        None => {
            "has no approval request from this token's user: the change was provisional, or was not planned there"
        }
        Some((request, _))
            if request.set_id.is_some()
                && !request.asks_for(&request::approvable(&preview.plan)) =>
        {
            "asked for another set of changes (PlanChangedSinceApproval)"
        }
        Some(_) => "did not ask for this change, which was provisional or not in its plan",
    };
    if evidence.unattributed.is_none() {
        evidence.refusal = Some(format!("pull request {} {why}", pull.number));
    }
    let Some((request, asked_at)) = asked else { return Ok(()) };
    let counted = thread.count_reviews(&pull.author, asked_at, settings).await?;
    for grant in request.grants(&preview.plan, pull.number) {
        let held =
            evidence.held.iter().flatten().find(|held| held.fingerprint == grant.fingerprint);
        let is_own = held.is_none_or(|held| held.pull_request == Some(pull.number));
        let first_author = is_own.then(|| {
            &*first_authors.entry(grant.fingerprint.clone()).or_insert_with(|| pull.author.clone())
        });
        match &counted {
            Ok(approvers) => {
                let approvers: Vec<String> = counting_for(approvers, held)
                    .into_iter()
                    .filter(|name| Some(name) != first_author)
                    .collect();
                evidence.grants.extend(
                    (approvers.len() as u64 >= settings.required)
                        .then_some(Grant { approvers, ..grant }),
                );
            }
            Err(why) if is_own => {
                evidence
                    .refusals
                    .entry(grant.fingerprint)
                    .or_insert_with(|| format!("pull request {}: {why}", pull.number));
            }
            Err(_) => {}
        }
    }
    Ok(())
}
