//! JSON Schemas for editors, generated from the same `mapping!` declarations that the loader uses.

use serde_json::{Value, json};

use super::config::Config;
use super::manifest::envelope::{DocumentKind, Envelope};
use super::manifest::provider::ProviderSpec;
use super::manifest::resource::ResourceFields;
use super::manifest::workspace::Spec;
use super::yaml::{Shape, section};

pub fn config() -> Value {
    document("countersign.yaml", section::<Config>().schema())
}

/// The schema of a manifest. It branches on `kind`, so that an editor reports the actual mistake
/// and not a mismatch with each of the three kinds of manifest.
pub fn manifests() -> Value {
    let mut resource = section::<ResourceFields>().schema();
    resource["if"] =
        json!({"required": ["method"], "properties": {"method": {"pattern": "^[Gg]"}}});
    resource["else"] = json!({"required": ["data"]});
    let kinds = [
        (DocumentKind::Provider, section::<ProviderSpec>().schema()),
        (DocumentKind::Workspace, section::<Spec>().schema()),
    ];
    let schema = kinds.into_iter().fold(resource, |others, (kind, spec)| {
        let is_kind = json!({"required": ["kind"], "properties": {"kind": {"const": kind.name()}}});
        json!({"if": is_kind, "then": enveloped(kind, spec), "else": others})
    });
    document("Countersign manifest", schema)
}

/// The schema of a Kubernetes-style manifest of `kind`, with `spec` as the schema of its `spec`.
fn enveloped(kind: DocumentKind, mut spec: Value) -> Value {
    let mut envelope = section::<Envelope>().schema();
    let fields = &mut envelope["properties"];
    fields["kind"]["enum"] = json!([kind.name()]);
    spec["description"] = fields["spec"]["description"].take();
    fields["spec"] = spec;
    envelope
}

fn document(title: &str, mut schema: Value) -> Value {
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = title.into();
    schema
}
