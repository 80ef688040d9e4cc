//! One suite for every state store, and what is special to the artifact stores.

use crate::support::forge::world::CiRun;
use crate::support::forge::{Flavor, Team};
use crate::support::tofu::{NETWORK, workspace};
use crate::support::*;

const TOKEN: &str = "---\nname: token\npath: auth/token/create\ndata: {}\n";

/// Where commands run: the laptop for the local store, and else a new CI job each time.
fn on(team: &Team, store: &str, args: &[&str]) -> Run {
    if store == "local" { team.laptop.run(args) } else { team.push_job().run(args) }
}

fn team_on(flavor: Flavor, store: &str) -> Team {
    let team = Team::without_state(flavor, &format!("state: {{store: {store}}}"));
    team.push_to_main(|files| {
        _ = files
            .module("network", NETWORK)
            .declare(workspace("network", "vars: {cidr: a}") + TOKEN);
    });
    team
}

fn contract(flavor: Flavor, store: &str) {
    let team = team_on(flavor, store);
    let run = |args: &[&str]| on(&team, store, args);
    run(&["state", "log"]).exits(1).says("there is no state");
    run(&["state", "init"]).exits(0).says("Created");
    run(&["state", "init"]).exits(0).says("nothing changed");

    // What a failed apply made is saved.
    team.push_to_main(|files| {
        _ = files.write("broken.yaml", policy("p", "nonsense") + "dependencies: [token]\n");
    });
    run(&["apply"]).exits(1).says("created token");
    team.push_to_main(|files| _ = files.remove("broken.yaml"));
    run(&["apply"]).exits(0).says("nothing to apply");
    let subnet = run(&["output", "network"]).exits(0).stdout;

    let old_key = team.laptop.var("COUNTERSIGN_STATE_KEY");
    let new_key = run(&["keygen"]).stdout;
    let job = if store == "local" { None } else { Some(team.push_job()) };
    job.as_ref()
        .unwrap_or(&team.laptop)
        .set("COUNTERSIGN_NEW_STATE_KEY", &new_key)
        .run(&["state", "rekey"])
        .exits(0);
    run(&["apply"]).exits(1).says("wrong key");
    assert_ne!(
        old_key,
        team.laptop.set("COUNTERSIGN_STATE_KEY", &new_key).var("COUNTERSIGN_STATE_KEY")
    );
    run(&["apply"]).exits(0).says("nothing to apply");

    // To another store and back.
    let other = if store == "git" { "artifact" } else { "git" };
    for (from, to) in [(store, other), (other, store)] {
        run(&["state", "migrate", "--to", to]).exits(0);
        run(&["apply"]).exits(1).says(&format!("set `state.store: {to}`"));
        team.push_to_main(|files| _ = files.edit("countersign.yaml", from, to));
        run(&["apply"]).exits(0).says("nothing to apply");
        run(&["state", "verify"]).exits(0);
    }
    assert_eq!(
        (run(&["output", "network"]).stdout, team.vault.count("auth/token/accessors")),
        (subnet, 2)
    );

    // A file that is removed stays removed.
    run(&["state", "forget", "network"]).exits(0);
    run(&["output", "network"]).exits(1).says("no unit `network`");
    let log = run(&["state", "log", "--format", "json"]).exits(0).json();
    assert_eq!(
        (
            &log["entries"][0]["operation"],
            &log["entries"].as_array().unwrap().last().unwrap()["operation"]
        ),
        (&json!("forget"), &json!("init"))
    );
}

#[test]
fn local() {
    contract(Flavor::GitHub, "local");
}

#[test]
fn git() {
    contract(Flavor::GitHub, "git");
}

#[test]
fn github_artifact() {
    contract(Flavor::GitHub, "artifact");
}

#[test]
fn gitlab_package() {
    contract(Flavor::GitLab, "artifact");
}

fn applied_artifact(flavor: Flavor) -> Team {
    let team = team_on(flavor, "artifact");
    team.apply().exits(1).says("there is no state");
    on(&team, "artifact", &["state", "init"]).exits(0);
    team.apply().exits(0);
    team
}

#[test]
fn a_schedule_renews_the_artifact_and_an_older_one_stops_the_run() {
    for flavor in [Flavor::GitHub, Flavor::GitLab] {
        let team = applied_artifact(flavor);
        let count = team.world().artifacts.len();
        team.apply().exits(0);
        team.on_schedule().exits(0);
        assert_eq!(team.world().artifacts.len(), count + 1);
        team.world().artifacts.truncate(1);
        team.apply().exits(1).says("older than the last one saved");
        assert_eq!(team.vault.count("auth/token/accessors"), 2);
    }
}

#[test]
fn only_the_default_branchs_own_artifacts_count_and_an_expired_one_stops_the_run() {
    let team = applied_artifact(Flavor::GitHub);
    let trusted = team.world().runs[&1].clone();
    let untrusted = [
        CiRun { is_fork: true, ..trusted.clone() },
        CiRun { branch: "feature".into(), ..trusted.clone() },
        CiRun { event: "pull_request_target".into(), ..trusted },
    ];
    for (run, details) in (1000..).zip(untrusted) {
        team.world().runs.insert(run, details);
        team.world().add_artifact("countersign-state-default.a", run, b"poison".to_vec(), true);
    }
    team.apply().exits(0).says("nothing to apply");
    team.push_job()
        .set("ACTIONS_RUNTIME_TOKEN", "")
        .run(&["state", "forget", "token"])
        .exits(1)
        .says("only by the Countersign action");

    team.world().artifacts.iter_mut().for_each(|artifact| artifact.expired = true);
    team.apply().exits(1).says("has expired");
    assert_eq!(team.vault.count("auth/token/accessors"), 2);
}
