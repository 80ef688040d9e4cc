//! Three real nodes with Raft storage. Their ports are fixed, so a test needs a network namespace of its own.

use std::process::Stdio;

use tempfile::TempDir;

use super::{Daemon, Value, Vault, http, json, vault, wait_until};

const PORTS: [u16; 3] = [8200, 8210, 8220];

pub struct Cluster {
    pub nodes: Vec<Vault>,
    _dir: TempDir,
}

impl Cluster {
    /// The first node leads.
    pub fn start() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let daemons = PORTS.map(|port| {
            let folder = dir.path().join(port.to_string());
            std::fs::create_dir(&folder).unwrap();
            let config = json!({
                "disable_mlock": true,
                "api_addr": format!("http://127.0.0.1:{port}"),
                "cluster_addr": format!("https://127.0.0.1:{}", port + 1),
                "listener": [{"tcp": {"address": format!("127.0.0.1:{port}"), "tls_disable": true}}],
                "storage": {"raft": {
                    "path": folder, "node_id": port.to_string(), "performance_multiplier": "1",
                    "autopilot_reconcile_interval": "200ms", "autopilot_update_interval": "200ms",
                }},
            });
            let file = folder.with_extension("json");
            std::fs::write(&file, config.to_string()).unwrap();
            let mut command = vault::program();
            Daemon(command.args(["server", "-config"]).arg(file).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
        });
        let url = |port, path| format!("http://127.0.0.1:{port}/v1/{path}");
        let client = http();
        wait_until("the nodes listen", || {
            PORTS.iter().all(|port| client.get(url(*port, "sys/seal-status")).send().is_ok())
        });
        let init = client
            .post(url(PORTS[0], "sys/init"))
            .json(&json!({"secret_shares": 1, "secret_threshold": 1}));
        let keys: Value = init.send().unwrap().json().unwrap();
        let token = keys["root_token"].as_str().unwrap();
        let nodes = Vec::from_iter(
            daemons.into_iter().zip(PORTS).map(|(daemon, port)| Vault::at(daemon, port, token)),
        );

        let unseal = json!({"key": keys["keys"][0]});
        nodes[0].post("sys/unseal", unseal.clone());
        wait_until("a node leads", || nodes[0].call("GET", "sys/health", Value::Null).0 == 200);
        nodes[0].post(
            "sys/storage/raft/autopilot/configuration",
            json!({"server_stabilization_time": "1s"}),
        );
        for node in &nodes[1..] {
            node.post("sys/storage/raft/join", json!({"leader_api_addr": nodes[0].address}));
            node.post("sys/unseal", unseal.clone());
        }
        wait_until("all nodes vote", || {
            let servers =
                nodes[0].get("sys/storage/raft/configuration")["config"]["servers"].take();
            servers
                .as_array()
                .is_some_and(|all| all.iter().filter(|own| own["voter"] == true).count() == 3)
                && nodes.iter().all(|node| {
                    node.call("GET", "sys/seal-status", Value::Null).1["sealed"] == false
                })
        });
        Self { nodes, _dir: dir }
    }

    pub fn leader(&self) -> &Vault {
        let find =
            || self.nodes.iter().find(|node| node.call("GET", "sys/health", Value::Null).0 == 200);
        wait_until("a node leads", || find().is_some());
        find().unwrap()
    }
}
