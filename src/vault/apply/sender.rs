//! Writes one resource to Vault and records the result. Intents and results are saved in an order
//! that leaves the state correct wherever the run crashes.

use jiff::Timestamp;
use serde_json::json;

use super::confirm::Earlier;
use super::deliver::{Delivered, deliver};
use super::requests::Requests;
use super::resolve::Resolved;
use super::saver::VaultSaver;
use super::{credentials, remember, rotate};
use crate::base::digest;
use crate::base::error::{Error, Result};
use crate::base::retry::Repeat;
use crate::state::Session;
use crate::unit::Done;
use crate::vault::compare::{self, Changed};
use crate::vault::drift::repair;
use crate::vault::issued::reply;
use crate::vault::paths::kinds::{Omitted, Read};
use crate::vault::paths::mask::Mask;
use crate::vault::plan::step::VaultWrite;
use crate::vault::server::mounts;
use crate::vault::server::request::ResourceRequest;
use crate::vault::stored::index::{Entry, Stage};
use crate::vault::stored::replies::Replies;

pub struct Sender<'a> {
    pub requests: &'a Requests<'a>,
    pub saver: &'a VaultSaver,
    pub mask: Mask<'a>,
}

impl Sender<'_> {
    /// Sends `body`, and records the result together with a read-back of the object.
    pub async fn send(
        &self,
        step: &VaultWrite,
        Resolved { body, in_text }: Resolved,
        session: &Session<'_>,
    ) -> Result<Done> {
        let mut entry = step.entry.clone();
        self.requests.identify(&mut entry).await;
        let old = self.saver.working.borrow().index.resources.get(step.name.as_str()).cloned();
        let old = old.filter(Entry::is_confirmed);
        let mut replies =
            self.saver.working.borrow().replies(&step.name).cloned().unwrap_or_default();
        let mut request = self.requests.build(&entry, &replies, body, &step.cleared);
        for value in &in_text {
            request.redactor.add(value);
        }
        request.follow(old.as_ref(), &entry, self.mask);
        let sent = (
            digest::of_json(&json!(request.body)),
            credentials::digests(request.kind, &request.body),
        );
        // After `revision` is raised, the whole body is sent, credentials included, and the object
        // is accepted as it is afterwards. Both checks below are for an unchanged revision only.
        let mut drifted = Vec::new();
        if let Some(old) = old.as_ref().filter(|old| old.revision == entry.revision) {
            let last_sent =
                credentials::last_sent([old, &entry], &replies, &request.body, self.mask);
            credentials::omit_unchanged(&mut request, &last_sent).await?;
            if step.repair.is_none() {
                drifted = self.undeclared_drift(step, &entry, &request, &replies).await;
            }
        }
        if let Some(repair) = &step.repair {
            drifted.clone_from(&repair.changed);
        }

        let earlier = Earlier::of(old.as_ref(), &entry, &replies, self.mask);
        let delivered = if step.is_rotation() {
            let delivered =
                rotate::issue(self.saver, (&step.name, &entry), &mut request, session).await?;
            replies.issuance = self.saver.working.borrow_mut().issuance_mut(&step.name).clone();
            replies.issuance.unanswered = None;
            delivered
        } else {
            self.send_with_intent(step, &request, &earlier, session).await?
        };
        reply::note_issue(&entry, &mut replies, &delivered.reply, Timestamp::now());
        (replies.body, replies.credentials) = (Some(sent.0), sent.1);
        remember::reply(&request, &mut replies, delivered, entry.method);
        let leftovers = self.record_write(step, &entry, replies, &drifted);
        let names =
            leftovers.iter().map(|field| format!("`{field}`")).collect::<Vec<_>>().join(", ");
        match (leftovers.is_empty(), &step.repair) {
            (true, _) => {}
            (false, Some(_)) => {
                return Err(Error::new(
                    format!("Vault did not take the repair of {names}"),
                    "put the value that was found in the manifest, or raise its `revision` to \
                     accept the object as it is",
                ));
            }
            (false, None) => request.note(&format!(
                "{names} was changed by hand and is not declared, so that drift stays"
            )),
        }
        match request.repeat {
            Repeat::Never => self.saver.save(session).await?,
            Repeat::Safe => self.saver.save_if_due(session).await?,
        }
        Ok(Done {
            notes: request.notes.take(),
            drift_stays: !leftovers.is_empty(),
            action: None,
            ..Done::default()
        })
    }

    /// Returns the drift in fields that this request does not set. That drift must be kept out of
    /// the new read-back, or no refresh would ever report it.
    async fn undeclared_drift(
        &self,
        step: &VaultWrite,
        entry: &Entry,
        request: &ResourceRequest<'_>,
        replies: &Replies,
    ) -> Vec<Changed> {
        let keeps_other_fields =
            request.kind.omitted == Omitted::Stays && request.kind.read == Read::Whole;
        if replies.read_back.is_none() || !keeps_other_fields {
            return Vec::new();
        }
        let Some(now) = request.read_own().await.found() else { return Vec::new() };
        let index = &self.saver.working.borrow().index;
        let mut changed = compare::with_applied(
            entry,
            Some(replies),
            &now,
            index,
            self.mask,
            &self.requests.client.version(),
        );
        changed.retain(|field| {
            field.declared_in(entry).is_none() && !step.cleared.contains_key(&field.name())
        });
        changed
    }

    /// Sends the request, and keeps or withdraws its intent if it fails. A request that is not safe
    /// to repeat is saved as started first. After a crash, the next run then reports "outcome
    /// unknown" instead of creating, say, a second token.
    async fn send_with_intent(
        &self,
        step: &VaultWrite,
        request: &ResourceRequest<'_>,
        earlier: &Earlier,
        session: &Session<'_>,
    ) -> Result<Delivered> {
        let name = &step.name;
        let is_once = request.repeat == Repeat::Never;
        if is_once {
            self.saver.edit(|working| working.intend_write(step, Stage::Started));
            self.saver
                .save(session)
                .await
                .inspect_err(|_| self.saver.edit(|working| working.withdraw_intent(name)))?;
        }
        self.send_requests(step, request, earlier, session).await.map_err(|error| {
            if !request.wrote.get() {
                self.saver.edit(|working| working.withdraw_intent(name));
                return error;
            }
            self.saver.edit(|working| working.keep_intent(name));
            if !is_once {
                return error;
            }
            error.about("outcome unknown").with_next_step(&format!(
                "look in Vault, then run `countersign state settle {name} --retry` or `--done`"
            ))
        })
    }

    /// Records a successful write. Returns the names of the `drifted` fields that still differ from
    /// what was applied.
    fn record_write(
        &self,
        step: &VaultWrite,
        entry: &Entry,
        mut replies: Replies,
        drifted: &[Changed],
    ) -> Vec<String> {
        let mut recorded = Entry { reworded: Vec::new(), ..entry.clone() };
        let mut leftovers = Vec::new();
        if let Some(live) = &mut replies.read_back {
            let reworded = compare::with_manifest(&recorded, live, self.mask);
            leftovers = repair::keep_leftovers(entry, drifted, live);
            recorded.reworded = reworded
                .iter()
                .map(Changed::name)
                .filter(|field| !leftovers.contains(field))
                .collect();
        }
        self.saver.edit(|working| {
            *working.replies_mut(&step.name) = replies;
            if let Some(rotation) = entry.rotate {
                working.inherit_credentials(&step.name, rotation);
            }
            working.copy_to_parent_read_back(&step.name, Some(&entry.data));
            working.record(&step.name, recorded);
            if step.repair.as_ref().is_some_and(|repair| repair.deleted) {
                working.mark_contents_lost(&step.name);
            }
        });
        leftovers
    }

    /// Sends the step's requests. If a mount moves, the new addresses are saved before it is tuned.
    async fn send_requests(
        &self,
        step: &VaultWrite,
        request: &ResourceRequest<'_>,
        earlier: &Earlier,
        session: &Session<'_>,
    ) -> Result<Delivered> {
        if let Some(from) = &step.moved_from {
            mounts::remount(request, from).await?;
            self.saver.edit(|working| {
                working.follow_mount(from, request.address);
                working
                    .index
                    .resources
                    .entry(step.name.to_string())
                    .and_modify(|entry| entry.address = request.address.clone());
            });
            self.saver.save(session).await?;
        }
        deliver(request, step.entry.method, earlier).await
    }
}
