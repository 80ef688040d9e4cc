//! Workspaces with the real `tofu`: inputs, outputs, order, failures and what stays hidden.

use crate::support::tofu::{NETWORK, workspace};
use crate::support::*;

const SUBNET: &str = "varsFrom: [{workspaceOutputRef: {name: network, output: subnet_id}, varName: content, default: mock}]";

fn network_and_app(project: &Project) -> &Project {
    project
        .module("network", NETWORK)
        .module("app", project.file_module("app"))
        .declare(workspace("network", "vars: {cidr: one}") + &workspace("app", SUBNET))
}

#[test]
fn a_child_is_provisional_until_its_parent_has_run_and_reruns_when_what_it_reads_changes() {
    let project = Project::new();
    let plan = network_and_app(&project).plan();
    assert_eq!(
        (
            &plan["changes"][0]["provisional"],
            &plan["changes"][0]["fingerprint"],
            &plan["changes"][1]["provisional"]
        ),
        (&json!(true), &Value::Null, &json!(false))
    );
    project.run(&["plan"]).says("content: \"mock\"");
    for cidr in ["two", "three"] {
        project.apply().exits(0);
        assert_eq!(json!(project.in_cloud("app")), project.output("network", "subnet_id"));
        project.forbid_tofu().assert_settled();
        project.apply().exits(0).says("nothing to apply");
        project.allow_tofu().declare(
            workspace("network", &format!("vars: {{cidr: {cidr}}}")) + &workspace("app", SUBNET),
        );
    }
}

#[test]
fn an_output_that_the_parents_plan_knows_is_used_as_it_is() {
    let project = Project::new();
    network_and_app(&project).apply().exits(0);
    project
        .change("cidr: one", "cidr: three")
        .change("subnet_id", "cidr")
        .run(&["plan"])
        .exits(0)
        .says("content: \"three\"")
        .lacks("provisional");
    project.apply().exits(0);
}

#[test]
fn a_child_does_not_rerun_for_an_output_that_it_does_not_read() {
    let project = Project::new();
    network_and_app(&project).change("subnet_id", "cidr").apply().exits(0);
    project
        .edit(
            "network/main.tf",
            "output \"cidr\"",
            "output \"extra\" { value = 1 }\noutput \"cidr\"",
        )
        .apply()
        .exits(0)
        .says("updated network")
        .lacks("[app]");
}

#[test]
fn a_default_is_never_applied() {
    let project = Project::new();
    network_and_app(&project)
        .change("subnet_id", "subnetid")
        .run(&["plan"])
        .exits(0)
        .says("did you mean `subnet_id`?");
    project.apply().exits(1).says("a `default` is never applied");
    assert_eq!(
        (project.in_cloud("app"), project.condition("network", "Ready")),
        (None, "True Succeeded".into())
    );
    project.change("subnetid", "subnet_id").change("mock", "null").apply().exits(0);
    project.forbid_tofu().assert_settled();
}

#[test]
fn outputs_keep_their_types_and_sensitive_ones_are_hidden() {
    let project = Project::new();
    let outputs = "output \"list\" { value = [1, \"a\"] }\noutput \"big\" { value = 12345678901234567890123 }\noutput \"none\" { value = null }\n\
        output \"quote\" { value = \"it's $HOME\" }\noutput \"password\" {\n  value = \"output-canary\"\n  sensitive = true\n}\n";
    let echo = "variable \"list\" {}\nvariable \"big\" {}\nvariable \"none\" {}\nvariable \"text\" {}\noutput \"all\" { value = [var.list, var.big, var.none] }\noutput \"text\" { value = var.text }\n";
    let reads = ["list", "big", "none"]
        .map(|name| format!("{{workspaceOutputRef: {{name: parent, output: {name}}}}}"))
        .join(", ");
    let child = workspace(
        "child",
        &format!("varsFrom: [{reads}, {{secretRef: {{name: shared, key: list}}, varName: text}}]"),
    );
    project
        .module("parent", outputs)
        .module("child", echo)
        .declare(workspace("parent", "outputs: {secretName: shared}") + &child)
        .apply()
        .exits(0);

    project
        .run(&["output", "parent"])
        .exits(0)
        .says("password = (sensitive)")
        .says("list = [1,\"a\"]");
    assert_eq!(
        project.run(&["output", "parent", "--format", "json"]).json()["password"],
        json!({"value": null, "sensitive": true})
    );
    let env = project.run(&["output", "parent", "--format", "env"]).lacks("PASSWORD").stdout;
    assert_eq!(
        Run::of(tool("sh").args(["-c", &format!("{env} printf %s \"$QUOTE\"")])).stdout,
        "it's $HOME"
    );
    assert_hidden(&["output-canary"], &project.transcript.borrow());
    assert_eq!(project.output("parent", "password"), "output-canary");
    assert_eq!(
        (project.output("child", "all").to_string(), project.output("child", "text")),
        ("[[1,\"a\"],12345678901234567890123,null]".into(), json!("[1,\"a\"]"))
    );
}

#[test]
fn whatever_is_fed_from_a_secret_stays_hidden() {
    let project = Project::new();
    let module = r#"
variable "key" {}
variable "settings" { type = map(string) }
variable "other" {}
resource "terraform_data" "copy" {
  input = "pg://${urlencode(var.key)}@db"
  provisioner "local-exec" { command = "echo ${var.key} ${var.settings.password}" }
}
output "direct" { value = upper(var.key) }
output "computed" { value = terraform_data.copy.output }
"#;
    let spec = "vars: {other: one}, varsFrom: [{secretRef: {name: app, key: key}}, {secretRef: {name: app, key: settings}}]";
    project
        .module("app", module)
        .declare(workspace("app", spec))
        .set("COUNTERSIGN_SECRET_APP__SETTINGS", r#"{"password": "json-canary"}"#);
    for key in ["first/canary", "second/canary"] {
        project.set("COUNTERSIGN_SECRET_APP__KEY", key);
        for format in ["json", "markdown"] {
            project.run(&["plan", "--format", format]).exits(0).says("sensitive");
        }
        project.apply().exits(0).says("1 applied");
    }
    project.change("one", "two").apply().exits(0);
    project.run(&["output", "app"]).exits(0);
    project.run(&["state", "show"]).exits(0);
    assert_hidden(&["canary", "CANARY"], &project.transcript.borrow());
    assert_eq!(project.output("app", "direct"), "SECOND/CANARY");
    Run::of(tool("grep").args(["-ri", "canary"]).arg(project.home.path())).exits(1);
}

#[test]
fn a_module_that_dumps_its_environment_finds_nothing_of_ours() {
    let project = Project::new();
    let plan_key = project.new_key();
    let names = [
        "GITHUB_TOKEN",
        "GITLAB_TOKEN",
        "GITEA_TOKEN",
        "VAULT_TOKEN",
        "BAO_TOKEN",
        "VAULT_SECRET_ID",
        "VAULT_ID_TOKEN",
        "CI_JOB_TOKEN",
        "ACTIONS_RUNTIME_TOKEN",
        "ACTIONS_ID_TOKEN_REQUEST_TOKEN",
        "COUNTERSIGN_SECRET_OTHER__KEY",
        "INPUT_STATE-KEY",
    ];
    for name in names {
        project.set(name, &format!("environment-canary-{name}"));
    }
    project
        .set("COUNTERSIGN_PLAN_KEY", &plan_key)
        .set("ALIAS", &project.var("VAULT_TOKEN"))
        .set("AWS_REGION", "kept")
        .set("TF_CLI_ARGS_plan", "-destroy")
        .set("TF_WORKSPACE", "other");
    let dump = project.home.path().join("dump");
    project.module("app", format!("resource \"terraform_data\" \"a\" {{\n  provisioner \"local-exec\" {{ command = \"env > {}\" }}\n}}\n", dump.display()));
    project.declare(workspace("app", "")).apply().exits(0);
    assert_hidden(&["environment-canary", "AGE-SECRET-KEY"], &project.read(&dump));
    assert!(project.read(&dump).contains("AWS_REGION=kept"));
}

/// Declares `network`, a Vault resource that reads its outputs, and `app`, which comes after that.
fn project_with_kv_secrets(vault: &Vault) -> Project {
    vault.post("secret/data/ci/app", json!({"data": {"content": "from-kv"}}));
    let project = Project::on(vault);
    project.write("countersign.yaml", "secrets: {store: vault, mount: secret, prefix: ci}");
    let reader = "---\npath: flat/network\ndependencies: [network]\ndata: {subnet: <network:subnet_id>, cidr: <secret:network-outputs.cidr>}\n";
    let app = workspace(
        "app",
        "dependsOn: [{name: flat/network}], varsFrom: [{secretRef: {name: app, key: content}}]",
    );
    project
        .module("network", NETWORK)
        .module("app", project.file_module("app"))
        .declare(mount("flat", "kv") + &workspace("network", "vars: {cidr: one}") + reader + &app);
    project
}

#[test]
fn vault_and_workspaces_share_one_graph_and_outputs_go_to_kv() {
    let vault = Vault::start();
    let project = project_with_kv_secrets(&vault);
    let run = project.apply().exits(0);
    assert!(run.stdout.find("created flat/network") < run.stdout.find("created app"));
    assert_eq!(project.in_cloud("app").as_deref(), Some("from-kv"));

    assert_eq!(project.change("one", "two").changes(), ["update flat/network", "update network"]);
    project.apply().exits(0).lacks("[app]");
    let subnet = project.output("network", "subnet_id");
    assert_eq!(
        (vault.get("flat/network"), &vault.get("secret/data/ci/network-outputs")["data"]),
        (json!({"subnet": subnet, "cidr": "two"}), &json!({"subnet_id": subnet, "cidr": "two"}))
    );
}

#[test]
fn outputs_neither_take_anothers_secret_nor_leave_one_that_is_read() {
    let vault = Vault::start();
    let project = project_with_kv_secrets(&vault);
    project.apply().exits(0);
    vault.post("secret/data/ci/theirs", json!({"data": {"a": "b"}}));
    project
        .change("dependsOn", "outputs: {secretName: theirs}, dependsOn")
        .apply()
        .exits(1)
        .says("would overwrite secret/data/ci/theirs");
    project
        .change("vars: {cidr", "outputs: {secretName: moved}, vars: {cidr")
        .run(&["plan"])
        .exits(1)
        .says("stops publishing");
    project.change("theirs", "free").change("network-outputs", "moved").apply().exits(0);
    assert!(
        vault.has("secret/data/ci/moved")
            && !vault.has("secret/data/ci/network-outputs")
            && vault.get("secret/data/ci/theirs")["data"]["a"] == "b"
    );
}

#[test]
fn a_secret_in_kv_is_followed_when_it_is_rotated_and_named_when_it_is_missing() {
    let vault = Vault::start();
    let project = project_with_kv_secrets(&vault);
    project.apply().exits(0);
    vault.post("secret/data/ci/app", json!({"data": {"content": "rotated"}}));
    project.apply().exits(0);
    assert_eq!(project.in_cloud("app").as_deref(), Some("rotated"));

    project
        .change("key: content", "key: absent")
        .change("absent}", "absent}, varName: content")
        .apply()
        .exits(1)
        .says("write that key to secret/data/ci/app");
}

/// A resource that runs `command` when it is created.
fn step(name: &str, command: String) -> String {
    format!(
        "resource \"terraform_data\" \"{name}\" {{\n  provisioner \"local-exec\" {{ command = \"{command}\" }}\n}}\n"
    )
}

#[test]
fn independent_workspaces_run_at_once() {
    let project = Project::new();
    let home = project.home.path().display();
    for (name, other) in [("left", "right"), ("right", "left")] {
        project.module(name, step("meet", format!("touch {home}/{name}; timeout 60 sh -c 'until test -e {home}/{other}; do sleep 0.1; done'")));
    }
    project
        .declare(workspace("left", "") + &workspace("right", ""))
        .apply()
        .exits(0)
        .says("created left")
        .says("created right")
        .says("[left] terraform_data.meet");
}

#[test]
fn a_failure_holds_only_its_dependants_and_the_next_run_goes_on_from_it() {
    let project = Project::new();
    let home = project.home.path().display();
    project.module("left", project.file_module("left"));
    let fails_halfway = project.file_module("half")
        + &step("second", format!("test -e {home}/mended # ${{local_file.it.id}}"));
    project.module("half", fails_halfway).module("child", project.file_module("child"));
    project.declare(
        ["left", "half"].map(|name| workspace(name, "")).concat()
            + &workspace("child", "dependsOn: [{name: half}]"),
    );
    project
        .apply()
        .exits(1)
        .says("created left")
        .says("half/main.tf:")
        .says("skipped: create child");
    assert_eq!(
        [project.condition("half", "Ready"), project.condition("child", "Ready")],
        ["False Failed", "False DependencyNotReady"]
    );

    project
        .write("../mended", "")
        .apply()
        .exits(0)
        .lacks("[half] local_file.it: Creating")
        .lacks("[left]");
    assert!(project.in_cloud("child").is_some());
}

#[test]
fn a_manual_workspace_applies_only_the_plan_that_was_approved() {
    let project = Project::new();
    project
        .module("app", project.file_module("app"))
        .declare(workspace(
            "app",
            "approval: manual, refresh: {interval: 1h, mode: plan}, vars: {content: one}",
        ))
        .apply()
        .exits(3);
    let status = project.status("app");
    assert_eq!(
        (project.condition("app", "AwaitingApproval"), &status["lastPlan"]["counts"]),
        ("True ApprovalRequired".into(), &json!({"add": 1, "change": 0, "destroy": 0}))
    );
    project
        .change("one", "two")
        .run(&["apply", "--approve", status["lastPlan"]["id"].as_str().unwrap()])
        .exits(3)
        .says("PlanChangedSinceApproval");
    assert_eq!(project.in_cloud("app"), None);
    project
        .run(&["apply", "--approve", project.status("app")["lastPlan"]["id"].as_str().unwrap()])
        .exits(0);
    let status = project.status("app");
    assert_eq!(
        (project.in_cloud("app").as_deref(), &status["lastApply"]["result"]),
        (Some("two"), &json!("Succeeded"))
    );
    assert!(status["nextRunAt"].as_str() > status["lastApply"]["time"].as_str());
}

#[test]
fn a_manual_workspace_changes_its_interval_freely_and_its_gate_only_with_approval() {
    let project = Project::new();
    let spec = "approval: manual, refresh: {interval: 1h, mode: plan}, vars: {content: two}";
    project
        .module("app", project.file_module("app"))
        .declare(workspace("app", spec))
        .approve()
        .exits(0);
    project.change("1h", "2h").apply().exits(0).says("updated app");
    project.change("approval: manual, ", "").change("two", "three").apply().exits(3);
    assert_eq!(project.in_cloud("app").as_deref(), Some("two"), "dropping the gate is gated");
}

#[test]
fn the_plan_key_plans_workspaces_and_without_it_they_are_listed() {
    let project = Project::new();
    let plan_key = project.new_key();
    network_and_app(&project).apply().exits(0);
    let expected = project.change("one", "two").plan();
    project
        .set("COUNTERSIGN_STATE_KEY", "")
        .run(&["plan"])
        .exits(0)
        .says("2 not planned")
        .says("COUNTERSIGN_PLAN_KEY");
    project.run(&["plan", "--detailed-exitcode"]).exits(1);
    assert_eq!(project.set("COUNTERSIGN_PLAN_KEY", &plan_key).plan(), expected);
    project.apply().exits(1).says("the plan key cannot do this");
}

#[test]
fn the_comment_shows_every_kind_of_resource_change() {
    let project = Project::new();
    let resource =
        |name: &str, body: &str| format!("resource \"terraform_data\" \"{name}\" {{ {body} }}\n");
    let before = ["deleted", "old", "forgotten"].map(|name| resource(name, "")).concat()
        + &resource("updated", "input = {a = 1, b = 2}")
        + &resource("replaced", "triggers_replace = 1");
    project.module("app", before).declare(workspace("app", "")).apply().exits(0);
    let blocks = "moved {\n  from = terraform_data.old\n  to = terraform_data.new\n}\nremoved {\n  from = terraform_data.forgotten\n  lifecycle { destroy = false }\n}\noutput \"o\" { value = 1 }\n";
    let after = ["created", "new", "imported", "hidden"].map(|name| resource(name, "")).concat()
        + &resource("updated", "input = {a = 1, b = 3}")
        + &resource("replaced", "triggers_replace = 2");
    let imports = "imports: [{to: terraform_data.imported, id: '${x}'}, {to: terraform_data.hidden, idFrom: {secretRef: {name: a, key: id}}}]";
    project
        .set("COUNTERSIGN_SECRET_A__ID", "import-canary")
        .module("app", after + blocks)
        .declare(workspace("app", imports));
    let mut comment = project.run(&["plan", "--format", "markdown"]).exits(0).lacks("input.a");
    let expected = [
        "+ create terraform_data.created",
        "+     input.b: 3",
        "- delete terraform_data.deleted",
        "- forget terraform_data.forgotten",
        "+     o: 1",
        "~ move terraform_data.new (moved from terraform_data.old)",
        "~ import terraform_data.imported (imported with id \"${x}\")",
        "**replace** `terraform_data.replaced` in `app`, forced by `triggers_replace`",
    ];
    for text in expected {
        comment = comment.says(text);
    }
    project.apply().exits(0);
    assert_hidden(&["import-canary"], &project.transcript.borrow());
    project.run(&["state", "show", "app", "--tofu"]).says("import-canary");
}

#[test]
fn state_moves_in_and_out_and_terraform_works_too() {
    let project = Project::new();
    project.module("app", "terraform {\n  backend \"local\" {}\n}\nresource \"random_pet\" \"it\" {}\noutput \"name\" { value = random_pet.it.id }\n");
    let terraform = |args: &[&str]| {
        Run::of(
            tool("terraform")
                .current_dir(project.dir.join("app"))
                .env("TF_CLI_CONFIG_FILE", project.var("TF_CLI_CONFIG_FILE"))
                .args(args),
        )
        .exits(0)
    };
    terraform(&["init"]);
    terraform(&["apply", "-auto-approve"]);
    let name = terraform(&["output", "-raw", "name"]).stdout;

    project
        .write("countersign.yaml", "tofu: {binary: terraform}")
        .forbid_tofu()
        .declare(workspace("app", ""))
        .run(&["state", "init"])
        .exits(0);
    project
        .run(&["state", "import", "main.yaml", "--from", "tofu"])
        .exits(1)
        .says("not an OpenTofu or Terraform state");
    project.run(&["state", "import", "app/terraform.tfstate", "--from", "tofu"]).exits(0);
    project
        .run(&["state", "import", "app/terraform.tfstate", "--from", "tofu", "--workspace", "app"])
        .exits(1)
        .says("already");
    project
        .edit("app/main.tf", "output", "resource \"terraform_data\" \"more\" {}\noutput")
        .apply()
        .exits(0)
        .lacks("random_pet.it: Creating");
    assert_eq!(project.output("app", "name"), name);
    project.write("app/terraform.tfstate", project.run(&["state", "show", "app", "--tofu"]).stdout);
    terraform(&["plan", "-detailed-exitcode"]);
}

#[test]
fn an_interrupted_tofu_gets_one_signal_and_its_state_is_kept() {
    let project = Project::new();
    let started = project.home.path().join("started");
    let slow = format!(
        "resource \"terraform_data\" \"slow\" {{\n  input = local_file.it.id\n  provisioner \"local-exec\" {{ command = \"test -e {0} || {{ touch {0}; exec sleep 100; }}\" }}\n}}\n",
        started.display()
    );
    project.module("app", project.file_module("app") + &slow).declare(workspace("app", ""));
    let child = project
        .command(&["apply"])
        .stdout(std::process::Stdio::piped())
        .stderr(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    wait_until("the provisioner runs", || started.exists());
    project.apply().exits(4);
    Run::of(tool("sh").args(["-c", &format!("kill -INT {}", child.id())])).exits(0);
    Run::from(child.wait_with_output().unwrap()).exits(1).says("1 interrupted");
    assert_eq!(project.status("app")["lastApply"]["result"], "Interrupted");
    project.apply().exits(0).lacks("local_file.it: Creating");
}

#[test]
fn bad_input_is_refused_before_anything_is_applied() {
    let project = Project::new();
    project
        .module("good", project.file_module("good"))
        .write("good.yaml", workspace("good", ""))
        .module("app", NETWORK);
    let with_module = |module: &str| tofu::workspace_of("app", module, "");
    let flat = "apiVersion: tofu.stackngo.io/v1alpha1\nkind: Workspace\nmetadata:\nname: app\nspec:\nmodule:\nsource: ./app\n";
    let cases = [
        (
            with_module(&format!(
                "source: 'oci://127.0.0.1:1/a', tag: v1, digest: 'sha256:{}'",
                "0".repeat(64)
            )),
            "both `tag` and `digest`",
        ),
        (with_module("source: ./nowhere"), "does not exist"),
        (with_module("source: ../.."), "outside the repository"),
        (workspace("app", "refresh: {interval: 30s}"), "under 1m"),
        (
            workspace("app", "").replace("kind: Workspace", "kind: Workspce"),
            "did you mean `Workspace`?",
        ),
        (workspace("app", "dependOn: []"), "did you mean `dependsOn`?"),
        (workspace("app", "providers: [{name: cloud}]"), "the Provider `cloud` is not declared"),
        (
            workspace("app", "varsFrom: [{workspaceOutputRef: {name: god, output: cidr}}]"),
            "did you mean `good`?",
        ),
        (workspace("app", "vars: {cider: a}"), "did you mean `cidr`?"),
        (
            workspace("app", "varsFrom: [{secretRef: {name: app-secrets, key: cidr}}]"),
            "set COUNTERSIGN_SECRET_APP_SECRETS__CIDR",
        ),
        (workspace("vault", ""), "cannot be named `vault`"),
        (flat.to_owned(), "lost its indentation"),
        (
            flat.to_owned()
                + "varsFrom:\n- secretRef: {name: a, key: b}\nvarName: c\n- workspaceOutputRef: {name: a, output: b}\n",
            "lost its indentation",
        ),
        (workspace("app", "dependsOn: [{name: app}]"), "DependencyCycle: app -> app"),
    ];
    for (manifest, words) in cases {
        project.declare(manifest).apply().exits(1).says("main.yaml:").says(words);
    }
    assert_eq!(
        (project.in_cloud("good"), project.condition("app", "DependencyCycle")),
        (None, "True DependencyCycle".into())
    );
}

#[test]
fn a_mistake_in_a_module_fails_the_plan_and_is_named() {
    let project = Project::new();
    project.module("good", project.file_module("good")).write("good.yaml", workspace("good", ""));
    project
        .declare(workspace("app", "dependsOn: [{name: good}]"))
        .module("app", "\noutput \"o\" { value = local.nothing }\n")
        .run(&["plan"])
        .exits(1)
        .says("app/main.tf:2:22")
        .says("undeclared local");
    project.module("app", "resource \"a\" {").run(&["plan"]).exits(1).says("app/main.tf:1");
    project
        .module("app", "")
        .write("app/zzzzz_override.tf", "terraform {\n  backend \"local\" {}\n}\n")
        .run(&["plan"])
        .exits(1)
        .says("overrides its backend");
}

fn of_root(name: &str, spec: &str) -> String {
    tofu::workspace_of(name, "source: ./root", spec)
}

#[test]
fn workspaces_of_one_module_share_a_private_init() {
    let project = Project::new();
    let log = project.home.path().join("commands");
    // As a CI script may leave it: open to others.
    project
        .write(".countersign/other", "")
        .wrap_tofu(&format!("echo \"$1 $(stat -c %a ${{PWD%%/module*}})\" >>'{}'", log.display()));
    project
        .module("root", "resource \"random_pet\" \"it\" {}")
        .declare(of_root("a", "") + &of_root("b", ""))
        .apply()
        .exits(0);
    assert_eq!(
        project.read(&log).lines().filter(|line| line.starts_with("init")).collect::<Vec<_>>(),
        ["init 700"]
    );
}

#[test]
fn a_shared_init_stays_out_of_fingerprints() {
    let project = Project::new();
    project
        .module("root", "resource \"random_pet\" \"it\" {}")
        .declare(of_root("a", "") + &of_root("b", ""))
        .apply()
        .exits(0);

    // Only the state of `a` still needs the provider.
    project
        .module("root", "resource \"terraform_data\" \"it\" {}")
        .declare(of_root("a", "") + &of_root("b", "") + &of_root("c", ""));
    let fingerprint = |args: &[&str]| {
        let plan = project.run(&[&["plan", "--format", "json"], args].concat()).exits(0).json();
        plan["changes"].as_array().unwrap().last().unwrap()["fingerprint"].clone()
    };
    assert_eq!(fingerprint(&[]), fingerprint(&["--target", "c"]));
}

#[test]
fn a_workspace_whose_variable_chooses_a_module_gets_its_own_init() {
    let project = Project::new();
    project.module("root", "variable \"from\" {}\nmodule \"it\" { source = \"./${var.from}\" }\noutput \"said\" { value = module.it.said }");
    for name in ["x", "y"] {
        project
            .module(&format!("root/{name}"), format!("output \"said\" {{ value = \"{name}\" }}"));
    }
    project
        .declare(of_root("a", "vars: {from: x}") + &of_root("b", "vars: {from: y}"))
        .apply()
        .exits(0);
    assert_eq!(["a", "b"].map(|name| project.output(name, "said")), ["x", "y"]);
}
