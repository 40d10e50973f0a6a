//! Holds an attempt's output back, or passes it on, and looks for patterns in it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use regex::bytes::Regex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tempfile::SpooledTempFile;

use super::Options;
use super::events::{Event, Reporter};

/// What a pipe holds. It is also the longest line that is matched in one piece.
pub const CHUNK: usize = 64 * 1024;

/// A buffer that moves to an unnamed temporary file once it holds 1 MiB.
pub fn spool() -> SpooledTempFile {
    SpooledTempFile::new(1 << 20)
}

pub fn no_room(error: io::Error) -> io::Error {
    io::Error::other(format!("no temporary file to keep it in (see TMPDIR): {error}"))
}

/// Whether standard output is a pipe that nobody reads any more.
pub fn reader_has_gone() -> bool {
    let stdout = io::stdout();
    let mut pipe = [PollFd::new(&stdout, PollFlags::empty())];
    poll(&mut pipe, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
}

/// Which of the patterns were found.
#[derive(Clone, Copy, Default)]
pub struct Matches {
    pub retry: bool,
    pub stop: bool,
    pub until: bool,
}

/// The output of one attempt.
#[derive(Clone)]
pub struct Output {
    held: Option<Arc<Mutex<SpooledTempFile>>>,
    patterns: [Option<Regex>; 3],
    found: Arc<Mutex<[bool; 3]>>,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Output {
    pub fn new(options: &Options, live: bool) -> Self {
        let patterns = [&options.retry_on_output, &options.stop_on_output, &options.until_output];
        let held = (!live).then(|| Arc::new(Mutex::new(spool())));
        Self { held, patterns: patterns.map(Option::clone), found: Arc::default() }
    }

    pub fn is_held(&self) -> bool {
        self.held.is_some()
    }

    pub fn matches(&self) -> Matches {
        let [retry, stop, until] = *lock(&self.found);
        Matches { retry, stop, until }
    }

    /// Pipes only what must be read here. The rest goes straight on, so a terminal stays one.
    pub fn connect(&self, command: &mut Command) {
        if self.has_patterns() {
            command.stderr(Stdio::piped());
        }
        if self.has_patterns() || self.is_held() {
            command.stdout(Stdio::piped());
        }
    }

    fn has_patterns(&self) -> bool {
        self.patterns.iter().any(Option::is_some)
    }

    /// Starts reading the child's pipes, and returns how many there are.
    pub fn read(&self, child: &mut Child, events: &Reporter) -> usize {
        let passing = Self { held: None, ..self.clone() };
        let stdout = child.stdout.take().map(|pipe| self.clone().spawn(pipe, io::stdout(), events));
        let stderr = child.stderr.take().map(|pipe| passing.spawn(pipe, io::stderr(), events));
        stdout.iter().chain(&stderr).count()
    }

    fn spawn(
        self,
        pipe: impl Read + Send + 'static,
        onward: impl AsFd + Send + 'static,
        events: &Reporter,
    ) {
        let events = events.clone();
        thread::spawn(move || {
            let result = Outlet::of(onward.as_fd()).and_then(|onward| self.pump(pipe, onward));
            // With the pipe closed, the command learns for itself that the reader has gone.
            if let Some(error) = result.err().filter(|it| it.kind() != io::ErrorKind::BrokenPipe) {
                events.send(Event::Lost(cannot_keep(error)));
            }
            events.send(Event::OutputEnded)
        });
    }

    fn pump(&self, pipe: impl Read, mut onward: Outlet) -> io::Result<()> {
        // Unlike a buffer of zeros, this costs a quiet command no pages.
        let (mut pipe, mut line) = (BufReader::with_capacity(CHUNK, pipe), Vec::new());
        loop {
            let chunk = pipe.fill_buf()?;
            if chunk.is_empty() {
                if !line.is_empty() {
                    self.search(&line);
                }
                return Ok(());
            }
            if self.has_patterns() {
                self.search_lines(&mut line, chunk);
            }
            match &self.held {
                Some(held) => lock(held).write_all(chunk).map_err(no_room)?,
                None => onward.write_all(chunk)?,
            }
            pipe.consume(pipe.buffer().len());
        }
    }

    /// `line` keeps the unfinished line between chunks.
    fn search_lines(&self, line: &mut Vec<u8>, chunk: &[u8]) {
        for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
            line.extend_from_slice(piece);
            if let Some(whole) = line.strip_suffix(b"\n") {
                self.search(whole.strip_suffix(b"\r").unwrap_or(whole));
                line.clear();
            } else if line.len() > 2 * CHUNK {
                // The pieces of a very long line overlap, so that a match is not cut in two.
                self.search(line);
                line.drain(..line.len() - CHUNK);
            }
        }
    }

    fn search(&self, line: &[u8]) {
        for (which, pattern) in self.patterns.iter().enumerate() {
            if pattern.as_ref().is_some_and(|pattern| pattern.is_match(line)) {
                lock(&self.found)[which] = true;
            }
        }
    }

    /// Copies what was held to standard error, since another attempt will follow.
    pub fn divert(&self) -> io::Result<()> {
        let Some(held) = &self.held else { return Ok(()) };
        let (held, mut stderr) = (&mut *lock(held), Outlet::of(io::stderr().as_fd())?);
        let mut last = [b'\n'];
        if held.seek(SeekFrom::End(-1)).is_ok() {
            held.read_exact(&mut last)?;
        }
        // The retries go on even if nobody reads standard error.
        let _ = copy(held, &mut stderr)
            .and_then(|()| stderr.write_all(if last == *b"\n" { b"" } else { b"\n" }));
        Ok(())
    }

    /// Copies what was held to standard output. Returns false if the reader went away first.
    pub fn deliver(&self) -> io::Result<bool> {
        let Some(held) = &self.held else { return Ok(true) };
        match copy(&mut lock(held), &mut Outlet::of(io::stdout().as_fd())?) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
            result => result.map(|()| true).map_err(cannot_keep),
        }
    }
}

fn cannot_keep(error: io::Error) -> io::Error {
    io::Error::other(format!("cannot pass on the output: {error}"))
}

fn copy(held: &mut SpooledTempFile, to: &mut Outlet) -> io::Result<()> {
    let length = held.seek(SeekFrom::End(0))?.min(CHUNK as u64);
    held.rewind()?;
    io::copy(&mut BufReader::with_capacity(length as usize, held), to).map(drop)
}

/// One of this process's outputs, unbuffered. Another process may have made it non-blocking.
struct Outlet(File);

impl Outlet {
    fn of(output: BorrowedFd<'_>) -> io::Result<Self> {
        Ok(Self(output.try_clone_to_owned()?.into()))
    }
}

impl Write for Outlet {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match self.0.write(bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    poll(&mut [PollFd::new(&self.0, PollFlags::OUT)], None)?;
                }
                written => return written,
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
