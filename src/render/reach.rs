//! Renders the answers of `countersign access` as terminal text.

use super::escape::visible;
use super::text::{BOLD, DIM, RED, YELLOW, paint};
use crate::base::digest;
use crate::model::reach::{Answer, Reacher, Via, Write};

/// `if_none` is the sentence for an answer to `who` without a principal. It is `None` for `what`.
pub fn answer(answer: &Answer, if_none: Option<&str>) -> String {
    let mut text: String = answer
        .at
        .iter()
        .map(|at| format!("As of serial {}, written {}:\n", at.serial, at.time))
        .collect();
    text.extend(answer.principals.iter().map(|own| reacher(own, if_none.is_some())));
    if let Some(if_none) = if_none.filter(|_| answer.principals.is_empty()) {
        text += &format!("{}\n", visible(if_none));
    }
    for escalation in &answer.escalations {
        text +=
            &format!("{} {}\n", paint(RED.bold(), "can escalate"), paint(BOLD, &escalation.name));
        text.extend(
            escalation
                .chain
                .iter()
                .enumerate()
                .map(|(at, step)| format!("    {}. {}\n", at + 1, visible(step))),
        );
    }
    for unknown in &answer.unknown {
        text += &format!(
            "{} {}: {}\n",
            paint(YELLOW.bold(), "unknown"),
            paint(BOLD, &unknown.name),
            visible(&unknown.reason)
        );
    }
    if !answer.unattached_policies.is_empty() {
        let names = visible(&answer.unattached_policies.join(", "));
        text +=
            &format!("These policies allow it too, and no declared principal has them: {names}\n");
    }
    text
}

fn reacher(
    Reacher { name, kind, capabilities, via: rules }: &Reacher,
    is_for_a_path: bool,
) -> String {
    let capabilities = if is_for_a_path { format!(": {capabilities}") } else { String::new() };
    format!(
        "{} ({kind}){capabilities}\n{}",
        paint(BOLD, name),
        rules.iter().map(via).collect::<String>()
    )
}

fn via(
    Via { policy, rule, capabilities, denies, has_conditions, through, granted }: &Via,
) -> String {
    let what = match (denies, capabilities.is_empty()) {
        (true, _) => "deny".into(),
        (false, true) => "nothing".into(),
        (false, false) => capabilities.to_string(),
    };
    let conditions = if *has_conditions { ", with conditions" } else { "" };
    let through = if through.is_empty() {
        String::new()
    } else {
        format!(", through {}", through.join(" > "))
    };
    let line = visible(&format!("{rule}: {what}{conditions} (policy {policy}{through})"));
    let granted = granted.iter().map(|write| format!("        {}\n", paint(DIM, &since(write))));
    format!("    {line}\n{}", granted.collect::<String>())
}

fn since(Write { serial, time, commit, pull_requests, approvers, r#override }: &Write) -> String {
    let mut parts = vec![format!("since serial {serial}, {}", time.strftime("%Y-%m-%d"))];
    parts.extend(commit.iter().map(|commit| format!("commit {}", digest::short(commit))));
    parts.extend(pull_requests.iter().map(|number| format!("pull request {number}")));
    parts.push(match (approvers.is_empty(), r#override) {
        (true, _) => "no approval was needed".into(),
        (false, true) => format!("an override by {}", approvers.join(", ")),
        (false, false) => format!("approved by {}", approvers.join(", ")),
    });
    parts.join(", ")
}
