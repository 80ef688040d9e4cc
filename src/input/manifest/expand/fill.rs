//! Replaces `<var:NAME>` and `<file:PATH>` in a YAML value. Each is replaced once: what a variable
//! gives is never searched for further references or templates.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::rc::Rc;

use super::include;
use super::ledger::Ledger;
use super::scope::Scope;
use crate::base::error::{Place, Problem};
use crate::base::limits;
use crate::input::config::Config;
use crate::input::manifest::references;
use crate::input::yaml::{Filled, Node, Yaml};
use crate::model::landing::{WORD_RULE, is_word};
use crate::model::template::Template;

pub const VAR: &str = "var";
pub const FILE: &str = "file";

/// Which values have to match their pattern at some place in a manifest.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Guard {
    None,
    /// Those that are a part of longer text, as in the folder of a module.
    InText,
    /// All, because the place is a path, a policy, a list of policies or a secret's name.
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
    pub ledger: Ledger,
    /// The values, by use and name, that were reported for not matching their pattern.
    unfit: RefCell<BTreeSet<(Option<Rc<Place>>, String)>>,
}

impl<'a> Filler<'a> {
    pub fn new(root: &'a Path, config: &'a Config) -> Self {
        Self {
            root,
            config,
            taken: Vec::new(),
            files: RefCell::default(),
            including: RefCell::default(),
            ledger: Ledger::new(),
            unfit: RefCell::default(),
        }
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
            _ if self.ledger.spend(&place, node.text().map_or(0, str::len)).is_none() => Yaml::Null,
            Yaml::List(items) => {
                let item = |written: &Node| {
                    let item = self.fill(written, scope, guard, guard_of);
                    if guard == Guard::All
                        && written.text().is_some()
                        && matches!(item.value, Yaml::List(_))
                    {
                        self.ledger.report(Problem::at(
                            &item.place,
                            "this item of a list is itself a list, and lists are not joined",
                            "put all the items into one parameter or variable, and make that the whole value",
                        ));
                    }
                    item
                };
                Yaml::List(items.iter().map(item).collect())
            }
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
                self.ledger.failures.borrow_mut().insert(place.clone());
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
            let (value, has_pattern) =
                scope.value_of(&whole.key, place, self.config, &self.ledger)?;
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
        // Only the manifest's own text can name a file: `<<var:team>:id>` does not, whatever the team is.
        if !text.contains("<file:") {
            return Some(with_variables.into());
        }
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
        self.ledger.warnings.borrow_mut().extend(scope.near_reference(text, place, self.config));
        let (mut filled, mut done, mut is_whole) = (Filled::default(), 0, true);
        // The offset of the last `<` or `>` in `filled`, and how much of `filled` was searched for it.
        let (mut bracket, mut searched) = (None, 0);
        let mut line = 1;
        for (range, found) in references::in_text(text, &[]) {
            if found.source != VAR || !self.is_reference(&found, scope) {
                continue;
            }
            line += text[done..range.end].matches('\n').count();
            let place = &self.on_line(place, line);
            filled.push(&text[done..range.start], &[]);
            done = range.end;
            bracket = filled.text[searched..].rfind(['<', '>']).map(|at| searched + at).or(bracket);
            searched = filled.text.len();
            // The name of a file or of a secret is a path too.
            let open = bracket.map_or("", |at| &filled.text[at..]);
            let is_guarded =
                guard != Guard::None || open.starts_with("<file:") || open.starts_with("<secret:");
            let mut add = || {
                let (value, has_pattern) =
                    scope.value_of(&found.key, place, self.config, &self.ledger)?;
                let text = self.scalar(&value, &found, place)?;
                let unfit = why_unfit(&value, &found.key, has_pattern, place);
                if is_guarded {
                    self.refuse_unfit(unfit, &found.key, scope)?;
                } else {
                    filled.unfit = filled.unfit.take().or(unfit);
                }
                self.ledger.spend(place, text.len())?;
                filled.push_literal(text);
                Some(())
            };
            is_whole &= add().is_some();
        }
        filled.push(&text[done..], &[]);
        is_whole.then_some(filled)
    }

    /// The place of a reference on `line` of a text. Only an included file's lines are those of its text.
    fn on_line(&self, place: &Place, line: usize) -> Place {
        if self.including.borrow().is_empty() {
            return place.clone();
        }
        Place { line: u32::try_from(line).unwrap_or(u32::MAX), ..place.clone() }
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
                    self.ledger.problems.borrow_mut().extend(error.at(place).problems);
                    return None;
                }
            };
        }
        let (name, text, _) = self.files.borrow().get(written)?.clone();
        self.ledger.spend(place, text.len())?;
        if self.including.borrow().contains(&name) {
            return self.ledger.reject(
                place,
                format!("the file `{name}` includes itself"),
                "remove this `<file:…>`",
            );
        }
        if self.including.borrow().len() >= limits::USES_NESTING {
            self.ledger.stop(place, &format!("{} levels of included files", limits::USES_NESTING));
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

    fn scalar<'v>(&self, value: &'v Node, reference: &Template, place: &Place) -> Option<&'v str> {
        let kind = match value.value {
            Yaml::List(_) => "a list",
            Yaml::Map(_) => "a map",
            Yaml::Null => "null",
            _ => return value.text(),
        };
        self.ledger.reject(
            place,
            format!("`{reference}` is {kind}, which cannot be a part of longer text"),
            "make it the whole value, or name one item of it with a dotted key",
        )
    }

    /// Fails if there is a `problem`. One value may land in many places, and is reported once.
    fn refuse_unfit(&self, problem: Option<Problem>, name: &str, scope: Scope<'_>) -> Option<()> {
        let Some(problem) = problem else { return Some(()) };
        if self.unfit.borrow_mut().insert((scope.origin.cloned(), name.to_owned())) {
            self.ledger.report(problem);
        }
        None
    }

    /// A copy of a variable's `value` for the place `at`. Its text is literal.
    fn copy(&self, value: &Node, at: &Rc<Place>) -> Option<Node> {
        self.ledger.spend(at, value.text().map_or(0, str::len))?;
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
