//! Components, their uses, and `render`.

use crate::support::*;
use crate::values::rendered;

/// `spec` is the inside of a flow mapping.
fn document(kind: &str, name: &str, spec: &str) -> String {
    format!(
        "---\napiVersion: countersign/v1\nkind: {kind}\nmetadata: {{name: {name}}}\nspec: {{{spec}}}\n"
    )
}

const TEAM: &str = r#"apiVersion: countersign/v1
kind: Component
metadata: {name: team}
spec:
  parameters:
    team: {pattern: "[a-z0-9-]+", description: the team's name}
    ttl: {default: 1h}
  manifests:
    - {path: "sys/mounts/<var:team>", data: {type: kv}}
    - path: sys/policies/acl/<var:team>-ro
      data: {policy: 'path "<var:team>/*" { capabilities = ["read"] }'}
    - path: sys/policies/acl/<var:team>-rw
      data: {policy: 'path "<var:team>/*" { capabilities = ["update"] }'}
    - path: auth/token/roles/<var:team>
      data: {allowed_policies: ["<var:team>-ro"], token_period: "<var:ttl>"}
    - name: <var:team>-group
      path: identity/group/name/<var:team>
      data: {policies: ["<var:team>-rw"]}
    - path: <var:team>/group
      dependencies: ["<var:team>-group"]
      data: {id: "<<var:team>-group:id>"}
"#;

fn teams(names: impl Iterator<Item = usize>) -> String {
    let items: String = names.map(|n| format!("    - {{team: team-{n}}}\n")).collect();
    format!(
        "apiVersion: countersign/v1\nkind: Use\nmetadata: {{name: teams}}\nspec:\n  component: team\n  forEach:\n{items}"
    )
}

fn by_hand(team: &str) -> String {
    format!(
        "path: sys/mounts/{team}\ndata:\n  type: kv\n---\n\
         path: sys/policies/acl/{team}-ro\ndata:\n  policy: path \"{team}/*\" {{ capabilities = [\"read\"] }}\n---\n\
         path: sys/policies/acl/{team}-rw\ndata:\n  policy: path \"{team}/*\" {{ capabilities = [\"update\"] }}\n---\n\
         path: auth/token/roles/{team}\ndata:\n  token_period: 1h\n  allowed_policies: [{team}-ro]\n---\n\
         name: {team}-group\npath: identity/group/name/{team}\ndata:\n  policies: [{team}-rw]\n---\n\
         path: {team}/group\ndependencies: [{team}-group]\ndata:\n  id: <{team}-group:id>\n"
    )
}

#[test]
fn moving_72_manifests_into_a_component_plans_nothing_and_neither_does_reordering() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    (0..12)
        .for_each(|n| _ = project.write(&format!("teams/{n}.yaml"), by_hand(&format!("team-{n}"))));
    project.apply().exits(0).says("72 applied");
    vault.writes();
    project.remove("teams").write("team.yaml", TEAM).declare(teams(0..12));
    assert_eq!((project.changes(), &project.plan()["unchanged"]), (Vec::new(), &json!(72)));
    project.declare(teams((0..12).rev())).apply().exits(0);
    assert_eq!(vault.writes(), [""; 0]);

    assert_eq!(project.declare(teams(0..13)).changes().len(), 6);
    project.declare(teams(1..12));
    let removal = project.planned("sys/mounts/team-0");
    assert_eq!((&removal["action"], &removal["gated"]), (&json!("delete"), &json!(true)));
    project.comment().lacks("out of sight");

    // The way back out of a component plans nothing either.
    let expanded = project
        .declare(teams(0..12))
        .run(&["render"])
        .exits(0)
        .says("# team.yaml:9:7 (expanded from main.yaml:7:7)");
    project.remove("team.yaml").declare(expanded.stdout).assert_settled();
}

#[test]
fn equal_changes_are_folded_and_the_one_that_differs_is_not() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project.write("team.yaml", TEAM).declare(teams(0..39)).apply().exits(0);
    let comment = project
        .edit("team.yaml", "[\"read\"]", "[\"read\", \"list\"]")
        .comment()
        .says("39 to update")
        .says("and 38 more");
    assert_eq!(comment.stdout.matches("```diff").count(), 1);
    (0..39).for_each(|n| {
        assert!(comment.stdout.contains(&format!("team-{n}-ro")), "{}", comment.stdout);
    });

    project
        .edit("team.yaml", "default: 1h", "default: 2h")
        .change("team: team-7}", "team: team-7, ttl: 700h}");
    let comment = project
        .comment()
        .says("and 37 more")
        .says("<code>auth/token/roles/team-7</code> (")
        .says("700h");
    assert_eq!(comment.stdout.matches("```diff").count(), 3);
}

#[test]
fn values_come_from_the_item_then_with_then_the_default_and_pass_through_nested_uses() {
    let project = Project::new();
    let role = "parameters: {name: {}, ttl: {default: '<var:ttl>'}, tags: {default: []}, label: {default: '<var:name>!'}}, \
                manifests: [{path: 'auth/token/roles/<var:name>', data: {ttl: '<var:ttl>', tags: '<var:tags>', label: '<var:label>', domain: '<var:domain>'}}]";
    let pair = "parameters: {team: {}, roles: {}}, manifests: [\
                {kind: Use, metadata: {name: main}, spec: {component: role, with: {name: '<var:team>'}}}, \
                {kind: Use, metadata: {name: more}, spec: {component: role, with: {ttl: 2h}, forEach: '<var:roles>'}}]";
    project
        .write("countersign.yaml", "variables: {ttl: 1h, domain: example.test, teams: [{team: a, roles: [{name: b}, {name: c, ttl: 3h, tags: [x]}]}, {team: d, roles: []}]}")
        .declare(document("Use", "all", "component: pair, forEach: '<var:teams>'") + &document("Component", "role", role) + &document("Component", "pair", pair));
    let expected = [("a", "1h", json!([])), ("b", "2h", json!([])), ("c", "3h", json!(["x"])), ("d", "1h", json!([]))].map(|(name, ttl, tags)| {
        json!({"path": format!("auth/token/roles/{name}"), "data": {"ttl": ttl, "tags": tags, "label": format!("{name}!"), "domain": "example.test"}})
    });
    assert_eq!(rendered(&project), expected);
}

#[test]
fn a_component_makes_workspaces_and_providers() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let stack = "parameters: {name: {}, size: {default: 1}}, manifests: [\
        {apiVersion: tofu.stackngo.io/v1alpha1, kind: Provider, metadata: {name: 'local-<var:name>'}, spec: {type: local}}, \
        {apiVersion: tofu.stackngo.io/v1alpha1, kind: Workspace, metadata: {name: '<var:name>'}, \
         spec: {module: {source: ./module}, providers: [{name: 'local-<var:name>'}], vars: {size: '<var:size>', text: '${kept} <var:name>'}}}, \
        {path: 'secret/data/<var:name>', dependencies: ['<var:name>'], data: {data: {made: '<<var:name>:made>'}}}]";
    project
        .module("module", "variable \"size\" {}\nvariable \"text\" {}\noutput \"made\" { value = [var.size, var.text] }")
        .declare(document("Component", "stack", stack) + &document("Use", "stacks", "component: stack, forEach: [{name: a}, {name: b, size: 2}]"));
    project.run(&["validate"]).exits(0).says("2 Vault resources, 2 Workspaces, 2 Providers");
    project.apply().exits(0);
    assert_eq!(vault.get("secret/data/a")["data"]["made"], json!([1, "${kept} a"]));
    assert_eq!(vault.get("secret/data/b")["data"]["made"], json!([2, "${kept} b"]));
}

#[test]
fn every_mistake_is_reported_in_one_run_with_both_lines_and_before_any_request() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let uses = "\
apiVersion: countersign/v1
kind: Use
metadata: {name: teams}
spec:
  component: team
  forEach:
    - {team: a, tll: 1h}
    - {ttl: 1h}
    - {team: '*'}
    - {team: b}
    - {team: b}
    - {team: c, ttl: '<var:domian>'}
";
    let selfish = "manifests: [{kind: Use, metadata: {name: again}, spec: {component: selfish}}]";
    let broken = "parameters: {hosts: {}}, manifests: [{path: secret/data/x, data: {a: 'on <var:hosts>', b: '<file:../x>'}}, {path: secret/data/y, environments: [prdo], dta: {}}]";
    project
        .write("countersign.yaml", "variables: {domain: a}\nenvironments: {prod: {}}")
        .write("team.yaml", TEAM)
        .write("selfish.yaml", document("Component", "selfish", selfish))
        .write("broken.yaml", document("Component", "broken", broken))
        .write(
            "more.yaml",
            document("Use", "x", "component: taem")
                + &document("Use", "y", "component: broken, with: {hosts: [a]}"),
        )
        .declare(uses);
    let errors =
        project.run(&["apply", "--env", "prod", "--format", "json"]).exits(1).json()["errors"]
            .clone();
    let errors = Vec::from_iter(errors.as_array().unwrap().iter().map(Value::to_string));
    let printed = project.run(&["validate"]).exits(1).stderr;
    let expected: [&[&str]; 11] = [
        &["no parameter `tll`", "did you mean `ttl`", "main.yaml:7", "team.yaml:1"],
        &["needs a value for the parameter `team` (the team's name)", "team.yaml:6", "main.yaml:8"],
        &["does not match its pattern, `[a-z0-9-]+`", "team.yaml:6", "main.yaml:9"],
        &["sys/mounts/b", "team.yaml:9", "main.yaml:10", "main.yaml:11"],
        &["unknown variable `domian`", "did you mean `domain`", "main.yaml:12"],
        &["unknown component `taem`", "did you mean `team`", "more.yaml:5"],
        &["`selfish` uses itself", "selfish.yaml:5"],
        &["is a list", "broken.yaml:5", "more.yaml:7"],
        &["is outside the project", "broken.yaml:5", "more.yaml:7"],
        &["`prdo` is not declared", "did you mean `prod`", "broken.yaml:5", "more.yaml:7"],
        &["`dta`", "did you mean `data`", "broken.yaml:5", "more.yaml:7"],
    ];
    for words in expected {
        assert!(
            printed.split("error: ").any(|error| words.iter().all(|word| error.contains(word))),
            "{words:?} in:\n{printed}"
        );
        assert!(errors.iter().any(|error| error.contains(words[0])), "{words:?} in {errors:#?}");
    }
    assert!(vault.proxy.take().is_empty());
}

#[test]
fn a_pattern_of_its_own_lets_a_parameter_hold_more_but_never_dots_alone() {
    let project = Project::new();
    let component = "parameters: {folder: {pattern: '[a-z./]+'}}, manifests: [{path: 'secret/data/<var:folder>/a', data: {data: {}}}]";
    let with = |folder: &str| {
        project.declare(
            document("Component", "c", component)
                + &document(
                    "Use",
                    "u",
                    &format!("component: c, with: {{folder: {}}}", json!(folder)),
                ),
        )
    };
    assert_eq!(rendered(with("a/b"))[0]["path"], "secret/data/a/b/a");
    project.write("countersign.yaml", "variables: {inner: b/c}");
    assert_eq!(rendered(with("a/<var:inner>"))[0]["path"], "secret/data/a/b/c/a");
    for folder in ["a*", "a\n", "..", "a/../b"] {
        with(folder).run(&["validate"]).exits(1);
    }
}

#[test]
fn expansion_past_a_limit_is_refused() {
    let project = Project::new();
    let chain = |depth: usize, spec: &str, leaf: &str| {
        let level = |n: usize| {
            let inner = format!(
                "{{kind: Use, metadata: {{name: u}}, spec: {{component: c{}, {spec}}}}}",
                n + 1
            );
            document(
                "Component",
                &format!("c{n}"),
                &format!(
                    "parameters: {{a: {{default: text}}}}, manifests: [{}]",
                    if n < depth { &inner } else { leaf }
                ),
            )
        };
        (0..=depth).map(level).collect::<String>() + &document("Use", "top", "component: c0")
    };
    let ten = "forEach: [{}, {}, {}, {}, {}, {}, {}, {}, {}, {}]";
    for (text, words) in [
        (chain(9, ten, "{path: a/b, data: {}}"), "limit of 50000 documents"),
        (chain(9, ten, ""), "values"),
        (chain(12, &format!("with: {{a: '{}'}}", "<var:a>".repeat(250)), ""), "32 MiB of text"),
        (chain(40, "with: {}", ""), "16 levels of uses"),
    ] {
        let run = project.declare(text).run(&["validate"]).exits(1).says(words).says("main.yaml:");
        assert_eq!(run.stderr.matches("error: ").count(), 1, "{}", run.stderr);
    }
}

#[test]
fn another_tools_component_is_skipped_and_ours_is_read_strictly() {
    let project = Project::new();
    project.declare(policy("p", "read"));
    for foreign in [
        "kind: Component\nspec: {type: service}",
        "apiVersion: backstage.io/v1alpha1\nkind: Component",
        "apiVersion: countersignature.example/v1\nkind: Signer",
        "environments: [dev]",
    ] {
        project
            .write("other.yaml", foreign)
            .run(&["validate"])
            .exits(0)
            .says("1 Vault resource")
            .says("skipped");
    }
    for (text, words) in [
        (document("Componet", "c", "manifests: []"), "did you mean `Component`"),
        (document("Component", "c", "manifest: []"), "did you mean `manifests`"),
        (document("Component", "c", "manifests: []").replace("/v1", "/v2"), "unknown `apiVersion`"),
        (document("Use", "u", "component: c, forEach: ~"), "`forEach` is empty"),
    ] {
        project.write("other.yaml", text).run(&["validate"]).exits(1).says(words);
    }
}

#[test]
fn what_a_use_made_is_not_deleted_because_the_use_dropped_out_of_sight() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project
        .write("countersign.yaml", "approval: {vault: auto}")
        .write("team.yaml", TEAM)
        .write("teams.yaml", teams(0..2));
    project.declare(policy("p", "read")).apply().exits(0);
    project
        .write(".gitignore", "teams*")
        .apply()
        .exits(3)
        .says("out of sight: `teams.yaml` matches `teams*`");
    assert!(vault.has("sys/policies/acl/team-0-ro"));
    project.remove("teams.yaml").apply().exits(0);
    assert!(!vault.has("sys/policies/acl/team-0-ro"));
}

#[test]
fn render_hides_literal_passwords_unless_it_is_asked_for_them() {
    let project = Project::new();
    project.write("countersign.yaml", "variables: {word: hunter2-hunter2}");
    project.declare("path: auth/userpass/users/a\ndata: {password: '<var:word>', other_password: '<secret:a.b>'}");
    for format in ["text", "json"] {
        project
            .run(&["render", "--format", format])
            .exits(0)
            .lacks("hunter2")
            .says("<secret:a.b>")
            .says("--show-sensitive");
    }
    project.run(&["render", "--show-sensitive"]).exits(0).says("password: hunter2-hunter2");
}

#[test]
fn slips_that_would_reach_vault_as_text_or_as_a_nested_list_are_named() {
    let project = Project::new();
    let with = |data: &str| {
        let component = format!(
            "parameters: {{team: {{}}, extra: {{default: [a]}}}}, manifests: [{{path: 'auth/token/roles/<var:team>', data: {data}}}]"
        );
        project
            .declare(
                document("Component", "c", &component)
                    + &document("Use", "u", "component: c, forEach: [{team: file}, {team: b}]"),
            )
            .run(&["validate"])
    };
    for slip in ["<team>", "<vars:team>", "<Var:team>", "<var.team>"] {
        let run = with(&format!("{{note: 'of {slip}'}}")).exits(0).says("write `<var:team>`");
        assert_eq!(run.stderr.matches("is text, and is not replaced").count(), 1);
    }
    with("{note: 'of <<var:team>:id>'}").exits(0);
    with("{allowed_policies: [b, '<var:extra>']}").exits(1).says("lists are not joined");
    project
        .declare("kind: Use\nmetadata: {name: u}\nspec: {component: c}")
        .run(&["validate"])
        .says("write `apiVersion: countersign/v1`");
}
