//! Points on Earth as sorted set scores.
//!
//! A score interleaves 26 bits of longitude (the odd bits) with 26 of latitude. So each tile of a
//! coarser grid is one range of scores, and a search reads the tile of its center and those around
//! it. The constants, the choice of grid and the order of the tiles are Redis's, because clients see
//! them in digits and in the order of unsorted results.

use std::f64::consts::PI;
use std::ops::Range;

const BITS: u32 = 26;
const EARTH_RADIUS: f64 = 6_372_797.560_856;
const HALF_EQUATOR: f64 = 20_037_726.37;
const RADIANS_PER_DEGREE: f64 = PI / 180.0;

/// The degrees from minus this to plus this, to be divided into `2^bits` steps.
#[derive(Clone, Copy)]
struct Axis(f64);

const LONGITUDE: Axis = Axis(180.0);
/// As far as the Web Mercator projection goes.
const LATITUDE: Axis = Axis(85.051_128_78);
const STANDARD_LATITUDE: Axis = Axis(90.0);

impl Axis {
    /// The upper end of the axis gives `2^bits`.
    fn step_of(self, degrees: f64, bits: u32) -> u32 {
        ((degrees + self.0) / (2.0 * self.0) * f64::from(1 << bits)) as u32
    }

    fn span(self, step: u32, bits: u32) -> Range<f64> {
        let edge = |step| -self.0 + f64::from(step) / f64::from(1 << bits) * (2.0 * self.0);
        edge(step)..edge(step.wrapping_add(1))
    }

    fn middle(self, step: u32) -> f64 {
        let span = self.span(step, BITS);
        ((span.start + span.end) / 2.0).clamp(-self.0, self.0)
    }
}

/// Masks that keep alternate runs of 1, 2, 4, 8, 16 and 32 bits.
const RUNS: [u64; 6] = [
    0x5555_5555_5555_5555,
    0x3333_3333_3333_3333,
    0x0f0f_0f0f_0f0f_0f0f,
    0x00ff_00ff_00ff_00ff,
    0x0000_ffff_0000_ffff,
    0x0000_0000_ffff_ffff,
];

fn interleave(longitude: u32, latitude: u32) -> u64 {
    let spread = |step: u32| {
        (0..5).rev().fold(step.into(), |bits: u64, at| {
            (bits | bits << (1 << at)) & RUNS[at]
        })
    };
    spread(longitude) << 1 | spread(latitude)
}

fn even_bits(bits: u64) -> u32 {
    (0..5).fold(bits & RUNS[0], |bits, at| {
        (bits | bits >> (1 << at)) & RUNS[at + 1]
    }) as u32
}

/// A score as a geohash. One that GEOADD did not make wraps as it does in Redis on x86-64.
pub(crate) fn score_bits(score: f64) -> u64 {
    match score {
        ..0.0 => score as i64 as u64,
        _ if score < u64::MAX as f64 => score as u64,
        _ => 0,
    }
}

/// In degrees.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Point {
    pub(crate) longitude: f64,
    pub(crate) latitude: f64,
}

impl Point {
    /// A point that a score can stand for.
    pub(crate) fn new(longitude: f64, latitude: f64) -> Option<Self> {
        let is_valid = longitude.abs() <= LONGITUDE.0 && latitude.abs() <= LATITUDE.0;
        is_valid.then_some(Self {
            longitude,
            latitude,
        })
    }

    pub(crate) fn from_score(score: f64) -> Self {
        let bits = score_bits(score);
        Self {
            longitude: LONGITUDE.middle(even_bits(bits >> 1)),
            latitude: LATITUDE.middle(even_bits(bits)),
        }
    }

    fn hash(self, latitude: Axis) -> u64 {
        interleave(
            LONGITUDE.step_of(self.longitude, BITS),
            latitude.step_of(self.latitude, BITS),
        )
    }

    pub(crate) fn score(self) -> f64 {
        self.hash(LATITUDE) as f64
    }

    /// The standard geohash string. A score has too few bits for its last character, which is `0`.
    pub(crate) fn text(self) -> [u8; 11] {
        const ALPHABET: &[u8; 32] = b"0123456789bcdefghjkmnpqrstuvwxyz";
        let (hash, mut text) = (self.hash(STANDARD_LATITUDE), [b'0'; 11]);
        for (at, letter) in text[..10].iter_mut().enumerate() {
            *letter = ALPHABET[(hash >> (47 - 5 * at)) as usize % 32];
        }
        text
    }

    /// Metres along a great circle, by the haversine formula.
    pub(crate) fn distance(self, other: Self) -> f64 {
        let half_sine = |from: f64, to: f64| ((radians(to) - radians(from)) / 2.0).sin();
        let across = half_sine(self.longitude, other.longitude);
        if across == 0.0 {
            return self.distance_north_south(other);
        }
        let along = half_sine(self.latitude, other.latitude);
        let cosines = radians(self.latitude).cos() * radians(other.latitude).cos();
        let haversine = along * along + cosines * across * across;
        2.0 * EARTH_RADIUS * haversine.sqrt().min(1.0).asin()
    }

    fn distance_north_south(self, other: Self) -> f64 {
        EARTH_RADIUS * (radians(other.latitude) - radians(self.latitude)).abs()
    }
}

fn radians(degrees: f64) -> f64 {
    degrees * RADIANS_PER_DEGREE
}

/// An area around a center. Lengths are in metres.
#[derive(Clone, Debug)]
pub(crate) enum Shape {
    Circle { radius: f64 },
    Box { width: f64, height: f64 },
    Polygon(Polygon),
}

/// Three or more vertices. As in Valkey, the edges are straight on a map of longitude against
/// latitude, and none crosses the 180th meridian.
#[derive(Clone, Debug)]
pub(crate) struct Polygon(pub(crate) Vec<Point>);

impl Polygon {
    /// The point of the surface that lies above the mean of the vertices in space.
    pub(crate) fn center(&self) -> Point {
        let sum = |coordinate: fn(f64, f64) -> f64| {
            let of =
                |vertex: &Point| coordinate(radians(vertex.longitude), radians(vertex.latitude));
            self.0.iter().map(of).sum::<f64>()
        };
        let x = sum(|east, north| north.cos() * east.cos());
        let y = sum(|east, north| north.cos() * east.sin());
        let z = sum(|_, north| north.sin());
        Point {
            longitude: y.atan2(x) / RADIANS_PER_DEGREE,
            latitude: z.atan2((x * x + y * y).sqrt()) / RADIANS_PER_DEGREE,
        }
    }

    /// By the even-odd rule, along a ray to the east.
    fn holds(&self, point: Point) -> bool {
        let previous = self.0.last().into_iter().chain(&self.0);
        let is_crossed = |(from, to): &(&Point, &Point)| {
            let (east, north) = (to.longitude - from.longitude, to.latitude - from.latitude);
            (from.latitude > point.latitude) != (to.latitude > point.latitude)
                && point.longitude
                    < east * (point.latitude - from.latitude) / north + from.longitude
        };
        self.0.iter().zip(previous).filter(is_crossed).count() % 2 == 1
    }

    /// The lowest and highest of a coordinate.
    fn bounds(&self, coordinate: fn(&Point) -> f64) -> [f64; 2] {
        let values = || self.0.iter().map(coordinate);
        [
            values().fold(f64::MAX, f64::min),
            values().fold(f64::MIN, f64::max),
        ]
    }
}

/// The tiles that a search reads, as steps east and north from that of its center.
const NEIGHBOURS: [(i32, i32); 9] = [
    (0, 0),
    (0, 1),
    (0, -1),
    (1, 0),
    (-1, 0),
    (1, 1),
    (-1, 1),
    (1, -1),
    (-1, -1),
];

/// Where a search's center lies on one axis of a grid, and how far the search reaches.
#[derive(Clone, Copy)]
struct Extent {
    axis: Axis,
    center: f64,
    bounds: [f64; 2],
}

impl Extent {
    /// The step next to the center's, around the globe if need be.
    fn neighbour(self, offset: i32, bits: u32) -> u32 {
        let step = self.axis.step_of(self.center, bits);
        if offset == 0 {
            step
        } else {
            step.wrapping_add_signed(offset) % (1 << bits)
        }
    }

    fn span(self, offset: i32, bits: u32) -> Range<f64> {
        self.axis.span(self.neighbour(offset, bits), bits)
    }

    fn passes_neighbours(self, bits: u32) -> bool {
        self.span(1, bits).end < self.bounds[1] || self.span(-1, bits).start > self.bounds[0]
    }

    fn misses(self, offset: i32, bits: u32) -> bool {
        let own = self.span(0, bits);
        (offset < 0 && own.start < self.bounds[0]) || (offset > 0 && own.end > self.bounds[1])
    }
}

impl Shape {
    /// The metres from the center to a point, if the shape holds it.
    pub(crate) fn distance_if_inside(&self, center: Point, point: Point) -> Option<f64> {
        match *self {
            Self::Polygon(ref polygon) => polygon.holds(point).then(|| center.distance(point)),
            Self::Circle { radius } => {
                Some(center.distance(point)).filter(|metres| *metres <= radius)
            }
            Self::Box { width, height } => {
                let abreast = Point {
                    latitude: point.latitude,
                    ..center
                };
                let is_inside = point.distance_north_south(center) <= height / 2.0
                    && point.distance(abreast) <= width / 2.0;
                is_inside.then(|| center.distance(point))
            }
        }
    }

    /// Its bounds in longitude and in latitude, and the radius of a circle that holds it.
    fn reach(&self, center: Point) -> ([f64; 2], [f64; 2], f64) {
        let (east, north, radius) = match *self {
            Self::Circle { radius } => (radius, radius, radius),
            Self::Box { width, height } => {
                let (east, north) = (width / 2.0, height / 2.0);
                (east, north, (east * east + north * north).sqrt())
            }
            Self::Polygon(ref polygon) => {
                let (x, y) = (
                    polygon.bounds(|it| it.longitude),
                    polygon.bounds(|it| it.latitude),
                );
                let corners = x.map(|longitude| {
                    y.map(|latitude| Point {
                        longitude,
                        latitude,
                    })
                });
                let distances = corners.as_flattened().iter().map(|it| center.distance(*it));
                return (x, y, distances.fold(0.0, f64::max));
            }
        };
        let north = north / EARTH_RADIUS / RADIANS_PER_DEGREE;
        let nearest_pole = radians(center.latitude.abs() + north);
        let east = east / EARTH_RADIUS / nearest_pole.cos() / RADIANS_PER_DEGREE;
        let around = |middle: f64, reach: f64| [middle - reach, middle + reach];
        (
            around(center.longitude, east),
            around(center.latitude, north),
            radius,
        )
    }

    /// Ranges of scores that together hold the shape's points.
    pub(crate) fn covering_scores(&self, center: Point) -> impl Iterator<Item = Range<f64>> {
        let (longitudes, latitudes, radius) = self.reach(center);
        let extent = |axis: Axis, center: f64, bounds| Extent {
            axis,
            center: center.clamp(-axis.0, axis.0),
            bounds,
        };
        let x = extent(LONGITUDE, center.longitude, longitudes);
        let y = extent(LATITUDE, center.latitude, latitudes);
        let mut bits = grid_bits(radius, center.latitude);
        if bits > 1 && (x.passes_neighbours(bits) || y.passes_neighbours(bits)) {
            bits -= 1;
        }
        // In the coarsest grid, neighbours on opposite sides are the same tile.
        let mut previous = None;
        (NEIGHBOURS.into_iter())
            .filter(move |(east, north)| {
                bits == 1 || !(x.misses(*east, bits) || y.misses(*north, bits))
            })
            .map(move |(east, north)| interleave(x.neighbour(east, bits), y.neighbour(north, bits)))
            .filter(move |tile| previous.replace(*tile) != Some(*tile))
            .map(move |tile| {
                let score = |tile: u64| (tile << (2 * (BITS - bits))) as f64;
                score(tile)..score(tile + 1)
            })
    }
}

/// The bits for each axis of a grid whose tiles are larger than the radius. They narrow near the poles.
fn grid_bits(radius: f64, latitude: f64) -> u32 {
    let doublings = std::iter::successors(Some(radius), |radius| Some(radius * 2.0))
        .take(2 * BITS as usize)
        .take_while(|radius| *radius < HALF_EQUATOR)
        .count() as u32;
    let coarser = 1 + u32::from(latitude.abs() > 66.0) + u32::from(latitude.abs() > 80.0);
    doublings.saturating_sub(coarser).clamp(1, BITS)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn near(center: Point, degrees: f64, rng: &mut fastrand::Rng) -> Option<Point> {
        let mut shift = |from: f64| from + (rng.f64() * 2.0 - 1.0) * degrees;
        let longitude = (shift(center.longitude) + 180.0).rem_euclid(360.0) - 180.0;
        Point::new(longitude, shift(center.latitude))
    }

    #[test]
    fn a_search_covers_each_point_of_its_shape_once() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut inside = 0;
        for _ in 0..1000 {
            let center = Point::new(rng.f64() * 360.0 - 180.0, rng.f64() * 140.0 - 70.0).unwrap();
            let size = 10f64.powf(rng.f64() * 6.0);
            let (width, height) = (size * 2.0, size * rng.f64() * 2.0);
            let shapes = [Shape::Circle { radius: size }, Shape::Box { width, height }];
            let shape = rng.choice(shapes).unwrap();
            let tiles: Vec<_> = shape.covering_scores(center).collect();
            for point in (0..40).filter_map(|_| near(center, size / 70_000.0, &mut rng)) {
                let (score, stored) = (point.score(), Point::from_score(point.score()));
                assert!(point.distance(stored) < 0.5, "{point:?}");
                if shape.distance_if_inside(center, stored).is_some() {
                    let covering = tiles.iter().filter(|tile| tile.contains(&score));
                    assert_eq!(covering.count(), 1, "{shape:?} {center:?} {point:?}");
                    inside += 1;
                }
            }
        }
        assert!(inside > 5000);
    }
}
