//! Lays out the copy that `tofu` runs in: the module's package, and around it what a clean checkout
//! has.

use std::path::Path;

use super::inputs::Surroundings;
use crate::base::error::{Context, Error, Result};
use crate::base::files;
use crate::workspace::module::checkout::{Checkout, Entries, Entry};
use crate::workspace::module::local::is_state;
use crate::workspace::module::package::{Package, relative, split};

/// Where `tofu` leaves its state if the backend refuses a write.
pub const REFUSED_STATE: &str = "errored.tfstate";

/// The text of a file that stands in for one that is missing. A program that runs it fails.
const STAND_IN: &[u8] =
    b"Countersign could not supply this file. List it under files in the Workspace.\n";

/// Whether `tofu` would take `path` for the state of the module in `package`, or Countersign for one
/// that a backend has refused.
fn is_own_state(package: &Package, path: &str) -> bool {
    is_state(path) && Path::new(path).starts_with(&package.root) && {
        let name = relative(&package.root, path);
        name.starts_with("terraform.tfstate") || name == REFUSED_STATE
    }
}

impl Surroundings {
    /// The entries that a copy of `package` gets besides its own.
    pub fn around(&self, package: &Package, checkout: &Checkout) -> Result<Entries> {
        let all = match self {
            Self::Checkout => checkout.tracked()?,
            Self::StandIns(entries) => entries,
        };
        let others =
            all.iter().filter(|(path, _)| !package.has(path) && !is_own_state(package, path));
        Ok(others.map(|(path, entry)| (path.clone(), entry.clone())).collect())
    }
}

/// Writes `package` and `others`, from [`Surroundings::around`], into `top`.
pub fn lay_out(top: &Path, package: &Package, others: &Entries, checkout: &Checkout) -> Result<()> {
    for (name, entry) in others {
        let path = top.join(name);
        match entry {
            Entry::File => checkout.copy(name, &path)?,
            Entry::Link(target) => files::link(target.as_ref(), &path)?,
            Entry::Missing(lack) if lack.is_folder() => files::create_dir_with_fixed_mode(&path)?,
            // `tofu` reads the module's own folder before any run is watched.
            Entry::Missing(lack) if split(name).0 == package.root => return Err(lack.error(name)),
            Entry::Missing(_) => files::write_with_fixed_mode(&path, STAND_IN, false)?,
        }
    }
    package.write_to(top)?;
    let dir = top.join(&package.root);
    files::create_dir_with_fixed_mode(&dir)?;
    if !dir.canonicalize().on_file(&dir)?.starts_with(top.canonicalize().on_file(top)?) {
        return Err(Error::new(
            "the module's folder is a link that leads out of its package",
            "name another folder",
        ));
    }
    let own = package.files.keys().chain(package.links.keys());
    own.filter(|path| is_own_state(package, path))
        .try_for_each(|path| files::make_room_for(&top.join(path)))
}
