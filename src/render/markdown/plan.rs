//! Renders the plan comment for a pull request.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use super::destination::{Destination, Diff, Heading, Row};
use super::fit::{Cut, cut, fit, render};
use super::history::PlanHistory;
use super::marker::{hide, marker};
use super::risks::{self, POLICY};
use crate::base::error::{Problem, Result};
use crate::input::manifest::SKIPPED;
use crate::model::access::{Access, PathAccess};
use crate::model::change::{Action, Change, Gating};
use crate::model::plan::{Finding, Plan};
use crate::render::escape::{code, html_code, prose};
use crate::render::words::{counted, fold_findings, plan_counts, resource_counts};
use crate::render::{access, diff};

const PLAN: &str = include_str!("plan.md.j2");

/// How many paths of one access diff are listed.
const ACCESS_PATHS: usize = 20;
/// How many lines of "Look at these first" are in view. The rest are folded.
const RISKS_IN_VIEW: usize = 10;
/// How many warnings are listed. The job's log has them all.
const MOST_WARNINGS: usize = 5;
/// With more changes than this, the comment shows a tally and collapses its lists.
const UNFOLDED_ITEMS: usize = 20;
/// The diffs start expanded if together they have at most this many lines.
const OPEN_LINES: usize = 40;

fn remarks(change: &Change) -> String {
    let counts = Some(resource_counts(change)).filter(|counts| !counts.is_empty());
    let remarks: Vec<&str> = counts.as_deref().into_iter().chain(diff::flags(change)).collect();
    remarks.join("; ")
}

fn row(change: &Change) -> Row {
    Row {
        action: change.action.to_string(),
        name: code(&change.name),
        what: change.what.clone(),
        remark: remarks(change),
    }
}

/// One change with everything about it, for a `<details>` element.
#[derive(Serialize)]
struct Entry {
    /// HTML: the action, the name, the type and the remarks.
    summary: String,
    /// Markdown: the diff and the access diff. Empty if the change has neither.
    body: String,
}

fn entry(change: &Change, shown: &HashSet<&str>, destination: &Destination<'_>) -> Entry {
    let remarks = remarks(change);
    let summary = format!(
        "{} {} ({}){}{remarks}",
        change.action,
        html_code(&change.name),
        change.what,
        if remarks.is_empty() { "" } else { ": " }
    );
    let diff = destination.diff(String::new(), &diff::lines(change)).map(|diff| diff.block);
    let access = change.access.as_ref().map(|access| {
        let paths = if repeats_policies(change, access, shown) { &[] } else { &access.paths[..] };
        access_lines(access, paths, "")
    });
    let access = access.filter(|lines| !lines.is_empty()).map(|lines| format!("Access{lines}"));
    Entry { summary, body: Vec::from_iter(diff.into_iter().chain(access)).join("\n\n") }
}

/// The names of the policies whose whole text the plan shows, because it creates or deletes them.
fn policies_shown(plan: &Plan) -> HashSet<&str> {
    let whole = plan.changes.iter().filter(|change| {
        change.what == POLICY && matches!(change.action, Action::Create | Action::Delete)
    });
    whole.filter_map(|change| change.target.rsplit('/').next()).collect()
}

/// Whether a list of the change's paths would only repeat the text of `shown` policies.
fn repeats_policies(change: &Change, access: &Access, shown: &HashSet<&str>) -> bool {
    if change.what == POLICY {
        return matches!(change.action, Action::Create | Action::Delete);
    }
    access
        .policies_gained
        .iter()
        .chain(&access.policies_lost)
        .all(|name| shown.contains(name.as_str()))
}

/// One line for each type of node and action, such as "ACL policy: 3 to create".
fn tally(changes: &[Change]) -> Vec<String> {
    let mut counts = BTreeMap::<(&str, String), usize>::new();
    for change in changes {
        *counts.entry((&change.what, change.action.to_string())).or_default() += 1;
    }
    counts
        .into_iter()
        .map(|((what, action), count)| format!("{what}: {count} to {action}"))
        .collect()
}

/// What follows a label for `access`: its summary, then `paths` as a list behind `indent`. Empty if
/// there is nothing to say.
fn access_lines(access: &Access, paths: &[PathAccess], indent: &str) -> String {
    let mut lines: Vec<String> =
        paths.iter().take(ACCESS_PATHS).map(|path| access::path(path, &code)).collect();
    if paths.len() > ACCESS_PATHS {
        lines.push(format!("… and {} more paths, in the job's log", paths.len() - ACCESS_PATHS));
    }
    lines.extend(access.unknown.iter().map(|why| format!("not known: {}", prose(why))));
    let list: String = lines.iter().map(|line| format!("\n{indent}- {line}")).collect();
    let heading = access::heading(access, &code);
    format!("{}{heading}{list}", if heading.is_empty() { "" } else { ": " })
}

fn access_item(change: &Change) -> Option<String> {
    let access = change.access.as_ref()?;
    Some(code(&change.name) + &access_lines(access, &access.paths, "  "))
}

fn warning(problem: &Problem) -> String {
    let place =
        problem.place.as_ref().map(|place| code(&format!("{}:{}", place.file, place.line)) + ": ");
    let next_step = if problem.next_step.is_empty() {
        String::new()
    } else {
        format!("; {}", prose(&problem.next_step))
    };
    format!("{}{}{next_step}", place.unwrap_or_default(), prose(&problem.message))
}

/// Returns the lines that list the findings, and a diff for each finding that has fields.
fn findings(findings: &[Finding], destination: &Destination<'_>) -> (Vec<String>, Vec<Diff>) {
    let (listed, taken_over) = fold_findings(findings);
    let mut lines: Vec<String> = listed
        .iter()
        .map(|finding| format!("{}: {}", code(&finding.name), prose(&finding.message)))
        .collect();
    lines.extend(taken_over);
    let diff = |finding: &&Finding| {
        destination.diff(
            format!("found in Vault: {}", html_code(&finding.name)),
            &diff::differences(&finding.fields),
        )
    };
    (lines, listed.iter().filter_map(diff).collect())
}

/// The values that the comment template gets. Users' own comment templates depend on these names.
#[derive(Serialize)]
struct PlanView<'a> {
    heading: Heading,
    verdict: &'a str,
    plan_id: &'a str,
    notices: &'a [String],
    warnings: Cut<'a, String>,
    errors: Cut<'a, Diff>,
    losses: Cut<'a, String>,
    /// How many of `losses` to keep in view.
    losses_in_view: usize,
    changes: Cut<'a, Row>,
    /// The first changes, each with its diff and its access diff. `changes` has the rest too.
    entries: Cut<'a, Entry>,
    /// Counts by type and action, if the plan is so long that its lists are collapsed; otherwise
    /// empty.
    tally: &'a [String],
    is_short: bool,
    unchanged: usize,
    since_previous: Cut<'a, String>,
    diffs: Cut<'a, Diff>,
    access: Cut<'a, String>,
    is_live: bool,
    findings: Cut<'a, String>,
    finding_diffs: Cut<'a, Diff>,
    provisional: Cut<'a, String>,
    not_planned: Cut<'a, String>,
    /// How many changes need approval now, such as "2 changes". Empty if none does.
    gated: String,
    /// Whether a gated change is provisional, and so can be approved only after the merge.
    gated_later: bool,
    /// How many changes earlier merges left held.
    carried_over: usize,
    /// How many of those a review of this pull request releases, such as "1 change". Empty if none.
    released_too: String,
    /// Whether some of those are released only by a command.
    waits_for_command: bool,
    /// Whether a Workspace waits after a kill. The plan's id may release that too.
    has_killed: bool,
    /// Whether merging alone applies something, or asks for its approval.
    has_own_changes: bool,
    /// Whether the repository is likely to have other projects, with comments of their own.
    has_neighbours: bool,
}

/// The lists of a plan comment, rendered and not cut yet.
struct Lists {
    warnings: Vec<String>,
    errors: Vec<Diff>,
    losses: Vec<String>,
    rows: Vec<Row>,
    entries: Vec<Entry>,
    since: Vec<String>,
    diffs: Vec<Diff>,
    access: Vec<String>,
    findings: Vec<String>,
    finding_diffs: Vec<Diff>,
    provisional: Vec<String>,
    not_planned: Vec<String>,
}

impl Lists {
    fn of(plan: &Plan, history: &PlanHistory, destination: &Destination<'_>) -> Self {
        // The most harmful first, since the end of a list may be cut.
        let mut by_harm: Vec<&Change> = plan.changes.iter().collect();
        by_harm.sort_by_key(|change| {
            (
                !change.is_gated(),
                !change.is_destructive(),
                change.alarms.is_empty(),
                change.alarms.first(),
            )
        });
        let changes = || by_harm.iter().copied();
        let mut warnings: Vec<&Problem> = plan.warnings.iter().collect();
        warnings.sort_by_key(|warning| warning.message == SKIPPED);
        let shown = policies_shown(plan);
        let (findings, finding_diffs) =
            findings(plan.findings.as_deref().unwrap_or_default(), destination);
        Self {
            warnings: warnings.into_iter().map(warning).collect(),
            errors: destination.errors(plan.failures.iter().cloned()),
            losses: risks::lines(plan, &by_harm),
            rows: changes().map(row).collect(),
            entries: changes().map(|change| entry(change, &shown, destination)).collect(),
            since: history
                .since
                .iter()
                .map(|(word, name)| format!("{}: {}", prose(word), code(name)))
                .collect(),
            diffs: destination.diffs(changes()),
            access: changes().filter_map(access_item).collect(),
            provisional: changes()
                .filter(|change| change.is_provisional())
                .map(|change| code(&change.name))
                .collect(),
            not_planned: plan
                .not_planned
                .iter()
                .map(|remark| format!("{}: {}", code(&remark.name), prose(&remark.message)))
                .collect(),
            findings,
            finding_diffs,
        }
    }
}

/// Renders the plan comment. `previous` is the text of the comment that it replaces.
pub fn plan(plan: &Plan, previous: Option<&str>, destination: &Destination<'_>) -> Result<String> {
    let history = PlanHistory::after(previous, plan);
    let top = marker("plan", destination.project) + "\n";
    let bottom = hide(&history, destination.limit / 8);
    let lists = Lists::of(plan, &history, destination);
    let notices: Vec<String> = plan.notices.iter().map(|notice| prose(notice)).collect();
    let verdict = plan_counts(plan);
    let count = |is_counted: fn(&Change) -> bool| {
        plan.changes.iter().filter(|change| is_counted(change)).count()
    };
    let in_words = |count| if count == 0 { String::new() } else { counted(count, "change") };
    let gated = count(|change| change.gating == Gating::Gated && !change.is_provisional());
    let (carried_over, released_too) =
        (count(Change::is_carried_over), count(|change| change.gating == Gating::StillHeld));
    let for_command = count(|change| change.gating == Gating::HeldForCommand);
    let gated_later = count(|change| change.is_gated() && change.is_provisional()) > 0;
    let tally = if lists.rows.len() > UNFOLDED_ITEMS { tally(&plan.changes) } else { Vec::new() };
    let is_short =
        lists.entries.iter().map(|entry| entry.body.lines().count()).sum::<usize>() <= OPEN_LINES;

    let listed = [
        lists.rows.len(),
        lists.since.len(),
        lists.not_planned.len(),
        lists.findings.len(),
        lists.warnings.len(),
    ];
    let caps = [
        lists.entries.len().max(lists.finding_diffs.len()),
        listed.into_iter().max().unwrap_or(0),
        lists.losses.len().max(lists.errors.len()),
    ];
    let body = fit(
        destination.limit - top.len() - bottom.len(),
        caps,
        |[diff_cap, row_cap, loss_cap]| {
            let view = PlanView {
                heading: destination.heading(),
                verdict: &verdict,
                plan_id: &plan.id,
                notices: &notices,
                warnings: cut(&lists.warnings, row_cap.min(MOST_WARNINGS)),
                errors: cut(&lists.errors, loss_cap),
                losses: cut(&lists.losses, loss_cap),
                losses_in_view: RISKS_IN_VIEW,
                changes: cut(&lists.rows, row_cap),
                entries: cut(&lists.entries, diff_cap),
                tally: &tally,
                is_short,
                unchanged: plan.unchanged,
                since_previous: cut(&lists.since, row_cap),
                diffs: cut(&lists.diffs, diff_cap),
                access: cut(&lists.access, diff_cap),
                is_live: plan.findings.is_some() && !plan.changes.is_empty(),
                findings: cut(&lists.findings, row_cap),
                finding_diffs: cut(&lists.finding_diffs, diff_cap),
                provisional: cut(&lists.provisional, row_cap),
                not_planned: cut(&lists.not_planned, row_cap),
                gated: in_words(gated),
                released_too: in_words(released_too),
                has_own_changes: plan.changes.len() > released_too + for_command,
                waits_for_command: for_command > 0,
                has_killed: count(Change::follows_a_kill) > 0,
                has_neighbours: plan.has_neighbours || destination.project != "default",
                carried_over,
                gated_later,
            };
            render(destination.template.unwrap_or(PLAN), &view)
        },
    )?;
    Ok(top + &body + &bottom)
}
