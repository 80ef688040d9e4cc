//! The ways to get Countersign: the crate, a release, the action, the template and the pre-commit hook.

mod action;
mod fixtures;
mod init;
mod template;

use std::path::{Path, PathBuf};

use fixtures::{BINARIES, VERSION, read, yaml};

use crate::support::*;

/// The Rust files under `src`, and each file that one of them includes. Paths are from the root.
fn compiled_files() -> Vec<PathBuf> {
    let root = repo_root().canonicalize().unwrap();
    let mut files = Vec::new();
    for entry in ignore::Walk::new(root.join("src")) {
        let path = entry.unwrap().into_path();
        if path.extension().is_none_or(|extension| extension != "rs") {
            continue;
        }
        let text = std::fs::read_to_string(&path).unwrap();
        let calls = ["include_str!(", "include_bytes!(", "include!("];
        for rest in calls.iter().flat_map(|call| text.split(call).skip(1)) {
            let literal = rest.trim_start().strip_prefix('"').and_then(|rest| rest.split_once('"'));
            let (name, _) = literal.unwrap_or_else(|| panic!("{path:?}: include a literal path"));
            files.push(path.with_file_name(name).canonicalize().unwrap());
        }
        files.push(path);
    }
    let files: Vec<PathBuf> =
        files.iter().map(|path| path.strip_prefix(&root).unwrap().into()).collect();
    assert!(files.contains(&"gitlab-ci-template.yml".into()));
    files
}

#[test]
fn the_crate_has_every_file_that_is_compiled_in() {
    let mut cargo = std::process::Command::new(env!("CARGO"));
    cargo.current_dir(repo_root()).args(["package", "--list", "--allow-dirty", "--frozen"]);
    let listing = Run::of(&mut cargo).exits(0).stdout;
    for file in compiled_files().into_iter().chain(["Cargo.lock".into()]) {
        assert!(
            listing.lines().any(|line| Path::new(line) == file),
            "add {file:?} to `include` in Cargo.toml"
        );
    }
}

#[test]
fn a_releases_source_digest_covers_every_file_that_is_compiled_in() {
    let copy = fixtures::source("any");
    let mut before = fixtures::release_of(&copy.dir).remove("SOURCE");
    let mut files = compiled_files();
    files.retain(|file| !file.starts_with("src"));
    files.extend(["Cargo.toml", "Cargo.lock", "src/deep/any.j2"].map(PathBuf::from));
    for file in files {
        copy.write(file.to_str().unwrap(), copy.read(&file) + "\n");
        let after = fixtures::release_of(&copy.dir).remove("SOURCE");
        assert_ne!(before, after, "add {file:?} to COMPILED in action/source.mjs");
        before = after;
    }
}

#[test]
fn the_template_the_image_and_the_action_name_the_same_versions() {
    let template = read("gitlab-ci-template.yml");
    assert!(template.contains(&format!(" version={VERSION}\n")), "set the template's version");
    let tofu = yaml(&read("action.yml"))["inputs"]["tofu-version"]["default"].clone();
    let spec = yaml(template.split("\n---\n").next().unwrap());
    assert_eq!(spec["spec"]["inputs"]["tofu-version"]["default"], tofu);
    for arch in ["amd64", "arm64"] {
        let (image, code) = (read("Dockerfile"), read("src/workspace/tofu/install.rs"));
        let sum = &image.split_once(&format!("TOFU_SHA256_{arch}=")).unwrap().1[..64];
        let archive = format!("tofu_{}_linux_{arch}.zip\"", tofu.as_str().unwrap());
        assert!(code.split_once(&archive).unwrap().1[..90].contains(sum), "{arch}");
    }
    assert!(read("Dockerfile").contains(&format!("TOFU_VERSION={}\n", tofu.as_str().unwrap())));
}

#[test]
fn the_projects_workflows_and_the_dockerfiles_commands_pass_the_linters() {
    let home = Project::new();
    let lint = |name: &str, args: &[&str]| {
        Run::of(tool(name).current_dir(repo_root()).env("HOME", home.home.path()).args(args))
            .exits(0)
    };
    let workflows = [".github/workflows/release.yml", ".github/workflows/test.yml"];
    lint("actionlint", &workflows);
    lint("zizmor", &[&["--offline", "--persona=pedantic"], &workflows[..]].concat());

    let dockerfile = read("Dockerfile").replace("\\\n", "");
    let commands: Vec<&str> =
        dockerfile.lines().filter_map(|line| line.strip_prefix("RUN ")).collect();
    assert!(!commands.is_empty());
    home.write("commands", commands.join("\n"));
    lint("shellcheck", &["--shell=sh", home.dir.join("commands").to_str().unwrap()]);
}

#[test]
fn the_release_workflow_takes_only_its_own_tag_and_builds_what_is_fetched() {
    let jobs = &yaml(&read(".github/workflows/release.yml"))["jobs"];
    let check = |tag: &str| {
        let script = jobs["version"]["steps"][1]["run"].as_str().unwrap();
        Run::of(
            tool("bash")
                .current_dir(repo_root())
                .env("GITHUB_REF_NAME", tag)
                .args(["-eo", "pipefail", "-c", script]),
        )
    };
    check(&format!("v{VERSION}")).exits(0);
    check(&format!("v{VERSION}1")).exits(1).says(&format!("push v{VERSION},"));

    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let built: Vec<String> = jobs["build"]["strategy"]["matrix"]["include"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| format!("countersign-{}{}", text(&row["target"]), text(&row["suffix"])))
        .collect();
    assert_eq!(built, BINARIES);

    let folder = Project::new();
    for (name, content) in fixtures::release_of(repo_root()) {
        folder.write(&name, content);
    }
    let checked =
        Run::of(tool("sha256sum").current_dir(&folder.dir).args(["--check", "SHA256SUMS"]));
    assert_eq!(checked.exits(0).stdout.lines().count(), BINARIES.len() + 1);
}

#[test]
fn the_pre_commit_hook_stops_a_commit_with_an_invalid_manifest() {
    let hooks = Project::new();
    hooks.git(&["init", "--quiet"]);
    let commit = hooks.write(".pre-commit-hooks.yaml", read(".pre-commit-hooks.yaml")).commit();
    let project = Project::new();
    let folder = Path::new(project::BINARY).parent().unwrap().display();
    let run = |name: &str, args: &[&str]| {
        Run::of(
            tool(name)
                .current_dir(&project.dir)
                .env("HOME", project.home.path())
                .env("PATH", format!("{folder}:{}", search_path()))
                .args(args),
        )
    };
    let manifest = repo_root().join(".pre-commit-hooks.yaml");
    run("pre-commit", &["validate-manifest", manifest.to_str().unwrap()]).exits(0);

    let hook = json!({"id": "countersign-validate-system", "args": ["-C", "infra"]});
    let config = json!({"repos": [{"repo": hooks.dir, "rev": commit, "hooks": [hook]}]});
    project.git(&["init", "--quiet"]);
    project.write(".pre-commit-config.yaml", config.to_string());
    run("pre-commit", &["install"]).exits(0);
    let commit = |manifest: String| {
        project.write("infra/main.yaml", manifest).git(&["add", "--all"]);
        run("git", &["commit", "--message", "Change"])
    };
    commit(policy("p", "read")).exits(0).says("Passed");
    commit(policy("p", "read") + "colour: red\n").exits(1).says("main.yaml:8").says("colour");
}
