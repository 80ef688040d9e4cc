//! `examples/organisation`: twelve teams in three environments.

use crate::support::forge::Flavor;
use crate::support::organisation::Organisation;
use crate::support::*;

#[test]
fn the_example_is_short_and_one_review_takes_a_policy_line_to_every_team_and_vault() {
    let example = repo_root().join("examples/organisation");
    let read = |path: &std::path::Path| std::fs::read_to_string(path).unwrap();
    let lines: usize =
        files_in(&example, "yaml").iter().map(|file| read(file).lines().count()).sum();
    assert!(lines < 120, "{lines}");

    let all = Organisation::without_state(Flavor::GitHub, &read(&example.join("countersign.yaml")));
    all.add_team("security", &["reviewer"]);
    all.add_team("payments", &["reviewer"]);
    let pull = all.open(|files| {
        Run::of(tool("cp").arg("-R").arg(example.join(".")).arg(&files.dir)).exits(0);
        files.edit("countersign.yaml", "@example/", "@acme/");
        for (name, host) in
            all.names.iter().zip(["vault.dev.example", "vault.staging.example", "vault.example"])
        {
            files.edit("countersign.yaml", &format!("https://{host}"), &all.vault(name).proxy.url);
            files
                .set(&organisation::variable("VAULT_ADDR", name), "")
                .run(&["state", "init", "--env", name])
                .exits(0);
        }
    });
    all.plan(pull).exits(0).lacks("warning");
    all.approve(pull);
    all.merge(pull, "squash");
    assert_eq!(all.apply_all(), [0, 0, 0], "{}", all.transcript.borrow());
    for (name, ttl) in [("dev", 3600), ("prod", 900)] {
        let vault = all.vault(name);
        assert_eq!(
            (
                vault.count("identity/group-alias/id"),
                &vault.get("auth/approle/role/search")["token_ttl"]
            ),
            (12, &json!(ttl))
        );
        assert!(
            vault
                .text("platform/data/database", "/data/url")
                .ends_with(&format!("@db.{name}.example/app"))
        );
        assert!(
            vault
                .text("sys/policies/acl/search-people", "/policy")
                .contains(&vault.text("sys/auth/sso", "/accessor"))
        );
    }

    let rule = "          path \"teams/<var:team>/metadata/*\" { capabilities = [\"list\"] }\n";
    let pull = all.propose(|files| {
        _ = files.edit("components/team.yaml", "policy: |\n", &format!("policy: |\n{rule}"));
    });
    let comment =
        all.comment(pull, "plan").says("and 10 more").says("**1 from `payments`**").stdout;
    assert!(comment.chars().count() < 4000, "{}: {comment}", comment.len());
    all.approve(pull);
    all.merge(pull, "squash");
    for (done, name) in all.names.iter().enumerate() {
        all.names[done + 1..].iter().for_each(|later| _ = all.apply(later).exits(3));
        assert!(
            !all.vault(name).text("sys/policies/acl/search-apps", "/policy").contains("metadata")
        );
        all.apply(name).exits(0).says("12 applied");
        assert!(
            all.vault(name)
                .text("sys/policies/acl/search-apps", "/policy")
                .contains("teams/search/metadata/*")
        );
    }
    assert_eq!(all.comments(pull, "").len(), 3);

    all.sync();
    let plans = all
        .laptop
        .write("teams.yaml", all.laptop.read("teams.yaml") + "    - {team: thirteenth}\n")
        .plan();
    all.names.iter().for_each(|name| {
        assert_eq!(plans["environments"][name]["changes"].as_array().unwrap().len(), 6);
    });
}

#[test]
fn the_examples_rules_and_tests_catch_what_their_names_say() {
    let plan_with = |file: &str, from: &str, to: &str| {
        let project = Project::new();
        Run::of(
            tool("cp").arg("-R").arg(repo_root().join("examples/organisation/.")).arg(&project.dir),
        )
        .exits(0);
        project.edit("countersign.yaml", "state: {store: git}\n", "").edit(file, from, to);
        project.run(&["plan", "--env", "dev", "--format", "markdown"])
    };
    let (component, apps) =
        ("components/team.yaml", r#"teams/<var:team>/data/*" { capabilities = ["read"]"#);
    plan_with(component, apps, apps)
        .exits(0)
        .says("**1 from `security`**")
        .says("**1 from `payments`**");
    plan_with(component, apps, &apps.replace("\"read\"", "\"read\", \"sudo\""))
        .exits(1)
        .says("the rule `no-sudo` denies");
    plan_with("policies/people.hcl", "<var:team>/data/*", "+/data/shared")
        .exits(1)
        .says("has create, read, update on `teams/payments/data/shared`");
}
