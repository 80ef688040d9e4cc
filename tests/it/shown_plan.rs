//! The plan that is shown is the plan that runs: ids release what was printed with them, and a
//! report names only changes that the plan has.

use crate::support::server::Response;
use crate::support::tofu::{NETWORK, workspace};
use crate::support::*;

const CHILD: &str = "approval: manual, varsFrom: [{workspaceOutputRef: {name: net, output: subnet_id}, varName: content}]";

/// A new Workspace `net`, and a manual child that reads an output of it.
fn with_provisional_child(net: &str) -> Project {
    let project = Project::new();
    project
        .module("net", NETWORK)
        .module("app", project.file_module("app"))
        .declare(workspace("net", net) + &workspace("app", CHILD));
    project
}

/// Under `approval.vault: manual`: `manifests` are applied, policy `a` is edited by hand, and its repair is held.
fn with_held_repair(vault: &Vault, manifests: &str) -> Project {
    let project = Project::on(vault);
    project
        .write("countersign.yaml", "approval: {vault: manual}")
        .declare(policy("a", "read") + manifests)
        .approve()
        .exits(0);
    vault.post("sys/policies/acl/a", json!({"policy": "# by hand"}));
    project.run(&["refresh", "--all", "--repair"]).exits(3);
    project
}

fn is_repaired(vault: &Vault) -> bool {
    vault.text("sys/policies/acl/a", "/policy") != "# by hand"
}

/// A manual Workspace whose file was deleted, with the repair held. There is no Vault.
fn with_held_workspace_repair() -> Project {
    let project = Project::new();
    project
        .module("app", project.file_module("app"))
        .declare(workspace("app", "approval: manual"))
        .approve()
        .exits(0);
    std::fs::remove_dir_all(project.cloud()).unwrap();
    project.run(&["refresh", "--all", "--repair"]).exits(3);
    project
}

/// Runs `check` while another apply has the Vault unit locked.
fn while_locked(vault: &Vault, project: &Project, check: impl FnOnce()) {
    let (arrived, has_arrived) = std::sync::mpsc::channel();
    let (release, is_released) = std::sync::mpsc::channel::<()>();
    let is_released = std::sync::Mutex::new(is_released);
    vault.proxy.intercept(move |request, pass| -> Response {
        if request.method == "POST" && request.path().ends_with("/slow") {
            arrived.send(()).unwrap();
            let _ = is_released.lock().unwrap().recv();
        }
        pass()
    });
    let mut command = project.write("slow.yaml", policy("slow", "read")).command(&["apply"]);
    let other = std::thread::spawn(move || Run::of(&mut command));
    has_arrived.recv().unwrap();
    check();
    drop(release);
    other.join().unwrap().exits(0);
}

fn results(report: &Value) -> Vec<String> {
    let line = |line: &Value| {
        ["outcome", "action", "name"].map(|field| line[field].as_str().unwrap()).join(" ")
    };
    report["results"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn a_wrong_id_is_an_error_when_only_a_provisional_change_is_gated() {
    let project = with_provisional_child("vars: {cidr: a}");
    project
        .run(&["apply", "--approve", "deadbeef"])
        .exits(1)
        .says("PlanChangedSinceApproval")
        .says("nothing was applied")
        .says("can be approved yet");
    assert!(project.log().iter().all(|write| write["operation"] == "init"));
    project.apply().exits(3).says("created net");
}

#[test]
fn a_wrong_id_is_an_error_when_only_a_follow_up_is_gated() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let ca = "---\npath: pki/root/generate/internal\ndependencies: [source]\ndata: {common_name: <source:name>}\n";
    project
        .declare(
            mount("pki", "pki")
                + "---\nname: source\npath: sys/policies/acl/a\ndata: {policy: '# one'}\n"
                + ca,
        )
        .apply()
        .exits(0);
    let writes = project.log().len();
    assert_eq!(
        project.change("# one", "# two").changes(),
        ["replace pki/root/generate/internal", "update source"]
    );
    project
        .run(&["apply", "--approve", "deadbeef"])
        .exits(1)
        .says("nothing was applied")
        .says("check the id");
    assert_eq!(
        (project.log().len(), vault.text("sys/policies/acl/a", "/policy")),
        (writes, "# one".into())
    );
}

#[test]
fn a_wrong_id_leaves_a_stored_grant_in_place() {
    let project = Project::new();
    project.module("app", project.file_module("app")).declare(workspace("app", "approval: manual"));
    // A file in the place of the cloud's folder makes the approved apply fail.
    std::fs::write(project.cloud(), "").unwrap();
    project.approve().exits(1);
    std::fs::remove_file(project.cloud()).unwrap();

    project.run(&["apply", "--approve", "deadbeef"]).exits(1).says("without --approve");
    assert_eq!(project.in_cloud("app"), None);
    project.apply().exits(0).says("updated app");
}

#[test]
fn a_wrong_id_holds_a_new_change_and_leaves_the_grant_of_another() {
    let project = Project::new();
    let manual = |name| workspace(name, "approval: manual");
    project.module("app", project.file_module("app")).declare(manual("app"));
    std::fs::write(project.cloud(), "").unwrap();
    project.approve().exits(1);
    std::fs::remove_file(project.cloud()).unwrap();

    project.module("web", project.file_module("web")).write("web.yaml", manual("web"));
    let report = project.run(&["apply", "--approve", "deadbeef", "--format", "json"]).exits(3);
    assert_eq!(results(&report.json()), ["skipped update app", "held create web"]);
    project.apply().exits(3).says("updated app");
}

#[test]
fn the_plan_lists_what_follows_from_a_held_workspace_repair() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let output = "output \"id\" { value = local_file.it.id }\n";
    let reader = "---\npath: kv/reader\ndependencies: [app, sys/mounts/kv]\ndata: {id: <app:id>}\n";
    project
        .module("app", project.file_module("app") + output)
        .declare(workspace("app", "approval: manual") + &mount("kv", "kv") + reader)
        .approve()
        .exits(0);
    std::fs::remove_dir_all(project.cloud()).unwrap();
    project.run(&["refresh", "--all", "--repair"]).exits(3);

    assert_eq!(project.changes(), ["update kv/reader", "update app"]);
    project.approve().exits(0);
    assert_eq!(project.in_cloud("app").as_deref(), Some("made"));
}

#[test]
fn what_follows_from_a_held_vault_repair_stays_out_of_the_printed_id() {
    let vault = Vault::start();
    let reader = "---\npath: kv/reader\ndependencies: [sys/policies/acl/a, sys/mounts/kv]\ndata: {of: <sys/policies/acl/a:name>}\n";
    let project = with_held_repair(&vault, &(policy("b", "list") + &mount("kv", "kv") + reader));
    assert_eq!(project.change("list", "update").changes(), ["update sys/policies/acl/b"]);

    project.approve().exits(3).says("updated sys/policies/acl/b");
    assert!(!is_repaired(&vault));
}

#[test]
fn the_printed_id_releases_an_edit_and_not_the_held_repair_beside_it() {
    let vault = Vault::start();
    let project = with_held_repair(&vault, &policy("b", "list"));
    assert_eq!(project.change("list", "update").changes(), ["update sys/policies/acl/b"]);
    let id = project.plan_id();

    let report = project.run(&["apply", "--approve", &id, "--format", "json"]).exits(3).json();
    assert!(vault.text("sys/policies/acl/b", "/policy").contains("update") && !is_repaired(&vault));
    assert_eq!((&report["plan_id"], &project.log()[0]["plan_id"]), (&json!(id), &json!(id)));

    assert_eq!(report["held"].as_array().unwrap().len(), 1);
    project.run(&["apply", "--approve", report["release_id"].as_str().unwrap()]).exits(0);
    assert!(is_repaired(&vault));
}

#[test]
fn the_printed_id_still_releases_only_the_edit_after_an_apply_has_held_both() {
    let vault = Vault::start();
    let project = with_held_repair(&vault, &policy("b", "list"));
    let id = project.change("list", "update").plan_id();
    let both = project.run(&["apply", "--format", "json"]).exits(3).json();
    assert_eq!(both["held"].as_array().unwrap().len(), 2);
    assert_ne!(both["release_id"], json!(id));

    project.run(&["apply", "--approve", &id]).exits(3).says("updated sys/policies/acl/b");
    assert!(!is_repaired(&vault));
}

#[test]
fn the_id_of_a_plan_without_changes_does_not_release_a_repair() {
    let vault = Vault::start();
    let project = with_held_repair(&vault, "");
    project.approve().exits(3).lacks("PlanChangedSinceApproval");
    assert!(!is_repaired(&vault));
}

#[test]
fn a_target_is_applied_without_asking_vault_about_another_units_repair() {
    let vault = Vault::start();
    let project = with_held_repair(&vault, "");
    project
        .module("app", project.file_module("app"))
        .write("app.yaml", workspace("app", "approval: manual"))
        .set("VAULT_ADDR", "");
    let plan = project.run(&["plan", "--target", "app", "--format", "json"]).exits(0).json();
    project
        .run(&["apply", "--target", "app", "--approve", plan["id"].as_str().unwrap()])
        .exits(0)
        .says("created app");
    assert_eq!(project.condition("vault", "AwaitingApproval"), "True ApprovalRequired");
}

#[test]
fn a_workspace_with_a_held_repair_is_renamed() {
    let project = with_held_workspace_repair();
    project
        .declare(
            workspace("app", "approval: manual, renamedFrom: app")
                .replace("name: app", "name: web"),
        )
        .approve()
        .exits(0);
    assert_eq!(
        (project.status("app"), project.condition("web", "Ready")),
        (Value::Null, "True Succeeded".into())
    );
    assert_eq!(project.in_cloud("app").as_deref(), Some("made"));
}

#[test]
fn a_workspace_with_a_held_repair_is_removed() {
    let project = with_held_workspace_repair();
    project.remove("main.yaml").approve().exits(0).says("forgotten app");
    let status = project.run(&["status", "--format", "json"]).exits(0).json();
    assert_eq!((&status["units"], &status["held"]), (&json!([]), &json!([])));
}

#[test]
fn a_locked_run_reports_the_plans_own_changes() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let named = |path: &str| {
        format!("---\nname: moved\npath: sys/policies/acl/{path}\ndata: {{policy: '# a'}}\n")
    };
    project
        .declare(policy("z", "read") + &policy("edited", "list") + &named("old"))
        .apply()
        .exits(0);
    while_locked(&vault, &project, || {
        project.declare(policy("z", "read") + &policy("edited", "update") + &named("new"));
        let mut planned: Vec<String> =
            project.changes().iter().map(|change| format!("locked {change}")).collect();
        let mut reported = results(&project.run(&["apply", "--format", "json"]).exits(4).json());
        planned.sort();
        reported.sort();
        assert_eq!((reported, planned.len()), (planned, 3));
    });
}

#[test]
fn a_locked_unit_without_changes_is_named_and_no_change_is_made_up() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project.declare(policy("a", "read")).apply().exits(0);
    while_locked(&vault, &project, || {
        let report = project
            .run(&["apply", "--target", "sys/policies/acl/a", "--format", "json"])
            .exits(4)
            .json();
        assert_eq!((&report["results"], &report["result"]), (&json!([]), &json!("locked")));
        assert!(
            report["notices"][0]
                .as_str()
                .unwrap()
                .starts_with("StateLocked: `vault` is locked by operator")
        );
    });
}

#[test]
fn a_replacement_that_waits_for_a_held_change_is_one_line() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project
        .declare("name: moved\npath: sys/policies/acl/old\ndata: {policy: '# a'}\n")
        .apply()
        .exits(0);
    project
        .module("net", NETWORK)
        .write("net.yaml", workspace("net", "approval: manual, vars: {cidr: a}"))
        .change("acl/old", "acl/new\ndependencies: [net]");
    let report = project.run(&["apply", "--format", "json"]).exits(3).json();
    assert_eq!(results(&report), ["held create net", "held replace moved"]);
}

#[test]
fn a_provisional_plan_has_no_id_in_the_status() {
    let project = with_provisional_child("approval: manual, vars: {cidr: a}");
    project.apply().exits(3);
    let plan = &project.status("app")["lastPlan"];
    assert_eq!(
        (&plan["id"], &plan["hash"], plan["counts"].is_object()),
        (&Value::Null, &Value::Null, true)
    );
    assert_eq!(project.status("net")["lastPlan"]["id"], json!(project.plan_id()));
    project.run(&["status"]).exits(0).says("last plan   (provisional)").lacks("e3b0c442");
}

#[test]
fn every_command_that_prints_json_prints_its_errors_as_json() {
    let project = Project::new();
    project.write("countersign.yaml", "nmae: a\n");
    let (mut todo, mut tried) = (vec![Vec::<String>::new()], 0);
    while let Some(command) = todo.pop() {
        let words = || command.iter().map(String::as_str);
        let help = project.run(&words().chain(["--help"]).collect::<Vec<_>>()).exits(0).stdout;
        let below = help
            .lines()
            .skip_while(|line| *line != "Commands:")
            .skip(1)
            .take_while(|line| !line.is_empty());
        let names = below
            .filter(|line| !line.starts_with("   "))
            .filter_map(|line| line.split_whitespace().next());
        todo.extend(
            names
                .filter(|name| *name != "help")
                .map(|name| [&command[..], &[name.to_owned()]].concat()),
        );
        if help.contains("--format") {
            let usage = help.lines().find(|line| line.starts_with("Usage:")).unwrap();
            let argument = usage.contains('<').then_some(if usage.contains("--reason") {
                "--reason=why"
            } else {
                "app"
            });
            let run = project
                .run(&words().chain(argument).chain(["--format", "json"]).collect::<Vec<_>>())
                .exits(1);
            assert_eq!(
                run.json()["errors"][0]["message"],
                "unknown field `nmae` in the config",
                "{command:?}"
            );
            tried += 1;
        }
    }
    assert_eq!(tried, 16);
    assert!(project.run(&["graph", "--format", "matrix"]).exits(1).json()["errors"].is_array());
}
