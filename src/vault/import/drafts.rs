//! Turns a survey into manifests that refer to each other by name, not by id.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde_json::{Map, Value};

use super::listing::Object;
use super::minimal_body;
use crate::base::error::{Error, Result};
use crate::base::json::as_text;
use crate::input::manifest::template::Template;
use crate::model::settings::SecretRef;
use crate::vault::compare::is_templated;
use crate::vault::paths::hierarchy::covered_by;
use crate::vault::paths::kinds::{Removal, Write};
use crate::vault_api::Client;

/// Fields that name another object: the field, and where that object lies. `.` is the own mount.
const REFERENCES: [(&str, &str); 8] = [
    ("assignments", "identity/oidc/assignment"),
    ("scopes_supported", "identity/oidc/scope"),
    ("roles", "./roles"),
    ("policies", "sys/policies/acl"),
    ("token_policies", "sys/policies/acl"),
    ("password_policy", "sys/policies/password"),
    ("db_name", "./config"),
    ("key", "identity/oidc/key"),
];

pub struct Draft {
    /// Where the path will not do as one.
    pub name: Option<String>,
    pub path: String,
    pub what: &'static str,
    pub dependencies: BTreeSet<String>,
    pub data: Map<String, Value>,
    pub blanks: Vec<Blank>,
    /// What will not come out the same in another Vault.
    pub notes: Vec<String>,
}

/// A credential to fill in.
pub struct Blank {
    pub field: String,
    pub secret: SecretRef,
    /// The object keeps its credential if the field is left out.
    pub is_optional: bool,
}

/// Settings that are all as the server made them get no manifest.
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
    name(&mut drafts);
    link(&mut drafts);
    // Each mount with what lies in it, after the policies that those name.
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
    let holds_keys = object.kind().write == Write::Mount
        && ["pki", "ssh"].iter().any(|name| object.live["type"] == *name);
    let keys = holds_keys.then(|| {
        "Its CA keys cannot be read, so they are not imported: an empty Vault needs new ones."
            .to_owned()
    });
    let issuer = object.is_in("identity/oidc/provider").then(|| "Its `issuer` is left out, since the server's own address reads back alike. Add it if you set one.".to_owned());
    let client = object
        .is_in("identity/oidc/client")
        .then(|| "An empty Vault gives it a new client id and secret.".to_owned());
    let literals = data.iter().filter(|(_, value)| is_templated(value)).map(|(field, _)| format!("FILL IN: `{field}` contains text that reads as a template. Put that text in a secret, and write `<secret:NAME.KEY>` for it."));
    keys.into_iter().chain(issuer).chain(client).chain(literals).collect()
}

impl Draft {
    pub fn key(&self) -> &str {
        self.name.as_deref().unwrap_or(&self.path)
    }
}

fn name(drafts: &mut [(&Object, Draft)]) {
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
        // A template cannot name a source that has one of these.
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

fn link(drafts: &mut [(&Object, Draft)]) {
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
        for (field, value) in data.iter_mut() {
            let folder = REFERENCES
                .iter()
                .find(|(name, _)| name == field)
                .map(|(_, folder)| folder.replacen('.', mount, 1));
            // A client needs its key, so the key cannot wait for the client.
            let is_id =
                (field.ends_with("_id") || field.ends_with("_ids") || field == "mount_accessor")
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
                        .and_then(|folder| by_path.get(&format!("{folder}/{text}")))
                        .cloned(),
                );
                // A quota's path, which has to exist.
                dependencies.extend(
                    by_path.get(text.trim_end_matches('/')).filter(|_| field == "path").cloned(),
                );
                if let Some(template) = by_id.get(&text).filter(|_| is_id) {
                    dependencies.insert(template.source.clone());
                    *item = template.to_string().into();
                } else {
                    let words = text.split(|c: char| !(c.is_alphanumeric() || "_-".contains(c)));
                    let named: BTreeSet<_> = words.filter_map(|word| by_id.get(word)).collect();
                    notes.extend(named.into_iter().map(|Template { source, key }| format!("`{field}` contains the {key} of `{source}`, which is another in an empty Vault.")));
                }
            }
        }
    }
}
