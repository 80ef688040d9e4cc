//! Stale merge commits, edit times, lagging lookups, refused pushes and rulesets.

use crate::support::forge::{Flavor, Team};
use crate::support::tofu::workspace;
use crate::support::*;

fn team_with_mount(config: &str) -> Team {
    let team = Team::new(Flavor::GitHub, config);
    team.start_from(|files| _ = files.write("a.yaml", mount("a", "kv")));
    team
}

#[test]
fn a_reviews_run_on_an_old_merge_commit_does_not_void_that_review() {
    let team = team_with_mount("");
    let pull = team.propose(|files| _ = files.remove("a.yaml"));
    let (stale, request) = (team.plan_job(pull), team.comments(pull, "approval"));
    team.merge_and_apply(team.propose(|files| _ = files.write("b.yaml", mount("b", "kv"))))
        .exits(0);
    team.approve(pull);
    team.run(stale.set("GITHUB_EVENT_NAME", "pull_request_review"))
        .exits(0)
        .says("Plan: 1 to delete;")
        .lacks("behind");
    assert_eq!(
        (team.comments(pull, "approval"), team.status(&team.head(pull))),
        (request, "success: Approved by reviewer".into())
    );
    team.merge_and_apply(pull).exits(0);
    assert!(!team.vault.has("sys/mounts/a") && team.vault.has("sys/mounts/b"));
}

#[test]
fn a_merge_with_the_target_keeps_submodules_and_filtered_files() {
    let team = team_with_mount("");
    let library = Project::new();
    library.git(&["init", "--quiet"]);
    library.module("app", library.file_module("app")).commit();
    let in_submodule = |files: &Project, args: &[&str]| {
        files.git(&[&["-c", "protocol.file.allow=always", "submodule"], args].concat())
    };
    team.push_to_main(|files| {
        in_submodule(files, &["add", library.dir.to_str().unwrap(), "app"]);
        files.declare(workspace("app", "").replace("./app", "./app/app"));
        files
            .write(".gitattributes", "big.yaml filter=big\n")
            .write("big.yaml", policy("pointer", "read"));
    });
    let pull = team.open(|_| ());
    let stale = team.plan_job(pull);
    in_submodule(&stale, &["update", "--init"]);
    stale.git(&["config", "filter.big.smudge", "sed s/pointer/content/"]);
    stale.git(&["config", "filter.big.clean", "sed s/content/pointer/"]);
    stale.remove("big.yaml").git(&["checkout", "big.yaml"]);
    team.push_to_main(|files| _ = files.write("b.yaml", mount("b", "kv")));
    team.run(&stale).exits(0).says("create app").says("acl/content").says("sys/mounts/b");
}

#[test]
fn a_rerun_for_an_old_head_or_after_the_merge_posts_nothing() {
    for flavor in [Flavor::GitHub, Flavor::GitLab] {
        let team = Team::new(flavor, "");
        team.start_from(|files| _ = files.write("a.yaml", mount("a", "kv")));
        let pull = team.propose(|files| _ = files.declare(policy("p", "read")));
        let old = team.plan_job(pull);
        team.push(pull, |files| _ = files.remove("a.yaml"));
        let current = team.plan_job(pull);
        team.run(&current).exits(0);
        team.approve(pull);
        let comments = team.comments(pull, "");
        team.run(&old).exits(0).says("has newer commits");
        team.merge(pull, "merge");
        team.push_to_main(|files| _ = files.write("b.yaml", policy("b", "read")));
        team.run(&current).exits(0).says("is merged");
        assert_eq!(team.comments(pull, ""), comments);
        team.apply().exits(0);
        assert!(!team.vault.has("sys/mounts/a"));
    }
}

#[test]
fn a_plan_that_is_behind_the_state_leaves_the_request_alone() {
    let team = team_with_mount("");
    let pull = team.propose(|files| _ = files.remove("a.yaml"));
    let request = team.comments(pull, "approval");
    team.sync();
    team.laptop.write("b.yaml", mount("b", "kv")).commit();
    team.laptop.apply().exits(0);
    team.plan(pull).exits(0).says("This branch is behind");
    assert_eq!(team.comments(pull, "approval"), request);
}

#[test]
fn graphql_says_whether_a_command_was_edited_and_otherwise_its_time_does() {
    for hides_edits in [false, true] {
        let team = team_with_mount("");
        team.world().hides_edits = hides_edits;
        let pull = team.propose(|files| _ = files.remove("a.yaml"));
        team.merge_and_apply(pull).exits(3);
        let command = format!("/countersign approve {}", team.held_id(pull));
        let edited = team.say(pull, "reviewer", "Looks fine");
        team.world().edit_note(edited, "author", &command);
        team.apply().exits(3);
        // Where GraphQL answers, the fake gives a new comment a later `updated_at`.
        team.command(pull, "reviewer", &command).exits(0);
        assert!(!team.vault.has("sys/mounts/a"));
    }
}

#[test]
fn a_merge_whose_pull_request_is_not_known_yet_is_waited_for() {
    let team = team_with_mount("");
    let pull = team.propose(|files| _ = files.remove("a.yaml"));
    team.approve(pull);
    team.merge(pull, "squash");
    team.world().lagging_lookups = 4;
    team.run(team.push_job().set("COUNTERSIGN_RETRY_TIME", "")).exits(0);
    assert!(!team.vault.has("sys/mounts/a"));

    // With nothing gated, there is nothing to wait for.
    team.push_to_main(|files| _ = files.declare(policy("p", "read")));
    team.world().lagging_lookups = 100;
    team.run(team.push_job().set("COUNTERSIGN_RETRY_TIME", "")).exits(0);
    assert!(team.world().lagging_lookups > 95);
}

/// Has the remote run `script` on each push, with `$n` as the push's number.
fn on_push(team: &Team, script: &str) -> impl Fn() -> usize + use<> {
    let remote = team.url.trim_start_matches("file://").to_owned();
    team.laptop.install("pre-receive", &format!("echo >> pushes; n=$(wc -l < pushes)\n{script}"));
    Run::of(
        tool("cp")
            .arg(team.laptop.home.path().join("bin/pre-receive"))
            .arg(format!("{remote}/hooks")),
    )
    .exits(0);
    move || std::fs::read_to_string(format!("{remote}/pushes")).unwrap_or_default().len()
}

#[test]
fn a_save_keeps_trying_unless_the_refusal_is_final_or_the_run_is_cancelled() {
    let team = Team::new(Flavor::GitHub, "");
    team.push_to_main(|files| _ = files.declare(policy("p", "read")));
    let patient = || {
        let job = team.push_job();
        job.set("COUNTERSIGN_RETRY_TIME", "");
        job
    };
    let pushes = on_push(&team, "echo 'GH013: Repository rule violations found'; exit 1");
    team.run(&patient()).exits(1).says("GH013");
    assert_eq!(pushes(), 3);

    let (job, pushes) = (patient(), on_push(&team, "exit 1"));
    let child = job.command(&["ci"]).stderr(std::process::Stdio::piped()).spawn().unwrap();
    wait_until("it waits for the remote", || pushes() >= 6);
    Run::of(tool("sh").args(["-c", &format!("kill -INT {}", child.id())]));
    Run::from(child.wait_with_output().unwrap()).exits(1).says("cannot push");

    let _ = on_push(&team, &format!("[ $n -gt {} ]", pushes() + 4));
    team.run(&patient()).exits(0);
    assert!(team.vault.has("sys/policies/acl/p"));
}

#[test]
fn where_no_upload_is_sure_to_work_the_log_has_the_recovery_file() {
    let team = Team::new(Flavor::GitHub, "");
    team.push_to_main(|files| _ = files.declare("path: auth/token/create\ndata: {}\n"));
    let pushes = on_push(&team, "[ $n -lt 3 ]");
    let log = team.apply().exits(1).all();
    assert!(pushes() > 3);
    let _ = on_push(&team, "true");
    assert_hidden(&["hvs.CA"], &log);
    let saved: String =
        log.lines().map(|line| format!("2026-01-01T00:00:00Z {line}\r\n")).collect();
    team.laptop.write("../job.log", saved).run(&["state", "recover", "../job.log"]).exits(0);
    team.apply().exits(0).says("nothing to apply");
    assert_eq!(team.vault.count("auth/token/accessors"), 2);
}

#[test]
fn doctor_reads_the_state_branchs_rules_and_the_environments_branches() {
    let team = Team::new(Flavor::GitHub, "");
    team.push_to_main(|files| files.run(&["init"]).exits(0));
    let set = |path: &str, reply: Value| team.world().settings.insert(path.into(), reply);
    let doctor = || team.push_job().run(&["doctor"]);
    doctor().exits(0).says("Free plan");

    let policy = |protected: bool| json!({"deployment_branch_policy": {"protected_branches": protected, "custom_branch_policies": !protected}});
    set("/environments/countersign", policy(true));
    doctor()
        .exits(0)
        .says("admits every protected branch, such as the state branch")
        .says("Selected branches");
    set("/environments/countersign", policy(false));
    let list = |name: &str| json!({"branch_policies": [{"name": name, "type": "branch"}]});
    set("/environments/countersign/deployment-branch-policies", list("*"));
    doctor().says("admits `*`");
    set("/environments/countersign/deployment-branch-policies", list("main"));
    set("/rules/branches/countersign-state", json!([{"type": "non_fast_forward"}]));
    doctor().exits(0).lacks("settings");

    set("/rules/branches/countersign-state", json!([{"type": "required_signatures"}]));
    doctor()
        .exits(1)
        .says("`required_signatures` refuses the commits to the state branch")
        .says("`state-token`");
    team.push_job()
        .set("COUNTERSIGN_STATE_TOKEN", "of-an-app")
        .run(&["doctor"])
        .exits(0)
        .says("may refuse");
    let ending = json!({"operator": "ends_with", "pattern": "@example.test"});
    set(
        "/rules/branches/countersign-state",
        json!([{"type": "committer_email_pattern", "parameters": ending}]),
    );
    doctor().exits(1).says("`state.committer`");
    team.start_from(|files| {
        _ = files
            .write("countersign.yaml", "state: {store: git, committer: 'Bot <bot@example.test>'}");
    });
    doctor().exits(0).lacks("settings");
    let remote = team.url.trim_start_matches("file://").as_ref();
    assert_eq!(
        git(remote, &["log", "-1", "--format=%cn %ce %ae", "countersign-state"]),
        "Bot bot@example.test bot@example.test"
    );
    team.laptop
        .write("countersign.yaml", "state: {committer: \"a <b>\\nfrom x\"}")
        .run(&["validate"])
        .exits(1)
        .says("`committer`");
}

#[test]
fn an_artifact_of_another_job_is_replaced_and_its_run_may_have_only_an_id() {
    let team = Team::without_state(Flavor::GitHub, "state: {store: artifact}");
    team.push_to_main(|files| _ = files.declare(policy("p", "read")));
    team.world().has_bare_runs = true;
    let job = team.push_job();
    job.run(&["state", "init"]).exits(0);
    team.world().artifacts[0].job = "an earlier job".into();
    team.run(&job).exits(0);
    team.apply().exits(0).says("nothing to apply");
    assert!(team.vault.has("sys/policies/acl/p"));
}
