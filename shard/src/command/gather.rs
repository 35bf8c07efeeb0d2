//! Commands that ask every shard without holding them together.
//!
//! Each shard gives a partial result at the command's place in the order, and the client's core
//! merges those. Where all shards are held anyway, as in a script, there is one partial result.

use std::any::Any;

use tessera_protocol::Reply;

use super::{Args, Command, CommandResult, Reach};
use crate::Db;

pub trait Gather {
    type Partial: Send + 'static;

    /// Answers for the shards that `db` holds. All shards must refuse alike.
    fn collect(db: &mut Db, args: Args) -> CommandResult<Self::Partial>;

    /// Gets the partial results in the order of their shards.
    fn merge(partials: impl Iterator<Item = Self::Partial>, reply: &mut Reply);

    /// About how much a partial result adds to the reply, if that can be much.
    fn reply_bytes(_: &Self::Partial) -> usize {
        0
    }
}

/// A `Gather::merge` for partial results whose type is hidden.
pub type Merger = fn(&mut dyn Iterator<Item = Partial>, &mut Reply);

/// A shard's partial result, on its way to the client's core.
pub struct Partial {
    value: Hidden,
    pub reply_bytes: usize,
}

enum Hidden {
    /// The usual case takes no allocation.
    Count(usize),
    Boxed(Box<dyn Any + Send>),
}

impl Partial {
    fn new<G: Gather>(partial: G::Partial) -> Self {
        Self {
            reply_bytes: G::reply_bytes(&partial),
            value: match (&partial as &dyn Any).downcast_ref() {
                Some(count) => Hidden::Count(*count),
                None => Hidden::Boxed(Box::new(partial)),
            },
        }
    }

    fn open<T: 'static>(self) -> T {
        let value = match self.value {
            Hidden::Count(count) => (&mut Some(count) as &mut dyn Any)
                .downcast_mut()
                .and_then(Option::take),
            Hidden::Boxed(value) => value.downcast().ok().map(|value| *value),
        };
        value.expect("one command makes and merges it")
    }
}

impl Reach {
    pub const fn gather<G: Gather>() -> Self {
        Self::Gather(|partials, reply| G::merge(partials.map(Partial::open), reply))
    }
}

impl Command {
    pub(crate) const fn gather<G: Gather>(name: &'static str, arity: i32) -> Self {
        Self::data(name, arity, gather::<G>).reach(Reach::gather::<G>())
    }
}

/// The handler of a command whose reach is `Reach::gather::<G>()`.
pub fn gather<G: Gather>(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    let partial = G::collect(db, args)?;
    match db.holds_all() {
        true => G::merge(std::iter::once(partial), reply),
        false => db.context().partial = Some(Partial::new::<G>(partial)),
    }
    Ok(())
}
