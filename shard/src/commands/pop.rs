//! What the pops of lists, sets and sorted sets share: their count, and the forms with several keys.

use tessera_protocol::Reply;

use crate::db::Write;
use crate::value::ValueType;
use crate::waiters::Wait;
use crate::{Args, CommandError, CommandResult, Db};

/// Reads the optional count that ends LPOP, SPOP, ZPOPMIN and the like.
pub(super) fn pop_count(mut args: Args) -> CommandResult<Option<usize>> {
    (!args.is_empty())
        .then(|| args.at_least(0, "ERR value is out of range, must be positive"))
        .transpose()
}

/// One of the two ends of a collection.
pub(super) trait Side: Copy + 'static {
    type Collection: ValueType;

    const WORDS: &[(&str, Self)];

    /// The command that pops from one key at this end.
    fn command(self) -> &'static str;

    /// Pops, and writes the whole reply, which names the key. Without a count, it takes one element.
    fn pop_named(
        self,
        key: &[u8],
        from: Write<Self::Collection>,
        count: Option<usize>,
        reply: &mut Reply,
    );

    fn parse(args: &mut Args) -> CommandResult<Self> {
        args.choice(Self::WORDS).ok_or(CommandError::Syntax)
    }
}

/// A pop from the first of several keys that exists.
struct FirstOf<'a, S> {
    keys: Args<'a>,
    side: S,
    count: Option<usize>,
}

impl<'a, S: Side> FirstOf<'a, S> {
    /// Reads `numkeys key [key ...] side [COUNT count]`.
    fn parse(mut args: Args<'a>) -> CommandResult<Self> {
        let keys = args.at_least(1, "ERR numkeys should be greater than 0")?;
        let keys = args.split_off(keys).ok_or(CommandError::Syntax)?;
        let (side, mut count) = (S::parse(&mut args)?, Some(1));
        if args.keyword("COUNT") {
            count = Some(args.at_least(1, "ERR count should be greater than 0")?);
        }
        args.finish()?;
        Ok(Self { keys, side, count })
    }

    /// Tells whether a key existed, and so whether there is a reply.
    fn pop(&self, db: &mut Db, reply: &mut Reply) -> CommandResult<bool> {
        for key in self.keys {
            let pop = |collection| self.side.pop_named(key, collection, self.count, reply);
            if db.write(key)?.map(pop).is_some() {
                db.rewrite_if_changed(&[&self.side.command(), &key, &self.count]);
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn pop_or_wait(&self, db: &mut Db, timeout: &[u8], reply: &mut Reply) -> CommandResult {
        let deadline = db.timeout_deadline(timeout)?;
        if !self.pop(db, reply)? && !db.wait(Wait::new(self.keys, S::Collection::KIND, deadline)) {
            reply.null_array();
        }
        Ok(())
    }
}

/// LMPOP numkeys key [key ...] side [COUNT count], and ZMPOP
pub(super) fn mpop<S: Side>(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    if !FirstOf::<S>::parse(args)?.pop(db, reply)? {
        reply.null_array();
    }
    Ok(())
}

/// BLMPOP timeout numkeys key [key ...] side [COUNT count], and BZMPOP
pub(super) fn bmpop<S: Side>(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let timeout = args.arg()?;
    FirstOf::<S>::parse(args)?.pop_or_wait(db, timeout, reply)
}

/// BLPOP key [key ...] timeout, and BRPOP, BZPOPMIN and BZPOPMAX
pub(super) fn bpop(
    db: &mut Db,
    mut keys: Args,
    reply: &mut Reply,
    side: impl Side,
) -> CommandResult {
    let (timeout, count) = (keys.next_back().ok_or(CommandError::WrongArity)?, None);
    FirstOf { keys, side, count }.pop_or_wait(db, timeout, reply)
}
