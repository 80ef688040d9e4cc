//! The last guard against showing a secret. OpenTofu's marks decide what is sensitive, but they miss
//! a copy that a provider has computed, and what a provisioner prints. The guard finds those by their
//! text. It never looks for an ordinary word, such as the user name in a secret that is JSON.

use serde_json::Value;

use super::embedded;
use super::tree::Tree;
use crate::base::http;
use crate::base::redact::Redactor;

/// A value whose name has one of these in it is a credential, whatever it looks like.
const CREDENTIAL_NAMES: [&str; 8] =
    ["pass", "pwd", "secret", "token", "credential", "private", "api_key", "apikey"];
/// A part of a secret whose name ends in one of these says where or who, and is no credential.
const PUBLIC_NAMES: [&str; 10] = [
    "host",
    "name",
    "region",
    "engine",
    "user",
    "database",
    "endpoint",
    "address",
    "type",
    "identifier",
];
/// A shorter credential would match by chance.
const SHORTEST_CREDENTIAL: usize = 6;
const LONGEST_WORD: usize = 12;
/// A public key has lines in common with its private key.
const PUBLIC_KEYS: [&str; 4] =
    ["-----BEGIN PUBLIC KEY-----", "-----BEGIN CERTIFICATE", "ssh-", "ecdsa-sha2-"];

#[derive(Clone, Default)]
pub struct Guard(Redactor);

/// Whether `name`, that of an argument or a key, says that its value is a credential.
pub fn names_a_credential(name: &str) -> bool {
    let name = name.to_lowercase();
    CREDENTIAL_NAMES.iter().any(|part| name.contains(part))
}

impl Guard {
    /// Looks for a value that has come from the secret store under the key `name`.
    pub fn add_secret(&mut self, name: &str, value: &Value) {
        match value.as_str() {
            Some(text) if !is_word(text.trim()) => self.add_text(text),
            _ => self.add_part(name, value),
        }
    }

    /// Looks for what OpenTofu marks as sensitive in `tree`, the value of `name`.
    pub fn add_marked(&mut self, name: &str, tree: &Tree) {
        match tree {
            Tree::Secret(inner) => self.add_part(name, &inner.to_value(&Value::Null)),
            Tree::List(items) => items.iter().for_each(|item| self.add_marked(name, item)),
            Tree::Map(fields) => {
                for (key, field) in fields {
                    // Only its resource's type says what a `result` is, as with `random_password`.
                    self.add_marked(if key == "result" { name } else { key }, field);
                }
            }
            Tree::Scalar(_) | Tree::Unknown => {}
        }
    }

    /// Looks for the scalars in `value` that are not ordinary.
    pub fn add_part(&mut self, name: &str, value: &Value) {
        match value {
            Value::String(text) if !is_ordinary(name, text.trim()) => self.add_text(text),
            Value::Number(number) => self.add_part(name, &number.to_string().into()),
            Value::Array(items) => items.iter().for_each(|item| self.add_part(name, item)),
            Value::Object(fields) => {
                fields.iter().for_each(|(key, field)| self.add_part(key, field));
            }
            _ => {}
        }
    }

    fn add_text(&mut self, text: &str) {
        // A module may decode a secret that is JSON or YAML, and use its parts.
        if let Ok(parts @ (Value::Object(_) | Value::Array(_))) = serde_json::from_str(text) {
            return self.add_part("", &parts);
        }
        if let Some(parts) = embedded::yaml(text) {
            self.add_part("", &parts.to_value(&Value::Null));
        }
        self.0.add_whole(text);
        let in_url = http::encode(text);
        if in_url != text && !text.contains('\n') {
            self.0.add_whole(&in_url);
        }
    }

    pub fn finds(&self, value: &Value) -> bool {
        match value {
            Value::String(text) => !is_public_key(text) && self.0.finds(text),
            Value::Number(number) => self.0.finds(&number.to_string()),
            Value::Array(items) => items.iter().any(|item| self.finds(item)),
            Value::Object(fields) => {
                fields.iter().any(|(key, field)| self.0.finds(key) || self.finds(field))
            }
            Value::Null | Value::Bool(_) => false,
        }
    }

    /// `text` with each secret replaced by `(sensitive)`.
    pub fn clean(&self, text: &str) -> String {
        if is_public_key(text) { text.to_owned() } else { self.0.clean(text) }
    }
}

fn is_public_key(text: &str) -> bool {
    let is_ssh = text.trim().lines().count() == 1 && text.contains(" AAAA");
    let is_pem = text.matches("-----BEGIN").count() == 1 && text.trim_end().ends_with("-----");
    (is_ssh || is_pem) && PUBLIC_KEYS.iter().any(|start| text.starts_with(start))
}

/// Whether `text`, the value of `name`, could as well be in a plan that has no secret.
fn is_ordinary(name: &str, text: &str) -> bool {
    if text.len() < SHORTEST_CREDENTIAL {
        return true;
    }
    let is_public = PUBLIC_NAMES.iter().any(|end| name.to_lowercase().ends_with(end));
    let mut words = text.split(['-', '_', '.', '/', ':', ' ']).filter(|word| !word.is_empty());
    // Such as the `1a` of a zone, or `db01`.
    let is_label = |word: &str| is_word(word) || word.len() <= 4;
    match names_a_credential(name) {
        true => false,
        false if is_public => !text.contains('@'),
        false => text.len() <= LONGEST_WORD && words.all(is_label),
    }
}

/// Whether `text` is one word as people write it, or a small number.
fn is_word(text: &str) -> bool {
    let rest = || text.chars().skip(1);
    let is_letters = text.chars().all(char::is_alphabetic)
        && (rest().all(char::is_lowercase) || text.chars().all(char::is_uppercase));
    let is_number = text.len() < SHORTEST_CREDENTIAL && text.chars().all(|c| c.is_ascii_digit());
    is_number || (is_letters && text.len() <= LONGEST_WORD)
}
