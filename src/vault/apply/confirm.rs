//! Checks that the server shows what a write has asked for. A 2xx reply alone proves nothing: a proxy may
//! have sent it, and Vault ignores some fields without a word.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Map, Value};

use crate::base::duration;
use crate::base::error::{Error, Result};
use crate::base::json::as_text;
use crate::base::retry::{Try, for_up_to, retry};
use crate::model::rules::quantity;
use crate::vault::access::listed::texts;
use crate::vault::compare::{self, Changed};
use crate::vault::paths::kinds::{Kind, Omitted, Read, Write};
use crate::vault::paths::mask::Mask;
use crate::vault::paths::values::{is_empty, twin};
use crate::vault::server::read::ReadResult;
use crate::vault::server::request::ResourceRequest;
use crate::vault::stored::index::Entry;
use crate::vault::stored::replies::Replies;
use crate::vault_api::standby::LAG;

/// The fields that give a token its policies. An access diff speaks of these, so they must be as written.
const POLICY_LISTS: [&str; 4] =
    ["policies", "token_policies", "allowed_policies", "disallowed_policies"];

/// The fields that Vault returns in other words or units, or only where they have an effect.
const REWRITTEN: [&str; 9] = [
    "default",
    "usage",
    "manual_chain",
    "allowed_headers",
    "retry_delay",
    "max_retry_delay",
    "enable_aia_url_templating",
    "key_bits",
    "signature_bits",
];

/// What is known of the object from before the write.
#[derive(Default)]
pub struct Earlier {
    read_back: Value,
    /// The fields that the manifest has not changed, and that the server returns in another form.
    reworded: Vec<String>,
    /// The top-level fields that the manifest has added or changed.
    edited: Vec<String>,
}

impl Earlier {
    /// `old` is the entry that was last applied, and `new` the one that is about to be.
    pub fn of(old: Option<&Entry>, new: &Entry, replies: &Replies, mask: Mask<'_>) -> Self {
        let Some(old) = old else { return Self::default() };
        let is_unchanged = |name: &&String| {
            let top = name.split('.').next().unwrap_or_default();
            old.data.get(top).zip(new.data.get(top)).is_some_and(|(then, now)| mask.same(then, now))
        };
        Self {
            read_back: replies.read_back.clone().unwrap_or_default(),
            reworded: old.reworded.iter().filter(is_unchanged).cloned().collect(),
            edited: new.data.keys().filter(|name| !is_unchanged(name)).cloned().collect(),
        }
    }
}

/// Reads the object back, and fails if that contradicts the write. `None` if the object cannot be read.
pub async fn read_back(request: &ResourceRequest<'_>, earlier: &Earlier) -> Result<Option<Value>> {
    // A warning is how Vault says that it has overruled a value.
    let is_warned = request.is_warned.get();
    until_shown(request, async || match request.read_own().await {
        ReadResult::Found(live) => {
            let fields = contradictions(request.kind, &request.wanted(), &live, earlier, is_warned);
            let names = Vec::from_iter(fields.iter().map(|name| format!("`{name}`")));
            match names.is_empty() {
                true => Ok(Some(live)),
                false => Err(format!("it shows another value for {}", names.join(", "))),
            }
        }
        ReadResult::Missing if is_named_object(request.kind) => Err("it is not there".into()),
        ReadResult::Missing | ReadResult::Unreadable => Ok(None),
    })
    .await
}

/// Fails if the object that `request` has deleted is still there. Deleting settings only resets them.
pub async fn deletion(request: &ResourceRequest<'_>) -> Result<()> {
    if !is_named_object(request.kind) {
        return Ok(());
    }
    until_shown(request, async || match request.read_own().await {
        ReadResult::Found(live) if !is_empty(&live) => Err("it is still there".into()),
        _ => Ok(()),
    })
    .await
}

/// Whether a read finds the object exactly if it exists. Settings may read as missing until they differ from
/// their defaults, and a read of a missing mount finds the mount above it.
fn is_named_object(kind: Kind) -> bool {
    let has_a_name = kind.patterns.iter().all(|pattern| pattern.ends_with('*'))
        || matches!(kind.write, Write::ById { .. });
    has_a_name && kind.read == Read::Whole && kind.write != Write::Mount && !kind.is_guessed()
}

/// Calls `look` until it has no objection, for as long as a standby may lag.
async fn until_shown<T>(
    request: &ResourceRequest<'_>,
    look: impl AsyncFn() -> Result<T, String>,
) -> Result<T> {
    let attempt = async || {
        Ok(match look().await {
            Ok(shown) => Try::Done(shown),
            Err(objection) if !request.client.may_lag().await => {
                return Err(failure(request, &objection));
            }
            Err(objection) => Try::Again(failure(request, &objection)),
        })
    };
    retry(for_up_to(LAG), attempt).await
}

fn failure(request: &ResourceRequest<'_>, objection: &str) -> Error {
    Error::new(
        format!("Vault accepted the request for {}, but {objection}", request.address),
        "look for what holds the request back, or read the object in Vault and write the value as Vault does",
    )
}

/// The names of the fields of `wanted` that `live` has another value for. A difference that may be a
/// mere rewording counts only if the manifest has changed the field, and the server has not.
fn contradictions(
    kind: Kind,
    wanted: &Map<String, Value>,
    live: &Value,
    earlier: &Earlier,
    is_warned: bool,
) -> Vec<String> {
    let then = Value::Object(compare::as_request(kind, &earlier.read_back));
    let contradicts = |field: &Changed| {
        let (Some(expected), Some(found)) = (&field.expected, &field.found) else {
            return kind.secret;
        };
        let name = field.path.last().map_or("", String::as_str);
        let is_overruled = !name.starts_with("token_") && wanted.contains_key(&twin(name));
        let asks_for_default =
            ["default", "system"].iter().any(|word| same_words(expected, &Value::from(*word)))
                || (is_empty(expected) && !expected.is_boolean());
        if kind.secret {
            // KV version 2 rounds large numbers, also inside a list.
            !expected.is_null() && !compare::has(expected, &Value::is_number)
        } else if expected.is_null() || is_overruled || earlier.reworded.contains(&field.name()) {
            false
        } else if name == "policy" && kind.what.ends_with(" policy") {
            true
        } else if kind.is_known && POLICY_LISTS.contains(&name) {
            !same_policies(expected, found)
        } else if is_warned
            || asks_for_default
            || REWRITTEN.contains(&name)
            || same_words(expected, found)
            || document(expected) == document(found)
        {
            false
        } else {
            let before = field.path.iter().try_fold(&then, |value, name| value.get(name));
            (earlier.edited.contains(&field.path[0]) && before == Some(found))
                || (kind.omitted != Omitted::Unknown && is_plain(expected) && is_plain(found))
        }
    };
    let differences = compare::with_body(kind, wanted, live);
    differences.iter().filter(|field| contradicts(field)).map(Changed::name).collect()
}

/// Whether the value is a boolean, a number or a duration, which have no other spellings.
fn is_plain(value: &Value) -> bool {
    value.is_boolean() || quantity(&as_text(value)).is_some()
}

/// What a value says, whichever way Vault lets it be written: a duration in whole seconds, and a document as JSON
/// or as base64 of that, without its empty fields.
fn document(value: &Value) -> Value {
    let text = match value {
        Value::Object(fields) => {
            let set = fields.iter().filter(|(_, field)| !is_empty(field));
            return set.map(|(name, field)| (name.clone(), document(field))).collect();
        }
        Value::Array(_) | Value::Null | Value::Bool(_) => return value.clone(),
        _ => as_text(value),
    };
    if let Some(duration) = duration::parse(&text) {
        return duration.as_secs().into();
    }
    let decoded =
        BASE64_STANDARD.decode(text.trim()).ok().and_then(|own| String::from_utf8(own).ok());
    let text = decoded.unwrap_or(text);
    serde_json::from_str::<Map<_, _>>(&text)
        .map_or(text.trim().into(), |fields| document(&fields.into()))
}

/// Vault reduces a list with `root` to that, and may fill an empty one with `default`.
fn same_policies(expected: &Value, found: &Value) -> bool {
    let (expected, found) = (texts(Some(expected)), texts(Some(found)));
    let lower = |names: &BTreeSet<String>| {
        BTreeSet::from_iter(names.iter().map(|name| name.to_lowercase()))
    };
    let is_only = |name: &str| found.len() == 1 && found.contains(name);
    lower(&expected) == lower(&found)
        || (expected.contains("root") && is_only("root"))
        || (expected.is_empty() && is_only("default"))
}

/// Whether two values differ only in letter case, punctuation, order or the spelling of a boolean.
fn same_words(a: &Value, b: &Value) -> bool {
    let words = |value: &Value| {
        let text = as_text(value).to_lowercase();
        let words = text.split(|c: char| !c.is_alphanumeric() && c != '*' && c != '+');
        let word = |word| match word {
            "true" | "t" => "1",
            "false" | "f" => "0",
            word => word,
        };
        let mut words =
            Vec::from_iter(words.filter(|word| !word.is_empty()).map(word).map(str::to_owned));
        words.sort();
        words.dedup();
        words
    };
    words(a) == words(b)
}
