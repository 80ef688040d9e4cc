//! The files around the module in a working folder: which of them the run needs, and which it can do without.

use std::path::Path;

use serde_json::Value;

use super::inputs::{RunInputs, Surroundings};
use super::work_dir::TofuRun;
use crate::base::error::Result;
use crate::base::files;
use crate::model::diff::ResourceAction;
use crate::model::template::each_scalar;
use crate::workspace::context::WorkspaceContext;
use crate::workspace::diff::items::Diff;
use crate::workspace::diff::show::RUN_FOLDER;
use crate::workspace::module::checkout::Checkout;
use crate::workspace::module::inspect;
use crate::workspace::module::mentions::template_looks_for_files;
use crate::workspace::module::package::split;
use crate::workspace::saved::saved_package;
use crate::workspace::stored::code::Reads;

impl TofuRun {
    /// The files around the module that the run has read so far.
    pub fn reads(&self, context: &WorkspaceContext<'_>) -> Result<Reads> {
        if matches!(self.made_from.surroundings, Surroundings::StandIns(_)) {
            return Ok(Reads::default());
        }
        let checkout = context.folders.checkout;
        let asks_which_exist =
            self.declarations.traits.asks_which_exist || self.has_template_that_looks(checkout)?;
        self.observer.reads(checkout, asks_which_exist)
    }

    /// Whether any file that may be a template of the run asks which files exist.
    fn has_template_that_looks(&self, checkout: &Checkout) -> Result<bool> {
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

    /// Drops a plan that is not to be applied. The files that the last apply has read stay inputs.
    pub fn set_plan_aside(&mut self) {
        self.planned.has_changes = false;
        if let Some(code) = &self.made_from.sealed.code {
            self.observer.include_earlier(&code.reads);
        }
    }

    /// Fails if the changes in `diff` may come from a folder that the copy lacks, such as a submodule that is
    /// not checked out.
    pub(super) fn refuse_missing_folders(
        &self,
        context: &WorkspaceContext<'_>,
        diff: &Diff,
    ) -> Result<()> {
        let RunInputs { stored_as, sealed, .. } = &self.made_from;
        for (folder, lack) in self.observer.missing_folders() {
            let is_needed = match &sealed.code {
                Some(code) => {
                    code.reads.folders.keys().any(|path| Path::new(path).starts_with(folder))
                        || !saved_package(context, stored_as, sealed)?
                            .below(folder)
                            .files
                            .is_empty()
                }
                None => {
                    let (traits, root) = (&self.declarations.traits, &self.made_from.package.root);
                    let may_look = traits.asks_which_exist
                        || (traits.looks_for_files && Path::new(folder).starts_with(root));
                    may_look && diff.changes().any(|(_, action)| action == ResourceAction::Delete)
                }
            };
            if is_needed {
                return Err(lack.error(folder));
            }
        }
        Ok(())
    }

    /// Counts the tracked files and folders whose paths are among the planned values as read. Only the apply
    /// opens an upload's `source`, or the file of a data source that waits for a resource.
    pub(super) fn include_named_files(&mut self, diff: &Diff) {
        let Ok(top) = self.folder.top().canonicalize() else { return };
        let (dir, folder) = (self.module_dir(), self.folder.path.to_string_lossy());
        let mut include = |value: &mut Value| {
            let text =
                value.as_str().filter(|own| own.contains("../") || own.starts_with(RUN_FOLDER));
            let real =
                text.and_then(|own| dir.join(own.replace(RUN_FOLDER, &folder)).canonicalize().ok());
            let path = real.and_then(|own| files::normalize(own.strip_prefix(&top).ok()?));
            // A folder above the module is only where paths start from.
            if let Some(path) =
                path.filter(|own| !Path::new(&self.made_from.package.root).starts_with(own))
            {
                self.observer.include(&path);
            }
        };
        for (item, _) in diff.changes().filter(|(_, action)| *action != ResourceAction::Outputs) {
            each_scalar(&mut item.after.to_value(&Value::Null), &mut include);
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
