//! The binary as the leader of a session on a real pseudo-terminal.
#![cfg(target_os = "linux")]

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::Child;

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{LocalModes, tcgetattr};

use crate::support::*;

struct Terminal {
    keyboard: File,
    screen: String,
    child: Child,
    folder: Folder,
}

impl Terminal {
    fn run(options: &[&str], script: &str) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = openpt(flags).unwrap();
        unlockpt(&master).unwrap();
        let (device, folder) = (ioctl_tiocgptpeer(&master, flags).unwrap(), Folder::new());
        let end = || device.try_clone().unwrap();
        let mut command = folder.program("setsid");
        // The test runner may itself have been started with interrupts ignored.
        command.args(["--ctty", "env", "--default-signal=INT", BINARY]);
        command.args(folder.command(options, script).get_args());
        let child = command.stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();
        Self { keyboard: master.into(), screen: String::new(), child, folder }
    }

    fn expect(&mut self, text: &str) {
        while !self.screen.contains(text) {
            let mut byte = [0];
            assert!(
                self.keyboard.read_exact(&mut byte).is_ok(),
                "no {text:?} in {:?}",
                self.screen
            );
            self.screen.push(byte[0].into());
        }
        self.screen.clear();
    }

    fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }
}

#[test]
fn a_command_that_prompts_works_in_each_attempt_also_under_a_timeout() {
    let script = r#"[ -t 1 ] && printf 'word %s? ' $n; read word < /dev/tty; [ "$word" = right ]"#;
    let mut terminal = Terminal::run(&["--attempt-timeout", "1h"], script);
    for (prompt, answer) in [("word 1? ", "wrong\n"), ("word 2? ", "right\n")] {
        terminal.expect(prompt);
        terminal.press(answer);
    }
    assert_eq!(terminal.child.wait().unwrap().code(), Some(0));
}

#[test]
fn the_wait_is_counted_down_and_ctrl_c_ends_it_as_a_shell_expects() {
    let mut terminal = Terminal::run(&["--delay", "1h"], "false");
    terminal.expect("retrying in 3600s\r\n");
    (0..2).for_each(|_| terminal.expect("\rnext attempt in 3"));
    terminal.press("\x03");
    assert_eq!(terminal.child.wait().unwrap().signal(), Some(2));
}

#[test]
fn ctrl_c_reaches_the_command_once_and_ends_the_retrying() {
    let script = "trap 'echo INT >> log' INT; echo ready; read _; echo again; sleep 0.3; exit 3";
    let mut terminal = Terminal::run(&[], script);
    terminal.expect("ready\r\n");
    terminal.press("\x03\n");
    assert_eq!(terminal.child.wait().unwrap().code(), Some(3));
    assert_eq!(terminal.folder.read("log"), "INT\n");
}

#[test]
fn the_echo_is_back_after_a_timeout_at_a_password_prompt() {
    let script = "[ $n = 1 ] && stty -echo; echo prompt $n; read _";
    let mut terminal = Terminal::run(&["-n", "2", "--attempt-timeout", "1s"], script);
    terminal.expect("prompt 2");
    assert!(tcgetattr(&terminal.keyboard).unwrap().local_modes.contains(LocalModes::ECHO));
    assert_eq!(terminal.child.wait().unwrap().code(), Some(124));
}

#[test]
fn ctrl_c_reaches_a_command_in_a_group_of_its_own() {
    let mut terminal = Terminal::run(&[], "exec setsid sh -c 'echo ready; exec sleep 3600'");
    terminal.expect("ready\r\n");
    terminal.press("\x03");
    assert_eq!(terminal.child.wait().unwrap().signal(), Some(2));
}
