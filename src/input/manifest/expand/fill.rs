//! Replaces `<var:NAME>` and `<file:PATH>` in a YAML value. Each is replaced once: what a variable
//! gives is never searched for further references or templates.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::rc::Rc;

use super::include;
use crate::base::error::{Place, Problem, suggest};
use crate::base::limits;
use crate::input::config::Config;
use crate::input::manifest::references;
use crate::input::yaml::{Filled, Node, Yaml};
use crate::model::landing::{WORD_RULE, is_word};
use crate::model::template::Template;

pub const VAR: &str = "var";
pub const FILE: &str = "file";

/// A parameter's value in one use.
pub struct Argument {
    pub name: String,
    /// `None` if the value has a problem, which has been reported.
    pub value: Option<Node>,
    /// Whether the parameter has a pattern of its own, which the value matches.
    pub has_pattern: bool,
}

/// What the references in one manifest can see.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub arguments: &'a [Argument],
    /// The use that is being expanded.
    pub origin: Option<&'a Rc<Place>>,
    /// Whether references work in keys and inside longer text, and not only as whole values.
    pub in_any_text: bool,
}

/// Which values have to match their pattern at some place in a manifest.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Guard {
    None,
    /// Those that are a part of longer text, as in a list of policies or a secret's name.
    InText,
    /// All, because the place is a path or a policy.
    All,
}

/// A file's path from the project's root, its text, and the first place that names it.
pub type Included = (String, Rc<str>, Place);

pub struct Filler<'a> {
    root: &'a Path,
    config: &'a Config,
    /// Those of `var` and `file` that are the name of a resource, and so are ordinary templates.
    pub taken: Vec<&'static str>,
    /// The included files, by their paths as written.
    pub files: RefCell<BTreeMap<String, Included>>,
    /// The files that are being included, outermost first.
    including: RefCell<Vec<String>>,
    pub problems: RefCell<Vec<Problem>>,
    /// Each place at which a reference could not be replaced.
    pub failures: RefCell<BTreeSet<Place>>,
    /// The values, by use and name, that were reported for not matching their pattern.
    unfit: RefCell<BTreeSet<(Option<Rc<Place>>, String)>>,
    /// How many more values and bytes of text may be made. `None` once a limit has been reported.
    room: Cell<Option<(usize, usize)>>,
}

impl<'a> Filler<'a> {
    pub fn new(root: &'a Path, config: &'a Config) -> Self {
        Self {
            root,
            config,
            taken: Vec::new(),
            files: RefCell::default(),
            including: RefCell::default(),
            problems: RefCell::default(),
            failures: RefCell::default(),
            unfit: RefCell::default(),
            room: Cell::new(Some((limits::VALUES, limits::TEXT_BYTES))),
        }
    }

    fn has_failed_at(&self, place: &Place) -> bool {
        self.failures.borrow().contains(place)
    }

    /// Whether a reference anywhere in `node` could not be replaced.
    pub fn has_failed_in(&self, node: &Node) -> bool {
        let mut has_failed = false;
        if !self.failures.borrow().is_empty() {
            node.each_scalar(&mut |node| has_failed |= self.has_failed_at(&node.place));
        }
        has_failed
    }

    pub fn is_past_limit(&self) -> bool {
        self.room.get().is_none()
    }

    /// Reports that expansion has passed `limit`, and stops it.
    pub fn stop(&self, place: &Place, limit: &str) {
        if self.room.take().is_some() {
            self.report(Problem::at(
                place,
                format!("with this, the expanded manifests have more than the limit of {limit}"),
                "use fewer items in `forEach` or smaller values, or split the project",
            ));
        }
    }

    /// Counts one value with `bytes` of text against the limits. `None` if there is no room.
    pub fn spend(&self, place: &Place, bytes: usize) -> Option<()> {
        let (values, text) = self.room.get()?;
        match (values.checked_sub(1), text.checked_sub(bytes)) {
            (Some(values), Some(text)) => self.room.set(Some((values, text))),
            (None, _) => self.stop(place, &format!("{} values", limits::VALUES)),
            (_, None) => self.stop(place, &format!("{} MiB of text", limits::TEXT_BYTES >> 20)),
        }
        self.room.get().map(drop)
    }

    pub fn report(&self, problem: Problem) {
        self.problems.borrow_mut().push(problem);
    }

    fn reject<T>(&self, place: &Place, message: String, next_step: impl Into<String>) -> Option<T> {
        self.report(Problem::at(place, message, next_step));
        None
    }

    /// A copy of `node` with its references replaced. A text in which that fails stays as it is, and
    /// its place is added to `failures`. `guard_of` gives the guard of a field at any depth.
    pub fn fill(
        &self,
        node: &Node,
        scope: Scope<'_>,
        guard: Guard,
        guard_of: fn(&str, &Node) -> Guard,
    ) -> Node {
        let place = scope.place_of(node);
        let value = match &node.value {
            _ if self.spend(&place, node.text().map_or(0, str::len)).is_none() => Yaml::Null,
            Yaml::List(items) => Yaml::List(
                items.iter().map(|item| self.fill(item, scope, guard, guard_of)).collect(),
            ),
            Yaml::Map(entries) => {
                let entry = |(key, value): &(Node, Node)| {
                    let key = if scope.in_any_text {
                        self.fill(key, scope, guard, guard_of)
                    } else {
                        key.clone()
                    };
                    let inner = if guard == Guard::None {
                        guard_of(key.text().unwrap_or_default(), value)
                    } else {
                        guard
                    };
                    (key, self.fill(value, scope, inner, guard_of))
                };
                Yaml::Map(entries.iter().map(entry).collect())
            }
            Yaml::Text(text) => self.in_text(text, &place, scope, guard).unwrap_or_else(|| {
                self.failures.borrow_mut().insert(place.clone());
                let mut unfilled = Filled::default();
                unfilled.push_literal(text);
                unfilled.into()
            }),
            other => other.clone(),
        };
        Node { place, value }
    }

    /// Whether `<source:key>` is replaced on loading.
    fn is_reference(&self, Template { source, key }: &Template, scope: Scope<'_>) -> bool {
        match source.as_str() {
            VAR => !self.taken.contains(&VAR) || scope.argument(key).is_some(),
            // `<file:///…>` is a link in markdown.
            FILE => !self.taken.contains(&FILE) && !key.starts_with("//"),
            _ => false,
        }
    }

    fn in_text(&self, text: &str, place: &Place, scope: Scope<'_>, guard: Guard) -> Option<Yaml> {
        if let Some(whole) = Template::parse(text)
            .filter(|found| found.source == VAR && self.is_reference(found, scope))
        {
            let (value, has_pattern) = self.value_of(&whole.key, place, scope)?;
            if guard == Guard::All {
                let mut unfit = None;
                value.each_scalar(&mut |node| {
                    unfit = unfit.take().or(why_unfit(node, &whole.key, has_pattern, place));
                });
                self.refuse_unfit(unfit, &whole.key, scope)?;
            }
            return Some(self.copy(&value, &Rc::new(place.clone()))?.value);
        }
        let with_variables = if scope.in_any_text {
            self.with_variables(text, place, scope, guard)?
        } else {
            Filled { text: text.to_owned(), ..Filled::default() }
        };
        Some(self.with_files(with_variables, place, scope, guard)?.into())
    }

    /// Goes on after a problem, so that every problem in `text` is reported.
    fn with_variables(
        &self,
        text: &str,
        place: &Place,
        scope: Scope<'_>,
        guard: Guard,
    ) -> Option<Filled> {
        let (mut filled, mut done, mut is_whole) = (Filled::default(), 0, true);
        for (range, found) in references::in_text(text, &[]) {
            if found.source != VAR || !self.is_reference(&found, scope) {
                continue;
            }
            let place = &self.line_of(place, &text[..range.start]);
            filled.push(&text[done..range.start], &[]);
            done = range.end;
            // The name of a file or of a secret is a path too.
            let open = filled.text.rfind(['<', '>']).map_or("", |at| &filled.text[at..]);
            let is_guarded =
                guard != Guard::None || open.starts_with("<file:") || open.starts_with("<secret:");
            let mut add = || {
                let (value, has_pattern) = self.value_of(&found.key, place, scope)?;
                let text = self.scalar(&value, &found, place)?;
                let unfit = why_unfit(&value, &found.key, has_pattern, place);
                if is_guarded {
                    self.refuse_unfit(unfit, &found.key, scope)?;
                } else {
                    filled.unfit = filled.unfit.take().or(unfit);
                }
                self.spend(place, text.len())?;
                filled.push_literal(text);
                Some(())
            };
            is_whole &= add().is_some();
        }
        filled.push(&text[done..], &[]);
        is_whole.then_some(filled)
    }

    /// The place of the reference that follows `before`, if the text is an included file's.
    fn line_of(&self, place: &Place, before: &str) -> Place {
        if self.including.borrow().is_empty() {
            return place.clone();
        }
        Place {
            line: u32::try_from(before.split('\n').count()).unwrap_or(u32::MAX),
            ..place.clone()
        }
    }

    fn with_files(
        &self,
        text: Filled,
        place: &Place,
        scope: Scope<'_>,
        guard: Guard,
    ) -> Option<Filled> {
        let mut filled = Filled { unfit: text.unfit.clone(), ..Filled::default() };
        let (mut done, mut is_whole) = (0, true);
        let keep = |filled: &mut Filled, from: usize, to: usize| {
            let [first, last] = [from, to].map(|end| text.inert.partition_point(|at| *at < end));
            let inert: Vec<usize> = text.inert[first..last].iter().map(|at| at - from).collect();
            filled.push(&text.text[from..to], &inert);
        };
        for (range, found) in references::in_text(&text.text, &text.inert) {
            let is_active = scope.in_any_text || range.len() == text.text.len();
            if found.source != FILE || !self.is_reference(&found, scope) || !is_active {
                continue;
            }
            keep(&mut filled, done, range.start);
            done = range.end;
            match self.included(&found.key, place, scope, guard) {
                Some(inner) => {
                    filled.push(&inner.text, &inner.inert);
                    filled.unfit = filled.unfit.or(inner.unfit);
                }
                None => is_whole = false,
            }
        }
        keep(&mut filled, done, text.text.len());
        is_whole.then_some(filled)
    }

    /// The text of the file `written`, which counts as a manifest's own text.
    fn included(
        &self,
        written: &str,
        place: &Place,
        scope: Scope<'_>,
        guard: Guard,
    ) -> Option<Filled> {
        if !self.files.borrow().contains_key(written) {
            match include::read(self.root, written) {
                Ok((name, text)) => self
                    .files
                    .borrow_mut()
                    .insert(written.to_owned(), (name, text.into(), place.clone())),
                Err(error) => {
                    self.problems.borrow_mut().extend(error.at(place).problems);
                    return None;
                }
            };
        }
        let (name, text, _) = self.files.borrow().get(written)?.clone();
        self.spend(place, text.len())?;
        if self.including.borrow().contains(&name) {
            return self.reject(
                place,
                format!("the file `{name}` includes itself"),
                "remove this `<file:…>`",
            );
        }
        if self.including.borrow().len() >= limits::USES_NESTING {
            self.stop(place, &format!("{} levels of included files", limits::USES_NESTING));
            return None;
        }
        let place = Place { expanded_from: Some(Rc::new(place.clone())), ..Place::start_of(&name) };
        self.including.borrow_mut().push(name);
        let own = match scope.in_any_text {
            true => self.with_variables(&text, &place, scope, guard),
            false => Some(Filled { text: text.to_string(), ..Filled::default() }),
        };
        let filled = own.and_then(|own| self.with_files(own, &place, scope, guard));
        self.including.borrow_mut().pop();
        filled
    }

    /// The value of `<var:key>`, and whether it has matched a pattern of its own.
    fn value_of<'v>(
        &'v self,
        key: &str,
        place: &Place,
        scope: Scope<'v>,
    ) -> Option<(Cow<'v, Node>, bool)> {
        let (name, inner) =
            key.split_once('.').map_or((key, None), |(name, inner)| (name, Some(inner)));
        let variables = self.config.variables.as_ref();
        let (outer, has_pattern) = match (scope.argument(key), self.config.environment()) {
            (Some(argument), _) => (Some(argument.value.as_ref()?), argument.has_pattern),
            (None, Some(own)) if key == "environment" => {
                return Some((
                    Cow::Owned(Node { place: place.clone(), value: Yaml::Text(own.name.clone()) }),
                    false,
                ));
            }
            (None, _) => match variables.and_then(|all| lookup(all, key)) {
                Some(value) => return Some((Cow::Borrowed(value), false)),
                None => (variables.and_then(|all| all.get(name)), false),
            },
        };
        let Some(outer) = outer else { return self.unknown(name, place, scope) };
        let Some(inner) = inner else { return Some((Cow::Borrowed(outer), has_pattern)) };
        let keys = outer.entries().iter().filter_map(|(key, _)| key.text());
        match lookup(outer, inner) {
            Some(value) => Some((Cow::Borrowed(value), has_pattern)),
            None => self.reject(
                place,
                format!("`{name}` has no `{inner}`"),
                suggest(inner, keys, &format!("add it to `{name}`, at {}", outer.place)),
            ),
        }
    }

    fn unknown<T>(&self, name: &str, place: &Place, scope: Scope<'_>) -> Option<T> {
        let variables =
            self.config.variables.iter().flat_map(Node::entries).filter_map(|(key, _)| key.text());
        let known = scope
            .arguments
            .iter()
            .map(|argument| argument.name.as_str())
            .chain(variables)
            .chain(self.config.environment().map(|_| "environment"));
        let (what, declare) = match scope.origin {
            _ if name == "environment" => {
                ("variable", "declare `environments` in countersign.yaml")
            }
            Some(_) => (
                "parameter or variable",
                "declare it under the component's `parameters`, or under `variables` in countersign.yaml",
            ),
            None => ("variable", "declare it under `variables` in countersign.yaml"),
        };
        let otherwise =
            format!("{declare}; to keep this as text, write `!literal` before the value");
        self.reject(place, format!("unknown {what} `{name}`"), suggest(name, known, &otherwise))
    }

    fn scalar<'v>(&self, value: &'v Node, reference: &Template, place: &Place) -> Option<&'v str> {
        let kind = match value.value {
            Yaml::List(_) => "a list",
            Yaml::Map(_) => "a map",
            Yaml::Null => "null",
            _ => return value.text(),
        };
        self.reject(
            place,
            format!("`{reference}` is {kind}, which cannot be a part of longer text"),
            "make it the whole value, or name one item of it with a dotted key",
        )
    }

    /// Fails if there is a `problem`. One value may land in many places, and is reported once.
    fn refuse_unfit(&self, problem: Option<Problem>, name: &str, scope: Scope<'_>) -> Option<()> {
        let Some(problem) = problem else { return Some(()) };
        if self.unfit.borrow_mut().insert((scope.origin.cloned(), name.to_owned())) {
            self.report(problem);
        }
        None
    }

    /// A copy of a variable's `value` for the place `at`. Its text is literal.
    fn copy(&self, value: &Node, at: &Rc<Place>) -> Option<Node> {
        self.spend(at, value.text().map_or(0, str::len))?;
        let literal = |text: &str, unfit: Option<&Problem>| {
            let mut filled = Filled { unfit: unfit.cloned(), ..Filled::default() };
            filled.push_literal(text);
            filled.into()
        };
        let copied = match &value.value {
            Yaml::Text(text) => literal(text, None),
            Yaml::Filled(filled) => literal(&filled.text, filled.unfit.as_ref()),
            Yaml::List(items) => {
                Yaml::List(items.iter().map(|item| self.copy(item, at)).collect::<Option<_>>()?)
            }
            Yaml::Map(entries) => {
                let entry = |(key, value): &(Node, Node)| {
                    Some((self.copy(key, at)?, self.copy(value, at)?))
                };
                Yaml::Map(entries.iter().map(entry).collect::<Option<_>>()?)
            }
            other => other.clone(),
        };
        Some(Node {
            place: Place { expanded_from: Some(at.clone()), ..value.place.clone() },
            value: copied,
        })
    }
}

impl Scope<'_> {
    pub fn place_of(self, node: &Node) -> Place {
        match self.origin {
            Some(origin) => Place { expanded_from: Some(origin.clone()), ..node.place.clone() },
            None => node.place.clone(),
        }
    }
}

impl<'a> Scope<'a> {
    /// The parameter that the dotted `key` starts with.
    fn argument(self, key: &str) -> Option<&'a Argument> {
        self.arguments.iter().find(|argument| key.split('.').next() == Some(&argument.name))
    }
}

/// The problem of putting the scalar `value` of `name` into a path or a policy at `place`.
fn why_unfit(value: &Node, name: &str, has_pattern: bool, place: &Place) -> Option<Problem> {
    let text = value.text()?;
    if let Yaml::Filled(filled) = &value.value
        && filled.unfit.is_some()
    {
        return filled.unfit.clone();
    }
    if is_word(text) || (has_pattern && !matches!(text, "." | "..")) {
        return None;
    }
    // The message does not quote the value, which may be a secret.
    Some(Problem::at(
        place,
        format!(
            "the value of `{name}` lands in a path or a policy, and does not match its pattern: {WORD_RULE}"
        ),
        format!(
            "change the value, at {}:{}; to allow more, pass it through a parameter that has a `pattern`",
            value.place.file, value.place.line
        ),
    ))
}

/// Follows a dotted key through mappings and lists. A key may itself contain dots.
fn lookup<'n>(node: &'n Node, key: &str) -> Option<&'n Node> {
    let child =
        |name: &str| node.get(name).or_else(|| node.items().get(name.parse::<usize>().ok()?));
    child(key).or_else(|| {
        key.match_indices('.').find_map(|(dot, _)| lookup(child(&key[..dot])?, &key[dot + 1..]))
    })
}
