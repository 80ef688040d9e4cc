//! Keeps a module's files in memory, and converts them from and to archives.

use std::collections::BTreeMap;
use std::io::{Cursor, Read};
use std::path::Path;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use crate::base::error::{Context, Error, Result};
use crate::base::limits::{MODULE_BYTES, MODULE_FILES};
use crate::base::{digest, files};

#[derive(Clone)]
pub struct File {
    pub bytes: Vec<u8>,
    pub executable: bool,
}

#[derive(Clone, Default)]
pub struct Package {
    pub files: BTreeMap<String, File>,
    /// The root module's folder in the package. Empty if the root module is at the top.
    pub root: String,
    size: u64,
}

fn damaged<T, E: std::error::Error>(result: Result<T, E>) -> Result<T> {
    result.context("the module's archive is damaged", "push the module again")
}

fn escapes(name: &str) -> Error {
    Error::new(
        format!("the module's archive has an entry that leads out of its folder: {name}"),
        "rebuild the archive with relative paths, and without links to other places",
    )
}

impl Package {
    /// Adds one file, and fails if the package exceeds its limit on size or file count. Reading
    /// stops at the size limit, whatever size the archive claims.
    pub fn add(&mut self, name: &str, reader: impl Read, executable: bool) -> Result<()> {
        let path = files::normalize(Path::new(name))
            .filter(|path| !path.is_empty() && !path.contains('\\'))
            .ok_or_else(|| escapes(name))?;
        let mut bytes = Vec::new();
        self.size +=
            damaged(reader.take(MODULE_BYTES - self.size + 1).read_to_end(&mut bytes))? as u64;
        if self.size > MODULE_BYTES || self.files.len() >= MODULE_FILES {
            let message = format!(
                "the module unpacks to more than the limit of {} MiB or {MODULE_FILES} files",
                MODULE_BYTES >> 20
            );
            return Err(Error::new(message, "leave providers, state and build output out of it"));
        }
        self.files.insert(path, File { bytes, executable });
        Ok(())
    }

    /// Adds each link as a copy of its target, so that nothing on disk can point out of the folder.
    fn add_links(&mut self, links: Vec<(String, String)>) -> Result<()> {
        for (name, target) in links {
            let target = files::normalize(&Path::new(&name).with_file_name(target))
                .ok_or_else(|| escapes(&name))?;
            let below = |path: &str| {
                path.strip_prefix(&target)
                    .filter(|rest| rest.is_empty() || rest.starts_with('/'))
                    .map(str::to_owned)
            };
            let copies: Vec<(String, File)> = self
                .files
                .iter()
                .filter_map(|(path, file)| Some((below(path)?, file.clone())))
                .collect();
            for (rest, file) in copies {
                self.add(&format!("{name}{rest}"), file.bytes.as_slice(), file.executable)?;
            }
        }
        Ok(())
    }

    pub fn from_zip(bytes: &[u8]) -> Result<Self> {
        let mut archive = damaged(zip::ZipArchive::new(Cursor::new(bytes)))?;
        let (mut package, mut links) = (Self::default(), Vec::new());
        for index in 0..archive.len() {
            let file = damaged(archive.by_index(index))?;
            let name = String::from_utf8_lossy(file.name_raw()).into_owned();
            if file.is_symlink() {
                links.push((name, damaged(std::io::read_to_string(file.take(4096)))?));
            } else if !file.is_dir() {
                let executable = file.unix_mode().is_some_and(|mode| mode & 0o100 != 0);
                package.add(&name, file, executable)?;
            }
        }
        package.add_links(links).map(|()| package)
    }

    pub fn from_tar_gz(bytes: &[u8]) -> Result<Self> {
        // Limit the whole decompressed stream too, so that headers and skipped entries count.
        let mut archive = tar::Archive::new(GzDecoder::new(bytes).take(MODULE_BYTES * 2));
        let (mut package, mut links) = (Self::default(), Vec::new());
        for entry in damaged(archive.entries())? {
            let entry = damaged(entry)?;
            let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            let target =
                String::from_utf8_lossy(&entry.link_name_bytes().unwrap_or_default()).into_owned();
            let kind = entry.header().entry_type();
            let mode = entry.header().mode().unwrap_or(0);
            if kind.is_symlink() {
                links.push((name, target));
            } else if kind.is_hard_link() {
                // A hard link's target is relative to the top of the archive.
                links.push((
                    name.clone(),
                    "../".repeat(name.trim_start_matches("./").matches('/').count()) + &target,
                ));
            } else if kind.is_file() {
                package.add(&name, entry, mode & 0o100 != 0)?;
            }
        }
        package.add_links(links).map(|()| package)
    }

    pub fn to_tar_gz(&self) -> Result<Vec<u8>> {
        let pack = || {
            let mut builder = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
            for (path, file) in &self.files {
                let mut header = tar::Header::new_gnu();
                header.set_size(file.bytes.len() as u64);
                header.set_mode(if file.executable { 0o755 } else { 0o644 });
                builder.append_data(&mut header, path, file.bytes.as_slice())?;
            }
            builder.into_inner()?.finish()
        };
        pack().context("cannot pack the module", "")
    }

    /// Removes the prefix `folder/` from every path. Does nothing unless every path has it.
    pub fn strip(&mut self, folder: &str) {
        let prefix = format!("{folder}/");
        if self.files.keys().all(|path| path.starts_with(&prefix)) {
            self.files = std::mem::take(&mut self.files)
                .into_iter()
                .map(|(path, file)| (path[prefix.len()..].to_owned(), file))
                .collect();
        }
    }

    /// The name and contents of each file directly in `folder`.
    pub fn files_in<'p>(&'p self, folder: &'p str) -> impl Iterator<Item = (&'p str, &'p [u8])> {
        self.files.iter().filter_map(move |(path, file)| {
            let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
            (parent == folder).then_some((name, file.bytes.as_slice()))
        })
    }

    pub fn digest(&self) -> String {
        let listing: Value = self
            .files
            .iter()
            .map(|(path, file)| json!([path, file.executable, digest::sha256(&file.bytes)]))
            .collect();
        format!("sha256:{}", digest::of_json(&listing))
    }

    pub fn write_to(&self, dir: &Path) -> Result<()> {
        for (name, file) in &self.files {
            let path = dir.join(name);
            files::write(&path, &file.bytes)?;
            if file.executable {
                files::make_executable(&path)?;
            }
        }
        Ok(())
    }
}
