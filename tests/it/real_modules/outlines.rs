//! One review for a chain of Workspaces. The property test of the comparison is beside its code.

use crate::support::forge::{Flavor, Team};
use crate::support::tofu::{NETWORK, workspace};
use crate::support::*;

const DATABASE: &str = r#"
variable "subnet_id" {
  type = string
  validation {
    condition     = length(var.subnet_id) > 10
    error_message = "Not an id."
  }
}
resource "terraform_data" "db" { input = {subnet = var.subnet_id, size = "small"} }
output "url" { value = "pg://${terraform_data.db.id}" }
"#;

fn reading(name: &str, parent: &str, output: &str, variable: &str) -> String {
    let source = format!(
        "{{workspaceOutputRef: {{name: {parent}, output: {output}}}, varName: {variable}}}"
    );
    workspace(name, &format!("approval: manual, varsFrom: [{source}]"))
}

fn chain<'p>(files: &'p Project, app: &str) -> &'p Project {
    files.module("network", NETWORK).module("db", DATABASE).module("app", app).declare(
        workspace("network", "approval: manual, vars: {cidr: one}")
            + &reading("db", "network", "subnet_id", "subnet_id")
            + &reading("app", "db", "url", "content"),
    )
}

fn in_edition_2() -> Project {
    let project = Project::new();
    project.write("countersign.yaml", "edition: 2");
    project
}

#[test]
fn a_new_chain_takes_one_review_and_one_green_run() {
    let team = Team::new(Flavor::Gitea, "edition: 2");
    let pull = team.propose(|files| _ = chain(files, &team.laptop.file_module("app")));
    team.assert_comment(pull, "plan", "Approval is needed for 3 changes");
    team.assert_comment(pull, "plan", "input.subnet: (known after apply)");
    team.assert_comment(pull, "plan", "var.content from <db:url>");
    team.approve(pull);
    team.merge_and_apply(pull).exits(0).says("3 applied");
    assert_eq!(json!(team.laptop.in_cloud("app")), team.laptop.output("db", "url"));

    // The database is updated in place, so the application is no part of this change.
    let again = team.propose(|files| _ = files.change("cidr: one", "cidr: two"));
    team.approve(again);
    team.merge_and_apply(again).exits(0).says("2 applied");
}

#[test]
fn a_module_in_the_json_syntax_has_an_outline() {
    let project = in_edition_2();
    let made = json!({"terraform_data": {"it": {"input": "${var.id} ${var.size}"}}});
    let (id, size) = (json!({"id": {}}), json!({"size": {"default": 1}}));
    project
        .module("network", NETWORK)
        .write("alone/id.tf.json", json!({"variable": id}).to_string())
        .write("alone/main.tf.json", json!({"variable": size, "resource": made}).to_string())
        .write(
            "listed/main.tf.json",
            json!([{"variable": [id, size]}, {"resource": made}]).to_string(),
        )
        .declare(
            workspace("network", "approval: manual, vars: {cidr: one}")
                + &reading("alone", "network", "subnet_id", "id")
                + &reading("listed", "network", "subnet_id", "id"),
        );
    project.approve().exits(0).says("3 applied");
}

#[test]
fn edition_1_has_no_outlines() {
    let project = Project::new();
    chain(&project, &project.file_module("app"));
    assert_eq!(
        (&project.planned("db")["outline"], &project.planned("db")["fingerprint"]),
        (&json!(false), &Value::Null)
    );
    project.approve().exits(3).says("1 applied");
}

#[test]
fn one_command_releases_a_chain_that_was_merged_without_a_review() {
    let team = Team::new(Flavor::GitHub, "edition: 2");
    let pull = team.propose(|files| _ = chain(files, &team.laptop.file_module("app")));
    team.merge_and_apply(pull).exits(3).says("3 held");
    team.command(pull, "reviewer", &format!("/countersign approve {}", team.held_id(pull)))
        .exits(0)
        .says("3 applied");
}

#[test]
fn a_real_plan_that_goes_beyond_its_outline_is_held() {
    let beyond = [
        (
            "resource \"terraform_data\" \"it\" { input = file(\"${dirname(path.cwd)}/${var.content == \"\" ? \"a\" : \"main\"}.yaml\") }",
            "it reads main.yaml",
        ),
        (
            "resource \"terraform_data\" \"it\" { input = [var.content, fileexists(\"CLOUD/network\")] }",
            "terraform_data.it.input differs",
        ),
        (
            "resource \"terraform_data\" \"it\" { count = fileexists(\"CLOUD/network\") ? 2 : 1 }",
            "terraform_data.it[1] is new",
        ),
    ];
    for (code, why) in beyond {
        let project = in_edition_2();
        chain(
            &project,
            &format!("variable \"content\" {{}}\n{}", code.replace("CLOUD", &project.cloud())),
        );
        project.module("network", NETWORK.to_owned() + &project.file_module("network"));
        project
            .approve()
            .exits(3)
            .says("2 applied, 1 held")
            .says(&format!("beyond its approved outline: {why}"));
        project.approve().exits(0);
    }
}

#[test]
fn an_unknown_for_each_has_no_outline_unless_its_keys_are_known() {
    let project = in_edition_2();
    let parent = "resource \"terraform_data\" \"it\" {}\noutput \"ids\" { value = {a = terraform_data.it.id} }\noutput \"names\" { value = {(terraform_data.it.id) = 1} }\n";
    let child = "variable \"all\" {}\nresource \"terraform_data\" \"it\" {\n  for_each = var.all\n  input = each.value\n}\n";
    project.module("parent", parent).module("keys", child).module("nothing", child).declare(
        workspace("parent", "")
            + &reading("keys", "parent", "ids", "all")
            + &reading("nothing", "parent", "names", "all"),
    );
    project
        .run(&["plan"])
        .exits(0)
        .says("create terraform_data.it[\"a\"]")
        .says("it has no outline, since its preview fails");
    project.approve().exits(3).says("created keys").says("held: create nothing");
}

#[test]
fn an_approved_outline_outlasts_a_failure_before_it_and_in_it() {
    let project = in_edition_2();
    let needs = |name: &str| {
        format!(
            "resource \"terraform_data\" \"step\" {{\n  provisioner \"local-exec\" {{ command = \"test -e {}/{name}\" }}\n}}\n",
            project.cloud()
        )
    };
    chain(&project, &(project.file_module("app") + &needs("app-ready")))
        .module("db", DATABASE.to_owned() + &needs("db-ready"));
    project.approve().exits(1).says("created network");
    project.write("../cloud/db-ready", "").run(&["apply", "--target", "db"]).exits(0);
    project.apply().exits(1).says("failed: create app");
    project.write("../cloud/app-ready", "").apply().exits(0);
}

#[test]
fn a_secret_stays_hidden_in_an_outline_and_rules_judge_the_real_plan() {
    let project = Project::new();
    let rule = "{name: no-urls, match: {workspaces: [app], field: content, contains: 'pg:'}, deny: No URLs in files.}";
    project.write("countersign.yaml", format!("edition: 2\napproval: {{rules: [{rule}]}}"));
    chain(&project, &project.file_module("app")).run(&["plan"]).exits(0);
    project.approve().exits(1).says("2 applied").says("No URLs in files.");

    let project = in_edition_2();
    chain(&project, &(project.file_module("app") + "output \"copy\" { value = var.content }"));
    project.edit(
        "db/main.tf",
        "{ value = \"pg://${terraform_data.db.id}\" }",
        "{\n  value = \"outline-canary${terraform_data.db.id}\"\n  sensitive = true\n}",
    );
    project.approve().exits(0).says("3 applied");
    assert_hidden(&["outline-canary"], &project.transcript.borrow());
}

#[test]
fn one_review_serves_a_chain_that_runs_in_a_job_for_each_workspace() {
    let team = Team::new(Flavor::GitHub, "edition: 2");
    let pull = team.propose(|files| _ = chain(files, &team.laptop.file_module("app")));
    team.approve(pull);
    team.merge(pull, "merge");
    for name in ["network", "db", "app"] {
        team.push_job().run(&["ci", "--target", name]).exits(0).says(&format!("created {name}"));
    }
}

#[test]
fn an_item_that_a_parent_adds_replaces_nothing_that_uses_the_others() {
    let project = in_edition_2();
    let parent = "variable \"size\" {}\nresource \"terraform_data\" \"it\" { count = var.size }\noutput \"ids\" { value = terraform_data.it[*].id }\n";
    let child = "variable \"ids\" { type = list(string) }\nresource \"terraform_data\" \"first\" { triggers_replace = var.ids[0] }\nresource \"terraform_data\" \"all\" { input = var.ids }\n";
    project.module("parent", parent).module("child", child);
    project.declare(
        workspace("parent", "vars: {size: 1}") + &reading("child", "parent", "ids", "ids"),
    );
    project.approve().exits(0);
    project
        .change("size: 1", "size: 2")
        .run(&["plan"])
        .says("update terraform_data.all")
        .lacks("replace");
    project.approve().exits(0).says("2 applied");
}
