//! Foresees which resources will be sent again because a value that they take will change.

use std::collections::{HashMap, HashSet};

use super::builder::RunContext;
use super::step::{Step, Task};
use crate::input::manifest::template::Template;
use crate::model::change::Change;
use crate::state::format::record::ProjectRecord;

impl RunContext<'_> {
    /// Resources whose only news is that something they take a value from will be applied.
    pub fn foreseen_follow_ups(&self, steps: &[Step], record: &ProjectRecord) -> Vec<Change> {
        let manifests = &self.loaded.manifests;
        let mut sent: HashSet<&str> = HashSet::new();
        let mut changed_outputs: HashMap<&str, &[String]> = HashMap::new();
        let mut follow_ups = Vec::new();
        for step in steps {
            let write = match &step.task {
                Task::Write(write) => write,
                Task::Workspace(workspace) => {
                    changed_outputs.insert(&workspace.name, &workspace.changed_outputs);
                    continue;
                }
                _ => continue,
            };
            let output_changes = |workspace: &str, key: &str| {
                changed_outputs.get(workspace).is_some_and(|names| {
                    names.iter().any(|name| key.split('.').next() == Some(name))
                })
            };
            let will_change = |template: &Template| match template.secret(manifests) {
                Some(secret) => {
                    manifests
                        .publisher_of(&secret.name)
                        .is_some_and(|publisher| output_changes(&publisher.name, &secret.key))
                        || self.loaded.secret_writers.iter().any(|(writer, written)| {
                            *written == secret.name && sent.contains(writer.as_str())
                        })
                }
                None => {
                    sent.contains(template.source.as_str())
                        || output_changes(&template.source, &template.key)
                }
            };
            let mut templates = manifests
                .resources
                .get(&write.name)
                .into_iter()
                .flat_map(|resource| &resource.templates);
            let was_held = |follow_up: &Change| {
                record
                    .held
                    .iter()
                    .any(|held| Some(&held.fingerprint) == follow_up.fingerprint.as_ref())
            };
            if write.sends() {
                sent.insert(&write.name);
            } else if let Some(follow_up) = write.follow_up.as_ref().filter(|follow_up| {
                was_held(follow_up)
                    || (!write.follows_repair
                        && templates.any(|(template, _)| will_change(template)))
            }) {
                follow_ups.push(follow_up.clone());
                sent.insert(&write.name);
            }
        }
        follow_ups
    }
}
