//! Reads append-only files. They have one client, and times only with `aof-timestamp-enabled`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tessera_protocol::{parse_integer, split_words};

use super::source::{Command, MAX_BYTES, Source};
use crate::net::reply::excerpt;

const MAX_LINE: u64 = 1024;
const MAX_MANIFEST: u64 = 1 << 20;
/// What an argument takes besides its bytes.
const ARGUMENT_COST: usize = size_of::<Vec<u8>>();

enum Item {
    /// What follows is of this second, which is later than the one before.
    Second(u64),
    Command(Vec<Vec<u8>>),
}

struct Parser {
    paths: Vec<PathBuf>,
    /// How many of them have been opened.
    opened: usize,
    input: Option<BufReader<File>>,
    line: Vec<u8>,
    offset: u64,
    item_offset: u64,
    second: u64,
    was_cut_short: bool,
}

impl Parser {
    fn new(paths: Vec<PathBuf>) -> Self {
        Self {
            paths,
            opened: 0,
            input: None,
            line: Vec::new(),
            offset: 0,
            item_offset: 0,
            second: 0,
            was_cut_short: false,
        }
    }

    fn next(&mut self) -> Result<Option<Item>> {
        loop {
            if let Some(mut input) = self.input.take() {
                if let Some(item) = self.read_item(&mut input)? {
                    self.input = Some(input);
                    return Ok(Some(item));
                }
                self.was_cut_short |= self.offset > self.item_offset;
            }
            let Some(path) = self.paths.get(self.opened) else {
                return Ok(None);
            };
            (self.opened, self.offset, self.item_offset) = (self.opened + 1, 0, 0);
            ensure!(fs::metadata(path)?.is_file(), "it is not a regular file");
            self.input = Some(BufReader::with_capacity(64 << 10, File::open(path)?));
        }
    }

    /// This and the two below give nothing at the end of the file.
    fn read_item(&mut self, input: &mut impl BufRead) -> Result<Option<Item>> {
        let count = loop {
            self.item_offset = self.offset;
            match self.read_line(input)? {
                None => return Ok(None),
                Some([b'#', remark @ ..]) => {
                    let second = remark.strip_prefix(b"TS:").and_then(parse_integer);
                    let second = second.and_then(|it| u32::try_from(it).ok()).map(u64::from);
                    if let Some(second) = second.filter(|it| *it > self.second) {
                        self.second = second;
                        return Ok(Some(Item::Second(second)));
                    }
                }
                Some([]) => {}
                Some(line) => break length(line, b'*')?,
            }
        };
        ensure!(count > 0, "a command is empty");
        let (mut words, mut room) = (Vec::new(), MAX_BYTES);
        for _ in 0..count {
            let Some(word) = self.read_word(input, &mut room)? else {
                return Ok(None);
            };
            words.push(word);
        }
        Ok(Some(Item::Command(words)))
    }

    fn read_word(&mut self, input: &mut impl BufRead, room: &mut usize) -> Result<Option<Vec<u8>>> {
        let Some(line) = self.read_line(input)? else {
            return Ok(None);
        };
        let (len, mut word) = (length(line, b'$')?, Vec::new());
        *room = (room.checked_sub(len + ARGUMENT_COST))
            .with_context(|| format!("a command is larger than {} MiB", MAX_BYTES >> 20))?;
        self.offset += input.take(len as u64).read_to_end(&mut word)? as u64;
        match self.read_line(input)? {
            Some([_, ..]) => bail!("an argument is longer than it says"),
            end => Ok(end.map(|_| word)),
        }
    }

    fn read_line(&mut self, input: &mut impl BufRead) -> Result<Option<&[u8]>> {
        self.line.clear();
        let len = input.take(MAX_LINE).read_until(b'\n', &mut self.line)? as u64;
        self.offset += len;
        let line = self.line.strip_suffix(b"\n");
        ensure!(line.is_some() || len < MAX_LINE, "a line is too long");
        Ok(line.map(|line| line.strip_suffix(b"\r").unwrap_or(line)))
    }
}

fn length(line: &[u8], marker: u8) -> Result<usize> {
    (line.strip_prefix(&[marker]).and_then(parse_integer))
        .and_then(|length| usize::try_from(length).ok())
        .with_context(|| {
            let (marker, line) = (char::from(marker), excerpt(line));
            format!("expected {marker} and a length, not \"{line}\"")
        })
}

/// A second's commands are spread evenly over it, so a second parser runs ahead to count them.
pub(super) struct Aof {
    parser: Parser,
    scout: Parser,
    /// How many commands of this second have been read, and how many it has.
    progress: (u64, u64),
    db: u32,
}

impl Aof {
    pub(super) fn new(paths: Vec<PathBuf>) -> Self {
        Self {
            parser: Parser::new(paths.clone()),
            scout: Parser::new(paths),
            progress: (0, 0),
            db: 0,
        }
    }

    /// `path` is a manifest or its folder. The base file is data and not traffic, and is left out.
    pub(super) fn from_manifest(path: &Path) -> Result<Self> {
        let mut manifest = path.to_owned();
        if path.is_dir() {
            let all = fs::read_dir(path)?.flatten().map(|entry| entry.path());
            let mut all = all.filter(|it| it.extension().is_some_and(|it| it == "manifest"));
            manifest = (all.next().filter(|_| all.next().is_none()))
                .with_context(|| format!("{} must have one .manifest file", path.display()))?;
        }
        let (name, mut text) = (manifest.display(), Vec::new());
        ensure!(manifest.is_file(), "{name} is not a regular file");
        File::open(&manifest)?
            .take(MAX_MANIFEST)
            .read_to_end(&mut text)?;
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
        let mut paths = Vec::new();
        for (line, number) in text.split(|byte| *byte == b'\n').zip(1..) {
            if matches!(line.trim_ascii(), [] | [b'#', ..]) {
                continue;
            }
            let words = split_words(line).unwrap_or_default();
            let field = |name: &str| {
                let mut pairs = words.chunks_exact(2);
                let pair = pairs.find(|pair| pair[0].eq_ignore_ascii_case(name.as_bytes()))?;
                str::from_utf8(&pair[1]).ok()
            };
            let (file, kind) = (field("file")
                .filter(|it| !it.contains('/'))
                .zip(field("type")))
            .with_context(|| format!("{name}, line {number}: expected a file and its type"))?;
            paths.extend((kind.eq_ignore_ascii_case("i")).then(|| manifest.with_file_name(file)));
        }
        Ok(Self::new(paths))
    }

    /// The parser finds what is wrong with the file when it gets there.
    fn count_commands(&mut self, second: u64) -> u64 {
        let mut count = 0;
        while self.scout.second <= second
            && let Ok(Some(item)) = self.scout.next()
        {
            count += u64::from(self.scout.second == second && matches!(item, Item::Command(_)));
        }
        count
    }
}

impl Source for Aof {
    fn next(&mut self) -> Result<Option<Command>> {
        let words = loop {
            match self.parser.next().with_context(|| self.place())? {
                None => return Ok(None),
                Some(Item::Second(second)) => self.progress = (0, self.count_commands(second)),
                Some(Item::Command(words)) => break words,
            }
        };
        if let [name, db] = &words[..]
            && name.eq_ignore_ascii_case(b"SELECT")
        {
            let db = parse_integer(db).and_then(|db| db.try_into().ok());
            self.db = db.with_context(|| format!("{}: SELECT needs a number", self.place()))?;
        }
        let ((done, all), second) = (self.progress, self.parser.second);
        self.progress.0 += 1;
        let within = (done as f64 / all.max(done + 1) as f64 * 1e9) as u64;
        Ok(Some(Command {
            time: (second > 0).then_some(second * 1_000_000_000 + within),
            client: Vec::new(),
            db: self.db,
            words,
        }))
    }

    fn was_cut_short(&self) -> bool {
        self.parser.was_cut_short
    }

    fn place(&self) -> String {
        let path = &self.parser.paths[self.parser.opened.saturating_sub(1)];
        format!("{}, byte {}", path.display(), self.parser.item_offset)
    }
}
