//! Reads the files of the checks that the config declares.

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use crate::base::error::{Context, Error, Problem, Result};
use crate::base::{digest, files, limits};
use crate::input::config::Config;
use crate::model::rules::Check;
use crate::state::format::check_files::{CheckFile, CheckFiles};
use crate::workspace::module::checkout::Folders;

/// Each check with its `digest` and its files, and a problem for each that cannot be read.
pub fn read_all(config: &Config, folders: Folders<'_>) -> (Vec<(Check, CheckFiles)>, Vec<Problem>) {
    let (mut checks, mut problems) = (Vec::new(), Vec::new());
    for (check, _, place) in &config.approval.checks {
        match read(check, folders) {
            Ok(files) => checks
                .push((Check { digest: digest::of_json(&json!(files)), ..check.clone() }, files)),
            Err(error) => problems
                .extend(error.about(format!("the check `{}`", check.name)).at(place).problems),
        }
    }
    (checks, problems)
}

/// Whether the program of a check is a file of the repository, and not one on the `PATH` or the machine.
pub fn is_in_repository(program: &str) -> bool {
    program.contains('/') && Path::new(program).is_relative()
}

fn read(check: &Check, folders: Folders<'_>) -> Result<CheckFiles> {
    // A script is part of the check, whether it is the program or the argument of an interpreter.
    let is_named = |(index, word): &(usize, &String)| match index {
        0 => is_in_repository(word),
        _ => Path::new(word).is_relative() && folders.root.join(word).is_file(),
    };
    let named = check.run.iter().enumerate().filter(is_named).map(|(_, word)| word);
    let (mut found, mut size) = (CheckFiles::new(), 0);
    for name in check.files.iter().chain(named) {
        let top = folders.root.join(name);
        real_path(&top, name, folders)?;
        let mut walker = files::walker(&top);
        walker
            .hidden(false)
            .follow_links(true)
            .filter_entry(|entry| !is_private(entry.file_name()));
        for entry in walker.build() {
            let entry = entry.on_file(&top)?;
            let own = from_project(entry.path(), folders).ok_or_else(|| outside(name))?;
            let path = real_path(entry.path(), &own, folders)?;
            let metadata = path.metadata().on_file(&path)?;
            if !metadata.is_file() || found.contains_key(&own) {
                continue;
            }
            size += metadata.len();
            if size > limits::CHECK_BYTES {
                let message = format!(
                    "its files have more than the limit of {} MiB",
                    limits::CHECK_BYTES >> 20
                );
                return Err(Error::new(
                    message,
                    "list only its policies and scripts, and install a large program on the PATH",
                ));
            }
            let base64 = BASE64_STANDARD.encode(std::fs::read(&path).on_file(&path)?);
            found.insert(own, CheckFile { base64, executable: files::is_executable(&metadata) });
        }
    }
    Ok(found)
}

fn is_private(name: &std::ffi::OsStr) -> bool {
    name == ".git" || name == files::PRIVATE_DIR
}

fn outside(name: &str) -> Error {
    Error::new(
        format!("`{name}` is not a part of the repository"),
        "move it in, or install the program on the PATH",
    )
}

/// `path` with its links followed. It has to be in the repository, because its contents are stored.
fn real_path(path: &Path, name: &str, folders: Folders<'_>) -> Result<std::path::PathBuf> {
    let missing = |_| {
        Error::new(format!("`{name}` does not exist"), "give its path from the project's folder")
    };
    let real = path.canonicalize().map_err(missing)?;
    let is_inside =
        real.strip_prefix(folders.boundary).is_ok_and(|inner| !inner.iter().any(is_private));
    if is_inside { Ok(real) } else { Err(outside(name)) }
}

/// The shortest path to `path` from the project's folder.
fn from_project(path: &Path, folders: Folders<'_>) -> Option<String> {
    let inner = |path: &Path| files::normalize(path.strip_prefix(folders.boundary).ok()?);
    let (path, project) = (inner(path)?, inner(folders.root)?);
    let mut above = Path::new(&project).ancestors().enumerate();
    above.find_map(|(steps, folder)| {
        Some("../".repeat(steps) + &files::normalize(Path::new(&path).strip_prefix(folder).ok()?)?)
    })
}
