//! Finds the YAML files of other tools, on which a new project's first plan would fail or warn.

use std::collections::BTreeSet;
use std::path::Path;

use crate::base::error::Result;
use crate::base::files;
use crate::input::config::Config;
use crate::input::manifest::{self, envelope, expand};

/// With more patterns than this, whole folders are listed in place of their files.
const MOST_PATTERNS: usize = 20;

/// The patterns for `exclude` in a new config in `dir`. A file that seems to be meant as a manifest
/// is never listed, so that its mistakes are reported.
pub fn exclusions(dir: &Path) -> Result<Vec<String>> {
    let Ok(root) = dir.canonicalize() else { return Ok(Vec::new()) };
    let mut config = Config::load(&root)?;
    let (mut foreign, mut own) = (BTreeSet::new(), BTreeSet::new());
    // Loading stops early at a limit, so it may take several rounds to see every file.
    loop {
        let (manifests, problems) = manifest::load(&root, &config);
        let faulty: BTreeSet<&str> =
            problems.iter().filter_map(|problem| Some(&*problem.place.as_ref()?.file)).collect();
        own.extend(manifests.declaring_files().difference(&faulty).map(|file| (*file).to_owned()));
        let known = foreign.len();
        for place in
            problems.iter().chain(&manifests.warnings).filter_map(|problem| problem.place.as_ref())
        {
            if own.contains(&*place.file) || is_meant_as_manifest(&root, &place.file) {
                own.insert(place.file.to_string());
            } else {
                foreign.insert(place.file.to_string());
            }
        }
        if foreign.len() == known {
            return Ok(config.exclude);
        }
        let is_crowded = foreign.len() > MOST_PATTERNS;
        let is_foreign_folder = |folder: &str| {
            (is_crowded || root.join(folder).join("Chart.yaml").exists())
                && !own.iter().any(|file| Path::new(file).starts_with(folder))
        };
        let patterns = foreign.iter().map(|file| {
            let mut folders = file.match_indices('/').map(|(slash, _)| &file[..=slash]);
            pattern(folders.find(|folder| is_foreign_folder(folder)).unwrap_or(file))
        });
        config.exclude = patterns.collect::<BTreeSet<_>>().into_iter().collect();
    }
}

/// Judges by the text, so that a manifest with a syntax error or a misspelt key counts too. A `path`
/// alone is not enough, because a chart's values.yaml may have one.
fn is_meant_as_manifest(root: &Path, file: &str) -> bool {
    let text = files::read_text(&root.join(file), file).unwrap_or_default();
    let lines = || text.lines().map(|line| line.strip_prefix("--- ").unwrap_or(line));
    let fields = || {
        let flow =
            lines().filter_map(|line| line.strip_prefix('{')).flat_map(|line| line.split(','));
        let fields = lines().chain(flow.map(str::trim)).filter_map(|field| field.split_once(':'));
        fields.map(|(key, value)| (key.trim_matches('"'), value))
    };
    let has = |wanted: &str| fields().any(|(key, _)| key == wanted);
    let is_values = file.rsplit('/').next().is_some_and(|name| name.starts_with("values"));
    let has_vault_path = fields().any(|(key, value)| {
        let path = value.trim().trim_matches(['"', '\'']);
        key == "path" && path.starts_with(char::is_alphabetic) && path.contains('/')
    });
    text.contains(envelope::GROUP)
        || text.contains(expand::component::API_VERSION)
        || (has("path") && (has("data") || has("method")))
        || (has_vault_path && !is_values)
}

/// A .gitignore pattern that matches only `path`.
fn pattern(path: &str) -> String {
    let escaped =
        path.chars().flat_map(|c| "\\*?[]{} ".contains(c).then_some('\\').into_iter().chain([c]));
    std::iter::once('/').chain(escaped).collect()
}
