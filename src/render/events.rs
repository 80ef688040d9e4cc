//! Renders one resource's or Workspace's history as terminal text.

use super::diff;
use super::escape::visible;
use super::text::{BOLD, YELLOW, indented, paint};
use crate::base::digest;
use crate::base::text::first_few;
use crate::engine::commands::log::Event;
use crate::model::change::{Cause, Change};
use crate::state::format::journal::{LoggedOutcome, MergedPull};

pub fn text(events: &[Event]) -> String {
    if events.is_empty() {
        return "Nothing has happened to it in that time.\n".into();
    }
    Vec::from_iter(events.iter().map(event)).join("\n")
}

fn event(event: &Event) -> String {
    let name = if event.name.is_empty() { "the whole project" } else { &event.name };
    let remarks = [
        (event.cause == Some(Cause::Drift), " (repair)"),
        (event.outcome == LoggedOutcome::Failed, " (failed)"),
        (event.outcome == LoggedOutcome::Started, " (started, with no record of its end)"),
        (event.r#override, " (override)"),
    ];
    let remarks: String =
        remarks.iter().filter(|(holds, _)| *holds).map(|(_, words)| *words).collect();
    let heading = format!("{} {name} by {}{remarks}", event.action, event.actor);
    let mut details = Vec::from_iter(
        event.commit.iter().map(|commit| ("commit", digest::short(commit).to_owned())),
    );
    for number in &event.pull_requests {
        match event.merges.iter().find(|pull| pull.number == *number) {
            Some(pull) => details.extend(pull_request(pull)),
            None => details.push(("pull request", format!("#{number}"))),
        }
    }
    details.extend(event.approvals.iter().map(|own| {
        (
            "approved by",
            format!(
                "{}{}",
                own.user,
                own.time.map(|time| format!(" at {time}")).unwrap_or_default()
            ),
        )
    }));
    details.extend(event.reason.iter().map(|reason| ("reason", reason.clone())));
    details.extend(event.run_url.iter().map(|url| ("run", url.clone())));
    if event.shortened {
        let names = first_few(event.diff.iter().map(|field| &field.name), 20);
        details.push((
            "changed",
            format!("{names}{}the commit has the values", if names.is_empty() { "" } else { "; " }),
        ));
    }
    let details: String = details
        .iter()
        .map(|(label, value)| format!("    {label:<13}{}\n", visible(value)))
        .collect();
    let change = Change {
        previous_name: event.previous_name.clone(),
        diff: if event.shortened { Vec::new() } else { event.diff.clone() },
        resources: event.resources.clone(),
        overwrites: event.overwrote.clone(),
        ..Change::default()
    };
    let serial = paint(YELLOW, &format!("serial {}", event.serial));
    format!(
        "{serial} {} {}\n{details}{}",
        event.time,
        paint(BOLD, &heading),
        indented(diff::lines(&change))
    )
}

fn pull_request(
    MergedPull { number, author, merged_at, reviews }: &MergedPull,
) -> Vec<(&'static str, String)> {
    let merged = merged_at.map(|time| format!(", merged at {time}")).unwrap_or_default();
    let mut details = vec![("pull request", format!("#{number} by {author}{merged}"))];
    match reviews.as_deref() {
        None => details.push(("reviewed by", "not known: the reviews could not be read".into())),
        Some([]) => details.push(("reviewed by", "nobody".into())),
        Some(all) => details
            .extend(all.iter().map(|own| {
                ("reviewed by", format!("{}: {} at {}", own.user, own.state, own.time))
            })),
    }
    details
}
