//! Each Workspace runs the `tofu` that it asks for.

use sha2::{Digest, Sha256};

use crate::support::registry::zip_of;
use crate::support::server::{Response, Server};
use crate::support::tofu::workspace;
use crate::support::upstream::Upstream;
use crate::support::*;

#[test]
fn three_programs_run_in_one_project_and_each_reads_its_own_files() {
    let (project, upstream) = (Project::new(), Upstream::new());
    upstream.release("v1", &[("db/main.tf", "resource \"terraform_data\" \"a\" {}")]);
    let code = |word: &str| {
        format!(
            "variable \"{word}\" {{}}\noutput \"read\" {{ value = var.{word} }}\nmodule \"db\" {{ source = \"{}\" }}\n",
            upstream.source("db", "v1")
        )
    };
    project
        .module("root", code("tf"))
        .write("root/main.tofu", code("tofu"))
        .write("root/x.auto.tfvars", "tofu = \"auto\"");
    let of = |name: &str, spec: &str| {
        tofu::workspace_of(name, "source: ./root", &format!("{spec}, deletionPolicy: Destroy"))
    };
    project.declare(
        of("new", "vars: {tofu: new}")
            + &of(
                "old",
                "vars: {tofu: old}, workspaceName: prod, tofu: {binary: tofu-1.9, version: 1.9.1}",
            )
            + &of("other", "vars: {tf: other}, tofu: {binary: terraform}"),
    );
    project
        .run(&["plan"])
        .exits(0)
        .says("versions: OpenTofu 1.11.5")
        .says("versions: OpenTofu 1.9.1")
        .says("versions: Terraform 1.15.5");
    project.apply().exits(0);
    assert_eq!(
        ["new", "old", "other"].map(|name| project.output(name, "read")),
        ["new", "old", "other"]
    );
    assert_eq!(project.drifted(), [""; 0]);
    project.declare("").approve().exits(0).says("3 applied");
}

#[test]
fn a_version_that_is_missing_is_installed_and_only_with_its_checksum() {
    let script = format!("#!/bin/sh\nexec '{}' \"$@\"\n", tool("tofu-1.9").get_program().display());
    let archive = zip_of(&[("tofu", &script)]);
    let sum = hex::encode(Sha256::digest(&archive));
    let mirror = Server::start(move |_| Response::bytes(200, archive.clone()));
    let project = Project::new();
    project
        .set("COUNTERSIGN_TOFU_RELEASES", &mirror.url)
        .module("app", "resource \"terraform_data\" \"a\" {}");
    let with = |tofu: &str| {
        project.declare(workspace("app", &format!("approval: manual, tofu: {{{tofu}}}")))
    };
    let wrong = "0".repeat(64);
    with(&format!("version: 1.9.1, sha256: '{wrong}'"))
        .apply()
        .exits(1)
        .says("does not match its checksum");
    with(&format!("sha256: '{wrong}'"))
        .apply()
        .exits(1)
        .says("does not match the checksum in `tofu.sha256`");
    with("binary: terraform, version: 1.9.1").apply().exits(1).says("is version 1.15.5, not 1.9.1");
    with(&format!("version: 1.9.1, sha256: '{sum}'"))
        .run(&["plan"])
        .exits(0)
        .says("OpenTofu 1.9.1");

    // The same manifest on a runner with another `tofu` is another plan.
    let id = with("").plan_id();
    assert_ne!(project.install("tofu", &script).plan_id(), id);
}
