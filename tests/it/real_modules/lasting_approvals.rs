//! An approval can be given, lasts while the diff does, and says what differs when it lapses.

use super::next_second;
use crate::support::forge::{Flavor, Team};
use crate::support::tofu::workspace;
use crate::support::*;

#[test]
fn an_attribute_that_differs_in_every_plan_is_named_and_volatile_lets_it_pass() {
    let project = Project::new();
    let code = "variable \"size\" { default = 1 }\nresource \"terraform_data\" \"build\" {\n  count = 2\n  input = {at = plantimestamp(), size = var.size}\n}\n";
    let id = project.module("app", code).declare(workspace("app", "approval: manual")).plan_id();
    next_second();
    project
        .run(&["apply", "--approve", &id])
        .exits(3)
        .says("terraform_data.build[0].input.at")
        .says("`volatile`");

    let id =
        project.change("manual", "manual, volatile: [terraform_data.build.input.at]").plan_id();
    project.run(&["plan"]).says("# volatile");
    next_second();
    project.run(&["apply", "--approve", &id]).exits(0);
    next_second();
    assert_eq!(project.drifted(), [""; 0]);
    let id = project.change("manual", "manual, vars: {size: 2}").plan_id();
    project.change("size: 2", "size: 3").run(&["apply", "--approve", &id]).exits(3);
}

#[test]
fn a_lapsed_review_names_the_attribute_even_a_hidden_one() {
    let team = Team::new(Flavor::GitLab, "");
    let (laptop, cloud) = (&team.laptop, team.laptop.cloud());
    let code = format!(
        "resource \"terraform_data\" \"it\" {{\n  input = {{same = 1, size = file(\"{cloud}/size\"), key = sensitive(file(\"{cloud}/key\"))}}\n}}\n"
    );
    laptop.write("../cloud/size", "small").write("../cloud/key", "first-canary");
    let pull = team.propose(|files| {
        _ = files.module("app", code).declare(workspace("app", "approval: manual"));
    });
    team.approve(pull);
    laptop.write("../cloud/size", "large").write("../cloud/key", "second-canary");
    team.merge_and_apply(pull)
        .exits(3)
        .says("approved in terraform_data.it.input.key, terraform_data.it.input.size;")
        .lacks("canary");
}

#[test]
fn an_approval_stands_when_an_attribute_that_does_not_change_has_moved() {
    let project = Project::new();
    let code = "variable \"size\" {}\nresource \"terraform_data\" \"it\" {\n  input = var.size\n  triggers_replace = \"first\"\n  lifecycle { ignore_changes = [triggers_replace] }\n}\n";
    let backend = format!(
        "terraform {{\n  backend \"local\" {{ path = \"{}/state\" }}\n}}\n",
        project.cloud()
    );
    project
        .module("app", backend + code)
        .declare(workspace("app", "backend: keep, approval: manual, vars: {size: 1}"))
        .approve()
        .exits(0);
    let id = project.change("size: 1", "size: 2").plan_id();
    project
        .edit("../cloud/state", "first", "moved")
        .run(&["apply", "--approve", &id])
        .exits(0)
        .says("1 updated");
}

#[test]
fn a_retry_keeps_its_approval_with_a_volatile_attribute_and_loses_it_with_a_new_file() {
    let project = Project::new();
    let code = r#"
locals { steps = "${dirname(path.cwd)}/steps" }
resource "terraform_data" "it" {
  input = plantimestamp()
  provisioner "local-exec" { command = join("\n", [for name in fileset(local.steps, "*") : file("${local.steps}/${name}")]) }
}
resource "terraform_data" "follower" { input = terraform_data.it.output }
"#;
    let step = format!("test -e {}/ready", project.cloud());
    project
        .module("app", code)
        .write("steps/1.sh", step)
        .declare(workspace("app", "approval: manual, volatile: [terraform_data.it.input]"));
    project.approve().exits(1);
    next_second();
    project.apply().exits(1).says("failed: update app");
    project.write("steps/2.sh", "true").apply().exits(3);
    project.write("../cloud/ready", "").approve().exits(0);
    next_second();
    assert_eq!(project.drifted(), [""; 0]);
}

#[test]
fn volatile_may_name_a_resource_that_is_switched_off() {
    let project = Project::new();
    project
        .module("app/part", "resource \"terraform_data\" \"it\" {}")
        .module("app", "module \"part\" {\n  source = \"./part\"\n  count = 0\n}\nresource \"terraform_data\" \"it\" { count = 0 }")
        .declare(workspace("app", "volatile: ['terraform_data.it[0].input', module.part.terraform_data.it.input]"));
    project.run(&["plan"]).exits(0);
    project
        .change("module.part", "module.parts")
        .run(&["plan"])
        .exits(1)
        .says("matches no attribute");
    project.change("module.parts", "module.part").change("it[0]", "it[1]");
    project
        .edit("app/main.tf", "{ count = 0 }", "{ count = 1 }")
        .run(&["plan"])
        .exits(1)
        .says("it[1].input");
}
