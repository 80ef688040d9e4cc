//! Compares two sets of a Workspace's inputs, and selects the inputs that go into its fingerprint.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::parts::Inputs;
use super::spec::{AppliedOidc, AppliedProvider, AppliedSpec};
use crate::base::json::is_default;
use crate::base::{digest, redact};
use crate::model::diff::{Field, Shown};
use crate::model::settings::SecretRef;
use crate::model::sources::{ImportId, Module, Origin};
use crate::secrets::Output;
use crate::workspace::diff::guard::{Guard, names_a_credential};

/// How many of [`settings`] say how `tofu` is run. Those are shown for a new Workspace too.
const SETTINGS_OF_RUN: usize = 4;

/// The fields of `spec` that a diff shows as they are. The pattern names every field, so that the
/// compiler asks how a new one is shown. Those bound to `_` have diff lines of their own.
fn settings(spec: &AppliedSpec) -> [(&'static str, Value); 10] {
    let AppliedSpec {
        module: _,
        providers: _,
        vars: _,
        vars_from: _,
        imports: _,
        outputs_secret: _,
        depends_on,
        refresh,
        approval,
        deletion_policy,
        allow_destroy_imported,
        backend: _,
        files,
        workspace_name,
        tofu,
        volatile,
        replace,
    } = spec;
    let if_set = |is_unset: bool, value: Value| if is_unset { Value::Null } else { value };
    [
        ("files", if_set(files.is_empty(), json!(files))),
        ("workspaceName", json!(workspace_name)),
        ("tofu", if_set(is_default(tofu), json!(tofu))),
        ("volatile", if_set(volatile.is_empty(), json!(volatile))),
        ("replace", if_set(replace.is_empty(), json!(replace))),
        ("dependsOn", json!(depends_on)),
        ("refresh", json!(refresh)),
        ("approval", json!(approval)),
        ("deletionPolicy", json!(deletion_policy)),
        ("allowDestroyImported", json!(allow_destroy_imported)),
    ]
}

impl Inputs {
    /// Whether `other` differs at most in the path that leads to the same local module, as after the
    /// project's folder has moved.
    pub fn is_same_but_for_folder(&self, other: &Self) -> bool {
        let mut moved = self.clone();
        if let (Module::Local(_), Module::Local(_)) = (&self.spec.module, &other.spec.module) {
            moved.spec.module = other.spec.module.clone();
        }
        moved == *other
    }

    pub fn without_variables(&self, names: &BTreeSet<String>) -> Self {
        let mut inputs = self.clone();
        inputs.variables.retain(|name, _| !names.contains(name));
        inputs
    }

    pub fn add_secrets_to(&self, guard: &mut Guard) {
        for (name, input) in &self.variables {
            match self.spec.vars_from.get(name).map(|source| &source.from) {
                Some(Origin::Secret(secret)) => {
                    guard.add_secret(&format!("{name} {}", secret.key), &input.value);
                }
                _ if input.sensitive => guard.add_secret(name, &input.value),
                _ if input.has_secret => guard.add_part(name, &input.value),
                _ => {}
            }
        }
        for id in self.imports.values().filter(|id| id.sensitive) {
            guard.add_secret("", &id.value);
        }
    }

    /// The secrets that the Providers and the backend log in with, each with its Provider's name.
    pub fn credentials(&self) -> impl Iterator<Item = (Option<&String>, &SecretRef)> {
        let providers = self
            .providers
            .iter()
            .flat_map(|(name, own)| own.secrets().map(move |secret| (Some(name), secret)));
        let backend =
            self.spec.kept_backend().into_iter().flat_map(|kept| kept.config_from.values());
        providers.chain(backend.map(|secret| (None, secret)))
    }

    /// The module's name for display, with the commit, version or digest that it has resolved to.
    pub fn module_name(&self) -> String {
        let module = &self.spec.module;
        match (module, &self.module.manifest) {
            (Module::Oci(oci), _) if oci.is_pinned() => module.to_string(),
            (Module::Remote(remote), _) => match &self.module.pin {
                Some(pin) => format!("{} ({})", remote.source, pin.revision()),
                None => module.to_string(),
            },
            (_, Some(manifest)) => format!("{module}@{manifest}"),
            (_, None) => format!("{module} (files {})", digest::short(&self.module.content)),
        }
    }

    /// The values that reach `tofu`, without credentials. They go into the fingerprint.
    pub fn meaning(&self) -> Value {
        let providers: Vec<Value> = self
            .providers
            .values()
            .map(|spec| json!([spec.r#type, spec.alias, spec.config]))
            .collect();
        // Whether a value has a secret's text in it depends on which secrets a job knows.
        let variables = self
            .variables
            .iter()
            .map(|(name, own)| (name, Output { has_secret: false, ..own.clone() }));
        json!({
            "module": [self.module.content, self.module.root],
            "variables": BTreeMap::from_iter(variables),
            "providers": providers,
            "imports": self.imports,
        })
    }

    /// The further values that reach `tofu`, which Countersign 0.1 did not have. Null if there are none.
    pub fn further_meaning(&self) -> Value {
        let AppliedSpec { backend, workspace_name, tofu, volatile, .. } = &self.spec;
        let all = (backend.clone(), workspace_name.clone(), tofu.clone(), volatile.clone());
        let all = (all, self.var_files.clone(), self.module.files.clone());
        if is_default(&all) { Value::Null } else { json!(all) }
    }

    /// The fields that say where the state is, and which files set variables.
    fn sources(&self) -> BTreeMap<String, Shown> {
        let text = |text: &str| Shown::Value(text.into());
        let files = |digest: &str| text(&format!("files {}", digest::short(digest)));
        let mut found = BTreeMap::from_iter(
            self.module.files.as_deref().map(|own| ("files.content".into(), files(own))),
        );
        if !self.var_files.is_empty() {
            let names = self.var_files.iter().map(|(name, _)| name.as_str());
            found.insert("varFiles".into(), Shown::Value(names.collect()));
        }
        let kept = self.spec.kept_backend();
        if self.spec.backend.is_some() {
            found.insert("backend".into(), text(if kept.is_some() { "keep" } else { "override" }));
        }
        for (name, value) in kept.into_iter().flat_map(|kept| &kept.config) {
            let written = value.to_string();
            let is_secret = names_a_credential(name)
                || names_a_credential(&written) && written.contains([':', '='])
                || redact::without_credentials(&written) != written;
            let shown = if is_secret { Shown::Sensitive } else { Shown::Value(value.clone()) };
            found.insert(format!("backend.config.{name}"), shown);
        }
        found
    }

    /// Which credentials and secrets the Workspace uses, and where its outputs go, by the name of
    /// their line in a diff. They go into the fingerprint; the credentials' values do not.
    pub fn references(&self) -> BTreeMap<String, Shown> {
        let text = |text: &str| Shown::Value(text.into());
        let secret = |secret: &SecretRef| Shown::Reference(format!("<secret:{secret}>"));
        let mut found = BTreeMap::new();
        for (name, provider) in &self.providers {
            let AppliedProvider { r#type, alias, config: _, config_from, env_from, oidc } =
                provider;
            let block = alias.as_ref().map_or(r#type.clone(), |alias| format!("{type}.{alias}"));
            found.insert(format!("provider.{name}"), text(&block));
            for (field, secrets) in [("configFrom", config_from), ("envFrom", env_from)] {
                found.extend(
                    secrets.iter().map(|(key, from)| {
                        (format!("provider.{name}.{field}.{key}"), secret(from))
                    }),
                );
            }
            if let Some(AppliedOidc { audience, token_file_env }) = oidc {
                found.insert(format!("provider.{name}.oidc.{token_file_env}"), text(audience));
            }
        }
        for (name, source) in &self.spec.vars_from {
            if let Origin::Secret(from) = &source.from {
                found.insert(format!("varsFrom.{name}"), secret(from));
            }
        }
        for (field, from) in self.spec.kept_backend().into_iter().flat_map(|kept| &kept.config_from)
        {
            found.insert(format!("backend.configFrom.{field}"), secret(from));
        }
        for import in &self.spec.imports {
            if let ImportId::Secret(from) = &import.id {
                found.insert(format!("imports.{}", import.to), secret(from));
            }
        }
        found.extend(
            self.spec
                .outputs_secret
                .as_deref()
                .map(|name| ("outputs.secretName".into(), text(name))),
        );
        found
    }

    /// The fields that differ from `old`, with sensitive values hidden.
    pub fn diff(&self, old: Option<&Self>) -> Vec<Field> {
        let mut fields: Vec<Field> =
            Field::changed("module", old.map(Self::module_name), self.module_name())
                .into_iter()
                .collect();
        let empty = BTreeMap::new();
        for (prefix, before, after) in [
            ("var", old.map_or(&empty, |old| &old.variables), &self.variables),
            ("import", old.map_or(&empty, |old| &old.imports), &self.imports),
        ] {
            for name in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
                let (before, after) = (before.get(name), after.get(name));
                let hide = before.into_iter().chain(after).any(Output::is_hidden);
                let show = |input: &Output| {
                    if hide { Shown::Sensitive } else { Shown::Value(input.value.clone()) }
                };
                let is_awaited = prefix == "var" && self.spec.vars_from.contains_key(name);
                if before != after {
                    fields.push(Field::new(
                        format!("{prefix}.{name}"),
                        before.map(show),
                        after.map(show).or(is_awaited.then_some(Shown::KnownAfterApply)),
                    ));
                }
            }
        }
        let named = |inputs: &Self| {
            BTreeMap::from_iter(inputs.references().into_iter().chain(inputs.sources()))
        };
        let (before, after) = (old.map(named).unwrap_or_default(), named(self));
        for name in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
            if before.get(name) != after.get(name) {
                fields.push(Field::new(name, before.get(name).cloned(), after.get(name).cloned()));
            }
        }
        let Some(old) = old else {
            let of_run = settings(&self.spec).into_iter().take(SETTINGS_OF_RUN);
            fields.extend(
                of_run.filter_map(|(name, value)| Field::changed(name, Value::Null, value)),
            );
            return fields;
        };
        // A file may set a sensitive variable, so show only that it has changed.
        for (name, text) in &self.var_files {
            if old.var_files.iter().any(|(own, before)| own == name && before != text) {
                let changed = Field::new(
                    format!("varFiles.{name}"),
                    None,
                    Some(Shown::Reference("(edited)".into())),
                );
                fields.push(changed);
            }
        }
        for (name, provider) in &self.providers {
            // A Provider's `config` may contain a literal credential, so show only that it has
            // changed.
            if old.providers.get(name).is_some_and(|before| before.config != provider.config) {
                let hidden = Some(Shown::Sensitive);
                fields.push(Field::new(format!("provider.{name}.config"), hidden.clone(), hidden));
            }
        }
        fields.extend(
            settings(&old.spec)
                .into_iter()
                .zip(settings(&self.spec))
                .filter_map(|((name, before), (_, after))| Field::changed(name, before, after)),
        );
        fields
    }
}
