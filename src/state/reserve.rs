//! Reserves disk space during a run, so that the last save works even if the disk has filled up.

use std::io::{ErrorKind, Read};

use super::contents::Contents;
use crate::base::error::{Error, Result};

const AT_LEAST: u64 = 2 << 20;

/// An unnamed temporary file. The operating system frees its space however the run ends.
pub(super) struct DiskReserve {
    _file: Option<std::fs::File>,
}

impl DiskReserve {
    /// Reserves enough space for the state to double in size, and to be written both to the store
    /// and to a recovery file.
    pub fn for_state(contents: &Contents) -> Result<Self> {
        let size: u64 = contents.files.values().map(|bytes| bytes.len() as u64).sum();
        let filled = tempfile::tempfile().and_then(|mut file| {
            std::io::copy(&mut std::io::repeat(0).take(AT_LEAST + 4 * size), &mut file)?;
            Ok(file)
        });
        match filled {
            Err(error) if error.kind() == ErrorKind::StorageFull => Err(Error::new(
                format!(
                    "the disk of {} is too full to save state on, so nothing was applied",
                    std::env::temp_dir().display()
                ),
                "free some space, or point TMPDIR at another disk",
            )),
            // Ignore other errors, because the local store works without a temporary folder.
            filled => Ok(Self { _file: filled.ok() }),
        }
    }
}
