//! Writes expanded manifests for `countersign render`. The YAML can be saved in place of the
//! components that it came from.

use serde_json::{Value, json};
use serde_yaml::value::{Tag, TaggedValue};

use super::escape::visible;
use crate::base::redact::HIDDEN;
use crate::input::manifest::expand::Unread;
use crate::input::manifest::references;
use crate::input::yaml::{Node, Yaml};
use crate::model::template::TemplatedText;
use crate::vault::paths::mask::{self, Mask};
use crate::vault::paths::secrecy;

pub enum Passwords {
    Shown,
    /// Literal passwords are replaced. This counts them.
    Hidden(usize),
}

/// One document for each manifest, below a comment that says where it is written. With `environment`,
/// each is limited to that environment.
pub fn yaml(manifests: &[Unread], environment: Option<&str>, passwords: &mut Passwords) -> String {
    let mut document = |Unread { node, is_enveloped, .. }: &Unread| {
        let mut value = convert(node, "", passwords, true);
        if let Some(name) = environment {
            let holder = if *is_enveloped { &mut value["metadata"] } else { &mut value };
            holder["environments"] = vec![name].into();
        }
        format!(
            "---\n# {}\n{}",
            visible(&node.place.to_string()),
            serde_yaml::to_string(&value).unwrap_or_default()
        )
    };
    manifests.iter().map(&mut document).collect()
}

pub fn json(manifests: &[Unread], passwords: &mut Passwords) -> Vec<Value> {
    let mut object = |Unread { node, .. }: &Unread| json!({"place": node.place, "manifest": convert(node, "", passwords, false)});
    manifests.iter().map(&mut object).collect()
}

/// `field` is the key that `node` is under. `has_tags` says whether the result can have `!literal`.
fn convert(
    node: &Node,
    field: &str,
    passwords: &mut Passwords,
    has_tags: bool,
) -> serde_yaml::Value {
    if let Passwords::Hidden(count) = passwords
        && is_password(node, field)
    {
        *count += 1;
        return HIDDEN.into();
    }
    match &node.value {
        Yaml::Null => serde_yaml::Value::Null,
        Yaml::Bool(flag) => (*flag).into(),
        Yaml::Number { text, exact } => match exact.as_ref().and_then(|_| text.parse().ok()) {
            Some(number) => serde_yaml::Value::Number(number),
            None => text.as_str().into(),
        },
        Yaml::Text(text) => text.as_str().into(),
        Yaml::Filled(filled) => {
            let count = |inert| references::in_text(&filled.text, inert).count();
            let value = filled.text.as_str().into();
            if has_tags && count(&[]) > 0 && count(&filled.inert) == 0 {
                serde_yaml::Value::Tagged(Box::new(TaggedValue { tag: Tag::new("literal"), value }))
            } else {
                value
            }
        }
        Yaml::List(items) => {
            let field_after = |item: &Node| match secrecy::is_secret_flag(&item.text().into()) {
                true => secrecy::AFTER_FLAG,
                false => field,
            };
            let fields = [field].into_iter().chain(items.iter().map(field_after));
            let convert = |(item, field)| convert(item, field, passwords, has_tags);
            items.iter().zip(fields).map(convert).collect()
        }
        Yaml::Map(entries) => {
            let mut mapping = serde_yaml::Mapping::new();
            for (key, value) in entries {
                let name = key.text().unwrap_or_default();
                mapping.insert(name.into(), convert(value, name, passwords, has_tags));
            }
            mapping.into()
        }
    }
}

fn is_password(node: &Node, field: &str) -> bool {
    // In a Workspace or a Provider, these fields only name something.
    if ["secretName", "tokenFileEnv", "key", "id"].contains(&field) {
        return false;
    }
    let Some(text) = node.text().filter(|_| !matches!(node.value, Yaml::Bool(_))) else {
        return false;
    };
    let value = TemplatedText::split(text, references::in_text(text, node.inert())).to_value();
    let is_named_so = || {
        let data = serde_json::Map::from_iter([(field.to_owned(), value.clone())]);
        Mask { salt: "" }.without_path(&data).values().any(mask::is_partly_masked)
    };
    secrecy::literal_password(field, &value).is_some() || is_named_so()
}
