//! `plan --live`, and the check of the token's rights before an apply.

use crate::support::forge::{Flavor, Team};
use crate::support::postgres::Postgres;
use crate::support::*;

/// The policy that the manual gives.
pub fn read_only_policy() -> String {
    let page = std::fs::read_to_string(repo_root().join("docs/drift.md")).unwrap();
    page.split("```hcl\n").nth(1).unwrap().split("```").next().unwrap().to_owned()
}

/// Each as "kind name: message".
fn findings(project: &Project) -> Vec<String> {
    let plan = project.run(&["plan", "--live", "--format", "json"]).exits(0).json();
    assert_eq!(plan["id"], project.plan_id());
    let text = |finding: &Value, field: &str| finding[field].as_str().unwrap().to_owned();
    plan["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|finding| {
            format!(
                "{} {}: {}",
                text(finding, "kind"),
                text(finding, "name"),
                text(finding, "message")
            )
        })
        .collect()
}

const MISTAKES: &str = "
---
path: auth/approle/role/typo
data: {token_polices: [a], token_ttl: 1 hour, bind_secret_id: maybe, secret_id_num_uses: 3}
---
name: token
path: auth/token/create
data: {polices: [a]}
---
path: auth/approle/rolle/x
data: {}
---
path: sys/mounts/new
data: {type: pki, config: {max_lease_tll: 1h}}
---
path: new/roles/a
data: {}
";

#[test]
fn a_read_only_token_and_no_key_find_what_would_go_wrong() {
    let team = Team::new(Flavor::GitHub, "");
    let start = "path: sys/auth/approle\ndata: {type: approle}\n---\npath: auth/approle/role/app\ndata: {token_ttl: 1h, token_policies: 'B,a'}\n".to_owned() + &policy("untouched", "read");
    team.start_from(|files| _ = files.declare(&start));
    let vault = &team.vault;
    vault.post("auth/approle/role/app", json!({"token_ttl": "9h"}));
    for name in ["untouched", "theirs"] {
        vault.post(&format!("sys/policies/acl/{name}"), json!({"policy": "# by hand"}));
    }
    let pull = team.open(|files| {
        _ = files.declare(start.replace("B,a", "c") + &policy("theirs", "read") + MISTAKES);
    });
    let job = team.plan_job(pull);
    job.set("COUNTERSIGN_PLAN_KEY", "")
        .set("VAULT_ADDR", &vault.proxy.url)
        .set("VAULT_TOKEN", &vault.token_with(&read_only_policy()));
    vault.proxy.take();

    let found = findings(&job);
    let expected = [
        "route auth/approle/rolle/x: Vault has no route",
        "field auth/approle/role/typo: Vault does not know the field `token_polices`, and would ignore it; did you mean `token_policies`?",
        "field auth/approle/role/typo: `bind_secret_id` must be true or false",
        "field auth/approle/role/typo: `token_ttl` must be a duration",
        "field sys/mounts/new: Vault does not know the field `config.max_lease_tll`, and would ignore it; did you mean `max_lease_ttl`?",
        "field token: Vault does not know the field `polices`, and would ignore it; did you mean `policies`?",
        "overwrite sys/policies/acl/theirs: ",
        "drift auth/approle/role/app: ",
        "capability vault: the token lacks every capability",
        "unchecked sys/mounts/new: could not check what lies in it",
    ];
    assert!(
        found.len() == expected.len()
            && found.iter().zip(expected).all(|(found, start)| found.starts_with(start)),
        "{found:#?}"
    );
    assert_eq!(vault.writes(), [""; 0]);

    team.run(&job).exits(0).says("::warning file=main.yaml");
    team.assert_comment(pull, "plan", "#### Checked against Vault");
    team.assert_comment(
        pull,
        "plan",
        "- token_ttl: \"1h\"  # declared\n+ token_ttl: 32400  # found\n```",
    );
    job.set("VAULT_ADDR", "http://127.0.0.1:1")
        .set("VAULT_MAX_RETRIES", "0")
        .run(&["plan", "--live"])
        .exits(1)
        .says("unreachable");
    team.run(&job).exits(0);
    team.assert_comment(pull, "plan", "could not be checked against Vault");
}

#[test]
fn the_corpus_gives_no_false_finding_with_or_without_the_key() {
    let (vault, database) = (Vault::start(), Postgres::start());
    let project = Project::on(&vault);
    project.new_key();
    corpus::declare(&project, &database);
    project.apply().exits(0);
    // Revised, every resource is being changed.
    project
        .change("\"path\":\"", "\"revision\":1,\"path\":\"")
        .change("\"revision\":1,\"path\":\"pki\"", "\"path\":\"pki\"");
    assert!(project.changes().len() >= 100);
    assert_eq!(findings(&project), [""; 0]);
    assert_eq!(findings(project.set("COUNTERSIGN_STATE_KEY", "")), [""; 0]);
    vault.post("kv2/data/app/0", json!({"data": {"value": "hand-edit-canary"}}));
    assert_eq!(
        findings(&project),
        ["drift kv2/data/app/0: it was changed in Vault since it was applied"]
    );
    assert_hidden(&["hand-edit-canary", corpus::KV_CANARY], &project.transcript.borrow());
}

/// May neither create a role nor enable a mount.
const LIMITED: &str = "path \"sys/policies/acl/*\" { capabilities = [\"update\", \"read\"] }\npath \"auth/approle/*\" { capabilities = [\"update\", \"read\"] }\npath \"sys/auth/*\" { capabilities = [\"update\"] }";

#[test]
fn a_missing_capability_is_found_before_the_first_write() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    vault.post("sys/auth/approle", json!({"type": "approle"}));
    project.set("VAULT_TOKEN", &vault.token_with(LIMITED));
    let lacking = "---\npath: auth/approle/role/app\ndata: {}\n---\npath: sys/auth/userpass\ndata: {type: userpass}\n";
    project.declare(policy("p", "read") + lacking);
    assert!(findings(&project).contains(&"capability auth/approle/role/app: the token lacks `create` on `auth/approle/role/app`".to_owned()));
    project
        .apply()
        .exits(1)
        .says("main.yaml:9:1")
        .says("lacks `create` on `auth/approle/role/app`")
        .says("lacks `sudo` on `sys/auth/userpass`");
    assert_eq!(vault.writes(), [""; 0]);
}

#[test]
fn a_public_read_and_an_ignored_failure_need_no_capability() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project.set("VAULT_TOKEN", &vault.token_with(LIMITED));
    vault.post("sys/mounts/pki", json!({"type": "pki"}));
    vault.post("pki/root/generate/internal", json!({"common_name": "Root", "key_type": "ec"}));
    project.declare("path: pki/cert/ca\nmethod: GET").apply().exits(0);

    project
        .declare(
            policy("p", "read")
                + "---\npath: sys/mounts/kv\nignore_failures: true\ndata: {type: kv}\n",
        )
        .apply()
        .exits(0)
        .says("ignored");
}

#[test]
fn a_token_may_give_itself_a_capability_that_the_plan_needs() {
    let vault = Vault::start();
    vault.post(
        "sys/policies/acl/own",
        json!({"policy": "path \"sys/policies/acl/own\" { capabilities = [\"update\"] }"}),
    );
    let token = vault.post("auth/token/create", json!({"policies": ["own"]}));
    let project = Project::on(&vault);
    project.set("VAULT_TOKEN", token["auth"]["client_token"].as_str().unwrap());
    project.declare("name: own\npath: sys/policies/acl/own\ndata: {policy: 'path \"sys/*\" { capabilities = [\"update\"] }'}\n---\npath: sys/mounts/kv\ndependencies: [own]\ndata: {type: kv}").apply().exits(0);
}

#[test]
fn validate_warns_of_the_formats_traps_and_quotes_no_password() {
    let project = Project::new();
    let traps = [
        ("path: identity/group\ndata: {name: ops}", "write `identity/group/name/NAME`"),
        ("path: sys/policies/acl\ndata: {name: a, policy: x}", "has no id or name in it"),
        ("path: auth/approle/role\ndata: {role_name: a}", "write `auth/approle/role/NAME`"),
        ("path: apps/db\ndata: {data: {a: b}}", "write `apps/data/db`"),
        ("path: secret/db\ndata: {data: {a: b}}", "write `secret/data/db`"),
        ("path: apps/data/db\ndata: {a: b}", "under a second `data`"),
        (
            "path: auth/userpass/users/a\ndata:\n  password: literal-canary",
            "main.yaml:7:3: `password` contains a literal password",
        ),
        (
            "path: database/config/a\ndata: {connection_url: 'postgres://u:literal-canary@db/x'}",
            "`connection_url` contains a literal password",
        ),
        (
            "path: apps/data/db\ndata: {data: {db_password: literal-canary}}",
            "`data.db_password` contains",
        ),
    ];
    for (manifest, warning) in traps {
        project
            .declare(mount("apps", "kv-v2") + "---\n" + manifest)
            .run(&["validate"])
            .exits(0)
            .says(warning)
            .lacks("literal-canary");
    }
    let sound = "---\npath: apps/data/db\ndata: {data: {password: '<secret:a.b>'}}\n---\npath: apps/config\ndata: {}\n---\npath: auth/approle/role/a\ndata: {secret_id_ttl: 1h, token_policies: [a], token_type: batch, bind_secret_id: 'true'}\n---\npath: other/app\ndata: {a: b}\n";
    project.declare(mount("apps", "kv-v2") + sound).run(&["validate"]).exits(0).lacks("warning");
}
