//! A change's fields as diff lines, for the terminal and for comments.

use std::time::Duration;

use serde_json::Value;
use similar::{ChangeTag, TextDiff};

use super::words::verbs;
use crate::base::redact::HIDDEN;
use crate::model::change::{Action, Cause, Change, ChangeKind, Gating};
use crate::model::diff::{Field, ResourceAction, ResourceChange, Shown};
use crate::model::drift::{Difference, Drift};

const CONTEXT_LINES: usize = 3;

pub struct Line {
    /// `+`, `-`, `~`, `!` for a replacement, `#` for a remark, or a space.
    pub sign: char,
    pub text: String,
}

pub fn sign(action: Action) -> char {
    match action {
        Action::Create | Action::Rotate => '+',
        Action::Delete | Action::Forget | Action::Revoke => '-',
        Action::Replace => '!',
        Action::Update | Action::Rename | Action::Read => '~',
    }
}

pub fn resource_words(resource: &ResourceChange) -> (char, &'static str) {
    use ResourceAction::{
        Create, Delete, Forget, Import, Invoke, Move, Outputs, Read, Replace, Update,
    };
    let sign = match resource.action {
        Create => '+',
        Replace => '!',
        Delete | Forget => '-',
        Update | Import | Move | Read | Invoke | Outputs => '~',
    };
    (sign, verbs(resource.action).0)
}

pub fn lines(change: &Change) -> Vec<Line> {
    let mut lines = Vec::new();
    let renamed = change.previous_name.iter().map(|name| format!("renamed from {name}"));
    for note in renamed.chain(change.notes.iter().cloned()) {
        lines.extend(note.lines().map(|text| Line { sign: '#', text: text.to_owned() }));
    }
    change.diff.iter().for_each(|field| push_field(&mut lines, "", field));
    push_resources(&mut lines, &change.resources);
    if let Some(drift) = &change.overwrites {
        lines.push(Line { sign: '#', text: format!("this undoes {}", drift.summary()) });
        lines.extend(differences(&drift.fields));
    }
    lines
}

/// The Vault path that the change writes, if its name does not say that.
pub fn own_path(change: &Change) -> Option<&str> {
    let is_shown = change.kind == ChangeKind::Vault && change.target != *change.name;
    Some(change.target.as_str()).filter(|target| is_shown && !target.is_empty())
}

pub fn as_text(lines: &[Line]) -> String {
    lines.iter().map(|line| format!("{} {}\n", line.sign, line.text)).collect()
}

/// Diff lines for drifted fields: `-` is the expected value, and `+` the value found in Vault.
pub fn differences(fields: &[Difference]) -> Vec<Line> {
    let mut lines = Vec::new();
    for Difference { name, declared, found, undeclared } in fields {
        let start = lines.len();
        push_field(&mut lines, "", &Field::new(name, declared.clone(), found.clone()));
        match &mut lines[start..] {
            [first, ..] if first.text.ends_with(": |") => first.text += "  # - declared, + found",
            scalars => scalars.iter_mut().for_each(|line| {
                line.text += match (line.sign, found) {
                    ('-', _) if *undeclared => "  # as applied",
                    ('-', None) => "  # declared, and not found",
                    ('-', _) => "  # declared",
                    _ => "  # found",
                }
            }),
        }
    }
    lines
}

pub fn drift(drift: &Drift) -> Vec<Line> {
    let mut notes = Vec::new();
    if drift.deleted {
        notes.push("deleted in Vault");
    }
    if !drift.resources.is_empty() {
        notes.push("a repair would:");
    }
    notes.extend(drift.next_step.as_deref());
    let mut lines: Vec<Line> =
        notes.into_iter().map(|text| Line { sign: '#', text: text.to_owned() }).collect();
    lines.extend(differences(&drift.fields));
    push_resources(&mut lines, &drift.resources);
    lines
}

fn push_resources(lines: &mut Vec<Line>, resources: &[ResourceChange]) {
    for resource in resources {
        let (sign, verb) = resource_words(resource);
        let note = resource.note.as_ref().map(|note| format!(" ({note})")).unwrap_or_default();
        lines.push(Line { sign, text: format!("{verb} {}{note}", resource.address) });
        resource.diff.iter().for_each(|field| push_field(lines, "    ", field));
    }
}

/// The text to compare line by line: empty for an absent value, `None` for one that is not a
/// string.
fn as_block(shown: Option<&Shown>) -> Option<&str> {
    match shown {
        Some(Shown::Value(Value::String(text)) | Shown::Reference(text)) => Some(text),
        Some(_) => None,
        None => Some(""),
    }
}

fn push_field(lines: &mut Vec<Line>, indent: &str, field: &Field) {
    let Field { name, before, after, note } = field;
    let note = note.as_ref().map(|note| format!("  # {note}")).unwrap_or_default();
    let mut push = |sign, text: String| lines.push(Line { sign, text: format!("{indent}{text}") });
    // Policies and other text of several lines are compared line by line.
    if let Some(old) = as_block(before.as_ref())
        && let Some(new) = as_block(after.as_ref())
        && (old.contains('\n') || new.contains('\n'))
    {
        let with_final_newline = |text: &str| {
            if text.is_empty() || text.ends_with('\n') {
                text.to_owned()
            } else {
                format!("{text}\n")
            }
        };
        let old = with_final_newline(old);
        let new = with_final_newline(new);
        let remark = if old == new { note + "  # only the final line break differs" } else { note };
        push(
            if before.is_none() {
                '+'
            } else if after.is_none() {
                '-'
            } else {
                ' '
            },
            format!("{name}: |{remark}"),
        );
        let diff = TextDiff::configure()
            .timeout(Duration::from_secs(1))
            .diff_lines(old.as_str(), new.as_str());
        for (number, group) in diff.grouped_ops(CONTEXT_LINES).iter().enumerate() {
            if number > 0 || group.first().is_some_and(|first| first.old_range().start > 0) {
                push(' ', "  …".into());
            }
            for line in group.iter().flat_map(|operation| diff.iter_changes(operation)) {
                let sign = match line.tag() {
                    ChangeTag::Equal => ' ',
                    ChangeTag::Delete => '-',
                    ChangeTag::Insert => '+',
                };
                push(sign, format!("  {}", line.value().trim_end_matches('\n')));
            }
        }
        return;
    }
    if let Some(before) = before {
        push(
            '-',
            format!("{name}: {}{}", inline(before), if after.is_none() { &note } else { "" }),
        );
    }
    if let Some(after) = after {
        push('+', format!("{name}: {}{note}", inline(after)));
    }
}

fn inline(shown: &Shown) -> String {
    match shown {
        Shown::Value(Value::Array(items)) => {
            format!("[{}]", items.iter().map(Value::to_string).collect::<Vec<_>>().join(", "))
        }
        Shown::Value(value) => value.to_string(),
        Shown::Reference(template) => template.clone(),
        Shown::Sensitive => HIDDEN.into(),
        Shown::KnownAfterApply => "(known after apply)".into(),
    }
}

/// The labels that are shown beside a change, such as "destructive" or "needs approval".
pub fn flags(change: &Change) -> Vec<&'static str> {
    let mut flags = Vec::new();
    if change.is_destructive() && change.action != Action::Forget {
        flags.push("destructive");
    }
    if change.is_out_of_sight() {
        flags.push("manifest out of sight");
    }
    if change.has_moved_source() {
        flags.push("source moved");
    }
    if change.follows_a_kill() {
        flags.push("waits after a kill");
    } else if change.gating == Gating::NoLongerGated {
        flags.push("no longer held");
    } else if change.is_carried_over() {
        flags.push("already held");
    } else if change.gating == Gating::Promotion {
        flags.push("waits for promotion");
    } else if change.is_gated() {
        flags.push("needs approval");
    }
    if change.pause.is_some() {
        flags.push("paused");
    }
    if change.is_follow_up() {
        flags.push("follow-up");
    }
    match change.cause {
        Cause::Manifest => {}
        Cause::Drift => flags.push("repairs drift"),
        Cause::Rotation => flags.push("rotation"),
    }
    if change.is_open_ended() {
        flags.push("provisional");
    } else if change.is_provisional() {
        flags.push("outline");
    }
    flags
}
