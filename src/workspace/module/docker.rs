//! Reads registry credentials from Docker's config and credential helpers.

use std::path::PathBuf;
use std::time::Duration;

use docker_credential::{DockerCredential, get_credential_from_reader};
use serde_json::{Map, Value, json};

use crate::base::env::Env;
use crate::base::error::{Error, Result};

const HELPER_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Login {
    /// As for a public package.
    Anonymous,
    Password {
        user: String,
        password: String,
    },
    /// What `docker login` stores in place of a password for some registries, such as Azure's.
    IdentityToken(String),
}

pub async fn credentials(env: &Env, registry: &str) -> Result<Login> {
    let folder =
        env.get("DOCKER_CONFIG").map(PathBuf::from).or_else(|| Some(env.home()?.join(".docker")));
    let file = folder.and_then(|folder| std::fs::read_to_string(folder.join("config.json")).ok());
    let server = if registry == "docker.io" { "https://index.docker.io/v1/" } else { registry };
    // GitLab's runners pass a whole config in DOCKER_AUTH_CONFIG.
    for text in env.get("DOCKER_AUTH_CONFIG").into_iter().chain(file.as_deref()) {
        let mut config: Map<String, Value> = serde_json::from_str(text).map_err(|_| {
            Error::new(
                "Docker's config is not valid JSON",
                "fix it, or log in to the registry again",
            )
        })?;
        // Docker asks its credential helpers first, so an old entry in `auths` must not win. The
        // `docker_credential` crate prefers `auths` to `credsStore`, so give it the config without
        // `auths` first, and then `auths` alone.
        let stored = json!({"auths": config.remove("auths")});
        for part in [config.into(), stored] {
            if let Some(found) = look_up(part, server.to_owned()).await {
                return Ok(found);
            }
        }
    }
    Ok(Login::Anonymous)
}

/// Looks up `server` on a separate thread with a timeout, because a credential helper may wait for
/// user input.
async fn look_up(config: Value, server: String) -> Option<Login> {
    let look_up = move || get_credential_from_reader(config.to_string().as_bytes(), &server).ok();
    match tokio::time::timeout(HELPER_TIMEOUT, tokio::task::spawn_blocking(look_up))
        .await
        .ok()?
        .ok()??
    {
        DockerCredential::UsernamePassword(user, password) => {
            Some(Login::Password { user, password })
        }
        DockerCredential::IdentityToken(token) => Some(Login::IdentityToken(token)),
    }
}
