//! Writes the approval request comment, and parses it again. Its rows are the record of what
//! reviewers approve. Each shows a change, and ends in that change's fingerprint as an HTML comment.

use std::collections::BTreeMap;

use serde::Serialize;

use super::destination::{Destination, Heading};
use super::fit::render;
use super::marker::{hide, marker, unhide};
use crate::approval::quorum::Requirement;
use crate::approval::request::{ApprovalRequest, RequestRow};
use crate::base::error::Result;
use crate::model::change::{Action, Change, ChangeKind};
use crate::model::ids::{Fingerprint, NodeName, PlanId};
use crate::render::escape::code;
use crate::render::words::counted;

const TEMPLATE: &str = include_str!("request.md.j2");
const CARRIED_OVER: &str = "#### Carried over from earlier merges";
/// Starts the hidden end of a row, which has the change's kind and fingerprint.
const ROW_END: &str = " <!-- countersign:row ";
const WHOLE_SET: &str = "Id of the whole set: ";

/// Hidden data: for each fingerprint, the change's exact name and its `Change::parts`. It is used
/// only to explain how a later plan differs.
type Details = BTreeMap<Fingerprint, (NodeName, BTreeMap<String, String>)>;

#[derive(Serialize)]
struct View<'a> {
    heading: Heading,
    count: String,
    who: &'a str,
    own: &'a [String],
    carried_over: &'a [String],
    carried_over_heading: &'a str,
    whole_set: Option<String>,
}

/// Renders the request. The text does not depend on the commit or the run, so it changes only when
/// the set of changes does. If the rows exceed the size limit, one plan id for the whole set
/// replaces them.
pub fn write(
    changes: &[&Change],
    is_carried_over: impl Fn(&Change) -> bool,
    requirement: Requirement<'_>,
    destination: &Destination<'_>,
) -> Result<String> {
    let row = |change: &&Change| {
        let kind = match change.kind {
            ChangeKind::Vault => "vault",
            ChangeKind::Workspace => "workspace",
            ChangeKind::Settings => "settings",
        };
        format!(
            "- {} {}{}{ROW_END}{kind} {} -->",
            change.action,
            code(&change.name),
            if change.is_destructive() && change.action != Action::Forget {
                ": **destructive**"
            } else {
                ""
            },
            change.fingerprint.as_deref().unwrap_or_default()
        )
    };
    let rows = |carried| {
        changes
            .iter()
            .filter(|change| is_carried_over(change) == carried)
            .map(row)
            .collect::<Vec<_>>()
    };
    let names: Vec<String> = requirement.from.iter().map(|name| code(name)).collect();
    let from = if names.is_empty() { "anyone with write access".into() } else { names.join(", ") };
    let who = format!(
        "{} from {from}",
        counted(usize::try_from(requirement.count).unwrap_or(usize::MAX), "approving review")
    );
    let view = |own, carried_over, whole_set| View {
        heading: destination.heading(),
        count: counted(changes.len(), "change"),
        who: &who,
        own,
        carried_over,
        carried_over_heading: CARRIED_OVER,
        whole_set,
    };

    let top = marker("approval", destination.project) + "\n";
    let (own, carried_over) = (rows(false), rows(true));
    let listed = top.clone() + &render(TEMPLATE, &view(&own, &carried_over, None))?;
    let Some(room) = destination.limit.checked_sub(listed.len()) else {
        return Ok(top
            + &render(
                TEMPLATE,
                &view(
                    &[],
                    &[],
                    Some(format!("{WHOLE_SET}`{}`", PlanId::of(changes.iter().copied()))),
                ),
            )?);
    };
    let details: Details = changes
        .iter()
        .filter_map(|change| {
            Some((change.fingerprint.clone()?, (change.name.clone(), change.parts())))
        })
        .collect();
    Ok(listed + &hide(&details, room))
}

/// The name, kind and fingerprint in a row. Countersign 0.1 wrote the rows as a table.
fn cells(line: &str) -> Option<[&str; 3]> {
    if let Some((shown, hidden)) =
        line.strip_prefix("- ").and_then(|row| row.strip_suffix(" -->")?.rsplit_once(ROW_END))
    {
        let (kind, fingerprint) = hidden.split_once(' ')?;
        let (_, name) = shown.trim_end_matches(": **destructive**").split_once(' ')?;
        return Some([name, kind, fingerprint]);
    }
    match line.split('|').collect::<Vec<_>>()[..] {
        ["", name, kind, _, fingerprint, ""] => Some([name, kind, fingerprint]),
        _ => None,
    }
}

pub fn read(comment: &str) -> ApprovalRequest {
    let mut details: Details = unhide(comment).unwrap_or_default();
    let id = |cell: &str| {
        Some(cell.trim().trim_matches('`').to_owned())
            .filter(|id| id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
    };
    let mut request = ApprovalRequest::default();
    let mut carried_over = false;
    for line in comment.lines().map(str::trim_end) {
        carried_over |= line == CARRIED_OVER;
        request.set_id =
            request.set_id.take().or_else(|| id(line.strip_prefix(WHOLE_SET)?).map(PlanId::new));
        if let Some([name, kind, fingerprint]) = cells(line)
            && let Some(fingerprint) = id(fingerprint).map(Fingerprint::new)
        {
            let (name, parts) = details
                .remove(&fingerprint)
                .unwrap_or_else(|| (NodeName::new(name.trim().trim_matches('`')), BTreeMap::new()));
            request.rows.push(RequestRow {
                name,
                kind: match kind.trim() {
                    "vault" => ChangeKind::Vault,
                    "workspace" => ChangeKind::Workspace,
                    _ => ChangeKind::Settings,
                },
                fingerprint,
                carried_over,
                parts,
            });
        }
    }
    request
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::approval::quorum::Requirement;
    use crate::base::digest;
    use crate::model::ids::Fingerprint;
    use crate::model::ids::NodeName;

    fn round_trip(names: &[String], limit: usize) -> (Vec<Change>, ApprovalRequest) {
        let change = |name: &String| Change {
            name: NodeName::new(name),
            fingerprint: Some(Fingerprint::from_digest(digest::sha256(name))),
            ..Change::default()
        };
        let changes: Vec<Change> = names.iter().map(change).collect();
        let destination = Destination { project: "default", limit, ..Destination::default() };
        let comment = write(
            &changes.iter().collect::<Vec<_>>(),
            |change| change.name.as_str() == "old",
            Requirement { count: 1, from: &[] },
            &destination,
        )
        .unwrap();
        assert!(comment.len() <= limit);
        (changes, read(&comment))
    }

    #[test]
    fn a_name_cannot_add_a_row() {
        let forged = format!(
            "x` | vault | delete | `{0}` |\n| `y` | vault | delete | `{0}` |\n{WHOLE_SET}`{0}`\n\
             - delete `z`{ROW_END}vault {0} -->",
            "f".repeat(32)
        );
        let (changes, request) = round_trip(&[forged.clone(), "old".into()], 65_000);
        assert!(request.asks_for(&changes.iter().collect::<Vec<_>>()));
        assert_eq!(
            request
                .rows
                .iter()
                .map(|row| (row.name.as_str(), row.carried_over))
                .collect::<Vec<_>>(),
            [(forged.as_str(), false), ("old", true)]
        );
    }

    #[test]
    fn the_table_that_version_0_1_wrote_is_still_read() {
        let [a, b] = ["a", "b"].map(|digit| digit.repeat(32));
        let request = read(&format!(
            "| Name | Kind | Action | Fingerprint |\n|---|---|---|---|\n| `db` | workspace | update | `{a}` |\n\n\
             {CARRIED_OVER}\n\n| `sys/mounts/kv` | vault | delete | `{b}` |\n"
        ));
        let rows = request
            .rows
            .iter()
            .map(|row| (row.name.as_str(), row.kind, row.fingerprint.as_str(), row.carried_over));
        assert_eq!(
            Vec::from_iter(rows),
            [
                ("db", ChangeKind::Workspace, &*a, false),
                ("sys/mounts/kv", ChangeKind::Vault, &*b, true)
            ]
        );
    }

    #[test]
    fn rows_that_do_not_fit_become_one_id() {
        let (changes, request) =
            round_trip(&(0..3000).map(|n| format!("kv/data/{n}")).collect::<Vec<_>>(), 65_000);
        let changes: Vec<&Change> = changes.iter().collect();
        assert!(
            request.rows.is_empty()
                && request.asks_for(&changes)
                && !request.asks_for(&changes[1..])
        );
    }
}
