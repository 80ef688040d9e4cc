//! Carries out the Vault plan's steps, and keeps the ledger true at every point where a run can die.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};

use super::remember;
use super::resolve::Resolver;
use crate::base::digest;
use crate::base::error::{Error, Problem, Result};
use crate::base::redact::Redactor;
use crate::input::manifest::{Manifests, Method, Resource};
use crate::model::change::{Action, Change};
use crate::model::report::{Done, Stop};
use crate::secrets::Sources;
use crate::state::{Edits, Session, StateKey};
use crate::vault::compare;
use crate::vault::drift::repair;
use crate::vault::paths::hierarchy::object_of;
use crate::vault::paths::kinds::{self, Kind, Omitted, Read, Write};
use crate::vault::paths::mask::{self, Mask};
use crate::vault::plan::step::{VaultRemoval, VaultWrite};
use crate::vault::server::read::Engines;
use crate::vault::server::request::ResourceRequest;
use crate::vault::server::rights::{self, TokenRights};
use crate::vault::server::{mounts, write};
use crate::vault::stored::index::{Entry, Stage};
use crate::vault::stored::replies::Replies;
use crate::vault::working_state::WorkingState;
use crate::vault_api::{Client, Repeat};

/// Results that can be had again are saved this often.
const BATCH: Duration = Duration::from_secs(5);

pub struct Applier<'a> {
    manifests: &'a Manifests,
    sources: &'a Sources<'a>,
    client: &'a Client,
    mask: Mask<'a>,
    working: RefCell<WorkingState>,
    /// The ledger holds something that is not staged.
    dirty: Cell<bool>,
    /// Entries that were forgotten since the last save.
    forgotten: Cell<usize>,
    saving: tokio::sync::Mutex<()>,
    /// Requests in flight fail when an audit device goes, so those are changed alone.
    traffic: tokio::sync::RwLock<()>,
    last_save: Cell<Instant>,
    engines: Engines,
}

impl<'a> Applier<'a> {
    pub fn new(
        manifests: &'a Manifests,
        sources: &'a Sources<'a>,
        client: &'a Client,
        lineage: &'a str,
        working: WorkingState,
    ) -> Self {
        let (saving, last_save) = (tokio::sync::Mutex::new(()), Cell::new(Instant::now()));
        Self {
            manifests,
            sources,
            client,
            mask: Mask { salt: lineage },
            working: RefCell::new(working),
            dirty: Cell::new(false),
            forgotten: Cell::new(0),
            saving,
            traffic: tokio::sync::RwLock::new(()),
            last_save,
            engines: Engines::default(),
        }
    }

    async fn in_turn<T>(&self, entry: &Entry, work: impl Future<Output = T>) -> T {
        let _turn = match entry.kind().write {
            Write::Audit => (Some(self.traffic.write().await), None),
            _ => (None, Some(self.traffic.read().await)),
        };
        Box::pin(work).await
    }

    fn resolver(&self) -> Resolver<'_> {
        Resolver {
            manifests: self.manifests,
            sources: self.sources,
            client: self.client,
            working: &self.working,
        }
    }

    fn edit<T>(&self, edit: impl FnOnce(&mut WorkingState) -> T) -> T {
        self.dirty.set(true);
        edit(&mut self.working.borrow_mut())
    }

    /// Whether a step that the plan lists no change for still has something to send or to record.
    pub async fn has_work(&self, step: &VaultWrite) -> bool {
        if step.change.is_some()
            || self.follows_repair(step)
            || self.working.borrow().index.resources.get(&step.name) != Some(&step.entry)
        {
            return true;
        }
        let Some(resource) =
            self.manifests.resources.get(&step.name).filter(|_| step.follow_up.is_some())
        else {
            return false;
        };
        // A template that does not resolve fails in the step itself.
        !self.resolver().body(resource).await.is_ok_and(|body| self.is_sent(step, &body))
    }

    fn follows_repair(&self, step: &VaultWrite) -> bool {
        self.working.borrow().replies(&step.name).is_some_and(|replies| replies.follows_repair)
    }

    /// Whether Vault has this very body. An entry that was settled by hand, or that waits for
    /// its `revision` to be raised, counts as having it.
    fn is_sent(&self, step: &VaultWrite, body: &Map<String, Value>) -> bool {
        let working = self.working.borrow();
        let replies = working.replies(&step.name).filter(|replies| !replies.lost);
        replies
            .and_then(|replies| replies.body.as_ref())
            .map_or(!step.sends(), |sent| *sent == digest::of_json(&json!(body)))
    }

    /// Refuses a run that would stop halfway for want of a capability. A token that may not ask about
    /// its own rights is given the benefit of the doubt.
    pub async fn check_rights(
        &self,
        writes: &[&VaultWrite],
        removals: &[&VaultRemoval],
    ) -> Result<()> {
        let mut needs = rights::needs(writes, removals, &self.working.borrow().index);
        let optional: HashSet<&String> = writes
            .iter()
            .filter(|step| step.entry.ignore_failures)
            .map(|step| &step.name)
            .chain(
                removals.iter().filter(|step| step.ignore_failures).map(|step| &step.change.name),
            )
            .collect();
        needs.retain(|need| !optional.contains(&need.name));
        let lacking = async {
            let holder = TokenRights::of(self.client)
                .await
                .ok()
                .filter(|holder| !holder.may_gain_from(writes))?;
            holder.lacking(self.client, &needs).await.ok()
        };
        let problem = |need: &rights::Need| Problem {
            place: self.manifests.place_of(&need.name).cloned(),
            ..Problem::new(
                format!("permission denied: the token lacks {need}, so nothing was applied"),
                "add that to the token's policy",
            )
        };
        let lacking = if needs.is_empty() { None } else { lacking.await };
        Error::check(lacking.iter().flatten().map(problem).collect())
    }

    /// Makes the renames and notes what the steps mean to write. Saved with the lock, before any request.
    pub fn intend(
        &self,
        writes: &[&VaultWrite],
        removals: &[&VaultRemoval],
        renamed_workspaces: &BTreeMap<String, String>,
        key: &StateKey,
    ) -> Result<Edits> {
        let mut working = self.working.borrow_mut();
        working.rename(writes, renamed_workspaces);
        for step in writes.iter().filter(|step| step.sends()) {
            working.intend_write(
                step,
                if repeat_of(&step.entry) == Repeat::Safe {
                    Stage::Repeatable
                } else {
                    Stage::Waiting
                },
            );
        }
        for step in writes.iter().filter(|step| {
            step.follows_repair && !step.sends() && repeat_of(&step.entry) == Repeat::Never
        }) {
            working.replies_mut(&step.name).follows_repair = true;
        }
        removals.iter().for_each(|step| working.intend_removal(step));
        working.files(key)
    }

    /// `permit` is asked about a follow-up, which the plan may not have foreseen.
    pub async fn write(
        &self,
        step: &VaultWrite,
        session: &Session<'_>,
        permit: &dyn Fn(&mut Change) -> bool,
    ) -> Result<Done, Stop> {
        let Some(resource) = self.manifests.resources.get(&step.name) else {
            return Ok(Done::default());
        };
        let mut action = step.change.as_ref().map(|change| change.action);
        let only_recorded = !step.sends();
        let body = if only_recorded && step.follow_up.is_none() {
            None
        } else {
            Some(self.resolver().body(resource).await?)
        };
        let follows_repair = self.follows_repair(step)
            && self.edit(|working| {
                std::mem::take(&mut working.replies_mut(&step.name).follows_repair)
            });
        let Some(body) = body
            .filter(|body| step.forced || !step.cleared.is_empty() || !self.is_sent(step, body))
        else {
            if self.working.borrow().index.resources.get(&step.name) != Some(&step.entry) {
                self.edit(|working| working.record(&step.name, step.entry.clone()));
            }
            return Ok(Done { action, ..Done::default() });
        };
        if only_recorded && follows_repair {
            self.edit(|working| working.replies_mut(&step.name).lost = true);
            return Ok(Done { action, ..Done::default() });
        }
        if let Some(mut follow_up) = step.follow_up.clone().filter(|_| only_recorded) {
            if !permit(&mut follow_up) {
                return Err(Stop::Held(Box::new(follow_up)));
            }
            action = Some(follow_up.action);
        }
        Ok(Done {
            action,
            ..self.in_turn(&step.entry, self.send(step, resource, body, session)).await?
        })
    }

    async fn send(
        &self,
        step: &VaultWrite,
        resource: &Resource,
        body: Map<String, Value>,
        session: &Session<'_>,
    ) -> Result<Done> {
        let mut entry = step.entry.clone();
        if entry.engine.is_none() && entry.method == Method::Post {
            entry.engine = self.engines.discover(self.client, &entry.address).await;
        }
        let earlier = self
            .working
            .borrow()
            .index
            .resources
            .get(&step.name)
            .filter(|found| found.is_confirmed())
            .cloned();
        let mut replies = self.working.borrow().replies(&step.name).cloned().unwrap_or_default();
        let mut request = self.request(&entry, &replies, body, &step.cleared);
        request.is_new = earlier.is_none();
        replies.body = Some(digest::of_json(&json!(request.body)));
        let same_revision = earlier.is_some_and(|earlier| earlier.revision == entry.revision);
        remember::omit_unchanged_credentials(&mut request, &mut replies, same_revision).await;

        // Drift that this request does not undo must not become part of the new read-back.
        let drifted = match (&step.repair, &replies.read_back) {
            (Some(repair), _) => repair.changed.clone(),
            (None, Some(_))
                if same_revision
                    && request.kind.omitted == Omitted::Stays
                    && request.kind.read == Read::Whole =>
            {
                let now = request.read_back().await;
                let found = now.map(|now| {
                    compare::with_applied(
                        &entry,
                        Some(&replies),
                        &now,
                        &self.working.borrow().index,
                        self.mask,
                        &self.client.version(),
                    )
                });
                found
                    .into_iter()
                    .flatten()
                    .filter(|field| {
                        field.declared_in(&entry).is_none()
                            && !step.cleared.contains_key(&field.name())
                    })
                    .collect()
            }
            (None, _) => Vec::new(),
        };
        let once = request.repeat == Repeat::Never;
        if once {
            self.edit(|working| working.intend_write(step, Stage::Started));
            if let Err(error) = self.save(session).await {
                self.edit(|working| working.withdraw_intent(&step.name));
                return Err(error);
            }
        }
        let reply = match self.perform(step, resource, &request, session).await {
            Ok(reply) => reply,
            Err(mut error) => {
                self.edit(|working| {
                    if request.wrote.get() {
                        working.keep_intent(&step.name)
                    } else {
                        working.withdraw_intent(&step.name)
                    }
                });
                if once && request.wrote.get() {
                    error = error.about("outcome unknown");
                    error.problems.iter_mut().for_each(|problem| problem.next_step = format!("look in Vault, then run `countersign state settle {} --retry` or `--done`", step.name));
                }
                return Err(error);
            }
        };
        remember::reply(&request, &mut replies, reply, entry.method).await;
        let mut recorded = Entry { reworded: Vec::new(), ..entry.clone() };
        let reworded = replies
            .read_back
            .iter()
            .flat_map(|live| compare::with_manifest(&recorded, live, self.mask));
        recorded.reworded = reworded.map(|field| field.name()).collect();
        let leftovers = replies
            .read_back
            .as_mut()
            .map(|now| repair::keep_leftovers(&entry, &drifted, now))
            .unwrap_or_default();
        recorded.reworded.retain(|field| !leftovers.contains(field));
        self.edit(|working| {
            *working.replies_mut(&step.name) = replies;
            working.record(&step.name, recorded);
            if step.repair.as_ref().is_some_and(|repair| repair.deleted) {
                working.lose_contents_of(&step.name);
            }
        });
        let names =
            leftovers.iter().map(|field| format!("`{field}`")).collect::<Vec<_>>().join(", ");
        if !leftovers.is_empty() && step.repair.is_some() {
            return Err(Error::new(
                format!("Vault did not take the repair of {names}"),
                "put the value that was found in the manifest, or raise its `revision` to accept the object as it is",
            ));
        } else if !leftovers.is_empty() {
            request.note(&format!(
                "{names} was changed by hand and is not declared, so that drift stays"
            ));
        }
        if once {
            self.save(session).await?
        } else {
            self.save_batch(session).await?
        }
        Ok(Done { notes: request.notes.take(), drift_stays: !leftovers.is_empty(), action: None })
    }

    async fn perform(
        &self,
        step: &VaultWrite,
        resource: &Resource,
        request: &ResourceRequest<'_>,
        session: &Session<'_>,
    ) -> Result<Value> {
        if resource.method == Method::Get {
            return request.get().await;
        }
        if let Some(from) = &step.moved_from {
            mounts::remount(request, from).await?;
            self.edit(|working| {
                working
                    .index
                    .resources
                    .values_mut()
                    .for_each(|entry| entry.follow_mount(from, request.address));
                working
                    .index
                    .resources
                    .entry(step.name.clone())
                    .and_modify(|entry| entry.address = request.address.clone());
            });
            self.save(session).await?;
        }
        write::write(request).await
    }

    pub async fn remove(&self, step: &VaultRemoval, session: &Session<'_>) -> Result<Done, Stop> {
        let key = self.working.borrow().key_now(&step.key).to_owned();
        let Some(mut entry) = self.working.borrow().index.resources.get(&key).cloned() else {
            return Ok(Done::default());
        };
        let mut done = Done { notes: step.change.notes.clone(), ..Done::by(step.change.action) };
        if self.working.borrow().shares_id(&key) {
            done = Done {
                notes: vec!["another resource declares the same object".into()],
                ..Done::by(Action::Forget)
            };
        } else if step.change.action == Action::Delete {
            // They have no intent and may go with this one, as a CA does with its mount.
            if self.forgotten.get() > 0 {
                self.save(session).await?;
            }
            if entry.engine.is_none() {
                entry.engine = self.engines.discover(self.client, &entry.address).await;
            }
            let replies = self.working.borrow().replies(&key).cloned().unwrap_or_default();
            let nothing = Map::new();
            let request = ResourceRequest {
                repeat: Repeat::Safe,
                redactor: Redactor::default(),
                ..self.request(&entry, &replies, entry.data.clone(), &nothing)
            };
            let deleted = if request.kind.removal == kinds::Removal::Delete {
                self.in_turn(&entry, write::delete(&request)).await
            } else {
                Ok(false)
            };
            if deleted.is_err() && request.wrote.get() {
                self.edit(|working| working.keep_intent(&key));
            }
            if !deleted? {
                done.action = Some(Action::Forget);
                request.note("Vault cannot delete it, so it lives on");
            }
            done.notes = request.notes.take();
        }
        self.edit(|working| {
            if done.action == Some(Action::Forget) && entry.kind().read != Read::Whole {
                working.hand_over(&key);
            }
            working.remove(&key);
        });
        self.forgotten
            .set(self.forgotten.get() + usize::from(step.change.action == Action::Forget));
        self.save_batch(session).await?;
        Ok(done)
    }

    fn request<'r>(
        &'r self,
        entry: &'r Entry,
        replies: &Replies,
        body: Map<String, Value>,
        cleared: &'r Map<String, Value>,
    ) -> ResourceRequest<'r> {
        let mut redactor = Redactor::default();
        for (name, sent) in &body {
            mask::collect_secrets(
                entry.data.get(name).unwrap_or(&Value::Null),
                sent,
                &mut redactor,
            );
        }
        ResourceRequest {
            client: self.client,
            address: &entry.address,
            kind: entry.kind(),
            body,
            cleared,
            is_new: false,
            repeat: if replies.id.is_some() { Repeat::Safe } else { repeat_of(entry) },
            id: RefCell::new(replies.id.clone()),
            redactor,
            wrote: Cell::new(false),
            notes: RefCell::default(),
        }
    }

    async fn save_batch(&self, session: &Session<'_>) -> Result<()> {
        if self.last_save.get().elapsed() < BATCH {
            return Ok(());
        }
        self.last_save.set(Instant::now());
        self.save(session).await
    }

    /// Steps that wait here together are served by one write.
    async fn save(&self, session: &Session<'_>) -> Result<()> {
        let _turn = self.saving.lock().await;
        self.stage(session)?;
        self.last_save.set(Instant::now());
        let staged = self.forgotten.get();
        session.save().await.inspect(|()| self.forgotten.set(self.forgotten.get() - staged))
    }

    fn stage(&self, session: &Session<'_>) -> Result<()> {
        if self.dirty.replace(false) {
            let files = self.working.borrow().files(session.key())?;
            files.into_iter().for_each(|((unit, part), bytes)| session.stage(&unit, part, bytes));
        }
        Ok(())
    }

    /// Stages the ledger as the run leaves it.
    pub fn finish(&self, session: &Session<'_>) -> Result<()> {
        if self.working.borrow_mut().withdraw_unsent_intents() {
            self.dirty.set(true);
        }
        self.stage(session)
    }
}

fn repeat_of(entry: &Entry) -> Repeat {
    let kind: Kind = entry.kind();
    let once = match (entry.method, kind.write) {
        // A GET too: one of `creds/` makes something.
        (_, Write::Once) => true,
        (Method::Get, _) => false,
        (_, Write::ById { .. }) => object_of(entry.item(""), kind).is_none(),
        (_, write) => write == Write::Recreate,
    };
    if once { Repeat::Never } else { Repeat::Safe }
}
