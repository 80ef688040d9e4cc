//! Variables, included files, `!literal`, and templates inside text.

use crate::support::tofu::{provider, workspace};
use crate::support::*;

const DATABASE: &str = r#"
variable "host" { default = "db.example" }
resource "terraform_data" "it" { input = var.host }
output "host" { value = terraform_data.it.output }
output "port" { value = 5432 }
output "hosts" { value = ["a", "b"] }
output "password" {
  value     = "hunter-${terraform_data.it.id}"
  sensitive = true
}
"#;

fn configured(config: &str) -> Project {
    let project = Project::new();
    project.write("countersign.yaml", config);
    project
}

/// The expanded manifests.
#[track_caller]
pub fn rendered(project: &Project) -> Vec<Value> {
    let all = project.run(&["render", "--format", "json", "--show-sensitive"]).exits(0).json();
    all["manifests"].as_array().unwrap().iter().map(|one| one["manifest"].clone()).collect()
}

#[test]
fn a_variable_keeps_its_type_as_a_whole_value_and_works_in_text_names_paths_and_keys() {
    let project = configured("variables: {team: web, uses: 3, on: true, db: {hosts: [a, b]}}");
    project.declare(
        "name: <var:team>-role\npath: auth/approle/role/<var:team>\ndata:\n  uses: <var:uses>\n  on: <var:on>\n  \
         hosts: <var:db.hosts>\n  <var:team>_note: <var:uses> times on <var:db.hosts.1>, <var:on>",
    );
    let data =
        json!({"uses": 3, "on": true, "hosts": ["a", "b"], "web_note": "3 times on b, true"});
    assert_eq!(
        rendered(&project),
        [json!({"name": "web-role", "path": "auth/approle/role/web", "data": data})]
    );
}

#[test]
fn a_value_is_replaced_once_and_adds_neither_yaml_nor_a_template() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let values = [
        "x\nadmin: true",
        "\", \"b\": \"c",
        "<var:v0>",
        "<file:countersign.yaml>",
        "<secret:app.key>",
        "a <secret:app.key> b",
        "countersign:text:[\"a\",\"<secret:app.key>\",\"b\"]",
        "secret:app.key>",
    ];
    let named = || values.iter().enumerate().map(|(index, value)| (format!("v{index}"), *value));
    let variables = Value::from_iter(named());
    let uses = named().flat_map(|(name, _)| {
        [(name.clone(), format!("<var:{name}>")), (format!("in_{name}"), format!("<<var:{name}>"))]
    });
    project
        .set("COUNTERSIGN_SECRET_APP__KEY", "must-not-be-read")
        .write("countersign.yaml", json!({"edition": 2, "variables": variables}).to_string())
        .declare(
            json!({"path": "secret/data/a", "data": {"data": Value::from_iter(uses)}}).to_string(),
        );
    project.apply().exits(0);
    let sent = vault.get("secret/data/a")["data"].clone();
    for (name, value) in named() {
        assert_eq!(
            (&sent[&name], &sent[format!("in_{name}")]),
            (&json!(value), &json!(format!("<{value}")))
        );
    }
    assert_eq!(sent.as_object().unwrap().len(), 2 * values.len());
    project.assert_settled();
    assert_eq!(project.drifted(), [""; 0]);
}

#[test]
fn text_of_vault_and_opentofu_look_alikes_and_literals_stay_as_they_are() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let kept = [
        "{{identity.entity.id}} and ${var.team} and $${x}",
        "<b>bold</b>, a < b > c, <var>, <var:>, < var:team >",
        "<mailto:someone@example.test> and <https://example.test/a> and <file:///etc/hosts>",
        "<xsl:template> of <unknown:key>",
    ];
    let plain: String =
        kept.iter().enumerate().map(|(n, text)| format!("    k{n}: {}\n", json!(text))).collect();
    project.write("countersign.yaml", "edition: 2\nvariables: {team: web}").declare(format!(
        "path: secret/data/a\ndata:\n  data:\n{plain}    var: !literal <var:team>\n    whole: !literal <secret:app.key>\n    \
         number: !literal 1.10\n    block: !literal |\n      a <secret:app.key> <file:x>\n"
    ));
    project.apply().exits(0);
    let mut expected = json!({"var": "<var:team>", "whole": "<secret:app.key>", "number": "1.10", "block": "a <secret:app.key> <file:x>\n"});
    kept.iter().enumerate().for_each(|(n, text)| expected[format!("k{n}")] = json!(text));
    assert_eq!(vault.get("secret/data/a")["data"], expected);
    // What `render` prints means the same.
    project.declare(project.run(&["render", "--show-sensitive"]).exits(0).stdout).assert_settled();
    project
        .declare("path: a/b\ndata: {a: !litteral b}")
        .run(&["validate"])
        .exits(1)
        .says("main.yaml:2")
        .says("tag");
}

#[test]
fn a_value_cannot_add_a_path_segment_a_wildcard_or_a_rule() {
    let places = [
        "path: sys/policies/acl/<var:team>\ndata: {policy: '# none'}",
        "path: sys/policies/acl/p\nnamespace: <var:team>\ndata: {policy: '# none'}",
        "path: sys/policies/acl/p\ndata: {policy: 'path \"a/<var:team>/x\" { capabilities = [\"read\"] }'}",
        "path: sys/policy/p\ndata: {policy: '<file:p.hcl>'}",
        "path: auth/approle/role/a\ndata: {token_policies: 'default,<var:team>'}",
        "path: auth/token/roles/a\ndata: {allowed_policies_glob: ['<var:team>']}",
        "path: secret/data/a\ndata: {data: {a: '<secret:<var:team>.key>'}}",
    ];
    for value in ["*", "+", "a/b", "..", ".", "", "a,root", "a\" {} path \"sys/*", "a\nb", "{{x}}"]
    {
        let project = configured(&json!({"variables": {"team": value}}).to_string());
        project.write("p.hcl", "path \"a/<var:team>\" { capabilities = [\"read\"] }");
        for place in places {
            project
                .declare(place)
                .run(&["validate"])
                .exits(1)
                .says("does not match its pattern")
                .says("countersign.yaml:1");
        }
    }
    let project = configured("variables: {team: Web_1.eu-west}");
    project.write("p.hcl", "path \"a/<var:team>\" { capabilities = [\"read\"] }");
    for place in places {
        project.declare(place).run(&["validate"]).exits(0);
    }
}

#[test]
fn a_project_of_the_first_release_keeps_its_text() {
    let manifests = workspace("app", "vars: {a: '<var:x>', b: '<file:y>'}, providers: [{name: p}]")
        + &provider("p", "type: local, config: {a: '<var:x>'}")
        + "---\npath: secret/data/a\ndata: {data: {a: 'b <var:x> <file:y> <secret:app.key>'}}";
    let project = Project::new();
    project.module("app", "variable \"a\" {}\nvariable \"b\" {}").declare(&manifests);
    let all = rendered(&project);
    assert_eq!(all[0]["spec"]["vars"], json!({"a": "<var:x>", "b": "<file:y>"}));
    assert_eq!(all[1]["spec"]["config"], json!({"a": "<var:x>"}));
    assert_eq!(all[2]["data"]["data"]["a"], "b <var:x> <file:y> <secret:app.key>");
    for config in ["edition: 2", "variables: {z: 1}", "environments: {dev: {}}"] {
        project
            .write("countersign.yaml", config)
            .run(&["validate"])
            .exits(1)
            .says("unknown variable `x`");
    }
}

#[test]
fn a_resource_named_var_or_file_takes_that_name_back() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let source = |name| format!("name: {name}\npath: sys/mounts/secret/tune\nmethod: GET\n---\n");
    for name in ["var", "file"] {
        project.write("countersign.yaml", "variables: {max_lease_ttl: other}").declare(format!(
            "{}path: secret/data/{name}\ndependencies: [{name}]\ndata: {{data: {{a: '<{name}:max_lease_ttl>'}}}}",
            source(name)
        ));
        project.approve().exits(0);
        assert_eq!(vault.get(&format!("secret/data/{name}"))["data"]["a"], 2_764_800);
    }
}

#[test]
fn an_included_file_is_manifest_text_however_it_was_saved() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let text = "path \"<var:team>/*\" {\n  capabilities = [\"read\"]\n}\n";
    project
        .write("countersign.yaml", "variables: {team: web}")
        .write("policies/p.hcl", text)
        .write(
            "nested/main.yaml",
            "path: sys/policies/acl/p\ndata: {policy: '<file:policies/p.hcl>'}",
        );
    project.apply().exits(0);
    assert_eq!(vault.text("sys/policies/acl/p", "/policy"), text.replace("<var:team>", "web"));
    project
        .write("policies/p.hcl", format!("\u{feff}{}", text.replace('\n', "\r\n")))
        .assert_settled();
    project
        .edit("policies/p.hcl", "read", "list")
        .comment()
        .says("+     capabilities = [\"list\"]")
        .says("`web/*` gains list");
    project
        .edit("policies/p.hcl", "}", "}\n# <var:taem>")
        .run(&["validate"])
        .exits(1)
        .says("policies/p.hcl:4")
        .says("nested/main.yaml:2")
        .says("did you mean `team`");
}

#[test]
fn only_a_tracked_file_inside_the_project_is_included() {
    let project = Project::new();
    project.git(&["init", "--quiet"]);
    project
        .write("../outside", "private-text")
        .write("self", "<file:self>")
        .write("folder/a", "a")
        .write(".gitignore", "ignored");
    std::os::unix::fs::symlink("../outside", project.dir.join("link")).unwrap();
    std::os::unix::fs::symlink(".git/config", project.dir.join("config")).unwrap();
    project.write(".countersign/state.key", "private-text").commit();
    project.write("ignored", "private-text");
    let absolute = project.home.path().join("outside").display().to_string();
    for (file, words) in [
        ("../outside", "is outside the project"),
        (&absolute, "is outside the project"),
        ("link", "is outside the project"),
        (".git/config", "never read"),
        ("config", "never read"),
        ("folder/../.countersign/state.key", "never read"),
        ("ignored", "track"),
        ("missing", "does not exist"),
        ("folder", "not a regular file"),
        ("self", "includes itself"),
    ] {
        project.declare(format!("path: sys/policies/acl/p\ndata: {{policy: '<file:{file}>'}}"));
        for command in ["plan", "render"] {
            project.run(&[command]).exits(1).says(words).says("main.yaml:2").lacks("private-text");
        }
    }
}

#[test]
fn a_connection_string_holds_a_workspaces_host_and_password_and_stays_reviewable() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project
        .set("COUNTERSIGN_SECRET_APP__USER", "user-from-the-store")
        .write("countersign.yaml", "edition: 2");
    project.module("db", DATABASE).declare(
        workspace("db", "vars: {}")
            + "---\npath: secret/data/db\ndependencies: [db]\ndata:\n  data:\n    \
               url: postgres://<secret:app.user>:<db:password>@<db:host>:<db:port>/app\n    \
               api_key: literal-half-<db:port>",
    );
    project
        .comment()
        .says("postgres://<secret:app.user>:<db:password>@<db:host>:<db:port>/app")
        .says("(sensitive)<db:port>");
    project.apply().exits(0);
    let url = vault.text("secret/data/db", "/data/url");
    let password = url.split([':', '@']).nth(2).unwrap();
    assert_eq!(url, format!("postgres://user-from-the-store:{password}@db.example:5432/app"));
    assert!(password.starts_with("hunter-"));
    project.assert_settled();
    assert_eq!(project.drifted(), [""; 0]);

    project.change("vars: {}", "vars: {host: new.example}");
    assert_eq!(project.planned("secret/data/db")["follow_up"], true);
    project.apply().exits(0);
    assert_eq!(vault.text("secret/data/db", "/data/url"), url.replace("db.example", "new.example"));
    project.change(">/app", ">/other").comment().says("<db:port>/app").says("<db:port>/other");

    // A server's error may quote one of the values alone.
    let echo = format!("cannot log in with {password}");
    vault.proxy.intercept(move |request, pass| match request.method.as_str() {
        "GET" => pass(),
        _ => server::Response::json(400, json!({"errors": [echo]})),
    });
    project.apply().exits(1).says("cannot log in with");
    project.run(&["state", "show", "vault"]).exits(0);
    assert_hidden(&[password, "user-from-the-store", "literal-half"], &project.transcript.borrow());
}

#[test]
fn a_policy_holds_an_accessor_and_the_access_diff_reads_it() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let rule = "people/{{identity.entity.aliases.<login:accessor>.name}}/*";
    project.write("countersign.yaml", "edition: 2").declare(format!(
        "name: login\npath: sys/auth/userpass\ndata: {{type: userpass}}\n{}dependencies: [login]",
        policy_on("p", rule, "read")
    ));
    project.approve().exits(0);
    let accessor = vault.text("sys/auth/userpass", "/accessor");
    assert!(
        vault
            .text("sys/policies/acl/p", "/policy")
            .contains(&rule.replace("<login:accessor>", &accessor))
    );
    assert_eq!(project.drifted(), [""; 0]);
    project
        .change("\"read\"", "\"read\", \"list\"")
        .comment()
        .says(&format!("`{rule}` gains list"))
        .says("No approval is needed");
    assert_eq!(
        project.change("\"list\"", "\"sudo\"").planned("sys/policies/acl/p")["alarms"],
        json!(["sudo"])
    );
    // A value that is the first segment could be `sys`.
    project.change(rule, "<login:accessor>/*").change("\"sudo\"", "\"update\"");
    assert_eq!(project.planned("sys/policies/acl/p")["gated"], true);
}

#[test]
fn a_value_at_apply_cannot_widen_a_policy_or_be_a_list_inside_text() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project.write("countersign.yaml", "edition: 2").declare(policy_on(
        "p",
        "apps/<secret:app.team>/x",
        "read",
    ));
    for value in ["*", "a/b", "..", "a\" {} path \"sys/*"] {
        project
            .set("COUNTERSIGN_SECRET_APP__TEAM", value)
            .approve()
            .exits(1)
            .says("could change what the policy allows")
            .says("main.yaml:");
        assert!(!vault.has("sys/policies/acl/p"));
    }
    project.set("COUNTERSIGN_SECRET_APP__TEAM", "web").approve().exits(0);
    assert!(vault.text("sys/policies/acl/p", "/policy").contains("apps/web/x"));

    let more =
        "---\npath: secret/data/a\ndependencies: [db]\ndata: {data: {a: 'hosts: <db:hosts>'}}";
    project.module("db", DATABASE).write("more.yaml", workspace("db", "") + more);
    project.apply().exits(1).says("is a list, which cannot be a part of longer text");
    project
        .edit("more.yaml", "dependencies: [db]\n", "")
        .run(&["validate"])
        .exits(1)
        .says("dependencies");
}

#[test]
fn edition_one_sends_a_template_inside_text_as_it_is_and_edition_two_shows_the_change() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project.set("COUNTERSIGN_SECRET_APP__KEY", "from-the-store");
    project.declare("path: secret/data/a\ndata: {data: {a: 'key=<secret:app.key>'}}");
    project.comment().says("#### Warnings").says("edition: 2");
    project.apply().exits(0);
    assert_eq!(vault.text("secret/data/a", "/data/a"), "key=<secret:app.key>");
    assert_eq!(project.write("countersign.yaml", "edition: 2").changes(), ["update secret/data/a"]);
    project.apply().exits(0);
    assert_eq!(vault.text("secret/data/a", "/data/a"), "key=from-the-store");
}

#[test]
fn a_literal_password_beside_a_template_is_masked_and_warned_of() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project
        .set("COUNTERSIGN_SECRET_DB__HOST", "db.example")
        .write("countersign.yaml", "edition: 2");
    project.declare(r#"{path: secret/data/a, data: {data: {config: '{"host": "<secret:db.host>", "password": "Hunter2"}'}}}"#);
    project.comment().says("<secret:db.host>").says("literal");
    for command in ["render", "apply", "state show vault"] {
        project.run(&Vec::from_iter(command.split(' '))).exits(0);
    }
    assert_hidden(&["Hunter2"], &project.transcript.borrow());
}
