//! Builds the request for an entry, and keeps other requests from running while an audit device
//! changes.

use std::cell::{Cell, RefCell};

use serde_json::{Map, Value};

use crate::base::redact::Redactor;
use crate::base::retry::Repeat;
use crate::model::settings::Method;
use crate::vault::paths::hierarchy::object_of;
use crate::vault::paths::kinds::{Kind, Write};
use crate::vault::paths::mask;
use crate::vault::server::read::Engines;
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
