//! Local files: the project's private folder, and writes that survive a crash.

use std::io::Write;
use std::path::{Component, Path, PathBuf};

use super::error::{Context, Place, Problem, Result};

pub const PRIVATE_DIR: &str = ".countersign";

/// Creates `.countersign/` in `project`: readable by its owner alone, and ignored by Git.
pub fn private_dir(project: &Path) -> Result<PathBuf> {
    let dir = project.join(PRIVATE_DIR);
    create_private_dir(&dir)?;
    let ignore = dir.join(".gitignore");
    if !ignore.exists() {
        std::fs::write(&ignore, "*\n").on_file(&ignore)?;
    }
    Ok(dir)
}

/// One that exists keeps its mode.
pub fn create_private_dir(dir: &Path) -> Result<()> {
    let mut builder = std::fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(dir).on_file(dir)
}

/// Reads a file that a user has saved, in UTF-8, or in UTF-16 with the byte order mark that editors
/// write. `name` is what an error calls the file.
pub fn read_text(path: &Path, name: &str) -> Result<String> {
    let bytes = std::fs::read(path).on_file(path)?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    // UTF-16 without its mark reads as UTF-8 with a zero beside each letter.
    let Some(at) = text.find(|c| c == '\0' || (is_malformed && c == char::REPLACEMENT_CHARACTER))
    else {
        return Ok(text.into_owned());
    };
    let line = u32::try_from(text[..at].split('\n').count()).unwrap_or(u32::MAX);
    Err(Problem::at(
        &Place::new(name, line, 1),
        "the text is neither UTF-8 nor UTF-16 with a byte order mark",
        "save the file as UTF-8",
    )
    .into())
}

/// Writes a file and the folders above it.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    create_parent(path)?;
    std::fs::write(path, bytes).on_file(path)
}

/// Creates a file that only its owner can read, whole or not at all. An existing one stays.
pub fn create_private(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(create_parent(path)?).on_file(path)?;
    file.write_all(bytes).and_then(|()| file.as_file().sync_all()).on_file(path)?;
    match file.persist_noclobber(path) {
        Err(error) if !path.exists() => Err(error).on_file(path),
        _ => Ok(()),
    }
}

pub fn create_parent(path: &Path) -> Result<&Path> {
    let parent = path.parent().unwrap_or(Path::new("."));
    std::fs::create_dir_all(parent).on_file(parent)?;
    Ok(parent)
}

pub fn make_executable(path: &Path) -> Result<()> {
    #[cfg(unix)]
    std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o755))
        .on_file(path)?;
    Ok(())
}

pub fn temp_dir() -> Result<tempfile::TempDir> {
    tempfile::Builder::new().prefix("countersign-").tempdir().on_file(&std::env::temp_dir())
}

/// `path` with `/` and without `.` or `..`. `None` if it is absolute or leaves its starting folder.
pub fn normalize(path: &Path) -> Option<String> {
    let mut parts = Vec::new();
    for component in path.components() {
        match component {
            Component::Normal(part) => parts.push(part.to_string_lossy()),
            Component::ParentDir => {
                parts.pop()?;
            }
            Component::CurDir => {}
            Component::RootDir | Component::Prefix(_) => return None,
        }
    }
    Some(parts.join("/"))
}

/// Walks `dir` in name order, less what the repository's own ignore files name. A machine's
/// personal ignore rules do not count, so that plans agree across machines.
pub fn walker(dir: &Path) -> ignore::WalkBuilder {
    let mut walker = ignore::WalkBuilder::new(dir);
    walker.git_global(false).git_exclude(false).parents(false).ignore(false).require_git(false);
    walker.sort_by_file_name(Ord::cmp);
    walker
}
