//! Writes the approval request comment, and parses it again. Its rows are the record of what
//! reviewers approve. Each shows a change, and ends in that change's fingerprint as an HTML comment.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::Serialize;

use super::destination::{Destination, Heading};
use super::fit::{Cut, cut, render};
use super::marker::{hide, marker, unhide};
use super::needs;
use crate::approval::quorum::Requirement;
use crate::approval::request::{ApprovalRequest, RequestRow};
use crate::base::error::Result;
use crate::base::lists;
use crate::model::change::{Action, Change, ChangeKind};
use crate::model::ids::{Fingerprint, NodeName, PlanId};
use crate::render::escape::code;
use crate::render::words::counted;

const TEMPLATE: &str = include_str!("request.md.j2");
const CARRIED_OVER: &str = "#### Carried over from earlier merges";
/// Starts the hidden end of a row, which has the change's kind and fingerprint.
const ROW_END: &str = " <!-- countersign:row ";
/// Starts a hidden line that identifies the groups that the request names.
const NEEDS: &str = "<!-- countersign:needs ";
const WHOLE_SET: &str = "Id of the whole set";

/// Hidden data: for each fingerprint, the change's exact name and its `Change::parts`. It is used
/// only to explain how a later plan differs. A row's first fingerprint stands for the others that
/// have the same details.
type Details = BTreeMap<Fingerprint, (NodeName, BTreeMap<String, String>)>;

#[derive(Serialize)]
struct View<'a> {
    heading: Heading,
    count: String,
    who: &'a str,
    needs: Cut<'a, String>,
    own: &'a [String],
    carried_over: &'a [String],
    carried_over_heading: &'a str,
    whole_set: Option<String>,
}

/// What reviewers are asked to approve in one environment, or in a project that has none.
pub struct Asked<'a> {
    pub environment: Option<&'a str>,
    pub changes: Vec<&'a Change>,
    /// The fingerprints that earlier merges brought.
    pub carried_over: HashSet<&'a Fingerprint>,
    pub requirement: Requirement<'a>,
}

/// A row's visible text and the kind of its change.
fn shown(change: &Change) -> (String, &'static str) {
    let kind = match change.kind {
        ChangeKind::Vault => "vault",
        ChangeKind::Workspace => "workspace",
        ChangeKind::Settings => "settings",
    };
    let is_destructive = change.is_destructive() && change.action != Action::Forget;
    (
        format!(
            "- {} {}{}",
            change.action,
            code(&change.name),
            if is_destructive { ": **destructive**" } else { "" }
        ),
        kind,
    )
}

/// The lines that list the changes that are, or are not, carried over. A change that several
/// environments have is one row, which ends in `ENVIRONMENT=FINGERPRINT` for each.
fn rows(all: &[Asked<'_>], is_carried_over: bool, details: &mut Details) -> Vec<String> {
    let mut rows: Vec<Vec<(usize, &Change, &Fingerprint)>> = Vec::new();
    let mut positions = HashMap::new();
    for (index, asked) in all.iter().enumerate() {
        for change in &asked.changes {
            let Some(fingerprint) = change
                .fingerprint
                .as_ref()
                .filter(|own| asked.carried_over.contains(own) == is_carried_over)
            else {
                continue;
            };
            let position = *positions.entry((change.node(), shown(change))).or_insert(rows.len());
            rows.resize_with(rows.len().max(position + 1), Vec::new);
            rows[position].push((index, change, fingerprint));
        }
    }
    let environments = |row: &[(usize, &Change, &Fingerprint)]| {
        Vec::from_iter(row.iter().map(|(index, ..)| *index))
    };
    rows.sort_by_cached_key(|row| environments(row));
    let (mut lines, mut label) = (Vec::new(), Vec::new());
    for row in &rows {
        let names: Vec<String> = environments(row)
            .iter()
            .filter_map(|index| all[*index].environment.map(code))
            .collect();
        if names != label {
            lines.push(format!(
                "{}In {}:\n",
                if lines.is_empty() { "" } else { "\n" },
                names.join(", ")
            ));
            label = names;
        }
        let ((text, kind), first_parts) = (shown(row[0].1), row[0].1.parts());
        let mut ids = Vec::new();
        for (number, (index, change, fingerprint)) in row.iter().enumerate() {
            ids.push(
                all[*index]
                    .environment
                    .map_or(fingerprint.to_string(), |name| format!("{name}={fingerprint}")),
            );
            if number == 0 || change.parts() != first_parts {
                details.insert((*fingerprint).clone(), (change.name.clone(), change.parts()));
            }
        }
        lines.push(format!("{text}{ROW_END}{kind} {} -->", ids.join(" ")));
    }
    lines
}

/// Who has to approve, such as "1 approving review from anyone with write access".
fn who(all: &[Asked<'_>]) -> String {
    let words = |asked: &Asked<'_>| {
        let Requirement { count, from, .. } = asked.requirement;
        let names: Vec<String> = from.iter().map(|name| code(name)).collect();
        let from =
            if names.is_empty() { "anyone with write access".into() } else { names.join(", ") };
        format!(
            "{} from {from}",
            counted(usize::try_from(count).unwrap_or(usize::MAX), "approving review")
        )
    };
    let asking: Vec<&Asked<'_>> = all
        .iter()
        .filter(|asked| asked.changes.iter().any(|change| !change.needs.are_all))
        .collect();
    let located = |(words, indexes): (String, Vec<usize>)| {
        let names = indexes.iter().filter_map(|index| asking[*index].environment.map(code));
        if indexes.len() == asking.len() {
            words
        } else {
            format!("{words} for {}", Vec::from_iter(names).join(", "))
        }
    };
    let plain = lists::merged(asking.iter().map(|asked| [words(asked)])).into_iter().map(located);
    let has_groups =
        all.iter().flat_map(|asked| &asked.changes).any(|change| !change.needs.groups.is_empty());
    Vec::from_iter(plain.chain(has_groups.then(|| "reviews from the groups below".into())))
        .join(", and ")
}

/// The `needs_id` that [`write`] was given.
pub fn needs_id_in(comment: &str) -> Option<&str> {
    comment.lines().find_map(|line| line.trim_end().strip_prefix(NEEDS)?.strip_suffix(" -->"))
}

/// The start of the line that has the id of all the changes of `environment`.
fn whole_set_label(environment: Option<&str>) -> String {
    environment.map_or(format!("{WHOLE_SET}: "), |name| format!("{WHOLE_SET} in `{name}`: "))
}

/// Renders the request. The text does not depend on the commit or the run, so it changes only when
/// the set of changes does. If the rows exceed the size limit, one plan id for each environment's
/// whole set replaces them.
pub fn write(
    all: &[Asked<'_>],
    needs_id: Option<&str>,
    destination: &Destination<'_>,
) -> Result<String> {
    let who = who(all);
    let needs = needs::lines(all.iter().flat_map(|asked| asked.changes.iter().copied()), None);
    let lengths = needs
        .iter()
        .scan(0, |sum, line| Some(std::mem::replace(sum, *sum + line.len()) + line.len()));
    let fitting = lengths.take_while(|sum| *sum < destination.limit / 3).count();
    let view = |own, carried_over, whole_set| View {
        heading: destination.heading(),
        count: counted(all.iter().map(|asked| asked.changes.len()).sum(), "change"),
        who: &who,
        needs: cut(&needs, fitting),
        own,
        carried_over,
        carried_over_heading: CARRIED_OVER,
        whole_set,
    };
    let top = marker("approval", destination.project)
        + "\n"
        + &needs_id.map(|id| format!("{NEEDS}{id} -->\n")).unwrap_or_default();
    let mut details = Details::new();
    let (own, carried_over) = (rows(all, false, &mut details), rows(all, true, &mut details));
    let listed = top.clone() + &render(TEMPLATE, &view(&own, &carried_over, None))?;
    if let Some(room) = destination.limit.checked_sub(listed.len()) {
        return Ok(listed + &hide(&details, room));
    }
    let ids = all.iter().filter(|asked| !asked.changes.is_empty()).map(|asked| {
        format!(
            "{}`{}`",
            whole_set_label(asked.environment),
            PlanId::of(asked.changes.iter().copied())
        )
    });
    Ok(top + &render(TEMPLATE, &view(&[], &[], Some(Vec::from_iter(ids).join("\n\n"))))?)
}

/// The name, kind and fingerprints in a row. Countersign 0.1 wrote the rows as a table.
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

/// What `comment` asks for in `environment`.
pub fn read(comment: &str, environment: Option<&str>) -> ApprovalRequest {
    let details: Details = unhide(comment).unwrap_or_default();
    let id = |cell: &str| {
        Some(cell.trim().trim_matches('`').to_owned())
            .filter(|id| id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
    };
    let (mut request, label) = (ApprovalRequest::default(), whole_set_label(environment));
    let mut carried_over = false;
    for line in comment.lines().map(str::trim_end) {
        carried_over |= line == CARRIED_OVER;
        request.set_id =
            request.set_id.take().or_else(|| id(line.strip_prefix(&label)?).map(PlanId::new));
        let Some([name, kind, ids]) = cells(line) else { continue };
        let ids = || {
            ids.split_whitespace().map(|entry| {
                entry.split_once('=').map_or((None, entry), |(name, id)| (Some(name), id))
            })
        };
        // A row without an environment is from before the project had any.
        let own = ids().find(|(name, _)| name.is_none() || *name == environment);
        if let Some(fingerprint) = own.and_then(|(_, own)| id(own)).map(Fingerprint::new) {
            let of_first = || details.get(&Fingerprint::new(id(ids().next()?.1)?));
            let (name, parts) =
                details.get(&fingerprint).or_else(of_first).cloned().unwrap_or_else(|| {
                    (NodeName::new(name.trim().trim_matches('`')), BTreeMap::new())
                });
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
        let old = changes.iter().filter(|change| change.name.as_str() == "old");
        let asked = Asked {
            environment: None,
            changes: changes.iter().collect(),
            carried_over: old.filter_map(|change| change.fingerprint.as_ref()).collect(),
            requirement: Requirement { count: 1, from: &[], groups: Vec::new() },
        };
        let comment = write(&[asked], None, &destination).unwrap();
        assert!(comment.len() <= limit);
        (changes, read(&comment, None))
    }

    #[test]
    fn a_name_cannot_add_a_row() {
        let forged = format!(
            "x` | vault | delete | `{0}` |\n| `y` | vault | delete | `{0}` |\n{WHOLE_SET}: `{0}`\n\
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
        let request = read(
            &format!(
                "| Name | Kind | Action | Fingerprint |\n|---|---|---|---|\n| `db` | workspace | update | `{a}` |\n\n\
             {CARRIED_OVER}\n\n| `sys/mounts/kv` | vault | delete | `{b}` |\n"
            ),
            None,
        );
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
    fn each_environment_reads_only_its_own_changes_whether_or_not_the_rows_fit() {
        for count in [2, 3000] {
            let version = |version| {
                Vec::from_iter(
                    (0..count).map(|n| crate::testing::edit(&format!("kv/{n}"), version)),
                )
            };
            let (dev, prod) = (version(0), version(1));
            let all = [("dev", &dev[..]), ("staging", &[]), ("prod", &prod[1..])].map(
                |(name, changes)| Asked {
                    environment: Some(name),
                    changes: changes.iter().collect(),
                    carried_over: HashSet::new(),
                    requirement: Requirement { count: 1, from: &[], groups: Vec::new() },
                },
            );
            let comment =
                write(&all, None, &Destination { limit: 65_000, ..Destination::default() })
                    .unwrap();
            for asked in &all {
                assert!(read(&comment, asked.environment).asks_for(&asked.changes), "{comment}");
            }
            assert!(read(&comment, None).is_empty());
        }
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
