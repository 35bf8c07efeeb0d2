//! What goes to one node as a whole, and what a node may answer in place of running it.

use tessera_protocol::{SLOTS, parse_integer, slot};

use crate::engine::job::Sent;
use crate::net::reply::split_request;

/// One command, or a transaction from MULTI to EXEC, with any WAIT that follows it.
#[derive(Default)]
pub(super) struct Request {
    pub(super) bytes: Vec<u8>,
    pub(super) commands: Vec<Sent>,
    pub(super) slot: u16,
    pub(super) waits: bool,
    /// Its operation's place among those in flight.
    pub(super) operation: usize,
    /// Its latest sending.
    pub(super) attempt: Attempt,
    pub(super) setbacks: u32,
    /// When it met the first of those.
    pub(super) troubled_since: u64,
    /// Since when it has had no working server.
    pub(super) down_since: Option<u64>,
}

#[derive(Default)]
pub(super) struct Attempt {
    /// The reply to ASKING comes first.
    pub(super) is_asking: bool,
    pub(super) replies: usize,
    /// The errors among the replies, by place. They count only if no setback follows.
    pub(super) errors: Vec<(usize, Vec<u8>)>,
    pub(super) setback: Option<Setback>,
}

impl Request {
    /// Takes the next request off a job's encoded commands.
    pub(super) fn fill(&mut self, bytes: &mut &[u8], sent: &mut impl Iterator<Item = Sent>) {
        let (mut found, mut in_transaction) = (None, false);
        self.bytes.clear();
        self.commands.clear();
        self.setbacks = 0;
        self.down_since = None;
        self.waits = false;
        for sent in sent {
            let (command, rest) = split_request(bytes);
            let name = command.leaves().next().unwrap_or_default();
            let is = |word: &str| name.eq_ignore_ascii_case(word.as_bytes());
            in_transaction = is("MULTI") || in_transaction && !is("EXEC") && !is("DISCARD");
            found = found.or_else(|| slot_of(command.leaves()));
            // Commands without a key are spread over the nodes as keys are.
            self.slot = found.unwrap_or_else(|| slot(&sent.operation.key.to_le_bytes()));
            self.bytes
                .extend_from_slice(&bytes[..bytes.len() - rest.len()]);
            self.commands.push(sent);
            *bytes = rest;
            if !in_transaction && !starts_with_wait(rest) {
                break;
            }
            self.waits = !in_transaction;
        }
    }

    pub(super) fn blocks(&self) -> bool {
        self.commands.iter().any(|sent| sent.blocks)
    }
}

/// WAIT speaks only for the writes of its own connection.
fn starts_with_wait(commands: &[u8]) -> bool {
    let is_start = |start: &[u8]| {
        (commands.get(..start.len())).is_some_and(|it| it.eq_ignore_ascii_case(start))
    };
    is_start(b"*3\r\n$4\r\nWAIT\r\n") || is_start(b"*4\r\n$7\r\nWAITAOF\r\n")
}

/// The slot of a command's first key. Where this guesses wrong, MOVED puts it right.
pub(super) fn slot_of<'a>(mut words: impl Iterator<Item = &'a [u8]>) -> Option<u16> {
    let name = words.next()?;
    let is_any = |names: &[&str]| {
        names
            .iter()
            .any(|known| name.eq_ignore_ascii_case(known.as_bytes()))
    };
    let skipped = if is_any(&["XREAD", "XREADGROUP"]) {
        words.find(|word| word.eq_ignore_ascii_case(b"STREAMS"))?;
        0
    } else if is_any(&[
        "EVAL",
        "EVALSHA",
        "EVAL_RO",
        "EVALSHA_RO",
        "FCALL",
        "FCALL_RO",
    ]) {
        2
    } else {
        is_any(&["XGROUP", "XINFO", "OBJECT", "MEMORY", "BITOP"]).into()
    };
    words.nth(skipped).map(slot)
}

/// An error that says that the command did not run, and may be sent again.
#[derive(Debug, PartialEq)]
pub(super) enum Setback {
    Moved(Redirection),
    Ask(Redirection),
    TryAgain,
    /// The slot has no working primary at the moment.
    Down,
}

#[derive(Debug, PartialEq)]
pub(super) struct Redirection {
    pub(super) slot: u16,
    pub(super) host: Vec<u8>,
    pub(super) port: u16,
}

impl Setback {
    pub(super) fn parse(error: &[u8]) -> Option<Self> {
        let mut words = error.split(|byte| *byte == b' ');
        match words.next()? {
            b"MOVED" => Some(Redirection::parse(words).map_or(Self::Down, Self::Moved)),
            b"ASK" => Some(Redirection::parse(words).map_or(Self::TryAgain, Self::Ask)),
            b"TRYAGAIN" => Some(Self::TryAgain),
            b"CLUSTERDOWN" | b"LOADING" | b"MASTERDOWN" | b"UNBLOCKED" => Some(Self::Down),
            _ => None,
        }
    }
}

impl Redirection {
    fn parse<'a>(mut words: impl Iterator<Item = &'a [u8]>) -> Option<Self> {
        let number = |digits| u16::try_from(parse_integer(digits)?).ok();
        let slot = number(words.next()?).filter(|slot| *slot < SLOTS as u16)?;
        let mut endpoint = words.next()?.rsplitn(2, |byte| *byte == b':');
        let port = number(endpoint.next()?)?;
        let host = endpoint.next().filter(|host| *host != b"?")?.to_vec();
        Some(Self { slot, host, port })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_first_key() {
        for command in [
            "get k",
            "EVAL return 1 k a",
            "XREADGROUP GROUP g c streams k >",
            "XGROUP CREATE k g $",
        ] {
            let words = command.split(' ').map(str::as_bytes);
            assert_eq!(slot_of(words), Some(slot(b"k")), "{command}");
        }
    }

    #[test]
    fn reads_redirections() {
        let (slot, host, port) = (7, b"::1".to_vec(), 7000);
        let ask = Setback::Ask(Redirection { slot, host, port });
        assert_eq!(Setback::parse(b"ASK 7 ::1:7000"), Some(ask));
        for unusable in ["MOVED 16384 h:1", "MOVED 1 ?:1", "MOVED 1 h:65536", "MOVED"] {
            assert_eq!(Setback::parse(unusable.as_bytes()), Some(Setback::Down));
        }
        assert_eq!(Setback::parse(b"CROSSSLOT Keys"), None);
    }
}
