//! `init` for GitHub, Gitea and Forgejo: renders and writes the workflow file.

use serde::Serialize;

use super::scaffold::{Scaffold, and_vault_token, render, write, yaml};
use crate::base::error::{Error, Result};
use crate::engine::Project;
use crate::engine::commands::ci_files::{Server, UPLOAD_V3, UPLOAD_V4, variable_suffix};
use crate::forge::Flavor;
use crate::input::config::{AuthMethod, StoreKind};

const WORKFLOW: &str = include_str!("../scaffold/workflow.yml.j2");
const LOCAL_ACTION: &str = ".github/actions/countersign";

/// The variables of `workflow.yml.j2`.
#[derive(Serialize)]
struct View {
    name: String,
    title: String,
    /// The jobs that apply, in order.
    jobs: Vec<Job>,
    /// `branch`, `uses` and `directory` are already written as YAML scalars, quoted if needed.
    branch: String,
    uses: String,
    directory: Option<String>,
    gitea: bool,
    /// Whether the server can queue more than one waiting job.
    queues: bool,
    /// The version of `upload-artifact`, with a comment that names it.
    upload: String,
    artifact: bool,
    /// Whether a group of approvers has one of the forge's teams.
    teams: bool,
}

/// The job that applies the project, or one of its environments.
#[derive(Serialize)]
struct Job {
    id: String,
    /// The environment's name, as it is and as a YAML scalar.
    environment: Option<(String, String)>,
    /// The ids of the jobs that it waits for.
    needs: Vec<String>,
    /// The name of the CI's environment, which also starts that of the concurrency group.
    name: String,
    /// What the names of the secrets with its keys end in.
    key_suffix: String,
    /// What the names of its Vault variables end in, in the CI's settings.
    vault_suffix: String,
    /// What the names of the variables that Countersign reads end in.
    own_suffix: String,
    jwt: bool,
    /// Whether the config has no address for it, or a variable may override that.
    needs_address: bool,
}

/// A job's id may have no dot.
fn job_id(environment: &str) -> String {
    format!("apply-{}", environment.replace('.', "-"))
}

impl Scaffold<'_> {
    pub(super) async fn workflow(&mut self) -> Result<()> {
        let config = &self.project.config;
        let gitea = self.args.forge == Flavor::Gitea;
        let name = self.ci_name();
        let server = if gitea { Server::Gitea } else { Server::of_github(self.project).await };
        let view = View {
            queues: server == Server::GitHubCloud,
            upload: if server.needs_upload_v3() {
                format!("{UPLOAD_V3} # v3.2.1-node20")
            } else {
                format!("{UPLOAD_V4} # v4.6.2")
            },
            jobs: self.projects.iter().map(|project| self.job(project)).collect::<Result<_>>()?,
            title: format!("C{}", name[1..].replacen('-', " ", 1)),
            name,
            branch: scalar(&self.branch)?,
            uses: scalar(self.args.action.as_deref().unwrap_or(&format!("./{LOCAL_ACTION}")))?,
            directory: self.directory().map(|path| scalar(&path)).transpose()?,
            gitea,
            artifact: config.state.store == StoreKind::Artifact,
            teams: !config.approval.teams().is_empty(),
        };
        // Forgejo reads no other folder once it has its own.
        let is_forgejo = self.top().join(".forgejo/workflows").exists();
        let folder = self.top().join(match server {
            Server::Gitea if is_forgejo => ".forgejo",
            Server::Gitea => ".gitea",
            _ => ".github",
        });
        write(
            self.context,
            &folder.join(format!("workflows/{}.yml", view.name)),
            &render(WORKFLOW, &view)?,
        )?;
        self.add_workflow_steps(&view);
        Ok(())
    }

    fn job(&self, project: &Project) -> Result<Job> {
        let (config, environment) = (&project.config, project.environment());
        let key_suffix = variable_suffix(config.project_name()) + project.env.suffix();
        // Gitea has no environments to keep secrets apart.
        let is_gitea = self.args.forge == Flavor::Gitea;
        Ok(Job {
            id: environment.map_or("apply".into(), job_id),
            environment: environment
                .map(|name| Ok::<_, Error>((name.to_owned(), scalar(name)?)))
                .transpose()?,
            needs: config.environments.waited_for().map(|other| job_id(&other.name)).collect(),
            name: self.ci_name() + &environment.map(|name| format!("-{name}")).unwrap_or_default(),
            vault_suffix: if is_gitea {
                key_suffix.clone()
            } else {
                project.env.suffix().to_owned()
            },
            own_suffix: project.env.suffix().to_owned(),
            jwt: config.vault.auth.method == AuthMethod::Jwt,
            needs_address: environment.is_none() || config.vault.address.is_none(),
            key_suffix,
        })
    }

    fn add_workflow_steps(&mut self, view: &View) {
        let lacks_action = self.args.action.is_none() && !self.top().join(LOCAL_ACTION).exists();
        let steps = &mut self.steps;
        if lacks_action {
            steps.plan.push(format!(
                "In the workflow, replace ./{LOCAL_ACTION} with Countersign's OWNER/REPO@COMMIT, \
                 or copy its repository to that folder."
            ));
        }
        if view.gitea {
            steps.plan.push(
                "Add the secret COUNTERSIGN_GITEA_TOKEN: a bot user's token with the scopes \
                 write:repository, write:issue and read:user."
                    .into(),
            );
            steps.plan.push(
                "Use a runner image that has cargo, or give the action a `release-mirror` or a \
                 `binary`. Forgejo's usual image has no cargo."
                    .into(),
            );
        }
        for (index, (job, project)) in view.jobs.iter().zip(self.projects).enumerate() {
            let Job { name, key_suffix, vault_suffix, .. } = job;
            let address = if job.needs_address {
                format!("the variable VAULT_ADDR{vault_suffix}, and as secrets")
            } else {
                "the secrets".into()
            };
            let given = format!(
                "{address} COUNTERSIGN_STATE_KEY{key_suffix}{}",
                and_vault_token(project, vault_suffix)
            );
            steps.apply.push(if index > 0 && view.gitea {
                format!("Add {given}.")
            } else if index > 0 {
                format!("Create the environment `{name}` in the same way. Give it {given}.")
            } else if view.gitea {
                format!("Add {given}. Whoever may push a branch can read them, so let others contribute from forks.")
            } else {
                format!(
                    "Create the environment `{name}`, and limit it to {} with \"Selected branches and tags\", \
                     not \"Protected branches only\". Give it {given}. A private repository on the Free plan has no \
                     environments, so there whoever may push a branch can read these.",
                    self.branch
                )
            });
        }
        if view.gitea {
            let has_jwt = view.jobs.iter().any(|job| job.jwt);
            steps.apply.push(format!(
                "Use Gitea 1.26 or Forgejo 14, or newer: on an older server, a second merge cancels \
                 the running apply.{}",
                if has_jwt { " The login to Vault needs Forgejo 15; the workflow has `enable-openid-connect` for it." } else { "" }
            ));
        }
        let plan_keys = Vec::from_iter(
            view.jobs.iter().map(|job| format!("COUNTERSIGN_PLAN_KEY{}", job.key_suffix)),
        );
        let plural = if plan_keys.len() > 1 { "s" } else { "" };
        steps.apply.push(format!(
            "Only for Workspaces: add the repository secret{plural} {}.",
            plan_keys.join(", ")
        ));
    }
}

/// Writes `text` as a YAML scalar that is safe to put in a workflow.
fn scalar(text: &str) -> Result<String> {
    // A workflow evaluates `${{ }}` even inside quotes.
    if text.contains("${{") || text.contains('\n') {
        return Err(Error::new(
            format!("`{text}` cannot stand in a workflow"),
            "choose a plain name",
        ));
    }
    Ok(yaml(&text)?.trim_end().to_owned())
}
