//! Converts a module's files from and to archives.

use std::collections::HashMap;
use std::io::{Cursor, Read};
use std::path::Path;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use tar::{EntryType, Header};

use super::package::{Package, escapes};
use crate::base::error::{Context, Result};
use crate::base::files;

const LINK_BYTES: u64 = 4096;

fn damaged<T, E: std::error::Error>(result: Result<T, E>) -> Result<T> {
    result.context("the module's archive is damaged", "push the module again")
}

impl Package {
    pub fn with_zip(mut self, bytes: &[u8]) -> Result<Self> {
        let mut archive = damaged(zip::ZipArchive::new(Cursor::new(bytes)))?;
        for index in 0..archive.len() {
            let file = damaged(archive.by_index(index))?;
            let name = String::from_utf8_lossy(file.name_raw()).into_owned();
            // Only a zip file from a faulty Windows tool has this separator.
            if name.contains('\\') {
                return Err(escapes(&name));
            }
            if file.is_symlink() {
                self.add_link(&name, damaged(std::io::read_to_string(file.take(LINK_BYTES)))?)?;
            } else if !file.is_dir() {
                let executable = file.unix_mode().is_some_and(|mode| mode & 0o100 != 0);
                self.add(&name, file, executable)?;
            }
        }
        Ok(self)
    }

    pub fn with_tar_gz(mut self, bytes: &[u8]) -> Result<Self> {
        // Limit the whole decompressed stream too, so that headers and skipped entries count.
        let mut archive = tar::Archive::new(GzDecoder::new(bytes).take(self.limits().0 * 2));
        for entry in damaged(archive.entries())? {
            let entry = damaged(entry)?;
            let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            let target =
                String::from_utf8_lossy(&entry.link_name_bytes().unwrap_or_default()).into_owned();
            let kind = entry.header().entry_type();
            let executable = entry.header().mode().unwrap_or(0) & 0o100 != 0;
            if kind.is_symlink() {
                self.add_link(&name, target)?;
            } else if kind.is_hard_link() {
                // A hard link names an earlier file, from the top of the archive.
                let earlier =
                    files::normalize(target.as_ref()).and_then(|path| self.files.get(&path));
                let earlier = earlier.cloned().ok_or_else(|| escapes(&name))?;
                self.add(&name, &*earlier.bytes, earlier.executable)?;
            } else if kind.is_file() {
                self.add(&name, entry, executable)?;
            }
        }
        Ok(self)
    }

    /// Fails if a link points out of the package, at something that its digest does not cover.
    pub fn check_links(&self) -> Result<()> {
        let leads_out = |(name, target): &(&String, &String)| {
            files::normalize(&Path::new(name).with_file_name(target)).is_none()
        };
        self.links.iter().find(leads_out).map_or(Ok(()), |(name, _)| Err(escapes(name)))
    }

    /// Equal files are stored once, as hard links.
    pub fn to_tar_gz(&self) -> Result<Vec<u8>> {
        let header = |kind, size: usize, mode| {
            let mut header = Header::new_gnu();
            header.set_entry_type(kind);
            header.set_size(size as u64);
            header.set_mode(mode);
            header
        };
        let pack = || {
            let mut builder = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
            let mut first_paths = HashMap::new();
            for (path, file) in &self.files {
                let mode = if file.executable { 0o755 } else { 0o644 };
                match *first_paths.entry((&file.sha256, mode)).or_insert(path) {
                    first if first == path => {
                        let mut header = header(EntryType::Regular, file.bytes.len(), mode);
                        builder.append_data(&mut header, path, &*file.bytes)?;
                    }
                    first => {
                        builder.append_link(&mut header(EntryType::Link, 0, mode), path, first)?;
                    }
                }
            }
            for (path, target) in &self.links {
                builder.append_link(&mut header(EntryType::Symlink, 0, 0o777), path, target)?;
            }
            builder.into_inner()?.finish()
        };
        pack().context("cannot pack the module", "")
    }
}
