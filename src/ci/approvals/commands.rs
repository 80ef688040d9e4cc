//! Finds approval commands on the forge. Every run reads every thread where a held plan is posted,
//! so that a command is not lost when the CI skips the run that it started.

use std::collections::BTreeSet;

use jiff::Timestamp;

use crate::approval::Approvals;
use crate::approval::command::{ApprovalCommand, Sender, Verb, check_comment};
use crate::approval::comment::{CommentCommand, parse};
use crate::approval::quorum::Requirements;
use crate::base::error::{ErrorKind, Result};
use crate::ci::comments::{ForgeSession, Thread, key_of, marked, may_not_ask_about};
use crate::ci::event::StartedBy;
use crate::engine::Project;
use crate::forge::{Comment, Host, Topic};
use crate::model::ids::PlanId;
use crate::render::markdown;
use crate::render::markdown::marker::MARKER_START;
use crate::state::format::record::{self, Held};

pub struct CommandReader<'a> {
    pub session: &'a ForgeSession,
    pub project: &'a Project,
    pub started_by: &'a StartedBy,
}

/// The result of [`CommandReader::read`], apart from its changes to the approvals.
#[derive(Default)]
pub struct CommandsRead {
    /// Why the command that started this run was refused, if it was.
    pub refusal: Option<String>,
    /// The threads that the commands concern. The run's result is posted there.
    pub topics: BTreeSet<Topic>,
}

/// A comment that mentions the command, or a run that was started by hand with a plan id.
struct FoundCommand {
    /// Identifies the command in the list of spent commands, so that it is carried out only once.
    key: String,
    user: String,
    /// The command, or the reason why it is not valid.
    command: Result<ApprovalCommand, String>,
    time: Timestamp,
    topic: Option<Topic>,
    started_this_run: bool,
}

impl CommandReader<'_> {
    /// Carries out each command whose key is not in `spent`, by recording it in `approvals`.
    pub async fn read(
        &self,
        spent: &[String],
        requirements: &Requirements<'_>,
        approvals: &mut Approvals,
    ) -> Result<CommandsRead> {
        let mut read = CommandsRead::default();
        for found in self.find_all(&approvals.held, spent).await? {
            if spent.contains(&found.key) {
                continue;
            }
            match self.carry_out(&found, requirements, approvals).await? {
                Ok(command) => {
                    read.topics.extend(found.topic);
                    if command.verb == Verb::Approve {
                        let released = approvals.held.iter().filter(|held| command.names(held));
                        read.topics
                            .extend(released.filter_map(|held| held.pull_request).map(Topic::Pull));
                    }
                }
                Err(why)
                    if found.started_this_run
                        && !self.is_a_siblings(&found, &approvals.held).await? =>
                {
                    read.refusal = Some(why);
                }
                Err(_) => {}
            }
        }
        Ok(read)
    }

    /// Whether the command is for another environment: one that has held its plan, or has carried it
    /// out. One comment starts the jobs of all environments, and the others must not refuse it.
    async fn is_a_siblings(&self, found: &FoundCommand, own: &[Held]) -> Result<bool> {
        let Ok(command) = &found.command else { return Ok(false) };
        if own.iter().any(|held| command.names(held)) {
            return Ok(false);
        }
        for sibling in
            self.project.configs.iter().filter(|config| self.project.is_sibling(&config.name))
        {
            let Some((_, state)) = self.project.sibling_state(&sibling.name).await? else {
                continue;
            };
            let record = state.contents.project()?;
            if record.spent_commands.contains(&found.key)
                || record.held.iter().any(|held| command.names(held))
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The inner error says why the command is refused. The outer error is a failed request to the
    /// forge.
    async fn carry_out<'f>(
        &self,
        found: &'f FoundCommand,
        requirements: &Requirements<'_>,
        approvals: &mut Approvals,
    ) -> Result<Result<&'f ApprovalCommand, String>> {
        let FoundCommand { key, user, topic, .. } = found;
        let command = match &found.command {
            Ok(command) => command,
            Err(why) => return Ok(Err(why.clone())),
        };
        // A command whose plan id matches no held change is refused anyway, so its sender's
        // permissions are not looked up.
        let can_write = approvals.held.iter().any(|held| command.names(held))
            && match self.session.can_write(user).await {
                Err(error) if error.kind == ErrorKind::Forbidden => {
                    return Ok(Err(may_not_ask_about(user)));
                }
                answer => answer?,
            };
        let named = approvals.held.iter().filter(|held| command.names(held));
        let users =
            named.flat_map(|held| &held.approvers).chain([user]).map(String::as_str).collect();
        let wanted = if can_write { requirements.teams.clone() } else { BTreeSet::new() };
        let teams = self.session.teams.look_up(&wanted, &users).await;
        let sender = Sender {
            teams: &teams,
            user,
            countersign: self.session.me().await?,
            can_write,
            time: found.time,
            pull_request: topic.and_then(Topic::pull),
            key,
        };
        Ok(command.carry_out(&sender, requirements, approvals).map(|()| command))
    }

    async fn find_all(&self, held: &[Held], spent: &[String]) -> Result<Vec<FoundCommand>> {
        let mut found = Vec::new();
        for topic in self.topics(held).await? {
            found.extend(self.in_thread(&self.session.thread(topic).await?, held, spent).await?);
        }
        if let StartedBy::Hand(Some(plan_id)) = self.started_by {
            let run = self.project.host.as_ref().map(Host::run_id).unwrap_or_default();
            found.push(FoundCommand {
                // A rerun has the same key, so it does not count as a new approval.
                key: format!("run {run}"),
                user: self.session.client.starter().await?,
                command: Ok(ApprovalCommand {
                    verb: Verb::Approve,
                    plan_id: plan_id.clone(),
                    only: Vec::new(),
                }),
                time: record::now(),
                topic: None,
                started_this_run: true,
            });
        }
        Ok(found)
    }

    /// The threads where the `held` changes are posted, and the thread whose comment started this
    /// run.
    async fn topics(&self, held: &[Held]) -> Result<BTreeSet<Topic>> {
        let mut topics: BTreeSet<Topic> =
            held.iter().filter_map(|held| held.pull_request).map(Topic::Pull).collect();
        let mut needs_issue = held.iter().any(|held| held.pull_request.is_none());
        match self.started_by {
            StartedBy::Comment { topic: Topic::Issue(_), .. } => needs_issue = true,
            StartedBy::Comment { topic, .. } => {
                topics.insert(*topic);
            }
            _ => {}
        }
        if needs_issue {
            let (issues, marker) = (
                self.session.own_issues().await?,
                markdown::marker("drift", &self.project.config.name),
            );
            topics.extend(marked(&issues, &marker).next().map(|issue| Topic::Issue(issue.number)));
        }
        Ok(topics)
    }

    async fn in_thread(
        &self,
        thread: &Thread<'_>,
        held: &[Held],
        spent: &[String],
    ) -> Result<Vec<FoundCommand>> {
        let (topic, project) = (thread.topic, self.project.config.project_name());
        // Skip Countersign's own comments, which mention the command too.
        let others =
            thread.comments.iter().filter(|comment| !comment.body.starts_with(MARKER_START));
        let mentions: Vec<_> = others
            .filter_map(|comment| match parse(&comment.body)? {
                CommentCommand::Approval(command) => Some((comment, command)),
                CommentCommand::Operation(_) => None,
            })
            .collect();
        if mentions.is_empty() {
            return Ok(Vec::new());
        }
        let counts_from = match topic {
            Topic::Pull(number) => self.session.client.pull_request(number).await?.merged_at,
            Topic::Issue(_) => Some(Timestamp::MIN),
        };
        let me = self.session.me().await?;
        let mut found = Vec::new();
        for (comment, command) in mentions {
            let is_another_projects = command.as_ref().is_ok_and(|command| {
                !held.iter().any(|held| command.names(held))
                    && is_posted_by_others_only(&command.plan_id, project, &thread.comments, me)
            });
            // A refused command stays refused, whatever has changed since. The refusal's author is
            // not checked, because the token's user may have changed. That is safe: a forged
            // refusal can only keep a change held.
            let reply = markdown::reply_marker(comment.id, project);
            let is_refused = thread.comments.iter().any(|answer| answer.body.starts_with(&reply));
            if is_another_projects || is_refused {
                continue;
            }
            let key = key_of(topic, comment);
            if spent.contains(&key) {
                continue;
            }
            let last_edit = self.session.client.last_edit(comment).await?;
            found.push(FoundCommand {
                key,
                user: comment.author.clone(),
                time: comment.created_at,
                command: check_comment(comment, &last_edit, counts_from).and(command),
                started_this_run: *self.started_by == StartedBy::Comment { topic, id: comment.id },
                topic: Some(topic),
            });
        }
        Ok(found)
    }
}

/// Whether Countersign has posted the plan id `id` for another project and not for `project`. `me`
/// is the user that Countersign comments as.
fn is_posted_by_others_only(id: &PlanId, project: &str, comments: &[Comment], me: &str) -> bool {
    let quoted = format!("`{id}`");
    let own_marker = format!(" project={project} ");
    let posts: Vec<&Comment> = comments
        .iter()
        .filter(|comment| {
            comment.author == me
                && comment.body.starts_with(MARKER_START)
                && comment.body.contains(&quoted)
        })
        .collect();
    !posts.is_empty()
        && !posts
            .iter()
            .any(|post| post.body.lines().next().is_some_and(|marker| marker.contains(&own_marker)))
}
