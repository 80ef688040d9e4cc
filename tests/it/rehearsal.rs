//! `plan --rehearse`, and `ci` with `vault.rehearse`.

use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;

use crate::support::forge::{Flavor, Team};
use crate::support::*;
use crate::vault_paths::{at, auth};

const PROGRAM: &str = "COUNTERSIGN_REHEARSAL_SERVER";

fn rehearsed(project: &Project, code: i32) -> Value {
    project.run(&["plan", "--allow-empty", "--rehearse", "--format", "json"]).exits(code).json()
}

fn names(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|item| item["name"].as_str().unwrap()).collect()
}

fn reason<'p>(plan: &'p Value, name: &str) -> &'p str {
    let found =
        plan["rehearsal"]["skipped"].as_array().unwrap().iter().find(|skip| skip["name"] == name);
    found.unwrap_or_else(|| {
        panic!("{name} is not skipped in {:#} {:#}", plan["rehearsal"], plan["findings"])
    })["reason"]
        .as_str()
        .unwrap()
}

/// Writes a program that the project finds first on its `PATH`.
fn script(project: &Project, name: &str, text: &str) -> String {
    let path = project.home.path().join(name);
    std::fs::write(&path, format!("#!/bin/sh\n{text}\n")).unwrap();
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
    project.set("PATH", &format!("{}:{}", project.home.path().display(), search_path()));
    path.display().to_string()
}

#[test]
fn manifests_that_validate_and_that_vault_refuses_are_all_caught_in_vaults_words() {
    let good =
        ["approle", "jwt", "userpass", "kubernetes", "cert"].map(|kind| auth(kind, kind)).concat()
            + &["pki", "ssh", "transit", "kv-v2", "database", "totp"]
                .map(|kind| mount(kind, kind))
                .concat();
    let bad = [
        ("auth/approle/role/long", "token_ttl: 2h, token_max_ttl: 1h"),
        ("auth/approle/role/open", "bind_secret_id: false"),
        ("auth/approle/role/cidr", "secret_id_bound_cidrs: [10.0.0.0/99]"),
        ("auth/approle/role/batch", "token_type: batch, token_period: 1h"),
        ("auth/approle/role/missing/secret-id", ""),
        ("auth/approle/roles/plural", ""),
        (
            "auth/approle/role/with-secret",
            "token_ttl: 2h, token_max_ttl: 1h, role_id: '<secret:a.b>'",
        ),
        ("auth/jwt/role/no-claim", "role_type: jwt, bound_audiences: [a]"),
        ("auth/jwt/role/unbound", "role_type: jwt, user_claim: sub"),
        ("auth/jwt/config", "jwt_validation_pubkeys: [not-a-key]"),
        ("auth/userpass/users/no-password", "token_ttl: 1h"),
        ("auth/kubernetes/role/no-account", "bound_service_account_namespaces: [a]"),
        ("auth/cert/certs/long", "certificate: '<secret:a.b>', token_ttl: 2h, token_max_ttl: 1h"),
        ("auth/cert/certs/no-pem", "certificate: text"),
        ("auth/token/roles/suffix", "path_suffix: '..'"),
        ("sys/policies/acl/reed", "policy: 'path \"a\" { capabilities = [\"reed\"] }'"),
        ("sys/policies/acl/word", "policy: 'path \"enterprise/*\" { capabilities = [\"reed\"] }'"),
        ("sys/quotas/ratelimit/misspelt", "rate: 1"),
        ("sys/policies/acl/unclosed", "policy: 'path \"a\" {'"),
        ("sys/policies/password/short", "policy: 'length = 1'"),
        ("sys/polices/acl/misspelt", "policy: '# a'"),
        ("sys/mounts/pki/inside", "type: kv"),
        ("sys/mounts/ttl", "type: kv, config: {default_lease_ttl: 2h, max_lease_ttl: 1h}"),
        ("sys/quotas/rate-limit/negative", "rate: -1"),
        ("identity/group/name/external", "type: external, member_entity_ids: [a]"),
        ("identity/oidc/role/no-key", "key: missing"),
        ("pki/roles/bits", "key_type: rsa, key_bits: 1000"),
        ("ssh/roles/neither", "key_type: ca"),
        ("transit/keys/type", "type: aes512"),
        ("kv-v2/data/no-envelope", "options: {}"),
        ("database/roles/no-database", "default_ttl: 1h"),
        ("totp/keys/nothing", "generate: false"),
    ];
    let (vault, manifests) = (
        Vault::start(),
        good + &bad.map(|(path, data)| at(path, data) + "ignore_failures: false\n").concat(),
    );
    let project = Project::new();
    project.declare(manifests).run(&["validate"]).exits(0);
    let plan = rehearsed(&project, 1);
    let mut paths = bad.map(|(path, _)| path);
    paths.sort();
    assert_eq!(names(&plan["findings"]), paths, "{:#}", plan["rehearsal"]);
    assert_eq!(
        (&plan["rehearsal"]["rehearsed"], &plan["rehearsal"]["passed"], &plan["id"]),
        (&json!(11 + bad.len()), &json!(false), &project.plan()["id"])
    );

    // A real apply refuses each of them in the same words.
    project
        .change("ignore_failures: false", "ignore_failures: true")
        .set("COUNTERSIGN_SECRET_A__B", "canary");
    project.set("VAULT_ADDR", &vault.address).set("VAULT_TOKEN", &vault.token).apply();
    let (failures, text) = (project.status("vault")["failures"].take(), project.read("main.yaml"));
    for finding in plan["findings"].as_array().unwrap() {
        let (name, line) =
            (finding["name"].as_str().unwrap(), finding["line"].as_u64().unwrap() as usize);
        assert!(
            failures[name].as_str().unwrap().contains(finding["message"].as_str().unwrap()),
            "{finding} {}",
            failures[name]
        );
        assert!(
            finding["kind"] == "rehearsal"
                && Vec::from_iter(text.lines())[line - 2..line].concat().contains(name),
            "{finding}"
        );
    }
}

#[test]
fn a_change_is_tried_on_what_the_state_says_is_there_with_no_key_and_no_token() {
    let team = Team::new(Flavor::GitHub, "vault: {rehearse: true}");
    team.vault.post("sys/auth/by-hand", json!({"type": "approle"}));
    let (key, role) = (at("identity/oidc/key/k", ""), at("identity/oidc/role/r", "key: k"));
    let rest = at("auth/by-hand/role/r", "token_max_ttl: 1h")
        + &auth("a", "userpass")
        + "name: people\n"
        + &at("auth/a/users/u", "password: canary-password");
    team.start_from(|files| _ = files.declare(key.clone() + &rest));
    // A later merge needs no `dependencies` for what is there already.
    team.start_from(|files| _ = files.declare(key.clone() + &role + &rest));

    let pull = team.open(|files| {
        _ = files.declare(
            role.clone()
                + &rest
                    .replace("token_max_ttl: 1h", "token_max_ttl: 1h, token_ttl: 2h")
                    .replace("auth/a", "auth/b"),
        );
    });
    let job = team.plan_job(pull);
    job.set("VAULT_ADDR", "").set("VAULT_TOKEN", "").set("COUNTERSIGN_PLAN_KEY", "");
    team.vault.proxy.take();
    team.run(&job).exits(1).says("::error file=main.yaml,line=");
    for text in [
        "rehearsal failed",
        "`identity/oidc/key/k` failed its rehearsal",
        "referenced by these roles",
        "`auth/by-hand/role/r` failed its rehearsal",
        "Rehearsed 3 changes",
        "fix the errors",
    ] {
        team.assert_comment(pull, "plan", text);
    }
    assert_eq!(team.status(&team.head(pull)), "failure: The rehearsal has not passed");
    assert!(team.vault.proxy.take().is_empty());

    team.push(pull, |files| _ = files.declare(key.clone() + &role + &rest + &policy("p", "read")));
    team.plan(pull).exits(0);
    team.assert_comment(pull, "plan", "0 refused, 0 skipped");
    assert!(team.status(&team.head(pull)).starts_with("success"));
}

#[test]
fn the_jobs_variable_switches_rehearsal_on_and_a_job_for_one_target_shares_its_result() {
    let team = Team::new(Flavor::GitLab, "");
    let pull = team.open(|files| _ = files.declare(at("auth/token/roles/r", "path_suffix: '..'")));
    team.plan(pull).exits(0).lacks("Rehearsed");
    let job = team.plan_job(pull);
    job.set("COUNTERSIGN_REHEARSE", "true").run(&["ci", "--target", "vault"]).exits(1);
    team.assert_comment(pull, "plan", "failed its rehearsal");
    assert!(team.status(&team.head(pull)).contains("rehearsal"));
    job.set("COUNTERSIGN_REHEARSE", "yes").run(&["ci"]).exits(1).says("true or false");
}

/// Manifests that would call `address`, the socket of a database in `folder`, or write a file there.
fn calling(address: &str, folder: &str) -> String {
    let database = |name: &str, url: String| {
        at(
            &format!("db/config/{name}"),
            &format!(
                "plugin_name: postgresql-database-plugin, connection_url: '{url}', username: u, password: '<secret:a.b>'"
            ),
        )
    };
    mount("db", "database")
        + &database("tcp", format!("postgresql://{{{{username}}}}:{{{{password}}}}@{address}/a"))
        + &database("socket", format!("host={folder} user=u"))
        + &at("db/rotate-root/socket", "")
        + &at("db/roles/r", "db_name: tcp")
        + "dependencies: [db/config/tcp]\n"
        + &auth("jwt", "jwt")
        + &at("auth/jwt/config", &format!("oidc_discovery_url: 'http://{address}'"))
        + &auth("cert", "cert")
        + &at("auth/cert/crls/c", &format!("url: 'http://{address}/crl'"))
        + &at("sys/audit/socket", &format!("type: socket, options: {{address: '{address}'}}"))
        + &at("sys/audit/file", &format!("type: file, options: {{file_path: '{folder}/written'}}"))
}

#[test]
fn a_listener_outside_the_rehearsal_gets_no_connection_with_or_without_a_namespace() {
    let project = Project::new();
    let folder = project.home.path();
    let (tcp, socket) = (
        TcpListener::bind("127.0.0.1:0").unwrap(),
        UnixListener::bind(folder.join(".s.PGSQL.5432")).unwrap(),
    );
    tcp.set_nonblocking(true).unwrap();
    socket.set_nonblocking(true).unwrap();
    project.declare(calling(&tcp.local_addr().unwrap().to_string(), folder.to_str().unwrap()));
    let skipped = [
        "auth/cert/crls/c",
        "auth/jwt/config",
        "db/config/socket",
        "db/config/tcp",
        "db/roles/r",
        "db/rotate-root/socket",
        "sys/audit/socket",
    ];
    let plan = rehearsed(&project, 0);
    assert_eq!(
        (names(&plan["rehearsal"]["skipped"]), &plan["rehearsal"]["exposure"]),
        (skipped.to_vec(), &Value::Null)
    );
    assert_eq!(
        [reason(&plan, "auth/jwt/config"), reason(&plan, "db/roles/r")],
        ["it needs a network", "it depends on `db/config/tcp`, which is skipped"]
    );

    script(&project, "unshare", "exit 1");
    let plan = rehearsed(&project, 0);
    assert_eq!(names(&plan["rehearsal"]["skipped"]), skipped);
    assert!(reason(&plan, "auth/jwt/config").contains("might call out"));
    project.run(&["plan", "--rehearse"]).exits(0).says("network could not be cut off");
    project
        .write("countersign.yaml", "vault: {rehearse: true}")
        .run(&["doctor"])
        .says("may create user namespaces");
    assert!(tcp.accept().is_err() && socket.accept().is_err() && !folder.join("written").exists());
}

#[test]
fn what_only_the_throwaway_server_lacks_is_skipped_with_its_reason() {
    let project = Project::new();
    let lacking = [
        ("sys/mounts/vendor", "type: vendor", "plugin"),
        ("vendor/things/a", "", "depends on `sys/mounts/vendor`"),
        ("sys/policies/egp/a", "policy: a", "Enterprise"),
        ("undeclared/roles/a", "", "not declared"),
        ("pki/config/ca", "pem_bundle: '<secret:ca.pem>'", "real secret"),
        (
            "identity/entity-alias",
            "name: a, mount_accessor: auth_oidc_0123abcd, canonical_id: 7f7254bf-fd65-8211-fd21-32c39fdec3c7",
            "real secret, output or id",
        ),
        ("old-pki/config/issuers", "default: made-by-hand", "only the real server"),
        ("auth/cert/certs/a", "certificate: '<secret:a.b>'", "real secret"),
        ("sys/mounts/by-hand/tune", "description: a", "not declared"),
        ("sys/quotas/rate-limit/by-hand", "rate: 1, path: by-hand/", "not declared"),
        ("sys/seal", "", "whole server"),
    ];
    let tried = mount("pki", "pki")
        + &mount("old-pki", "pki")
        + &auth("cert", "cert")
        + &at("sys/audit/a", "type: file, options: {file_path: stdout}")
        + &at("sys/audit/b", "type: file, options: {file_path: /var/log/audit}")
        + &at("sys/quotas/rate-limit/slow", "rate: 1, interval: 1h")
        + &at("cubbyhole/a", "a: '<secret:a.b>'")
        + "dependencies: [sys/quotas/rate-limit/slow]\n";
    let plan = rehearsed(
        project.declare(tried + &lacking.map(|(path, data, _)| at(path, data)).concat()),
        0,
    );
    for (name, _, words) in lacking {
        assert!(reason(&plan, name).contains(words), "{name}: {}", reason(&plan, name));
    }
    assert_eq!((&plan["rehearsal"]["rehearsed"], &plan["findings"]), (&json!(7), &json!([])));

    project.declare(
        policy("p", "read")
            + &at("cubbyhole/a", "a: '<sys/policies/acl/p:nmae>'")
            + "dependencies: [sys/policies/acl/p]\n",
    );
    project.run(&["plan", "--rehearse"]).exits(1).says("has no `nmae`");
}

#[test]
fn a_transit_key_may_have_versions_that_the_state_does_not_tell() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let keys = mount("t", "transit")
        + &at("t/keys/k", "min_decryption_version: 1")
        + &at("t/keys/never", "min_decryption_version: 1");
    project.declare(keys + &at("t/keys/k/rotate", "")).apply().exits(0);
    let plan = rehearsed(project.change("version: 1", "version: 3"), 1);
    assert_eq!(
        (names(&plan["findings"]), names(&plan["rehearsal"]["skipped"])),
        (vec!["t/keys/never"], vec!["t/keys/k"])
    );
}

#[test]
fn the_access_tests_are_asked_with_real_tokens() {
    let project = Project::new();
    let test = "---\napiVersion: countersign/v1\nkind: AccessTest\nmetadata: {name: apart}\nspec:\n  tests:\n    - {who: auth/token/roles/a, can: {read: [apps/x]}, cannot: {any: ['other/*']}}\n    - {path: 'apps/*', only: [auth/token/roles/a]}\n";
    let roles = at("auth/token/roles/a", "allowed_policies: [a]")
        + &at("auth/token/roles/b", "allowed_policies: [b]");
    project.declare(policy("a", "read") + &policy_on("b", "other/*", "read") + &roles + test);
    assert!(rehearsed(&project, 0)["rehearsal"]["access_questions"].as_u64().unwrap() >= 2);
    let plan = rehearsed(project.change("[b]", "[b, a]"), 1);
    assert_eq!(names(&plan["findings"]), ["apart"]);
    assert!(
        plan["findings"][0]["message"]
            .as_str()
            .unwrap()
            .contains("a token of `auth/token/roles/b` read on `apps/")
    );

    let example = Project::new();
    Run::of(
        tool("cp").arg("-R").arg(repo_root().join("examples/organisation/.")).arg(&example.dir),
    )
    .exits(0);
    example.edit("countersign.yaml", "store: git", "store: local");
    example
        .run(&["plan", "--env", "dev", "--target", "vault", "--rehearse"])
        .says("access questions")
        .says(": 0 refused, 0 skipped");
}

#[test]
fn a_rehearsal_that_could_not_run_says_why_and_never_passes() {
    let project = Project::new();
    project.write("countersign.yaml", "vault: {rehearse: true}").declare(policy("p", "read"));
    project.run(&["doctor"]).says("starts, with no network");
    let broken = script(&project, "broken", "echo 'no licence' >&2; exit 3");
    for (program, path, words) in [
        ("", "/usr/bin:/bin", "neither `vault` nor `bao`"),
        ("absent", "/usr/bin:/bin", "which is not there"),
        (&broken, "/usr/bin:/bin", "no licence"),
    ] {
        project.set(PROGRAM, program).set("PATH", path);
        let result = rehearsed(&project, 1)["rehearsal"].take();
        assert!(
            result["passed"] == false
                && result["error"]["message"].as_str().unwrap().contains(words),
            "{result}"
        );
        project
            .run(&["plan", "--rehearse", "--format", "markdown"])
            .exits(1)
            .says("Not rehearsed")
            .says(words)
            .lacks("merge to apply");
        project.run(&["doctor"]).exits(1).says(words);
    }
}
