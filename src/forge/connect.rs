//! Creates the client, or the artifact service, for the forge that this job runs on.

use super::contract::Forge;
use super::gitea::Gitea;
use super::github::GitHub;
use super::github_artifacts::GitHubArtifacts;
use super::gitlab::GitLab;
use super::gitlab_packages::GitLabPackages;
use super::host::{Flavor, Host};
use crate::base::error::{Error, Result};
use crate::state::store::ArtifactService;

impl Host {
    pub fn forge(&self) -> Result<Box<dyn Forge>> {
        Ok(match self.flavor {
            Flavor::GitHub => Box::new(GitHub::new(self)?),
            Flavor::GitLab => Box::new(GitLab::new(self)?),
            Flavor::Gitea => Box::new(Gitea::new(self)?),
        })
    }

    pub fn artifacts(&self) -> Result<Box<dyn ArtifactService>> {
        match self.flavor {
            Flavor::GitHub => Ok(Box::new(GitHubArtifacts::new(self)?)),
            Flavor::GitLab => Ok(Box::new(GitLabPackages::new(self)?)),
            Flavor::Gitea => Err(Error::new(
                "the artifact store does not work on Gitea or Forgejo",
                "set `state.store: git` in countersign.yaml",
            )),
        }
    }
}
