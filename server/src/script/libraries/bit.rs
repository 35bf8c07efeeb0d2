//! `bit`: operations on 32-bit integers.

use std::array;

use crate::script::stack::Stack;

pub(super) fn open(stack: &Stack) -> i32 {
    stack.push_library(&[
        ("tobit", |stack| answer(stack, bits(stack, 1))),
        ("bnot", |stack| answer(stack, !bits(stack, 1))),
        ("bswap", |stack| answer(stack, bits(stack, 1).swap_bytes())),
        ("band", |stack| fold(stack, |a, b| a & b)),
        ("bor", |stack| fold(stack, |a, b| a | b)),
        ("bxor", |stack| fold(stack, |a, b| a ^ b)),
        ("lshift", |stack| shift(stack, u32::wrapping_shl)),
        ("rshift", |stack| shift(stack, u32::wrapping_shr)),
        ("arshift", |stack| shift(stack, shift_keeping_sign)),
        ("rol", |stack| shift(stack, u32::rotate_left)),
        ("ror", |stack| shift(stack, u32::rotate_right)),
        ("tohex", tohex),
    ]);
    1
}

/// An argument, rounded to even, modulo 2^32.
fn bits(stack: &Stack, position: i32) -> u32 {
    // At this magnitude the last bit of a double's mantissa is worth 1.
    const BIAS: f64 = (3u64 << 51) as f64;
    (stack.number_argument(position) + BIAS).to_bits() as u32
}

fn answer(stack: &Stack, bits: u32) -> i32 {
    stack.push_number(bits.cast_signed());
    1
}

fn fold(stack: &Stack, combine: fn(u32, u32) -> u32) -> i32 {
    let others = (2..=stack.top()).rev().map(|at| bits(stack, at));
    answer(stack, others.fold(bits(stack, 1), combine))
}

fn shift(stack: &Stack, by: fn(u32, u32) -> u32) -> i32 {
    answer(stack, by(bits(stack, 1), bits(stack, 2)))
}

fn shift_keeping_sign(bits: u32, count: u32) -> u32 {
    bits.cast_signed().wrapping_shr(count).cast_unsigned()
}

/// bit.tohex(x [, digits]). A negative count asks for capitals.
fn tohex(stack: &Stack) -> i32 {
    let value = bits(stack, 1);
    let count = match stack.top() {
        1 => 8,
        _ => bits(stack, 2).cast_signed(),
    };
    let mut text: [u8; 8] =
        array::from_fn(|at| b"0123456789abcdef"[(value >> (28 - 4 * at)) as usize & 15]);
    if count < 0 {
        text.make_ascii_uppercase();
    }
    stack.push_text(&text[8 - count.unsigned_abs().min(8) as usize..]);
    1
}
