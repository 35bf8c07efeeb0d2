//! The commands that change a vector set.
//!
//! As in Redis, one whose arguments are valid fails a WATCH and invalidates its key, even if it then
//! changes nothing.

use tessera_protocol::Reply;
use tessera_vectors::{MAX_DIMENSION, MAX_M, Node, Projection, Quantisation};

use super::{INVALID_VECTOR, ef, option, projected, vector, within, wrong_dimension};
use crate::command::growth::size_in;
use crate::db::Write;
use crate::types::vector_set::VectorSet;
use crate::{Args, CommandError, CommandResult, Db, Event};

const DEFAULT_EF: usize = 200;
const DEFAULT_M: usize = 16;
/// The most weights in the matrix of REDUCE.
const MAX_WEIGHTS: usize = 1 << 26;

/// The arguments of VADD after its key.
struct Addition<'a> {
    reduced: Option<usize>,
    numbers: Vec<f32>,
    name: &'a [u8],
    attributes: Option<&'a [u8]>,
    quantisation: Quantisation,
    ef: usize,
    m: usize,
    /// For each CAS, how many arguments follow it.
    after_cas: Vec<usize>,
}

impl<'a> Addition<'a> {
    fn parse(mut args: Args<'a>) -> CommandResult<Self> {
        let reduced = option(&mut args, "REDUCE")
            .map(|text| within(text, 1..=MAX_DIMENSION).ok_or(INVALID_VECTOR))
            .transpose()?;
        let numbers = vector(&mut args).filter(|numbers| reduced <= Some(numbers.len()));
        let mut addition = Self {
            reduced,
            numbers: numbers.ok_or(INVALID_VECTOR)?,
            name: args.next().ok_or(CommandError::WrongArity)?,
            attributes: None,
            quantisation: Quantisation::Q8,
            ef: DEFAULT_EF,
            m: DEFAULT_M,
            after_cas: Vec::new(),
        };
        let quantisations = [
            ("NOQUANT", Quantisation::None),
            ("Q8", Quantisation::Q8),
            ("BIN", Quantisation::Binary),
        ];
        while !args.is_empty() {
            if let Some(text) = option(&mut args, "EF") {
                addition.ef = ef(text)?;
            } else if let Some(text) = option(&mut args, "M") {
                addition.m =
                    within(text, 4..=MAX_M).ok_or(CommandError::Message("ERR invalid M"))?;
            } else if let Some(attributes) = option(&mut args, "SETATTR") {
                addition.attributes = Some(attributes);
            } else if let Some(quantisation) = args.choice(&quantisations) {
                addition.quantisation = quantisation;
            } else if args.keyword("CAS") {
                addition.after_cas.push(args.len());
            } else {
                return Err(CommandError::Message("ERR invalid option after element"));
            }
        }
        Ok(addition)
    }

    fn new_set(&self, fits: CommandResult) -> CommandResult<VectorSet> {
        let given = self.numbers.len();
        if self.weights() > MAX_WEIGHTS {
            return Err(CommandError::Message(
                "ERR the matrix of REDUCE is above the limit of 256 MiB",
            ));
        }
        fits?;
        let projection = self
            .reduced
            .map(|reduced| Projection::hadamard(given, reduced));
        let dimension = self.reduced.unwrap_or(given);
        VectorSet::new(self.quantisation, dimension, self.m, projection).ok_or(INVALID_VECTOR)
    }

    fn weights(&self) -> usize {
        self.numbers.len() * self.reduced.unwrap_or(0)
    }

    fn check(&self, set: &VectorSet) -> CommandResult {
        let given = self.numbers.len();
        let (is_projected, dimension) = (set.projection.is_some(), set.dimension());
        Err(CommandError::Message(
            if self.quantisation != set.quantisation {
                "ERR asked quantization mismatch with existing vector set"
            } else if self.m != set.graph().m() {
                "ERR asked M value mismatch with existing vector set"
            } else if Some(dimension)
                != if is_projected {
                    self.reduced
                } else {
                    Some(given)
                }
            {
                return Err(wrong_dimension(given, set));
            } else if self.reduced.is_some() && !is_projected {
                "ERR cannot add projection to existing set without projection"
            } else {
                return Ok(());
            },
        ))
    }

    /// Tells whether the element is new.
    fn apply(self, db: &mut Db, key: &[u8]) -> CommandResult<bool> {
        let fits = db.check_allocation(4 * self.weights());
        let mut value = db.write_or_create::<VectorSet>(key)?;
        if value.is_new() {
            value.set_object(self.new_set(fits)?);
        }
        let set = value.set_mut();
        self.check(set)?;
        let is_new = set.insert(
            self.name,
            projected(set, self.numbers)?,
            self.attributes,
            self.ef,
        );
        let is_new = is_new.ok_or(CommandError::Message("ERR the vector set is full"))?;
        value.commit_all(&[]);
        Ok(is_new)
    }
}

impl Write<'_, VectorSet> {
    fn set_mut(&mut self) -> &mut VectorSet {
        self.object().expect("a vector set is always an object")
    }
}

/// A new set, the links of a node, and the matrix of REDUCE.
pub(super) fn growth(mut args: Args) -> usize {
    args.next();
    let reduced = size_in(option(&mut args, "REDUCE")).min(MAX_DIMENSION);
    let given = match args.keyword("FP32") {
        true => args.get(0).map_or(0, <[u8]>::len) / 4,
        false => args.len(),
    };
    let pairs = args.rev().zip(args.rev().skip(1)).take(12);
    let m = pairs
        .filter(|(_, word)| word.eq_ignore_ascii_case(b"M"))
        .map(|(m, _)| size_in(Some(m)));
    1024 + 16 * m.max().unwrap_or(DEFAULT_M).min(MAX_M) + 4 * (reduced * given).min(MAX_WEIGHTS)
}

/// VADD key [REDUCE dimension] <FP32 blob | VALUES count value ...> element [option ...]
pub(super) fn vadd(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let key = args.key()?;
    let mut addition = Addition::parse(args)?;
    let mut after_cas = std::mem::take(&mut addition.after_cas);
    reply.boolean(addition.apply(db, key).inspect_err(|_| db.touch(key))?);
    // Redis crashes on a CAS in an append-only file.
    if !after_cas.is_empty() && db.is_recording() {
        let words = args.zip((0..args.len()).rev()).rev();
        let kept = words.filter(|(_, after)| after_cas.pop_if(|cas| cas == after).is_none());
        let mut kept = Vec::from_iter(kept.map(|(word, _)| word));
        kept.reverse();
        db.rewrite_if_changed(&[&"VADD", &key, &kept]);
    }
    Ok(())
}

/// Changes the element that the arguments name, and replies whether there is one.
fn change(
    db: &mut Db,
    mut args: Args,
    reply: &mut Reply,
    change: impl FnOnce(Write<VectorSet>, Node),
) -> CommandResult {
    let (key, name) = (args.key()?, args.arg()?);
    let is_there = db.write::<VectorSet>(key).map(|value| {
        let found = value.and_then(|mut value| Some((value.set_mut().find(name)?, value)));
        found.map(|(node, value)| change(value, node)).is_some()
    });
    if is_there != Ok(true) {
        db.touch(key);
    }
    reply.boolean(is_there?);
    Ok(())
}

/// VREM key element
pub(super) fn vrem(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let mut is_last = false;
    change(db, args, reply, |mut value, node| {
        is_last = value.set_mut().len() == 1;
        if !is_last {
            value.set_mut().remove(node);
            value.commit_all(&[]);
        }
    })?;
    if is_last {
        db.remove_as(args.key()?, Event::UNANNOUNCED);
    }
    Ok(())
}

/// VSETATTR key element attributes
pub(super) fn vsetattr(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    change(db, args, reply, |mut value, node| {
        value
            .set_mut()
            .set_attributes(node, args.get(2).unwrap_or_default());
        value.commit_all(&[]);
    })
}
