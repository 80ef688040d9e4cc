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

const DESTROYED_FREELY: &str = "approval: {removal: auto}\n";

/// The projects `a` and `b`, both applied. `a` has `manifests` in moving.yaml.
fn siblings(vault: &Vault, manifests: &str) -> Project {
    let repository = repository(vault);
    add(&repository, "a", &policy("a", "read"));
    add(&repository, "b", &policy("b", "read"));
    repository
        .write("a/countersign.yaml", format!("name: a\n{GIT}{DESTROYED_FREELY}"))
        .module("app", repository.file_module("app"))
        .write("a/moving.yaml", manifests.replace("./app", "../app"))
        .commit();
    for name in ["a", "b"] {
        run(&repository, name, "apply").exits(0);
    }
    repository
}

/// Moves moving.yaml from `a` to `b`, and lets `a` see that.
fn merge_the_move(repository: &Project) {
    repository.git(&["mv", "a/moving.yaml", "b"]);
    repository.commit();
    run(repository, "a", "apply").exits(3);
}

#[test]
fn after_an_interrupted_take_the_old_project_still_deletes_nothing() {
    let vault = Vault::start();
    let repository = siblings(&vault, &workspace("app", "deletionPolicy: Destroy"));
    merge_the_move(&repository);
    // An apply of other nodes does not lose track of the move.
    run(&repository, "a", "apply --target sys/policies/acl/a").exits(0);

    repository.install("pre-receive", "mkdir pushed-once");
    let home = repository.home.path();
    let hook = home.join("remote.git/hooks/pre-receive");
    std::fs::create_dir_all(hook.parent().unwrap()).unwrap();
    std::os::unix::fs::symlink(home.join("bin/pre-receive"), &hook).unwrap();
    run(&repository, "b", "state take --from a").exits(1);
    std::fs::remove_file(hook).unwrap();
    run(&repository, "b", "apply").exits(0).lacks("created");

    run(&repository, "a", "apply").exits(3).says("state take --from a");
    run(&repository, "b", "state take --from a").exits(0).says("Took 1");
    run(&repository, "a", "apply").exits(0).says("nothing to apply");
    assert!(repository.in_cloud("app").is_some());
}

#[test]
fn what_would_only_be_forgotten_is_handed_over_too_even_before_git_tracks_it() {
    let vault = Vault::start();
    let key = "---\npath: totp/keys/k\ndeletion_policy: orphan\ndata: {generate: true, issuer: i, account_name: n}\n";
    let repository = siblings(&vault, &(mount("totp", "totp") + key + &policy("p", "read")));
    repository.write("b/moving.yaml", repository.read("a/moving.yaml")).remove("a/moving.yaml");
    vault.writes();
    run(&repository, "a", "apply").exits(3).says("3 held");
    run(&repository, "b", "state take --from a").exits(0).says("Took 3");
    run(&repository, "b", "apply").exits(0).says("nothing to apply");
    assert_eq!(vault.writes(), [""; 0]);
}

#[test]
fn take_leaves_what_the_old_project_has_not_seen_go() {
    let vault = Vault::start();
    let repository = siblings(&vault, &policy("merged", "read"));
    merge_the_move(&repository);
    repository
        .write("b/early.yaml", policy("a", "read"))
        .write("a/main.yaml", policy("other", "read"));
    run(&repository, "b", "state take --from a sys/policies/acl/a")
        .exits(1)
        .says("no apply of `a` has seen");
    run(&repository, "b", "state take --from a").exits(0).says("Took 1");
    repository.remove("b/early.yaml").write("a/main.yaml", policy("a", "read"));
    for name in ["a", "b"] {
        run(&repository, name, "apply").exits(0).says("nothing to apply");
    }
}

#[test]
fn a_copy_or_a_project_for_another_vault_is_no_destination() {
    let vault = Vault::start();
    let project = repository(&vault);
    let config = format!("{GIT}exclude: [examples]\nvault: {{address: '{}'}}\n", vault.proxy.url);
    let cases = [
        ("examples/copy", config.clone(), "matches `examples` under `exclude`"),
        ("examples/named", format!("name: named\n{GIT}"), "under `exclude` and has no state"),
        (
            "prod",
            format!("name: prod\n{GIT}vault: {{address: 'https://vault.example.test'}}"),
            "has another `vault.address`",
        ),
    ];
    project.write("countersign.yaml", &config).declare(policy("stays", "read")).commit();
    project.run(&["state", "init"]).exits(0);
    for (folder, other_config, why) in cases {
        project
            .write("goes.yaml", policy("goes", "read"))
            .write(&format!("{folder}/goes.yaml"), policy("goes", "read"))
            .write(&format!("{folder}/countersign.yaml"), other_config)
            .commit();
        project.apply().exits(0);
        project.remove("goes.yaml").commit();
        project.apply().exits(3).says(why).lacks("state take");
        project.approve().exits(0);
        assert!(!vault.has("sys/policies/acl/goes"), "{folder}");
        project.remove(folder);
    }
}

#[test]
fn a_new_workspace_that_only_shares_a_removed_ones_name_has_a_way_out() {
    let vault = Vault::start();
    let repository = siblings(&vault, &workspace("app", "deletionPolicy: Destroy"));
    let manifest = repository.read("a/moving.yaml");
    repository.remove("a/moving.yaml").write("b/app.yaml", &manifest).commit();
    run(&repository, "a", "apply")
        .exits(3)
        .says("If this is no move, take the manifests out of `b`");
    repository.remove("b/app.yaml").commit();
    run(&repository, "a", "apply").exits(0).says("deleted app");
    repository.write("b/app.yaml", &manifest).commit();
    run(&repository, "b", "apply").exits(0).says("created app");
}

#[test]
fn a_mount_moves_without_its_contents_and_a_key_that_may_not_be_deleted_moves() {
    let vault = Vault::start();
    let (secret, transit) = ("---\npath: kv/a\ndata: {a: b}\n", mount("transit", "transit"));
    let moving = mount("kv", "kv") + "---\npath: transit/keys/k\ndata: {deletion_allowed: false}\n";
    let repository = siblings(&vault, &(moving.clone() + secret + &transit));
    repository.write("a/moving.yaml", transit + secret);
    run(&repository, "a", "apply").exits(1).says("which this change deletes");

    repository.write("b/moving.yaml", moving).commit();
    vault.writes();
    run(&repository, "a", "apply").exits(3).says("2 held");
    run(&repository, "b", "state take --from a").exits(0).says("Took 2");
    for name in ["a", "b"] {
        run(&repository, name, "apply").exits(0);
    }
    assert_eq!(vault.writes(), [""; 0]);
}

#[test]
fn a_retired_project_that_recorded_no_folder_is_not_made_twice() {
    let vault = Vault::start();
    let repository = siblings(&vault, TOKEN);
    // Countersign 0.1 wrote no places.json.
    let branch =
        Project::cloned(&repository.git(&["remote", "get-url", "origin"]), "countersign-state");
    branch.remove("a/places.json").commit();
    branch.git(&["push", "--quiet", "origin", "HEAD:countersign-state"]);
    repository.git(&["mv", "a/moving.yaml", "b"]);
    repository.remove("a").commit();
    run(&repository, "b", "apply").exits(1).says("`token` would be made a second time");
    assert_eq!(vault.count("auth/token/accessors"), 2);
}

#[test]
fn a_manifest_that_is_respelt_or_renamed_as_it_moves_is_handed_over() {
    let vault = Vault::start();
    let manifests = policy("p", "read") + &workspace("app", "deletionPolicy: Destroy");
    let repository = siblings(&vault, &manifests);
    let moved = policy("P", "read").replace("policies/acl", "policy")
        + &workspace("app", "deletionPolicy: Destroy, renamedFrom: app")
            .replacen("name: app", "name: shop", 1)
            .replace("./app", "../app");
    repository.remove("a/moving.yaml").write("b/moving.yaml", moved).commit();
    for name in ["a", "b"] {
        run(&repository, name, "apply").exits(3).says("2 held");
    }
    run(&repository, "b", "state take --from a").exits(0).says("Took 2");
    for name in ["a", "b"] {
        run(&repository, name, "apply").exits(0).lacks("created").lacks("deleted");
    }
    run(&repository, "b", "status").exits(0).says("shop");
    assert!(vault.has("sys/policies/acl/p") && repository.in_cloud("app").is_some());
}

#[test]
fn a_sibling_that_has_renamed_its_own_workspace_does_not_hold_a_deletion() {
    let vault = Vault::start();
    let repository = siblings(&vault, &workspace("app", "deletionPolicy: Destroy"));
    repository.write("b/app.yaml", repository.read("a/moving.yaml")).commit();
    run(&repository, "b", "apply").exits(0);
    repository.edit("b/app.yaml", "name: app", "name: shop").edit(
        "b/app.yaml",
        "deletionPolicy: Destroy",
        "renamedFrom: app",
    );
    run(&repository, "b", "apply").exits(0);
    repository.remove("a/moving.yaml").commit();
    run(&repository, "a", "apply").exits(0).says("deleted app");
}
