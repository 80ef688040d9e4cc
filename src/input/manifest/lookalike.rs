//! Finds what looks like a manifest in a file that was not loaded or is all commented out, or in
//! a document that was skipped. It is far more lenient than the loader, because a match only makes a
//! deletion wait for approval.

use std::path::Path;

use crate::base::{files, limits};
use crate::input::yaml::{self, Node, ParseBudget, Yaml};
use crate::model::address::clean_path;

pub enum Lookalike {
    Resource { path: String, name: Option<String> },
    Workspace { name: String },
    Use { name: String },
}

/// The lookalikes in the file at `path`, at any depth. The file is parsed only if `is_wanted` picks a
/// word or a value in it, as a path or a name that the caller looks for.
pub fn in_file(path: &Path, is_wanted: impl Fn(&str) -> bool) -> Vec<Lookalike> {
    let is_small = std::fs::metadata(path).is_ok_and(|file| file.len() <= limits::FILE_BYTES);
    let text =
        if is_small { files::read_text(path, "").unwrap_or_default() } else { String::new() };
    let text = uncommented(&text).unwrap_or(text);
    let has_word = words(&text).any(is_wanted);
    let mut found = Vec::new();
    if has_word {
        for document in yaml::parse_file(&text, "", &mut ParseBudget::default()).documents {
            collect(&document, &mut found);
        }
    }
    found
}

/// The keys and the document separators in `text`, if all of it is commented out. Other lines are
/// dropped, because a remark between them is no YAML.
fn uncommented(text: &str) -> Option<String> {
    let mut kept = Vec::new();
    for line in text.lines() {
        let rest = line.trim_start_matches(['#', ' ', '\t']);
        let marks = &line[..line.len() - rest.len()];
        if rest.trim_end() == "---" {
            kept.push("---".into());
        } else if !marks.contains('#') && !rest.is_empty() {
            return None;
        } else if rest.contains(':') {
            // The marks become indentation, which keeps the keys aligned.
            kept.push(" ".repeat(marks.len()) + rest);
        }
    }
    Some(kept.join("\n"))
}

/// Whatever in `text` may be a path or a name: its words, and the values of its lines.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| c.is_whitespace() || "\"',{}[]".contains(c));
    let values = text.lines().filter_map(|line| Some(line.split_once(": ")?.1));
    words.chain(values).map(|word| word.trim_matches([' ', '/', '"', '\'']))
}

fn collect(node: &Node, found: &mut Vec<Lookalike>) {
    let text = |node: &Node, key| node.get(key).and_then(Node::text).map(str::to_owned);
    let has_request = node.get("data").or(node.get("method")).is_some();
    if let Some(path) = text(node, "path").filter(|_| has_request) {
        found.push(Lookalike::Resource {
            path: clean_path(&path).unwrap_or(path),
            name: text(node, "name"),
        });
    } else if node.get("spec").and_then(|spec| spec.get("module")).is_some() {
        let name = node.get("metadata").and_then(|metadata| text(metadata, "name"));
        found.extend(name.map(|name| Lookalike::Workspace { name }));
    } else if node.get("spec").and_then(|spec| spec.get("component")).is_some() {
        let name = node.get("metadata").and_then(|metadata| text(metadata, "name"));
        found.extend(name.map(|name| Lookalike::Use { name }));
    } else if let Yaml::List(items) = &node.value {
        for item in items {
            collect(item, found);
        }
    } else {
        for (_, value) in node.entries() {
            collect(value, found);
        }
    }
}
