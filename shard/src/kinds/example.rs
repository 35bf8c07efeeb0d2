//! A whole value type, which exists only in tests: a series of numbers that only grows.

use tessera_protocol::Reply;

use super::Descriptor;
use crate::command::Family;
use crate::defragmentation::{Defragment, Mover};
use crate::rdb::codec::Codec;
use crate::rdb::module::{Input, ModuleCodec, Output};
use crate::rdb::write::steps::{Body, Step, object};
use crate::rdb::write::stored_object;
use crate::table::Spill;
use crate::value::{Object, Value};
use crate::{Args, Command, CommandResult, Db, EventClass, Flags, KeyFlags, KeySpec, RdbError};

pub(super) static READINGS: Descriptor = Descriptor {
    name: "Readings-",
    events: EventClass::MODULE,
    packed_encoding: |_, _| "raw",
    sizes: None,
    codec: &Codec::Module(ModuleCodec {
        versions: 2..=3,
        read: |_, input, _| read(input).map(Value::object),
        write: |entry, out| {
            let Readings(numbers) = stored_object(entry);
            out.unsigned(&[numbers.len()]).unsigned(numbers);
        },
        begin,
    }),
    families: &[Family {
        name: "rd",
        category: "readings",
        title: "Readings",
        commands: &[Command::data("rd.add", 3, add)
            .flags(&[Flags::WRITE, Flags::MODULE])
            .keys(&[KeySpec::at(1, KeyFlags::RW)])],
    }],
};

#[derive(Clone, Default)]
pub(super) struct Readings(Vec<usize>);

impl Defragment for Readings {
    fn defragment(&mut self, mover: &mut Mover) {
        mover.vec(&mut self.0);
    }
}

impl Object for Readings {
    fn memory(&self) -> usize {
        self.0.capacity() * size_of::<usize>()
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn encoding(&self) -> &'static str {
        "vector"
    }

    fn duplicate(&self) -> Box<dyn Object> {
        Box::new(self.clone())
    }
}

/// RD.ADD key number
fn add(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, number) = (args.key()?, args.at_least(0, "ERR negative reading")?);
    let mut value = db.write_or_create::<Readings>(key)?;
    if value.is_new() {
        value.set_object(Readings::default());
    }
    let Readings(numbers) = value.object().expect("it is always an object");
    numbers.push(number);
    reply.count(numbers.len());
    value.commit("rd.add");
    Ok(())
}

fn read(input: &mut Input) -> Result<Readings, RdbError> {
    let numbers = (0..input.unsigned()?).map(|_| Ok(input.unsigned()? as usize));
    numbers.collect::<Result<_, _>>().map(Readings)
}

/// The positions that have yet to be written. Nothing is set aside, since no number ever changes.
struct ReadingsBody(std::ops::Range<usize>);

fn begin(value: &mut Spill, step: &mut Step) -> Box<dyn Body> {
    let len = object::<Readings>(value).0.len();
    Output(&mut step.out).unsigned(&[len]);
    Box::new(ReadingsBody(0..len))
}

impl Body for ReadingsBody {
    fn write(&mut self, value: &mut Spill, step: &mut Step) -> bool {
        let Readings(numbers) = object(value);
        (self.0).all(|at| step.put(|out| _ = Output(out).unsigned(&[numbers[at]])))
    }

    fn thaw(&mut self, _: &mut Spill) -> Box<dyn Send> {
        Box::new(())
    }
}
