//! A Workspace's `replace`, `timeout` and debug log.

use crate::support::tofu::workspace;
use crate::support::*;

const PETS: &str = "resource \"terraform_data\" \"web\" {\n  count = 2\n}\noutput \"ids\" { value = terraform_data.web[*].id }\n";

fn replacing(address: &str, revision: u64) -> String {
    workspace(
        "app",
        &format!(
            "approval: destructive, replace: [{{address: '{address}', revision: {revision}}}]"
        ),
    )
}

#[test]
fn replace_is_reviewed_and_happens_once_for_each_revision() {
    let project = Project::new();
    let with = |revision| project.declare(replacing("terraform_data.web[0]", revision));
    // A new Workspace has nothing to replace.
    with(1).module("app", PETS).apply().exits(0);
    let first = project.output("app", "ids");
    project.assert_settled();
    with(2).apply().exits(3).says("replace terraform_data.web[0]");
    project.approve().exits(0);
    let second = project.output("app", "ids");
    assert!(second[0] != first[0] && second[1] == first[1]);
    assert_eq!(project.drifted(), [""; 0]);
    // Neither a revert, nor removing the item and adding it again, replaces anything.
    with(1).apply().exits(0);
    project.declare(workspace("app", "approval: destructive")).apply().exits(0);
    with(2).apply().exits(0);
    assert_eq!(project.output("app", "ids"), second);

    for (address, why) in [
        ("terraform_data.web", "name one instance, such as `terraform_data.web[0]`"),
        ("terraform_data.wbe[1]", "did you mean `terraform_data.web[1]`?"),
        ("data.local_file.a", "no managed resource's address"),
        ("-destroy", "no managed resource's address"),
    ] {
        project.declare(replacing(address, 1)).apply().exits(1).says("main.yaml:5:").says(why);
    }
}

#[test]
fn a_replacement_is_not_repeated_when_the_rest_of_its_apply_fails() {
    let project = Project::new();
    let (cloud, home) = (project.cloud(), project.home.path().display());
    // The file's id is the same after a replacement.
    let module = format!(
        "resource \"local_file\" \"it\" {{\n  filename = \"{cloud}/app\"\n  content = \"x\"\n  provisioner \"local-exec\" {{\n    command = \"echo made >> {home}/count\"\n  }}\n}}\n"
    );
    let failing = format!(
        "resource \"terraform_data\" \"later\" {{\n  depends_on = [local_file.it]\n  provisioner \"local-exec\" {{\n    command = \"test -e {home}/mended\"\n  }}\n}}\n"
    );
    project.module("app", &module).declare(workspace("app", "")).apply().exits(0);
    project
        .module("app", module + &failing)
        .declare(replacing("local_file.it", 1))
        .approve()
        .exits(1);
    project.write("../mended", "").apply().exits(0);
    assert_eq!(project.read("../count"), "made\nmade\n");
}

#[test]
fn a_timeout_interrupts_tofu_and_keeps_its_state_and_its_approval() {
    let project = Project::new();
    let home = project.home.path().display();
    let slow = format!(
        "resource \"terraform_data\" \"slow\" {{\n  input = local_file.it.id\n  provisioner \"local-exec\" {{\n    command = \"test -e {home}/quick || sleep 600\"\n  }}\n}}\n"
    );
    project.module("app", project.file_module("app") + &slow);
    project
        .declare(workspace("app", "timeout: soon"))
        .run(&["validate"])
        .exits(1)
        .says("not a duration");
    project
        .declare(workspace("app", "approval: manual, timeout: 8s"))
        .approve()
        .exits(1)
        .says("ran into its `timeout` of 8s: it was interrupted");
    assert_eq!(project.condition("app", "Ready"), "False Failed");
    project.run(&["state", "show", "app", "--tofu"]).exits(0).says("local_file");
    project.write("../quick", "").change("8s", "30m").apply().exits(0).lacks("killed");
    project.change("30m", "1h").assert_settled();
}

#[test]
fn the_debug_log_has_no_secret() {
    let project = Project::new();
    let module = "variable \"given\" {}\nresource \"random_password\" \"it\" {\n  length = 20\n  special = false\n}\n\
        resource \"terraform_data\" \"it\" {\n  provisioner \"local-exec\" {\n    command = \"echo ${var.given} ${random_password.it.result} $CLOUD_ACCESS_KEY\"\n  }\n}\n\
        output \"made\" {\n  value = random_password.it.result\n  sensitive = true\n}\n";
    project
        .module("app", module)
        .declare(workspace("app", "varsFrom: [{secretRef: {name: a, key: given}}]"));
    project
        .set("COUNTERSIGN_SECRET_A__GIVEN", "given-canary-1")
        .set("CLOUD_ACCESS_KEY", "cloud-canary-2");
    project.set("COUNTERSIGN_TOFU_LOG", "loud").apply().exits(1).says("use one of trace, debug");
    project.set("COUNTERSIGN_TOFU_LOG", "TRACE").apply().exits(0).says(".countersign/logs/app.log");
    let log = project.read(".countersign/logs/app.log");
    assert!(log.contains("[TRACE]") && log.contains("\"apply\""));
    assert_hidden(
        &["given-canary-1", "cloud-canary-2", project.output("app", "made").as_str().unwrap()],
        &log,
    );
}
