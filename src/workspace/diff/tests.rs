use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::guard::Guard;
use super::items::Diff;
use super::outline::beyond;
use super::show::Display;
use crate::model::diff::{ResourceAction, ResourceChange, Shown};

fn resource(address: &str, actions: &[&str], before: Value, after: Value) -> Value {
    json!({"address": address, "change": {"actions": actions, "before": before, "after": after}})
}

fn diff_of(resources: &[Value], volatile: &[&str]) -> Diff {
    let plan = serde_json::from_value(json!({"resource_changes": resources})).unwrap();
    Diff::of(&plan, &Vec::from_iter(volatile.iter().map(ToString::to_string)))
}

fn show(diff: &Diff, guard: &Guard) -> Vec<ResourceChange> {
    Display { guard, timestamp: "", triggers: &BTreeMap::new(), secret_imports: Vec::new() }
        .show(diff)
}

/// Each changed field of `planned`, as `name: before -> after # note`.
fn lines_of(planned: Value, guard: &Guard) -> Vec<String> {
    let side = |shown: &Option<Shown>| match shown {
        None => "-".into(),
        Some(Shown::Value(value)) => value.to_string(),
        Some(other) => format!("{other:?}"),
    };
    let shown = show(&diff_of(&[planned], &[]), guard);
    let fields = shown.iter().flat_map(|resource| &resource.diff);
    fields
        .map(|field| {
            let note = field.note.as_ref().map(|note| format!(" # {note}")).unwrap_or_default();
            format!("{}: {} -> {}{note}", field.name, side(&field.before), side(&field.after))
        })
        .collect()
}

fn lines(before: Value, after: Value) -> Vec<String> {
    lines_of(
        resource("a.b", &["update"], json!({"x": before}), json!({"x": after})),
        &Guard::default(),
    )
}

#[test]
fn lists_and_sets_show_only_the_items_that_come_or_go() {
    assert_eq!(lines(json!([80, 443, 5432]), json!([22, 80, 443, 5432])), ["x[0]: - -> 22"]);
    assert_eq!(lines(json!(["a", "b", "c"]), json!(["a", "c"])), [r#"x[1]: "b" -> -"#]);
    let rule = |port: u16, from: &str| json!({"from_port": port, "to_port": port, "cidr": [from]});
    let [web, db] = [rule(443, "0.0.0.0/0"), rule(5432, "10.0.0.0/8")];
    assert_eq!(
        lines(json!([db, web]), json!([rule(22, "10.0.0.0/8"), db, web])),
        [r#"x[0].cidr: - -> ["10.0.0.0/8"]"#, "x[0].from_port: - -> 22", "x[0].to_port: - -> 22"]
    );
    // The edited item has another place in the set now.
    assert_eq!(
        lines(json!([db, web]), json!([web, rule(5432, "0.0.0.0/0")])),
        [
            r#"x[1].cidr[0]: "10.0.0.0/8" -> "0.0.0.0/0" # in the item with from_port 5432, to_port 5432; its item has moved from x[0]"#
        ]
    );
}

#[test]
fn a_new_order_and_a_null_are_changes_too() {
    assert_eq!(
        lines(json!([{"name": "a"}, {"name": "b"}]), json!([{"name": "b"}, {"name": "a"}])).len(),
        2
    );
    assert_eq!(
        lines(json!({"a": 1}), json!({"a": 2, "b": null})),
        ["x.a: 1 -> 2", "x.b: - -> null"]
    );
    assert_eq!(lines(json!([1, null]), json!([1])), ["x[1]: null -> -"]);
}

#[test]
fn json_and_yaml_in_strings_are_compared_by_structure() {
    let policy = |actions: Value| {
        json!({"Statement": [{"Sid": "log"}, {"Sid": "s3", "Action": actions}]}).to_string()
    };
    assert_eq!(
        lines(policy(json!(["s3:Get"])).into(), policy(json!(["s3:Get", "s3:Put"])).into()),
        [r#"x.Statement[1].Action[1]: - -> "s3:Put" # in the item with Sid "s3""#]
    );
    assert_eq!(lines(Value::Null, r#"{"a":{"b":[1]}}"#.into()), ["x.a.b: - -> [1]"]);
    let values = |replicas| format!("# chart\nimage: {{tag: v1}}\nweb:\n  replicas: {replicas}\n");
    assert_eq!(lines(values(2).into(), values(3).into()), ["x.web.replicas: 2 -> 3"]);
    assert!(
        lines(r#"{"a": 1}"#.into(), r#"{"a":1}"#.into())[0]
            .ends_with("only the formatting differs")
    );
}

#[test]
fn text_is_compared_as_text_where_its_structure_would_hide_a_change() {
    let pairs = [
        ("#cloud-config\na: 1\n", "#!/bin/sh\na: 2\n"),
        (r#"{"Effect":"Deny","n":1}"#, r#"{"Effect":"Allow","Effect":"Deny","n":2}"#),
        ("version: 1.1\nn: 1\n", "version: 1.10\nn: 2\n"),
        ("ssl: \"off\"\nn: 1\n", "ssl: off\nn: 2\n"),
        ("echo one\necho two\n", "echo one\necho three\n"),
    ];
    for (before, after) in pairs {
        assert_eq!(
            lines(before.into(), after.into()),
            [format!("x: {} -> {}", json!(before), json!(after))]
        );
    }
}

#[test]
fn marks_hide_their_own_part_and_its_computed_copy() {
    let value = |word| json!({"password": word, "user": "app"});
    let mut planned = resource(
        "terraform_data.a",
        &["update"],
        json!({"input": value("old"), "output": value("old")}),
        json!({"input": value("old")}),
    );
    planned["change"]["after_sensitive"] = json!({"input": {"password": true, "user": true}});
    planned["change"]["before_sensitive"] = json!({"input": {"password": true}});
    planned["change"]["after_unknown"] = json!({"output": true});
    assert_eq!(
        lines_of(planned, &Guard::default()),
        [
            "input.user: Sensitive -> Sensitive # the same value, which becomes sensitive",
            "output: Sensitive -> KnownAfterApply"
        ]
    );
}

#[test]
fn the_guard_finds_credentials_and_no_ordinary_word() {
    let mut guard = Guard::default();
    let database = json!({"engine": "postgres", "username": "app", "port": 5432, "host": "db01.internal.test",
        "region": "eu-west-1", "password": "letmein", "dsn": "x7Kq92mfLp"});
    guard.add_secret("db", &database.to_string().into());
    guard.add_secret("conf", &"user: admin\ntoken: yaml-canary\n".into());
    guard.add_secret("stage", &"production".into());
    guard.add_secret("key", &"first/canary".into());
    for ordinary in
        ["postgres", "app", "5432", "0.0.0.0/0", "eu-west-1a", "db01.internal.test", "production"]
    {
        assert!(!guard.finds(&ordinary.into()), "{ordinary}");
    }
    for secret in
        ["pg://app:letmein@db", "X7KQ92MFLP", "yaml-canary", "first%2Fcanary", "Zmlyc3QvY2FuYXJ5"]
    {
        assert!(guard.finds(&secret.into()), "{secret}");
    }
}

#[test]
fn reads_alone_are_no_change_and_a_forgotten_resource_is_not_destroyed() {
    let read = resource("data.a.b", &["read"], Value::Null, json!({"a": 1}));
    assert!(show(&diff_of(std::slice::from_ref(&read), &[]), &Guard::default()).is_empty());
    let anew = resource("a.b", &["forget", "create"], json!({"a": 1}), json!({"a": 2}));
    let shown = show(&diff_of(&[read, anew], &[]), &Guard::default());
    let actions = Vec::from_iter(shown.iter().map(|resource| resource.action));
    assert_eq!(actions, [ResourceAction::Forget, ResourceAction::Create, ResourceAction::Read]);
    assert!(shown.iter().all(|resource| resource.counts().destroy == 0));
}

#[test]
fn the_meaning_has_what_changes_and_nothing_else() {
    let meaning = |ignored: u8, stamp: u8, size: u8| {
        let (before, after) = (
            json!({"ignored": ignored, "size": 0}),
            json!({"ignored": ignored, "size": size, "stamp": stamp}),
        );
        diff_of(
            &[resource(r#"module.m["k"].a.b[0]"#, &["update"], before, after)],
            &["module.m.a.b.stamp"],
        )
        .meaning()
    };
    assert_eq!(meaning(1, 1, 1), meaning(2, 2, 1));
    assert_ne!(meaning(1, 1, 1), meaning(1, 1, 2));
}

/// Makes outlines, and real plans that fill them in.
struct Plans(fastrand::Rng);

impl Plans {
    /// No two scalars are equal, so a scalar that is swapped for a new one has changed.
    fn scalar(&mut self) -> Value {
        if self.0.bool() { self.0.u64(..).into() } else { format!("s{}", self.0.u64(..)).into() }
    }

    fn value(&mut self, depth: u8) -> Value {
        match self.0.u8(..if depth == 0 { 1 } else { 3 }) {
            0 => self.scalar(),
            1 => (0..self.0.usize(1..4)).map(|_| self.value(depth - 1)).collect(),
            _ => self.object(depth - 1),
        }
    }

    fn object(&mut self, depth: u8) -> Value {
        (0..self.0.usize(1..4)).map(|key| (format!("k{key}"), self.value(depth))).collect()
    }

    /// A mask that makes some parts of `value` unknown, and the pointers to the scalars that stay known.
    fn mask(&mut self, value: &Value, pointer: String, known: &mut Vec<String>) -> Value {
        match value {
            _ if !pointer.is_empty() && self.0.u8(..5) == 0 => true.into(),
            Value::Array(items) => items
                .iter()
                .enumerate()
                .map(|(at, item)| self.mask(item, format!("{pointer}/{at}"), known))
                .collect(),
            Value::Object(fields) => fields
                .iter()
                .map(|(key, field)| {
                    (key.clone(), self.mask(field, format!("{pointer}/{key}"), known))
                })
                .collect(),
            _ => {
                known.push(pointer);
                false.into()
            }
        }
    }

    /// One resource in the outline and in the real plan, and its known scalars.
    fn pair(&mut self, number: usize) -> (Value, Value, Vec<String>) {
        let (old, new) = (self.object(2), self.object(2));
        let (actions, before, after): (&[&str], _, _) = match self.0.u8(..5) {
            0 => (&["create"], Value::Null, new),
            1 => (&["update"], old, new),
            2 => (&["delete", "create"], old, new),
            3 => (&["delete"], old, Value::Null),
            _ => (&["no-op"], old.clone(), old),
        };
        let real = resource(&format!("a.r{number}"), actions, before, after.clone());
        let (mut outline, mut known) = (real.clone(), Vec::new());
        if after.is_object() && actions != ["no-op"] {
            outline["change"]["after_unknown"] = self.mask(&after, String::new(), &mut known);
        }
        (outline, real, known)
    }

    /// Makes `real` go beyond its outline in one way, and names that way. `None` if the one that was drawn
    /// does not fit the resource.
    fn spoil(&mut self, real: &mut Value, known: &[String]) -> Option<&'static str> {
        let change = &mut real["change"];
        let pointer = self.0.choice(known).cloned();
        let action = change["actions"][0].as_str().unwrap().to_owned();
        let is_replaced = change["actions"].as_array().unwrap().len() == 2;
        Some(match self.0.u8(..9) {
            0 => {
                *change["after"].pointer_mut(&pointer?).unwrap() = self.scalar();
                "a known value changes"
            }
            1 => {
                *change["after"].pointer_mut(&pointer?).unwrap() = Value::Null;
                change["after_unknown"] = true.into();
                "a known value becomes unknown"
            }
            2 => {
                pointer?;
                change["after"]["further"] = self.scalar();
                "an attribute is added"
            }
            3 => {
                let list = pointer?.rsplit_once('/')?.0.to_owned();
                change["after"].pointer_mut(&list)?.as_array_mut()?.push(self.scalar());
                "a list grows"
            }
            4 if !is_replaced && action != "delete" => {
                change["actions"] =
                    if action == "no-op" { json!(["update"]) } else { json!(["delete", "create"]) };
                "the action is stronger"
            }
            5 if action != "delete" || is_replaced => {
                (change["actions"], change["after"]) =
                    (json!([self.0.choice(["delete", "forget"])]), Value::Null);
                "it is removed"
            }
            6 if is_replaced => {
                change["actions"] = json!(["create", "delete"]);
                "the order of the replacement changes"
            }
            7 => {
                change["importing"] = json!({"id": "other"});
                "it is imported"
            }
            8 if action != "no-op" => {
                real["address"] = "a.new".into();
                "the address is new"
            }
            _ => return None,
        })
    }
}

#[test]
fn whatever_a_real_plan_adds_strengthens_or_changes_beyond_the_unknowns_is_found() {
    let mut ways = BTreeMap::<_, usize>::new();
    for seed in 0..3000 {
        let mut plans = Plans(fastrand::Rng::with_seed(seed));
        let pairs = Vec::from_iter((0..plans.0.usize(1..4)).map(|number| plans.pair(number)));
        let outline = diff_of(&Vec::from_iter(pairs.iter().map(|pair| pair.0.clone())), &[]);
        let mut real = Vec::from_iter(pairs.iter().map(|pair| pair.1.clone()));
        assert_eq!(beyond(&outline, &diff_of(&real, &[])), [""; 0], "seed {seed}");

        let at = plans.0.usize(..real.len());
        if let Some(way) = plans.spoil(&mut real[at], &pairs[at].2) {
            assert!(!beyond(&outline, &diff_of(&real, &[])).is_empty(), "seed {seed}: {way}");
            *ways.entry(way).or_default() += 1;
        }
    }
    assert!(ways.len() == 9 && ways.values().all(|count| *count > 30), "{ways:?}");
}

#[test]
fn a_real_plan_may_do_less_than_its_outline_but_nothing_from_another_start() {
    let before = json!({"subnet": "a", "size": 1, "arn": "x", "ports": ["m"]});
    let mut outline = resource(
        "a.b",
        &["delete", "create"],
        before.clone(),
        json!({"size": 2, "ports": ["m", null]}),
    );
    outline["change"]["after_unknown"] =
        json!({"subnet": true, "arn": true, "ports": [false, true]});
    let found = |before: &Value, after: Value| {
        beyond(
            &diff_of(std::slice::from_ref(&outline), &[]),
            &diff_of(&[resource("a.b", &["update"], before.clone(), after)], &[]),
        )
    };
    // The item of the set has sorted before the known one.
    let after = json!({"subnet": "a", "size": 2, "arn": "x", "ports": ["b", "m"]});
    assert_eq!(found(&before, after.clone()), [""; 0]);
    assert_eq!(
        found(&json!({"subnet": "a", "size": 9, "arn": "x", "ports": ["m"]}), after),
        ["a.b.size differs"]
    );
}
