//! Decides whether a real plan merely fills in the unknowns of an outline: a plan that was made while
//! some of its inputs were unknown.

use std::collections::HashMap;

use serde_json::Value;

use super::items::{Diff, Item};
use super::tree::{NULL, Tree, field_name};
use super::volatile::Volatile;
use crate::model::diff::ResourceAction::{
    self, Forget, Import, Move, Outputs, Read, Replace, Update,
};

/// What `real` does beyond `outline`, in words. Empty if it only fills in the unknowns.
pub fn beyond(outline: &Diff, real: &Diff) -> Vec<String> {
    // A resource that is forgotten and made anew has two items, and an action can have many causes.
    let key = |item: &Item| {
        let manner = &item.manner;
        (
            item.address.clone(),
            manner.deposed.clone(),
            manner.invoked_by.clone(),
            item.action == Some(Forget),
        )
    };
    let mut outlined: HashMap<_, Vec<&Item>> = HashMap::new();
    for item in outline.items.iter().rev() {
        outlined.entry(key(item)).or_default().push(item);
    }
    let mut found = Vec::new();
    for item in &real.items {
        match outlined.get_mut(&key(item)).and_then(Vec::pop) {
            Some(shown) => found.extend(beyond_item(shown, item)),
            None if item.action.is_some() => found.push(format!("{} is new", item.address)),
            None => {}
        }
    }
    found
}

fn beyond_item(outline: &Item, real: &Item) -> Vec<String> {
    let address = &real.address;
    if !is_within(outline.action, real.action) {
        let word = real.action.and_then(ResourceAction::word).unwrap_or("change");
        return vec![format!("{address} has a stronger action, {word}")];
    }
    let mut manner = real.manner.clone();
    if real.action != Some(Replace) {
        manner.creates_first = outline.manner.creates_first;
    }
    if manner != outline.manner {
        return vec![format!("{address} is moved, imported or replaced in another way")];
    }
    // What is left alone, as by `ignore_changes`, may have any value.
    if outline.action.is_none() || (outline.action == Some(Read) && real.action.is_none()) {
        return Vec::new();
    }
    let comparison = Comparison {
        volatile: &outline.volatile,
        is_spared: outline.action == Some(Replace) && real.action != Some(Replace),
    };
    let sides =
        Sides { outline: [&outline.before, &outline.after], real: [&real.before, &real.after] };
    let names = comparison.differences("", sides);
    names.into_iter().map(|name| format!("{} differs", field_name(real.owner(), &name))).collect()
}

/// Whether `real` is `outline` or a weaker action. An unknown value counts as changed, so the real plan
/// may do less.
fn is_within(outline: Option<ResourceAction>, real: Option<ResourceAction>) -> bool {
    match (outline, real) {
        (Some(Replace), Some(Update | Move | Import)) | (Some(Update), Some(Move | Import)) => true,
        (Some(Replace | Update | Read | Outputs), None) => true,
        _ => outline == real,
    }
}

/// One attribute before and after, in both plans.
#[derive(Clone, Copy)]
struct Sides<'t> {
    outline: [&'t Tree; 2],
    real: [&'t Tree; 2],
}

struct Comparison<'a> {
    volatile: &'a Volatile,
    /// The outline replaces the resource, and the real plan keeps it, with its other attributes.
    is_spared: bool,
}

impl Comparison<'_> {
    /// The names of the parts in which the real plan is not the outline filled in.
    fn differences(&self, name: &str, sides: Sides<'_>) -> Vec<String> {
        let [shown_before, shown] = sides.outline.map(Tree::unmarked);
        let [before, after] = sides.real.map(Tree::unmarked);
        if *shown == Tree::Unknown || self.volatile.covers(name) {
            return Vec::new();
        }
        let is_map = |tree: &Tree| matches!(tree, Tree::Map(_));
        let is_removed = shown.is_null() && after.is_null() && is_map(before);
        if (is_map(shown) && is_map(after)) || is_removed {
            let of_key = |key| {
                let outline = sides.outline.map(|tree| tree.get(key));
                let real = sides.real.map(|tree| tree.get(key));
                self.differences(&field_name(name, key), Sides { outline, real })
            };
            let keys = Tree::keys_of(&[shown_before, shown, before, after]);
            return keys.into_iter().flat_map(of_key).collect();
        }
        let is_untouched = is_same(before, after);
        let is_fine = if fills(shown, after) {
            // A change from another value than the one that was shown is another change.
            is_untouched || is_same(shown_before, before)
        } else {
            is_untouched && (is_same(shown_before, shown) || (self.is_spared && *shown == NULL))
        };
        if is_fine { Vec::new() } else { vec![name.to_owned()] }
    }
}

/// Whether both are known and equal, whatever is marked as sensitive in them.
fn is_same(a: &Tree, b: &Tree) -> bool {
    !a.has_unknown() && !b.has_unknown() && a.to_value(&Value::Null) == b.to_value(&Value::Null)
}

/// Whether `real` has every value that is known in `shown`.
fn fills(shown: &Tree, real: &Tree) -> bool {
    match (shown.unmarked(), real.unmarked()) {
        (Tree::Unknown, _) => true,
        (Tree::Map(_), Tree::Map(_)) => Tree::keys_of(&[shown, real])
            .into_iter()
            .all(|key| fills(shown.get(key), real.get(key))),
        (Tree::List(shown), Tree::List(real)) => {
            shown.len() == real.len()
                && (shown.iter().zip(real).all(|(shown, real)| fills(shown, real))
                    || fills_as_set(shown, real))
        }
        (shown, real) => shown == real,
    }
}

/// The items of a set are sorted by value, so one moves when it becomes known. The known items keep
/// their order.
fn fills_as_set(shown: &[Tree], real: &[Tree]) -> bool {
    let (mut open, known): (Vec<&Tree>, Vec<&Tree>) =
        shown.iter().partition(|item| item.has_unknown());
    // An item that is wholly unknown fits anything, so it is the last choice.
    open.sort_by_key(|item| *item.unmarked() == Tree::Unknown);
    let mut known = known.into_iter().peekable();
    real.iter().all(|item| {
        known.next_if(|shown| fills(shown, item)).is_some()
            || open.iter().position(|shown| fills(shown, item)).map(|at| open.remove(at)).is_some()
    })
}
