//! Recognises secrets by the names of their fields and by their text.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::model::template::{Template, TemplatedText};

/// Stands for a template while the text around it is searched for secrets. Like Vault's own
/// placeholders, it is not taken for a literal password.
const PLACEHOLDER: &str = "{{template}}";

/// From this length, a word of mixed letters or digits in a KV secret is taken for a token.
const RANDOM_LENGTH: usize = 16;

/// A field is secret if its name ends in one of these.
const SECRET_ENDINGS: [&str; 21] = [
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
    "cookie",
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
const SECRET_SIGNS: [&str; 8] = [
    "private key-----",
    "private_key\"",
    "hvs.",
    "hvb.",
    "hvr.",
    "age-secret-key-",
    "ghp_",
    "glpat-",
];

/// Fields whose text speaks of passwords and tokens without having any.
const PROSE_FIELDS: [&str; 7] = [
    "policy",
    "rules",
    "policy_document",
    "bindings",
    "template",
    "description",
    "generated_role_rules",
];

/// The field that the list item after a secret flag, such as `--token`, is taken to be in.
pub const AFTER_FLAG: &str = "password";

/// Fields that pass settings of any name to another program.
const OPEN_FIELDS: [&str; 3] = ["env", "args", "headers"];

/// Inside one of `OPEN_FIELDS`, a setting is secret if the last word of its name is one of these too.
const OPEN_ENDINGS: [&str; 6] = ["auth", "cred", "creds", "pw", "salt", "signature"];

/// `name=value`, `name: value`, `"name": ["value"` and `--name value`. A bare colon does not count, because
/// ARNs and the subjects of identity tokens are full of them.
static ASSIGNMENT: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let named = r#"([A-Za-z0-9_.-]+)(?:["']? *=|["'] *:|: )[ \["']*"#;
    Regex::new(&format!(r#"(?:{named}|(?:^| )--([A-Za-z0-9_-]+) +["']?)([^ \n"',;&\]]+)"#)).ok()
});

pub fn with_templates(value: &Value) -> Option<TemplatedText> {
    TemplatedText::of(value).filter(|text| !text.templates.is_empty())
}

pub fn around_templates(text: &TemplatedText) -> String {
    text.literals.join(PLACEHOLDER)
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
        return (looks_secret(name, &text) || settings_in(&text).any(is_password))
            .then(|| name.to_owned());
    }
    match value {
        Value::Object(fields) => fields
            .iter()
            .find_map(|(inner, field)| Some(format!("{name}.{}", literal_password(inner, field)?))),
        Value::Array(items) => {
            let is_flags_value = |pair: &[Value]| {
                is_secret_flag(&pair[0]) && literal_password(AFTER_FLAG, &pair[1]).is_some()
            };
            let inside = items.iter().find_map(|item| literal_password(name, item));
            inside.or_else(|| items.windows(2).any(is_flags_value).then(|| name.to_owned()))
        }
        Value::String(text)
            if !["", "true", "false"].contains(&text.as_str()) && Template::of(value).is_none() =>
        {
            (is_named_so || looks_secret(name, text)).then(|| name.to_owned())
        }
        _ => (is_named_so && value.is_number()).then(|| name.to_owned()),
    }
}

pub fn is_secret_field(name: &str, value: &Value) -> bool {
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

/// Whether `text`, which is in the field `field`, has a secret in it.
pub fn looks_secret(field: &str, text: &str) -> bool {
    let lower = text.to_ascii_lowercase();
    SECRET_SIGNS.iter().any(|sign| lower.contains(sign))
        || has_short_token(text)
        || !secrets_in(field, text).is_empty()
}

/// Whether `text` has a token of OpenBao or an old Vault: a letter, a dot and at least 24 random characters.
fn has_short_token(text: &str) -> bool {
    let words = text.split(|c: char| !(c.is_ascii_alphanumeric() || "._-".contains(c)));
    let rests = words
        .filter_map(|word| ["s.", "b.", "r."].iter().find_map(|start| word.strip_prefix(start)));
    rests
        .map(|rest| rest.split('.').next().unwrap_or_default())
        .any(|rest| rest.len() >= 24 && looks_random(rest))
}

fn looks_random(word: &str) -> bool {
    let kinds = [char::is_ascii_digit, char::is_ascii_lowercase, char::is_ascii_uppercase];
    word.len() >= RANDOM_LENGTH
        && kinds.iter().filter(|is| word.chars().any(|c| is(&c))).count() > 1
}

/// Whether `item` of a list is a flag such as `--token` or `-p`, whose value is the next item.
pub fn is_secret_flag(item: &Value) -> bool {
    let name = item.as_str().and_then(|text| text.strip_prefix('-'));
    name.is_some_and(|name| {
        name == "p"
            || !name.contains(['=', ' ']) && is_secret_field(name.trim_start_matches('-'), item)
    })
}

/// The literal secrets inside `text`, which is in the field `field`.
pub fn secrets_in<'t>(field: &str, text: &'t str) -> Vec<&'t str> {
    let mut found = inline_passwords(text, PROSE_FIELDS.contains(&field));
    if PROSE_FIELDS.contains(&field) || !(text.contains(['=', ' ', '"'])) {
        return found;
    }
    for parts in ASSIGNMENT.iter().flat_map(|assignment| assignment.captures_iter(text)) {
        let name =
            parts.get(1).or(parts.get(2)).map_or("", |name| name.as_str().trim_start_matches('-'));
        let value = parts.get(3).map_or("", |value| value.as_str());
        let (rest, is_open) =
            (&text[parts.get_match().end() - value.len()..], OPEN_FIELDS.contains(&field));
        // SQL Server writes a placeholder as `N'{{password}}'`.
        let is_literal =
            !rest.trim_start_matches("N'").starts_with(if is_open { "{{" } else { "{" })
                && !["true", "false"].contains(&value);
        let may_be_secret = || {
            let last = name.rsplit(['_', '-', '.']).next().unwrap_or_default().to_lowercase();
            may_have_secret(value) || OPEN_ENDINGS.contains(&last.as_str())
        };
        // Only a field of its own can be the `id` of a token.
        let is_named_so = name != "id" && is_secret_field(name, &value.into());
        if is_literal && (is_named_so || (is_open && may_be_secret())) {
            found.push(value);
        }
    }
    found
}

/// Whether text in a KV secret may have a credential in it, in any format: a setting with a secret's
/// name, a login before an `@`, or a long word that looks random.
pub fn may_have_secret(text: &str) -> bool {
    // `user:password@`, and Oracle's `user/password@`.
    let ends_in_login = |before: &str| {
        let word = before.rsplit(char::is_whitespace).next().unwrap_or_default();
        word.rsplit_once([':', '/']).is_some_and(|(user, password)| {
            !user.ends_with('/') && !password.is_empty() && password != PLACEHOLDER
        })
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
fn inline_passwords(text: &str, is_prose: bool) -> Vec<&str> {
    let lower = text.to_ascii_lowercase();
    let mut found = Vec::new();
    let quoted = ["password '", "identified by '", "password \"", "identified by \""];
    let quoted = quoted.into_iter().filter(|marker| !(is_prose && marker.ends_with('"')));
    for marker in
        ["password=", "password = ", "pwd=", "secret=", "token="].into_iter().chain(quoted)
    {
        let ends: &[char] = match marker.chars().last() {
            Some(quote @ ('\'' | '"')) => &[quote],
            _ => &['&', ';', ' ', '\n'],
        };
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
