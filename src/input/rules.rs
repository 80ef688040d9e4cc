//! Reads `groups`, `owners`, `rules` and `checks` in the config's `approval` section.

use std::collections::{BTreeSet, HashSet};

use serde_json::{Value, json};

use super::shapes::{access_pattern, plain_name};
use super::yaml::{
    Count, Custom, Json, List, Named, Node, Reader, Shape, ShapeExt, Slot, Text, Yaml, mapping,
    section,
};
use crate::base::duration;
use crate::base::error::{Place, suggest};
use crate::model::alarm::Alarm;
use crate::model::facts::ACTIONS;
use crate::model::globs::Globs;
use crate::model::rules::{Check, Comparison, Effect, Group, Matcher, Require, Rule, quantity};

const CHECK_TIMEOUT_SECONDS: u64 = 60;

mapping! {
    struct RuleFields {
        /// The rule's name, as comments and errors give it.
        name: String = plain_name().required(),
        /// The changes that the rule is for. Every key has to hold.
        matching as "match": Matcher = matcher().required(),
        /// The changes that the rule is not for, with the keys of `match`.
        except: Option<Matcher> = matcher().optional(),
        /// Who has to approve a matching change.
        require: Option<Demand> = section().optional(),
        /// Forbids a matching change. The text says why, or what to do instead.
        deny: Option<String> = Text.optional(),
        /// Shows this text beside a matching change.
        warn: Option<String> = Text.optional(),
    }
}

mapping! {
    struct MatchFields {
        /// Globs for the path of a Vault resource. `*` stays within a segment, and `**` does not.
        paths: Option<Globs> = globs().optional(),
        /// Globs for the name of a Vault resource or a Workspace.
        names: Option<Globs> = globs().optional(),
        /// Globs for the name of a Workspace.
        workspaces: Option<Globs> = globs().optional(),
        /// Globs for the type of a Workspace's resource, such as `aws_db_*`.
        resource_types: Option<Globs> = globs().optional(),
        /// What happens to a Vault resource, a Workspace, or a Workspace's resource.
        actions: Option<BTreeSet<String>> =
            some(Text.then(action).with_schema(|| json!({"enum": ACTIONS}))).optional(),
        /// The change has one of these alarms.
        alarms: Option<BTreeSet<Alarm>> =
            some(Text.then(alarm).with_schema(|| json!({"enum": Alarm::ALL}))).optional(),
        /// The dotted name of a field, whose new value `above`, `equals` or `contains` tests.
        field: Option<String> = Text.optional(),
        /// The field is greater than this number or duration.
        above: Option<String> = Text.then(limit).optional(),
        /// The field has this value.
        equals: Option<Value> = Json.optional(),
        /// The field has this item, or this text in it.
        contains: Option<String> = Text.optional(),
        /// Someone gains access to these paths. They are written as in a policy, with `+` and a final `*`.
        grants: Option<BTreeSet<String>> = some(access_pattern()).optional(),
    }
}

mapping! {
    #[derive(Clone, Debug)]
    pub struct Demand {
        /// The name of one of the `groups`.
        from: Node = Text.then(|_, slot| Some(slot.node.clone())).required(),
        /// How many of its members have to approve; 1 by default.
        count: u64 = Count.or(1),
    }
}

mapping! {
    struct CheckFields {
        /// The check's name, as comments and errors give it.
        name: String = plain_name().required(),
        /// The program and its arguments. It reads the plan on standard input, and passes by exiting with 0.
        run: Vec<String> = List(Text).required(),
        /// The files and folders that it needs, from the project's folder. It sees no others.
        files: Vec<String> = List(Text).or_default(),
        /// What a failure does: `deny` (the default), `warn`, or `{require: {from: GROUP}}`.
        failure: Written = FAILURE.or(Written::Deny(String::new())),
        /// How long it may run for one unit; `1m` by default.
        timeout: u64 = Text.then(seconds).or(CHECK_TIMEOUT_SECONDS),
    }
}

mapping! {
    struct FailureFields {
        /// Who has to approve the changes of a unit that fails the check.
        require: Demand = section().required(),
    }
}

/// An [`Effect`] whose group has not been looked up yet.
#[derive(Clone, Debug)]
pub enum Written {
    Require(Demand),
    Deny(String),
    Warn(String),
}

const FAILURE: Custom<Written> = Custom {
    read: |slot| match slot.node.text() {
        Some("deny") => Some(Written::Deny(String::new())),
        Some("warn") => Some(Written::Warn(String::new())),
        Some(other) => slot.reject(
            format!("`failure` cannot be `{other}`"),
            "write `deny`, `warn`, or `{require: {from: GROUP}}`",
        ),
        None => section().read(slot).map(|FailureFields { require }| Written::Require(require)),
    },
    schema: || json!({"anyOf": [{"enum": ["deny", "warn"]}, section::<FailureFields>().schema()]}),
};

/// A rule or a check with its place, before its effect is filled in.
pub type Draft<T> = (T, Written, Place);

pub fn groups() -> impl Shape<Value = Vec<Group>> {
    let members = List(Text.then(member));
    Named(members).then(|all, slot| {
        let group = |(key, members): (Node, Vec<String>)| {
            let name = plain_name().read(Slot { node: &key, ..slot })?;
            if slot.node.get(&name)?.items().is_empty() {
                slot.reader.report(
                    &key,
                    format!("the group `{name}` has no member"),
                    "list a user or a team",
                );
            }
            Some(Group { name, members: members.into_iter().collect() })
        };
        Some(all.into_iter().filter_map(group).collect())
    })
}

pub fn rules() -> impl Shape<Value = Vec<Draft<Rule>>> {
    List(section().then(rule)).then(|all, slot| named_once(all, |rule| &rule.name, slot))
}

pub fn checks() -> impl Shape<Value = Vec<Draft<Check>>> {
    List(section().then(check)).then(|all, slot| named_once(all, |check| &check.name, slot))
}

fn named_once<T>(
    all: Vec<Draft<T>>,
    name: fn(&T) -> &String,
    slot: Slot<'_>,
) -> Option<Vec<Draft<T>>> {
    let mut names = HashSet::new();
    for (own, _, place) in all.iter().filter(|(own, ..)| !names.insert(name(own))) {
        let next_step =
            "rename one; an environment's add to the project's, and do not replace them";
        slot.reader.report_at(
            place,
            format!("two of the `{}` are named `{}`", slot.name, name(own)),
            next_step,
        );
    }
    Some(all)
}

/// The group that `name` names.
pub fn group_named(name: &Node, groups: &[Group], reader: &Reader) -> Option<Group> {
    let text = name.text().unwrap_or_default();
    let found = groups.iter().find(|group| group.name == text);
    if found.is_none() {
        let known = groups.iter().map(|group| group.name.as_str());
        reader.report(
            name,
            format!("unknown group `{text}`"),
            suggest(text, known, "declare it under `approval.groups`"),
        );
    }
    found.cloned()
}

impl Written {
    pub fn with_group(&self, groups: &[Group], reader: &Reader) -> Option<Effect> {
        let Demand { from: name, count } = match self {
            Self::Require(demand) => demand,
            Self::Deny(text) => return Some(Effect::Deny(text.clone())),
            Self::Warn(text) => return Some(Effect::Warn(text.clone())),
        };
        let from = group_named(name, groups, reader)?;
        if *count == 0 {
            reader.report(name, "`count` is 0, so nobody would have to approve", "write 1 or more");
        } else if from.teams().next().is_none() && *count > from.members.len() as u64 {
            let message = format!(
                "`count` is {count}, and the group `{}` has only {}",
                from.name,
                from.members.len()
            );
            reader.report(name, message, "lower `count`, or add members");
        }
        Some(Effect::Require(Require { from, count: *count }))
    }
}

/// A list that is not empty, without repeats.
fn some<S: Shape<Value: Ord>>(item: S) -> impl Shape<Value = BTreeSet<S::Value>> {
    List(item).then(|items, slot| match slot.node.items() {
        [] => slot.reject(
            format!("`{}` is empty, so it can match nothing", slot.name),
            "list at least one, or remove it",
        ),
        _ => Some(items.into_iter().collect()),
    })
}

fn member(text: String, slot: Slot<'_>) -> Option<String> {
    let name = text.trim().trim_start_matches('@').to_lowercase();
    let is_name = |part: &str| {
        !matches!(part, "" | "." | "..")
            && part.chars().all(|c| c.is_alphanumeric() || "-_.[]".contains(c))
    };
    if !name.split('/').all(is_name) {
        return slot.reject(
            format!("`{text}` is not a user or a team"),
            "write a user's name, or `\"@ORG/TEAM\"` in quotes",
        );
    }
    Some(if name.contains('/') { format!("@{name}") } else { name })
}

fn globs() -> impl Shape<Value = Globs> {
    let glob = |text: String, slot: Slot<'_>| {
        let pattern = text.trim().trim_start_matches('/');
        let (fault, next_step) = match Globs::fault_in(pattern) {
            Some(fault) => (
                format!("is not a glob: {fault}"),
                "use `*` within a segment, and `**` across segments",
            ),
            None if pattern.is_empty() || pattern.ends_with('/') || pattern.contains("//") => (
                "has an empty segment, so it can match nothing".into(),
                "end it in `/**` for all that is in a folder",
            ),
            None if pattern.split('/').any(|segment| segment == "+") => {
                ("has a `+`, which is no wildcard here".into(), "write `*` for one segment")
            }
            None if slot.name == "paths" && pattern.starts_with("v1/") => (
                "starts with `v1/`, so it can match nothing".into(),
                "write the API path after /v1/",
            ),
            None => return Some(pattern.to_owned()),
        };
        slot.reject(format!("`{text}` {fault}"), next_step)
    };
    some(Text.then(glob)).then(|patterns, _| Some(patterns.into_iter().collect()))
}

fn action(text: String, slot: Slot<'_>) -> Option<String> {
    if ACTIONS.contains(&text.as_str()) {
        return Some(text);
    }
    slot.reject(
        format!("unknown action `{text}`"),
        suggest(&text, ACTIONS, &format!("use one of {}", ACTIONS.join(", "))),
    )
}

fn alarm(text: String, slot: Slot<'_>) -> Option<Alarm> {
    serde_json::from_value(json!(text)).ok().or_else(|| {
        let names = Alarm::ALL.map(|alarm| json!(alarm));
        let names = Vec::from_iter(names.iter().filter_map(Value::as_str));
        let next_step = suggest(&text, names.clone(), &format!("use one of {}", names.join(", ")));
        slot.reject(format!("unknown alarm `{text}`"), next_step)
    })
}

fn limit(text: String, slot: Slot<'_>) -> Option<String> {
    match quantity(&text) {
        Some(_) => Some(text),
        None => slot.reject(
            format!("`{text}` is not a number or a duration"),
            "write it like `100`, `24h` or `30d`",
        ),
    }
}

fn seconds(text: String, slot: Slot<'_>) -> Option<u64> {
    let seconds = duration::parse(&text)
        .map(|duration| duration.as_secs())
        .filter(|own| (1..=86_400).contains(own));
    seconds.or_else(|| {
        slot.reject(
            format!("`{text}` is not a duration from 1s to 24h"),
            "write it like `30s` or `5m`",
        )
    })
}

fn matcher() -> impl Shape<Value = Matcher> {
    section().then(|fields: MatchFields, slot| {
        // Elsewhere an empty field counts as absent. Here that would widen the rule, or its exception.
        for (key, _) in slot.node.entries().iter().filter(|(_, value)| value.is_null() || value.text() == Some("")) {
            slot.reader.report(key, format!("`{}` is empty", key.text().unwrap_or_default()), "give it a value, or remove it");
        }
        let of_workspaces = ["workspaces", "resource_types"].into_iter().find(|key| slot.has(key));
        if let Some(key) = of_workspaces.filter(|_| slot.has("paths")) {
            slot.report(
                format!("no change has both `paths` and `{key}`, so this can match nothing"),
                "write one rule for Vault, and one for Workspaces",
            );
        }
        let operators = ["above", "equals", "contains"].into_iter().filter(|key| slot.has(key));
        if operators.count() != usize::from(slot.has("field")) {
            slot.report(
                "`field` goes with exactly one of `above`, `equals` and `contains`",
                "write it like `{field: token_ttl, above: 24h}`",
            );
        }
        let comparison = fields.above.map(Comparison::Above).or(fields.equals.map(Comparison::Equals));
        let actions = fields.actions.unwrap_or_default();
        let has_no_value = |action: &String| ["delete", "forget"].contains(&action.as_str());
        let is_of_resources = |action: &String| ["import", "move", "invoke"].contains(&action.as_str());
        if !actions.is_empty() && slot.has("field") && actions.iter().all(has_no_value) {
            slot.report("`field` tests the new value, and a removal has none, so this can match nothing", "remove `field` or `actions`");
        } else if !actions.is_empty() && slot.has("paths") && actions.iter().all(is_of_resources) {
            slot.report("only a Workspace has these `actions`, so this can match nothing", "remove `paths`");
        }
        let alarms = fields.alarms.unwrap_or_default();
        if let Some(key) = of_workspaces.filter(|_| !alarms.is_empty() && alarms.iter().all(|alarm| alarm.is_of_vault())) {
            slot.report(format!("only changes in Vault have these `alarms`, so with `{key}` this can match nothing"), "remove one of the two keys");
        }
        Some(Matcher {
            paths: fields.paths.unwrap_or_default(),
            names: fields.names.unwrap_or_default(),
            workspaces: fields.workspaces.unwrap_or_default(),
            resource_types: fields.resource_types.unwrap_or_default(),
            field: fields.field.zip(comparison.or(fields.contains.map(Comparison::Contains))),
            grants: fields.grants.unwrap_or_default(),
            actions,
            alarms,
        })
    })
}

fn rule(fields: RuleFields, slot: Slot<'_>) -> Option<Draft<Rule>> {
    let RuleFields { name, matching: matcher, except, require, deny, warn } = fields;
    let keys = ["require", "deny", "warn"].into_iter();
    let set =
        Vec::from_iter(keys.filter(|key| slot.has(key) && slot.field(key).node.text() != Some("")));
    let [key] = set[..] else {
        return slot.reject(
            format!("the rule `{name}` needs exactly one of `require`, `deny` and `warn`"),
            "write `require: {from: GROUP}`, or `deny` or `warn` with a text",
        );
    };
    if matches!(slot.field(key).node.value, Yaml::Bool(_)) {
        return slot
            .field(key)
            .reject(format!("`{key}` takes a text"), "say why, or what to do instead");
    }
    let is_sound = slot.reader.is_empty();
    if except.as_ref().is_some_and(|except| is_sound && except.covers(&matcher)) {
        slot.field("except").report(
            format!("`except` covers all of `match`, so the rule `{name}` can match nothing"),
            "narrow `except`, or remove the rule",
        );
    }
    let written =
        require.map(Written::Require).or(deny.map(Written::Deny)).or(warn.map(Written::Warn))?;
    let rule = Rule { name, r#match: matcher, except, effect: Effect::Deny(String::new()) };
    Some((rule, written, slot.node.place.clone()))
}

fn check(
    CheckFields { name, run, files, failure, timeout }: CheckFields,
    slot: Slot<'_>,
) -> Option<Draft<Check>> {
    if run.first().is_none_or(String::is_empty) {
        return slot
            .field("run")
            .reject("`run` names no program", "write it like `[conftest, test, \"-\"]`");
    }
    let (files, digest) = (files.into_iter().collect(), String::new());
    let check = Check {
        name,
        run,
        files,
        digest,
        failure: Effect::Deny(String::new()),
        timeout_seconds: timeout,
    };
    Some((check, failure, slot.node.place.clone()))
}
