//! Numbers, and the precisions that floats are stored in.

use std::cmp::Ordering;

use super::cbor::{self, Head, NEGATIVE, UNSIGNED};

/// An integer and a float are never equal, as values. `compare` is for their magnitudes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Number {
    /// From `i64::MIN` to `u64::MAX`.
    Integer(i128),
    /// It is finite.
    Float(f64),
}

impl Number {
    #[inline(always)]
    pub(super) fn of(head: Head) -> Self {
        match (head.major, head.len) {
            (UNSIGNED, _) => Self::Integer(head.argument.into()),
            (NEGATIVE, _) => Self::Integer(-1 - i128::from(head.argument)),
            (_, 3) => Self::Float(Precision::Half.value(head.argument)),
            (_, 5) => Self::Float(Precision::Single.value(head.argument)),
            _ => Self::Float(Precision::Double.value(head.argument)),
        }
    }

    #[inline]
    pub(crate) fn push(self, out: &mut Vec<u8>) {
        match self {
            Self::Integer(value @ 0..) => cbor::push_head(out, UNSIGNED, value as u64),
            Self::Integer(value) => cbor::push_head(out, NEGATIVE, (-1 - value) as u64),
            Self::Float(value) if f64::from(value as f32) != value => {
                out.push(0xfb);
                out.extend_from_slice(&value.to_be_bytes());
            }
            Self::Float(value) if Precision::Half.holds(value) => {
                out.push(0xf9);
                out.extend_from_slice(&(Precision::Half.bits(value) as u16).to_be_bytes());
            }
            Self::Float(value) => {
                out.push(0xfa);
                out.extend_from_slice(&(value as f32).to_be_bytes());
            }
        }
    }

    pub(crate) fn to_i64(self) -> Option<i64> {
        match self {
            Self::Integer(value) => value.try_into().ok(),
            Self::Float(_) => None,
        }
    }

    pub(crate) fn to_f64(self) -> f64 {
        match self {
            Self::Integer(value) => value as f64,
            Self::Float(value) => value,
        }
    }

    pub(super) fn compare(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Integer(one), Self::Integer(other)) => Some(one.cmp(&other)),
            _ => self.to_f64().partial_cmp(&other.to_f64()),
        }
    }
}

/// The type of a typed array's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Precision {
    Half,
    /// The upper half of a single.
    Brain,
    Single,
    Double,
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((1023 + exponent) as u64) << 52)
}

/// A half's bits, moved to their places in a double, stand for a number that is smaller by this power of two.
const HALF_BIAS: i32 = 1023 - 15;
const HALF_SHIFT: u32 = 52 - 10;

impl Precision {
    const TAGS: [u64; 4] = [84, 65536, 85, 86];

    pub(super) fn of_tag(tag: u64) -> Option<Self> {
        let all = [Self::Half, Self::Brain, Self::Single, Self::Double];
        all.into_iter().find(|one| Self::TAGS[*one as usize] == tag)
    }

    /// The precision and the elements of the typed array that `item` starts with.
    pub(super) fn of_array(item: &[u8]) -> (Self, &[u8]) {
        let head = Head::of(item);
        let precision = Self::of_tag(head.argument).expect("no other tag is stored");
        (precision, cbor::split_string(&item[head.len..]).0)
    }

    /// Starts a typed array of so many elements, which is a plain one if there are none.
    pub(super) fn push_array_head(self, out: &mut Vec<u8>, len: usize) {
        if len == 0 {
            return cbor::push_container_head(out, false, 0);
        }
        cbor::push_head(out, cbor::TAG, Self::TAGS[self as usize]);
        cbor::push_head(out, cbor::BYTES, (len * self.width()) as u64);
    }

    pub(super) fn name(self) -> &'static str {
        ["F16", "BF16", "F32", "F64"][self as usize]
    }

    #[inline]
    pub(super) fn width(self) -> usize {
        [2, 2, 4, 8][self as usize]
    }

    /// The nearest number that it holds, unless the value is beyond its range.
    #[inline]
    pub(crate) fn round(self, value: f64) -> Option<f64> {
        let (fraction_bits, top_exponent) = match self {
            Self::Half => (10, 15),
            Self::Brain => (7, 127),
            Self::Single => return Some(f64::from(value as f32)).filter(|it| it.is_finite()),
            Self::Double => return Some(value),
        };
        let exponent = (value.abs().to_bits() >> 52) as i32 - 1023;
        // A double of this size has its last bit where the precision does, so adding it rounds.
        let shift =
            power_of_two(exponent.clamp(1 - top_exponent, top_exponent) - fraction_bits + 52);
        let rounded = (value.abs() + shift - shift).copysign(value);
        (rounded.abs() < power_of_two(top_exponent + 1)).then_some(rounded)
    }

    pub(crate) fn holds(self, value: f64) -> bool {
        self.round(value) == Some(value)
    }

    /// Appends a value that it holds to a typed array's elements.
    #[inline]
    pub(super) fn push(self, elements: &mut Vec<u8>, value: f64) {
        let len = elements.len() + self.width();
        elements.extend_from_slice(&self.bits(value).to_le_bytes());
        elements.truncate(len);
    }

    /// Of a value that it holds.
    #[inline]
    fn bits(self, value: f64) -> u64 {
        match self {
            Self::Half => {
                let magnitude = (value.abs() * power_of_two(-HALF_BIAS)).to_bits() >> HALF_SHIFT;
                u64::from(value.is_sign_negative()) << 15 | magnitude
            }
            Self::Brain => ((value as f32).to_bits() >> 16).into(),
            Self::Single => (value as f32).to_bits().into(),
            Self::Double => value.to_bits(),
        }
    }

    #[inline]
    fn value(self, bits: u64) -> f64 {
        match self {
            Self::Half if bits & 0x7c00 == 0x7c00 => f64::NAN,
            Self::Half => {
                let moved = (bits >> 15) << 63 | (bits & 0x7fff) << HALF_SHIFT;
                f64::from_bits(moved) * power_of_two(HALF_BIAS)
            }
            Self::Brain => f32::from_bits((bits as u32) << 16).into(),
            Self::Single => f32::from_bits(bits as u32).into(),
            Self::Double => f64::from_bits(bits),
        }
    }

    /// The first of a typed array's elements.
    #[inline]
    pub(super) fn read(self, elements: &[u8]) -> f64 {
        self.value(match self {
            Self::Half | Self::Brain => little_endian(&elements[..2]),
            Self::Single => little_endian(&elements[..4]),
            Self::Double => little_endian(&elements[..8]),
        })
    }

    pub(super) fn read_all(self, elements: &[u8]) -> impl ExactSizeIterator<Item = f64> {
        (elements.chunks_exact(self.width())).map(move |element| self.read(element))
    }

    /// Some packed values as a typed array's elements, if they are all floats that it holds.
    pub(super) fn elements_of(self, mut items: &[u8]) -> Option<Vec<u8>> {
        let mut elements = Vec::new();
        while !items.is_empty() {
            let head = Head::of(items);
            let is_float = head.major == cbor::SIMPLE && head.len > 1;
            let value = is_float.then(|| Number::of(head).to_f64());
            self.push(&mut elements, value.filter(|value| self.holds(*value))?);
            items = &items[head.len..];
        }
        Some(elements)
    }
}

#[inline]
pub(super) fn little_endian(bytes: &[u8]) -> u64 {
    let mut word = [0; 8];
    word[..bytes.len()].copy_from_slice(bytes);
    u64::from_le_bytes(word)
}
