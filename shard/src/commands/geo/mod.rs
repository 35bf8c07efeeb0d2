//! Geo commands. A place is a member of a sorted set whose score is a geohash.

mod search;

use tessera_protocol::{IntegerText, Reply};

use super::sorted_sets::{AddOptions, add_all, read};
use crate::types::geohash::Point;
use crate::types::sorted_set::Scored;
use crate::{
    Args, Begin, Command, CommandError, CommandResult, Db, Flags as F, KeyFlags as K, KeySpec,
};

pub(crate) static COMMANDS: &[Command] = &[
    Command::data("geoadd", -5, geoadd)
.flags(&[F::WRITE, F::DENYOOM])
.keys(&[KeySpec::at(1, K::RW_UPDATE)])
.doc("key [NX | XX] [CH] longitude latitude member [longitude latitude member ...]", "Adds places, or moves them."),
    Command::data("geopos", -2, geopos)
.flags(&[F::READONLY])
.keys(&[KeySpec::at(1, K::RO_ACCESS)])
.doc("key [member [member ...]]", "Gets the coordinates of places."),
    Command::data("geohash", -2, geohash)
.flags(&[F::READONLY])
.keys(&[KeySpec::at(1, K::RO_ACCESS)])
.doc("key [member [member ...]]", "Gets the standard geohash strings of places."),
    Command::data("geodist", -4, geodist)
.flags(&[F::READONLY])
.keys(&[KeySpec::at(1, K::RO_ACCESS)])
.doc("key member1 member2 [M | KM | FT | MI]", "Measures the distance between two places."),
    Command::data("geosearch", -7, search::geosearch)
.flags(&[F::READONLY])
.keys(&[KeySpec::at(1, K::RO_ACCESS)])
.doc("key [FROMMEMBER member | FROMLONLAT longitude latitude] <BYRADIUS radius <M | KM | FT | MI> | BYBOX width height <M | KM | FT | MI> | BYPOLYGON num-vertices longitude latitude [longitude latitude ...]> [COUNT count [ANY]] [ASC | DESC] [WITHCOORD] [WITHDIST] [WITHHASH]", "Finds the places in a circle, a box or a polygon."),
    Command::data("geosearchstore", -8, search::geosearchstore)
.flags(&[F::WRITE, F::DENYOOM])
.keys(&[KeySpec::at(1, K::OW_UPDATE), KeySpec::at(2, K::RO_ACCESS)])
.doc("destination source [FROMMEMBER member | FROMLONLAT longitude latitude] <BYRADIUS radius <M | KM | FT | MI> | BYBOX width height <M | KM | FT | MI> | BYPOLYGON num-vertices longitude latitude [longitude latitude ...]> [COUNT count [ANY]] [ASC | DESC] [STOREDIST]", "Stores the places in a circle, a box or a polygon."),
    Command::data("georadius", -6, search::georadius)
.flags(&[F::WRITE, F::DENYOOM])
.keys(&[KeySpec::at(1, K::RO_ACCESS), stored_after("STORE", 6), stored_after("STOREDIST", 6)]).key_finder(search::radius_keys::<5>)
.doc("key longitude latitude radius <M | KM | FT | MI> [WITHCOORD] [WITHDIST] [WITHHASH] [COUNT count [ANY]] [ASC | DESC] [STORE key | STOREDIST key]", "Finds or stores the places near a point."),
    Command::data("georadius_ro", -6, search::georadius_ro)
.flags(&[F::READONLY])
.keys(&[KeySpec::at(1, K::RO_ACCESS)])
.doc("key longitude latitude radius <M | KM | FT | MI> [WITHCOORD] [WITHDIST] [WITHHASH] [COUNT count [ANY]] [ASC | DESC]", "Finds the places near a point."),
    Command::data("georadiusbymember", -5, search::georadiusbymember)
.flags(&[F::WRITE, F::DENYOOM])
.keys(&[KeySpec::at(1, K::RO_ACCESS), stored_after("STORE", 5), stored_after("STOREDIST", 5)]).key_finder(search::radius_keys::<4>)
.doc("key member radius <M | KM | FT | MI> [WITHCOORD] [WITHDIST] [WITHHASH] [COUNT count [ANY]] [ASC | DESC] [STORE key | STOREDIST key]", "Finds or stores the places near another."),
    Command::data("georadiusbymember_ro", -5, search::georadiusbymember_ro)
.flags(&[F::READONLY])
.keys(&[KeySpec::at(1, K::RO_ACCESS)])
.doc("key member radius <M | KM | FT | MI> [WITHCOORD] [WITHDIST] [WITHHASH] [COUNT count [ANY]] [ASC | DESC]", "Finds the places near another."),
];

const fn stored_after(word: &'static str, from: usize) -> KeySpec {
    KeySpec {
        begin: Begin::Keyword {
            word,
            from: from as isize,
        },
        ..KeySpec::at(from, K::OW_UPDATE)
    }
}

/// GEOADD key [NX | XX] [CH] longitude latitude member [longitude latitude member ...]
fn geoadd(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    const WORDS: [(&str, AddOptions); 3] = [
        ("NX", AddOptions::NX),
        ("XX", AddOptions::XX),
        ("CH", AddOptions::CH),
    ];
    let key = args.key()?;
    let options: AddOptions = std::iter::from_fn(|| args.choice(&WORDS)).collect();
    if args.is_empty()
        || !args.len().is_multiple_of(3)
        || options.contains(AddOptions::NX | AddOptions::XX)
    {
        return Err(CommandError::Syntax);
    }
    add_all(db, key, options, args, 3, reply, |args| {
        let score = parse_point(args)?.score();
        Ok(Scored::new(args.arg()?, score))
    })
}

/// GEOPOS key [member ...]
fn geopos(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let set = read(db, args.key()?)?;
    reply.array(args.len());
    for member in args {
        match set.score(member) {
            Some(score) => write_point(reply, Point::from_score(score)),
            None => reply.null_array(),
        }
    }
    Ok(())
}

/// GEOHASH key [member ...]
fn geohash(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let set = read(db, args.key()?)?;
    reply.array(args.len());
    for member in args {
        reply.bulk_or_null(
            set.score(member)
                .map(|score| Point::from_score(score).text()),
        );
    }
    Ok(())
}

/// GEODIST key member1 member2 [M | KM | FT | MI]
fn geodist(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, members) = (args.key()?, [args.arg()?, args.arg()?]);
    let unit = if args.len() == 1 {
        parse_unit(&mut args)?
    } else {
        1.0
    };
    args.finish()?;
    let set = read(db, key)?;
    match members.map(|member| set.score(member).map(Point::from_score)) {
        [Some(from), Some(to)] => write_distance(reply, from.distance(to) / unit),
        _ => reply.null(),
    }
    Ok(())
}

fn parse_point(args: &mut Args) -> CommandResult<Point> {
    let (longitude, latitude) = (args.double()?, args.double()?);
    Point::new(longitude, latitude).ok_or_else(|| {
        format!("ERR invalid longitude,latitude pair {longitude:.6},{latitude:.6}").into()
    })
}

/// Reads a unit, as its length in metres.
fn parse_unit(args: &mut Args) -> CommandResult<f64> {
    let unit = args.choice(&[("M", 1.0), ("KM", 1000.0), ("FT", 0.3048), ("MI", 1609.34)]);
    unit.ok_or(CommandError::Message(
        "ERR unsupported unit provided. please use M, KM, FT, MI",
    ))
}

fn write_point(reply: &mut Reply, point: Point) {
    reply.array(2);
    reply.double(point.longitude);
    reply.double(point.latitude);
}

/// Writes a distance on Earth with four decimals.
fn write_distance(reply: &mut Reply, distance: f64) {
    let scaled = (distance * 10_000.0).round_ties_even() as u64;
    let (mut digits, mut text) = (IntegerText::new(), [b'.'; 24]);
    let whole = digits.format(scaled / 10_000).as_bytes();
    let point = whole.len();
    text[..point].copy_from_slice(whole);
    let decimals = &digits.format(10_000 + scaled % 10_000).as_bytes()[1..];
    text[point + 1..point + 5].copy_from_slice(decimals);
    reply.bulk(&text[..point + 5]);
}
