use std::io::{BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};

use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_withstand");

/// A folder in which the binary runs.
pub struct Folder(TempDir);

#[derive(Debug, PartialEq)]
pub struct Ran {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            status: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    /// A missing file reads as empty.
    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).env("WITHSTAND", BINARY);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn withstand(&self, arguments: &[&str]) -> Ran {
        self.program(BINARY).args(arguments).output().unwrap().into()
    }

    /// `withstand run OPTIONS -- sh -c SCRIPT`, with no delay unless the options give one. In the
    /// script, `$n` is the attempt's number.
    pub fn command(&self, options: &[&str], script: &str) -> Command {
        let mut command = self.program(BINARY);
        command.arg("run").args(options);
        if !options.iter().any(|option| ["--delay", "--config"].contains(option)) {
            command.args(["--delay", "0s"]);
        }
        command.args(["--", "sh", "-c", &format!("n=$WITHSTAND_ATTEMPT; {script}")]);
        command
    }

    pub fn run(&self, options: &[&str], script: &str) -> Ran {
        self.command(options, script).output().unwrap().into()
    }

    pub fn run_with_input(&self, options: &[&str], script: &str, input: Vec<u8>) -> Ran {
        let mut child = self.command(options, script).stdin(Stdio::piped()).spawn().unwrap();
        let mut pipe = child.stdin.take().unwrap();
        std::thread::spawn(move || pipe.write_all(&input));
        finish(child)
    }

    /// A script that calls the binary as `$WITHSTAND`.
    pub fn bash(&self, script: &str) -> Ran {
        self.program("bash").args(["-c", script]).output().unwrap().into()
    }

    /// Whether the process whose id is in the file `name` exists.
    pub fn is_alive(&self, name: &str) -> bool {
        let pid = rustix::process::Pid::from_raw(self.read(name).trim().parse().unwrap()).unwrap();
        rustix::process::test_kill_process(pid).is_ok()
    }
}

pub fn finish(child: Child) -> Ran {
    child.wait_with_output().unwrap().into()
}

pub fn read_line(pipe: &mut Option<impl Read>) -> String {
    let mut line = String::new();
    BufReader::with_capacity(1, pipe.as_mut().unwrap()).read_line(&mut line).unwrap();
    line
}
