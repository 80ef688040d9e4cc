//! Runs the recipes of the manual.

use crate::support::aws::{FIRST_KEY, Iam};
use crate::support::postgres::{PASSWORD, Postgres};
use crate::support::*;

fn recipe(heading: &str) -> String {
    let page = std::fs::read_to_string(repo_root().join("docs/recipes.md")).unwrap();
    let (_, rest) = page.split_once(&format!("## {heading}\n")).unwrap();
    rest.split("```").nth(1).unwrap().strip_prefix("yaml\n").unwrap().to_owned()
}

#[test]
fn a_two_tier_pki_issues_from_the_new_ca_after_a_rotation() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project
        .declare(recipe("A two-tier PKI"))
        .run(&["plan", "--rehearse"])
        .exits(0)
        .says("Rehearsed 8 changes");
    project.apply().exits(0);
    let issuer = || {
        vault.post("pki/issue/services", json!({"common_name": "a.services.example"}))["data"]["issuing_ca"].take()
    };
    let first = issuer();
    project
        .change("revision: 1", "revision: 2")
        .run(&["plan", "--rehearse"])
        .exits(0)
        .says("Rehearsed 4 changes")
        .lacks("goes on issuing");
    project.apply().exits(3);
    project.approve().exits(0);
    assert_ne!(issuer(), first);
    assert_eq!(
        (vault.count("pki/issuers"), vault.count("pki-root/issuers"), project.drifted()),
        (2, 1, vec![])
    );
    project.assert_settled();
}

#[test]
fn a_database_with_a_rotated_root_survives_edits_and_drops_its_users_on_removal() {
    let (vault, postgres) = (Vault::start(), Postgres::start());
    let project = Project::on(&vault);
    let all = recipe("A database with a rotated root")
        .replace("postgresql://{{username}}:{{password}}@db.example:5432/shop", &postgres.url())
        .replace("username: vault", "username: admin");
    project
        .set("COUNTERSIGN_SECRET_SHOP_DATABASE__PASSWORD", PASSWORD)
        .declare(&all)
        .apply()
        .exits(0);
    let logs_in = |user: &str, password: &str| {
        let body = json!({"plugin_name": "postgresql-database-plugin", "connection_url": postgres.url(), "username": user, "password": password});
        vault.call("POST", "probe/config/a", body).0 < 300
    };
    vault.post("sys/mounts/probe", json!({"type": "database"}));
    assert!(!logs_in("admin", PASSWORD));

    project.change("[shop]", "[shop, other]").apply().exits(0);
    vault.post("database/config/shop", json!({"allowed_roles": "by-hand"}));
    project.run(&["refresh", "--all", "--repair"]).exits(0).says("updated shop-database");
    project.change("revision: 1", "revision: 2").apply().exits(0);
    let issued = vault.get("database/creds/shop");
    let is_valid =
        || logs_in(issued["username"].as_str().unwrap(), issued["password"].as_str().unwrap());
    assert!(is_valid());

    assert_eq!(
        project.declare(mount("database", "database")).planned("shop-database")["destructive"],
        true
    );
    project.declare("").approve().exits(0);
    assert!(!vault.has("sys/mounts/database") && !is_valid());
    project.assert_settled();
}

#[test]
fn a_rotated_cloud_key_is_no_drift_and_is_never_overwritten_ungated() {
    if !is_isolated() {
        return;
    }
    let (vault, iam) = (Vault::start(), Iam::start());
    let project = Project::on(&vault);
    let all = recipe("Cloud credentials")
        .replace("  region:", &format!("  iam_endpoint: {}\n  region:", iam.server.url));
    project
        .set("COUNTERSIGN_SECRET_AWS__ACCESS_KEY", FIRST_KEY)
        .set("COUNTERSIGN_SECRET_AWS__SECRET_KEY", "canary-first");
    project.declare(all).apply().exits(0);
    let works =
        || iam.knows(vault.get("aws/creds/deploy")["access_key"].as_str().unwrap_or_default());
    assert!(!iam.knows(FIRST_KEY) && works());
    assert_eq!(project.drifted(), [""; 0]);

    project
        .change("  region:", "  max_retries: 2\n  region:")
        .apply()
        .exits(0)
        .says("updated aws-root");
    vault.post("aws/config/root", json!({"max_retries": 9}));
    project.run(&["refresh", "--all", "--repair"]).exits(0).says("updated aws-root");
    assert!(works());

    project.set("COUNTERSIGN_SECRET_AWS__SECRET_KEY", "half").apply().exits(1).says("has replaced");
    project.set("COUNTERSIGN_SECRET_AWS__SECRET_KEY", "canary-first");
    project
        .change("name: aws-root", "name: aws-root\nrevision: 1")
        .apply()
        .exits(3)
        .says("that Vault has rotated");
    assert!(works());
    assert_hidden(&["canary-first"], &project.transcript.borrow());
}
