//! A distinct canary in every secret input and reply, and none wherever people or other jobs can look.

use std::path::Path;
use std::process::Stdio;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::support::forge::world::TOKEN;
use crate::support::forge::{Flavor, Team};
use crate::support::server::Response;
use crate::support::tofu::{provider, workspace};
use crate::support::*;

const SECRETS: [(&str, &str); 6] = [
    ("APP__KV", "kv-secret-canary"),
    ("APP__PASSWORD", "user-password-canary"),
    ("APP__TTL", "bad-duration-canary"),
    ("APP__VARIABLE", "tofu-variable-canary"),
    ("CLOUD__CONFIG", "provider-config-canary"),
    (
        "CLOUD__ENV",
        "provider-env-canary-that-is-long-enough-for-base64-to-wrap-it-over-two-lines-of-76-columns",
    ),
];

const RESOURCES: &str = "
path: sys/auth/userpass
data: {type: userpass}
---
path: auth/userpass/users/a
data: {password: <secret:app.password>}
---
name: token
path: auth/token/create-orphan
data: {policies: [default]}
---
name: theirs
path: secret/data/theirs
method: GET
---
path: secret/data/ours
dependencies: [token, theirs, app]
data: {data: {a: <secret:app.kv>, b: <token:client_token>, c: <theirs:data.key>, d: <app:password>}}
";

const MODULE: &str = r#"
terraform {
  required_providers { vault = { source = "hashicorp/vault" } }
}
variable "variable" {}
variable "fail" { default = false }
resource "random_password" "it" {
  length  = 24
  special = false
}
resource "terraform_data" "copy" {
  input            = var.variable
  triggers_replace = var.fail
  provisioner "local-exec" { command = "echo $CLOUD_KEY; printf %s $CLOUD_KEY | base64; printf 'user:%s' $CLOUD_KEY | base64; ${var.fail ? "exit 1" : "true"}" }
}
output "password" {
  value     = random_password.it.result
  sensitive = true
}
output "copy" { value = terraform_data.copy.output }
"#;

/// Also inside longer base64, where it starts at any of three offsets.
#[track_caller]
fn assert_absent(canaries: &[String], place: &str, text: &str) {
    for canary in canaries {
        let encoded = (0..3).map(|skip| {
            BASE64_STANDARD.encode(&canary.as_bytes()[skip..][..(canary.len() - skip) / 3 * 3])
        });
        for form in encoded.chain([canary.clone()]) {
            assert!(
                !text.contains(&form),
                "{canary} is in {place}: {:?}",
                text.lines().find(|line| line.contains(&form))
            );
        }
    }
}

fn files_under(dir: &Path) -> String {
    let read = |path: std::path::PathBuf| {
        if path.is_dir() {
            files_under(&path)
        } else {
            String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned()
        }
    };
    std::fs::read_dir(dir).into_iter().flatten().map(|entry| read(entry.unwrap().path())).collect()
}

/// Turns on every tool's verbose log, and records the arguments of each `tofu` and `git`.
fn watched(job: Project) -> Project {
    let home = job.home.path().display().to_string();
    job.wrap_tofu(&format!("echo \"$@\" >> {home}/arguments"));
    std::fs::create_dir(format!("{home}/tmp")).unwrap();
    job.set("TMPDIR", &format!("{home}/tmp"))
        .set("GIT_TRACE", &format!("{home}/arguments"))
        .set("GIT_CURL_VERBOSE", "1");
    job.set("TF_LOG", "trace")
        .set("TF_LOG_PATH", &format!("{home}/tofu.log"))
        .set("RUST_LOG", "trace")
        .set("RUNNER_DEBUG", "1");
    job
}

/// The data that comments carry in base64, decoded.
fn hidden_data(comments: &str) -> String {
    let encoded = comments.split("countersign:data ").skip(1);
    let decode = |rest: &str| BASE64_STANDARD.decode(rest.split(' ').next().unwrap()).unwrap();
    encoded.map(|rest| String::from_utf8_lossy(&decode(rest)).into_owned()).collect()
}

#[test]
#[expect(clippy::too_many_lines, reason = "one search has to cover a project's whole life")]
fn no_canary_reaches_output_comments_arguments_files_or_the_state_branch() {
    let team = Team::new(Flavor::GitHub, "");
    for (name, value) in SECRETS.iter() {
        team.laptop.set(&format!("COUNTERSIGN_SECRET_{name}"), value);
    }
    team.vault.post("secret/data/theirs", json!({"data": {"key": "vault-reply-canary"}}));
    let cloud = provider(
        "cloud",
        "type: vault, configFrom: [{field: token, secretRef: {name: cloud, key: config}}], envFrom: [{envName: CLOUD_KEY, secretRef: {name: cloud, key: env}}]",
    );
    let app = workspace(
        "app",
        "providers: [{name: cloud}], varsFrom: [{secretRef: {name: app, key: variable}}], vars: {fail: false}",
    );
    let mut seen = Vec::new();
    let mut run = |job: Project, code: i32| {
        let job = watched(job);
        job.copy_vars(&team.laptop, &["VAULT_"]);
        team.run(&job).exits(code);
        job.run(&["plan", "--live", "--format", "json"]);
        assert!(job.read("../arguments").contains("fetch"));
        seen.push(("a job's output", job.transcript.take()));
        seen.push(("a job's files or arguments", files_under(job.home.path())));
    };

    let first = team.open(|files| {
        _ = files.module("app", MODULE).declare(RESOURCES.to_owned() + &cloud + &app);
    });
    run(team.plan_job(first), 0);
    team.merge(first, "squash");
    run(team.push_job(), 0);
    let stored = team.vault.get("secret/data/ours")["data"].clone();

    // Drift in a secret, then servers and a module that echo what they were given.
    team.vault.post("secret/data/ours", json!({"data": {"a": "drifted-value-canary"}}));
    team.sync();
    for args in [
        &["refresh", "--all"][..],
        &["refresh", "--all", "--format", "json"],
        &["status", "--format", "json"],
        &["state", "show"],
        &["state", "log"],
        &["output", "app"],
        &["import"],
        &["doctor"],
    ] {
        team.laptop.run(args).exits(0);
    }
    run(team.apply_job("main", "schedule", "second", json!({})), 0);
    let echoed = "---\npath: auth/userpass/users/b\nignore_failures: true\ndata: {password: x, token_ttl: <secret:app.ttl>}\n---\npath: secret/data/echo\nignore_failures: true\ndata: {data: {a: <secret:app.kv>}}\n";
    team.vault.proxy.intercept(|request, pass| match request.path().ends_with("echo") && request.method == "POST" {
        true => Response::json(400, json!({"errors": [String::from_utf8_lossy(&request.body), BASE64_STANDARD.encode(&request.body)]})),
        false => pass(),
    });
    let second = team.open(|files| {
        _ = files.declare(RESOURCES.to_owned() + &cloud + &app.replace("false", "true") + echoed);
    });
    run(team.plan_job(second), 0);
    team.merge(second, "squash");
    run(team.push_job(), 1);
    team.assert_comment(second, "result", "(sensitive)");

    let replies = ["b", "d"].map(|key| stored[key].as_str().unwrap().to_owned());
    let given = [
        team.vault.token.clone(),
        team.laptop.var("COUNTERSIGN_STATE_KEY"),
        team.plan_key.clone(),
        TOKEN.into(),
        "vault-reply-canary".into(),
        "drifted-value-canary".into(),
    ];
    let canaries: Vec<String> =
        SECRETS.iter().map(|(_, value)| (*value).to_owned()).chain(replies).chain(given).collect();
    let comments =
        [first, second].map(|pull| team.comments(pull, "").concat()).concat() + &team.issues()[0].1;
    seen.push(("a comment's hidden data", hidden_data(&comments)));
    seen.extend([
        ("a comment", comments),
        ("a summary", team.transcript.take()),
        ("a laptop's output", team.laptop.transcript.take()),
    ]);
    seen.push((
        "the state branch",
        every_object(&team.laptop.home.path().join("remote.git"), "countersign-state"),
    ));
    for (place, text) in seen.iter() {
        assert_absent(&canaries, place, text);
    }
}

#[test]
fn a_killed_run_leaves_no_secret_on_disk() {
    let project = Project::new();
    let started = project.home.path().join("started");
    let module = format!(
        "variable \"key\" {{}}\nresource \"terraform_data\" \"it\" {{\n  provisioner \"local-exec\" {{ command = \"touch {}; sleep 600\" }}\n}}",
        started.display()
    );
    project
        .set("COUNTERSIGN_SECRET_APP__KEY", "on-disk-canary")
        .module("app", module)
        .declare(workspace("app", "varsFrom: [{secretRef: {name: app, key: key}}]"));
    let mut run =
        project.command(&["apply"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    wait_until("tofu is at work", || started.exists());
    assert!(project.dir.join(".countersign/run/app").exists());
    run.kill().unwrap();
    run.wait().unwrap();
    wait_until("its folder is gone", || !project.dir.join(".countersign/run/app").exists());
    assert_absent(&["on-disk-canary".into()], "the project", &files_under(&project.dir));
}
