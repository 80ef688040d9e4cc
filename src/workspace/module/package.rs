//! A module's files in memory.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::path::Path;
use std::rc::Rc;

use serde_json::{Value, json};

use crate::base::error::{Context, Error, Result};
use crate::base::limits::{DOWNLOADS_FACTOR, MODULE_BYTES, MODULE_FILES};
use crate::base::{digest, files};

#[derive(Clone)]
pub struct File {
    pub bytes: Rc<[u8]>,
    pub sha256: String,
    pub executable: bool,
}

#[derive(Clone, Default)]
pub struct Package {
    pub files: BTreeMap<String, File>,
    /// The target of each symbolic link.
    pub links: BTreeMap<String, String>,
    /// The root module's folder in the package. Empty if the root module is at the top.
    pub root: String,
    /// Whether the package has all the modules that a Workspace downloads, and so has higher limits.
    has_downloads: bool,
    size: u64,
    /// The contents by digest. A module that is called ten times is downloaded ten times.
    contents: HashMap<String, Rc<[u8]>>,
}

pub fn escapes(name: &str) -> Error {
    Error::new(
        format!("the module's archive has an entry that leads out of its folder: {name}"),
        "rebuild the archive with relative paths, and without links to other places",
    )
}

/// `name` in `folder`. The top folder is the empty text.
pub fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() || name.is_empty() {
        [folder, name].concat()
    } else {
        format!("{folder}/{name}")
    }
}

/// The folder that `path` is in, and its name there.
pub fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

/// The relative path from `folder` to `path`. Both start at the same top.
pub fn relative(folder: &str, path: &str) -> String {
    let parts = |path| Vec::from_iter(str::split(path, '/').filter(|part| !part.is_empty()));
    let (from, to) = (parts(folder), parts(path));
    let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
    let steps = [&vec![".."; from.len() - shared], &to[shared..]].concat();
    if steps.is_empty() { ".".into() } else { steps.join("/") }
}

fn entry_path(name: &str) -> Result<String> {
    files::normalize(Path::new(name)).filter(|path| !path.is_empty()).ok_or_else(|| escapes(name))
}

impl Package {
    pub fn of_downloads() -> Self {
        Self { has_downloads: true, ..Self::default() }
    }

    /// The most bytes and entries that the package may have.
    pub fn limits(&self) -> (u64, usize) {
        let factor = if self.has_downloads { DOWNLOADS_FACTOR } else { 1 };
        (MODULE_BYTES * u64::from(factor), MODULE_FILES * usize::from(factor))
    }

    fn check_limits(&self) -> Result<()> {
        let (bytes, entries) = self.limits();
        if self.size <= bytes && self.files.len() + self.links.len() <= entries {
            return Ok(());
        }
        Err(Error::new(
            format!(
                "the module unpacks to more than the limit of {} MiB or {entries} files",
                bytes >> 20
            ),
            "leave providers, state and build output out of it",
        ))
    }

    /// Adds one file. Reading stops at the size limit, whatever size an archive claims.
    pub fn add(&mut self, name: &str, reader: impl Read, executable: bool) -> Result<()> {
        let mut bytes = Vec::new();
        let room = self.limits().0.saturating_sub(self.size);
        let read = reader.take(room + 1).read_to_end(&mut bytes);
        self.size += read.context(format!("cannot read {name} of the module"), "")? as u64;
        self.check_limits()?;
        let sha256 = digest::sha256(&bytes);
        let bytes = self.contents.entry(sha256.clone()).or_insert_with(|| bytes.into()).clone();
        self.files.insert(entry_path(name)?, File { bytes, sha256, executable });
        self.check_limits()
    }

    pub fn add_link(&mut self, name: &str, target: String) -> Result<()> {
        self.links.insert(entry_path(name)?, target);
        self.check_limits()
    }

    /// Adds what is in the folder `from` under the name `folder`, without what Git keeps there.
    pub fn add_folder(&mut self, from: &Path, folder: &str) -> Result<()> {
        let mut walker = files::walker(from);
        walker.standard_filters(false).filter_entry(|entry| entry.file_name() != ".git");
        for entry in walker.build().skip(1) {
            let entry = entry.on_file(from)?;
            let path = entry.path();
            let Some(name) = path.strip_prefix(from).ok().and_then(files::normalize) else {
                continue;
            };
            let name = join(folder, &name);
            if entry.path_is_symlink() {
                let target = std::fs::read_link(path).on_file(path)?;
                self.add_link(&name, target.to_string_lossy().into_owned())?;
            } else if path.is_file() {
                let file = std::fs::File::open(path).on_file(path)?;
                let executable = files::is_executable(&file.metadata().on_file(path)?);
                self.add(&name, file, executable)?;
            }
        }
        Ok(())
    }

    pub fn has(&self, path: &str) -> bool {
        self.files.contains_key(path) || self.links.contains_key(path)
    }

    /// The part of the package that is in `folder`, with paths from there.
    pub fn below(&self, folder: &str) -> Self {
        fn part<T: Clone>(all: &BTreeMap<String, T>, prefix: &str) -> BTreeMap<String, T> {
            let inside = |(path, item): (&String, &T)| {
                Some((path.strip_prefix(prefix)?.into(), item.clone()))
            };
            all.range(prefix.to_owned()..).map_while(inside).collect()
        }
        let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        Self {
            files: part(&self.files, &prefix),
            links: part(&self.links, &prefix),
            ..Self::default()
        }
    }

    pub fn digest(&self) -> String {
        let files =
            self.files.iter().map(|(path, file)| json!([path, file.executable, file.sha256]));
        let listing: Value = files.chain(self.links.iter().map(|link| json!(link))).collect();
        format!("sha256:{}", digest::of_json(&listing))
    }

    /// Writes the package into `dir`, with modes that do not depend on the umask.
    pub fn write_to(&self, dir: &Path) -> Result<()> {
        let is_behind_link = |path: &&String| {
            path.match_indices('/').any(|(at, _)| self.links.contains_key(&path[..at]))
        };
        if let Some(path) = self.files.keys().chain(self.links.keys()).find(is_behind_link) {
            return Err(escapes(path));
        }
        for (name, file) in &self.files {
            files::write_with_fixed_mode(&dir.join(name), &file.bytes, file.executable)?;
        }
        self.links
            .iter()
            .try_for_each(|(name, target)| files::link(target.as_ref(), &dir.join(name)))
    }
}
