//! JSON.GET and JSON.MGET.

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use smallvec::SmallVec;
use tessera_protocol::Reply;

use super::replies::{Format, metered, write_text};
use super::{NO_PATH, path, read};
use crate::types::json::{Json, Path, Printer, Style, TooMuchWork, Values, Work};
use crate::{Args, CommandError, CommandResult, Db};

/// JSON.GET key [INDENT indent] [NEWLINE newline] [SPACE space] [NOESCAPE] [FORMAT format] [path ...]
pub(super) fn get(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, mut style, mut format) = (args.key()?, Style::default(), Format::Text);
    let mut paths = SmallVec::<[&str; 2]>::new();
    // As in Redis, the arguments end at one that is not UTF-8.
    while let Some(word) = args.next().and_then(|word| str::from_utf8(word).ok()) {
        let is = |option: &str| word.eq_ignore_ascii_case(option);
        let mut value = || args.next().ok_or(CommandError::WrongArity);
        match word {
            _ if is("INDENT") => style.indent = value()?,
            _ if is("NEWLINE") => style.newline = value()?,
            _ if is("SPACE") => style.space = value()?,
            _ if is("FORMAT") => format = Format::named(value()?, "STRING", reply)?,
            _ if is("NOESCAPE") => {}
            path => paths.push(path),
        }
    }
    let Some(root) = read(db, key)? else {
        reply.null();
        return Ok(());
    };
    let work = &mut Work::on(root.size());
    match (format, &paths[..]) {
        (Format::Text, []) => Ok(write_values(reply, &[root], true, &style, work)?),
        (Format::Text, [path]) => {
            let path = Path::parse(path, work)?;
            let values = select(root, &path, path.is_legacy(), work)?;
            if path.is_legacy() && values.is_empty() {
                return Err(NO_PATH);
            }
            Ok(write_values(
                reply,
                &values,
                path.is_legacy(),
                &style,
                work,
            )?)
        }
        (Format::Text, paths) => write_by_path(reply, root, paths, &style, work),
        (_, paths) => {
            let paths = if paths.is_empty() { &["$"] } else { paths };
            reply.array(paths.len());
            for path in paths {
                let values = Path::parse(path, work)?.select(root, work)?;
                reply.array(values.len());
                for value in values {
                    metered(reply, work, |reply, most| {
                        format.write(reply, value, &style, most)
                    })?;
                }
            }
            Ok(())
        }
    }
}

#[inline]
fn select<'a>(
    root: Json<'a>,
    path: &Path,
    only_first: bool,
    work: &mut Work,
) -> Result<Values<'a>, TooMuchWork> {
    match only_first {
        true => path.first(root, work).map(Values::from_iter),
        false => path.select(root, work),
    }
}

/// An array of the values, or the one value of a legacy path.
#[inline]
fn print(printer: &mut Printer, values: &[Json], is_legacy: bool) -> Result<(), TooMuchWork> {
    match is_legacy {
        true => printer.value(values[0]),
        false => printer.array(values.iter().copied(), Printer::value),
    }
}

fn size(values: &[Json]) -> usize {
    values.iter().map(|value| value.size()).sum()
}

#[inline]
fn write_values(
    reply: &mut Reply,
    values: &[Json],
    is_legacy: bool,
    style: &Style,
    work: &mut Work,
) -> Result<(), TooMuchWork> {
    metered(reply, work, |reply, most| {
        write_text(reply, style, (size(values), most), |it| {
            print(it, values, is_legacy)
        })
    })
}

/// An object with a member for each path. One JSONPath among them makes all answer as such.
fn write_by_path(
    reply: &mut Reply,
    root: Json,
    paths: &[&str],
    style: &Style,
    work: &mut Work,
) -> CommandResult {
    let is_legacy = (paths.iter()).all(|path| Path::is_legacy_text(path.as_bytes()));
    let (mut by_path, mut total) = (IndexMap::<_, _, RandomState>::default(), 0);
    for path in paths {
        let values = select(root, &Path::parse(path, work)?, is_legacy, work)?;
        if is_legacy && values.is_empty() {
            return Err(NO_PATH);
        }
        total += path.len() + size(&values);
        by_path.insert(path.as_bytes(), values);
    }
    write_text(reply, style, (total, work.bytes_left()), |printer| {
        printer.object(by_path, |printer, values| {
            print(printer, &values, is_legacy)
        })
    })?;
    Ok(())
}

/// JSON.MGET key [key ...] path
pub(super) fn mget(db: &mut Db, mut keys: Args, reply: &mut Reply) -> CommandResult {
    let (style, work) = (Style::default(), &mut Work::on(0));
    // As in Redis, a malformed path selects nothing.
    let path = keys.next_back().and_then(|text| path(text, work).ok());
    reply.array(keys.len());
    for key in keys {
        let (Ok(Some(root)), Some(path)) = (read(db, key), &path) else {
            reply.null();
            continue;
        };
        work.extend(root.size());
        match select(root, path, path.is_legacy(), work)? {
            values if values.is_empty() && path.is_legacy() => reply.null(),
            values => write_values(reply, &values, path.is_legacy(), &style, work)?,
        }
    }
    Ok(())
}
