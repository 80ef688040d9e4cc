//! An approval covers what was shown, and nothing else: not other credentials, another store, or a
//! second try after a kill. Each test reads Vault or the module's resources to see what ran.

use crate::support::forge::{Flavor, Team};
use crate::support::tofu::{provider, workspace};
use crate::support::*;

fn account(name: &str) -> String {
    provider(
        name,
        &format!(
            "type: local, envFrom: [{{envName: ACCOUNT, secretRef: {{name: {name}, key: key}}}}]"
        ),
    )
}

/// A module that appends `text`, after the shell has expanded it, to the file `runs` in the cloud.
fn appending(project: &Project, text: &str) -> String {
    let cloud = project.cloud();
    format!(
        "resource \"terraform_data\" \"it\" {{\n  provisioner \"local-exec\" {{ command = \"mkdir -p {cloud}; echo {text} >> {cloud}/runs\" }}\n}}\n"
    )
}

#[test]
fn a_push_to_another_account_loses_its_approval() {
    let team = Team::new(Flavor::GitHub, "");
    let laptop = &team.laptop;
    laptop
        .set("COUNTERSIGN_SECRET_STAGING__KEY", "staging-key")
        .set("COUNTERSIGN_SECRET_PROD__KEY", "prod-key");
    let pull = team.propose(|files| {
        let app = workspace("app", "approval: manual, providers: [{name: staging}]");
        files
            .module("app", appending(files, "$ACCOUNT"))
            .declare(account("staging") + &account("prod") + &app);
    });
    team.assert_comment(pull, "plan", "provider.staging.envFrom.ACCOUNT: <secret:staging.key>");
    team.approve(pull);
    team.push(pull, |files| _ = files.change("[{name: staging}]", "[{name: prod}]"));
    team.merge_and_apply(pull).exits(3).says("PlanChangedSinceApproval").says("provider.prod");
    assert_eq!(laptop.in_cloud("runs"), None);

    // The credential's value is no part of the approval.
    laptop.set("COUNTERSIGN_SECRET_PROD__KEY", "rotated-key");
    team.command(pull, "reviewer", &format!("/countersign approve {}", team.held_id(pull)))
        .exits(0);
    assert_eq!(laptop.in_cloud("runs").as_deref(), Some("rotated-key\n"));
    assert_hidden(&["staging-key", "prod-key", "rotated-key"], &team.transcript.borrow());
}

#[test]
fn an_approved_destroy_does_not_run_with_another_binary() {
    let project = Project::new();
    project
        .module("app", project.file_module("app"))
        .declare(workspace("app", "deletionPolicy: Destroy"))
        .apply()
        .exits(0);
    let id = project.declare("").plan_id();
    project.install("other", "exec tofu \"$@\"").write("countersign.yaml", "tofu: {binary: other}");
    project.run(&["apply", "--allow-empty", "--approve", &id]).exits(3).says("runs with `other`");
    assert!(project.in_cloud("app").is_some());
    project.approve().exits(0);
    assert_eq!(project.in_cloud("app"), None);
}

#[test]
fn an_approved_destroy_does_not_run_with_another_account() {
    let project = Project::new();
    for name in ["staging", "prod"] {
        project.set(
            &format!("COUNTERSIGN_SECRET_{}__KEY", name.to_uppercase()),
            &format!("{name}-key"),
        );
    }
    project.module(
        "app",
        appending(&project, "$ACCOUNT")
            .replace("{ command", "{\nwhen = destroy\ncommand")
            .replace("\" }", "\"\n}"),
    );
    let applied_with = |providers: String, name: &str| {
        let spec =
            format!("approval: manual, deletionPolicy: Destroy, providers: [{{name: {name}}}]");
        project.declare(providers + &workspace("app", &spec)).approve().exits(0);
        project.declare("").plan_id()
    };
    let id = applied_with(account("staging"), "staging");
    // First only the secret's name differs, and then the Provider's too.
    for (provider, name) in [
        (account("staging").replace("{name: staging, key", "{name: prod, key"), "staging"),
        (account("prod"), "prod"),
    ] {
        applied_with(provider, name);
        project
            .run(&["apply", "--allow-empty", "--approve", &id])
            .exits(3)
            .says(&format!("provider.{name}.envFrom.ACCOUNT: <secret:prod.key>"));
        assert_eq!(project.in_cloud("runs"), None);
    }
    project.approve().exits(0);
    assert_eq!(project.in_cloud("runs").as_deref(), Some("prod-key\n"));
}

#[test]
fn countersigns_own_user_never_approves() {
    for flavor in [Flavor::GitHub, Flavor::GitLab, Flavor::Gitea] {
        let team = Team::new(flavor, "");
        team.start_from(|files| _ = files.declare(mount("a", "kv")));
        let pull = team.propose(|files| _ = files.declare(""));
        team.review(pull, team.bot(), forge::Stance::Approve);
        let refusal = "is the user of Countersign's own token";
        team.merge_and_apply(pull).exits(3).says(refusal);
        let id = team.held_id(pull);
        team.command(pull, team.bot(), &format!("/countersign approve {id}")).exits(3);
        team.run_by_hand(team.bot(), &id).exits(3).says(refusal);
        assert!(team.vault.has("sys/mounts/a"), "{flavor:?}");
    }
}

#[test]
fn an_approval_request_that_a_person_edited_counts_for_nothing_until_it_is_posted_again() {
    for flavor in [Flavor::GitHub, Flavor::GitLab] {
        let team = Team::new(flavor, "");
        team.start_from(|files| {
            _ = files.write("a.yaml", mount("a", "kv")).write("b.yaml", mount("b", "kv"));
        });
        let edit_request = |pull, from: &str, to: &str| {
            let request = team.comments(pull, "approval").remove(0);
            let id = team.world().notes(pull).iter().find(|note| note.body == request).unwrap().id;
            team.world().edit_note(id, "author", &request.replace(from, to));
        };
        let pull = team.propose(|files| _ = files.remove("a.yaml"));
        edit_request(pull, "- delete", "- keep");
        team.plan(pull).exits(0);
        team.assert_comment(pull, "approval", "- delete `sys/mounts/a`");
        team.approve(pull);
        team.merge_and_apply(pull).exits(0);

        let pull = team.propose(|files| _ = files.remove("b.yaml"));
        edit_request(pull, "- delete", "- keep");
        team.approve(pull);
        team.merge_and_apply(pull).exits(3).says("author edited the approval request");
        assert!(!team.vault.has("sys/mounts/a") && team.vault.has("sys/mounts/b"));
    }
}

#[test]
fn another_secret_store_or_namespace_is_a_gated_change_that_everything_waits_for() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    for prefix in ["staging", "prod"] {
        vault.post(&format!("secret/data/{prefix}/db"), json!({"data": {"password": prefix}}));
    }
    let config =
        "secrets: {store: vault, mount: secret, prefix: staging}\napproval: {vault: auto}\n";
    let copy = "path: secret/data/copy\ndata: {data: {password: '<secret:db.password>'}}\n";
    project.write("countersign.yaml", config).declare(copy).apply().exits(0);
    let copied = || vault.text("secret/data/copy", "/data/password");

    for (edited, field) in [
        (format!("{config}vault: {{namespace: team}}"), "vault.namespace"),
        ("approval: {vault: auto}".to_owned(), "secrets"),
        (config.replace("staging", "prod"), "secrets"),
    ] {
        project.write("countersign.yaml", edited).declare(copy.to_owned() + &policy("p", "read"));
        let change = project.planned("settings");
        assert_eq!(
            (&change["kind"], &change["gated"], &change["diff"][0]["name"]),
            (&json!("settings"), &json!(true), &json!(field))
        );
        let advises_rebind = project.plan()["warnings"].to_string().contains("state rebind");
        assert_eq!(advises_rebind, field == "vault.namespace");
        vault.writes();
        project.apply().exits(3).says("waits for `settings`");
        assert_eq!(vault.writes(), [""; 0]);
    }
    vault.post("secret/data/copy", json!({"data": {"password": "by hand"}}));
    project.run(&["refresh", "--all", "--repair"]).exits(3);
    assert_eq!(copied(), "by hand");
    project.approve().exits(0);
    assert_eq!(copied(), "prod");
    project.assert_settled();
}

#[test]
fn a_project_without_vault_resources_is_bound_to_the_cluster_of_its_secret_store() {
    let (staging, prod) = (Vault::start(), Vault::start());
    for (vault, key) in [(&staging, "staging-key"), (&prod, "prod-key")] {
        vault.post("secret/data/cloud", json!({"data": {"key": key}}));
    }
    let project = Project::on(&staging);
    project
        .write("countersign.yaml", "secrets: {store: vault, mount: secret}")
        .module("app", appending(&project, "$ACCOUNT"));
    project
        .declare(account("cloud") + &workspace("app", "providers: [{name: cloud}]"))
        .apply()
        .exits(0);

    project.set("VAULT_ADDR", &prod.address).set("VAULT_TOKEN", &prod.token);
    project
        .edit("app/main.tf", "\"it\"", "\"next\"")
        .apply()
        .exits(1)
        .says("another Vault cluster");
    assert_eq!(project.in_cloud("runs").as_deref(), Some("staging-key\n"));
    project.run(&["state", "rebind"]).exits(0);
    project.apply().exits(0);
    assert_eq!(project.in_cloud("runs").as_deref(), Some("staging-key\nprod-key\n"));
}

/// Runs `job` until the module has made its resource, and kills it before `tofu` saves that.
fn kill_in_the_middle(team: &Team, job: &Project) {
    let runs = || team.laptop.in_cloud("runs").unwrap_or_default().lines().count();
    let (before, hang) = (runs(), team.laptop.home.path().join("hang"));
    std::fs::write(&hang, "").unwrap();
    let quiet = std::process::Stdio::null;
    let mut child = job.command(&["ci"]).stdout(quiet()).stderr(quiet()).spawn().unwrap();
    wait_until("the resource is made", || runs() > before);
    child.kill().unwrap();
    child.wait().unwrap();
    std::fs::remove_file(hang).unwrap();
}

/// An approved Workspace is killed, and an unrelated pull request is approved and merged.
fn killed_and_merged_past() -> (Team, u64) {
    let team = Team::new(Flavor::GitHub, "");
    let hang = team.laptop.home.path().join("hang");
    let pull = team.propose(|files| {
        let module = appending(files, "made")
            .replace("/runs\"", &format!("/runs; test ! -e {} || sleep 100\"", hang.display()));
        files.module("app", module).declare(workspace("app", "approval: manual"));
    });
    team.approve(pull);
    team.merge(pull, "squash");
    kill_in_the_middle(&team, &team.push_job());

    let unrelated = team.open_as("second", |files| _ = files.write("p.yaml", policy("p", "read")));
    team.plan(unrelated).exits(0);
    team.approve(unrelated);
    team.merge_and_apply(unrelated)
        .exits(3)
        .says("its last apply was killed")
        .says("state settle app --retry");
    assert!(team.vault.has("sys/policies/acl/p"));
    assert_eq!(team.laptop.in_cloud("runs").as_deref(), Some("made\n"));
    (team, unrelated)
}

#[test]
fn a_killed_workspace_waits_for_a_command_after_each_kill() {
    let (team, pull) = killed_and_merged_past();
    let command = || format!("/countersign approve {}", team.held_id(pull));
    team.say(pull, "reviewer", &command());
    kill_in_the_middle(&team, &team.push_job());
    team.apply().exits(3).says("its last apply was killed");
    assert_eq!(team.laptop.in_cloud("runs").as_deref(), Some("made\nmade\n"));
    team.command(pull, "reviewer", &command()).exits(0);
    assert_eq!(team.laptop.condition("app", "Ready"), "True Succeeded");
}

#[test]
fn a_settled_workspace_runs_on_the_approval_that_it_had() {
    let (team, _) = killed_and_merged_past();
    let settle = |how| team.laptop.run(&["state", "settle", "app", how]);
    settle("--done").exits(1).says("`imports`");
    settle("--retry").exits(0);
    settle("--retry").exits(1).says("was not killed");
    team.apply().exits(0);
    assert_eq!(team.laptop.in_cloud("runs").as_deref(), Some("made\nmade\n"));
}

#[test]
fn neither_a_revert_nor_a_removal_forgets_a_kill() {
    let (team, _) = killed_and_merged_past();
    let (module, manifest) = (team.laptop.read("app/main.tf"), team.laptop.read("main.yaml"));
    let edits = [("", manifest.as_str()), ("", ""), (module.as_str(), manifest.as_str())];
    for (module, manifest) in edits {
        let pull = team.propose(|files| _ = files.module("app", module).declare(manifest));
        team.approve(pull);
        team.merge_and_apply(pull).exits(3).says("its last apply was killed");
    }
    assert_eq!(team.laptop.in_cloud("runs").as_deref(), Some("made\n"));
}
