//! What only the table of paths can tell about a manifest: warnings of what its author probably did not mean,
//! and fields that its path cannot have.

use serde_json::{Map, Value};

use super::paths::hierarchy::Hierarchy;
use super::paths::kinds::{self, Kind, Read, Write};
use super::paths::secrecy;
use crate::base::error::Problem;
use crate::input::manifest::resource::OnRemoval;
use crate::input::manifest::{Manifests, Resource};
use crate::model::lifetime::Issued;
use crate::model::settings::Method;

pub fn lints(manifests: &Manifests) -> Vec<Problem> {
    let hierarchy = Hierarchy::of(manifests);
    let mut warnings = Vec::new();
    for resource in manifests.resources.values().filter(|resource| resource.method == Method::Post)
    {
        let engine = hierarchy.engine(&resource.address);
        let kind = Kind::of(&resource.address, engine.as_ref());
        warnings.extend(without_id(resource, kind, &hierarchy));
        warnings.extend(misses_kv_data(resource, kind, engine.as_ref()));
        for (field, value) in resource
            .data
            .iter()
            .filter_map(|(field, value)| Some((field, secrecy::literal_password(field, value)?)))
        {
            let message = format!(
                "`{value}` contains a literal password, which anyone who can read the repository \
                 can read"
            );
            warnings.push(Problem::at(
                &resource.place_of(field),
                message,
                "take it from the secret store with `<secret:NAME.KEY>`",
            ));
        }
    }
    warnings
}

/// Warns about a path that lacks the object's name, such as `identity/entity`.
fn without_id(resource: &Resource, kind: Kind, hierarchy: &Hierarchy<'_>) -> Option<Problem> {
    let path = &resource.address.path;
    let (why, next_step) = if matches!(path.as_str(), "identity/entity" | "identity/group") {
        (
            "so the object is known only by the id that Vault chooses",
            format!("write `{path}/name/NAME`"),
        )
    } else {
        // Warn only if adding a name to the path would make it a known kind of object.
        let named = hierarchy.kind(&resource.address.join("name"));
        let lacks_name = kind.read == Read::IfSafe
            && named.read == Read::Whole
            && !named.secret
            && !matches!(named.write, Write::ById { .. });
        if !lacks_name {
            return None;
        }
        ("so Vault would refuse it, and it could not be deleted", format!("write `{path}/NAME`"))
    };
    Some(Problem::at(
        &resource.place,
        format!("the path `{path}` has no id or name in it, {why}"),
        next_step,
    ))
}

/// Warns about a KV version 2 secret that lacks `data/` in its path, or the inner `data` in its
/// body.
fn misses_kv_data(
    resource: &Resource,
    kind: Kind,
    engine: Option<&kinds::Engine>,
) -> Option<Problem> {
    let path = &resource.address.path;
    let has_envelope = |data: &Map<String, Value>| {
        data.contains_key("data") && data.keys().all(|field| field == "data" || field == "options")
    };
    let mount = match engine {
        Some(engine) if engine.r#type != "kv-v2" => return None,
        Some(engine)
            if path.starts_with(&format!("{}/data/", engine.path))
                && !resource.data.contains_key("data") =>
        {
            return Some(Problem::at(
                &resource.place,
                "a KV version 2 secret has its values under a second `data`, and this one has none",
                "write `data: {data: {KEY: VALUE}}`",
            ));
        }
        Some(engine) if kind.read == Read::IfSafe => engine.path.as_str(),
        Some(_) => return None,
        // The mount is not declared, so guess its type from the body and from the mount's name.
        None => path.split('/').next().filter(|mount| {
            kind.is_secret()
                && !path.contains("/data/")
                && (has_envelope(&resource.data)
                    || (*mount == "kv-v2"
                        && kind.read == Read::IfSafe
                        && !path.contains("/metadata/")))
        })?,
    };
    let next_step = format!("write `{mount}/data{}`", &path[mount.len()..]);
    Some(Problem::at(
        &resource.place,
        format!("`{path}` is a KV version 2 path without `data/`, which Vault answers with 404"),
        next_step,
    ))
}

/// A problem for each `rotate` and each `deletion_policy: revoke` on a resource that cannot have it.
pub fn check_credentials(manifests: &Manifests) -> Vec<Problem> {
    const ISSUING: &str = "remove it; it is for a request that issues a token, a secret id, a certificate or leased credentials. If this is one, declare its mount";
    let hierarchy = std::cell::LazyCell::new(|| Hierarchy::of(manifests));
    let mut problems = Vec::new();
    for resource in manifests.resources.values() {
        let revokes = resource.deletion_policy == OnRemoval::Revoke;
        if resource.rotate.is_none() && !revokes {
            continue;
        }
        let (name, data) = (&resource.name, &resource.data);
        let issued = hierarchy.kind(&resource.address).issues;
        let of_both = match issued {
            None => Some(("issues no credential", ISSUING)),
            Some(Issued::Ca) => Some((
                "makes a CA",
                "remove it; `status` warns before a CA expires, and a higher `revision` makes a new one",
            )),
            Some(_) => None,
        };
        let is_chosen = match issued {
            Some(Issued::Token) => data.contains_key("id"),
            _ => resource.address.path.ends_with("/custom-secret-id"),
        };
        let chosen = is_chosen.then_some((
            "chooses its own value, so a new one would be the same",
            "let Vault generate the value",
        ));
        if let Some((why, next_step)) = of_both.or(chosen).filter(|_| resource.rotate.is_some()) {
            problems.push(Problem::at(
                &resource.rotate_place,
                format!("`{name}` cannot have `rotate`: it {why}"),
                next_step,
            ));
        }
        let is_final = issued == Some(Issued::Unrevocable)
            || data.get("type").is_some_and(|own| own == "batch");
        let lasting = is_final.then_some((
            "issues something that Vault cannot revoke",
            "remove it, and keep the lifetime short",
        ));
        if let Some((why, next_step)) = of_both.or(lasting).filter(|_| revokes) {
            problems.push(Problem::at(
                &resource.deletion_policy_place,
                format!("`{name}` cannot have `deletion_policy: revoke`: it {why}"),
                next_step,
            ));
        }
    }
    problems
}
