//! Sends a run's requests to the leader, where a standby would answer them and cannot be asked to catch up.

use std::time::{Duration, Instant};

use reqwest::Url;

use super::client::{Client, HttpRequest};

/// How long a node gets to say which one leads. A job often cannot reach a node's own address.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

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
            let probe = tokio::time::timeout(PROBE_TIMEOUT, Box::pin(self.find_leader()));
            let found = self.cancel.within_grace(probe).await;
            standbys.leader.replace(found.and_then(Result::ok).flatten());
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
