//! Reads the command line and redis.conf files.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::{env, fmt};

use tessera_protocol::split_words;
use tessera_shard::glob_matches;

use super::setting::Syntax;
use super::{Config, manual, suggestion, table};

const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_INCLUDE_DEPTH: usize = 16;
pub(super) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const COMMAND_LINE: &str = "command line";
const CHECK: &[u8] = b"--check-config";
/// The flags that are no settings.
const OPTIONS: [&str; 3] = ["help", "version", "check-config"];

/// What the command line asks for.
#[derive(Debug)]
pub(crate) enum Startup {
    Run(Box<Config>),
    /// `--check-config`
    Check(Box<Config>),
    /// The answer to `--help` or `--version`, which ends with a line feed.
    Print(String),
}

/// Why the server cannot start. It never holds a setting's value, which may be a password.
#[derive(Debug)]
pub(crate) struct ConfigError {
    place: String,
    cause: String,
}

impl ConfigError {
    pub(crate) fn new(place: &str, cause: impl ToString) -> Self {
        let (place, cause) = (place.to_owned(), cause.to_string());
        Self { place, cause }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}: {}", self.place, self.cause)
    }
}

/// Reads the arguments that follow the program's name, and moves the process into `dir`.
pub(crate) fn from_command_line(
    args: impl Iterator<Item = OsString>,
) -> Result<Startup, ConfigError> {
    let args: Vec<_> = args.map(OsString::into_vec).collect();
    let mut startup = read_arguments(&args, io::stdin())?;
    if let Startup::Run(config) | Startup::Check(config) = &mut startup {
        if config.keyspace.cluster_enabled {
            config.keyspace.databases = 1;
        }
        config.service.started_in = env::current_dir().unwrap_or_default();
        config.dir = (env::set_current_dir(config.dir.join(".")).and_then(|()| env::current_dir()))
            .map_err(|error| ConfigError::new("dir", error))?;
    }
    Ok(startup)
}

/// The file comes first, then standard input, then the flags; the last value of a setting wins.
pub(super) fn read_arguments(
    mut args: &[Vec<u8>],
    stdin: impl Read,
) -> Result<Startup, ConfigError> {
    let mut config = Box::<Config>::default();
    let mut is_check = args.first().is_some_and(|first| first == CHECK);
    args = &args[usize::from(is_check)..];
    if let Some(file) = args.first().filter(|first| !first.starts_with(b"-")) {
        let path = Path::new(OsStr::from_bytes(file));
        config.read_file(path, COMMAND_LINE, 0)?;
        config.file = std::path::absolute(path).ok();
        args = &args[1..];
    }
    let dash = [b"-".to_vec()];
    if let Some(flags) = args.strip_prefix(&dash).or(args.strip_suffix(&dash)) {
        let source = "standard input";
        let text = read_bounded(stdin).map_err(|error| ConfigError::new(source, error))?;
        config.read_lines(&text, source, 0)?;
        args = flags;
    }
    while let Some(flag) = args.split_off_first() {
        match flag.as_slice() {
            b"--help" | b"-h" => {
                let subject = args.first().filter(|next| !next.starts_with(b"-"));
                return (manual::help(subject.map(Vec::as_slice)).map(Startup::Print))
                    .map_err(|cause| ConfigError::new("--help", cause));
            }
            CHECK => is_check = true,
            b"--version" | b"-v" => return Ok(Startup::Print(manual::version())),
            _ => config.apply(&read_flag(flag, &mut args)?, COMMAND_LINE, 0)?,
        }
    }
    (config.check_for_cluster()).map_err(|(name, cause)| ConfigError::new(name, cause))?;
    if config.keyspace.cluster_enabled && config.replication.replicaof.0.is_some() {
        let cause = "replicaof directive not allowed in cluster mode";
        return Err(ConfigError::new("cluster-enabled", cause));
    }
    config.service.shards_at_start = config.shards;
    Ok(match is_check {
        true => Startup::Check(config),
        false => Startup::Run(config),
    })
}

/// Takes a flag's values from `rest`, and returns its name and values.
fn read_flag(flag: &[u8], rest: &mut &[Vec<u8>]) -> Result<Vec<Vec<u8>>, ConfigError> {
    // A whole `--name value` may come as one argument.
    let mut words = (flag.strip_prefix(b"--"))
        .and_then(|flag| split_words(flag).ok())
        .filter(|words| !words.is_empty())
        .ok_or_else(|| {
            // A word without a dash may be a password, of which a suggestion would tell something.
            let meant = flag
                .starts_with(b"-")
                .then(|| meant(name_in(flag), COMMAND_LINE));
            let hint = meant.flatten().unwrap_or_else(|| "see --help".into());
            ConfigError::new(COMMAND_LINE, format!("expected --name value; {hint}"))
        })?;
    // The first value may itself begin with dashes, but `--save` needs no value.
    let is_save = words[0].eq_ignore_ascii_case(b"save");
    if words.len() == 1 && !is_save {
        words.extend(rest.split_off_first().cloned());
    }
    while rest.first().is_some_and(|next| !next.starts_with(b"--")) {
        words.extend(rest.split_off_first().cloned());
    }
    if words.len() == 1 && is_save {
        words.push(Vec::new());
    }
    Ok(words)
}

impl Config {
    /// `place` is where the file was asked for.
    fn read_file(&mut self, path: &Path, place: &str, depth: usize) -> Result<(), ConfigError> {
        let source = path.display().to_string();
        let text = (File::open(path).and_then(read_bounded))
            .map_err(|error| ConfigError::new(place, format!("can't read {source}: {error}")))?;
        self.read_lines(&text, &source, depth)
    }

    fn read_lines(&mut self, text: &[u8], source: &str, depth: usize) -> Result<(), ConfigError> {
        for (index, line) in lines(text).enumerate() {
            let place = format!("{source}:{}", index + 1);
            let words = words_of(line).map_err(|cause| ConfigError::new(&place, cause))?;
            self.apply(&words, &place, depth)?;
        }
        Ok(())
    }

    /// Obeys one line or flag.
    pub(super) fn apply(
        &mut self,
        words: &[Vec<u8>],
        place: &str,
        depth: usize,
    ) -> Result<(), ConfigError> {
        let Some((name, values)) = words.split_first() else {
            return Ok(());
        };
        if name.eq_ignore_ascii_case(b"include") {
            return self.include(values, place, depth);
        }
        if name.eq_ignore_ascii_case(b"loadmodule") {
            return (self.load_module(values))
                .map_err(|cause| ConfigError::new(place, format!("loadmodule: {cause}")));
        }
        if let Some(outcome) = self.access.declare(name, values, place, depth > 0) {
            return outcome.map_err(|cause| ConfigError::new(place, cause));
        }
        let (setting, name) = table::find(name)
            .ok_or_else(|| ConfigError::new(place, unknown(name, values, place)))?;
        let text = match (setting.kind, values) {
            (Syntax::Words(_) | Syntax::Choices(_), [_, ..]) => Ok(values.join(&b' ')),
            _ => single(values).map(<[u8]>::to_vec),
        };
        (text.and_then(|text| setting.set(self, &text)))
            .map_err(|cause| ConfigError::new(place, format!("{name}: {cause}")))
    }

    fn include(
        &mut self,
        values: &[Vec<u8>],
        place: &str,
        depth: usize,
    ) -> Result<(), ConfigError> {
        let fail = |cause: String| ConfigError::new(place, format!("include: {cause}"));
        if depth == MAX_INCLUDE_DEPTH {
            let cause = format!("more than {depth} levels deep; does a file include itself?");
            return Err(fail(cause));
        }
        let pattern = Path::new(OsStr::from_bytes(single(values).map_err(fail)?));
        for path in expand(&self.dir, pattern).map_err(|error| fail(error.to_string()))? {
            self.read_file(&path, place, depth + 1)?;
        }
        Ok(())
    }
}

/// Each line with its end, which is LF, CRLF or CR.
pub(crate) fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
    text.chunk_by(|byte, next| *byte != b'\n' && (*byte != b'\r' || *next == b'\n'))
}

/// A comment has no words.
pub(super) fn words_of(line: &[u8]) -> Result<Vec<Vec<u8>>, &'static str> {
    if line.trim_ascii_start().starts_with(b"#") {
        return Ok(Vec::new());
    }
    if line.contains(&0) {
        return Err("the line has a zero byte; save the file as UTF-8");
    }
    split_words(line).or(Err("unbalanced quotes"))
}

pub(crate) fn read_bounded(source: impl Read) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    if source.take(MAX_FILE_BYTES + 1).read_to_end(&mut text)? as u64 > MAX_FILE_BYTES {
        let limit = MAX_FILE_BYTES >> 20;
        return Err(io::Error::other(format!("it is larger than {limit} MiB")));
    }
    Ok(text)
}

fn single(values: &[Vec<u8>]) -> Result<&[u8], String> {
    match values {
        [value] => Ok(value),
        [] => Err("a value is missing".into()),
        [_, rest @ ..] if rest.iter().any(|word| word.starts_with(b"#")) => {
            Err("a comment needs a line of its own".into())
        }
        _ => Err("takes one value; quote a value that has spaces".into()),
    }
}

/// The start of a word, as far as it looks like a name.
fn name_in(word: &[u8]) -> &[u8] {
    let is_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b"-_".contains(byte);
    &word[..word.iter().take_while(is_name).count()]
}

/// Repeats only what looks like a name: the rest may be a password, as in `requirepass=secret`, and
/// so may a word that stands alone.
fn unknown(word: &[u8], values: &[Vec<u8>], place: &str) -> String {
    let name = name_in(word);
    if let Some((_, name)) = table::find(name) {
        return format!("{name}: a space must separate the name from the value");
    }
    let hint = meant(name, place).unwrap_or_else(|| "see --help".into());
    match name == word && !values.is_empty() {
        true => format!(
            "unknown or unsupported setting '{}'; {hint}",
            name.escape_ascii()
        ),
        false => format!("expected a setting's name, then its value; {hint}"),
    }
}

/// Asks whether a known name was meant, if one is near.
fn meant(name: &[u8], place: &str) -> Option<String> {
    let (options, dashes) = match place {
        COMMAND_LINE => (&OPTIONS[..], "--"),
        _ => (&[][..], ""),
    };
    let nearest = suggestion::nearest(name, options.iter().copied().chain(suggestion::names()))?;
    Some(format!("did you mean '{dashes}{nearest}'?"))
}

/// The files that a path from `dir` stands for, in order. Any part of it may have wildcards, and
/// then it may stand for none.
fn expand(dir: &Path, pattern: &Path) -> io::Result<Vec<PathBuf>> {
    let is_wild = |part: &OsStr| part.as_bytes().iter().any(|byte| b"*?[".contains(byte));
    if !is_wild(pattern.as_os_str()) {
        return Ok(vec![dir.join(pattern)]);
    }
    let mut paths = vec![dir.to_owned()];
    for part in pattern {
        for folder in std::mem::take(&mut paths) {
            match is_wild(part) {
                true => paths.extend(matches_in(&folder, part.as_bytes())?),
                false => paths.push(folder.join(part)),
            }
        }
    }
    paths.retain(|path| {
        !path.is_dir()
            && !path
                .symlink_metadata()
                .is_err_and(|error| is_absent(&error))
    });
    paths.sort_by(|one, other| one.as_os_str().cmp(other.as_os_str()));
    Ok(paths)
}

/// A directory that cannot be read is an error, since it may hold a password or a user.
fn matches_in(folder: &Path, pattern: &[u8]) -> io::Result<Vec<PathBuf>> {
    let entries = match folder.join(".").read_dir() {
        Err(error) if is_absent(&error) => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut paths = Vec::new();
    for entry in entries {
        let name = entry?.file_name();
        let hidden = name.as_bytes().starts_with(b".") && !pattern.starts_with(b".");
        if !hidden && glob_matches(pattern, name.as_bytes()) {
            paths.push(folder.join(name));
        }
    }
    Ok(paths)
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}
