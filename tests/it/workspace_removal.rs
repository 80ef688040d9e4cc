//! Removing and renaming Workspaces.

use crate::support::tofu::workspace;
use crate::support::*;

/// A resource that adds its name to `../destroyed` when it goes, unless `../stuck-NAME` exists.
fn logged(project: &Project, name: &str) -> String {
    let home = project.home.path().display();
    format!(
        "resource \"terraform_data\" \"{name}\" {{\n  provisioner \"local-exec\" {{\n    when = destroy\n    command = \"test ! -e {home}/stuck-{name} && echo {name} >> {home}/destroyed\"\n  }}\n}}\n"
    )
}

#[test]
fn orphan_is_gated_drops_the_state_and_leaves_the_resources() {
    let project = Project::new();
    project
        .module("app", project.file_module("app"))
        .declare(workspace("app", ""))
        .apply()
        .exits(0);
    assert_eq!(project.declare("").forbid_tofu().changes(), ["forget app"]);
    project.apply().exits(3);
    project.approve().exits(0);
    assert_eq!(
        (project.in_cloud("app").as_deref(), project.status("app")),
        (Some("made"), Value::Null)
    );
}

#[test]
fn destroy_goes_children_first_even_after_the_parent_was_renamed() {
    let project = Project::new();
    project.write("countersign.yaml", "approval: {removal: auto}");
    let manifests = workspace("a", "deletionPolicy: Destroy, outputs: {secretName: fixed}")
        + &workspace(
            "b",
            "deletionPolicy: Destroy, varsFrom: [{secretRef: {name: fixed, key: x}}]",
        );
    project
        .module("a", logged(&project, "parent") + "output \"x\" { value = 1 }\n")
        .module("b", logged(&project, "child") + "variable \"x\" {}\n")
        .declare(manifests)
        .apply()
        .exits(0);
    project
        .change("{name: a}", "{name: renamed}")
        .change("outputs:", "renamedFrom: a, outputs:")
        .forbid_tofu();
    assert_eq!(project.changes(), ["rename renamed"]);
    project.apply().exits(0);
    assert_eq!((project.status("a"), project.output("renamed", "x")), (Value::Null, json!(1)));
    project.assert_settled();

    project.allow_tofu().declare("").remove("a").remove("b").apply().exits(0);
    assert_eq!(project.read("../destroyed"), "child\nparent\n");
}

#[test]
fn a_rename_takes_its_gate_along() {
    let project = Project::new();
    project
        .module("app", project.file_module("app"))
        .declare(workspace("app", "approval: manual"))
        .approve()
        .exits(0);
    project
        .change("{name: app}", "{name: other}")
        .change("approval: manual", "renamedFrom: app, vars: {content: changed}")
        .apply()
        .exits(3);
    assert_eq!(project.in_cloud("app").as_deref(), Some("made"));
}

#[test]
fn destroy_is_refused_while_imports_remain() {
    let project = Project::new();
    let manifest = workspace(
        "app",
        "deletionPolicy: Destroy, imports: [{to: terraform_data.adopted, id: theirs}]",
    );
    project.module("app", logged(&project, "adopted")).declare(&manifest).apply().exits(0);
    let last_plan = project.status("app")["lastPlan"].clone();
    project.declare("").apply().exits(1).says("allowDestroyImported");
    assert_eq!(project.status("app")["lastPlan"], last_plan, "a refused removal has no id");
    project
        .declare(manifest)
        .change("Destroy,", "Destroy, allowDestroyImported: true,")
        .apply()
        .exits(0);
    assert_eq!(project.read("../destroyed"), "");
    project.declare("").approve().exits(0);
    assert_eq!(project.read("../destroyed"), "adopted\n");
}

#[test]
fn a_destroy_that_fails_halfway_is_finished_under_its_approval() {
    let project = Project::new();
    project
        .module("app", logged(&project, "one") + &logged(&project, "two"))
        .declare(workspace("app", "deletionPolicy: Destroy"))
        .apply()
        .exits(0);
    project.write("../stuck-two", "").declare("").approve().exits(1);
    project.remove("../stuck-two").apply().exits(0);
    assert_eq!(project.read("../destroyed"), "one\ntwo\n");
}
