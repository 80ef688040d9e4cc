//! Generates the files and environment variables that turn any module into a root module for one
//! Workspace.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

use crate::workspace::module::inspect::Declarations;
use crate::workspace::stored::parts::{Inputs, ProviderCredentials};

/// Override files apply in name order, and this one has to come last.
const OVERRIDE_FILE: &str = "zzzz_countersign_override.tf.json";
const PLAIN_FILE: &str = "zzzz_countersign.tf.json";
/// Passed with `-var-file`, which takes precedence over a module's own `*.auto.tfvars` files. The
/// name also makes it the last of those files, because `tofu apply` reads them again and compares
/// their values with the plan's.
pub const VARIABLES_FILE: &str = "zzzz_countersign.auto.tfvars.json";

pub struct Generated {
    pub files: [(&'static str, Value); 3],
    pub env: BTreeMap<String, String>,
}

/// `sensitive_outputs` are root outputs that turned out to derive from a secret.
pub fn generate(
    inputs: &Inputs,
    credentials: &ProviderCredentials,
    module: &Declarations,
    sensitive_outputs: &BTreeSet<String>,
) -> Generated {
    let mut overrides = json!({"terraform": {"backend": {"http": {}}}});
    let mut plain = json!({});
    let mut values = Map::new();
    let mut env = BTreeMap::new();

    for (name, input) in &inputs.variables {
        // A secret is always a string, and OpenTofu does not convert a string in a variables file
        // to a collection. Decode it as JSON here if the variable is a collection.
        let wants_collection = input.sensitive && module.variables.get(name) == Some(&true);
        let decoded = match input.value.as_str() {
            Some(text) if wants_collection => serde_json::from_str(text).ok(),
            _ => None,
        };
        values.insert(name.clone(), decoded.unwrap_or_else(|| input.value.clone()));
        if input.sensitive && module.variables.contains_key(name) {
            overrides["variable"][name] = json!({"sensitive": true});
        }
    }
    for name in sensitive_outputs {
        overrides["output"][name] = json!({"sensitive": true});
    }

    let credential = |wanted| {
        credentials
            .iter()
            .find(|(secret, _)| secret == wanted)
            .map(|(_, value)| value.clone())
            .unwrap_or_default()
    };
    for provider in inputs.providers.values() {
        env.extend(
            provider.env_from.iter().map(|(name, secret)| (name.clone(), credential(secret))),
        );
        if !module.may_use(&provider.r#type) {
            continue;
        }
        let mut block = literal(&Value::Object(provider.config.clone()));
        for (field, secret) in &provider.config_from {
            // An ephemeral variable is kept out of the plan file, and may differ at apply.
            let variable = format!("countersign_credential_{}", env.len());
            plain["variable"][&variable] =
                json!({"type": "string", "sensitive": true, "ephemeral": true});
            set_nested(&mut block, field, format!("${{var.{variable}}}").into());
            env.insert(format!("TF_VAR_{variable}"), credential(secret));
        }
        if let Some(alias) = &provider.alias {
            block["alias"] = alias.as_str().into();
        }
        // Overriding an aliased provider needs a block to override.
        let can_override = provider.alias.is_none()
            || module.provider_blocks.contains(&(provider.r#type.clone(), provider.alias.clone()));
        push(
            &mut (if can_override { &mut overrides } else { &mut plain })["provider"]
                [&provider.r#type],
            block,
        );
    }

    for (number, (to, id)) in inputs.imports.iter().enumerate() {
        let mut expression = literal(&id.value);
        if id.sensitive {
            let variable = format!("countersign_import_{number}");
            plain["variable"][&variable] = json!({"type": "string", "sensitive": true});
            expression = format!("${{nonsensitive(var.{variable})}}").into();
            values.insert(variable, id.value.clone());
        }
        push(&mut plain["import"], json!({"to": to, "id": expression}));
    }
    Generated {
        files: [(OVERRIDE_FILE, overrides), (PLAIN_FILE, plain), (VARIABLES_FILE, values.into())],
        env,
    }
}

fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    }
}

/// Sets the argument at the path `dotted`, and creates any nested blocks on the way.
fn set_nested(block: &mut Value, dotted: &str, value: Value) {
    let mut place = block;
    for part in dotted.split('.') {
        // A nested block may be written as a list of one.
        if place[0].is_object() {
            place = &mut place[0];
        }
        if !place.is_object() {
            *place = json!({});
        }
        place = &mut place[part];
    }
    *place = value;
}

/// Escapes `${` and `%{` in `value`. In `.tf.json`, OpenTofu would evaluate them in both strings
/// and object keys.
fn literal(value: &Value) -> Value {
    let escape = |text: &str| text.replace("${", "$${").replace("%{", "%%{");
    match value {
        Value::String(text) => escape(text).into(),
        Value::Array(items) => items.iter().map(literal).collect(),
        Value::Object(fields) => {
            Value::Object(fields.iter().map(|(key, field)| (escape(key), literal(field))).collect())
        }
        _ => value.clone(),
    }
}
