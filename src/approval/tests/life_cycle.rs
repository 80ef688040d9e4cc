//! Random histories of merges, reviews, commands and failed runs, checked against who really
//! approved what.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::approval::approvals::Approvals;
use crate::approval::command::{ApprovalCommand, Sender, Verb};
use crate::approval::gate::{Decision, Gate};
use crate::approval::holds;
use crate::approval::merges::{self, Merge, Push, ReviewedRequest};
use crate::approval::quorum::Teams;
use crate::approval::record::{RunResults, StepResult, after_run};
use crate::approval::request::{ApprovalRequest, RequestRow, approvable, merged_earlier};
use crate::approval::review::Reviews;
use crate::approval::rules::{JudgedPlan, Rules};
use crate::forge::{PullRequest, Review, Stance};
use crate::model::change::Change;
use crate::model::ids::{CommitId, Fingerprint, NodeName, PlanId};
use crate::model::settings::GateMode;
use crate::state::format::record::ProjectRecord;
use crate::testing::{edit, judged, rules};

const WRITERS: [&str; 4] = ["w1", "w2", "w3", "w4"];
const REQUIRED: usize = 2;

/// A change that is merged and not applied yet, and what people have really said of this version.
struct Pending {
    change: Change,
    author: &'static str,
    approved_by: BTreeSet<&'static str>,
    is_rejected: bool,
}

struct Team {
    random: fastrand::Rng,
    rules: Rules,
    record: ProjectRecord,
    pending: BTreeMap<NodeName, Pending>,
    /// Each id that a run has offered, with the fingerprints that it showed beside it.
    offered: Vec<(PlanId, Vec<Fingerprint>)>,
    events: u32,
    applied: usize,
}

impl Team {
    fn new(seed: u64) -> Self {
        let mut rules = rules(GateMode::Manual);
        rules.settings.in_force.approval.required = REQUIRED as u64;
        Self {
            random: fastrand::Rng::with_seed(seed),
            rules,
            record: ProjectRecord::default(),
            pending: BTreeMap::new(),
            offered: Vec::new(),
            events: 0,
            applied: 0,
        }
    }

    fn plan(&self) -> JudgedPlan {
        judged(
            self.pending.values().map(|pending| pending.change.clone()).collect(),
            &self.rules,
            &self.record,
        )
    }

    fn anyone(&mut self) -> &'static str {
        ["w1", "w2", "w3", "w4", "reader"][self.random.usize(..5)]
    }

    /// Someone edits one of three resources, some people review that, and it is merged.
    fn merge(&mut self) {
        let author = WRITERS[self.random.usize(..4)];
        let change = edit(["a", "b", "c"][self.random.usize(..3)], self.events);
        self.pending.insert(
            change.name.clone(),
            Pending { change, author, approved_by: BTreeSet::new(), is_rejected: false },
        );
        let judged = self.plan();
        let earlier = merged_earlier(&judged.record);
        let row = |change: &Change| {
            let fingerprint = change.fingerprint.clone().unwrap();
            RequestRow {
                name: change.name.clone(),
                kind: change.kind,
                carried_over: earlier.contains(&fingerprint),
                fingerprint,
                parts: change.parts(),
            }
        };
        let request = ApprovalRequest {
            rows: approvable(&judged.plan).into_iter().map(row).collect(),
            set_id: None,
        };

        let mut latest = BTreeMap::new();
        for _ in 0..self.random.usize(..5) {
            let user = self.anyone();
            let is_fresh = self.random.u8(..5) > 0;
            latest.insert(user, is_fresh);
        }
        for pending in self.pending.values_mut().filter(|pending| !pending.is_rejected) {
            pending.approved_by.extend(
                latest
                    .iter()
                    .filter(|(user, is_fresh)| **is_fresh && **user != author)
                    .map(|(user, _)| user),
            );
        }
        let review = |(user, is_fresh): (&str, bool)| Review {
            user: user.into(),
            stance: Stance::Approve,
            time: if is_fresh { Timestamp::MAX } else { Timestamp::MIN },
            official: false,
        };
        let reviews = Reviews {
            countersign: "bot".into(),
            needs_revoking: false,
            request_editor: None,
            author: author.into(),
            asked_at: Timestamp::UNIX_EPOCH,
            latest: latest.into_iter().map(review).collect(),
            writers: WRITERS.map(String::from).into(),
            teams: Teams::default(),
        };

        let number = self.events.into();
        let commit = CommitId::new(self.events.to_string());
        let merged = [Merge {
            commit: commit.clone(),
            pull: Some(PullRequest { head: None, number, author: author.into(), merged_at: None }),
        }];
        let mut approvals = Approvals::none(&self.record);
        merges::attribute(
            &mut approvals,
            &self.record,
            &Push { commit: Some(commit), by: None },
            &merged,
            None,
        );
        merges::grant_reviewed(
            &mut approvals,
            &judged,
            &[(number, Some(ReviewedRequest { request, reviews }))],
        );
        self.run(&judged, &approvals);
    }

    /// Someone approves or rejects an id that was offered at some time.
    fn command(
        &mut self,
        user: &'static str,
        verb: Verb,
        (plan_id, shown): (PlanId, Vec<Fingerprint>),
    ) {
        let judged = self.plan();
        let mut approvals = Approvals::none(&self.record);
        let sender = Sender {
            countersign: "bot",
            user,
            can_write: WRITERS.contains(&user),
            teams: &Teams::default(),
            pull_request: None,
            key: &self.events.to_string(),
            time: Timestamp::UNIX_EPOCH,
        };
        let outcome = ApprovalCommand { verb, plan_id, only: Vec::new() }.carry_out(
            &sender,
            &judged.requirements(),
            &mut approvals,
        );
        assert!(sender.can_write || outcome.is_err());
        for pending in self.pending.values_mut() {
            let fingerprint = pending.change.fingerprint.as_ref().unwrap();
            let is_rejected = approvals
                .held
                .iter()
                .any(|held| held.fingerprint == *fingerprint && held.is_rejected());
            if verb == Verb::Approve && shown.contains(fingerprint) {
                pending.approved_by.insert(user);
            }
            if is_rejected && !pending.is_rejected {
                pending.approved_by.clear();
            }
            pending.is_rejected = is_rejected;
        }
        self.run(&judged, &approvals);
    }

    /// An apply in which one in five of the changes that start fails.
    fn run(&mut self, judged: &JudgedPlan, approvals: &Approvals) {
        let gate = Gate::new(judged, approvals);
        let (mut steps, mut held) = (Vec::new(), Vec::new());
        for change in &judged.plan.changes {
            let mut result = StepResult::Settled;
            if let Decision::Run(_) = gate.decide(change) {
                let Pending { author, approved_by, is_rejected, .. } = &self.pending[&change.name];
                let valid =
                    approved_by.iter().filter(|user| *user != author && WRITERS.contains(user));
                assert!(
                    valid.count() >= REQUIRED && !is_rejected,
                    "{} by {author} ran on {approved_by:?}",
                    change.name
                );
                if self.random.u8(..5) == 0 {
                    result = StepResult::Unfinished(change.fingerprint.clone().unwrap());
                } else {
                    self.pending.remove(&change.name);
                    self.applied += 1;
                }
            } else {
                held.push(change.clone());
            }
            steps.push((change.node(), result));
        }
        let holds = holds::hold_all(&gate, held, &BTreeMap::new());
        let shown = holds.shown.iter().filter_map(|change| change.fingerprint.clone()).collect();
        self.offered.extend(holds.release_id.map(|id| (id, shown)));
        after_run(
            &mut self.record,
            &gate,
            &RunResults { steps: &steps, held: &holds.records, workspaces: &BTreeSet::new() },
        );
        self.events += 1;

        // Each pending change is either held or granted, and nothing else is.
        let recorded: BTreeSet<_> = self
            .record
            .held
            .iter()
            .map(|held| &held.fingerprint)
            .chain(self.record.grants.iter().map(|grant| &grant.fingerprint))
            .collect();
        assert_eq!(
            recorded,
            self.pending
                .values()
                .filter_map(|pending| pending.change.fingerprint.as_ref())
                .collect()
        );
    }
}

#[test]
fn a_change_runs_only_once_enough_others_have_approved_that_very_change() {
    let mut applied = 0;
    for seed in 0..150 {
        let mut team = Team::new(seed);
        for _ in 0..30 {
            let recent = team.offered.len().saturating_sub(3)..team.offered.len();
            if recent.is_empty() || team.random.u8(..3) == 0 {
                team.merge();
            } else {
                let user = team.anyone();
                let offer = team.offered[team.random.usize(recent)].clone();
                let verb = if team.random.u8(..6) == 0 { Verb::Reject } else { Verb::Approve };
                team.command(user, verb, offer);
            }
        }
        applied += team.applied;
    }
    assert!(applied > 300, "the histories must reach applies: {applied}");
}

#[test]
fn a_held_change_can_always_be_released_by_the_id_that_is_offered() {
    for seed in 0..100 {
        let mut team = Team::new(seed);
        team.merge();
        for _ in 0..10 {
            for user in WRITERS {
                let offer = team.offered.last().cloned().unwrap_or_default();
                team.command(user, Verb::Approve, offer);
            }
        }
        assert!(team.pending.is_empty() && team.applied == 1, "seed {seed}");
    }
}
