//! Gives each attempt the same standard input.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::process::{Child, ChildStdin, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use tempfile::SpooledTempFile;

use super::events::{Event, Reporter};
use super::output::{CHUNK, lock, no_room, spool};

pub enum Input {
    /// A terminal or another device, which the command reads for itself.
    Device,
    /// A file, and where in it this process started.
    File(File, u64),
    /// A pipe or a socket. It is read only as fast as the command reads.
    Stream(Arc<Mutex<Tape>>),
}

pub struct Tape {
    source: File,
    recorded: SpooledTempFile,
    ended: bool,
}

impl Input {
    pub fn of_this_process() -> io::Result<Self> {
        let mut source = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let kind = source.metadata()?.file_type();
        if kind.is_char_device() || source.is_terminal() {
            return Ok(Self::Device);
        }
        Ok(match source.stream_position() {
            Ok(start) => Self::File(source, start),
            Err(_) => {
                Self::Stream(Arc::new(Mutex::new(Tape { source, recorded: spool(), ended: false })))
            }
        })
    }

    /// The standard input for the next attempt.
    pub fn rewind(&mut self) -> io::Result<Stdio> {
        match self {
            Self::Device => Ok(Stdio::inherit()),
            Self::File(file, start) => file.seek(SeekFrom::Start(*start)).map(|_| Stdio::inherit()),
            Self::Stream(_) => Ok(Stdio::piped()),
        }
    }

    /// Starts feeding the child. What is new is kept for later attempts if `record` is true.
    pub fn feed(&self, child: &mut Child, record: bool, events: &Reporter) {
        let (Self::Stream(tape), Some(mut pipe)) = (self, child.stdin.take()) else { return };
        let (tape, events) = (Arc::clone(tape), events.clone());
        thread::spawn(move || {
            let played = lock(&tape).play(&mut pipe, record);
            if let Err(error) = played {
                events.send(Event::Lost(io::Error::other(format!(
                    "cannot replay the input: {error}"
                ))));
                // Closing the pipe would tell the command that it has had all its input.
                std::mem::forget(pipe);
            }
        });
    }
}

impl Tape {
    /// Returns at the end of the input, or once the command has stopped reading.
    fn play(&mut self, command: &mut ChildStdin, record: bool) -> io::Result<()> {
        self.recorded.rewind()?;
        let mut buffer = vec![0; CHUNK];
        let mut replaying = true;
        loop {
            let mut length = if replaying { self.recorded.read(&mut buffer)? } else { 0 };
            if length == 0 {
                replaying = false;
                let Some(read) = self.read_new(command, &mut buffer)? else { return Ok(()) };
                length = read;
                if record {
                    self.recorded.write_all(&buffer[..length]).map_err(no_room)?;
                }
            }
            if command.write_all(&buffer[..length]).is_err() {
                return Ok(());
            }
        }
    }

    /// Waits for input, but not for longer than the command has its end of the pipe open.
    fn read_new(&mut self, command: &ChildStdin, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        while !self.ended {
            let mut both = [
                PollFd::new(&self.source, PollFlags::IN),
                PollFd::new(command, PollFlags::empty()),
            ];
            retry_on_intr(|| poll(&mut both, None))?;
            if !both[1].revents().is_empty() {
                break;
            }
            match self.source.read(buffer) {
                Ok(0) => self.ended = true,
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
                    ) => {}
                read => return read.map(Some),
            }
        }
        Ok(None)
    }
}
