//! `cmsgpack`: MessagePack, without the binary and extension types, which Redis refuses too.

use crate::script::stack::{Buffer, Stack, Value};

/// A table at this depth is packed as nil, which also ends cycles.
const DEEPEST: u32 = 16;
const NIL: u8 = 0xc0;

pub(super) fn open(stack: &Stack) -> i32 {
    stack.push_library(&[
        ("pack", pack),
        ("unpack", |stack| unpack(stack, 0, 0)),
        ("unpack_one", |stack| {
            unpack(stack, 1, stack.integer_argument_or(2, 0) as i32)
        }),
        ("unpack_limit", |stack| {
            let limit = stack.integer_argument(2) as i32;
            unpack(stack, limit, stack.integer_argument_or(3, 0) as i32)
        }),
    ]);
    stack.push_text(b"cmsgpack");
    stack.set_field("_NAME");
    stack.push_text(b"lua-cmsgpack 0.4.0");
    stack.set_field("_VERSION");
    1
}

/// cmsgpack.pack(value, ...)
fn pack(stack: &Stack) -> i32 {
    let count = stack.top();
    if count == 0 {
        stack.refuse_argument(0, format_args!("MessagePack pack needs input."));
    }
    if !stack.has_room(4 * (DEEPEST as i32 + 2)) {
        stack.refuse_argument(0, format_args!("Too many arguments for MessagePack pack."));
    }
    let output = Buffer::new(stack);
    let mut packer = Packer { stack, output };
    for position in 1..=count {
        packer.value(position, 0);
    }
    packer.output.finish();
    1
}

struct Packer<'a> {
    stack: &'a Stack,
    output: Buffer<'a>,
}

impl Packer<'_> {
    fn value(&mut self, index: i32, depth: u32) {
        let stack = self.stack;
        match stack.value(index) {
            Value::Boolean(value) => self.output.add(&[0xc2 + u8::from(value)]),
            Value::Number(number) => self.number(number),
            Value::String(bytes) => {
                match bytes.len() as u64 {
                    length @ ..32 => self.tagged(0xa0 | length as u8, 0, 0),
                    length => self.unsigned(0xd9, length),
                }
                self.output.add(bytes);
            }
            Value::Table if depth < DEEPEST => {
                stack.push_copy(index);
                self.table(depth + 1);
                stack.pop(1);
            }
            _ => self.output.add(&[NIL]),
        }
    }

    /// Writes a tag, and the low bytes of a number.
    fn tagged(&mut self, tag: u8, bits: u64, width: usize) {
        self.output.add(&[tag]);
        self.output.add(&bits.to_be_bytes()[8 - width..]);
    }

    /// Uses the narrowest of the widths 1, 2, 4 and 8, whose tags are consecutive.
    fn unsigned(&mut self, first_tag: u8, value: u64) {
        let step = [8, 16, 32]
            .iter()
            .filter(|bits| value >> **bits != 0)
            .count();
        self.tagged(first_tag + step as u8, value, 1 << step);
    }

    fn number(&mut self, number: f64) {
        let integer = number as i64;
        if integer as f64 == number && integer != i64::MAX {
            self.integer(integer);
        } else if f64::from(number as f32) == number {
            self.tagged(0xca, (number as f32).to_bits().into(), 4);
        } else {
            self.tagged(0xcb, number.to_bits(), 8);
        }
    }

    fn integer(&mut self, value: i64) {
        let bits = value.cast_unsigned();
        match value {
            -32..128 => self.output.add(&[bits as u8]),
            128.. => self.unsigned(0xcc, bits),
            -0x80.. => self.tagged(0xd0, bits, 1),
            -0x8000.. => self.tagged(0xd1, bits, 2),
            -0x8000_0000.. => self.tagged(0xd2, bits, 4),
            _ => self.tagged(0xd3, bits, 8),
        }
    }

    /// Packs the table on top: as an array if its keys are exactly 1 to N, or else as a map.
    fn table(&mut self, depth: u32) {
        let stack = self.stack;
        let (mut count, mut highest) = (0, 0f64);
        stack.push_nil();
        while stack.next(-2) {
            stack.pop(1);
            count += 1;
            highest = match stack.value(-1) {
                Value::Number(key) if key >= 1.0 && key.fract() == 0.0 => highest.max(key),
                _ => f64::INFINITY,
            };
        }
        if highest == f64::from(count) {
            self.header(0x90, 0xdc, count);
            for position in 1..=count {
                stack.get_item(-1, position);
                self.value(-1, depth);
                stack.pop(1);
            }
        } else {
            self.header(0x80, 0xde, count);
            stack.push_nil();
            while stack.next(-2) {
                self.value(-2, depth);
                self.value(-1, depth);
                stack.pop(1);
            }
        }
    }

    fn header(&mut self, short_tag: u8, long_tag: u8, count: i32) {
        match count as u64 {
            count @ ..16 => self.tagged(short_tag | count as u8, 0, 0),
            count @ ..0x1_0000 => self.tagged(long_tag, count, 2),
            count => self.tagged(long_tag + 1, count, 4),
        }
    }
}

/// Gives the next offset (-1 at the end) and at most `limit` values. With neither a limit nor an
/// offset, it gives all values and nothing else.
fn unpack(stack: &Stack, limit: i32, offset: i32) -> i32 {
    let input = stack.string_argument(1);
    let length = input.len();
    if limit < 0 || offset < 0 {
        // Redis shows the length in the place of the limit.
        stack.fail_here(format_args!(
            "Invalid request to unpack with offset of {offset} and limit of {length}."
        ));
    }
    let Some(rest) = input.get(offset as usize..) else {
        stack.fail_here(format_args!(
            "Start offset {offset} greater than input length {length}."
        ));
    };
    let takes_all = limit == 0 && offset == 0;
    let mut unpacker = Unpacker { stack, rest };
    stack.push_number(-1);
    let offset_slot = stack.top();
    let mut count = 0;
    while !unpacker.rest.is_empty() && (takes_all || count < limit) {
        if !stack.has_room(4) {
            stack.fail_here(format_args!(
                "stack overflow (too many return values at once; \
                 use unpack_one or unpack_limit instead.)"
            ));
        }
        unpacker.value();
        count += 1;
    }
    if !unpacker.rest.is_empty() {
        stack.push_number((length - unpacker.rest.len()) as f64);
        stack.replace(offset_slot);
    }
    count + i32::from(!takes_all)
}

/// An array or a map that is being filled.
#[derive(Clone, Copy)]
struct Level {
    /// How many values are still to come. A map's keys count too.
    missing: u64,
    /// An array's next position, or 0 in a map.
    position: i32,
}

struct Unpacker<'a> {
    stack: &'a Stack,
    rest: &'a [u8],
}

impl<'a> Unpacker<'a> {
    /// Pushes one whole value.
    fn value(&mut self) {
        let stack = self.stack;
        let Some(mut level) = self.item() else {
            return;
        };
        let mut depth = 0;
        loop {
            if level.missing > 0 {
                if let Some(inner) = self.item() {
                    self.suspend(level);
                    (level, depth) = (inner, depth + 1);
                    continue;
                }
            } else if depth > 0 {
                (level, depth) = (self.resume(), depth - 1);
            } else {
                return;
            }
            level.missing -= 1;
            if level.position > 0 {
                stack.set_item(-2, level.position);
                level.position = level.position.saturating_add(1);
            } else if level.missing % 2 == 0 {
                stack.set(-3);
            }
        }
    }

    /// Saves a level under the new table on top.
    fn suspend(&self, level: Level) {
        let stack = self.stack;
        if !stack.has_room(8) {
            stack.fail_here(format_args!(
                "stack overflow (in function mp_decode_to_lua_array)"
            ));
        }
        stack.push_number(level.position);
        stack.push_copy(-2);
        stack.push_number(level.missing as f64);
        stack.replace(-4);
    }

    /// Takes a level from under the finished table on top.
    fn resume(&self) -> Level {
        let stack = self.stack;
        let (missing, position) = (stack.number(-3) as u64, stack.number(-2) as i32);
        stack.replace(-3);
        stack.pop(1);
        Level { missing, position }
    }

    /// Pushes a scalar, or an empty table that the returned level is to fill.
    fn item(&mut self) -> Option<Level> {
        let stack = self.stack;
        match self.take(1)[0] {
            tag @ (..0x80 | 0xe0..) => stack.push_number(tag.cast_signed()),
            tag @ 0x80..0x90 => return Some(self.map((tag & 15).into())),
            tag @ 0x90..0xa0 => return Some(self.array((tag & 15).into())),
            tag @ 0xa0..0xc0 => stack.push_text(self.take((tag & 31).into())),
            NIL => stack.push_nil(),
            tag @ (0xc2 | 0xc3) => stack.push_boolean(tag == 0xc3),
            0xca => stack.push_number(f32::from_bits(self.unsigned(4) as u32)),
            0xcb => stack.push_number(f64::from_bits(self.unsigned(8))),
            // As in Redis, numbers from 2^63 up turn negative.
            tag @ 0xcc..=0xcf => {
                stack.push_number(self.unsigned(1 << (tag - 0xcc)).cast_signed() as f64);
            }
            tag @ 0xd0..=0xd3 => {
                let width = 1 << (tag - 0xd0);
                let spare = 64 - 8 * width;
                stack.push_number(((self.unsigned(width) << spare).cast_signed() >> spare) as f64);
            }
            tag @ 0xd9..=0xdb => {
                let length = self.unsigned(1 << (tag - 0xd9));
                stack.push_text(self.take(length as usize));
            }
            tag @ 0xdc..=0xdf => {
                let count = self.unsigned(2 << (tag & 1));
                return Some(if tag < 0xde {
                    self.array(count)
                } else {
                    self.map(count)
                });
            }
            _ => stack.fail_here(format_args!("Bad data format in input.")),
        }
        None
    }

    fn array(&self, count: u64) -> Level {
        self.stack.push_table(0, 0);
        Level {
            missing: count,
            position: 1,
        }
    }

    fn map(&self, count: u64) -> Level {
        self.stack.push_table(0, 0);
        Level {
            missing: count * 2,
            position: 0,
        }
    }

    fn unsigned(&mut self, width: usize) -> u64 {
        (self.take(width).iter()).fold(0, |bits, byte| bits << 8 | u64::from(*byte))
    }

    fn take(&mut self, length: usize) -> &'a [u8] {
        (self.rest.split_off(..length)).unwrap_or_else(|| {
            self.stack
                .fail_here(format_args!("Missing bytes in input."))
        })
    }
}
