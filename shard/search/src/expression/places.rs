//! `geodistance`.

use super::functions::Arguments;
use crate::Result;
use crate::value::Value;

/// In metres, as Redis has it.
const EARTH_RADIUS: f64 = 6_372_797.560_856;
const MAX_LATITUDE: f64 = 85.051_128_78;

/// A longitude and a latitude.
type Place = (f64, f64);

/// Each of the two places is one argument or two. The distance is in metres, to the centimetre.
pub(super) fn geodistance(arguments: &Arguments) -> Result<Value> {
    let pair = |a: &Value, b: &Value| a.to_number().zip(b.to_number());
    let (from, to) = match arguments.values {
        [a, b] => (place(a)?, place(b)?),
        [a, b, c] if a.to_number().is_some() => (pair(a, b), place(c)?),
        [a, b, c] => (place(a)?, pair(b, c)),
        [a, b, c, d] => (pair(a, b), pair(c, d)),
        _ => (None, None),
    };
    let metres = from.zip(to).map_or(f64::NAN, |(a, b)| haversine(a, b));
    Ok(((metres * 100.0).round() / 100.0).into())
}

fn haversine(from: Place, to: Place) -> f64 {
    let half_chord = |a: f64, b: f64| ((b.to_radians() - a.to_radians()) / 2.0).sin();
    let (across, up) = (half_chord(from.0, to.0), half_chord(from.1, to.1));
    let narrowing = from.1.to_radians().cos() * to.1.to_radians().cos();
    2.0 * EARTH_RADIUS * (up * up + narrowing * across * across).sqrt().asin()
}

/// A text is `lon,lat` or `lon lat`. A number is a geohash of 52 bits.
fn place(value: &Value) -> Result<Option<Place>> {
    match value.plain() {
        Value::Text(text) if text.len() > 128 => {
            Err("SEARCH_PARSE_ARGS Geo string cannot be longer than 128 bytes".into())
        }
        Value::Text(text) => Ok(Some(
            parse(text).ok_or("SEARCH_PARSE_ARGS Invalid geo string")?,
        )),
        Value::Number(hash) => {
            let hash = *hash as u64;
            Ok(Some((axis(hash >> 1, 180.0), axis(hash, MAX_LATITUDE))))
        }
        _ => Ok(None),
    }
}

fn parse(text: &[u8]) -> Option<Place> {
    let (longitude, latitude) = str::from_utf8(text).ok()?.split_once([',', ' '])?;
    longitude
        .parse()
        .ok()
        .zip(latitude.trim_start().parse().ok())
}

/// The middle of the cell that the even bits name, between `-limit` and `limit`.
fn axis(bits: u64, limit: f64) -> f64 {
    let cell: u64 = (0..26).map(|bit| (bits >> (2 * bit) & 1) << bit).sum();
    (cell as f64 + 0.5) / f64::from(1 << 26) * 2.0 * limit - limit
}
