//! Renders the dependency graph as Mermaid, DOT, text or JSON, and waves of units as CI jobs.
//! Arrows point from a dependency to the node that depends on it.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::escape::visible;
use crate::engine::Loaded;
use crate::model::graph::Edge;
use crate::model::ids::UnitId;

/// Maps each node's name to a number that identifies it, and to whether it is a Workspace.
fn nodes(loaded: &Loaded) -> BTreeMap<&str, (usize, bool)> {
    loaded
        .graph
        .names()
        .enumerate()
        .map(|(number, name)| (name, (number, loaded.manifests.workspaces.contains_key(name))))
        .collect()
}

pub fn mermaid(loaded: &Loaded) -> String {
    let nodes = nodes(loaded);
    let escape = |c: char| {
        if c.is_alphanumeric() || " /-_.".contains(c) {
            c.to_string()
        } else {
            format!("#{};", u32::from(c))
        }
    };
    let mut text = String::from("flowchart LR\n");
    for (name, (number, is_workspace)) in &nodes {
        let label: String = visible(name).chars().map(escape).collect();
        text += &if *is_workspace {
            format!("  n{number}[[\"{label}\"]]\n")
        } else {
            format!("  n{number}[\"{label}\"]\n")
        };
    }
    for (node, parent, edge) in loaded.graph.edges() {
        text += &format!(
            "  n{} {} n{}\n",
            nodes[parent].0,
            if edge == Edge::Implied { "-.->" } else { "-->" },
            nodes[node].0
        );
    }
    text
}

pub fn dot(loaded: &Loaded) -> String {
    let quote =
        |name: &str| format!("\"{}\"", visible(name).replace('\\', "\\\\").replace('"', "\\\""));
    let mut text = String::from("digraph countersign {\n  rankdir=LR;\n");
    text.extend(nodes(loaded).iter().map(|(name, (_, is_workspace))| {
        format!("  {} [shape={}];\n", quote(name), if *is_workspace { "box3d" } else { "box" })
    }));
    for (node, parent, edge) in loaded.graph.edges() {
        text += &format!(
            "  {} -> {}{};\n",
            quote(parent),
            quote(node),
            if edge == Edge::Implied { " [style=dashed]" } else { "" }
        );
    }
    text + "}\n"
}

/// Lists the nodes in the order of an apply, each with its dependencies.
pub fn text(loaded: &Loaded) -> String {
    let parents = |name| {
        loaded
            .graph
            .parents(name)
            .into_iter()
            .map(|parent| format!("    after {}\n", visible(parent)))
            .collect::<String>()
    };
    loaded
        .graph
        .order()
        .into_iter()
        .map(|name| format!("{}\n{}", visible(name), parents(name)))
        .collect()
}

pub fn json(loaded: &Loaded) -> Value {
    let nodes: Value = nodes(loaded)
        .iter()
        .map(|(name, (_, is_workspace))| {
            json!({
                "name": name,
                "kind": if *is_workspace { "workspace" } else { "vault" },
            })
        })
        .collect();
    let edges: Value = loaded
        .graph
        .edges()
        .into_iter()
        .map(|(node, parent, edge)| {
            json!({
                "from": parent,
                "to": node,
                "implied": edge == Edge::Implied,
            })
        })
        .collect();
    json!({"nodes": nodes, "edges": edges})
}

/// A CI job matrix over `target` for each wave (a set of units that can run in parallel), and one
/// for all waves together. CI rejects an empty matrix, so if nothing changes, `all` contains the
/// Vault unit, which every project has.
pub fn matrix(waves: &[Vec<UnitId>]) -> Value {
    let all = if waves.is_empty() { vec![UnitId::Vault] } else { waves.concat() };
    json!({
        "waves": waves.iter().map(|wave| json!({"target": wave})).collect::<Value>(),
        "all": {"target": all},
    })
}

/// The jobs of a GitLab child pipeline. Each extends `.countersign:target`, which the project
/// defines.
pub fn gitlab(waves: &[Vec<UnitId>]) -> String {
    // Even without changes there must be one job: a pipeline cannot be empty, and the pull request
    // still needs its comment.
    let waves = if waves.iter().all(Vec::is_empty) { &[vec![UnitId::Vault]] } else { waves };
    let stage = |number: usize| format!("wave-{}", number + 1);
    let mut pipeline = json!({"stages": (0..waves.len()).map(stage).collect::<Value>()});
    for (number, wave) in waves.iter().enumerate() {
        for unit in wave {
            pipeline[format!("countersign:{unit}:target")] = json!({
                "extends": ".countersign:target",
                "stage": stage(number),
                "variables": {"COUNTERSIGN_ARGS": format!("ci --target {unit}")},
            });
        }
    }
    serde_yaml::to_string(&pipeline).unwrap_or_default()
}
