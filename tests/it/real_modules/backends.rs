//! State that stays in the module's own backend, and state that moves between there and Countersign.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use crate::support::forge::{Flavor, Team};
use crate::support::postgres::{self, Postgres};
use crate::support::server::{Response, Server};
use crate::support::tofu::{bare_tofu, workspace, workspace_of};
use crate::support::*;

const KEPT: &str = "backend: {keep: true, config: {schema_name: apps}, configFrom: [{field: conn_str, secretRef: {name: state, key: url}}]}";

fn module(project: &Project) -> String {
    let code = "terraform {\n  backend \"pg\" {}\n}\nresource \"terraform_data\" \"id\" { triggers_replace = terraform.workspace }\noutput \"id\" { value = terraform_data.id.id }\n";
    code.to_owned() + &project.file_module("app")
}

/// Applies the module `app` with plain `tofu`, in the workspace `prod`, and returns its output.
fn apply_by_hand(project: &Project, database: &Postgres) -> String {
    project.set("COUNTERSIGN_SECRET_STATE__URL", &database.admin_url());
    let url = format!("-backend-config=conn_str={}", database.admin_url());
    bare_tofu(project, "app", &["init", &url, "-backend-config=schema_name=apps"]).exits(0);
    bare_tofu(project, "app", &["workspace", "new", "prod"]).exits(0);
    bare_tofu(project, "app", &["apply", "-auto-approve"]).exits(0);
    bare_tofu(project, "app", &["output", "-raw", "id"]).exits(0).stdout
}

#[test]
fn a_repository_is_taken_over_with_no_changes_and_later_its_state_moves_in() {
    let (team, database) = (Team::new(Flavor::GitHub, "edition: 2"), Postgres::start());
    let laptop = &team.laptop;
    team.push_to_main(|files| {
        _ = files.module("app", module(laptop)).write(".gitignore", ".terraform*\n");
    });
    let id = apply_by_hand(laptop, &database);
    laptop.remove("app/.terraform.lock.hcl");

    let pull = team.propose(|files| _ = files.declare(workspace("app", "")));
    team.assert_comment(pull, "plan", "own backend");
    assert_eq!(
        (&laptop.planned("app")["alarms"], &laptop.planned("app")["gated"]),
        (&json!(["own_backend"]), &json!(true))
    );
    team.push(pull, |files| {
        _ = files.declare(workspace("app", &format!("{KEPT}, workspaceName: prod")));
    });
    team.plan(pull).exits(0);
    team.assert_comment(pull, "plan", ": no changes");
    team.merge_and_apply(pull).exits(0);
    assert_eq!(laptop.output("app", "id"), id);
    laptop.run(&["state", "show", "app", "--tofu"]).exits(1).says("backend: keep");

    let edit = team
        .propose(|files| _ = files.change("workspaceName", "vars: {content: new}, workspaceName"));
    team.merge_and_apply(edit).exits(0);
    bare_tofu(laptop, "app", &["init"]).exits(0);
    bare_tofu(laptop, "app", &["plan", "-detailed-exitcode", "-var=content=new"]).exits(0);
    laptop.remove("app/.terraform.lock.hcl");

    let moving = team.propose(|files| _ = files.change(KEPT, "backend: override"));
    team.assert_comment(moving, "plan", "its state moves in");
    team.merge_and_apply(moving).exits(0);
    drop(database);
    assert_eq!(laptop.drifted(), [""; 0]);
    laptop.run(&["state", "show", "app", "--tofu"]).exits(0).says(&id);
    assert_hidden(
        &[postgres::PASSWORD],
        &(team.transcript.borrow().clone() + &team.comments(pull, "").concat()),
    );
}

#[test]
fn a_kept_backend_has_drift_children_and_a_destroy_that_shows_all_it_has() {
    let (project, database) = (Project::new(), Postgres::start());
    project
        .module("app", module(&project))
        .module("child", "variable \"id\" {}\noutput \"id\" { value = var.id }");
    let id = apply_by_hand(&project, &database);
    let child = workspace("child", "varsFrom: [{workspaceOutputRef: {name: app, output: id}}]");
    let app = workspace("app", &format!("{KEPT}, workspaceName: prod, deletionPolicy: Destroy"));
    project.declare(app + &child).apply().exits(0);
    assert_eq!(project.output("child", "id"), id);
    project.forbid_tofu().assert_settled();

    bare_tofu(
        project.allow_tofu(),
        "app",
        &["apply", "-auto-approve", "-replace=terraform_data.id"],
    )
    .exits(0);
    project.run(&["refresh", "--all", "--repair"]).says("someone else has applied");
    assert_ne!(project.output("app", "id"), id);
    project.remove("../cloud/app").run(&["refresh", "--all", "--repair"]).exits(0);
    assert!(project.in_cloud("app").is_some());

    project.write("app/more.tf", "resource \"terraform_data\" \"by_hand\" {}");
    bare_tofu(&project, "app", &["apply", "-auto-approve"]).exits(0);
    project
        .declare("")
        .run(&["plan", "--allow-empty"])
        .exits(0)
        .says("delete terraform_data.by_hand");
    project.set("COUNTERSIGN_SECRET_STATE__URL", "").approve().exits(0);
    assert_eq!(
        (bare_tofu(&project, "app", &["state", "list"]).stdout.as_str(), project.in_cloud("app")),
        ("", None)
    );
}

#[test]
fn a_backend_that_is_locked_unreachable_or_without_the_state_applies_nothing() {
    let (project, database) = (Project::new(), Postgres::start());
    project
        .module("app", module(&project))
        .declare(workspace("app", "backend: override"))
        .apply()
        .exits(0);
    project.set("COUNTERSIGN_SECRET_STATE__URL", &database.admin_url());
    project
        .declare(workspace("app", KEPT))
        .apply()
        .exits(1)
        .says("backend lacks local_file.it")
        .says("state push -");
    project.write("../own.tfstate", project.run(&["state", "show", "app", "--tofu"]).stdout);
    let url = format!("-backend-config=conn_str={}", database.admin_url());
    bare_tofu(&project, "app", &["init", &url, "-backend-config=schema_name=apps"]).exits(0);
    bare_tofu(&project, "app", &["state", "push", "../../own.tfstate"]).exits(0);
    project.apply().exits(0).lacks("Creating");

    project.declare(workspace("app", &format!("{KEPT}, vars: {{content: new}}")));
    // An apply that waits for its confirmation has the lock.
    let mut other = tofu::bare_command(&project, "app", &["apply", "-var=content=other"]);
    let prompt = project.home.path().join("prompt");
    let mut other = other
        .stdin(std::process::Stdio::piped())
        .stdout(std::fs::File::create(&prompt).unwrap())
        .stderr(std::process::Stdio::null())
        .spawn()
        .unwrap();
    wait_until("the other apply has the lock", || project.read(&prompt).contains("Enter a value"));
    project.apply().exits(1).says("state lock").says("wait for whoever has");
    drop(other.stdin.take());
    other.wait().unwrap();

    project
        .change("vars", "workspaceName: typo, vars")
        .apply()
        .exits(1)
        .says("check `workspaceName`");
    drop(database);
    project
        .change("workspaceName: typo, ", "")
        .apply()
        .exits(1)
        .says("connection refused")
        .says("can reach the module's backend");
    project.edit("app/main.tf", "\"pg\"", "\"local\"").declare(workspace("app", "backend: keep"));
    project.apply().exits(1).says("would be lost");
    assert_eq!(project.in_cloud("app").as_deref(), Some("made"));
    assert_hidden(&[postgres::PASSWORD], &project.transcript.borrow());
}

#[test]
fn an_old_copy_an_empty_backend_and_a_state_file_are_never_taken_for_the_truth() {
    let project = Project::new();
    let code = "terraform {\n  backend \"local\" {}\n}\nvariable \"size\" {}\nresource \"terraform_data\" \"it\" { input = var.size }\nresource \"random_password\" \"it\" { length = 8 }\n";
    let kept =
        "backend: {keep: true, configFrom: [{field: path, secretRef: {name: state, key: path}}]}";
    let with = |backend: &str, size: u8| {
        project.declare(workspace(
            "app",
            &format!("{backend}, vars: {{size: {size}}}, deletionPolicy: Destroy"),
        ))
    };
    let point_at = |name: &str| {
        project.set("COUNTERSIGN_SECRET_STATE__PATH", &format!("{}/{name}", project.cloud()))
    };
    point_at("right").module("app", code);
    with(kept, 1).apply().exits(0);
    point_at("wrong").apply().exits(1).says("backend is empty");
    project.declare("").apply().exits(1).says("backend is empty");

    let other = project
        .read("../cloud/right")
        .replace("\"lineage\":\"", "\"lineage\":\"x")
        .replace("\"id\":\"", "\"id\":\"x")
        .replace("xnone", "none");
    project.write("../cloud/wrong", other);
    with(kept, 1).apply().exits(1).says("backend is another one");
    with("backend: override", 1).apply().exits(1).says("backend is another one");
    with("approval: auto", 1).apply().exits(1).says("`backend: override` to move the state in");

    point_at("right");
    with("backend: override", 2).apply().exits(0).says("1 updated");
    with(kept, 2).apply().exits(1).says("backend lacks its latest changes");

    project
        .module("plain", "resource \"terraform_data\" \"it\" {}")
        .write("plain.yaml", workspace("plain", ""));
    bare_tofu(&project, "plain", &["apply", "-auto-approve"]).exits(0);
    with("backend: override", 2);
    assert_eq!(project.planned("plain")["alarms"], json!(["own_backend"]));
}

#[test]
fn imported_state_of_a_named_workspace_is_not_replaced_and_is_saved_when_an_apply_fails() {
    let project = Project::new();
    project.module(
        "app",
        "resource \"terraform_data\" \"it\" { triggers_replace = terraform.workspace }\n",
    );
    bare_tofu(&project, "app", &["workspace", "new", "prod"]).exits(0);
    bare_tofu(&project, "app", &["apply", "-auto-approve"]).exits(0);
    project.declare(workspace("app", "")).run(&["state", "init"]).exits(0);
    project
        .run(&[
            "state",
            "import",
            "app/terraform.tfstate.d/prod/terraform.tfstate",
            "--from",
            "tofu",
        ])
        .exits(0);
    project.run(&["plan"]).says("replace terraform_data.it").says("`workspaceName` sets another");
    project
        .declare(workspace("app", "workspaceName: prod"))
        .run(&["plan"])
        .says("no resource changes");

    let failing = "resource \"terraform_data\" \"made\" {}\nresource \"terraform_data\" \"fails\" {\n  input = terraform_data.made.id\n  provisioner \"local-exec\" { command = \"false\" }\n}\n";
    project.write("app/more.tf", failing).apply().exits(1);
    project
        .run(&["plan"])
        .says("replace terraform_data.fails (tainted")
        .lacks("terraform_data.made");
}

#[test]
fn two_environments_never_share_a_kept_state() {
    let project = Project::new();
    let backend = format!(
        "terraform {{\n  backend \"local\" {{ workspace_dir = \"{}\" }}\n}}\n",
        project.cloud()
    );
    project.write("countersign.yaml", "environments: {dev: {}, prod: {}}").module("app", backend + "variable \"stage\" {}\nresource \"terraform_data\" \"it\" { triggers_replace = var.stage }");
    project.declare(workspace(
        "app",
        "backend: keep, workspaceName: dev, vars: {stage: '<var:environment>'}",
    ));
    project.run(&["apply", "--env", "dev"]).exits(0);
    project
        .run(&["apply", "--env", "prod"])
        .exits(1)
        .says("is that of the Workspace `app` in `default-dev`");
    project.change("workspaceName: dev", "workspaceName: '<var:environment>'");
    project.run(&["apply", "--env", "prod"]).exits(1).says("tofu workspace new");
    std::fs::create_dir(format!("{}/prod", project.cloud())).unwrap();
    project.run(&["apply", "--env", "prod"]).exits(0).says("1 created");
}

#[test]
fn two_workspaces_never_share_a_kept_state_unless_it_was_split() {
    let project = Project::new();
    let module = |state: &str, resource: &str| {
        format!(
            "terraform {{\n  backend \"local\" {{ path = \"{}/{state}\" }}\n}}\nvariable \"after\" {{ default = 1 }}\nresource \"terraform_data\" \"{resource}\" {{}}\noutput \"id\" {{ value = terraform_data.{resource}.id }}\n",
            project.cloud()
        )
    };
    let child =
        "backend: keep, varsFrom: [{workspaceOutputRef: {name: a, output: id}, varName: after}]";
    project.module("a", module("one", "a")).module("b", module("one", "b"));
    project.declare(workspace("a", "backend: keep") + &workspace("b", child));
    project.apply().exits(1).says("created a").says("`b` is that of the Workspace `a`");

    let empty = format!(
        "terraform {{\n  backend \"local\" {{ path = \"{}/own\" }}\n}}\nvariable \"after\" {{}}\n",
        project.cloud()
    );
    project.module("b", empty).apply().exits(0);
    project.module("b", module("one", "b"));
    project.edit("../cloud/one", "\"id\":\"", "\"id\":\"replaced-");
    project.apply().exits(1).says("`b` is that of the Workspace `a`");

    let split = project.read("../cloud/one").replace("\"name\":\"a\"", "\"name\":\"b\"");
    project.write("../cloud/two", split).module("b", module("two", "b"));
    project.apply().exits(0).lacks("Creating");
    project.declare(
        workspace_of("c", "source: ./a", "backend: keep, renamedFrom: a")
            + &workspace("b", &child.replace("name: a", "name: c")),
    );
    project.apply().exits(0).says("renamed").lacks("Creating");
}

#[test]
fn a_state_that_the_backend_refuses_is_kept_until_it_is_pushed() {
    let (state, refuses) = (Arc::new(Mutex::new(Vec::new())), Arc::new(AtomicBool::new(false)));
    let is_refusing = refuses.clone();
    let backend = Server::start(move |request| match request.method.as_str() {
        "GET" => Response::bytes(200, state.lock().unwrap().clone()),
        _ if is_refusing.load(Ordering::SeqCst) => Response::bytes(403, ""),
        _ => {
            state.lock().unwrap().clone_from(&request.body);
            Response::bytes(200, "")
        }
    });
    let project = Project::new();
    let code = format!(
        "terraform {{\n  backend \"http\" {{ address = \"{}\" }}\n}}\nresource \"terraform_data\" \"a\" {{}}\n",
        backend.url
    );
    project.module("app", code).declare(workspace("app", "backend: keep")).apply().exits(0);
    refuses.store(true, Ordering::SeqCst);
    project.write("app/b.tf", "resource \"terraform_data\" \"b\" {}").apply().exits(1);
    refuses.store(false, Ordering::SeqCst);

    project.apply().exits(1).says("backend lacks terraform_data.b");
    project
        .declare("")
        .run(&["plan", "--allow-empty"])
        .exits(1)
        .says("backend lacks terraform_data.b");
    project.write("../own.tfstate", project.run(&["state", "show", "app", "--tofu"]).stdout);
    bare_tofu(&project, "app", &["init"]).exits(0);
    bare_tofu(&project, "app", &["state", "push", "../../own.tfstate"]).exits(0);
    project.run(&["plan", "--allow-empty"]).exits(0).says("forget terraform_data.b");
}

#[test]
fn an_encrypted_state_stays_out_of_countersigns_and_its_key_program_gets_no_login() {
    let project = Project::new();
    let code = r#"
terraform {
  backend "local" { path = "CLOUD/state" }
  encryption {
    key_provider "external" "own" { command = ["sh", "key.sh"] }
    method "aes_gcm" "own" { keys = key_provider.external.own }
    state { method = method.aes_gcm.own }
  }
}
resource "terraform_data" "it" {
  input = upper("attribute-canary")
  provisioner "local-exec" { command = "test -e CLOUD/ready" }
}
"#;
    let key = r#"env >> CLOUD/env
echo '{"magic":"OpenTofu-External-Key-Provider","version":1}'
key='"AAAAAAAAAAAAAAAAAAAAAA=="'
case $(cat) in null*) ;; *) old=",\"decryption_key\":$key" ;; esac
echo "{\"keys\":{\"encryption_key\":$key$old},\"meta\":{\"external_data\":{}}}"
"#;
    project
        .module("app", code.replace("CLOUD", &project.cloud()))
        .write("app/key.sh", key.replace("CLOUD", &project.cloud()))
        .write("../cloud/env", "")
        .set("GIT_CONFIG_COUNT", "1")
        .set("GIT_CONFIG_KEY_0", "http.extraHeader")
        .set("GIT_CONFIG_VALUE_0", "login-canary");
    project.write("../key", project.new_key()).run(&["state", "init"]).exits(0);
    project.declare(workspace("app", "")).apply().exits(1).says("has an `encryption` block");
    project.declare(workspace("app", "backend: keep, approval: manual")).approve().exits(1);

    let open = "find .countersign -name sealed.age -exec age --decrypt --identity ../key {} ';' | gzip -cdf";
    let stored = Run::of(tool("sh").current_dir(&project.dir).args(["-c", open])).exits(0);
    stored.says("terraform_data.it").lacks("ATTRIBUTE-CANARY");
    project.write("../cloud/ready", "").apply().exits(0);
    assert!(project.in_cloud("state").unwrap().contains("encrypted_data"));
    assert_hidden(&["login-canary"], &project.in_cloud("env").unwrap());
}

#[test]
fn a_workspace_that_loses_the_race_for_an_empty_state_does_not_take_it_over() {
    let project = Project::new();
    let code = format!(
        "terraform {{\n  backend \"local\" {{ path = \"{}/state\" }}\n}}\nvariable \"v\" {{}}\nresource \"terraform_data\" \"it\" {{ triggers_replace = var.v }}\n",
        project.cloud()
    );
    let of = |name: &str| {
        workspace_of(name, "source: ./app", &format!("backend: keep, vars: {{v: {name}}}"))
    };
    project.module("app", code).declare(of("a") + &of("b"));
    project.apply().exits(1).says("1 applied, 1 failed");
    let state = project.in_cloud("state");
    project.apply().exits(1).says("is that of the Workspace");
    assert_eq!(project.in_cloud("state"), state);
}
