//! State that each format version has stored opens whole. `scripts/make-fixture` wrote the fixtures
//! in `APPROVALS`; `scripts/check-upgrade` goes further, with the released binary itself.

use crate::support::*;

/// The same story in each format: a token, a held deletion, a held repair, a grant for the
/// Workspace `db`, whose apply failed, and its provisional child `app`.
const APPROVALS: [(u64, &str); 2] = [(1, "state-v1-approvals"), (2, "state-v2")];

fn open(fixture: &str) -> Project {
    let (project, fixtures) = (Project::new(), repo_root().join("tests/fixtures"));
    Run::of(tool("cp").arg("-R").arg(fixtures.join(fixture).join(".")).arg(&project.dir)).exits(0);
    std::fs::create_dir(project.dir.join(".countersign")).unwrap();
    std::fs::rename(project.dir.join("state"), project.dir.join(".countersign/state")).unwrap();
    project.set("COUNTERSIGN_STATE_KEY", &project.read(fixtures.join("state-v1/test-only.key")));
    project
}

/// A JSON file of the latest write, as it is stored.
fn stored(project: &Project, file: &str) -> Value {
    let serial = project.log()[0]["serial"].as_u64().unwrap();
    serde_json::from_str(&project.read(format!(".countersign/state/default/{serial:08}/{file}")))
        .unwrap()
}

fn record(project: &Project) -> Value {
    project.run(&["state", "show"]).exits(0).json()["record"].clone()
}

#[test]
fn there_is_a_fixture_for_the_format_that_is_written_today() {
    let project = Project::new();
    project.run(&["state", "init"]).exits(0);
    assert_eq!(stored(&project, "head.json")["format_version"], APPROVALS[APPROVALS.len() - 1].0);
}

#[test]
fn grants_and_held_changes_open_in_each_format() {
    for (version, fixture) in APPROVALS {
        let project = open(fixture);
        project.run(&["state", "verify"]).exits(0);
        let record = record(&project);
        let listed = |list: &str| -> Vec<Value> {
            record[list]
                .as_array()
                .unwrap()
                .iter()
                .map(|item| json!([item["name"], item["repair"]]))
                .collect()
        };
        assert_eq!(
            listed("held"),
            [json!(["sys/mounts/held", false]), json!(["sys/policies/acl/edited", true])],
            "{fixture}"
        );
        assert_eq!(listed("grants"), [json!(["db", false])], "{fixture}");
        assert_eq!(project.status("app")["lastPlan"]["id"], Value::Null, "{fixture}");

        let plan = project.plan();
        assert_eq!(
            project.changes(),
            ["delete sys/mounts/held", "create app", "update db"],
            "{fixture}"
        );
        assert_eq!(
            plan["changes"][0]["fingerprint"], record["held"][0]["fingerprint"],
            "{fixture}"
        );
        let sealed = project.run(&["state", "show", "vault", "--sealed"]).exits(0).json();
        assert!(sealed["resources"]["token"]["auth"]["client_token"].is_string(), "{fixture}");
        assert_eq!(
            stored(&project, "head.json")["format_version"],
            version,
            "reading migrates nothing"
        );
    }
}

#[test]
fn a_stored_grant_is_used_in_each_format() {
    for (_, fixture) in APPROVALS {
        let project = open(fixture);
        project
            .write("../ready", "")
            .run(&["apply", "--target", "app"])
            .exits(0)
            .says("updated db")
            .says("created app");
        assert_eq!(record(&project)["grants"], json!([]), "{fixture}");
    }
}

#[test]
fn the_first_write_migrates_format_1_and_history_crosses_the_boundary() {
    let project = open("state-v1-approvals");
    let (before, old_log) = (record(&project), project.log());
    project.run(&["state", "forget", "token"]).exits(0);

    assert_eq!(stored(&project, "head.json")["format_version"], 2);
    let held = &stored(&project, "project.json")["held"];
    assert_eq!(
        [&held[0]["cause"], &held[1]["cause"], &held[1]["repair"]],
        [&json!("manifest"), &json!("drift"), &Value::Null]
    );
    assert_eq!(stored(&project, "workspaces/app/status.json")["last_plan"]["id"], Value::Null);
    assert_eq!(record(&project), before);
    assert_eq!(project.log()[1..], old_log);
    project
        .run(&["state", "verify"])
        .exits(0)
        .says(&format!("Verified {} writes", old_log.len() + 1));

    project.run(&["state", "restore", &old_log[0]["serial"].to_string()]).exits(0);
    project.run(&["state", "verify"]).exits(0);
    project.run(&["state", "show", "vault"]).exits(0).says("auth/token/create");
    assert_eq!(stored(&project, "head.json")["format_version"], 2);
}

#[test]
fn a_new_key_is_vouched_for_across_the_boundary() {
    let project = open("state-v1-approvals");
    let key = project.run(&["keygen"]).exits(0).stdout;
    project.set("COUNTERSIGN_NEW_STATE_KEY", &key).run(&["state", "rekey"]).exits(0);
    project.set("COUNTERSIGN_STATE_KEY", &key).run(&["state", "verify"]).exits(0);
}

#[test]
fn an_old_head_that_claims_another_format_fails_verification() {
    let project = open("state-v1-approvals");
    project.edit(
        ".countersign/state/default/00000001/head.json",
        "\"format_version\": 1",
        "\"format_version\": 2",
    );
    project.run(&["state", "verify"]).exits(1).says("the signature of serial 1 does not match");
}

/// `tests/fixtures/state-v1` is never regenerated: every later release has to open it.
#[test]
fn state_of_format_1_opens_whole() {
    let project = open("state-v1");
    project.set("COUNTERSIGN_SECRET_FIXTURE__KEY", "fixture-secret");

    project.run(&["state", "verify"]).exits(0);
    assert_eq!(
        project.forbid_tofu().changes(),
        ["delete sys/mounts/held"],
        "nothing else looks changed"
    );
    assert_eq!(project.run(&["plan", "--format", "json"]).json()["failures"], json!([]));
    assert_eq!(
        project.status("vault")["lastPlan"]["id"],
        project.plan_id(),
        "fingerprints are what they were"
    );
    assert_eq!(project.condition("vault", "AwaitingApproval"), "True ApprovalRequired");
    assert_eq!(project.output("app", "secret"), "fixture-secret");
    let sealed = project.run(&["state", "show", "vault", "--sealed"]).exits(0).json();
    assert!(sealed["resources"]["token"]["auth"]["client_token"].is_string());
    assert_eq!(
        project.run(&["state", "show", "app", "--tofu"]).exits(0).json()["resources"][0]["type"],
        "terraform_data"
    );

    // Destroying it takes the saved module, inputs and credentials.
    project
        .allow_tofu()
        .remove("app")
        .remove("app.yaml")
        .set("COUNTERSIGN_SECRET_FIXTURE__KEY", "");
    let id = project.run(&["plan", "--target", "app", "--format", "json"]).json()["id"]
        .as_str()
        .unwrap()
        .to_owned();
    project.run(&["apply", "--target", "app", "--approve", &id]).exits(0).says("deleted app");
}

/// Nor is `state-v1-recent`, whose last apply changed one of 102 policies and removed another.
#[test]
fn a_large_state_of_format_1_opens_with_its_recent_part() {
    let (project, fixtures) = (Project::new(), repo_root().join("tests/fixtures"));
    let state = project.dir.join(".countersign/state");
    std::fs::create_dir_all(&state).unwrap();
    Run::of(tool("cp").arg("-R").arg(fixtures.join("state-v1-recent/.")).arg(state)).exits(0);
    project.set("COUNTERSIGN_STATE_KEY", &project.read(fixtures.join("state-v1/test-only.key")));
    project.run(&["state", "verify"]).exits(0);
    let sealed = project.run(&["state", "show", "vault", "--sealed"]).exits(0).json();
    let text =
        |n: u32| &sealed["resources"][format!("sys/policies/acl/f{n}")]["read_back"]["policy"];
    assert_eq!([text(1), text(101), text(102)], [&json!("# new"), &json!("# old"), &Value::Null]);
}
