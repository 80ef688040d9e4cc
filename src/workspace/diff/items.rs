//! Turns OpenTofu's JSON plan into items: one for each resource, one for each action that Terraform
//! invokes, and one for all outputs.

use serde_json::{Value, json};

use super::edits::{self, Edit, Remark};
use super::guard::Guard;
use super::tree::{NULL, Tree};
use super::volatile::{self, Volatile};
use crate::base::error::{Error, Result, suggest};
use crate::model::diff::ResourceAction;
use crate::workspace::tofu::json_plan::{Delta, Invocation, PlannedResource, TofuPlan};

/// What `volatile` entries for outputs start with.
const OUTPUT: &str = "output";

/// Providers copy the first attribute into the second, and OpenTofu's marks do not follow.
pub const COPIES: [(&str, &str); 4] = [
    ("input", "output"),
    ("tags", "tags_all"),
    ("labels", "effective_labels"),
    ("labels", "terraform_labels"),
];

#[derive(Clone, Debug)]
pub struct Item {
    pub address: String,
    /// `None` for a resource that stays as it is.
    pub action: Option<ResourceAction>,
    pub manner: Manner,
    /// The attributes that force a replacement.
    pub forcing: Vec<String>,
    pub reason: Option<String>,
    pub before: Tree,
    pub after: Tree,
    pub edits: Vec<Edit>,
    pub volatile: Volatile,
}

/// What else happens to a resource, besides its action.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
pub struct Manner {
    /// The key of an object that an earlier replacement has left over.
    pub deposed: Option<String>,
    pub moved_from: Option<String>,
    pub importing: Option<Value>,
    /// Whether a replacement creates the new object before it destroys the old one.
    pub creates_first: bool,
    /// For an action: what invokes it.
    pub invoked_by: Option<String>,
}

/// The items of a plan, sorted by address, with the outputs last.
#[derive(Clone, Debug, Default)]
pub struct Diff {
    pub items: Vec<Item>,
}

impl Item {
    fn new(address: &str, action: Option<ResourceAction>, (before, after): (Tree, Tree)) -> Self {
        let edits = match (action, &before, &after) {
            (None | Some(ResourceAction::Forget), ..) => Vec::new(),
            _ => edits::between("", &before, &after),
        };
        Self {
            address: address.to_owned(),
            action,
            manner: Manner::default(),
            forcing: Vec::new(),
            reason: None,
            before,
            after,
            // A resource whose attributes are all null has no part to show.
            edits: edits.into_iter().filter(|edit| !edit.name.is_empty()).collect(),
            volatile: Volatile::default(),
        }
    }

    /// The address by which `volatile` names the item.
    pub fn owner(&self) -> &str {
        if self.address == "outputs" { OUTPUT } else { &self.address }
    }

    /// Whether the item changes nothing but volatile attributes, and what may be computed from them.
    fn is_only_volatile(&self, action: ResourceAction) -> bool {
        use ResourceAction::{Outputs, Read, Replace, Update};
        let is_excused = |edit: &Edit| {
            self.volatile.covers(&edit.name) || *edit.after.unmarked() == Tree::Unknown
        };
        action == Read
            || (matches!(action, Update | Replace | Outputs)
                && self.manner.moved_from.is_none()
                && self.manner.importing.is_none()
                && self.reason.as_deref() != Some("replace_because_tainted")
                && self.edits.iter().all(is_excused))
    }
}

impl Diff {
    pub fn of(plan: &TofuPlan, volatile: &[String]) -> Self {
        let mut resources = Vec::from_iter(&plan.resource_changes);
        resources.sort_by_key(|planned| (&planned.address, &planned.deposed));
        let mut items = Vec::from_iter(resources.into_iter().flat_map(of_resource));
        items.extend(plan.action_invocations.iter().map(of_invocation));
        items.push(of_outputs(plan));
        // Reading a data source changes nothing, so a plan of reads alone has no changes.
        if items.iter().all(|item| matches!(item.action, None | Some(ResourceAction::Read))) {
            for item in &mut items {
                item.action = None;
            }
        }
        for item in &mut items {
            item.volatile = Volatile::of(volatile, item.owner());
        }
        Self { items }
    }

    /// The items that do something, each with its action.
    pub fn changes(&self) -> impl Iterator<Item = (&Item, ResourceAction)> {
        self.items.iter().filter_map(|item| Some((item, item.action?)))
    }

    /// Whether the plan would be empty, but for the attributes that differ in every plan.
    pub fn is_only_volatile(&self) -> bool {
        let has_volatile =
            |item: &Item| item.edits.iter().any(|edit| item.volatile.covers(&edit.name));
        self.changes().any(|(item, _)| has_volatile(item))
            && self.changes().all(|(item, action)| item.is_only_volatile(action))
    }

    /// The part of the plan that goes into the fingerprint: what is shown, and the values that are
    /// hidden in it. An attribute that does not change is not in it.
    pub fn meaning(&self) -> Value {
        let of_item = |(item, action): (&Item, ResourceAction)| {
            let edits = item.edits.iter().filter(|edit| !item.volatile.covers(&edit.name));
            let edits = edits.map(|edit| {
                json!([edit.name, edit.before.meaning(), edit.after.meaning(), edit.moved_from])
            });
            json!([
                item.address,
                action,
                item.manner,
                item.forcing,
                item.reason,
                Vec::from_iter(edits)
            ])
        };
        self.changes().map(of_item).collect()
    }

    /// Makes `guard` look for every value that OpenTofu marks as sensitive.
    pub fn add_secrets_to(&self, guard: &mut Guard) {
        for item in &self.items {
            guard.add_marked(&item.address, &item.before);
            guard.add_marked(&item.address, &item.after);
        }
    }

    /// Fails if `entry`, one of the Workspace's `volatile`, names no attribute in `plan`, which these
    /// items are of. A resource that is switched off, as by `count = 0`, may have any attribute.
    pub fn check_volatile(&self, entry: &str, plan: &TofuPlan) -> Result<()> {
        let is_in = |item: &Item| {
            volatile::attribute_in(entry, item.owner()).is_some_and(|attribute| {
                [&item.before, &item.after]
                    .into_iter()
                    .any(|tree| volatile::has_attribute(tree, "", attribute))
            })
        };
        let of_any = volatile::without_keys(entry);
        let is_switched_off = plan.has_resource_of(&of_any)
            && self
                .items
                .iter()
                .all(|item| volatile::attribute_in(&of_any, item.owner()).is_none());
        if is_switched_off || self.items.iter().any(is_in) {
            return Ok(());
        }
        let known = Vec::from_iter(self.items.iter().flat_map(|item| {
            let owner = volatile::without_keys(item.owner());
            let keys = Tree::keys_of(&[&item.before, &item.after]).into_iter();
            let names = keys.chain(item.edits.iter().map(|edit| edit.name.as_str()));
            names.map(move |name| format!("{owner}.{name}"))
        }));
        let otherwise = "write a resource's address and an attribute, or remove the entry";
        Err(Error::new(
            format!("`volatile` names `{entry}`, which matches no attribute in the plan"),
            suggest(entry, known.iter().map(String::as_str), otherwise),
        ))
    }
}

fn sides(delta: &Delta) -> (Tree, Tree) {
    (
        Tree::new(&delta.before, &Value::Null, &delta.before_sensitive),
        Tree::new(&delta.after, &delta.after_unknown, &delta.after_sensitive),
    )
}

/// `attributes`, with the marks that OpenTofu has lost in a provider's copies.
fn with_marked_copies(mut attributes: Tree) -> Tree {
    for (original, copy) in COPIES {
        let original = attributes.get(original).clone();
        if let Tree::Map(fields) = &mut attributes
            && let Some(copy) = fields.get_mut(copy)
        {
            copy.mark_like(&original);
        }
    }
    attributes
}

/// One item, or two for a resource that is forgotten and made anew.
fn of_resource(planned: &PlannedResource) -> Vec<Item> {
    let PlannedResource { address, previous_address, deposed, change, action_reason } = planned;
    let (before, after) = sides(change);
    let (before, after) = (with_marked_copies(before), with_marked_copies(after));
    let path = |steps: &Vec<Value>| {
        steps.iter().fold(String::new(), |name, step| match step.as_str() {
            Some(key) => super::tree::field_name(&name, key),
            None => format!("{name}[{step}]"),
        })
    };
    let item = |action, sides| Item {
        manner: Manner {
            deposed: deposed.clone(),
            moved_from: previous_address.clone(),
            importing: change.importing.clone(),
            creates_first: change.actions == ["create", "delete"],
            invoked_by: None,
        },
        forcing: change.replace_paths.iter().map(path).collect(),
        reason: action_reason.clone(),
        ..Item::new(address, action, sides)
    };
    if change.actions == ["forget", "create"] {
        return vec![
            item(Some(ResourceAction::Forget), (before, NULL.clone())),
            item(Some(ResourceAction::Create), (NULL.clone(), after)),
        ];
    }
    // A data source in a `check` block is read again in every apply.
    let is_of_check = action_reason.as_deref() == Some("read_because_check_nested");
    vec![item(if is_of_check { None } else { planned.action() }, (before, after))]
}

fn of_invocation(invocation: &Invocation) -> Item {
    let Invocation { address, config_values, config_unknown, config_sensitive, .. } = invocation;
    let config = Tree::new(config_values, config_unknown, config_sensitive);
    Item {
        manner: Manner { invoked_by: Some(invocation.cause()), ..Manner::default() },
        ..Item::new(address, Some(ResourceAction::Invoke), (NULL.clone(), config))
    }
}

fn of_outputs(plan: &TofuPlan) -> Item {
    let (mut before, mut after, mut edits) = (Vec::new(), Vec::new(), Vec::new());
    for (name, delta) in &plan.output_changes {
        let (old, new) = sides(delta);
        if !delta.is_noop() {
            let own = edits::between(name, &old, &new);
            // The plan marks both sides alike if only the output's sensitivity changes.
            if own.is_empty() {
                let remark = match &delta.actions[..] {
                    [action] if action == "create" => Remark::NullAdded,
                    [action] if action == "delete" => Remark::NullRemoved,
                    _ => Remark::OnlySensitivity,
                };
                edits.push(Edit::new(name, &old, &new, Some(remark)));
            }
            edits.extend(own);
        }
        before.push((name.clone(), old));
        after.push((name.clone(), new));
    }
    let sides = (Tree::Map(before.into_iter().collect()), Tree::Map(after.into_iter().collect()));
    let action = (!edits.is_empty()).then_some(ResourceAction::Outputs);
    Item { action, edits, ..Item::new("outputs", None, sides) }
}
