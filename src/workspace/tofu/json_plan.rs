//! Reads OpenTofu's JSON plan, and derives from it the data for the fingerprint and a diff with
//! secrets hidden.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::redact::Redactor;
use crate::model::diff::{Field, ResourceAction, ResourceChange, Shown};
use crate::secrets::Output;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct TofuPlan {
    resource_changes: Vec<PlannedResource>,
    output_changes: BTreeMap<String, Delta>,
}

/// The planned change to one resource. It is stored during an apply, so its fields are part of the
/// state format.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PlannedResource {
    address: String,
    previous_address: Option<String>,
    deposed: Option<String>,
    change: Delta,
    action_reason: Option<String>,
}

/// A value before and after a change. `after_unknown` and the two `*_sensitive` masks are each
/// either `true`, or a tree shaped like the value with `true` at some leaves.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Delta {
    actions: Vec<String>,
    before: Value,
    after: Value,
    after_unknown: Value,
    before_sensitive: Value,
    after_sensitive: Value,
    replace_paths: Vec<Vec<Value>>,
    importing: Option<Value>,
}

impl Delta {
    fn is_noop(&self) -> bool {
        self.actions == ["no-op"]
    }
}

impl PlannedResource {
    fn action(&self) -> Option<ResourceAction> {
        let actions: Vec<&str> = self.change.actions.iter().map(String::as_str).collect();
        Some(match actions[..] {
            ["no-op"] if self.change.importing.is_some() => ResourceAction::Import,
            ["no-op"] if self.previous_address.is_some() => ResourceAction::Move,
            // An ephemeral resource is opened in every run, and changes nothing.
            ["no-op"] | ["open"] => return None,
            ["create"] => ResourceAction::Create,
            ["read"] => ResourceAction::Read,
            ["update"] => ResourceAction::Update,
            ["delete"] => ResourceAction::Delete,
            ["forget"] => ResourceAction::Forget,
            _ => ResourceAction::Replace,
        })
    }

    fn is_tainted(&self) -> bool {
        self.action_reason.as_deref() == Some("replace_because_tainted")
    }

    /// Remarks to show beside the address. They are not redacted yet.
    fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if let Some(importing) = &self.change.importing {
            notes.push(format!("imported with id {}", importing["id"]));
        }
        if let Some(previous) = &self.previous_address {
            notes.push(format!("moved from {previous}"));
        }
        if self.deposed.is_some() {
            notes.push("left over from a replacement".to_owned());
        }
        if self.is_tainted() {
            notes.push("tainted".to_owned());
        }
        notes
    }

    /// Whether this change equals `earlier`, or is what remains of it after an apply failed
    /// partway.
    fn continues(&self, earlier: &Self) -> bool {
        use ResourceAction::{Create, Delete, Replace};
        let values_agree =
            || agrees(&earlier.change.after, &earlier.change.after_unknown, &self.change.after);
        self.address == earlier.address
            && match (earlier.action(), self.action()) {
                (Some(Replace), Some(Delete)) => self.deposed.is_some(),
                (Some(Replace), Some(Create)) => values_agree(),
                (Some(Create | Replace), Some(Replace)) if self.is_tainted() => values_agree(),
                (before, now) => {
                    before == now && earlier.change.before == self.change.before && values_agree()
                }
            }
    }
}

/// Whether `now` has every value that was known in `planned`.
fn agrees(planned: &Value, unknown: &Value, now: &Value) -> bool {
    match (planned, now) {
        _ if *unknown == true => true,
        (Value::Object(planned), Value::Object(now)) => planned
            .keys()
            .chain(now.keys())
            .all(|key| agrees(field(planned.get(key)), &unknown[key], field(now.get(key)))),
        (Value::Array(planned), Value::Array(now)) => {
            planned.len() == now.len()
                && (0..now.len()).all(|index| agrees(&planned[index], &unknown[index], &now[index]))
        }
        _ => planned == now,
    }
}

fn field(value: Option<&Value>) -> &Value {
    value.unwrap_or(&Value::Null)
}

fn has_true(tree: &Value) -> bool {
    match tree {
        Value::Array(items) => items.iter().any(has_true),
        Value::Object(fields) => fields.values().any(has_true),
        _ => *tree == true,
    }
}

impl TofuPlan {
    /// The resource changes that do something, in a stable order.
    pub fn changes(&self) -> Vec<PlannedResource> {
        let mut changes: Vec<PlannedResource> = self
            .resource_changes
            .iter()
            .filter(|planned| planned.action().is_some())
            .cloned()
            .collect();
        changes.sort_by(|a, b| (&a.address, &a.deposed).cmp(&(&b.address, &b.deposed)));
        changes
    }

    /// The part of the plan that goes into the fingerprint.
    pub fn meaning(&self) -> Value {
        let outputs: BTreeMap<_, _> =
            self.output_changes.iter().filter(|(_, delta)| !delta.is_noop()).collect();
        serde_json::json!({"resources": self.changes(), "outputs": outputs})
    }

    /// Whether every resource change in this plan is left over from the `earlier` plan.
    pub fn is_remainder_of(&self, earlier: &[PlannedResource]) -> bool {
        self.changes().iter().all(|change| earlier.iter().any(|earlier| change.continues(earlier)))
    }

    /// Adds every value that OpenTofu marks as sensitive to `redactor`. OpenTofu's masks miss
    /// computed copies of a secret, and the redactor finds those by value.
    pub fn add_secrets_to(&self, redactor: &mut Redactor) {
        fn collect(value: &Value, mask: &Value, redactor: &mut Redactor) {
            match mask {
                Value::Bool(true) => redactor.add_json(value),
                Value::Array(masks) => {
                    for (index, mask) in masks.iter().enumerate() {
                        collect(&value[index], mask, redactor);
                    }
                }
                Value::Object(masks) => {
                    for (key, mask) in masks {
                        collect(&value[key], mask, redactor);
                    }
                }
                _ => {}
            }
        }
        for delta in self.resource_changes.iter().map(|planned| &planned.change) {
            collect(&delta.before, &delta.before_sensitive, redactor);
            collect(&delta.after, &delta.after_sensitive, redactor);
        }
    }

    /// The outputs after the apply, with `None` for one that is not fully known yet.
    pub fn outputs(&self, redactor: &Redactor) -> BTreeMap<String, Option<Output>> {
        let known = |delta: &Delta| {
            let sensitive =
                has_true(&delta.after_sensitive) || redactor.finds_in_json(&delta.after);
            (!has_true(&delta.after_unknown))
                .then(|| Output { value: delta.after.clone(), sensitive })
        };
        self.output_changes
            .iter()
            .filter(|(_, delta)| delta.actions != ["delete"])
            .map(|(name, delta)| (name.clone(), known(delta)))
            .collect()
    }

    /// The changes for display, with secrets hidden. Changed outputs come last, as one entry.
    pub fn show(&self, redactor: &Redactor) -> Vec<ResourceChange> {
        let mut shown = Vec::new();
        for planned in self.changes() {
            let Some(action) = planned.action() else { continue };
            let mut diff = if action == ResourceAction::Forget {
                Vec::new()
            } else {
                fields("", &planned.change, redactor)
            };
            let forcing: Vec<String> = planned
                .change
                .replace_paths
                .iter()
                .map(|path| path.iter().fold(String::new(), |name, step| child_name(&name, step)))
                .collect();
            let is_inside = |name: &str, outer: &str| {
                name.strip_prefix(outer)
                    .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
            };
            for field in diff.iter_mut().filter(|field| {
                forcing
                    .iter()
                    .any(|path| is_inside(&field.name, path) || is_inside(path, &field.name))
            }) {
                field.note = Some("forces replacement".into());
            }
            let note =
                Some(redactor.clean(&planned.notes().join("; "))).filter(|note| !note.is_empty());
            shown.push(ResourceChange {
                address: redactor.clean(&planned.address),
                action,
                note,
                diff,
            });
        }
        let changed = self.output_changes.iter().filter(|(_, delta)| !delta.is_noop());
        let diff: Vec<Field> = changed
            .flat_map(|(name, delta)| {
                let found = fields(name, delta, redactor);
                // No field differs if only the output's sensitivity changed, or if its value is
                // null. List the output anyway.
                if found.is_empty() {
                    vec![Field::new(
                        name,
                        None,
                        Some(if has_true(&delta.after_sensitive) {
                            Shown::Sensitive
                        } else {
                            show(&delta.after, redactor)
                        }),
                    )]
                } else {
                    found
                }
            })
            .collect();
        if !diff.is_empty() {
            shown.push(ResourceChange {
                address: "outputs".into(),
                action: ResourceAction::Outputs,
                note: None,
                diff,
            });
        }
        shown
    }
}

fn child_name(name: &str, step: &Value) -> String {
    match step.as_str() {
        Some(key) if name.is_empty() => key.to_owned(),
        Some(key) => format!("{name}.{key}"),
        None => format!("{name}[{step}]"),
    }
}

fn show(value: &Value, redactor: &Redactor) -> Shown {
    if redactor.finds_in_json(value) { Shown::Sensitive } else { Shown::Value(value.clone()) }
}

fn fields(name: &str, delta: &Delta, redactor: &Redactor) -> Vec<Field> {
    let mut found = Vec::new();
    walk(
        name,
        [
            &delta.before,
            &delta.after,
            &delta.after_unknown,
            &delta.before_sensitive,
            &delta.after_sensitive,
        ],
        redactor,
        &mut found,
    );
    found
}

/// Adds a field to `found` for each value that differs. Descends into objects, and into lists that
/// contain objects or have unknown or sensitive items.
fn walk(name: &str, trees: [&Value; 5], redactor: &Redactor, found: &mut Vec<Field>) {
    let [before, after, unknown, before_mask, after_mask] = trees;
    if before == after && !has_true(unknown) {
        return;
    }
    let is_masked = *before_mask == true || *after_mask == true;
    let both = |test: fn(&Value) -> bool| {
        [before, after].iter().all(|side| side.is_null() || test(side))
            && !is_masked
            && *unknown != true
    };
    let has_inner_marks = [unknown, before_mask, after_mask].into_iter().any(has_true);
    let steps: Vec<Value> = if both(Value::is_object) {
        let keys: BTreeSet<&String> = [before, after, unknown]
            .into_iter()
            .filter_map(Value::as_object)
            .flat_map(|fields| fields.keys())
            .collect();
        keys.into_iter().map(|key| key.as_str().into()).collect()
    } else if both(Value::is_array)
        && (has_inner_marks || [&before[0], &after[0]].iter().any(|first| first.is_object()))
    {
        (0..[before, after]
            .iter()
            .filter_map(|side| side.as_array())
            .map(Vec::len)
            .max()
            .unwrap_or(0))
            .map(Value::from)
            .collect()
    } else {
        Vec::new()
    };
    for step in &steps {
        let inner = trees.map(|tree| {
            field(
                step.as_str()
                    .map_or_else(|| tree.get(step.as_u64()? as usize), |key| tree.get(key)),
            )
        });
        walk(&child_name(name, step), inner, redactor, found);
    }
    if steps.is_empty() {
        // If either side contains a secret, hide both: the other side is an older or newer value of
        // that secret.
        let hide = has_true(before_mask)
            || has_true(after_mask)
            || redactor.finds_in_json(before)
            || redactor.finds_in_json(after);
        let side = |value: &Value| match value {
            Value::Null => None,
            _ if hide => Some(Shown::Sensitive),
            _ => Some(Shown::Value(value.clone())),
        };
        found.push(Field::new(
            redactor.clean(name),
            side(before),
            if has_true(unknown) { Some(Shown::KnownAfterApply) } else { side(after) },
        ));
    }
}
