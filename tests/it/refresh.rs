//! Workspace drift, scheduled runs and the drift issue.

use crate::support::forge::{Flavor, Team};
use crate::support::registry::Registry;
use crate::support::tofu::{workspace, workspace_of};
use crate::support::*;

fn spoil(project: &Project, name: &str) {
    std::fs::write(format!("{}/{name}", project.cloud()), "by hand").unwrap();
}

#[test]
fn each_workspace_is_checked_as_it_was_applied_and_repaired_as_its_mode_says() {
    let project = Project::new();
    let modes = [
        ("watched", "mode: plan}"),
        ("mended", "mode: apply}"),
        ("gated", "mode: apply}, approval: manual"),
        ("edited", "mode: apply}, vars: {content: one}"),
    ];
    for (name, _) in modes.iter() {
        project.module(name, project.file_module(name));
    }
    project
        .declare(
            modes
                .map(|(name, rest)| workspace(name, &format!("refresh: {{interval: 1h, {rest}")))
                .concat(),
        )
        .approve()
        .exits(0);
    project.forbid_tofu().run(&["refresh"]).exits(0).says("watched: not due");
    project.allow_tofu().change("content: one", "content: two");
    assert_eq!(
        (project.drifted(), project.condition("edited", "Drifted")),
        (vec![], "False NoDrift".into())
    );

    for (name, _) in modes.iter() {
        spoil(&project, name);
    }
    let before = project.run(&["state", "show", "watched", "--tofu"]).stdout;
    project
        .run(&["refresh", "--all"])
        .exits(3)
        .says("create local_file.it")
        .says("`edited` is not repaired");
    assert_eq!(
        modes.map(|(name, _)| project.in_cloud(name).unwrap()),
        ["by hand", "made", "by hand", "by hand"]
    );
    assert_eq!(
        modes.map(|(name, _)| project.condition(name, "Drifted").starts_with("True")),
        [true, false, true, true]
    );
    assert_eq!(project.status("watched")["lastPlan"]["counts"]["add"], 1);
    assert_eq!(project.run(&["state", "show", "watched", "--tofu"]).stdout, before);

    project
        .run(&["apply", "--approve", project.status("gated")["lastPlan"]["id"].as_str().unwrap()])
        .exits(0);
    assert_eq!(
        modes.map(|(name, _)| project.in_cloud(name).unwrap()),
        ["by hand", "made", "made", "two"]
    );

    // A check that fails must not make the next apply run, and so repair, a Workspace that is only watched.
    project.forbid_tofu().run(&["refresh", "--all"]).exits(1);
    assert_eq!(
        (
            project.condition("watched", "Drifted"),
            project.status("watched")["consecutiveFailures"].clone()
        ),
        ("True DriftFound".into(), json!(1))
    );
    project.apply().exits(0);
}

/// State has no way to wind the clock, so a refresh is made due by giving the unit its setting anew.
fn make_due(team: &Team, config: &str) {
    team.push_to_main(|files| {
        _ = files.write("countersign.yaml", "state: {store: git}\napproval: {vault: manual}");
    });
    team.laptop.run(&["refresh", "--all"]);
    team.push_to_main(|files| {
        _ = files.write(
            "countersign.yaml",
            format!("state: {{store: git}}\napproval: {{vault: manual}}\n{config}"),
        );
    });
}

fn the_drift_issue_lists_takes_approval_and_closes(flavor: Flavor) {
    let team = Team::new(flavor, "approval: {vault: manual}\nvault: {refresh: {interval: 1h}}");
    team.start_from(|files| _ = files.declare(policy("a", "read") + &policy("b", "read")));
    team.on_schedule().exits(0).says("not due");
    assert!(team.issues().is_empty());

    team.vault.post("sys/policies/acl/a", json!({"policy": "# by hand\n/*\n/close\n*/\n"}));
    make_due(&team, "vault: {refresh: {interval: 1h}}");
    team.on_schedule().exits(0).says("1 drifted");
    let [(number, body, true)] = &team.issues()[..] else { panic!("{:?}", team.issues()) };
    assert!(
        body.contains("1 drifted")
            && body.contains("# by hand")
            && !body.contains("/countersign approve"),
        "{body}"
    );

    // A change that is held on its pull request is not the issue's to release.
    let pull =
        team.propose(|files| _ = files.declare(policy("a", "read") + &policy("b", "update")));
    team.merge_and_apply(pull).exits(3);
    make_due(&team, "vault: {refresh: {interval: 1h, mode: apply}}");
    team.on_schedule().exits(3);
    let [(_, body, true)] = &team.issues()[..] else { panic!("{:?}", team.issues()) };
    let command = format!(
        "/countersign approve {}",
        &body.split_once("/countersign approve ").unwrap().1[..32]
    );
    team.command_on_issue(*number, "reader", &command).exits(3);
    assert!(team.vault.text("sys/policies/acl/a", "/policy").contains("by hand"));
    team.command_on_issue(*number, "reviewer", &command)
        .exits(3)
        .says("updated sys/policies/acl/a");
    assert!(["a", "b"].iter().all(|name| {
        team.vault.text(&format!("sys/policies/acl/{name}"), "/policy").contains("read")
    }));
    assert!(
        matches!(&team.issues()[..], [(_, body, false)] if body.contains("no drift is left")),
        "{:?}",
        team.issues()
    );
    assert_eq!(team.laptop.log()[0]["approvers"], json!(["reviewer"]));
}

#[test]
fn on_github() {
    the_drift_issue_lists_takes_approval_and_closes(Flavor::GitHub);
}

#[test]
fn on_gitlab() {
    the_drift_issue_lists_takes_approval_and_closes(Flavor::GitLab);
}

#[test]
fn on_gitea() {
    the_drift_issue_lists_takes_approval_and_closes(Flavor::Gitea);
}

#[test]
fn a_schedule_takes_a_rotated_secret_through_the_gate() {
    let team = Team::new(Flavor::GitHub, "");
    team.laptop.set("COUNTERSIGN_SECRET_APP__CONTENT", "first-canary");
    let spec = "approval: manual, varsFrom: [{secretRef: {name: app, key: content}}]";
    team.start_from(|files| {
        _ = files.module("app", files.file_module("app")).declare(workspace("app", spec));
    });
    team.laptop.set("COUNTERSIGN_SECRET_APP__CONTENT", "second-canary");
    team.on_schedule().exits(3);
    let (number, body, _) = team.issues().remove(0);
    assert_eq!(team.laptop.in_cloud("app").unwrap(), "first-canary");
    assert_hidden(&["first-canary", "second-canary"], &body);

    team.command_on_issue(
        number,
        "reviewer",
        &format!(
            "/countersign approve {}",
            &body.split_once("/countersign approve ").unwrap().1[..32]
        ),
    )
    .exits(0);
    assert_eq!(
        (team.laptop.in_cloud("app").unwrap(), team.issues()[0].2),
        ("second-canary".into(), false)
    );
}

#[test]
fn nobody_releases_their_own_push_through_the_issue() {
    let team = Team::new(Flavor::GitHub, "approval: {vault: manual}");
    team.start_from(|files| _ = files.declare(policy("a", "read")));
    let approve_as = |user: &str| {
        let (number, body, _) = team.issues().pop().unwrap();
        team.command_on_issue(
            number,
            user,
            &format!(
                "/countersign approve {}",
                &body.split_once("/countersign approve ").unwrap().1[..32]
            ),
        )
    };
    team.push_to_main(|files| _ = files.declare(policy("a", "list")));
    team.apply().exits(3);
    team.on_schedule().exits(3);
    approve_as("second").exits(3).says("second is the author");
    approve_as("reviewer").exits(0);

    // This push starts no run, so nobody is known not to be its author.
    team.push_to_main(|files| _ = files.declare(policy("a", "sudo")));
    team.on_schedule().exits(3);
    approve_as("reviewer").exits(3).says("no run saw by whom");
    team.laptop.approve().exits(0);
}

const COPY: &str =
    "---\npath: secret/data/copy\ndependencies: [app]\ndata: {data: {word: <app:word>}}\n";

#[test]
fn a_schedule_follows_a_moved_tag() {
    let (team, registry) = (Team::new(Flavor::GitHub, ""), Registry::start());
    let publish = |word: &str| {
        registry.push_zip(
            "acme/app:1",
            &[("main.tf", &format!("output \"word\" {{ value = \"{word}\" }}"))],
        )
    };
    publish("one");
    team.laptop
        .set("COUNTERSIGN_SECRET_REGISTRY__USERNAME", registry::USER)
        .set("COUNTERSIGN_SECRET_REGISTRY__PASSWORD", registry::PASSWORD);
    let module = format!(
        "source: 'oci://{}/acme/app', tag: '1', pullSecretRef: {{name: registry}}",
        registry.host
    );
    let manifests = workspace_of("app", &module, "") + COPY;
    team.start_from(|files| _ = files.declare(&manifests));
    publish("two");
    team.on_schedule().exits(0);
    assert_eq!(team.vault.text("secret/data/copy", "/data/word"), "two");
}

#[test]
fn a_refresh_keeps_an_unapplied_rename_out_of_the_state() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let manifests = workspace("app", "") + COPY + &policy("p", "read");
    project
        .module("app", "output \"word\" { value = \"one\" }")
        .declare(&manifests)
        .apply()
        .exits(0);

    vault.post("sys/policies/acl/p", json!({"policy": "# by hand"}));
    project
        .declare(
            workspace_of("new", "source: ./app", "renamedFrom: app")
                + &COPY.replace("app", "new")
                + &policy("p", "read"),
        )
        .run(&["refresh", "--all", "--repair"])
        .exits(0)
        .says("1 applied");
    project.declare(&manifests).assert_settled();
}
