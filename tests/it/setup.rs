//! `doctor`, `schema` and `completions`.

use crate::support::forge::world::READ_ONLY_TOKEN;
use crate::support::forge::{Flavor, Team};
use crate::support::tofu::{NETWORK, provider, workspace};
use crate::support::*;

#[test]
fn doctor_names_each_fault_with_its_fix_and_writes_nothing() {
    let team = Team::without_state(Flavor::GitHub, "state: {store: git}");
    let manifests = policy("p", "read")
        + &workspace("network", "varsFrom: [{secretRef: {name: net, key: cidr}}]");
    team.push_to_main(|files| _ = files.module("network", NETWORK).declare(&manifests));
    let doctor = |job: &Project| job.run(&["doctor"]);
    doctor(&team.laptop)
        .exits(1)
        .says("failed: state")
        .says("countersign state init")
        .says("set COUNTERSIGN_SECRET_NET__CIDR");
    team.laptop.set("COUNTERSIGN_SECRET_NET__CIDR", "10.0.0.0/8").run(&["state", "init"]).exits(0);
    doctor(&team.push_job())
        .exits(0)
        .says("ok: tofu: OpenTofu v")
        .says("ok: forge: the token acts as github-actions[bot]")
        .lacks("warning");

    let narrow = team.vault.token_with("path \"a\" { capabilities = [\"read\"] }");
    let other_key = team.laptop.run(&["keygen"]).stdout;
    let faults = [
        ("COUNTERSIGN_STATE_KEY", other_key.as_str(), "failed: key: wrong key"),
        ("VAULT_ADDR", "", "set VAULT_ADDR"),
        ("VAULT_TOKEN", "expired", "invalid or expired"),
        ("VAULT_TOKEN", &narrow, "on `sys/policies/acl/p`"),
        ("GITHUB_TOKEN", "wrong", "failed: forge"),
        ("GITHUB_TOKEN", READ_ONLY_TOKEN, "lacks `pull-requests: write`"),
    ];
    for (name, value, words) in faults {
        doctor(team.push_job().set(name, value)).exits(1).says(words).says("ok: manifests");
    }
    doctor(
        team.push_job().write("countersign.yaml", "state: {store: git}\ntofu: {binary: missing}"),
    )
    .exits(1)
    .says("failed: tofu: `missing` is not installed");
    doctor(team.push_job().write("countersign.yaml", "stat: {}"))
        .exits(1)
        .says("did you mean `state`");

    // A newcomer's clone can plan Vault changes, and is told what else it would need.
    let newcomer = Project::cloned(&team.url, "main");
    let checks = newcomer.run(&["doctor", "--format", "json"]).exits(0).json()["checks"].clone();
    assert_eq!(
        checks
            .as_array()
            .unwrap()
            .iter()
            .filter(|check| check["result"] == "warning")
            .map(|check| &check["name"])
            .collect::<Vec<_>>(),
        ["key", "vault", "secrets"]
    );
    assert!(
        team.vault.writes().is_empty()
            && team.laptop.log().len() == 1
            && team.world().statuses.is_empty()
    );
}

#[test]
fn doctor_checks_the_rights_of_gitlabs_token() {
    let team = Team::new(Flavor::GitLab, "");
    team.push_job().run(&["doctor"]).exits(0);
    team.push_job()
        .set("GITLAB_TOKEN", READ_ONLY_TOKEN)
        .run(&["doctor"])
        .exits(1)
        .says("lacks the scope `api`");
}

#[test]
fn doctor_checks_the_rights_of_giteas_token() {
    let team = Team::new(Flavor::Gitea, "");
    team.push_job().run(&["doctor"]).exits(0);
    team.push_job()
        .set("GITEA_TOKEN", "wrong")
        .run(&["doctor"])
        .exits(1)
        .says("failed: forge")
        .says("write:repository");
}

/// For each mapping in the schema: a document that has an unknown field there, and the known ones.
fn probes(schema: &Value) -> Vec<(Value, Vec<String>)> {
    if let Some(items) = schema.get("items") {
        return probes(items).into_iter().map(|(probe, known)| (json!([probe]), known)).collect();
    }
    let Some(fields) = schema.pointer("/anyOf/1").unwrap_or(schema)["properties"].as_object()
    else {
        return Vec::new();
    };
    let inner = fields.iter().flat_map(|(name, field)| {
        probes(field).into_iter().map(move |(probe, known)| (json!({name: probe}), known))
    });
    inner.chain([(json!({"zzzzzzzzzz": 1}), fields.keys().cloned().collect())]).collect()
}

#[test]
fn the_schemas_are_committed_and_know_the_fields_that_the_loader_knows() {
    let project = Project::new();
    let schema = |name: &str| {
        let printed = project.run(&["schema", name]).exits(0);
        let committed =
            std::fs::read_to_string(repo_root().join(format!("schema/{name}.json"))).unwrap();
        assert!(
            printed.stdout == committed,
            "run `countersign schema {name} > schema/{name}.json`"
        );
        printed.json()
    };
    let manifests = schema("manifests");
    let envelope = |kind: &str| json!({"apiVersion": "tofu.stackngo.io/v1alpha1", "kind": kind, "metadata": {"name": "a"}, "spec": {}});
    let own = |kind: &str| json!({"apiVersion": "countersign/v1", "kind": kind, "metadata": {"name": "a"}, "spec": {}});
    let documents = [
        ("countersign.yaml", schema("config"), json!({})),
        ("main.yaml", manifests["then"].clone(), envelope("Workspace")),
        ("main.yaml", manifests["else"]["then"].clone(), envelope("Provider")),
        ("main.yaml", manifests["else"]["else"]["then"].clone(), own("Component")),
        ("main.yaml", manifests["else"]["else"]["else"]["then"].clone(), own("Use")),
        ("main.yaml", manifests["else"]["else"]["else"]["else"].clone(), json!({"path": "a"})),
    ];
    for (file, schema, base) in documents {
        for (probe, mut known) in probes(&schema) {
            let mut document = base.clone();
            document.as_object_mut().unwrap().extend(probe.as_object().unwrap().clone());
            // Only a registry's module has a login.
            if document.pointer("/spec/module/pullSecretRef").is_some() {
                document["spec"]["module"]["source"] = json!("oci://host/a");
            }
            let errors = project
                .write(file, document.to_string())
                .run(&["validate", "--format", "json"])
                .exits(1)
                .json();
            let error = errors["errors"]
                .as_array()
                .unwrap()
                .iter()
                .find(|error| error["message"].as_str().unwrap().contains("zzzz"))
                .unwrap_or_else(|| panic!("{document}: {errors}"));
            let mut listed: Vec<&str> = error["next_step"]
                .as_str()
                .unwrap()
                .split_once("its fields are ")
                .unwrap()
                .1
                .split(", ")
                .collect();
            listed.sort_unstable();
            known.sort_unstable();
            assert_eq!(listed, known, "{document}");
            project.remove(file);
        }
    }
    let check = |text: String| {
        Run::of(
            tool("check-jsonschema")
                .arg("--schemafile")
                .arg(repo_root().join("schema/manifests.json"))
                .arg(project.write("one.yaml", text).dir.join("one.yaml")),
        )
    };
    check(provider("p", "type: a, envFrom: [{envName: A, secretRef: {name: a, key: b}}]")).exits(0);
    check(workspace("w", "aproval: manual")).exits(1).says("aproval");
}

#[test]
fn bash_completes_commands_and_flags() {
    let project = Project::new();
    let script = project.run(&["completions", "bash"]).exits(0).stdout
        + "COMP_WORDS=(countersign plan --l); COMP_CWORD=2; _countersign countersign --l plan; echo \"${COMPREPLY[@]}\"";
    assert_eq!(
        Run::of(tool("bash").arg(project.write("try.sh", script).dir.join("try.sh")))
            .exits(0)
            .stdout,
        "--live\n"
    );
    for shell in ["zsh", "fish", "powershell"] {
        project.run(&["completions", shell]).exits(0).says("refresh");
    }
}
