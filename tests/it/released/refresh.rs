//! `refresh`, and `status` with what a refresh and an apply leave waiting.

use super::recorder::Recorder;
use super::sample::*;
use crate::support::tofu::workspace;
use crate::support::*;

/// A check that repeats the last one within the same second writes no state, so serials vary.
fn recorder() -> Recorder {
    Recorder::new("refresh").scrubbing("serial", r#"serial"?:? (\d+)"#)
}

fn record(recorder: &Recorder, name: &str, project: &Project, args: &[&str]) {
    for format in ["json", "text"] {
        let run = project.run(&[args, &["--format", format]].concat());
        recorder.command(&format!("{name}_{format}"), &run);
    }
}

#[test]
fn vault_drift_is_reported_and_repaired() {
    let (recorder, vault) = (recorder(), Vault::start());
    let project = project_on(&vault);
    let token = "---\nname: token\npath: auth/token/create\ndata: {ttl: 1h}\n";
    project.write("countersign.yaml", "vault: {concurrency: 1, refresh: {interval: 1h}}");
    project.declare(format!("{BILLING}{token}")).apply().exits(0);
    record(&recorder, "not_due", &project, &["refresh"]);

    vault.post("sys/policies/acl/theirs", json!({"policy": "# by hand"}));
    record(&recorder, "unmanaged", &project, &["refresh", "--all", "--unmanaged"]);

    vault.post("auth/token/roles/ci", json!({"token_period": "9h", "orphan": true}));
    vault.call("DELETE", "sys/policies/acl/billing", Value::Null);
    record(&recorder, "drift", &project, &["refresh", "--all", "--detailed-exitcode"]);
    record(&recorder, "status_drift", &project, &["status"]);
    let run = project.run(&["refresh", "--all", "--repair", "--format", "json"]);
    recorder.command("repair_json", &run);
}

#[test]
fn a_gated_repair_is_held() {
    let (recorder, vault) = (recorder(), Vault::start());
    let project = project_on(&vault);
    project.write("countersign.yaml", format!("{SERIAL}approval: {{vault: manual}}"));
    project.declare(BILLING).approve().exits(0);
    vault.post("auth/token/roles/ci", json!({"token_period": "9h"}));
    record(&recorder, "held_repair", &project, &["refresh", "--all", "--repair"]);
    record(&recorder, "status_held_repair", &project, &["status"]);
}

#[test]
fn a_held_change_shows_in_the_status() {
    let (recorder, vault) = (recorder(), Vault::start());
    let project = project_on(&vault);
    let applied = BILLING.to_owned() + &server(&project, "network", "");
    project.declare(applied.clone() + &mount("legacy", "kv")).apply().exits(0);
    project.declare(applied).apply().exits(3);
    record(&recorder, "status_held_change", &project, &["status"]);
}

#[test]
fn workspace_drift_is_reported() {
    let (recorder, project) = (recorder(), Project::new());
    use_fixed_key(&project);
    // A module runs in a copy that is deleted, so this file is missing at every later check.
    let module =
        "resource \"local_file\" \"it\" {\n  filename = \"note\"\n  content = \"made\"\n}\n";
    project.module("app", module).declare(workspace("app", "")).apply().exits(0);
    record(&recorder, "workspace_drift", &project, &["refresh", "--all"]);
}
