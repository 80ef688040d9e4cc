//! Detects from environment variables which forge this job runs on, and reads that forge's
//! addresses, tokens and run ids from them.

use reqwest::Url;

use crate::base::env::Env;
use crate::base::error::{Context, Result};
use crate::base::http;
use crate::git::ForgeLogin;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "lower")]
pub enum Flavor {
    GitHub,
    GitLab,
    /// Forgejo too.
    Gitea,
}

/// The variable that has the address of this run's page, once the forge has been asked for it.
pub const RUN_URL: &str = "COUNTERSIGN_RUN_URL";

/// Whether `url`, of a server or a Git remote, is GitHub's own service and not an Enterprise Server.
pub fn is_github_cloud(url: &str) -> bool {
    let host = url
        .rsplit("://")
        .next()
        .and_then(|rest| rest.split('/').next()?.rsplit('@').next()?.split(':').next());
    // An SSH alias, such as `github.com-work`, starts with the real name.
    host.is_some_and(|host| {
        host.starts_with("github.com-")
            || [".github.com", ".ghe.com"].iter().any(|end| format!(".{host}").ends_with(end))
    })
}

/// The forge that this job runs on, with the job's environment variables.
#[derive(Clone)]
pub struct Host {
    pub flavor: Flavor,
    pub(super) env: Env,
}

impl Host {
    /// Returns `None` if no forge's variables are set. Setting the same variables outside CI lets a
    /// laptop read state that is stored as an artifact.
    pub fn detect(env: &Env) -> Option<Self> {
        let is_set = |name| env.get(name).is_some();
        let flavor = if is_set("GITLAB_CI") || is_set("CI_API_V4_URL") {
            Flavor::GitLab
        } else if is_set("GITEA_ACTIONS")
            || is_set("FORGEJO_ACTIONS")
            || env
                .get("GITHUB_API_URL")
                .is_some_and(|url| url.trim_end_matches('/').ends_with("/api/v1"))
        {
            Flavor::Gitea
        } else if is_set("GITHUB_ACTIONS") || is_set("GITHUB_REPOSITORY") {
            Flavor::GitHub
        } else {
            return None;
        };
        Some(Self { flavor, env: env.clone() })
    }

    pub(super) fn token(&self) -> Result<Option<&str>> {
        let names: &[&str] = match self.flavor {
            Flavor::GitHub => &["GITHUB_TOKEN"],
            Flavor::GitLab => &["GITLAB_TOKEN"],
            Flavor::Gitea => &["GITEA_TOKEN", "GITHUB_TOKEN"],
        };
        names.iter().find_map(|name| self.env.token(name).transpose()).transpose()
    }

    fn server(&self) -> Option<&str> {
        match self.flavor {
            Flavor::GitHub => self.env.get("GITHUB_SERVER_URL").or(Some("https://github.com")),
            Flavor::Gitea => self.env.get("GITHUB_SERVER_URL"),
            Flavor::GitLab => self.env.get("CI_SERVER_URL"),
        }
    }

    /// The API's root URL, and an HTTP client for it. The client also trusts GitLab's private CA if
    /// the runner names one.
    pub(super) fn api(&self) -> Result<(Url, reqwest::Client)> {
        let (name, default) = match self.flavor {
            Flavor::GitHub => ("GITHUB_API_URL", Some("https://api.github.com")),
            Flavor::Gitea => ("GITHUB_API_URL", None),
            Flavor::GitLab => ("CI_API_V4_URL", None),
        };
        let url = http::parse_url(
            self.env.get(name).or(default).map_or_else(|| self.env.of_ci(name), Ok)?,
            name,
        )?;
        let mut builder = http::client_for(&url);
        if let Some(path) = self.env.get("CI_SERVER_TLS_CA_FILE") {
            let pem = std::fs::read(path).on_file(path.as_ref())?;
            builder = builder.tls_certs_merge(http::certificates(&pem, "CI_SERVER_TLS_CA_FILE")?);
        }
        Ok((url, http::build(builder)?))
    }

    /// The token for the state store: `COUNTERSIGN_STATE_TOKEN`, or else the forge's token. The
    /// separate variable lets state be written with a token that pull requests never see.
    pub(super) fn state_token(&self) -> Result<Option<&str>> {
        Ok(self.env.token("COUNTERSIGN_STATE_TOKEN")?.or(self.token()?))
    }

    pub(super) fn has_state_token(&self) -> bool {
        self.env.get("COUNTERSIGN_STATE_TOKEN").is_some()
    }

    /// Whether the CI file that `init` writes is sure to keep a recovery file as an artifact. The
    /// upload action for other servers depends on their version.
    pub fn keeps_artifacts(&self) -> bool {
        self.flavor == Flavor::GitLab
            || (self.flavor == Flavor::GitHub && self.server().is_some_and(is_github_cloud))
    }

    pub fn git_credentials(&self) -> Result<Option<ForgeLogin>> {
        let token = self.state_token()?;
        let user = if self.flavor == Flavor::GitLab { "oauth2" } else { "x-access-token" };
        Ok(token.zip(self.server()).map(|(token, server)| ForgeLogin {
            server: server.to_owned(),
            user,
            token: token.to_owned(),
        }))
    }

    /// The Git URL of the merge request's target project, if this GitLab pipeline runs in a fork.
    /// The fork's own remote has neither the target branch nor the state.
    pub fn upstream(&self) -> Option<String> {
        let runs_in_fork =
            self.env.get("CI_MERGE_REQUEST_PROJECT_ID")? != self.env.get("CI_PROJECT_ID")?;
        if !runs_in_fork {
            return None;
        }
        self.env.get("CI_MERGE_REQUEST_PROJECT_URL").map(|url| format!("{url}.git"))
    }

    pub fn actor(&self) -> Option<&str> {
        ["GITHUB_TRIGGERING_ACTOR", "GITHUB_ACTOR", "GITLAB_USER_LOGIN"]
            .iter()
            .find_map(|name| self.env.get(name))
    }

    /// Identifies this run for [`Forge::has_ended`](super::Forge::has_ended): the job's id on
    /// GitLab, and `RUN_ID/ATTEMPT` elsewhere.
    pub fn run(&self) -> Option<String> {
        match self.flavor {
            Flavor::GitLab => self.env.get("CI_JOB_ID").map(str::to_owned),
            _ => Some(format!(
                "{}/{}",
                self.env.get("GITHUB_RUN_ID")?,
                self.env.get("GITHUB_RUN_ATTEMPT").unwrap_or("1")
            )),
        }
    }

    /// [`Host::run`] without the attempt, so that on GitHub and Gitea a run and its reruns have the
    /// same id. Empty outside CI.
    pub fn run_id(&self) -> String {
        self.run().unwrap_or_default().chars().take_while(char::is_ascii_alphanumeric).collect()
    }

    pub fn run_url(&self) -> Option<String> {
        if let Some(url) = self.env.get(RUN_URL) {
            return Some(url.to_owned());
        }
        let number = match self.flavor {
            Flavor::GitLab => return self.env.get("CI_JOB_URL").map(str::to_owned),
            Flavor::GitHub => self.env.get("GITHUB_RUN_ID")?,
            Flavor::Gitea => self.env.get("GITHUB_RUN_NUMBER")?,
        };
        Some(format!(
            "{}/{}/actions/runs/{number}",
            self.server()?.trim_end_matches('/'),
            self.env.get("GITHUB_REPOSITORY")?
        ))
    }
}
