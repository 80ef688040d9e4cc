//! Finds the value of a `<var:NAME>`: a parameter of the use that is being expanded, else a variable.

use std::borrow::Cow;
use std::rc::Rc;

use super::ledger::Ledger;
use crate::base::error::{Place, Problem, suggest};
use crate::input::config::Config;
use crate::input::yaml::{Node, Yaml};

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

impl<'a> Scope<'a> {
    pub fn place_of(self, node: &Node) -> Place {
        match self.origin {
            Some(origin) => Place { expanded_from: Some(origin.clone()), ..node.place.clone() },
            None => node.place.clone(),
        }
    }

    /// The parameter that the dotted `key` starts with.
    pub fn argument(self, key: &str) -> Option<&'a Argument> {
        self.arguments.iter().find(|argument| key.split('.').next() == Some(&argument.name))
    }

    /// The value of `<var:key>`, and whether it has matched a pattern of its own.
    pub fn value_of(
        self,
        key: &str,
        place: &Place,
        config: &'a Config,
        ledger: &Ledger,
    ) -> Option<(Cow<'a, Node>, bool)> {
        let (name, inner) =
            key.split_once('.').map_or((key, None), |(name, inner)| (name, Some(inner)));
        let variables = config.variables.as_ref();
        let (outer, has_pattern) = match (self.argument(key), config.environment()) {
            (Some(argument), _) => (Some(argument.value.as_ref()?), argument.has_pattern),
            (None, Some(own)) if key == "environment" => {
                return Some((
                    Cow::Owned(Node { place: place.clone(), value: Yaml::Text(own.name.clone()) }),
                    false,
                ));
            }
            (None, _) => match variables.and_then(|all| lookup(all, key)) {
                Some(value) => {
                    ledger.read.borrow_mut().insert(key.to_owned());
                    return Some((Cow::Borrowed(value), false));
                }
                None => (variables.and_then(|all| all.get(name)), false),
            },
        };
        let Some(outer) = outer else {
            ledger.report(self.unknown(name, place, config));
            return None;
        };
        let Some(inner) = inner else { return Some((Cow::Borrowed(outer), has_pattern)) };
        let keys = outer.entries().iter().filter_map(|(key, _)| key.text());
        match lookup(outer, inner) {
            Some(value) => Some((Cow::Borrowed(value), has_pattern)),
            None => ledger.reject(
                place,
                format!("`{name}` has no `{inner}`"),
                suggest(inner, keys, &format!("add it to `{name}`, at {}", outer.place)),
            ),
        }
    }

    /// Warns of text such as `<team>` or `<vars:team>`, where `team` is a parameter or a variable.
    pub fn near_reference(self, text: &str, place: &Place, config: &Config) -> Option<Problem> {
        let is_known = |name: &str| {
            self.argument(name).is_some()
                || config.variables.as_ref().is_some_and(|all| all.get(name).is_some())
        };
        let inside = text.split('<').skip(1).filter_map(|rest| Some(rest.split_once('>')?.0));
        let (written, name) =
            inside.filter(|inside| !inside.starts_with("var:")).find_map(|inside| {
                let (prefix, name) = inside.split_once([':', '.']).unwrap_or(("var", inside));
                let is_near = ["var", "vars", "variable", "param"]
                    .iter()
                    .any(|word| prefix.trim().eq_ignore_ascii_case(word));
                (is_near && is_known(name.trim())).then_some((inside, name.trim()))
            })?;
        Some(Problem::at(
            &Place { expanded_from: None, ..place.clone() },
            format!("`<{written}>` is text, and is not replaced"),
            format!("write `<var:{name}>`; if text is meant, write `!literal` before the value"),
        ))
    }

    fn unknown(self, name: &str, place: &Place, config: &Config) -> Problem {
        let variables =
            config.variables.iter().flat_map(Node::entries).filter_map(|(key, _)| key.text());
        let known = self
            .arguments
            .iter()
            .map(|argument| argument.name.as_str())
            .chain(variables)
            .chain(config.environment().map(|_| "environment"));
        let (what, declare) = match self.origin {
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
        Problem::at(place, format!("unknown {what} `{name}`"), suggest(name, known, &otherwise))
    }
}

/// Follows a dotted key through mappings and lists. A key may itself contain dots.
fn lookup<'n>(node: &'n Node, key: &str) -> Option<&'n Node> {
    let child =
        |name: &str| node.get(name).or_else(|| node.items().get(name.parse::<usize>().ok()?));
    child(key).or_else(|| {
        key.match_indices('.').find_map(|(dot, _)| lookup(child(&key[..dot])?, &key[dot + 1..]))
    })
}
