//! Finds approval commands on the forge. Every run reads wherever a held plan is posted,
//! so that a command is not lost when its own run is skipped.

use std::collections::BTreeSet;

use super::reader::ApprovalReader;
use crate::approval::Evidence;
use crate::approval::command::ApprovalCommand;
use crate::base::error::{ErrorKind, Result};
use crate::ci::comments::{ForgeSession, Thread};
use crate::ci::event::StartedBy;
use crate::forge::{Comment, Host, Topic};
use crate::input::config::Approval;
use crate::render::markdown;
use crate::render::markdown::marker::MARKER_START;
use crate::state::format::record::ProjectRecord;

pub struct Commands<'a> {
    pub session: &'a ForgeSession,
    pub gatherer: &'a ApprovalReader<'a>,
    pub record: &'a ProjectRecord,
    pub settings: &'a Approval,
}

struct Given {
    /// By which it is remembered as spent.
    key: String,
    user: String,
    command: Result<ApprovalCommand, String>,
    topic: Option<Topic>,
    /// It is what started this run.
    is_own: bool,
}

impl Commands<'_> {
    /// Carries them out. Returns why this run's own command was refused, if it was.
    pub async fn read(&self, evidence: &mut Evidence) -> Result<Option<String>> {
        let held = evidence.held.get_or_insert_with(|| self.record.held.clone());
        let mut topics: BTreeSet<Topic> =
            held.iter().filter_map(|held| held.pull_request).map(Topic::Pull).collect();
        let cause = &self.gatherer.trigger.cause;
        let own = if let StartedBy::Comment { topic, .. } = cause { Some(*topic) } else { None };
        topics.extend(own.filter(|topic| topic.pull().is_some()));
        if matches!(own, Some(Topic::Issue(_)))
            || held.iter().any(|held| held.pull_request.is_none())
        {
            topics.extend(
                match self.session.drift_issue(&self.gatherer.project.config.name).await {
                    // A token that cannot see issues has opened none.
                    Err(error) if error.kind == ErrorKind::Forbidden => None,
                    issue => issue?.map(|issue| Topic::Issue(issue.number)),
                },
            );
        }
        let mut given = Vec::new();
        for topic in topics {
            given.extend(self.in_thread(&self.session.thread(topic).await?).await?);
        }
        if let StartedBy::Manual(Some(plan_id)) = cause {
            // A rerun is the same person's word, not a new one.
            let key = format!(
                "run {}",
                self.gatherer.project.host.as_ref().map(Host::run_id).unwrap_or_default()
            );
            let command = Ok(ApprovalCommand { approves: true, plan_id: plan_id.clone() });
            given.push(Given {
                key,
                user: self.session.client.starter().await?,
                command,
                topic: None,
                is_own: true,
            });
        }

        let mut refusal = None;
        for Given { key, user, command, topic, is_own } in
            given.into_iter().filter(|given| !self.record.spent_commands.contains(&given.key))
        {
            let names_a_hold = command.as_ref().is_ok_and(|command| {
                held.iter().any(|held| held.plan_ids.contains(&command.plan_id))
            });
            let can_write = match if names_a_hold {
                self.session.can_write(&user).await
            } else {
                Ok(false)
            } {
                Err(error) if error.kind == ErrorKind::Forbidden => Err(format!(
                    "the token may not ask whether {user} has write access (on Gitea, its user must administer the repository); mend that and post a new command"
                )),
                other => Ok(other?),
            };
            match command.and_then(|command| {
                Ok((
                    command.cast(
                        &user,
                        can_write?,
                        self.settings,
                        topic.and_then(Topic::pull),
                        held,
                    )?,
                    command,
                ))
            }) {
                Ok((grants, command)) => {
                    let named: Vec<_> = held
                        .iter()
                        .filter(|held| held.plan_ids.contains(&command.plan_id))
                        .collect();
                    // A rejection takes back what was granted before it.
                    evidence.grants.retain(|grant| {
                        command.approves
                            || named.iter().all(|held| held.fingerprint != grant.fingerprint)
                    });
                    evidence.grants.extend(grants);
                    evidence.spent_commands.push(key);
                    evidence.commands.push(format!(
                        "{user} {} plan {}",
                        if command.approves { "approved" } else { "rejected" },
                        command.plan_id
                    ));
                    let concerned = topic.into_iter().chain(
                        named
                            .iter()
                            .filter(|_| command.approves)
                            .filter_map(|held| held.pull_request.map(Topic::Pull)),
                    );
                    self.gatherer.audience.borrow_mut().extend(concerned);
                }
                Err(why) if is_own => refusal = Some(why),
                Err(_) => {}
            }
        }
        Ok(refusal)
    }

    async fn in_thread(&self, thread: &Thread<'_>) -> Result<Vec<Given>> {
        let (topic, project) = (thread.topic, &self.gatherer.project.config.name);
        // Countersign's own comments mention the command too.
        let others =
            thread.comments.iter().filter(|comment| !comment.body.starts_with(MARKER_START));
        let found: Vec<_> = others
            .filter_map(|comment| Some((comment, ApprovalCommand::parse(&comment.body)?)))
            .collect();
        if found.is_empty() {
            return Ok(Vec::new());
        }
        let counts_from = match topic {
            Topic::Pull(number) => self.session.client.pull_request(number).await?.merged_at,
            Topic::Issue(_) => Some(jiff::Timestamp::MIN),
        };
        let me = self.session.me().await?;
        let shown_by = |id: &str, ours: bool| {
            let is_ours = |comment: &Comment| {
                comment
                    .body
                    .lines()
                    .next()
                    .is_some_and(|marker| marker.contains(&format!(" project={project} ")))
            };
            thread.comments.iter().any(|comment| {
                comment.author == me
                    && comment.body.starts_with(MARKER_START)
                    && is_ours(comment) == ours
                    && comment.body.contains(&format!("`{id}`"))
            })
        };
        let mut given = Vec::new();
        for (comment, command) in found {
            let is_another_projects = command.as_ref().is_ok_and(|command| {
                shown_by(&command.plan_id, false) && !shown_by(&command.plan_id, true)
            });
            // One that was answered with a refusal stays refused, whatever has changed since.
            // By any author, since the token's user may have changed; a forged answer only holds.
            let reply = markdown::reply_marker(comment.id, project);
            let is_answered = thread.comments.iter().any(|answer| answer.body.starts_with(&reply));
            if is_another_projects || is_answered {
                continue;
            }
            let command = if counts_from.is_none_or(|start| comment.created_at <= start) {
                Err("a command counts only after the merge; until then, approve with a review"
                    .into())
            } else if comment.updated_at != comment.created_at {
                // Anyone with write access can edit anyone's comment, and its author stays the same.
                Err("an edited comment does not count; post a new one".into())
            } else {
                command
            };
            let is_own =
                self.gatherer.trigger.cause == StartedBy::Comment { topic, id: comment.id };
            given.push(Given {
                key: format!("comment {}/{}", topic.number(), comment.id),
                user: comment.author.clone(),
                command,
                topic: Some(topic),
                is_own,
            });
        }
        Ok(given)
    }
}
