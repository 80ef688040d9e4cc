//! Reads from Vault's reply when a credential expires, and what revokes it. The manifest cannot say, because
//! Vault shortens lifetimes without a warning.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use serde_json::Value;

use crate::base::duration::{after, between};
use crate::model::lifetime::{Issued, Lifetime};
use crate::vault::stored::index::Entry;
use crate::vault::stored::issuance::{Handle, Replaced};
use crate::vault::stored::replies::Replies;

const PEM_START: &str = "-----BEGIN CERTIFICATE-----";
const PEM_END: &str = "-----END CERTIFICATE-----";

/// Notes in `replies` that `reply`, Vault's whole answer at the time `now`, has issued a credential. Call this
/// while `replies` still have the earlier answer.
pub fn note_issue(entry: &Entry, replies: &mut Replies, reply: &Value, now: Timestamp) {
    let Some(issued) = entry.kind().issues else { return };
    if let Some(handle) = handle(issued, replies).filter(|_| entry.revoke || entry.rotate.is_some())
    {
        let overlap_seconds = entry.rotate.map(|rotation| rotation.overlap_seconds);
        replies.issuance.replaced.push(Replaced::new(handle, overlap_seconds));
    }
    let seconds = match issued {
        Issued::Token => &reply["auth"]["lease_duration"],
        Issued::SecretId => &reply["data"]["secret_id_ttl"],
        Issued::Lease => &reply["lease_duration"],
        Issued::Certificate | Issued::Ca | Issued::Unrevocable => &reply["data"]["ttl"],
    };
    let by_ttl = seconds.as_u64().filter(|seconds| *seconds > 0).map(|seconds| after(now, seconds));
    replies.issuance.at = Some(now);
    replies.issuance.expires_at = stated_expiry(&reply["data"]).or(by_ttl);
    replies.issuance.granted_seconds = replies.issuance.expires_at.map(|end| between(now, end));
    replies.issuance.lease_id =
        reply["lease_id"].as_str().filter(|id| !id.is_empty()).map(str::to_owned);
}

/// `None` if the entry has issued nothing, or its reply is lost.
pub fn lifetime(entry: &Entry, replies: &Replies) -> Option<Lifetime> {
    let issue = &replies.issuance;
    let overlapping = issue.replaced.iter().filter(|own| own.overlap_seconds.is_some());
    Some(Lifetime {
        issued: entry.kind().issues?,
        issued_at: issue.at,
        expires_at: issue.expires_at.or_else(|| stated_expiry(&replies.data)),
        granted_seconds: issue.granted_seconds,
        is_unfinished: issue.unanswered.is_some(),
        overlaps: overlapping.map(Replaced::overlap_ends_at).collect(),
    })
}

/// What revokes the current credential. `None` if nothing does, as for a batch token.
pub fn handle(issued: Issued, replies: &Replies) -> Option<Handle> {
    let text = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(str::to_owned);
    match issued {
        Issued::Token => text(&replies.auth["accessor"]).map(Handle::TokenAccessor),
        Issued::SecretId => text(&replies.data["secret_id_accessor"]).map(Handle::SecretIdAccessor),
        Issued::Lease => replies.issuance.lease_id.clone().map(Handle::Lease),
        Issued::Certificate => Some(Handle::Certificate {
            serial: text(&replies.data["serial_number"])?,
            pem: first_certificate(replies.data["certificate"].as_str()?),
            expires_at: stated_expiry(&replies.data),
        }),
        Issued::Unrevocable | Issued::Ca => None,
    }
}

/// `text` is PEM, a bundle that has the private key too, or DER in base64.
fn first_certificate(text: &str) -> String {
    let inside = text.split_once(PEM_START).and_then(|(_, rest)| rest.split_once(PEM_END));
    format!("{PEM_START}\n{}\n{PEM_END}", inside.map_or(text, |(inside, _)| inside).trim())
}

/// The expiry that a reply's `data` gives as a date.
fn stated_expiry(data: &Value) -> Option<Timestamp> {
    let of_ssh = || ssh_expiry(data["signed_key"].as_str()?);
    let second =
        data["expiration"].as_i64().or(data["expires_at_seconds"].as_i64()).or_else(of_ssh)?;
    Timestamp::from_second(second).ok()
}

/// The `valid before` field of an OpenSSH certificate, which Vault's reply does not repeat.
fn ssh_expiry(certificate: &str) -> Option<i64> {
    let mut words = certificate.split_whitespace();
    let (name, bytes) = (words.next()?, BASE64_STANDARD.decode(words.next()?).ok()?);
    let key_parts = match name.trim_start_matches("sk-") {
        own if own.starts_with("ssh-ed25519") => 1,
        own if own.starts_with("ssh-dss") => 4,
        _ => 2,
    };
    let skip_texts = |start: usize, count: usize| {
        (0..count).try_fold(start, |at, _| {
            let length = u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?);
            at.checked_add(4)?.checked_add(length.try_into().ok()?)
        })
    };
    // The type's name and a nonce come before the key, and a security key has one more part.
    let serial = skip_texts(0, 2 + key_parts + usize::from(name.starts_with("sk-")))?;
    // The serial and the type come before the key's id and the principals.
    let valid_after = skip_texts(serial.checked_add(12)?, 2)?;
    u64::from_be_bytes(*bytes.get(valid_after.checked_add(8)?..)?.first_chunk()?).try_into().ok()
}
