//! JSON Schemas for editors, made from the declarations that the loader reads by.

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

/// The schema is chosen by `kind`, so that an editor reports the one mistake and not three mismatches.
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
