//! Life after the merge: incidents, failed applies, rotation and audit.

mod audit;
mod failures;
mod overwrites;
mod pauses;
mod releases;
mod rotation;
mod runbook;
mod workspaces;

use crate::support::*;

const APP: &str = "sys/policies/acl/app";
const DENY: &str = "path \"apps/*\" { capabilities = [\"deny\"] }";

/// What an on-call engineer does to the policy `app` during an incident.
fn deny_by_hand(vault: &Vault) {
    vault.post(APP, json!({"policy": DENY}));
}

fn is_denied(vault: &Vault) -> bool {
    vault.text(APP, "/policy").contains("deny")
}

/// A role, a secret id with the further top-level `fields`, and a KV secret that has it.
pub fn secret_id_with(fields: &str) -> String {
    format!(
        "---\npath: sys/auth/approle\ndata: {{type: approle}}\n---\npath: auth/approle/role/app\ndata: {{token_ttl: 1m}}\n\
         ---\nname: login\npath: auth/approle/role/app/secret-id\ndata: {{metadata: '{{\"team\": \"a\"}}'}}\n{fields}\n\
         ---\nname: reader\npath: secret/data/app\ndependencies: [login]\ndata: {{data: {{secret_id: <login:secret_id>}}}}\n"
    )
}

impl Vault {
    pub fn published_secret_id(&self) -> String {
        self.text("secret/data/app", "/data/secret_id")
    }

    pub fn accepts(&self, secret_id: &str) -> bool {
        let role_id = self.text("auth/approle/role/app/role-id", "/role_id");
        self.call("POST", "auth/approle/login", json!({"role_id": role_id, "secret_id": secret_id}))
            .0
            == 200
    }

    pub fn secret_ids(&self) -> usize {
        self.count("auth/approle/role/app/secret-id")
    }
}

fn sleep(seconds: f32) {
    std::thread::sleep(std::time::Duration::from_secs_f32(seconds));
}
