//! `struct`: binary records, laid out by a format string.
//!
//! Sizes, and the results for numbers that do not fit, are those of Redis on x86-64.

use crate::script::stack::{Buffer, Stack};

const WIDEST_INTEGER: usize = 32;

pub(super) fn open(stack: &Stack) -> i32 {
    stack.push_library(&[("pack", pack), ("unpack", unpack), ("size", size)]);
    1
}

#[derive(Clone, Copy, PartialEq)]
enum FieldKind {
    Signed,
    Unsigned,
    Float,
    /// `x`, or a setting, which has no size.
    Padding,
    /// `cN`. In `c0`, the data gives the size.
    Characters,
    /// `s`, which ends with a zero byte.
    Terminated,
}

struct Format<'a> {
    stack: &'a Stack,
    rest: &'a [u8],
    is_big_endian: bool,
    alignment: usize,
}

impl<'a> Format<'a> {
    fn new(stack: &'a Stack) -> Self {
        Self {
            stack,
            rest: stack.c_string_argument(1).to_bytes(),
            is_big_endian: cfg!(target_endian = "big"),
            alignment: 1,
        }
    }

    /// The next option's kind and size.
    fn next_field(&mut self) -> Option<(FieldKind, usize)> {
        let option = *self.rest.split_off_first()?;
        let integer = match option {
            b'a'..=b'z' => FieldKind::Signed,
            _ => FieldKind::Unsigned,
        };
        Some(match option {
            b'b' | b'B' => (integer, 1),
            b'h' | b'H' => (integer, 2),
            b'l' | b'L' | b'T' => (integer, 8),
            b'i' | b'I' => match self.count_or(4) {
                size @ ..=WIDEST_INTEGER => (integer, size),
                size => self.stack.fail_here(format_args!(
                    "integral size {size} is larger than limit of {WIDEST_INTEGER}"
                )),
            },
            b'f' => (FieldKind::Float, 4),
            b'd' => (FieldKind::Float, 8),
            b'x' => (FieldKind::Padding, 1),
            b'c' => (FieldKind::Characters, self.count_or(1)),
            b's' => (FieldKind::Terminated, 0),
            _ => {
                self.apply_setting(option);
                (FieldKind::Padding, 0)
            }
        })
    }

    fn apply_setting(&mut self, option: u8) {
        match option {
            b' ' => {}
            b'<' | b'>' => self.is_big_endian = option == b'>',
            b'!' => match self.count_or(8) {
                alignment if alignment.is_power_of_two() => self.alignment = alignment,
                other => {
                    (self.stack).fail_here(format_args!("alignment {other} is not a power of 2"))
                }
            },
            _ => {
                let option = char::from(option);
                (self.stack).refuse_argument(1, format_args!("invalid format option '{option}'"))
            }
        }
    }

    fn count_or(&mut self, default: usize) -> usize {
        let mut count = None;
        while let [digit @ b'0'..=b'9', rest @ ..] = self.rest {
            let longer = count.unwrap_or(0) * 10 + usize::from(digit - b'0');
            if longer > i32::MAX as usize {
                self.stack.fail_here(format_args!("integral size overflow"));
            }
            (count, self.rest) = (Some(longer), rest);
        }
        count.unwrap_or(default)
    }

    /// The bytes to skip before a field at this offset.
    fn gap(&self, offset: usize, kind: FieldKind, size: usize) -> usize {
        if size == 0 || kind == FieldKind::Characters {
            return 0;
        }
        let unit = size.min(self.alignment);
        (unit - (offset & (unit - 1))) & (unit - 1)
    }

    fn write(&self, output: &mut Buffer, bits: u64, size: usize) {
        let mut bytes = [0; WIDEST_INTEGER];
        bytes[..8].copy_from_slice(&bits.to_le_bytes());
        if self.is_big_endian {
            bytes[..size].reverse();
        }
        output.add(&bytes[..size]);
    }

    /// The low 64 bits of a field.
    fn read(&self, bytes: &[u8]) -> u64 {
        let append = |bits: u64, byte: &u8| bits << 8 | u64::from(*byte);
        if self.is_big_endian {
            bytes.iter().fold(0, append)
        } else {
            bytes.iter().rfold(0, append)
        }
    }
}

fn integer_bits(number: f64) -> u64 {
    if number.is_nan() {
        1 << 63
    } else if number < 0.0 {
        (number as i64).cast_unsigned()
    } else if number < u64::MAX as f64 {
        number as u64
    } else {
        0
    }
}

/// struct.pack(format, ...)
fn pack(stack: &Stack) -> i32 {
    let mut format = Format::new(stack);
    // The first missing argument reads as this nil, and not as the buffer.
    stack.push_nil();
    let mut output = Buffer::new(stack);
    let mut position = 1;
    while let Some((kind, size)) = format.next_field() {
        let gap = format.gap(output.len(), kind, size);
        format.write(&mut output, 0, gap);
        position += i32::from(kind != FieldKind::Padding);
        let number = || stack.number_argument(position);
        match kind {
            FieldKind::Padding => format.write(&mut output, 0, size),
            FieldKind::Signed | FieldKind::Unsigned => {
                format.write(&mut output, integer_bits(number()), size)
            }
            FieldKind::Float if size == 4 => {
                format.write(&mut output, (number() as f32).to_bits().into(), size);
            }
            FieldKind::Float => format.write(&mut output, number().to_bits(), size),
            FieldKind::Characters if size == 0 => output.add(stack.string_argument(position)),
            FieldKind::Characters => match stack.string_argument(position).get(..size) {
                Some(text) => output.add(text),
                // Redis blames the next argument.
                None => stack.refuse_argument(position + 1, format_args!("string too short")),
            },
            FieldKind::Terminated => {
                output.add(stack.string_argument(position));
                output.add(&[0]);
            }
        }
    }
    output.finish();
    1
}

/// struct.unpack(format, data [, position]) gives the values, and then the position after them.
fn unpack(stack: &Stack) -> i32 {
    let mut format = Format::new(stack);
    let data = stack.string_argument(2);
    let Some(mut offset) = (stack.integer_argument_or(3, 1) as usize).checked_sub(1) else {
        stack.refuse_argument(3, format_args!("offset must be 1 or greater"));
    };
    let field = |offset: usize, size: usize| {
        (data.get(offset..).and_then(|rest| rest.get(..size)))
            .unwrap_or_else(|| stack.refuse_argument(2, format_args!("data string too short")))
    };
    let arguments = stack.top();
    while let Some((kind, mut size)) = format.next_field() {
        offset = offset.saturating_add(format.gap(offset, kind, size));
        let bytes = field(offset, size);
        if !stack.has_room(4) {
            stack.fail_here(format_args!("stack overflow (too many results)"));
        }
        match kind {
            FieldKind::Padding => {}
            FieldKind::Unsigned => stack.push_number(format.read(bytes) as f64),
            FieldKind::Signed => stack.push_number(extend_sign(format.read(bytes), size) as f64),
            FieldKind::Float if size == 4 => {
                stack.push_number(f32::from_bits(format.read(bytes) as u32))
            }
            FieldKind::Float => stack.push_number(f64::from_bits(format.read(bytes))),
            FieldKind::Characters if size == 0 => {
                if stack.top() == arguments || !stack.is_number(-1) {
                    stack.fail_here(format_args!("format 'c0' needs a previous size"));
                }
                size = integer_bits(stack.number(-1)) as usize;
                stack.pop(1);
                stack.push_text(field(offset, size));
            }
            FieldKind::Characters => stack.push_text(bytes),
            FieldKind::Terminated => {
                let Some(length) = memchr::memchr(0, &data[offset..]) else {
                    stack.fail_here(format_args!("unfinished string in data"));
                };
                stack.push_text(field(offset, length));
                size = length + 1;
            }
        }
        offset += size;
    }
    stack.push_number((offset + 1).cast_signed() as f64);
    stack.top() - arguments
}

fn extend_sign(bits: u64, size: usize) -> i64 {
    let sign = u64::MAX.wrapping_shl((size as u32 * 8).wrapping_sub(1));
    (if bits & sign == 0 { bits } else { bits | sign }).cast_signed()
}

/// struct.size(format)
fn size(stack: &Stack) -> i32 {
    let mut format = Format::new(stack);
    let refuse =
        |option| stack.refuse_argument(1, format_args!("option '{option}' has no fixed size"));
    let mut total = 0usize;
    while let Some(field) = format.next_field() {
        match field {
            (FieldKind::Terminated, _) => refuse("s"),
            (FieldKind::Characters, 0) => refuse("c0"),
            (kind, size) => total = total.saturating_add(format.gap(total, kind, size) + size),
        }
    }
    stack.push_number(total as f64);
    1
}
