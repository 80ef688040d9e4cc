//! Builds the request for an entry, and keeps other requests from running while an audit device
//! changes.

use std::cell::{Cell, RefCell};
use std::sync::LazyLock;

use serde_json::{Map, Value};

use crate::base::json::as_text;
use crate::base::redact::Redactor;
use crate::base::retry::Repeat;
use crate::model::address::LIST_QUERY;
use crate::model::settings::Method;
use crate::model::template::has_template;
use crate::vault::paths::hierarchy::object_of;
use crate::vault::paths::kinds::{Kind, Write};
use crate::vault::paths::mask;
use crate::vault::server::read::{self, Engines};
use crate::vault::server::request::ResourceRequest;
use crate::vault::stored::index::Entry;
use crate::vault::stored::replies::Replies;
use crate::vault_api::Client;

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

    /// Asks the server for the entry's mount if no manifest declares it, and for the shape of its path if
    /// the table does not know it.
    pub async fn identify(&self, entry: &mut Entry) {
        if entry.engine.is_none() {
            entry.engine = self.engines.discover(self.client, &entry.address).await;
        }
        // The table has every path of a known engine whose GET makes something.
        let is_in_plugin = entry.engine.as_ref().is_some_and(|engine| !engine.is_known());
        let may_act = entry.method == Method::Post
            || (is_in_plugin && !entry.address.path.ends_with(LIST_QUERY));
        if may_act && entry.shape.is_none() && !entry.kind().is_known && !entry.kind().secret {
            entry.shape = read::shape_of(self.client, &entry.address).await;
        }
    }

    /// Runs `work` under the `traffic` lock.
    pub async fn with_traffic_lock<T>(&self, entry: &Entry, work: impl Future<Output = T>) -> T {
        let _turn = match entry.kind().write {
            Write::Audit => (Some(self.traffic.write().await), None),
            _ => (None, Some(self.traffic.read().await)),
        };
        Box::pin(work).await
    }

    /// Builds the request that deletes the entry's object.
    pub fn for_removal<'r>(&'r self, entry: &'r Entry, replies: &Replies) -> ResourceRequest<'r> {
        static NOTHING: LazyLock<Map<String, Value>> = LazyLock::new(Map::new);
        ResourceRequest {
            repeat: Repeat::Safe,
            redactor: Redactor::default(),
            ..self.build(entry, replies, entry.data.clone(), &NOTHING)
        }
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
        // A version that a template gives is in the body of a write, and in the read-back of a removal.
        let version = body.get("version").filter(|_| entry.kind().write == Write::Versioned);
        let id = version.filter(|own| !has_template(own)).map(as_text).or(entry.id(Some(replies)));
        ResourceRequest {
            client: self.client,
            address: &entry.address,
            kind: entry.kind(),
            body,
            cleared,
            is_new: false,
            repeat: if replies.id.is_some() { Repeat::Safe } else { repeat_of(entry) },
            pins_version: false,
            issuer: replies.find("issuer_id").map(as_text),
            id: RefCell::new(id),
            redactor,
            wrote: Cell::new(false),
            is_warned: Cell::new(false),
            refusal: RefCell::default(),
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
        // Neither the table nor the server says what the request does.
        _ if !kind.is_known && !kind.secret && entry.shape.is_none() => true,
        (_, Write::ById { .. }) => object_of(entry.item(""), kind).is_none(),
        (_, write) => write == Write::Recreate,
    };
    if once { Repeat::Never } else { Repeat::Safe }
}
