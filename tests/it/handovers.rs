//! Resources that move from one project to another, and `state take`.

use crate::projects::{GIT, TOKEN, add, repository, run};
use crate::support::forge::{Flavor, Team};
use crate::support::tofu::workspace;
use crate::support::*;

#[test]
fn a_folder_becomes_a_project_with_nothing_deleted_or_made_twice() {
    let vault = Vault::start();
    let repository = repository(&vault);
    let secret = "---\npath: kv/data/login\ndependencies: [token]\ndata: {data: {token: <token:client_token>, word: literal}}\n";
    let moving = mount("kv", "kv-v2")
        + &policy("team", "read")
        + TOKEN
        + secret
        + &workspace("app", "approval: manual");
    repository
        .write("countersign.yaml", GIT)
        .declare(policy("stays", "read"))
        .write("team/main.yaml", &moving);
    repository.module("app", repository.file_module("app")).commit();
    repository.run(&["state", "init"]).exits(0);
    repository.approve().exits(0);
    let parents_key = repository.var("COUNTERSIGN_STATE_KEY");
    let as_parent = |command: &str| {
        Run::of(
            repository
                .command(&command.split(' ').collect::<Vec<_>>())
                .env("COUNTERSIGN_STATE_KEY", &parents_key),
        )
    };

    repository.new_key();
    add(&repository, "team", &moving.replace("./app", "../app"));
    vault.writes();
    let take = "state take --from .";
    let command = format!("countersign -C team {take}");
    run(&repository, "team", "plan")
        .exits(0)
        .says("Moving from the project `default`")
        .lacks("+ create");
    run(&repository, "team", "apply").exits(3).says("5 held").says(&command);
    run(&repository, "team", take).exits(1).says("COUNTERSIGN_FROM_STATE_KEY");
    repository.set("COUNTERSIGN_FROM_STATE_KEY", &parents_key);
    run(&repository, "team", take)
        .exits(1)
        .says("no apply of `default` has seen these manifests go");
    as_parent("apply").exits(3).says("5 held").says(&command).lacks("--approve");
    // There is no deletion that anyone could approve.
    let plan = as_parent("plan --format json").json();
    assert_eq!(plan["changes"], json!([]));
    as_parent(&format!("apply --approve {}", plan["id"].as_str().unwrap())).exits(3);

    run(&repository, "team", &format!("{take} sys/policies/acl/stays"))
        .exits(1)
        .says("is not moving");
    run(&repository, "team", &format!("{take} sys/policies/acl/team")).exits(0).says("Took 1");
    run(&repository, "team", take).exits(0).says("Took 4");
    run(&repository, "team", "apply").exits(0).lacks("created");
    as_parent("apply").exits(0).says("nothing to apply");
    assert_eq!(vault.writes(), [""; 0]);

    // The new owner has the token's reply, and finds no drift.
    repository.edit("team/main.yaml", "literal", "edited");
    run(&repository, "team", "apply").exits(0);
    run(&repository, "team", "refresh --all --detailed-exitcode").exits(0);
    assert!(
        vault.text("kv/data/login", "/data/token").starts_with("hvs.")
            && repository.in_cloud("app").is_some()
    );
    assert_eq!(vault.count("auth/token/accessors"), 2);
}

#[test]
fn a_manifest_that_moves_to_a_sibling_is_not_deleted_on_the_way() {
    // On a branch of its own, the sibling cannot see the owner, and writes the policy again.
    for (branch, exit, writes) in [("countersign-state", 3, 0), ("other-state", 0, 1)] {
        let vault = Vault::start();
        let repository = repository(&vault);
        add(&repository, "a", &policy("a", "read"));
        repository
            .write(
                "b/countersign.yaml",
                format!("name: b\nstate: {{store: git, branch: {branch}}}"),
            )
            .write("b/main.yaml", policy("b", "read"))
            .write("a/moving.yaml", policy("moving", "read"))
            .commit();
        run(&repository, "b", "state init").exits(0);
        for name in ["a", "b"] {
            run(&repository, name, "apply").exits(0);
        }
        repository.git(&["mv", "a/moving.yaml", "b"]);
        repository.commit();
        vault.writes();
        run(&repository, "b", "apply").exits(exit);
        run(&repository, "a", "apply").exits(3).says("countersign -C b state take --from a");
        run(&repository, "b", "state take --from a").exits(0);
        for name in ["a", "b"] {
            run(&repository, name, "apply").exits(0).says("nothing to apply");
        }
        assert!(vault.has("sys/policies/acl/moving") && vault.writes().len() == writes);
    }
}

#[test]
fn a_sibling_on_another_vault_and_branch_does_not_hold_a_deletion() {
    let (vault, elsewhere) = (Vault::start(), Vault::start());
    let repository = repository(&vault);
    let both = policy("stays", "read") + &policy("goes", "read");
    repository
        .write("prod/countersign.yaml", "name: prod\nstate: {store: git, branch: prod-state}")
        .write("prod/main.yaml", &both);
    add(&repository, "dev", &both);
    run(&repository, "dev", "apply").exits(0);
    for command in ["state init", "apply"] {
        let mut prod = repository.command(&["-C", "prod"]);
        prod.args(command.split(' '));
        Run::of(prod.env("VAULT_ADDR", &elsewhere.address).env("VAULT_TOKEN", &elsewhere.token))
            .exits(0);
    }
    repository.write("dev/main.yaml", policy("stays", "read")).commit();
    run(&repository, "dev", "apply").exits(0);
    assert!(!vault.has("sys/policies/acl/goes") && elsewhere.has("sys/policies/acl/goes"));
}

#[test]
fn approving_the_pull_request_of_a_handover_deletes_nothing() {
    let team = Team::new(Flavor::GitHub, "");
    team.start_from(|files| {
        files.write("team/kv.yaml", mount("kv", "kv")).write("old.yaml", mount("old", "kv"));
        files.declare(policy("stays", "read"));
    });
    let pull = team.propose(|files| {
        files.write("team/countersign.yaml", format!("name: team\n{GIT}")).remove("old.yaml");
    });
    team.assert_comment(pull, "plan", "Approval is needed for 1 change");
    team.assert_comment(pull, "plan", "Nothing is deleted. Once the move is merged");
    team.approve(pull);
    team.merge_and_apply(pull).exits(3);
    team.assert_comment(pull, "result", "countersign -C team state take --from .");
    assert!(team.vault.has("sys/mounts/kv") && !team.vault.has("sys/mounts/old"));
}

#[test]
fn a_project_whose_folder_is_gone_is_taken_over_by_its_name() {
    let vault = Vault::start();
    let repository = repository(&vault);
    add(&repository, "a", &policy("a", "read"));
    add(&repository, "b", &(policy("b", "read") + TOKEN));
    for name in ["a", "b"] {
        run(&repository, name, "apply").exits(0);
    }
    repository.git(&["mv", "b/main.yaml", "a/b.yaml"]);
    repository.remove("b").commit();
    vault.writes();
    run(&repository, "a", "apply")
        .exits(1)
        .says("`token` would be made a second time")
        .says("which the project `b` manages")
        .says("countersign -C a state take --from b");
    run(&repository, "a", "state take --from b").exits(0).says("Took 2");
    run(&repository, "a", "apply").exits(0).says("nothing to apply");
    assert_eq!(vault.writes(), [""; 0]);
}
