//! Effects: the commands that bring another server, at another time, to the same data.
//!
//! A command that changes something is its own effect, unless its handler records others in its
//! place. It must do so if the change depends on anything but its arguments and the data: the time,
//! a random choice, a setting, or the order of a hash table. It also does so if Redis or Valkey
//! lacks the command or an option, and commands that both have can give the same data. Expiry and
//! eviction record deletions, which precede the command that brought them about.

use tessera_protocol::{DoubleText, IntegerText, Reply, Span, write_header};

use crate::{Args, CommandResult, Db, Expiring, Handler};

/// The most elements in one effect that lists what no request did, which keeps it within the limits
/// of the server that reads it.
pub(crate) const BATCH: usize = 1024;

bitflags::bitflags! {
    /// Those who get effects. The bits are those of `redis.set_repl`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Readers: u8 {
        const FILE = 1 << 0;
        const REPLICAS = 1 << 1;
    }
}

/// What has been recorded and not yet taken away. There is no SELECT, MULTI or EXEC in it.
#[derive(Default)]
pub struct Effects {
    pub is_on: bool,
    /// Copied into each record, to tell which belong together.
    pub unit: u32,
    /// The same, to order those of one unit that different shards record. It rises within a unit.
    pub argument: u32,
    /// Who is not to get the running command's effects.
    pub excluded: Readers,
    /// The commands, as RESP arrays back to back.
    pub bytes: Vec<u8>,
    pub records: Vec<Effect>,
}

/// One recorded command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Effect {
    pub unit: u32,
    pub argument: u32,
    pub database: u16,
    pub excluded: Readers,
    /// Where it ends in `Effects::bytes`.
    pub end: usize,
}

impl Effects {
    /// Records what expiry or eviction has done, which every reader gets.
    #[inline]
    pub(crate) fn push(&mut self, database: u16, words: &[&dyn Words]) {
        if self.is_on {
            self.append(database, Readers::empty(), words);
        }
    }

    #[inline(never)]
    fn append(&mut self, database: u16, excluded: Readers, words: &[&dyn Words]) {
        let count: usize = words.iter().map(|words| words.count()).sum();
        write_header(&mut self.bytes, b'*', count as i64);
        words.iter().for_each(|words| words.write(&mut self.bytes));
        self.end_command(database, excluded);
    }

    fn append_request(&mut self, database: u16, (name, words): (&str, usize), args: Args) {
        write_header(&mut self.bytes, b'*', (words + args.len()) as i64);
        if words == 1 {
            name.write(&mut self.bytes);
        } else {
            name.split('|').for_each(|word| word.write(&mut self.bytes));
        }
        args.write(&mut self.bytes);
        self.end_command(database, self.excluded);
    }

    #[inline]
    fn end_command(&mut self, database: u16, excluded: Readers) {
        let (unit, end) = (self.unit, self.bytes.len());
        self.records.push(Effect {
            unit,
            argument: self.argument,
            database,
            excluded,
            end,
        });
    }
}

/// What stands for some words of an effect: text, bytes, a number, or a sequence of those.
pub trait Words {
    fn count(&self) -> usize {
        1
    }

    /// Appends that many bulk strings.
    fn write(&self, out: &mut Vec<u8>);
}

impl Words for &[u8] {
    #[inline]
    fn write(&self, out: &mut Vec<u8>) {
        write_header(out, b'$', self.len() as i64);
        out.extend_from_slice(self);
        out.extend_from_slice(b"\r\n");
    }
}

impl Words for &str {
    #[inline]
    fn write(&self, out: &mut Vec<u8>) {
        self.as_bytes().write(out);
    }
}

impl Words for Box<[u8]> {
    fn write(&self, out: &mut Vec<u8>) {
        (&**self).write(out);
    }
}

macro_rules! integer_words {
    ($($integer:ty),*) => {$(
        impl Words for $integer {
            fn write(&self, out: &mut Vec<u8>) {
                IntegerText::new().format(*self).write(out);
            }
        }
    )*};
}

integer_words!(i64, u64, usize);

impl Words for f64 {
    fn write(&self, out: &mut Vec<u8>) {
        DoubleText::new(*self).as_bytes().write(out);
    }
}

impl Words for Args<'_> {
    fn count(&self) -> usize {
        self.len()
    }

    #[inline]
    fn write(&self, out: &mut Vec<u8>) {
        self.for_each(|word| word.write(out));
    }
}

impl<T: Words> Words for Vec<T> {
    fn count(&self) -> usize {
        self.as_slice().count()
    }

    fn write(&self, out: &mut Vec<u8>) {
        self.as_slice().write(out);
    }
}

impl<T: Words> Words for &[T] {
    fn count(&self) -> usize {
        self.iter().map(T::count).sum()
    }

    fn write(&self, out: &mut Vec<u8>) {
        self.iter().for_each(|words| words.write(out));
    }
}

impl<T: Words> Words for Option<T> {
    fn count(&self) -> usize {
        self.as_ref().map_or(0, T::count)
    }

    fn write(&self, out: &mut Vec<u8>) {
        self.iter().for_each(|words| words.write(out));
    }
}

impl<A: Words, B: Words> Words for (A, B) {
    fn count(&self) -> usize {
        self.0.count() + self.1.count()
    }

    fn write(&self, out: &mut Vec<u8>) {
        self.0.write(out);
        self.1.write(out);
    }
}

impl Db<'_> {
    /// Counts a change that no key shows, and records the command that repeats it, such as
    /// `&[&"FUNCTION", &"DELETE", &args]`.
    pub fn record(&mut self, words: &[&dyn Words]) {
        self.shards[0].changes += 1;
        self.rewrite(words);
    }

    /// Whether a command that is no write may store a cache or rearrange a value. A replica's value
    /// must stay the same as its primary's, which later effects build on, and a pause stops all change.
    pub(crate) fn lets_readers_tidy(&self) -> bool {
        self.context.expiring != Expiring::Hide
    }

    /// Whether it is worth a handler's while to gather what its effects need.
    #[inline]
    pub(crate) fn is_recording(&self) -> bool {
        self.context.effects.is_on
    }

    /// Whether `rewrite_if_changed` would record anything.
    #[inline]
    pub(crate) fn is_rewriting(&self) -> bool {
        self.context.effects.is_on && self.context.is_changed
    }

    /// Records a command in place of the one that is running, or after those already so recorded,
    /// if the handler has changed something.
    #[inline]
    pub(crate) fn rewrite_if_changed(&mut self, words: &[&dyn Words]) {
        if self.is_rewriting() {
            self.rewrite(words);
        }
    }

    #[inline]
    fn rewrite(&mut self, words: &[&dyn Words]) {
        self.context.is_rewritten = true;
        self.record_except(Readers::empty(), words);
    }

    #[inline]
    pub(crate) fn record_except(&mut self, excluded: Readers, words: &[&dyn Words]) {
        let effects = &mut self.context.effects;
        if effects.is_on {
            effects.append(self.caller.database, effects.excluded | excluded, words);
        }
    }

    /// Runs a handler. `name` is its command's, with the number of words in it.
    #[inline(always)]
    pub(crate) fn run(
        &mut self,
        name: (&str, usize),
        handler: Handler,
        args: Args,
        reply: &mut Reply,
    ) -> CommandResult {
        if self.context.effects.is_on {
            self.run_recording(name, handler, args.parts(), reply)
        } else {
            handler(self, args, reply)
        }
    }

    #[inline(never)]
    fn run_recording(
        &mut self,
        name: (&str, usize),
        handler: Handler,
        (bytes, spans): (&[u8], &[Span]),
        reply: &mut Reply,
    ) -> CommandResult {
        let args = Args::new(bytes, spans);
        // MOVE and COPY select another database as they go.
        let database = self.caller.database;
        (self.context.is_changed, self.context.is_rewritten) = (false, false);
        let result = handler(self, args, reply);
        if self.context.is_changed && !self.context.is_rewritten {
            self.context.effects.append_request(database, name, args);
        }
        result
    }
}
