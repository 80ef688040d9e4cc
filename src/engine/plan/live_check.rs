//! Adds what the server says to a plan. The changes and their id stay as they are.

use super::builder::{Planned, RunContext};
use super::step::of_vault;
use crate::base::error::Result;
use crate::model::plan::Finding;
use crate::vault::{LiveChecker, VaultIndex, WorkingState};

impl RunContext<'_> {
    pub async fn findings(&self, planned: &Planned) -> Result<Vec<Finding>> {
        let (writes, removals) = of_vault(&planned.steps);
        if removals.is_empty() && !writes.iter().any(|step| step.sends()) {
            return Ok(Vec::new());
        }
        let (client, index) =
            (self.project.vault.client().await?, VaultIndex::read(self.contents)?);
        index.require_cluster(self.project.vault.cluster().await?)?;
        let working = self
            .keys
            .state
            .is_some()
            .then(|| WorkingState::open(self.contents, self.keys))
            .transpose()?;
        let checker = LiveChecker {
            client,
            manifests: &self.loaded.manifests,
            index: &index,
            working: working.as_ref(),
            lineage: self.lineage,
            concurrency: self.bounds().vault,
        };
        checker.findings(&writes, &removals).await
    }
}
