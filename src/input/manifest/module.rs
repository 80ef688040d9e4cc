//! A Workspace's `module`: a local folder, or a package in an OCI registry.

use std::path::Path;

use crate::base::files;
use crate::input::shapes::{secret_name, string};
use crate::input::yaml::{Shape, ShapeExt, Slot, Text, mapping, section};
use crate::model::sources::{Module, OciModule};

mapping! {
    struct ModuleFields {
        /// Where the module is: `oci://host/name`, or `./folder` relative to the project's root.
        source: String = string().required(),
        /// The OCI tag to follow; `latest` by default.
        tag: Option<String> = Text.optional(),
        /// An OCI digest that pins the version. Use it instead of `tag`.
        digest: Option<String> = string().optional(),
        /// The secret with the credentials for the registry.
        pull_secret as "pullSecretRef": Option<PullSecret> = section().optional(),
    }
}

mapping! {
    struct PullSecret {
        /// The name of a secret with the keys `username` and `password`.
        name: String = secret_name().required(),
    }
}

pub fn module_source() -> impl Shape<Value = Module> {
    section().then(|fields: ModuleFields, slot| match fields.source.strip_prefix("oci://") {
        Some(reference) => oci(reference, &fields, slot).map(Module::Oci),
        None => local(fields.source, slot).map(Module::Local),
    })
}

fn local(source: String, slot: Slot<'_>) -> Option<String> {
    if !(source == "." || source.starts_with("./") || source.starts_with("../")) {
        return slot.field("source").reject(
            "`source` is neither an OCI reference nor a local folder",
            "write `oci://host/name` or `./folder`",
        );
    }
    match ["tag", "digest", "pullSecretRef"].into_iter().find(|field| slot.has(field)) {
        Some(extra) => slot.field(extra).reject(
            format!("a local module has no `{extra}`"),
            "remove it, or use an `oci://` source",
        ),
        None => Some(source),
    }
}

/// Parses `reference`, which is `HOST/REPOSITORY` or `HOST/REPOSITORY//SUBDIRECTORY`.
fn oci(reference: &str, fields: &ModuleFields, slot: Slot<'_>) -> Option<OciModule> {
    let version = version(fields, slot);
    let (package, subdirectory) = reference.split_once("//").unwrap_or((reference, ""));
    let (registry, repository) =
        package.trim_end_matches('/').split_once('/').unwrap_or((package, ""));
    let is_host = !registry.is_empty()
        && registry.chars().all(|c| c.is_ascii_alphanumeric() || "-.:[]".contains(c));
    let is_name = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part
                .chars()
                .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "-._".contains(c))
    };
    if !(is_host && repository.split('/').all(is_name)) || subdirectory.contains(['?', ':', '@']) {
        return slot.field("source").reject(
            "`source` is not a valid OCI reference",
            "write `oci://host/name` in lower case, and put the version in `tag` or `digest`",
        );
    }
    let Some(subdirectory) = files::normalize(Path::new(subdirectory)) else {
        return slot
            .field("source")
            .reject("the `//subdirectory` leads out of the package", "remove the `..`");
    };
    Some(OciModule {
        registry: registry.to_owned(),
        repository: repository.to_owned(),
        subdirectory,
        version: version?,
        pull_secret: fields.pull_secret.as_ref().map(|secret| secret.name.clone()),
    })
}

fn version(fields: &ModuleFields, slot: Slot<'_>) -> Option<String> {
    let is_tag = |tag: &str| {
        tag.len() <= 128
            && !tag.starts_with(['.', '-'])
            && tag.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    let is_digest = |digest: &str| {
        digest.strip_prefix("sha256:").is_some_and(|hex| {
            hex.len() == 64 && hex.chars().all(|c| matches!(c, '0'..='9' | 'a'..='f'))
        })
    };
    match (fields.tag.as_deref(), fields.digest.as_deref()) {
        (Some(_), Some(_)) => slot.field("digest").reject(
            "a module has both `tag` and `digest`",
            "keep `digest` for a fixed version, or `tag` to follow one",
        ),
        (Some(tag), None) if !is_tag(tag) => slot
            .field("tag")
            .reject(format!("`{tag}` is not a valid tag"), "use letters, digits, `.`, `_` and `-`"),
        (None, Some(digest)) if !is_digest(digest) => slot
            .field("digest")
            .reject("`digest` is not a SHA-256 digest", "write `sha256:` and all 64 hex digits"),
        (tag, digest) => Some(tag.or(digest).unwrap_or("latest").to_owned()),
    }
}
