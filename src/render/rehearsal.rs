//! The words for a rehearsal's result, which the terminal and the comment share.

use std::collections::BTreeMap;

use super::words::counted;
use crate::base::text::first_few;
use crate::model::rehearsal::Rehearsal;

/// How many names are listed for one reason to skip. The JSON plan has them all.
const NAMES: usize = 10;

/// A sentence that counts what was tried, and then one for each reason to skip. `quote` formats a name,
/// and `plain` any other text that comes from outside.
pub fn lines(
    rehearsal: &Rehearsal,
    quote: fn(&str) -> String,
    plain: fn(&str) -> String,
) -> Vec<String> {
    let Rehearsal { rehearsed, skipped, findings, access_questions, .. } = rehearsal;
    let server = match (&rehearsal.error, &rehearsal.server) {
        (Some(_), _) => return vec!["Not rehearsed: the rehearsal could not run.".into()],
        (None, None) => return vec!["Nothing to rehearse: no request goes to Vault.".into()],
        (None, Some(server)) => plain(server),
    };
    let mut tried = counted(*rehearsed, "change");
    if *access_questions > 0 {
        tried += &format!(" and {}", counted(*access_questions, "access question"));
    }
    let mut lines = vec![format!(
        "Rehearsed {tried} on {server}: {} refused, {} skipped.",
        findings.len(),
        skipped.len()
    )];
    lines.extend(
        rehearsal
            .exposure
            .iter()
            .map(|why| format!("The server's network could not be cut off: {}.", plain(why))),
    );
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    for skip in skipped {
        by_reason.entry(&skip.reason).or_default().push(quote(&skip.name));
    }
    lines.extend(
        by_reason.into_iter().map(|(reason, names)| {
            format!("Skipped {}: {}.", first_few(names, NAMES), plain(reason))
        }),
    );
    lines
}
