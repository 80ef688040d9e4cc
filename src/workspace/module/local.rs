//! Packs a module folder together with the local modules that it calls and the files that it refers
//! to.

use std::collections::BTreeSet;
use std::path::Path;

use super::inspect::Declarations;
use super::package::Package;
use crate::base::error::{Context, Error, Result};
use crate::base::files;

pub fn pack(folders: Folders<'_>, source: &str) -> Result<Package> {
    let start = resolve(folders, &folders.root.join(source), source)?;
    let (mut package, seen) = gather(folders, &start)?;
    // Make paths relative to the deepest folder that contains everything packed, so that moving the
    // modules together does not change the digest.
    let contains_all = |top: &&Path| seen.iter().all(|folder| Path::new(folder).starts_with(top));
    let top = Path::new(&start).ancestors().find(contains_all).unwrap_or(Path::new(""));
    package.strip(&top.to_string_lossy());
    package.root =
        Path::new(&start).strip_prefix(top).ok().and_then(files::normalize).unwrap_or_default();
    Ok(package)
}

/// The paths of the files that [`pack`] reads, relative to `folders.boundary`.
pub fn files_of(folders: Folders<'_>, source: &str) -> Result<Vec<String>> {
    let start = resolve(folders, &folders.root.join(source), source)?;
    Ok(gather(folders, &start)?.0.files.into_keys().collect())
}

/// The files that the module in the folder `start` needs, and the folders and files that they came
/// from. All paths are relative to `folders.boundary`.
fn gather(folders: Folders<'_>, start: &str) -> Result<(Package, BTreeSet<String>)> {
    let mut package = Package::default();
    let mut todo = vec![start.to_owned()];
    let (mut seen, mut read) = (BTreeSet::new(), BTreeSet::new());
    while let Some(folder) = todo.pop() {
        if !seen.insert(folder.clone()) {
            continue;
        }
        add_tree(&mut package, folders.boundary, &folder)?;
        let declarations = Declarations::in_folder(&package, &folder);
        for called in declarations.local_calls {
            todo.push(resolve(folders, &folders.boundary.join(&folder).join(&called), &called)?);
        }
        let beside = declarations
            .outside_paths
            .iter()
            .filter_map(|path| files::normalize(&Path::new(&folder).join(path)));
        read.extend(beside.filter(|path| folders.boundary.join(path).exists()));
    }
    read.iter().try_for_each(|path| add_tree(&mut package, folders.boundary, path))?;
    seen.extend(read);
    Ok((package, seen))
}

/// The path of a module folder relative to `folders.boundary`. A symlink keeps its own name,
/// because modules call it by that name.
fn resolve(folders: Folders<'_>, path: &Path, source: &str) -> Result<String> {
    let real = path.canonicalize().ok().filter(|real| real.is_dir());
    let real = real.ok_or_else(|| {
        Error::new(
            format!("the module folder `{source}` does not exist"),
            "a Workspace's `source` starts at the project's root; a module's, at that module",
        )
    })?;
    let named = path.strip_prefix(folders.boundary).ok().and_then(files::normalize);
    match named {
        Some(named) if real.starts_with(folders.boundary) => Ok(named),
        _ => Err(outside(source)),
    }
}

fn outside(name: &str) -> Error {
    Error::new(
        format!("`{name}` lies outside the repository"),
        "move it in, or publish the module to an OCI registry",
    )
}

/// Adds every file under `top`. Ignore files such as `.gitignore` do not apply: `tofu` reads every
/// file, and leaving one out could delete resources.
fn add_tree(package: &mut Package, boundary: &Path, top: &str) -> Result<()> {
    let limit = boundary.to_owned();
    let mut walker = files::walker(&boundary.join(top));
    walker.standard_filters(false).follow_links(true).filter_entry(move |entry| {
        let name = entry.file_name().to_string_lossy();
        let is_excluded = matches!(&*name, ".git" | ".terraform" | files::PRIVATE_DIR)
            || name.ends_with(".tfstate")
            || name.ends_with(".tfstate.backup");
        // Skip a symlink to a folder outside the repository. A symlink to a file outside it is an
        // error in the loop below.
        let links_outside = entry.path_is_symlink()
            && entry.path().is_dir()
            && !entry.path().canonicalize().is_ok_and(|real| real.starts_with(&limit));
        !(is_excluded || links_outside)
    });
    for entry in walker.build() {
        let entry = entry.on_file(&boundary.join(top))?;
        let path = entry.path();
        let Some(name) = path.strip_prefix(boundary).ok().and_then(files::normalize) else {
            continue;
        };
        if !path.is_file() || package.files.contains_key(&name) {
            continue;
        }
        if !path.canonicalize().on_file(path)?.starts_with(boundary) {
            return Err(outside(&name));
        }
        let file = std::fs::File::open(path).on_file(path)?;
        let executable = files::is_executable(&file.metadata().on_file(path)?);
        package.add(&name, file, executable)?;
    }
    Ok(())
}

/// Where a project's files are.
#[derive(Clone, Copy)]
pub struct Folders<'a> {
    /// The folder with the manifests. A local module's `source` is relative to it.
    pub root: &'a Path,
    /// The folder that local modules must be inside: the repository, or the project if there is no
    /// repository.
    pub boundary: &'a Path,
    /// The folder that contains `.countersign/`.
    pub home: &'a Path,
}
