//! Helpers for local files: the project's private folder, reading users' text, atomic writes, and
//! walking a folder.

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

/// Creates `dir` and its parents, accessible only to their owner. A folder that exists already
/// keeps its permissions.
pub fn create_private_dir(dir: &Path) -> Result<()> {
    let mut builder = std::fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(dir).on_file(dir)
}

/// Reads a user's text file, which must be UTF-8, or UTF-16 with a byte order mark. Error messages
/// call the file `name`.
pub fn read_text(path: &Path, name: &str) -> Result<String> {
    let bytes = std::fs::read(path).on_file(path)?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    // UTF-16 without a byte order mark decodes as UTF-8 with a NUL beside each ASCII letter.
    if !is_malformed && !text.contains('\0') {
        return Ok(text.into_owned());
    }
    let at = text.find(['\0', char::REPLACEMENT_CHARACTER]).unwrap_or_default();
    let line = u32::try_from(text[..at].split('\n').count()).unwrap_or(u32::MAX);
    Err(Problem::at(
        &Place::new(name, line, 1),
        "the text is neither UTF-8 nor UTF-16 with a byte order mark",
        "save the file as UTF-8",
    )
    .into())
}

/// Writes a file, creating its parent folders if needed.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    create_parent(path)?;
    std::fs::write(path, bytes).on_file(path)
}

/// Writes a new file as a checkout under the umask 022 has it, with its folders. An archive that a
/// module makes has the modes in it, and must be the same on every runner.
pub fn write_with_fixed_mode(path: &Path, bytes: &[u8], executable: bool) -> Result<()> {
    make_room_for(path)?;
    std::fs::write(path, bytes).on_file(path)?;
    set_mode(path, if executable { 0o755 } else { 0o644 })
}

/// As [`write_with_fixed_mode`], for a copy of the file `from`.
pub fn copy_with_fixed_mode(from: &Path, path: &Path) -> Result<()> {
    make_room_for(path)?;
    std::fs::copy(from, path).on_file(from)?;
    set_mode(path, if is_executable(&from.metadata().on_file(from)?) { 0o755 } else { 0o644 })
}

/// Creates `dir` and its parents with the mode 755, whatever the umask is.
pub fn create_dir_with_fixed_mode(dir: &Path) -> Result<()> {
    let missing = Vec::from_iter(dir.ancestors().take_while(|folder| !folder.is_dir()));
    std::fs::create_dir_all(dir).on_file(dir)?;
    missing.into_iter().try_for_each(|folder| set_mode(folder, 0o755))
}

/// Creates the folder of `path`, and deletes a file or link that is at `path`. Writing to that would
/// change whatever else it is linked to.
pub fn make_room_for(path: &Path) -> Result<()> {
    let _ = std::fs::remove_file(path);
    create_dir_with_fixed_mode(path.parent().unwrap_or(Path::new(".")))
}

/// Makes `path` a symbolic link to `target`.
pub fn link(target: &Path, path: &Path) -> Result<()> {
    #[cfg(unix)]
    use std::os::unix::fs::symlink;
    #[cfg(windows)]
    use std::os::windows::fs::symlink_dir as symlink;
    make_room_for(path)?;
    symlink(target, path).on_file(path)
}

/// Atomically creates a file that only its owner can read. If the file exists already, it is left
/// unchanged, and that is not an error.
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
    set_mode(path, 0o755)
}

fn set_mode(path: &Path, mode: u32) -> Result<()> {
    #[cfg(unix)]
    std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(mode))
        .on_file(path)?;
    Ok(())
}

#[cfg(unix)]
pub fn is_executable(file: &std::fs::Metadata) -> bool {
    std::os::unix::fs::MetadataExt::mode(file) & 0o100 != 0
}

#[cfg(not(unix))]
pub fn is_executable(_: &std::fs::Metadata) -> bool {
    false
}

pub fn temp_dir() -> Result<tempfile::TempDir> {
    tempfile::Builder::new().prefix("countersign-").tempdir().on_file(&std::env::temp_dir())
}

/// Rewrites a relative path with `/` separators and without `.` or `..`. Returns `None` if the path
/// is absolute or leads out of its starting folder.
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

/// Walks `dir` in name order, skipping what `.gitignore` files in it exclude. The machine's
/// personal ignore rules are not applied, so that every machine makes the same plan.
pub fn walker(dir: &Path) -> ignore::WalkBuilder {
    let mut walker = ignore::WalkBuilder::new(dir);
    walker.git_global(false).git_exclude(false).parents(false).ignore(false).require_git(false);
    walker.sort_by_file_name(Ord::cmp);
    walker
}
