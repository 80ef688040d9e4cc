//! Turns how the steps ended into the report, and ends the session with it.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::execute::{Ending, Execution, Extent};
use crate::base::error::Result;
use crate::engine::plan::step::Step;
use crate::model::change::{Action, Change, ChangeKind};
use crate::model::plan;
use crate::model::report::{Outcome, Report, ResultLine, Verdict};
use crate::state::format::record::{Grant, Held, HoldReason};
use crate::state::{Audit, Contents, Session};

impl Execution<'_> {
    pub fn ended(&self) -> impl Iterator<Item = (&Step, &Ending)> {
        self.planned
            .steps
            .iter()
            .zip(&self.endings)
            .filter_map(|(step, ending)| Some((step, ending.get()?)))
    }

    pub async fn conclude(&self, session: Session<'_>, audit: Audit) -> Result<Report> {
        let is_targeted = self.extent != Extent::Whole;
        let (plan, evidence) = (&self.planned.preview.plan, &self.gate.evidence);
        let loosening = self.gate.rules.loosening.as_ref();
        let settings_held = loosening.filter(|change| self.gate.grant_for(change).is_none());
        let gate_held = self.ended().filter_map(|(_, ending)| {
            if let Ending::Held(change) = ending { Some(&**change) } else { None }
        });
        let held_changes: Vec<Change> = gate_held.chain(settings_held).cloned().collect();
        let open: Vec<Change> = held_changes
            .iter()
            .filter(|change| self.gate.rejected_as(change).is_none())
            .cloned()
            .collect();
        let release_id = match held_changes.iter().find_map(|change| self.gate.rejected_as(change))
        {
            None => plan.release_id(&held_changes),
            Some(rejected) if open.is_empty() => rejected.clone(),
            Some(_) => plan::id_of(&open),
        };
        let unit_ids: BTreeMap<&str, String> = held_changes
            .iter()
            .filter_map(Change::unit)
            .collect::<BTreeSet<_>>()
            .into_iter()
            .map(|unit| (unit, plan::id_of(self.final_changes(unit))))
            .collect();
        let hold = |change: &Change| {
            let ids = [
                plan.shows(change).then_some(&plan.id),
                change.unit().and_then(|unit| unit_ids.get(unit)),
                Some(&release_id),
            ];
            self.gate.hold(change, &ids.into_iter().flatten().cloned().collect::<Vec<_>>())
        };
        let mut held: Vec<Held> = held_changes.iter().map(hold).collect();
        // The drift issue shows these, so its id must release no others.
        let is_unposted =
            |held: &Held| held.pull_request.is_none() && held.reason != HoldReason::Rejected;
        let unposted: Vec<Change> = held
            .iter()
            .zip(&held_changes)
            .filter(|(held, _)| is_unposted(held))
            .map(|(_, change)| change.clone())
            .collect();
        let unposted_id = plan::id_of(&unposted);
        for held in held
            .iter_mut()
            .filter(|held| is_unposted(held) && !held.plan_ids.contains(&unposted_id))
        {
            held.plan_ids.insert(held.plan_ids.len().saturating_sub(1), unposted_id.clone());
        }

        let mut report = Report {
            project: plan.project.clone(),
            plan_id: plan.id.clone(),
            results: self.lines(&held),
            ..Report::default()
        };
        report.results.extend(loosening.map(|change| {
            let outcome = if settings_held.is_some() { Outcome::Held } else { Outcome::Applied };
            ResultLine {
                name: change.name.clone(),
                kind: ChangeKind::Settings,
                action: change.action,
                outcome,
                detail: hold_detail(&held, change),
            }
        }));
        let used_grants = self.used_grants.borrow().clone();
        let used: Vec<&Grant> = used_grants
            .iter()
            .chain(loosening.and_then(|change| change.fingerprint.as_ref()))
            .filter_map(|fingerprint| self.gate.grant_with(fingerprint))
            .collect();
        report.approvers = used
            .iter()
            .flat_map(|grant| grant.approvers.clone())
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect();
        let pull_requests: BTreeSet<u64> = used
            .iter()
            .filter_map(|grant| grant.pull_request)
            .chain(evidence.pull_requests.iter().copied())
            .collect();
        let was_posted = |held: &Held| {
            self.planned.preview.record.held.iter().any(|old| {
                old.fingerprint == held.fingerprint && old.pull_request == held.pull_request
            })
        };
        let is_over = |old: &&Held| {
            !is_targeted
                && plan.failures.is_empty()
                && held.iter().all(|held| held.name != old.name)
                && !plan.changes.iter().any(|change| change.provisional && change.name == old.name)
        };
        let ended = self
            .planned
            .preview
            .record
            .held
            .iter()
            .filter(is_over)
            .filter(|_| report.verdict() != Verdict::Locked);
        report.concerns = held
            .iter()
            .filter(|held| !was_posted(held))
            .chain(ended)
            .filter_map(|held| held.pull_request)
            .collect();
        let had_drift = self.run.contents.units().into_iter().any(|unit| {
            self.run
                .contents
                .status(unit)
                .is_ok_and(|status| status.check.is_some_and(|check| check.needs_attention()))
        });
        report.touches_drift_issue = had_drift
            || held
                .iter()
                .chain(&self.planned.preview.record.held)
                .any(|held| held.pull_request.is_none());
        report.unposted = unposted;
        report.release_id = (!held.is_empty()).then_some(release_id);
        report.held = if open.is_empty() { held_changes } else { open };
        report.notices.clone_from(&evidence.commands);

        let audit = Audit {
            pull_requests: pull_requests.into_iter().collect(),
            approvers: report.approvers.clone(),
            reason: audit
                .reason
                .clone()
                .or_else(|| Some(evidence.commands.join("; ")).filter(|said| !said.is_empty())),
            result: Some(report.verdict().word().to_owned()),
            r#override: evidence.is_override && !report.approvers.is_empty(),
            ..audit.named("apply")
        };
        let locked = session.units.clone();
        let record = |contents: &mut Contents| {
            self.record_statuses(contents, &held, &locked)?;
            if !is_targeted {
                self.drop_leftover_statuses(contents)?;
            }
            let stored: HashSet<String> = contents.units().into_iter().map(str::to_owned).collect();
            contents.edit_project(|record| {
                self.record_project(record, &held, &stored, settings_held.is_some())
            })
        };
        session.end(&audit, record).await?;
        Ok(report)
    }

    /// The unit's changes as they were planned last.
    pub fn final_changes<'s>(&'s self, unit: &'s str) -> impl Iterator<Item = &'s Change> {
        let steps = self.ended().filter(move |(step, _)| step.unit() == unit && step.is_listed());
        steps.filter_map(|(step, ending)| {
            if let Ending::Held(change) = ending { Some(&**change) } else { step.change() }
        })
    }

    fn lines(&self, held: &[Held]) -> Vec<ResultLine> {
        let mut locks_shown = HashSet::new();
        let line = |(step, ending): (&Step, &Ending)| {
            let planned = step.change().map(|change| change.action);
            let (action, detail) = match ending {
                // A replacement is one line, unless its deletion has news.
                Ending::Done(done) if !step.is_listed() && done.action == planned => return None,
                Ending::Done(done) => {
                    (done.action?, Some(done.notes.join("; ")).filter(|notes| !notes.is_empty()))
                }
                Ending::Failed { error, .. } => {
                    (planned.unwrap_or_default(), Some(error.to_string()))
                }
                Ending::Held(change) => (change.action, hold_detail(held, change)),
                Ending::Locked(lock) => {
                    let is_first = locks_shown.insert(step.unit().to_owned());
                    (
                        planned.or(is_first.then_some(Action::Update))?,
                        Some(format!("StateLocked: `{}` is {lock}", step.unit())),
                    )
                }
                Ending::Stopped { cause: Some(cause), .. }
                    if !step.is_listed() && cause == step.name() =>
                {
                    return None;
                }
                Ending::Stopped { cause: Some(cause), outcome } => (
                    planned?,
                    Some(format!(
                        "{} `{cause}`",
                        if *outcome == Outcome::Skipped {
                            "not tried after the failure of"
                        } else {
                            "waits for"
                        }
                    )),
                ),
                Ending::Stopped { cause: None, .. } => (planned?, None),
            };
            let kind = if step.is_workspace() { ChangeKind::Workspace } else { ChangeKind::Vault };
            Some(ResultLine {
                name: step.name().to_owned(),
                kind,
                action,
                outcome: ending.outcome(),
                detail,
            })
        };
        self.ended().filter_map(line).collect()
    }
}

fn hold_detail(held: &[Held], change: &Change) -> Option<String> {
    let held = held.iter().find(|held| Some(&held.fingerprint) == change.fingerprint.as_ref())?;
    Some(match held.reason {
        HoldReason::ApprovalRequired => held.message.clone(),
        reason => format!("{reason:?}: {}", held.message),
    })
}
