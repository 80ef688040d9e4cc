//! Renders the plan comment for a pull request.

use std::collections::BTreeMap;

use serde::Serialize;

use super::destination::{Destination, Diff, Heading, Row};
use super::fit::{Cut, cut, fit, render};
use super::marker::{hide, marker, unhide};
use crate::base::error::Result;
use crate::model::access::Access;
use crate::model::change::{Action, Change, ChangeKind};
use crate::model::diff::ResourceAction;
use crate::model::plan::{Finding, Plan};
use crate::render::escape::{code, html_code, prose};
use crate::render::words::{counted, fold_findings, plan_counts};
use crate::render::{access, diff};

const PLAN: &str = include_str!("plan.md.j2");

/// How many paths of one access diff are listed.
const ACCESS_PATHS: usize = 20;
/// How many alarms of the same kind are listed at the top of the comment. The "Access" section
/// lists the others too.
const MAX_ALARMS_OF_A_KIND: usize = 10;
/// With more changes than this, the comment shows a tally and collapses its lists.
const UNFOLDED_ITEMS: usize = 20;
/// The diffs start expanded if together they have at most this many lines.
const OPEN_LINES: usize = 40;

fn row(change: &Change) -> Row {
    let counts = change.counts();
    let has_counts = change.kind == ChangeKind::Workspace
        && !change.resources.is_empty()
        && change.action != Action::Forget;
    let mut remarks = Vec::new();
    if has_counts {
        remarks.push(format!(
            "{} to add, {} to change, {} to destroy",
            counts.add, counts.change, counts.destroy
        ));
    }
    remarks.extend(diff::flags(change).into_iter().map(str::to_owned));
    Row {
        action: change.action.to_string(),
        name: code(&change.name),
        what: change.what.clone(),
        remark: remarks.join("; "),
    }
}

/// The lines for "Look at these first": what the change deletes, replaces or leaves unmanaged, and
/// any loosening of the approval settings.
fn losses(change: &Change) -> Vec<String> {
    let name = code(&change.name);
    let mut lines = Vec::new();
    match (change.kind, change.action) {
        (ChangeKind::Workspace, Action::Forget) if change.is_destructive() => lines.push(format!(
            "**forget** {name} (Workspace): its state is dropped, and {} left unmanaged",
            counted(change.resources.len(), "resource")
        )),
        (ChangeKind::Vault, Action::Delete | Action::Replace) => lines.push(format!(
            "**{}** {name} ({}){}{}",
            change.action,
            change.what,
            if change.is_destructive() { ": **destructive**" } else { "" },
            if change.is_carried_over() { ", held since an earlier merge" } else { "" }
        )),
        (ChangeKind::Settings, _) => lines.push(format!(
            "**loosen** the approval settings: {}",
            change.diff.iter().map(|field| code(&field.name)).collect::<Vec<_>>().join(", ")
        )),
        _ => {}
    }
    let lost = change.resources.iter().filter(|resource| {
        matches!(resource.action, ResourceAction::Delete | ResourceAction::Replace)
    });
    lines.extend(lost.map(|resource| {
        let forcing: Vec<String> = resource
            .diff
            .iter()
            .filter(|field| field.note.is_some())
            .take(5)
            .map(|field| code(&field.name))
            .collect();
        let cause = if forcing.is_empty() {
            String::new()
        } else {
            format!(", forced by {}", forcing.join(", "))
        };
        format!(
            "**{}** {} in {name}{cause}{}",
            diff::resource_words(resource).1,
            code(&resource.address),
            if change.is_provisional() { " (provisional)" } else { "" }
        )
    }));
    lines
}

/// The change's access alarms, each as the alarm's label and the rest of its line.
fn alarms(change: &Change) -> Vec<(String, String)> {
    let Some(access) = &change.access else { return Vec::new() };
    let name = code(&change.name);
    let mut alarms = Vec::new();
    if access.gains_root() {
        alarms.push(("root".into(), format!(": {name} gains the policy `root`")));
    }
    for path in access.paths.iter().filter(|path| !path.alarms.is_empty()) {
        alarms.push((access::alarms(path), format!(" in {name}: {}", access::path(path, &code))));
    }
    alarms
}

/// A sort key that puts gaining `root` first, then the most serious alarms.
fn alarm_rank(access: &Access) -> (bool, usize) {
    let worst = access.paths.first().and_then(|path| path.alarms.first());
    (!access.gains_root(), worst.map_or(usize::MAX, |alarm| *alarm as usize))
}

fn alarm_lines(changes: &[&Change]) -> Vec<String> {
    let (mut lines, mut counts) = (Vec::new(), BTreeMap::<String, usize>::new());
    for (words, rest) in changes.iter().copied().flat_map(alarms) {
        let count = counts.entry(words.clone()).or_default();
        *count += 1;
        if *count <= MAX_ALARMS_OF_A_KIND {
            lines.push(format!("**{words}**{rest}"));
        }
    }
    let more = counts.into_iter().filter(|(_, count)| *count > MAX_ALARMS_OF_A_KIND);
    lines.extend(more.map(|(words, count)| {
        format!("**{words}** in {} more places", count - MAX_ALARMS_OF_A_KIND)
    }));
    lines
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

/// The change's item in the "Access" section, with its paths as a nested list.
fn access_item(change: &Change) -> Option<String> {
    let access = change.access.as_ref()?;
    let mut lines: Vec<String> =
        access.paths.iter().take(ACCESS_PATHS).map(|path| access::path(path, &code)).collect();
    if access.paths.len() > ACCESS_PATHS {
        let omitted = access.paths.len() - ACCESS_PATHS;
        lines.push(format!("… and {omitted} more paths, in the job's log"));
    }
    lines.extend(access.unknown.iter().map(|why| format!("not known: {}", prose(why))));
    let nested: String = lines.iter().map(|line| format!("\n  - {line}")).collect();
    let heading = access::heading(access, &code);
    Some(format!(
        "{}{}{heading}{nested}",
        code(&change.name),
        if heading.is_empty() { "" } else { ": " }
    ))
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

/// The data hidden in a plan comment, which lets the next comment say how the plan has changed.
#[derive(Default, Serialize, serde::Deserialize)]
struct PlanHistory {
    /// The first eight digits of each change's fingerprint, by name.
    changes: BTreeMap<String, String>,
    /// The lines of "Since the previous plan", as `(what happened, name)`. They are kept while the
    /// plan stays the same, so that a rerun does not erase them.
    since: Vec<(String, String)>,
}

impl PlanHistory {
    fn after(previous: Option<&str>, plan: &Plan) -> Self {
        let short_fingerprint = |change: &Change| {
            change.fingerprint.as_deref().map_or("", |fingerprint| &fingerprint[..8]).to_owned()
        };
        let changes: BTreeMap<String, String> = plan
            .changes
            .iter()
            .map(|change| (change.name.to_string(), short_fingerprint(change)))
            .collect();
        let Some(old) = previous.and_then(unhide::<Self>) else {
            return Self { changes, since: Vec::new() };
        };
        let now = changes
            .iter()
            .filter(|(name, short_fingerprint)| old.changes.get(*name) != Some(short_fingerprint))
            .map(|(name, _)| {
                (if old.changes.contains_key(name) { "changed" } else { "new" }, name)
            });
        let gone = old
            .changes
            .keys()
            .filter(|name| !changes.contains_key(*name))
            .map(|name| ("no longer planned", name));
        let since: Vec<(String, String)> =
            now.chain(gone).map(|(word, name)| (word.to_owned(), name.clone())).collect();
        Self { since: if since.is_empty() { old.since } else { since }, changes }
    }
}

/// The values that the comment template gets. Users' own comment templates depend on these names.
#[derive(Serialize)]
struct PlanView<'a> {
    heading: Heading,
    verdict: &'a str,
    plan_id: &'a str,
    notices: &'a [String],
    errors: Cut<'a, Diff>,
    losses: Cut<'a, String>,
    changes: Cut<'a, Row>,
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
}

/// Renders the plan comment. `previous` is the text of the comment that it replaces.
pub fn plan(plan: &Plan, previous: Option<&str>, destination: &Destination<'_>) -> Result<String> {
    let history = PlanHistory::after(previous, plan);
    let top = marker("plan", destination.project) + "\n";
    let bottom = hide(&history, destination.limit / 8);
    // The most harmful first, since the end of a list may be cut.
    let mut by_harm: Vec<&Change> = plan.changes.iter().collect();
    by_harm.sort_by_key(|change| (!change.is_gated(), !change.is_destructive()));
    let mut losses: Vec<String> = by_harm.iter().copied().flat_map(losses).collect();
    let mut by_alarm = by_harm.clone();
    by_alarm.sort_by_key(|change| change.access.as_ref().map(alarm_rank));
    losses.extend(alarm_lines(&by_alarm));
    let access: Vec<String> = by_alarm.into_iter().filter_map(access_item).collect();
    let (findings, finding_diffs) =
        findings(plan.findings.as_deref().unwrap_or_default(), destination);
    let rows: Vec<Row> = by_harm.iter().copied().map(row).collect();
    let diffs = destination.diffs(by_harm);
    let errors = destination.errors(plan.failures.iter().cloned());
    let since: Vec<String> = history
        .since
        .iter()
        .map(|(word, name)| format!("{}: {}", prose(word), code(name)))
        .collect();
    let provisional: Vec<String> = plan
        .changes
        .iter()
        .filter(|change| change.is_provisional())
        .map(|change| code(&change.name))
        .collect();
    let not_planned: Vec<String> = plan
        .not_planned
        .iter()
        .map(|remark| format!("{}: {}", code(&remark.name), prose(&remark.message)))
        .collect();
    let notices: Vec<String> = plan.notices.iter().map(|notice| prose(notice)).collect();
    let verdict = plan_counts(plan);
    let gated =
        plan.gated().filter(|change| !change.is_provisional() && !change.is_carried_over()).count();
    let listed =
        [rows.len(), since.len(), not_planned.len(), findings.len()].into_iter().max().unwrap_or(0);

    let tally = if rows.len() > UNFOLDED_ITEMS { tally(&plan.changes) } else { Vec::new() };
    let is_short = diffs.iter().map(|diff| diff.block.lines().count()).sum::<usize>() <= OPEN_LINES;

    let body = fit(
        destination.limit - top.len() - bottom.len(),
        [
            diffs.len().max(access.len()).max(finding_diffs.len()),
            listed,
            losses.len().max(errors.len()),
        ],
        |[diff_cap, row_cap, loss_cap]| {
            let view = PlanView {
                heading: destination.heading(),
                verdict: &verdict,
                plan_id: &plan.id,
                notices: &notices,
                errors: cut(&errors, loss_cap),
                losses: cut(&losses, loss_cap),
                changes: cut(&rows, row_cap),
                tally: &tally,
                is_short,
                unchanged: plan.unchanged,
                since_previous: cut(&since, row_cap),
                diffs: cut(&diffs, diff_cap),
                access: cut(&access, diff_cap),
                is_live: plan.findings.is_some() && !plan.changes.is_empty(),
                findings: cut(&findings, row_cap),
                finding_diffs: cut(&finding_diffs, diff_cap),
                provisional: cut(&provisional, row_cap),
                not_planned: cut(&not_planned, row_cap),
                gated: if gated == 0 { String::new() } else { counted(gated, "change") },
                carried_over: plan.changes.iter().filter(|change| change.is_carried_over()).count(),
                gated_later: plan.gated().any(|change| change.is_provisional()),
            };
            render(destination.template.unwrap_or(PLAN), &view)
        },
    )?;
    Ok(top + &body + &bottom)
}
