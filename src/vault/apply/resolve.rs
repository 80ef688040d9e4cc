//! Replaces the templates in a body with values from Vault's replies, Workspace outputs and
//! secrets. A whole value keeps its JSON type.

use std::cell::RefCell;
use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::base::error::{Error, Result, suggest};
use crate::base::json::{as_text, lookup};
use crate::input::manifest::{Manifests, Resource};
use crate::model::landing;
use crate::model::settings::Method;
use crate::model::template::{self, Template, TemplatedText};
use crate::secrets::{Lookup, Sources};
use crate::vault::paths::kinds::Write;
use crate::vault::working_state::WorkingState;
use crate::vault_api::Client;

pub struct Resolver<'a> {
    pub manifests: &'a Manifests,
    pub sources: &'a Sources<'a>,
    pub client: &'a Client,
    pub working: &'a RefCell<WorkingState>,
}

/// A body with its templates replaced.
pub struct Resolved {
    pub body: Map<String, Value>,
    /// The values that went into longer text. A server's error may quote one of them alone.
    pub in_text: Vec<String>,
}

impl Resolver<'_> {
    pub async fn body(&self, resource: &Resource) -> Result<Resolved> {
        let mut values = BTreeMap::new();
        for (template, place) in &resource.templates {
            values.insert(
                template,
                self.value(template).await.map_err(|error| error.about(template).at(place))?,
            );
        }
        let (mut body, mut in_text) = (resource.data.clone(), Vec::new());
        for (field, value) in &mut body {
            let mut templates = Vec::new();
            template::each_scalar(value, &mut |scalar| {
                templates
                    .extend(TemplatedText::of(scalar).into_iter().flat_map(|text| text.templates));
            });
            let is_guarded =
                landing::is_policy(&resource.address.path) || landing::lists_policies(field);
            for template in &templates {
                let text =
                    as_part_of_text(values.get(template).unwrap_or(&Value::Null), is_guarded);
                in_text.push(
                    text.map_err(|error| error.about(template).at(&resource.place_of(field)))?,
                );
            }
            template::substitute(value, &|found| values.get(found).cloned());
        }
        Ok(Resolved { body, in_text })
    }

    async fn value(&self, template: &Template) -> Result<Value> {
        let not_yet = || Error::new("its value is not known yet", "apply its source first");
        if let Some(secret) = self.manifests.secret_of(template) {
            return self.sources.secret(&secret).await?.map(Value::from).ok_or_else(not_yet);
        }
        if !self.manifests.workspaces.contains_key(template.source.as_str()) {
            return self.reply_value(template).await;
        }
        let (name, inner) = template
            .key
            .split_once('.')
            .map_or((template.key.as_str(), None), |(name, inner)| (name, Some(inner)));
        match self.sources.output(&template.source, name) {
            Lookup::Known(output) => {
                let value = inner.map_or(Some(&output.value), |inner| lookup(&output.value, inner));
                value.cloned().ok_or_else(|| {
                    Error::new(
                        format!("the output `{name}` has no such part"),
                        "check the key against `countersign output`",
                    )
                })
            }
            Lookup::Unknown => Err(not_yet()),
            Lookup::Absent(error) => Err(error),
        }
    }

    async fn reply_value(&self, template: &Template) -> Result<Value> {
        let Template { source, key } = template;
        let saved = || self.working.borrow().replies(source)?.find(key).cloned();
        if let Some(value) = saved() {
            return Ok(value);
        }
        // A source has no read-back if its GET might have side effects. That GET is sent only here,
        // when a template needs a value from it.
        let unread = {
            let working = self.working.borrow();
            if let Some(entry) = working.index.resources.get(source)
                && working.replies(source).is_none_or(|replies| replies.read_back.is_none())
                && entry.method == Method::Post
                && !matches!(entry.kind().write, Write::Once | Write::ById { .. })
            {
                Some(entry.address.clone())
            } else {
                None
            }
        };
        if let Some(address) = unread {
            match self.client.read(&address).await {
                Ok(found) => self.working.borrow_mut().replies_mut(source).read_back = found,
                Err(error) if error.status() == Some(405) => {}
                Err(error) => return Err(error.into()),
            }
        }
        saved().ok_or_else(|| {
            let Some(replies) = self.working.borrow().replies(source).cloned() else {
                return Error::new(
                    format!("no reply of `{source}` was recorded"),
                    format!("raise the `revision` of `{source}` to send it again"),
                );
            };
            let parts = [&replies.data, &replies.auth].into_iter().chain(&replies.read_back);
            let keys = parts.filter_map(Value::as_object).flat_map(Map::keys).map(String::as_str);
            let next_step =
                suggest(key, keys, "`countersign state show vault --sealed` prints the reply");
            Error::new(format!("Vault's reply for `{source}` has no `{key}`"), next_step)
        })
    }
}

/// Checks a value that goes into longer text. `is_guarded` says that the text is a policy or a list
/// of policies. No message quotes the value, which may be a secret.
fn as_part_of_text(value: &Value, is_guarded: bool) -> Result<String> {
    let kind = match value {
        Value::Null => "null",
        Value::Array(_) => "a list",
        Value::Object(_) => "a map",
        _ if is_guarded && !landing::is_word(&as_text(value)) => {
            return Err(Error::new(
                "its value could change what the policy allows, so nothing was sent",
                format!("a value in a policy may have only {}", landing::WORD_RULE),
            ));
        }
        _ => return Ok(as_text(value)),
    };
    Err(Error::new(
        format!("its value is {kind}, which cannot be a part of longer text"),
        "name one item of it with a dotted key, or make the template the whole value",
    ))
}
