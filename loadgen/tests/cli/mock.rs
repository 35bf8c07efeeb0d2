//! A RESP server whose replies a test decides.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use tessera_protocol::{Frame, encode_request};

const INFO: &str = "# Server\r\nredis_version:7.2.4\r\nvalkey_version:9.9\r\n";

pub(crate) type Command = Vec<Vec<u8>>;

/// Serves on a free loopback port, one command at a time. It answers the greeting and INFO itself.
pub(crate) fn serve(handler: impl FnMut(&Command, &TcpStream) + Send + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let handler = Arc::new(Mutex::new(handler));
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let handler = Arc::clone(&handler);
            stream.set_nodelay(true).unwrap();
            thread::spawn(move || {
                each_command(&stream, |command, _| match &command[0][..] {
                    b"PING" => say(&stream, "+PONG\r\n"),
                    b"INFO" => say(&stream, format!("${}\r\n{INFO}\r\n", INFO.len())),
                    b"HELLO" => say(&stream, "%1\r\n+proto\r\n:3\r\n"),
                    _ => handler.lock().unwrap()(command, &stream),
                });
            });
        }
    });
    port
}

/// Gives every command the same reply, and keeps the commands as text.
pub(crate) fn record(reply: &'static str) -> (u16, Arc<Mutex<Vec<String>>>) {
    let log = Arc::new(Mutex::new(Vec::new()));
    let writer = Arc::clone(&log);
    let port = serve(move |command, stream| {
        writer
            .lock()
            .unwrap()
            .push(String::from_utf8(command.join(&b' ')).unwrap());
        say(stream, reply);
    });
    (port, log)
}

pub(crate) fn each_command<S: Read>(mut stream: S, mut handle: impl FnMut(&Command, &mut S)) {
    let (mut input, mut chunk) = (Vec::new(), vec![0; 1 << 20]);
    while let Ok(len @ 1..) = stream.read(&mut chunk) {
        input.extend_from_slice(&chunk[..len]);
        while let Ok((Frame::Array(items), len)) = Frame::parse(&input) {
            input.drain(..len);
            let arguments = items.into_iter().map(|item| match item {
                Frame::Bulk(argument) => argument,
                other => panic!("not an argument: {other:?}"),
            });
            handle(&arguments.collect(), &mut stream);
        }
    }
}

/// The load generator may already have gone, so a failed write is no fault.
pub(crate) fn say(mut stream: &TcpStream, reply: impl AsRef<[u8]>) {
    _ = stream.write_all(reply.as_ref());
}

pub(crate) fn hang_up(stream: &TcpStream) {
    _ = stream.shutdown(Shutdown::Both);
}

pub(crate) fn array(items: &[&[u8]]) -> Vec<u8> {
    let mut out = Vec::new();
    encode_request(&mut out, items);
    out
}
