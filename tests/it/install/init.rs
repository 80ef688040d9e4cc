//! The steps that `init` lists.

use crate::support::forge::{Flavor, Team};
use crate::support::server::{Response, Server};
use crate::support::*;

/// What it lists for a first plan comment.
fn first_steps(run: &Run) -> Vec<&str> {
    let lines = run.stdout.lines().skip_while(|line| !line.starts_with("Next")).skip(1);
    lines.take_while(|line| !line.is_empty()).collect()
}

#[test]
fn an_empty_repository_on_a_forge_gets_no_state_branch_before_its_default_branch() {
    let forge = Server::start(|request| match request.path() {
        "/infra.git/info/refs" => Response::bytes(200, ""),
        _ => Response::bytes(404, ""),
    });
    for (flavor, action, count, last) in [
        ("github", "tools/countersign@v1", 2, "require the status countersign/approval"),
        ("gitlab", "https://gitlab.example/c.git", 3, "create a daily pipeline schedule"),
    ] {
        let project = Project::new();
        project.git(&["init", "--quiet", "--initial-branch=main"]);
        project.git(&["remote", "add", "origin", &format!("{}/infra.git", forge.url)]);
        let run = project
            .run(&["init", "--forge", flavor, "--action", action])
            .exits(0)
            .says("Push a first commit to main")
            .says("Run this command again")
            .says(last);
        assert_eq!(first_steps(&run).len(), count, "{}", run.stdout);
        assert_eq!(project.read(".countersign/state.key"), "");
        project
            .run(&["init", "--forge", flavor, "--action", action])
            .exits(0)
            .lacks("Wrote")
            .lacks("Add this");
    }
    assert!(forge.take().iter().all(|request| !request.uri.to_string().contains("receive-pack")));
}

#[test]
fn the_pull_request_that_adds_countersign_gets_a_comment_with_no_key_state_or_vault() {
    for (flavor, name) in [(Flavor::GitHub, "github"), (Flavor::GitLab, "gitlab")] {
        let team = Team::without_state(flavor, "");
        team.push_to_main(|files| _ = files.remove("countersign.yaml"));
        let scaffold = Project::new();
        let run = scaffold
            .run(&[
                "init",
                "--forge",
                name,
                "--action",
                if name == "gitlab" { "https://gitlab.example/c.git" } else { "tools/c@v1" },
            ])
            .exits(0);
        assert!(
            first_steps(&run).iter().all(|step| !step.contains("KEY") && !step.contains("VAULT"))
        );
        let pull = team.open(|files| {
            files.write("countersign.yaml", scaffold.read("countersign.yaml"));
            files.declare(policy("p", "read"));
        });
        team.plan_job(pull).set("COUNTERSIGN_PLAN_KEY", "").run(&["ci"]).exits(0);
        team.assert_comment(pull, "plan", "1 to create");
    }
}

#[test]
fn init_refuses_a_wrong_action_and_does_not_start_over_on_a_deleted_branch() {
    let project = Project::new();
    for (forge, action) in
        [("github", "https://example.com/a/b"), ("github", "OWNER/REPO@COMMIT"), ("gitlab", "URL")]
    {
        project
            .run(&["init", "--forge", forge, "--action", action])
            .exits(1)
            .says("--action cannot be");
    }
    let remote = project.home.path().join("remote.git");
    project.git(&["init", "--quiet", "--bare", remote.to_str().unwrap()]);
    project.git(&["init", "--quiet", "--initial-branch=main"]);
    project.git(&["remote", "add", "origin", remote.to_str().unwrap()]);
    project.run(&["init", "--action", "a/b@v1"]).exits(0).says("Created state");
    git(&remote, &["branch", "--quiet", "-D", "countersign-state"]);
    project
        .run(&["init", "--action", "a/b@v2"])
        .exits(1)
        .says("differs from")
        .says("push its branch back");
}
