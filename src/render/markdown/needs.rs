//! The lines of a comment that say which groups have to approve which changes, and why.

use std::collections::{BTreeMap, BTreeSet};

use crate::approval::request::{Progress, need_id};
use crate::base::text::first_few;
use crate::model::change::Change;
use crate::model::rules::Need;
use crate::render::escape::{code, prose};

/// How many members and changes a line names.
const NAMED: usize = 5;

/// One group and rule, with the changes that need it.
struct Wanted<'a> {
    need: &'a Need,
    /// A line for each change, with the reason.
    changes: BTreeSet<String>,
    approvers: &'a [String],
}

/// A line for each group and rule that any of `changes` needs. The groups that `progress` shows to have
/// approved come last.
pub fn lines<'a>(
    changes: impl IntoIterator<Item = &'a Change>,
    progress: Option<&'a Progress>,
) -> Vec<String> {
    let mut by_need = BTreeMap::new();
    for change in changes {
        for need in &change.needs.groups {
            let wanted = by_need.entry((&need.require, &need.source)).or_insert_with(|| {
                let approvers =
                    progress.and_then(|all| all.get(&need_id(need))).map_or(&[][..], Vec::as_slice);
                Wanted { need, changes: BTreeSet::new(), approvers }
            });
            let why =
                if need.why.is_empty() { String::new() } else { format!(": {}", prose(&need.why)) };
            wanted.changes.insert(format!("{} {}{why}", change.action, code(&change.name)));
        }
    }
    let mut all = Vec::from_iter(by_need.into_values());
    all.sort_by_key(|wanted| wanted.missing() == 0);
    all.iter().map(Wanted::line).collect()
}

impl Wanted<'_> {
    fn missing(&self) -> u64 {
        self.need.require.count.saturating_sub(self.approvers.len() as u64)
    }

    fn line(&self) -> String {
        let Need { require, source, .. } = self.need;
        let group = code(&require.from.name);
        let members = first_few(require.from.members.iter().map(|name| code(name)), NAMED);
        let approvers = first_few(self.approvers.iter().map(|name| code(name)), NAMED);
        let who = match self.missing() {
            0 => format!("{group} has approved ({approvers})"),
            missing if approvers.is_empty() => format!("**{missing} from {group}** ({members})"),
            missing => format!("**{missing} more from {group}** ({members}), besides {approvers}"),
        };
        let more = (self.changes.len() > NAMED)
            .then(|| format!("… and {} more", self.changes.len() - NAMED));
        let items =
            self.changes.iter().take(NAMED).chain(&more).map(|item| format!("\n  - {item}"));
        format!("{who}, by {}, for:{}", prose(source), items.collect::<String>())
    }
}
