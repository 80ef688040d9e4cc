//! Renders and posts the comment that says how an apply job ended.

use super::comments::Thread;
use super::job::{Invocation, Work};
use super::job_output;
use super::multi_job::environments::EnvironmentJob;
use super::multi_job::shared_comment::SharedComment;
use super::multi_job::shares::{self, ApplyShare};
use crate::base::digest;
use crate::base::env::Env;
use crate::base::error::Result;
use crate::engine::Project;
use crate::forge::{Host, Topic};
use crate::render::markdown::{self, Destination};

#[derive(Clone)]
pub struct ResultComment<'a> {
    work: &'a Result<Work>,
    /// This job's targets, joined with spaces. Empty for a job that applies the whole project.
    targets: String,
    /// The comment's first line. It contains the run's id, so that a rerun edits the same comment
    /// and a later run posts a new one.
    marker: String,
    /// The job's environment, if the project has environments.
    environment: Option<EnvironmentJob>,
}

impl<'a> ResultComment<'a> {
    pub fn new(
        work: &'a Result<Work>,
        host: &Host,
        invocation: &Invocation<'_>,
        opened: Option<&Project>,
        project: &str,
    ) -> Self {
        let targets = invocation.request.selection.targets().join(" ");
        let job = if targets.is_empty() {
            String::new()
        } else {
            format!(" job={}", digest::short(&digest::sha256(&targets)))
        };
        Self {
            work,
            environment: EnvironmentJob::of(invocation, opened),
            marker: markdown::marker(&format!("result run={}{job}", host.run_id()), project),
            targets,
        }
    }

    /// The same comment for another view of the job's result.
    pub fn of_work<'w>(&self, work: &'w Result<Work>) -> ResultComment<'w> {
        let Self { targets, marker, environment, .. } = self.clone();
        ResultComment { work, targets, marker, environment }
    }

    /// The comment's text, or `None` if the job was skipped or its command was refused.
    fn body(&self, destination: &Destination<'_>) -> Result<Option<String>> {
        match self.work {
            Ok(Work::Applied(report)) => {
                markdown::result(report, &self.marker, destination).map(Some)
            }
            Err(error) => markdown::failure(error, &self.marker, "apply", destination).map(Some),
            Ok(_) => Ok(None),
        }
    }

    pub fn write_summary(
        &self,
        host: &Host,
        env: &Env,
        destination: &Destination<'_>,
    ) -> Result<()> {
        let environment = self.environment.as_ref().map(|job| job.name.as_str());
        self.body(&Destination { environment, ..*destination })?
            .map_or(Ok(()), |summary| job_output::write_summary(host, env, &summary))
    }

    /// Posts the result. All environments share one comment. Without environments, jobs with targets
    /// share one comment for their commit. A job that ends in an error then posts its own comment. So
    /// does a job with held changes, because those have their own plan id.
    pub async fn post(&self, thread: &mut Thread<'_>, destination: &Destination<'_>) -> Result<()> {
        if let Some(job) = &self.environment {
            // A pull request has one comment for good. An issue outlives many plans, and has one for each run.
            let marker = match thread.topic {
                Topic::Pull(_) => markdown::marker("result environments", destination.project),
                Topic::Issue(_) => self.marker.clone(),
            };
            return job.post(self.work, &self.targets, &marker, thread, destination).await;
        }
        if let Ok(Work::Applied(report)) = self.work
            && report.held.is_empty()
        {
            let commit = destination.commit.cloned().unwrap_or_default();
            let marker = markdown::marker(
                &format!("result commit={}", digest::short(&commit)),
                destination.project,
            );
            match (self.targets.is_empty(), report.results.is_empty()) {
                (false, true) => return Ok(()),
                (false, false) => {
                    let comment = SharedComment {
                        marker: &marker,
                        commit: &commit,
                        limit: destination.limit,
                    };
                    let render = |shares: &_, limit| {
                        markdown::result(
                            &shares::whole_report(shares),
                            &marker,
                            &Destination { limit, ..*destination },
                        )
                    };
                    return comment
                        .add(
                            thread,
                            [(self.targets.clone(), ApplyShare::of(report))].into(),
                            render,
                        )
                        .await
                        .map(drop);
                }
                // This job has no targets, ran after the jobs that have, and found nothing left to
                // do.
                (true, true) if thread.find(&marker).await?.is_some() => return Ok(()),
                (true, _) => {}
            }
        }
        if let Some(body) = self.body(destination)? {
            thread.put(&body).await?;
        }
        Ok(())
    }
}
