//! Finds the place in the replication stream of the data on the disk, without loading it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::Path;

use tessera_protocol::parse_integer;

use super::disk::read_manifest;
use super::snapshot::leading_fields;
use crate::config::Config;
use crate::persistence::Annotation;
use crate::persistence::position::Position;

const READ_BYTES: usize = 256 << 10;
/// A snapshot's fields come first, and take about 200 bytes.
const HEADER_BYTES: u64 = 4 << 10;
/// Redis reads no longer annotation.
const MAX_LINE: u64 = 1024;

/// The id and offset of the data that a start would load, or of an earlier state of it. It reads a
/// snapshot's header, or passes over the last increment, so it may wait for the disk.
pub(crate) fn stored_position(config: &Config) -> Option<(String, u64)> {
    let (settings, databases) = (&config.persistence, config.keyspace.databases);
    let (directory, single) = (&*settings.appenddirname, &*settings.appendfilename);
    let mut manifest = directory.join(single);
    manifest.as_mut_os_string().push(".manifest");
    let exists = |path: &Path| path.symlink_metadata().is_ok();
    if settings.appendonly && exists(&manifest) {
        of_parts(&manifest, databases)
    } else if settings.appendonly && exists(single) {
        None
    } else {
        of_snapshot(&settings.dbfilename, databases)
    }
}

/// Opening anything else might wait for ever.
fn open(path: &Path) -> Option<File> {
    path.is_file().then(|| File::open(path).ok())?
}

fn of_snapshot(path: &Path, databases: usize) -> Option<(String, u64)> {
    let (mut source, mut start) = (open(path)?.take(HEADER_BYTES), Vec::new());
    source.read_to_end(&mut start).ok()?;
    Position::of_snapshot(&leading_fields(&start), databases).map(Position::into_pair)
}

fn of_parts(path: &Path, databases: usize) -> Option<(String, u64)> {
    let manifest = read_manifest(path).ok()?;
    for part in manifest.increments.iter().rev() {
        let file = open(&path.with_file_name(&part.name))?;
        if let Some(last) = last_annotation(BufReader::with_capacity(READ_BYTES, file)).ok()? {
            return last.into_position();
        }
    }
    of_snapshot(&path.with_file_name(manifest.base?.name), databases)
}

/// It goes forwards and skips every argument, since from the end a value could pass for a line.
fn last_annotation(mut source: BufReader<impl Read + Seek>) -> io::Result<Option<Annotation>> {
    let (mut last, mut line) = (None, Vec::new());
    loop {
        line.clear();
        (&mut source).take(MAX_LINE).read_until(b'\n', &mut line)?;
        match line.strip_suffix(b"\r\n") {
            Some([b'*', ..]) => {}
            Some([b'$', len @ ..]) => {
                let len = parse_integer(len).and_then(|len| u32::try_from(len).ok());
                source.seek_relative(i64::from(len.ok_or(io::ErrorKind::InvalidData)?) + 2)?;
            }
            Some(text @ [b'#', ..]) => Annotation::read(text, &mut last),
            None if source.fill_buf()?.is_empty() => return Ok(last),
            _ => return Err(io::ErrorKind::InvalidData.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use tessera_protocol::encode_request;

    use super::*;

    fn position_in(bytes: &[u8]) -> Option<(String, u64)> {
        let source = BufReader::with_capacity(16, io::Cursor::new(bytes));
        last_annotation(source).unwrap()?.into_position()
    }

    #[test]
    fn a_nodes_recorded_files_tell_their_positions() {
        let folder =
            Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/cluster-aof/appendonlydir");
        let at = |offset| Some(("9976814f2ad037c344cc1c3d868077616221990f".into(), offset));
        let base = of_snapshot(&folder.join("appendonly.aof.2.base.rdb"), 16);
        assert_eq!(base, at(53));
        assert_eq!(
            of_parts(&folder.join("appendonly.aof.manifest"), 16),
            at(254)
        );
    }

    #[test]
    fn every_prefix_has_its_last_whole_annotation_and_no_value_counts() {
        let (first, second) = ("a".repeat(40), "b".repeat(40));
        let lookalike = format!("\r\n#POS:999 {}\r\n", "f".repeat(40));
        let (mut file, mut last, mut expected) = (Vec::new(), Annotation::default(), None);
        for position in [
            Some((&*first, 10)),
            Some((&*first, 20)),
            Some((&*second, 30)),
            None,
            Some((&*second, 40)),
        ] {
            let start = file.len();
            file.extend(b"#TS:1700000000\r\n");
            encode_request(&mut file, &["SET", "#POS:998", &lookalike]);
            file.extend(last.advance(position));
            for len in start..file.len() {
                assert_eq!(position_in(&file[..len]), expected, "{len}");
            }
            expected = position.map(|(id, offset)| (id.into(), offset));
            assert_eq!(position_in(&file), expected);
        }
    }
}
