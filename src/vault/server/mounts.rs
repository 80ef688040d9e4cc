//! Enables, adopts, tunes and moves secrets engines and auth methods.

use std::time::Duration;

use serde_json::{Map, Value, json};

use super::request::ResourceRequest;
use crate::base::error::{Error, Result};
use crate::base::retry::{Try, for_up_to, retry};
use crate::model::address::Address;
use crate::vault::paths::hierarchy::{covered_by, without_sudo};
use crate::vault::paths::lockout;
use crate::vault::paths::mount::{engine_type, fixed_differences, flatten, tune_body};

const REMOUNT_TIMEOUT: Duration = Duration::from_secs(300);

/// Looks a mount up by its exact path in the mount table. A GET or tune of a missing mount would
/// reach the mount above it instead.
async fn find(
    request: &ResourceRequest<'_>,
    address: &Address,
) -> Result<Option<Map<String, Value>>> {
    let mut parts = address.path.splitn(3, '/').skip(1);
    let table = parts.next().unwrap_or_default();
    let name = parts.next().unwrap_or_default();
    let table = request.read(&address.with_path(format!("sys/{table}"))).await?.unwrap_or_default();
    Ok(table.get(format!("{name}/")).and_then(Value::as_object).cloned())
}

/// Enables the mount, or tunes it if it already exists.
pub async fn ensure(request: &ResourceRequest<'_>) -> Result<Value> {
    let address = request.address;
    let mut live = if request.is_new { None } else { find(request, address).await? };
    if live.is_none() {
        let mut creation = request.body.clone();
        let config = creation.get_mut("config").and_then(Value::as_object_mut);
        let has_lockout = config.and_then(|config| config.remove(lockout::FIELD)).is_some();
        let created = request.try_post(address, &creation).await;
        if let Some(contents) = covered_by(address) {
            request.client.note_new_mount(contents);
        }
        let refusal = match created {
            Ok(_) if has_lockout => return tune(request, &request.body).await,
            Ok(reply) => return Ok(reply),
            Err(error) if error.status() == Some(400) => error,
            Err(error) => return Err(request.explain(&error)),
        };
        live = Some(find(request, address).await?.ok_or_else(|| request.explain(&refusal))?);
        request.note("it was there already, and is adopted");
    }
    let live = live.unwrap_or_default();
    let declared = flatten(&request.body);
    let mut differences =
        fixed_differences(&live, &request.body, |flag| declared.contains_key(flag));
    if request.is_new && differences.is_empty() && engine_type(&live) != engine_type(&request.body)
    {
        // Refuse to upgrade an adopted mount to KV version 2. The upgrade cannot be undone, and the
        // plan showed only a creation.
        differences.push("type".into());
    }
    if !differences.is_empty() {
        return Err(Error::new(
            format!(
                "{address} exists (type `{}`) and differs in {}, which cannot be tuned",
                engine_type(&live),
                differences.join(", ")
            ),
            "make the manifest match the mount, or choose another path; unmounting would erase \
             its contents",
        ));
    }
    tune(request, &live).await
}

async fn tune(request: &ResourceRequest<'_>, live: &Map<String, Value>) -> Result<Value> {
    let body = tune_body(&request.body, request.cleared, live);
    if body.is_empty() {
        Ok(Value::Null)
    } else {
        request.post(&without_sudo(request.address).join("tune"), &body).await
    }
}

/// Moves the mount at `from` to the request's address, with its contents.
pub async fn remount(request: &ResourceRequest<'_>, from: &Address) -> Result<()> {
    if find(request, from).await?.is_none() {
        // Either an interrupted run already moved the mount, or the mount was deleted and `ensure`
        // will enable it again.
        return Ok(());
    }
    let path = |address| covered_by(address).map(|mount| mount.path);
    let body = Map::from_iter([
        ("from".into(), json!(path(from))),
        ("to".into(), json!(path(request.address))),
    ]);
    let reply = request.try_post_once(&from.with_path("sys/remount"), &body).await;
    let reply = reply.map_err(|error| request.explain(&error))?;
    let Some(id) = reply["data"]["migration_id"].as_str() else { return Ok(()) };
    let status_address = from.with_path(format!("sys/remount/status/{id}"));
    let unfinished = || {
        Error::new(
            format!("Vault did not finish moving {from}"),
            "see the server's log; the next apply goes on from wherever the mount is",
        )
    };
    let poll = async || {
        let status = request.read(&status_address).await?.unwrap_or_default();
        match status["migration_info"]["status"].as_str() {
            Some("success") => Ok(Try::Done(())),
            Some("failure") => Err(unfinished()),
            _ => Ok(Try::Again(unfinished())),
        }
    };
    retry(for_up_to(REMOUNT_TIMEOUT), poll).await
}
