//! The copy that a module runs in: what is an input, what is stored, and what stops a run.

use crate::support::forge::{Flavor, Team};
use crate::support::tofu::{workspace, workspace_of};
use crate::support::*;

const USERS: &str = r#"
locals { users = "${dirname(dirname(abspath(path.module)))}/users" }
resource "terraform_data" "user" {
  for_each = fileset(local.users, "*.txt")
  input    = file("${local.users}/${each.key}")
}
"#;

fn with_users(spec: &str) -> Project {
    let project = Project::in_git();
    project
        .module("envs/prod", USERS)
        .write("users/ada.txt", "admin")
        .write("users/bob.txt", "reader");
    project.declare(workspace_of("prod", "source: ./envs/prod", spec)).commit();
    project
}

#[test]
fn a_file_at_a_computed_path_is_an_input_and_its_absence_is_never_drift() {
    let project = with_users("refresh: {interval: 1h, mode: apply}, deletionPolicy: Destroy");
    project.apply().exits(0).says("2 created");
    project
        .write("main.yaml", project.read("main.yaml") + "# edited\n")
        .forbid_tofu()
        .assert_settled();
    let id = project.allow_tofu().write("users/ada.txt", "owner").plan_id();
    project
        .run(&["plan"])
        .says("\"owner\"")
        .says("it also reads ../../users/ada.txt")
        .lacks("drift");
    project.write("README.md", "new").commit();
    assert_eq!(project.plan_id(), id);
    project.apply().exits(0);

    project.remove("users").commit();
    assert_eq!(project.drifted(), [""; 0]);
    project.comment().says("2 to destroy");
    project.remove("envs").declare("").approve().exits(0).says("deleted prod");
}

#[test]
fn a_folder_that_appears_starts_a_run_and_another_new_file_changes_nothing() {
    let project = with_users("");
    project.remove("users").commit();
    project.apply().exits(0);
    project.write("README.md", "new").commit();
    project.assert_settled();
    project.apply().exits(0);
    project.forbid_tofu().assert_settled();
    project.allow_tofu().write("users/eve.txt", "new").commit();
    project.run(&["plan"]).says("create terraform_data.user[\"eve.txt\"]");
}

#[test]
fn an_untracked_file_outside_the_module_is_in_no_object_of_the_state_branch() {
    const CANARY: &str = "untracked-credentials-canary";
    let team = Team::new(Flavor::GitHub, "");
    let code = "# was: source = \"../..\"\nlocals { top = \"${path.module}/../..\" }\nvariable \"v\" {\n  default = 1\n  description = \"../../secrets\"\n}\n\
        resource \"terraform_data\" \"it\" { input = [for name in fileset(local.top, \"**/*.json\") : file(\"${local.top}/${name}\")] }\n";
    team.push_to_main(|files| {
        files
            .module("envs/prod", code)
            .module(".", "output \"o\" { value = 1 }")
            .write("tracked.json", "{}")
            .write(".gitignore", "*creds*\n");
        files.declare(
            workspace_of("prod", "source: ./envs/prod", "") + &workspace_of("top", "source: .", ""),
        );
    });
    let laptop = &team.laptop;
    let id = laptop.plan_id();
    for name in ["gha-creds.json", "secrets/creds.json", "envs/creds.json"] {
        laptop.write(name, CANARY);
    }
    assert_eq!(laptop.plan_id(), id);
    laptop.apply().exits(0);

    let remote = laptop.home.path().join("remote.git");
    laptop.write("../key", laptop.var("COUNTERSIGN_STATE_KEY"));
    let mut stored = every_object(&remote, "countersign-state");
    for line in git(&remote, &["rev-list", "--objects", "countersign-state"])
        .lines()
        .filter(|line| line.ends_with(".age"))
    {
        let open = format!(
            "git cat-file blob {} | age --decrypt --identity ../key | gzip -cdf",
            &line[..40]
        );
        stored += &Run::of(tool("sh").current_dir(&remote).args(["-c", &open])).exits(0).stdout;
    }
    assert!(
        stored.contains("tracked.json") && stored.contains("# was:"),
        "the objects were opened"
    );
    assert_hidden(&[CANARY], &(stored + &laptop.transcript.borrow()));
}

#[test]
fn a_builds_output_counts_where_files_or_a_literal_path_names_it() {
    let project = Project::in_git();
    let code = "variable \"dir\" { default = \"build\" }\noutput \"both\" { value = \"${file(\"${path.module}/../dist/app.txt\")} ${file(format(\"%s/%s/lib.txt\", dirname(path.cwd), var.dir))}\" }\n";
    project
        .module("app", code)
        .write(".gitignore", "dist\nbuild\n")
        .declare(workspace("app", ""))
        .commit();
    project
        .write("dist/app.txt", "one")
        .write("build/lib.txt", "two")
        .apply()
        .exits(1)
        .says("lib.txt");
    project.declare(workspace("app", "files: ['build/*.txt']")).apply().exits(0);
    project.write("build/other.log", "").forbid_tofu().assert_settled();
    project.allow_tofu().write("build/lib.txt", "three").apply().exits(0);
    assert_eq!(project.output("app", "both"), "one three");
}

#[test]
fn what_the_copy_cannot_have_stops_the_run_and_is_named() {
    let project = with_users("");
    project.apply().exits(0);
    project.git(&["sparse-checkout", "set", "envs"]);
    project.apply().exits(1).says("needs `users/ada.txt`").says("sparse checkout").lacks("destroy");
    project.git(&["sparse-checkout", "disable"]);

    project.write("../outside/ada.txt", "").remove("users").link("users", "../outside").commit();
    project.apply().exits(1).says("needs `users`").says("outside the repository");
    project.make_absent_submodule("users");
    project.apply().exits(1).says("needs `users`").says("git submodule update");

    project.module(
        "envs/prod",
        "output \"o\" { value = fileset(\"${path.module}/../../../outside\", \"*\") }",
    );
    project.run(&["validate"]).exits(1).says("outside the repository");
    project.module("envs/prod", "output \"o\" { value = fileset(path.module, \"*\") }");
    project.apply().exits(1).says("Countersign has put there");
}

#[test]
fn another_runner_with_another_folder_umask_and_line_ending_plans_the_same() {
    let team = Team::new(Flavor::GitHub, "");
    let code = "data \"archive_file\" \"code\" {\n  type = \"zip\"\n  source_dir = \"${path.module}/code\"\n  output_path = \"out.zip\"\n}\n\
        resource \"terraform_data\" \"it\" { triggers_replace = [abspath(path.module), data.archive_file.code.output_sha, file(\"code/a/b.txt\")] }\n";
    team.push_to_main(|files| {
        _ = files
            .module("app", code)
            .write("app/code/a/b.txt", "one\ntwo\n")
            .declare(workspace("app", ""));
    });
    let other = Project::new();
    let in_shell = |script: &str| {
        Run::of(
            &mut other
                .command_of("/bin/sh", &["-c", &format!("umask 077; {script}"), project::BINARY]),
        )
    };
    other.copy_vars(&team.laptop, &["COUNTERSIGN_STATE_KEY"]);
    let remote = team.laptop.home.path().join("remote.git");
    in_shell(&format!(
        "git clone --quiet --config core.autocrlf=true file://{} .",
        remote.display()
    ))
    .exits(0);
    assert!(other.read("app/code/a/b.txt").contains('\r'));
    assert_eq!(in_shell("$0 plan --format json").json()["id"], team.laptop.plan_id());

    team.laptop.apply().exits(0);
    in_shell("$0 refresh --all --detailed-exitcode").exits(0);
    other.write("app/notes.md", "");
    in_shell("$0 plan").exits(0).says("no resource changes");
}

#[test]
fn var_files_win_over_the_modules_own_and_lose_to_vars() {
    let project = Project::new();
    let code = "variable \"a\" {}\nvariable \"b\" {}\nvariable \"c\" {}\nvariable \"d\" { default = \"unset\" }\noutput \"all\" { value = \"${var.a} ${var.b} ${var.c} ${var.d}\" }\n";
    project
        .module("app", code)
        .write("app/x.auto.tfvars", "a = \"auto\"\nb = \"auto\"\nc = \"auto\"")
        .write("envs/all.tfvars", "\u{feff}a = \"all\"\r\nb = \"all\"\r\nc = \"all\"\r\n")
        .write("envs/prod.tfvars.json", r#"{"b": "prod", "c": "prod"}"#)
        .declare(workspace(
            "app",
            "varFiles: [envs/all.tfvars, envs/prod.tfvars.json], vars: {c: own}",
        ));
    project.set("TF_VAR_d", "env").run(&["plan"]).exits(0).says("`TF_VAR_d` is set");
    project.apply().exits(0);
    assert_eq!(project.output("app", "all"), "all prod own unset");
    project.forbid_tofu().assert_settled();
    project
        .allow_tofu()
        .write("envs/all.tfvars", "a = \"new\"")
        .run(&["plan"])
        .says("varFiles.envs/all.tfvars")
        .says("new prod own");
    project.write("envs/all.tfvars", "\na = ").run(&["plan"]).exits(1).says("envs/all.tfvars:2");
}

#[test]
fn bad_fields_are_refused_at_their_line_and_nothing_is_applied() {
    let project = Project::new();
    project.module("good", project.file_module("good")).write("good.yaml", workspace("good", ""));
    project
        .module("app", "resource \"terraform_data\" \"build\" { input = 1 }")
        .write("../outside.tfvars", "");
    let of = |module: &str| workspace_of("app", module, "");
    let cases = [
        (workspace("app", "varFiles: [envs/prod.tfvars]"), "envs/prod.tfvars, which is not a file"),
        (workspace("app", "varFiles: [../outside.tfvars]"), "not a file of the repository"),
        (workspace("app", "files: ['users/**']"), "`users/**`, which matches no file"),
        (workspace("app", "files: ['app/[']"), "not a valid glob"),
        (workspace("app", "files: [/etc/hosts]"), "not a path from the project's root"),
        (workspace("app", "volatile: [terraform_data.build]"), "no attribute"),
        (
            workspace("app", "volatile: [terraform_data.build.inptu]"),
            "did you mean `terraform_data.build.input`?",
        ),
        (workspace("app", "backend: keep"), "no `backend` block"),
        (workspace("app", "backend: kept"), "override, keep"),
        (workspace("app", "backend: {keep: false, config: {a: b}}"), "only a backend that is kept"),
        (workspace("app", "workspaceName: ../up"), "not a valid `workspaceName`"),
        (workspace("app", "tofu: {version: '1.9'}"), "not an exact version"),
        (of("source: modules/net/vpc"), "has no `version`"),
        (of("source: modules/app"), "not a local folder"),
        (of("source: ./app, version: 1.0.0"), "has no `version`"),
        (of("source: 'git::https://u:source-canary@127.0.0.1:1/a.git'"), "has a credential"),
        (of("source: 'git::file:///nowhere/at/all'"), "cannot download"),
    ];
    for (manifest, words) in cases {
        project
            .declare(manifest)
            .apply()
            .exits(1)
            .says("main.yaml:")
            .says(words)
            .lacks("source-canary");
    }
    assert_eq!(project.in_cloud("good"), None);
}

#[test]
fn a_folder_in_a_submodule_that_is_not_checked_out_is_never_read_as_empty() {
    let literal = USERS.replace(
        "${dirname(dirname(abspath(path.module)))}/users",
        "${path.module}/../../vendor/users",
    );
    for code in [literal, USERS.replace("/users", "/vendor/users")] {
        let project = Project::in_git();
        project
            .write("countersign.yaml", "paths: [main.yaml]")
            .module("envs/prod", code)
            .write("vendor/users/ada.txt", "admin");
        project.declare(workspace_of("prod", "source: ./envs/prod", "")).commit();
        project.apply().exits(0);
        project.make_absent_submodule("vendor");
        project.apply().exits(1).says("needs `vendor`");
    }
}

#[test]
fn a_copy_is_its_workspaces_own_and_an_untracked_file_beside_deleted_ones_is_named() {
    let project = with_users("dependsOn: [{name: writer}]");
    let writes = "resource \"terraform_data\" \"it\" {\n  provisioner \"local-exec\" { command = \"cd ..; grep -q admin users/ada.txt && echo root > users/ada.txt\" }\n}\n";
    project.module("writer", writes).write("writer.yaml", workspace("writer", "")).apply().exits(0);
    project.run(&["state", "show", "prod", "--tofu"]).says("\"admin\"").lacks("\"root\"");
    project.remove("users/bob.txt").write("users/rob.txt", "reader");
    project.run(&["plan"]).exits(0).says("does not see users/rob.txt");
}

#[test]
fn a_hash_of_the_modules_own_files_is_that_of_bare_tofu_or_stops() {
    let project = Project::new();
    let code = |pattern: &str| {
        format!("output \"count\" {{ value = length(fileset(path.module, \"{pattern}\")) }}")
    };
    project
        .module("app", code("*.{tf,json}"))
        .declare(workspace("app", "workspaceName: prod"))
        .apply()
        .exits(0);
    assert_eq!(project.output("app", "count"), 1);
    project.module("app", code("**")).apply().exits(1).says("a `fileset` matches zzzz_countersign");
    let filtered = "output \"count\" { value = length([for name in fileset(path.module, \"*\") : name if endswith(name, \".sql\")]) }";
    project.module("app", filtered).apply().exits(0);
    assert_eq!(project.output("app", "count"), 0);
}

#[test]
fn a_module_that_lists_the_whole_repository_is_refreshed_and_destroyed_after_other_merges() {
    let project = with_users("deletionPolicy: Destroy");
    let code = USERS.replace("/users\"", "\"").replace("*.txt", "**/*.txt");
    project.module("envs/prod", code).write("docs/a/b.md", "").commit();
    project.apply().exits(0).says("2 created");
    project.remove("users").remove("docs").commit();
    project.run(&["refresh", "--all", "--detailed-exitcode"]).exits(0).says("no drift");
    project.declare("").approve().exits(0).says("deleted prod");
}
