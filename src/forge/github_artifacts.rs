//! Stores the state as a GitHub Actions artifact. Downloads use the REST API, and uploads use
//! version 4 of the artifact protocol.

use std::cell::Cell;

use ::http::Method;
use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{Api, Body, Plain};
use super::contract::{CheckState, CommitStatus, Forge};
use super::github::GitHub;
use super::host::Host;
use crate::base::error::{Error, Result};
use crate::base::retry::Repeat;
use crate::base::{digest, http, oidc};
use crate::model::ids::CommitId;
use crate::state::store::ArtifactService;

const SERVICE: &str = "/twirp/github.actions.results.api.v1.ArtifactService";
/// Suffixes of the artifact's name. An artifact cannot be changed, and a run cannot have two with
/// the same name, so a save may have to delete one first. Saves alternate between two names, so
/// that the deleted artifact is never the latest state.
const SLOTS: [&str; 2] = ["a", "b"];
/// Events whose runs use the default branch's own workflow and files.
const TRUSTED_EVENTS: [&str; 4] = ["push", "schedule", "workflow_dispatch", "issue_comment"];
const BLOCK_BYTES: usize = 8 << 20;

pub struct GitHubArtifacts {
    github: GitHub,
    host: Host,
    client: reqwest::Client,
    /// The index in [`SLOTS`] of the latest state. The next upload uses the other slot.
    latest_slot: Cell<usize>,
}

#[derive(Deserialize)]
struct Artifact {
    id: u64,
    expired: bool,
    created_at: Option<jiff::Timestamp>,
    workflow_run: Option<Run>,
}

/// GitHub may leave out any of these fields.
#[derive(Deserialize)]
struct Run {
    id: Option<u64>,
    repository_id: Option<u64>,
    head_repository_id: Option<u64>,
    head_branch: Option<String>,
}

fn plain_api(url: &str, header: Option<(&'static str, String)>) -> Result<Api> {
    let root = http::parse_url(url, "the artifact service's address")?;
    let transport = Box::new(Plain { client: http::build(http::client_for(&root))?, root, header });
    Ok(Api {
        forge: "GitHub's artifact service",
        transport,
        page_size: "",
        token_advice: "run the job again; GitHub Enterprise Server has no v4 artifacts, so use \
                       `state.store: git` there",
    })
}

impl GitHubArtifacts {
    pub fn new(host: &Host) -> Result<Self> {
        Ok(Self {
            github: GitHub::new(host)?,
            host: host.clone(),
            client: host.api()?.1,
            latest_slot: Cell::new(1),
        })
    }

    /// Whether `run` ran this repository's default branch, for one of the [`TRUSTED_EVENTS`]. The
    /// branch's name alone proves nothing: artifacts from forks appear in the same list, and a
    /// fork's branch can have any name.
    async fn is_trusted(&self, run: &Run, default_branch: &str) -> Result<bool> {
        let (Some(id), branch) = (run.id, run.head_branch.as_deref()) else { return Ok(false) };
        if branch.is_some_and(|branch| branch != default_branch) {
            return Ok(false);
        }
        let Some(found) = self.github.common.run(&id.to_string()).await? else { return Ok(false) };
        let base = run.repository_id.or(found["repository"]["id"].as_u64());
        Ok(base.is_some()
            && base == run.head_repository_id.or(found["head_repository"]["id"].as_u64())
            && branch.or(found["head_branch"].as_str()) == Some(default_branch)
            && TRUSTED_EVENTS.iter().any(|event| found["event"] == *event))
    }

    /// Returns a client for the artifact service, and the ids of the run and the job, which every
    /// call to the service must include.
    fn service(&self) -> Result<(Api, Value)> {
        let env = &self.host.env;
        let outside_action = || {
            Error::new(
                "state in an artifact can be written only by the Countersign action",
                "run this command through the action's `command` input, on the default branch",
            )
        };
        let (token, url) = env
            .token("ACTIONS_RUNTIME_TOKEN")?
            .zip(env.get("ACTIONS_RESULTS_URL"))
            .ok_or_else(outside_action)?;
        let claims = oidc::claims(token).unwrap_or_default();
        let scope = claims["scp"]
            .as_str()
            .unwrap_or_default()
            .split(' ')
            .find_map(|scope| scope.strip_prefix("Actions.Results:")?.split_once(':'));
        let (run, job) = scope.ok_or_else(outside_action)?;
        let origin = http::parse_url(url, "ACTIONS_RESULTS_URL")?.origin().ascii_serialization();
        let api = plain_api(
            &format!("{origin}{SERVICE}"),
            Some(("Authorization", format!("Bearer {token}"))),
        )?;
        Ok((api, json!({"workflow_run_backend_id": run, "workflow_job_run_backend_id": job})))
    }
}

/// Deletes this run's artifact `name`. The request needs the ids of the job that made the artifact,
/// which may be another job than the one that has `own_ids`.
async fn delete(service: &Api, own_ids: &Value, name: &str) -> Result<()> {
    let mut request = own_ids.clone();
    request["name_filter"] = name.into();
    let listed: Value =
        service.write(Method::POST, "/ListArtifacts", request, Repeat::Safe).await?;
    for artifact in listed["artifacts"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|artifact| artifact["name"] == name)
    {
        let id = |snake: &str, camel: &str| {
            artifact.get(snake).or(artifact.get(camel)).unwrap_or(&own_ids[snake]).clone()
        };
        let request = json!({
            "name": name,
            "workflow_run_backend_id": id("workflow_run_backend_id", "workflowRunBackendId"),
            "workflow_job_run_backend_id": id("workflow_job_run_backend_id", "workflowJobRunBackendId"),
        });
        service.write::<Value>(Method::POST, "/DeleteArtifact", request, Repeat::Safe).await?;
    }
    Ok(())
}

/// Uploads `zip` as blocks, followed by the list of those blocks. Every implementation of the blob
/// service accepts this form.
async fn upload_blob(signed_url: &str, zip: &[u8]) -> Result<()> {
    let (base, query) = signed_url.split_once('?').unwrap_or((signed_url, ""));
    let blob = plain_api(base, None)?;
    let put = async |parameters: String, bytes: Vec<u8>| {
        let reply = blob
            .exchange(
                Method::PUT,
                &format!("?{query}&{parameters}"),
                &Body::Bytes(bytes),
                Repeat::Safe,
            )
            .await?;
        if (200..300).contains(&reply.status) {
            Ok(())
        } else {
            Err(blob.refusal(&Method::PUT, "the upload", &reply))
        }
    };
    let mut list = String::from(r#"<?xml version="1.0" encoding="utf-8"?><BlockList>"#);
    for (number, block) in zip.chunks(BLOCK_BYTES).enumerate() {
        let id = BASE64_STANDARD.encode(format!("{number:06}"));
        put(format!("comp=block&blockid={}", http::encode(&id)), block.to_vec()).await?;
        list += &format!("<Latest>{id}</Latest>");
    }
    put("comp=blocklist".into(), (list + "</BlockList>").into_bytes()).await
}

#[async_trait(?Send)]
impl ArtifactService for GitHubArtifacts {
    fn describe(&self) -> String {
        "the artifact".into()
    }

    async fn download(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let (api, repo) = (&self.github.common.api, &self.github.common.repo);
        let mut found = Vec::new();
        for (slot, suffix) in SLOTS.iter().enumerate() {
            let artifacts: Vec<Artifact> = api
                .list(&format!("{repo}/actions/artifacts?name={name}.{suffix}"), Some("artifacts"))
                .await?;
            found.extend(artifacts.into_iter().map(|artifact| (slot, artifact)));
        }
        found.sort_by_key(|(_, artifact)| std::cmp::Reverse((artifact.created_at, artifact.id)));
        let default_branch = self.github.default_branch().await?;
        for (slot, artifact) in found {
            let Some(run) = &artifact.workflow_run else { continue };
            if !self.is_trusted(run, &default_branch).await? {
                continue;
            }
            let expired = || {
                Error::new(
                    format!("the state in the artifact `{name}` has expired"),
                    "upload a copy of it again; a scheduled run renews it, so keep the workflow's \
                     schedule on",
                )
            };
            if artifact.expired {
                return Err(expired());
            }
            self.latest_slot.set(slot);
            return api
                .download(&format!("{repo}/actions/artifacts/{}/zip", artifact.id), &self.client)
                .await?
                .map(Some)
                .ok_or_else(expired);
        }
        Ok(None)
    }

    async fn upload(&self, name: &str, zip: Vec<u8>) -> Result<()> {
        let (service, ids) = self.service()?;
        let slot = 1 - self.latest_slot.get();
        let body = |fields: Value| {
            let mut body = ids.clone();
            body["name"] = format!("{name}.{}", SLOTS[slot]).into();
            for (field, value) in fields.as_object().into_iter().flatten() {
                body[field] = value.clone();
            }
            body
        };
        let create = async || {
            service
                .exchange(
                    Method::POST,
                    "/CreateArtifact",
                    &Body::Json(body(json!({"version": 4}))),
                    Repeat::Safe,
                )
                .await
        };
        let mut reply = create().await?;
        // This run already has an artifact of that name, from an earlier save.
        if reply.status == 409 {
            delete(&service, &ids, &format!("{name}.{}", SLOTS[slot])).await?;
            reply = create().await?;
        }
        let created: Value = service.parse(&Method::POST, "/CreateArtifact", &reply)?;
        let refused = || {
            Error::new(
                "GitHub's artifact service did not take the state",
                "check the account's storage quota, and run the job again",
            )
        };
        let signed_url = created["signed_upload_url"]
            .as_str()
            .or(created["signedUploadUrl"].as_str())
            .ok_or_else(refused)?;
        upload_blob(signed_url, &zip).await?;
        let summary = json!({
            "size": zip.len().to_string(),
            "hash": format!("sha256:{}", digest::sha256(&zip)),
        });
        if service
            .write::<Value>(Method::POST, "/FinalizeArtifact", body(summary), Repeat::Safe)
            .await?["ok"]
            != true
        {
            return Err(refused());
        }
        self.latest_slot.set(slot);
        Ok(())
    }

    async fn marks(&self, commit: &str) -> Result<Vec<(String, String)>> {
        let common = &self.github.common;
        let statuses: Vec<Value> = common
            .api
            .list(
                &format!("{}/commits/{}/status", common.repo, http::encode(commit)),
                Some("statuses"),
            )
            .await?;
        Ok(statuses
            .iter()
            .filter_map(|status| {
                Some((
                    status["context"].as_str()?.to_owned(),
                    status["description"].as_str()?.to_owned(),
                ))
            })
            .collect())
    }

    async fn mark(&self, commit: &str, context: &str, description: &str) -> Result<()> {
        self.github
            .set_status(
                &CommitId::new(commit),
                &CommitStatus { context, state: CheckState::Success, description },
            )
            .await
    }
}
