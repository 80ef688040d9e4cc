//! Counts and phrases that the terminal and the comments share.

use std::collections::BTreeMap;

use crate::base::text::first_few;
use crate::model::change::{Change, ChangeKind};
use crate::model::diff::{Addresses, Counts, ResourceAction};
use crate::model::finding::{Finding, FindingKind};
use crate::model::lifetime::Credential;
use crate::model::plan::Plan;
use crate::model::report::{Outcome, Report};

/// Summarises the plans of one or more environments, such as "2 to create, 1 to delete".
pub fn plan_counts(plans: &[&Plan]) -> String {
    let mut by_action = BTreeMap::<_, usize>::new();
    for change in plans.iter().flat_map(|plan| &plan.changes) {
        *by_action.entry(change.action).or_default() += 1;
    }
    let mut parts: Vec<String> =
        by_action.iter().map(|(action, count)| format!("{count} to {action}")).collect();
    for (is_denial, words) in [(true, "denied"), (false, "failed to plan")] {
        let failures = plans.iter().flat_map(|plan| &plan.failures);
        let count = failures.filter(|failure| failure.is_denial == is_denial).count();
        parts.extend((count > 0).then(|| format!("{count} {words}")));
    }
    let mut rehearsals = plans.iter().flat_map(|plan| &plan.rehearsal);
    parts.extend(rehearsals.any(|own| own.has_failed()).then(|| "rehearsal failed".to_owned()));
    let not_planned: usize = plans.iter().map(|plan| plan.not_planned.len()).sum();
    if not_planned > 0 {
        parts.push(format!("{not_planned} not planned"));
    }
    let counts = if parts.is_empty() { "no changes".into() } else { parts.join(", ") };
    if plans.len() > 1 { format!("{counts} in {} environments", plans.len()) } else { counts }
}

/// A project's plan id, or `dev=ID prod=ID` for the plans of several environments.
pub fn plan_ids(plans: &[&Plan]) -> String {
    let id = |plan: &&Plan| match plan.environment_name() {
        Some(name) if plans.len() > 1 => format!("{name}={}", plan.id),
        _ => plan.id.to_string(),
    };
    plans.iter().map(id).collect::<Vec<_>>().join(" ")
}

/// The flag that a command needs for `environment`, with a space before it.
pub fn env_flag(environment: Option<&str>) -> String {
    environment.map(|name| format!(" --env {name}")).unwrap_or_default()
}

const OUTCOMES: [(Outcome, &str); 7] = [
    (Outcome::Applied, "applied"),
    (Outcome::Failed, "failed"),
    (Outcome::Ignored, "failed (ignored)"),
    (Outcome::Held, "held"),
    (Outcome::Locked, "locked"),
    (Outcome::Skipped, "skipped"),
    (Outcome::Interrupted, "interrupted"),
];

/// Summarises an apply, such as "3 applied, 1 held".
pub fn report_counts(report: &Report) -> String {
    let parts: Vec<String> = OUTCOMES
        .iter()
        .map(|(outcome, word)| (report.count(*outcome), word))
        .filter(|(count, _)| *count > 0)
        .map(|(count, word)| format!("{count} {word}"))
        .collect();
    match (parts.is_empty(), &report.waiting) {
        (true, None) => "nothing to apply".into(),
        (true, Some(_)) => "waits for its turn".into(),
        (false, None) => parts.join(", "),
        (false, Some(_)) => parts.join(", ") + "; its edits wait for their turn",
    }
}

/// Describes one result, such as "created" or "held: delete".
pub fn outcome_words(line: &crate::model::report::ResultLine) -> String {
    let word =
        OUTCOMES.iter().find(|(outcome, _)| *outcome == line.outcome).map_or("", |(_, word)| word);
    if line.outcome == Outcome::Applied {
        line.action.words().1.to_owned()
    } else if (line.kind, line.outcome) == (ChangeKind::Settings, Outcome::Failed) {
        // A change of the settings is applied or held. Only an access test fails.
        format!("{word}: access test")
    } else {
        format!("{word}: {}", line.action)
    }
}

/// Summarises what a plan does to a Workspace's resources: OpenTofu's three counts, and whatever else
/// happens, such as "2 to move". Empty if the plan has no resources.
pub fn resource_counts(change: &Change) -> String {
    let Counts { add, change: changed, destroy, r#move, import, forget } = change.counts();
    let mut parts = Vec::new();
    if change.kind == ChangeKind::Workspace && add + changed + destroy > 0 {
        parts.push(format!("{add} to add, {changed} to change, {destroy} to destroy"));
    }
    use ResourceAction::{Forget, Import, Invoke, Move, Outputs, Read};
    let count = |action| change.resources.iter().filter(|own| own.action == action).count();
    for (action, count) in [
        (Import, import),
        (Move, r#move),
        (Forget, forget),
        (Read, count(Read)),
        (Invoke, count(Invoke)),
    ] {
        if count > 0 {
            parts.push(format!("{count} to {}", verbs(action).0));
        }
    }
    if parts.is_empty() && count(Outputs) > 0 {
        parts.push("only its outputs change".into());
    }
    parts.join(", ")
}

/// What an apply did to a Workspace's resources, such as "replaced `a.b`; 2 created". Those that it
/// destroyed are named.
pub fn resource_results(resources: &Addresses) -> Vec<String> {
    use ResourceAction::{Delete, Replace};
    let (lost, others): (Vec<_>, Vec<_>) =
        resources.iter().partition(|(action, _)| matches!(action, Delete | Replace));
    let named = lost.into_iter().map(|(action, addresses)| {
        format!(
            "{} {}",
            verbs(*action).1,
            first_few(addresses.iter().map(|address| format!("`{address}`")), 5)
        )
    });
    named
        .chain(
            others
                .into_iter()
                .map(|(action, addresses)| format!("{} {}", addresses.len(), verbs(*action).1)),
        )
        .collect()
}

/// The verb for `action`, and its past participle.
pub fn verbs(action: ResourceAction) -> (&'static str, &'static str) {
    match action {
        ResourceAction::Create => ("create", "created"),
        ResourceAction::Update => ("update", "updated"),
        ResourceAction::Replace => ("replace", "replaced"),
        ResourceAction::Delete => ("delete", "deleted"),
        ResourceAction::Import => ("import", "imported"),
        ResourceAction::Move => ("move", "moved"),
        ResourceAction::Forget => ("forget", "forgotten"),
        ResourceAction::Read => ("read", "read"),
        ResourceAction::Invoke => ("invoke", "invoked"),
        ResourceAction::Outputs => ("change", "changed"),
    }
}

/// Returns the findings to list one by one, and a summary line that counts the rest: the objects
/// that exist with the declared values already and are only taken over.
pub fn fold_findings(findings: &[Finding]) -> (Vec<&Finding>, Option<String>) {
    let (taken_over, listed): (Vec<_>, Vec<_>) =
        findings.iter().partition(|finding| finding.kind == FindingKind::Exists);
    if taken_over.is_empty() {
        return (listed, None);
    }
    let count = counted(taken_over.len(), "object");
    (listed, Some(format!("Taken over, with the declared values already: {count}")))
}

/// A count with its noun, such as "1 change" or "2 changes".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// When a credential expires, and what is done about that, such as "expires at …; rotation is due at …".
pub fn expiry(credential: &Credential) -> String {
    let verb = if credential.expired { "has expired" } else { "expires" };
    let end =
        credential.expires_at.map_or("does not expire".into(), |time| format!("{verb} at {time}"));
    match credential.rotates_at {
        Some(time) if credential.issued_at.is_some() => {
            format!("{end}; its rotation is due at {time}")
        }
        Some(_) => format!("{end}; it is rotated"),
        None if credential.expires_at.is_none() => end,
        None => format!("{end}; to make a new one, raise its `revision`"),
    }
}
