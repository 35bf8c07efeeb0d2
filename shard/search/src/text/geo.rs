//! The values of GEO fields, and the circles that queries look in.

use std::ops::RangeInclusive;

use crate::Result;
use crate::words::{Code, choose, name_in, parse_decimal};

const EARTH_RADIUS: f64 = 6_372_797.560_856;
const MAX_LONGITUDE: f64 = 180.0;
const MAX_LATITUDE: f64 = 85.051_128_78;
const CELLS: f64 = (1 << 26) as f64;

/// A cell of the grid that Redis rounds positions to. Places are ordered from south to north.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place(pub u64);

impl Place {
    /// Reads `longitude,latitude`. A space may stand for the comma.
    pub fn parse(value: &[u8]) -> Result<Self> {
        if value.len() > 128 {
            return Err(Code::ParseArgs.error("Geo string cannot be longer than 128 bytes"));
        }
        let mut halves = value
            .splitn(2, |byte| b" ,".contains(byte))
            .map(parse_decimal);
        let (Some(Some(longitude)), Some(Some(latitude))) = (halves.next(), halves.next()) else {
            return Err(Code::ParseArgs.error("Invalid geo string"));
        };
        if longitude.abs() > MAX_LONGITUDE || latitude.abs() > MAX_LATITUDE {
            let message = format!("Invalid geo coordinates: {longitude:.6}, {latitude:.6}");
            return Err(Code::GeoCoordinatesInvalid.error(message));
        }
        Ok(Self(
            cell(latitude, MAX_LATITUDE) << 26 | cell(longitude, MAX_LONGITUDE),
        ))
    }

    pub fn longitude(self) -> f64 {
        centre(self.0 & ((1 << 26) - 1), MAX_LONGITUDE)
    }

    pub fn latitude(self) -> f64 {
        centre(self.0 >> 26, MAX_LATITUDE)
    }
}

fn cell(degrees: f64, max: f64) -> u64 {
    ((degrees + max) / (2.0 * max) * CELLS).min(CELLS - 1.0) as u64
}

fn centre(cell: u64, max: f64) -> f64 {
    (cell as f64 + 0.5) / CELLS * (2.0 * max) - max
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Unit {
    metres: f64,
}

impl Unit {
    const METRES: [(&str, f64); 4] = [("m", 1.0), ("km", 1000.0), ("ft", 0.3048), ("mi", 1609.34)];

    pub fn named(name: &[u8]) -> Option<Self> {
        choose(&Self::METRES, name).map(|metres| Self { metres })
    }

    pub fn name(self) -> &'static str {
        name_in(&Self::METRES, &self.metres)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Circle {
    pub longitude: f64,
    pub latitude: f64,
    pub radius: f64,
    pub unit: Unit,
}

impl Circle {
    pub fn check(&self) -> Result {
        if self.latitude.abs() > 90.0 || self.longitude.abs() > MAX_LONGITUDE {
            Err(Code::Syntax.error("Invalid GeoFilter lat/lon"))
        } else if self.radius <= 0.0 {
            Err(Code::Syntax.error("Invalid GeoFilter radius"))
        } else {
            Ok(())
        }
    }

    pub fn contains(&self, place: Place) -> bool {
        let haversine = |degrees: f64| (degrees.to_radians() / 2.0).sin().powi(2);
        let cosines = self.latitude.to_radians().cos() * place.latitude().to_radians().cos();
        let angle = haversine(place.latitude() - self.latitude)
            + cosines * haversine(place.longitude() - self.longitude);
        2.0 * angle.sqrt().min(1.0).asin() <= self.angle()
    }

    /// A band of latitudes that holds every place in the circle.
    pub fn band(&self) -> RangeInclusive<Place> {
        let row = |side: f64| {
            cell(
                self.latitude + side * self.angle().to_degrees(),
                MAX_LATITUDE,
            )
        };
        Place(row(-1.0) << 26)..=Place(((row(1.0) + 1) << 26) - 1)
    }

    fn angle(&self) -> f64 {
        self.radius * self.unit.metres / EARTH_RADIUS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_circle_holds_the_places_within_its_radius() {
        // Redis gives 166.2742 km between these.
        let place = Place::parse(b"15.087269, 37.502669").unwrap();
        let circle = |radius| Circle {
            longitude: 13.361389,
            latitude: 38.115556,
            radius,
            unit: Unit::named(b"KM").unwrap(),
        };
        assert!(circle(166.28).contains(place) && !circle(166.27).contains(place));
        assert!(circle(69.0).band().contains(&place) && !circle(68.0).band().contains(&place));
        assert!(
            circle(f64::INFINITY)
                .band()
                .contains(&Place::parse(b"180 85").unwrap())
        );
        for bad in ["", "1", "1,2,3", "a,1", "0,86", "nan,0"] {
            assert!(Place::parse(bad.as_bytes()).is_err(), "{bad}");
        }
    }
}
