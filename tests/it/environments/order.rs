//! An environment applies a commit only after the one in `after` has applied it whole.

use crate::support::forge::{Flavor, Stance, Team};
use crate::support::organisation::{Organisation, THREE, TWO};
use crate::support::*;

const P: &str = "sys/policies/acl/p";

#[test]
fn a_commit_goes_through_the_environments_in_order_even_if_it_changes_nothing_in_one() {
    let all = Organisation::new(Flavor::GitHub, THREE);
    all.push_to_main(|files| _ = files.declare(policy("p", "read")));
    let commit = all.sync();
    all.apply("prod")
        .exits(3)
        .says(&format!("`prod` waits for `staging` to apply commit {}", &commit[..7]));
    all.apply("staging").exits(3).says("waits for `dev`");
    all.apply("dev").exits(0);
    all.apply("prod").exits(3);
    assert_eq!(all.having(P), ["dev"]);
    assert_eq!(all.apply_all(), [0, 0, 0]);
    assert_eq!(all.having(P), ["dev", "staging", "prod"]);

    all.push_to_main(|files| {
        _ = files.write("more.yaml", policy("q", "read") + "environments: [prod]");
    });
    all.apply("prod").exits(3);
    // Dev may move on, and a later environment can still apply what dev has had.
    let late = all.job_of("staging");
    all.apply("dev").exits(0);
    all.push_to_main(|files| _ = files.write("README", "text"));
    all.apply("dev").exits(0);
    all.run(&late).exits(0);
    all.apply("prod").exits(3);
    assert_eq!(all.apply_all(), [0, 0, 0]);
    assert_eq!(all.having("sys/policies/acl/q"), ["prod"]);

    // Uncommitted edits are not the commit that dev has applied.
    all.laptop.change("read", "list");
    all.run_in("prod", &["apply"]).exits(3).says("uncommitted edits");
    assert!(all.vault("prod").text(P, "/policy").contains("read"));
}

#[test]
fn a_failed_held_or_partial_apply_stops_the_next_environment_and_an_ignored_failure_does_not() {
    let all = Organisation::new(Flavor::GitHub, TWO);
    let broken = "---\npath: nowhere/a\nenvironments: [dev]\ndata: {}\n";
    all.start_from(|files| _ = files.declare(mount("old", "kv")));
    all.push_to_main(|files| _ = files.declare(mount("old", "kv") + &policy("p", "read") + broken));
    all.apply("dev").exits(1);
    all.apply("prod").exits(3).says("its last apply failed");
    all.push_to_main(|files| _ = files.change("data: {}", "data: {}\nignore_failures: true"));
    all.job_of("dev").run(&["ci", "--target", P]).exits(0);
    all.apply("prod").exits(3);
    assert_eq!(all.having(P), ["dev"]);
    assert_eq!(all.apply_all(), [0, 0]);

    all.push_to_main(|files| _ = files.declare(policy("p", "list")));
    all.apply("dev").exits(3);
    all.apply("prod").exits(3).says("it has changes that are held");
    // An approval in prod is no way around the order.
    all.approve_in("prod").exits(3).says("waits for `dev`");
    assert!(all.vault("prod").text(P, "/policy").contains("read"));

    all.run_in("prod", &["apply", "--skip-order", "--reason", "Outage"])
        .exits(3)
        .says("1 applied, 1 held");
    assert_eq!(all.having("sys/mounts/old"), ["dev", "prod"]);
    let last = all.run_in("prod", &["state", "log", "--format", "json"]).exits(0).json()["entries"]
        [0]
    .to_string();
    assert!(last.contains("\"override\":true") && last.contains("Outage"), "{last}");
}

#[test]
fn the_pinned_key_follows_a_rekey() {
    let all = Organisation::new(Flavor::GitHub, TWO);
    all.start_from(|files| _ = files.declare(policy("p", "read")));
    for _ in 0..2 {
        let key = all.laptop.run(&["keygen"]).stdout.trim().to_owned();
        all.laptop.set("COUNTERSIGN_NEW_STATE_KEY", &key);
        all.run_in("dev", &["state", "rekey"]).exits(0).says("COUNTERSIGN_STATE_KEY_DEV");
        all.laptop.set("COUNTERSIGN_STATE_KEY_DEV", &key);
    }
    all.push_to_main(|files| _ = files.change("read", "list"));
    assert_eq!(all.apply_all(), [0, 0]);
}

#[test]
fn a_state_of_another_key_is_refused_until_it_is_trusted() {
    let all = Organisation::without_state(Flavor::GitHub, TWO);
    all.start_from(|files| _ = files.declare(policy("p", "read")));
    // Someone who can write to the store starts dev anew, with a key of their own.
    all.laptop.remove(".countersign/state/default-dev").change("read", "list");
    all.laptop.set("COUNTERSIGN_STATE_KEY_DEV", all.laptop.run(&["keygen"]).stdout.trim());
    all.run_in("dev", &["apply"]).exits(0);
    all.run_in("prod", &["apply"])
        .exits(1)
        .says("has not handed over")
        .says("state trust --env prod");
    all.run_in("prod", &["doctor"]).exits(1).says("failed: order");
    assert!(all.vault("prod").text(P, "/policy").contains("read"));
    all.run_in("prod", &["state", "trust"]).exits(0);
    all.run_in("prod", &["apply"]).exits(0).says("1 applied");
}

#[test]
fn an_edited_state_does_not_open_the_next_environment() {
    let all = Organisation::new(Flavor::GitHub, TWO);
    all.start_from(|files| _ = files.declare(policy("p", "read")));
    let applied = all.sync();
    all.push_to_main(|files| _ = files.change("read", "list"));
    let branch = Project::cloned(&all.url, "countersign-state");
    branch.edit("default-dev/project.json", &applied, &all.sync()).commit();
    branch.git(&["push", "--quiet", "origin", "HEAD:countersign-state"]);
    all.apply("prod").exits(1).says("the state of `dev`").says("verification");
    assert!(all.vault("prod").text(P, "/policy").contains("read"));
}

#[test]
fn dropping_after_promotion_or_an_environment_is_a_loosening_and_deletes_nothing() {
    let all = Organisation::new(
        Flavor::GitHub,
        "environments: {dev: {}, prod: {after: dev, promotion: manual}}",
    );
    all.start_from(|files| _ = files.declare(policy("p", "read")));
    all.push_to_main(|files| {
        _ = files
            .edit("countersign.yaml", "after: dev, promotion: manual", "")
            .change("read", "list");
    });
    let plan = all
        .run_in("prod", &["plan"])
        .exits(0)
        .says("after: dev")
        .says("promotion")
        .says("loosens a gate");
    all.apply("prod").exits(3);
    all.apply("dev").exits(0);
    all.apply("prod").exits(3);
    assert!(all.vault("prod").text(P, "/policy").contains("read"), "{}", plan.stdout);
    all.approve_in("prod").exits(0);

    all.push_to_main(|files| _ = files.edit("countersign.yaml", "dev: {}, ", ""));
    all.run_in("prod", &["plan"]).exits(0).says("environments: dev").says("keeps its state");
    all.apply("prod").exits(3);
    all.approve_in("prod").exits(0);
    all.apply("dev").exits(1).says("`dev`, which is not declared");
    assert_eq!(all.having(P), ["dev", "prod"]);
}

#[test]
fn a_commit_that_drops_after_cannot_use_that_to_overtake() {
    let all = Organisation::new(Flavor::GitHub, TWO);
    all.start_from(|files| _ = files.declare(policy("p", "read")));
    all.push_to_main(|files| {
        _ = files.edit("countersign.yaml", "after: dev", "").change("read", "list");
    });
    all.apply("prod").exits(3);
    assert!(all.vault("prod").text(P, "/policy").contains("read"));
    // Nor can it drop all environments, and take prod's state for its own.
    all.push_to_main(|files| {
        _ = files.write("countersign.yaml", "name: default-prod\nstate: {store: git}");
    });
    let job = all.job_of("prod");
    for name in ["COUNTERSIGN_STATE_KEY", "VAULT_ADDR", "VAULT_TOKEN"] {
        job.set(name, &job.var(&format!("{name}_PROD")));
    }
    all.run(job.set("COUNTERSIGN_ENV", "")).exits(3);
    assert!(all.vault("prod").text(P, "/policy").contains("read"));
}

#[test]
fn three_projects_become_environments_and_nothing_is_planned() {
    let team = Team::without_state(Flavor::GitHub, "");
    let (laptop, names, vaults) =
        (&team.laptop, ["dev", "staging", "prod"], [(); 3].map(|()| Vault::start()));
    let module = tofu::NETWORK;
    let manifests = |name: &str, source: &str| {
        policy_on("p", &format!("{name}/*"), "read")
            + "---\npath: auth/token/create-orphan\ndata: {policies: [p]}\n"
            + &tofu::workspace_of(
                "net",
                &format!("source: {source}"),
                &format!("vars: {{cidr: '{name}'}}"),
            )
    };
    team.push_to_main(|files| {
        files.remove("countersign.yaml").module("module", module);
        for name in names {
            files.write(
                &format!("{name}/countersign.yaml"),
                format!("name: {name}\nstate: {{store: git}}"),
            );
            files.write(&format!("{name}/main.yaml"), manifests(name, "../module"));
        }
    });
    for (name, vault) in names.iter().zip(&vaults) {
        laptop.new_key();
        laptop.set("VAULT_ADDR", &vault.proxy.url).set("VAULT_TOKEN", &vault.token);
        laptop.run(&["-C", name, "state", "init"]).exits(0);
        laptop.run(&["-C", name, "apply"]).exits(0).says("3 applied");
        vault.writes();
        for plain in ["COUNTERSIGN_STATE_KEY", "VAULT_ADDR", "VAULT_TOKEN"] {
            laptop.set(&organisation::variable(plain, name), &laptop.var(plain)).set(plain, "");
        }
    }
    team.push_to_main(|files| {
        for name in names { files.remove(name); }
        let environments = "environments: {dev: {project: dev}, staging: {project: staging, after: dev}, prod: {project: prod, after: staging}}";
        files.write("countersign.yaml", format!("state: {{store: git}}\n{environments}")).declare(manifests("<var:environment>", "./module"));
    });
    laptop.assert_settled();
    for (name, vault) in names.iter().zip(&vaults) {
        laptop.run(&["apply", "--env", name]).exits(0);
        assert_eq!(vault.writes(), [""; 0]);
        laptop.run(&["state", "verify", "--env", name]).exits(0);
    }
    laptop.assert_settled();
}

#[test]
fn settings_that_an_environment_had_while_it_waited_cannot_be_dropped() {
    let all = Organisation::new(
        Flavor::GitHub,
        "environments: {dev: {}, prod: {after: dev, approval: {vault: manual}}}",
    );
    all.push_to_main(|files| _ = files.declare(policy("p", "read")));
    all.apply("prod").exits(3);
    all.push_to_main(|files| {
        _ = files.edit("countersign.yaml", "after: dev, approval: {vault: manual}", "");
    });
    all.apply("prod").exits(3);
    assert_eq!(all.apply_all(), [0, 3]);
    assert_eq!(all.having(P), ["dev"]);
}

#[test]
fn whoever_pushed_while_an_environment_waited_cannot_approve_there() {
    let all = Organisation::new(
        Flavor::GitHub,
        "environments: {dev: {}, prod: {after: dev, approval: {vault: manual}}}",
    );
    all.start_from(|files| _ = files.declare(policy("q", "read")));
    // The user `second` pushes.
    let broken = "path: nowhere/a\nenvironments: [dev]\ndata: {}";
    all.push_to_main(|files| {
        _ = files.write("p.yaml", policy("p", "read")).write("broken.yaml", broken);
    });
    assert_eq!(all.apply_all(), [1, 3]);
    let pull = all.propose(|files| _ = files.remove("broken.yaml"));
    all.review(pull, "second", Stance::Approve);
    all.merge(pull, "squash");
    assert_eq!(all.apply_all(), [0, 3]);
    let command = format!("/countersign approve {}", all.held_id(pull));
    assert_eq!(all.command(pull, "second", &command), [0, 3]);
    assert_eq!(all.command(pull, "reviewer", &command), [0, 0]);
}

#[test]
fn a_direct_push_that_an_environment_gets_through_a_command_has_a_known_author() {
    let all = Organisation::new(Flavor::GitHub, &format!("approval: {{vault: manual}}\n{TWO}"));
    all.start_from(|files| _ = files.declare(policy("q", "read")));
    all.push_to_main(|files| _ = files.write("p.yaml", policy("p", "read")));
    assert_eq!(all.apply_all(), [3, 3]);
    all.sync();
    all.approve_in("dev").exits(0);
    all.on_schedule("prod").exits(3);
    let held = all.run_in("prod", &["state", "show"]).exits(0).lacks("(unknown)");
    held.says("\"second\"");
}

#[test]
fn an_uncommitted_edit_in_a_submodule_is_not_the_commit() {
    let all = Organisation::new(Flavor::GitHub, TWO);
    let shared = Project::new();
    shared.git(&["init", "--quiet"]);
    shared.declare(policy("p", "read")).commit();
    let add = [
        "-c",
        "protocol.file.allow=always",
        "submodule",
        "add",
        shared.dir.to_str().unwrap(),
        "shared",
    ];
    all.push_to_main(|files| files.git(&add));
    all.laptop.edit("shared/main.yaml", "read", "list");
    all.run_in("dev", &["apply"]).exits(0);
    all.laptop.edit("shared/main.yaml", "list", "read");
    all.run_in("prod", &["apply"]).exits(3);
}
