//! Lists of globs in approval rules: `*` stays within one segment of a path, and `**` does not.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use globset::{Glob, GlobBuilder, GlobSet};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Globs {
    pub patterns: BTreeSet<String>,
    /// The compiled patterns: as they are, and in any letter case.
    #[serde(skip)]
    compiled: [OnceCell<Option<GlobSet>>; 2],
}

impl PartialEq for Globs {
    fn eq(&self, other: &Self) -> bool {
        self.patterns == other.patterns
    }
}

impl Eq for Globs {}

impl FromIterator<String> for Globs {
    fn from_iter<I: IntoIterator<Item = String>>(patterns: I) -> Self {
        Self { patterns: patterns.into_iter().collect(), ..Self::default() }
    }
}

fn compile(pattern: &str, case: Case) -> Result<Glob, globset::Error> {
    let mut glob = GlobBuilder::new(pattern);
    glob.literal_separator(true).backslash_escape(true).case_insensitive(case == Case::Any).build()
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Case {
    Exact,
    Any,
}

impl Globs {
    /// Says what is wrong with `pattern`, if anything is.
    pub fn fault_in(pattern: &str) -> Option<String> {
        Some(compile(pattern, Case::Any).err()?.kind().to_string())
    }

    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    /// What the patterns match inside `folder`: the rest of each pattern whose start matches that folder.
    pub fn inside(&self, folder: &str) -> BTreeSet<&str> {
        let mut rests = BTreeSet::new();
        for pattern in &self.patterns {
            for end in pattern.match_indices('/').map(|(at, _)| at).chain([pattern.len()]) {
                let start = &pattern[..end];
                // A start that ends within braces is no glob.
                let fits = compile(start, Case::Any).map_or_else(
                    |_| start.ends_with(folder),
                    |glob| glob.compile_matcher().is_match(folder),
                );
                // `**` goes on inside the folder.
                let rest = start.strip_suffix("**").map_or(end + 1, str::len);
                rests.extend(pattern.get(rest..).filter(|_| fits));
            }
        }
        rests
    }

    /// Whether a pattern matches `text`. `None` if the patterns are too many to compile.
    pub fn matches(&self, text: &str, case: Case) -> Option<bool> {
        let compiled = self.compiled[case as usize].get_or_init(|| {
            let globs: Result<Vec<Glob>, _> =
                self.patterns.iter().map(|own| compile(own, case)).collect();
            GlobSet::new(globs.ok()?).ok()
        });
        Some(compiled.as_ref()?.is_match(text))
    }
}
