//! Writes a job's output for the CI system: the summary, step outputs, annotations and GitLab's
//! plan report.

use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::job::Work;
use crate::base::env::Env;
use crate::base::error::{Context, Problem, Result};
use crate::base::files;
use crate::forge::{Flavor, Host};
use crate::model::change::Change;
use crate::model::diff::Counts;
use crate::model::ids::UnitId;
use crate::model::report::Outcome;
use crate::render::escape::visible_lines;
use crate::render::words::plan_ids;

/// GitHub shows at most this many annotations of each level for one step.
const ANNOTATIONS: usize = 10;

fn append(path: &Path, text: &str) -> Result<()> {
    std::fs::OpenOptions::new()
        .create(true)
        .append(true)
        .open(path)
        .and_then(|mut file| file.write_all(text.as_bytes()))
        .on_file(path)
}

/// The path at which GitLab's CI template expects the job artifact `name`.
fn gitlab_file(env: &Env, name: &str) -> Option<PathBuf> {
    Some(Path::new(env.get("CI_PROJECT_DIR")?).join(name))
}

pub fn write_summary(host: &Host, env: &Env, markdown: &str) -> Result<()> {
    match host.flavor {
        Flavor::GitLab => gitlab_file(env, "countersign-summary.md")
            .map_or(Ok(()), |path| files::write(&path, markdown.as_bytes())),
        _ => {
            env.get("GITHUB_STEP_SUMMARY").map_or(Ok(()), |path| append(Path::new(path), markdown))
        }
    }
}

/// Writes the step outputs and, on GitLab, the plan report. The outputs need no escaping: each is a
/// number, ids with plain names, or a fixed word, so none can contain a line break.
pub fn write_outputs(host: &Host, env: &Env, work: &Result<Work>) -> Result<()> {
    let (result, plan_id, changes, gated) = match work {
        Ok(Work::Planned(plans)) => {
            let changes = || plans.iter().flat_map(|plan| &plan.changes);
            let result = if plans.iter().any(|plan| plan.has_failed()) {
                "failed"
            } else if changes().next().is_none() {
                "unchanged"
            } else {
                "planned"
            };
            (
                result,
                plan_ids(&Vec::from_iter(plans)),
                changes().count(),
                changes().filter(|change| change.is_gated()).count(),
            )
        }
        Ok(Work::Applied(report)) => (
            report.verdict().word(),
            report.release_id.as_ref().unwrap_or(&report.plan_id).to_string(),
            report.count(Outcome::Applied),
            report.held.len(),
        ),
        Ok(Work::Skipped(_) | Work::Noted(_)) => ("skipped", String::new(), 0, 0),
        Ok(Work::Refused { .. }) => ("refused", String::new(), 0, 0),
        Err(_) => ("failed", String::new(), 0, 0),
    };
    if let (Flavor::GitLab, Ok(Work::Planned(plans)), Some(path)) =
        (host.flavor, work, gitlab_file(env, "countersign-report.json"))
    {
        let Counts { add, change, destroy, .. } =
            plans.iter().flat_map(|plan| &plan.changes).map(Change::counts).sum();
        files::write(
            &path,
            json!({"create": add, "update": change, "delete": destroy}).to_string().as_bytes(),
        )?;
    }
    let lines = format!("result={result}\nplan-id={plan_id}\nchanges={changes}\ngated={gated}\n");
    env.get("GITHUB_OUTPUT").map_or(Ok(()), |path| append(Path::new(path), &lines))
}

pub fn write_matrix(env: &Env, waves: &[Vec<UnitId>]) -> Result<()> {
    env.get("GITHUB_OUTPUT").map_or(Ok(()), |path| {
        append(Path::new(path), &format!("matrix={}\n", crate::render::graph::matrix(waves)))
    })
}

/// Returns workflow commands that make GitHub or Gitea show each problem at its line. Empty on
/// GitLab and outside CI. `dir` is the project's folder.
pub fn annotations(level: &str, problems: &[Problem], dir: &Path, env: &Env) -> String {
    if Host::detect(env).is_none_or(|host| host.flavor == Flavor::GitLab) {
        return String::new();
    }
    // An annotation's file path is relative to the repository's root.
    let dir = dir.canonicalize().unwrap_or_default();
    let top = dir.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(&dir);
    let data = |text: &str| {
        visible_lines(text).replace('%', "%25").replace('\n', "%0A").replace("##[", "##\\[")
    };
    let annotation = |problem: &Problem| {
        let position = problem.place.as_ref().map(|place| {
            let file = dir
                .strip_prefix(top)
                .ok()
                .and_then(|prefix| files::normalize(&prefix.join(&*place.file)))
                .unwrap_or_else(|| place.file.to_string());
            format!(
                "file={},line={},col={},",
                data(&file).replace(':', "%3A").replace(',', "%2C"),
                place.line,
                place.column
            )
        });
        format!(
            "::{level} {}title=Countersign::{}\n",
            position.unwrap_or_default(),
            data(&Problem { place: None, ..problem.clone() }.to_string())
        )
    };
    problems.iter().take(ANNOTATIONS).map(annotation).collect()
}
