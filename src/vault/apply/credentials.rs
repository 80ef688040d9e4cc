//! Keeps a write from sending credentials again, because Vault may have rotated them since.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use crate::base::digest;
use crate::base::error::{Error, Result};
use crate::base::json::as_text;
use crate::vault::compare;
use crate::vault::paths::kinds::Kind;
use crate::vault::paths::mask::{self, Mask};
use crate::vault::paths::values::is_empty;
use crate::vault::server::request::ResourceRequest;
use crate::vault::stored::index::Entry;
use crate::vault::stored::replies::Replies;

/// Fields that name a key, and are of no use with another key's secret.
const KEY_IDS: [&str; 2] = ["access_key", "client_id"];

/// Hashes each credential field of `body` together with the user name, so that a new user name
/// counts as a new credential.
pub fn digests(kind: Kind, body: &Map<String, Value>) -> BTreeMap<String, String> {
    let user = ["username", "binddn"].map(|field| body.get(field));
    let digest = |field: &&str| {
        Some(((*field).to_owned(), digest::of_json(&json!([body.get(*field)?, user]))))
    };
    kind.credentials.iter().filter_map(digest).collect()
}

/// The digests of the credentials that were last sent for the entry `old`, whose manifest is now `new`
/// and resolves to `body`.
pub fn last_sent(
    [old, new]: [&Entry; 2],
    replies: &Replies,
    body: &Map<String, Value>,
    mask: Mask<'_>,
) -> BTreeMap<String, String> {
    if !replies.credentials.is_empty() || new.kind().credentials.is_empty() {
        return replies.credentials.clone();
    }
    // Countersign 0.1 kept no digests for clouds. Rebuild the last body from the fields that are written as
    // before. If that gives another digest although nothing is missing, a template has a new value.
    let is_plain =
        |value: &Value| !compare::is_templated(value) && !compare::has(value, &mask::is_masked);
    let rebuilt = old.data.iter().filter_map(|(name, then)| {
        let is_same = new.data.get(name).is_some_and(|now| mask.same(then, now));
        let value = if is_same { body.get(name) } else { Some(then).filter(|then| is_plain(then)) };
        Some((name.clone(), value?.clone()))
    });
    let rebuilt = Map::from_iter(rebuilt);
    let is_whole = rebuilt.len() == old.data.len();
    match &replies.body {
        Some(sent) if is_whole && *sent != digest::of_json(&json!(rebuilt)) => BTreeMap::new(),
        _ => digests(new.kind(), &rebuilt),
    }
}

/// Removes the credentials from the request that have the digests in `last_sent`. Fails if a new secret would
/// bring back the id of a key that Vault has replaced.
pub async fn omit_unchanged(
    request: &mut ResourceRequest<'_>,
    last_sent: &BTreeMap<String, String>,
) -> Result<()> {
    let mut unchanged = digests(request.kind, &request.body);
    let key_id = KEY_IDS.into_iter().find(|field| unchanged.contains_key(*field));
    let count = unchanged.len();
    unchanged.retain(|field, digest| last_sent.get(field) == Some(digest));
    let is_half = key_id.is_some() && unchanged.len() < count;
    if unchanged.is_empty() {
        return Ok(());
    }
    let live = request.client.read(request.address).await;
    let live_id = key_id.and_then(|field| Some((field, live.as_ref().ok()?.as_ref()?.get(field)?)));
    if let Some((field, id)) = live_id
        && is_half
        && unchanged.contains_key(field)
        && !is_empty(id)
        && request.body.get(field).map(as_text) != Some(as_text(id))
    {
        return Err(Error::new(
            format!("the secret is new, but `{field}` still names a key that Vault has replaced"),
            "give both parts of a working key, or put the earlier secret back to keep Vault's key",
        ));
    }
    // If the object was deleted, the request creates it again and needs every credential.
    let is_gone = live.is_ok_and(|live| {
        live.is_none_or(|live| key_id.is_some_and(|field| is_empty(&live[field])))
    });
    if !is_gone && !is_half {
        request.body.retain(|field, _| !unchanged.contains_key(field));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::address::Address;
    use crate::vault::paths::kinds::Engine;

    #[test]
    fn state_without_digests_tells_an_unchanged_cloud_key_from_a_new_one() {
        let fields = |key: &str, retries: u8| {
            let fields = json!({"access_key": "id", "secret_key": key, "max_retries": retries});
            fields.as_object().unwrap().clone()
        };
        let entry = |retries| Entry {
            address: Address::root("aws/config/root"),
            engine: Some(Engine { path: "aws".into(), r#type: "aws".into() }),
            data: fields("<secret:aws.key>", retries),
            ..Entry::default()
        };
        let (old, new) = (entry(1), entry(2));
        let body = Some(digest::of_json(&json!(fields("first", 1))));
        let replies = Replies { body, ..Replies::default() };
        let is_unchanged = |key| {
            let body = fields(key, 2);
            last_sent([&old, &new], &replies, &body, Mask { salt: "s" })
                == digests(new.kind(), &body)
        };
        assert_eq!(["first", "second"].map(is_unchanged), [true, false]);
    }
}
