//! Makes a run see its own writes. OpenBao and Vault Enterprise answer reads on standby nodes, which
//! lag behind the leader.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{RequestBuilder, Url};

const INDEX: &str = "X-Vault-Index";

/// How long a standby may take to learn of a write, where nothing makes it wait.
pub const LAG: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Standbys {
    /// The latest position in the server's log that a reply has named.
    pub index: RefCell<Option<HeaderValue>>,
    /// Where requests go in place of the configured address.
    pub leader: RefCell<Option<Url>>,
    /// Whether the leader has been looked for since the last election.
    pub is_leader_sought: Cell<bool>,
    pub seeking: tokio::sync::Mutex<()>,
    /// The mounts and namespaces that this run has made, each with a final slash.
    pub new_mounts: RefCell<Vec<(String, Instant)>>,
}

impl Standbys {
    /// Makes a node that has not seen this run's writes wait for them, as OpenBao does, or answer 412, as Vault
    /// does. Vault refuses `forward-active-node` unless its config allows that.
    pub fn with_index(&self, request: RequestBuilder) -> RequestBuilder {
        match &*self.index.borrow() {
            Some(index) => {
                request.header(INDEX, index).header("X-Vault-Inconsistent", "await-state")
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

    /// Goes back to the configured address.
    pub fn forget_leader(&self) {
        self.is_leader_sought.set(false);
        self.leader.take();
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
