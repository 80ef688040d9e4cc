//! Finds the items of a comment that say the same, so that it is said once.
//!
//! Two items are the same if their texts are equal, or become equal when each has a word of its own
//! taken out: a team's name, or an environment's. That word has to stand at the same places in both
//! items' names, so a reader can work out every item from the first one and the list of names.

use std::collections::HashMap;

/// How many parts, as in `a-b-c`, a word may have.
const MOST_PARTS: usize = 4;

/// Changes that differ in one of these words mean something else, even if the word is in their names.
const MEANINGFUL: [&str; 12] = [
    "create", "read", "update", "patch", "delete", "list", "sudo", "deny", "root", "sys", "true",
    "false",
];

pub struct Item<'a> {
    /// What has to be equal as it is, such as the action.
    pub kind: String,
    pub name: &'a str,
    pub text: &'a str,
}

pub struct Group<'a> {
    /// Indexes of the items, in their order.
    pub members: Vec<usize>,
    /// The first member's word, in whose place each other member has its own. `None` if the texts are
    /// equal.
    pub word: Option<&'a str>,
}

/// What the items of a group have in common: the kind, and the name and the text around the word.
type Key<'a> = (&'a str, Vec<&'a str>, Vec<&'a str>);

/// Groups items that have different names. The word may be any part of an item's name.
pub fn across_names<'a>(items: &'a [Item<'a>]) -> Vec<Group<'a>> {
    let keys = items.iter().map(|item| {
        let equal = (None, (item.kind.as_str(), Vec::new(), vec![item.text]));
        let varying =
            words_of(item.name).into_iter().map(|word| (Some(word), key_without(item, word)));
        [equal].into_iter().chain(varying.filter(|(_, (.., text))| text.len() > 1)).collect()
    });
    groups(keys.collect())
}

/// Groups items that are in different environments. `environments` has the name of each item's.
pub fn across_environments<'a>(items: &'a [Item<'a>], environments: &[&'a str]) -> Vec<Group<'a>> {
    let keys = items.iter().zip(environments).map(|(item, environment)| {
        let equal = (None, (item.kind.as_str(), vec![item.name], vec![item.text]));
        let varying = key_without(item, environment);
        if varying == equal.1 { vec![equal] } else { vec![equal, (Some(*environment), varying)] }
    });
    groups(keys.collect())
}

/// Puts each item into the largest group that one of its keys leads to.
fn groups<'a>(keys: Vec<Vec<(Option<&'a str>, Key<'a>)>>) -> Vec<Group<'a>> {
    let mut sizes: HashMap<&Key<'_>, usize> = HashMap::new();
    for (_, key) in keys.iter().flatten() {
        *sizes.entry(key).or_default() += 1;
    }
    let (mut groups, mut positions) = (Vec::<Group<'a>>::new(), HashMap::new());
    for (index, own) in keys.iter().enumerate() {
        // Among groups of one size, the first key wins.
        let Some((word, key)) = own.iter().rev().max_by_key(|(_, key)| sizes.get(key)) else {
            continue;
        };
        let position = *positions.entry(key).or_insert(groups.len());
        if position == groups.len() {
            groups.push(Group { members: Vec::new(), word: *word });
        }
        groups[position].members.push(index);
    }
    for alone in groups.iter_mut().filter(|group| group.members.len() == 1) {
        alone.word = None;
    }
    groups
}

fn key_without<'a>(item: &'a Item<'a>, word: &str) -> Key<'a> {
    (&item.kind, around(item.name, word), around(item.text, word))
}

/// `text`, split at each `word` that is no part of a longer one.
fn around<'a>(text: &'a str, word: &str) -> Vec<&'a str> {
    let (mut pieces, mut done) = (Vec::new(), 0);
    for (start, _) in text.match_indices(word) {
        let end = start + word.len();
        if !text[..start].ends_with(char::is_alphanumeric)
            && !text[end..].starts_with(char::is_alphanumeric)
        {
            pieces.push(&text[done..start]);
            done = end;
        }
    }
    pieces.push(&text[done..]);
    pieces
}

/// The words in `name`, longest first: `a-b`, `a` and `b` for the segment `a-b`.
fn words_of(name: &str) -> Vec<&str> {
    let mut words = Vec::new();
    for segment in name.split('/') {
        let ends: Vec<usize> = segment
            .match_indices(['-', '_', '.'])
            .map(|(at, _)| at)
            .chain([segment.len()])
            .collect();
        let starts = [0].into_iter().chain(ends.iter().map(|end| end + 1));
        for (index, start) in starts.enumerate() {
            words.extend(ends.iter().skip(index).take(MOST_PARTS).map(|end| &segment[start..*end]));
        }
    }
    words.retain(|word| !word.is_empty() && !MEANINGFUL.contains(word));
    words.sort_by_key(|word| (std::cmp::Reverse(word.len()), *word));
    words.dedup();
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folded(items: &[(&str, &str)]) -> Vec<(Vec<usize>, Option<String>)> {
        let items: Vec<Item<'_>> =
            items.iter().map(|(name, text)| Item { kind: String::new(), name, text }).collect();
        across_names(&items)
            .into_iter()
            .map(|group| (group.members, group.word.map(str::to_owned)))
            .collect()
    }

    #[test]
    fn texts_fold_when_they_differ_only_in_a_part_of_their_names() {
        let items = [
            ("acl/team-1-ro", "+ team-1/x"),
            ("acl/team-10-ro", "+ team-10/x"),
            ("acl/web-ro", "+ web/x"),
        ];
        assert_eq!(folded(&items), [(vec![0, 1, 2], Some("team-1".into()))]);
        assert_eq!(folded(&[("a", "+ ttl: 1h"), ("x/b", "+ ttl: 1h")]), [(vec![0, 1], None)]);
    }

    #[test]
    fn a_text_that_the_names_do_not_explain_stands_alone() {
        let items = [
            ("acl/a", "+ a/x"),
            ("acl/b", "+ b/x"),
            ("acl/c", "+ a/x b/x"),
            ("acl/d", "+ sys/x"),
            ("other/e", "+ e/x"),
        ];
        assert_eq!(folded(&[("kv-read", "+ read"), ("kv-delete", "+ delete")]).len(), 2);
        let expected =
            [(vec![0, 1], Some("a".into())), (vec![2], None), (vec![3], None), (vec![4], None)];
        assert_eq!(folded(&items), expected);
    }
}
