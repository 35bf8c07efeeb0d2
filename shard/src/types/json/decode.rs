//! Reads CBOR from outside, trusting nothing, into the form that documents are held in.

use super::cbor::{self, Head};
use super::number::little_endian;
use super::packer::Packer;
use super::{Number, Packed, Precision};

/// The tags of RFC 8746 for little-endian integers, by the logarithm of their width.
const UNSIGNED_TAGS: [u64; 4] = [64, 69, 70, 71];
const SIGNED_TAGS: [u64; 4] = [72, 77, 78, 79];

/// `None` unless the bytes are exactly one item that stands for a JSON value within the limits.
pub(crate) fn decode(input: &[u8]) -> Option<Packed> {
    let packer = Packer::with_capacity(input.len());
    let mut decoder = Decoder { input, packer };
    decoder.value()?;
    decoder.input.is_empty().then(|| decoder.packer.finish())
}

struct Decoder<'a> {
    input: &'a [u8],
    packer: Packer,
}

fn ensure(is_sound: bool) -> Option<()> {
    is_sound.then_some(())
}

impl<'a> Decoder<'a> {
    fn head(&mut self) -> Option<Head> {
        Head::read(self.input).inspect(|head| self.input = &self.input[head.len..])
    }

    fn string(&mut self, major: u8) -> Option<&'a [u8]> {
        let head = self.head().filter(|head| head.major == major)?;
        self.input.split_off(..head.count())
    }

    fn text(&mut self) -> Option<()> {
        let text = str::from_utf8(self.string(cbor::TEXT)?).ok()?;
        cbor::push_text(&mut self.packer.out, text.as_bytes());
        Some(())
    }

    fn value(&mut self) -> Option<()> {
        let first = *self.input.first()?;
        if first >> 5 == cbor::TEXT {
            return self.text();
        }
        let head = self.head()?;
        match head.major {
            cbor::ARRAY => {
                let open = self.packer.open()?;
                (0..head.argument).try_for_each(|_| self.value())?;
                self.packer.close_array(open, head.count());
            }
            cbor::MAP => {
                let open = self.packer.open()?;
                for _ in 0..head.argument {
                    self.packer.begin_member();
                    self.text()?;
                    self.value()?;
                }
                self.packer.close_object(open);
            }
            cbor::TAG => self.typed_array(head.argument)?,
            _ if (cbor::FALSE..=cbor::NULL).contains(&first) => self.packer.out.push(first),
            _ => {
                let number = Number::of(head);
                ensure(match head.major {
                    cbor::UNSIGNED => true,
                    cbor::NEGATIVE => number.to_i64().is_some(),
                    cbor::SIMPLE => head.len > 2 && number.to_f64().is_finite(),
                    _ => false,
                })?;
                number.push(&mut self.packer.out);
            }
        }
        Some(())
    }

    /// One of floats stays typed, since its precision shows. One of integers becomes a plain array.
    fn typed_array(&mut self, tag: u64) -> Option<()> {
        let (elements, open) = (self.string(cbor::BYTES)?, self.packer.open()?);
        let len_at = |width| (elements.len().is_multiple_of(width)).then(|| elements.len() / width);
        if let Some(precision) = Precision::of_tag(tag) {
            let len = len_at(precision.width())?;
            ensure(precision.read_all(elements).all(f64::is_finite))?;
            self.packer.retract(open);
            precision.push_array_head(&mut self.packer.out, len);
            self.packer.out.extend_from_slice(elements);
            return Some(());
        }
        let mut tags = UNSIGNED_TAGS.iter().chain(&SIGNED_TAGS);
        let width = 1 << (tags.position(|known| *known == tag)? % 4);
        let (len, is_signed, unused) = (len_at(width)?, SIGNED_TAGS.contains(&tag), 64 - 8 * width);
        for bits in elements.chunks_exact(width).map(little_endian) {
            let value = match is_signed {
                true => ((bits << unused) as i64 >> unused).into(),
                false => bits.into(),
            };
            Number::Integer(value).push(&mut self.packer.out);
        }
        self.packer.close_array(open, len);
        Some(())
    }
}
