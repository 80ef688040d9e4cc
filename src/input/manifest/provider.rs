//! A Provider: how Workspaces configure one OpenTofu provider.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::base::error::Place;
use crate::input::shapes::{Mention, identifier, secret_ref};
use crate::input::yaml::{List, Object, Shape, ShapeExt, Slot, Text, mapping, section};
use crate::model::settings::SecretRef;

#[derive(Clone, Debug)]
pub struct Provider {
    pub spec: ProviderSpec,
    pub place: Place,
}

mapping! {
    #[derive(Clone, Debug)]
    pub struct ProviderSpec {
        /// The provider's local name in the module.
        r#type as "type": String = identifier().required(),
        /// The provider's alias.
        alias: Option<String> = identifier().optional(),
        /// Arguments for the `provider` block.
        config: Map<String, Value> = Object.or_default(),
        /// Arguments for the `provider` block whose values come from secrets.
        config_from as "configFrom": BTreeMap<String, SecretRef> =
            config_from_secrets().or_default(),
        /// Environment variables whose values come from secrets.
        env_from as "envFrom": BTreeMap<String, SecretRef> = env_from_secrets().or_default(),
        /// Gives the provider the CI job's OIDC identity token, in a file.
        oidc: Option<Oidc> = section().optional(),
    }
}

mapping! {
    #[derive(Clone, Debug)]
    pub struct Oidc {
        /// The token's audience.
        audience: String = Text.required(),
        /// The environment variable that is set to the token file's path.
        token_file_env as "tokenFileEnv": String = Text.then(variable_name).required(),
    }
}

mapping! {
    struct ConfigSource {
        /// The argument's name. Use dots for an argument in a nested block.
        field: Mention = Text.then(|name, slot| Some(Mention::at(name, slot))).required(),
        /// A value from the secret store.
        secret as "secretRef": SecretRef = secret_ref().required(),
    }
}

mapping! {
    struct EnvSource {
        /// The environment variable's name.
        variable as "envName": Mention =
            Text.then(variable_name).then(|name, slot| Some(Mention::at(name, slot))).required(),
        /// A value from the secret store.
        secret as "secretRef": SecretRef = secret_ref().required(),
    }
}

impl ProviderSpec {
    pub fn secrets(&self) -> impl Iterator<Item = &SecretRef> {
        self.config_from.values().chain(self.env_from.values())
    }
}

pub(super) fn config_from_secrets() -> impl Shape<Value = BTreeMap<String, SecretRef>> {
    List(section()).then(|items: Vec<ConfigSource>, slot| {
        let sources = by_name(items.into_iter().map(|item| (item.field, item.secret)), slot);
        let config = slot.parent.get("config");
        if let Some(twice) =
            sources.keys().find(|field| config.is_some_and(|config| config.get(field).is_some()))
        {
            slot.report(
                format!("`{twice}` is in both `config` and `configFrom`"),
                "keep one of the two",
            );
        }
        Some(sources)
    })
}

fn env_from_secrets() -> impl Shape<Value = BTreeMap<String, SecretRef>> {
    List(section()).then(|items: Vec<EnvSource>, slot| {
        Some(by_name(items.into_iter().map(|item| (item.variable, item.secret)), slot))
    })
}

fn by_name(
    items: impl Iterator<Item = (Mention, SecretRef)>,
    list: Slot<'_>,
) -> BTreeMap<String, SecretRef> {
    let mut sources = BTreeMap::new();
    for (Mention { name, place }, secret) in items {
        if sources.insert(name.clone(), secret).is_some() {
            list.reader.report_at(
                &place,
                format!("`{name}` is set twice in `{}`", list.name),
                "keep one of the two",
            );
        }
    }
    sources
}

/// Prefixes of the environment variables that a Provider may not set, because they would override
/// how Countersign runs `tofu`.
const RESERVED_VARIABLES: [&str; 6] =
    ["TF_HTTP_", "TF_CLI_ARGS", "TF_WORKSPACE", "TF_DATA_DIR", "TF_ENCRYPTION", "TF_VAR_"];

fn variable_name(name: String, slot: Slot<'_>) -> Option<String> {
    if !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return slot
            .reject(format!("`{name}` is not a variable name"), "use letters, digits and `_`");
    }
    if RESERVED_VARIABLES.iter().any(|prefix| name.starts_with(prefix)) {
        return slot.reject(
            format!("`{name}` would change how OpenTofu itself runs"),
            "pass inputs with `vars` and `varsFrom`",
        );
    }
    Some(name)
}
