//! Finds the project's YAML files.

use std::path::{Path, PathBuf};

use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::base::error::{Place, Problem};
use crate::base::files;
use crate::input::config::Config;
use crate::input::config_file;

/// Returns the YAML files' paths, relative to `root` and in a stable order, and the problems found
/// while looking for them.
pub fn files(root: &Path, config: &Config) -> (Vec<String>, Vec<Problem>) {
    let mut problems = Vec::new();
    let wanted = wanted_paths(root, config, &mut problems);
    let exclude = exclusions(root, config, &mut problems);
    let base = root.to_owned();
    let mut walker = files::walker(root);
    // Start at the root whatever `paths` says, so that the root's `.gitignore` applies.
    walker.hidden(false).filter_entry(move |entry| {
        let path = entry.path();
        let relative = path.strip_prefix(&base).unwrap_or(path);
        let is_dir = path.is_dir();
        if exclude.matched(relative, is_dir).is_ignore() {
            return false;
        }
        let hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        let nested_project = is_dir && config_file::is_in(path);
        wanted.iter().any(|want| {
            want.starts_with(relative) || (relative.starts_with(want) && !hidden && !nested_project)
        })
    });

    let (mut found, mut linked_folders) = (Vec::new(), Vec::new());
    for entry in walker.build() {
        let entry = match entry {
            Ok(entry) => entry,
            Err(error) => {
                problems.push(Problem::new(
                    format!("cannot list the project's files: {error}"),
                    "check the folder's permissions",
                ));
                continue;
            }
        };
        let path = entry.path();
        let Some(name) = path.strip_prefix(root).ok().and_then(files::normalize) else { continue };
        if entry.depth() > 0 && entry.path_is_symlink() {
            match check_link(root, path, &name) {
                Ok(()) if path.is_file() => {}
                Ok(()) => {
                    linked_folders.push(name);
                    continue;
                }
                Err(problem) => {
                    problems.push(problem);
                    continue;
                }
            }
        }
        if entry.depth() > 0 && is_empty_submodule(path) {
            let next_step = "check it out (`submodules: true` in CI), or list it under `exclude` \
                             in countersign.yaml";
            problems.push(Problem::at(
                &Place::start_of(&name),
                "this submodule is not checked out, so its manifests would read as deletions",
                next_step,
            ));
        }
        if is_yaml(path) && path.is_file() && !config_file::FILE_NAMES.contains(&name.as_str()) {
            found.push(name);
        }
    }
    for name in linked_folders {
        let target = root.join(&name).canonicalize().unwrap_or_default();
        let is_missed = |path: &Path| {
            is_yaml(path)
                && path
                    .strip_prefix(root)
                    .ok()
                    .and_then(files::normalize)
                    .is_some_and(|file| !found.contains(&file))
        };
        if files::walker(&target).build().flatten().any(|entry| is_missed(entry.path())) {
            let next_step =
                "add its target to `paths`, or list the link under `exclude`, in countersign.yaml";
            problems.push(Problem::at(
                &Place::start_of(&name),
                "a linked folder is not followed, and this one contains YAML",
                next_step,
            ));
        }
    }
    (found, problems)
}

/// Whether the config's `exclude` matches `path`, which starts at `root`.
pub fn is_excluded(root: &Path, config: &Config, path: &Path) -> bool {
    exclusions(root, config, &mut Vec::new())
        .matched_path_or_any_parents(path, root.join(path).is_dir())
        .is_ignore()
}

/// Why [`files`] does not list `file`, a path below `root`, worded to follow the file's name.
pub fn why_skipped(root: &Path, config: &Config, file: &str) -> String {
    let path = Path::new(file);
    let matching =
        |rules: &Gitignore, path: &Path| match rules.matched_path_or_any_parents(path, false) {
            Match::Ignore(pattern) => Some(pattern.original().to_owned()),
            Match::None | Match::Whitelist(_) => None,
        };
    if !is_yaml(path) {
        return "does not end in .yaml or .yml".into();
    }
    if let Some(pattern) = matching(&exclusions(root, config, &mut Vec::new()), path) {
        return format!("matches `{pattern}` under `exclude` in countersign.yaml");
    }
    for folder in path.ancestors().skip(1) {
        let rules = folder.join(".gitignore");
        let below = path.strip_prefix(folder).unwrap_or(path);
        if let Some(pattern) = matching(&Gitignore::new(root.join(&rules)).0, below) {
            return format!("matches `{pattern}` in `{}`", rules.display());
        }
    }
    if !wanted_paths(root, config, &mut Vec::new()).iter().any(|wanted| path.starts_with(wanted)) {
        return "is outside `paths` in countersign.yaml".into();
    }
    if file.split('/').any(|part| part.starts_with('.')) {
        return "is hidden: its name, or that of a folder, starts with a dot".into();
    }
    "is not among the files that Countersign reads".into()
}

fn is_empty_submodule(path: &Path) -> bool {
    let lists_as_submodule = |top: &Path| {
        let modules = std::fs::read_to_string(top.join(".gitmodules")).unwrap_or_default();
        modules
            .lines()
            .filter_map(|line| line.split_once('='))
            .any(|(key, value)| key.trim() == "path" && top.join(value.trim()) == path)
    };
    std::fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none())
        && path.ancestors().any(lists_as_submodule)
}

pub fn is_yaml(path: &Path) -> bool {
    path.extension()
        .is_some_and(|end| end.eq_ignore_ascii_case("yaml") || end.eq_ignore_ascii_case("yml"))
}

/// Refuses a symbolic link that is broken or leads out of the project, if it may lead to YAML. A
/// manifest that was silently skipped would be planned as a deletion.
fn check_link(root: &Path, path: &Path, name: &str) -> Result<(), Problem> {
    let inside = path.canonicalize().is_ok_and(|target| target.starts_with(root));
    let may_hide_manifests = if path.is_dir() {
        let mut below = files::walker(path).build().flatten().take(10_000);
        below.any(|entry| is_yaml(entry.path()))
    } else {
        is_yaml(path)
    };
    if inside || !may_hide_manifests {
        return Ok(());
    }
    Err(Problem::at(
        &Place::start_of(name),
        "this symbolic link is broken or leads out of the project",
        "move its target into the project, or list the link under `exclude` in countersign.yaml",
    ))
}

/// The config's `paths`, relative to `root` and with symbolic links resolved.
fn wanted_paths(root: &Path, config: &Config, problems: &mut Vec<Problem>) -> Vec<PathBuf> {
    let place = Place::start_of(config_file::FILE_NAMES[0]);
    let mut wanted = Vec::new();
    for path in &config.paths {
        let mut report = |why: &str, next_step: &str| {
            problems.push(Problem::at(&place, format!("`{path}` in `paths` {why}"), next_step));
        };
        match files::normalize(Path::new(path)) {
            None => report("is outside the project", "use a path below the config's folder"),
            Some(clean) => match root.join(&clean).canonicalize() {
                Err(_) => report(
                    "does not exist",
                    "create it, or correct the path; Git keeps an empty folder only with a file \
                     in it",
                ),
                Ok(real) => match real.strip_prefix(root) {
                    Ok(relative) => wanted.push(relative.to_owned()),
                    Err(_) => {
                        report("links out of the project", "use a path below the config's folder");
                    }
                },
            },
        }
    }
    wanted
}

fn exclusions(root: &Path, config: &Config, problems: &mut Vec<Problem>) -> Gitignore {
    let mut builder = GitignoreBuilder::new(root);
    for pattern in &config.exclude {
        let anchored = pattern.strip_prefix("./").map(|rest| format!("/{rest}"));
        if let Err(error) = builder.add_line(None, anchored.as_deref().unwrap_or(pattern)) {
            let place = Place::start_of(config_file::FILE_NAMES[0]);
            problems.push(Problem::at(
                &place,
                format!("bad pattern in `exclude`: {error}"),
                "write it as in .gitignore",
            ));
        }
    }
    builder.build().unwrap_or_else(|_| Gitignore::empty())
}
