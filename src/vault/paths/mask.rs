//! Decides which values may be read in the index and in diffs. The rest become salted digests.

use serde_json::{Map, Value};

use crate::base::digest;
use crate::base::redact::Redactor;
use crate::input::manifest::template::Template;

const PREFIX: &str = "masked:";

/// A field whose name ends in one of these holds a secret.
const SECRET_ENDINGS: [&str; 20] = [
    "pass",
    "passwd",
    "passphrase",
    "pwd",
    "token",
    "jwt",
    "key",
    "keytab",
    "credential",
    "credentials",
    "bundle",
    "hash",
    "pin",
    "seed",
    "otp",
    "plaintext",
    "backup",
    "authorization",
    "jaas",
    "account_json",
];

/// So does one with one of these anywhere in its name...
const SECRET_WORDS: [&str; 3] = ["password", "secret", "private"];

/// ...unless it ends in one of these.
const HARMLESS_ENDINGS: [&str; 14] = [
    "_ttl",
    "_uses",
    "_cidrs",
    "_policy",
    "_type",
    "_format",
    "_authentication",
    "_length",
    "_name",
    "_path",
    "public_key",
    "_ids",
    "_template",
    "_accessor",
];

/// Lower-case text that gives a secret away, whatever its field is called.
const SECRET_SIGNS: [&str; 7] =
    ["private key-----", "private_key\"", "hvs.", "hvb.", "age-secret-key-", "ghp_", "glpat-"];

#[derive(Clone, Copy)]
pub struct Mask<'a> {
    /// The state's lineage.
    pub salt: &'a str,
}

impl Mask<'_> {
    /// `all` masks every value, as for a KV secret. Templates stay: they name a value, not hold one.
    pub fn apply(self, data: &Map<String, Value>, all: bool) -> Map<String, Value> {
        let mask = |(name, value): (&String, &Value)| {
            (name.clone(), self.value(value, all, is_secret_field(name, value)))
        };
        data.iter().map(mask).collect()
    }

    fn value(self, value: &Value, all: bool, secret_field: bool) -> Value {
        match value {
            Value::Object(fields) => Value::Object(self.apply(fields, all || secret_field)),
            Value::Array(items) => {
                items.iter().map(|item| self.value(item, all, secret_field)).collect()
            }
            _ if Template::of(value).is_some() => value.clone(),
            Value::String(text)
                if secret_field || text.starts_with(PREFIX) || looks_secret(text) =>
            {
                self.digest(value)
            }
            _ if all || (secret_field && value.is_number()) => self.digest(value),
            _ => value.clone(),
        }
    }

    fn digest(self, value: &Value) -> Value {
        format!("{PREFIX}{}", digest::sha256(format!("{}\n{value}", self.salt))).into()
    }

    /// Equality that holds when a value is masked on one side only, as after its mount is declared.
    pub fn same(self, a: &Value, b: &Value) -> bool {
        match (a, b) {
            (Value::Object(a), Value::Object(b)) => self.same_fields(a, b),
            (Value::Array(a), Value::Array(b)) => {
                a.len() == b.len() && a.iter().zip(b).all(|(a, b)| self.same(a, b))
            }
            _ => {
                a == b
                    || (is_masked(a) && *a == self.digest(b))
                    || (is_masked(b) && *b == self.digest(a))
            }
        }
    }

    /// `old` with each masked field replaced by its value, where that is a flag or is in `new`.
    pub fn reveal(
        self,
        mut old: Map<String, Value>,
        new: &Map<String, Value>,
    ) -> Map<String, Value> {
        for (name, value) in old.iter_mut() {
            let flags = [Value::Bool(true), Value::Bool(false)];
            if let Some(known) =
                new.get(name).into_iter().chain(&flags).find(|known| self.same(value, known))
            {
                *value = known.clone();
            }
        }
        old
    }

    pub fn same_fields(self, a: &Map<String, Value>, b: &Map<String, Value>) -> bool {
        a.len() == b.len() && a.iter().all(|(name, a)| b.get(name).is_some_and(|b| self.same(a, b)))
    }
}

pub fn is_masked(value: &Value) -> bool {
    value.as_str().is_some_and(|text| text.starts_with(PREFIX))
}

/// Teaches `redactor` the parts of `sent` that are masked, or are templates, in `masked`.
pub fn collect_secrets(masked: &Value, sent: &Value, redactor: &mut Redactor) {
    match (masked, sent) {
        (Value::Object(masked), Value::Object(sent)) => {
            masked
                .iter()
                .filter_map(|(name, masked)| Some((masked, sent.get(name)?)))
                .for_each(|(masked, sent)| collect_secrets(masked, sent, redactor));
        }
        (Value::Array(masked), Value::Array(sent)) => masked
            .iter()
            .zip(sent)
            .for_each(|(masked, sent)| collect_secrets(masked, sent, redactor)),
        _ if is_masked(masked) || Template::of(masked).is_some() => {
            redactor.add_json(sent);
            // A server may echo just the password of a connection string.
            sent.as_str()
                .into_iter()
                .flat_map(inline_passwords)
                .for_each(|password| redactor.add(password));
        }
        _ => {}
    }
}

/// The dotted name of the first field at or below `name` whose value is a password, written out.
pub fn literal_password(name: &str, value: &Value) -> Option<String> {
    let lower = name.to_lowercase();
    let is_named_so = is_secret_field(name, value)
        && ["pass", "pwd", "secret", "private_key", "token", "jwt"]
            .iter()
            .any(|word| lower.contains(word));
    match value {
        Value::Object(fields) => fields
            .iter()
            .find_map(|(inner, field)| Some(format!("{name}.{}", literal_password(inner, field)?))),
        Value::Array(items) => items.iter().find_map(|item| literal_password(name, item)),
        Value::String(text)
            if !["", "true", "false"].contains(&text.as_str()) && Template::of(value).is_none() =>
        {
            (is_named_so || looks_secret(text)).then(|| name.to_owned())
        }
        _ => (is_named_so && value.is_number()).then(|| name.to_owned()),
    }
}

fn is_secret_field(name: &str, value: &Value) -> bool {
    let name = name.to_lowercase().replace('-', "_");
    let by_word = SECRET_WORDS.iter().any(|word| name.contains(word));
    let by_ending = SECRET_ENDINGS.iter().any(|ending| {
        name.ends_with(ending)
            && (ending.len() > 3
                || *ending == "key"
                || name == *ending
                || name.ends_with(&format!("_{ending}")))
    });
    // `id` is the token itself in `auth/token/create`, and `role_id` is half of a login.
    let is_id = matches!(name.as_str(), "id" | "role_id") && value.is_string();
    let has_own_password = matches!(name.as_str(), "connection_url" | "connection_string" | "dsn")
        && value.as_str().is_some_and(|text| !text.contains("{{password}}"));
    is_id
        || has_own_password
        || ((by_word || by_ending) && !HARMLESS_ENDINGS.iter().any(|ending| name.ends_with(ending)))
}

fn looks_secret(text: &str) -> bool {
    let lower = text.to_ascii_lowercase();
    SECRET_SIGNS.iter().any(|sign| lower.contains(sign)) || !inline_passwords(text).is_empty()
}

/// The literal passwords in a URL, a connection string or an SQL statement. `{{password}}` is Vault's own placeholder.
fn inline_passwords(text: &str) -> Vec<&str> {
    let lower = text.to_ascii_lowercase();
    let mut found = Vec::new();
    for marker in
        ["password=", "password = ", "pwd=", "secret=", "token=", "password '", "identified by '"]
    {
        let ends: &[char] = if marker.ends_with('\'') { &['\''] } else { &['&', ';', ' ', '\n'] };
        found.extend(
            lower
                .match_indices(marker)
                .filter_map(|(start, _)| text[start + marker.len()..].split(ends).next()),
        );
    }
    for word in text.split_whitespace() {
        // `scheme://user:password@host`, and MySQL's `user:password@tcp(host)`.
        let authority = word
            .split_once("://")
            .map(|(_, rest)| rest)
            .or_else(|| word.contains("@tcp(").then_some(word));
        found.extend(authority.and_then(|rest| Some(rest.rsplit_once('@')?.0.split_once(':')?.1)));
    }
    found.retain(|password| {
        !password.is_empty() && !password.trim_start_matches(['\'', '"']).starts_with("{{")
    });
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn is_hidden(name: &str, value: Value) -> bool {
        let data = Map::from_iter([(name.to_owned(), value)]);
        Mask { salt: "s" }.apply(&data, false)[name].to_string().contains(PREFIX)
    }

    #[test]
    fn credentials_are_masked() {
        let names = [
            "password",
            "bindpass",
            "secret_key",
            "token_reviewer_jwt",
            "pem_bundle",
            "private_key",
            "client_key",
            "api_token",
            "secret",
            "secret_id",
            "key",
            "oidc_client_secret",
            "credentials",
            "apiKey",
            "id",
        ];
        for name in names {
            assert!(is_hidden(name, json!("x")), "{name}");
        }
        assert!(is_hidden("password", json!(1234)));
        assert!(is_hidden("metadata", json!({"db-password": "x"})));
        for text in [
            "postgres://u:pw@h/db",
            "u:pw@tcp(h)/",
            "host=h password=pw",
            "-----BEGIN EC PRIVATE KEY-----",
            "ALTER ROLE a PASSWORD 'pw'",
            "masked:x",
        ] {
            assert!(is_hidden("value", json!(text)), "{text}");
        }
    }

    #[test]
    fn settings_stay_readable() {
        for name in [
            "token_policies",
            "token_ttl",
            "secret_id_ttl",
            "secret_id_num_uses",
            "key_type",
            "password_policy",
            "policy",
            "username",
            "canonical_id",
        ] {
            assert!(!is_hidden(name, json!("x")), "{name}");
        }
        assert!(!is_hidden("bind_secret_id", json!(false)));
        assert!(!is_hidden("password", json!("<secret:db.password>")));
        assert!(!is_hidden(
            "connection_url",
            json!("postgresql://{{username}}:{{password}}@db:5432/app")
        ));
        assert!(!is_hidden(
            "creation_statements",
            json!(["CREATE ROLE x PASSWORD '{{password}}';"])
        ));
    }

    #[test]
    fn a_value_equals_its_own_mask_and_no_other() {
        let mask = Mask { salt: "s" };
        assert!(mask.same(&json!(["a"]), &json!([mask.digest(&json!("a"))])));
        assert!(!mask.same(&json!("b"), &mask.digest(&json!("a"))));
        assert_ne!(mask.digest(&json!("a")), Mask { salt: "t" }.digest(&json!("a")));
    }
}
