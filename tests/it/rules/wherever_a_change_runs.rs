//! Rules decide in a plan, in a Workspace that is planned again at apply, in a follow-up and in a repair.

use crate::support::tofu::{NETWORK, workspace, workspace_of};
use crate::support::*;

fn with_rules<'p>(project: &'p Project, rules: &str) -> &'p Project {
    project.write(
        "countersign.yaml",
        format!("approval: {{groups: {{ops: [someone]}}, rules: [{rules}]}}\n"),
    )
}

#[test]
fn a_denial_stops_only_its_dependants_and_a_warning_stops_nothing() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    with_rules(
        &project,
        "{name: no-v1, match: {paths: [sys/mounts/old]}, deny: Use version 2.}, {name: heads-up, match: {paths: ['sys/policies/**']}, warn: '<b>Tell</b> @everyone.'}",
    );
    project.declare(
        mount("old", "kv") + "---\n{path: old/secret, data: {a: b}}\n" + &policy("p", "read"),
    );
    project
        .run(&["plan"])
        .exits(1)
        .says("main.yaml:2")
        .says("the rule `no-v1` denies this create of `sys/mounts/old`: Use version 2.");
    project
        .run(&["plan", "--format", "markdown"])
        .exits(1)
        .says("2 to create, 1 denied")
        .says("**Denied: `sys/mounts/old`**")
        .says("`heads-up` warns of `sys/policies/acl/p`: `<b>Tell</b>` `@everyone`.");
    project.run(&["apply", "--auto-approve"]).exits(1);
    assert_eq!(vault.writes(), ["POST sys/policies/acl/p"]);
}

#[test]
fn an_override_meets_any_require_and_is_recorded() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    with_rules(&project, "{name: all, match: {names: ['**']}, require: {from: ops}}")
        .declare(policy("p", "read"));
    let needs = &project.planned("sys/policies/acl/p")["needs"][0];
    assert_eq!([&needs["from"], &needs["count"]], [&json!("ops"), &json!(1)], "{needs}");
    project.apply().exits(3);
    project.approve().exits(0);
    assert!(vault.has("sys/policies/acl/p"));
    assert_eq!(project.log()[0]["override"], true);
}

#[test]
fn a_workspace_that_is_planned_again_at_apply_is_judged_by_its_real_plan() {
    let project = Project::new();
    with_rules(
        &project,
        "{name: keep, match: {workspaces: [db], actions: [delete, replace]}, deny: Take a snapshot first.}",
    );
    let db = workspace_of(
        "db",
        "source: ./net",
        "varsFrom: [{workspaceOutputRef: {name: net, output: subnet_id}, varName: cidr}]",
    );
    project.module("net", NETWORK).declare(workspace("net", "vars: {cidr: a}") + &db);
    project.apply().exits(0);
    let id = project.output("db", "subnet_id");

    project.change("cidr: a", "cidr: b").run(&["plan"]).exits(0);
    project
        .run(&["apply", "--auto-approve"])
        .exits(1)
        .says("it would replace `terraform_data.subnet`");
    assert_eq!(
        [project.output("net", "cidr"), project.output("db", "subnet_id")],
        [json!("b"), id.clone()]
    );

    // Neither a new name nor the removal of the manifest gets around the rule.
    let (net, cidr) = (workspace("net", "vars: {cidr: b}"), project.output("db", "cidr"));
    let db = |name, spec: &str| {
        workspace_of(
            name,
            "source: ./net",
            &format!("deletionPolicy: Destroy, vars: {{cidr: {cidr}}}, {spec}"),
        )
    };
    project.declare(net.clone() + &db("db", "")).apply().exits(0);
    project.declare(net.clone() + &db("other", "renamedFrom: db"));
    project.run(&["apply", "--auto-approve"]).exits(1).says("add its new name to `match`");
    project.declare(net).run(&["apply", "--auto-approve"]).exits(1).says("the rule `keep` denies");
    assert_eq!(project.output("db", "subnet_id"), id);
}

#[test]
fn a_destructive_workspace_is_gated_only_where_it_deletes_or_replaces() {
    let project = Project::new();
    let module = "variable \"note\" {}\nvariable \"disk\" {}\nresource \"terraform_data\" \"it\" {\n input = var.note\n triggers_replace = var.disk\n}";
    project
        .module("db", module)
        .declare(workspace("db", "approval: destructive, vars: {note: a, disk: a}"));
    project.apply().exits(0);
    project.change("note: a", "note: b").apply().exits(0);
    project.change("disk: a", "disk: b").apply().exits(3);
    project.change("destructive", "auto");
    assert_eq!(project.changes(), ["update approval", "update db"]);
    project.apply().exits(3);
    project.approve().exits(0);
    project.assert_settled();
}

#[test]
fn a_follow_up_and_a_repair_are_judged_too() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let copy = "---\n{path: secret/data/copy, dependencies: [token], data: {data: {token: <token:client_token>}}}\n";
    project.declare(format!(
        "{{name: token, path: auth/token/create, data: {{ttl: 1h}}}}\n{copy}{}",
        policy("p", "read")
    ));
    project.apply().exits(0);
    let token = vault.text("secret/data/copy", "/data/token");

    let configure = |effect: &str| {
        let rule = format!(
            "{{name: r, match: {{paths: [secret/data/copy, sys/policies/acl/p]}}, {effect}}}"
        );
        let config = with_rules(&project, &rule).read("countersign.yaml");
        project.write("countersign.yaml", config + "vault: {refresh: {interval: 1h, mode: apply}}")
    };
    configure("require: {from: ops}").change("1h", "2h").apply().exits(3);
    assert_eq!(vault.text("secret/data/copy", "/data/token"), token);
    project.approve().exits(0);
    assert_ne!(vault.text("secret/data/copy", "/data/token"), token);

    vault.post("sys/policies/acl/p", json!({"policy": "# by hand"}));
    project.run(&["refresh", "--all"]).exits(3);
    assert_eq!(vault.text("sys/policies/acl/p", "/policy"), "# by hand");
}

#[test]
fn a_link_needs_approval_when_it_leads_elsewhere_and_not_when_its_object_is_edited() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let id = |name: &str| {
        vault.post(&format!("identity/entity/name/{name}"), json!({}))["data"]["id"].clone()
    };
    let (ann, eve) = (id("ann"), id("eve"));
    let members = || vault.get("identity/group/name/staff")["member_entity_ids"].clone();
    let staff = "{name: lead, method: GET, path: identity/entity/name/ann}
---
name: staff
path: identity/group/name/staff
dependencies: [lead]
data: {policies: [p], member_entity_ids: [<lead:id>], metadata: {floor: first}}
---
{path: identity/group/name/all, dependencies: [staff], data: {member_group_ids: [<staff:id>]}}
";
    let rules = "{name: a, match: {grants: ['apps/*']}, require: {from: ops}}, \
        {name: b, match: {paths: [identity/group/name/all]}, require: {from: ops}}";
    with_rules(&project, rules)
        .declare(format!("{staff}{}", policy("p", "read")))
        .approve()
        .exits(0);

    project.change("first", "second").apply().exits(0);
    project.change("name/ann", "name/eve");
    for _ in 0..2 {
        project.run(&["plan"]).says("`staff` links to it");
        project.apply().exits(3);
        assert_eq!(members(), json!([ann]));
    }
    project.approve().exits(0);
    assert_eq!(members(), json!([eve]));
}
