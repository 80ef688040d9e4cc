//! The manifests that the harness applies, and the audit of what Vault really holds.
//!
//! A generation has policies, mounts, a role, a token, a secret id and a root CA, all under names
//! of its own. Going from one to the next creates, updates and deletes in one apply.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::site::Site;
use crate::support::*;

/// About how many requests it takes to go from one generation to the next.
pub const REQUESTS: usize = 28;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Once {
    Token,
    SecretId,
    Ca,
}

/// What the audits have seen of one request that cannot be repeated.
#[derive(Default)]
struct Made {
    /// Each id that state has held, or that was settled.
    accounted: BTreeSet<String>,
    recorded: Option<String>,
    /// Settled with `--done`, and declared ever since.
    is_done: bool,
}

pub struct Estate<'a> {
    site: &'a Site,
    newest: usize,
    declared: Option<usize>,
    /// What was declared when Vault last matched the manifests.
    converged: Option<usize>,
    made: BTreeMap<(usize, Once), Made>,
    /// Tokens, secret ids and CAs that were found in Vault.
    pub found: usize,
    pub settled: usize,
}

fn manifests(n: usize) -> String {
    let own = format!(
        "---
path: sys/auth/g{n}-approle
data: {{type: approle}}
---
path: auth/g{n}-approle/role/app
data: {{token_ttl: 60}}
---
name: g{n}-SecretId
path: auth/g{n}-approle/role/app/secret-id
data: {{}}
---
name: g{n}-Ca
path: g{n}-pki/root/generate/internal
data: {{common_name: root, key_type: ec}}
---
name: g{n}-Token
path: auth/token/create
data: {{display_name: g{n}, policies: [default]}}
---
path: g{n}-kv/copy
dependencies: [g{n}-Token]
data: {{accessor: <g{n}-Token:accessor>}}
---
path: sys/policies/acl/shared
data: {{policy: '# g{n}'}}
"
    );
    let policies = ["a", "b"].map(|name| policy(&format!("g{n}-{name}"), "read")).concat();
    own + &policies + &mount(&format!("g{n}-kv"), "kv") + &mount(&format!("g{n}-pki"), "pki")
}

impl<'a> Estate<'a> {
    /// With its first generation applied.
    pub fn new(site: &'a Site) -> Self {
        let made = BTreeMap::new();
        let mut estate =
            Self { site, newest: 0, declared: None, converged: None, made, found: 0, settled: 0 };
        estate.advance();
        estate.converge(&site.checkout());
        estate
    }

    fn declare(&mut self, generation: Option<usize>) {
        self.declared = generation;
        self.site.publish(&generation.map(manifests).unwrap_or_default());
        for ((n, _), made) in &mut self.made {
            made.is_done &= Some(*n) == generation;
        }
    }

    pub fn advance(&mut self) {
        self.newest += 1;
        for once in [Once::Token, Once::SecretId, Once::Ca] {
            self.made.insert((self.newest, once), Made::default());
        }
        self.declare(Some(self.newest));
    }

    /// What people do after a run that broke: mostly nothing, or they remove it all, or revert.
    pub fn react(&mut self, dice: &mut Rng) {
        match dice.u8(..6) {
            0 => self.declare(None),
            1 => self.declare(self.converged),
            _ => {}
        }
    }

    fn keys(&self, path: &str) -> BTreeSet<String> {
        let keys = self.site.vault.get(&format!("{path}?list=true"))["keys"].take();
        serde_json::from_value::<Option<_>>(keys).unwrap().unwrap_or_default()
    }

    fn really_there(&self, n: usize, once: Once) -> BTreeSet<String> {
        match once {
            Once::SecretId => self.keys(&format!("auth/g{n}-approle/role/app/secret-id")),
            Once::Ca => self.keys(&format!("g{n}-pki/issuers")),
            Once::Token => {
                let mut accessors = self.keys("auth/token/accessors");
                accessors.retain(|accessor| {
                    let body = json!({"accessor": accessor});
                    self.site.vault.post("auth/token/lookup-accessor", body)["data"]["display_name"]
                        == format!("token-g{n}")
                });
                accessors
            }
        }
    }

    fn revoke(&self, accessor: &str) {
        self.site.vault.post("auth/token/revoke-accessor", json!({"accessor": accessor}));
    }

    /// To be called after every run, with the lock free. Each token, secret id and CA in Vault must
    /// be in state or be reported as unknown, and none may be a second one. Unknown outcomes are
    /// settled by what Vault holds, and their number is returned.
    pub fn audit(&mut self, project: &Project) -> usize {
        let shown = project.run(&["state", "show", "vault", "--sealed"]).exits(0).json();
        let plan = project.run(&["plan", "--allow-empty"]).all();
        let before = self.settled;
        for ((n, once), mut made) in std::mem::take(&mut self.made) {
            let name = format!("g{n}-{once:?}");
            let pointer = match once {
                Once::Token => "/auth/accessor",
                Once::SecretId => "/data/secret_id_accessor",
                Once::Ca => "/data/issuer_id",
            };
            let mut new = self.really_there(n, once);
            // Under any name: one generation's token continues the entry of the one before.
            let replies = shown["resources"].as_object().into_iter().flat_map(|all| all.values());
            let recorded = replies
                .filter_map(|reply| reply.pointer(pointer)?.as_str())
                .find(|id| new.contains(*id) || made.accounted.contains(*id));
            new.retain(|id| !made.accounted.contains(id));
            let allowed = usize::from(made.recorded.is_none() && !made.is_done);
            assert!(new.len() <= allowed, "LOSS: {name} was made twice: {new:?}");
            let new = new.pop_first();
            if plan.contains(&format!("state settle {name} ")) {
                assert!(plan.contains("outcome unknown"), "{plan}");
                // The copy needs the token's reply, so a token is revoked and made again.
                new.iter().filter(|_| once == Once::Token).for_each(|id| self.revoke(id));
                made.is_done = new.is_some() && once != Once::Token;
                let how = if made.is_done { "--done" } else { "--retry" };
                project.run(&["state", "settle", &name, how]).exits(0);
                self.settled += 1;
            } else if new.is_some() {
                assert_eq!(new.as_deref(), recorded, "LOSS: {name} is in Vault and not in state");
            }
            self.found += usize::from(new.is_some());
            made.accounted.extend(new);
            made.recorded = recorded.map(str::to_owned);
            self.made.insert((n, once), made);
        }
        self.settled - before
    }

    /// One undisturbed apply must leave Vault with all that is declared, and nothing else.
    pub fn converge(&mut self, project: &Project) {
        project.apply().exits(0);
        assert_eq!(self.audit(project), 0);
        project.assert_settled();
        let vault = &self.site.vault;
        let mounts = [vault.get("sys/mounts"), vault.get("sys/auth")];
        let mut there = self.keys("sys/policies/acl");
        there.extend(mounts.iter().flat_map(|table| table.as_object().unwrap().keys().cloned()));
        there.retain(|name| name.starts_with('g') || name == "shared");
        let wanted = self.declared.iter().flat_map(|n| {
            let own = ["a", "b", "kv/", "pki/", "approle/"].map(|name| format!("g{n}-{name}"));
            own.into_iter().chain(["shared".to_owned()])
        });
        assert_eq!(there, wanted.collect(), "LOSS: Vault differs from the manifests");

        for (&(n, once), made) in &self.made {
            let there = self.really_there(n, once);
            if Some(n) != self.declared {
                // A token that is forgotten stays valid, and would slow every later audit.
                for accessor in there.iter() {
                    self.revoke(accessor);
                }
                continue;
            }
            let exists = made.recorded.as_ref().map_or(!there.is_empty(), |id| there.contains(id));
            assert!(exists, "LOSS: g{n}-{once:?} is in state and not in Vault");
            if once == Once::Token {
                let copy = vault.text(&format!("g{n}-kv/copy"), "/accessor");
                assert_eq!(Some(copy), made.recorded, "LOSS: the copy is stale");
                assert_eq!(vault.text("sys/policies/acl/shared", "/policy"), format!("# g{n}"));
            }
        }
        self.made.retain(|(n, _), _| Some(*n) == self.declared);
        self.converged = self.declared;
    }
}
