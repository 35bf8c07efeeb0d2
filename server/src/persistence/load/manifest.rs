//! The manifest, which lists the parts of an append-only file, one to a line:
//!
//! ```text
//! file appendonly.aof.2.base.rdb seq 2 type b
//! file appendonly.aof.2.incr.aof seq 2 type i
//! ```

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use tessera_protocol::{parse_integer, split_words};

use super::LoadError;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ListedFile {
    /// A file in the manifest's own directory.
    pub(crate) name: PathBuf,
    /// From 1. Bases and increments are counted apart.
    pub(crate) sequence: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Manifest {
    pub(crate) base: Option<ListedFile>,
    /// In the order of replay.
    pub(crate) increments: Vec<ListedFile>,
    /// Files that a rewrite has replaced and that are yet to be deleted.
    pub(crate) history: Vec<ListedFile>,
}

impl Manifest {
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, LoadError> {
        let (mut manifest, mut offset, mut names) = (Self::default(), 0, HashSet::new());
        for line in bytes.split_inclusive(|byte| *byte == b'\n') {
            if !line.starts_with(b"#") {
                (manifest.add(line, &mut names)).map_err(|cause| LoadError::at(offset, cause))?;
            }
            offset += line.len() as u64;
        }
        if manifest.parts().next().is_none() {
            return Err(LoadError::at(offset, "the manifest lists no data"));
        }
        Ok(manifest)
    }

    /// The files that hold the data, in the order of replay.
    pub(crate) fn parts(&self) -> impl Iterator<Item = &ListedFile> {
        self.base.iter().chain(&self.increments)
    }

    fn add(&mut self, line: &[u8], names: &mut HashSet<PathBuf>) -> Result<(), &'static str> {
        let (part, kind) = parse_line(line)?;
        // History is deleted, and an increment that is listed twice would be applied twice.
        if !names.insert(part.name.clone()) {
            return Err("a file is listed twice");
        }
        let last = self.increments.last().map_or(0, |last| last.sequence);
        match &*kind {
            b"b" if self.base.is_some() => return Err("there is a second base"),
            b"b" => self.base = Some(part),
            b"i" if part.sequence <= last => return Err("the increments are out of order"),
            b"i" => self.increments.push(part),
            b"h" => self.history.push(part),
            _ => return Err("a file's type is not b, i or h"),
        }
        Ok(())
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let kinds = [
            ('b', self.base.as_slice()),
            ('h', &self.history),
            ('i', &self.increments),
        ];
        let mut text = String::new();
        for (kind, parts) in kinds {
            for ListedFile { name, sequence } in parts {
                let name = word(name.as_os_str().as_bytes());
                text += &format!("file {name} seq {sequence} type {kind}\n");
            }
        }
        text.into_bytes()
    }
}

/// A line's part and type. Other fields, such as Redis's replication offsets, are ignored.
fn parse_line(line: &[u8]) -> Result<(ListedFile, Vec<u8>), &'static str> {
    let line = line.strip_suffix(b"\n").ok_or("the line is unfinished")?;
    let words = split_words(line).map_err(|_| "the quotes are unbalanced")?;
    let (pairs, []) = words.as_chunks() else {
        return Err("a field has no value");
    };
    let field = |wanted: &[u8]| {
        let pair = pairs
            .iter()
            .rfind(|[name, _]| name.eq_ignore_ascii_case(wanted));
        (pair.map(|[_, value]| value.clone())).ok_or("the line lacks file, seq or type")
    };
    let name = field(b"file")?;
    if matches!(&*name, b"" | b"." | b"..") || name.iter().any(|byte| b"/\\\0".contains(byte)) {
        return Err("a file's name is a path");
    }
    let sequence = (parse_integer(&field(b"seq")?).filter(|sequence| *sequence > 0))
        .ok_or("seq is not a positive integer")? as u64;
    let name = OsString::from_vec(name).into();
    Ok((ListedFile { name, sequence }, field(b"type")?))
}

/// A name as one word of a line.
fn word(name: &[u8]) -> String {
    let escaped = name.escape_ascii().to_string();
    if escaped.len() == name.len() && !name.contains(&b' ') {
        return escaped;
    }
    format!("\"{escaped}\"")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_offsets_comments_and_quoted_names() {
        let text = b"# note\nfile \"a b\\n\\xff'\" seq 2 type b\nfile old seq 1 type h\n\
            type i FILE c seq 3 startoffset 0 endoffset 23\r\n";
        let manifest = Manifest::parse(text).unwrap();
        let names: Vec<_> = (manifest
            .parts()
            .map(|part| part.name.as_os_str().as_bytes()))
        .collect();
        assert_eq!(names, [&b"a b\n\xff'"[..], b"c"]);
        let written = manifest.to_bytes();
        assert!(written.ends_with(b"\nfile old seq 1 type h\nfile c seq 3 type i\n"));
        assert_eq!(Manifest::parse(&written).unwrap(), manifest);
    }

    #[test]
    fn refuses_damage_and_paths() {
        for (line, cause) in [
            ("file ../x seq 3 type i\n", "is a path"),
            ("file .. seq 3 type i\n", "is a path"),
            ("file x seq 3 type i", "unfinished"),
            ("file x seq 2 type i\n", "out of order"),
            ("file x seq 0 type h\n", "positive"),
            ("file x seq 3 type b\n", "second base"),
            ("file x seq 3 type z\n", "not b, i or h"),
            ("file b seq 3 type h\n", "twice"),
            ("file x seq 3\n", "lacks"),
            ("file x seq 3 type\n", "no value"),
            ("file \"x seq 3 type i\n", "unbalanced"),
        ] {
            let text = format!("file a seq 1 type b\nfile b seq 2 type i\n{line}");
            let error = Manifest::parse(text.as_bytes()).unwrap_err().to_string();
            assert!(
                error.contains("offset 40") && error.contains(cause),
                "{error}"
            );
        }
        assert!(Manifest::parse(b"").is_err());
    }
}
