//! A plan's items as a reviewer sees them, with secrets hidden.

use std::collections::BTreeMap;

use serde_json::Value;

use super::edits::{Edit, Remark};
use super::guard::Guard;
use super::items::{Diff, Item, Manner};
use super::tree::{Tree, is_inside};
use super::volatile::without_keys;
use crate::base::text::first_few;
use crate::model::diff::{
    DIFFERS_IN_EVERY_PLAN, FORCES_REPLACEMENT, Field, ResourceAction, ResourceChange, Shown,
    VOLATILE,
};

/// What stands for the folder that `tofu` runs in, which differs between checkouts.
pub const RUN_FOLDER: &str = "<run>";
/// How many fields identify an item of a list, and how long each may be.
const IDENTITY_FIELDS: usize = 5;
const IDENTITY_LENGTH: usize = 60;

/// The words for OpenTofu's `action_reason`. One that needs no words is not here.
const REASONS: [(&str, &str); 11] = [
    ("replace_because_tainted", "tainted"),
    ("replace_by_request", "by request"),
    ("replace_by_triggers", "because of its replace_triggered_by"),
    ("delete_because_wrong_repetition", "its count or for_each was added or removed"),
    ("delete_because_count_index", "its index is beyond count"),
    ("delete_because_each_key", "its key is not in for_each"),
    ("delete_because_enabled_false", "it is not enabled"),
    ("delete_because_no_module", "its module is gone"),
    ("delete_because_no_move_target", "it is moved to an address that is not in the module"),
    ("read_because_config_unknown", "its arguments are known after apply"),
    ("read_because_dependency_pending", "what it depends on changes first"),
];

pub struct Display<'a> {
    pub guard: &'a Guard,
    /// What `plantimestamp()` gave in this plan.
    pub timestamp: &'a str,
    /// What each resource's `replace_triggered_by` lists, by the resource's address without keys.
    pub triggers: &'a BTreeMap<String, String>,
    /// The addresses whose import ids come from secrets.
    pub secret_imports: Vec<&'a str>,
}

impl Display<'_> {
    pub fn show(&self, diff: &Diff) -> Vec<ResourceChange> {
        let shown = |(item, action): (&Item, ResourceAction)| ResourceChange {
            address: item.address.clone(),
            action,
            moved: item.manner.moved_from.is_some(),
            imported: item.manner.importing.is_some(),
            note: joined(self.notes(item)),
            diff: item.edits.iter().map(|edit| self.field(item, edit)).collect(),
        };
        diff.changes().map(shown).collect()
    }

    /// The values that [`Self::show`] hides, by the address and name of their fields.
    pub fn hidden(&self, diff: &Diff) -> BTreeMap<String, Value> {
        let edits =
            diff.changes().flat_map(|(item, _)| item.edits.iter().map(move |edit| (item, edit)));
        edits
            .filter(|(item, edit)| self.hides(edit) && !item.volatile.covers(&edit.name))
            .map(|(item, edit)| {
                let name = format!("{}.{}", item.owner(), self.guard.clean(&edit.name));
                (name, [edit.before.meaning(), edit.after.meaning()].into())
            })
            .collect()
    }

    fn notes(&self, item: &Item) -> Vec<String> {
        let Manner { deposed, moved_from, importing, creates_first, invoked_by } = &item.manner;
        let mut notes = Vec::from_iter(invoked_by.clone());
        if let Some(importing) = importing {
            notes.push(match &importing["id"] {
                _ if self.secret_imports.contains(&item.address.as_str()) => {
                    "imported with id (sensitive)".into()
                }
                Value::Null => "imported".into(),
                id => self.guard.clean(&format!("imported with id {id}")),
            });
        }
        notes.extend(moved_from.iter().map(|previous| format!("moved from {previous}")));
        if deposed.is_some() {
            notes.push("left over from a replacement".to_owned());
        }
        if let Some((reason, words)) =
            REASONS.iter().find(|(own, _)| item.reason.as_deref() == Some(own))
        {
            notes.push(match self.triggers.get(&without_keys(&item.address)) {
                Some(listed) if *reason == "replace_by_triggers" => format!("{words}: {listed}"),
                _ => (*words).to_owned(),
            });
        }
        if item.action == Some(ResourceAction::Replace) {
            let order =
                if *creates_first { "creates, then destroys" } else { "destroys, then creates" };
            notes.push(order.into());
        }
        notes
    }

    /// If either side has a secret, both are hidden: the other is an older or newer value of it.
    fn hides(&self, edit: &Edit) -> bool {
        [&edit.before, &edit.after]
            .into_iter()
            .any(|side| side.has_secret() || self.guard.finds(&side.to_value(&Value::Null)))
    }

    fn field(&self, item: &Item, edit: &Edit) -> Field {
        let is_hidden = self.hides(edit);
        let side = |tree: &Tree| match tree.unmarked() {
            _ if tree.is_null() => None,
            Tree::Unknown => Some(Shown::KnownAfterApply),
            _ if is_hidden => Some(Shown::Sensitive),
            _ => Some(Shown::Value(tree.to_value(&"(known after apply)".into()))),
        };
        let (before, after) = match edit.remark {
            Some(Remark::NullAdded) => (None, Some(Shown::Value(Value::Null))),
            Some(Remark::NullRemoved) => (Some(Shown::Value(Value::Null)), None),
            _ => (side(&edit.before), side(&edit.after)),
        };
        Field {
            name: self.guard.clean(&edit.name),
            before,
            after,
            note: joined(self.remarks(item, edit)),
        }
    }

    fn remarks(&self, item: &Item, edit: &Edit) -> Vec<String> {
        let mut remarks = Vec::new();
        if item.action == Some(ResourceAction::Replace)
            && item
                .forcing
                .iter()
                .any(|path| is_inside(&edit.name, path) || is_inside(path, &edit.name))
        {
            remarks.push(FORCES_REPLACEMENT.to_owned());
        }
        if item.volatile.covers(&edit.name) {
            remarks.push(VOLATILE.into());
        } else if !self.timestamp.is_empty() && edit.after.has_text(self.timestamp) {
            remarks.push(DIFFERS_IN_EVERY_PLAN.into());
        }
        if edit.after.has_text(RUN_FOLDER)
            && !edit.before.is_null()
            && !edit.before.has_text(RUN_FOLDER)
        {
            remarks.push("an absolute path, which differs between runners".into());
        }
        remarks.extend(edit.remark.as_ref().and_then(|remark| self.words_for(remark)));
        remarks.extend(
            edit.moved_from
                .iter()
                .map(|name| format!("its item has moved from {}", self.guard.clean(name))),
        );
        remarks
    }

    fn words_for(&self, remark: &Remark) -> Option<String> {
        Some(match remark {
            Remark::Within(fields) => {
                let fields = fields.iter().map(|(key, value)| format!("{key} {value}"));
                let is_fit = |text: &String| {
                    text.len() <= IDENTITY_LENGTH && !self.guard.finds(&text.as_str().into())
                };
                let listed = first_few(fields.filter(is_fit), IDENTITY_FIELDS);
                (!listed.is_empty()).then(|| format!("in the item with {listed}"))?
            }
            Remark::BecomesSensitive => "the same value, which becomes sensitive".into(),
            Remark::NoLongerSensitive => "the same value, which is no longer sensitive".into(),
            Remark::OnlySensitivity => {
                "the same value; only whether it is sensitive changes".into()
            }
            Remark::OnlyFormatting => "only the formatting differs".into(),
            Remark::NullAdded | Remark::NullRemoved => return None,
        })
    }
}

fn joined(notes: Vec<String>) -> Option<String> {
    (!notes.is_empty()).then(|| notes.join("; "))
}
