//! Finds the smallest parts in which two values differ.

use std::collections::BTreeSet;

use serde_json::Value;
use similar::{Algorithm, DiffOp, capture_diff_slices};

use super::embedded;
use super::tree::{NULL, Tree, field_name};

/// The keys that say which object an item of a list is, the most telling first.
const IDENTITY_KEYS: [&str; 6] = ["Sid", "sid", "name", "Name", "key", "id"];
/// With more candidate pairs than this, the items of two lists are not compared for likeness.
const MOST_PAIRS: usize = 40_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Edit {
    /// The path of the part, such as `policy.Statement[0].Action[2]`.
    pub name: String,
    /// Null for a part that is added.
    pub before: Tree,
    /// Null for a part that is removed.
    pub after: Tree,
    pub remark: Option<Remark>,
    /// For each edited item that the part is in, and that has also changed places with others: its old name.
    pub moved_from: Vec<String>,
}

impl Edit {
    pub fn new(name: &str, before: &Tree, after: &Tree, remark: Option<Remark>) -> Self {
        Self {
            name: name.to_owned(),
            before: before.clone(),
            after: after.clone(),
            remark,
            moved_from: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Remark {
    /// The part is in an object of a list, which these unchanged fields identify.
    Within(Vec<(String, Value)>),
    BecomesSensitive,
    NoLongerSensitive,
    /// An output has the same value, and is marked in another way.
    OnlySensitivity,
    /// Two documents have the same structure and values.
    OnlyFormatting,
    /// A key or an item whose value is null is added.
    NullAdded,
    NullRemoved,
}

/// The parts that differ between `before` and `after`, whose name is `name`.
pub fn between(name: &str, before: &Tree, after: &Tree) -> Vec<Edit> {
    if before == after || (before.is_null() && after.is_null()) {
        return Vec::new();
    }
    let whole = |remark| vec![Edit::new(name, before, after, remark)];
    let parts = match (before, after) {
        (Tree::Secret(_), _) | (_, Tree::Secret(_)) => {
            let is_same = !after.has_unknown()
                && before.to_value(&Value::Null) == after.to_value(&Value::Null);
            return whole(is_same.then_some(match after {
                Tree::Secret(_) => Remark::BecomesSensitive,
                _ => Remark::NoLongerSensitive,
            }));
        }
        (Tree::Map(_), Tree::Map(_)) => return of_maps(name, before, after),
        (Tree::List(old), Tree::List(new)) => return of_lists(name, old, new),
        (Tree::Scalar(Value::String(old)), Tree::Scalar(Value::String(new))) => {
            let Some((old_tree, new_tree)) = embedded::documents(old, new) else {
                return whole(None);
            };
            if old_tree == new_tree {
                return whole(Some(Remark::OnlyFormatting));
            }
            between(name, &old_tree, &new_tree)
        }
        (Tree::Scalar(Value::Null), new) => {
            of_one_side(name, new, |own, new| between(own, &NULL, new))
        }
        (old, Tree::Scalar(Value::Null)) => {
            of_one_side(name, old, |own, old| between(own, old, &NULL))
        }
        _ => Vec::new(),
    };
    if parts.is_empty() { whole(None) } else { parts }
}

fn of_maps(name: &str, before: &Tree, after: &Tree) -> Vec<Edit> {
    let (old_keys, new_keys) = (Tree::keys_of(&[before]), Tree::keys_of(&[after]));
    let of_key = |key: &&str| {
        let name = field_name(name, key);
        match (old_keys.contains(key), new_keys.contains(key)) {
            (true, true) => between(&name, before.get(key), after.get(key)),
            (true, false) => removal(&name, before.get(key)),
            (false, _) => addition(&name, after.get(key)),
        }
    };
    old_keys.union(&new_keys).flat_map(of_key).collect()
}

fn addition(name: &str, tree: &Tree) -> Vec<Edit> {
    if tree.is_null() { of_null(name, Remark::NullAdded) } else { between(name, &NULL, tree) }
}

fn removal(name: &str, tree: &Tree) -> Vec<Edit> {
    if tree.is_null() { of_null(name, Remark::NullRemoved) } else { between(name, tree, &NULL) }
}

fn of_null(name: &str, remark: Remark) -> Vec<Edit> {
    vec![Edit::new(name, &NULL, &NULL, Some(remark))]
}

/// The parts of a value that is added or removed as a whole. Empty if it is best shown in one piece.
fn of_one_side(name: &str, tree: &Tree, edits: impl Fn(&str, &Tree) -> Vec<Edit>) -> Vec<Edit> {
    match tree {
        Tree::Map(fields) => {
            fields.iter().flat_map(|(key, field)| edits(&field_name(name, key), field)).collect()
        }
        Tree::List(items) if !items.iter().all(|item| matches!(item, Tree::Scalar(_))) => {
            let item = |(at, item)| edits(&format!("{name}[{at}]"), item);
            items.iter().enumerate().flat_map(item).collect()
        }
        Tree::Scalar(Value::String(text)) => {
            embedded::json(text).map(|document| edits(name, &document)).unwrap_or_default()
        }
        _ => Vec::new(),
    }
}

/// Items that both lists have are no change, wherever an addition has moved them. That serves sets
/// too, whose items OpenTofu sorts.
fn of_lists(name: &str, old: &[Tree], new: &[Tree]) -> Vec<Edit> {
    let (mut removed, mut added, mut kept) = (BTreeSet::new(), Vec::new(), Vec::new());
    for operation in capture_diff_slices(Algorithm::Myers, old, new) {
        if matches!(operation, DiffOp::Equal { .. }) {
            kept.push((operation.old_range().start, operation.new_range().start));
        } else {
            removed.extend(operation.old_range());
            added.extend(operation.new_range());
        }
    }
    let is_single = old.len() == 1 && new.len() == 1;
    let is_affordable = removed.len() * added.len() <= MOST_PAIRS;
    let item = |at: usize| format!("{name}[{at}]");
    let mut edits = Vec::new();
    for at in added {
        let candidates = removed.iter().filter(|_| is_affordable).rev();
        let scored = candidates.filter_map(|from| Some((likeness(&old[*from], &new[at])?, *from)));
        let best = scored.max_by_key(|(score, _)| *score).map(|(_, from)| from);
        let Some(from) = best.or(is_single.then_some(0)) else {
            edits.extend(addition(&item(at), &new[at]));
            continue;
        };
        removed.remove(&from);
        let mut own = between(&item(at), &old[from], &new[at]);
        if let Some(first) = own.first_mut().filter(|_| !is_single) {
            first.remark = first.remark.take().or_else(|| identity(&old[from], &new[at]));
            if kept.iter().any(|(was, is)| (*was < from) != (*is < at)) {
                first.moved_from.push(item(from));
            }
        }
        kept.push((from, at));
        edits.extend(own);
    }
    removed.into_iter().flat_map(|at| removal(&item(at), &old[at])).chain(edits).collect()
}

/// How alike two items are, if `new` is an edit of `old`. An item that has only moved is no edit: it is
/// shown as removed and added, since its position may matter.
fn likeness(old: &Tree, new: &Tree) -> Option<usize> {
    let (Tree::Map(_), Tree::Map(_)) = (old, new) else {
        return (old != new && old.unmarked() == new.unmarked()).then_some(0);
    };
    if old == new {
        return None;
    }
    let is_set =
        |tree: &Tree| matches!(tree, Tree::Scalar(value) if !value.is_null() && value != "");
    if let Some(key) = IDENTITY_KEYS.iter().find(|key| is_set(old.get(key)) && is_set(new.get(key)))
    {
        return (old.get(key) == new.get(key)).then_some(usize::MAX);
    }
    let mut keys = Tree::keys_of(&[old, new]);
    keys.retain(|key| !(is_blank(old.get(key)) && is_blank(new.get(key))));
    let same = keys.iter().filter(|key| old.get(key) == new.get(key)).count();
    (same * 2 > keys.len()).then_some(same)
}

/// Whether `tree` is what providers put in an attribute that is not set.
fn is_blank(tree: &Tree) -> bool {
    match tree {
        Tree::Scalar(value) => value.is_null() || value == "" || *value == false,
        Tree::List(items) => items.is_empty(),
        Tree::Map(fields) => fields.is_empty(),
        Tree::Unknown | Tree::Secret(_) => false,
    }
}

/// The fields that tell a reader which item `new` is: its name, or else its other unchanged scalars.
fn identity(old: &Tree, new: &Tree) -> Option<Remark> {
    let unchanged = |key: &str| match new.get(key) {
        own @ Tree::Scalar(value) if own == old.get(key) && !is_blank(own) => {
            Some((key.to_owned(), value.clone()))
        }
        _ => None,
    };
    let fields = match IDENTITY_KEYS.into_iter().find_map(unchanged) {
        Some(name) => vec![name],
        None => Tree::keys_of(&[new]).into_iter().filter_map(unchanged).collect(),
    };
    (!fields.is_empty()).then_some(Remark::Within(fields))
}
