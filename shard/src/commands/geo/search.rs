//! GEOSEARCH, GEOSEARCHSTORE and the GEORADIUS family.

use tessera_protocol::{Reply, parse_double, parse_integer};

use super::{parse_point, parse_unit, write_distance, write_point};
use crate::commands::sorted_sets::{Destination, record_stored};
use crate::types::geohash::{Point, Polygon, Shape, score_bits};
use crate::types::sorted_set::{Cut, Direction, Scored, ScoredText, SortedSet};
use crate::value::Stored;
use crate::{Args, CommandError, CommandResult, Db, KeyFlags};

/// The command whose arguments are being read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Radius { by_member: bool, may_store: bool },
    Search,
    SearchStore,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Center {
    Member,
    Coordinates,
    Polygon,
}

#[derive(Default)]
struct Query<'a> {
    origin: Option<Center>,
    /// Unknown if it is a member of a missing key.
    center: Option<Point>,
    shape: Option<Shape>,
    /// The length of the shape's unit in metres.
    unit: f64,
    order: Option<Direction>,
    count: Option<usize>,
    any: bool,
    with_distance: bool,
    with_hash: bool,
    with_coordinates: bool,
    destination: Option<&'a [u8]>,
    stores_distance: bool,
}

/// A place that lies in the shape.
struct Found<'a> {
    entry: ScoredText<'a>,
    metres: f64,
}

type GeoSet<'a> = Option<Stored<'a, SortedSet>>;

fn length(args: &mut Args, message: &'static str) -> CommandResult<f64> {
    parse_double(args.arg()?).ok_or(CommandError::Message(message))
}

impl<'a> Query<'a> {
    fn parse(mut args: Args<'a>, form: Form, places: GeoSet) -> CommandResult<Self> {
        let mut query = Self::default();
        if let Form::Radius { by_member, .. } = form {
            query.read_center(&mut args, by_member, places)?;
            if query.center.is_some() {
                query.read_circle(&mut args)?;
            } else {
                // Redis does not look at the radius and unit if the key is missing.
                args.nth(1);
            }
        }
        while !args.is_empty() {
            if !query.read_shared_option(&mut args)? {
                query.read_own_option(&mut args, form, places)?;
            }
        }
        query.check(form)?;
        Ok(query)
    }

    fn read_center(&mut self, args: &mut Args, by_member: bool, places: GeoSet) -> CommandResult {
        if !by_member {
            (self.origin, self.center) = (Some(Center::Coordinates), Some(parse_point(args)?));
            return Ok(());
        }
        let (member, missing) = (args.arg()?, "ERR could not decode requested zset member");
        let score = places.map(|set| set.score(member).ok_or(CommandError::Message(missing)));
        (self.origin, self.center) = (
            Some(Center::Member),
            score.transpose()?.map(Point::from_score),
        );
        Ok(())
    }

    fn read_circle(&mut self, args: &mut Args) -> CommandResult {
        let radius = length(args, "ERR need numeric radius")?;
        if radius < 0.0 {
            return Err(CommandError::Message("ERR radius cannot be negative"));
        }
        self.unit = parse_unit(args)?;
        self.shape = Some(Shape::Circle {
            radius: radius * self.unit,
        });
        Ok(())
    }

    fn read_box(&mut self, args: &mut Args) -> CommandResult {
        let width = length(args, "ERR need numeric width")?;
        let height = length(args, "ERR need numeric height")?;
        if width < 0.0 || height < 0.0 {
            return Err(CommandError::Message(
                "ERR height or width cannot be negative",
            ));
        }
        self.unit = parse_unit(args)?;
        let (width, height) = (width * self.unit, height * self.unit);
        self.shape = Some(Shape::Box { width, height });
        Ok(())
    }

    /// Reads Valkey's `num-vertices longitude latitude ...`, which gives the center too.
    fn read_polygon(&mut self, args: &mut Args) -> CommandResult {
        let count = (parse_integer(args.arg()?))
            .ok_or(CommandError::Message("ERR invalid number of vertices"))?;
        if !(3..=args.len() as i64 / 2).contains(&count) {
            return Err(CommandError::Message(
                "ERR GEOSEARCH BYPOLYGON must have at least 3 vertices",
            ));
        }
        let polygon = Polygon(
            (0..count)
                .map(|_| parse_point(args))
                .collect::<Result<_, _>>()?,
        );
        (self.origin, self.center) = (Some(Center::Polygon), Some(polygon.center()));
        (self.shape, self.unit) = (Some(Shape::Polygon(polygon)), 1.0);
        Ok(())
    }

    /// Reads an option that all forms have, if that is next.
    fn read_shared_option(&mut self, args: &mut Args) -> CommandResult<bool> {
        if args.keyword("WITHDIST") {
            self.with_distance = true;
        } else if args.keyword("WITHHASH") {
            self.with_hash = true;
        } else if args.keyword("WITHCOORD") {
            self.with_coordinates = true;
        } else if args.keyword("ANY") {
            self.any = true;
        } else if let Some(order) =
            args.choice(&[("ASC", Direction::Up), ("DESC", Direction::Down)])
        {
            self.order = Some(order);
        } else if args.keyword("COUNT") {
            let count = usize::try_from(args.integer()?)
                .ok()
                .filter(|count| *count > 0);
            self.count = Some(count.ok_or(CommandError::Message("ERR COUNT must be > 0"))?);
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn read_own_option(
        &mut self,
        args: &mut Args<'a>,
        form: Form,
        places: GeoSet,
    ) -> CommandResult {
        if let Form::Radius { may_store, .. } = form {
            let stores_distance = args.choice(&STORE_WORDS).filter(|_| may_store);
            self.stores_distance = stores_distance.ok_or(CommandError::Syntax)?;
            self.destination = Some(args.key()?);
            return Ok(());
        }
        let is_polygon = self.origin == Some(Center::Polygon);
        let is_circle = self
            .shape
            .as_ref()
            .map(|shape| matches!(shape, Shape::Circle { .. }));
        if form == Form::SearchStore && args.keyword("STOREDIST") {
            self.stores_distance = true;
            Ok(())
        } else if (is_polygon || self.origin.is_none() && self.shape.is_none())
            && args.len() > 2
            && args.keyword("BYPOLYGON")
        {
            self.read_polygon(args)
        } else if is_polygon {
            Err(CommandError::Syntax)
        } else if self.origin != Some(Center::Coordinates) && args.keyword("FROMMEMBER") {
            self.read_center(args, true, places)
        } else if self.origin != Some(Center::Member)
            && args.len() > 2
            && args.keyword("FROMLONLAT")
        {
            self.read_center(args, false, places)
        } else if is_circle != Some(false) && args.len() > 2 && args.keyword("BYRADIUS") {
            self.read_circle(args)
        } else if is_circle != Some(true) && args.len() > 3 && args.keyword("BYBOX") {
            self.read_box(args)
        } else {
            Err(CommandError::Syntax)
        }
    }

    fn check(&self, form: Form) -> CommandResult {
        let name = match form {
            Form::Radius { .. } => "STORE option in GEORADIUS",
            Form::Search => "GEOSEARCH",
            Form::SearchStore => "GEOSEARCHSTORE",
        };
        let stores = self.destination.is_some() || form == Form::SearchStore;
        let message = if stores && self.extras() > 0 {
            format!("ERR {name} is not compatible with WITHDIST, WITHHASH and WITHCOORD options")
        } else if self.origin.is_none() {
            format!("ERR exactly one of FROMMEMBER or FROMLONLAT can be specified for {name}")
        } else if self.shape.is_none() && !matches!(form, Form::Radius { .. }) {
            format!("ERR exactly one of BYRADIUS and BYBOX can be specified for {name}")
        } else if self.any && self.count.is_none() {
            "ERR the ANY argument requires COUNT argument".to_owned()
        } else {
            return Ok(());
        };
        Err(message.into())
    }

    /// How many facts follow each member in the reply.
    fn extras(&self) -> usize {
        let wanted = [self.with_distance, self.with_hash, self.with_coordinates];
        wanted.into_iter().map(usize::from).sum()
    }

    fn run<'s>(&self, places: GeoSet<'s>) -> Vec<Found<'s>> {
        let (Some(set), Some(center), Some(shape)) = (places, self.center, &self.shape) else {
            return Vec::new();
        };
        let count = self.count.unwrap_or(usize::MAX);
        let mut found: Vec<Found> = (shape.covering_scores(center))
            .map(|scores| {
                set.ranks_between(Cut::BeforeScore(scores.start), Cut::BeforeScore(scores.end))
            })
            .flat_map(|ranks| set.range(ranks, Direction::Up))
            .filter_map(|entry| {
                let metres = shape.distance_if_inside(center, Point::from_score(entry.score))?;
                Some(Found { entry, metres })
            })
            .take(if self.any { count } else { usize::MAX })
            .collect();
        let wants_nearest = self.count.is_some() && !self.any;
        match self.order.or(wants_nearest.then_some(Direction::Up)) {
            Some(Direction::Up) => found.sort_by(|a, b| a.metres.total_cmp(&b.metres)),
            Some(Direction::Down) => found.sort_by(|a, b| b.metres.total_cmp(&a.metres)),
            None => {}
        }
        found.truncate(count);
        found
    }

    fn write(&self, reply: &mut Reply, Found { entry, metres }: Found) {
        if self.extras() > 0 {
            reply.array(1 + self.extras());
        }
        reply.bulk(entry.member);
        if self.with_distance {
            write_distance(reply, metres / self.unit);
        }
        if self.with_hash {
            reply.integer(score_bits(entry.score) as i64);
        }
        if self.with_coordinates {
            write_point(reply, Point::from_score(entry.score));
        }
    }
}

const STORE_WORDS: [(&str, bool); 2] = [("STORE", false), ("STOREDIST", true)];

/// The keys of a GEORADIUS form whose options begin at index `OPTIONS`. Unlike a key specification,
/// it finds every destination, of which the last one counts.
pub(super) fn radius_keys<const OPTIONS: usize>(
    mut args: Args,
    found: &mut dyn FnMut(usize, KeyFlags),
) -> Option<()> {
    let len = args.len();
    args.split_off(OPTIONS)?;
    found(0, KeyFlags::RO_ACCESS);
    while args.len() > 1 {
        if args.choice(&STORE_WORDS).is_some() {
            found(len - args.len(), KeyFlags::OW_UPDATE);
        }
        args.next();
    }
    Some(())
}

fn search(db: &mut Db, mut args: Args, form: Form, reply: &mut Reply) -> CommandResult {
    let leading = (form == Form::SearchStore)
        .then(|| args.key())
        .transpose()?;
    let key = args.key()?;
    let places = db.read(key)?;
    let query = Query::parse(args, form, places)?;
    let Some(target) = leading.or(query.destination) else {
        let found = query.run(places);
        reply.array(found.len());
        found
            .into_iter()
            .for_each(|found| query.write(reply, found));
        return Ok(());
    };
    let event = if leading.is_some() {
        "geosearchstore"
    } else {
        "georadiusstore"
    };
    let destination = Destination::new(db, target, event);
    let found = query.run(db.peek(key).map(|entry| entry.typed()).transpose()?);
    let entries = found
        .iter()
        .map(|Found { entry, metres }| match query.stores_distance {
            true => Scored::new(&entry.member, metres / query.unit),
            false => entry.scored(),
        });
    let len = entries.len();
    let built = destination.build(entries.collect());
    destination.store(db, built, reply);
    if len > 0 {
        db.recount_change(target, len);
    }
    if query.origin == Some(Center::Polygon) {
        record_stored(db, target);
    }
    Ok(())
}

const fn radius(by_member: bool, may_store: bool) -> Form {
    Form::Radius {
        by_member,
        may_store,
    }
}

/// GEOSEARCH key FROMMEMBER member | FROMLONLAT longitude latitude BYRADIUS ... | BYBOX ... [options]
pub(super) fn geosearch(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    search(db, args, Form::Search, reply)
}

/// GEOSEARCHSTORE destination source ... [STOREDIST]
pub(super) fn geosearchstore(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    search(db, args, Form::SearchStore, reply)
}

/// GEORADIUS key longitude latitude radius unit [options] [STORE key | STOREDIST key]
pub(super) fn georadius(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    search(db, args, radius(false, true), reply)
}

/// GEORADIUS_RO key longitude latitude radius unit [options]
pub(super) fn georadius_ro(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    search(db, args, radius(false, false), reply)
}

/// GEORADIUSBYMEMBER key member radius unit [options] [STORE key | STOREDIST key]
pub(super) fn georadiusbymember(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    search(db, args, radius(true, true), reply)
}

/// GEORADIUSBYMEMBER_RO key member radius unit [options]
pub(super) fn georadiusbymember_ro(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    search(db, args, radius(true, false), reply)
}
