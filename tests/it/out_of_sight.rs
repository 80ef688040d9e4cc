//! A manifest that drops out of sight is not a manifest that was removed.

use crate::support::forge::{Flavor, Team};
use crate::support::tofu::workspace;
use crate::support::*;

const FILE: &str = "teams/secrets-admin.yaml";
const POLICY: &str = "sys/policies/acl/admin";
const CONFIG: &str = "approval: {vault: auto, removal: auto}\n";

/// A project in the folder `infra` of a repository, applied. Nothing is gated by its settings.
fn applied(vault: &Vault) -> Project {
    let mut project = Project::on(vault);
    project.git(&["init", "--quiet"]);
    project.dir.push("infra");
    project
        .write("countersign.yaml", CONFIG)
        .write("main/main.yaml", policy("stays", "read"))
        .write(FILE, policy("admin", "read"))
        .commit();
    project.apply().exits(0);
    project
}

type Hide = fn(&Project);

fn rename(project: &Project, to: &str) {
    project.write(to, project.read(FILE)).remove(FILE);
}

fn comment_out(project: &Project) -> &Project {
    project.write(FILE, project.read(FILE).replace('\n', "\n# "))
}

/// Commits each way to hide the manifest, and expects its deletion to be held with the reason given.
fn assert_held(cases: &[(Hide, &str)]) {
    let vault = Vault::start();
    let project = applied(&vault);
    for (hide, why) in cases {
        hide(&project);
        project.git(&["add", "--all", ".."]);
        project.commit();
        project.comment().says("**out of sight, and so removed:**").lacks("No approval is needed");
        project.apply().exits(3).says(why);
        assert!(vault.has(POLICY), "{why}");
        project.git(&["revert", "--no-edit", "HEAD"]);
        project.apply().exits(0);
    }

    project.write(".gitignore", "secrets*").approve().exits(0);
    assert!(!vault.has(POLICY));
}

#[test]
fn whatever_keeps_a_file_from_loading_its_deletion_is_held_and_says_why() {
    assert_held(&[
        (|files| _ = files.write(".gitignore", "secrets*"), "matches `secrets*` in `.gitignore`"),
        (
            |files| _ = files.write("teams/.gitignore", "*.yaml"),
            "matches `*.yaml` in `teams/.gitignore`",
        ),
        (
            |files| _ = files.write("countersign.yaml", format!("{CONFIG}exclude: [te*]")),
            "matches `te*` under `exclude`",
        ),
        (
            |files| _ = files.write("countersign.yaml", format!("{CONFIG}paths: [main]")),
            "is outside `paths`",
        ),
        (|files| rename(files, ".teams/admin.yaml"), "starts with a dot"),
        (|files| rename(files, "teams/admin.yaml.bak"), "does not end in .yaml"),
        (|files| rename(files, "teams/secrets-admin.txt"), "does not end in .yaml"),
        (|files| rename(files, "../archive/admin.yaml"), "outside the project's folder"),
        (
            |files| _ = files.write("teams/countersign.yaml", "name: teams\nexclude: [secrets*]"),
            "belongs to the project `teams`",
        ),
        (|files| rename(files, "teams/old/notes.txt"), "does not end in .yaml"),
    ]);
}

#[test]
fn whatever_hides_a_manifest_in_its_file_its_deletion_is_held_and_says_why() {
    assert_held(&[
        (
            |files| {
                let text = files.read(FILE).replace("---", "--- |").replace('\n', "\n  ");
                _ = files.write(FILE, policy("more", "read") + &text);
            },
            "still mentions it",
        ),
        (
            |files| {
                let inside = files.read(FILE).replace('\n', "\n    ");
                _ = files.write(
                    FILE,
                    format!("path: secret/data/a\ndata:\n  data:\n   a: |\n    {inside}"),
                );
            },
            "still mentions it",
        ),
        (|files| _ = files.write(FILE, ""), "but empty"),
        (|files| _ = comment_out(files), "has it commented out"),
        (|files| rename(comment_out(files), "squads/admin.yaml"), "has it commented out"),
        (|files| rename(comment_out(files), "teams/admin.yaml.bak"), "does not end in .yaml"),
        (
            |files| {
                let text =
                    files.read(FILE).replace("---", "# Off until the audit").replace('\n', "\n#");
                rename(files.write(FILE, text), "v2.yml");
            },
            "has it commented out",
        ),
        (
            |files| _ = files.write(FILE, "version https://git-lfs.example/spec/v1\n"),
            "nothing in it is a manifest",
        ),
        (
            |files| {
                _ = files
                    .write(FILE, files.read(FILE) + "kind: Policy\n" + &policy("more", "read"));
            },
            "skipped as not a manifest",
        ),
        (
            |files| {
                _ = files.write(FILE, format!("resources:\n- {{path: {POLICY}, data: {{}}}}\n"));
            },
            "skipped as not a manifest",
        ),
    ]);
}

#[test]
fn a_manifest_that_is_renamed_to_an_ignored_name_is_found_on_the_laptop() {
    let vault = Vault::start();
    let project = applied(&vault);
    project
        .write(".gitignore", "private*\n*.orig\n")
        .write("teams/private.yaml", project.read(FILE))
        .remove(FILE)
        .commit();
    project.apply().exits(3).says("`teams/private.yaml` matches `private*` in `.gitignore`");
    assert!(vault.has(POLICY));
    // A merge tool's leftover was never meant to be loaded.
    project
        .write("teams/admin.yaml.orig", project.read("teams/private.yaml"))
        .remove("teams/private.yaml");
    project.apply().exits(0);
    assert!(!vault.has(POLICY));
}

#[test]
fn a_manifest_that_is_really_removed_is_deleted_as_before() {
    let vault = Vault::start();
    let project = applied(&vault);
    // Another project's manifests, an empty file and another tool's file have nothing to do with it.
    project
        .write("../prod/countersign.yaml", "name: prod")
        .write("../prod/admin.yaml", policy("admin", "read"));
    project
        .write("empty.yaml", "")
        .write("other.yaml", "services: {}")
        .write(FILE, policy("admin", "read") + &policy("two", "read"));
    project.git(&["add", "--all", ".."]);
    project.commit();
    project.apply().exits(0);
    project.write(FILE, policy("admin", "read")).apply().exits(0);
    project.remove(FILE).apply().exits(0);
    assert!(!vault.has(POLICY) && !vault.has("sys/policies/acl/two"));
}

#[test]
fn a_hidden_workspace_or_token_is_not_dropped_from_the_state() {
    let vault = Vault::start();
    let project = applied(&vault);
    project.module("app", project.file_module("app"));
    project
        .write("made.yaml", workspace("app", "") + "---\npath: auth/token/create\ndata: {}\n")
        .commit();
    project.apply().exits(0);
    project.write(".gitignore", "made.yaml").apply().exits(3).says("2 held");
    project.remove(".gitignore").apply().exits(0).says("nothing to apply");
    assert_eq!(vault.count("auth/token/accessors"), 2);
}

#[test]
fn a_workspace_that_is_commented_out_and_renamed_is_not_destroyed() {
    let vault = Vault::start();
    let project = applied(&vault);
    let app = workspace("app", "deletionPolicy: Destroy");
    project.module("app", project.file_module("app")).write("app.yaml", &app).commit();
    project.apply().exits(0);
    project.remove("app.yaml");
    for mark in ["\n# ", "\r\n# ", "\n#\t", "\n## ", "\n# # "] {
        project.write("off.yaml", app.replace('\n', mark)).commit();
        project.apply().exits(3).says("`off.yaml` has it commented out");
        assert!(project.in_cloud("app").is_some(), "{mark:?}");
    }
}

#[test]
fn a_workspace_that_is_indented_into_the_document_before_it_is_not_destroyed() {
    let vault = Vault::start();
    let project = applied(&vault);
    let (secret, app) = (
        "path: secret/data/a\ndata:\n  data: {name: app}\n",
        workspace("app", "deletionPolicy: Destroy"),
    );
    project.module("app", project.file_module("app"));
    project.write("both.yaml", format!("{secret}{app}")).apply().exits(0);
    let indented = app.replace("---", "").replace('\n', "\n  ");
    project
        .write("both.yaml", format!("{secret}{indented}"))
        .apply()
        .exits(3)
        .says("still mentions it");
    assert!(project.in_cloud("app").is_some());
    project.write("both.yaml", secret).apply().exits(0).says("deleted app");
}

#[test]
fn a_checkout_that_lacks_a_tracked_manifest_deletes_nothing() {
    let team = Team::new(Flavor::GitHub, CONFIG);
    team.start_from(|files| {
        _ = files.declare(policy("stays", "read")).write(FILE, policy("admin", "read"));
    });
    let sparse = team.push_job();
    sparse.git(&["sparse-checkout", "set", "elsewhere"]);
    let why = format!("the commit has it in `{FILE}`, but this checkout does not");
    for job in [
        &sparse,
        team.push_job().remove(FILE),
        team.push_job().write(FILE, policy("other", "read")),
    ] {
        team.run(job).exits(3).says(&why);
        assert!(team.vault.has(POLICY));
    }
}

#[test]
fn files_that_a_job_wrote_are_planned_or_stop_a_plan_that_needs_a_merge() {
    let team = Team::new(Flavor::GitLab, "");
    let generated = |job: Project, names: &[&str]| {
        job.write(
            "generated.yaml",
            names.iter().map(|name| policy(name, "read")).collect::<String>(),
        )
        .write("notes.txt", "x");
        team.run(&job)
    };
    team.push_to_main(|files| {
        _ = files.module("app", files.file_module("app")).declare(workspace("app", ""));
    });
    generated(team.push_job(), &["a", "b"]).exits(0);
    let pull = team.open(|_| ());
    generated(team.plan_job(pull), &["a", "b", "c"]).exits(0).says("Plan: 1 to create;");

    team.push_to_main(|files| _ = files.write("README", "x"));
    generated(team.plan_job(pull), &["a", "b", "c"])
        .exits(1)
        .says("this job has written generated.yaml, and")
        .says("rebase");
    team.run(team.plan_job(pull).write("app/built.tf", "")).exits(1).says("written app/built.tf");
    team.run(team.plan_job(pull).remove("main.yaml")).exits(1).says("written main.yaml");
    assert!(!team.comments(pull, "plan")[0].contains("delete"));
}

#[test]
fn a_config_under_a_near_miss_name_is_an_error() {
    let vault = Vault::start();
    for name in [
        "Countersign.yaml",
        "countersign.YML",
        ".countersign.yaml",
        "countersing.yaml",
        "countersign.yaml.txt",
        "counter-sign.yml",
        "team/Countersign.yaml",
    ] {
        let project = Project::on(&vault);
        project.write(name, "approval: {vault: manual}\n").declare(policy("p", "read"));
        project.apply().exits(1).says(name).says("rename it to exactly `countersign.yaml`");
        assert_eq!(vault.writes(), [""; 0]);
    }
    let project = Project::new();
    project.write("Countersign.yaml", "name: a\n").run(&["init"]).exits(1);
    assert_eq!(project.read("countersign.yaml"), "");
    // A manifest may have such a name, and a copy may lie beside the real config.
    project
        .write("Countersign.yaml", policy("countersign", "read"))
        .run(&["validate"])
        .exits(0)
        .says("1 Vault resource");
    project
        .write("countersign.yaml", "")
        .write("countersign.yaml.orig", "edition: 2")
        .run(&["validate"])
        .exits(0);
}

#[test]
fn what_cannot_be_made_twice_is_not_forgotten_while_the_rest_is_held() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let token = "---\npath: auth/token/create\ndependencies: [sys/mounts/kv, sys/policies/acl/p]\ndata: {policies: [p]}\n";
    let login = "---\npath: auth/approle/role/r\ndata: {}\n---\npath: auth/approle/role/r/secret-id\ndata: {}\n";
    let approle = "---\npath: sys/auth/approle\ndata: {type: approle}\n";
    let all =
        mount("kv", "kv") + &policy("p", "read") + token + login + approle + &workspace("app", "");
    project
        .write("countersign.yaml", "approval: {removal: auto}")
        .module("app", project.file_module("app"))
        .declare(&all)
        .apply()
        .exits(0);

    // What needs no approval still goes, and a secret id goes with its role.
    project
        .declare(approle)
        .apply()
        .exits(3)
        .says("held: forget auth/token/create")
        .says("held: forget app");
    assert!(!vault.has("sys/policies/acl/p") && !vault.has("auth/approle/role/r"));
    project.declare(&all).apply().exits(0).lacks("created app");
    assert_eq!(
        (vault.count("auth/token/accessors"), vault.count("auth/approle/role/r/secret-id")),
        (2, 1)
    );
    project.declare(approle).approve().exits(0).says("forgotten auth/token/create");
}

#[test]
fn init_beside_other_tools_leaves_a_project_whose_first_plan_works() {
    let project = Project::new();
    project.git(&["init", "--quiet"]);
    project
        .write("docker-compose.yml", "name: shop\nservices: {}\n")
        .write("charts/shop/Chart.yaml", "apiVersion: v2\nname: shop\n")
        .write("charts/shop/values.yaml", "replicas: 1\npath: api/v1\n")
        .write("charts/shop/templates/map.yaml", "{{- if .Values.on }}\ndata: {{ . }\n")
        .write(
            "cloud/aws [1].yaml",
            "apiVersion: pkg.crossplane.io/v1\nkind: Provider\nmetadata: {name: aws}\n",
        )
        .write("vault/ours.yaml", policy("p", "read"));
    project
        .run(&["init"])
        .exits(0)
        .says("Listed other tools' files under `exclude`: /charts/shop/, ");
    project
        .edit("countersign.yaml", "store: git", "store: local")
        .run(&["plan"])
        .exits(0)
        .says("1 to create")
        .lacks("warning");

    // A mistake in what is meant as a manifest is not swept away.
    for mistake in [
        "path: a/b\ndata: [\n",
        "path: sys/mounts/z\ndta: {}\n",
        r#"{"path":"a/b","dta":{}}"#,
        "path: auth\nmethod: GET\nnmae: a\n",
        "--- {path: a/b, data: {}}\n--- {path: a/c, dta: {}}\n",
    ] {
        project
            .remove("countersign.yaml")
            .write("vault/ours.yaml", mistake)
            .run(&["init"])
            .exits(0);
        project.run(&["validate"]).exits(1).says("vault/ours.yaml");
    }
}
