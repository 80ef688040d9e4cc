//! The files around the module in a working folder: which of them the run needs, and which it can do without.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::Value;

use super::inputs::{RunInputs, Surroundings};
use super::work_dir::TofuRun;
use crate::base::error::Result;
use crate::base::files;
use crate::model::diff::ResourceAction;
use crate::model::template::each_scalar;
use crate::workspace::context::WorkspaceContext;
use crate::workspace::diff::items::{Diff, Item};
use crate::workspace::diff::show::RUN_FOLDER;
use crate::workspace::module::checkout::{Checkout, Entry, Lack};
use crate::workspace::module::inspect;
use crate::workspace::module::mentions::template_looks_for_files;
use crate::workspace::module::package::split;
use crate::workspace::saved::saved_package;
use crate::workspace::stored::code::Reads;

/// The most that a planned value brings with it by naming a path. It may name a folder that nothing reads.
const NAMED_FILES: usize = 1000;
const NAMED_BYTES: u64 = 16 << 20;

impl TofuRun {
    /// The files around the module that the run has read so far.
    pub fn reads(&self, context: &WorkspaceContext<'_>) -> Result<Reads> {
        if matches!(self.made_from.surroundings, Surroundings::StandIns(_)) {
            return Ok(Reads::default());
        }
        let checkout = context.folders.checkout;
        self.observer.reads(checkout, self.asks_which_exist(checkout)?)
    }

    /// Whether the code, or any file that may be one of its templates, asks which files exist.
    fn asks_which_exist(&self, checkout: &Checkout) -> Result<bool> {
        if self.declarations.traits.asks_which_exist {
            return Ok(true);
        }
        let RunInputs { package, downloads, .. } = &self.made_from;
        let looks = |path: &str, bytes: &[u8]| {
            !inspect::is_code(split(path).1, self.program.dialect)
                && template_looks_for_files(bytes)
        };
        for path in self.observer.opened_files() {
            if looks(path, &checkout.read(path)?.0) {
                return Ok(true);
            }
        }
        let mut files = downloads.iter().flat_map(|own| &own.package.files).chain(&package.files);
        Ok(files.any(|(path, file)| looks(path, &file.bytes)))
    }

    /// Fails if the changes in `diff` may come from a folder that the copy lacks, such as a submodule that is
    /// not checked out.
    pub(super) fn refuse_missing_folders(
        &self,
        context: &WorkspaceContext<'_>,
        diff: &Diff,
    ) -> Result<()> {
        let RunInputs { stored_as, sealed, package, .. } = &self.made_from;
        let applied = sealed.code.as_ref().map(|code| &code.reads);
        let looks_as_before = applied
            .is_some_and(|reads| reads.rest.is_some() && self.observer.has_listed_all_of(reads));
        let deletes = diff.changes().any(|(_, action)| action == ResourceAction::Delete);
        for (folder, lack) in self.observer.missing_folders() {
            let was_used = match applied {
                Some(reads) => {
                    reads.folders.keys().any(|path| Path::new(path).starts_with(folder))
                        || !saved_package(context, stored_as, sealed)?
                            .below(folder)
                            .files
                            .is_empty()
                }
                // Only what the last apply has saved could rule out a look into the module's own folder.
                None => {
                    deletes
                        && self.declarations.traits.looks_for_files
                        && Path::new(folder).starts_with(&package.root)
                }
            };
            if was_used
                || (deletes
                    && !looks_as_before
                    && self.asks_which_exist(context.folders.checkout)?)
            {
                return Err(lack.error(folder));
            }
        }
        Ok(())
    }

    /// The tracked files and small folders whose paths are among the planned values of `items`.
    fn named_by<'i>(&self, items: impl Iterator<Item = &'i Item>) -> BTreeSet<String> {
        let Ok(top) = self.folder.top().canonicalize() else { return BTreeSet::new() };
        let (dir, folder) = (self.module_dir(), self.folder.path.to_string_lossy());
        let path_in = |value: &Value| {
            let text =
                value.as_str().filter(|own| own.contains("../") || own.starts_with(RUN_FOLDER))?;
            let real = dir.join(text.replace(RUN_FOLDER, &folder)).canonicalize().ok()?;
            files::normalize(real.strip_prefix(&top).ok()?)
        };
        let mut paths = BTreeSet::new();
        for item in items.filter(|item| item.owner() == item.address) {
            each_scalar(&mut item.after.to_value(&Value::Null), &mut |value| {
                paths.extend(path_in(value));
            });
        }
        let is_small = |path: &str| {
            let size =
                |(own, _): (&String, _)| top.join(own).metadata().map_or(0, |file| file.len());
            self.observer.at(path).count() <= NAMED_FILES
                && self.observer.at(path).map(size).sum::<u64>() <= NAMED_BYTES
        };
        // A folder above the module is only where paths start from.
        paths.retain(|path| {
            !Path::new(&self.made_from.package.root).starts_with(path) && is_small(path)
        });
        paths
    }

    /// Counts the files that the changes in `diff` name as read. Only the apply opens an upload's `source`,
    /// or the file of a data source that waits for a resource.
    pub(super) fn include_named_files(&mut self, diff: &Diff) -> Result<()> {
        for path in self.named_by(diff.changes().map(|(item, _)| item)) {
            let is_left_out = |(_, entry): &(_, &Entry)| **entry == Entry::Missing(Lack::Sparse);
            if let Some((missing, _)) = self.observer.at(&path).find(is_left_out) {
                return Err(Lack::Sparse.error(missing));
            }
            self.observer.include(&path);
        }
        Ok(())
    }

    /// Makes the apply save the files of the resources that it leaves alone, which a destroy may need.
    pub fn keep_files_of_unchanged(&mut self) {
        if self.planned.has_changes {
            for path in self.named_by(self.planned.diff.items.iter()) {
                self.observer.include(&path);
            }
        } else if let Some(code) = &self.made_from.sealed.code {
            self.observer.include_earlier(&code.reads);
        }
    }

    /// Deletes the tracked files that the plan has not opened. A run keeps every changed Workspace's folder
    /// until its apply, and that many copies of a large repository would fill the disk.
    pub fn shrink(&self) {
        let top = self.folder.top();
        for path in self.observer.unopened() {
            // A file that stays only takes room.
            let _ = std::fs::remove_file(top.join(path));
        }
    }

    /// Undoes [`Self::shrink`].
    pub(super) fn restore(&self, context: &WorkspaceContext<'_>) -> Result<()> {
        let top = self.folder.top();
        let mut gone = self.observer.unopened().filter(|path| !top.join(path).exists());
        gone.try_for_each(|path| context.folders.checkout.copy(path, &top.join(path)))
    }
}
