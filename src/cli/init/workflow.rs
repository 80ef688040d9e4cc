//! `init` for GitHub, Gitea and Forgejo: renders and writes the workflow file.

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use serde::Serialize;

use super::scaffold::{Scaffold, write, yaml};
use crate::base::error::{Context as _, Error, Result};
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
    /// The suffix of the names of the secrets that contain this project's keys.
    key_suffix: String,
    /// `branch`, `uses` and `directory` are already written as YAML scalars, quoted if needed.
    branch: String,
    uses: String,
    directory: Option<String>,
    gitea: bool,
    /// Whether the server can queue more than one waiting job.
    queues: bool,
    /// The version of `upload-artifact`, with a comment that names it.
    upload: String,
    jwt: bool,
    artifact: bool,
}

impl Scaffold<'_> {
    pub(super) async fn workflow(&mut self) -> Result<()> {
        let config = &self.project.config;
        let gitea = self.args.forge == Flavor::Gitea;
        let suffix =
            if config.name == "default" { String::new() } else { format!("-{}", config.name) };
        let server = if gitea { Server::Gitea } else { Server::of_github(self.project).await };
        let view = View {
            queues: server == Server::GitHubCloud,
            upload: if server.needs_upload_v3() {
                format!("{UPLOAD_V3} # v3.2.1-node20")
            } else {
                format!("{UPLOAD_V4} # v4.6.2")
            },
            name: format!("countersign{suffix}"),
            key_suffix: variable_suffix(&config.name),
            title: format!("Countersign{}", suffix.replacen('-', " ", 1)),
            branch: scalar(&self.branch)?,
            uses: scalar(self.args.action.as_deref().unwrap_or(&format!("./{LOCAL_ACTION}")))?,
            directory: self.directory().map(|path| scalar(&path)).transpose()?,
            gitea,
            jwt: config.vault.auth.method == AuthMethod::Jwt,
            artifact: config.state.store == StoreKind::Artifact,
        };
        // Forgejo reads no other folder once it has its own.
        let is_forgejo = self.top().join(".forgejo/workflows").exists();
        let folder = self.top().join(match server {
            Server::Gitea if is_forgejo => ".forgejo",
            Server::Gitea => ".gitea",
            _ => ".github",
        });
        write(self.context, &folder.join(format!("workflows/{}.yml", view.name)), &render(&view)?)?;
        self.add_workflow_steps(&view);
        Ok(())
    }

    fn add_workflow_steps(&mut self, view: &View) {
        let token = self.and_vault_token();
        let suffix = &view.key_suffix;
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
            let token = if token.is_empty() { String::new() } else { format!("{token}{suffix}") };
            steps.apply.push(format!(
                "Add the variable VAULT_ADDR{suffix}, and as secrets \
                 COUNTERSIGN_STATE_KEY{suffix}{token}. Whoever may push a branch can read them, \
                 so let others contribute from forks."
            ));
            steps.apply.push(format!(
                "Use Gitea 1.26 or Forgejo 14, or newer: on an older server, a second merge cancels \
                 the running apply.{}",
                if view.jwt { " The login to Vault needs Forgejo 15; the workflow has `enable-openid-connect` for it." } else { "" }
            ));
        } else {
            steps.apply.push(format!(
                "Create the environment `{}`, and limit it to {} with \"Selected branches and tags\", \
                 not \"Protected branches only\". Give it the variable VAULT_ADDR, and as secrets \
                 COUNTERSIGN_STATE_KEY{suffix}{token}. A private repository on the Free plan has no \
                 environments, so there whoever may push a branch can read these.",
                view.name, self.branch
            ));
        }
        steps.apply.push(format!(
            "Only for Workspaces: add the repository secret COUNTERSIGN_PLAN_KEY{suffix}."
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

fn render(view: &View) -> Result<String> {
    let mut environment = minijinja::Environment::new();
    let syntax = SyntaxConfig::builder()
        .variable_delimiters("<<", ">>")
        .trim_blocks(true)
        .keep_trailing_newline(true)
        .build();
    environment.set_syntax(syntax.context("cannot write the workflow", "")?);
    environment.render_str(WORKFLOW, Serde(view)).context("cannot write the workflow", "")
}
