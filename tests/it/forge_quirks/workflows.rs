//! What `init` writes for each kind of server, and what `doctor` says of the files that 0.1 wrote.

use crate::support::*;

const GITHUB: &str = ".github/workflows/countersign.yml";
const GITEA: &str = ".gitea/workflows/countersign-prod.yml";

/// A repository whose remote has `url`. Its state is local, so nothing connects to that remote.
fn repository(url: &str, config: &str) -> Project {
    let project = Project::new();
    project.git(&["init", "--quiet"]);
    project.git(&["remote", "add", "origin", url]);
    project.write("countersign.yaml", config);
    project
}

fn parsed(project: &Project, file: &str) -> Value {
    serde_yaml::from_str(&project.read(file)).unwrap()
}

fn of_release(name: &str) -> String {
    std::fs::read_to_string(repo_root().join("tests/fixtures/ci-files-0.1").join(name)).unwrap()
}

#[test]
fn the_github_workflow_fits_its_server() {
    for (url, queues, upload) in [
        ("https://github.com/team/infra.git", true, "# v4"),
        ("git@github.com:team/infra.git", true, "# v4"),
        ("https://github.example.test/team/infra.git", false, "# v3"),
        ("git@work:team/infra.git", false, "# v4"),
    ] {
        let project = repository(url, "");
        project.run(&["init"]).exits(0).says("\"Selected branches and tags\"").says("Free plan");
        let (workflow, text) = (parsed(&project, GITHUB), project.read(GITHUB));
        assert_eq!(
            (workflow["jobs"]["apply"]["concurrency"]["queue"] == "max", text.contains(upload)),
            (queues, true),
            "{url}"
        );
        let plan = &workflow["jobs"]["plan"];
        assert_eq!(
            plan["concurrency"]["cancel-in-progress"],
            "${{ github.event.action == 'synchronize' }}"
        );
        assert_eq!(workflow["on"]["pull_request"]["types"][3], "edited");
        project.run(&["doctor"]).says("ok: workflow: nothing to update");
        // The linter is older than `queue`.
        project.write(GITHUB, text.replace("      queue: max\n", ""));
        let lint = ["-ignore", "too old to run", GITHUB];
        Run::of(tool("actionlint").current_dir(&project.dir).args(lint)).exits(0);
    }
}

#[test]
fn the_gitea_workflow_has_its_own_group_and_asks_for_an_identity_token() {
    let project =
        repository("https://git.example.test/team/infra.git", "name: prod\nvault: {auth: jwt}");
    project
        .run(&["init", "--forge", "gitea"])
        .exits(0)
        .says("Gitea 1.26 or Forgejo 14")
        .says("no cargo")
        .says("enable-openid-connect");
    let workflow = parsed(&project, GITEA);
    assert_eq!(
        (
            &workflow["concurrency"]["cancel-in-progress"],
            &workflow["jobs"]["apply"]["enable-openid-connect"]
        ),
        (&json!(false), &json!(true))
    );
    project.run(&["doctor"]).says("ok: workflow: nothing to update");
    // The linter checks the expressions. It knows GitHub only, and so not Forgejo's key.
    project.edit(GITEA, "    enable-openid-connect: true\n", "");
    Run::of(tool("actionlint").current_dir(&project.dir).args([
        "-ignore",
        "too old to run",
        GITEA,
    ]))
    .exits(0);

    project
        .write(".forgejo/workflows/test.yml", "")
        .run(&["init", "--forge", "gitea"])
        .exits(0)
        .says("Wrote .forgejo/workflows/countersign-prod.yml");
}

#[test]
fn init_says_how_to_keep_one_pipeline_on_gitlab() {
    for (pipeline, is_split) in [
        ("test:\n  script: [make]\n", true),
        ("include: [{template: Jobs/SAST.gitlab-ci.yml}]\n", true),
        ("test:\n  script: [make]\n  only: [merge_requests]\n", false),
        ("workflow:\n  rules: [{when: always}]\ntest:\n  script: [make]\n", false),
        ("stages: [deploy]\n", false),
    ] {
        let project = repository("https://git.example.test/team/infra.git", "");
        let printed = project
            .write(".gitlab-ci.yml", pipeline)
            .run(&["init", "--forge", "gitlab"])
            .exits(0)
            .stdout;
        let doctor = || project.run(&["doctor"]).stdout.contains("Pipelines must succeed");
        assert_eq!(
            (printed.contains("Pipelines must succeed"), doctor()),
            (is_split, is_split),
            "{pipeline}"
        );
        if let Some(start) = printed.find("workflow:\n") {
            let rules = printed[start..].split("\n\n").next().unwrap();
            project.write(".gitlab-ci.yml", format!("{rules}\n{pipeline}"));
            assert!(!doctor());
            Run::of(tool("check-jsonschema").current_dir(&project.dir).args([
                "--builtin-schema",
                "vendor.gitlab-ci",
                ".gitlab-ci.yml",
            ]))
            .exits(0);
        }
    }
}

#[test]
fn doctor_says_what_to_update_in_the_files_that_the_release_wrote() {
    let doctor = |url: &str, config: &str, file: &str, fixture: &str| {
        repository(url, config).write(file, of_release(fixture)).run(&["doctor"]).exits(0)
    };
    doctor("https://github.com/team/infra", "", GITHUB, "github.yml")
        .says("any review cancels")
        .says("edited]")
        .says("`queue: max`")
        .lacks("upload-artifact");
    doctor("https://github.example.test/team/infra", "", GITHUB, "github.yml")
        .says("`upload-artifact` refuses")
        .lacks("queue");
    let other = "https://git.example.test/team/infra";
    doctor(other, "name: prod\nvault: {auth: jwt}", GITEA, "gitea.yml")
        .says("second merge can cancel")
        .says("vars.VAULT_ADDR_PROD")
        .says("enable-openid-connect");
    doctor(other, "", ".gitlab/countersign.yml", "gitlab.yml").says("loses its recovery file");
}
