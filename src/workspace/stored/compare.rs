//! Compares two sets of a Workspace's inputs, and selects the inputs that go into its fingerprint.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::parts::Inputs;
use super::spec::AppliedSpec;
use crate::base::digest;
use crate::base::redact::Redactor;
use crate::model::diff::{Field, Shown};
use crate::model::sources::Module;
use crate::secrets::Output;

/// The fields of `spec` that a diff shows as they are. The pattern names every field, so that the
/// compiler asks how a new one is shown. Those bound to `_` have diff lines of their own.
fn settings(spec: &AppliedSpec) -> [(&'static str, Value); 6] {
    let AppliedSpec {
        module: _,
        providers: _,
        vars: _,
        vars_from: _,
        imports: _,
        depends_on,
        outputs_secret,
        refresh,
        approval,
        deletion_policy,
        allow_destroy_imported,
    } = spec;
    [
        ("dependsOn", json!(depends_on)),
        ("outputs.secretName", json!(outputs_secret)),
        ("refresh", json!(refresh)),
        ("approval", json!(approval)),
        ("deletionPolicy", json!(deletion_policy)),
        ("allowDestroyImported", json!(allow_destroy_imported)),
    ]
}

impl Inputs {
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

    /// The inputs that go into the fingerprint: the values that reach `tofu`. Credentials and the
    /// names of Providers and secrets are left out.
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
        let Some(old) = old else {
            fields.extend(Field::changed(
                "outputs.secretName",
                Value::Null,
                self.spec.outputs_secret.clone(),
            ));
            return fields;
        };
        for name in old.providers.keys().chain(self.providers.keys()).collect::<BTreeSet<_>>() {
            // A Provider's `config` may contain a literal credential, so show only that it has
            // changed.
            let before = old.providers.get(name);
            let after = self.providers.get(name);
            let show = |_| Shown::Sensitive;
            if before != after {
                fields.push(Field::new(
                    format!("provider.{name}"),
                    before.map(show),
                    after.map(show),
                ));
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
