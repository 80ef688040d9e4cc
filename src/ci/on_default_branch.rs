//! The job on the default branch: applies what is approved, and posts the result on the pull
//! requests that the changes came from.

use std::collections::BTreeSet;

use super::approvals::reader::ApprovalReader;
use super::comments::ForgeSession;
use super::event::{StartedBy, Trigger};
use super::issues::Reporter;
use super::job::{Invocation, JobResult, Work, destination, refuse_local_store};
use super::operations::{Answer, CarriedOut, Operations};
use super::post_result::ResultComment;
use crate::approval::Approvals;
use crate::approval::quorum::Requirements;
use crate::approval::settings::stricter;
use crate::base::env::PICKED_ENVIRONMENT;
use crate::base::error::{Error, Problem, Result, problems_of};
use crate::engine::commands::refresh::{self, Refreshed};
use crate::engine::commands::state::Opened;
use crate::engine::plan::request::PlanRequest;
use crate::engine::{self, ApplyOptions, OldCommit, Project};
use crate::forge::{Host, Topic};
use crate::input::config::StoreKind;
use crate::input::shapes::is_plain_name;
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
    let destination = destination(host, &name, commit.as_ref(), run_url.as_deref());
    let picked = invocation.env.get(PICKED_ENVIRONMENT).filter(|name| is_plain_name(name));
    // Issues and replies are each about one environment.
    let own = Destination {
        environment: project.as_ref().map_or(picked, Project::environment),
        limit: session.as_ref().map_or(destination.limit, |session| session.client.comment_limit()),
        ..destination
    };
    let applied = match &project {
        Ok(project) => {
            project.vault.while_logged_in(apply(invocation, project, &session, trigger, &own)).await
        }
        Err(error) => Applied::of(Err(error.clone())),
    };

    // The result is already in the state and in the log, so a failure to post it is only a warning.
    let result = ResultComment::new(&applied.work, host, invocation, project.as_ref().ok(), &name);
    let mut warnings = problems_of(result.write_summary(host, invocation.env, &destination));
    match &session {
        Err(error) => warnings.extend(error.problems.clone()),
        Ok(session) => {
            let destination = Destination { limit: session.client.comment_limit(), ..destination };
            warnings.extend(problems_of(
                post_results(session, trigger, &applied, &result, &destination).await,
            ));
            let job = Reporter {
                session,
                project: project.as_ref().ok(),
                invocation,
                trigger,
                destination: &own,
                has_paused: applied.has_paused,
                has_refreshed: applied.refreshed.is_some(),
            };
            warnings.extend(Box::pin(job.update_issues(&applied.work)).await);
        }
    }
    warnings.extend(applied.warnings);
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
    /// The pull requests whose merges this job is the first to apply.
    merged: BTreeSet<u64>,
    /// Whether a comment has begun or ended a pause.
    has_paused: bool,
    warnings: Vec<Problem>,
}

impl Applied {
    fn of(work: Result<Work>) -> Self {
        Self {
            work,
            refreshed: None,
            refusal: None,
            topics: BTreeSet::new(),
            merged: BTreeSet::new(),
            has_paused: false,
            warnings: Vec::new(),
        }
    }
}

/// Carries out pauses, resumes and retries, and then applies, unless the job was started for nothing else.
async fn apply(
    invocation: &Invocation<'_>,
    project: &Project,
    session: &Result<ForgeSession>,
    trigger: &Trigger,
    destination: &Destination<'_>,
) -> Applied {
    let is_by_command =
        matches!(trigger.started_by, StartedBy::Comment { .. } | StartedBy::Hand(Some(_)));
    if let Err(error) = refuse_local_store(project)
        .and_then(|()| if is_by_command { check_checkout(invocation, project) } else { Ok(()) })
    {
        return Applied::of(Err(error));
    }
    let has_targets = !invocation.request.selection.targets().is_empty();
    let (mut carried, mut warnings) = (CarriedOut::default(), Vec::new());
    if let Ok(session) = session
        && let Err(error) = (Operations { session, project, trigger, destination, has_targets })
            .carry_out(&mut carried)
            .await
    {
        if matches!(trigger.started_by, StartedBy::Comment { .. }) {
            return Applied::of(Err(error));
        }
        warnings = error.about("comments were not read for a pause").problems;
    }
    let has_paused = carried.has_paused;
    Applied {
        warnings,
        has_paused,
        ..apply_after(invocation, project, session, trigger, carried).await
    }
}

fn check_checkout(invocation: &Invocation<'_>, project: &Project) -> Result<()> {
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
    Ok(())
}

async fn apply_after(
    invocation: &Invocation<'_>,
    project: &Project,
    session: &Result<ForgeSession>,
    trigger: &Trigger,
    carried: CarriedOut,
) -> Applied {
    let mut reader = ApprovalReader::new(project, session, trigger);
    let mut request = PlanRequest { pauses: carried.spared, ..invocation.request.clone() };
    let mut retries_rotation = false;
    let checked = match (&trigger.started_by, &carried.own) {
        (StartedBy::Comment { topic, .. }, Some(Answer::Retry)) => {
            reader.topics.insert(*topic);
            refresh::failed(project).await.map(|failed| {
                (request.repairs, retries_rotation) = (failed.repairs, failed.has_rotation);
                (None, None)
            })
        }
        (_, Some(Answer::Resumed)) => Ok((None, None)),
        (StartedBy::Comment { .. } | StartedBy::Hand(Some(_)), own) => {
            check_commands_before_planning(project, &mut reader, own.as_ref()).await
        }
        _ => Ok((None, None)),
    };
    let refusal = match checked {
        Ok((None, refusal)) => refusal,
        Ok((Some(work), refusal)) => {
            return Applied { refusal, topics: reader.topics, ..Applied::of(Ok(work)) };
        }
        Err(error) => return Applied::of(Err(error)),
    };
    let is_scheduled = trigger.started_by == StartedBy::Schedule;
    let options = ApplyOptions {
        request,
        old_commit: OldCommit::RefuseAncestor,
        forge: session.as_ref().ok().map(|session| &*session.client),
        renew: is_scheduled && project.config.state.store == StoreKind::Artifact,
        ..ApplyOptions::default()
    };
    let (refreshed, report) = if is_scheduled || retries_rotation {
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
    Applied {
        refreshed,
        refusal,
        topics: reader.topics,
        merged: reader.merged,
        ..Applied::of(work)
    }
}

/// Reads the approval commands before anything is planned, for a run that a command started.
/// Returns two things: the job's final result if there is nothing to apply, and the reason why this
/// run's command was refused, if it was.
async fn check_commands_before_planning(
    project: &Project,
    reader: &mut ApprovalReader<'_>,
    own: Option<&Answer>,
) -> Result<(Option<Work>, Option<String>)> {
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
    let work = match (own, &refusal) {
        _ if has_backlog => None,
        (Some(Answer::Noted(said)), _) => Some(Work::Noted(said.clone())),
        (Some(Answer::Refused(why)), _) => {
            Some(Work::Refused { why: why.clone(), still_held: false })
        }
        (_, Some(why)) => {
            Some(Work::Refused { why: why.clone(), still_held: !record.held.is_empty() })
        }
        // An unused grant may mean that this is the rerun of a command whose apply failed.
        (_, None) if !record.grants.is_empty() => None,
        (_, None) => Some(Work::Skipped("there is no new command".into())),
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
        let is_unrelated = topic.pull().is_some_and(|number| applied.merged.contains(&number));
        let own = applied
            .work
            .as_ref()
            .ok()
            .and_then(Work::report)
            .filter(|_| is_unrelated)
            .map(|report| Ok(Work::Applied(Box::new(report.without_earlier_failures()))));
        result
            .of_work(own.as_ref().unwrap_or(&applied.work))
            .post(&mut session.thread(topic).await?, destination)
            .await?;
    }
    Ok(())
}
