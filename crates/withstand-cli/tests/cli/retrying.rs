use std::os::unix::ffi::OsStrExt;

use crate::support::*;

#[test]
fn it_retries_until_a_success_with_one_line_for_each_retry() {
    let ran = Folder::new().run(&["--stream"], "echo $n; [ $n = 3 ] || exit 7");
    assert_eq!((ran.status, ran.stdout.as_str()), (Some(0), "1\n2\n3\n"));
    assert_eq!(
        ran.stderr,
        "withstand: attempt 1 exited with 7; retrying in 0s\n\
         withstand: attempt 2 exited with 7; retrying in 0s\n"
    );
}

#[test]
fn it_makes_four_attempts_and_exits_with_the_commands_status() {
    let ran = Folder::new().run(&[], "exit $((40 + n))");
    assert_eq!(ran.status, Some(44));
    assert!(ran.stderr.ends_with("attempt 4 exited with 44, and no attempt is left\n"), "{ran:?}");
    assert_eq!(Folder::new().run(&["--quiet"], "exit 3").stderr, "");
}

#[test]
fn it_has_no_budget_or_breaker() {
    assert_eq!(Folder::new().run(&["--attempts", "100"], "[ $n = 100 ]").status, Some(0));
}

#[test]
fn it_does_not_wait_after_the_last_attempt_or_for_one_that_would_be_too_late() {
    let folder = Folder::new();
    for limit in [["--attempts", "1"], ["--deadline", "1h"], ["--retry-for", "1h"]] {
        assert_eq!(folder.run(&[limit[0], limit[1], "--delay", "10h"], "exit 9").status, Some(9));
    }
}

#[test]
fn its_default_delay_is_about_a_second() {
    let mut child =
        Folder::new().program(BINARY).current_dir("/").args(["run", "false"]).spawn().unwrap();
    let line = read_line(&mut child.stderr);
    child.kill().and_then(|()| child.wait()).unwrap();
    let seconds: f64 =
        line.split(" in ").nth(1).unwrap().split('s').next().unwrap().parse().unwrap();
    assert!((0.5..=1.0).contains(&seconds), "{line}");
}

#[test]
fn arguments_pass_as_they_are() {
    let folder = Folder::new();
    let mut command = folder.program(BINARY);
    command.args(["run", "printf", "[%s]", "a b", "$HOME;*", "", "--attempts", "--"]);
    let output = command.arg(std::ffi::OsStr::from_bytes(b"\xff")).output().unwrap();
    assert_eq!(output.stdout, b"[a b][$HOME;*][][--attempts][--][\xff]");
}

#[test]
fn exit_statuses_choose_what_is_retried() {
    let stops_at =
        |options: &[&str]| Folder::new().run(&[&["-n", "9"], options].concat(), "exit $n").status;
    assert_eq!(stops_at(&["--retry-on-exit", "1,2-4"]), Some(5));
    assert_eq!(stops_at(&["--stop-on-exit", "3"]), Some(3));
    assert_eq!(stops_at(&["--retry-on-exit", "1-8", "--stop-on-exit", "2"]), Some(2));
}

#[test]
fn patterns_choose_what_is_retried() {
    let script = r"case $n in 1) printf 'a\nbusy\r\n';; 2) printf 'bu' >&2; printf 'sy' >&2;; 3) echo not busy;; esac; exit $n";
    let folder = Folder::new();
    assert_eq!(folder.run(&["--retry-on-output", "^busy$"], script).status, Some(3));
    assert_eq!(
        folder.run(&["--retry-on-output", "^busy$", "--retry-on-exit", "3"], script).status,
        Some(4)
    );
    assert_eq!(folder.run(&["--stream", "--stop-on-output", "not"], script).status, Some(3));
    assert_eq!(
        folder.run(&["--retry-on-output", r"(?i)\bgröße \d"], "echo Größe $n; exit $n").status,
        Some(4)
    );
    assert_eq!(folder.run(&["--retry-on-output", "busy"], "echo busy $n").stdout, "busy 1\n");
}

#[test]
fn a_pattern_is_found_anywhere_in_a_very_long_line() {
    let script = "head -c 131070 /dev/zero; printf busy; head -c 500000 /dev/zero; exit $n";
    assert_eq!(
        Folder::new().run(&["-n", "2", "--retry-on-output", "busy"], script).status,
        Some(2)
    );
}

#[test]
fn a_success_can_be_polled_until_its_output_matches() {
    let folder = Folder::new();
    let ready = folder.run(&["--until-output", "state 3"], "echo state $n");
    assert_eq!((ready.status, ready.stdout.as_str()), (Some(0), "state 3\n"));
    assert_eq!(folder.run(&["--until-output", "never"], "echo state $n").status, Some(1));
}

#[test]
fn the_clean_up_runs_between_attempts_and_its_failure_ends_the_retrying() {
    let folder = Folder::new();
    let clean_up = "echo noise; cat; echo clean $WITHSTAND_ATTEMPT $WITHSTAND_STATUS >> log";
    let script = "cat; echo run >> log; exit 5";
    let ran = folder.run_with_input(&["-n", "3", "--on-retry", clean_up], script, b"input".into());
    assert_eq!(
        (folder.read("log").as_str(), ran.stdout.as_str()),
        ("run\nclean 1 5\nrun\nclean 2 5\nrun\n", "input")
    );

    let ran = folder.run(&["--on-retry", "exit 3"], "echo $n; exit 5");
    assert_eq!((ran.status, ran.stdout.as_str()), (Some(5), "1\n"));
    assert!(ran.stderr.contains("--on-retry command exited with 3; not retrying"));
}

#[test]
fn a_policy_comes_from_a_file_and_options_override_it() {
    let folder = Folder::new();
    folder.write("p.toml", "[policy.deploy]\nattempts = 6\nbackoff = '1ms'");
    let from_file = ["--config", "p.toml", "--policy", "deploy"];
    assert_eq!(folder.run(&from_file, "exit $n").status, Some(6));
    assert_eq!(folder.run(&[&from_file[..], &["-n", "2"]].concat(), "exit $n").status, Some(2));
    let unknown = folder.run(&["--config", "p.toml", "--policy", "deplyo"], "true");
    assert_eq!(unknown.status, Some(125));
    assert!(unknown.stderr.contains(r#"has no policy "deplyo", only ["deploy"]"#), "{unknown:?}");
}

#[test]
fn a_command_that_cannot_start_is_not_retried() {
    let folder = Folder::new();
    folder.write("data", "");
    for (program, status) in [("no-such-command", 127), ("./data", 126)] {
        let ran = folder.withstand(&["run", "--delay", "10h", "--", program]);
        assert_eq!((ran.status, ran.stderr.lines().count()), (Some(status), 1), "{ran:?}");
    }
}

#[test]
fn a_bad_option_is_status_125_and_names_its_cause() {
    let cases: [(&[&str], _); 8] = [
        (&["--delay", "5"], r#"write "5s" or "5ms""#),
        (&["--attempts", "0"], "from 1"),
        (&["--deadline", "0s"], "longer than zero"),
        (&["--retry-on-exit", "9-3"], "like 1,70-79"),
        (&["--retry-on-output", "("], "unclosed group"),
        (&["--delay", "9s", "--max-delay", "1s"], "longer than --max-delay"),
        (&["--timeout", "1s"], "use --attempt-timeout"),
        (&["--policy", "p"], "--config"),
    ];
    let folder = Folder::new();
    for (options, cause) in cases {
        let ran = folder.run(options, "touch ran");
        assert!(ran.status == Some(125) && ran.stderr.contains(cause), "{ran:?}");
    }
    assert!(!folder.path("ran").exists());
}

#[test]
fn a_script_needs_no_interpreter_line_and_a_broken_one_is_pointed_out() {
    let folder = Folder::new();
    let ran = folder.bash("echo 'echo plain' > s; chmod +x s; $WITHSTAND run ./s");
    assert_eq!((ran.status, ran.stdout.as_str()), (Some(0), "plain\n"));
    let ran = folder.bash(r"printf '#!/bin/sh\r\n' > s; $WITHSTAND run ./s");
    assert!(ran.status == Some(127) && ran.stderr.contains("check its `#!` line"), "{ran:?}");
}
