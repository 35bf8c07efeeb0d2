//! Cuts a stream of bytes into an RDB file's records, and checks its header and checksum.
//!
//! Records are found in place, in the source's buffer. One that runs past the buffer's end is read
//! again piece by piece, which takes from the source no more than the record is known to have.

use std::io::{self, BufRead, ErrorKind};

use tessera_shard::{Checksum, Format, RdbError, Record, Source};

use crate::load::{LoadError, Options, Progress};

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
        let ((), header) = self.gather(|source| source.take(Format::HEADER_LEN).map(drop))?;
        Format::of_header(&header).map_err(|error| match error {
            RdbError::Unsupported(version) => {
                LoadError::at(0, format!("the RDB version {version} is not supported"))
            }
            _ => LoadError::at(0, "it is not an RDB file"),
        })
    }

    /// Visits each record before the end, with its bytes and its offset.
    #[inline]
    pub(super) fn records(
        &mut self,
        format: Format,
        mut visit: impl FnMut(Record, &[u8], u64) -> Result<(), LoadError>,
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
                visit(
                    record,
                    &window.0[..window.1],
                    self.tally.offset + used as u64,
                )?;
                used += window.1;
            }
            self.tally.pass(&buffer[..used]);
            self.source.consume(used);
            let offset = self.tally.offset;
            match self.gather(|source| format.record(source))? {
                (Record::End, _) => return Ok(()),
                (record, bytes) => visit(record, &bytes, offset)?,
            }
        }
    }

    pub(super) fn trailer(&mut self, format: Format) -> Result<(), LoadError> {
        if !format.has_checksum() {
            return Ok(());
        }
        let (offset, computed) = (self.tally.offset, self.tally.checksum.take());
        let ((), stored) = self.gather(|source| source.take(8).map(drop))?;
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
        let offset = self.tally.offset;
        let mut gatherer = Gatherer {
            source: self.source,
            room: self.size.saturating_sub(offset),
            bytes: Vec::new(),
            failure: None,
        };
        let cause = match (read(&mut gatherer), gatherer.failure) {
            (Ok(found), _) => {
                self.tally.pass(&gatherer.bytes);
                return Ok((found, gatherer.bytes));
            }
            (_, Some(error)) if error.kind() == ErrorKind::UnexpectedEof => {
                "the snapshot is cut short, or a length in it is damaged".into()
            }
            (_, Some(error)) => error.to_string(),
            (Err(RdbError::Unsupported(kind)), _) => format!("a {kind} is not supported"),
            _ => "a record is damaged".into(),
        };
        Err(LoadError::at(offset, cause))
    }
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

    #[inline(always)]
    fn position(&self) -> usize {
        self.1
    }
}

/// Keeps what it takes. Memory grows as bytes arrive, whatever length was announced.
struct Gatherer<'a, R> {
    source: &'a mut R,
    /// The most that the source can still have.
    room: u64,
    bytes: Vec<u8>,
    failure: Option<io::Error>,
}

impl<R: BufRead> Gatherer<'_, R> {
    fn append(&mut self, mut missing: usize) -> io::Result<()> {
        self.room = (self.room.checked_sub(missing as u64)).ok_or(ErrorKind::UnexpectedEof)?;
        while missing > 0 {
            let buffer = match self.source.fill_buf() {
                Ok([]) => return Err(ErrorKind::UnexpectedEof.into()),
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                buffer => buffer?,
            };
            let len = buffer.len().min(missing);
            self.bytes.extend_from_slice(&buffer[..len]);
            self.source.consume(len);
            missing -= len;
        }
        Ok(())
    }
}

impl<R: BufRead> Source for Gatherer<'_, R> {
    fn take(&mut self, len: usize) -> Result<&[u8], RdbError> {
        let start = self.bytes.len();
        if let Err(error) = self.append(len) {
            self.failure = Some(error);
            return Err(RdbError::Damaged);
        }
        Ok(&self.bytes[start..])
    }

    fn position(&self) -> usize {
        self.bytes.len()
    }
}
