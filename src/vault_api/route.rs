//! The server's own description of one API path, read from its OpenAPI help.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

#[derive(Default)]
pub struct Route {
    /// The route's pattern, relative to the mount, such as `/roles/{name}`.
    pub(super) template: String,
    /// Whether the description has several patterns, so that `template` may not be the one that has matched.
    pub(super) has_variants: bool,
    pub can_get: bool,
    pub can_post: bool,
    pub can_delete: bool,
    /// If true, the POST that creates an object needs the `create` capability. If false, every POST
    /// needs `update`.
    pub knows_create: bool,
    /// Whether the route works without a token.
    pub is_public: bool,
    /// The fields that a POST accepts. `None` if the route does not restrict them.
    pub fields: Option<BTreeMap<String, FieldSchema>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct FieldSchema {
    pub r#type: String,
    pub format: String,
    pub default: Value,
    pub r#enum: Vec<Value>,
    pub deprecated: bool,
}

impl Route {
    pub(super) fn parse(reply: &Value) -> Option<Self> {
        let description = &reply["openapi"];
        let (template, item) = description["paths"]
            .as_object()?
            .iter()
            .max_by_key(|(_, item)| item.get("post").is_some())?;
        let body = &item["post"]["requestBody"]["content"]["application/json"]["schema"];
        let body = body["$ref"]
            .as_str()
            .and_then(|pointer| description.pointer(pointer.strip_prefix('#')?))
            .unwrap_or(body);
        let declared = body["properties"].as_object().into_iter().flatten();
        let in_path = item["parameters"].as_array().into_iter().flatten();
        let fields = in_path
            .filter_map(|parameter| {
                Some((parameter["name"].as_str()?.to_owned(), FieldSchema::default()))
            })
            .chain(declared.map(|(name, field)| {
                let mut schema = FieldSchema::deserialize(field).unwrap_or_default();
                // OpenBao's word for it.
                if schema.format == "seconds" {
                    schema.format = "duration".into();
                }
                (name.clone(), schema)
            }));
        Some(Self {
            template: template.clone(),
            has_variants: description["paths"].as_object()?.len() > 1,
            can_get: item.get("get").is_some() && !template.ends_with('/'),
            can_post: item.get("post").is_some(),
            can_delete: item.get("delete").is_some(),
            knows_create: item["x-vault-createSupported"] == true,
            is_public: item["x-vault-unauthenticated"] == true,
            fields: (body["properties"].is_object() && body["additionalProperties"] != true)
                .then(|| fields.collect()),
        })
    }

    /// Whether a GET has no side effects. A route that generates credentials accepts GET and
    /// perhaps POST, but it accepts no DELETE and has no `config` segment.
    pub fn is_safe_to_read(&self) -> bool {
        let is_setting = self.template.split('/').any(|segment| segment == "config");
        self.can_get && self.can_post && (self.can_delete || is_setting)
    }
}
