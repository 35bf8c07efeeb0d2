//! Reads the commands of an append-only file, and tells a torn tail from damage.
//!
//! The syntax is stricter than a client's: every byte is checked, and what is unfinished must be the
//! start of something valid.

use std::io;
use std::ops::Range;

use tessera_protocol::Span;
use tessera_shard::Args;

use super::replay::Replay;
use super::{LoadError, Progress};
use crate::command::replay::resolve;

const READ_BYTES: usize = 256 << 10;
/// How many commands are parsed before they run, so that their keys can be prefetched.
const GROUP: usize = 32;
/// How much of a torn tail is searched for a whole command, and how many starts are tried.
const SEARCHED_BYTES: u64 = 1 << 20;
const SEARCHED_STARTS: usize = 64;

/// The end of a file that was being written when its server stopped.
pub(super) struct Torn {
    /// Where the last whole command or transaction ends.
    pub(super) offset: u64,
    pub(super) what: &'static str,
}

/// Why parsing stopped.
enum Stop {
    /// The input has to be at least this long.
    Short(usize),
    /// As `Short`, and a line break has to end there.
    ShortArgument(usize),
    Damaged(&'static str),
    /// The command is well formed, but cannot be obeyed.
    Misplaced(&'static str),
}

const MALFORMED: &str = "a command is malformed";
const BAD_SYNTAX: Stop = Stop::Damaged(MALFORMED);

/// Reads a line that is `mark` and a number, and moves `at` past it.
#[inline(always)]
fn number(input: &[u8], at: &mut usize, mark: u8) -> Result<usize, Stop> {
    let byte = |at: usize| input.get(at).copied().ok_or(Stop::Short(at + 1));
    if byte(*at)? != mark {
        return Err(BAD_SYNTAX);
    }
    let (mut value, mut end) = (0u32, *at + 1);
    while let digit @ b'0'..=b'9' = byte(end)? {
        let shifted = value.checked_mul(10);
        value = (shifted.and_then(|value| value.checked_add((digit - b'0').into())))
            .ok_or(BAD_SYNTAX)?;
        end += 1;
    }
    if end == *at + 1 || byte(end)? != b'\r' || byte(end + 1)? != b'\n' {
        return Err(BAD_SYNTAX);
    }
    *at = end + 2;
    Ok(value as usize)
}

/// Appends the words of the command that `input` starts with, and tells its length.
#[inline]
fn command(input: &[u8], spans: &mut Vec<Span>) -> Result<usize, Stop> {
    let mut at = 0;
    let count = number(input, &mut at, b'*')?;
    for _ in 0..count {
        let len = number(input, &mut at, b'$')?;
        let end = at + len;
        if end > u32::MAX as usize {
            return Err(Stop::Damaged("a command is longer than 4 GiB"));
        }
        match input.get(end..).unwrap_or_default() {
            [b'\r', b'\n', ..] => {}
            [] | [b'\r'] => return Err(Stop::ShortArgument(end + 2)),
            _ => return Err(BAD_SYNTAX),
        }
        let (start, len) = (at as u32, len as u32);
        spans.push(Span::new(start, len));
        at = end + 2;
    }
    if count == 0 { Err(BAD_SYNTAX) } else { Ok(at) }
}

/// The length of the annotation, such as `#TS:1700000000`, that `input` starts with.
fn annotation(input: &[u8]) -> Result<usize, Stop> {
    let end = memchr::memchr2(b'\r', b'\n', input).unwrap_or(input.len());
    match input[end..] {
        [b'\n', ..] => Ok(end + 1),
        [b'\r', b'\n', ..] => Ok(end + 2),
        [] | [b'\r'] => Err(Stop::Short(input.len() + 1)),
        _ => Err(Stop::Damaged("an annotation is malformed")),
    }
}

/// Commands that have been parsed, without MULTI and EXEC.
#[derive(Default)]
struct Group {
    /// Each command's start in the input, and its words in `spans`, which count from that start.
    commands: Vec<(usize, Range<usize>)>,
    spans: Vec<Span>,
    /// How many are not in an unfinished transaction, and where those end.
    whole: usize,
    end: usize,
    /// Where parsing stopped, and whether that is inside a transaction.
    at: usize,
    is_open: bool,
}

impl Group {
    /// Parses from `end` on, and tells why it stopped unless it has enough commands.
    fn parse(&mut self, input: &[u8]) -> Option<Stop> {
        self.commands.clear();
        self.spans.clear();
        (self.at, self.is_open, self.whole) = (self.end, false, 0);
        while self.whole < GROUP {
            if let Err(stop) = self.step(&input[self.at..]) {
                return Some(stop);
            }
            if !self.is_open {
                (self.end, self.whole) = (self.at, self.commands.len());
            }
        }
        None
    }

    /// Each command's offset and words. `input` starts at the offset `start`.
    fn words<'a>(
        &'a self,
        input: &'a [u8],
        start: u64,
    ) -> impl Iterator<Item = (u64, Args<'a>)> + Clone {
        self.commands.iter().map(move |(at, words)| {
            let words = Args::new(&input[*at..], &self.spans[words.clone()]);
            (start + *at as u64, words)
        })
    }

    #[inline]
    fn step(&mut self, input: &[u8]) -> Result<(), Stop> {
        if input.first() == Some(&b'#') {
            return annotation(input).map(|len| self.at += len);
        }
        let first = self.spans.len();
        let len = command(input, &mut self.spans)?;
        let is_only = |name| matches!(self.spans[first..], [word] if word.of(input).eq_ignore_ascii_case(name));
        match (is_only(b"multi"), is_only(b"exec"), self.is_open) {
            (true, _, true) => return Err(Stop::Misplaced("MULTI comes inside a transaction")),
            (_, true, false) => return Err(Stop::Misplaced("EXEC comes without MULTI")),
            (false, false, _) => self.commands.push((self.at, first..self.spans.len())),
            _ => self.is_open = !self.is_open,
        }
        self.at += len;
        Ok(())
    }
}

/// Replays a range of a file, up to its torn tail if it has one. `read_at` fills a buffer from an offset.
pub(super) fn read(
    read_at: impl Fn(&mut [u8], u64) -> io::Result<()>,
    range: Range<u64>,
    replay: &mut Replay,
    progress: &Progress,
) -> Result<Option<Torn>, LoadError> {
    let read_at = |bytes: &mut [u8], offset| {
        read_at(bytes, offset).map_err(|error| LoadError::at(offset, error))
    };
    let (mut buffer, mut start, mut group) = (Vec::new(), range.start, Group::default());
    replay.start_file();
    loop {
        let stop = group.parse(&buffer);
        replay.run_all(group.words(&buffer, start).take(group.whole))?;
        let offset = start + group.at as u64;
        let intact = start + group.end as u64;
        let needed = match stop {
            None => continue,
            Some(Stop::Damaged(cause)) => return Err(LoadError::malformed(offset, intact, cause)),
            Some(Stop::Misplaced(cause)) => return Err(LoadError::at(offset, cause)),
            Some(Stop::Short(len) | Stop::ShortArgument(len)) => offset + len as u64,
        };
        progress.advance(group.end);
        if needed > range.end {
            let mut tail = vec![0; (range.end - offset).min(SEARCHED_BYTES) as usize];
            let tail_start = range.end - tail.len() as u64;
            read_at(&mut tail, tail_start)?;
            let torn = tear(&group, &buffer, start, &tail)?;
            return Ok((torn.offset < range.end).then_some(torn));
        }
        // A length is believed, and memory spent on it, only if the argument ends where it says.
        let mut ending = *b"\r\n";
        if matches!(stop, Some(Stop::ShortArgument(_))) {
            read_at(&mut ending, needed - 2)?;
        }
        if ending != *b"\r\n" {
            return Err(LoadError::malformed(offset, intact, MALFORMED));
        }
        buffer.drain(..group.end);
        start += std::mem::take(&mut group.end) as u64;
        // Doubling keeps the cost of parsing a long transaction again and again linear.
        let kept = buffer.len();
        let len = (needed - start).max(2 * kept as u64) + READ_BYTES as u64;
        buffer.resize(len.min(range.end - start) as usize, 0);
        read_at(&mut buffer[kept..], start + kept as u64)?;
    }
}

/// Where to cut a file whose last group this is, unless damage only makes it look unfinished.
fn tear(group: &Group, input: &[u8], start: u64, tail: &[u8]) -> Result<Torn, LoadError> {
    // A damaged EXEC makes all that follows it part of the transaction.
    let mut unfinished = group.words(input, start).skip(group.whole);
    if let Some((offset, _)) = unfinished.find(|(_, words)| !is_command(*words)) {
        return Err(LoadError::at(offset, MALFORMED));
    }
    if ends_with_command(tail) {
        let offset = start + group.at as u64;
        return Err(LoadError::malformed(
            offset,
            start + group.end as u64,
            "a length is damaged: it runs past later commands",
        ));
    }
    Ok(Torn {
        offset: start + group.end as u64,
        what: if group.is_open {
            "transaction"
        } else {
            "command"
        },
    })
}

fn is_command(words: Args) -> bool {
    resolve(words).is_ok_and(|entry| entry.command.accepts(words.len()))
}

/// Whether the bytes of a seemingly unfinished command end with another, whole one. Then a damaged
/// length is far likelier than a tear, and cutting would lose acknowledged writes.
fn ends_with_command(tail: &[u8]) -> bool {
    let mut spans = Vec::new();
    let mut starts = memchr::memmem::rfind_iter(tail, b"\r\n*").take(SEARCHED_STARTS);
    starts.any(|at| {
        let input = &tail[at + 2..];
        spans.clear();
        command(input, &mut spans).is_ok_and(|len| has_only_annotations(&input[len..]))
            && is_command(Args::new(input, &spans))
    })
}

fn has_only_annotations(input: &[u8]) -> bool {
    (input.split_inclusive(|byte| *byte == b'\n'))
        .all(|line| line.starts_with(b"#") && line.ends_with(b"\n"))
}
