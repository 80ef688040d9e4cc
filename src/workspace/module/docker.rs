//! Registry credentials from Docker's config.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;
use tokio::io::AsyncWriteExt;

use crate::base::env::Env;
use crate::base::error::{Error, Result};

/// The user name and password for `registry`, if Docker has them.
pub async fn credentials(env: &Env, registry: &str) -> Result<Option<(String, String)>> {
    let folder =
        env.get("DOCKER_CONFIG").map(PathBuf::from).or_else(|| Some(env.home()?.join(".docker")));
    let file = folder.and_then(|folder| std::fs::read_to_string(folder.join("config.json")).ok());
    let server = if registry == "docker.io" { "https://index.docker.io/v1/" } else { registry };
    for text in env.get("DOCKER_AUTH_CONFIG").into_iter().chain(file.as_deref()) {
        let config: Value = serde_json::from_str(text).map_err(|_| {
            Error::new(
                "Docker's config is not valid JSON",
                "mend it, or log in to the registry again",
            )
        })?;
        let is_for_server = |key: &str| {
            key == server
                || key.split_once("://").map_or(key, |(_, rest)| rest).trim_end_matches('/')
                    == server
        };
        let entry =
            config["auths"].as_object().into_iter().flatten().find(|(key, _)| is_for_server(key));
        if let Some(found) = entry.and_then(|(_, entry)| stored(entry)) {
            return Ok(Some(found));
        }
        if let Some(helper) =
            config["credHelpers"][server].as_str().or(config["credsStore"].as_str())
            && let Ok(Some(found)) =
                tokio::time::timeout(Duration::from_secs(60), ask(helper, server)).await
        {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

fn stored(entry: &Value) -> Option<(String, String)> {
    let Some(auth) = entry["auth"].as_str().filter(|auth| !auth.is_empty()) else {
        return pair(entry, "username", "password");
    };
    let decoded = String::from_utf8(BASE64_STANDARD.decode(auth).ok()?).ok()?;
    decoded.split_once(':').map(|(user, password)| (user.to_owned(), password.to_owned()))
}

fn pair(value: &Value, user: &str, password: &str) -> Option<(String, String)> {
    Some((value[user].as_str()?.to_owned(), value[password].as_str()?.to_owned()))
}

/// A helper that is missing or has nothing means an anonymous pull, as it does for a public package.
async fn ask(helper: &str, server: &str) -> Option<(String, String)> {
    let mut command = tokio::process::Command::new(format!("docker-credential-{helper}"));
    let mut child = command
        .arg("get")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .ok()?;
    child.stdin.take()?.write_all(server.as_bytes()).await.ok()?;
    pair(
        &serde_json::from_slice(&child.wait_with_output().await.ok()?.stdout).ok()?,
        "Username",
        "Secret",
    )
}
