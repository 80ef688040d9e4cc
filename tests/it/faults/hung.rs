//! A Workspace that hangs, and runs that are killed or go on beside it.

use std::time::Duration;

use super::process::{Running, Signal, anything_runs_in};
use super::site::{Site, unlock};
use super::{dice, figure, rounds};
use crate::support::tofu::workspace;
use crate::support::*;

const READER: &str = "---\nname: reader\npath: secret/data/id\ndependencies: [slow]\ndata: {data: {id: <slow:id>}}\n";

/// Starts an apply of `manifests` and the Workspace `slow`, and returns once only that is locked. It hangs until
/// [`let_go`] is called.
fn hung(site: &Site, manifests: &str) -> (Running, Project) {
    let home = site.author.home.path().display();
    let module = format!(
        "resource \"terraform_data\" \"it\" {{\n  provisioner \"local-exec\" {{\n    command = \"touch {home}/started; while test -e {home}/started; do sleep 0.1; done\"\n  }}\n}}\noutput \"id\" {{ value = terraform_data.it.id }}\n"
    );
    site.author
        .module("slow", module)
        .module("quick", "resource \"terraform_data\" \"it\" {}")
        .write("slow.yaml", workspace("slow", ""));
    site.publish(manifests);
    let job = site.checkout();
    let mut running = Running::apply(&job);
    let is_free = |unit| site.author.status(unit)["lock"].is_null();
    assert!(running.reaches(|| site.author.home.path().join("started").exists()));
    wait_until("only the hung Workspace is locked", || is_free("vault") && is_free("quick"));
    (running, job)
}

fn let_go(site: &Site) {
    site.author.remove("../started");
}

#[test]
fn an_urgent_policy_is_applied_beside_a_hung_workspace_and_that_runs_end_undoes_nothing() {
    let site = Site::new();
    let old = site.author.git(&["rev-parse", "HEAD"]);
    let (running, _job) =
        hung(&site, &(policy("app", "read") + &mount("kv", "kv") + &workspace("quick", "")));
    assert_eq!(
        ["vault", "quick"].map(|unit| site.author.condition(unit, "Ready")),
        ["True Succeeded"; 2]
    );
    site.author.git(&["checkout", "--quiet", &old]);
    site.author.apply().exits(1).says("--allow-behind");
    site.author.git(&["checkout", "--quiet", "main"]);

    site.author.edit("countersign.yaml", "auto", "destructive");
    site.publish(&(policy("app", "deny") + &workspace("quick", "")));
    site.author
        .apply()
        .exits(4)
        .says("updated sys/policies/acl/app")
        .says("held: delete sys/mounts/kv");
    let_go(&site);
    running.finish().exits(0);
    assert!(site.vault.text("sys/policies/acl/app", "/policy").contains("deny"));
    assert_eq!(site.author.changes(), ["delete sys/mounts/kv"]);
    assert_eq!(site.author.condition("vault", "AwaitingApproval"), "True ApprovalRequired");
    let record = site.author.run(&["state", "show"]).exits(0).json()["record"].take();
    assert_eq!(record["settings"]["approval"]["vault"], "destructive");
}

#[test]
fn vault_is_unlocked_while_its_work_waits_for_a_workspace_and_is_locked_again() {
    let site = Site::new();
    let (running, _job) = hung(&site, &(policy("app", "read") + READER));
    let_go(&site);
    running.finish().exits(0).says("created reader");
    site.author.assert_settled();
}

#[test]
fn work_that_has_waited_for_a_workspace_yields_to_a_later_run_and_to_a_pause() {
    for is_paused in [false, true] {
        let site = Site::new();
        let (running, _job) = hung(&site, &(policy("app", "read") + READER));
        if is_paused {
            site.author.run(&["pause", "reader", "--reason", "incident"]).exits(0);
        } else {
            site.publish(&(policy("app", "deny") + READER));
            site.author.apply().exits(4).says("updated sys/policies/acl/app");
        }
        let_go(&site);
        let (code, why) =
            if is_paused { (3, "incident") } else { (4, "another run has changed Vault") };
        running.finish().exits(code).says(why);
        assert_eq!(site.author.changes(), ["create reader"]);
    }
}

#[test]
fn a_tofu_that_ignores_its_timeout_is_killed() {
    let project = Project::new();
    project
        .wrap_tofu("[ \"$1\" != apply ] || { trap '' INT; sleep 600; }")
        .module("app", "resource \"terraform_data\" \"it\" {}");
    Running::apply(project.declare(workspace("app", "timeout: 5s")))
        .finish()
        .exits(1)
        .says("did not stop when it was interrupted, and was killed");
    wait_until("tofu is gone", || !anything_runs_in(&project));
    project.allow_tofu().apply().exits(3).says("its last apply was killed");
}

/// Each round replaces a resource whose provisioner counts how often it is made.
#[test]
fn no_kill_lets_a_workspace_make_a_resource_twice_unasked() {
    let (project, mut dice) = (Project::new(), dice());
    let count = project.home.path().join("count");
    let module = format!(
        "resource \"terraform_data\" \"it\" {{\n  provisioner \"local-exec\" {{\n    command = \"echo >> {}; sleep 0.2\"\n  }}\n}}\n",
        count.display()
    );
    project
        .set("TMPDIR", project.home.path().to_str().unwrap())
        .module("app", module)
        .declare(workspace("app", ""))
        .apply()
        .exits(0);
    let (made, mut kills, mut held) = (|| project.read(&count).len(), 0, 0);
    for revision in 1..=rounds(2, 60) {
        let (before, serial) = (made(), project.log()[0]["serial"].as_u64().unwrap());
        project.declare(workspace(
            "app",
            &format!("replace: [{{address: terraform_data.it, revision: {revision}}}]"),
        ));
        let mut running = Running::apply(&project);
        running.reaches(|| {
            project.dir.join(format!(".countersign/state/default/{:08}", serial + 1)).exists()
        });
        std::thread::sleep(Duration::from_millis(dice.u64(..600)));
        running.signal(Signal::KILL);
        kills += usize::from(running.finish().code == -1);
        wait_until("tofu is gone", || !anything_runs_in(&project));
        unlock(&project, "app");
        let (by_killed, next) = (made() - before, project.apply());
        if next.code == 3 {
            held += 1;
            assert_eq!(made() - before, by_killed, "LOSS: a held Workspace has run");
            project
                .run(&["state", "log", "--name", "app", "-n", "1"])
                .exits(0)
                .says("with no record of its end");
            project.approve().exits(0);
        } else {
            next.exits(0);
            assert_eq!(
                made() - before,
                1,
                "LOSS: revision {revision} was not carried out exactly once"
            );
        }
        project.assert_settled();
    }
    figure(format!(
        "workspace: {kills} SIGKILLs of a replacement, {held} held for a look; none was made twice unasked"
    ));
}
