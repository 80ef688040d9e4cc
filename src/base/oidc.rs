//! Gets the CI job's OIDC identity token, for logins that need no stored secret.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::Value;

use super::env::Env;
use super::error::{Error, Result};
use super::http;

/// Returns an identity token for `audience`. GitHub issues one on request. GitLab puts the tokens
/// that the job declares into environment variables, so those whose names end in `ID_TOKEN` are
/// searched.
pub async fn token(env: &Env, audience: &str) -> Result<String> {
    if let (Some(url), Some(bearer)) =
        (env.get("ACTIONS_ID_TOKEN_REQUEST_URL"), env.token("ACTIONS_ID_TOKEN_REQUEST_TOKEN")?)
    {
        let url = http::parse_url(url, "ACTIONS_ID_TOKEN_REQUEST_URL")?;
        let request = http::build(http::client_for(&url))?
            .get(url)
            .query(&[("audience", audience)])
            .bearer_auth(bearer);
        let reply = async { request.send().await?.error_for_status()?.json::<Value>().await }.await;
        let token = reply.map_err(http::describe).and_then(|reply| {
            reply["value"].as_str().map(str::to_owned).ok_or_else(|| "the reply has none".into())
        });
        return token.map_err(|why| {
            Error::new(
                format!("cannot get an identity token from GitHub: {why}"),
                "run the job again",
            )
        });
    }
    let is_for_audience = |token: &&str| {
        claims(token).is_some_and(|claims| {
            claims["aud"] == audience
                || claims["aud"].as_array().is_some_and(|all| all.iter().any(|one| one == audience))
        })
    };
    let mut declared =
        env.iter().filter(|(name, _)| name.ends_with("ID_TOKEN")).map(|(_, value)| value.trim());
    declared.find(is_for_audience).map(str::to_owned).ok_or_else(|| {
        Error::new(
            format!("this job has no identity token for the audience `{audience}`"),
            "on GitHub, give the job `id-token: write`; on GitLab, declare one under `id_tokens` \
             with that `aud` and a name that ends in ID_TOKEN",
        )
    })
}

/// Decodes a JWT's payload without verifying its signature.
pub fn claims(token: &str) -> Option<Value> {
    serde_json::from_slice(
        &BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('=')).ok()?,
    )
    .ok()
}
