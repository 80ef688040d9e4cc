//! `state log`, `state show` and `state verify`.

use super::recorder::Recorder;
use super::sample::*;
use crate::support::*;

#[test]
fn a_history_that_ends_with_a_held_change_is_shown() {
    let (recorder, team) = (Recorder::new("state"), team(SERIAL));
    let laptop = &team.laptop;
    let kept = BILLING.to_owned() + &server(laptop, "network", "");
    team.start_from(|files| {
        _ = files.declare(kept.clone() + &mount("a", "kv") + &mount("b", "kv"))
    });
    let approved = team.propose(|files| _ = files.change(&mount("a", "kv"), ""));
    team.approve(approved);
    team.merge_and_apply(approved).exits(0);
    team.merge_and_apply(team.propose(|files| _ = files.declare(&kept))).exits(3);

    for format in ["json", "text"] {
        for command in ["log", "verify"] {
            let run = laptop.run(&["state", command, "--format", format]);
            recorder.command(&format!("{command}_{format}"), &run);
        }
    }
    recorder.command("show", &laptop.run(&["state", "show"]));
    for unit in ["vault", "network"] {
        recorder.command(&format!("show_{unit}"), &laptop.run(&["state", "show", unit]));
    }
}
