//! `edition`, the alarms of a change, and what edition 2 gates.

use crate::support::forge::{Flavor, Team};
use crate::support::tofu::workspace;
use crate::support::*;

const ROOT_ROLE: &str = "path: auth/token/roles/r\ndata: {allowed_policies: [root]}\n";

#[test]
fn an_unknown_edition_is_an_error_and_init_writes_the_latest() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project.declare(policy("p", "read"));
    for edition in ["3", "0", "two", "2.5", "[2]"] {
        project
            .write("countersign.yaml", format!("edition: {edition}"))
            .apply()
            .exits(1)
            .says("countersign.yaml:1:10");
    }
    project
        .write("countersign.yaml", "edition: 2024")
        .apply()
        .says("unknown edition `2024`")
        .says("write `edition: 2`");
    assert_eq!(vault.writes(), [""; 0]);
    project.remove("countersign.yaml").run(&["init"]).exits(0);
    assert!(project.read("countersign.yaml").starts_with("edition: 2\n"));
}

#[test]
fn a_risk_is_gated_in_edition_2_unless_vault_changes_are_automatic() {
    let unreadable = "path: sys/policies/acl/p\ndata: {policy: '<secret:a.b>'}\n".to_owned();
    let role = |data: &str| format!("path: auth/token/roles/r\ndata: {{{data}}}\n");
    let token =
        |end: &str, data: &str| format!("---\npath: auth/token/create{end}\ndata: {{{data}}}\n");
    let admin = policy_on("admin", "pki/root", "sudo");
    let namespace = "---\npath: sys/namespaces/team\ndata: {}\n";
    let cases = [
        (policy_on("p", "pki/root", "sudo"), json!(["sudo"]), true),
        (policy_on("p", "sys/mounts/x", "update"), json!(["writes_to_sys"]), true),
        (ROOT_ROLE.to_owned(), json!(["root"]), true),
        (unreadable.clone(), json!([]), true),
        (policy_on("p", "team/sys/policies/acl/x", "update"), json!(["writes_to_sys"]), true),
        (policy_on("p", "secret/data/sys/x", "update"), json!([]), false),
        (
            format!("name: 0-first\n{}", policy_on("p", "team/*", "update").replace("---\n", ""))
                + namespace,
            json!(["writes_to_sys"]),
            true,
        ),
        (role("allowed_policies_glob: ['a*m*n']") + &admin, json!(["sudo"]), true),
        (role("allowed_policies_glob: ['a*x*n']") + &admin, json!([]), true),
        (role("allowed_policies: '<secret:a.b>'"), json!([]), true),
        (role("allowed_policies: [managed-elsewhere]"), json!([]), false),
        (role("allowed_policies: [p]") + "---\n" + &unreadable, json!([]), true),
        (
            "path: auth/github/map/teams/dev\ndata: {value: admin}\n".to_owned() + &admin,
            json!(["sudo"]),
            true,
        ),
        (token("", ""), json!([]), true),
        (token("-orphan", "token_policies: [low]"), json!([]), true),
        (token("/managed-elsewhere", ""), json!([]), true),
        (token("/managed-elsewhere", "policies: [low]"), json!([]), false),
        (role("allowed_policies: [low]") + &token("/r", ""), json!([]), false),
        (policy("p", "read"), json!(["new_wildcard"]), false),
        (mount("kv", "kv"), json!([]), false),
    ];
    for (manifest, alarms, is_risk) in cases {
        for (config, gates) in
            [("", false), ("edition: 2", true), ("edition: 2\napproval: {vault: auto}", false)]
        {
            let change = &Project::new()
                .write("countersign.yaml", config)
                .declare(&manifest)
                .plan()["changes"][0];
            assert_eq!(
                (&change["alarms"], &change["gated"]),
                (&alarms, &json!(is_risk && gates)),
                "{config}: {manifest}"
            );
        }
    }
}

#[test]
fn a_token_that_lists_no_policy_is_a_risk_unless_its_role_limits_it() {
    for (role, is_risk) in
        [("orphan: true", true), ("allowed_policies: []", true), ("allowed_policies: [low]", false)]
    {
        let vault = Vault::start();
        let project = Project::on(&vault);
        project.write("countersign.yaml", "edition: 2").declare(format!(
            "path: auth/token/roles/r\ndata: {{{role}}}\n---\nname: token\npath: auth/token/create/r\ndependencies: [auth/token/roles/r]\ndata: {{}}"
        ));
        project.apply().exits(if is_risk { 3 } else { 0 });
        assert_eq!(vault.count("auth/token/accessors"), if is_risk { 1 } else { 2 }, "{role}");
    }
}

#[test]
fn a_held_risk_stays_out_of_vault_and_going_back_to_edition_1_is_a_loosening() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let guard = policy_on("guard", "secret/root", "deny");
    project.write("countersign.yaml", "edition: 2").declare(&guard).apply().exits(0);

    // Moving the policy to another name deletes the old one, and so its `deny`.
    project.declare(
        policy_on("other", "secret/x", "read").replace("---", "---\nname: sys/policies/acl/guard"),
    );
    assert_eq!(project.planned("sys/policies/acl/guard")["alarms"], json!(["deny_removed"]));
    project.apply().exits(3);

    project.write("countersign.yaml", "").declare(guard + &policy("admin", "sudo"));
    assert_eq!(project.planned("approval")["diff"][0]["name"], "edition");
    project.apply().exits(3).says("2 held");
    assert!(vault.has("sys/policies/acl/guard") && !vault.has("sys/policies/acl/admin"));
    project.approve().exits(0);
    project.change("sudo", "sudo\", \"list").change("apps/*", "more/*").apply().exits(0);
    assert!(vault.text("sys/policies/acl/admin", "/policy").contains("more/*"));
}

#[test]
fn a_follow_up_that_may_grant_anything_is_gated_in_edition_2_alone() {
    for (config, gates) in [("", false), ("edition: 2", true)] {
        let vault = Vault::start();
        let project = Project::on(&vault);
        let outputs = |path: &str, name: &str| {
            let text = json!(format!("path \"{path}\" {{ capabilities = [\"sudo\"] }}"));
            project.module("app", format!("output \"text\" {{ value = {text} }}\noutput \"name\" {{ value = \"{name}\" }}\n"))
        };
        let reader = |path: &str, data: &str| {
            format!("---\npath: {path}\ndependencies: [app]\ndata: {{{data}}}\n")
        };
        outputs("apps/a", "low").write("countersign.yaml", config).declare(
            workspace("app", "")
                + &reader("sys/policies/acl/p", "policy: '<app:text>'")
                + &reader("auth/token/roles/r", "allowed_policies: [base, '<app:name>']")
                + &reader(
                    "auth/token/roles/free",
                    "allowed_policies: [base], path_suffix: '<app:name>'",
                ),
        );
        project.approve().exits(0);
        project.apply().exits(0).says("nothing to apply");

        outputs("sys/*", "root");
        for (name, is_gated) in [
            ("sys/policies/acl/p", gates),
            ("auth/token/roles/r", gates),
            ("auth/token/roles/free", false),
        ] {
            let change = project.planned(name);
            assert_eq!(
                (&change["gated"], change["fingerprint"].is_string()),
                (&json!(is_gated), is_gated),
                "{config}: {name}"
            );
        }
        project.apply().exits(if gates { 3 } else { 0 });
        let granted = || {
            let role = vault.get("auth/token/roles/r").to_string();
            [
                vault.text("sys/policies/acl/p", "/policy").contains("sys/*"),
                role.contains("\"root\""),
            ]
        };
        assert_eq!(granted(), [!gates; 2]);
        assert_eq!(vault.text("auth/token/roles/free", "/path_suffix"), "root");
        project.approve().exits(0);
        assert_eq!(granted(), [true; 2]);
        // The approval is used up.
        outputs("other/*", "root").apply().exits(if gates { 3 } else { 0 });
    }
}

#[test]
fn a_policy_that_is_read_from_a_secret_waits_when_the_secret_changes() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let text = |path: &str| format!("path \"{path}\" {{ capabilities = [\"sudo\"] }}");
    project
        .write("countersign.yaml", "edition: 2")
        .declare("path: sys/policies/acl/p\ndata: {policy: '<secret:a.b>'}\n");
    project.set("COUNTERSIGN_SECRET_A__B", &text("apps/a")).approve().exits(0);
    project.set("COUNTERSIGN_SECRET_A__B", &text("sys/*")).apply().exits(3);
    assert_eq!(vault.text("sys/policies/acl/p", "/policy"), text("apps/a"));
    project.approve().exits(0);
    assert_eq!(vault.text("sys/policies/acl/p", "/policy"), text("sys/*"));
}

#[test]
fn neither_an_edit_nor_a_repair_sends_a_templates_new_policies_without_approval() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let policies = || vault.get("auth/token/roles/r")["allowed_policies"].clone();
    project.write("countersign.yaml", "edition: 2").declare(
        "path: auth/token/roles/r\ndata: {allowed_policies: ['<secret:a.b>'], token_period: 1h}\n",
    );
    project.set("COUNTERSIGN_SECRET_A__B", "low").approve().exits(0);

    vault.post("auth/token/roles/r", json!({"token_period": "5h"}));
    project.set("COUNTERSIGN_SECRET_A__B", "root").run(&["refresh", "--all", "--repair"]).exits(3);
    assert_eq!(policies(), json!(["low"]));
    project.change("1h", "2h").apply().exits(3).says("`<secret:a.b>` is known only at apply");
    assert_eq!(policies(), json!(["low"]));
    project.approve().exits(0);
    assert_eq!(policies(), json!(["root"]));
}

#[test]
fn a_template_that_comes_to_name_another_policy_raises_that_policys_alarms() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let declare = |[low, ops]: [&str; 2]| {
        let named =
            |name: &str, policy: String| policy.replace("---", &format!("---\nname: {name}"));
        project.declare(
            named(low, policy_on("low", "a", "read"))
                + &named(ops, policy_on("ops", "pki/root", "sudo"))
                + "---\npath: auth/token/roles/r\ndependencies: [chosen]\ndata: {allowed_policies: ['<chosen:name>']}\n",
        )
    };
    declare(["chosen", "admin"]).write("countersign.yaml", "edition: 2").approve().exits(0);
    assert_eq!(
        declare(["earlier", "chosen"]).planned("auth/token/roles/r")["alarms"],
        json!(["sudo"])
    );
    for _ in 0..2 {
        project.apply().exits(3);
        assert_eq!(vault.get("auth/token/roles/r")["allowed_policies"], json!(["low"]));
    }
}

#[test]
fn a_role_does_not_gain_a_risk_from_a_policy_whose_own_change_is_held() {
    let admin = "---\npath: sys/policies/acl/ops\ndata:\n  policy: |\n    path \"sys/*\" { capabilities = [\"sudo\"] }\n    path \"sys/seal\" { capabilities = [\"deny\"] }\n";
    let role = |policies: &str| {
        format!("---\npath: auth/token/roles/r\ndata: {{allowed_policies: [{policies}]}}\n")
    };
    let vault = Vault::start();
    let project = Project::on(&vault);
    project
        .write("countersign.yaml", "edition: 2")
        .declare(admin.to_owned() + &policy_on("low", "a", "read"))
        .approve()
        .exits(0);
    for policy in [policy_on("ops", "apps/a", "read"), String::new()] {
        project.declare(policy + &policy_on("low", "a", "read") + &role("ops"));
        project.apply().exits(3).says("2 held").says("until the change to `ops` is applied");
        assert!(!vault.has("auth/token/roles/r"));
    }
    // Neither text of this policy is a risk.
    project
        .declare(admin.to_owned() + &policy_on("low", "b", "read") + &role("low"))
        .apply()
        .exits(0);
}

/// A deletion is merged without approval, and a later pull request is approved and merged.
fn approve_a_later_pull_request(config: &str, run_is_skipped: bool) -> (Team, u64) {
    let team = Team::new(Flavor::GitHub, config);
    team.start_from(|files| _ = files.write("a.yaml", mount("a", "kv")));
    team.merge(team.propose(|files| _ = files.remove("a.yaml")), "squash");
    if !run_is_skipped {
        team.apply().exits(3);
    }
    let later = team.propose(|files| _ = files.declare(policy_on("p", "x", "read")));
    team.approve(later);
    (team, later)
}

#[test]
fn in_edition_1_a_later_review_releases_a_held_deletion_and_the_comment_says_so() {
    let (team, later) = approve_a_later_pull_request("", false);
    team.assert_comment(later, "plan", "**Approving this pull request also releases 1 change**");
    team.assert_comment(
        later,
        "plan",
        "**destructive**, held since an earlier merge; **approving this",
    );
    assert!(!team.comments(later, "plan")[0].contains("No approval is needed"));
    team.merge_and_apply(later).exits(0);
    assert!(!team.vault.has("sys/mounts/a"));
}

#[test]
fn in_edition_2_only_a_command_releases_a_held_deletion() {
    for run_is_skipped in [false, true] {
        let (team, later) = approve_a_later_pull_request("edition: 2", run_is_skipped);
        if !run_is_skipped {
            let command =
                format!("only `/countersign approve {}` on pull request 1", team.held_id(1));
            team.assert_comment(later, "plan", &command);
            assert!(team.comments(later, "approval").is_empty());
        }
        team.merge_and_apply(later).exits(3);
        assert!(team.vault.has("sys/mounts/a") && team.vault.has("sys/policies/acl/p"));
        team.command(1, "reviewer", &format!("/countersign approve {}", team.held_id(1))).exits(0);
        assert!(!team.vault.has("sys/mounts/a"));
    }
}

#[test]
fn in_edition_2_the_command_of_a_later_pull_request_releases_only_its_own_changes() {
    for (was_opened_first, is_reviewed) in [(false, false), (true, false), (false, true)] {
        let team = Team::new(Flavor::GitHub, "edition: 2");
        team.start_from(|files| _ = files.write("a.yaml", mount("a", "kv")).declare(""));
        let open_later =
            || team.open(|files| _ = files.write("p.yaml", policy_on("p", "x", "sudo")));
        let opened = was_opened_first.then(open_later);
        let earlier = team.propose(|files| _ = files.remove("a.yaml").declare(policy("q", "read")));
        team.merge_and_apply(earlier).exits(3);
        let earlier_id = team.held_id(earlier);

        let later = opened.unwrap_or_else(open_later);
        team.plan(later).exits(0);
        let comment = team.comments(later, "plan").remove(0);
        let mut commands =
            comment.split('`').filter(|code| code.starts_with("/countersign approve"));
        let printed = commands.find(|command| !command.contains(&earlier_id)).unwrap();
        if is_reviewed {
            team.approve(later);
        }
        team.merge_and_apply(later).exits(3).says(&earlier_id);
        team.apply().exits(3);
        team.command(later, "reviewer", printed).exits(3);
        assert!(team.vault.has("sys/mounts/a") && team.vault.has("sys/policies/acl/p"));
        team.command(earlier, "reviewer", &format!("/countersign approve {earlier_id}")).exits(0);
        assert!(!team.vault.has("sys/mounts/a"));
    }
}

#[test]
fn in_edition_2_changes_that_were_held_together_keep_their_one_id() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project.write("countersign.yaml", "edition: 2").declare(mount("a", "kv")).apply().exits(0);
    let id_after_apply =
        || project.apply().exits(3).all().rsplit(' ').next().unwrap().trim().to_owned();
    project.declare(policy_on("p", "x", "sudo") + &policy_on("plain", "x", "read"));
    let first = id_after_apply();
    assert_eq!(id_after_apply(), first);

    project.write("later.yaml", policy_on("later", "x", "sudo"));
    project.apply().exits(3).says(&format!("only plan `{first}` releases it"));
    project.run(&["apply", "--approve", &id_after_apply()]).exits(3);
    assert!(vault.has("sys/mounts/a") && vault.has("sys/policies/acl/later"));
    project.run(&["apply", "--approve", &first]).exits(0);
    assert!(!vault.has("sys/mounts/a"));
}

#[test]
fn in_edition_2_a_pull_requests_own_review_counts_after_a_run_could_not_read_it() {
    let team = Team::new(Flavor::GitHub, "edition: 2");
    team.start_from(|files| _ = files.declare(mount("a", "kv")));
    let pull = team.propose(|files| _ = files.declare(""));
    team.approve(pull);
    team.intercept(|_, _| server::Response::bytes(503, "").with("retry-after", 0));
    team.merge_and_apply(pull).exits(3);
    team.pass_all();
    team.apply().exits(0);
    assert!(!team.vault.has("sys/mounts/a"));
}

#[test]
fn a_wildcard_is_no_alarm_inside_what_the_same_plan_creates() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let secret = |path: &str| format!("---\npath: apps/data/{path}\ndata: {{data: {{a: b}}}}\n");
    let before = mount("apps", "kv-v2") + &secret("old/db");
    project.declare(&before).apply().exits(0);
    let created = before + &mount("team", "kv-v2") + &secret("new/db") + &secret("old/more");
    for (path, is_alarm) in [
        ("team/data/*", false),
        ("team/+/x", false),
        ("apps/data/new/*", false),
        ("apps/metadata/new/*", false),
        ("team*", true),
        ("+/data/*", true),
        ("apps/data/new*", true),
        ("apps/data/old/*", true),
        ("apps/data/unknown/*", true),
    ] {
        let change = project
            .declare(created.clone() + &policy_on("p", path, "read"))
            .planned("sys/policies/acl/p");
        assert_eq!(change["alarms"] == json!(["new_wildcard"]), is_alarm, "{path}");
    }
}

#[test]
fn letting_someone_else_log_in_is_an_alarm_and_narrowing_is_not() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let manifests = r#"
path: sys/auth/people
data: {type: userpass}
---
name: accessors
path: sys/auth
method: GET
dependencies: [sys/auth/people]
---
name: admins
path: identity/group/name/admins
data: {type: external, policies: [admin]}
---
name: alias
path: identity/group-alias
dependencies: [admins, accessors]
data: {name: operators, mount_accessor: "<accessors:people/.accessor>", canonical_id: "<admins:id>"}
---
path: sys/auth/approle
data: {type: approle}
---
name: role
path: auth/approle/role/ci
data: {token_policies: [admin], token_ttl: 1h, secret_id_bound_cidrs: [10.0.0.0/8, 127.0.0.0/8]}
"#;
    let alarms = |name: &str| project.planned(name)["alarms"].clone();
    project.declare(manifests);
    assert_eq!([alarms("alias"), alarms("role")], [json!([]), json!([])]);
    project.apply().exits(0);
    for (name, from, to, is_alarm) in [
        ("alias", "operators", "everyone", true),
        ("role", "10.0.0.0/8,", "0.0.0.0/0,", true),
        ("role", ", secret_id_bound_cidrs: [10.0.0.0/8, 127.0.0.0/8]", "", true),
        ("role", "10.0.0.0/8,", "", false),
        ("role", "1h", "2h", false),
    ] {
        project.declare(manifests).change(from, to);
        assert_eq!(alarms(name) == json!(["wider_login"]), is_alarm, "{from} to {to}");
    }
    project
        .declare(manifests)
        .change("operators", "everyone")
        .comment()
        .says("**wider login** in `alias`");
}
