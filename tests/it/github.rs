//! GitHub's events, limits and manners.

use crate::support::forge::world::READ_ONLY_TOKEN;
use crate::support::forge::{Flavor, Stance, Team};
use crate::support::server::{Response, Server};
use crate::support::*;

fn team() -> Team {
    Team::new(Flavor::GitHub, "")
}

#[test]
fn a_plan_leaves_a_summary_outputs_and_annotations() {
    let team = team();
    let pull = team.open(|files| _ = files.declare(policy("p", "read")));
    let job = team.plan_job(pull);
    team.run(&job).exits(0);
    assert!(job.summary().contains("+     capabilities = [\"read\"]"));
    assert_eq!(
        job.read("../outputs"),
        format!("result=planned\nplan-id={}\nchanges=1\ngated=0\n", team.laptop.plan_id())
    );

    team.push(pull, |files| {
        _ = files
            .write("sub/countersign.yaml", "name: sub\nstate: {store: git}")
            .write("sub/a,b.yaml", "path: a/b\ndata: {}\nrevison: 1\n");
    });
    team.plan_job(pull)
        .run(&["-C", "sub", "ci"])
        .exits(1)
        .says("::error file=sub/a%2Cb.yaml,line=3,col=1,title=Countersign::unknown field `revison`")
        .says("%0A  next: did you mean `revision`?");
    assert_eq!(team.comments(pull, "plan").len(), 2, "each project has a comment of its own");
}

#[test]
fn a_fork_gets_its_plan_in_the_summary() {
    let team = team();
    let pull = team.open(|files| _ = files.declare(policy("p", "read")));
    let job = team.plan_job(pull);
    job.set("GITHUB_TOKEN", READ_ONLY_TOKEN).set("COUNTERSIGN_PLAN_KEY", "");
    team.run(&job).exits(1).says("pull-requests: write");
    job.edit("../event.json", r#""head":{"repo":{"id":1}"#, r#""head":{"repo":{"id":2}"#);
    team.run(&job).exits(0).says("as is usual for a fork");
    assert!(job.summary().contains("1 to create") && team.comments(pull, "").is_empty());
}

#[test]
fn only_the_default_branch_applies() {
    let team = team();
    team.push_to_main(|files| _ = files.declare(policy("p", "read")));
    let job = team.push_job();
    for reference in ["refs/heads/feature", "refs/tags/main"] {
        for event in ["push", "workflow_dispatch"] {
            team.run(job.set("GITHUB_REF", reference).set("GITHUB_EVENT_NAME", event))
                .exits(0)
                .says("not the default branch");
        }
    }
    job.set("GITHUB_REF", "refs/heads/main");
    team.run(job.set("GITHUB_EVENT_NAME", "pull_request_target"))
        .exits(1)
        .says("refuses `pull_request_target`");
    team.run(job.set("GITHUB_EVENT_NAME", "release"))
        .exits(1)
        .says("does not run on the event `release`");
    team.run(job.set("GITHUB_EVENT_NAME", "pull_request")).exits(1).says("malformed");
    team.run(job.set("GITHUB_EVENT_NAME", "push").write("../event.json", "{\"ref\":"))
        .exits(1)
        .says("malformed");
    team.run(team.push_job().write("countersign.yaml", ""))
        .exits(1)
        .says("CI refuses the local state store");
    assert_eq!(team.vault.writes(), [""; 0]);
    team.laptop.run(&["ci"]).exits(1).says("no CI system was found");
}

#[test]
fn a_rerun_of_an_old_commit_is_refused_and_a_diverged_branch_goes_on() {
    let team = team();
    team.push_to_main(|files| _ = files.declare(policy("p", "read")));
    let old = team.sync();
    team.push_to_main(|files| _ = files.change("read", "list"));
    team.apply().exits(0);
    team.run(&team.apply_job(&old, "push", "second", json!({})))
        .exits(1)
        .says("older than the last applied");

    team.laptop.change("list", "sudo").commit();
    team.laptop.apply().exits(0);
    team.apply().exits(0);
    assert!(team.vault.text("sys/policies/acl/p", "/policy").contains("list"));
}

#[test]
fn a_huge_plan_fits_its_comment_and_its_whole_set_can_be_approved() {
    let team = Team::new(Flavor::GitHub, "approval: {vault: manual}");
    team.start_from(|files| _ = files.declare(mount("doomed", "kv")));
    let pull = team.open(|files| {
        _ = files.declare(
            (0..900)
                .map(|n| {
                    policy(&format!("policy-with-a-long-name-{n}"), "read")
                        + &format!("    # {}\n", n + 1000)
                })
                .collect::<String>(),
        );
    });
    let job = team.plan_job(pull);
    team.run(&job).exits(0);
    for kept in [
        "900 to create, 1 to delete",
        "**delete** `sys/mounts/doomed`",
        "diffs did not fit",
        "and 897 more: `apps/*` gains read",
        "ACL policy: 900 to create",
        "<summary>Each change",
    ] {
        team.assert_comment(pull, "plan", kept);
    }
    assert_eq!(job.summary().matches("needs approval</summary>").count(), 901);
    team.assert_comment(pull, "approval", "Id of the whole set");
    team.approve(pull);
    team.merge_and_apply(pull).exits(0);
    assert!(
        team.vault.has("sys/policies/acl/policy-with-a-long-name-899")
            && !team.vault.has("sys/mounts/doomed")
    );
}

#[test]
fn planning_and_gating_take_few_requests_and_long_lists_are_paged() {
    let team = team();
    team.start_from(|files| _ = files.declare(mount("a", "kv")));
    let pull = team.open(|files| _ = files.declare(""));
    for _ in 0..2 {
        team.server.take();
        team.plan(pull).exits(0);
        assert!(team.server.take().len() <= 15);
        team.approve(pull);
    }

    let pull = team.open(|files| _ = files.declare(""));
    for _ in 0..150 {
        team.say(pull, "reader", "A remark");
        team.review(pull, "reader", Stance::Comment);
    }
    team.plan(pull).exits(0);
    team.approve(pull);
    team.plan(pull).exits(0);
    assert_eq!(
        (team.comments(pull, "").len(), team.status(&team.head(pull))),
        (2, "success: Approved by reviewer".into())
    );
}

#[test]
fn rate_limits_are_waited_out_and_a_lost_answer_makes_no_second_comment() {
    let team = team();
    let pull = team.open(|files| _ = files.declare(policy("p", "read")));
    let mut posts = 0;
    team.intercept(move |request, answer| {
        posts += usize::from(request.method == "POST" && request.path().ends_with("/comments"));
        match (request.path().ends_with("/comments") && request.method == "POST", posts) {
            (true, 1) => {
                Response::json(403, json!({"message": "You have exceeded a secondary rate limit"}))
                    .with("retry-after", 1)
            }
            (true, 2) => Response::json(429, json!({}))
                .with("x-ratelimit-remaining", 0)
                .with("x-ratelimit-reset", 1),
            (true, 3) => Response { status: 502, ..answer() },
            _ => answer(),
        }
    });
    team.plan(pull).exits(0);
    assert_eq!(team.comments(pull, "plan").len(), 1);
}

#[test]
fn the_token_follows_no_redirect_and_a_failed_comment_loses_no_result() {
    let (team, elsewhere) = (team(), Server::start(|_| Response::json(200, json!([]))));
    let pull = team.open(|files| _ = files.declare(policy("p", "read")));
    let location = elsewhere.url.clone();
    team.intercept(move |_, _| Response::bytes(307, "").with("location", &location));
    team.plan(pull).exits(1).says("redirects are not followed");
    team.merge_and_apply(pull).exits(0).says("1 applied").says("warning:");
    assert!(elsewhere.take().is_empty());
    team.laptop.assert_settled();
}

#[test]
fn a_dead_runs_lock_is_freed_on_the_forges_word_alone() {
    for flavor in [Flavor::GitHub, Flavor::GitLab] {
        let team = Team::new(flavor, "");
        team.push_to_main(|files| _ = files.declare(policy("p", "read")));
        team.vault.proxy.intercept(|request, pass| {
            std::thread::sleep(std::time::Duration::from_secs(if request.method == "POST" {
                60
            } else {
                0
            }));
            pass()
        });
        let job = team.push_job();
        let mut child = job.command(&["ci"]).spawn().unwrap();
        wait_until("it writes", || !team.vault.writes().is_empty());
        child.kill().unwrap();
        child.wait().unwrap();
        team.vault.proxy.pass_all();

        team.world().runs.get_mut(&1).unwrap().has_ended = false;
        team.apply().exits(4).says("locked by second");
        team.world().runs.get_mut(&1).unwrap().has_ended = true;
        team.apply().exits(0).says("1 applied");
    }
}

#[test]
fn users_text_stays_text_and_a_project_can_bring_its_own_layout() {
    let team = team();
    let hostile = "name: \"`|<!-- x --> @team\"\npath: sys/policies/acl/p\ndata:\n  policy: \"# ```\\n::error::x\\n##[error]y\\n/merge\\n\\e[31m\\u202e\"\n";
    let pull = team.open(|files| _ = files.declare(hostile));
    let run = team.plan(pull).exits(0).lacks("##[").lacks("\u{1b}").lacks("\u{202e}");
    assert!(run.all().lines().all(|line| !line.trim_start().starts_with("::")));
    team.assert_comment(pull, "plan", "````diff\n");

    team.push(pull, |files| {
        _ = files
            .write("countersign.yaml", "state: {store: git}\ncomment: {template: own.j2}")
            .write("own.j2", "Ours: {{ verdict }}\n");
    });
    team.plan(pull).exits(0);
    team.assert_comment(pull, "plan", "-->\nOurs: 1 to create\n");
    team.push(pull, |files| _ = files.write("own.j2", "{{ verdcit }}"));
    team.plan(pull).exits(1);
    team.assert_comment(pull, "plan", "cannot render the comment's template");
}
