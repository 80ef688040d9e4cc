//! Renders the drift issue. Its text contains no timestamp and no link to a run, so it changes only
//! when what it reports does.

use serde::Serialize;

use super::destination::{Destination, Diff, Heading};
use super::fit::{Cut, cut, fit, render};
use super::marker::marker;
use crate::base::error::Result;
use crate::engine::commands::status::Overview;
use crate::model::change::Change;
use crate::model::drift::Drift;
use crate::model::ids::PlanId;
use crate::model::plan::Remark;
use crate::render::diff;
use crate::render::escape::{code, html_code, prose};
use crate::render::words::env_flag;
use crate::state::format::record::HoldReason;

const TEMPLATE: &str = include_str!("drift.md.j2");

#[derive(Serialize)]
struct View<'a> {
    heading: Heading,
    verdict: &'a str,
    failures: Cut<'a, Diff>,
    held: Cut<'a, Diff>,
    release_id: Option<&'a str>,
    also_held: Cut<'a, String>,
    drift: Cut<'a, String>,
    diffs: Cut<'a, Diff>,
    unchecked: Cut<'a, String>,
    /// Whether there is drift that no repair is on its way for.
    lacks_repair: bool,
    env_flag: String,
}

fn drift_line(drift: &Drift) -> String {
    let advice =
        drift.next_step.as_deref().map(|step| format!("; {}", prose(step))).unwrap_or_default();
    let state = if drift.deleted { "**deleted**" } else { "changed" };
    format!("{} ({}): {state}{advice}", code(&drift.name), prose(&drift.what))
}

/// Renders the body of the issue. `unposted` are the held changes that belong to no pull request,
/// and so are approved on this issue.
pub fn drift_issue(
    overview: &Overview,
    unposted: &[Change],
    destination: &Destination<'_>,
) -> Result<String> {
    let checks =
        || overview.units.iter().filter_map(|unit| Some((&unit.name, unit.last_check.as_ref()?)));
    let drifted = || checks().flat_map(|(_, check)| &check.drift);
    let drift: Vec<String> = drifted().map(drift_line).collect();
    // A held repair's diff is the drift's diff in reverse.
    let is_repaired = |drift: &Drift| {
        unposted.iter().any(|change| change.is_repair() && change.name == drift.name)
    };
    let lacks_repair = overview
        .units
        .iter()
        .filter(|unit| !unit.repairs_drift)
        .filter_map(|unit| unit.last_check.as_ref())
        .flat_map(|check| &check.drift)
        .any(|drift| !is_repaired(drift) && drift.next_step.is_none());
    let diffs: Vec<Diff> = drifted()
        .filter(|drift| !drift.deleted && !is_repaired(drift))
        .filter_map(|drift| destination.diff(html_code(&drift.name), &diff::drift(drift)))
        .collect();
    let unchecked: Vec<String> = checks()
        .flat_map(|(_, check)| &check.unchecked)
        .map(|(name, why)| format!("{}: {}", code(name), prose(why)))
        .collect();
    let failures = destination.errors(
        checks().filter_map(|(unit, check)| Some(Remark::new(unit, check.failure.clone()?))),
    );

    let all_held = overview.held.iter().filter(|held| held.pull_request.is_none());
    let not_shown = all_held.clone().filter(|held| {
        unposted.iter().all(|change| change.fingerprint.as_ref() != Some(&held.fingerprint))
    });
    let why = |held: &crate::state::format::record::Held| {
        if held.reason == HoldReason::Rejected {
            prose(&held.message)
        } else {
            "the next run that can plan it shows it here".into()
        }
    };
    let also_held: Vec<String> = not_shown
        .map(|held| format!("{} {}: {}", held.action, code(&held.name), why(held)))
        .collect();
    let held = destination.folded_diffs(unposted);
    let release_id = (!unposted.is_empty()).then(|| PlanId::of(unposted));

    let counts =
        [(drift.len(), "drifted"), (all_held.count(), "held"), (unchecked.len(), "not checked")];
    let counts: Vec<String> = counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, word)| format!("{count} {word}"))
        .collect();
    let top = marker("drift", &overview.project) + "\n";
    let verdict = if counts.is_empty() { "no drift is left".into() } else { counts.join(", ") };
    let listed = [drift.len(), unchecked.len(), also_held.len()].into_iter().max().unwrap_or(0);
    let body = fit(
        destination.limit - top.len(),
        [diffs.len(), listed, held.len().max(failures.len())],
        |[diff_cap, line_cap, held_cap]| {
            let view = View {
                heading: destination.heading(),
                verdict: &verdict,
                failures: cut(&failures, held_cap),
                held: cut(&held, held_cap),
                release_id: release_id.as_deref(),
                also_held: cut(&also_held, line_cap),
                drift: cut(&drift, line_cap),
                diffs: cut(&diffs, diff_cap),
                unchecked: cut(&unchecked, line_cap),
                lacks_repair,
                env_flag: env_flag(destination.environment),
            };
            render(TEMPLATE, &view)
        },
    )?;
    Ok(top + &body)
}
