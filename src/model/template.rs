//! Templates: `<name:key>` references in a manifest, which take a value from another resource, a
//! Workspace or a secret.

use std::fmt;

use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Template {
    pub source: String,
    pub key: String,
}

impl Template {
    /// Parses a template. The whole string must be `<name:key>`, with exactly one colon, so markup
    /// such as `<b>a:b</b>` is not a template.
    pub fn parse(text: &str) -> Option<Self> {
        let inner = text.strip_prefix('<')?.strip_suffix('>')?;
        let (source, key) = inner.split_once(':')?;
        let valid = !(source.is_empty()
            || key.is_empty()
            || key.contains(':')
            || inner.contains(['<', '>', '\n']));
        valid.then(|| Self { source: source.to_owned(), key: key.to_owned() })
    }

    pub fn of(value: &Value) -> Option<Self> {
        Self::parse(value.as_str()?)
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{}:{}>", self.source, self.key)
    }
}

/// Replaces each template inside `value` with what `with` returns for it. A template for which
/// `with` returns `None` stays.
pub fn substitute(value: &mut Value, with: &impl Fn(&Template) -> Option<Value>) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| substitute(item, with)),
        Value::Object(fields) => fields.values_mut().for_each(|field| substitute(field, with)),
        _ => {
            if let Some(replacement) = Template::of(value).and_then(|template| with(&template)) {
                *value = replacement;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::base::json::lookup;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_template_is_a_whole_string_with_two_parts() {
        assert_eq!(
            Template::parse("<a/b:c.0>"),
            Some(Template { source: "a/b".into(), key: "c.0".into() })
        );
        for text in [
            "<a:b>x</a:b>",
            "<a:b:c>",
            "<a>",
            " <a:b>",
            "x<a:b>",
            "<:b>",
            "<a:>",
            "<b>a: b</b>",
            "<",
        ] {
            assert_eq!(Template::parse(text), None, "{text}");
        }
    }

    #[test]
    fn keys_follow_objects_arrays_and_dotted_fields() {
        let value = json!({"keys": ["a", "b"], "map": {"1": 7}, "data": {"tls.crt": "pem"}});
        assert_eq!(lookup(&value, "keys.1"), Some(&json!("b")));
        assert_eq!(lookup(&value, "map.1"), Some(&json!(7)));
        assert_eq!(lookup(&value, "data.tls.crt"), Some(&json!("pem")));
        assert_eq!(lookup(&value, "keys.2"), None);
    }
}
