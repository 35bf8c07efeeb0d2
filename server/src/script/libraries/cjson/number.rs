//! JSON numbers, read and written by the C library, with short cuts for integers.

use std::ffi::CStr;

use tessera_protocol::IntegerText;

use crate::script::stack::Buffer;

/// Writes `%.{precision}g`, for a precision of 1 to 14.
pub(super) fn write(output: &mut Buffer, number: f64, precision: i32) {
    let integer = number as i64;
    let is_exact = (integer as f64).to_bits() == number.to_bits();
    if is_exact && integer.unsigned_abs() < 10u64.pow(precision as u32) {
        return output.add(IntegerText::new().format(integer).as_bytes());
    }
    let mut text = [0u8; 32];
    let (start, format) = (text.as_mut_ptr().cast(), c"%.*g".as_ptr());
    // SAFETY: the size is the array's, and the format takes an int and a double.
    let length = unsafe { libc::snprintf(start, text.len(), format, precision, number) };
    output.add(&text[..length as usize]);
}

/// Reads the longest number at the start, as `strtod` does. Its length is 0 if there is none.
pub(super) fn read(text: &CStr) -> (f64, usize) {
    if let Some(integer) = read_short_integer(text.to_bytes()) {
        return integer;
    }
    let mut end = std::ptr::null_mut();
    // SAFETY: the text ends with a zero byte, and `end` is a place for one pointer.
    let number = unsafe { libc::strtod(text.as_ptr(), &mut end) };
    (number, end.addr() - text.as_ptr().addr())
}

fn read_short_integer(text: &[u8]) -> Option<(f64, usize)> {
    let mut value = 0u64;
    for (length, byte) in text.iter().enumerate().take(16) {
        match byte {
            b'0'..=b'9' => value = value * 10 + u64::from(byte - b'0'),
            b',' | b']' | b'}' if length > 0 => return Some((value as f64, length)),
            _ => break,
        }
    }
    None
}
