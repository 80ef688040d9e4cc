//! Reading manifests and the config: what is refused, and what gives the same plan.

use crate::support::server::{Response, Server};
use crate::support::*;

#[test]
fn every_problem_is_reported_in_one_run_and_nothing_is_sent_or_stored() {
    let cases = [
        ("broken", "path: a/b\ndata: {a: [}\n", "2", "invalid YAML"),
        ("unknown", "path: a/c\nnamespce: x\ndata: {}\n", "2", "did you mean `namespace`?"),
        ("key", "path: a/d\ndata: {}\ndata: {}\n", "3", "duplicate"),
        ("keys", "path: a/e\ndata:\n  1: a\n  '1': b\n", "4", "duplicate"),
        (
            "name",
            "name: n\npath: a/f\ndata: {}\n---\nname: n\npath: a/g\ndata: {}\n",
            "5",
            "duplicate name `n`",
        ),
        (
            "writers",
            "path: sys/policies/acl/Dev\ndata: {}\n---\npath: sys/policy/dev\ndata: {}\n",
            "4",
            "write the same object",
        ),
        ("missing", "path: a/h\ndata: {}\ndependencies: [a/hh]\n", "3", "`a/hh` is not declared"),
        (
            "cycle",
            "name: x\npath: a/i\ndata: {}\ndependencies: [y]\n---\nname: y\npath: a/j\ndata: {}\ndependencies: [z]\n---\nname: z\npath: a/k\ndata: {}\ndependencies: [x]\n",
            "1",
            "DependencyCycle: x -> y -> z -> x",
        ),
        ("template", "path: a/l\ndata:\n  id: <x:id>\n", "3", "add `x` to `dependencies`"),
        ("dots", "data: {}\npath: a/../sys/seal\n", "2", "`..`"),
        ("query", "data: {}\npath: a/m?version=1\n", "2", "a query"),
        ("revision", "path: a/n\ndata: {}\nrevision: -1\n", "3", "whole number"),
        ("method", "path: a/o\ndata: {}\nmethod: PUT\n", "3", "use one of POST, GET"),
        ("number", "path: a/p\ndata:\n  version: 1.10\n", "3", "put it in quotes"),
        (
            "huge",
            "path: a/q\ndata:\n  id: 123456789012345678901234567890123456789012\n",
            "3",
            "put it in quotes",
        ),
        ("tag", "path: a/r\ndata:\n  a: !secret b\n", "3", "invalid YAML"),
        ("no-data", "path: a/s\n", "1", "no `data`"),
        (
            "secrets",
            "path: a/t\ndata:\n  a: <secret:a-b.c>\n  b: <secret:a_b.c>\n",
            "4",
            "both be read from COUNTERSIGN_SECRET_A_B__C",
        ),
        ("list", "- path: a/u\n  data: {}\n", "1", "a list of resources"),
    ];
    let server = Server::start(|_| Response::bytes(500, ""));
    let project = Project::new();
    project.set("VAULT_ADDR", &server.url).set("VAULT_TOKEN", "any");
    for (name, text, ..) in cases {
        project.write(&format!("{name}.yaml"), text);
    }
    let report = project.run(&["validate", "--format", "json"]).exits(1).json();
    let errors = report["errors"].as_array().unwrap();
    for (name, _, line, words) in cases {
        let found: Vec<&Value> =
            errors.iter().filter(|error| error["file"] == format!("{name}.yaml")).collect();
        assert_eq!(found.len(), 1, "{name}: {found:?}");
        assert_eq!(found[0]["line"].to_string(), line, "{}", found[0]);
        assert!(
            found[0].to_string().contains(words) && found[0]["next_step"] != "",
            "{}",
            found[0]
        );
    }
    assert_eq!(project.apply().exits(1).stderr.matches("error: ").count(), cases.len());
    assert!(server.take().is_empty() && !project.dir.join(".countersign").exists());
}

#[test]
fn however_a_file_is_saved_it_gives_the_same_plan() {
    let clean = "name: règle\npath: sys/policies/acl/p\ndata:\n  policy: |\n    # é\n    path \"a\" {}\n---\npath: auth/token/roles/r\nmethod: POST\ndata:\n  orphan: true\n  token_type: service\n";
    let project = Project::new();
    let expected = project.declare(clean).plan();
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| {
        text.encode_utf16().flat_map(unit).collect::<Vec<u8>>()
    };
    let variants = [
        clean.replace('\n', "\r\n").into_bytes(),
        format!("\u{feff}{clean}").into_bytes(),
        utf16(&format!("\u{feff}{clean}").replace('\n', "\r\n"), u16::to_le_bytes),
        utf16(&format!("\u{feff}{clean}"), u16::to_be_bytes),
        format!("---\n---\n{}{clean}...\n---\n", "# a remark\n".repeat(100)).into_bytes(),
        clean.replace("  orphan: true\n", "  <<: &shared {orphan: true}\n").into_bytes(),
        clean.replace("POST", "post").into_bytes(),
        clean
            .replace(
                "auth/token/roles/r",
                "/auth/token/roles/r/\nnamespace: /\nname: ''\nrevision: 0\ndependencies:",
            )
            .into_bytes(),
    ];
    project.write("empty.yml", "").write("remarks.yaml", "# nothing yet\n");
    for (number, variant) in variants.iter().enumerate() {
        assert_eq!(project.write("main.yaml", variant).plan(), expected, "variant {number}");
    }
}

#[test]
fn text_in_an_unknown_encoding_is_refused_at_its_line() {
    let without_mark =
        |unit: fn(u16) -> [u8; 2]| "path: a\n".encode_utf16().flat_map(unit).collect();
    let cases: [(Vec<u8>, &str); 3] = [
        (without_mark(u16::to_le_bytes), "main.yaml:1:1"),
        (without_mark(u16::to_be_bytes), "main.yaml:1:1"),
        (b"path: a\ndata: {b: caf\xe9}\n".to_vec(), "main.yaml:2:1"),
    ];
    for (bytes, place) in cases {
        Project::new()
            .write("main.yaml", bytes)
            .run(&["validate"])
            .exits(1)
            .says(&format!("{place}: the text is neither UTF-8 nor UTF-16 with a byte order mark"))
            .says("save the file as UTF-8");
    }
}

#[test]
fn a_mistake_that_an_alias_brings_names_both_places() {
    let project = Project::new();
    project.declare("path: sys/x\ndata:\n  a: &shared [1]\nrevision: *shared\n");
    project
        .run(&["validate"])
        .exits(1)
        .says("main.yaml:4:11 (expanded from main.yaml:3:14): `revision` must be a whole number");
    let error = &project.run(&["validate", "--format", "json"]).json()["errors"][0];
    assert_eq!((&error["line"], &error["expanded_from"]["line"]), (&json!(4), &json!(3)));
}

#[test]
fn scalars_reach_the_plan_as_they_are_written() {
    let project = Project::new();
    let plan = project.declare("path: sys/x\ndata: {a: 0755, b: yes, c: 1.5, d: '1.10', e: 2024-01-02, f: 1_000, g: 18446744073709551615, h: &n 7, i: *n}").plan();
    let values: Vec<&Value> = plan["changes"][0]["diff"]
        .as_array()
        .unwrap()
        .iter()
        .map(|field| &field["after"]["value"])
        .collect();
    assert_eq!(
        json!(values),
        json!(["0755", "yes", 1.5, "1.10", "2024-01-02", "1_000", u64::MAX, 7, 7])
    );
}

#[test]
fn only_the_projects_own_manifests_are_loaded() {
    let project = Project::new();
    let skipped = [
        ".hidden/a.yaml",
        "vault/.b.yaml",
        "vault/ignored.yaml",
        "vault/old/c.yaml",
        "vault/nested/d.yaml",
        "elsewhere/e.yaml",
        "vault/f.txt",
    ];
    for name in skipped {
        project.write(name, "not: [valid");
    }
    project
        .write(".gitignore", "ignored.yaml\n")
        .write("vault/nested/countersign.yaml", "")
        .write("countersign.yaml", "paths: [./vault]\nexclude: [old/]\n");
    project
        .write("vault/deep/p.yml", policy("p", "read"))
        .write("vault/chart.yaml", "kind: Service\ndata: {}\n");
    assert_eq!(project.changes(), ["create sys/policies/acl/p"]);
    project.run(&["validate"]).exits(0).says("warning: vault/chart.yaml:1:1: skipped");

    std::fs::write(project.home.path().join("outside.yaml"), policy("outside", "read")).unwrap();
    std::os::unix::fs::symlink(
        project.home.path().join("outside.yaml"),
        project.dir.join("vault/link.yaml"),
    )
    .unwrap();
    project.run(&["validate"]).exits(1).says("leads out of the project");
    project
        .write("countersign.yaml", "paths: [vualt]")
        .run(&["validate"])
        .exits(1)
        .says("does not exist");
}

#[test]
fn a_mistake_in_the_config_names_its_line() {
    let project = Project::new();
    project.write("countersign.yaml", "name: My Project\nstate:\n  stor: git\n  branch: --force\napproval: {vault: never, required: 0}\nvault: {refresh: {interval: 5s}}\n");
    let run = project
        .run(&["plan"])
        .exits(1)
        .says("countersign.yaml:3:3")
        .says("did you mean `store`?")
        .says("auto, destructive, manual")
        .says("under 1m");
    assert_eq!(run.stderr.matches("error: ").count(), 6);
}

#[test]
fn the_graph_is_drawn_with_implied_edges() {
    let project = Project::new();
    project.declare(mount("flat", "kv") + "---\nname: 'a\"]b'\npath: flat/x\ndata: {}\n");
    project
        .run(&["graph"])
        .exits(0)
        .says("flowchart LR")
        .says("n0[\"a#34;#93;b\"]")
        .says("n1 -.-> n0");
    project
        .run(&["graph", "--format", "dot"])
        .says(r#""sys/mounts/flat" -> "a\"]b" [style=dashed];"#);
    assert_eq!(
        project.run(&["graph", "--format", "json"]).json()["edges"],
        json!([{"from": "sys/mounts/flat", "to": "a\"]b", "implied": true}])
    );

    // `dependencies` may say the opposite.
    project
        .change("{type: kv}", "{type: kv}\ndependencies: ['a\"]b']")
        .run(&["graph"])
        .exits(0)
        .says("n0 --> n1")
        .lacks("-.->");
}

#[test]
fn usage_errors_exit_with_1_and_help_with_0() {
    let project = Project::new();
    assert_eq!(project.run(&["plan", "--no-such-flag"]).exits(1).stdout, "");
    let run = project.run(&["plan", "--no-such-flag", "--format", "json"]).exits(1);
    assert_eq!(run.json()["errors"][0]["message"], "unexpected argument found");
    project.run(&[]).exits(1);
    project.run(&["--help"]).exits(0).says("Exit codes");
    project.run(&["-C", "nowhere", "plan"]).exits(1).says("check the path after -C");
}

#[test]
fn a_terminal_gets_colour_and_a_question() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project.declare(policy("p", "read"));
    let on_terminal = |args: &str, answer: &str, no_color: &str| {
        let typed = project.home.path().join("typed");
        std::fs::write(&typed, answer).unwrap();
        let mut script = tool("script");
        script
            .current_dir(&project.dir)
            .envs(project.command(&[]).get_envs().map(|(name, value)| (name, value.unwrap())));
        script
            .env("TERM", "xterm")
            .env("NO_COLOR", no_color)
            .env("COUNTERSIGN", project::BINARY)
            .stdin(std::fs::File::open(typed).unwrap());
        Run::of(script.args([
            "--quiet",
            "--return",
            "--command",
            &format!("\"$COUNTERSIGN\" {args}"),
            "/dev/null",
        ]))
    };
    on_terminal("plan", "", "").exits(0).says("\u{1b}[32m");
    on_terminal("plan", "", "1").exits(0).lacks("\u{1b}[");
    on_terminal("apply", "no\n", "1").exits(1).says("Apply? [y/N]");
    assert!(!vault.has("sys/policies/acl/p"));
    on_terminal("apply", "yes\n", "1").exits(0).says("1 applied");
}

#[test]
fn what_would_silently_read_as_a_deletion_stops_the_run() {
    let project = Project::new();
    project
        .declare("Path: a/b\nData: {}\n")
        .run(&["validate"])
        .exits(1)
        .says("did you mean `path`?");
    project
        .remove("main.yaml")
        .write("countersign.yaml", "paths: [prod]")
        .write("common/p.yaml", policy("p", "read"));
    std::fs::create_dir_all(project.dir.join("prod/shared")).unwrap();
    std::os::unix::fs::symlink("../common", project.dir.join("prod/common")).unwrap();
    project
        .write(".gitmodules", "[submodule \"a\"]\n\tpath = prod/shared\n")
        .run(&["validate"])
        .exits(1)
        .says("a linked folder")
        .says("not checked out");
    project.run(&["-C", "common", "apply"]).exits(1).says("lies inside the project");
}

#[test]
fn a_broken_document_hides_no_other_problem_and_quotes_no_password() {
    let project = Project::new();
    project.declare("name: a\npath: a/a\ndata:\n  password: !Hunter2xyz\n---\npath: a/b\nrevision: x\ndependencies: [a]\ndata: {h: 'Bearer <a:token>'}\n");
    let run = project
        .run(&["validate"])
        .exits(1)
        .says("error: main.yaml:4")
        .says("error: main.yaml:7")
        .says("part of a longer text")
        .lacks("Hunter2");
    assert_eq!(run.stderr.matches("error: ").count(), 2);
}
