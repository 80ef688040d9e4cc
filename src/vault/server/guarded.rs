//! Writes an object that has versions, such as a KV version 2 secret.

use serde_json::{Map, Value, json};

use super::request::ResourceRequest;
use crate::base::error::Result;
use crate::base::retry::{Try, retry, tries};
use crate::vault::compare;
use crate::vault_api::Guard;

/// Sends `body`, with the object's current version if the server requires one. A secret gets a new version
/// from each write, so after a lost reply it is sent again only if it has not arrived.
pub async fn write(
    request: &ResourceRequest<'_>,
    guard: Guard,
    body: Map<String, Value>,
) -> Result<Value> {
    let (client, address) = (request.client, request.address);
    let is_pinned = request.pins_version && guard.given(&body).is_some();
    let mut next = body.clone();
    let attempt = async || {
        let sent = if guard == Guard::KV_SECRET {
            request.try_post_once(address, &next).await
        } else {
            request.try_post(address, &next).await
        };
        let error = match sent {
            Ok(reply) => return Ok(Try::Done(reply)),
            Err(error) => error,
        };
        let is_uncertain = error.is_uncertain() && guard == Guard::KV_SECRET;
        // An interrupted run may have used up the pinned version.
        if (is_uncertain || (is_pinned && error.wants_version()))
            && let Some(live) = request.read_own().await.found()
            && compare::with_body(request.kind, &body, &live).is_empty()
        {
            return Ok(Try::Done(json!({"data": live["metadata"]})));
        }
        if error.wants_version() && !is_pinned {
            let current = guard.with_current(client, address, body.clone()).await;
            next = current.map_err(|error| request.explain(&error))?;
        } else if !is_uncertain || client.max_retries() == 0 {
            return Err(request.explain(&error));
        }
        Ok(Try::Again(request.explain(&error)))
    };
    retry(tries(2 + client.max_retries() as usize), attempt).await
}
