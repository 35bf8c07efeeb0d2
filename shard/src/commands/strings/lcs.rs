//! The LCS command.

use tessera_protocol::{Aggregate, Reply};

use crate::types::subsequence::{Run, common_runs};
use crate::value::{Str, ValueType};
use crate::{Args, CommandError, CommandResult, Db};

#[derive(Default)]
struct Options {
    len: bool,
    idx: bool,
    min_match_len: i64,
    with_match_len: bool,
}

impl Options {
    fn parse(mut args: Args) -> CommandResult<Self> {
        let mut options = Self::default();
        while !args.is_empty() {
            if args.keyword("LEN") {
                options.len = true;
            } else if args.keyword("IDX") {
                options.idx = true;
            } else if args.keyword("WITHMATCHLEN") {
                options.with_match_len = true;
            } else if args.keyword("MINMATCHLEN") {
                options.min_match_len = args.integer()?;
            } else {
                return Err(CommandError::Syntax);
            }
        }
        if options.len && options.idx {
            return Err(CommandError::Message(
                "ERR If you want both the length and indexes, please just use IDX.",
            ));
        }
        Ok(options)
    }
}

/// LCS key1 key2 [LEN] [IDX] [MINMATCHLEN min-match-len] [WITHMATCHLEN]
pub(super) fn lcs(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let keys = [args.key()?, args.key()?];
    let kinds = keys.map(|key| db.entry(key).map_or(Str::KIND, |entry| entry.kind()));
    if kinds != [Str::KIND; 2] {
        return Err(CommandError::Message(
            "ERR The specified keys must contain string values",
        ));
    }
    let options = Options::parse(args)?;
    let [first, second] =
        keys.map(|key| (db.peek(key).and_then(|entry| entry.bytes())).unwrap_or_default());
    // Redis's limit, which is on a table of four bytes for each pair of positions, also bounds the time.
    let pairs = (first.len() + 1).saturating_mul(second.len() + 1);
    if pairs > db.settings().proto_max_bulk_len / 4 {
        return Err(CommandError::Message(
            "ERR Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len",
        ));
    }
    let runs = common_runs(first, second).ok_or(CommandError::Message(
        "ERR Insufficient memory, failed allocating transient memory for LCS",
    ))?;
    let len = runs.iter().map(|run| run.len).sum();
    if options.idx {
        reply.map(2);
        reply.bulk("matches");
        reply.counted(Aggregate::Array, |reply| write_runs(&runs, &options, reply));
        reply.bulk("len");
        reply.count(len);
    } else if options.len {
        reply.count(len);
    } else {
        let pieces = (runs.iter().rev()).flat_map(|run| &first[run.starts[0]..][..run.len]);
        reply.bulk(pieces.copied().collect::<Vec<u8>>());
    }
    Ok(())
}

fn write_runs(runs: &[Run], options: &Options, reply: &mut Reply) -> usize {
    let mut count = 0;
    for run in runs
        .iter()
        .filter(|run| run.len as i64 >= options.min_match_len)
    {
        reply.array(2 + usize::from(options.with_match_len));
        for start in run.starts {
            reply.array(2);
            reply.count(start);
            reply.count(start + run.len - 1);
        }
        if options.with_match_len {
            reply.count(run.len);
        }
        count += 1;
    }
    count
}
