//! What work costs in pushes, bytes, requests and disk. Times are in `scripts/bench`.

use std::collections::BTreeSet;
use std::io::Read;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::server::Response;
use crate::support::tofu::workspace;
use crate::support::*;

const BRANCH: &str = "countersign-state";

/// Gives `project` Git state in a remote that is not its `origin`, and returns that repository.
fn with_git_state(project: &Project) -> std::path::PathBuf {
    let (remote, url) = bare_repository(project.home.path());
    project.git(&["init", "--quiet", "--initial-branch=main"]);
    project.git(&["remote", "add", "state", &url]);
    project.write("countersign.yaml", "state: {store: git, remote: state}").commit();
    project.new_key();
    project.run(&["state", "init"]).exits(0);
    remote
}

#[test]
fn secret_ids_share_their_saves_and_a_crash_could_leave_only_sixteen_unknown() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let remote = with_git_state(&project);
    let role = "{path: sys/auth/approle, data: {type: approle}}\n---\n{path: auth/approle/role/app, data: {}}\n";
    project.declare(role).apply().exits(0);
    let before = git(&remote, &["rev-parse", BRANCH]);
    let id =
        |n| format!("---\n{{name: id-{n}, path: auth/approle/role/app/secret-id, data: {{}}}}\n");
    project.declare(role.to_owned() + &(0..64).map(id).collect::<String>()).apply().exits(0);
    assert_eq!(vault.count("auth/approle/role/app/secret-id"), 64);

    let pushes = git(&remote, &["rev-list", &format!("{before}..{BRANCH}")]);
    let started = pushes.lines().map(|commit| {
        let index = git(&remote, &["show", &format!("{commit}:default/vault/index.json")]);
        index.matches("\"stage\": \"started\"").count()
    });
    let started = Vec::from_iter(started);
    // An idle machine makes 10 pushes. A busy one splits some batches.
    assert!(started.len() <= 32, "{started:?}");
    assert!(
        started.iter().sum::<usize>() >= 64 && started.iter().all(|count| *count <= 16),
        "{started:?}"
    );
}

#[test]
fn an_apply_stores_opentofus_state_once_and_stock_tools_open_it() {
    let project = Project::new();
    let remote = with_git_state(&project);
    let module = "variable \"size\" {}\nresource \"terraform_data\" \"it\" {\n  count = var.size\n  input = sensitive(sha512(count.index))\n}\n";
    project.module("big", module).declare(workspace("big", "vars: {size: 100}")).apply().exits(0);
    let path = "default/workspaces/big/tfstate.age";
    let versions = || git(&remote, &["rev-list", "--count", BRANCH, "--", path]);
    assert_eq!(versions(), "1");
    project.change("100", "101").apply().exits(0);
    assert_eq!(versions(), "2");
    project.change("vars:", "refresh: {interval: 1h}, vars:").apply().exits(0);
    assert_eq!(versions(), "2");

    project.write("../key", project.var("COUNTERSIGN_STATE_KEY"));
    let open = format!(
        "git --git-dir \"$0\" show {BRANCH}:{path} | age --decrypt --identity ../key | gzip -d"
    );
    let opened =
        Run::of(&mut project.command_of("sh", &["-c", &open, remote.to_str().unwrap()])).exits(0);
    assert_eq!(opened.json(), project.run(&["state", "show", "big", "--tofu"]).json());
    let sealed = project.run(&["state", "show", "big", "--sealed"]).json();
    assert_eq!(sealed["tofu_state"].as_str().unwrap().trim(), opened.stdout.trim());
    let size: usize =
        git(&remote, &["cat-file", "-s", &format!("{BRANCH}:{path}")]).parse().unwrap();
    assert!(size * 3 < opened.stdout.len(), "{size} of {}", opened.stdout.len());
}

#[test]
fn different_modules_run_one_copy_of_a_provider() {
    let project = Project::new();
    let installed = repo_root().join(".tools/mirror/registry.opentofu.org/hashicorp/random");
    // OpenTofu only links to a mirror that is unpacked. It unpacks an archive, as from a registry.
    let pack = "cd \"$0\"/*/* && version=${PWD%/*} && mkdir -p \"$1\" && zip -q -0 \"$1/terraform-provider-random_${version##*/}_${PWD##*/}.zip\" *";
    let mirror = project.home.path().join("packed");
    let folder = mirror.join("registry.opentofu.org/hashicorp/random");
    Run::of(
        &mut project
            .command_of("sh", &["-c", pack, installed.to_str().unwrap(), folder.to_str().unwrap()]),
    )
    .exits(0);
    project.write(
        "../tofurc",
        format!("provider_installation {{\n  filesystem_mirror {{ path = {mirror:?} }}\n}}\n"),
    );
    project.set("TF_CLI_CONFIG_FILE", project.home.path().join("tofurc").to_str().unwrap());
    let log = project.home.path().join("log");
    project.wrap_tofu(&format!(
        "[ \"$1\" = version ] || echo \"$1 $(find .terraform -name 'terraform-provider-*' -exec ls -i {{}} + 2>/dev/null | cut -d ' ' -f 1)\" >>{log:?}"
    ));
    let seen = |command: &str| {
        let log = project.read("../log");
        Vec::from_iter(
            log.lines().filter_map(|line| Some(line.strip_prefix(command)?.trim().to_owned())),
        )
    };
    for name in ["a", "b"] {
        project.module(name, format!("resource \"random_pet\" \"{name}\" {{}}"));
    }
    project.module("c", "module \"child\" { source = \"../a\" }");
    project.declare(["a", "b", "c"].map(|name| workspace(name, "")).concat()).apply().exits(0);
    let copies = BTreeSet::from_iter(seen("plan"));
    assert!(seen("plan").len() == 3 && copies.len() == 1 && !copies.contains(""), "{copies:?}");

    project.remove("../log");
    assert_eq!(project.drifted(), [""; 0]);
    assert_eq!(BTreeSet::from_iter(seen("plan")).len(), 1);
    // `a` and `b` share one `init`. That of `c`, which has to list its child, finds the provider there or brings it.
    let inits = seen("init");
    assert!(
        inits.len() == 2 && inits.iter().filter(|found| found.is_empty()).count() == 1,
        "{inits:?}"
    );
}

#[test]
fn a_server_that_limits_requests_gets_fewer_at_once() {
    let vault = Vault::start();
    let (now, refused) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let counted = refused.clone();
    vault.proxy.intercept(move |_, pass| {
        let response = if now.fetch_add(1, SeqCst) < 4 {
            std::thread::sleep(Duration::from_millis(10));
            pass()
        } else {
            counted.fetch_add(1, SeqCst);
            Response::json(429, json!({"errors": ["rate limit quota exceeded"]}))
        };
        now.fetch_sub(1, SeqCst);
        response
    });
    let project = Project::on(&vault);
    project
        .declare((0..200).map(|n| policy(&format!("p{n}"), "read")).collect::<String>())
        .apply()
        .exits(0);
    assert!(vault.has("sys/policies/acl/p199"));
    assert!((1..60).contains(&refused.load(SeqCst)), "{refused:?}");
}

#[test]
fn a_signal_ends_a_command_whose_thread_never_comes_back() {
    let project = Project::new();
    project.declare((0..3000).map(|n| policy(&format!("p{n}"), "read")).collect::<String>());
    let mut child =
        project.command(&["render"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // The output does not fit in the pipe, so the command is stuck from its first byte on.
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    wait_until("the command ends", || child.try_wait().unwrap().is_some());
    Run::from(child.wait_with_output().unwrap()).exits(1).says("interrupted");
}

#[test]
fn the_last_writes_are_listed_without_the_earlier_ones() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    for capability in ["read", "list"] {
        project.declare(policy("p", capability)).apply().exits(0);
    }
    let last = |count: &str| -> Value {
        project.run(&["state", "log", "-n", count, "--format", "json"]).exits(0).json()["entries"]
            .take()
    };
    let all = project.log();
    assert_eq!([last("0"), last("2"), last("99")], [json!([]), json!(all[..2]), json!(all)]);
    project.edit(".countersign/state/default/00000002/head.json", "\"serial\": 2", "\"serial\": 7");
    assert_eq!(last("2"), json!(all[..2]));
    project.run(&["state", "log", "-n", "4"]).exits(1).says("fails verification");
    project.run(&["state", "verify"]).exits(1).says("fails verification");
}

#[test]
fn state_that_moves_out_during_a_rename_leaves_no_copy() {
    let project = Project::new();
    let remote = with_git_state(&project);
    let kept = project.home.path().join("kept.tfstate");
    let code = format!(
        "terraform {{\n  backend \"local\" {{ path = {kept:?} }}\n}}\nresource \"terraform_data\" \"it\" {{}}"
    );
    project.module("old", code).declare(workspace("old", "backend: override")).apply().exits(0);
    project.write("../kept.tfstate", project.run(&["state", "show", "old", "--tofu"]).stdout);
    let renamed = workspace("new", "renamedFrom: old, backend: keep").replace("/new", "/old");
    project.declare(renamed).apply().exits(0);
    let files = git(&remote, &["ls-tree", "-r", "--name-only", BRANCH]);
    assert!(files.contains("new/sealed.age") && !files.contains("tfstate.age"), "{files}");
}

#[test]
fn a_provider_that_a_module_brings_with_it_is_not_shared() {
    let project = Project::new();
    let installed = repo_root().join(".tools/mirror/registry.opentofu.org/hashicorp/random");
    project.write("../tofurc", "");
    project.set("TF_CLI_CONFIG_FILE", project.home.path().join("tofurc").to_str().unwrap());
    for name in ["a", "b"] {
        let provider = "terraform {\n  required_providers {\n    own = { source = \"own.invalid/team/random\" }\n  }\n}\n";
        project.module(
            name,
            format!("{provider}resource \"random_pet\" \"{name}\" {{ provider = own }}"),
        );
        // The module has only a script that starts the provider, which is large.
        let bring = "program=$(echo \"$0\"/*/*/terraform-provider-*) && from=${program%/*} && to=$1/terraform.d/plugins/own.invalid/team/random/${from#\"$0\"/} && mkdir -p \"$to\" && printf '#!/bin/sh\\nexec %s\\n' \"$program\" >\"$to/terraform-provider-random\" && chmod +x \"$to\"/*";
        Run::of(&mut project.command_of("sh", &["-c", bring, installed.to_str().unwrap(), name]))
            .exits(0);
    }
    project
        .declare(workspace("a", "") + &workspace("b", "dependsOn: [{name: a}]"))
        .apply()
        .exits(0);
    assert_eq!(project.drifted(), [""; 0]);
}

#[test]
fn the_states_repository_can_be_named_by_its_url() {
    let project = Project::new();
    let (remote, url) = bare_repository(project.home.path());
    project.git(&["init", "--quiet", "--initial-branch=main"]);
    let at = |url: &str| {
        project.write("countersign.yaml", format!("state: {{store: git, remote: {url:?}}}"))
    };
    at(&url).commit();
    project.new_key();
    project.run(&["state", "init"]).exits(0);
    assert_eq!(git(&remote, &["rev-list", "--count", BRANCH]), "1");
    for secret in [
        "https://user:hunter2@git.invalid/state.git",
        "https://hunter2@git.invalid/state.git",
        "https://git.invalid/state.git?token=hunter2",
        "https://user:1/hunter2@git.invalid/state.git",
    ] {
        let refused = at(secret).run(&["status"]).exits(1).says("has credentials");
        assert!(!refused.stderr.contains("hunter2"), "{}", refused.stderr);
    }
    for other in ["ext::sh -c true", "ssh:state", "git@git.invalid:state.git"] {
        at(other).run(&["status"]).exits(1).says("neither a remote's name nor a URL");
    }
}

#[test]
fn a_shallow_clone_asks_origin_for_its_history_when_the_state_is_at_a_url() {
    let (vault, homes) = (Vault::start(), [Project::new(), Project::new()]);
    let [(_, code), (_, state)] = homes.each_ref().map(|own| bare_repository(own.home.path()));
    let project = Project::on(&vault);
    project.git(&["init", "--quiet", "--initial-branch=main"]);
    project.write("countersign.yaml", format!("state: {{store: git, remote: {state:?}}}"));
    project.declare(policy("p", "read")).commit();
    project.new_key();
    project.run(&["state", "init"]).exits(0);
    project.apply().exits(0);
    project.declare(policy("p", "list")).commit();
    project.git(&["push", "--quiet", &code, "main"]);
    let shallow = Project::cloned(&code, "main");
    shallow.copy_vars(&project, &["VAULT_", "COUNTERSIGN_"]).apply().exits(0).says("1 applied");
}
