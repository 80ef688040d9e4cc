//! Turns the objects that were listed in Vault into draft manifests, which refer to each other by
//! name and not by id.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde_json::{Map, Value};

use super::listing::Object;
use super::minimal_body;
use crate::base::error::{Error, Result};
use crate::base::json::as_text;
use crate::model::settings::SecretRef;
use crate::model::template::Template;
use crate::vault::access::listed::texts;
use crate::vault::compare::is_templated;
use crate::vault::paths::hierarchy::covered_by;
use crate::vault::paths::kinds::{Removal, Write};
use crate::vault::paths::values::is_empty;
use crate::vault_api::Client;

/// Fields that name another object: (field, folder of that object). `.` stands for the mount of the
/// object that has the field.
const REFERENCES: [(&str, &str); 9] = [
    ("assignments", "identity/oidc/assignment"),
    ("scopes_supported", "identity/oidc/scope"),
    ("roles", "./roles"),
    ("default_directory_policy", "./roles"),
    ("policies", "sys/policies/acl"),
    ("token_policies", "sys/policies/acl"),
    ("password_policy", "sys/policies/password"),
    ("db_name", "./config"),
    ("key", "identity/oidc/key"),
];

pub struct Draft {
    /// The resource's name, if its path cannot serve as the name.
    pub name: Option<String>,
    pub path: String,
    pub what: &'static str,
    pub dependencies: BTreeSet<String>,
    pub data: Map<String, Value>,
    pub blanks: Vec<Blank>,
    /// Warnings about what would be different if the manifest were applied to another Vault.
    pub notes: Vec<String>,
}

/// A credential that the user has to fill in.
pub struct Blank {
    pub field: String,
    pub secret: SecretRef,
    /// The object keeps its credential if the field is left out.
    pub is_optional: bool,
}

/// Returns a draft manifest for each object. Settings that still have all their defaults get none.
pub async fn drafts<'o>(
    client: &Client,
    objects: &'o [Object],
) -> Result<Vec<(&'o Object, Draft)>> {
    let mut drafts = Vec::new();
    for object in objects {
        let kind = object.kind();
        let route = match client.route(&object.address).await {
            Err(error) if error.is_about_path() => None,
            route => route.map_err(Error::from)?,
        };
        let data = minimal_body::body(object, route.as_deref());
        if !(data.is_empty()
            && (matches!(kind.removal, Removal::Forget(_)) || object.live["enabled"] == false))
        {
            drafts.push((
                object,
                Draft {
                    name: None,
                    path: object.address.path.clone(),
                    what: kind.what,
                    dependencies: BTreeSet::new(),
                    blanks: Vec::new(),
                    notes: notes_on(object, &data),
                    data,
                },
            ));
        }
    }
    assign_names(&mut drafts);
    link_references(&mut drafts);
    // Policies and other `sys/` objects come first, because the rest names them. Each mount follows
    // with its contents, and identity objects come last.
    drafts.sort_by_cached_key(|(object, draft)| {
        let mount = covered_by(&object.address)
            .map(|covered| covered.path)
            .or(object.engine.as_ref().map(|engine| engine.path.clone()));
        (
            !draft.path.starts_with("sys/") || mount.is_some(),
            draft.path.starts_with("identity/"),
            mount,
            object.engine.is_some(),
            draft.key().to_owned(),
        )
    });
    Ok(drafts)
}

fn notes_on(object: &Object, data: &Map<String, Value>) -> Vec<String> {
    let mut notes = Vec::new();
    if object.kind().write == Write::Mount
        && ["pki", "ssh"].iter().any(|name| object.live["type"] == *name)
    {
        notes.push(
            "Its CA keys cannot be read, so they are not imported: an empty Vault needs new ones."
                .to_owned(),
        );
    }
    if object.is_in("identity/oidc/provider") {
        notes.push(
            "Its `issuer` is left out, since the server's own address reads back alike. Add it if \
             you set one."
                .to_owned(),
        );
    }
    if object.kind().write == Write::Versioned {
        notes.push("Vault does not give back its `env`. Add that if you set one.".to_owned());
    }
    if object.kind().write == Write::Merge {
        notes.push("These are the settings of a CA that is not imported.".to_owned());
    }
    if object.is_in("identity/oidc/client") {
        notes.push("An empty Vault gives it a new client id and secret.".to_owned());
    }
    for (field, _) in data.iter().filter(|(_, value)| is_templated(value)) {
        notes.push(format!(
            "FILL IN: `{field}` contains text that reads as a template. Write `!literal` \
             before that text."
        ));
    }
    notes
}

impl Draft {
    pub fn key(&self) -> &str {
        self.name.as_deref().unwrap_or(&self.path)
    }
}

/// Gives each draft a unique name, and replaces its credentials with `<secret:...>` templates.
fn assign_names(drafts: &mut [(&Object, Draft)]) {
    let (mut names, mut secrets) = (HashSet::new(), HashSet::new());
    let unique = |taken: &mut HashSet<String>, base: String| {
        let numbered = (2..).map(|number| format!("{base}-{number}"));
        std::iter::once(base.clone())
            .chain(numbered)
            .find(|name| taken.insert(name.clone()))
            .unwrap_or_default()
    };
    for (object, draft) in drafts {
        let base = match object.kind().write {
            Write::ById { .. } if object.live["mount_path"].is_null() => {
                let name = [&object.live["name"], &object.live["id"]]
                    .into_iter()
                    .find(|own| !is_empty(own));
                format!("{}/{}", draft.path, name.map(as_text).unwrap_or_default())
            }
            Write::Versioned if !is_empty(&object.live["version"]) => {
                format!("{}/{}", draft.path, as_text(&object.live["version"]))
            }
            Write::ById { .. } => format!(
                "{}/{}/{}",
                draft.path,
                as_text(&object.live["mount_path"])
                    .trim_start_matches("auth/")
                    .trim_end_matches('/'),
                as_text(&object.live["name"])
            ),
            _ => draft.path.clone(),
        };
        // Replace the characters that a template does not allow in the name of its source.
        let name =
            unique(&mut names, base.replace(|c: char| ":<>".contains(c) || c.is_control(), "-"));
        draft.name = Some(name).filter(|name| *name != draft.path);
        let credentials = minimal_body::credentials(object, &draft.data);
        if credentials.is_empty() {
            continue;
        }
        let secret = unique(
            &mut secrets,
            draft.path.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-"),
        );
        for (field, is_optional) in credentials {
            let secret = SecretRef { name: secret.clone(), key: field.clone() };
            draft.data.insert(field.clone(), format!("<secret:{secret}>").into());
            draft.blanks.push(Blank { field, secret, is_optional });
        }
    }
}

/// Adds the dependencies between drafts, and replaces the ids of other objects with templates.
fn link_references(drafts: &mut [(&Object, Draft)]) {
    let (mut by_path, mut by_id) = (HashMap::new(), HashMap::new());
    for (object, draft) in drafts.iter() {
        by_path.insert(
            covered_by(&object.address).map_or(draft.path.clone(), |covered| covered.path),
            draft.key().to_owned(),
        );
        for key in ["id", "accessor"]
            .into_iter()
            .chain(object.is_in("identity/oidc/client").then_some("client_id"))
        {
            by_id.extend(object.live[key].as_str().map(|id| {
                (id.to_owned(), Template { source: draft.key().to_owned(), key: key.into() })
            }));
        }
    }
    for (object, Draft { data, dependencies, notes, .. }) in drafts {
        let mount = object.engine.as_ref().map_or("", |engine| &engine.path);
        dependencies.extend(by_path.get(mount).cloned());
        // Vault turns ACME on only in a mount that knows its own address, and has the allowed roles.
        if object.address.path == format!("{mount}/config/acme") {
            let roles =
                texts(data.get("allowed_roles")).into_iter().map(|role| format!("roles/{role}"));
            let needed = roles.chain(["config/cluster".to_owned()]);
            dependencies
                .extend(needed.filter_map(|path| by_path.get(&format!("{mount}/{path}")).cloned()));
        }
        for (field, value) in data.iter_mut() {
            let folder = REFERENCES
                .iter()
                .find(|(name, _)| name == field)
                .map(|(_, folder)| folder.replacen('.', mount, 1));
            // An OIDC client depends on its key. The key's client ids therefore stay literal, or
            // the two would depend on each other.
            let is_id = (field.ends_with("_id")
                || field.ends_with("_ids")
                || field.ends_with("_accessor")
                || field.ends_with("_accessors"))
                && !object.is_in("identity/oidc/key");
            let items = match value {
                Value::Array(items) => items.as_mut_slice(),
                single => std::slice::from_mut(single),
            };
            for item in items {
                let text = as_text(item);
                dependencies.extend(
                    folder
                        .as_ref()
                        .and_then(|folder| {
                            by_path.get(&format!("{folder}/{}", text.trim_start_matches("role:")))
                        })
                        .cloned(),
                );
                // A quota's `path` has to exist before the quota is created.
                if field == "path" {
                    dependencies.extend(by_path.get(text.trim_end_matches('/')).cloned());
                }
                if is_id && let Some(template) = by_id.get(&text) {
                    dependencies.insert(template.source.clone());
                    *item = template.to_string().into();
                } else {
                    let words = text.split(|c: char| !(c.is_alphanumeric() || "_-".contains(c)));
                    let named: BTreeSet<_> = words.filter_map(|word| by_id.get(word)).collect();
                    notes.extend(named.into_iter().map(|Template { source, key }| {
                        format!(
                            "`{field}` contains the {key} of `{source}`, which is another in an \
                             empty Vault."
                        )
                    }));
                }
            }
        }
    }
}
