//! Keeps from a Valkey replica the commands that it lacks.
//!
//! Valkey skips a command that it cannot run, and acknowledges it all the same. So its stream is
//! read as it is sent, and its link ends before such a command's last byte. This server records few
//! of them, but as a replica it passes on whatever Redis sends.

use std::ops::Range;

use tessera_protocol::{Parsed, RequestParser, Span, parse_double_leniently, parse_integer};
use tessera_shard::{Args, valkey_reads};

use super::applier::LIMITS;
use crate::order::quoted;

/// Reads one replica's stream, from the start of a command on.
#[derive(Default)]
pub(super) struct Screen {
    parser: RequestParser,
    spans: Vec<Span>,
    /// The start of a command whose end is still to come.
    open: Vec<u8>,
}

/// A command that must not be sent.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Lacked {
    pub(super) command: String,
    /// How many of the given bytes follow it.
    pub(super) rest: usize,
}

impl Screen {
    /// Takes the stream's next bytes.
    pub(super) fn pass(&mut self, bytes: &[u8]) -> Result<(), Lacked> {
        self.open.extend_from_slice(bytes);
        let mut rest = &self.open[..];
        loop {
            let (len, lacked) = match self.parser.parse(rest, LIMITS, &mut self.spans) {
                Ok(Parsed::Incomplete) => break,
                Ok(Parsed::Array { len }) => {
                    let words = Args::new(rest, &self.spans);
                    (len, lacks(words).then(|| quoted(words)))
                }
                Ok(Parsed::Inline { len, .. }) => (len, None),
                Err(_) => (rest.len(), Some(quoted([rest]))),
            };
            rest = &rest[len..];
            if let Some(command) = lacked {
                return Err(Lacked {
                    command,
                    rest: rest.len(),
                });
            }
        }
        if rest.len() < self.open.len() {
            self.open = rest.to_vec();
        }
        Ok(())
    }
}

fn is_among(word: Option<&[u8]>, choices: &[&str]) -> bool {
    word.is_some_and(|word| {
        choices
            .iter()
            .any(|it| word.eq_ignore_ascii_case(it.as_bytes()))
    })
}

/// Redis also reads a double, or the end of a range, in hexadecimal or after spaces, and rounds one
/// that is just out of range to zero or infinity.
fn is_odd_number(word: &[u8]) -> bool {
    let text = word.strip_prefix(b"(").unwrap_or(word);
    parse_double_leniently(text).is_some_and(|value| {
        let mut mantissa = text.iter().take_while(|byte| !matches!(byte, b'e' | b'E'));
        text.iter()
            .any(|byte| matches!(byte, b'x' | b'X' | ..=b' '))
            || (value == 0.0 || value.is_infinite())
                && mantissa.any(|byte| matches!(byte, b'1'..=b'9'))
    })
}

/// Whether Valkey 9.1 refuses a write that Redis 8.8 has taken.
fn lacks(mut words: Args) -> bool {
    let name = words.next().unwrap_or_default().to_ascii_lowercase();
    let has_after =
        |skipped: usize, choices| words.skip(skipped).any(|it| is_among(Some(it), choices));
    let has_odd_number =
        |places: Range<usize>| words.take(places.end).skip(places.start).any(is_odd_number);
    match &*name {
        b"delex" | b"increx" | b"trimslots" | b"xackdel" | b"xcfgset" | b"xdelex"
        | b"xidmprecord" | b"xnack" => true,
        b"ardel" | b"ardelrange" | b"arinsert" | b"armset" | b"arring" | b"arseek" | b"arset" => {
            true
        }
        b"set" => has_after(2, &["IFNE", "IFDEQ", "IFDNE"]),
        b"bitop" => !is_among(words.get(0), &["AND", "OR", "XOR", "NOT"]),
        b"zunionstore" | b"zinterstore" => {
            let keys = words.get(1).and_then(parse_integer).unwrap_or(0);
            let options = (keys as usize).saturating_add(2);
            has_after(options, &["COUNT"]) || words.skip(options).any(is_odd_number)
        }
        b"zadd" | b"geoadd" => {
            let is_option =
                |word: &&[u8]| is_among(Some(word), &["NX", "XX", "GT", "LT", "CH", "INCR"]);
            let width = if name == b"zadd" { 2 } else { 3 };
            let mut entries = words.skip(1).skip_while(is_option).enumerate();
            entries.any(|(at, word)| at % width < width - 1 && is_odd_number(word))
        }
        b"zincrby" => has_odd_number(1..2),
        b"zremrangebyscore" => has_odd_number(1..3),
        b"zrangestore" => has_after(4, &["BYSCORE"]) && has_odd_number(2..4),
        b"georadius" => has_odd_number(1..4),
        b"georadiusbymember" => has_odd_number(2..3),
        b"geosearchstore" => (words.skip(1).zip(words.skip(2)))
            .any(|(before, word)| is_odd_number(word) && !is_among(Some(before), &["FROMMEMBER"])),
        b"xadd" | b"xtrim" => has_stream_option(words),
        // Valkey takes no option after the fields.
        b"hsetex" | b"hpexpireat" => {
            let width = if name == b"hsetex" { 2 } else { 1 };
            let mut fields = words
                .skip(1)
                .skip_while(|it| !is_among(Some(it), &["FIELDS"]));
            fields.nth(1).and_then(parse_integer) != Some(fields.count().div_ceil(width) as i64)
        }
        b"restore" | b"restore-asking" => !words.get(2).is_some_and(valkey_reads),
        b"function" => {
            is_among(words.get(0), &["RESTORE"]) && !words.get(1).is_some_and(valkey_reads)
        }
        // The commands of Redis's modules.
        _ => name.contains(&b'.'),
    }
}

/// Looks among the options of XADD or XTRIM, which end at an entry's id.
fn has_stream_option(mut args: Args) -> bool {
    args.next();
    loop {
        if args.keyword("MAXLEN") || args.keyword("MINID") || args.keyword("LIMIT") {
            _ = args.keyword("=") || args.keyword("~");
            args.next();
        } else if !args.keyword("NOMKSTREAM") {
            return is_among(
                args.get(0),
                &["KEEPREF", "DELREF", "ACKED", "IDMP", "IDMPAUTO"],
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use tessera_protocol::encode_request;

    use super::*;

    fn encoded(line: &str) -> Vec<u8> {
        let mut bytes = Vec::new();
        encode_request(&mut bytes, &line.split(' ').collect::<Vec<_>>());
        bytes
    }

    #[test]
    fn a_lacked_command_is_found_at_its_last_byte_and_data_is_not_taken_for_one() {
        let shared = "SET IFNE IFNE;XADD ACKED MAXLEN = 5 1-1 IDMP DELREF;ZUNIONSTORE d 1 COUNT;\
            BITOP or d a;HSETEX FIELDS PXAT 5 FIELDS 1 f v;HPEXPIREAT h 5 NX FIELDS 2 a b;DEL bf.add;\
            ZADD 0x1 NX 0e5 0x2 -inf 0x3";
        let lacked = "xdelex s IDS 1 1-1;SET k v IFNE w;XADD s MAXLEN = 5 ACKED 1-1 f v;BF.ADD k v;ARSET k 0 v;\
            XTRIM s MINID 5 DELREF;ZINTERSTORE d 1 a AGGREGATE count;BITOP ONE d a;RESTORE k 0 short;\
            HSETEX h FIELDS 1 f v PXAT 5;ZADD z CH 1 a 0x10 b;ZREMRANGEBYSCORE z 1 (0x2;ZINCRBY z 2e-324 a";
        for line in lacked.split(';') {
            let stream: Vec<u8> = shared.split(';').chain([line]).flat_map(encoded).collect();
            let mut screen = Screen::default();
            let first = stream
                .iter()
                .position(|byte| screen.pass(&[*byte]).is_err());
            assert_eq!(first, Some(stream.len() - 1), "{line}");
            let whole = Screen::default().pass(&[&stream[..], b"*1\r\n"].concat());
            assert_eq!(whole.map_err(|lacked| lacked.rest), Err(4));
        }
    }
}
