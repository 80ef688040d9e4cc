//! Finds a project's Git remotes, and opens its state store.

use std::path::Path;

use super::folder::Project;
use crate::base::error::{Error, Result};
use crate::base::retry;
use crate::forge::Host;
use crate::git::ancestry::Ancestry;
use crate::git::{Remote, repo};
use crate::input::config::{StateConfig, StoreKind};
use crate::model::ids::CommitId;
use crate::state::store::contract::Store;
use crate::state::store::{ArtifactStore, GitOptions, GitStore, LocalStore};

impl Project {
    /// The remote that has the state branch.
    pub async fn remote(&self) -> Result<&Remote> {
        self.remote
            .get_or_init(|| self.find_remote(&self.config.state.remote))
            .await
            .as_ref()
            .map_err(Error::clone)
    }

    /// The remote that has the project's own branches. In CI, and where `state.remote` is a URL, that is
    /// `origin`, because the state may be in another repository.
    pub(super) async fn code_remote(&self) -> Result<&Remote> {
        if (self.host.is_some() || repo::is_url(&self.config.state.remote))
            && let Ok(origin) = self.origin.get_or_init(|| self.find_remote("origin")).await
        {
            return Ok(origin);
        }
        self.remote().await
    }

    async fn find_remote(&self, name: &str) -> Result<Remote> {
        let credentials = self.host.as_ref().map(Host::git_credentials).transpose()?.flatten();
        let remote = self.require_repo()?.remote(name, credentials.as_ref()).await?;
        // In a fork's job, `origin` is the fork. Any other remote is one that the job has added.
        Ok(match self.host.as_ref().and_then(Host::upstream).filter(|_| name == "origin") {
            Some(url) => remote.at(&url),
            None => remote,
        })
    }

    /// `None` outside a repository, and before its first commit.
    pub async fn ancestry(&self) -> Option<Ancestry<'_>> {
        Some(Ancestry {
            repo: self.repo.as_ref().filter(|repo| repo.head.is_some())?,
            remote: self.code_remote().await.ok(),
        })
    }

    pub async fn store(&self) -> Result<Box<dyn Store>> {
        self.store_of(self.config.state.store).await
    }

    pub async fn store_of(&self, kind: StoreKind) -> Result<Box<dyn Store>> {
        self.store_named(kind, &self.config.name).await
    }

    /// The store of this kind for the project `name`.
    pub async fn store_named(&self, kind: StoreKind, name: &str) -> Result<Box<dyn Store>> {
        self.open_store(&StateConfig { store: kind, ..self.config.state.clone() }, name, &self.home)
            .await
    }

    /// The store that `config` describes, for the project `name` in the folder `home`.
    pub(super) async fn open_store(
        &self,
        config: &StateConfig,
        name: &str,
        home: &Path,
    ) -> Result<Box<dyn Store>> {
        Ok(match config.store {
            StoreKind::Local => Box::new(LocalStore::new(home, name)),
            StoreKind::Git => {
                let repo = self.require_repo()?;
                let remote = if config.remote == self.config.state.remote {
                    self.remote().await?
                } else {
                    &self.find_remote(&config.remote).await?
                };
                let options = GitOptions {
                    branch: config.branch.clone(),
                    committer: config.committer.clone(),
                    patience: retry::patience(&self.env)?,
                    cancel: self.cancel.clone(),
                };
                Box::new(GitStore::new(repo, remote, name, options)?)
            }
            StoreKind::Artifact => {
                let next_step = "outside CI, set GITHUB_REPOSITORY and GITHUB_TOKEN, or \
                                 CI_API_V4_URL, CI_PROJECT_ID and GITLAB_TOKEN";
                let host = self.host.as_ref().ok_or_else(|| {
                    Error::new("the state is in an artifact, and no forge is named", next_step)
                })?;
                Box::new(ArtifactStore::new(
                    host.artifacts()?,
                    name,
                    self.commit().map_or("", CommitId::as_str),
                ))
            }
        })
    }
}
