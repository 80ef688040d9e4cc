//! Stores the state in GitLab's generic package registry. Job artifacts would not work: GitLab
//! serves only those of the last successful pipeline, so the state that a failed apply saved could
//! not be read.

use ::http::Method;
use async_trait::async_trait;
use serde_json::Value;

use super::api::Body;
use super::contract::{CheckState, CommitStatus, Forge};
use super::gitlab::GitLab;
use super::host::Host;
use crate::base::error::Result;
use crate::base::http;
use crate::base::retry::Repeat;
use crate::model::ids::CommitId;
use crate::state::store::ArtifactService;

pub struct GitLabPackages {
    gitlab: GitLab,
    client: reqwest::Client,
}

impl GitLabPackages {
    pub fn new(host: &Host) -> Result<Self> {
        let mut gitlab = GitLab::with_token(host, host.state_token()?)?;
        gitlab.api.token_advice = "set the protected variable COUNTERSIGN_STATE_TOKEN to a \
                                   project access token with the scope `api` and a role that may \
                                   merge to the default branch";
        Ok(Self { gitlab, client: host.api()?.1 })
    }

    /// The API path of the state file. Each upload adds another file of this name, and GitLab
    /// serves the newest.
    fn path(&self, name: &str) -> String {
        format!("{}/packages/generic/{name}/current/state.zip", self.gitlab.project)
    }
}

#[async_trait(?Send)]
impl ArtifactService for GitLabPackages {
    fn describe(&self) -> String {
        "the generic package".into()
    }

    async fn download(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let found = self.gitlab.api.download(&self.path(name), &self.client).await?;
        if found.is_none() {
            // A token that may not see the project also gets 404. Fail in that case, instead of
            // reporting that there is no state.
            self.gitlab.api.get::<Value>(&self.gitlab.project).await?;
        }
        Ok(found)
    }

    async fn upload(&self, name: &str, zip: Vec<u8>) -> Result<()> {
        let (api, path) = (&self.gitlab.api, self.path(name));
        let reply = api.exchange(Method::PUT, &path, &Body::Bytes(zip), Repeat::Safe).await?;
        match reply.status {
            200 | 201 => Ok(()),
            400 => Err(api
                .refusal(&Method::PUT, &path, &reply)
                .about("the group must allow duplicate generic packages of this name")),
            _ => Err(api.refusal(&Method::PUT, &path, &reply)),
        }
    }

    async fn marks(&self, commit: &str) -> Result<Vec<(String, String)>> {
        let statuses: Vec<Value> = self
            .gitlab
            .api
            .list(
                &format!(
                    "{}/repository/commits/{}/statuses",
                    self.gitlab.project,
                    http::encode(commit)
                ),
                None,
            )
            .await?;
        Ok(statuses
            .iter()
            .filter_map(|status| {
                Some((
                    status["name"].as_str()?.to_owned(),
                    status["description"].as_str()?.to_owned(),
                ))
            })
            .collect())
    }

    async fn mark(&self, commit: &str, context: &str, description: &str) -> Result<()> {
        self.gitlab
            .set_status(
                &CommitId::new(commit),
                &CommitStatus { context, state: CheckState::Success, description },
            )
            .await
    }
}
