//! Generates the files and environment variables that turn any module into a root module for one
//! Workspace.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

use super::custody::Custody;
use super::inputs::RunInputs;
use crate::base::error::Error;
use crate::model::settings::SecretRef;
use crate::workspace::module::inspect::Declarations;
use crate::workspace::module::package::split;
use crate::workspace::module::syntax::literal;
use crate::workspace::stored::parts::{Inputs, ProviderCredentials};
use crate::workspace::tofu::program::Program;

/// Starts the name of each generated file. Override files apply in name order, and these have to come
/// last.
pub const PREFIX: &str = "zzzz_countersign";
/// A module may list its own folder, so it gets as few files as can be.
pub const FILES_IN_MODULE: [&str; 4] =
    [TOFU_OVERRIDE_FILE, OVERRIDE_FILE, PROVIDERS_FILE, PLAIN_FILE];
/// Neither `*.tf` nor `*.json` matches this name, but only OpenTofu reads such a file.
const TOFU_OVERRIDE_FILE: &str = "zzzz_countersign_override.tofu";
const OVERRIDE_FILE: &str = "zzzz_countersign_override.tf.json";
/// Only JSON lets `tofu` itself tell a provider's nested blocks from its arguments.
const PROVIDERS_FILE: &str = "zzzz_countersign_providers_override.tf.json";
const PLAIN_FILE: &str = "zzzz_countersign.tf.json";
const VARIABLES_FILE: &str = "zzzz_countersign.tfvars.json";
pub const BACKEND_FILE: &str = "zzzz_countersign.tfbackend.json";

/// Files by name, and environment variables.
pub struct Generated {
    pub in_module: Vec<(String, String)>,
    /// The files that belong in the run's own folder, outside the copy.
    pub beside: Vec<(String, String)>,
    pub env: BTreeMap<String, String>,
}

/// The files to pass with `-var-file`, from the run's own folder. A later one wins, and each wins over
/// the module's own `*.auto.tfvars`.
pub fn variable_files(inputs: &Inputs) -> impl Iterator<Item = String> {
    let own = inputs.var_files.iter().enumerate();
    own.map(|(at, (name, _))| format!("var-file-{at}/{}", split(name).1))
        .chain([VARIABLES_FILE.to_owned()])
}

/// `sensitive_outputs` are root outputs that turned out to derive from a secret.
pub fn generate(
    RunInputs { inputs, credentials, .. }: &RunInputs,
    module: &Declarations,
    sensitive_outputs: &BTreeSet<String>,
    custody: &Custody,
    program: &Program,
) -> Generated {
    let mut marked = Vec::new();
    let mut values = Map::new();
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
            marked.push(("variable", name));
        }
    }
    marked.extend(sensitive_outputs.iter().map(|name| ("output", name)));

    let (providers, mut plain, env) = providers(inputs, credentials, module);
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
    let mut in_module = Vec::from_iter(overrides(custody, &marked, program));
    for (name, blocks) in [(PROVIDERS_FILE, providers), (PLAIN_FILE, plain)] {
        in_module.extend((!blocks.is_null()).then(|| (name.to_owned(), format!("{blocks:#}"))));
    }
    let texts = inputs.var_files.iter().map(|(_, text)| text.clone());
    let texts = texts.chain([format!("{:#}", Value::from(values))]);
    let mut beside = Vec::from_iter(variable_files(inputs).zip(texts));
    if let Some(kept) = inputs.spec.kept_backend() {
        let mut config = Value::from(kept.config.clone());
        for (field, secret) in &kept.config_from {
            set_nested(&mut config, field, credential(credentials, secret).into());
        }
        beside.push((BACKEND_FILE.to_owned(), format!("{config:#}")));
    }
    Generated { in_module, beside, env }
}

/// The file that sets the backend, and marks each variable and output in `marked` as sensitive.
fn overrides(
    custody: &Custody,
    marked: &[(&str, &String)],
    program: &Program,
) -> Option<(String, String)> {
    let (mut native, mut blocks) = (String::new(), Value::Null);
    if let Some((kind, arguments)) = custody.backend() {
        let set = arguments
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, value)| format!("{name} = {value}"));
        native +=
            &format!("terraform {{\n  backend \"{kind}\" {{ {} }}\n}}\n", String::from_iter(set));
        blocks["terraform"]["backend"][kind] = arguments;
    }
    for (kind, name) in marked {
        native += &format!("{kind} {} {{ sensitive = true }}\n", json!(name));
        blocks[kind][name] = json!({"sensitive": true});
    }
    let (name, text) = if program.reads_tofu_files() {
        (TOFU_OVERRIDE_FILE, native)
    } else {
        (OVERRIDE_FILE, format!("{blocks:#}"))
    };
    (!blocks.is_null()).then(|| (name.to_owned(), text))
}

/// The error for a module that takes a generated file for one of its own. `how` says how it does.
pub fn found_by_module(how: &str) -> Error {
    Error::new(
        format!(
            "the module lists its own folder, and finds a file that Countersign has put there: {how}"
        ),
        "narrow the pattern, or move the files that it is for to a folder of their own",
    )
}

fn credential(credentials: &ProviderCredentials, wanted: &SecretRef) -> String {
    let found = credentials.iter().find(|(secret, _)| secret == wanted);
    found.map(|(_, value)| value.clone()).unwrap_or_default()
}

/// The blocks that override the module's own, the other blocks, and the environment variables.
fn providers(
    inputs: &Inputs,
    credentials: &ProviderCredentials,
    module: &Declarations,
) -> (Value, Value, BTreeMap<String, String>) {
    let (mut overrides, mut plain, mut env) = (Value::Null, Value::Null, BTreeMap::new());
    let credential = |wanted| credential(credentials, wanted);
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
    (overrides, plain, env)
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
