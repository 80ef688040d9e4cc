//! What a reviewer reads of a real plan. The cases of the diff itself are beside its code.

use crate::support::tofu::workspace;
use crate::support::*;

#[test]
fn a_replacement_has_its_reason_and_order_and_moves_are_counted() {
    let project = Project::new();
    let code = |size: u8, name: &str| {
        format!(
            r#"
resource "terraform_data" "{name}" {{ input = {{ports = toset([80, 443, {size}]), policy = jsonencode({{Action = ["Get", "Put{size}"]}})}} }}
resource "terraform_data" "follower" {{
  lifecycle {{
    replace_triggered_by  = [terraform_data.{name}.input]
    create_before_destroy = true
  }}
}}
resource "terraform_data" "forced" {{ triggers_replace = {size} }}
"#
        )
    };
    project
        .module("app/inner", code(80, "old"))
        .module("app", "module \"m\" { source = \"./inner\" }");
    project.declare(workspace("app", "")).apply().exits(0);
    project.module(
        "app/inner",
        code(22, "new") + "moved {\n  from = terraform_data.old\n  to = terraform_data.new\n}\n",
    );
    project
        .comment()
        .says("(because of its replace_triggered_by: terraform_data.new.input; creates, then destroys)")
        .says("replace module.m.terraform_data.forced (destroys, then creates)")
        .says("+     input.ports[0]: 22\n")
        .says("+     input.policy.Action[1]: \"Put22\"")
        .lacks("input.ports[1]")
        .says("2 to destroy, 1 to move");
    project.apply().exits(0);
    assert_eq!(
        project.status("app")["lastPlan"]["counts"],
        json!({"add": 2, "change": 1, "destroy": 2, "move": 1})
    );
}

#[test]
fn warnings_and_failed_checks_are_shown_and_a_checks_read_is_no_drift() {
    let project = Project::new();
    let code = "check \"health\" {\n  data \"local_file\" \"page\" { filename = \"page\" }\n  assert {\n    condition = data.local_file.page.content == \"up\"\n    error_message = \"The site is down.\"\n  }\n}\n\
        module \"m\" {\n  source = \"./m\"\n  old = 1\n}\n";
    project
        .module("app", code)
        .write("app/page", "down")
        .module("app/m", "variable \"old\" {\n  default = 0\n  deprecated = \"Use new.\"\n}\n");
    project.declare(workspace("app", "approval: manual, refresh: {interval: 1h, mode: apply}"));
    project
        .comment()
        .says("check.health: Check block assertion failed: The site is down.")
        .says("app/main.tf:4")
        .says("Use new.");
    project.apply().exits(0).says("The site is down.");
    project.run(&["refresh", "--all", "--detailed-exitcode"]).exits(0).says("The site is down.");
}

#[test]
fn an_error_has_its_instance_and_values_and_no_secret() {
    let project = Project::new();
    let code = "variable \"key\" {}\nresource \"terraform_data\" \"vm\" {\n  for_each = {web = 2, db = 64}\n  lifecycle {\n    precondition {\n      condition = each.value < 32 && var.key != \"\"\n      error_message = \"Too large.\"\n    }\n  }\n}\n";
    project.set("COUNTERSIGN_SECRET_APP__KEY", "error-canary").module("app", code);
    project.declare(workspace("app", "varsFrom: [{secretRef: {name: app, key: key}}]"));
    project
        .run(&["plan"])
        .exits(1)
        .says("terraform_data.vm[\"db\"]: Resource precondition failed")
        .says("each.value is 64")
        .lacks("canary");
}

#[test]
fn the_parts_of_a_secret_hide_no_address_rule_or_output() {
    let project = Project::new();
    let code = r#"
variable "db" {}
variable "cidr" {}
locals { db = jsondecode(var.db) }
resource "terraform_data" "postgres" { input = {user = local.db.username, password = local.db.password} }
resource "terraform_data" "app" { input = {port = 5432, from = var.cidr, engine = "postgres"} }
resource "tls_private_key" "key" {
  for_each  = toset(["ECDSA", "ED25519"])
  algorithm = each.key
}
output "names" { value = ["app", "worker"] }
output "public" { value = [for key in tls_private_key.key : [key.public_key_pem, key.public_key_openssh]] }
output "copy" { value = terraform_data.postgres.output }
"#;
    let child = "variable \"names\" {}\nvariable \"copy\" {}\nresource \"terraform_data\" \"it\" {\n  for_each = toset(var.names)\n  input = var.copy\n}\n";
    let secret = json!({"engine": "postgres", "username": "app", "port": 5432, "password": "database-canary"});
    project.set("COUNTERSIGN_SECRET_APP__DB", &secret.to_string()).module("app", code).module("child", child).declare(
        workspace("app", "vars: {cidr: 10.0.0.0/8}, varsFrom: [{secretRef: {name: app, key: db}}]")
            + &workspace("child", "varsFrom: [{workspaceOutputRef: {name: app, output: names}}, {workspaceOutputRef: {name: app, output: copy}}]"),
    );
    project
        .apply()
        .exits(0)
        .says("[app] terraform_data.postgres: Creating")
        .says("terraform_data.it[\"app\"]");
    project
        .change("10.0.0.0/8", "0.0.0.0/0")
        .comment()
        .says("update terraform_data.app")
        .says("input.from: \"0.0.0.0/0\"");
    project.apply().exits(0).lacks("[child]");
    let outputs = project.run(&["output", "app", "--format", "json"]).json();
    assert_eq!(
        ["names", "public", "copy"].map(|name| outputs[name]["sensitive"].clone()),
        [false, false, true]
    );
    project
        .module("child", "variable \"names\" {}\nvariable \"copy\" {}")
        .comment()
        .says("input.user: \"app\"");
    assert_hidden(&["database-canary"], &project.transcript.borrow());
}

#[test]
fn a_change_of_sensitivity_and_an_import_that_does_nothing_are_said() {
    let project = Project::new();
    let code = "resource \"terraform_data\" \"it\" { input = \"value\" }\nresource \"terraform_data\" \"own\" {}\n";
    project
        .module("app", code)
        .declare(workspace("app", "imports: [{to: terraform_data.own, id: one}]"))
        .apply()
        .exits(0);
    project.edit("app/main.tf", "\"value\"", "sensitive(\"value\")").change("id: one", "id: two");
    project
        .comment()
        .says("the same value, which becomes sensitive")
        .says("the new id in `imports` has no effect");
}

#[test]
fn terraforms_actions_are_shown_and_rules_see_them() {
    let project = Project::new();
    let code = "action \"local_command\" \"notify\" {\n  config {\n    command = \"echo\"\n    arguments = [\"deployed\", sensitive(\"action-canary\")]\n  }\n}\n\
        resource \"terraform_data\" \"it\" {\n  lifecycle {\n    action_trigger {\n      events = [after_create]\n      actions = [action.local_command.notify]\n    }\n  }\n}\n";
    project.write("countersign.yaml", "tofu: {binary: terraform}\napproval: {rules: [{name: actions, match: {actions: [invoke]}, warn: It runs a command.}]}");
    project.module("app", code).declare(workspace("app", ""));
    project
        .comment()
        .says("invoke action.local_command.notify (on AfterCreate of terraform_data.it)")
        .says("\"deployed\"")
        .says("It runs a command.");
    project.apply().exits(0).says("1 invoked");
    assert_hidden(&["action-canary"], &project.transcript.borrow());
}

#[test]
fn a_variable_that_the_module_marks_is_hidden_wherever_its_value_comes_from() {
    let project = Project::new();
    project.module("app", "variable \"key\" { sensitive = true }\nresource \"terraform_data\" \"it\" { input = var.key }");
    project.declare(workspace("app", "vars: {key: first-canary}")).apply().exits(0);
    project.change("first", "second").comment().says("+ var.key: (sensitive)").lacks("canary");
    project
        .edit("app/main.tf", "key", "token")
        .change("key", "token")
        .comment()
        .says("- var.key: (sensitive)")
        .lacks("canary");
}
