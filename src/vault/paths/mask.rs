//! Decides which values are secrets, and masks them. In the index and in diffs, a masked value is
//! replaced by a salted digest.

use serde_json::{Map, Value};

use crate::base::digest;
use crate::base::json::as_text;
use crate::base::redact::{HIDDEN, Redactor};
use crate::model::template::{Template, TemplatedText, has_template};

const PREFIX: &str = "masked:";

/// Stands for a template while the text around it is searched for secrets. Like Vault's own
/// placeholders, it is not taken for a literal password.
const PLACEHOLDER: &str = "{{template}}";

/// From this length, a word of mixed letters or digits in a KV secret is taken for a token.
const RANDOM_LENGTH: usize = 16;

/// A field is secret if its name ends in one of these.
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

/// A field is secret if its name contains one of these.
const SECRET_WORDS: [&str; 3] = ["password", "secret", "private"];

/// A name that ends in one of these overrides `SECRET_ENDINGS` and `SECRET_WORDS`.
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

/// A value is secret if its lower-case form contains one of these, whatever its field is called.
const SECRET_SIGNS: [&str; 7] =
    ["private key-----", "private_key\"", "hvs.", "hvb.", "age-secret-key-", "ghp_", "glpat-"];

#[derive(Clone, Copy)]
pub struct Mask<'a> {
    /// The state's lineage, which is a random id.
    pub salt: &'a str,
}

/// Which values of a field are masked. Templates never are.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Secrecy {
    /// Only strings whose content looks like a secret.
    ByContent,
    /// Strings, numbers and everything in a nested mapping, because the field's name is a secret's.
    ByName,
    /// Every value, because it is in a mapping whose name is a secret's.
    ByOuterName,
    /// Every value, as in a KV secret. Text around a template stays readable unless it may have a
    /// credential, so that a connection string can be reviewed.
    All,
}

impl Mask<'_> {
    /// Masks the secrets in `data`, or every value if `all` is set, as for a KV secret. Templates
    /// are never masked, because they only name a value.
    pub fn apply(self, data: &Map<String, Value>, all: bool) -> Map<String, Value> {
        self.fields(data, if all { Secrecy::All } else { Secrecy::ByContent })
    }

    /// `outer` is the secrecy of the mapping `data` itself.
    fn fields(self, data: &Map<String, Value>, outer: Secrecy) -> Map<String, Value> {
        let mask = |(name, value): (&String, &Value)| {
            let secrecy = match outer {
                Secrecy::ByName | Secrecy::ByOuterName => Secrecy::ByOuterName,
                _ if !is_secret_field(name, value) => outer,
                Secrecy::All => Secrecy::ByOuterName,
                Secrecy::ByContent => Secrecy::ByName,
            };
            (name.clone(), self.value(value, secrecy))
        };
        data.iter().map(mask).collect()
    }

    fn value(self, value: &Value, secrecy: Secrecy) -> Value {
        let is_secret = secrecy != Secrecy::ByContent;
        let is_named = matches!(secrecy, Secrecy::ByName | Secrecy::ByOuterName);
        if let Some(text) = with_templates(value) {
            let is_hidden = is_named
                || looks_secret(&around_templates(&text))
                || (is_secret && may_have_secret(&around_templates(&text)))
                || text.literals.iter().any(|literal| literal.starts_with(PREFIX));
            return if is_hidden { self.without_literals(text) } else { value.clone() };
        }
        match value {
            Value::Object(fields) => Value::Object(self.fields(fields, secrecy)),
            Value::Array(items) => items.iter().map(|item| self.value(item, secrecy)).collect(),
            _ if Template::of(value).is_some() => value.clone(),
            Value::String(text) if is_secret || text.starts_with(PREFIX) || looks_secret(text) => {
                self.digest(value)
            }
            _ if is_secret && (secrecy != Secrecy::ByName || value.is_number()) => {
                self.digest(value)
            }
            _ => value.clone(),
        }
    }

    /// Masks the text around the templates. Each piece gets the digest of all pieces, so that they
    /// cannot be guessed one at a time.
    fn without_literals(self, mut text: TemplatedText) -> Value {
        let digest = as_text(&self.digest(&text.literals.clone().into()));
        for literal in text.literals.iter_mut().filter(|literal| !literal.is_empty()) {
            literal.clone_from(&digest);
        }
        text.to_value()
    }

    /// Whether `masked` is what masking makes of `plain`.
    fn is_mask_of(self, masked: &Value, plain: &Value) -> bool {
        match with_templates(plain) {
            Some(text) => *masked == self.without_literals(text),
            None => is_masked(masked) && *masked == self.digest(plain),
        }
    }

    fn digest(self, value: &Value) -> Value {
        format!("{PREFIX}{}", digest::sha256(format!("{}\n{value}", self.salt))).into()
    }

    /// Whether two values are equal, even if only one of them is masked. That happens, for example,
    /// after a resource's mount is declared.
    pub fn same(self, a: &Value, b: &Value) -> bool {
        match (a, b) {
            (Value::Object(a), Value::Object(b)) => self.same_fields(a, b),
            (Value::Array(a), Value::Array(b)) => {
                a.len() == b.len() && a.iter().zip(b).all(|(a, b)| self.same(a, b))
            }
            _ => a == b || self.is_mask_of(a, b) || self.is_mask_of(b, a),
        }
    }

    /// Unmasks the fields of `old` whose value can be guessed: a boolean, or the value that the
    /// field has in `new`.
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

fn with_templates(value: &Value) -> Option<TemplatedText> {
    TemplatedText::of(value).filter(|text| !text.templates.is_empty())
}

fn around_templates(text: &TemplatedText) -> String {
    text.literals.join(PLACEHOLDER)
}

/// The text as it was written, with "(sensitive)" for each masked piece.
pub fn readable(mut text: TemplatedText) -> String {
    for literal in text.literals.iter_mut().filter(|literal| literal.starts_with(PREFIX)) {
        HIDDEN.clone_into(literal);
    }
    text.to_string()
}

/// Whether `value` is masked, or is text in which the pieces around the templates are.
pub fn is_partly_masked(value: &Value) -> bool {
    let has_masked_piece =
        |text: TemplatedText| text.literals.iter().any(|literal| literal.starts_with(PREFIX));
    is_masked(value) || TemplatedText::of(value).is_some_and(has_masked_piece)
}

/// Adds to `redactor` each value in `sent` whose counterpart in `masked` is masked or is a
/// template.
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
        _ if is_partly_masked(masked) || has_template(masked) => {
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

/// The dotted name of the first field at or below `name` that has a literal password as its value.
pub fn literal_password(name: &str, value: &Value) -> Option<String> {
    let lower = name.to_lowercase();
    let is_named_so = is_secret_field(name, value)
        && ["pass", "pwd", "secret", "private_key", "token", "jwt"]
            .iter()
            .any(|word| lower.contains(word));
    if let Some(text) = with_templates(value) {
        let text = around_templates(&text);
        let is_password =
            |(name, value): (&str, &str)| literal_password(name, &value.into()).is_some();
        return (looks_secret(&text) || settings_in(&text).any(is_password))
            .then(|| name.to_owned());
    }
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
        && value.as_str().is_some_and(|text| !text.contains("{{password}}"))
        && !with_templates(value).is_some_and(|text| has_template_as_password(&text));
    is_id
        || has_own_password
        || ((by_word || by_ending) && !HARMLESS_ENDINGS.iter().any(|ending| name.ends_with(ending)))
}

/// Whether a template stands where a connection string has its password.
fn has_template_as_password(text: &TemplatedText) -> bool {
    text.literals.windows(2).any(|around| {
        let before = around[0].trim_end_matches([' ', '\'', '"', '{']).to_ascii_lowercase();
        (before.ends_with([':', '/']) && !before.ends_with("//") && around[1].starts_with('@'))
            || ["password=", "password =", "pwd="].iter().any(|marker| before.ends_with(marker))
    })
}

fn looks_secret(text: &str) -> bool {
    let lower = text.to_ascii_lowercase();
    SECRET_SIGNS.iter().any(|sign| lower.contains(sign)) || !inline_passwords(text).is_empty()
}

/// Whether text in a KV secret may have a credential in it, in any format: a setting with a secret's
/// name, a login before an `@`, or a long word that looks random.
fn may_have_secret(text: &str) -> bool {
    // `user:password@`, and Oracle's `user/password@`.
    let ends_in_login = |before: &str| {
        let word = before.rsplit(char::is_whitespace).next().unwrap_or_default();
        word.rsplit_once([':', '/']).is_some_and(|(user, password)| {
            !user.ends_with('/') && !password.is_empty() && password != PLACEHOLDER
        })
    };
    let looks_random = |word: &str| {
        let kinds = [char::is_ascii_digit, char::is_ascii_lowercase, char::is_ascii_uppercase];
        word.len() >= RANDOM_LENGTH
            && kinds.iter().filter(|is| word.chars().any(|c| is(&c))).count() > 1
    };
    settings_in(text).any(|(name, value)| is_secret_field(name, &value.into()))
        || text.rsplit('@').skip(1).any(ends_in_login)
        || text.split(|c: char| !c.is_ascii_alphanumeric()).any(looks_random)
}

/// Each word of `text` that literal text follows, with the start of that text. Whatever stands between
/// the two counts as a separator, as in `name=value`, `--name value` and `<name>value`.
fn settings_in(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let is_in_name = |c: char| c.is_alphanumeric() || "-_".contains(c);
    let ends = text.match_indices(move |c: char| !is_in_name(c));
    ends.filter_map(move |(at, _)| {
        let name = text[..at].rsplit(|c: char| !is_in_name(c)).next()?;
        // A closing tag and a segment of a path name no value.
        let before = &text[..at - name.len()];
        let is_separator = |c: char| c.is_whitespace() || ":=>\"'(,".contains(c);
        if before.ends_with("</") || !text[at..].starts_with(is_separator) {
            return None;
        }
        let value = text[at..].trim_start_matches(is_separator);
        let value = value.split(|c: char| c.is_whitespace() || "\"',;&:={[".contains(c)).next()?;
        (!name.is_empty() && !value.is_empty()).then(|| (name.trim_start_matches('-'), value))
    })
}

/// The literal passwords in a URL, a connection string or an SQL statement. Vault's own
/// placeholders, such as `{{password}}`, do not count.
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
    fn text_around_a_template_in_a_kv_secret_is_masked_if_it_may_have_a_credential() {
        let is_hidden = |text: &str| {
            let found = text
                .match_indices("<a:b>")
                .map(|(at, found)| (at..at + found.len(), Template::parse(found).unwrap()));
            let data = Map::from_iter([(
                "value".to_owned(),
                TemplatedText::split(text, found).to_value(),
            )]);
            is_partly_masked(&Mask { salt: "s" }.apply(&data, true)["value"])
        };
        for text in [
            "API_KEY=sk_live\nHOST=<a:b>",
            r#"{"host": "<a:b>", "password": "pw"}"#,
            "host: <a:b>\napi-token: t",
            "jdbc:oracle:thin:app/pw@<a:b>",
            "app:pw@<a:b>",
            "--host <a:b> --password hunter2",
            "<host><a:b></host><password>hunter2</password>",
            "machine <a:b>\n\tlogin app\n\tpassword\thunter2",
            "connect(host => '<a:b>', api_key => 'k')",
            "https://<a:b>/hook?key=k",
            "https://<a:b>/services/T000/Xq81mZp0Lr42Vb7Nc3",
        ] {
            assert!(is_hidden(text), "{text}");
        }
        for text in [
            "postgres://app:<a:b>@<a:b>:5432/app?sslmode=require",
            "ssh://git@<a:b>/repository",
            "host=<a:b> user=app password=<a:b>",
            "--password <a:b> --user app",
            "<password><a:b></password> <user>app</user>",
            r#"{"host": "<a:b>", "password": "<a:b>"}"#,
        ] {
            assert!(!is_hidden(text), "{text}");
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
