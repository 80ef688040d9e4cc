//! The document `kind: AccessTest`: statements about who can and cannot do what in Vault.

use std::collections::BTreeSet;

use serde_json::json;

use crate::base::error::{Place, suggest};
use crate::input::shapes::{Mention, access_pattern};
use crate::input::yaml::{List, Named, Node, Shape, ShapeExt, Slot, Text, mapping, section};
use crate::model::capabilities::Capabilities;
use crate::model::claim::{Claim, Statement};

pub const KIND: &str = "AccessTest";

mapping! {
    pub struct AccessTestSpec {
        /// Each item has `who` with `can` or `cannot`, or `path` with `only`.
        tests: Vec<Item> = List(section().then(item)).required(),
        /// The principals that no `only` of this document applies to, such as the apply's own role.
        trusted: Vec<Mention> = principals().or_default(),
    }
}

mapping! {
    struct ItemFields {
        /// A role, user, group or entity, by its path or its resource's name.
        who: Option<Mention> = Text.then(|name, slot| Some(Mention::at(name, slot))).optional(),
        /// For each capability, or `any`: the paths and patterns on all of which `who` has it.
        can: Option<Asked> = asked().optional(),
        /// For each capability, or `any`: the paths and patterns on none of which `who` has it or can get it.
        cannot: Option<Asked> = asked().optional(),
        /// A path or a pattern, with `+` and a final `*` as in a policy.
        path: Option<String> = access_pattern().optional(),
        /// The only principals, with their members, that may reach `path`.
        only: Option<Vec<Mention>> = principals().optional(),
    }
}

/// Capabilities, each with a pattern and the place of that pattern.
type Asked = Vec<(String, String, Place)>;

pub enum Item {
    Who { who: Mention, can: Asked, cannot: Asked },
    Only { path: String, only: Vec<Mention>, place: Place },
}

pub struct AccessTest {
    pub place: Place,
    pub spec: AccessTestSpec,
}

fn principals() -> impl Shape<Value = Vec<Mention>> {
    List(Text.then(|name, slot| Some(Mention::at(name, slot))))
}

fn asked() -> impl Shape<Value = Asked> {
    let patterns = List(access_pattern().then(|path, slot| Some((path, slot.node.place.clone()))));
    let read = |lists: Vec<(Node, Vec<(String, Place)>)>, slot: Slot<'_>| {
        let mut asked = Asked::new();
        let is_empty = |(_, list): &(Node, Node)| list.items().is_empty();
        if slot.node.entries().is_empty() || slot.node.entries().iter().any(is_empty) {
            slot.report(
                format!("`{}` has a capability without a path, or none at all", slot.name),
                "write it like `{read: [apps/data/db]}`",
            );
        }
        for (key, patterns) in lists {
            let name = key.text().unwrap_or_default();
            if Capabilities::named(name).is_none() {
                let known = Capabilities::NAMES.into_iter().chain([Capabilities::ANY]);
                let otherwise = format!("use `any`, or one of {}", Capabilities::NAMES.join(", "));
                slot.reader.report(
                    &key,
                    format!("unknown capability `{name}`"),
                    suggest(name, known, &otherwise),
                );
                continue;
            }
            asked.extend(patterns.into_iter().map(|(path, place)| (name.to_owned(), path, place)));
        }
        Some(asked)
    };
    Named(patterns).then(read).with_schema(|| {
        let names = Vec::from_iter(Capabilities::NAMES.into_iter().chain([Capabilities::ANY]));
        json!({"type": "object", "propertyNames": {"enum": names}, "additionalProperties": {"type": ["array", "string"]}})
    })
}

fn item(ItemFields { who, can, cannot, path, only }: ItemFields, slot: Slot<'_>) -> Option<Item> {
    match ["who", "can", "cannot", "path", "only"].map(|key| slot.has(key)) {
        [true, has_can, has_cannot, false, false] if has_can || has_cannot => Some(Item::Who {
            who: who?,
            can: can.unwrap_or_default(),
            cannot: cannot.unwrap_or_default(),
        }),
        [false, false, false, true, true] => {
            Some(Item::Only { path: path?, only: only?, place: slot.node.place.clone() })
        }
        _ => slot.reject(
            "a test has `who` with `can` or `cannot`, or else `path` with `only`",
            "make each of those an item of its own; `only: []` allows nobody",
        ),
    }
}

impl AccessTest {
    /// The claims of the test `name`, each with its place. `resolve` gives a principal's usual name, or
    /// `None` if it is not declared.
    pub fn claims(
        &self,
        name: &str,
        mut resolve: impl FnMut(&Mention) -> Option<String>,
    ) -> Vec<(Claim, Place)> {
        let trusted: BTreeSet<String> = self.spec.trusted.iter().filter_map(&mut resolve).collect();
        let mut claims = Vec::new();
        let mut add = |path: &String, says, place: &Place| {
            claims.push((Claim { test: name.to_owned(), path: path.clone(), says }, place.clone()));
        };
        for item in &self.spec.tests {
            match item {
                Item::Who { who, can, cannot } => {
                    let Some(who) = resolve(who) else { continue };
                    for (capability, path, place) in can {
                        add(
                            path,
                            Statement::Can { who: who.clone(), capability: capability.clone() },
                            place,
                        );
                    }
                    for (capability, path, place) in cannot {
                        add(
                            path,
                            Statement::Cannot { who: who.clone(), capability: capability.clone() },
                            place,
                        );
                    }
                }
                Item::Only { path, only, place } => {
                    let allowed = only.iter().filter_map(&mut resolve).collect();
                    add(path, Statement::Only { allowed, trusted: trusted.clone() }, place);
                }
            }
        }
        claims
    }
}
