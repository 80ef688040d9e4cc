//! The differential test: whatever a module's layout is, Countersign plans what bare `tofu` plans in a
//! clean checkout.

use std::collections::BTreeMap;

use crate::support::tofu::{bare_tofu, workspace_of};
use crate::support::upstream::{ModuleRegistry, Upstream};
use crate::support::*;

/// The code of a module with one resource for each element of `expression`, a map or a set.
fn each(expression: &str) -> String {
    format!(
        "resource \"terraform_data\" \"it\" {{\n  for_each = {expression}\n  input = each.value\n}}\n"
    )
}

fn one(expression: &str) -> String {
    format!("resource \"terraform_data\" \"it\" {{ input = {expression} }}\n")
}

fn call(source: &str) -> String {
    format!("module \"child\" {{ source = \"{source}\" }}\n")
}

/// A root module in `envs/NAME`, with more of its spec, and the same for bare `tofu`.
struct Layout {
    name: &'static str,
    code: String,
    spec: &'static str,
    args: &'static [&'static str],
}

fn layout(name: &'static str, code: impl Into<String>) -> Layout {
    Layout { name, code: code.into(), spec: "", args: &[] }
}

fn write_data(project: &Project) {
    project
        .write("users/ada.txt", "admin")
        .write("users/bob.txt", "reader")
        .write("teams/web/team.yaml", "size: 3")
        .write("teams/db/team.yaml", "size: 2")
        .write("texts/outer.tpl", "${word} ${file(inner)}")
        .write("texts/with space.txt", "spaced")
        .write("texts/pointer", "users/bob.txt")
        .write("envs/sibling.txt", "sibling")
        .write("envs/own-files/a.json", "{}")
        .write("envs/own-files/.hidden", "dot")
        .write("envs/auto/x.auto.tfvars", "dir = \"../../users\"")
        .write("envs/var-file/x.auto.tfvars", "dir = \"../../texts\"")
        .write("prod.tfvars", "dir = \"../../users\"");
}

fn with_paths(project: &Project) -> Vec<Layout> {
    write_data(project);
    let from_variable = format!("variable \"dir\" {{}}\n{}", each("fileset(var.dir, \"*.txt\")"));
    let top = "locals { top = \"${path.module}/../..\" }\n";
    vec![
        layout(
            "computed",
            each(r#"fileset("${dirname(dirname(abspath(path.module)))}/users", "*.txt")"#),
        ),
        layout("joined", one(r#"file(join("/", [path.module, "..", "..", "users", "ada.txt"]))"#)),
        layout(
            "local-top",
            format!(
                "{top}{}",
                each(
                    r#"{for f in fileset(local.top, "teams/*/team.yaml") : f => yamldecode(file("${local.top}/${f}")).size}"#
                )
            ),
        ),
        layout("everywhere", format!("{top}{}", each(r#"fileset(local.top, "**/team.yaml")"#))),
        layout(
            "exists",
            format!(
                "{top}{}",
                one(r#"[for f in ["ada", "eve"] : fileexists("${local.top}/users/${f}.txt")]"#)
            ),
        ),
        layout(
            "tried",
            format!(
                "{top}{}",
                one(
                    r#"[for f in ["ada", "eve"] : try(file("${local.top}/users/${f}.txt"), "none")]"#
                )
            ),
        ),
        layout(
            "pointer",
            format!(
                "{top}{}",
                one(r#"file("${local.top}/${file("${local.top}/texts/pointer")}")"#)
            ),
        ),
        layout("cwd", one(r#"file("${replace(path.cwd, "/envs.cwd$/", "")}users/bob.txt")"#)),
        layout("parent", one(r#"file("../sibling.txt")"#)),
        layout("spaces", one(r#"filesha1("${path.root}/../../texts/with space.txt")"#)),
        layout(
            "template",
            one(
                r#"templatefile("../../texts/outer.tpl", {word = "is", inner = format("%s/%s/users/ada.txt", "..", "..")})"#,
            ),
        ),
        layout(
            "own-files",
            each(r#"setunion(fileset(path.module, "*.json"), fileset(path.module, ".hid*"))"#),
        ),
        layout(
            "provider",
            format!(
                "data \"local_file\" \"f\" {{ filename = format(\"%s/users/bob.txt\", dirname(dirname(path.cwd))) }}\n{}",
                one("data.local_file.f.content")
            ),
        ),
        layout("auto", from_variable.clone()),
        Layout {
            spec: "vars: {dir: ../../users}",
            args: &["-var=dir=../../users"],
            ..layout("variable", from_variable.clone())
        },
        Layout {
            spec: "varFiles: [prod.tfvars]",
            args: &["-var-file=../../prod.tfvars"],
            ..layout("var-file", from_variable)
        },
    ]
}

fn with_links_and_dialects(project: &Project) -> Vec<Layout> {
    project
        .write("common/real.tf", one("\"through two links\""))
        .link("common/hop.tf", "real.tf")
        .link("envs/link-chain/linked.tf", "../../common/hop.tf")
        .link("envs/folder-link/users", "../../users")
        .link("envs/dangling/gone.txt", "../../nowhere")
        .link("envs/loop/self", ".")
        .module("lib/deep/real", one(r#"file("${path.module}/../note.txt")"#))
        .write("lib/deep/note.txt", "beside the target")
        .link("lib/alias", "deep/real")
        .module("lib/moved", call("../deep/real"))
        .link("envs/root-link", "../lib/moved")
        .write("envs/tofu-file/main.tofu", one("\"the tofu file\""))
        .write("envs/json/code.tf.json", json!({"resource": {"terraform_data": {"it": {"input": "${file(\"../../users/ada.txt\")}"}}}}).to_string())
        .write("envs/override/main_override.tf", one("\"overridden\""));
    vec![
        layout("link-chain", ""),
        layout("folder-link", each(r#"fileset("users", "*")"#)),
        layout("dangling", one(r#"fileexists("gone.txt")"#)),
        layout("loop", one(r#"fileexists("self/self/main.tf")"#)),
        layout("module-link", call("../../lib/alias")),
        layout("root-link", call("../deep/real")),
        layout(
            "tofu-file",
            format!("{}module \"gone\" {{ source = \"./nowhere\" }}\n", one("\"the tf file\"")),
        ),
        layout("json", ""),
        layout("override", one("\"original\"")),
    ]
}

fn with_modules(project: &Project, upstream: &Upstream, registry: &ModuleRegistry) -> Vec<Layout> {
    let inner = one(r#"file("${path.module}/../data/word.txt")"#);
    upstream.release(
        "v1",
        &[
            ("inner/main.tf", &inner),
            ("data/word.txt", "remote"),
            ("outer/main.tf", &call("../inner")),
        ],
    );
    upstream.release("v2", &[("chain/main.tf", &call(&upstream.source("outer", "v1")))]);
    registry.publish("1.0.0", &one("\"from the registry\""));
    project
        .module("lib/reader", format!("variable \"file\" {{}}\n{}", one("file(var.file)")))
        .module("lib/chosen", one("\"chosen\""));
    let twice = format!(
        "module \"again\" {{\n  count = 2\n  source = \"{}\"\n}}\n",
        upstream.source("inner", "v1")
    );
    vec![
        layout(
            "nested",
            "module \"child\" {\n  source = \"../../lib/reader\"\n  file = abspath(format(\"%s/../users/bob.txt\", \"..\"))\n}\n",
        ),
        layout(
            "chosen",
            "variable \"kind\" { default = \"chosen\" }\n".to_owned()
                + &call("../../lib/${var.kind}"),
        ),
        layout("git", call(&upstream.source("outer", "v1")) + &twice),
        layout("git-in-git", call(&upstream.source("chain", "v2"))),
        layout(
            "registry",
            format!(
                "module \"child\" {{\n  source = \"{}\"\n  version = \"~> 1.0\"\n}}\n",
                registry.address()
            ),
        ),
    ]
}

/// The `input` of each resource that `tofu` would create, by address.
fn bare_plan(clone: &Project, folder: &str, args: &[&str]) -> BTreeMap<String, Value> {
    let tofu = |args: &[&str]| bare_tofu(clone, folder, args).exits(0);
    tofu(&["init"]);
    tofu(&[&["plan", "-out=../bare.plan"], args].concat());
    let plan = tofu(&["show", "-json", "../bare.plan"]).json();
    let changes = plan["resource_changes"].as_array().unwrap().iter();
    changes
        .inspect(|own| assert_eq!(own["change"]["actions"], json!(["create"])))
        .map(|own| {
            (own["address"].as_str().unwrap().to_owned(), own["change"]["after"]["input"].clone())
        })
        .collect()
}

fn planned(change: &Value) -> BTreeMap<String, Value> {
    let input = |resource: &Value| {
        assert_eq!(resource["action"], "create");
        let field =
            resource["diff"].as_array().unwrap().iter().find(|field| field["name"] == "input");
        (resource["address"].as_str().unwrap().to_owned(), field.unwrap()["after"]["value"].clone())
    };
    change["resources"].as_array().unwrap().iter().map(input).collect()
}

#[test]
fn thirty_layouts_plan_as_in_bare_tofu_and_refresh_from_what_was_saved() {
    let (project, upstream, registry) = (Project::new(), Upstream::new(), ModuleRegistry::start());
    let mut layouts = with_paths(&project);
    layouts.extend(with_links_and_dialects(&project));
    layouts.extend(with_modules(&project, &upstream, &registry));
    assert_eq!(layouts.len(), 30);
    let mut manifests = String::new();
    for Layout { name, code, spec, .. } in &layouts {
        project.module(&format!("envs/{name}"), code);
        manifests += &workspace_of(name, &format!("source: ./envs/{name}"), spec);
    }
    project.declare(manifests).git(&["init", "--quiet", "--initial-branch=main"]);
    project.commit();
    let clone = Project::cloned(project.dir.to_str().unwrap(), "main");
    for own in [&project, &clone] {
        registry.admit(own);
    }

    let plan = project.plan();
    for Layout { name, args, .. } in &layouts {
        let change =
            plan["changes"].as_array().unwrap().iter().find(|change| change["name"] == *name);
        let expected = bare_plan(&clone, &format!("envs/{name}"), args);
        assert!(!expected.is_empty(), "{name}");
        assert_eq!(planned(change.unwrap()), expected, "{name}");
    }

    project.apply().exits(0);
    project.forbid_tofu().assert_settled();
    // A refresh is of what was applied, whatever has become of its files and sources.
    drop((upstream, registry));
    project.allow_tofu().write("users/ada.txt", "edited").write("teams/db/team.yaml", "size: 9");
    let refreshed = project.refresh();
    for unit in refreshed["units"].as_array().unwrap() {
        assert_eq!((&unit["drift"], &unit["unchecked"]), (&json!([]), &json!({})), "{unit:#}");
    }
}
