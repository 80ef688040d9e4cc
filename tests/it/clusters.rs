//! Real clusters: elections, standbys that serve reads, logins that end, and certificates.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::support::cluster::Cluster;
use crate::support::server::{Proxy, Response};
use crate::support::*;
use crate::vault_paths::{at, auth, coverage, logged_in};

#[test]
fn an_apply_of_500_resources_survives_a_step_down_with_nothing_lost_or_doubled() {
    if !is_isolated() {
        return;
    }
    let cluster = Cluster::start();
    let (leader, standby) = (cluster.leader(), &cluster.nodes[1]);
    let mut of_raft = coverage::writable(leader);
    of_raft.retain(|path, _| path.starts_with("sys/storage/"));
    coverage::assert_known("", &of_raft);

    let manifests = |word: &str| {
        let team = |n: usize| {
            at(&format!("sys/policies/acl/p{n}"), &format!("policy: '# {word}'"))
                + &at(&format!("auth/approle/role/r{n}"), &format!("token_policies: [{word}]"))
                + &at(&format!("kv/data/s{n}"), &format!("data: {{a: {word}}}"))
                + &at(&format!("identity/group/name/g{n}"), "type: external")
                + &at(
                    "identity/group-alias",
                    &format!(
                        "name: a{n}, canonical_id: '<identity/group/name/g{n}:id>', mount_accessor: '<sys/auth/approle:accessor>'"
                    ),
                )
                + &format!(
                    "name: a{n}\ndependencies: [identity/group/name/g{n}, sys/auth/approle]\n"
                )
        };
        auth("approle", "approle") + &mount("kv", "kv-v2") + &String::from_iter((0..100).map(team))
    };
    let (writes, step_down, token) =
        (AtomicUsize::new(0), format!("{}/v1/sys/step-down", leader.address), leader.token.clone());
    let (has_stepped_down, client) = (Arc::new(AtomicBool::new(false)), http());
    let flag = has_stepped_down.clone();
    standby.proxy.intercept(move |request, pass| {
        if request.method == "POST" && writes.fetch_add(1, Ordering::SeqCst) == 250 {
            flag.store(
                client.post(&step_down).header("X-Vault-Token", &token).send().unwrap().status()
                    == 204,
                Ordering::SeqCst,
            );
        }
        pass()
    });
    // Every request goes through the standby, as through a load balancer that hides the nodes.
    let project = Project::on(standby);
    let only_door = Proxy::to(&standby.proxy.url);
    only_door.intercept(|request, pass| {
        if request.path() == "/v1/sys/leader" { Response::bytes(404, "") } else { pass() }
    });
    project
        .set("VAULT_ADDR", &only_door.url)
        .declare(manifests("one"))
        .apply()
        .exits(0)
        .says("502 applied");
    assert!(has_stepped_down.load(Ordering::SeqCst));

    let leader = cluster.leader();
    assert_ne!(leader.address, cluster.nodes[0].address);
    for folder in
        ["auth/approle/role", "identity/group/name", "identity/group-alias/id", "kv/metadata"]
    {
        assert_eq!(leader.count(folder), 100, "{folder}");
    }
    assert!((0..100).all(|n| leader.get(&format!("kv/metadata/s{n}"))["current_version"] == 1));
    // Straight at a standby, which in OpenBao answers reads itself.
    project
        .set("VAULT_ADDR", &cluster.nodes[0].address)
        .declare(manifests("two"))
        .apply()
        .exits(0)
        .says("300 applied");
    assert_eq!(project.set("VAULT_ADDR", &leader.address).drifted(), [""; 0]);
    project.assert_settled();
}

#[test]
fn a_request_that_a_falling_leader_may_have_carried_out_has_an_unknown_outcome() {
    let vault = Vault::start();
    let tries = AtomicUsize::new(0);
    vault.proxy.intercept(move |request, pass| match (request.path().ends_with("create-orphan"), &tries) {
        (false, _) => pass(),
        (true, tries) if tries.fetch_add(1, Ordering::SeqCst) < 4 => {
            Response::json(500, json!({"errors": ["local node not active but active cluster node not found"]}))
        }
        (true, _) => Response::json(500, json!({"errors": ["1 error occurred:\n\t* leadership lost while committing log\n\n"]})),
    });
    let project = Project::on(&vault);
    project
        .declare(at("auth/token/create-orphan", ""))
        .apply()
        .exits(1)
        .says("outcome unknown")
        .lacks("correct the manifest");
    assert_eq!(vault.writes().len(), 5);
}

/// Makes the proxy a standby that never catches up: it has each object as it first saw it, and no new mount. It
/// passes a request on only if that names the latest index.
fn lagging(vault: &Vault, has_index: bool) {
    let (seen, index, leader) =
        (Mutex::new(HashMap::new()), AtomicUsize::new(0), vault.address.clone());
    vault.proxy.intercept(move |request, pass| {
        let path = request.path().to_owned();
        let is_current = has_index && request.header("x-vault-index") == index.load(Ordering::SeqCst).to_string();
        if path == "/v1/sys/leader" {
            Response::json(200, json!({"ha_enabled": true, "is_self": false, "leader_address": if has_index { "" } else { &leader }}))
        } else if path.starts_with("/v1/new/") && !is_current {
            Response::json(404, json!({"errors": ["no handler for route"]}))
        } else if request.method != "GET" && has_index {
            pass().with("x-vault-index", index.fetch_add(1, Ordering::SeqCst) + 1)
        } else if request.method != "GET" || is_current {
            pass()
        } else {
            let (status, body) = seen.lock().unwrap().entry(path).or_insert_with(|| { let reply = pass(); (reply.status, reply.body) }).clone();
            Response::bytes(status, body)
        }
    });
}

#[test]
fn a_standby_that_serves_reads_gets_the_index_or_is_passed_over() {
    for has_index in [true, false] {
        let vault = Vault::start();
        let project = Project::on(&vault);
        project.write("countersign.yaml", "vault: {concurrency: 1}");
        let start = mount("pki", "pki") + &policy("p", "read");
        project
            .declare(start.clone() + &at("pki/roles/r", "allow_subdomains: true"))
            .apply()
            .exits(0);
        lagging(&vault, has_index);
        assert_eq!(project.drifted(), [""; 0]);
        let changed = start.replace("read", "list")
            + &at("pki/roles/r", "")
            + &mount("new", "kv")
            + &at("new/a", "a: b");
        project.declare(changed).apply().exits(0).says("4 applied");
        vault.proxy.pass_all();
        assert_eq!(project.drifted(), [""; 0]);
    }
}

#[test]
fn a_login_that_reaches_its_maximum_ttl_or_its_last_use_is_made_again() {
    for (role, pause) in [
        (json!({"token_ttl": "2s", "token_max_ttl": "2s"}), 400),
        (json!({"token_num_uses": 7}), 0),
    ] {
        let vault = Vault::start();
        let project = logged_in(&vault, role);
        vault.proxy.intercept(move |request, pass| {
            let reply = pass();
            std::thread::sleep(Duration::from_millis(if request.method == "POST" {
                pause
            } else {
                0
            }));
            reply
        });
        project.write("countersign.yaml", "vault: {concurrency: 1, auth: {method: approle}}");
        project
            .declare(String::from_iter((0..8).map(|n| policy(&format!("p{n}"), "read"))))
            .apply()
            .exits(0)
            .says("8 applied");
        assert!(vault.writes().iter().filter(|write| write.ends_with("/login")).count() > 1);
    }
    let vault = Vault::start();
    let project = logged_in(&vault, json!({"token_num_uses": 3, "secret_id_num_uses": 1}));
    project
        .declare(policy("a", "read") + &policy("b", "read"))
        .apply()
        .exits(1)
        .says("the token ended")
        .says("cannot log in");
}

#[test]
fn the_certificates_that_vaults_cli_accepts_are_accepted_with_name_and_dates_checked() {
    let (maker, project) = (Vault::start(), Project::new());
    let file = |name: String, content: &Value| {
        let path = project.home.path().join(name);
        std::fs::write(&path, content.as_str().unwrap()).unwrap();
        path.display().to_string()
    };
    // Returns the files of the certificate and of its key.
    let make = |name: &str, path: &str, more: Value| {
        let mut body = json!({"common_name": "vault.test", "ip_sans": "127.0.0.1", "key_type": "ec", "ttl": "1h"});
        body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        if path.contains("/root/") {
            maker.post(&format!("sys/mounts/{name}"), json!({"type": "pki"}));
        }
        let made = maker.post(path, body)["data"].take();
        (
            file(format!("{name}.pem"), &made["certificate"]),
            file(format!("{name}.key"), &made["private_key"]),
        )
    };
    let ca = |name: &str, more| make(name, &format!("{name}/root/generate/exported"), more);
    let (own, large, expired) = (
        ca("own", json!({})),
        ca("large", json!({"key_bits": 521, "ttl": "2h"})),
        ca("expired", json!({"ttl": "1s"})),
    );
    maker.post(
        "large/roles/any",
        json!({"allow_any_name": true, "key_type": "ec", "key_bits": 521}),
    );
    let leaf = make("leaf", "large/issue/any", json!({}));
    let pairs = [&own, &leaf, &expired, &large];
    let ports = pairs.map(|_| free_port());
    let listener = |((cert, key), port): (&&(String, String), u16)| json!({"tcp": {"address": format!("127.0.0.1:{port}"), "tls_cert_file": cert, "tls_key_file": key, "tls_client_ca_file": large.0, "tls_require_and_verify_client_cert": true}});
    let config =
        json!({"listener": Vec::from_iter(pairs.iter().zip(ports).map(listener))}).to_string();
    let vault = Vault::start_with(&["-config", &file("listeners.json".into(), &config.into())]);
    project
        .set("VAULT_TOKEN", &vault.token)
        .set("VAULT_MAX_RETRIES", "0")
        .set("VAULT_CLIENT_CERT", &leaf.0)
        .set("VAULT_CLIENT_KEY", &leaf.1);
    let connect = |server: usize, trusted: &(String, String)| {
        project
            .set("VAULT_ADDR", &format!("https://127.0.0.1:{}", ports[server]))
            .set("VAULT_CACERT", &trusted.0);
        project.run(&["import", "sys/policies/acl"])
    };
    for (server, trusted) in [(0, &own), (1, &leaf), (1, &large), (3, &large)] {
        connect(server, trusted).exits(0);
    }
    connect(0, &large).exits(1).says("certificate");
    connect(3, &leaf).exits(1).says("certificate");
    wait_until("the certificate expires", || {
        connect(2, &expired).all().contains("certificate expired")
    });
    project.set("VAULT_TLS_SERVER_NAME", "other.test");
    for (server, trusted) in [(0, &own), (1, &leaf)] {
        connect(server, trusted).exits(1).says("not valid for name");
    }
}
