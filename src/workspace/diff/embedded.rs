//! Reads the JSON and YAML documents inside strings, such as IAM policies and Helm values, so that
//! they are compared by structure.

use std::collections::{BTreeMap, BTreeSet};

use super::tree::Tree;
use crate::input::yaml::{Node, ParseBudget, Yaml, parse_file};

/// The structure of `text`, if that is a JSON object or array.
pub fn json(text: &str) -> Option<Tree> {
    serde_json::from_str::<serde::de::IgnoredAny>(text).ok()?;
    // The YAML parser reads JSON too, and refuses a duplicate key, which would hide a value.
    yaml(text)
}

/// The structures of two versions of a document. `None` if comparing them could hide a change, as it
/// would in a YAML comment.
pub fn documents(before: &str, after: &str) -> Option<(Tree, Tree)> {
    if let Some(both) = json(before).zip(json(after)) {
        return Some(both);
    }
    let comments = |text| str::lines(text).filter(|line| line.contains('#'));
    let is_multiline = before.contains('\n') && after.contains('\n');
    if !is_multiline || !comments(before).eq(comments(after)) || is_requoted(before, after) {
        return None;
    }
    yaml(before).zip(yaml(after))
}

/// Whether a line differs only in its quotes. Other parsers read `off` and `"off"` differently.
fn is_requoted(before: &str, after: &str) -> bool {
    let bare = |line: &str| line.trim().replace(['"', '\''], "");
    let (old, new) = (
        BTreeSet::from_iter(before.lines().map(str::trim)),
        BTreeSet::from_iter(after.lines().map(str::trim)),
    );
    let removed = BTreeSet::from_iter(old.difference(&new).map(|line| bare(line)));
    new.difference(&old).any(|line| removed.contains(&bare(line)))
}

/// Several documents are read as a list.
pub fn yaml(text: &str) -> Option<Tree> {
    let file = parse_file(text, "", &mut ParseBudget::default());
    let is_collection = |node: &Node| matches!(node.value, Yaml::Map(_) | Yaml::List(_));
    if !file.broken.is_empty() || !file.documents.iter().all(is_collection) {
        return None;
    }
    match &file.documents[..] {
        [] => None,
        [only] => tree(only),
        several => several.iter().map(tree).collect::<Option<_>>().map(Tree::List),
    }
}

/// `None` for a document that a tree cannot hold without loss, such as one with the number `1.10`.
fn tree(node: &Node) -> Option<Tree> {
    Some(match &node.value {
        Yaml::Null => Tree::Scalar(().into()),
        Yaml::Bool(value) => Tree::Scalar((*value).into()),
        Yaml::Number { exact, .. } => Tree::Scalar(exact.clone()?.into()),
        Yaml::Text(text) => Tree::Scalar(text.as_str().into()),
        Yaml::Filled(_) => return None,
        Yaml::List(items) => Tree::List(items.iter().map(tree).collect::<Option<_>>()?),
        Yaml::Map(entries) => {
            let entry = |(key, value): &(Node, Node)| Some((key.text()?.to_owned(), tree(value)?));
            let fields: BTreeMap<_, _> = entries.iter().map(entry).collect::<Option<_>>()?;
            (fields.len() == entries.len()).then_some(Tree::Map(fields))?
        }
    })
}
