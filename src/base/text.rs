//! Phrases that messages in several layers share.

use std::fmt;

/// "a, b and 3 more", with at most `limit` items spelled out.
pub fn first_few(items: impl IntoIterator<Item = impl fmt::Display>, limit: usize) -> String {
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(limit).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
