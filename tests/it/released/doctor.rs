//! `doctor`.

use super::recorder::Recorder;
use super::sample::*;
use crate::support::*;

#[test]
fn checks_that_pass_and_checks_that_fail_are_shown() {
    let (recorder, vault) = (Recorder::new("doctor"), Vault::start());
    let project = project_on(&vault);
    let record = |name: &str| {
        for format in ["json", "text"] {
            let run = project.run(&["doctor", "--format", format]);
            recorder.command(&format!("{name}_{format}"), &run);
        }
    };
    project.declare(BILLING).apply().exits(0);
    let secret = "varsFrom: [{secretRef: {name: app, key: size}}]";
    project.write("app.yaml", server(&project, "app", secret));
    project.set("COUNTERSIGN_SECRET_APP__SIZE", "large");
    record("healthy");

    project.set("COUNTERSIGN_SECRET_APP__SIZE", "").set("VAULT_TOKEN", "not-a-token");
    record("failing");
}
