//! The comments that jobs with `--target` write together.

use super::recorder::Recorder;
use super::sample::*;
use crate::support::*;

#[test]
fn jobs_with_targets_share_a_plan_a_request_and_a_result() {
    let (recorder, team) = (Recorder::new("shared_comments"), team(SERIAL));
    let run = |job: Project, target: &str| job.run(&["ci", "--target", target]);
    let pull = team.open(|files| {
        let workspaces = server(files, "network", "approval: manual") + &server(files, "app", "");
        files.declare(workspaces + BILLING);
    });
    run(team.plan_job(pull), "vault").exits(0);
    recorder.text("plan_partial", &last_comment(&team, pull, "plan"));

    run(team.plan_job(pull), "app").exits(0);
    run(team.plan_job(pull), "network").exits(0);
    recorder.text("plan_complete", &last_comment(&team, pull, "plan"));
    recorder.text("approval_request", &last_comment(&team, pull, "approval"));
    recorder.text("status_complete", &team.status(&team.head(pull)));

    team.merge(pull, "squash");
    run(team.push_job(), "vault").exits(0);
    run(team.push_job(), "app").exits(0);
    recorder.text("result_applied", &last_comment(&team, pull, "result"));
    run(team.push_job(), "network").exits(3);
    recorder.text("result_held", &last_comment(&team, pull, "result"));
}
