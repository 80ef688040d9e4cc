//! A run that is killed or cancelled while `tofu` is at work.

use std::time::Instant;

use rustix::process::{Pid, kill_process};

use super::figure;
use super::process::{Running, Signal, anything_runs_in};
use super::site::unlock;
use crate::support::tofu::workspace;
use crate::support::*;

const MISSING: &str = "may be missing from its state: local_file.it, terraform_data.slow";

/// Starts an apply, and returns once it has made a file and sits in a provisioner. That one waits
/// until the project is gone, and does not wait at all the next time.
fn stuck_in_a_provisioner(project: &Project) -> Running {
    let started = project.home.path().join("started");
    let slow = format!(
        r#"resource "terraform_data" "slow" {{
  input = local_file.it.id
  provisioner "local-exec" {{
    command = "test -e {0} || {{ trap '' INT TERM PIPE; touch {0}; while test -e {0}; do sleep 1; done; }}"
  }}
}}
"#,
        started.display()
    );
    project.module("app", project.file_module("app") + &slow);
    project.write("countersign.yaml", "approval: {removal: auto}");
    project.set("TMPDIR", project.home.path().to_str().unwrap());
    let mut running = Running::apply(project.declare(workspace("app", "")));
    assert!(running.reaches(|| started.exists()) && anything_runs_in(project));
    running
}

fn killed() -> Project {
    let project = Project::new();
    let mut running = stuck_in_a_provisioner(&project);
    running.signal(Signal::KILL);
    running.finish();
    wait_until("tofu, its provider and its provisioner are gone", || !anything_runs_in(&project));
    assert!(unlock(&project, "app") && project.in_cloud("app").is_some());
    assert_eq!(project.condition("app", "Ready"), "False Interrupted");
    project
}

#[test]
fn nothing_outlives_a_kill_and_the_next_reports_say_what_may_be_missing() {
    let project = killed();
    project.run(&["plan"]).exits(0).says(MISSING);
    project.apply().exits(3).says(MISSING);
    project.approve().exits(0).says(MISSING);
    project.declare(workspace("app", "vars: {content: new}")).apply().exits(0).lacks("missing");
}

#[test]
fn removing_a_killed_workspace_waits_and_says_what_may_be_left_behind() {
    let project = killed();
    project.declare("").apply().exits(3).says(MISSING);
    project.run(&["state", "settle", "app", "--retry"]).exits(0);
    project.apply().exits(0).says("forgotten app").lacks("missing");

    killed().declare("").approve().exits(0).says("forgotten app").says(MISSING);
}

#[test]
fn a_tofu_that_ignores_its_one_signal_is_ended_in_time_to_save() {
    let project = Project::new();
    let (signals, real) = (project.home.path().join("signals"), tool("tofu"));
    project.wrap_tofu(&format!(
        r#"if [ "$1" = apply ]; then
  trap 'echo signal >> {}' INT TERM
  '{}' "$@" &
  while kill -0 $!; do wait; done
  exit 1
fi"#,
        signals.display(),
        real.get_program().display()
    ));
    let mut running = stuck_in_a_provisioner(&project);
    let signalled = Instant::now();
    running.signal(Signal::INT);
    running.signal(Signal::TERM);
    running.finish().exits(1).says("1 interrupted");
    let took = signalled.elapsed();
    wait_until("tofu, its provider and its provisioner are gone", || !anything_runs_in(&project));
    assert_eq!(project.read(&signals), "signal\n");
    assert_eq!(project.condition("app", "Ready"), "False Interrupted");
    project.allow_tofu().run(&["plan"]).exits(0).says(MISSING);
    figure(format!("cancel: time to exit {took:.1?} with a tofu that ignores the signal"));
}

/// GitLab's Docker executor signals every process of a cancelled job, the newest first.
#[test]
fn a_tofu_that_the_runner_has_signalled_gets_no_second_signal() {
    let project = Project::new();
    let [started, pid] = ["started", "pid"].map(|name| project.home.path().join(name));
    let slow = format!(
        "resource \"terraform_data\" \"slow\" {{\n  input = local_file.it.id\n  provisioner \"local-exec\" {{\n    command = \"test -e {0} || {{ trap '' INT TERM; touch {0}; sleep 60; }}\"\n  }}\n}}\n",
        started.display()
    );
    project
        .wrap_tofu(&format!("echo $$ > {}", pid.display()))
        .module("app", project.file_module("app") + &slow)
        .declare(workspace("app", ""));
    let mut running = Running::apply(&project);
    assert!(running.reaches(|| started.exists()));
    let tofu = Pid::from_raw(project.read(&pid).trim().parse().unwrap()).unwrap();
    kill_process(tofu, Signal::TERM).unwrap();
    running.signal(Signal::TERM);
    running.finish().exits(1).says("1 interrupted");

    // A second signal would have ended `tofu` before it saved the file's resource.
    let state = project.allow_tofu().run(&["state", "show", "app", "--tofu"]).exits(0).json();
    assert_eq!(state["resources"][0]["type"], "local_file");
    assert_eq!(project.condition("app", "Ready"), "False Interrupted");
    // The runner may have signalled the providers too, in the middle of their work.
    project.apply().exits(3).says("its last apply was killed");
}

#[test]
fn a_process_that_keeps_tofus_output_open_does_not_keep_the_run_waiting() {
    let project = Project::new();
    let home = project.home.path().display();
    project
        .wrap_tofu(&format!("[ \"$1\" = apply ] && {{ while test -e {home}; do sleep 1; done & }}"))
        .module("app", "resource \"terraform_data\" \"it\" {}")
        .declare(workspace("app", ""));
    Running::apply(&project).finish().exits(0).says("created app");
    assert!(anything_runs_in(&project), "what a finished apply has started is its own business");
}
