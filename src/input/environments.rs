//! The config's `environments`: their names, their order, and the layer that each puts on top of the
//! project's settings.

use std::collections::{BTreeSet, HashMap};

use serde_json::json;

use super::shapes::{APPROVAL_MODE, Mention, NAME_RULE, is_plain_name, plain_name};
use super::yaml::{
    Custom, List, Named, Node, Object, Reader, Shape, ShapeExt, Slot, Text, Unchecked, Yaml,
    mapping, section,
};
use crate::base::env::suffix_for;
use crate::base::error::{Place, Problem, suggest};
use crate::model::graph::{Edge, Graph};
use crate::model::settings::ApprovalMode;

/// The sections of the config that an environment can add to.
const LAYERED: [&str; 5] = ["variables", "approval", "secrets", "vault", "tofu"];

/// The lists under `approval` in which an environment's items add to the project's.
const ADDED: [&str; 2] = ["rules", "checks"];

/// Words that end the names of ordinary variables, such as `VAULT_TOKEN`. An environment with such a
/// name would take those variables for its own.
const RESERVED: &str = "actions actor addr attempt branch cacert cert dir env file home id iid jwt key login \
                        manual name namespace number output password path proxy ref repository sha source \
                        state summary timeout token type url version";

mapping! {
    struct Layer {
        /// The environment, or the environments, that must have applied a commit before this one.
        after: Vec<Mention> = ONE_OR_MORE.or_default(),
        /// With `manual`, every change also waits for `/countersign approve PLAN_ID`.
        promotion: ApprovalMode = APPROVAL_MODE.or_default(),
        /// The name that the state is kept under; `NAME-ENVIRONMENT` by default.
        project: Option<String> = plain_name().optional(),
        /// Variables that replace, or add to, the project's.
        _variables as "variables": Option<Node> = Unchecked(Object).optional(),
        /// Approval settings that replace the project's. Its `rules` and `checks` add to the project's.
        _approval as "approval": Option<Node> = Unchecked(Object).optional(),
        /// Settings of the secret store that replace the project's.
        _secrets as "secrets": Option<Node> = Unchecked(Object).optional(),
        /// Vault settings that replace the project's, such as the `address`.
        _vault as "vault": Option<Node> = Unchecked(Object).optional(),
        /// OpenTofu settings that replace the project's.
        _tofu as "tofu": Option<Node> = Unchecked(Object).optional(),
    }
}

const ONE_OR_MORE: Custom<Vec<Mention>> = Custom {
    read: |slot| {
        let name = Text.then(|name, slot| Some(Mention::at(name, slot)));
        match slot.node.value {
            Yaml::List(_) => List(name).read(slot),
            _ => Some(vec![name.read(slot)?]),
        }
    },
    schema: || json!({"type": ["string", "array"], "items": {"type": "string"}}),
};

#[derive(Clone, Debug)]
pub struct Environment {
    pub name: String,
    /// The name that its state is kept under.
    pub project: String,
    /// The names of the environments that it waits for.
    pub after: Vec<String>,
    pub promotion: ApprovalMode,
    place: Place,
}

#[derive(Clone, Debug, Default)]
pub struct Environments {
    /// Each environment comes after those that it waits for.
    pub all: Vec<Environment>,
    /// The config's `name`.
    pub(super) project_name: String,
    /// The index of the environment that the config is for.
    own: Option<usize>,
    /// The variables that the config's own environment has, and the project does not.
    added: Vec<AddedVariable>,
}

#[derive(Clone, Debug)]
struct AddedVariable {
    /// Dotted, as in `database.host`.
    key: String,
    /// The warning for when no manifest reads it.
    if_unread: Problem,
}

impl Environments {
    pub fn own(&self) -> Option<&Environment> {
        self.all.get(self.own?)
    }

    pub(super) fn position(&self) -> Option<usize> {
        self.own
    }

    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.all.iter().map(|environment| environment.name.as_str())
    }

    /// The environments that the config's own one waits for.
    pub fn waited_for(&self) -> impl Iterator<Item = &Environment> {
        self.all
            .iter()
            .filter(|other| self.own().is_some_and(|own| own.after.contains(&other.name)))
    }

    /// The next step after someone has named the environment `unknown`.
    pub fn advice_on(&self, unknown: &str) -> String {
        if self.all.is_empty() {
            return "this project has no environments; declare them in countersign.yaml".into();
        }
        let names = self.names().collect::<Vec<_>>().join(", ");
        suggest(unknown, self.names(), &format!("use one of {names}"))
    }

    /// Warns of each variable of the config's own environment that replaces none of the project's, and
    /// is not among the dotted keys that were `read`. If its name is misspelt, the project's value counts.
    pub fn unread_variables(&self, read: &BTreeSet<String>) -> Vec<Problem> {
        let is_inside =
            |inner: &str, outer: &str| format!("{inner}.").starts_with(&format!("{outer}."));
        let is_read =
            |added: &str| read.iter().any(|key| is_inside(key, added) || is_inside(added, key));
        self.added
            .iter()
            .filter(|added| !is_read(&added.key))
            .map(|added| added.if_unread.clone())
            .collect()
    }

    /// Notes the keys of the environment's variables, `own`, that the `project`'s lack. `prefix` is the
    /// dotted key of both.
    pub(super) fn note_added(&mut self, prefix: &str, project: &Node, own: &Node) {
        for (key, value) in own.entries() {
            let name = key.text().unwrap_or_default();
            let dotted = format!("{prefix}{name}");
            match project.get(name) {
                Some(below) => self.note_added(&format!("{dotted}."), below, value),
                None => {
                    let known = project.entries().iter().filter_map(|(key, _)| key.text());
                    let message = format!(
                        "the variable `{dotted}` replaces none of the project's, and no manifest reads it"
                    );
                    let if_unread = Problem::at(
                        &key.place,
                        message,
                        suggest(name, known, "check its name, or remove it"),
                    );
                    self.added.push(AddedVariable { key: dotted, if_unread });
                }
            }
        }
    }

    /// Makes the environment `name` the config's own, and returns the name of its state.
    pub(super) fn select(&mut self, project: &str, name: &str, reader: &Reader) -> Option<String> {
        project.clone_into(&mut self.project_name);
        let mut owners = HashMap::new();
        for Environment { name, project: state, place, .. } in &mut self.all {
            if state.is_empty() {
                *state = format!("{project}-{name}");
            }
            if !is_plain_name(state) {
                reader.report_at(
                    place,
                    format!("`{state}` is too long for the name of a state"),
                    "set a shorter `project`",
                );
            }
            if let Some(other) = owners.insert(state.clone(), name.clone()) {
                reader.report_at(
                    place,
                    format!("`{other}` and `{name}` would share the state `{state}`, and delete each other's resources"),
                    "give each its own `project`",
                );
            }
        }
        self.own = self.all.iter().position(|environment| environment.name == name);
        Some(self.own()?.project.clone())
    }
}

/// Why `name` cannot be an environment's, as a message and a next step.
pub fn check_name(name: &str) -> Result<(), (String, &'static str)> {
    if !is_plain_name(name) {
        return Err((format!("`{name}` is not a valid name"), NAME_RULE));
    }
    if RESERVED.split(' ').any(|word| word == name) {
        return Err((
            format!(
                "an environment cannot be named `{name}`, because ordinary variables end in `{}`",
                suffix_for(name)
            ),
            "choose another name",
        ));
    }
    Ok(())
}

pub(super) fn shape() -> impl Shape<Value = Environments> {
    Named(section::<Layer>()).then(|layers, slot| Some(in_order(&layers, slot)))
}

fn in_order(layers: &[(Node, Layer)], slot: Slot<'_>) -> Environments {
    let names = || layers.iter().filter_map(|(name, _)| name.text());
    let (mut left, mut edges, mut suffixes) = (Vec::new(), Vec::new(), HashMap::new());
    for (key, Layer { after, promotion, project, .. }) in layers {
        let name = key.text().unwrap_or_default();
        if let Err((message, next_step)) = check_name(name) {
            slot.reader.report(key, message, next_step);
            continue;
        }
        if let Some(other) = suffixes.insert(suffix_for(name), name) {
            let message = format!(
                "the variables of `{other}` and `{name}` would both end in `{}`",
                suffix_for(name)
            );
            slot.reader.report(key, message, "rename one of them");
        }
        for unknown in after.iter().filter(|other| names().all(|name| name != other.name)) {
            slot.reader.report_at(
                &unknown.place,
                format!("the environment `{}` is not declared", unknown.name),
                suggest(&unknown.name, names(), "declare it, or remove it from `after`"),
            );
        }
        edges.extend(after.iter().map(|other| (name, other.name.as_str(), Edge::Declared)));
        left.push(Environment {
            name: name.to_owned(),
            project: project.clone().unwrap_or_default(),
            after: after.iter().map(|other| other.name.clone()).collect(),
            promotion: *promotion,
            place: key.place.clone(),
        });
    }
    for cycle in Graph::new(names(), edges).cycles() {
        slot.field(cycle[0]).field("after").report(
            format!("`after` has a cycle: {} -> {}", cycle.join(" -> "), cycle[0]),
            "remove `after` from the environment that comes first",
        );
    }
    // Where `after` leaves a choice, the order is that of the file.
    let mut all = Vec::new();
    while !left.is_empty() {
        let is_ready =
            |own: &Environment| left.iter().all(|other| !own.after.contains(&other.name));
        all.push(left.remove(left.iter().position(is_ready).unwrap_or(0)));
    }
    Environments { all, ..Environments::default() }
}

/// The config's `document` with an environment's `layer` on top of it.
pub(super) fn merged(document: &Node, layer: &Node) -> Node {
    let mut merged = document.clone();
    let is_section = |(key, value): &&(Node, Node)| {
        key.text().is_some_and(|key| LAYERED.contains(&key)) && !value.is_null()
    };
    let mut layer = layer.clone();
    for list in ADDED {
        put_before(&mut layer, document, &["approval", list]);
    }
    merge(&mut merged, layer.entries().iter().filter(is_section));
    merged
}

/// Puts the items of the project's list at the keys `path` before those that the `layer` has there.
fn put_before(layer: &mut Node, project: &Node, path: &[&str]) {
    match (&mut layer.value, path) {
        (Yaml::Map(entries), [key, rest @ ..]) => {
            let own = entries.iter_mut().find(|(own, _)| own.text() == Some(key));
            if let Some(((_, own), below)) = own.zip(project.get(key)) {
                put_before(own, below, rest);
            }
        }
        (Yaml::List(items), []) if matches!(project.value, Yaml::List(_)) => {
            items.splice(0..0, project.items().iter().cloned());
        }
        // An empty field takes none of the project's away, and a mistake in the project's is reported.
        (Yaml::Null | Yaml::List(_), []) if !project.is_null() => layer.clone_from(project),
        _ => {}
    }
}

/// Mappings merge by key, at any depth. Any other value replaces the one below it.
fn merge<'l>(below: &mut Node, entries: impl Iterator<Item = &'l (Node, Node)>) {
    let Yaml::Map(own) = &mut below.value else { return };
    for (key, value) in entries {
        let Some((_, old)) = own.iter_mut().find(|(old, _)| old.text() == key.text()) else {
            own.push((key.clone(), value.clone()));
            continue;
        };
        match (&old.value, &value.value) {
            (Yaml::Map(_), Yaml::Map(entries)) => merge(old, entries.iter()),
            _ => *old = value.clone(),
        }
    }
}
