//! `plan`, as JSON and as text, for each kind of change.

use super::recorder::Recorder;
use super::sample::*;
use crate::support::*;

fn record(recorder: &Recorder, name: &str, project: &Project, flags: &[&str]) {
    for format in ["json", "text"] {
        let run = project.run(&[&["plan", "--format", format], flags].concat());
        recorder.command(&format!("{name}_{format}"), &run);
    }
}

const MORE: &str = "---
name: notes
path: sys/mounts/notes
data: {type: kv, description: Notes}
---
path: sys/mounts/ssh
data: {type: ssh}
---
path: ssh/config/ca
data: {generate_signing_key: true, key_type: ed25519}
---
name: token
path: auth/token/create
data: {ttl: 1h}
---
path: notes/token
dependencies: [token]
data: {value: <token:client_token>}
";

#[test]
fn each_kind_of_vault_change_is_shown() {
    let (recorder, vault) = (Recorder::new("plan"), Vault::start());
    let project = project_on(&vault);
    record(&recorder, "create", project.declare(BILLING), &["--detailed-exitcode"]);

    let applied = format!("{BILLING}{MORE}{}", mount("legacy", "kv"));
    project.declare(&applied).apply().exits(0);
    record(&recorder, "unchanged", &project, &["--detailed-exitcode"]);
    let edits = [
        ("update", "token_period: 1h", "token_period: 2h, orphan: true"),
        ("gated_delete", &mount("legacy", "kv"), ""),
        ("replace", "key_type: ed25519", "key_type: ec"),
        ("rename", "name: notes", "name: notebook"),
        (
            "move",
            "sys/policies/acl/billing\ndata",
            "sys/policies/acl/invoices\nname: sys/policies/acl/billing\ndata",
        ),
        ("follow_up", "data: {ttl: 1h}", "revision: 1\ndata: {ttl: 1h}"),
    ];
    for (name, from, to) in edits {
        record(&recorder, name, project.declare(&applied).change(from, to), &[]);
    }
    record(&recorder, "access", widen_billing(project.declare(&applied)), &[]);

    project.declare(&applied).write("countersign.yaml", "approval: {vault: auto, removal: auto}");
    record(&recorder, "settings", &project, &[]);
}

#[test]
fn live_findings_are_shown() {
    let (recorder, vault) = (Recorder::new("plan"), Vault::start());
    let project = project_on(&vault);
    project.declare(BILLING).apply().exits(0);
    vault.post("auth/token/roles/ci", json!({"token_period": "9h"}));
    vault.post("sys/policies/acl/theirs", json!({"policy": "# by hand"}));
    let mistakes = "---\npath: auth/token/roles/typo\ndata: {alowed_policies: [a], orphan: maybe}\n---\npath: auth/token/rolls/x\ndata: {}\n";
    project.declare(BILLING.replace("1h", "2h") + &policy("theirs", "read") + mistakes);
    record(&recorder, "live", &project, &["--live"]);
}

#[test]
fn each_kind_of_workspace_change_is_shown() {
    let (recorder, project) = (Recorder::new("plan"), Project::new());
    use_fixed_key(&project);
    project.write("countersign.yaml", SERIAL);
    let network = server(&project, "network", "approval: manual, vars: {size: small}");
    project.declare(network.clone() + &server(&project, "app", AFTER_NETWORK));
    record(&recorder, "workspace_provisional", &project, &[]);

    project.declare(&network).approve().exits(0);
    // These two fingerprints cover the resource's id, which OpenTofu draws at random.
    let random = Recorder::new("plan").scrubbing("id", r"\b([0-9a-f]{32})\b");
    record(&random, "workspace_replace", project.change("small", "large"), &[]);
    record(&random, "workspace_removal", project.declare(""), &["--allow-empty"]);
    let renamed = network
        .replace("name: network", "name: net")
        .replace("vars:", "renamedFrom: network, vars:");
    record(&recorder, "workspace_rename", project.declare(renamed), &[]);

    project.declare(&network).change("small", "large");
    project.wrap_tofu("echo 'Error: the test refuses this' >&2; exit 1");
    record(&recorder, "workspace_failure", &project, &[]);
    record(&recorder, "workspace_without_key", project.set("COUNTERSIGN_STATE_KEY", ""), &[]);
}
