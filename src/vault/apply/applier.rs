//! Carries out the steps of a Vault plan. Intents and results are saved in an order that leaves the
//! state correct wherever the run crashes.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};

use super::remember;
use super::resolve::Resolver;
use crate::base::digest;
use crate::base::error::{Error, Problem, Result};
use crate::base::redact::Redactor;
use crate::base::retry::Repeat;
use crate::input::manifest::Manifests;
use crate::model::change::Action;
use crate::model::ids::NodeName;
use crate::model::settings::Method;
use crate::secrets::Sources;
use crate::state::{Edits, Session, StateKey};
use crate::unit::{Done, Prepared, StepRunner, Upstream};
use crate::vault::compare::{self, Changed};
use crate::vault::drift::repair;
use crate::vault::paths::hierarchy::object_of;
use crate::vault::paths::kinds::{self, Kind, Omitted, Read, Write};
use crate::vault::paths::mask::{self, Mask};
use crate::vault::plan::step::{Sending, VaultRemoval, VaultWrite};
use crate::vault::server::read::Engines;
use crate::vault::server::request::ResourceRequest;
use crate::vault::server::rights::{self, TokenRights};
use crate::vault::server::{mounts, write};
use crate::vault::stored::index::{Entry, Stage};
use crate::vault::stored::replies::Replies;
use crate::vault::working_state::WorkingState;
use crate::vault_api::Client;

pub struct Applier<'a> {
    manifests: &'a Manifests,
    sources: &'a Sources<'a>,
    client: &'a Client,
    mask: Mask<'a>,
    saver: VaultSaver,
    requests: Requests<'a>,
}

impl<'a> Applier<'a> {
    pub fn new(
        manifests: &'a Manifests,
        sources: &'a Sources<'a>,
        client: &'a Client,
        lineage: &'a str,
        working: WorkingState,
    ) -> Self {
        Self {
            manifests,
            sources,
            client,
            mask: Mask { salt: lineage },
            saver: VaultSaver::new(working),
            requests: Requests::new(client),
        }
    }

    fn resolver(&self) -> Resolver<'_> {
        Resolver {
            manifests: self.manifests,
            sources: self.sources,
            client: self.client,
            working: &self.saver.working,
        }
    }

    /// Whether the step has anything to send or to record. That can be so even if the plan lists no
    /// change for it.
    pub async fn has_work(&self, step: &VaultWrite) -> bool {
        if step.change.is_some() || self.follows_repair(step) || !self.is_recorded(step) {
            return true;
        }
        if step.follow_up.is_none() {
            return false;
        }
        let Some(resource) = self.manifests.resources.get(&step.name) else { return false };
        // A template that does not resolve counts as work, so that the step runs and reports the
        // error.
        !self.resolver().body(resource).await.is_ok_and(|body| self.is_sent(step, &body))
    }

    fn is_recorded(&self, step: &VaultWrite) -> bool {
        self.saver.working.borrow().index.resources.get(step.name.as_str()) == Some(&step.entry)
    }

    fn follows_repair(&self, step: &VaultWrite) -> bool {
        self.saver
            .working
            .borrow()
            .replies(&step.name)
            .is_some_and(|replies| replies.follows_repair)
    }

    /// Whether `body` is the body that was last sent to Vault. An entry that an operator settled,
    /// or that is lost and waits for a higher `revision`, has no body to compare with. Such an
    /// entry counts as sent unless the plan has a request for it.
    fn is_sent(&self, step: &VaultWrite, body: &Map<String, Value>) -> bool {
        let working = self.saver.working.borrow();
        let replies = working.replies(&step.name).filter(|replies| !replies.lost);
        replies
            .and_then(|replies| replies.body.as_ref())
            .map_or(!step.sends(), |sent| *sent == digest::of_json(&json!(body)))
    }

    /// Fails if the token lacks a capability that the steps need.
    pub async fn check_rights(
        &self,
        writes: &[&VaultWrite],
        removals: &[&VaultRemoval],
    ) -> Result<()> {
        check_rights(self.client, self.manifests, &self.saver.working, writes, removals).await
    }

    /// Renames entries and records an intent for each planned request. Returns the files, which the
    /// caller saves together with the lock, before any request is sent.
    pub fn intend(
        &self,
        writes: &[&VaultWrite],
        removals: &[&VaultRemoval],
        renamed_workspaces: &BTreeMap<NodeName, NodeName>,
        key: &StateKey,
    ) -> Result<Edits> {
        let mut working = self.saver.working.borrow_mut();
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
        for step in removals {
            working.intend_removal(step);
        }
        working.files(key)
    }

    /// Stages the state as the run leaves it.
    pub fn finish(&self, session: &Session<'_>) -> Result<()> {
        self.saver.finish(session)
    }
}

/// What a resource's step has to do, decided once its templates are resolved.
pub enum WriteWork {
    /// Vault already has this body. At most the entry in the state changes.
    Record,
    /// A repair has changed a value that this token, secret id or CA was made from. Nobody asked
    /// for a new one, so the resource is only marked as lost.
    MarkLost,
    Send(Map<String, Value>),
}

impl StepRunner<VaultWrite> for Applier<'_> {
    type Work = WriteWork;

    async fn prepare(&self, step: &VaultWrite, _: Upstream) -> Result<Prepared<WriteWork>> {
        let mut changes = Vec::from_iter(step.change.clone());
        let resource = match self.manifests.resources.get(&step.name) {
            Some(resource) if step.sends() || step.follow_up.is_some() => resource,
            _ => return Ok(Prepared { changes, work: WriteWork::Record }),
        };
        let body = self.resolver().body(resource).await?;
        let work = if step.sending != Sending::Always
            && step.cleared.is_empty()
            && self.is_sent(step, &body)
        {
            WriteWork::Record
        } else if step.sends() {
            WriteWork::Send(body)
        } else if self.follows_repair(step) {
            WriteWork::MarkLost
        } else {
            changes.extend(step.follow_up.clone());
            WriteWork::Send(body)
        };
        Ok(Prepared { changes, work })
    }

    async fn run(&self, step: &VaultWrite, work: WriteWork, session: &Session<'_>) -> Result<Done> {
        if self.follows_repair(step) {
            self.saver.edit(|working| working.replies_mut(&step.name).follows_repair = false);
        }
        match work {
            WriteWork::Record if self.is_recorded(step) => {}
            WriteWork::Record => {
                self.saver.edit(|working| working.record(&step.name, step.entry.clone()));
            }
            WriteWork::MarkLost => {
                self.saver.edit(|working| working.replies_mut(&step.name).lost = true);
            }
            WriteWork::Send(body) => {
                let sent = if step.sends() { &step.change } else { &step.follow_up };
                let sender =
                    Sender { requests: &self.requests, saver: &self.saver, mask: self.mask };
                let sending = sender.send(step, body, session);
                let done = self.requests.with_traffic_lock(&step.entry, sending).await?;
                return Ok(Done { action: sent.as_ref().map(|change| change.action), ..done });
            }
        }
        Ok(Done { action: step.change.as_ref().map(|change| change.action), ..Done::default() })
    }
}

impl StepRunner<VaultRemoval> for Applier<'_> {
    type Work = ();

    async fn prepare(&self, step: &VaultRemoval, _: Upstream) -> Result<Prepared<()>> {
        // The deletion that ends a replacement has passed the gate as part of that replacement.
        let changes = if step.is_listed { vec![step.change.clone()] } else { Vec::new() };
        Ok(Prepared { changes, work: () })
    }

    async fn run(&self, step: &VaultRemoval, (): (), session: &Session<'_>) -> Result<Done> {
        remove(&self.requests, &self.saver, step, session).await
    }
}

/// How often the results of repeatable requests are saved. Other results are saved at once.
const SAVE_INTERVAL: Duration = Duration::from_secs(5);

pub struct VaultSaver {
    pub working: RefCell<WorkingState>,
    /// Whether `working` has edits that are not staged in the session yet.
    dirty: Cell<bool>,
    /// How many entries were forgotten since the last save.
    pub forgotten: Cell<usize>,
    /// Lets only one save run at a time.
    saving: tokio::sync::Mutex<()>,
    last_save: Cell<Instant>,
}

impl VaultSaver {
    pub fn new(working: WorkingState) -> Self {
        Self {
            working: RefCell::new(working),
            dirty: Cell::new(false),
            forgotten: Cell::new(0),
            saving: tokio::sync::Mutex::new(()),
            last_save: Cell::new(Instant::now()),
        }
    }

    /// Edits the state, and marks it as needing to be saved.
    pub fn edit<T>(&self, edit: impl FnOnce(&mut WorkingState) -> T) -> T {
        self.dirty.set(true);
        edit(&mut self.working.borrow_mut())
    }

    /// Saves the state if `SAVE_INTERVAL` has passed since the last save.
    pub async fn save_if_due(&self, session: &Session<'_>) -> Result<()> {
        if self.last_save.get().elapsed() < SAVE_INTERVAL {
            return Ok(());
        }
        self.last_save.set(Instant::now());
        self.save(session).await
    }

    /// Saves the state now. Steps that wait for the lock together share one write.
    pub async fn save(&self, session: &Session<'_>) -> Result<()> {
        let _turn = self.saving.lock().await;
        self.stage(session)?;
        self.last_save.set(Instant::now());
        let staged = self.forgotten.get();
        session.save().await.inspect(|()| self.forgotten.set(self.forgotten.get() - staged))
    }

    fn stage(&self, session: &Session<'_>) -> Result<()> {
        if self.dirty.replace(false) {
            let files = self.working.borrow().files(session.key())?;
            for ((unit, part), bytes) in files {
                session.stage(&unit, part, bytes);
            }
        }
        Ok(())
    }

    /// Withdraws the intents whose requests were never sent, and stages the final state.
    pub fn finish(&self, session: &Session<'_>) -> Result<()> {
        if self.working.borrow_mut().withdraw_unsent_intents() {
            self.dirty.set(true);
        }
        self.stage(session)
    }
}

/// What the requests of all steps share.
pub struct Requests<'a> {
    pub client: &'a Client,
    pub engines: Engines,
    /// Requests in flight fail when an audit device is disabled. A step for an audit device
    /// therefore takes this lock exclusively, and all other steps share it.
    traffic: tokio::sync::RwLock<()>,
}

impl<'a> Requests<'a> {
    pub fn new(client: &'a Client) -> Self {
        Self { client, engines: Engines::default(), traffic: tokio::sync::RwLock::new(()) }
    }

    /// Runs `work` under the `traffic` lock.
    pub async fn with_traffic_lock<T>(&self, entry: &Entry, work: impl Future<Output = T>) -> T {
        let _turn = match entry.kind().write {
            Write::Audit => (Some(self.traffic.write().await), None),
            _ => (None, Some(self.traffic.read().await)),
        };
        Box::pin(work).await
    }

    /// Builds the request for `entry`, with a redactor that knows the secrets in `body`.
    pub fn build<'r>(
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
}

/// Whether the entry's request is safe to send twice.
pub fn repeat_of(entry: &Entry) -> Repeat {
    let kind: Kind = entry.kind();
    let once = match (entry.method, kind.write) {
        // This includes a GET, because a GET of `creds/` generates credentials.
        (_, Write::Once) => true,
        (Method::Get, _) => false,
        (_, Write::ById { .. }) => object_of(entry.item(""), kind).is_none(),
        (_, write) => write == Write::Recreate,
    };
    if once { Repeat::Never } else { Repeat::Safe }
}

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
        body: Map<String, Value>,
        session: &Session<'_>,
    ) -> Result<Done> {
        let mut entry = step.entry.clone();
        if entry.engine.is_none() && entry.method == Method::Post {
            entry.engine =
                self.requests.engines.discover(self.requests.client, &entry.address).await;
        }
        let applied_revision = self
            .saver
            .working
            .borrow()
            .index
            .resources
            .get(step.name.as_str())
            .filter(|found| found.is_confirmed())
            .map(|found| found.revision);
        let mut replies =
            self.saver.working.borrow().replies(&step.name).cloned().unwrap_or_default();
        let mut request = self.requests.build(&entry, &replies, body, &step.cleared);
        request.is_new = applied_revision.is_none();
        replies.body = Some(digest::of_json(&json!(request.body)));
        // After `revision` is raised, the whole body is sent, credentials included, and the object
        // is accepted as it is afterwards. Both checks below are for an unchanged revision only.
        let mut drifted = Vec::new();
        if applied_revision == Some(entry.revision) {
            remember::omit_unchanged_credentials(&mut request, &mut replies).await;
            if step.repair.is_none() {
                drifted = self.undeclared_drift(step, &entry, &request, &replies).await;
            }
        } else {
            replies.credentials = remember::credential_digests(request.kind, &request.body);
        }
        if let Some(repair) = &step.repair {
            drifted.clone_from(&repair.changed);
        }

        let reply = self.send_with_intent(step, &request, session).await?;
        remember::reply(&request, &mut replies, reply, entry.method).await;
        let leftovers = self.record_write(step, &entry, replies, &drifted);
        let names =
            leftovers.iter().map(|field| format!("`{field}`")).collect::<Vec<_>>().join(", ");
        match (leftovers.is_empty(), &step.repair) {
            (true, _) => {}
            (false, Some(_)) => {
                return Err(Error::new(
                    format!("Vault did not take the repair of {names}"),
                    "put the value that was found in the manifest, or raise its `revision` to accept the object as it is",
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
        Ok(Done { notes: request.notes.take(), drift_stays: !leftovers.is_empty(), action: None })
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
        let Some(now) = request.read_back().await else { return Vec::new() };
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
        session: &Session<'_>,
    ) -> Result<Value> {
        let (name, is_once) = (&step.name, request.repeat == Repeat::Never);
        if is_once {
            self.saver.edit(|working| working.intend_write(step, Stage::Started));
            self.saver
                .save(session)
                .await
                .inspect_err(|_| self.saver.edit(|working| working.withdraw_intent(name)))?;
        }
        self.send_requests(step, request, session).await.map_err(|error| {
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
        session: &Session<'_>,
    ) -> Result<Value> {
        if step.entry.method == Method::Get {
            return request.get().await;
        }
        if let Some(from) = &step.moved_from {
            mounts::remount(request, from).await?;
            self.saver.edit(|working| {
                working
                    .index
                    .resources
                    .values_mut()
                    .for_each(|entry| entry.follow_mount(from, request.address));
                working
                    .index
                    .resources
                    .entry(step.name.to_string())
                    .and_modify(|entry| entry.address = request.address.clone());
            });
            self.saver.save(session).await?;
        }
        write::write(request).await
    }
}

/// Deletes the step's object, unless it is only to be forgotten, and drops its entry.
pub async fn remove(
    requests: &Requests<'_>,
    saver: &VaultSaver,
    step: &VaultRemoval,
    session: &Session<'_>,
) -> Result<Done> {
    let key = saver.working.borrow().key_now(&step.key).to_owned();
    let Some(mut entry) = saver.working.borrow().index.resources.get(&key).cloned() else {
        return Ok(Done::default());
    };
    let mut done = Done { notes: step.change.notes.clone(), ..Done::by(step.change.action) };
    if saver.working.borrow().shares_id(&key) {
        done = Done {
            notes: vec!["another resource declares the same object".into()],
            ..Done::by(Action::Forget)
        };
    } else if step.change.action == Action::Delete {
        // Save forgotten entries first. This DELETE may destroy their objects, as deleting a
        // mount destroys its CA, and after a crash the state would still list them.
        if saver.forgotten.get() > 0 {
            saver.save(session).await?;
        }
        if entry.engine.is_none() {
            entry.engine = requests.engines.discover(requests.client, &entry.address).await;
        }
        let replies = saver.working.borrow().replies(&key).cloned().unwrap_or_default();
        let nothing = Map::new();
        let request = ResourceRequest {
            repeat: Repeat::Safe,
            redactor: Redactor::default(),
            ..requests.build(&entry, &replies, entry.data.clone(), &nothing)
        };
        let deleted = if request.kind.removal == kinds::Removal::Delete {
            requests.with_traffic_lock(&entry, write::delete(&request)).await
        } else {
            Ok(false)
        };
        if deleted.is_err() && request.wrote.get() {
            saver.edit(|working| working.keep_intent(&key));
        }
        if !deleted? {
            done.action = Some(Action::Forget);
            request.note("Vault cannot delete it, so it lives on");
        }
        done.notes = request.notes.take();
    }
    saver.edit(|working| {
        if done.action == Some(Action::Forget) && entry.kind().read != Read::Whole {
            working.copy_to_parent_read_back(&key);
        }
        working.remove(&key);
    });
    saver.forgotten.set(saver.forgotten.get() + usize::from(step.change.action == Action::Forget));
    saver.save_if_due(session).await?;
    Ok(done)
}

/// Fails if the token lacks a capability that the steps need, so that the run does not stop
/// halfway. The check is skipped if the token may not look up its own capabilities, or if the
/// run may give it new ones.
pub async fn check_rights(
    client: &Client,
    manifests: &Manifests,
    working: &RefCell<WorkingState>,
    writes: &[&VaultWrite],
    removals: &[&VaultRemoval],
) -> Result<()> {
    let mut needs = rights::needs(writes, removals, &working.borrow().index);
    let optional: HashSet<&NodeName> = writes
        .iter()
        .filter(|step| step.entry.ignore_failures)
        .map(|step| &step.name)
        .chain(removals.iter().filter(|step| step.ignore_failures).map(|step| &step.change.name))
        .collect();
    needs.retain(|need| !optional.contains(&need.name));
    let lacking = async {
        let token =
            TokenRights::of(client).await.ok().filter(|token| !token.may_gain_from(writes))?;
        token.lacking(client, &needs).await.ok()
    };
    let problem = |need: &rights::Need| Problem {
        place: manifests.place_of(&need.name).cloned(),
        ..Problem::new(
            format!("permission denied: the token lacks {need}, so nothing was applied"),
            "add that to the token's policy",
        )
    };
    let lacking = if needs.is_empty() { None } else { lacking.await };
    Error::check(lacking.iter().flatten().map(problem).collect())
}
