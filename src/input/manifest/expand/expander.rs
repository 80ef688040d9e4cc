//! Goes through the documents of a project, and through the components that they use.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::rc::Rc;

use super::component::{Component, UseSpec};
use super::fill::{FILE, Filler, Guard, VAR};
use super::parameters;
use super::scope::Scope;
use super::sort::{Sort, lacks_only_its_version};
use super::{documents, manifests};
use crate::base::error::{Place, Problem, suggest};
use crate::base::limits;
use crate::input::config::Config;
use crate::input::yaml::{Node, Reader};
use crate::model::graph::{Edge, Graph};

/// A manifest whose fields have not been read yet.
pub struct Unread {
    pub node: Node,
    /// Whether it is a Workspace, a Provider or an access test, and not a Vault resource.
    pub is_enveloped: bool,
    /// Whether a reference in it could not be replaced. It is then read only for further problems.
    pub is_broken: bool,
    /// The name of the outermost use that made it.
    pub made_by: Option<Rc<str>>,
}

#[derive(Default)]
pub struct Expanded {
    pub manifests: Vec<Unread>,
    pub problems: Vec<Problem>,
    pub warnings: Vec<Problem>,
    /// Where a reference could not be replaced. Any further problem there follows from that.
    pub failures: BTreeSet<Place>,
    /// Where the documents are that are not manifests, each with a next step.
    pub skipped: Vec<(Place, &'static str)>,
    /// The components, the uses, and the documents of other environments.
    pub indirect: Vec<Node>,
    /// The names of the uses, whichever environments they are for.
    pub uses: BTreeSet<String>,
    /// Each file that a `<file:…>` names, with the first place that does.
    pub included: BTreeMap<String, Place>,
}

struct Expander<'a> {
    config: &'a Config,
    filler: Filler<'a>,
    reader: Reader,
    /// `None` for a component whose problem has been reported.
    components: BTreeMap<String, Option<Rc<Component>>>,
    /// The components that are being expanded, outermost first.
    stack: Vec<String>,
    /// Where each use at the top level is, by name.
    uses: BTreeMap<String, Place>,
    /// The outermost use that is being expanded.
    made_by: Option<Rc<str>>,
    result: Expanded,
}

/// Expands `nodes` for the environment of `config`. `root` is the project's folder.
pub fn expand(nodes: Vec<Node>, root: &Path, config: &Config) -> Expanded {
    let mut expander = Expander {
        config,
        filler: Filler::new(root, config),
        reader: Reader::default(),
        components: BTreeMap::new(),
        stack: Vec::new(),
        uses: BTreeMap::new(),
        made_by: None,
        result: Expanded::default(),
    };
    let nodes = expander.take_components(nodes);
    expander.refuse_cycles();
    let components = expander.components.values().flatten();
    let all = nodes
        .iter()
        .map(|(_, node)| node)
        .chain(components.flat_map(|component| &component.spec.manifests));
    let names: Vec<&str> = all.filter_map(documents::node_name).collect();
    expander.filler.taken = [VAR, FILE].into_iter().filter(|name| names.contains(name)).collect();
    expander.result.warnings.extend(config.variables.iter().flat_map(documents::inert_templates));

    for (sort, node) in nodes {
        let scope = Scope {
            arguments: &[],
            origin: None,
            in_any_text: config.has_variables() || matches!(sort, Sort::Use | Sort::AccessTest),
        };
        if sort == Sort::Use {
            expander.add_use(&node, scope);
            expander.result.indirect.push(node);
        } else if manifests::has_reference(&node) {
            if !scope.in_any_text {
                expander
                    .result
                    .warnings
                    .extend(manifests::unread_variable(&node, &expander.filler));
            }
            expander.add_manifest(&node, sort, scope);
        } else {
            expander.made_by = None;
            expander.push(node, sort);
        }
    }
    let Expander { filler, reader, mut result, .. } = expander;
    if filler.ledger.is_past_limit() {
        result.manifests.clear();
    }
    let read = filler.ledger.read.take();
    if filler.ledger.problems.borrow().is_empty() {
        result.warnings.extend(config.environments.unread_variables(&read));
    }
    result.warnings.extend(filler.ledger.warnings.take());
    result.failures = filler.ledger.failures.take();
    result.problems.extend(reader.into_problems());
    result.problems.retain(|problem| {
        problem.place.as_ref().is_none_or(|place| !result.failures.contains(place))
    });
    result.problems.extend(filler.ledger.problems.take());
    result.included =
        filler.files.take().into_values().map(|(name, _, place)| (name, place)).collect();
    result
}

impl Expander<'_> {
    /// Reads the components among `nodes`, and returns the manifests and uses of this environment.
    fn take_components(&mut self, nodes: Vec<Node>) -> Vec<(Sort, Node)> {
        let mut rest = Vec::new();
        for node in nodes.into_iter().filter(|node| !node.is_null()) {
            let sort = Sort::of(&node);
            if sort == Sort::Use {
                self.result.uses.extend(documents::name(&node).map(str::to_owned));
            }
            let top = Scope { arguments: &[], origin: None, in_any_text: true };
            match sort {
                Sort::Foreign if lacks_only_its_version(&node) => self.result.skipped.push((
                    node.place,
                    "if it is for Countersign, write `apiVersion: countersign/v1`",
                )),
                Sort::Foreign => self.result.skipped.push((
                    node.place,
                    "list the file under `exclude` in countersign.yaml to silence this",
                )),
                Sort::ListOfResources => self.reader.report(
                    &node,
                    "this is a list of resources",
                    "make each resource a document of its own, with `---` between them",
                ),
                _ if !self.is_wanted(&node, top) => self.result.indirect.push(node),
                Sort::Component => {
                    self.add_component(&node);
                    self.result.indirect.push(node);
                }
                Sort::Resource | Sort::Enveloped | Sort::AccessTest | Sort::Use => {
                    rest.push((sort, node));
                }
            }
        }
        rest
    }

    fn is_wanted(&self, node: &Node, scope: Scope<'_>) -> bool {
        documents::is_in_environment(node, self.config, scope, &self.filler, &self.reader)
    }

    fn add_component(&mut self, node: &Node) {
        let component = Component::read(self.reader.document(node, "the component"));
        let Some(name) = documents::name(node) else { return };
        if let Some(Some(first)) = self.components.get(name) {
            let message = format!(
                "the component `{name}` is declared twice; the first is at {}",
                first.place
            );
            return self.reader.report(node, message, "rename one of them");
        }
        let defaults = component.iter().flat_map(|component| &component.spec.parameters);
        let defaults = defaults.filter_map(|(_, parameter)| parameter.default.as_ref());
        self.result.warnings.extend(defaults.flat_map(documents::templates_among_values));
        self.components.insert(name.to_owned(), component.map(Rc::new));
    }

    /// Reports the components that use themselves, whether or not anything else uses them.
    fn refuse_cycles(&mut self) {
        let mut inner_uses = Vec::new();
        for component in self.components.values().flatten() {
            for item in
                component.spec.manifests.iter().filter(|item| Sort::of_item(item) == Sort::Use)
            {
                let used = item.get("spec").and_then(|spec| spec.get("component"));
                inner_uses.extend(
                    used.and_then(|used| Some((component.name.as_str(), used.text()?, used))),
                );
            }
        }
        let edges = inner_uses.iter().map(|(from, to, _)| (*from, *to, Edge::Declared));
        let graph = Graph::new(self.components.keys().map(String::as_str), edges);
        let mut cyclic = Vec::new();
        for cycle in graph.cycles() {
            let closing = inner_uses
                .iter()
                .find(|(from, to, _)| Some(from) == cycle.last() && *to == cycle[0]);
            if let Some((.., used)) = closing {
                self.filler.ledger.report(cycle_problem(&used.place, &cycle));
            }
            cyclic.extend(cycle.into_iter().map(str::to_owned));
        }
        self.components.extend(cyclic.into_iter().map(|name| (name, None)));
    }

    fn add_manifest(&mut self, node: &Node, sort: Sort, scope: Scope<'_>) {
        if scope.origin.is_none() {
            self.made_by = None;
        }
        let filled = manifests::fill(node, sort, scope, self.config.edition, &self.filler);
        self.push(filled, sort);
    }

    fn push(&mut self, mut node: Node, sort: Sort) {
        if self.result.manifests.len() >= limits::DOCUMENTS {
            return self
                .filler
                .ledger
                .stop(&node.place, &format!("{} documents", limits::DOCUMENTS));
        }
        documents::drop_environments(&mut node);
        self.result.manifests.push(Unread {
            is_enveloped: sort != Sort::Resource,
            is_broken: self.filler.ledger.has_failed_in(&node),
            made_by: self.made_by.clone(),
            node,
        });
    }

    fn add_use(&mut self, written: &Node, scope: Scope<'_>) {
        let node = self.filler.fill(written, scope, Guard::None, |_, _| Guard::None);
        if self.filler.ledger.is_past_limit() {
            return;
        }
        let Some((name, spec)) = UseSpec::read(self.reader.document(&node, "the use")) else {
            return;
        };
        if scope.origin.is_none() {
            if let Some(first) = self.uses.insert(name.clone(), node.place.clone()) {
                self.reader.report(
                    &node,
                    format!("the use `{name}` is declared twice; the first is at {first}"),
                    "rename one of them",
                );
            }
            self.made_by = Some(name.into());
        }
        let values = spec.with.iter().chain(spec.for_each.iter().flatten());
        self.result.warnings.extend(values.flat_map(documents::templates_among_values));
        let named_at = node.get("spec").and_then(|spec| spec.get("component")).unwrap_or(&node);
        let Some(component) = self.component(&spec.component, &named_at.place) else { return };
        self.stack.push(spec.component.clone());
        match &spec.for_each {
            None => self.instantiate(&component, &Vec::from_iter(&spec.with), &node.place),
            Some(items) => {
                for item in items {
                    self.instantiate(
                        &component,
                        &Vec::from_iter([item].into_iter().chain(&spec.with)),
                        &item.place,
                    );
                }
            }
        }
        self.stack.pop();
    }

    /// The component that a use at `place` names, if it can be expanded there.
    fn component(&self, name: &str, place: &Place) -> Option<Rc<Component>> {
        if let Some(start) = self.stack.iter().position(|outer| outer == name) {
            let cycle: Vec<&str> = self.stack[start..].iter().map(String::as_str).collect();
            self.filler.ledger.report(cycle_problem(place, &cycle));
            return None;
        }
        if self.stack.len() >= limits::USES_NESTING {
            self.filler.ledger.stop(place, &format!("{} levels of uses", limits::USES_NESTING));
            return None;
        }
        let found = self.components.get(name);
        if found.is_none() {
            let declare = "declare it with `apiVersion: countersign/v1` and `kind: Component`, for the same environments as this use";
            let next_step = suggest(name, self.components.keys().map(String::as_str), declare);
            self.reader.report_at(place, format!("unknown component `{name}`"), next_step);
        }
        found?.clone()
    }

    /// Expands `component` once, with the `given` values, for the use at `place`.
    fn instantiate(&mut self, component: &Component, given: &[&Node], place: &Place) {
        if self.filler.ledger.spend(place, 0).is_none() {
            return;
        }
        let origin = Rc::new(place.clone());
        let arguments = parameters::bind(component, given, &origin, &self.filler);
        let scope = Scope { arguments: &arguments, origin: Some(&origin), in_any_text: true };
        for item in &component.spec.manifests {
            let report = |message: &str, next_step: &str| {
                self.reader.report_at(&scope.place_of(item), message, next_step);
            };
            match Sort::of_item(item) {
                Sort::Foreign | Sort::ListOfResources => report(
                    "this item of `manifests` is not a manifest",
                    "write a Vault resource with `path` and `data`, or a Workspace, Provider, AccessTest or Use with `kind`",
                ),
                Sort::Component => report(
                    "a component cannot be declared inside another",
                    "make it a document of its own, and put a `kind: Use` here",
                ),
                _ if self.filler.ledger.is_past_limit() || !self.is_wanted(item, scope) => {}
                Sort::Use => self.add_use(item, scope),
                sort => self.add_manifest(item, sort, scope),
            }
        }
    }
}

fn cycle_problem(place: &Place, cycle: &[&str]) -> Problem {
    Problem::at(
        place,
        format!("the component `{0}` uses itself: {1} -> {0}", cycle[0], cycle.join(" -> ")),
        "remove this use, or move what the components share into a third",
    )
}
