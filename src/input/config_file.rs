//! The name of the config file, and names that were probably meant as that.

use std::path::Path;

use super::yaml::{self, Node, ParseBudget};
use crate::base::error::{Place, Problem};

pub const FILE_NAMES: [&str; 2] = ["countersign.yaml", "countersign.yml"];
const STEM: &str = "countersign";

pub fn is_in(folder: &Path) -> bool {
    FILE_NAMES.iter().any(|name| folder.join(name).exists())
}

/// A problem for each file in `root` that has settings under a name that is almost the config's.
/// Ignoring such a file would run the project with the default, looser gate. `keys` are the config's
/// top-level keys.
pub fn near_misses(root: &Path, keys: &[&str]) -> Vec<Problem> {
    let entries = std::fs::read_dir(root).into_iter().flatten().flatten();
    let names: Vec<String> =
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    // Beside a real config, `countersign.yaml.orig` and the like are just copies.
    let has_config = names.iter().any(|name| FILE_NAMES.contains(&name.as_str()));
    let is_near = |name: &&String| differs_in_case(name) || (!has_config && has_near_stem(name));
    names.iter().filter(is_near).filter_map(|name| near_miss(root, name, keys)).collect()
}

/// The problem of `file`, a path below `root`, if it has settings and no manifest.
pub fn near_miss(root: &Path, file: &str, keys: &[&str]) -> Option<Problem> {
    let parsed = yaml::read_file(&root.join(file), file, &mut ParseBudget::default());
    let is_settings = |document: &Node| {
        let mut fields = document.entries().iter().filter_map(|(key, _)| key.text()).peekable();
        fields.peek().is_some() && fields.all(|field| keys.contains(&field))
    };
    let is_mistyped_settings = |document: &Node| {
        ["approval", "edition"].iter().any(|key| document.get(key).is_some())
            && document.get("kind").is_none()
    };
    parsed
        .documents
        .iter()
        .any(|document| is_settings(document) || is_mistyped_settings(document))
        .then(|| {
            Problem::at(
                &Place::start_of(file),
                format!(
                    "this file has Countersign's settings, but only `{}` is read as the config",
                    FILE_NAMES[0]
                ),
                format!("rename it to exactly `{}`", FILE_NAMES[0]),
            )
        })
}

/// Whether the last part of `path` is the config's name in other letter case.
pub fn differs_in_case(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    !FILE_NAMES.contains(&name) && FILE_NAMES.contains(&name.to_lowercase().as_str())
}

/// As in `.countersign.yaml`, `countersing.yaml`, `countersign.json` or `countersign.yaml.txt`.
fn has_near_stem(name: &str) -> bool {
    let name = name.to_lowercase();
    let stem = name.trim_start_matches('.').split('.').next().unwrap_or_default();
    strsim::damerau_levenshtein(stem.trim(), STEM) <= 2
}
