//! Runs the access tests of a plan: those that are declared, and those that were applied and still count.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use crate::approval::Rules;
use crate::base::error::Error;
use crate::engine::project::access_tests::failures;
use crate::engine::project::loaded::Loaded;
use crate::model::claim::{Claim, Statement};
use crate::model::plan::Remark;
use crate::state::format::record::ProjectRecord;
use crate::vault::VaultIndex;
use crate::vault::access::estate::Estate;
use crate::vault::access::proof::Prover;

pub struct Proving<'a> {
    loaded: &'a Loaded,
    index: &'a VaultIndex,
    applied: Option<&'a BTreeSet<Claim>>,
    /// The estate with what was applied and is no longer declared, if there is any. A removal can be held,
    /// can fail, or can leave its object in Vault.
    with_leftovers: Option<Estate>,
    prover: OnceCell<Prover<'a>>,
}

fn as_applied<'c>(
    estate: &Estate,
    claims: impl IntoIterator<Item = &'c Claim>,
) -> BTreeMap<String, Error> {
    failures(estate, claims.into_iter().map(|claim| (claim, None)))
}

impl<'a> Proving<'a> {
    pub fn new(loaded: &'a Loaded, index: &'a VaultIndex, record: &'a ProjectRecord) -> Self {
        let applied = record.settings.as_ref().map(|settings| &settings.rulebook.claims);
        let applied = applied.filter(|claims| !claims.is_empty());
        let with_leftovers = applied.and_then(|_| Estate::with_leftovers(&loaded.manifests, index));
        Self { loaded, index, applied, with_leftovers, prover: OnceCell::new() }
    }

    /// Whether an applied claim may go without approval, because its principals are deleted.
    pub fn is_void(&self, claim: &Claim) -> bool {
        let (estate, principals) = (self.loaded.estate(), claim.principals());
        // What an `only` protects may outlive its principals, so the claim has to hold one last time.
        !principals.is_empty()
            && principals.iter().all(|name| estate.id(name).is_none() && !self.is_orphaned(name))
            && self.prover.get_or_init(|| Prover::new(estate)).objections(claim).is_empty()
    }

    /// Whether the principal `name` loses its manifest, and stays in Vault.
    fn is_orphaned(&self, name: &str) -> bool {
        let left = self.with_leftovers.as_ref();
        left.is_some_and(|left| left.id(name).is_some_and(|id| left.outlives_its_manifest(id)))
    }

    /// Notes in `rules` which tests fail, and returns their failures.
    pub fn run(&self, rules: &mut Rules) -> Vec<Remark> {
        let [in_force, declared] =
            [&rules.settings.in_force, &rules.settings.declared].map(|own| &own.rulebook.claims);
        if in_force.is_empty() {
            return Vec::new();
        }
        let topics = HashSet::<_>::from_iter(declared.iter().map(Claim::topic));
        let has_new_list = |old: &&Claim| {
            matches!(old.says, Statement::Only { .. }) && topics.contains(&old.topic())
        };
        let (widened, dropped): (BTreeSet<&Claim>, BTreeSet<&Claim>) =
            in_force.difference(declared).partition(has_new_list);

        let has_orphan =
            |claim: &&&Claim| claim.principals().iter().any(|name| self.is_orphaned(name));
        let of_orphans =
            Vec::from_iter(dropped.iter().filter(has_orphan).map(|own| own.test.clone()));

        let estate = self.loaded.estate();
        let with_places = self.loaded.claims.iter().map(|(claim, place)| (claim, Some(place)));
        let mut failed =
            failures(estate, with_places.chain(dropped.into_iter().map(|claim| (claim, None))));
        if failed.is_empty() {
            failed = self.broken_by_leftovers(&widened, declared);
        }
        let estates = [estate].into_iter().chain(&self.with_leftovers);
        let relied_on = estates.flat_map(|own| as_applied(own, widened.clone()).into_keys());
        rules.loosened_tests = relied_on.chain(of_orphans).collect();
        rules.failed_tests = failed.keys().cloned().collect();
        failed.iter().map(|(name, error)| Remark::of_error(name, error)).collect()
    }

    /// The applied claims that hold today and would not if the plan's removals did not run. A `widened` one
    /// allows whom it lists in `declared` too.
    fn broken_by_leftovers(
        &self,
        widened: &BTreeSet<&Claim>,
        declared: &BTreeSet<Claim>,
    ) -> BTreeMap<String, Error> {
        let Some((estate, applied)) = self.with_leftovers.as_ref().zip(self.applied) else {
            return BTreeMap::new();
        };
        let with_new_list = |old: &Claim| {
            let newer = widened.contains(old).then_some(declared).into_iter().flatten();
            newer.filter(|new| new.topic() == old.topic()).fold(old.clone(), Claim::also_allowing)
        };
        let prover = Prover::new(estate);
        let kept = applied.iter().filter(|claim| claim.keeps_out()).map(with_new_list);
        let mut broken = Vec::from_iter(kept.filter(|claim| !prover.objections(claim).is_empty()));
        if !broken.is_empty() {
            let today = Estate::applied(self.index);
            let prover = Prover::new(&today);
            broken.retain(|claim| prover.objections(claim).is_empty());
        }
        let mut failed = as_applied(estate, &broken);
        for problem in failed.values_mut().flat_map(|error| &mut error.problems) {
            problem.next_step =
                "what this change removes is still in Vault; apply that removal first, by itself"
                    .into();
        }
        failed
    }
}
