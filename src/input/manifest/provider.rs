//! A Provider: how Workspaces configure one OpenTofu provider.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::identifier;
use crate::base::error::Place;
use crate::input::yaml::{Fields, Node, Reader};
use crate::model::settings::SecretRef;

#[derive(Clone, Debug)]
pub struct Provider {
    pub spec: ProviderSpec,
    pub place: Place,
}

/// Saved in state with each apply, so its fields are part of the state format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProviderSpec {
    /// The provider's local name in the module.
    pub r#type: String,
    pub alias: Option<String>,
    pub config: Map<String, Value>,
    /// By field; dots lead into nested blocks.
    pub config_from: BTreeMap<String, SecretRef>,
    /// By variable name.
    pub env_from: BTreeMap<String, SecretRef>,
    pub oidc: Option<Oidc>,
}

/// Hands `tofu` the CI's identity token in a file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Oidc {
    pub audience: String,
    pub token_file_env: String,
}

impl ProviderSpec {
    pub fn secrets(&self) -> impl Iterator<Item = &SecretRef> {
        self.config_from.values().chain(self.env_from.values())
    }
}

impl Provider {
    pub(super) fn read(reader: &Reader<'_>, node: &Node, place: Place) -> Option<Self> {
        let fields = reader.fields(
            node,
            "a Provider's spec",
            &["type", "alias", "config", "configFrom", "envFrom", "oidc"],
        )?;
        let config = fields.object("config").unwrap_or_default();
        let config_from =
            read_sources(&fields, "configFrom", "field", |item| item.required_text("field"));
        if let Some(twice) = config_from.keys().find(|field| config.contains_key(*field)) {
            fields.report(
                "configFrom",
                format!("`{twice}` is in both `config` and `configFrom`"),
                "keep one of the two",
            );
        }
        let env_from =
            read_sources(&fields, "envFrom", "envName", |item| variable_name(item, "envName"));
        let oidc = fields.section("oidc", &["audience", "tokenFileEnv"]).and_then(|oidc| {
            let audience = oidc.required_text("audience");
            Some(Oidc {
                token_file_env: variable_name(&oidc, "tokenFileEnv")?,
                audience: audience?,
            })
        });
        let alias = identifier(&fields, "alias");
        fields.required_text("type")?;
        let spec = ProviderSpec {
            r#type: identifier(&fields, "type")?,
            alias,
            config,
            config_from,
            env_from,
            oidc,
        };
        Some(Self { spec, place })
    }
}

fn read_sources(
    fields: &Fields<'_>,
    list: &'static str,
    key: &str,
    name_of: impl Fn(&Fields<'_>) -> Option<String>,
) -> BTreeMap<String, SecretRef> {
    let mut sources = BTreeMap::new();
    for item in fields.sections(list, &[key, "secretRef"]) {
        if let (Some(name), Some(secret)) = (name_of(&item), SecretRef::read(&item))
            && sources.insert(name.clone(), secret).is_some()
        {
            item.report(key, format!("`{name}` is set twice in `{list}`"), "keep one of the two");
        }
    }
    sources
}

fn variable_name(fields: &Fields<'_>, field: &str) -> Option<String> {
    let name = fields.required_text(field)?;
    if !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return fields.reject(
            field,
            format!("`{name}` is not a variable name"),
            "use letters, digits and `_`",
        );
    }
    if ["TF_HTTP_", "TF_CLI_ARGS", "TF_WORKSPACE", "TF_DATA_DIR", "TF_ENCRYPTION", "TF_VAR_"]
        .iter()
        .any(|prefix| name.starts_with(prefix))
    {
        return fields.reject(
            field,
            format!("`{name}` would change how OpenTofu itself runs"),
            "pass inputs with `vars` and `varsFrom`",
        );
    }
    Some(name)
}
