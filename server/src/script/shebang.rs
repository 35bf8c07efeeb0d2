//! The `#!` line of a script or a library.

use tessera_protocol::split_words;
use tessera_shard::{CommandError, CommandResult};

bitflags::bitflags! {
    /// What a script or function declares. The last three concern replicas and clusters.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(crate) struct ScriptFlags: u8 {
        const NO_WRITES = 1 << 0;
        const ALLOW_OOM = 1 << 1;
        const ALLOW_STALE = 1 << 2;
        const NO_CLUSTER = 1 << 3;
        const ALLOW_CROSS_SLOT_KEYS = 1 << 4;
    }
}

impl ScriptFlags {
    pub(crate) fn names(self) -> impl Iterator<Item = String> {
        self.iter_names()
            .map(|(name, _)| name.to_ascii_lowercase().replace('_', "-"))
    }

    pub(super) fn named(name: &[u8]) -> Option<Self> {
        let mut flags = Self::all().iter().zip(Self::all().names());
        flags.find_map(|(flag, known)| name.eq_ignore_ascii_case(known.as_bytes()).then_some(flag))
    }
}

/// The code after any shebang. The line break stays, so that lines keep their numbers.
pub(super) fn code(source: &[u8]) -> &[u8] {
    match source.starts_with(b"#!") {
        true => &source[memchr::memchr(b'\n', source).unwrap_or(0)..],
        false => source,
    }
}

/// The shebang's first word, and the others.
fn words(
    source: &[u8],
    no_end: &'static str,
    unbalanced: &'static str,
) -> CommandResult<(Vec<u8>, Vec<Vec<u8>>)> {
    let end = memchr::memchr(b'\n', source).ok_or(CommandError::Message(no_end))?;
    let mut words = split_words(&source[..end])
        .map_err(|_| CommandError::Message(unbalanced))?
        .into_iter();
    Ok((words.next().unwrap_or_default(), words.collect()))
}

/// A script's flags, if it has a shebang.
pub(super) fn script_flags(source: &[u8]) -> CommandResult<Option<ScriptFlags>> {
    if !source.starts_with(b"#!") {
        return Ok(None);
    }
    let (engine, options) = words(
        source,
        "ERR Invalid script shebang",
        "ERR Invalid engine in script shebang",
    )?;
    if engine != b"#!lua" {
        return Err(CommandError::echoing(
            "ERR Unexpected engine in script shebang: ",
            &engine,
            "",
        ));
    }
    let mut flags = ScriptFlags::empty();
    for option in options {
        let names = option.strip_prefix(b"flags=").ok_or_else(|| {
            CommandError::echoing("ERR Unknown lua shebang option: ", &option, "")
        })?;
        for name in names
            .split(|byte| *byte == b',')
            .filter(|_| !names.is_empty())
        {
            flags |= ScriptFlags::named(name)
                .filter(|_| !name.iter().any(u8::is_ascii_uppercase))
                .ok_or_else(|| {
                    CommandError::echoing("ERR Unexpected flag in script shebang: ", name, "")
                })?;
        }
    }
    Ok(Some(flags))
}

/// A library's engine and name.
pub(super) fn library_metadata(source: &[u8]) -> CommandResult<(Vec<u8>, Vec<u8>)> {
    const INVALID: &str = "ERR Invalid library metadata";
    if !source.starts_with(b"#!") {
        return Err(CommandError::Message("ERR Missing library metadata"));
    }
    let ((engine, options), mut name) = (words(source, INVALID, INVALID)?, None);
    for option in options {
        match option.split_at_checked(5) {
            Some((key, value)) if key.eq_ignore_ascii_case(b"name=") => {
                if name.replace(value.to_vec()).is_some() {
                    return Err(CommandError::Message(
                        "ERR Invalid metadata value, name argument was given multiple times",
                    ));
                }
            }
            _ => {
                return Err(CommandError::echoing(
                    "ERR Invalid metadata value given: ",
                    &option,
                    "",
                ));
            }
        }
    }
    let name = name.ok_or(CommandError::Message("ERR Library name was not given"))?;
    Ok((engine[2..].to_vec(), name))
}
