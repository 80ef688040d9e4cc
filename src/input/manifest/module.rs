//! A Workspace's `module`: a local folder, a package in an OCI registry, or a source that `tofu`
//! downloads.

use std::path::Path;

use crate::base::{files, redact};
use crate::input::shapes::{secret_name, string};
use crate::input::yaml::{Shape, ShapeExt, Slot, Text, mapping, section};
use crate::model::sources::{Module, OciModule, RemoteModule};

mapping! {
    struct ModuleFields {
        /// Where the module is: `./folder` relative to the project's root, `oci://host/name`, a Git
        /// source such as `git::https://host/repo.git//folder?ref=v1`, or a registry address.
        source: String = string().required(),
        /// For a registry address: the version, or a version constraint.
        version: Option<String> = Text.optional(),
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
    section().then(|fields: ModuleFields, slot| {
        let source = fields.source.as_str();
        let (what, extras, module) = if let Some(reference) = source.strip_prefix("oci://") {
            ("an OCI package", &["version"][..], oci(reference, &fields, slot).map(Module::Oci))
        } else if source == "." || source.starts_with("./") || source.starts_with("../") {
            let extras = &["tag", "digest", "pullSecretRef", "version"][..];
            ("a local module", extras, Some(Module::Local(fields.source)))
        } else {
            let extras = &["tag", "digest", "pullSecretRef"][..];
            ("a Git or registry module", extras, remote(fields, slot).map(Module::Remote))
        };
        let module = module?;
        match extras.iter().find(|field| slot.has(field)) {
            Some(extra) => slot.field(extra).reject(
                format!("{what} has no `{extra}`"),
                "remove it: `version` is for a registry address, and `tag`, `digest` and \
                 `pullSecretRef` are for an `oci://` source; a Git source takes `?ref=`",
            ),
            None => Some(module),
        }
    })
}

fn remote(
    ModuleFields { source, version, .. }: ModuleFields,
    slot: Slot<'_>,
) -> Option<RemoteModule> {
    let is_address = source.contains("::")
        || ["https://", "git@", "github.com/", "bitbucket.org/"]
            .iter()
            .any(|start| source.starts_with(start));
    let segments = Vec::from_iter(source.split("//").next().unwrap_or_default().split('/'));
    let is_in_registry = !is_address && matches!(segments.len(), 3 | 4) && !segments.contains(&"");
    let (field, message, next_step) = match (is_in_registry, &version) {
        _ if redact::without_credentials(&source) != source => (
            "source",
            "`source` has a credential in it",
            "remove it, and give Git the credential through its config, as with `insteadOf`",
        ),
        (true, None) => (
            "source",
            "`source` is read as a registry address, and has no `version`",
            "add `version`; or write `./folder` for a local module",
        ),
        (false, _) if !is_address => (
            "source",
            "`source` is not a local folder, an OCI reference, a Git source or a registry address",
            "write `./folder`, `oci://host/name`, `git::https://host/repo.git?ref=v1` or \
             `namespace/name/provider`",
        ),
        (false, Some(_)) => {
            ("version", "only a registry address has a `version`", "end `source` with `?ref=TAG`")
        }
        _ => return Some(RemoteModule { source, version }),
    };
    slot.field(field).reject(message, next_step)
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
