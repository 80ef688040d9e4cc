//! The workflow and the include that `init --env` writes.

use crate::action::{ACTION, WORKFLOW, act, copy_action, runnable_under_act};
use crate::gitlab::pipeline;
use crate::support::forge::Flavor;
use crate::support::organisation::{Organisation, TWO};
use crate::support::*;

const INIT: [&str; 7] = ["init", "--env", "dev", "--env", "eu.staging", "--env", "prod"];
const P: &str = "sys/policies/acl/p";

#[test]
fn init_makes_each_environments_keys_and_state_and_a_job_that_has_only_those() {
    for (forge, file) in [("github", WORKFLOW), ("gitea", ".gitea/workflows/countersign.yml")] {
        let project = Project::new();
        project.git(&["init", "--quiet", "--initial-branch=main"]);
        project.git(&["remote", "add", "origin", &bare_repository(project.home.path()).1]);
        copy_action(&project, ACTION);
        project
            .run(&[&INIT[..], &["--forge", forge]].concat())
            .exits(0)
            .lacks("AGE-SECRET")
            .says("state.ENVIRONMENT.key")
            .says("VAULT_TOKEN_EU_STAGING");

        let workflow: Value = serde_yaml::from_str(&project.read(file)).unwrap();
        let keys = |job: &str| {
            let text = workflow["jobs"][job].to_string();
            Vec::from_iter(
                text.split("secrets.")
                    .skip(1)
                    .map(|rest| rest.split(' ').next().unwrap().to_owned())
                    .filter(|name| !name.contains("GITEA")),
            )
        };
        assert_eq!(
            keys("plan"),
            [
                "COUNTERSIGN_PLAN_KEY_DEV",
                "COUNTERSIGN_PLAN_KEY_EU_STAGING",
                "COUNTERSIGN_PLAN_KEY_PROD"
            ]
        );
        assert_eq!(keys("apply-dev"), ["VAULT_TOKEN_DEV", "COUNTERSIGN_STATE_KEY_DEV"]);
        assert_eq!(keys("apply-prod"), ["VAULT_TOKEN_PROD", "COUNTERSIGN_STATE_KEY_PROD"]);
        assert_eq!(workflow["jobs"]["apply-prod"]["needs"], json!(["apply-eu-staging"]));

        project.set("COUNTERSIGN_STATE_KEY_PROD", &project.read(".countersign/state.prod.key"));
        project
            .declare(policy("p", "read"))
            .run(&["apply", "--env", "prod"])
            .exits(3)
            .says("waits for `eu.staging`");
        project.run(&["doctor"]).lacks("no job applies");
        if forge == "github" {
            for (linter, flags) in
                [("actionlint", &[][..]), ("zizmor", &["--offline", "--persona=pedantic"])]
            {
                Run::of(
                    tool(linter)
                        .current_dir(&project.dir)
                        .env("HOME", project.home.path())
                        .args(flags)
                        .arg(file),
                )
                .exits(0);
            }
        }
        project.edit("countersign.yaml", "environments:\n", "environments:\n  new: {}\n");
        project.run(&["doctor", "--env", "new"]).says("no job applies the environment `new`");
        project.run(&["init", "--env", "other"]).exits(1).says("has no environment `other`");
    }
}

#[test]
fn the_workflow_runs_the_environments_in_order_under_act() {
    if !is_isolated() {
        return;
    }
    let all = Organisation::new(Flavor::GitHub, TWO);
    all.push_to_main(|files| runnable_under_act(files, |files| _ = files.run(&["init"]).exits(0)));
    let pull = all.open(|files| {
        _ = files
            .declare(policy("p", "read"))
            .write("broken.yaml", "path: nowhere/a\nenvironments: [dev]\ndata: {}");
    });
    act(&all, &all.plan_job(pull), "pull_request").exits(0).says("result=planned");
    all.merge(pull, "squash");
    act(&all, &all.push_job(), "push").exits(1).says("`prod` waits for `dev`");
    assert!(!all.vault("prod").has(P));
    all.push_to_main(|files| _ = files.remove("broken.yaml"));
    act(&all, &all.push_job(), "push").exits(0);
    assert_eq!(all.having(P), ["dev", "prod"]);
    all.comment(pull, "result").says(&all.vault("prod").proxy.url);
}

#[test]
fn the_include_fits_gitlabs_schema_and_runs_the_environments_in_order() {
    let all = Organisation::new(
        Flavor::GitLab,
        "environments: {dev: {}, prod: {after: dev, promotion: manual}}",
    );
    let file = ".gitlab/countersign.environments.yml";
    all.push_to_main(|files| {
        files
            .write(".gitlab-ci.yml", "stages: [build, ship]\n")
            .run(&["init", "--forge", "gitlab"])
            .exits(0);
        files.edit(file, "source: ''", &format!("binary: {}", project::BINARY));
        Run::of(tool("check-jsonschema").current_dir(&files.dir).args([
            "--builtin-schema",
            "vendor.gitlab-ci",
            file,
            ".gitlab-ci.yml",
        ]))
        .exits(0);
    });
    let pull = all.open(|files| _ = files.declare(policy("p", "read")));
    pipeline(&all, &all.plan_job(pull), &[]).exits(0).lacks("countersign:apply");
    all.comment(pull, "plan").says("in all environments");
    all.merge(pull, "merge");
    pipeline(&all, &all.push_job(), &[]).exits(1).says("countersign:apply:dev").says("1 held");
    assert_eq!(all.having(P), ["dev"]);
    all.say(pull, "reviewer", &format!("/countersign approve {}", all.held_id(pull)));
    pipeline(&all, &all.push_job(), &["countersign:release:prod"]).exits(0);
    assert_eq!(all.having(P), ["dev", "prod"]);
    all.comment(pull, "result").lacks("Held in");
}
