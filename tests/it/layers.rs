//! The shape of `src/`: its layers, no import circles, and what may not depend on what.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::Regex;

use crate::support::*;

/// A module's path from the crate's root, such as `["vault", "plan", "pair"]`.
type Module = Vec<String>;

struct Source {
    /// Without comments and without its `mod tests`.
    code: String,
    is_folder: bool,
}

/// Every module of the product. Files that hold only tests are left out.
fn sources() -> BTreeMap<Module, Source> {
    let root = repo_root().join("src");
    let comment = Regex::new(r"(?m)^\s*//.*$").unwrap();
    let mut sources = BTreeMap::new();
    for path in files_in(&root, "rs") {
        let relative = path.strip_prefix(&root).unwrap().with_extension("");
        let mut module: Module =
            relative.iter().map(|part| part.to_str().unwrap().to_owned()).collect();
        let is_folder = module.pop_if(|last| last == "mod").is_some();
        if module
            .iter()
            .any(|part| ["lib", "main", "fuzz", "testing", "tests"].contains(&part.as_str()))
        {
            continue;
        }
        let text = std::fs::read_to_string(&path).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        sources
            .insert(module, Source { code: comment.replace_all(code, "").into_owned(), is_folder });
    }
    sources
}

/// Each path in `code` that starts with `crate` or `super`, from the crate's root. A list in braces
/// gives one path for each item. A macro's `$crate` is left out: that is its caller's import.
fn paths_in(code: &str, own: &Module) -> Vec<Vec<String>> {
    static PATH: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"[^$\w]((?:crate|super)(?:::\w+)*)(?:::\{([^}]*)\})?").unwrap()
    });
    let mut paths = Vec::new();
    for found in PATH.captures_iter(code).filter(|found| found[0].contains("::")) {
        for item in found
            .get(2)
            .map_or("self", |list| list.as_str())
            .split(',')
            .filter_map(|item| item.split_whitespace().next())
        {
            assert!(!item.contains('{'), "{}: nested braces in an import", own.join("/"));
            let mut path = own.clone();
            for segment in found[1].split("::").chain(item.split("::")) {
                match segment {
                    "crate" => path.clear(),
                    "super" => _ = path.pop(),
                    "self" => {}
                    name => path.push(name.to_owned()),
                }
            }
            paths.push(path);
        }
    }
    paths
}

/// Each file with each other module that it names.
fn imports(sources: &BTreeMap<Module, Source>) -> BTreeSet<(Module, Module)> {
    let mut imports = BTreeSet::new();
    for (own, source) in sources {
        for mut path in paths_in(&source.code, own) {
            while !path.is_empty() && !sources.contains_key(&path) {
                path.pop();
            }
            if path != *own {
                imports.insert((own.clone(), path));
            }
        }
    }
    imports
}

/// The modules that are left after removing, again and again, each that imports nothing or that
/// nothing imports. Only circles survive that.
fn circles(imports: &BTreeSet<(Module, Module)>) -> Vec<String> {
    // An import counts between the two siblings, files or folders, at which the paths part.
    let mut edges: BTreeSet<(&[String], &[String])> = imports
        .iter()
        .filter_map(|(from, to)| {
            let shared = from.iter().zip(to).take_while(|(a, b)| a == b).count();
            Some((from.get(..=shared)?, to.get(..=shared)?))
        })
        .collect();
    loop {
        let (importing, imported): (BTreeSet<_>, BTreeSet<_>) = edges.iter().copied().unzip();
        let before = edges.len();
        edges.retain(|(from, to)| imported.contains(from) && importing.contains(to));
        if edges.len() == before {
            return edges
                .iter()
                .map(|(from, to)| format!("{} -> {}", from.join("/"), to.join("/")))
                .collect();
        }
    }
}

#[test]
fn no_files_or_folders_import_each_other() {
    assert_eq!(circles(&imports(&sources())), [""; 0]);
}

#[test]
fn a_circle_between_folders_is_found_although_no_two_files_form_one() {
    let module = |path: &str| -> Module { path.split('/').map(str::to_owned).collect() };
    let file = |code: &str| Source { code: code.into(), is_folder: false };
    let sources = BTreeMap::from([
        (module("a/one"), file("use crate::b::three::{self, Item};")),
        (module("a/two"), file("")),
        (module("b/three"), file("use super::four::Other;")),
        (module("b/four"), file("fn f() { crate::a::two::g() }")),
    ]);
    assert_eq!(circles(&imports(&sources)), ["a -> b", "b -> a"]);
}

/// Otherwise a circle could run through a `mod.rs` unseen.
#[test]
fn a_folders_own_file_only_lists_its_parts_and_they_do_not_import_it() {
    let sources = sources();
    let declaration =
        Regex::new(r"(#\[cfg\(test\)\]\s*)?(pub(\(crate\))? )?(mod|use) [^;]+;").unwrap();
    for (module, source) in sources.iter().filter(|(_, source)| source.is_folder) {
        assert_eq!(
            declaration.replace_all(&source.code, "").trim(),
            "",
            "{}/mod.rs has code",
            module.join("/")
        );
    }
    let upwards: Vec<String> = imports(&sources)
        .into_iter()
        .filter(|(from, to)| from.starts_with(to))
        .map(|(from, to)| format!("{} -> {}/mod.rs", from.join("/"), to.join("/")))
        .collect();
    assert_eq!(upwards, [""; 0]);
}

#[test]
fn modules_use_only_their_own_layer_and_those_below() {
    let page = std::fs::read_to_string(repo_root().join("docs/architecture.md")).unwrap();
    let table = page.split_once("| Layer | Modules |").unwrap().1.lines().skip(2);
    let rows: Vec<&str> = table
        .take_while(|line| line.starts_with('|'))
        .map(|row| row.split('|').nth(2).unwrap())
        .collect();
    let layer = |module: &Module| {
        rows.iter()
            .position(|row| row.contains(&format!("`{}`", module[0])))
            .unwrap_or_else(|| panic!("docs/architecture.md gives `{}` no layer", module[0]))
    };
    for (from, to) in imports(&sources()) {
        assert!(layer(&to) >= layer(&from), "{} uses {}", from.join("/"), to.join("/"));
    }
}

#[test]
fn the_modules_that_decide_wait_for_nothing_outside() {
    let outside = Regex::new(r"\basync\b|\bstd::(fs|env|process)\b|\bnow\(\)").unwrap();
    let is_pure = |module: &Module| {
        ["approval", "model", "vault/paths", "vault/plan", "vault/access", "engine/plan/schedule"]
            .iter()
            .any(|pure| module.join("/").starts_with(pure))
    };
    for (module, source) in sources().iter().filter(|(module, _)| is_pure(module)) {
        assert!(!outside.is_match(&source.code), "{} is not pure", module.join("/"));
    }
}

/// A new field of a manifest must not change the state's format by itself.
#[test]
fn no_input_type_can_be_stored() {
    for (module, source) in sources().iter().filter(|(module, _)| module[0] == "input") {
        assert!(
            !source.code.contains("Serialize"),
            "{} has a type that can be serialized",
            module.join("/")
        );
    }
}
