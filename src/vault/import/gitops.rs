//! Imports a state file of `vault-plugin-gitops`, the first implementation of the manifest format.
//! That file has each resource's reply and a digest of its body. It has no body and no method, so
//! those come from the manifests.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::base::digest;
use crate::base::error::{Error, Result};
use crate::base::json::{as_text, lookup};
use crate::input::manifest::Resource;
use crate::model::address::{Address, clean_namespace, clean_path};
use crate::model::settings::Method;
use crate::model::template::{self, Template};
use crate::vault::paths::hierarchy::Hierarchy;
use crate::vault::paths::kinds::Write;
use crate::vault::plan::planner::Planner;
use crate::vault::stored::index::{Entry, Intent, Stage};
use crate::vault::stored::replies::Replies;
use crate::vault::working_state::WorkingState;

#[derive(Deserialize)]
struct File {
    resources: BTreeMap<String, Record>,
}

#[derive(Deserialize)]
struct Record {
    data_digest: String,
    path: String,
    #[serde(default)]
    namespace: String,
    #[serde(default)]
    response_data: Value,
}

/// What the import did with each resource in the file.
#[derive(Default)]
pub struct Taken {
    pub imported: usize,
    /// Resources whose manifest differs from what was applied. The next apply sends them.
    pub pending: Vec<String>,
    /// Resources whose manifest differs from what was applied, but where sending it would create a
    /// new token or key. They are recorded as applied.
    pub kept: Vec<String>,
    /// Names that no manifest has. Their objects stay in Vault, and are not added to the state.
    pub undeclared: Vec<String>,
    /// Resources that the state already has.
    pub known: Vec<String>,
}

pub fn import(text: &str, planner: &Planner<'_>, working: &mut WorkingState) -> Result<Taken> {
    // Leave out serde's message, because it can quote a reply, which may contain secrets.
    let file: File = serde_json::from_str(text).map_err(|error| {
        Error::new(
            format!(
                "this is not a state file of the gitops plugin (line {}, column {})",
                error.line(),
                error.column()
            ),
            "give the file that its `-state` flag named",
        )
    })?;
    let hierarchy = Hierarchy::of(planner.manifests);
    let mut taken = Taken::default();
    for (name, record) in &file.resources {
        let Some(resource) = planner.manifests.resources.get(name.as_str()) else {
            taken.undeclared.push(name.clone());
            continue;
        };
        if working.index.resources.contains_key(name) {
            taken.known.push(name.clone());
            continue;
        }
        let mut entry = planner.entry_for(resource, &hierarchy);
        let address = clean_namespace(&record.namespace)
            .and_then(|namespace| Ok(Address { namespace, path: clean_path(&record.path)? }));
        if let Some(address) = address
            .ok()
            .map(Address::through_parent_namespace)
            .filter(|address| *address != entry.address)
        {
            (entry.engine, entry.address) = (hierarchy.engine(&address), address);
        }
        let find = |template: &Template| {
            lookup(&file.resources.get(&template.source)?.response_data, &template.key).cloned()
        };
        let is_current = plugin_digest(
            &resolved(resource, &|template| find(template).map(|value| as_text(&value).into())),
            resource.revision,
        ) == record.data_digest;
        let mut replies = Replies { data: record.response_data.clone(), ..Replies::default() };
        if let Write::ById { id_field, .. } = entry.kind().write {
            replies.id = replies.data[id_field].as_str().map(str::to_owned);
        }
        let body = resolved(resource, &find);
        let makes_anew = entry.kind().write == Write::Once || entry.kind().is_replaced_by_edits();
        if is_current {
            replies.body = Some(digest::of_json(&json!(body)));
            replies.credentials = crate::vault::apply::credentials::digests(entry.kind(), &body);
        } else if makes_anew {
            taken.kept.push(name.clone());
        } else if resource.method == Method::Post {
            entry = Entry {
                intent: Some(Intent {
                    creates: false,
                    stage: Stage::Repeatable,
                    revision: entry.revision,
                    data: Map::new(),
                    moves_to: None,
                }),
                ..entry
            };
            taken.pending.push(name.clone());
        }
        taken.imported += 1;
        *working.replies_mut(name) = replies;
        working.record(name, entry);
    }
    Ok(taken)
}

fn resolved(resource: &Resource, find: &impl Fn(&Template) -> Option<Value>) -> Map<String, Value> {
    let mut body = resource.data.clone();
    body.values_mut().for_each(|value| template::substitute(value, find));
    body
}

/// SHA-256 of the body and revision as Go's JSON encoder writes them.
fn plugin_digest(body: &Map<String, Value>, revision: u64) -> String {
    // Go writes the float 1.0 as `1`.
    fn whole_floats(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(whole_floats),
            Value::Object(fields) => fields.values_mut().for_each(whole_floats),
            Value::Number(number) => {
                *number = number
                    .to_string()
                    .strip_suffix(".0")
                    .and_then(|whole| whole.parse().ok())
                    .unwrap_or(number.clone());
            }
            _ => {}
        }
    }
    let mut value = json!({"data": body, "revision": revision});
    whole_floats(&mut value);
    let escape =
        |text: String, sign: char| text.replace(sign, &format!("\\u{:04x}", u32::from(sign)));
    digest::sha256(
        ['<', '>', '&', '\u{2028}', '\u{2029}'].into_iter().fold(value.to_string(), escape),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digests_match_those_of_the_plugin() {
        assert_eq!(
            plugin_digest(&Map::new(), 0),
            "2ae9ee5a5ae15380e1dcba1aa77634e0ff9f5d6737467c3ceee91f7cfd6789db"
        );
        let body = json!({"b": "<x&y> é\n", "a": [1, 1.0, true, null]});
        assert_eq!(
            plugin_digest(body.as_object().unwrap(), 1),
            "7381dca41339cf044dec9a704ef44e92a6daf9680b80f75fd6722bed7d07c136"
        );
    }
}
