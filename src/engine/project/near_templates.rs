//! Warns about text that looks like a template but would be sent as written. In a masked field the
//! diff would not reveal the mistake.

use serde_json::Value;

use crate::base::error::Problem;
use crate::input::manifest::{Manifests, Resource};
use crate::model::settings::Edition;
use crate::model::template::{Template, TemplatedText};

const SECRET: &str = "secret";
/// How many bytes after a bracket are looked at, so that a long text is searched only once.
const LONGEST_TEMPLATE: usize = 300;

pub fn warnings(manifests: &Manifests, edition: Edition) -> Vec<Problem> {
    let mut warnings = Vec::new();
    for resource in manifests.resources.values() {
        let mut found = resource
            .data
            .iter()
            .filter(|(field, _)| !resource.has_literal_brackets(field))
            .filter_map(|(field, value)| Some((field, in_value(value, resource, manifests)?)));
        let Some((field, near)) = found.next() else { continue };
        // The message quotes only the source's name, because the rest of the text may be a secret.
        let (message, next_step) = match near {
            Near::InText(source) => (
                format!("`<{source}:…>` is part of a longer text, so it is sent as written"),
                if edition < Edition::TWO {
                    "set `edition: 2` in countersign.yaml to have it replaced, or make the template the whole value".into()
                } else {
                    format!("write a secret as `<{SECRET}:NAME.KEY>`")
                },
            ),
            Near::Misspelt(source) => (
                format!(
                    "a value in `{field}` looks like a misspelt template for `{source}`, and is sent as written"
                ),
                format!(
                    "write the whole value as `<{source}:{}>`",
                    if source == SECRET { "NAME.KEY" } else { "KEY" }
                ),
            ),
        };
        warnings.push(Problem::at(&resource.place, message, next_step));
    }
    for workspace in manifests.workspaces.values() {
        let written = workspace.spec.vars.iter().filter(|(_, value)| Template::of(value).is_some());
        warnings.extend(written.map(|(name, _)| {
            Problem::at(
                workspace.place_of_variable(name),
                "`vars` has no templates, so this is passed as written",
                "use `varsFrom`",
            )
        }));
    }
    warnings
}

/// What was nearly a template, with the name of its source.
enum Near {
    InText(String),
    Misspelt(String),
}

fn in_value(value: &Value, resource: &Resource, manifests: &Manifests) -> Option<Near> {
    match value {
        Value::Array(items) => items.iter().find_map(|item| in_value(item, resource, manifests)),
        Value::Object(fields) => {
            fields.values().find_map(|field| in_value(field, resource, manifests))
        }
        Value::String(text) if Template::parse(text).is_none() => {
            let literals =
                TemplatedText::of(value).map_or(vec![text.clone()], |text| text.literals);
            literals.iter().find_map(|text| in_text(text, resource, manifests))
        }
        _ => None,
    }
}

fn in_text(text: &str, resource: &Resource, manifests: &Manifests) -> Option<Near> {
    let sources =
        || resource.dependencies.iter().map(|dependency| dependency.name.as_str()).chain([SECRET]);
    // Without its opening bracket, a template is recognised by its end.
    let unopened = text.ends_with('>').then_some((0, ""));
    for (at, opener) in text.match_indices(['<', '{']).chain(unopened) {
        let rest = &text[at + opener.len()..];
        let rest = rest.char_indices().nth(LONGEST_TEMPLATE).map_or(rest, |(end, _)| &rest[..end]);
        let (word, tail) = rest.split_once(':').unwrap_or_default();
        let is_whole = opener == "<"
            && tail
                .split_once('>')
                .is_some_and(|(key, _)| Template::parse(&format!("<{word}:{key}>")).is_some());
        if sources().any(|source| source == word) || manifests.place_of(word).is_some() {
            return Some(if is_whole {
                Near::InText(word.into())
            } else {
                Near::Misspelt(word.into())
            });
        }
        let is_meant = |source: &&str| {
            let after = rest.trim_start().strip_prefix(source).map(str::trim_start);
            after.is_some_and(|after| {
                after.starts_with(':') || (opener == "<" && after.starts_with(['.', '/', ';', '=']))
            }) || (is_whole && strsim::damerau_levenshtein(word, source) == 1 && source.len() > 3)
        };
        if let Some(source) = sources().find(is_meant) {
            return Some(Near::Misspelt(source.into()));
        }
    }
    None
}
