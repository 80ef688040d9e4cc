//! The tracked files that a run reads besides its declared inputs, such as by a computed path. They are
//! saved with the module, and a change to one makes the Workspace run again.

use std::collections::BTreeSet;
use std::path::Path;

use super::inputs::Surroundings;
use super::watch::{Opened, Watch};
use crate::base::error::{Error, Result};
use crate::workspace::module::checkout::{Checkout, Entries, Entry, Lack};
use crate::workspace::module::package::{Package, join};
use crate::workspace::stored::code::{Reads, Rest};

/// What has been opened in one copy, among the entries around its package.
#[derive(Default)]
pub struct Observer {
    pub others: Entries,
    opened: Opened,
    /// Whether a command has run that could not be watched.
    is_blind: bool,
}

impl Observer {
    pub fn of(others: Entries) -> Self {
        Self { others, ..Self::default() }
    }

    /// The folders that have any of the entries below them.
    fn folders(&self) -> BTreeSet<&str> {
        let above =
            self.others.keys().flat_map(|path| path.match_indices('/').map(|(at, _)| &path[..at]));
        above.chain([""]).collect()
    }

    /// Starts to watch the copy in `top`, for [`Self::take_in`].
    pub fn watch(&self, top: &Path) -> Option<Watch> {
        if self.others.is_empty() { None } else { Watch::start(top, &self.folders()) }
    }

    /// Notes what was opened. Fails if that includes something that the copy lacks.
    pub fn take_in(&mut self, watch: Option<Watch>) -> Result<()> {
        match watch.and_then(Watch::finish) {
            Some(opened) => self.opened.extend(opened),
            None => self.is_blind |= !self.others.is_empty(),
        }
        let lack = |path: &String| match self.others.get(path)? {
            Entry::Missing(lack) => Some(lack.error(path).problems),
            _ => None,
        };
        Error::check(self.opened.iter().filter_map(lack).flatten().take(5).collect())
    }

    /// The folders that the copy lacks. A look below one leaves no trace.
    pub fn missing_folders(&self) -> impl Iterator<Item = (&String, Lack)> {
        self.others.iter().filter_map(|(path, entry)| match entry {
            Entry::Missing(lack) if lack.is_folder() => Some((path, *lack)),
            _ => None,
        })
    }

    pub fn opened_files(&self) -> impl Iterator<Item = &String> {
        self.opened.iter().filter(|path| self.others.get(*path) == Some(&Entry::File))
    }

    /// The tracked files in the copy that nothing has opened.
    pub fn unopened(&self) -> impl Iterator<Item = &String> {
        let files =
            self.others.iter().filter(|(_, entry)| **entry == Entry::File && !self.is_blind);
        files.map(|(path, _)| path).filter(|path| !self.opened.contains(*path))
    }

    /// The entry `path`, or those in the folder `path`.
    pub fn at<'o>(&'o self, path: &'o str) -> impl Iterator<Item = (&'o String, &'o Entry)> {
        let near =
            self.others.range(path.to_owned()..).take_while(move |(own, _)| own.starts_with(path));
        near.filter(move |(own, _)| Path::new(own).starts_with(path))
    }

    /// Counts the file `path`, or everything in the folder `path`, as opened.
    pub fn include(&mut self, path: &str) {
        let files = self.at(path).filter(|(_, entry)| **entry == Entry::File);
        let with_folders = files.flat_map(|(own, _)| {
            let ends = own.match_indices('/').map(|(at, _)| at).chain([own.len()]);
            ends.filter(|end| *end >= path.len()).map(|end| own[..end].to_owned())
        });
        self.opened.extend(Vec::from_iter(with_folders));
    }

    /// Counts what an `earlier` run has opened as opened, as far as the copy has it.
    pub fn include_earlier(&mut self, earlier: &Reads) {
        let paths = earlier.files.keys().chain(earlier.folders.keys());
        let present =
            paths.filter(|path| !matches!(self.others.get(*path), Some(Entry::Missing(_))));
        self.opened.extend(present.cloned());
    }

    /// Whether every folder that an `earlier` run has listed has been listed again.
    pub fn has_listed_all_of(&self, earlier: &Reads) -> bool {
        earlier.folders.keys().all(|folder| self.opened.contains(folder))
    }

    /// `asks_which_exist` is from the module's code.
    pub fn reads(&self, checkout: &Checkout, asks_which_exist: bool) -> Result<Reads> {
        let (mut reads, folders) = (Reads::default(), self.folders());
        for path in self.opened_files() {
            reads.files.extend(checkout.digest_of(path)?.map(|digest| (path.clone(), digest)));
        }
        for path in self.opened.iter().filter(|path| folders.contains(path.as_str())) {
            reads.folders.insert(path.clone(), checkout.listing(path)?);
        }
        if !reads.files.is_empty() || !reads.folders.is_empty() {
            reads.links = Some(checkout.links_digest()?);
        }
        if self.is_blind {
            reads.rest = Some(Rest::Contents(checkout.contents_digest()?));
        } else if asks_which_exist {
            reads.rest = Some(Rest::Names(checkout.names_digest()?));
        }
        Ok(reads)
    }
}

impl Rest {
    fn holds_in(&self, checkout: &Checkout) -> Result<bool> {
        Ok(match self {
            Self::Names(digest) => *digest == checkout.names_digest()?,
            Self::Contents(digest) => *digest == checkout.contents_digest()?,
        })
    }
}

impl Reads {
    /// Whether an `earlier` run has found the same in every file and folder that this one has looked at.
    pub fn are_among(&self, earlier: &Self) -> bool {
        self.files.iter().all(|(path, digest)| earlier.files.get(path) == Some(digest))
            && self.folders.iter().all(|(path, names)| earlier.folders.get(path) == Some(names))
    }

    /// Whether the files and folders that were opened are the same in `checkout`.
    pub fn opened_hold_in(&self, checkout: &Checkout) -> Result<bool> {
        for (folder, names) in &self.folders {
            if checkout.listing(folder)? != *names {
                return Ok(false);
            }
        }
        for (path, digest) in &self.files {
            if checkout.digest_of(path)?.as_ref() != Some(digest) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether a run would find in `checkout` all that this one has found.
    pub fn hold_in(&self, checkout: &Checkout) -> Result<bool> {
        Ok(self.opened_hold_in(checkout)?
            && (self.links.is_none() || self.links == Some(checkout.links_digest()?))
            && self.rest.as_ref().map_or(Ok(true), |rest| rest.holds_in(checkout))?)
    }

    /// `package` with the files that were read, and the links that may have led to them.
    pub fn added_to(&self, package: &Package, checkout: &Checkout) -> Result<Package> {
        let mut package = package.clone();
        for path in self.files.keys() {
            checkout.pack(path, &mut package, path)?;
        }
        if self.links.is_some() {
            for (path, entry) in checkout.tracked()? {
                if let Entry::Link(target) = entry {
                    package.add_link(path, target.clone())?;
                }
            }
        }
        Ok(package)
    }
}

/// What to put around `package`, which was saved with `reads`, so that a run finds what the last apply
/// found; and whether that is certain to be all of it.
pub fn as_applied(
    reads: &Reads,
    package: &Package,
    checkout: &Checkout,
) -> Result<(Surroundings, bool)> {
    let not_saved = Entry::Missing(Lack::NotSaved);
    let mut entries = Entries::new();
    for path in
        reads.folders.iter().flat_map(|(folder, names)| names.iter().map(|name| join(folder, name)))
    {
        match path.strip_suffix('/') {
            None => entries.extend([(path, not_saved.clone())]),
            Some(folder)
                if reads.folders.contains_key(folder)
                    || !package.below(folder).files.is_empty() => {}
            // A folder that was not looked into needs something in it to be there.
            Some(folder) => {
                entries.extend([(join(folder, ".countersign-stand-in"), not_saved.clone())]);
            }
        }
    }
    match &reads.rest {
        None => {}
        Some(rest) if !rest.holds_in(checkout)? => {
            return Ok((Surroundings::StandIns(entries), false));
        }
        Some(Rest::Contents(_)) => return Ok((Surroundings::Checkout, true)),
        Some(Rest::Names(_)) => {
            let stand_in = |entry: &Entry| {
                if *entry == Entry::File { not_saved.clone() } else { entry.clone() }
            };
            entries = checkout
                .tracked()?
                .iter()
                .map(|(path, entry)| (path.clone(), stand_in(entry)))
                .collect();
        }
    }
    Ok((Surroundings::StandIns(entries), true))
}
