//! The examples' plan ids, fingerprints and graphs. An approval that is open during an upgrade
//! names these ids, so none of them is scrubbed.

use super::recorder::Recorder;
use super::sample::use_fixed_key;
use crate::support::*;

fn example(name: &str) -> Project {
    let project = Project::new();
    let source = repo_root().join("examples").join(name).join(".");
    Run::of(tool("cp").arg("-R").arg(source).arg(&project.dir)).exits(0);
    use_fixed_key(&project);
    project
}

fn ids(plan: &Value) -> String {
    let line = |change: &Value| {
        ["fingerprint", "action", "name"]
            .map(|field| change[field].as_str().unwrap_or("(none)"))
            .join(" ")
    };
    let lines: Vec<String> = plan["changes"].as_array().unwrap().iter().map(line).collect();
    format!("{} the plan\n{}", plan["id"].as_str().unwrap(), lines.join("\n"))
}

#[test]
fn the_vault_example_keeps_its_ids() {
    Recorder::new("examples").text("vault_ids", &ids(&example("vault").plan()));
}

#[test]
fn the_workspaces_example_keeps_its_ids() {
    Recorder::new("examples").text("workspaces_ids", &ids(&example("workspaces").plan()));
}

#[test]
fn the_workspaces_example_has_its_graph_in_each_format() {
    let (recorder, project) = (Recorder::new("examples"), example("workspaces"));
    for format in ["json", "matrix", "gitlab", "mermaid", "dot", "text"] {
        recorder.command(&format!("graph_{format}"), &project.run(&["graph", "--format", format]));
    }
}
