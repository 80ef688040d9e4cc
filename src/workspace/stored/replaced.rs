//! Tracks which items of a Workspace's `replace` have been carried out, so that each revision replaces its
//! resource once, even across a failed apply or a revert.

use super::parts::SealedWorkspace;
use super::spec::AppliedSpec;

impl SealedWorkspace {
    /// The addresses that the next plan has to replace. A Workspace without resources has nothing to replace.
    pub fn to_replace<'s>(&self, spec: &'s AppliedSpec) -> Vec<&'s str> {
        let is_new =
            |(address, revision): &(&String, &u64)| self.replaced.get(*address) < Some(revision);
        let mut addresses =
            Vec::from_iter(spec.replace.iter().filter(is_new).map(|(own, _)| own.as_str()));
        if !addresses.is_empty() && self.resources().is_empty() {
            addresses.clear();
        }
        addresses
    }

    /// Records that the running apply has destroyed or created the resources that `is_done` picks.
    pub fn note_replaced(&mut self, is_done: impl Fn(&str) -> bool) {
        let wanted = self.inputs.iter().flat_map(|inputs| &inputs.spec.replace);
        for (address, revision) in wanted.filter(|(address, _)| is_done(address)) {
            let done = self.replaced.entry(address.clone()).or_default();
            *done = (*done).max(*revision);
        }
    }
}
