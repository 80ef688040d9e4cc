//! What a server says about a path: its methods and fields, and what the token may do there.

use std::collections::BTreeMap;
use std::rc::Rc;

use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{ApiError, Client, HELP_QUERY, Repeat};
use crate::model::address::Address;

/// The server's time for one question grows faster than the number of paths in it.
const PATHS_AT_ONCE: usize = 100;

#[derive(Default)]
pub struct Route {
    /// Below the mount, like `/roles/{name}`.
    template: String,
    pub can_get: bool,
    pub can_post: bool,
    pub can_delete: bool,
    /// A first POST needs `create` here. Elsewhere it needs `update`.
    pub knows_create: bool,
    /// It takes no token.
    pub is_public: bool,
    /// `None` where the body is free.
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
    fn parse(reply: &Value) -> Option<Self> {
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
                (name.clone(), FieldSchema::deserialize(field).unwrap_or_default())
            }));
        Some(Self {
            template: template.clone(),
            can_get: item.get("get").is_some() && !template.ends_with('/'),
            can_post: item.get("post").is_some(),
            can_delete: item.get("delete").is_some(),
            knows_create: item["x-vault-createSupported"] == true,
            is_public: item["x-vault-unauthenticated"] == true,
            fields: (body["properties"].is_object() && body["additionalProperties"] != true)
                .then(|| fields.collect()),
        })
    }

    /// Whether a GET only reads. Credentials are made by paths that take a GET and perhaps a POST,
    /// but that cannot be deleted and are not called settings.
    pub fn is_safe_to_read(&self) -> bool {
        let is_setting = self.template.split('/').any(|segment| segment == "config");
        self.can_get && self.can_post && (self.can_delete || is_setting)
    }
}

impl Client {
    /// `None` if the server has no such route. The server runs no handler for this question.
    pub async fn route(&self, address: &Address) -> Result<Option<Rc<Route>>, ApiError> {
        let folder =
            address.with_path(address.path.rsplit_once('/').map_or("", |(folder, _)| folder));
        if let Some(route) = self.routes.borrow().get(&folder) {
            return Ok(Some(route.clone()));
        }
        let route = match self.get(&address.with_path(address.path.clone() + HELP_QUERY)).await {
            Err(error) if error.status() == Some(404) => return Ok(None),
            // A server that sends no description has the route, and nothing is known about it.
            reply => Rc::new(
                Route::parse(&reply?)
                    .unwrap_or_else(|| Route { can_post: true, ..Route::default() }),
            ),
        };
        // Under `sys/`, fixed routes lie beside patterns that would match them.
        if route.template.ends_with("/{name}")
            || (route.template.ends_with('}') && !address.path.starts_with("sys/"))
        {
            self.routes.borrow_mut().insert(folder, route.clone());
        }
        Ok(Some(route))
    }

    /// The token's capabilities on each of `paths`, in `namespace`.
    pub async fn capabilities(
        &self,
        namespace: &str,
        paths: &[&str],
    ) -> Result<BTreeMap<String, Vec<String>>, ApiError> {
        let address =
            Address { namespace: namespace.to_owned(), path: "sys/capabilities-self".into() };
        let mut all = BTreeMap::new();
        for paths in paths.chunks(PATHS_AT_ONCE) {
            let reply = self
                .call(Method::POST, &address, Some(&json!({"paths": paths})), Repeat::Safe)
                .await?;
            let of = |path: &&str| {
                Some(((*path).to_owned(), Vec::deserialize(&reply["data"][*path]).ok()?))
            };
            all.extend(paths.iter().filter_map(of));
        }
        Ok(all)
    }
}
