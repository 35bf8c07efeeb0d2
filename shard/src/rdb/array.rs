//! Arrays, which came with version 14.
//!
//! ```text
//! | count | 0, or 1 and the last index that was inserted at | element ... |
//! element: | index | form | a string, or the 8 bytes of an integer or a double |
//! ```

use super::codec::{Begun, Codec, Encoding, NativeCodec, Token};
use super::wire::{self, Source};
use super::write::steps::{Body, COST_OF_AN_ELEMENT, OutputField, Step, object};
use super::write::{Writer, stored};
use super::{Error, Reader, Result, ensure, tag};
use crate::table::Spill;
use crate::types::array::{ALL, Array, Element, float_text};
use crate::value::{Stored, Value};

/// The forms of an element.
const TEXT: u64 = 0;
const INTEGER: u64 = 1;
const FLOAT: u64 = 2;
const SHORT_TEXT: u64 = 3;

const MAX_SHORT_TEXT: usize = 7;
/// Redis writes other integers as text.
const INTEGERS: std::ops::Range<i64> = -(1 << 61)..1 << 61;

pub(crate) static CODEC: Codec = Codec::Native(NativeCodec {
    encodings: &[Encoding::new(tag::ARRAY, &[Token::Other(pass)]).since(14)],
    read: |_, reader, _| read(reader),
    write: |entry, _, out| write(stored(entry), out),
    is_divisible: |entry| entry.object().is_some(),
    begin: |value, _, step| begin(object(value), step),
    // Packed ones count too: see `Outline::include`.
    tag_of: None,
});

fn read_index(source: &mut impl Source) -> Result<u64> {
    let index = wire::number(source)?;
    ensure(ALL.contains(&index)).map(|()| index)
}

/// The count and the cursor.
fn read_head(source: &mut impl Source) -> Result<(u64, u64)> {
    match (wire::number(source)?, wire::number(source)?) {
        (count, 0) => Ok((count, 0)),
        (count, 1) => Ok((count, read_index(source)? + 1)),
        _ => Err(Error::Damaged),
    }
}

fn pass(mut source: &mut dyn Source) -> Result {
    (0..read_head(&mut source)?.0).try_for_each(|_| {
        read_index(&mut source)?;
        match wire::number(&mut source)? {
            TEXT | SHORT_TEXT => wire::skip_string(&mut source),
            INTEGER | FLOAT => source.skip(8),
            _ => Err(Error::Damaged),
        }
    })
}

/// As in Redis, the indexes may come in any order, and the last of several for one index stays.
fn read(reader: &mut Reader) -> Result<Value<'static>> {
    let (count, cursor) = read_head(reader)?;
    if count == 0 {
        return Err(Error::Empty);
    }
    let (mut array, mut text) = (Array::default(), Vec::new());
    for _ in 0..count {
        let index = read_index(reader)?;
        match reader.number()? {
            INTEGER => array.set(index, Element::Integer(i64::from_le_bytes(reader.array()?))),
            FLOAT => array.set(index, Element::new(&float_text(reader.double()?))),
            form @ (TEXT | SHORT_TEXT) => {
                reader.string_into(&mut text)?;
                ensure(form == TEXT || text.len() <= MAX_SHORT_TEXT)?;
                array.set(index, Element::new(&text))
            }
            _ => return Err(Error::Damaged),
        };
    }
    Ok(array.into_value(cursor))
}

fn write_head(array: Stored<Array>, out: &mut Writer) {
    match array.cursor().checked_sub(1) {
        Some(last) => out.count(array.count()).number(1).number(last),
        None => out.count(array.count()).number(0),
    };
}

/// Gives `write` an element's form, and what follows that.
#[inline]
fn with_form<R>(element: Element, write: impl FnOnce(u64, OutputField) -> R) -> R {
    match element.as_in_redis() {
        Element::Integer(value) if INTEGERS.contains(&value) => {
            write(INTEGER, OutputField::Raw(&value.to_le_bytes()))
        }
        Element::Float(value) => write(FLOAT, OutputField::Raw(&value.to_le_bytes())),
        other => other.with_text(|text| match text.len() {
            ..=MAX_SHORT_TEXT => write(SHORT_TEXT, OutputField::String(text)),
            _ => write(TEXT, OutputField::String(text)),
        }),
    }
}

fn write(array: Stored<Array>, out: &mut Writer) -> u8 {
    write_head(array, out);
    array.walk(ALL, false, |index, element| {
        with_form(element, |form, field| {
            out.number(index).number(form);
            match field {
                OutputField::Number(number) => out.number(number),
                OutputField::String(text) => out.string(text),
                OutputField::Raw(bytes) => out.raw(bytes),
            };
        });
        true
    });
    tag::ARRAY
}

struct ArrayBody {
    remaining: usize,
    /// The elements below this index have been written.
    next: u64,
}

fn begin(array: &mut Array, step: &mut Step) -> Begun {
    write_head(Stored::Object(array), &mut step.out);
    array.freeze(&step.freeze);
    let remaining = Stored::Object(&*array).count();
    (tag::ARRAY, Box::new(ArrayBody { remaining, next: 0 }))
}

impl Body for ArrayBody {
    fn write(&mut self, value: &mut Spill, step: &mut Step) -> bool {
        let array: &mut Array = object(value);
        while self.remaining > 0 && step.has_room() {
            for (index, element) in array.frozen_block(self.next) {
                let is_written = step.has_room()
                    && with_form(element, |form, field| {
                        let [index, form] = [index, form].map(OutputField::Number);
                        step.element(&[index, form, field])
                    });
                if !is_written {
                    return false;
                }
                (self.remaining, self.next) = (self.remaining - 1, index + 1);
            }
            step.spent += COST_OF_AN_ELEMENT;
            array.advance_frozen();
        }
        self.remaining == 0
    }

    fn thaw(&mut self, value: &mut Spill) -> Box<dyn Send> {
        Box::new(object::<Array>(value).thaw())
    }
}
