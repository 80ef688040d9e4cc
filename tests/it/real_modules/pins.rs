//! Downloaded code is pinned, shown and saved.

use crate::support::forge::gitea::{self, Gitea};
use crate::support::forge::{Flavor, Team};
use crate::support::tofu::{workspace, workspace_of};
use crate::support::upstream::{ModuleRegistry, REGISTRY_TOKEN, Upstream};
use crate::support::*;

const TWO: &str = "resource \"terraform_data\" \"a\" {}\nresource \"terraform_data\" \"b\" {}\n";
const ONE: &str = "resource \"terraform_data\" \"a\" {}\n";

fn calling(source: &str) -> String {
    format!("module \"db\" {{ source = \"{source}\" }}\n")
}

/// A resource that writes `word` to `../ran` of `project` when it is created or destroyed.
fn running(project: &Project, word: &str, when: &str) -> String {
    let log = project.home.path().join("ran");
    format!(
        "resource \"terraform_data\" \"a\" {{\n  provisioner \"local-exec\" {{\n    when = {when}\n    command = \"echo {word} > {}\"\n  }}\n}}\n",
        log.display()
    )
}

#[test]
fn a_tag_that_moves_after_the_review_runs_nothing() {
    let (team, upstream) = (Team::new(Flavor::GitHub, ""), Upstream::new());
    let reviewed =
        upstream.release("v1", &[("db/main.tf", &running(&team.laptop, "reviewed", "create"))]);
    let pull = team.propose(|files| {
        files
            .module("app", calling(&upstream.source("db", "v1")))
            .declare(workspace("app", "approval: manual"));
    });
    team.assert_comment(pull, "plan", &format!("ref=v1 (commit {reviewed})"));
    team.approve(pull);
    let moved =
        upstream.release("v1", &[("db/main.tf", &running(&team.laptop, "unreviewed", "create"))]);
    team.merge_and_apply(pull)
        .exits(3)
        .says("PlanChangedSinceApproval")
        .says(&format!("module.db commit {reviewed} → commit {moved}"));
    assert_eq!(team.laptop.read("../ran"), "");
}

#[test]
fn a_moved_tag_is_a_gated_change_and_never_drift_at_any_depth() {
    for is_root in [false, true] {
        let (project, upstream) = (Project::new(), Upstream::new());
        let first = upstream.release("v1", &[("db/main.tf", TWO)]);
        upstream.release("outer", &[("outer/main.tf", &calling(&upstream.source("db", "v1")))]);
        let module = if is_root {
            format!("source: '{}'", upstream.source("db", "v1"))
        } else {
            "source: ./app".into()
        };
        project.module("app", calling(&upstream.source("outer", "outer")));
        project
            .declare(workspace_of("app", &module, "refresh: {interval: 1h, mode: apply}"))
            .apply()
            .exits(0);
        project.forbid_tofu().assert_settled();

        let second = upstream.release("v1", &[("db/main.tf", ONE)]);
        project.allow_tofu().run(&["refresh", "--all", "--detailed-exitcode"]).exits(0);
        project
            .comment()
            .says("**moved source**")
            .says(&format!("was commit {first} and is now commit {second}"));
        project.apply().exits(3);
        project.approve().exits(0).says("deleted");
        project.forbid_tofu().assert_settled();
    }
}

#[test]
fn a_new_ref_in_the_repository_is_an_ordinary_change() {
    let (project, upstream) = (Project::new(), Upstream::new());
    upstream.release("v1", &[("db/main.tf", ONE)]);
    let second = upstream.release("v2", &[("db/main.tf", TWO)]);
    project
        .module("app", calling(&upstream.source("db", "v1")))
        .declare(workspace("app", ""))
        .apply()
        .exits(0);
    project.edit("app/main.tf", "v1", "v2").apply().exits(0).says("1 created");
    project.edit("app/main.tf", "v2", &second).apply().exits(0);
    project
        .edit("app/main.tf", &second, "v3")
        .apply()
        .exits(1)
        .says("app/main.tf:1")
        .says("v3")
        .says("check the source");
}

#[test]
fn saved_code_serves_a_refresh_and_a_destroy_after_its_source_is_gone() {
    let (project, upstream) = (Project::new(), Upstream::new());
    let root = calling(&upstream.source("db", "v1"))
        + &project.file_module("root")
        + "import {\n  to = terraform_data.own\n  id = file(\"ids/own\")\n}\nresource \"terraform_data\" \"own\" {}\n";
    upstream.release(
        "v1",
        &[("db/main.tf", &running(&project, "saved", "destroy")), ("root/main.tf", &root)],
    );
    let spec = "deletionPolicy: Destroy, files: [ids], refresh: {interval: 1h, mode: apply}";
    project.write("ids/own", "x").declare(workspace_of(
        "app",
        &format!("source: '{}'", upstream.source("root", "v1")),
        spec,
    ));
    project.apply().exits(0);
    drop(upstream);

    project.run(&["plan", "--detailed-exitcode"]).exits(0).says("keeps the code of its last apply");
    project.remove("../cloud/root").run(&["refresh", "--all"]).exits(0);
    assert_eq!(project.in_cloud("root").as_deref(), Some("made"));
    project.change("files", "vars: {content: new}, files").apply().exits(1).says("cannot download");
    project.declare("").approve().exits(0);
    assert_eq!((project.read("../ran").as_str(), project.in_cloud("root")), ("saved\n", None));
}

#[test]
fn a_private_registrys_versions_are_pinned_with_both_binaries() {
    for (binary, is_root) in [("tofu", true), ("terraform", false)] {
        let (project, registry, upstream) =
            (Project::new(), ModuleRegistry::start(), Upstream::new());
        registry.publish("1.0.0", ONE);
        registry.admit(&project);
        // A job passes its own token to the registry.
        project.set("CI_JOB_TOKEN", REGISTRY_TOKEN);
        let address = registry.address();
        project.module(
            "app",
            format!("module \"db\" {{\n  source = \"{address}\"\n  version = \"~> 1.0\"\n}}\n"),
        );
        let module = if is_root {
            format!("source: {address}, version: '~> 1.0'")
        } else {
            "source: ./app".into()
        };
        project.declare(workspace_of("app", &module, &format!("tofu: {{binary: {binary}}}")));
        project.run(&["plan"]).exits(0).says("(1.0.0, files ");
        project.apply().exits(0);
        let assert_idle = || {
            project.install(binary, "exit 1").assert_settled();
            project.allow_tofu();
        };
        assert_idle();

        registry.publish("2.0.0", TWO);
        project.apply().exits(0).says("nothing to apply");
        assert_idle();
        let commit = upstream.release("v1.1.0", &[("db/main.tf", TWO)]);
        registry.publish_at("1.1.0", &upstream.source("db", "v1.1.0"));
        project.apply().exits(3).says(&format!("is now 1.1.0, commit {commit}"));
        project.approve().exits(0);
        assert_idle();
        assert_hidden(&[REGISTRY_TOKEN], &project.transcript.borrow());
    }
}

#[test]
fn a_private_git_source_gets_the_jobs_login_and_the_module_does_not() {
    let (gitea, project, upstream) = (Gitea::start(), Project::new(), Upstream::new());
    let dump = project.home.path().join("dump");
    let code = format!(
        "resource \"terraform_data\" \"a\" {{\n  provisioner \"local-exec\" {{ command = \"env > {}\" }}\n}}\n",
        dump.display()
    );
    upstream.release("v1", &[("main.tf", &code)]);
    let with_login = gitea.url.replace("://", &format!("://{}:{}@", gitea::BOT, gitea::PASSWORD));
    let created = http()
        .post(format!("{}/api/v1/user/repos", gitea.url))
        .basic_auth(gitea::BOT, Some(gitea::PASSWORD));
    assert!(
        created
            .json(&json!({"name": "modules", "private": true}))
            .send()
            .unwrap()
            .status()
            .is_success()
    );
    upstream.0.git(&[
        "push",
        "--quiet",
        &format!("{with_login}/{}/modules.git", gitea::BOT),
        "main",
        "v1",
    ]);

    project
        .module("app", calling(&format!("git::{}/{}/modules.git?ref=v1", gitea.url, gitea::BOT)))
        .declare(workspace("app", ""));
    project
        .set("TF_LOG", "debug")
        .apply()
        .exits(1)
        .says("Failed to download")
        .says("did not get these variables of the job: TF_LOG");
    project
        .set("GIT_CONFIG_COUNT", "1")
        .set("GIT_CONFIG_KEY_0", &format!("url.{with_login}/.insteadOf"))
        .set("GIT_CONFIG_VALUE_0", &format!("{}/", gitea.url))
        .set("SENDGRID_TOKEN", "kept");
    project.apply().exits(0);
    project.forbid_tofu().assert_settled();
    assert!(project.read(&dump).contains("SENDGRID_TOKEN=kept"));
    assert_hidden(&[gitea::PASSWORD], &(project.read(&dump) + &project.transcript.borrow()));
}

#[test]
fn a_provider_that_is_upgraded_after_the_review_is_named_and_no_repair_runs_it() {
    let (project, mirror) = (Project::new(), "mirror/registry.opentofu.org/hashicorp/random");
    let publish = |version: &str| {
        let real = repo_root().join(".tools").join(mirror).join("3.9.0");
        let own = project.home.path().join(mirror).join(version);
        std::fs::create_dir_all(own.parent().unwrap()).unwrap();
        Run::of(tool("cp").arg("-R").arg(real).arg(own)).exits(0);
    };
    let config = project.read(repo_root().join(".tools/tofurc")).replace(
        repo_root().join(".tools").to_str().unwrap(),
        project.home.path().to_str().unwrap(),
    );
    project
        .write("../tofurc", config)
        .set("TF_CLI_CONFIG_FILE", project.home.path().join("tofurc").to_str().unwrap());
    publish("3.9.0");
    let drifting = "resource \"random_pet\" \"a\" {}\nresource \"terraform_data\" \"it\" { input = file(\"CLOUD/size\") }";
    project
        .module("app", "resource \"random_pet\" \"a\" {}")
        .module("drifting", drifting.replace("CLOUD", &project.cloud()))
        .write("../cloud/size", "1")
        .declare(workspace("app", "approval: manual") + &workspace("drifting", ""));
    project.approve().exits(0);
    let held = project
        .module("app", "resource \"random_pet\" \"b\" {}")
        .run(&["apply", "--format", "json"])
        .exits(3)
        .json();
    publish("4.0.0");
    project.run(&["plan"]).says("versions: OpenTofu 1.11.5, random 3.9.0 → 4.0.0");
    project
        .run(&["apply", "--approve", held["release_id"].as_str().unwrap()])
        .exits(3)
        .says("approved in random 3.9.0 → 4.0.0");

    project
        .write("../cloud/size", "2")
        .run(&["refresh", "--all", "--repair"])
        .says("updated drifting");
    let edited = project.write("drifting/notes.md", "").planned("drifting");
    assert!(edited["notes"].to_string().contains("random 3.9.0 → 4.0.0"), "{edited}");
}

#[test]
fn a_held_move_stays_held_while_its_source_is_gone() {
    let (project, upstream) = (Project::new(), Upstream::new());
    upstream.release("v1", &[("db/main.tf", &project.file_module("db"))]);
    let source = upstream.source("db", "v1");
    project.module("nested", calling(&source));
    project.declare(
        workspace("nested", "") + &workspace_of("root", &format!("source: '{source}'"), ""),
    );
    project.apply().exits(0);
    upstream.release("v1", &[("db/more.tf", ONE)]);
    project.apply().exits(3).says("2 held");
    drop(upstream);
    project.write("../cloud/db", "by hand").apply().exits(1).says("2 failed");
    assert_eq!(project.in_cloud("db").as_deref(), Some("by hand"));
}
