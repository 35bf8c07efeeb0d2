//! A blocking client whose every wait has a time limit.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;

use tessera_protocol::{Frame, FrameError, encode_request, split_words};

use super::notation::{Pattern, show};
use super::{PATIENCE, eventually};

pub(crate) struct Client {
    stream: TcpStream,
    input: Vec<u8>,
    /// How much of `input` has been parsed.
    taken: usize,
}

impl Client {
    pub(crate) fn connect(port: u16) -> io::Result<Self> {
        let stream = TcpStream::connect(("127.0.0.1", port))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(Self {
            stream,
            input: Vec::new(),
            taken: 0,
        })
    }

    pub(crate) fn stream(&self) -> &TcpStream {
        &self.stream
    }

    pub(crate) fn try_write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.write_all(bytes)
    }

    /// The next reply, or `None` if the server has closed the connection.
    pub(crate) fn try_read(&mut self) -> io::Result<Option<Frame>> {
        loop {
            let unread = &self.input[self.taken..];
            match Frame::parse(unread) {
                Ok((frame, length)) => {
                    self.taken += length;
                    return Ok(Some(frame));
                }
                Err(FrameError::Incomplete) => {}
                Err(FrameError::Malformed) => {
                    let start = unread[..unread.len().min(200)].escape_ascii();
                    return Err(io::Error::other(format!("malformed reply: {start}")));
                }
            }
            match self.fill() {
                Ok(0) => return Ok(None),
                Ok(_) => {}
                Err(error) => match error.kind() {
                    ErrorKind::Interrupted => {}
                    ErrorKind::ConnectionReset => return Ok(None),
                    ErrorKind::WouldBlock => return Err(io::Error::other("no reply in time")),
                    _ => return Err(error),
                },
            }
        }
    }

    fn fill(&mut self) -> io::Result<usize> {
        self.input.drain(..std::mem::take(&mut self.taken));
        let mut chunk = [0; 64 * 1024];
        let length = self.stream.read(&mut chunk)?;
        self.input.extend_from_slice(&chunk[..length]);
        Ok(length)
    }

    #[track_caller]
    pub(crate) fn write(&mut self, bytes: &[u8]) {
        self.try_write(bytes).expect("the server takes the bytes");
    }

    #[track_caller]
    pub(crate) fn read(&mut self) -> Frame {
        self.try_read().unwrap().expect("the connection stays open")
    }

    /// Sends a command, and leaves its reply unread.
    #[track_caller]
    pub(crate) fn send(&mut self, arguments: &[impl AsRef<[u8]>]) {
        self.write(&request(arguments));
    }

    #[track_caller]
    pub(crate) fn call(&mut self, arguments: &[impl AsRef<[u8]>]) -> Frame {
        self.send(arguments);
        self.read()
    }

    /// Runs a command written as in redis-cli.
    #[track_caller]
    pub(crate) fn run(&mut self, line: &str) -> Frame {
        self.call(&words(line))
    }

    /// Sends commands written as in redis-cli in one write, and reads their replies.
    #[track_caller]
    pub(crate) fn pipeline(
        &mut self,
        lines: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Vec<Frame> {
        let requests: Vec<_> = (lines.into_iter())
            .map(|line| request(&words(line.as_ref())))
            .collect();
        self.write(&requests.concat());
        requests.iter().map(|_| self.read()).collect()
    }

    /// Runs a command, and asserts its reply, written as in a transcript.
    #[track_caller]
    pub(crate) fn check(&mut self, line: &str, expected: &str) {
        self.send(&words(line));
        self.expect(expected);
    }

    /// Asserts the next reply, written as in a transcript.
    #[track_caller]
    pub(crate) fn expect(&mut self, expected: &str) {
        let reply = self.try_read().unwrap();
        let matches = Pattern::parse(expected).unwrap().matches(reply.as_ref());
        assert!(
            matches,
            "expected: {expected}\n  actual: {}",
            show(reply.as_ref())
        );
    }

    /// Repeats a command until it gives the expected reply.
    #[track_caller]
    pub(crate) fn wait_for(&mut self, line: &str, expected: &str) {
        let pattern = Pattern::parse(expected).unwrap();
        if !eventually(|| pattern.matches(Some(&self.run(line)))) {
            self.check(line, expected);
        }
    }

    /// Waits until INFO has each of these lines, which are separated by spaces.
    #[track_caller]
    pub(crate) fn await_info(&mut self, lines: &str) {
        for line in lines.split(' ') {
            self.wait_for("INFO", &format!(r#""...\n{line}\r...""#));
        }
    }

    /// Runs a command that gives an integer.
    #[track_caller]
    pub(crate) fn integer(&mut self, line: &str) -> i64 {
        match self.run(line) {
            Frame::Integer(value) => value,
            other => panic!("{line} gave {}", show(Some(&other))),
        }
    }

    /// A numeric field of INFO.
    #[track_caller]
    pub(crate) fn info(&mut self, field: &str) -> u64 {
        self.info_in("INFO", field)
    }

    /// The same, of the sections that this request asks for.
    #[track_caller]
    pub(crate) fn info_in(&mut self, request: &str, field: &str) -> u64 {
        let (Frame::Bulk(text) | Frame::Verbatim(text)) = self.run(request) else {
            panic!("INFO gives no text");
        };
        (String::from_utf8_lossy(&text).lines())
            .find_map(|line| line.strip_prefix(field)?.strip_prefix(':')?.parse().ok())
            .unwrap_or_else(|| panic!("INFO has no number {field}"))
    }
}

/// A command's bytes on the wire.
pub(crate) fn request(arguments: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_request(&mut bytes, arguments);
    bytes
}

fn words(line: &str) -> Vec<Vec<u8>> {
    split_words(line.as_bytes()).expect("balanced quotes")
}
