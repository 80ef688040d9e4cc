//! Merges lists that have most of their items in common.

use std::collections::BTreeMap;

/// Each distinct item, in the order of first appearance, with the indexes of the lists that have it.
pub fn merged<T: Ord + Clone>(
    lists: impl IntoIterator<Item = impl IntoIterator<Item = T>>,
) -> Vec<(T, Vec<usize>)> {
    let (mut merged, mut positions) = (Vec::<(T, Vec<usize>)>::new(), BTreeMap::new());
    for (index, list) in lists.into_iter().enumerate() {
        for item in list {
            let position = *positions.entry(item.clone()).or_insert(merged.len());
            if position == merged.len() {
                merged.push((item, Vec::new()));
            }
            if merged[position].1.last() != Some(&index) {
                merged[position].1.push(index);
            }
        }
    }
    merged
}
