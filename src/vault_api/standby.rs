//! Makes a run see its own writes. OpenBao and Vault Enterprise answer reads on standby nodes, which
//! lag behind the leader.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{RequestBuilder, Url};

use super::client::{Client, HttpRequest};

const INDEX: &str = "X-Vault-Index";

/// How long a standby may take to learn of a write, where nothing makes it wait.
pub const LAG: Duration = Duration::from_secs(5);

/// How long a node gets to say which one leads. A job often cannot reach a node's own address.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Standbys {
    /// The latest position in the server's log that a reply has named.
    index: RefCell<Option<HeaderValue>>,
    /// Where requests go in place of the configured address.
    leader: RefCell<Option<Url>>,
    /// Whether the leader has been looked for since the last election.
    is_leader_sought: Cell<bool>,
    seeking: tokio::sync::Mutex<()>,
    /// The mounts and namespaces that this run has made, each with a final slash.
    new_mounts: RefCell<Vec<(String, Instant)>>,
}

impl Standbys {
    /// Asks a node that has not seen this run's writes to pass the request on to the leader.
    pub fn with_index(&self, request: RequestBuilder) -> RequestBuilder {
        match &*self.index.borrow() {
            Some(index) => {
                request.header(INDEX, index).header("X-Vault-Inconsistent", "forward-active-node")
            }
            None => request,
        }
    }

    pub fn note_index(&self, headers: &HeaderMap) {
        let mut known = self.index.borrow_mut();
        if let Some(new) = headers.get(INDEX)
            && known.as_ref().is_none_or(|known| position(known) <= position(new))
        {
            *known = Some(new.clone());
        }
    }

    pub fn leader(&self) -> Option<Url> {
        self.leader.borrow().clone()
    }

    /// Goes back to the configured address. Returns whether requests went elsewhere until now.
    pub fn forget_leader(&self) -> bool {
        self.is_leader_sought.set(false);
        self.leader.take().is_some()
    }

    /// Whether `path`, with its namespace, is in a mount that a standby may not know yet.
    pub fn is_in_new_mount(&self, path: &str) -> bool {
        let mounts = self.new_mounts.borrow();
        let mut recent = mounts.iter().rev().take_while(|(_, made)| made.elapsed() < LAG);
        recent.any(|(mount, _)| path.starts_with(mount))
    }
}

/// The numbers in an index, which order the indexes of one cluster. Replies to parallel requests arrive
/// in any order, so the last index that was received need not be the latest.
fn position(index: &HeaderValue) -> Vec<u64> {
    let decoded = BASE64_STANDARD.decode(index.as_bytes()).ok().filter(|bytes| bytes.is_ascii());
    let text = String::from_utf8_lossy(decoded.as_deref().unwrap_or(index.as_bytes())).into_owned();
    text.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
}

impl Client {
    /// Notes that this run has made the mount or namespace whose contents are under `path`.
    pub fn note_new_mount(&self, path: impl std::fmt::Display) {
        let path = format!("{}{path}/", self.settings.namespace);
        self.standbys.new_mounts.borrow_mut().push((path, Instant::now()));
    }

    /// Call this after a write. If the server names no index, later requests go to the leader.
    pub async fn follow_writes(&self) {
        let standbys = &self.standbys;
        let _turn = standbys.seeking.lock().await;
        if standbys.index.borrow().is_none() && !standbys.is_leader_sought.replace(true) {
            let found = tokio::time::timeout(PROBE_TIMEOUT, Box::pin(self.find_leader())).await;
            standbys.leader.replace(found.ok().flatten());
        }
    }

    /// Whether a read may miss a write that came before it. If so, later requests go to the leader where
    /// that is possible.
    pub async fn may_lag(&self) -> bool {
        self.standbys.is_leader_sought.set(false);
        self.follow_writes().await;
        !self.settings.is_only_node
    }

    /// The address of the leader, if another node answers at the configured one, and the leader can be
    /// reached as a redirect could.
    async fn find_leader(&self) -> Option<Url> {
        let ask = async |url: &Url, path| {
            self.send_to(url, &HttpRequest::get(String::new(), path)).await.ok()
        };
        let configured = &self.settings.url;
        let standby = ask(configured, "sys/leader").await.filter(|node| node["is_self"] != true)?;
        let leader = Url::parse(standby["leader_address"].as_str()?).ok();
        let leader = leader.filter(|leader| self.may_follow(configured, leader))?;
        let status = ask(&leader, "sys/seal-status").await?;
        (status["cluster_id"] == *self.cluster_id.borrow()).then_some(leader)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_index_is_kept_in_whatever_order_replies_arrive() {
        let of_openbao = |at: u32| format!(r#"{{"cluster":"97d9-2020","value":"{at}"}}"#);
        let of_enterprise = |at: u32| format!("v1:97d9-2020:{at}:4:{}", 1000 - at);
        for index_at in [&of_openbao as &dyn Fn(u32) -> String, &of_enterprise] {
            let header = |at| HeaderValue::try_from(BASE64_STANDARD.encode(index_at(at))).unwrap();
            let standbys = Standbys::default();
            for at in [9, 100, 35] {
                standbys.note_index(&HeaderMap::from_iter([(INDEX.parse().unwrap(), header(at))]));
            }
            assert_eq!(standbys.index.take(), Some(header(100)));
        }
    }
}
