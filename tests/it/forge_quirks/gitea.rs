//! Forgejo's runs, and links to a run. Gitea is real; its answer about a run is put in front of it.

use crate::support::forge::{Flavor, Team};
use crate::support::server::{Proxy, Response};
use crate::support::*;

#[test]
fn a_forgejo_run_that_has_ended_frees_its_lock_and_links_use_the_runs_own_address() {
    let team = Team::new(Flavor::Gitea, "");
    let pull = team.propose(|files| _ = files.declare(policy("p", "read")));
    team.merge(pull, "squash");
    let server = team.push_job().var("GITHUB_SERVER_URL");
    let forgejo = Proxy::to(&server);
    let job_where_runs_are = |status: &'static str| {
        let page = format!("{server}/team/infra/actions/runs/900");
        forgejo.intercept(move |request, pass| match request.path().contains("/actions/runs/") {
            true => Response::json(200, json!({"status": status, "html_url": page})),
            false => pass(),
        });
        let job = team.push_job();
        job.set("GITHUB_API_URL", &format!("{}/api/v1", forgejo.url)).set("GITHUB_RUN_NUMBER", "3");
        job
    };

    team.vault.proxy.intercept(|request, pass| {
        std::thread::sleep(std::time::Duration::from_secs(
            if request.method == "POST" && request.path().contains("policies") { 60 } else { 0 },
        ));
        pass()
    });
    let job = job_where_runs_are("running");
    let mut child = job.command(&["ci"]).spawn().unwrap();
    wait_until("it writes", || !team.vault.writes().is_empty());
    child.kill().unwrap();
    child.wait().unwrap();
    team.vault.proxy.pass_all();

    team.run(&job_where_runs_are("running")).exits(4).says("/actions/runs/900");
    team.run(&job_where_runs_are("cancelled")).exits(0);
    team.assert_comment(pull, "result", "/actions/runs/900))");
    assert!(team.vault.has("sys/policies/acl/p"));
}

#[test]
fn doctor_finds_a_state_branch_that_the_token_may_not_push_to() {
    let team = Team::new(Flavor::Gitea, "");
    team.push_job().run(&["doctor"]).exits(0);
    team.gitea().repo(
        team.bot(),
        "POST",
        "/branch_protections",
        json!({"rule_name": "countersign-state"}),
    );
    team.push_job().run(&["doctor"]).exits(1).says("does not let the token's user push");
}
