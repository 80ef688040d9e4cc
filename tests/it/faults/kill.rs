//! SIGKILL at any moment of an apply to Vault.

use std::time::Duration;

use super::estate::{Estate, REQUESTS};
use super::process::{Running, Signal};
use super::site::{Site, TOKEN, unlock};
use super::wire::{Fault, When, Wire};
use super::{dice, figure, rounds};
use crate::support::*;

#[test]
fn kills_at_random_moments_lose_nothing() {
    let (site, mut dice) = (Site::new(), dice());
    let mut estate = Estate::new(&site);
    let (mut kills, mut under_lock, mut episodes) = (0, 0, 0);
    while kills < rounds(6, 200) {
        estate.advance();
        // The run that recovers from a killed one may be killed too.
        for attempt in 0..dice.usize(1..=6).min(rounds(6, 200) - kills) {
            // A pause after a request puts the kill between requests, where state is being saved.
            let (fault, pause) = match dice.u8(..4) {
                0 => (Fault::Silence(When::Before), 0),
                1 => (Fault::Silence(When::After), 0),
                _ => (Fault::Delay(0), dice.u64(..150)),
            };
            // A recovering run has less to do.
            let requests = if attempt == 0 { REQUESTS } else { REQUESTS / 2 };
            let wire = Wire::failing_from(&site.vault.address, dice.usize(..requests), fault);
            let doomed = site.checkout_behind(&wire);
            let mut running = Running::apply(&doomed);
            running.reaches(|| wire.has_struck());
            std::thread::sleep(Duration::from_millis(pause));
            running.signal(Signal::KILL);
            let run = running.finish();
            drop(wire);

            let next = site.checkout();
            under_lock += usize::from(unlock(&next, "vault"));
            estate.audit(&next);
            if run.code != -1 {
                run.exits(0);
                break;
            }
            kills += 1;
            estate.react(&mut dice);
        }
        estate.converge(&site.checkout());
        episodes += 1;
    }
    site.author.run(&["state", "verify"]).exits(0);
    assert!(under_lock > 0, "no kill came while a run was writing");
    figure(format!(
        "kill: {kills} SIGKILLs in {episodes} changes, {under_lock} with the lock held; {} tokens, secret ids and CAs found in Vault; {} unknown outcomes settled",
        estate.found, estate.settled
    ));
}

/// Kills an apply once Vault has carried out `method` on a path that ends in `path`.
fn kill_after(site: &Site, method: &'static str, path: &'static str) {
    let wire = Wire::to(&site.vault.address, move |request| {
        let is_it = request.method == method && request.path().ends_with(path);
        if is_it { Fault::Silence(When::After) } else { Fault::None }
    });
    let doomed = site.checkout_behind(&wire);
    let mut running = Running::apply(&doomed);
    assert!(running.reaches(|| wire.has_struck()));
    running.signal(Signal::KILL);
    running.finish();
    assert!(unlock(&site.author, "vault"));
}

#[test]
fn a_ca_that_went_with_its_mount_is_made_again_by_a_revert() {
    let site = Site::new();
    let pki = mount("pki", "pki")
        + "---\npath: pki/root/generate/internal\ndata: {common_name: root, key_type: ec}\n";
    site.publish(&pki);
    site.author.apply().exits(0);
    site.publish("");
    kill_after(&site, "DELETE", "sys/mounts/pki");
    site.publish(&pki);
    site.author.apply().exits(0);
    assert_eq!(site.vault.count("pki/issuers"), 1);
}

#[test]
fn an_unknown_outcome_is_reported_once_more_when_its_manifest_is_removed() {
    let site = Site::new();
    site.publish(TOKEN);
    kill_after(&site, "POST", "token/create");
    site.publish("");
    site.author.apply().exits(0).says("forgotten token").says("outcome unknown");
}

#[test]
fn a_mount_whose_move_was_cut_short_is_not_stranded() {
    let site = Site::new();
    let at = |path| format!("name: store\npath: sys/mounts/{path}\ndata: {{type: kv}}\n");
    site.publish(&at("old"));
    site.author.apply().exits(0);
    site.vault.post("old/precious", json!({"a": "b"}));
    site.publish(&at("new"));
    kill_after(&site, "POST", "sys/remount");
    wait_until("Vault has moved it", || site.vault.has("new/precious"));

    for manifests in [at("old"), at("third"), String::new()] {
        site.publish(&manifests);
        site.author.apply().exits(1).says("was moving it to sys/mounts/new");
    }
    for path in ["new", "old"] {
        site.publish(&at(path));
        site.author.apply().exits(0);
    }
    assert!(site.vault.has("old/precious") && !site.vault.has("sys/mounts/new"));
}
