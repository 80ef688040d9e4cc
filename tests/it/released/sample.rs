//! The projects that several snapshots start from.

use crate::support::forge::{Flavor, Team};
use crate::support::server::Response;
use crate::support::tofu::workspace;
use crate::support::*;

/// One step at a time, so that progress lines and results keep their order.
pub const SERIAL: &str = "vault: {concurrency: 1}\ntofu: {concurrency: 1}\n";

/// Workspace fingerprints are keyed, so they repeat only under one key.
pub fn use_fixed_key(project: &Project) {
    let key = std::fs::read_to_string(repo_root().join("tests/fixtures/state-v1/test-only.key"));
    project.set("COUNTERSIGN_STATE_KEY", key.unwrap().trim());
}

pub fn project_on(vault: &Vault) -> Project {
    let project = Project::on(vault);
    use_fixed_key(&project);
    project.write("countersign.yaml", SERIAL);
    project
}

pub fn team(config: &str) -> Team {
    let mut team = Team::without_state(Flavor::GitHub, &format!("state: {{store: git}}\n{config}"));
    use_fixed_key(&team.laptop);
    team.plan_key = team.laptop.run(&["keygen", "--plan"]).exits(0).stdout.trim().to_owned();
    team.laptop.run(&["state", "init"]).exits(0);
    team
}

#[track_caller]
pub fn last_comment(team: &Team, pull: u64, kind: &str) -> String {
    team.comments(pull, kind).pop().unwrap_or_else(|| panic!("#{pull} has no {kind} comment"))
}

/// Has Vault refuse writes to `path`, until `pass_all`.
pub fn refuse_writes(vault: &Vault, path: &'static str) {
    vault.proxy.intercept(move |request, pass| {
        if request.method != "GET" && request.path().ends_with(path) {
            Response::json(400, json!({"errors": ["the test refuses this"]}))
        } else {
            pass()
        }
    });
}

/// A policy, and a role that carries it.
pub const BILLING: &str = r#"---
path: sys/policies/acl/billing
data:
  policy: |
    path "apps/data/billing/*" {
      capabilities = ["read"]
    }
---
path: auth/token/roles/ci
dependencies: [sys/policies/acl/billing]
data: {allowed_policies: [billing], token_period: 1h}
"#;

/// Gives the policy in [`BILLING`] a capability, and a path that the comment warns of.
pub fn widen_billing(project: &Project) -> &Project {
    project.change(
        "[\"read\"]\n    }\n---\npath: auth/token/roles/ci",
        "[\"read\", \"update\"]\n    }\n    path \"sys/mounts/*\" {\n      capabilities = [\"update\", \"sudo\"]\n    }\n---\npath: auth/token/roles/ci",
    )
}

/// No random id reaches an output, and `name` is unknown until the resource is applied.
pub const MODULE: &str = r#"
variable "size" { default = "small" }
variable "parent" { default = "none" }
resource "terraform_data" "server" {
  input            = "${var.size} after ${var.parent}"
  triggers_replace = var.size
}
output "name" { value = terraform_data.server.output }
output "ports" { value = { http = 80, others = [443, 8443] } }
output "password" {
  value     = "not-a-real-password"
  sensitive = true
}
"#;

/// A Workspace of [`MODULE`], whose folder is written too.
pub fn server(project: &Project, name: &str, spec: &str) -> String {
    project.module(name, MODULE);
    workspace(name, spec)
}

/// The part of a spec that makes a Workspace the child of `network`.
pub const AFTER_NETWORK: &str = "varsFrom: [{workspaceOutputRef: {name: network, output: name}, varName: parent, default: to-come}]";
