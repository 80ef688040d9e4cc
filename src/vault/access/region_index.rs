//! Finds, among many regions, those that overlap a given one, without looking at the others.

use std::collections::HashMap;

use super::region::{Region, Segment};

/// A tree with one level for each segment.
pub struct RegionIndex<T> {
    named: HashMap<String, Self>,
    /// The regions that have a wildcard at this level.
    wild: Option<Box<Self>>,
    /// The values of the regions that end here.
    closed: Vec<T>,
    /// The values of the regions that end here in a `*`.
    open: Vec<T>,
}

impl<T> Default for RegionIndex<T> {
    fn default() -> Self {
        Self { named: HashMap::new(), wild: None, closed: Vec::new(), open: Vec::new() }
    }
}

impl<T: Copy + Ord> RegionIndex<T> {
    pub fn insert(&mut self, region: &Region, value: T) {
        let end = region.segments.iter().fold(self, |node, segment| match segment {
            Segment::Is(text) => node.named.entry(text.clone()).or_default(),
            Segment::Starts(_) => node.wild.get_or_insert_default(),
        });
        if region.is_open { &mut end.open } else { &mut end.closed }.push(value);
    }

    /// The values of the regions that overlap any of `asked`, or whose path is a folder's in one of
    /// them. The list is sorted, and may have other values too.
    pub fn near<'r>(&self, asked: impl IntoIterator<Item = &'r Region>) -> Vec<T> {
        let mut found = Vec::new();
        for asked in asked {
            let mut todo = vec![(self, 0)];
            while let Some((node, depth)) = todo.pop() {
                found.extend(&node.open);
                if depth >= asked.segments.len() || asked.has_folder_of(depth) {
                    found.extend(&node.closed);
                }
                let below = |child| (child, depth + 1);
                match asked.segments.get(depth) {
                    Some(Segment::Is(text)) => todo.extend(node.named.get(text).map(below)),
                    Some(Segment::Starts(start)) => {
                        let fitting = node.named.iter().filter(|(text, _)| text.starts_with(start));
                        todo.extend(fitting.map(|(_, child)| below(child)));
                    }
                    None if asked.is_open => todo.extend(node.named.values().map(below)),
                    None => {
                        // The region may be the folder of `asked`, or have that folder in it.
                        let folders = node.named.get("").into_iter().chain(node.wild.as_deref());
                        found.extend(folders.flat_map(|end| end.closed.iter().chain(&end.open)));
                        continue;
                    }
                }
                todo.extend(node.wild.as_deref().map(below));
            }
        }
        found.sort_unstable();
        found.dedup();
        found
    }
}
