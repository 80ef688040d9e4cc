//! Masks secrets. In the index and in diffs, a masked value is replaced by a salted digest.

use serde_json::{Map, Value};

use super::kinds::Kind;
use super::secrecy::{
    around_templates, is_secret_field, is_secret_flag, looks_secret, may_have_secret, secrets_in,
    with_templates,
};
use crate::base::digest;
use crate::base::json::as_text;
use crate::base::redact::{HIDDEN, Redactor};
use crate::model::template::{Template, TemplatedText, has_template};

const PREFIX: &str = "masked:";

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

/// Where a value is: in which field, and on which kind of path, if that is known.
#[derive(Clone, Copy)]
struct Spot<'a> {
    field: &'a str,
    kind: Option<Kind>,
}

impl Spot<'_> {
    fn has_secret_name(self, value: &Value) -> bool {
        match self.kind {
            Some(kind) if kind.names.contains(&self.field) => false,
            Some(kind) if kind.withheld.iter().any(|(name, _)| *name == self.field) => true,
            _ => is_secret_field(self.field, value),
        }
    }
}

impl Mask<'_> {
    /// Masks the secrets in `data`, the body for a path of `kind`. In a KV secret, that is every value.
    /// Templates are never masked, because they only name a value.
    pub fn apply(self, data: &Map<String, Value>, kind: Kind) -> Map<String, Value> {
        self.fields(
            data,
            if kind.is_secret() { Secrecy::All } else { Secrecy::ByContent },
            Some(kind),
        )
    }

    /// Masks the secrets in fields that belong to no path of Vault.
    pub fn without_path(self, data: &Map<String, Value>) -> Map<String, Value> {
        self.fields(data, Secrecy::ByContent, None)
    }

    /// Masks a stored value of `field` for display. The release that stored it may not have recognised its
    /// text as a secret.
    pub fn for_display(self, field: &str, stored: &Value) -> Value {
        self.value(stored, Secrecy::ByContent, Spot { field, kind: None })
    }

    /// `outer` is the secrecy of the mapping `data` itself.
    fn fields(
        self,
        data: &Map<String, Value>,
        outer: Secrecy,
        kind: Option<Kind>,
    ) -> Map<String, Value> {
        let mask = |(name, value): (&String, &Value)| {
            let spot = Spot { field: name, kind };
            let secrecy = match outer {
                Secrecy::ByName | Secrecy::ByOuterName => Secrecy::ByOuterName,
                _ if !spot.has_secret_name(value) => outer,
                Secrecy::All => Secrecy::ByOuterName,
                Secrecy::ByContent => Secrecy::ByName,
            };
            (name.clone(), self.value(value, secrecy, spot))
        };
        data.iter().map(mask).collect()
    }

    fn value(self, value: &Value, secrecy: Secrecy, spot: Spot<'_>) -> Value {
        let is_secret = secrecy != Secrecy::ByContent;
        let is_named = matches!(secrecy, Secrecy::ByName | Secrecy::ByOuterName);
        if let Some(text) = with_templates(value) {
            let is_hidden = is_named
                || looks_secret(spot.field, &around_templates(&text))
                || (is_secret && may_have_secret(&around_templates(&text)))
                || text.literals.iter().any(|literal| literal.starts_with(PREFIX));
            return if is_hidden { self.without_literals(text) } else { value.clone() };
        }
        match value {
            Value::Object(fields) => Value::Object(self.fields(fields, secrecy, spot.kind)),
            Value::Array(items) => {
                let follows_flag = [false].into_iter().chain(items.iter().map(is_secret_flag));
                let of_item = |(item, is_flags_value): (&Value, bool)| {
                    self.value(
                        item,
                        if is_flags_value && !is_secret { Secrecy::ByName } else { secrecy },
                        spot,
                    )
                };
                items.iter().zip(follows_flag).map(of_item).collect()
            }
            _ if Template::of(value).is_some() => value.clone(),
            Value::String(text)
                if is_secret || text.starts_with(PREFIX) || looks_secret(spot.field, text) =>
            {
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
            // The search is widest in `env`, where a setting may have any name.
            sent.as_str()
                .into_iter()
                .flat_map(|text| secrets_in("env", text))
                .for_each(|password| redactor.add(password));
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::address::Address;

    fn is_hidden(name: &str, value: Value) -> bool {
        let data = Map::from_iter([(name.to_owned(), value)]);
        Mask { salt: "s" }.without_path(&data)[name].to_string().contains(PREFIX)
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
            is_partly_masked(&Mask { salt: "s" }.fields(&data, Secrecy::All, None)["value"])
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
    fn secrets_are_found_inside_text_and_lists() {
        let masked = |name: &str, value: Value| {
            let data = Map::from_iter([(name.to_owned(), value)]);
            Mask { salt: "s" }.without_path(&data)[name].to_string()
        };
        for (name, value) in [
            ("env", json!(["LOG=debug", "API_KEY=canary"])),
            ("env", json!(["SIGNING=canary7Hq2LmX90ZpR4tVb"])),
            ("env", json!(["AUTH=canary"])),
            ("env", json!(["AWS_SECRET_ACCESS_KEY=N{canary"])),
            ("args", json!(["--db-pass", "canary"])),
            ("args", json!(["-p", "canary"])),
            ("creation_statements", json!([r#"CREATE USER a IDENTIFIED BY "canary""#])),
            ("args", json!(["--api-key canary"])),
            ("options", json!({"headers": r#"{"Authorization": ["Bearer canary"]}"#})),
            ("headers", json!(["X-Api-Key: canary"])),
            ("creation_ldif", json!("dn: cn=a\nuserPassword: canary")),
            ("note", json!("use s.canary0123456789ABCDEFgh")),
        ] {
            assert!(!masked(name, value.clone()).contains("canary"), "{value}");
        }
        assert!(masked("env", json!(["LOG=debug", "API_KEY=x"])).contains("LOG=debug"));
        for (name, text) in [
            ("bound_subject", "system:serviceaccount:vault-secrets:operator"),
            ("policy_arns", "arn:aws:secretsmanager:eu-west-1:1:secret:app"),
            ("policy", r#"path "a" { denied_parameters = { "password" = ["x"] } }"#),
            ("policy", r#"# resets the password "ops""#),
            ("env", "USE_OAUTH=1"),
            ("description", "token: for the CI"),
            ("creation_statements", r#"CREATE USER {{name}} IDENTIFIED BY "{{password}}""#),
            ("userdn", "ou=secrets,dc=example"),
            ("creation_ldif", "userPassword: {{.Password}}"),
            ("allowed_domains", "s.a-very-long-host-name-of-a-service.example"),
        ] {
            assert_eq!(masked(name, text.into()), json!(text).to_string());
        }
    }

    #[test]
    fn a_field_that_only_names_a_key_stays_readable() {
        let data = Map::from_iter([("key".to_owned(), json!("signer"))]);
        let on = |path: &str| Mask { salt: "s" }.apply(&data, Kind::of(&Address::root(path), None));
        assert_eq!(on("identity/oidc/role/app"), data);
        assert_ne!(on("sys/unseal"), data);
    }

    #[test]
    fn a_value_equals_its_own_mask_and_no_other() {
        let mask = Mask { salt: "s" };
        assert!(mask.same(&json!(["a"]), &json!([mask.digest(&json!("a"))])));
        assert!(!mask.same(&json!("b"), &mask.digest(&json!("a"))));
        assert_ne!(mask.digest(&json!("a")), Mask { salt: "t" }.digest(&json!("a")));
    }
}
