//! SIGKILL at any moment of a rotation, while a client logs in with the secret id that is in KV.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use super::process::{Running, Signal};
use super::site::{Site, unlock};
use super::wire::{Fault, When, Wire};
use super::{dice, figure, rounds};
use crate::day_two::secret_id_with;
use crate::support::*;

/// Logs in until `is_over`, and returns how often that worked and failed. It reads the secret id anew each time.
fn client(address: &str, token: &str, is_over: &AtomicBool) -> (usize, usize) {
    let (http, mut counts) = (http(), (0, 0));
    let get = |path: &str| -> Value {
        http.get(format!("{address}/v1/{path}"))
            .header("X-Vault-Token", token)
            .send()
            .unwrap()
            .json()
            .unwrap()
    };
    let role_id = get("auth/approle/role/app/role-id")["data"]["role_id"].take();
    while !is_over.load(SeqCst) {
        let secret_id = get("secret/data/app")["data"]["data"]["secret_id"].take();
        std::thread::sleep(Duration::from_millis(40));
        let login = http
            .post(format!("{address}/v1/auth/approle/login"))
            .json(&json!({"role_id": role_id, "secret_id": secret_id}));
        if login.send().unwrap().status() == 200 { counts.0 += 1 } else { counts.1 += 1 }
    }
    counts
}

/// Ends the client even if the test fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

/// Kills a refresh at the first request whose path ends in `path`, or `pause` milliseconds after it.
fn kill_refresh(site: &Site, path: &'static str, fault: Fault, pause: u64) -> bool {
    let wire = Wire::to(&site.vault.address, move |request| {
        if request.method == "POST" && request.path().ends_with(path) { fault } else { Fault::None }
    });
    let doomed = site.checkout_behind(&wire);
    let mut running = Running::start(doomed.command(&["refresh"]));
    running.reaches(|| wire.has_struck());
    std::thread::sleep(Duration::from_millis(pause));
    running.signal(Signal::KILL);
    let run = running.finish();
    drop(wire);
    unlock(&site.author, "vault");
    run.code == -1 || run.exits(0).code != 0
}

#[test]
fn a_client_never_fails_to_log_in_across_rotations_with_random_kills() {
    let (site, mut dice, is_over) = (Site::new(), dice(), AtomicBool::new(false));
    // The secret id lives less than `before`, so every refresh rotates it.
    let with = |rotate| {
        secret_id_with(rotate).replace("token_ttl: 1m", "secret_id_ttl: 10h, token_type: batch")
    };
    site.publish(&with("rotate: {before: 20h, overlap: 2s}"));
    site.author.edit("countersign.yaml", "approval: {vault: auto}", "edition: 2").commit();
    site.author.git(&["push", "--quiet", "origin", "main"]);
    site.author.approve().exits(0);
    let (vault, (address, token)) =
        (&site.vault, (site.vault.address.clone(), site.vault.token.clone()));
    let (mut seen, mut kills) = (vec![vault.published_secret_id()], 0);
    let (logins, failures) = std::thread::scope(|scope| {
        let (client, stop) = (scope.spawn(|| client(&address, &token, &is_over)), Stop(&is_over));
        while seen.len() <= rounds(20, 200) {
            let path =
                ["/secret-id", "/secret-id", "data/app", "/destroy", "/lookup"][dice.usize(..5)];
            let (fault, pause) = match dice.u8(..4) {
                0 => (Fault::Silence(When::Before), 0),
                1 => (Fault::Silence(When::After), 0),
                _ => (Fault::Delay(0), dice.u64(..200)),
            };
            kills += usize::from(kill_refresh(&site, path, fault, pause));
            seen.push(vault.published_secret_id());
            seen.dedup();
        }
        site.author.run(&["refresh"]).exits(0);
        site.publish(&with(""));
        site.author.apply().exits(0);
        std::thread::sleep(Duration::from_secs(2));
        site.author.run(&["refresh"]).exits(0);
        drop(stop);
        client.join().unwrap()
    });
    assert!(failures == 0 && logins > 0 && kills > 0, "LOSS: {failures} of {logins} logins failed");
    assert!(
        vault.secret_ids() == 1 && vault.accepts(&vault.published_secret_id()),
        "LOSS: {} are valid",
        vault.secret_ids()
    );
    site.author.assert_settled();
    figure(format!(
        "rotation: {} secret ids reached the client across {kills} SIGKILLs; {failures} of {logins} logins failed",
        seen.len() - 1
    ));
}

#[test]
fn what_a_killed_rotation_has_issued_is_found_and_revoked_or_else_reported() {
    let site = Site::new();
    let rotate = "rotate: {before: 2h, overlap: 0s}";
    site.publish(&format!("name: token\npath: auth/token/create-orphan\ndata: {{ttl: 1h, policies: [default]}}\n{rotate}"));
    site.author.apply().exits(0);
    assert!(kill_refresh(&site, "create-orphan", Fault::Silence(When::After), 0));
    site.author.assert_settled();
    assert_eq!(site.tokens(), 2);
    site.author.run(&["refresh"]).exits(0);
    assert_eq!(site.tokens(), 1);

    site.vault.post("sys/mounts/pki", json!({"type": "pki"}));
    site.vault.post("pki/root/generate/internal", json!({"common_name": "root", "key_type": "ec"}));
    site.vault.post("pki/roles/web", json!({"allow_any_name": true, "key_type": "ec"}));
    site.publish(&format!(
        "name: cert\npath: pki/issue/web\ndata: {{ttl: 1h, common_name: a}}\n{rotate}"
    ));
    site.author.apply().exits(0);
    assert!(kill_refresh(&site, "issue/web", Fault::Silence(When::After), 0));
    site.author
        .run(&["refresh"])
        .exits(0)
        .says("rotated cert")
        .says("may have issued one that nobody has");
}

#[test]
fn a_readers_update_that_a_kill_has_left_unrecorded_is_never_taken_for_a_hand_edit() {
    let site = Site::new();
    site.publish(
        &secret_id_with("rotate: {before: 20h, overlap: 0s}")
            .replace("token_ttl: 1m", "secret_id_ttl: 10h"),
    );
    site.author.edit("countersign.yaml", "approval: {vault: auto}", "edition: 2").commit();
    site.author.git(&["push", "--quiet", "origin", "main"]);
    site.author.approve().exits(0);
    for when in [When::After, When::Before] {
        assert!(kill_refresh(&site, "data/app", Fault::Silence(when), 0));
    }
    site.author.run(&["refresh"]).exits(0);
    assert!(site.vault.secret_ids() == 1 && site.vault.accepts(&site.vault.published_secret_id()));
}
