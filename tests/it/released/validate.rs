//! The messages of `validate`, and the `errors` object of the other commands.

use super::recorder::Recorder;
use super::sample::{BILLING, server};
use crate::support::tofu::{provider, workspace, workspace_of};
use crate::support::*;

fn record(name: &str, project: &Project) {
    let recorder = Recorder::new("validate");
    for format in ["json", "text"] {
        let run = project.run(&["validate", "--format", format]);
        recorder.command(&format!("{name}_{format}"), &run);
    }
}

/// The JSON of a problem always has the same shape, so most cases keep only the text.
fn record_text(name: &str, project: &Project) {
    Recorder::new("validate").command(name, &project.run(&["validate"]).exits(1));
}

#[test]
fn a_valid_project_is_counted_with_its_warnings() {
    let project = Project::new();
    let traps = "---\npath: sys/mounts/apps\ndata: {type: kv-v2}\n---\npath: apps/login\ndata: {a: b}\n---\npath: auth/userpass/users/ann\ndata: {password: a-literal-one}\n---\npath: identity/entity\ndata: {}\n";
    project.declare(
        server(&project, "app", "providers: [{name: cloud}]")
            + &provider("cloud", "type: ovh")
            + BILLING
            + traps,
    );
    record("valid", project.write("other.yaml", "apiVersion: v1\nkind: ConfigMap\n"));
}

#[test]
fn each_mistake_in_the_config_is_named() {
    let config = "name: Not A Name
pahts: [.]
exclude: vendor
state: {store: s3, branch: [a], remot: origin}
approval:
  vault: sometimes
  removal: true
  required: 0
  approvers: [ann, {name: bob}]
secrets: {store: file}
vault:
  address: 8200
  auth: {mount: jwt, rol: ci}
  concurrency: many
  refresh: {mode: fix}
tofu: {binary: {}, concurrency: 1000}
comment: plan.md
";
    record("config", Project::new().declare(BILLING).write("countersign.yaml", config));
}

#[test]
fn each_config_value_that_cannot_work_is_named() {
    let configs = [
        (
            "config_values",
            "paths: [../outside]\nsecrets: {store: vault}\nvault: {auth: ldap, refresh: {interval: 10s}}\napproval: {required: 3, approvers: [ann]}\n",
        ),
        (
            "config_missing_files",
            "paths: [missing]\nexclude: ['[a']\ncomment: {template: missing.j2}\n",
        ),
        ("config_list", "- name: a\n"),
        ("config_syntax", "name: a\nname: b\n"),
    ];
    for (name, config) in configs {
        record_text(name, Project::new().declare(BILLING).write("countersign.yaml", config));
    }
}

#[test]
fn each_mistake_in_a_vault_resource_is_named() {
    let manifests = "path: a/many
namespce: team
name: [a]
revision: -1
dependencies: other
ignore_failures: maybe
deletion_policy: keep
method: PUT
data: text
---
name: no-path
data: {}
---
path: a/no-data
---
path: 7
data: {}
dependencies: [{name: a}]
colour: red
---
path: a/../sys/seal
data: {}
---
path: a/query?version=1
data: {}
---
path: ''
data: {}
---
path: a/namespace
namespace: ../other
data: {}
";
    record("vault_resource", Project::new().declare(manifests));
}

#[test]
fn each_mistake_in_a_workspace_is_named() {
    let many = "apiVersion: tofu.stackngo.io/v1alpha1
kind: Workspace
metadata: {name: many, namespace: default}
spec:
  module: {source: 7, tga: v1, pullSecretRef: registry}
  vars: [a]
  varsFrom:
    - secretRef: {name: app}
    - workspaceOutputRef: {output: id, key: id}
    - text
  providers: [cloud]
  dependsOn: {name: other}
  imports: [{id: a}]
  outputs: {secretname: a}
  approval: always
  deletionPolicy: destroy
  allowDestroyImported: 1
  renamedFrom: Old Name
  refresh: {mode: fix}
  backend: {}
status: {}
---
apiVersion: tofu.stackngo.io/v1alpha1
kind: Workspace
metadata: {name: Not A Name}
spec: {module: {source: ./app}, approval: always}
---
apiVersion: tofu.stackngo.io/v1alpha1
kind: Workspace
metadata: {name: no-module}
spec: {}
---
apiVersion: tofu.stackngo.io/v1alpha1
kind: Workspace
---
apiVersion: tofu.stackngo.io/v2
kind: Workspace
metadata: {}
spec: {}
---
apiVersion: tofu.stackngo.io/v1alpha1
kind: Workspaces
metadata: {name: plural}
---
kind: Workspace
metadata: {name: unversioned}
spec: {module: {source: ./app}}
";
    record_text("workspace", Project::new().declare(many));
}

#[test]
fn workspace_fields_that_do_not_go_together_are_named() {
    let (secret, digest) = ("secretRef: {name: app, key: a}", "0".repeat(64));
    let output = "workspaceOutputRef: {name: pinned, output: a}";
    let manifests = [
        workspace_of(
            "pinned",
            &format!("source: 'oci://registry.example/a', tag: v1, digest: 'sha256:{digest}'"),
            "",
        ),
        workspace_of("digest", "source: 'oci://registry.example/a', digest: abc", ""),
        workspace_of("local", "source: ./app, tag: v1", ""),
        workspace_of("source", "source: 'git::ssh://example/a'", ""),
        workspace("both", &format!("varsFrom: [{{{secret}, {output}}}, {{varName: neither}}]")),
        workspace("twice", &format!("vars: {{a: 1}}, varsFrom: [{{{secret}}}]")),
        workspace(
            "imports",
            &format!("imports: [{{to: a.b, id: c, idFrom: {{{secret}}}}}, {{to: a.c}}]"),
        ),
        workspace("interval", "refresh: {interval: soon}"),
        workspace("itself", "renamedFrom: itself"),
        workspace("vault", ""),
    ];
    let project = Project::new();
    for name in ["both", "twice", "imports", "interval", "itself"] {
        project.module(name, "variable \"a\" {}");
    }
    record_text("workspace_combinations", project.declare(manifests.concat()));
}

#[test]
fn each_mistake_in_a_provider_is_named() {
    let secret = "secretRef: {name: ovh, key: secret}";
    let manifests = [
        provider("Not A Name", "type: ovh"),
        provider("many", "alias: [a], config: text, confg: {}, oidc: {audience: a}"),
        provider(
            "lists",
            "type: ovh, configFrom: [{field: a}, {secretRef: {key: b}}], envFrom: {a: b}",
        ),
        provider(
            "names",
            &format!(
                "type: not a type, alias: not an alias, envFrom: [{{envName: NOT A NAME, {secret}}}]"
            ),
        ),
        provider(
            "twice",
            &format!("type: ovh, config: {{a: b}}, configFrom: [{{field: a, {secret}}}]"),
        ),
    ];
    record_text("provider", Project::new().declare(manifests.concat()));
}

#[test]
fn each_broken_reference_is_named() {
    let project = Project::new();
    let resources = "---
name: a
path: a/a
dependencies: [b]
data: {}
---
name: b
path: a/b
dependencies: [a]
data: {}
---
name: a
path: a/again
data: {}
---
path: a/reader
dependencies: [ap]
data: {id: <b:id>}
";
    let spec = "providers: [{name: clod}], dependsOn: [{name: gone}], varsFrom: [{workspaceOutputRef: {name: network, output: id}, varName: parent}]";
    project.declare(server(&project, "app", spec) + &provider("cloud", "type: ovh") + resources);
    record_text("references", &project);
}

#[test]
fn each_file_that_is_not_usable_yaml_is_named() {
    let project = Project::new();
    project
        .write("syntax.yaml", "path: a/b\ndata: {a: [}\n")
        .write("duplicate.yaml", "path: a/c\ndata: {}\ndata: {}\n")
        .write("number.yaml", "path: a/d\ndata: {version: 1.10}\n")
        .write("tag.yaml", "path: a/e\ndata: {a: !secret b}\n")
        .write("list.yaml", "- path: a/f\n  data: {}\n");
    record_text("yaml", &project);
}

#[test]
fn a_command_that_fails_prints_errors_as_json() {
    let (recorder, project) = (Recorder::new("validate"), Project::new());
    project.declare(BILLING).write("countersign.yaml", "state: {store: s3}\ncolour: red\n");
    for command in ["plan", "apply", "refresh", "status"] {
        recorder
            .command(&format!("errors_{command}"), &project.run(&[command, "--format", "json"]));
    }
    project.remove("countersign.yaml");
    let run = project.run(&["plan", "--format", "json", "--target", "missing"]);
    recorder.command("errors_without_a_place", &run);
}
