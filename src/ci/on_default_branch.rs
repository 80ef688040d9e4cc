//! The job on the default branch: applies what is approved, and posts the result on the pull
//! requests that the changes came from.

use std::collections::BTreeSet;

use super::approvals::reader::ApprovalReader;
use super::comments::ForgeSession;
use super::drift_issue;
use super::event::{StartedBy, Trigger};
use super::job::{Invocation, JobResult, Work, destination, refuse_local_store};
use super::post_result::ResultComment;
use crate::approval::Approvals;
use crate::approval::quorum::Requirements;
use crate::approval::settings::stricter;
use crate::base::error::{Error, Result, problems_of};
use crate::engine::commands::refresh::{self, Refreshed};
use crate::engine::commands::state::Opened;
use crate::engine::{self, ApplyOptions, OldCommit, Project};
use crate::forge::{Host, Topic};
use crate::input::config::StoreKind;
use crate::model::ids::CommitId;
use crate::render::markdown::{self, Destination};
use crate::state::format::record::ApprovalSettings;

pub async fn run(invocation: &Invocation<'_>, host: &Host, trigger: &Trigger) -> JobResult {
    let name = invocation.project_name();
    let run_url = host.run_url();
    let session = ForgeSession::new(host);
    let project = invocation.open().await.and_then(|source| source.one());
    let from_ci = || {
        ["GITHUB_SHA", "CI_COMMIT_SHA"]
            .iter()
            .find_map(|name| invocation.env.get(name))
            .map(CommitId::new)
    };
    let commit = project.as_ref().ok().and_then(Project::commit).cloned().or_else(from_ci);
    let applied = match &project {
        Ok(project) => apply(invocation, project, &session, trigger).await,
        Err(error) => Applied::of(Err(error.clone())),
    };

    // The result is already in the state and in the log, so a failure to post it is only a warning.
    let destination = destination(host, &name, commit.as_ref(), run_url.as_deref());
    let result = ResultComment::new(&applied.work, host, invocation, project.as_ref().ok(), &name);
    let mut warnings = problems_of(result.write_summary(host, invocation.env, &destination));
    match &session {
        Err(error) => warnings.extend(error.problems.clone()),
        Ok(session) => {
            let destination = Destination { limit: session.client.comment_limit(), ..destination };
            warnings.extend(problems_of(
                post_results(session, trigger, &applied, &result, &destination).await,
            ));
            if let Ok(project) = &project {
                let report = applied.work.as_ref().ok().and_then(Work::report);
                let updated = drift_issue::keep_current(
                    session,
                    project,
                    report,
                    applied.refreshed.as_ref(),
                    &destination,
                );
                warnings.extend(problems_of(
                    updated.await.map_err(|error| error.about("the drift issue")),
                ));
            }
        }
    }
    JobResult { warnings, refreshed: applied.refreshed, ..JobResult::of(applied.work) }
}

/// What the job did, before anything is posted.
struct Applied {
    work: Result<Work>,
    /// What a scheduled run checked for drift.
    refreshed: Option<Refreshed>,
    /// Why the approval command that started this run was refused, if it was.
    refusal: Option<String>,
    /// The pull requests and issues that were read for approvals.
    topics: BTreeSet<Topic>,
}

impl Applied {
    fn of(work: Result<Work>) -> Self {
        Self { work, refreshed: None, refusal: None, topics: BTreeSet::new() }
    }
}

async fn apply(
    invocation: &Invocation<'_>,
    project: &Project,
    session: &Result<ForgeSession>,
    trigger: &Trigger,
) -> Applied {
    let mut reader = ApprovalReader::new(project, session, trigger);
    let checked = async {
        refuse_local_store(project)?;
        match trigger.started_by {
            StartedBy::Comment { .. } | StartedBy::Hand(Some(_)) => {
                check_commands_before_planning(invocation, project, &mut reader).await
            }
            _ => Ok((None, None)),
        }
    };
    let refusal = match checked.await {
        Ok((None, refusal)) => refusal,
        Ok((Some(work), refusal)) => {
            return Applied { refusal, topics: reader.topics, ..Applied::of(Ok(work)) };
        }
        Err(error) => return Applied::of(Err(error)),
    };
    let is_scheduled = trigger.started_by == StartedBy::Schedule;
    let options = ApplyOptions {
        request: invocation.request.clone(),
        old_commit: OldCommit::RefuseAncestor,
        forge: session.as_ref().ok().map(|session| &*session.client),
        renew: is_scheduled && project.config.state.store == StoreKind::Artifact,
        ..ApplyOptions::default()
    };
    let (refreshed, report) = if is_scheduled {
        Box::pin(refresh::on_schedule(project, options, &mut reader)).await
    } else {
        (None, engine::apply(project, &options, &mut reader).await)
    };
    let work = report.map(|mut report| {
        report.notices.extend(reader.failure);
        report
            .notices
            .extend(refusal.iter().map(|why| format!("the command was not carried out: {why}")));
        Work::Applied(Box::new(report))
    });
    Applied { work, refreshed, refusal, topics: reader.topics }
}

/// Reads the approval commands before anything is planned, for a run that a command started.
/// Returns two things: the job's final result if there is nothing to apply, and the reason why this
/// run's command was refused, if it was.
async fn check_commands_before_planning(
    invocation: &Invocation<'_>,
    project: &Project,
    reader: &mut ApprovalReader<'_>,
) -> Result<(Option<Work>, Option<String>)> {
    if invocation
        .env
        .get("GITHUB_SHA")
        .is_some_and(|expected| project.commit().map(CommitId::as_str) != Some(expected))
    {
        return Err(Error::new(
            "the checkout is not the default branch's commit, so nothing was applied",
            "do not pass `ref` to the checkout step of the apply job",
        ));
    }
    let record = Opened::open(project).await?.state.contents.project()?;
    let declared = ApprovalSettings::from(&project.config.approval);
    let in_force = record
        .settings
        .as_ref()
        .map_or(declared.clone(), |applied| stricter(&applied.approval, &declared));
    let mut approvals = Approvals::none(&record);
    let requirements = Requirements::of_held(&in_force, &record.held);
    let refusal = reader.read_commands(&record, &requirements, &mut approvals).await?;

    // The CI may have cancelled a queued run in favour of this one. This run must then apply that
    // run's merge or command, even if its own command was refused.
    let has_backlog =
        record.applied_commit.as_ref() != project.commit() || !approvals.spent_commands.is_empty();
    let work = match &refusal {
        _ if has_backlog => None,
        Some(why) => Some(Work::Refused { why: why.clone(), still_held: !record.held.is_empty() }),
        // An unused grant may mean that this is the rerun of a command whose apply failed.
        None if !record.grants.is_empty() => None,
        None => Some(Work::Skipped("there is no new command".into())),
    };
    Ok((work, refusal))
}

/// Replies to a refused command, and posts the result on each pull request or issue that it
/// concerns.
async fn post_results(
    session: &ForgeSession,
    trigger: &Trigger,
    applied: &Applied,
    result: &ResultComment<'_>,
    destination: &Destination<'_>,
) -> Result<()> {
    let mut topics = applied.topics.clone();
    if let Ok(Work::Applied(report)) = &applied.work {
        topics.extend(report.concerns.iter().copied().map(Topic::Pull));
    }
    match (&trigger.started_by, &applied.refusal, destination.commit) {
        (StartedBy::Comment { topic, id }, Some(why), _) => {
            let reply = markdown::refusal(
                &markdown::reply_marker(*id, destination.project),
                why,
                destination,
            );
            session.thread(*topic).await?.put(&reply).await?;
        }
        (StartedBy::Comment { topic, .. }, None, _) if applied.work.is_err() => {
            topics.insert(*topic);
        }
        // The run may have failed before it looked up the pull request that was merged.
        (StartedBy::Push, _, Some(commit)) if topics.is_empty() => {
            topics.extend(
                session
                    .client
                    .merged_by(commit, &trigger.branch)
                    .await?
                    .map(|pull| Topic::Pull(pull.number)),
            );
        }
        _ => {}
    }
    for topic in topics {
        result.post(&mut session.thread(topic).await?, destination).await?;
    }
    Ok(())
}
