//! Timeouts and signals. A command that is to be ended would otherwise run for an hour, so no test
//! depends on how long anything takes.

use std::os::unix::process::ExitStatusExt;
use std::process::Child;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

fn send(child: &Child, signal: Signal) {
    kill_process(Pid::from_child(child), signal).unwrap();
}

/// Says in the second attempt whether the process that the first one noted is alive.
const LOOK: &str =
    "if [ $n = 2 ]; then kill -0 $(cat pid) 2>/dev/null && echo alive || echo gone; exit; fi";

#[test]
fn a_timeout_is_retried_and_ends_with_124() {
    let folder = Folder::new();
    let ran = folder.run(&["-n", "2", "--attempt-timeout", "50ms"], "sleep 3600");
    assert!(ran.status == Some(124) && ran.stderr.contains("attempt 2 timed out"), "{ran:?}");
    let ran = folder.run(&["-n", "unlimited", "--deadline", "50ms"], "sleep 3600");
    assert!(
        ran.status == Some(124) && ran.stderr.contains("the deadline allows no other"),
        "{ran:?}"
    );
}

#[cfg(target_os = "linux")]
#[test]
fn a_grandchild_that_ignores_term_or_leaves_the_session_is_gone_before_the_next_attempt() {
    let stubborn = r#"sh -c 'trap "" TERM; echo $$ > pid; exec sleep 3600'"#;
    for first in [format!("{stubborn} & wait"), format!("(setsid {stubborn} &); sleep 3600")] {
        let options = ["--attempt-timeout", "1s", "--kill-after", "100ms"];
        let folder = Folder::new();
        assert_eq!(folder.run(&options, &format!("{LOOK}; {first}")).stdout, "gone\n");
        assert!(!folder.is_alive("pid"));
    }
}

#[test]
fn a_timed_out_command_gets_term_first_and_its_output_is_kept() {
    let script = "trap 'echo tidied; exit 0' TERM; echo started; sleep 3600 & wait";
    let ran = Folder::new().run(&["--deadline", "1s", "--kill-after", "1h"], script);
    assert_eq!((ran.status, ran.stdout.as_str()), (Some(124), "started\ntidied\n"));
}

#[cfg(target_os = "linux")]
#[test]
fn what_a_failed_attempt_left_running_is_gone_too() {
    let ran = Folder::new().run(&[], &format!("{LOOK}; sleep 3600 & echo $! > pid; false"));
    assert_eq!(ran.stdout, "gone\n");
}

#[test]
fn a_daemon_of_a_success_or_of_the_clean_up_lives_on() {
    let daemon = "sleep 3600 > /dev/null 2>&1 & echo $! > pid";
    let folder = Folder::new();
    for (options, script) in
        [(&[][..], daemon), (&["-n", "2", "--on-retry", daemon], "sleep 3600 & false")]
    {
        folder.run(options, script);
        assert!(folder.is_alive("pid"));
        folder.bash("kill $(cat pid)");
    }
}

#[test]
fn the_deadline_covers_the_clean_up() {
    assert_eq!(
        Folder::new().run(&["--deadline", "1s", "--on-retry", "sleep 3600"], "exit 5").status,
        Some(5)
    );
}

#[test]
fn a_signal_reaches_the_command_and_ends_the_retrying() {
    let cases =
        [("trap 'exit 9' TERM;", Signal::TERM, 9), ("", Signal::TERM, 143), ("", Signal::HUP, 129)];
    for (trap, signal, status) in cases {
        let folder = Folder::new();
        let script = format!("{trap} echo attempt $n; sleep 3600 & echo ready >&2; wait");
        let mut child = folder.command(&[], &script).spawn().unwrap();
        read_line(&mut child.stderr);
        send(&child, signal);
        let ran = finish(child);
        assert_eq!((ran.status, ran.stdout.as_str()), (Some(status), "attempt 1\n"));
    }
}

#[test]
fn a_signal_ends_a_wait() {
    let folder = Folder::new();
    let mut child = folder.command(&["--delay", "1h"], "echo >> runs; false").spawn().unwrap();
    read_line(&mut child.stderr);
    send(&child, Signal::TERM);
    assert_eq!((finish(child).status, folder.read("runs").as_str()), (Some(143), "\n"));
}

#[test]
fn a_signal_ends_the_delivery_to_a_reader_that_has_stalled() {
    let folder = Folder::new();
    let mut child = folder.command(&[], "seq 500000").spawn().unwrap();
    read_line(&mut child.stdout);
    send(&child, Signal::TERM);
    assert_eq!(child.wait().unwrap().code(), Some(143));
}

#[test]
fn a_command_that_crashes_is_retried_and_gives_128_plus_the_signal() {
    let ran = Folder::new().run(&["-n", "2"], "kill -KILL $$");
    assert!(
        ran.status == Some(137) && ran.stderr.contains("attempt 2 was killed by signal 9"),
        "{ran:?}"
    );
}

#[test]
fn a_user_signal_is_only_passed_on() {
    let folder = Folder::new();
    let script = "[ $n = 2 ] && exit; trap 'exit 1' USR1; sleep 3600 & echo ready >&2; wait";
    let mut child = folder.command(&[], script).spawn().unwrap();
    read_line(&mut child.stderr);
    send(&child, Signal::USR1);
    let status = child.wait().unwrap();
    assert_eq!((status.code(), status.signal()), (Some(0), None));
}

#[cfg(target_os = "linux")]
#[test]
fn a_signal_that_is_ignored_stays_ignored() {
    let ran = Folder::new()
        .bash("trap '' HUP; $WITHSTAND run -- sh -c 'kill -HUP $PPID $$; echo survived'");
    assert_eq!((ran.status, ran.stdout.as_str()), (Some(0), "survived\n"));
}

#[test]
fn a_signal_ends_a_run_whose_error_output_has_stalled() {
    let folder = Folder::new();
    let mut child =
        folder.command(&["--on-retry", "touch cleaned"], "seq 500000; false").spawn().unwrap();
    read_line(&mut child.stderr);
    send(&child, Signal::TERM);
    assert_eq!((child.wait().unwrap().code(), folder.path("cleaned").exists()), (Some(143), false));
}

#[cfg(target_os = "linux")]
#[test]
fn what_a_poll_that_was_not_ready_left_running_is_gone_too() {
    let script = format!("{LOOK}; sleep 3600 > /dev/null 2>&1 & echo $! > pid");
    assert_eq!(Folder::new().run(&["--until-output", "gone|alive"], &script).stdout, "gone\n");
}

#[test]
fn a_stop_pattern_holds_for_an_attempt_that_timed_out() {
    let options = ["--attempt-timeout", "1s", "--stop-on-output", "fatal"];
    let ran = Folder::new().run(&options, "echo fatal $n; sleep 3600");
    assert_eq!((ran.status, ran.stdout.as_str()), (Some(124), "fatal 1\n"));
}

#[test]
fn a_script_does_not_go_on_to_its_next_line_when_it_is_ended() {
    let folder = Folder::new();
    let script = "for i in $(seq 30); do (sleep 3600; touch next) & done; wait";
    assert_eq!(folder.run(&["--deadline", "1s"], script).status, Some(124));
    assert!(!folder.path("next").exists());
}
