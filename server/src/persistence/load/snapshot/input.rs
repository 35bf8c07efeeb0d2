//! Cuts a stream of bytes into an RDB file's records, and checks its header and checksum.
//!
//! Records are found in place, in the source's buffer. One that runs past the buffer's end is read
//! again piece by piece, which takes from the source no more than the record is known to have.
//! If its value is long, it is passed on in pieces too.

use std::io::{self, BufRead, ErrorKind};

use tessera_shard::{Checksum, Cursor, Format, KeyRecord, RdbError, Record, Source, decode_string};

use crate::persistence::load::{LoadError, Options, Progress};

/// A value that has more bytes is not held whole.
const PIECE_BYTES: usize = 128 << 10;

/// Takes a file's records. Each comes with its bytes and its offset.
pub(super) trait Visitor {
    fn record(&mut self, record: Record, bytes: &[u8], offset: u64) -> Result<(), LoadError>;

    /// A key with only the start of its value. `piece` gets the rest.
    fn long_key(&mut self, key: &KeyRecord, bytes: &[u8], offset: u64) -> Result<(), LoadError>;

    fn piece(&mut self, bytes: &[u8], is_last: bool) -> Result<(), LoadError>;
}

/// The position in the file, and what depends on the bytes before it.
struct Tally<'a> {
    offset: u64,
    checksum: Option<Checksum>,
    progress: &'a Progress,
}

impl Tally<'_> {
    fn pass(&mut self, bytes: &[u8]) {
        self.offset += bytes.len() as u64;
        if let Some(checksum) = &mut self.checksum {
            checksum.update(bytes);
        }
        self.progress.advance(bytes.len());
    }
}

pub(super) struct Input<'a, R> {
    source: &'a mut R,
    size: u64,
    tally: Tally<'a>,
}

impl<'a, R: BufRead> Input<'a, R> {
    pub(super) fn new(source: &'a mut R, options: Options, progress: &'a Progress) -> Self {
        Self {
            source,
            size: options.size.unwrap_or(u64::MAX),
            tally: Tally {
                offset: 0,
                checksum: options.verify_checksum.then(Checksum::default),
                progress,
            },
        }
    }

    pub(super) fn header(&mut self) -> Result<Format, LoadError> {
        let ((), header) = self.gather(|source| source.skip(Format::HEADER_LEN))?;
        Format::of_header(&header).map_err(|error| match error {
            RdbError::Unsupported(version) => {
                LoadError::at(0, format!("the RDB version {version} is not supported"))
            }
            _ => LoadError::at(0, "it is not an RDB file"),
        })
    }

    /// Visits each record before the end.
    #[inline]
    pub(super) fn records(
        &mut self,
        format: Format,
        visitor: &mut impl Visitor,
    ) -> Result<(), LoadError> {
        loop {
            let buffer = match self.source.fill_buf() {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                buffer => buffer.map_err(|error| LoadError::at(self.tally.offset, error))?,
            };
            let mut used = 0;
            loop {
                let mut window = Window(&buffer[used..], 0);
                let record = match format.record(&mut window) {
                    Ok(Record::End) | Err(_) => break,
                    Ok(record) => record,
                };
                visitor.record(
                    record,
                    &window.0[..window.1],
                    self.tally.offset + used as u64,
                )?;
                used += window.1;
            }
            self.tally.pass(&buffer[..used]);
            self.source.consume(used);
            let offset = self.tally.offset;
            match self.gather(|source| format.head(source))? {
                (Record::End, _) => return Ok(()),
                (Record::Key(key), head) => self.key(format, key, head, offset, visitor)?,
                (record, bytes) => visitor.record(record, &bytes, offset)?,
            }
        }
    }

    /// Reads the body that follows `head`, and visits the key.
    fn key(
        &mut self,
        format: Format,
        key: KeyRecord,
        head: Vec<u8>,
        offset: u64,
        visitor: &mut impl Visitor,
    ) -> Result<(), LoadError> {
        let mut is_long = false;
        let mut pass_on = |bytes: &[u8]| match std::mem::replace(&mut is_long, true) {
            false => visitor.long_key(&key, bytes, offset),
            true => visitor.piece(bytes, false),
        };
        let mut gatherer = Gatherer {
            full_at: head.len() + PIECE_BYTES,
            tallied: head.len(),
            bytes: head,
            pass_on: Some(&mut pass_on),
            ..self.gatherer(offset)
        };
        let outcome = format.pass_body(&key, &mut gatherer);
        if let Err(RdbError::Unsupported(kind)) = outcome {
            // The first bytes of a body tell that, so the name is still here.
            let head = gatherer.bytes;
            return visitor.record(key.unsupported(kind), &head, offset);
        }
        let ((), bytes) = gatherer.finish(outcome)?;
        match is_long {
            true => visitor.piece(&bytes, true),
            false => visitor.record(Record::Key(key), &bytes, offset),
        }
    }

    pub(super) fn trailer(&mut self, format: Format) -> Result<(), LoadError> {
        if !format.has_checksum() {
            return Ok(());
        }
        let (offset, computed) = (self.tally.offset, self.tally.checksum.take());
        let ((), stored) = self.gather(|source| source.skip(8))?;
        match computed {
            Some(_) if stored == [0; 8] => {
                tracing::warn!("The snapshot was saved without a checksum, so it is not verified");
            }
            Some(computed) if stored != computed.value().to_le_bytes() => {
                return Err(LoadError::at(offset, "the checksum does not match"));
            }
            _ => {}
        }
        Ok(())
    }

    /// Gives what `read` finds, and the bytes that it took.
    fn gather<T>(
        &mut self,
        read: impl FnOnce(&mut Gatherer<R>) -> Result<T, RdbError>,
    ) -> Result<(T, Vec<u8>), LoadError> {
        let mut gatherer = self.gatherer(self.tally.offset);
        let outcome = read(&mut gatherer);
        gatherer.finish(outcome)
    }

    fn gatherer(&mut self, offset: u64) -> Gatherer<'_, 'a, R> {
        Gatherer {
            room: self.size.saturating_sub(self.tally.offset),
            source: self.source,
            tally: &mut self.tally,
            offset,
            bytes: Vec::new(),
            tallied: 0,
            full_at: usize::MAX,
            pass_on: None,
            failure: None,
        }
    }
}

/// The auxiliary fields that a snapshot begins with, as far as these first bytes of it hold them.
pub(in crate::persistence::load) fn leading_fields(start: &[u8]) -> Vec<(Vec<u8>, Vec<u8>)> {
    let (header, mut rest) = (start.split_at_checked(Format::HEADER_LEN)).unwrap_or_default();
    let (format, mut scratch) = (Format::of_header(header).ok(), Vec::new());
    let next = || {
        let mut window = Window(rest, 0);
        let Ok(Record::Aux(name, value)) = format?.head(&mut window) else {
            return None;
        };
        let mut text = |bytes| decode_string(bytes, &mut scratch).ok().map(<[u8]>::to_vec);
        let field = text(&rest[name]).zip(text(&rest[value]));
        rest = &rest[window.1..];
        field
    };
    std::iter::from_fn(next).collect()
}

/// Bytes in memory, and how many are taken.
struct Window<'a>(&'a [u8], usize);

impl Source for Window<'_> {
    #[inline(always)]
    fn take(&mut self, len: usize) -> Result<&[u8], RdbError> {
        let bytes = self.0[self.1..].get(..len).ok_or(RdbError::Damaged)?;
        self.1 += len;
        Ok(bytes)
    }
}

impl Cursor for Window<'_> {
    #[inline(always)]
    fn position(&self) -> usize {
        self.1
    }
}

type PassOn<'a> = &'a mut dyn FnMut(&[u8]) -> Result<(), LoadError>;

/// Keeps what it takes. Memory grows as bytes arrive, whatever length was announced.
struct Gatherer<'a, 't, R> {
    source: &'a mut R,
    tally: &'a mut Tally<'t>,
    /// Where the record starts.
    offset: u64,
    /// The most that the source can still have.
    room: u64,
    bytes: Vec<u8>,
    /// How many of those the tally has already.
    tallied: usize,
    /// It is given the bytes, in place of their being kept, once they are that many.
    pass_on: Option<PassOn<'a>>,
    full_at: usize,
    failure: Option<LoadError>,
}

impl<R: BufRead> Gatherer<'_, '_, R> {
    /// With `may_pass_on`, the new bytes need not stay together.
    #[inline(always)]
    fn append(&mut self, len: usize, may_pass_on: bool) -> Result<(), RdbError> {
        self.try_append(len, may_pass_on).map_err(|error| {
            self.failure = Some(error);
            RdbError::Damaged
        })
    }

    #[inline(always)]
    fn try_append(&mut self, mut missing: usize, may_pass_on: bool) -> Result<(), LoadError> {
        let offset = self.offset;
        let failure = |error: io::Error| match error.kind() {
            ErrorKind::UnexpectedEof => LoadError::at(
                offset,
                "the snapshot is cut short, or a length in it is damaged",
            ),
            _ => LoadError::at(offset, error),
        };
        let cut = || failure(ErrorKind::UnexpectedEof.into());
        self.room = self.room.checked_sub(missing as u64).ok_or_else(cut)?;
        let mut is_at_start = true;
        while missing > 0 {
            if self.bytes.len() >= self.full_at && (may_pass_on || is_at_start) {
                self.make_room()?;
            }
            let buffer = match self.source.fill_buf() {
                Ok([]) => return Err(cut()),
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                buffer => buffer.map_err(failure)?,
            };
            let len = buffer.len().min(missing).min(PIECE_BYTES);
            self.bytes.extend_from_slice(&buffer[..len]);
            self.source.consume(len);
            (missing, is_at_start) = (missing - len, false);
        }
        Ok(())
    }

    #[cold]
    fn make_room(&mut self) -> Result<(), LoadError> {
        if let Some(pass_on) = &mut self.pass_on {
            self.tally.pass(&self.bytes[self.tallied..]);
            pass_on(&self.bytes)?;
            self.bytes.clear();
            (self.tallied, self.full_at) = (0, PIECE_BYTES);
        }
        Ok(())
    }

    /// Gives what was found and the bytes that are left, or explains the failure.
    fn finish<T>(self, outcome: Result<T, RdbError>) -> Result<(T, Vec<u8>), LoadError> {
        let cause = match (outcome, self.failure) {
            (Ok(found), _) => {
                self.tally.pass(&self.bytes[self.tallied..]);
                return Ok((found, self.bytes));
            }
            (_, Some(failure)) => return Err(failure),
            (Err(RdbError::Unsupported(kind)), _) => format!("a {kind} is not supported"),
            _ => "a record is damaged".into(),
        };
        Err(LoadError::at(self.offset, cause))
    }
}

impl<R: BufRead> Source for Gatherer<'_, '_, R> {
    #[inline(always)]
    fn take(&mut self, len: usize) -> Result<&[u8], RdbError> {
        self.append(len, false)?;
        Ok(&self.bytes[self.bytes.len() - len..])
    }

    fn skip(&mut self, len: usize) -> Result<(), RdbError> {
        self.append(len, true)
    }
}

impl<R: BufRead> Cursor for Gatherer<'_, '_, R> {
    fn position(&self) -> usize {
        self.bytes.len()
    }
}
