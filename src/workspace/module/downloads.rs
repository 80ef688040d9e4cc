//! The modules that `tofu get` has installed: their files, and the commit or version of each.

use std::collections::HashMap;
use std::path::Path;

use serde::Deserialize;

use super::inspect::{Declarations, Dialect, is_local};
use super::package::Package;
use crate::base::error::Result;
use crate::git::command::{in_dir, run};
use crate::model::pin::Pin;

/// Where `tofu` puts the modules, from the root module's folder.
pub const MODULES_DIR: &str = ".terraform/modules";
const MANIFEST: &str = "modules.json";

#[derive(Clone, Default)]
pub struct Downloads {
    /// What was in [`MODULES_DIR`], with paths from there. `tofu init -get=false` runs with it alone.
    pub package: Package,
    pub pins: Vec<Pin>,
}

/// One call of a module, local or not, as `modules.json` has it.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Installed {
    /// The names of the calls that lead to it, such as `eks.kms`. Empty for the root module.
    pub key: String,
    source: String,
    version: Option<String>,
    /// From the root module's folder.
    pub dir: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Manifest {
    modules: Vec<Installed>,
}

impl Installed {
    /// The modules of the root module in `dir`, after `tofu get` or `tofu init`.
    pub fn all_in(dir: &Path) -> Vec<Self> {
        let bytes = std::fs::read(dir.join(MODULES_DIR).join(MANIFEST)).unwrap_or_default();
        serde_json::from_slice::<Manifest>(&bytes).unwrap_or_default().modules
    }

    /// What the addresses of its resources start with, such as `module.eks.module.kms`.
    pub fn address(&self) -> String {
        format!("module.{}", self.key.replace('.', ".module."))
    }

    pub fn is_download(&self) -> bool {
        !self.key.is_empty() && !is_local(&self.source)
    }
}

/// The commit that is checked out in `folder`, if that is a clone.
pub async fn commit_in(folder: &Path) -> Result<Option<String>> {
    if !folder.join(".git").is_dir() {
        return Ok(None);
    }
    let head = run(in_dir(folder, &["rev-parse", "--verify", "--quiet", "HEAD"]), &[]).await?;
    Ok(head.is_ok().then(|| head.text()))
}

impl Downloads {
    /// Reads what `tofu get` has installed for the root module in `dir`.
    pub async fn collect(dir: &Path, dialect: Dialect) -> Result<Self> {
        let (installed, folder) = (Installed::all_in(dir), dir.join(MODULES_DIR));
        let mut package = Package::of_downloads();
        let mut pins = Vec::new();
        let mut constraints = HashMap::new();
        for module in installed.iter().filter(|module| module.is_download()) {
            package.add_folder(&folder.join(&module.key), &module.key)?;
            let (caller, name) = module.key.rsplit_once('.').unwrap_or(("", &module.key));
            let of_caller = constraints.entry(caller).or_insert_with(|| {
                let own =
                    installed.iter().find(|other| other.key == caller).map_or("", |own| &own.dir);
                Declarations::in_dir(&dir.join(own), dialect, |_| true).constraints
            });
            pins.push(Pin {
                address: module.address(),
                source: module.source.clone(),
                constraint: of_caller.get(name).cloned(),
                version: module.version.clone(),
                commit: commit_in(&folder.join(&module.key)).await?,
                content: package.below(&module.key).digest(),
            });
        }
        // `tofu` clones a repository once, and copies it without its history for the other calls.
        let commits: HashMap<_, _> =
            pins.iter().filter_map(|pin| Some((pin.package(), pin.commit.clone()?))).collect();
        for pin in &mut pins {
            pin.commit = commits.get(&pin.package()).cloned();
        }
        pins.sort_by(|a, b| a.address.cmp(&b.address));
        if let Ok(manifest) = std::fs::read(folder.join(MANIFEST)) {
            package.add(MANIFEST, manifest.as_slice(), false)?;
        }
        Ok(Self { package, pins })
    }
}
