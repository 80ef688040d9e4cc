//! Gives each parameter of a component its value in one use.

use std::rc::Rc;

use super::component::{Component, Parameter};
use super::fill::{Filler, Guard, VAR};
use super::scope::{Argument, Scope};
use crate::base::error::{Place, Problem, suggest};
use crate::input::manifest::references;
use crate::input::yaml::{Node, Yaml};

/// `given` are the use's mappings of values, and the first that has a parameter wins. `origin` is
/// the use.
pub fn bind(
    component: &Component,
    given: &[&Node],
    origin: &Rc<Place>,
    filler: &Filler<'_>,
) -> Vec<Argument> {
    let parameters = &component.spec.parameters;
    report_unknown(component, given, filler);
    let (mut arguments, mut defaulted) = (Vec::new(), Vec::new());
    for (key, parameter) in parameters {
        let name = key.text().unwrap_or_default();
        let place = Place { expanded_from: Some(origin.clone()), ..key.place.clone() };
        let value =
            given.iter().find_map(|values| values.get(name).filter(|value| !value.is_null()));
        match (value, &parameter.default) {
            (Some(value), _) if filler.ledger.has_failed_in(value) => arguments.push(broken(name)),
            (Some(value), _) => {
                arguments.push(checked(name, parameter, value.clone(), &place, filler));
            }
            (None, Some(default)) => defaulted.push((name, parameter, default, place)),
            (None, None) => {
                let purpose = parameter
                    .description
                    .as_ref()
                    .map(|text| format!(" ({})", text.trim()))
                    .unwrap_or_default();
                filler.ledger.report(Problem::at(
                    &place,
                    format!(
                        "the component `{}` needs a value for the parameter `{name}`{purpose}",
                        component.name
                    ),
                    "give it in the use's `with` or `forEach`, or give the parameter a `default`",
                ));
                arguments.push(broken(name));
            }
        }
    }
    // A default may read other parameters. Its own name is that of a variable.
    while !defaulted.is_empty() {
        let is_ready = |(name, _, default, _): &(&str, _, &Node, _)| {
            defaulted.iter().all(|(other, ..)| other == name || !reads(default, other))
        };
        let ready = defaulted.iter().position(is_ready);
        let (name, parameter, default, place) = defaulted.remove(ready.unwrap_or(0));
        if ready.is_none() {
            let message =
                format!("the default of `{name}` needs other defaults, which need each other");
            filler.ledger.report(Problem::at(&place, message, "give one of them a plain value"));
            arguments.push(broken(name));
            continue;
        }
        let scope = Scope { arguments: &arguments, origin: Some(origin), in_any_text: true };
        let value = filler.fill(default, scope, Guard::None, |_, _| Guard::None);
        arguments.push(if filler.ledger.has_failed_in(&value) {
            broken(name)
        } else {
            checked(name, parameter, value, &place, filler)
        });
    }
    arguments
}

fn report_unknown(component: &Component, given: &[&Node], filler: &Filler<'_>) {
    let known = || component.spec.parameters.iter().filter_map(|(key, _)| key.text());
    for (key, _) in given.iter().flat_map(|values| values.entries()) {
        let name = key.text().unwrap_or("?");
        if known().all(|known| known != name) {
            let listed = known().collect::<Vec<_>>().join(", ");
            let otherwise = if listed.is_empty() {
                "remove it".into()
            } else {
                format!("remove it; the parameters are {listed}")
            };
            filler.ledger.report(Problem::at(
                &key.place,
                format!(
                    "the component `{}` at {} has no parameter `{name}`",
                    component.name, component.place
                ),
                suggest(name, known(), &otherwise),
            ));
        }
    }
}

fn broken(name: &str) -> Argument {
    Argument { name: name.to_owned(), value: None, has_pattern: false }
}

/// Checks `value` against the parameter's own pattern. In a list or a map, each value must match.
fn checked(
    name: &str,
    parameter: &Parameter,
    mut value: Node,
    place: &Place,
    filler: &Filler<'_>,
) -> Argument {
    if let Some(pattern) = &parameter.pattern
        && !all_match(&value, &|text| pattern.regex.is_match(text))
    {
        // The message does not quote the value, which may be a secret.
        filler.ledger.report(Problem::at(
            place,
            format!("the value of `{name}` does not match its pattern, `{}`", pattern.text),
            format!("change the value, at {}:{}", value.place.file, value.place.line),
        ));
        return broken(name);
    }
    // The parameter's own pattern decides, whatever went into the text.
    if let (Some(_), Yaml::Filled(filled)) = (&parameter.pattern, &mut value.value) {
        filled.unfit = None;
    }
    Argument { name: name.to_owned(), value: Some(value), has_pattern: parameter.pattern.is_some() }
}

fn all_match(value: &Node, is_match: &dyn Fn(&str) -> bool) -> bool {
    let mut inner = value.items().iter().chain(value.entries().iter().map(|(_, value)| value));
    value.text().is_none_or(is_match) && inner.all(|inner| all_match(inner, is_match))
}

/// Whether `value` has `<var:name>`, with or without a dotted key.
fn reads(value: &Node, name: &str) -> bool {
    let mut is_read = false;
    value.each_scalar(&mut |node| {
        is_read |= references::in_text(node.text().unwrap_or_default(), node.inert())
            .any(|(_, found)| found.source == VAR && found.key.split('.').next() == Some(name));
    });
    is_read
}
