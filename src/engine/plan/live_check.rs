//! Adds what the server says to a plan. The changes and their id stay as they are.

use super::builder::{Planned, Run};
use super::step::of_vault;
use crate::base::error::Result;
use crate::model::plan::Finding;
use crate::vault::{Examiner, Index, Ledger};

impl Run<'_> {
    pub async fn findings(&self, planned: &Planned) -> Result<Vec<Finding>> {
        let (writes, removals) = of_vault(&planned.steps);
        if removals.is_empty() && !writes.iter().any(|step| step.sends()) {
            return Ok(Vec::new());
        }
        let (client, index) = (self.project.vault.client().await?, Index::read(self.contents)?);
        index.require_cluster(self.project.vault.cluster().await?)?;
        let ledger = self
            .keys
            .state
            .is_some()
            .then(|| Ledger::open(self.contents, self.keys))
            .transpose()?;
        let examiner = Examiner {
            client,
            manifests: &self.loaded.manifests,
            index: &index,
            ledger: ledger.as_ref(),
            lineage: self.lineage,
            concurrency: self.bounds().vault,
        };
        examiner.findings(&writes, &removals).await
    }
}
