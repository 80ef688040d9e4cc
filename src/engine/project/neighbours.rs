//! The other projects in the repository.

use std::path::Path;

use crate::base::error::{Place, Problem};
use crate::base::files;
use crate::input::config::{Config, StoreKind};
use crate::input::config_file;
use crate::input::manifest::{self, Manifests, discover};

/// Another project, or one environment of a project.
pub struct Neighbour {
    /// The project's folder, from the repository's root.
    pub folder: String,
    pub config: Config,
}

/// The projects below `top`, except the one in `own_folder` and those whose config does not load.
/// Hidden and ignored folders and other repositories are not searched.
pub fn below(top: &Path, own_folder: &str) -> Vec<Neighbour> {
    let mut walker = files::walker(top);
    walker.filter_entry(|entry| {
        entry.file_type().is_some_and(|kind| kind.is_dir()) && !entry.path().join(".git").exists()
    });
    let neighbour = |entry: ignore::DirEntry| {
        let folder = files::normalize(entry.path().strip_prefix(top).ok()?)?;
        if folder == own_folder { None } else { Some(Neighbour::in_folder(top, &folder)) }
    };
    walker.build().flatten().filter_map(neighbour).flatten().collect()
}

impl Neighbour {
    /// The project in `folder` below `top`, or each of its environments, if it has a config that loads.
    pub fn in_folder(top: &Path, folder: &str) -> Vec<Self> {
        let path = top.join(folder);
        if !config_file::is_in(&path) {
            return Vec::new();
        }
        let configs = Config::load_all(&path).unwrap_or_default();
        configs.into_iter().map(|config| Self { folder: folder.to_owned(), config }).collect()
    }

    pub fn environment(&self) -> Option<&str> {
        Some(&self.config.environment()?.name)
    }

    /// Whether a manifest can move between this project and the one with `config`. It does not move
    /// between two environments of one project, nor to `prod` from a `dev` that has a counterpart.
    pub fn is_counterpart_of(&self, config: &Config) -> bool {
        match (self.config.environment(), config.environment()) {
            (Some(own), Some(other)) if own.name != other.name => {
                !(self.config.environments.names().any(|name| name == other.name)
                    || config.environments.names().any(|name| name == own.name))
            }
            _ => true,
        }
    }

    /// Whether this project keeps its state in the same branch, or the same artifact store, as the
    /// one with `config`.
    pub fn shares_store_with(&self, config: &Config) -> bool {
        let (own, other) = (&self.config.state, &config.state);
        match (own.store, other.store) {
            (StoreKind::Git, StoreKind::Git) => {
                (&own.branch, &own.remote) == (&other.branch, &other.remote)
            }
            (StoreKind::Artifact, StoreKind::Artifact) => true,
            _ => false,
        }
    }

    /// Whether this project would use the very state of the one with `config`.
    pub fn shares_state_with(&self, config: &Config) -> bool {
        self.config.name == config.name && self.shares_store_with(config)
    }

    /// Whether the project with `config`, in `folder` below `top`, lists this one under `exclude`.
    pub fn is_excluded_by(&self, config: &Config, top: &Path, folder: &str) -> bool {
        Path::new(&self.folder)
            .strip_prefix(folder)
            .is_ok_and(|below| discover::is_excluded(&top.join(folder), config, below))
    }

    /// Whether this project shares its state with the one with `config`, in `folder` below `top`. A
    /// folder that the config excludes is an example or a copy, and does not count.
    pub fn is_twin_of(&self, config: &Config, top: &Path, folder: &str) -> bool {
        self.shares_state_with(config) && !self.is_excluded_by(config, top, folder)
    }

    pub fn names_another_vault_than(&self, config: &Config) -> bool {
        let [own, other] = [&self.config, config]
            .map(|config| Some(config.vault.address.as_ref()?.trim_end_matches('/')));
        own.zip(other).is_some_and(|(own, other)| own != other)
    }

    pub fn twin_problem(&self) -> Problem {
        Problem::at(
            &Place::start_of(config_file::FILE_NAMES[0]),
            format!(
                "the project in {} has the name `{}` too, so the two would share one state and \
                 delete each other's resources",
                self.describe_folder(),
                self.config.name
            ),
            "give the newer project a `name` of its own; to move a project, remove the \
             countersign.yaml in its old folder",
        )
    }

    pub fn describe_folder(&self) -> String {
        if self.folder.is_empty() {
            "the repository's root".into()
        } else {
            format!("the folder `{}`", self.folder)
        }
    }

    /// The manifests that load. `top` is the repository's root.
    pub fn manifests(&self, top: &Path) -> Manifests {
        manifest::load(&top.join(&self.folder), &self.config).0
    }
}
