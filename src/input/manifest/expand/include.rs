//! Reads the file that a `<file:PATH>` names.

use std::path::Path;

use crate::base::error::{Error, Result};
use crate::base::{files, limits};

/// The file's path from `root`, with links resolved, and its text. The text ends up in comments, so
/// nothing outside the project is read. `Project::check` makes sure that Git tracks the file.
pub fn read(root: &Path, written: &str) -> Result<(String, String)> {
    let refuse =
        |why: &str, next_step: &str| Error::new(format!("the file `{written}` {why}"), next_step);
    let from_root = "give its path from the project's root, like `<file:policies/admin.hcl>`";
    let outside = || refuse("is outside the project", from_root);
    let clean = files::normalize(Path::new(written)).ok_or_else(outside)?;
    let real = root.join(&clean).canonicalize().map_err(|_| refuse("does not exist", from_root))?;
    let name = real.strip_prefix(root).ok().and_then(files::normalize).ok_or_else(outside)?;
    let is_private =
        |part: &str| [".git", files::PRIVATE_DIR].contains(&part.to_lowercase().as_str());
    if clean.split('/').chain(name.split('/')).any(is_private) {
        return Err(refuse(
            "is in `.git` or `.countersign`, which are never read",
            "move the text to a file that Git tracks",
        ));
    }
    match std::fs::metadata(&real) {
        Ok(file) if file.is_file() && file.len() > limits::FILE_BYTES => {
            Err(refuse(&format!("is larger than {} MiB", limits::FILE_BYTES >> 20), "split it"))
        }
        Ok(file) if file.is_file() => {
            // YAML reads a Windows line end as `\n` too, so the text is the same in every checkout.
            let text = files::read_text(&real, &name)?.replace("\r\n", "\n");
            Ok((name, text))
        }
        _ => Err(refuse("is not a regular file", "name one file, not a folder")),
    }
}
