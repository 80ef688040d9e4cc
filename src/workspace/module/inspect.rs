//! Reads what a module declares, without starting `tofu`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde_json::Value;

use super::package::Package;
use crate::base::error::{Error, Problem, Result, suggest};
use crate::base::files;
use crate::input::manifest::Workspace;

#[derive(Default)]
pub struct Declarations {
    /// Each variable, and whether its type is a collection.
    pub variables: BTreeMap<String, bool>,
    pub outputs: BTreeSet<String>,
    /// `provider` blocks, as name and alias.
    pub provider_blocks: BTreeSet<(String, Option<String>)>,
    /// The local names of the providers that the module requires, configures or has resources of.
    providers: BTreeSet<String>,
    /// The `source` of each `module` block that names a local folder.
    pub local_calls: BTreeSet<String>,
    /// Paths outside the folder that the module's code mentions, as in
    /// `file("${path.module}/../policy.json")`.
    pub outside_paths: BTreeSet<String>,
    has_remote_calls: bool,
    has_encryption: bool,
    has_configuration: bool,
    /// Whether a file failed to parse. Checks that need all declarations are then skipped, because
    /// OpenTofu gives the better error message.
    is_partial: bool,
}

/// A top-level block, in HCL or JSON syntax.
struct Block {
    kind: String,
    label: String,
    /// The block's attributes as text, and the names of its nested blocks.
    fields: BTreeMap<String, String>,
    required_providers: Vec<String>,
}

impl Declarations {
    /// The root module's declarations, with the providers of the modules that it calls.
    pub fn of(package: &Package) -> Self {
        let mut root = Self::in_folder(package, &package.root);
        let called = |folder: &str, calls: &BTreeSet<String>| {
            calls
                .iter()
                .filter_map(|call| files::normalize(&Path::new(folder).join(call)))
                .collect::<Vec<_>>()
        };
        let mut todo = called(&package.root, &root.local_calls);
        let mut seen = BTreeSet::new();
        while let Some(folder) = todo.pop() {
            if seen.insert(folder.clone()) {
                let child = Self::in_folder(package, &folder);
                todo.extend(called(&folder, &child.local_calls));
                root.providers.extend(child.providers);
                root.has_remote_calls |= child.has_remote_calls;
            }
        }
        root
    }

    pub fn in_folder(package: &Package, folder: &str) -> Self {
        let mut found = Self::default();
        for (name, bytes) in package.files_in(folder).filter(|(name, _)| !name.starts_with('.')) {
            let text = String::from_utf8_lossy(bytes);
            let text = text.trim_start_matches('\u{feff}');
            let blocks = match name.rsplit('.').take(2).collect::<Vec<_>>()[..] {
                ["tf" | "tofu", _] => native_blocks(text),
                ["json", "tf" | "tofu"] => json_blocks(text),
                _ => continue,
            };
            found.has_configuration = true;
            found.outside_paths.extend(outside_paths(text));
            found.is_partial |= blocks.is_none();
            for block in blocks.into_iter().flatten() {
                found.add(block);
            }
            if found.is_partial {
                // Find the called modules by text search, so that they are still packed and `tofu`
                // reports the syntax error instead of a missing folder.
                let sources = text
                    .lines()
                    .filter(|line| line.trim_start().starts_with("source"))
                    .filter_map(|line| line.split('"').nth(1));
                found
                    .local_calls
                    .extend(sources.filter(|source| is_local(source)).map(str::to_owned));
            }
        }
        found
    }

    fn add(&mut self, block: Block) {
        let Block { kind, label, mut fields, required_providers } = block;
        match kind.as_str() {
            "variable" => {
                let is_collection = fields.get("type").is_some_and(|kind| {
                    ["list", "set", "map", "object", "tuple"]
                        .iter()
                        .any(|name| kind.starts_with(name))
                });
                *self.variables.entry(label).or_default() |= is_collection;
            }
            "output" => {
                self.outputs.insert(label);
            }
            "provider" => {
                self.providers.insert(label.clone());
                self.provider_blocks.insert((label, fields.remove("alias")));
            }
            "resource" | "data" | "ephemeral" => {
                self.providers.insert(label.split('_').next().unwrap_or_default().to_owned());
            }
            "module" => match fields.remove("source") {
                Some(source) if is_local(&source) => {
                    self.local_calls.insert(source);
                }
                _ => self.has_remote_calls = true,
            },
            "terraform" => {
                self.has_encryption |= fields.contains_key("encryption");
                self.providers.extend(required_providers);
            }
            _ => {}
        }
    }

    /// False only if the module certainly does not use `provider`. Generating a block for an unused
    /// provider would make `tofu init` look for a provider that may not exist.
    pub fn may_use(&self, provider: &str) -> bool {
        self.is_partial || self.has_remote_calls || self.providers.contains(provider)
    }

    /// Fails if the module has no `.tf` files, has an `encryption` block, or lacks a variable that
    /// `workspace` sets.
    pub fn check(&self, workspace: &Workspace) -> Result<()> {
        let module = &workspace.spec.module;
        let mut problems = Vec::new();
        let mut report =
            |place, message, next_step: &str| problems.push(Problem::at(place, message, next_step));
        if !self.has_configuration {
            report(
                &workspace.module_place,
                format!("{module} has no `.tf` files"),
                "check the path; for a package, name the module's folder with `//folder`",
            );
        } else if !self.is_partial {
            for name in workspace
                .spec
                .vars
                .keys()
                .chain(workspace.spec.vars_from.keys())
                .filter(|name| !self.variables.contains_key(*name))
            {
                let next_step = suggest(
                    name,
                    self.variables.keys().map(String::as_str),
                    "remove it, set `varName`, or declare it in the module",
                );
                report(
                    workspace.place_of_variable(name),
                    format!("{module} declares no variable `{name}`"),
                    &next_step,
                );
            }
        }
        if self.has_encryption {
            report(
                &workspace.module_place,
                format!("{module} has an `encryption` block, so its outputs could not be read"),
                "remove the block: Countersign encrypts the state itself",
            );
        }
        Error::check(problems)
    }
}

/// The paths in `text` that start with `../`, found by text search.
fn outside_paths(text: &str) -> impl Iterator<Item = String> {
    let starts = ["\"../", "${path.module}/../", "${path.root}/../"]
        .into_iter()
        .flat_map(|mark| text.match_indices(mark).map(|(at, mark)| at + mark.len() - 3));
    starts.filter_map(|start| {
        let literal = text[start..].split(['"', '\n']).next()?;
        // If the path continues with an expression, take the folder before the expression.
        Some(
            literal
                .split_once("${")
                .map_or(Some(literal), |(known, _)| Some(known.rsplit_once('/')?.0))?
                .to_owned(),
        )
    })
}

fn is_local(source: &str) -> bool {
    source.starts_with("./") || source.starts_with("../")
}

fn native_blocks(text: &str) -> Option<Vec<Block>> {
    let as_text = |expression: &hcl::Expression| match expression {
        hcl::Expression::String(text) => text.clone(),
        other => hcl::format::to_string(other).unwrap_or_default(),
    };
    let block = |block: &hcl::Block| {
        let attributes = block
            .body
            .attributes()
            .map(|attribute| (attribute.key().to_owned(), as_text(attribute.expr())));
        let nested =
            block.body.blocks().map(|inner| (inner.identifier().to_owned(), String::new()));
        let required = block
            .body
            .blocks()
            .filter(|inner| inner.identifier() == "required_providers")
            .flat_map(|inner| inner.body.attributes());
        Block {
            kind: block.identifier().to_owned(),
            label: block
                .labels()
                .first()
                .map(|label| label.as_str().to_owned())
                .unwrap_or_default(),
            fields: attributes.chain(nested).collect(),
            required_providers: required.map(|attribute| attribute.key().to_owned()).collect(),
        }
    };
    Some(hcl::parse(text).ok()?.blocks().map(block).collect())
}

/// In the JSON syntax, any object may be a list of objects instead.
fn objects(value: &Value) -> Vec<&serde_json::Map<String, Value>> {
    value.as_array().map_or_else(
        || value.as_object().into_iter().collect(),
        |items| items.iter().filter_map(Value::as_object).collect(),
    )
}

fn json_blocks(text: &str) -> Option<Vec<Block>> {
    let document: Value = serde_json::from_str(text).ok()?;
    let mut blocks = Vec::new();
    for (kind, value) in objects(&document).into_iter().flatten() {
        let labelled: Vec<(&str, &Value)> = match kind.as_str() {
            "terraform" => vec![("", value)],
            _ => objects(value)
                .into_iter()
                .flatten()
                .map(|(label, body)| (label.as_str(), body))
                .filter(|(label, _)| *label != "//")
                .collect(),
        };
        for (label, bodies) in labelled {
            blocks.extend(objects(bodies).into_iter().map(|body| {
                Block {
                    kind: kind.clone(),
                    label: label.to_owned(),
                    fields: body
                        .iter()
                        .map(|(name, field)| {
                            (name.clone(), field.as_str().unwrap_or_default().to_owned())
                        })
                        .collect(),
                    required_providers: body
                        .get("required_providers")
                        .into_iter()
                        .flat_map(objects)
                        .flat_map(|required| required.keys().cloned())
                        .collect(),
                }
            }));
        }
    }
    Some(blocks)
}

/// The provider versions in a lock file, by source.
pub fn locked_versions(lock_file: &str) -> BTreeMap<String, String> {
    let blocks = native_blocks(lock_file).unwrap_or_default().into_iter();
    blocks.filter_map(|mut block| Some((block.label, block.fields.remove("version")?))).collect()
}
