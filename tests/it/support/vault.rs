//! A real Vault in dev mode. The binary reaches it through a proxy that records its requests.

use std::sync::LazyLock;

use serde_json::{Value, json};

use super::server::Proxy;
use super::{Daemon, http, tool};

/// The variable in which `scripts/check-server` names another server than the usual Vault.
pub const PROGRAM: &str = "COUNTERSIGN_TEST_SERVER";

pub fn program() -> std::process::Command {
    tool(&std::env::var(PROGRAM).unwrap_or("vault".into()))
}

/// Whether `scripts/check-server` has named OpenBao, which has no LDAP, GitHub or cloud engines built in.
pub fn is_openbao() -> bool {
    static IS_IT: LazyLock<bool> = LazyLock::new(|| {
        std::env::var(PROGRAM).is_ok()
            && super::Run::of(program().arg("version")).stdout.starts_with("OpenBao")
    });
    *IS_IT
}

pub struct Vault {
    pub address: String,
    pub token: String,
    pub proxy: Proxy,
    client: reqwest::blocking::Client,
    _daemon: Daemon,
}

impl Vault {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    pub fn start_with(extra: &[&str]) -> Self {
        // Its own token, so that another test's Vault on the same port is never taken for this one.
        let (token, client) = (format!("root-{}", fastrand::u64(..)), http());
        let command = |port| {
            let mut command = program();
            command
                .args([
                    "server",
                    "-dev",
                    "-dev-no-store-token",
                    "-log-level=error",
                    &format!("-dev-root-token-id={token}"),
                    &format!("-dev-listen-address=127.0.0.1:{port}"),
                ])
                .arg("-config")
                .arg(super::repo_root().join("tests/it/support/vault.json"))
                .args(extra);
            command
        };
        let is_ready = |port| {
            client
                .get(format!("http://127.0.0.1:{port}/v1/secret/config"))
                .header("X-Vault-Token", &token)
                .send()
                .is_ok_and(|reply| reply.status() == 200)
        };
        let (daemon, port) = Daemon::start(command, is_ready);
        Self::at(daemon, port, &token)
    }

    /// A server that someone else has started and unsealed.
    pub fn at(daemon: Daemon, port: u16, token: &str) -> Self {
        let address = format!("http://127.0.0.1:{port}");
        Self {
            proxy: Proxy::to(&address),
            address,
            token: token.into(),
            client: http(),
            _daemon: daemon,
        }
    }

    /// The status and the reply.
    pub fn call(&self, method: &str, path: &str, body: Value) -> (u16, Value) {
        let request = self
            .client
            .request(method.parse().unwrap(), format!("{}/v1/{path}", self.address))
            .header("X-Vault-Token", &self.token);
        let reply = if body.is_null() { request } else { request.json(&body) }.send().unwrap();
        (reply.status().as_u16(), reply.json().unwrap_or_default())
    }

    /// The object's `data`, or null.
    pub fn get(&self, path: &str) -> Value {
        let (status, reply) = self.call("GET", path, Value::Null);
        if status == 200 { reply["data"].clone() } else { Value::Null }
    }

    #[track_caller]
    pub fn text(&self, path: &str, pointer: &str) -> String {
        self.get(path)
            .pointer(pointer)
            .and_then(Value::as_str)
            .unwrap_or_else(|| panic!("{path} has no {pointer}"))
            .to_owned()
    }

    pub fn has(&self, path: &str) -> bool {
        !self.get(path).is_null()
    }

    pub fn count(&self, path: &str) -> usize {
        self.get(&format!("{path}?list=true"))["keys"].as_array().map_or(0, Vec::len)
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Value {
        let (status, reply) = self.call("POST", path, body);
        assert!(status < 300, "{path}: {reply}");
        reply
    }

    pub fn token_with(&self, policy: &str) -> String {
        let name = format!("limited-{}", fastrand::u32(..));
        self.post(&format!("sys/policies/acl/{name}"), json!({"policy": policy}));
        self.post("auth/token/create", json!({"policies": [name]}))["auth"]["client_token"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    /// The binary's requests since the last call that were not reads, each as "METHOD path".
    pub fn writes(&self) -> Vec<String> {
        let requests = self.proxy.take().into_iter().filter(|request| {
            request.method != "GET" && request.path() != "/v1/sys/capabilities-self"
        });
        requests
            .map(|request| format!("{} {}", request.method, &request.path()["/v1/".len()..]))
            .collect()
    }
}

#[track_caller]
pub fn assert_before(writes: &[String], first: &str, second: &str) {
    let position = |wanted: &str| {
        writes
            .iter()
            .position(|write| write == wanted)
            .unwrap_or_else(|| panic!("{wanted} is not in {writes:?}"))
    };
    assert!(position(first) < position(second), "{writes:?}");
}
