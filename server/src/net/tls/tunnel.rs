//! One connection's TLS: the driver sees only ciphertext, and the core only plaintext.

use std::fmt::Display;
use std::io::{self, BufRead, Write};

use rustls::ServerConnection;
use tessera_protocol::Output;
use tessera_shard::Millis;

use super::trust::user_names;
use crate::client::Address;
use crate::config::Config;
use crate::config::transport::CertificateUser;
use crate::core::Core;
use crate::net::driver::Driver;
use crate::order::ConnectionId;

/// Output is encrypted this much at a time, as the socket takes it. So a large reply is never
/// held twice, and does not prolong a turn.
const CHUNK: usize = 128 * 1024;

#[derive(PartialEq, Eq)]
enum Phase {
    Handshake,
    Open,
    /// Nothing more passes.
    Ended,
}

pub(in crate::net) struct Tunnel {
    pub(in crate::net) id: ConnectionId,
    /// When the handshake must be finished.
    pub(in crate::net) deadline: Millis,
    tls: ServerConnection,
    remote: Address,
    user_part: CertificateUser,
    phase: Phase,
    /// The client is told this after the handshake, and is not served.
    refusal: Option<&'static str>,
    /// Why the input could not be decrypted.
    fault: Option<io::Error>,
    has_input_ended: bool,
    has_output_failed: bool,
    /// The core's send, and how much of it is encrypted.
    output: Output,
    encrypted: usize,
    /// While the driver has a send, the number of the core's bytes in it.
    under_way: Option<usize>,
}

impl Tunnel {
    pub(in crate::net) fn new(
        config: &Config,
        remote: Address,
        refusal: Option<&'static str>,
        now: Millis,
    ) -> io::Result<Box<Self>> {
        let settings = &config.transport;
        let server = settings.tls.contexts()?.server.clone();
        let mut tls = ServerConnection::new(server).map_err(io::Error::other)?;
        tls.set_buffer_limit(None);
        Ok(Box::new(Self {
            id: 0,
            deadline: now + settings.tls_handshake_timeout * 1000,
            tls,
            remote,
            user_part: settings.tls_auth_clients_user,
            phase: Phase::Handshake,
            refusal,
            fault: None,
            has_input_ended: false,
            has_output_failed: false,
            output: Output::default(),
            encrypted: 0,
            under_way: None,
        }))
    }

    /// It is open, and has nothing to send.
    pub(in crate::net) fn is_quiet(&self) -> bool {
        self.phase == Phase::Open && self.under_way.is_none()
    }

    /// `finish_handshake` and `deliver` follow.
    pub(in crate::net) fn decrypt(&mut self, bytes: &[u8], plaintext: &mut Vec<u8>) {
        if self.phase != Phase::Ended {
            self.fault = self.try_decrypt(bytes, plaintext).err();
        }
    }

    fn try_decrypt(&mut self, mut bytes: &[u8], plaintext: &mut Vec<u8>) -> io::Result<()> {
        while !bytes.is_empty() && !self.has_input_ended {
            self.tls.read_tls(&mut bytes)?;
            let state = self.tls.process_new_packets().map_err(io::Error::other)?;
            self.has_input_ended = state.peer_has_closed();
            let mut reader = self.tls.reader();
            while let Ok(chunk @ [_, ..]) = reader.fill_buf() {
                let len = chunk.len();
                plaintext.extend_from_slice(chunk);
                reader.consume(len);
            }
        }
        Ok(())
    }

    /// Tells whether the handshake has finished just now.
    pub(in crate::net) fn finish_handshake(&mut self, core: &mut Core) -> bool {
        if self.phase != Phase::Handshake || self.tls.is_handshaking() {
            return false;
        }
        self.phase = Phase::Open;
        if let Some(refusal) = self.refusal {
            let _ = self.tls.writer().write(refusal.as_bytes());
            self.fault = Some(io::Error::other("protected mode is on"));
        } else if let Some([certificate, ..]) = self.tls.peer_certificates()
            && let Some(names) = user_names(certificate, self.user_part)
        {
            core.certify(self.id, &names);
        }
        true
    }

    /// Gives the core what was decrypted, and sends what TLS itself has to answer.
    pub(in crate::net) fn deliver(
        &mut self,
        plaintext: &[u8],
        driver: &mut impl Driver,
        core: &mut Core,
    ) {
        if !plaintext.is_empty() && self.refusal.is_none() {
            core.received(self.id, plaintext);
        }
        if let Some(fault) = self.fault.take() {
            return self.fail(fault, driver, core);
        }
        if self.has_input_ended {
            core.input_ended(self.id);
        }
        self.pump(driver);
    }

    pub(in crate::net) fn send(&mut self, output: Output, driver: &mut impl Driver) {
        (self.output, self.encrypted) = (output, 0);
        self.pump(driver);
    }

    /// The driver has sent all that it was given.
    pub(in crate::net) fn sent(&mut self, driver: &mut impl Driver, core: &mut Core) {
        if let Some(len @ 1..) = self.under_way.take()
            && self.phase != Phase::Ended
        {
            let is_done = self.encrypted == self.output.len();
            core.sent(
                self.id,
                len,
                is_done.then(|| std::mem::take(&mut self.output).bytes),
            );
        }
        self.pump(driver);
    }

    pub(in crate::net) fn send_failed(&mut self, core: &mut Core) {
        (self.has_output_failed, self.output) = (true, Output::default());
        core.send_failed(self.id);
    }

    fn pump(&mut self, driver: &mut impl Driver) {
        if self.phase == Phase::Ended || self.has_output_failed {
            return;
        }
        if self.under_way.is_none() {
            let mut len = 0;
            if self.phase == Phase::Open && self.encrypted < self.output.len() {
                for piece in self.output.after(self.encrypted) {
                    let piece = &piece[..piece.len().min(CHUNK - len)];
                    // This fails only at a buffer limit, and there is none.
                    let _ = self.tls.writer().write(piece);
                    len += piece.len();
                    if len == CHUNK {
                        break;
                    }
                }
                self.encrypted += len;
            }
            if self.tls.wants_write() {
                self.under_way = Some(len);
                driver.send(self.id, self.ciphertext(len).into());
            }
        }
        if self.encrypted < self.output.len() || self.tls.wants_write() {
            driver.hurry();
        }
    }

    /// All that is ready to be sent, which is a little more than `len` bytes.
    fn ciphertext(&mut self, len: usize) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(len + len / 256 + 64);
        while self.tls.wants_write() {
            self.tls.write_tls(&mut bytes).expect("a vector has room");
        }
        bytes
    }

    pub(in crate::net) fn fail(
        &mut self,
        cause: impl Display,
        driver: &mut impl Driver,
        core: &mut Core,
    ) {
        if self.phase != Phase::Ended {
            tracing::debug!("Closed the TLS connection from {}: {cause}", self.remote);
            self.close(driver);
            self.send_failed(core);
            core.input_ended(self.id);
        }
    }

    /// Sends the last alert if that needs no waiting, as the socket is about to close.
    pub(in crate::net) fn close(&mut self, driver: &impl Driver) {
        let phase = std::mem::replace(&mut self.phase, Phase::Ended);
        if phase == Phase::Open {
            self.tls.send_close_notify();
        }
        if phase != Phase::Ended && self.under_way.is_none() {
            let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
            let _ = (driver.socket(self.id)).send_with_flags(&self.ciphertext(0), flags);
        }
    }
}
