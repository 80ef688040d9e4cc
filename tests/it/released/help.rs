//! The help of every command.

use super::recorder::Recorder;
use crate::support::*;

fn subcommands(help: &str) -> Vec<&str> {
    let section = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    section
        .take_while(|line| !line.is_empty())
        // A description that wraps goes on with a deeper indent.
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !["", "help"].contains(name))
        .collect()
}

fn record_with_subcommands(recorder: &Recorder, project: &Project, words: &[&str]) {
    let run = project.run(&[words, &["--help"]].concat());
    recorder.command(&[&["countersign"], words].concat().join("_"), &run);
    for name in subcommands(&run.stdout) {
        record_with_subcommands(recorder, project, &[words, &[name]].concat());
    }
}

#[test]
fn every_command_has_its_help() {
    let project = Project::new();
    // Help is wrapped to the width of the terminal.
    project.set("COLUMNS", "100");
    record_with_subcommands(&Recorder::new("help"), &project, &[]);
    assert!(project.transcript.borrow().contains("Usage: countersign state verify"));
}
