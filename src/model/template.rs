//! Templates: `<name:key>` references in a manifest, which take a value from another resource, a
//! Workspace or a secret. A template is a whole value, or a part of a [`TemplatedText`].

use std::fmt;
use std::ops::Range;

use serde_json::Value;

use crate::base::json::as_text;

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

/// Starts the string that stands for a [`TemplatedText`] in a body. A JSON list follows, in which
/// literal text and templates alternate. This is part of the state format.
const TEXT_MARK: &str = "countersign:text:";

/// Text with templates in it, or literal text that would otherwise be taken for a template.
#[derive(Clone, Debug, PartialEq)]
pub struct TemplatedText {
    /// The text before each template, and last the text after all of them.
    pub literals: Vec<String>,
    pub templates: Vec<Template>,
}

impl TemplatedText {
    /// `text` with the `templates` that are at the given ranges, which are in order.
    pub fn split(text: &str, templates: impl Iterator<Item = (Range<usize>, Template)>) -> Self {
        let (mut split, mut done) = (Self { literals: Vec::new(), templates: Vec::new() }, 0);
        for (range, template) in templates {
            split.literals.push(text[done..range.start].to_owned());
            split.templates.push(template);
            done = range.end;
        }
        split.literals.push(text[done..].to_owned());
        split
    }

    /// `None` for plain text, for a value that is exactly one template, and for all but text.
    pub fn of(value: &Value) -> Option<Self> {
        let parts: Vec<String> =
            serde_json::from_str(value.as_str()?.strip_prefix(TEXT_MARK)?).ok()?;
        let templates = parts.iter().skip(1).step_by(2).map(|part| Template::parse(part));
        let templates: Vec<Template> = templates.collect::<Option<_>>()?;
        let literals: Vec<String> = parts.into_iter().step_by(2).collect();
        (literals.len() == templates.len() + 1).then_some(Self { literals, templates })
    }

    /// The text as a body has it. Text that cannot be misread is a plain string.
    pub fn to_value(&self) -> Value {
        if let [text] = &self.literals[..]
            && Template::parse(text).is_none()
            && !text.starts_with(TEXT_MARK)
        {
            return text.as_str().into();
        }
        let parts = self.parts(|template| Some(template.to_string())).unwrap_or_default();
        format!("{TEXT_MARK}{}", Value::from(parts)).into()
    }

    /// The text with what `with` returns in place of each template. `None` if `with` returns that.
    pub fn join(&self, with: impl Fn(&Template) -> Option<String>) -> Option<String> {
        Some(self.parts(with)?.concat())
    }

    fn parts(&self, with: impl Fn(&Template) -> Option<String>) -> Option<Vec<String>> {
        let mut parts = Vec::new();
        for (index, literal) in self.literals.iter().enumerate() {
            parts.push(literal.clone());
            if let Some(template) = self.templates.get(index) {
                parts.push(with(template)?);
            }
        }
        Some(parts)
    }
}

/// The text as it was written.
impl fmt::Display for TemplatedText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.join(|template| Some(template.to_string())).unwrap_or_default())
    }
}

/// Whether `text` may have a template, or may be taken for a [`TemplatedText`].
pub fn may_be_misread(text: &str) -> bool {
    text.contains('<') || text.starts_with(TEXT_MARK)
}

/// Whether the scalar `value` is a template, or text with one in it.
pub fn has_template(value: &Value) -> bool {
    Template::of(value).is_some()
        || TemplatedText::of(value).is_some_and(|text| !text.templates.is_empty())
}

/// Calls `visit` with each value inside `value` that is no list and no mapping.
pub fn each_scalar(value: &mut Value, visit: &mut impl FnMut(&mut Value)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| each_scalar(item, visit)),
        Value::Object(fields) => fields.values_mut().for_each(|field| each_scalar(field, visit)),
        _ => visit(value),
    }
}

/// Each template inside the values of `fields`.
pub fn templates_in(fields: &serde_json::Map<String, Value>) -> Vec<Template> {
    let mut found = Vec::new();
    each_scalar(
        &mut Value::Object(fields.clone()),
        &mut |scalar| match TemplatedText::of(scalar) {
            Some(text) => found.extend(text.templates),
            None => found.extend(Template::of(scalar)),
        },
    );
    found
}

/// Replaces each template inside `value` with what `with` returns for it. A template for which
/// `with` returns `None` stays, and so does the text that it is in.
pub fn substitute(value: &mut Value, with: &impl Fn(&Template) -> Option<Value>) {
    each_scalar(value, &mut |scalar| {
        let replacement = match TemplatedText::of(scalar) {
            Some(text) => text.join(|template| Some(as_text(&with(template)?))).map(Value::from),
            None => Template::of(scalar).and_then(|template| with(&template)),
        };
        if let Some(replacement) = replacement {
            *scalar = replacement;
        }
    });
}

/// Gives each template inside `value` the source that `renamed` returns for its present one.
pub fn rename_sources(value: &mut Value, renamed: &impl Fn(&str) -> Option<String>) {
    let rename = |template: &mut Template| {
        if let Some(source) = renamed(&template.source) {
            template.source = source;
        }
    };
    each_scalar(value, &mut |scalar| {
        if let Some(mut text) = TemplatedText::of(scalar) {
            text.templates.iter_mut().for_each(rename);
            *scalar = text.to_value();
        } else if let Some(mut template) = Template::of(scalar) {
            rename(&mut template);
            *scalar = template.to_string().into();
        }
    });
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
    fn literal_text_comes_back_as_it_was_whatever_it_looks_like() {
        let with_template = TemplatedText {
            literals: vec!["x".into(), String::new()],
            templates: Vec::from_iter(Template::parse("<a:b>")),
        };
        for text in ["plain", "<a:b>", "x<a:b>", with_template.to_value().as_str().unwrap()] {
            let mut value =
                TemplatedText { literals: vec![text.into()], templates: Vec::new() }.to_value();
            assert!(!has_template(&value), "{text}");
            substitute(&mut value, &|_| Some("replaced".into()));
            assert_eq!(value, text);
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
