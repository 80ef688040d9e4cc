//! `state log`, `state show` and `state verify`.

use super::recorder::Recorder;
use super::sample::*;
use crate::support::*;

#[test]
fn a_history_that_ends_with_a_held_change_is_shown() {
    let (recorder, team) = (Recorder::new("state"), team(SERIAL));
    let laptop = &team.laptop;
    team.start_from(|files| {
        _ = files.declare(BILLING.to_owned() + &mount("a", "kv") + &mount("b", "kv"));
    });
    let approved = team.propose(|files| _ = files.change(&mount("a", "kv"), ""));
    team.approve(approved);
    team.merge_and_apply(approved).exits(0);
    team.merge_and_apply(team.propose(|files| _ = files.declare(BILLING))).exits(3);

    for format in ["json", "text"] {
        for command in ["log", "verify"] {
            let run = laptop.run(&["state", command, "--format", format]);
            recorder.command(&format!("{command}_{format}"), &run);
        }
    }
    recorder.command("show", &laptop.run(&["state", "show"]));
    recorder.command("show_vault", &laptop.run(&["state", "show", "vault"]));
}

/// A Workspace is kept out of the history above, because the number of its saves can vary.
#[test]
fn a_workspace_is_shown() {
    let project = Project::new();
    use_fixed_key(&project);
    project.declare(server(&project, "network", "")).apply().exits(0);
    Recorder::new("state").command("show_network", &project.run(&["state", "show", "network"]));
}
