//! On the default branch: apply what is approved, and report on the pull requests that it came from.

use std::cell::RefCell;
use std::collections::BTreeSet;

use super::approvals::commands::Commands;
use super::approvals::reader::ApprovalReader;
use super::comments::ForgeSession;
use super::event::{StartedBy, Trigger};
use super::job::{destination, refuse_local_store};
use super::multi_job::shared_comment::SharedComment;
use super::multi_job::shares;
use super::{Invocation, JobResult, Work, drift_issue, job_output};
use crate::approval::{Evidence, Rules};
use crate::base::digest;
use crate::base::error::{Error, Result};
use crate::engine::commands::refresh::{self, Refreshed};
use crate::engine::{self, ApplyOptions, Project};
use crate::forge::{Host, Topic};
use crate::input::config::StoreKind;
use crate::render::markdown::{self, Destination};

pub async fn run(invocation: &Invocation<'_>, host: &Host, trigger: &Trigger) -> JobResult {
    let (name, run_url) = (invocation.project_name(), host.run_url());
    let session = host.forge().map(ForgeSession::new);
    let project = invocation.open().await;
    let commit = project.as_ref().ok().and_then(Project::commit).or_else(|| {
        ["GITHUB_SHA", "CI_COMMIT_SHA"].iter().find_map(|name| invocation.env.get(name))
    });
    let mut audience = BTreeSet::new();
    let (mut refusal, mut refreshed) = (None, None);
    let work = match &project {
        Ok(project) => {
            let gatherer = ApprovalReader {
                project,
                session: &session,
                trigger,
                is_targeted: !invocation.options.targets.is_empty(),
                audience: RefCell::default(),
                notices: RefCell::default(),
            };
            let work = apply(invocation, &gatherer, &mut refusal, &mut refreshed).await;
            audience.extend(gatherer.audience.take());
            if let Ok(Work::Applied(report)) = &work {
                audience.extend(report.concerns.iter().copied().map(Topic::Pull));
            }
            work
        }
        Err(error) => Err(error.clone()),
    };

    let destination = destination(host, &name, commit, run_url.as_deref());
    // A rerun edits its own result; a later run posts its own.
    let targets = invocation.options.targets.join(" ");
    let job = if targets.is_empty() {
        String::new()
    } else {
        format!(" job={}", digest::short(&digest::sha256(&targets)))
    };
    let marker = markdown::marker(&format!("result run={}{job}", host.run_id()), &name);
    let body = |destination: &Destination<'_>| match &work {
        Ok(Work::Applied(report)) => markdown::result(report, &marker, destination).map(Some),
        Err(error) => markdown::failure(error, &marker, "apply", destination).map(Some),
        Ok(_) => Ok(None),
    };
    let summarised = body(&destination).and_then(|summary| {
        summary.map_or(Ok(()), |summary| job_output::write_summary(host, invocation.env, &summary))
    });
    let told = async {
        let session = session.as_ref().map_err(Error::clone)?;
        let destination = Destination { limit: session.client.comment_limit(), ..destination };
        match (&trigger.cause, &refusal, commit) {
            (StartedBy::Comment { topic, id }, Some(why), _) => {
                session
                    .thread(*topic)
                    .await?
                    .put(&markdown::refusal(&markdown::reply_marker(*id, &name), why, &destination))
                    .await?;
            }
            (StartedBy::Comment { topic, .. }, None, _) if work.is_err() => {
                audience.extend([*topic])
            }
            (StartedBy::Push, _, Some(commit)) if audience.is_empty() => audience.extend(
                session
                    .client
                    .merged_by(commit, &trigger.branch)
                    .await?
                    .map(|pull| Topic::Pull(pull.number)),
            ),
            _ => {}
        }
        // Jobs with targets share one comment, except for what they hold: that has an id of its own.
        let shared = markdown::marker(
            &format!("result commit={}", digest::short(commit.unwrap_or_default())),
            &name,
        );
        let report = if let Ok(Work::Applied(report)) = &work { Some(report) } else { None };
        for topic in &audience {
            let mut thread = session.thread(*topic).await?;
            match report.filter(|report| report.held.is_empty()) {
                Some(report)
                    if report.results.is_empty()
                        && (!targets.is_empty() || thread.find(&shared).await?.is_some()) => {}
                Some(report) if !targets.is_empty() => {
                    let own = shares::ApplyShare {
                        notices: report.notices.clone(),
                        results: report.results.clone(),
                        approvers: report.approvers.clone(),
                    };
                    let render = |shares: &_, limit| {
                        markdown::result(
                            &shares::whole_report(shares),
                            &shared,
                            &Destination { limit, ..destination },
                        )
                    };
                    let comment = SharedComment {
                        marker: &shared,
                        commit: commit.unwrap_or_default(),
                        limit: destination.limit,
                    };
                    comment.add(&mut thread, [(targets.clone(), own)].into(), render).await?;
                }
                _ => {
                    if let Some(body) = body(&destination)? {
                        thread.put(&body).await?;
                    }
                }
            }
        }
        Ok(())
    };
    let tracked = async {
        let report = if let Ok(Work::Applied(report)) = &work { Some(report) } else { None };
        match (&session, &project) {
            (Ok(session), Ok(project))
                if refreshed.is_some()
                    || report.is_some_and(|report| report.touches_drift_issue) =>
            {
                let destination =
                    Destination { limit: session.client.comment_limit(), ..destination };
                drift_issue::keep_current(
                    session,
                    project,
                    report,
                    refreshed.is_some(),
                    &destination,
                )
                .await
                .map_err(|error| error.about("the drift issue"))
            }
            _ => Ok(()),
        }
    };
    // The result is in state and in the log by now, so a comment that fails only warns.
    let warnings = [summarised, told.await, tracked.await]
        .into_iter()
        .filter_map(Result::err)
        .flat_map(|error| error.problems)
        .collect();
    JobResult { warnings, refreshed, ..JobResult::of(work) }
}

async fn apply(
    invocation: &Invocation<'_>,
    gatherer: &ApprovalReader<'_>,
    refusal: &mut Option<String>,
    refreshed: &mut Option<Refreshed>,
) -> Result<Work> {
    let ApprovalReader { project, session, trigger, .. } = gatherer;
    refuse_local_store(project)?;
    if matches!(trigger.cause, StartedBy::Comment { .. } | StartedBy::Manual(Some(_)))
        && let Some(work) = screen_command(invocation, gatherer, refusal).await?
    {
        return Ok(work);
    }
    let options = ApplyOptions {
        plan: invocation.options.clone(),
        in_ci: true,
        forge: session.as_ref().ok().map(|session| &*session.client),
        renew: trigger.cause == StartedBy::Schedule
            && project.config.state.store == StoreKind::Artifact,
        ..ApplyOptions::default()
    };
    let mut report = if trigger.cause == StartedBy::Schedule {
        let (checked, report) = Box::pin(refresh::on_schedule(project, options, gatherer)).await?;
        *refreshed = Some(checked);
        report?
    } else {
        engine::apply(project, &options, gatherer).await?
    };
    report.notices.extend(gatherer.notices.take());
    report
        .notices
        .extend(refusal.iter().map(|why| format!("the command was not carried out: {why}")));
    Ok(Work::Applied(report))
}

/// Ends a run that was started for a command which does not count, before anything is planned.
async fn screen_command(
    invocation: &Invocation<'_>,
    gatherer: &ApprovalReader<'_>,
    refusal: &mut Option<String>,
) -> Result<Option<Work>> {
    let (project, session) = (gatherer.project, gatherer.session.as_ref().map_err(Error::clone)?);
    if invocation.env.get("GITHUB_SHA").is_some_and(|expected| project.commit() != Some(expected)) {
        return Err(Error::new(
            "the checkout is not the default branch's commit, so nothing was applied",
            "do not pass `ref` to the checkout step of the apply job",
        ));
    }
    let (store, _, state) = project.read_state().await?;
    let record = state
        .ok_or_else(|| crate::state::missing(&*store, &project.config.name))?
        .contents
        .project()?;
    let rules = Rules::new(
        &project.config.name,
        record.settings.as_ref(),
        &project.config.approval,
        &Default::default(),
        &Default::default(),
    );
    let mut evidence = Evidence::default();
    *refusal = Commands { session, gatherer, record: &record, settings: &rules.in_force.approval }
        .read(&mut evidence)
        .await?;
    // This run may have displaced a waiting one, whose merge or command it then has to carry out.
    let has_backlog =
        record.applied_commit.as_deref() != project.commit() || !evidence.spent_commands.is_empty();
    // So has the rerun of a command that was carried out, after a failure.
    Ok(match refusal {
        _ if has_backlog => None,
        Some(why) => Some(Work::Refused { why: why.clone(), still_held: !record.held.is_empty() }),
        None if !record.grants.is_empty() => None,
        None => Some(Work::Skipped("there is no new command".into())),
    })
}
