//! Works out what the state keeps of a write: Vault's reply and the read-back.

use serde_json::Value;

use super::deliver::Delivered;
use crate::model::settings::Method;
use crate::vault::paths::kinds::Write;
use crate::vault::paths::values::is_empty;
use crate::vault::server::request::ResourceRequest;
use crate::vault::stored::replies::Replies;

/// Merges Vault's reply and the read-back into `replies`. Adds a note for each cleared
/// field that still has a value on the server.
pub fn reply(
    request: &ResourceRequest<'_>,
    replies: &mut Replies,
    Delivered { mut reply, read_back }: Delivered,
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
    replies.id = request.id.borrow().clone().filter(|_| request.kind.write != Write::Versioned);
    (replies.read_back, replies.lost) = (read_back, false);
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
    for (field, _) in cleared.filter(|(field, _)| {
        live.get(*field).is_some_and(|value| !is_empty(value) && value != "default")
    }) {
        request.note(&format!(
            "`{field}` still has a value on the server; set it to the one that you want"
        ));
    }
}
