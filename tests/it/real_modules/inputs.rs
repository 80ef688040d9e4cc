//! Files that a module reads without opening them in its plan: each is an input, and none is taken to be
//! gone because the checkout lacks it.

use crate::support::tofu::{bare_tofu, workspace, workspace_of};
use crate::support::upstream::Upstream;
use crate::support::*;

const TOP: &str = "locals { top = dirname(path.cwd) }\n";

fn for_each(folder: &str, pattern: &str) -> String {
    format!(
        "resource \"terraform_data\" \"it\" {{ for_each = fileset({folder}, \"{pattern}\") }}\n"
    )
}

#[test]
fn listed_files_that_the_checkout_lacks_stop_a_remote_module() {
    let (project, upstream) = (Project::in_git(), Upstream::new());
    upstream.release("v1", &[("m/main.tf", &for_each("path.module", "users/**/*.txt"))]);
    let source = format!("source: '{}'", upstream.source("m", "v1"));
    project
        .write("countersign.yaml", "paths: [main.yaml]")
        .write("users/x/a.txt", "")
        .write("users/y/b.txt", "")
        .declare(workspace_of("app", &source, "files: ['users/*/*.txt']"))
        .commit();
    project.apply().exits(0).says("2 created");
    project.git(&["sparse-checkout", "set", "users/x"]);
    project.apply().exits(1).says("needs `users/y/b.txt`");
    project.git(&["sparse-checkout", "disable"]);
    project.make_absent_submodule("users/y").apply().exits(1).says("needs `users/y`");
}

#[test]
fn an_absent_submodule_in_the_modules_folder_stops_the_run_if_the_last_apply_had_it() {
    let project = Project::in_git();
    project
        .write("countersign.yaml", "paths: [main.yaml]")
        .module("app", for_each("path.module", "${lower(\"DATA\")}/users/*.txt"))
        .write("app/data/users/a.txt", "")
        .declare(workspace("app", ""))
        .commit();
    project.apply().exits(0).says("1 created");
    project.make_absent_submodule("app/data").apply().exits(1).says("needs `app/data`");
}

#[test]
fn an_approval_covers_a_file_that_only_the_apply_opens() {
    let waiting = "depends_on = [terraform_data.first]";
    let blocks = [
        format!("data \"local_file\" \"it\" {{\n  filename = \"${{local.top}}/src/a.txt\"\n  {waiting}\n}}"),
        format!("data \"archive_file\" \"it\" {{\n  type = \"zip\"\n  source_dir = \"${{local.top}}/src\"\n  output_path = \"a.zip\"\n  {waiting}\n}}"),
        "resource \"local_file\" \"it\" {\n  filename = \"b\"\n  source = join(\"/\", [\"..\", \"src\", \"a.txt\"])\n}".into(),
    ];
    for block in blocks {
        let project = Project::in_git();
        project
            .module("app", format!("{TOP}resource \"terraform_data\" \"first\" {{}}\n{block}\n"))
            .write("src/a.txt", "reviewed")
            .declare(workspace("app", "approval: manual"))
            .commit();
        let id = project.plan_id();
        project.write("src/a.txt", "unreviewed").run(&["apply", "--approve", &id]).exits(3);
        project.git(&["restore", "src"]);
        project.git(&["sparse-checkout", "set", "app"]);
        project.run(&["plan"]).exits(1).says("needs `src/a.txt`");
        project.git(&["sparse-checkout", "disable"]);
        project.write("README.md", "").commit();
        project.run(&["apply", "--approve", &id]).exits(0);
    }
}

#[test]
fn a_volatile_build_runs_again_when_its_sources_change_and_only_then() {
    let project = Project::new();
    let build = format!(
        "{TOP}resource \"terraform_data\" \"build\" {{\n  triggers_replace = plantimestamp()\n  provisioner \"local-exec\" {{ command = \"cat ${{local.top}}/src/* > {0}/built\" }}\n}}\noutput \"has\" {{ value = fileexists(\"${{local.top}}/flag\") }}\n",
        project.cloud()
    );
    project.module("app", build).write("src/a", "1").write("../cloud/built", "");
    project.declare(workspace("app", "volatile: [terraform_data.build.triggers_replace]"));
    project.apply().exits(0);
    let steps = [("src/b", "2", "12"), ("README.md", "", "12"), ("src/a", "3", "32")];
    for (name, text, built) in steps {
        super::next_second();
        project.link(&format!("link-{built}-{}", name.len()), "README.md");
        let run = project.write(name, text).apply().exits(0);
        assert_eq!(run.all().contains("nothing to apply"), name == "README.md");
        assert_eq!(project.in_cloud("built").as_deref(), Some(built));
    }
}

#[test]
fn a_link_with_a_new_target_starts_a_run() {
    let project = Project::new();
    project
        .module(
            "app",
            format!("{TOP}output \"o\" {{ value = file(\"${{local.top}}/conf/current\") }}"),
        )
        .write("conf/blue", "blue")
        .write("conf/green", "green")
        .link("conf/current", "blue")
        .declare(workspace("app", ""));
    project.apply().exits(0);
    project.remove("conf/current").link("conf/current", "green").apply().exits(0);
    assert_eq!(project.output("app", "o"), "green");
}

#[test]
fn a_file_that_a_template_or_a_folder_above_was_asked_for_starts_a_run_and_is_no_drift() {
    let in_template = "resource \"terraform_data\" \"it\" { count = templatefile(\"t.tpl\", {top = dirname(path.cwd)}) }\n";
    for code in [in_template, &for_each("\"${path.module}/../../infra\"", "*/users/*.txt")] {
        let project = Project::new();
        project.module("infra/app", code).declare(workspace_of("app", "source: ./infra/app", ""));
        if code == in_template {
            project.write("infra/app/t.tpl", "${fileexists(\"${top}/teams/users/a.txt\") ? 1 : 0}");
        }
        project.apply().exits(0);
        project.write("infra/teams/users/a.txt", "").apply().exits(0).says("1 created");
        project.run(&["refresh", "--all", "--detailed-exitcode"]).exits(0).says("no drift");
    }
}

#[test]
fn a_literal_pattern_names_a_builds_output_and_text_to_replace_does_not() {
    let project = Project::in_git();
    let replacing = "output \"o\" { value = replace(path.module, \"../\", \"\") }\n";
    project
        .write(".gitignore", "dist\n*.tfvars\n")
        .module(".", for_each("path.module", "dist/*.js"))
        .module("envs/prod", for_each("\"${path.module}/../..\"", "dist/*.js") + replacing)
        .write("envs/prod/a\\x2db.mount", "")
        .declare(
            workspace_of("top", "source: .", "") + &workspace_of("prod", "source: ./envs/prod", ""),
        )
        .commit();
    let id = project.write("dist/app.js", "").plan_id();
    project.write("envs/dev/secret.auto.tfvars", "").write("dist/.env", "");
    assert_eq!(project.plan_id(), id);
    for name in ["top", "prod"] {
        assert_eq!(
            project.planned(name)["resources"][0]["address"],
            "terraform_data.it[\"dist/app.js\"]"
        );
    }
}

#[test]
fn a_state_file_among_a_modules_files_is_never_its_state() {
    let (project, upstream) = (Project::new(), Upstream::new());
    project.module("app", "resource \"terraform_data\" \"old\" {}");
    bare_tofu(&project, "app", &["apply", "-auto-approve"]).exits(0);
    let (old, code) =
        (project.read("app/terraform.tfstate"), "resource \"terraform_data\" \"new\" {}");
    project.remove("app/terraform.tfstate").module("app", code).write("app/errored.tfstate", &old);
    upstream.release(
        "v1",
        &[("m/main.tf", code), ("m/errored.tfstate", &old), ("m/terraform.tfstate", &old)],
    );
    let remote = workspace_of("remote", &format!("source: '{}'", upstream.source("m", "v1")), "");
    project.declare(workspace("app", "") + &remote);
    assert_eq!(project.planned("remote")["alarms"], json!(["own_backend"]));
    project.apply().exits(0);
    for name in ["app", "remote"] {
        project.run(&["state", "show", name, "--tofu"]).says("\"new\"").lacks("\"old\"");
    }
}

#[test]
fn files_that_have_moved_into_an_absent_submodule_stop_the_run_and_another_submodule_does_not() {
    let project = Project::in_git();
    let code =
        TOP.to_owned() + "variable \"in\" {}\n" + &for_each("\"${local.top}/${var.in}\"", "*.txt");
    project
        .write("countersign.yaml", "paths: [main.yaml]")
        .module("app", code)
        .write("users/a.txt", "")
        .write("users/b.txt", "")
        .write("hr/users/a.txt", "")
        .declare(workspace("app", "vars: {in: users}"))
        .commit();
    project.make_absent_submodule("hr").apply().exits(0).says("2 created");
    project.remove("users/b.txt").apply().exits(0).says("deleted `terraform_data.it");
    project.change("in: users", "in: hr/users").apply().exits(1).says("needs `hr`");
}

#[test]
fn a_script_that_a_resource_names_is_saved_by_each_apply_and_a_large_folder_by_none() {
    let project = Project::new();
    let code = "variable \"n\" {}\nresource \"terraform_data\" \"n\" { input = var.n }\nresource \"terraform_data\" \"it\" {\n  input = [for name in [\"down.sh\", \"large\"] : join(\"/\", [\"..\", name])]\n  provisioner \"local-exec\" {\n    when = destroy\n    command = \"sh ${self.input[0]}\"\n  }\n}\n";
    project.module("app", code).write("down.sh", format!("mkdir {}", project.cloud()));
    std::fs::File::create(project.write("large/file", "").dir.join("large/file"))
        .unwrap()
        .set_len(17 << 20)
        .unwrap();
    project.declare(workspace("app", "deletionPolicy: Destroy, vars: {n: 1}"));
    project.run(&["plan"]).says("it also reads ../down.sh\n");
    project.apply().exits(0);
    project.change("n: 1", "n: 2").apply().exits(0);
    project.write("app/notes.md", "").apply().exits(0);
    project.remove("down.sh").declare("").approve().exits(0);
    assert!(std::path::Path::new(&project.cloud()).exists());
}
