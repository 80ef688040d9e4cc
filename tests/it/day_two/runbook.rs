//! Runs the commands of docs/runbook.md, section by section.

use std::path::Path;

use super::{APP, deny_by_hand, is_denied, secret_id_with};
use crate::support::project::BINARY;
use crate::support::tofu::workspace;
use crate::support::*;

/// The `sh` blocks of one section. Each has to be run before this is dropped.
struct Section<'a> {
    project: &'a Project,
    blocks: std::vec::IntoIter<String>,
}

fn page() -> String {
    std::fs::read_to_string(repo_root().join("docs/runbook.md")).unwrap()
}

impl<'a> Section<'a> {
    fn of(heading: &str, project: &'a Project) -> Self {
        let page = page();
        let text = page
            .split("\n## ")
            .find(|section| section.starts_with(&format!("{heading}\n")))
            .unwrap();
        let blocks =
            text.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap().to_owned());
        Self { project, blocks: Vec::from_iter(blocks).into_iter() }
    }

    /// Runs the next block, until a command fails.
    fn run(&mut self) -> Run {
        let path = format!("{}:{}", Path::new(BINARY).parent().unwrap().display(), search_path());
        Run::of(
            self.project
                .command_of("/bin/sh", &["-ec", &self.blocks.next().unwrap()])
                .env("PATH", path),
        )
    }
}

impl Drop for Section<'_> {
    fn drop(&mut self) {
        assert!(std::thread::panicking() || self.blocks.len() == 0, "not run: {:?}", self.blocks);
    }
}

#[test]
fn every_command_of_the_runbook_does_what_it_says() {
    let vault = Vault::start();
    let project = Project::in_git();
    project.set("VAULT_ADDR", &vault.address).set("VAULT_TOKEN", &vault.token).new_key();
    project.write("countersign.yaml", "edition: 2\nvault: {refresh: {interval: 1m, mode: apply}}");
    project
        .write("login.yaml", secret_id_with("rotate: {every: 30d, overlap: 1d}"))
        .declare(policy("app", "read"))
        .commit();
    project.apply().exits(0);
    let sections = [incident, rollback, failed_apply, stuck_lock, leaked_key, audit];
    assert_eq!(page().matches("\n## ").count(), sections.len());
    for section in sections {
        section(&project, &vault);
    }
}

fn incident(project: &Project, vault: &Vault) {
    let mut section = Section::of("An incident", project);
    section.run().exits(0).says("Paused=True");
    deny_by_hand(vault);
    project.run(&["refresh", "--all"]).exits(3);
    section.run().exits(0).says("To keep it");
    assert!(is_denied(vault));
    section.run().exits(0);
    assert!(!is_denied(vault));
}

fn rollback(project: &Project, vault: &Vault) {
    let mut section = Section::of("A rollback", project);
    let commit = project.declare(policy("app", "list")).commit();
    project.apply().exits(0);
    section.run().exits(0).says(&commit[..7]);
    project.set("COMMIT", &commit);
    section.run().exits(0).says("1 to update");
    project.apply().exits(0);
    assert!(vault.text(APP, "/policy").contains("read"));
}

fn failed_apply(project: &Project, _: &Vault) {
    let mut section = Section::of("A failed apply", project);
    let check = format!("test -e {}/mended", project.home.path().display());
    project.module("db", format!("resource \"terraform_data\" \"it\" {{\n  provisioner \"local-exec\" {{\n    command = \"{check}\"\n  }}\n}}\n"));
    project.write("db.yaml", workspace("db", "")).commit();
    project.apply().exits(1);
    section.run().exits(0).says("failed db");
    section.run().exits(0);
    assert!(project.read(".countersign/logs/db.log").contains("[DEBUG]"));
    project.write("../mended", "");
    section.run().exits(0).says("1 applied");
}

fn stuck_lock(project: &Project, _: &Vault) {
    let mut section = Section::of("A stuck lock", project);
    // This `tofu` kills the run that has started it.
    project
        .write("db.yaml", workspace("db", "replace: [{address: terraform_data.it, revision: 1}]"))
        .commit();
    project.wrap_tofu("[ \"$1\" != apply ] || { kill -KILL $PPID; exit 1; }").apply().exits(-1);
    project.allow_tofu().set("LOCK_ID", project.status("db")["lock"]["id"].as_str().unwrap());
    section.run().exits(0).says("StateLocked=True");
    section.run().exits(0).says("Unlocked").says("an earlier apply was killed");
    section.run().exits(0).says("replaced `terraform_data.it`");
}

fn leaked_key(project: &Project, vault: &Vault) {
    let mut section = Section::of("A leaked key", project);
    let leaked = vault.published_secret_id();
    project.edit("login.yaml", "overlap: 1d}", "overlap: 0s}\nrevision: 1").commit();
    project.apply().exits(0);
    section.run().exits(0).says("revoked login");
    assert!(!vault.accepts(&leaked) && vault.accepts(&vault.published_secret_id()));

    section.run().exits(0).says("Verified");
    project.run(&["status"]).exits(1).says("wrong key");
    project.set("COUNTERSIGN_STATE_KEY", project.read("../new-state-key").trim()).assert_settled();
}

fn audit(project: &Project, _: &Vault) {
    let mut section = Section::of("An auditor's visit", project);
    let key =
        project.run(&["state", "verify", "--format", "json"]).exits(0).json()["public_key"].take();
    project
        .set("PUBLIC_KEY", key.as_str().unwrap())
        .set("COUNTERSIGN_STATE_KEY", "")
        .set("VAULT_TOKEN", "");
    project.set("SERIAL", &project.log()[0]["serial"].to_string());
    section
        .run()
        .exits(0)
        .says("Verified")
        .says("pause sys/policies/acl/app by operator")
        .says("(repair)")
        .says("INC-42");
}
