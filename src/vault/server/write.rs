//! Writes or deletes one resource, in the way that its path kind needs.

use std::time::Duration;

use serde_json::{Map, Value, json};

use super::request::ResourceRequest;
use super::{guarded, mounts, read};
use crate::base::error::{Error, Result};
use crate::base::json::as_text;
use crate::base::retry::{Repeat, Try, for_up_to, retry};
use crate::model::address::Address;
use crate::vault::paths::hierarchy::covered_by;
use crate::vault::paths::kinds::Write;
use crate::vault::paths::lockout;
use crate::vault::paths::values::{CA_NAMES, KEY_SETTINGS};

/// A new transit key is rotated up to its minimum version only if that version is at most this.
const MAX_ROTATIONS: u64 = 1000;

const NAMESPACE_TIMEOUT: Duration = Duration::from_secs(120);

/// Creates or updates the object, and returns Vault's reply.
pub async fn write(request: &ResourceRequest<'_>) -> Result<Value> {
    match request.kind.write {
        Write::Post | Write::Once | Write::Versioned => {
            let body = changeable_body(request).await;
            match request.kind.guard {
                Some(guard) => guarded::write(request, guard, body).await,
                None => request.post(request.address, &body).await,
            }
        }
        Write::Merge => write_merged(request).await,
        Write::Mount => mounts::ensure(request).await,
        Write::Namespace => write_namespace(request).await,
        Write::TransitKey => write_transit_key(request).await,
        Write::ById { id_field, .. } => write_by_id(request, id_field).await,
        Write::Audit if request.is_new && adopts_audit_device(request).await? => Ok(Value::Null),
        Write::Audit | Write::Recreate => {
            if !request.is_new {
                delete(request).await?;
            }
            request.post(request.address, &request.body).await
        }
    }
}

/// The body, plus the values that reset the fields removed from the manifest.
fn full_body(request: &ResourceRequest<'_>) -> Map<String, Value> {
    request.body.clone().into_iter().chain(request.cleared.clone()).collect()
}

/// The full body without the fields that Vault takes only for a new object, if the object has their values.
async fn changeable_body(request: &ResourceRequest<'_>) -> Map<String, Value> {
    let mut body = full_body(request);
    if request.address.path.starts_with("sys/") && request.address.path.ends_with("/tune") {
        lockout::gather(&mut body);
    }
    for field in request.kind.creation_only {
        let Some(wanted) = body.get(*field).map(as_text) else { continue };
        let is_unchanged = match request.client.read(request.address).await {
            Ok(live) => live
                .is_some_and(|live| live.get(field).is_none_or(|found| as_text(found) == wanted)),
            Err(_) => !request.is_new,
        };
        if is_unchanged {
            body.remove(*field);
        }
    }
    body
}

/// Deletes the object. Returns `true` if it is gone, and `false` if Vault does not support deleting
/// it.
pub async fn delete(request: &ResourceRequest<'_>) -> Result<bool> {
    match request.kind.write {
        Write::TransitKey => match request
            .try_post(
                &request.address.join("config"),
                &Map::from_iter([("deletion_allowed".into(), json!(true))]),
            )
            .await
        {
            // Vault answers 400 here if the key is already gone. Go on to the DELETE, whose reply
            // distinguishes a missing key from other refusals.
            Err(error) if !matches!(error.status(), Some(400 | 403 | 404)) => {
                return Err(request.explain(&error));
            }
            _ => {}
        },
        Write::ById { .. } if request.id.borrow().is_none() => {
            request.id.replace(look_up_id(request).await?);
        }
        _ => {}
    }
    let Some(address) = deleted_address(request).await? else { return Ok(false) };
    let version = request.id.borrow().clone().filter(|_| request.kind.write == Write::Versioned);
    let query = Vec::from_iter(version.as_deref().map(|version| ("version", version)));
    let deleted =
        request.client.call_with(reqwest::Method::DELETE, &address, &query, None, Repeat::Safe);
    match request.note_reply(deleted.await).await {
        Ok(_) if request.kind.write == Write::Namespace => await_namespace_deletion(request).await,
        Ok(_) => Ok(true),
        Err(error) if error.status() == Some(405) => Ok(false),
        Err(error)
            if error.status() == Some(404)
                || (request.kind.write == Write::TransitKey && error.is_absent()) =>
        {
            request.note("it was gone already");
            Ok(true)
        }
        Err(error) => Err(request.explain(&error)),
    }
}

/// Where to send the DELETE. In OpenBao, deleting an SSH mount's `config/ca` deletes every CA of the mount,
/// so only the resource's own is deleted. `None` if it is not known which that is.
async fn deleted_address(request: &ResourceRequest<'_>) -> Result<Option<Address>> {
    let path = request.address.path.as_str();
    let Some(mount) =
        path.strip_suffix("/config/ca").filter(|_| request.kind.write == Write::Recreate)
    else {
        return Ok(Some(request.object_address()));
    };
    if let Some(issuer) = &request.issuer {
        return Ok(Some(request.address.with_path(format!("{mount}/issuer/{issuer}"))));
    }
    let has_several =
        request.read_own().await.found().is_some_and(|live| live["issuer_id"].is_string());
    Ok((!has_several).then(|| request.address.clone()))
}

/// Sends the body together with the settings that the object has now.
async fn write_merged(request: &ResourceRequest<'_>) -> Result<Value> {
    let address = request.address;
    let live = request.read(address).await?.ok_or_else(|| {
        Error::new(
            format!("{address} does not exist, and this path only changes settings"),
            "check the name, and list the resource that makes it in `dependencies`",
        )
    })?;
    let route = request.client.route(address).await.ok().flatten();
    let writable = route.as_ref().and_then(|route| route.fields.as_ref());
    let mut body = live.as_object().cloned().unwrap_or_default();
    body.retain(|field, value| {
        // Vault returns an empty name for an issuer that has none, and refuses to be sent that.
        let is_unset = value.is_null() || (value == "" && CA_NAMES.contains(&field.as_str()));
        !is_unset && writable.is_none_or(|known| known.contains_key(field))
    });
    body.extend(full_body(request));
    request.post(address, &body).await
}

/// Waits until the namespace is gone. The server deletes a namespace in the background, and refuses
/// to delete its parent until that has finished.
async fn await_namespace_deletion(request: &ResourceRequest<'_>) -> Result<bool> {
    let poll = async || {
        Ok(match request.read(request.address).await? {
            None => Try::Done(true),
            Some(_) => Try::Again(Error::new(
                format!("the server is still deleting {}", request.address),
                "run again once it has finished",
            )),
        })
    };
    retry(for_up_to(NAMESPACE_TIMEOUT), poll).await
}

async fn write_namespace(request: &ResourceRequest<'_>) -> Result<Value> {
    if let Some(contents) = covered_by(request.address) {
        request.client.note_new_mount(contents);
    }
    let refusal = match request.try_post(request.address, &request.body).await {
        Err(error) if matches!(error.status(), Some(400 | 409)) => error,
        other => return other.map_err(|error| request.explain(&error)),
    };
    // If the namespace exists, this server accepts changes to it only as a PATCH.
    let live = request.read(request.address).await?.ok_or_else(|| request.explain(&refusal))?;
    let wanted =
        request.body.get("custom_metadata").and_then(Value::as_object).cloned().unwrap_or_default();
    let mut patch = Map::new();
    // A null removes a key. A namespace that is being adopted keeps its undeclared keys.
    if !request.is_new
        && let Some(existing) = live["custom_metadata"].as_object()
    {
        patch.extend(existing.keys().map(|key| (key.clone(), Value::Null)));
    }
    patch.extend(wanted);
    if patch.is_empty() {
        return Ok(json!({"data": live}));
    }
    request
        .send(reqwest::Method::PATCH, request.address, Some(&json!({"custom_metadata": patch})))
        .await
        .map_err(|error| request.explain(&error))
}

async fn write_transit_key(request: &ResourceRequest<'_>) -> Result<Value> {
    let mut creation = request.body.clone();
    creation.retain(|field, _| !KEY_SETTINGS[3..].contains(&field.as_str()));
    let version = |field: &&str| as_text(request.body.get(*field)?).parse::<u64>().ok();
    let needed = KEY_SETTINGS[4..].iter().filter_map(version).max().unwrap_or(1);
    // A new key is rotated until it has the minimum version that its settings name. An existing key
    // is never rotated, because that could leave its ciphertext below the minimum version.
    let rotates = (2..=MAX_ROTATIONS).contains(&needed)
        && matches!(request.client.read(request.address).await, Ok(None));
    let noted = request.notes.borrow().len();
    let reply = request.post(request.address, &creation).await?;
    if !request.is_new {
        // Drop Vault's warning that the key already exists, which is expected in an update.
        request.notes.borrow_mut().truncate(noted);
    }
    for (field, _) in request.kind.immutable {
        if let (Some(wanted), Some(found)) = (request.body.get(*field), reply["data"].get(*field))
            && as_text(wanted) != as_text(found)
        {
            // The POST changed nothing. Do not record the key, or a later run could delete a key
            // that Countersign did not create.
            request.wrote.set(false);
            return Err(Error::new(
                format!("the key {} exists with another `{field}`", request.address),
                "make the manifest match the key, or choose another key name",
            ));
        }
    }
    if rotates {
        for _ in 1..needed {
            let rotated = request.try_post_once(&request.address.join("rotate"), &Map::new()).await;
            rotated.map_err(|error| request.explain(&error))?;
        }
    }
    let mut settings = full_body(request);
    settings.retain(|field, _| KEY_SETTINGS.contains(&field.as_str()));
    if settings.is_empty() {
        Ok(reply)
    } else {
        request.post(&request.address.join("config"), &settings).await
    }
}

async fn write_by_id(request: &ResourceRequest<'_>, id_field: &str) -> Result<Value> {
    if request.id.borrow().is_some() && request.read(&request.object_address()).await?.is_none() {
        request.id.replace(None);
    }
    if request.id.borrow().is_none() {
        request.id.replace(look_up_id(request).await?);
    }
    let body = full_body(request);
    let reply = match request.try_post(&request.object_address(), &body).await {
        // An attempt whose reply was lost may have made the object, and Vault refuses to make it again.
        Err(error) if error.may_have_arrived && request.id.borrow().is_none() => {
            let id = look_up_id(request).await?.ok_or_else(|| request.explain(&error))?;
            request.id.replace(Some(id));
            request.post(&request.object_address(), &body).await?
        }
        reply => reply.map_err(|error| request.explain(&error))?,
    };
    if let Some(id) = reply["data"][id_field].as_str() {
        request.id.replace(Some(id.to_owned()));
    }
    Ok(reply)
}

/// The id of the entity, group or alias that the body names, if it exists.
async fn look_up_id(request: &ResourceRequest<'_>) -> Result<Option<String>> {
    let text = |field| {
        if !request.kind.natural_key.contains(&field) {
            return None;
        }
        request.body.get(field).and_then(Value::as_str)
    };
    let id_of = |found: &Value| found["id"].as_str().map(str::to_owned);
    let Some(name) = text("name") else { return Ok(None) };
    let owner = if request.address.path.contains("group") { "group" } else { "entity" };
    let query = match text("mount_accessor") {
        Some(accessor) => json!({"alias_name": name, "alias_mount_accessor": accessor}),
        None if request.kind.natural_key.len() == 1 => json!({"name": name}),
        None => return Ok(None),
    };
    let found = match request
        .client
        .post(&request.address.with_path(format!("identity/lookup/{owner}")), &query, Repeat::Safe)
        .await
    {
        Ok(reply) => reply["data"].clone(),
        // The token may not be allowed to look up ids. The write itself then shows whether the
        // object exists.
        Err(error) if matches!(error.status(), Some(400 | 403 | 404)) => return Ok(None),
        Err(error) => return Err(request.explain(&error)),
    };
    let Some(accessor) = text("mount_accessor") else { return Ok(id_of(&found)) };
    let mut aliases = found["aliases"].as_array().into_iter().flatten().chain([&found["alias"]]);
    Ok(aliases.find(|alias| alias["mount_accessor"] == accessor).and_then(id_of))
}

/// Returns `true` if the audit device already exists as declared, and `false` if it is not found.
/// Fails if it exists with another type or other options.
async fn adopts_audit_device(request: &ResourceRequest<'_>) -> Result<bool> {
    let Some(live) = read::read(request.client, request.address, request.kind, None).await?.found()
    else {
        return Ok(false);
    };
    let options = request.body.get("options").and_then(Value::as_object).into_iter().flatten();
    if request.body.get("type") == live.get("type")
        && options.clone().all(|(name, value)| as_text(value) == as_text(&live["options"][name]))
    {
        request.note("it was there already, and is adopted");
        return Ok(true);
    }
    Err(Error::new(
        format!("{} exists with another type or other options", request.address),
        "declare it as it is, and change it in a second step",
    ))
}
