//! SHA-256 hashes, HMACs and random ids. Those that are returned as text are lower-case hex.

use hmac::{Hmac, KeyInit, Mac};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::error::{Error, Result};

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// The SHA-256 of a JSON value. Object keys are written in sorted order, so equal values have equal
/// digests.
pub fn of_json(value: &Value) -> String {
    sha256(value.to_string())
}

pub fn hmac(key: &[u8; 32], message: &[u8]) -> [u8; 32] {
    // HMAC pads a short key with zeros to the hash's block size.
    let mut block = [0; 64];
    block[..32].copy_from_slice(key);
    Hmac::<Sha256>::new(&block.into()).chain_update(message).finalize().into_bytes().into()
}

pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| {
        Error::new(format!("the system gives no random numbers: {error}"), "check /dev/urandom")
    })?;
    Ok(bytes)
}

pub fn random_id() -> Result<String> {
    Ok(hex::encode(random::<16>()?))
}

/// The first 12 hex digits of a digest or a commit id, for display.
pub fn short(id: &str) -> &str {
    let id = id.trim_start_matches("sha256:");
    id.get(..12).unwrap_or(id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hmac_matches_rfc_4231_case_2() {
        let mut key = [0; 32];
        key[..4].copy_from_slice(b"Jefe");
        assert_eq!(
            hex::encode(hmac(&key, b"what do ya want for nothing?")),
            "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843"
        );
    }

    #[test]
    fn key_order_does_not_change_a_digest() {
        let parse = |text| serde_json::from_str::<Value>(text).unwrap();
        assert_eq!(of_json(&parse(r#"{"a":1,"b":2}"#)), of_json(&parse(r#"{"b":2,"a":1}"#)));
    }
}
