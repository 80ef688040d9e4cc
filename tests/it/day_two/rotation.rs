//! Rotation, expiry and `deletion_policy: revoke`. `faults::rotation` has the kills.

use super::{secret_id_with, sleep};
use crate::support::forge::{Flavor, Team};
use crate::support::postgres::{PASSWORD, Postgres};
use crate::support::server::Response;
use crate::support::tofu::workspace;
use crate::support::vault::assert_before;
use crate::support::*;

const PKI: &str = "---\npath: sys/mounts/pki\ndata: {type: pki}\n---\nname: ca\npath: pki/root/generate/internal\ndata: {common_name: root, key_type: ec, ttl: 240h}\n\
    ---\nname: role\npath: pki/roles/web\ndata: {allow_any_name: true, key_type: ec, no_store: true}\n";

fn certificate(ttl: &str, fields: &str) -> String {
    format!(
        "---\nname: cert\npath: pki/issue/web\ndependencies: [ca, role]\ndata: {{common_name: a.test, ttl: {ttl}, format: pem_bundle}}\n{fields}\n"
    )
}

fn token(fields: &str) -> String {
    format!(
        "---\nname: token\npath: auth/token/create-orphan\ndata: {{policies: [default], ttl: 1h}}\n{fields}\n"
    )
}

fn reply(project: &Project, name: &str, pointer: &str) -> String {
    let sealed = project.run(&["state", "show", "vault", "--sealed"]).exits(0).json();
    sealed["resources"][name].pointer(pointer).unwrap().as_str().unwrap().to_owned()
}

#[test]
fn a_rotation_is_the_new_one_then_its_readers_then_the_overlap_then_the_revocation() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project
        .write("countersign.yaml", "edition: 2\napproval: {vault: manual}")
        .declare(secret_id_with(""))
        .approve()
        .exits(0);
    let first = vault.published_secret_id();
    // Adding a schedule is reviewed, and issues nothing.
    project
        .declare(secret_id_with("rotate: {every: 4s, overlap: 3s}"))
        .apply()
        .exits(3)
        .says("every 4s, overlap 3s");
    project.approve().exits(0);
    sleep(4.0);
    project.assert_settled();
    project.apply().exits(0).says("nothing to apply");
    assert_eq!(vault.secret_ids(), 1);

    vault.writes();
    project
        .run(&["refresh"])
        .exits(0)
        .says("rotated login")
        .says("updated reader")
        .lacks("revoked");
    assert_before(&vault.writes(), "POST auth/approle/role/app/secret-id", "POST secret/data/app");
    let second = vault.published_secret_id();
    assert!(second != first && vault.accepts(&first) && vault.accepts(&second));
    let metadata = &vault
        .post("auth/approle/role/app/secret-id/lookup", json!({"secret_id": second}))["data"]["metadata"];
    assert_eq!(metadata["team"], "a");

    // The overlap ends although the schedule is gone.
    project.run(&["status"]).exits(0).says("an earlier one is revoked by the first refresh after");
    project.declare(secret_id_with("")).approve().exits(0);
    sleep(3.0);
    let refreshed = project.run(&["refresh", "--format", "json"]).exits(0).json();
    assert_eq!(refreshed["rotations"]["results"][0]["action"], "revoke");
    assert!(!vault.accepts(&first) && vault.accepts(&second) && vault.secret_ids() == 1);
    project
        .run(&["state", "log", "--name", "login"])
        .exits(0)
        .says("rotate login")
        .says("revoke login");
    assert_hidden(&[&first, &second], &project.transcript.borrow());
}

#[test]
fn nothing_is_revoked_or_piled_up_while_a_reader_has_failed_is_paused_or_is_being_edited() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let all = secret_id_with("rotate: {every: 1s, overlap: 0s}");
    project.declare(&all).apply().exits(0);
    let first = vault.published_secret_id();
    let refresh = |code, words| {
        project.run(&["refresh"]).exits(code).says(words);
        assert!(vault.accepts(&first));
        vault.secret_ids()
    };
    sleep(1.0);
    project.run(&["pause", "login", "--reason", "frozen"]).exits(0);
    assert_eq!(refresh(3, "frozen"), 1);
    project.run(&["resume"]).exits(0);

    project.set(
        "VAULT_TOKEN",
        &vault.token_with(r#"path "auth/*" { capabilities = ["read", "update"] }"#),
    );
    assert_eq!(refresh(1, "its reader `reader` is not up to date"), 2);
    sleep(1.0);
    assert_eq!(refresh(1, "failed: update reader"), 2);
    project
        .set("VAULT_TOKEN", &vault.token)
        .run(&["pause", "reader", "--reason", "frozen"])
        .exits(0);
    assert_eq!(refresh(3, "frozen"), 2);
    project.run(&["resume"]).exits(0);
    // Vault has the reader as it was applied, whatever its manifest says now.
    for edited in [
        all.replace("<login:secret_id>", "none"),
        all[..all.find("---\nname: reader").unwrap()].to_owned(),
    ] {
        project.declare(edited);
        assert_eq!(refresh(3, "its reader `reader` is not up to date"), 2);
    }
    project.declare(&all).run(&["refresh"]).exits(0).says("revoked login");
    assert!(
        !vault.accepts(&first)
            && vault.accepts(&vault.published_secret_id())
            && vault.secret_ids() == 1
    );
}

#[test]
fn a_schedule_holds_a_gated_workspace_that_reads_the_credential_and_revokes_after_its_approval() {
    let team = Team::new(Flavor::GitHub, "secrets: {store: vault, mount: secret}");
    let app = workspace(
        "app",
        "approval: manual, varsFrom: [{varName: content, secretRef: {name: app, key: secret_id}}]",
    );
    let module = team.laptop.file_module("app");
    team.start_from(|laptop| {
        _ = laptop.declare(secret_id_with("rotate: {every: 1s, overlap: 0s}"));
    });
    team.start_from(|laptop| _ = laptop.module("app", module).write("app.yaml", app));
    let first = team.laptop.in_cloud("app").unwrap();
    team.on_schedule().exits(3).says("rotated login");
    let (issue, body) = team.open_issue("drift").unwrap();
    assert!(
        team.vault.accepts(&first) && body.contains("its reader `app` is not up to date"),
        "{body}"
    );
    let id = &body.split_once("/countersign approve ").unwrap().1[..32];
    team.command_on_issue(issue, "reviewer", &format!("/countersign approve {id}")).exits(0);
    let second = team.laptop.in_cloud("app").unwrap();
    team.on_schedule().exits(0).says("revoked login");
    assert!(!team.vault.accepts(&first) && team.vault.accepts(&second));
    assert_eq!(team.open_issue("drift"), None);
    assert_hidden(
        &[&first, &second],
        &(team.transcript.borrow().clone()
            + &every_object(&team.laptop.home.path().join("remote.git"), "--all")),
    );
}

#[test]
fn tokens_and_certificates_rotate_before_they_expire_and_a_refused_revocation_harms_nothing() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let rotate = "rotate: {before: 2h, overlap: 0s}\ndeletion_policy: revoke";
    project
        .write("countersign.yaml", "edition: 2")
        .declare(PKI.to_owned() + &certificate("1h", rotate) + &token(rotate))
        .approve()
        .exits(0);
    let current = || {
        (
            reply(&project, "token", "/auth/client_token"),
            reply(&project, "cert", "/data/serial_number"),
        )
    };
    let validity = |(token, serial): &(String, String)| {
        let is_revoked =
            vault.get(&format!("pki/cert/{serial}"))["revocation_time"].as_u64() > Some(0);
        [vault.call("POST", "auth/token/lookup", json!({"token": token})).0 == 200, !is_revoked]
    };
    let first = current();
    let limited = vault.token_with("path \"auth/token/create-orphan\" { capabilities = [\"update\", \"sudo\"] }\npath \"pki/issue/*\" { capabilities = [\"update\"] }");
    project
        .set("VAULT_TOKEN", &limited)
        .run(&["refresh"])
        .exits(1)
        .says("the one in use stays valid")
        .says("`update` on `pki/revoke`")
        .says("`update` on `auth/token/revoke-accessor`");
    let second = current();
    assert_eq!([validity(&first), validity(&second)], [[true; 2]; 2]);
    assert_eq!(project.condition("vault", "Ready"), "False RotationFailed");
    project.set("VAULT_TOKEN", &vault.token).run(&["refresh"]).exits(0);
    let third = current();
    assert_eq!(
        [validity(&first), validity(&second), validity(&third)],
        [[false; 2], [false; 2], [true; 2]]
    );

    assert_eq!(project.declare(PKI).planned("token")["alarms"], json!(["irreversible"]));
    project.run(&["plan", "--rehearse"]).exits(0);
    project.apply().exits(3);
    project.set("VAULT_TOKEN", &limited).approve().exits(1).says("permission denied");
    assert_eq!(validity(&third), [true; 2]);
    project
        .set("VAULT_TOKEN", &vault.token)
        .approve()
        .exits(0)
        .says("revoked token")
        .says("revoked cert");
    assert_eq!(validity(&third), [false; 2]);
    project.assert_settled();
}

#[test]
fn leased_credentials_rotate_and_are_revoked() {
    let (vault, postgres) = (Vault::start(), Postgres::start());
    let project = Project::on(&vault);
    vault.post("sys/mounts/database", json!({"type": "database"}));
    vault.post("database/config/a", json!({"plugin_name": "postgresql-database-plugin", "connection_url": postgres.url(), "username": "admin", "password": PASSWORD, "allowed_roles": "*"}));
    vault.post("database/roles/app", json!({"db_name": "a", "default_ttl": "1h", "creation_statements": "CREATE ROLE \"{{name}}\" LOGIN PASSWORD '{{password}}'"}));
    project.declare("name: user\npath: database/creds/app\nmethod: GET\nrotate: {before: 2h, overlap: 0s}\ndeletion_policy: revoke").apply().exits(0);
    let (first, leases) = (reply(&project, "user", "/data/username"), || {
        vault.count("sys/leases/lookup/database/creds/app")
    });
    project.run(&["refresh"]).exits(0).says("rotated user").says("revoked user");
    wait_until("the earlier lease has ended", || leases() == 1);
    assert_ne!(reply(&project, "user", "/data/username"), first);
    project.declare("").apply().exits(0).says("revoked user");
    wait_until("no lease is left", || leases() == 0);
}

#[test]
fn expiry_comes_from_vault_and_shows_in_status_and_on_the_drift_issue() {
    let team = Team::new(Flavor::GitHub, "");
    let ssh = "---\npath: sys/mounts/ssh\ndata: {type: ssh}\n---\nname: ssh-ca\npath: ssh/config/ca\ndata: {generate_signing_key: true, key_type: ed25519}\n\
        ---\nname: ssh-role\npath: ssh/roles/a\ndata: {key_type: ca, allow_user_certificates: true, allowed_users: a, default_user: a, ttl: 2h}\n";
    let signed = ["ec", "ed25519", "rsa"].map(|key| format!("---\nname: ssh-{key}\npath: ssh/issue/a\ndependencies: [ssh-ca, ssh-role]\ndata: {{key_type: {key}}}\n")).concat();
    // The mount cuts the secret id's year to three seconds, without a warning.
    let login = secret_id_with("")
        .replace("type: approle", "type: approle, config: {max_lease_ttl: 3s}")
        .replace("token_ttl: 1m", "secret_id_ttl: 8760h");
    team.start_from(|laptop| {
        _ = laptop.declare(login + PKI + &certificate("3s", "") + &token("") + ssh + &signed);
    });
    let renewed =
        json!({"token": reply(&team.laptop, "token", "/auth/client_token"), "increment": "700h"});
    team.vault.post("auth/token/renew", renewed);
    sleep(3.0);
    team.laptop
        .run(&["refresh", "--all", "--detailed-exitcode"])
        .exits(2)
        .says("a credential has expired")
        .lacks("no drift");

    let keyless = Project::cloned(&team.url, "main");
    assert_eq!(keyless.condition("vault", "Ready"), "False Expired");
    let status = keyless.run(&["status", "--format", "json"]).exits(0).json();
    let hours_left = |own: &Value| {
        let end: jiff::Timestamp = own["expiresAt"].as_str().unwrap().parse().unwrap();
        format!(
            "{} {}",
            own["name"].as_str().unwrap(),
            end.duration_since(jiff::Timestamp::now()).as_hours()
        )
    };
    let expiring = Vec::from_iter(status["expiring"].as_array().unwrap().iter().map(hours_left));
    assert_eq!(expiring, ["ca 239", "cert 0", "login 0", "ssh-ec 1", "ssh-ed25519 1", "ssh-rsa 1"]);
    team.on_schedule().exits(0);
    let body = team.open_issue("drift").unwrap().1;
    assert!(
        body.contains("`login` (secret id) has expired") && body.contains("`ca` (CA) expires"),
        "{body}"
    );
}

#[test]
fn rotate_and_revoke_are_refused_where_they_cannot_work() {
    let project = Project::new();
    let every = "rotate: {every: 1d}";
    for (path, data, fields, why) in [
        ("sys/policies/acl/a", "policy: x", every, "issues no credential"),
        ("plugin/anything", "", "deletion_policy: revoke", "issues no credential"),
        ("pki/root/generate/internal", "", every, "makes a CA"),
        ("pki/root/sign-intermediate", "", "deletion_policy: revoke", "makes a CA"),
        ("auth/approle/role/a/custom-secret-id", "", every, "chooses its own value"),
        ("auth/token/create", "id: a", every, "chooses its own value"),
        ("auth/token/create", "type: batch", "deletion_policy: revoke", "cannot revoke"),
        ("ssh/sign/a", "", "deletion_policy: revoke", "cannot revoke"),
        ("auth/token/create", "", "rotate: {every: 1d, overlap: 24h}", "as long as `every`"),
        (
            "auth/token/create",
            "",
            "rotate: {every: 30d, before: 1h, overlap: 2h}",
            "as long as `before`",
        ),
        ("auth/token/create", "", "rotate: {overlap: 1h}", "neither `every` nor `before`"),
        ("auth/token/create", "", "rotate: {every: 30}", "with a unit"),
        ("auth/token/create", "", "rotate: {every: 0s}", "under 1s"),
        ("auth/token/create", "", "rotate: {every: monthly}", "not a duration"),
        ("auth/token/create", "", "rotate: {every: 99999999999999d}", "over 100 years"),
    ] {
        project
            .declare(format!("path: {path}\ndata: {{{data}}}\n{fields}\n"))
            .run(&["validate"])
            .exits(1)
            .says("main.yaml:3:")
            .says(why);
    }
}

#[test]
fn doctor_warns_of_a_schedule_that_is_too_slow() {
    let project = Project::in_git();
    let workflow =
        "on:\n  schedule: [{cron: 23 4 * * *}]\njobs: {apply: {steps: [{with: {state-key: x}}]}}\n";
    project
        .declare(token("rotate: {before: 12h, overlap: 0s}"))
        .run(&["doctor"])
        .says("no schedule can be seen");
    project
        .write(".github/workflows/countersign.yml", workflow)
        .run(&["doctor"])
        .says("warning: schedule: main.yaml")
        .says("up to 1d apart");
    project
        .edit(".github/workflows/countersign.yml", "23 4", "23 */6")
        .run(&["doctor"])
        .says("ok: schedule");

    let team = Team::new(Flavor::GitLab, "");
    team.start_from(|laptop| _ = laptop.declare(token("rotate: {every: 30d}")));
    team.push_job().run(&["doctor"]).says("the CI has no schedule");
    team.world().schedules.push("0 * * * *".into());
    team.push_job().run(&["doctor"]).says("`token` lives 1h, has `every: 30d`");
}

#[test]
fn a_reader_that_is_paused_or_rolled_back_during_the_overlap_keeps_the_earlier_one_valid() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let with = |fields: &str| project.declare(secret_id_with(fields)).apply().exits(0);
    with("rotate: {every: 30d}");
    let first = vault.published_secret_id();
    with("revision: 1\nrotate: {every: 30d}");
    let second = vault.published_secret_id();
    project.run(&["refresh"]).exits(0);
    // The shorter overlap reaches the first one too.
    with("revision: 2\nrotate: {every: 30d, overlap: 0s}");
    project.run(&["pause", "reader", "--reason", "frozen"]).exits(0);
    project.run(&["refresh"]).exits(3).says("frozen");
    project.run(&["resume"]).exits(0);
    vault.post("secret/data/app", json!({"data": {"secret_id": first}}));
    project.run(&["refresh"]).exits(3).says("its reader `reader` was changed by hand");
    assert!(vault.accepts(&first) && vault.accepts(&second));
    project.run(&["refresh", "--all", "--repair"]).exits(0).says("revoked login");
    assert!(vault.secret_ids() == 1 && vault.accepts(&vault.published_secret_id()));
}

#[test]
fn a_workspace_that_reads_the_credential_by_itself_keeps_the_earlier_one_valid_until_it_has_run() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let module = "data \"vault_generic_secret\" \"it\" { path = \"secret/app\" }\n\
   resource \"terraform_data\" \"it\" { input = sha256(data.vault_generic_secret.it.data_json) }\n";
    let provider = format!(
        "---\napiVersion: tofu.stackngo.io/v1alpha1\nkind: Provider\nmetadata: {{name: vault}}\nspec:\n  type: vault\n  config: {{address: '{}'}}\n  envFrom: [{{envName: VAULT_TOKEN, secretRef: {{name: vault, key: token}}}}]\n",
        vault.address
    );
    let all = secret_id_with("rotate: {every: 1s, overlap: 0s}");
    project.set("COUNTERSIGN_SECRET_VAULT__TOKEN", &vault.token).declare(&all).apply().exits(0);
    let first = vault.published_secret_id();
    let app = workspace("app", "dependsOn: [{name: reader}], providers: [{name: vault}]");
    project.module("app", module).declare(all + &provider + &app);
    // The provider logs what it reads, and only the plan says that this is sensitive.
    project
        .set("COUNTERSIGN_TOFU_LOG", "trace")
        .set("TERRAFORM_VAULT_LOG_BODY", "true")
        .run(&["plan"])
        .exits(0);
    assert_hidden(&[&first], &project.read(".countersign/logs/app.log"));
    project.set("COUNTERSIGN_TOFU_LOG", "").apply().exits(0);
    project.run(&["refresh"]).exits(3).says("rotated login").says("its reader `app` has drift");
    assert!(vault.accepts(&first));
    project.run(&["refresh", "--all", "--repair"]).exits(0).says("revoked login");
    assert!(!vault.accepts(&first));
}

#[test]
fn a_reader_that_is_rolled_back_while_a_workspace_is_planned_keeps_the_earlier_one_valid() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let app = workspace("app", "dependsOn: [{name: reader}]");
    let with = |fields: &str| project.declare(secret_id_with(fields) + &app).apply().exits(0);
    project.module("app", "resource \"terraform_data\" \"it\" {}\n");
    with("rotate: {every: 30d, overlap: 0s}");
    let first = vault.published_secret_id();
    with("revision: 1\nrotate: {every: 30d, overlap: 0s}");
    project.wrap_tofu(&format!(
        "[ \"$1\" != plan ] || VAULT_ADDR={} VAULT_TOKEN={} vault kv put secret/app secret_id={first} >/dev/null",
        vault.address, vault.token
    ));
    project.run(&["refresh"]).exits(3).says("its reader `reader` was changed by hand");
    assert!(vault.published_secret_id() == first && vault.accepts(&first));
}

#[test]
fn a_new_path_keeps_the_overlap_and_a_restored_credential_that_has_ended_is_replaced() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let other = "---\npath: auth/approle/role/other\ndata: {token_ttl: 1m}\n";
    let all = secret_id_with("rotate: {every: 30d, overlap: 0s}\ndeletion_policy: revoke") + other;
    project.declare(all.replace("app/secret-id", "other/secret-id")).apply().exits(0);
    let of_other = || vault.count("auth/approle/role/other/secret-id");
    project.declare(&all).run(&["plan"]).exits(0).says("is revoked after the overlap");
    project.approve().exits(0);
    assert_eq!(of_other(), 1);
    project.run(&["refresh"]).exits(0).says("revoked login");
    assert_eq!(of_other(), 0);
    project.assert_settled();

    let serial = project.log()[0]["serial"].to_string();
    project.declare(all.replace("name: login", "name: login\nrevision: 1")).apply().exits(0);
    project.run(&["refresh"]).exits(0).says("revoked login");
    project.declare(&all).run(&["state", "restore", &serial]).exits(0);
    project.run(&["refresh", "--all", "--repair"]).exits(0).says("rotated login");
    assert!(vault.accepts(&vault.published_secret_id()));
}

#[test]
fn the_overlap_starts_again_with_a_readers_repair_and_ends_in_a_mount_that_has_moved() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let all = secret_id_with("rotate: {every: 30d, overlap: 1s}")
        .replace("path: sys/auth/", "name: auth\npath: sys/auth/")
        + "---\npath: auth/approle/role/other\ndata: {token_ttl: 1m}\n";
    project.declare(&all).apply().exits(0);
    let (first, edited) =
        (vault.published_secret_id(), all.replace("app/secret-id", "other/secret-id"));
    project.declare(&edited).approve().exits(0);
    project.run(&["refresh"]).exits(0);
    vault.post("secret/data/app", json!({"data": {"secret_id": first}}));
    sleep(1.0);
    project
        .run(&["refresh", "--all", "--repair"])
        .exits(0)
        .says("updated reader")
        .lacks("revoked login");
    assert!(vault.accepts(&first));
    project.declare(edited.replace("auth/approle", "auth/moved")).approve().exits(0);
    sleep(1.0);
    project.run(&["refresh"]).exits(0).says("revoked login");
    assert_eq!(vault.count("auth/moved/role/app/secret-id"), 0);
}

#[test]
fn a_retry_carries_on_a_failed_rotation() {
    let team = Team::new(Flavor::GitHub, "");
    team.start_from(|laptop| _ = laptop.declare(token("rotate: {before: 2h, overlap: 0s}")));
    team.vault.proxy.intercept(|request, pass| {
        if request.path().ends_with("revoke-accessor") {
            Response::json(403, json!({"errors": ["permission denied"]}))
        } else {
            pass()
        }
    });
    team.on_schedule().exits(1);
    team.vault.proxy.intercept(|_, pass| pass());
    team.command_on_issue(team.open_issue("failure").unwrap().0, "author", "/countersign retry")
        .exits(0)
        .says("revoked token");
    assert_eq!(team.open_issue("failure"), None);
}
