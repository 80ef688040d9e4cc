//! Compares two sets of a Workspace's inputs, and selects the inputs that go into its fingerprint.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::parts::Inputs;
use super::spec::{AppliedOidc, AppliedProvider, AppliedSpec};
use crate::base::digest;
use crate::base::redact::Redactor;
use crate::model::diff::{Field, Shown};
use crate::model::settings::SecretRef;
use crate::model::sources::{ImportId, Module, Origin};
use crate::secrets::Output;

/// The fields of `spec` that a diff shows as they are. The pattern names every field, so that the
/// compiler asks how a new one is shown. Those bound to `_` have diff lines of their own.
fn settings(spec: &AppliedSpec) -> [(&'static str, Value); 5] {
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
    } = spec;
    [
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

    pub fn add_secrets_to(&self, redactor: &mut Redactor) {
        for input in self.variables.values().chain(self.imports.values()) {
            if input.sensitive {
                redactor.add_json(&input.value);
            }
        }
    }

    /// The module's name for display, with the digest that its tag resolved to or the digest of its
    /// local files.
    pub fn module_name(&self) -> String {
        let module = &self.spec.module;
        match (module, &self.module.manifest) {
            (Module::Oci(oci), _) if oci.is_pinned() => module.to_string(),
            (_, Some(manifest)) => format!("{module}@{manifest}"),
            (_, None) => format!(
                "{module} (files {})",
                digest::short(self.module.content.trim_start_matches("sha256:"))
            ),
        }
    }

    /// The values that reach `tofu`, without credentials. They go into the fingerprint.
    pub fn meaning(&self) -> Value {
        let providers: Vec<Value> = self
            .providers
            .values()
            .map(|spec| json!([spec.r#type, spec.alias, spec.config]))
            .collect();
        json!({
            "module": [self.module.content, self.module.root],
            "variables": self.variables,
            "providers": providers,
            "imports": self.imports,
        })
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
                let hide = before.into_iter().chain(after).any(|input| input.sensitive);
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
        let (before, after) = (old.map(Self::references).unwrap_or_default(), self.references());
        for name in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
            if before.get(name) != after.get(name) {
                fields.push(Field::new(name, before.get(name).cloned(), after.get(name).cloned()));
            }
        }
        let Some(old) = old else { return fields };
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
