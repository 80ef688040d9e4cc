//! JSON Schemas for editors, generated from the same `mapping!` declarations that the loader uses.

use serde_json::{Value, json};

use super::config::Config;
use super::manifest::access_test::{self, AccessTestSpec};
use super::manifest::envelope::{DocumentKind, Envelope};
use super::manifest::expand::component::{ComponentSpec, Document, UseSpec};
use super::manifest::provider::ProviderSpec;
use super::manifest::resource::ResourceFields;
use super::manifest::workspace::Spec;
use super::yaml::{Shape, section};

pub fn config() -> Value {
    document("countersign.yaml", section::<Config>().schema())
}

/// Matches text that has a `<var:…>` or a `<file:…>`, which may stand for a value of any type.
const REFERENCE: &str = "<(var|file):";

/// The schema of a manifest, a component or a use. It branches on `kind`, so that an editor reports the
/// actual mistake and not a mismatch with each kind of document.
pub fn manifests() -> Value {
    let mut resource = section::<ResourceFields>().schema();
    resource["if"] =
        json!({"required": ["method"], "properties": {"method": {"pattern": "^[Gg]"}}});
    resource["else"] = json!({"required": ["data"]});
    let mut component = section::<ComponentSpec>().schema();
    component["properties"]["manifests"]["items"] = json!({"$ref": "#"});
    let (foreign, own) = (section::<Envelope>().schema(), section::<Document>().schema());
    let kinds = [
        enveloped(&own, access_test::KIND, with_references(section::<AccessTestSpec>().schema())),
        enveloped(&own, "Use", with_references(section::<UseSpec>().schema())),
        enveloped(&own, "Component", component),
        enveloped(
            &foreign,
            DocumentKind::Provider.name(),
            with_references(section::<ProviderSpec>().schema()),
        ),
        enveloped(
            &foreign,
            DocumentKind::Workspace.name(),
            with_references(section::<Spec>().schema()),
        ),
    ];
    let schema = kinds.into_iter().fold(with_references(resource), |others, kind| {
        let is_kind = json!({"required": ["kind"], "properties": {"kind": {"const": kind["properties"]["kind"]["enum"][0]}}});
        json!({"if": is_kind, "then": kind, "else": others})
    });
    document("Countersign manifest", schema)
}

/// The schema of a Kubernetes-style document of `kind`, with `spec` as the schema of its `spec`.
fn enveloped(envelope: &Value, kind: &str, mut spec: Value) -> Value {
    let mut envelope = envelope.clone();
    let fields = &mut envelope["properties"];
    fields["kind"]["enum"] = json!([kind]);
    fields["metadata"] = with_references(fields["metadata"].take());
    spec["description"] = fields["spec"]["description"].take();
    fields["spec"] = spec;
    envelope
}

/// Lets each field of `schema`, at any depth, be a reference.
fn with_references(mut schema: Value) -> Value {
    let Some(keywords) = schema.as_object_mut() else { return schema };
    for (keyword, value) in keywords {
        let inner: Vec<&mut Value> = match (keyword.as_str(), value) {
            ("properties", Value::Object(fields)) => fields.values_mut().collect(),
            ("items", items) => vec![items],
            _ => continue,
        };
        for field in inner {
            *field = or_reference(with_references(field.take()));
        }
    }
    schema
}

fn or_reference(mut schema: Value) -> Value {
    if let Some(words) = schema.as_object_mut().and_then(|keywords| keywords.remove("enum")) {
        schema["anyOf"] = json!([{"enum": words}, {"type": "string", "pattern": REFERENCE}]);
    } else if let Some(pattern) = schema["pattern"].as_str() {
        schema["pattern"] = format!("{pattern}|{REFERENCE}").into();
    } else if let Some(kind) = schema["type"].as_str().filter(|kind| *kind != "string") {
        // `pattern` applies only to a string.
        (schema["type"], schema["pattern"]) = (json!([kind, "string"]), json!(REFERENCE));
    }
    schema
}

fn document(title: &str, mut schema: Value) -> Value {
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = title.into();
    schema
}
