//! The report of an apply, as JSON and as text, and `output`.

use super::recorder::Recorder;
use super::sample::*;
use crate::support::*;

/// An apply cannot be repeated, so each format goes through the story on a Vault of its own.
fn record_each_result(format: &str) {
    let (recorder, vault) = (Recorder::new("apply"), Vault::start());
    let project = project_on(&vault);
    let record = |name: &str, flags: &[&str]| {
        let run = project.run(&[&["apply", "--format", format], flags].concat());
        recorder.command(&format!("{name}_{format}"), &run);
    };
    project.declare(BILLING.to_owned() + &mount("legacy", "kv"));
    record("applied", &[]);
    record("unchanged", &[]);

    project.declare(BILLING.replace("1h", "2h"));
    record("held", &[]);
    record("wrong_id", &["--approve", &"0".repeat(32)]);
    record("released", &["--approve", &project.plan_id(), "--reason", "It is unused"]);

    refuse_writes(&vault, "acl/billing");
    widen_billing(project.declare(BILLING));
    record("failed", &[]);
}

#[test]
fn each_result_is_reported_as_json() {
    record_each_result("json");
}

#[test]
fn each_result_is_reported_as_text() {
    record_each_result("text");
}

#[test]
fn a_workspace_is_applied_and_gives_its_outputs() {
    let (recorder, project) = (Recorder::new("apply"), Project::new());
    use_fixed_key(&project);
    project.declare(server(&project, "network", ""));
    recorder.command("workspace_json", &project.run(&["apply", "--format", "json"]));
    for format in ["json", "text", "env"] {
        let run = project.run(&["output", "network", "--format", format]);
        recorder.command(&format!("output_{format}"), &run);
    }
    let run = project.run(&["output", "network", "--format", "json", "--show-sensitive"]);
    recorder.command("output_sensitive_json", &run);
}
