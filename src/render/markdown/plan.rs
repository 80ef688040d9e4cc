//! The plan comment.

use std::collections::BTreeMap;

use serde::Serialize;

use super::destination::{Destination, Diff, Heading, Row};
use super::fit::{Cut, cut, fit, render};
use super::marker::{hide, marker, unhide};
use crate::base::error::Result;
use crate::model::change::{Action, Change, ChangeKind};
use crate::model::diff::ResourceAction;
use crate::model::plan::{Finding, Plan};
use crate::render::escape::{code, html_code, prose};
use crate::render::words::{counted, fold_findings, plan_counts};
use crate::render::{access, diff};

const PLAN: &str = include_str!("plan.md.j2");

/// How many paths of one access diff are listed.
const ACCESS_PATHS: usize = 20;
/// How many alarms with the same words stand at the top. The section on access has them all.
const ALARMS_ALIKE: usize = 10;
/// A longer list is folded.
const UNFOLDED_ITEMS: usize = 20;
/// Diffs with no more lines than this in all are open.
const OPEN_LINES: usize = 40;

fn row(change: &Change) -> Row {
    let counts = change.counts();
    let has_counts = change.kind == ChangeKind::Workspace
        && !change.resources.is_empty()
        && change.action != Action::Forget;
    let counts = has_counts.then(|| {
        format!("{} to add, {} to change, {} to destroy", counts.add, counts.change, counts.destroy)
    });
    let remarks: Vec<String> =
        counts.into_iter().chain(diff::flags(change).into_iter().map(str::to_owned)).collect();
    Row {
        action: change.action.to_string(),
        name: code(&change.name),
        what: change.what.clone(),
        remark: remarks.join("; "),
    }
}

/// The lines of the unfolded section: whatever is deleted or replaced.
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

/// Access that is widened in a way that deserves a second look.
fn alarms(change: &Change) -> Vec<(String, String)> {
    let Some(access) = &change.access else { return Vec::new() };
    let root = access
        .gains_root()
        .then(|| ("root".into(), format!(": {} gains the policy `root`", code(&change.name))));
    let alarming = access.paths.iter().filter(|path| !path.alarms.is_empty());
    root.into_iter()
        .chain(alarming.map(|path| {
            (
                access::alarms(path),
                format!(" in {}: {}", code(&change.name), access::path(path, &code)),
            )
        }))
        .collect()
}

fn alarm_lines(changes: &[&Change]) -> Vec<String> {
    let (mut lines, mut counts) = (Vec::new(), BTreeMap::<String, usize>::new());
    for (words, rest) in changes.iter().copied().flat_map(alarms) {
        let count = counts.entry(words.clone()).or_default();
        *count += 1;
        lines.extend((*count <= ALARMS_ALIKE).then(|| format!("**{words}**{rest}")));
    }
    let more = counts.into_iter().filter(|(_, count)| *count > ALARMS_ALIKE);
    lines.extend(
        more.map(|(words, count)| format!("**{words}** in {} more places", count - ALARMS_ALIKE)),
    );
    lines
}

/// How many there are of each action and type.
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

/// A list item, with the paths nested in it.
fn access_item(change: &Change) -> Option<String> {
    let access = change.access.as_ref()?;
    let paths = access.paths.iter().take(ACCESS_PATHS).map(|path| access::path(path, &code));
    let rest = (access.paths.len() > ACCESS_PATHS).then(|| {
        format!("… and {} more paths, in the job's log", access.paths.len() - ACCESS_PATHS)
    });
    let unknown = access.unknown.iter().map(|why| format!("not known: {}", prose(why)));
    let nested: String =
        paths.chain(rest).chain(unknown).map(|line| format!("\n  - {line}")).collect();
    let heading = access::heading(access, &code);
    Some(format!(
        "{}{}{heading}{nested}",
        code(&change.name),
        if heading.is_empty() { "" } else { ": " }
    ))
}

/// Their lines, and the diffs of those that have fields.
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

/// What a plan comment remembers, so that the next one can say what differs.
#[derive(Default, Serialize, serde::Deserialize)]
struct Memory {
    changes: BTreeMap<String, String>,
    /// Kept while the plan stays the same, so that a rerun does not erase it.
    since: Vec<(String, String)>,
}

impl Memory {
    fn after(previous: Option<&str>, plan: &Plan) -> Self {
        let mark = |change: &Change| {
            change.fingerprint.as_deref().map_or("", |fingerprint| &fingerprint[..8]).to_owned()
        };
        let changes: BTreeMap<String, String> =
            plan.changes.iter().map(|change| (change.name.to_string(), mark(change))).collect();
        let Some(old) = previous.and_then(unhide::<Self>) else {
            return Self { changes, since: Vec::new() };
        };
        let now = changes.iter().filter(|(name, mark)| old.changes.get(*name) != Some(mark)).map(
            |(name, _)| (if old.changes.contains_key(name) { "changed" } else { "new" }, name),
        );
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

#[derive(Serialize)]
struct PlanView<'a> {
    heading: Heading,
    verdict: &'a str,
    plan_id: &'a str,
    notices: &'a [String],
    errors: Cut<'a, Diff>,
    losses: Cut<'a, String>,
    changes: Cut<'a, Row>,
    /// For a plan so long that its lists are folded; otherwise empty.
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
    /// "2 changes", or empty.
    gated: String,
    /// Some gated changes are provisional, and are approved after the merge.
    gated_later: bool,
    /// How many changes earlier merges left held.
    carried_over: usize,
}

/// `previous` is the comment that this one replaces.
pub fn plan(plan: &Plan, previous: Option<&str>, destination: &Destination<'_>) -> Result<String> {
    let memory = Memory::after(previous, plan);
    let (top, bottom) =
        (marker("plan", destination.project) + "\n", hide(&memory, destination.limit / 8));
    // The most harmful first, since the end of a list may be cut.
    let mut by_harm: Vec<&Change> = plan.changes.iter().collect();
    by_harm.sort_by_key(|change| (!change.is_gated(), !change.is_destructive()));
    let mut losses: Vec<String> = by_harm.iter().copied().flat_map(losses).collect();
    let mut by_alarm = by_harm.clone();
    by_alarm.sort_by_key(|change| {
        change.access.as_ref().map(|access| {
            (
                !access.gains_root(),
                access
                    .paths
                    .first()
                    .and_then(|path| path.alarms.first())
                    .map_or(usize::MAX, |alarm| *alarm as usize),
            )
        })
    });
    losses.extend(alarm_lines(&by_alarm));
    let access: Vec<String> = by_alarm.into_iter().filter_map(access_item).collect();
    let (findings, finding_diffs) =
        findings(plan.findings.as_deref().unwrap_or_default(), destination);
    let rows: Vec<Row> = by_harm.iter().copied().map(row).collect();
    let (diffs, errors) =
        (destination.diffs(by_harm), destination.errors(plan.failures.iter().cloned()));
    let since: Vec<String> = memory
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
    let (verdict, gated) = (
        plan_counts(plan),
        plan.gated().filter(|change| !change.is_provisional() && !change.is_carried_over()).count(),
    );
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
