//! Works out what the state keeps of a write: Vault's reply, the read-back, and digests of the
//! credentials that were sent.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use crate::base::digest;
use crate::model::settings::Method;
use crate::vault::paths::kinds::{Kind, Write};
use crate::vault::paths::values::is_empty;
use crate::vault::server::request::ResourceRequest;
use crate::vault::stored::replies::Replies;

/// Hashes each credential field of `body` together with the user name, so that a new user name
/// counts as a new credential.
pub fn credential_digests(kind: Kind, body: &Map<String, Value>) -> BTreeMap<String, String> {
    let user = ["username", "binddn"].map(|field| body.get(field));
    let digest = |field: &&str| {
        Some(((*field).to_owned(), digest::of_json(&json!([body.get(*field)?, user]))))
    };
    kind.credentials.iter().filter_map(digest).collect()
}

/// Removes unchanged credentials from the request, because the server may have rotated them since
/// they were last sent.
pub async fn omit_unchanged_credentials(request: &mut ResourceRequest<'_>, replies: &mut Replies) {
    let digests = credential_digests(request.kind, &request.body);
    let unchanged: Vec<&String> = digests
        .iter()
        .filter(|(field, digest)| replies.credentials.get(*field) == Some(digest))
        .map(|(field, _)| field)
        .collect();
    // If the object was deleted, the request creates it again and needs every credential.
    if !unchanged.is_empty() && !matches!(request.read(request.address).await, Ok(None)) {
        request.body.retain(|field, _| !unchanged.contains(&field));
    }
    replies.credentials = digests;
}

/// Merges Vault's `reply` into `replies` and takes a new read-back. Adds a note for each cleared
/// field that still has a value on the server.
pub async fn reply(
    request: &ResourceRequest<'_>,
    replies: &mut Replies,
    mut reply: Value,
    method: Method,
) {
    let starts_afresh =
        method == Method::Get || matches!(request.kind.write, Write::Once | Write::Recreate);
    for (kept, part) in [(&mut replies.data, "data"), (&mut replies.auth, "auth")] {
        match (reply.get_mut(part).map(Value::take).unwrap_or_default(), &mut *kept) {
            (new, _) if starts_afresh => *kept = new,
            // An update's reply often omits what the creation's had, such as an entity's id.
            (Value::Object(new), Value::Object(old)) => old.extend(new),
            (Value::Null, _) => {}
            (new, _) => *kept = new,
        }
    }
    (replies.id, replies.lost) = (request.id.borrow().clone(), false);
    replies.read_back = if method == Method::Post { request.read_back().await } else { None };
    let Some(live) = replies.read_back.as_ref().and_then(Value::as_object) else { return };
    replies.server = request.client.version();
    // An object that was created again has a new `id`, so take the id from the read-back.
    for (name, value) in
        replies.data.as_object_mut().into_iter().flatten().filter(|(name, _)| *name == "id")
    {
        *value = live.get(name).cloned().unwrap_or_else(|| value.clone());
    }
    // Do not check mounts: after a TTL is cleared, the read-back shows the inherited TTL.
    let is_tuned = request.kind.write == Write::Mount || request.address.path.ends_with("/tune");
    let cleared = request.cleared.iter().filter(|(_, value)| !is_tuned && is_empty(value));
    for (field, _) in
        cleared.filter(|(field, _)| live.get(*field).is_some_and(|value| !is_empty(value)))
    {
        request.note(&format!(
            "`{field}` still has a value on the server; set it to the one that you want"
        ));
    }
}
