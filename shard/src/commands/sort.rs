//! SORT and SORT_RO.

use std::cmp::Ordering;

use tessera_protocol::{Reply, hash_tag, parse_double, parse_double_leniently, slot};

use crate::collation::Collated;
use crate::effects::BATCH;
use crate::types::hash::Hash;
use crate::types::list::{End, List};
use crate::types::set::Set;
use crate::types::sorted_set::{Direction, SortedSet};
use crate::types::text::Text;
use crate::value::{Str, ValueType};
use crate::{
    Args, Begin, Command, CommandError, CommandResult, Db, Flags as F, KeyFlags as K, KeySpec,
    Reach, Rules,
};

const CATEGORIES: &[&str] = &["set", "sortedset", "list", "dangerous"];

pub(super) static COMMANDS: &[Command] = &[
    Command::data("sort", -2, sort)
        .flags(&[F::WRITE, F::DENYOOM])
        .keys(&[KeySpec::at(1, K::RO_ACCESS), unknown(K::RO_ACCESS), unknown(K::OW_UPDATE)])
        .key_finder(keys::<true>)
        .reach(Reach::AllIf(has_wildcard))
        .categories(CATEGORIES)
        .rule(Rules::READS_BY_PATTERN).doc(
            "key [BY pattern] [LIMIT offset count] [GET pattern [GET pattern ...]] [ASC | DESC] [ALPHA] [STORE destination]",
            "Sorts the elements of a list, set or sorted set, and gets or stores them.",
        ),
    Command::data("sort_ro", -2, sort_ro)
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(1, K::RO_ACCESS), unknown(K::RO_ACCESS)])
        .key_finder(keys::<false>)
        .reach(Reach::AllIf(has_wildcard))
        .categories(CATEGORIES)
        .rule(Rules::READS_BY_PATTERN).doc(
            "key [BY pattern] [LIMIT offset count] [GET pattern [GET pattern ...]] [ASC | DESC] [ALPHA]",
            "Gets the elements of a list, set or sorted set, sorted.",
        ),
];

const fn unknown(flags: K) -> KeySpec {
    KeySpec {
        begin: Begin::Unknown,
        ..KeySpec::at(1, flags)
    }
}

/// The source, and the last destination.
fn keys<const MAY_STORE: bool>(mut args: Args, found: &mut dyn FnMut(usize, K)) -> Option<()> {
    let (len, mut destination) = (args.len(), None);
    args.next()?;
    found(0, K::RO_ACCESS);
    while MAY_STORE && args.len() > 1 {
        if args.keyword("STORE") {
            destination = Some(len - args.len());
        } else if args.keyword("LIMIT") {
            args.next();
        } else {
            args.choice(&[("BY", ()), ("GET", ())]);
        }
        args.next();
    }
    destination
        .into_iter()
        .for_each(|index| found(index, K::OW_UPDATE));
    Some(())
}

fn has_wildcard(args: Args) -> bool {
    args.skip(1).any(|arg| arg.contains(&b'*'))
}

/// In a cluster, all the keys that a pattern can name must be in the sorted key's slot.
fn check_slot(option: &str, pattern: &[u8], only_slot: Option<u16>) -> CommandResult {
    let deciding = match pattern.iter().position(|byte| b"*?[\\".contains(byte)) {
        Some(wildcard) => hash_tag(&pattern[..wildcard]),
        None => Some(pattern),
    };
    if only_slot.is_none() || only_slot == deciding.map(slot) {
        return Ok(());
    }
    let cause = "when keys formed by the pattern may be in different slots";
    Err(format!("ERR {option} option of SORT denied in Cluster mode {cause}.").into())
}

/// What BY or GET makes of an element.
#[derive(Clone, Copy)]
enum Pattern<'a> {
    /// `#`.
    Element,
    /// A pattern without `*`.
    Nothing,
    /// `prefix*suffix` names a string, and `prefix*suffix->field` a field of a hash.
    Key {
        prefix: &'a [u8],
        suffix: &'a [u8],
        field: Option<&'a [u8]>,
    },
}

impl<'a> Pattern<'a> {
    fn parse(text: &'a [u8]) -> Self {
        // Redis looks for the marks only up to a zero byte.
        let marked = &text[..memchr::memchr(0, text).unwrap_or(text.len())];
        let Some(star) = memchr::memchr(b'*', marked) else {
            return if marked == b"#" {
                Self::Element
            } else {
                Self::Nothing
            };
        };
        let arrow = memchr::memmem::find(&marked[star..], b"->").map(|at| star + at);
        let arrow = arrow.filter(|at| at + 2 < marked.len());
        Self::Key {
            prefix: &text[..star],
            suffix: &text[star + 1..arrow.unwrap_or(text.len())],
            field: arrow.map(|at| &text[at + 2..]),
        }
    }

    /// A key of the wrong type gives nothing, as a missing one does.
    fn look_up<'v>(self, db: &'v mut Db, element: &'v [u8]) -> Option<Text<'v>> {
        match self {
            Self::Element => Some(Text::Borrowed(element)),
            Self::Nothing => None,
            Self::Key {
                prefix,
                suffix,
                field,
            } => {
                let horizon = db.horizon();
                let entry = db.entry(&[prefix, element, suffix].concat())?;
                match field {
                    Some(field) => entry.typed::<Hash>().ok()?.visible(horizon).get(field),
                    None => Some(Text::Borrowed(entry.typed::<Str>().ok()?.bytes())),
                }
            }
        }
    }
}

struct Options<'a> {
    /// `Nothing` leaves the elements in their own order.
    by: Pattern<'a>,
    gets: Vec<Pattern<'a>>,
    direction: Direction,
    alpha: bool,
    offset: usize,
    count: usize,
    destination: Option<&'a [u8]>,
}

type Element = Box<[u8]>;

impl<'a> Options<'a> {
    fn parse(mut args: Args<'a>, may_store: bool, only_slot: Option<u16>) -> CommandResult<Self> {
        let mut options = Self {
            by: Pattern::Element,
            gets: Vec::new(),
            direction: Direction::Up,
            alpha: false,
            offset: 0,
            count: usize::MAX,
            destination: None,
        };
        while !args.is_empty() {
            if let Some(direction) =
                args.choice(&[("ASC", Direction::Up), ("DESC", Direction::Down)])
            {
                options.direction = direction;
            } else if args.keyword("ALPHA") {
                options.alpha = true;
            } else if args.len() > 2 && args.keyword("LIMIT") {
                options.offset = usize::try_from(args.integer()?).unwrap_or(0);
                options.count = usize::try_from(args.integer()?).unwrap_or(usize::MAX);
            } else if may_store && args.keyword("STORE") {
                options.destination = Some(args.key()?);
            } else if args.keyword("BY") {
                let text = args.arg()?;
                check_slot("BY", text, only_slot.filter(|_| text.contains(&b'*')))?;
                // Once a BY has turned sorting off, a later one does not turn it on again.
                options.by = match (options.by, Pattern::parse(text)) {
                    (Pattern::Nothing, _) | (_, Pattern::Element) => Pattern::Nothing,
                    (_, pattern) => pattern,
                };
            } else if args.keyword("GET") {
                let text = args.arg()?;
                check_slot("GET", text, only_slot.filter(|_| text != b"#"))?;
                options.gets.push(Pattern::parse(text));
            } else {
                return Err(CommandError::Syntax);
            }
        }
        if options.gets.is_empty() {
            options.gets.push(Pattern::Element);
        }
        Ok(options)
    }

    /// The key's elements that LIMIT selects, in their final order.
    fn select(&mut self, db: &mut Db, key: &[u8]) -> CommandResult<Vec<Element>> {
        let needs_order = self.destination.is_some() || db.caller().is_script;
        let Some(entry) = db.entry(key) else {
            return Ok(Vec::new());
        };
        // A set's own order depends on its hash seed, which must not decide what is stored
        // or what a script does.
        if entry.kind() == Set::KIND && needs_order && matches!(self.by, Pattern::Nothing) {
            (self.by, self.alpha) = (Pattern::Element, true);
        }
        let sorts = !matches!(self.by, Pattern::Nothing);
        let (direction, offset, count) = match sorts {
            true => (Direction::Up, 0, usize::MAX),
            false => (self.direction, self.offset, self.count),
        };
        let elements = match entry.kind() {
            List::KIND => {
                let end = if direction == Direction::Up {
                    End::Left
                } else {
                    End::Right
                };
                let items = entry.typed::<List>()?.walk(end);
                items
                    .skip(offset)
                    .take(count)
                    .map(|item| Element::from(&*item.text()))
                    .collect()
            }
            Set::KIND => {
                let members = entry.typed::<Set>()?.iter().skip(offset).take(count);
                members.map(|member| Element::from(&*member)).collect()
            }
            _ => {
                let set = entry.typed::<SortedSet>()?;
                let entries = set.range(direction.limit(0..set.len(), offset, count), direction);
                entries.map(|entry| (*entry.member).into()).collect()
            }
        };
        if sorts {
            self.sorted(db, elements)
        } else {
            Ok(elements)
        }
    }

    fn sorted(&self, db: &mut Db, elements: Vec<Element>) -> CommandResult<Vec<Element>> {
        // What is stored must be the same on a replica, whatever its locale.
        if self.alpha
            && self.destination.is_none()
            && let Some(locale) = db.settings().locale_collate.locale()
        {
            let weigh = |element: Element| {
                (
                    self.by.look_up(db, &element).as_deref().map(Collated::new),
                    element,
                )
            };
            let weighted = elements.into_iter().map(weigh).collect();
            return Ok(locale.during(|| self.arrange(weighted, |a, b| a.0.cmp(&b.0))));
        }
        if self.alpha && matches!(self.by, Pattern::Element) {
            let unweighted = elements.into_iter().map(|element| ((), element));
            return Ok(self.arrange(unweighted.collect(), |a, b| a.1.cmp(&b.1)));
        }
        if self.alpha {
            let weigh = |element: Element| {
                (
                    self.by.look_up(db, &element).as_deref().map(Element::from),
                    element,
                )
            };
            return Ok(
                self.arrange(elements.into_iter().map(weigh).collect(), |a, b| {
                    a.0.cmp(&b.0)
                }),
            );
        }
        // Redis 7 records a SORT whose weights only `strtod` accepts.
        let parse = if db.is_replaying() {
            parse_double_leniently
        } else {
            parse_double
        };
        let weigh = |element: Element| {
            let weight = self
                .by
                .look_up(db, &element)
                .as_deref()
                .map_or(Some(0.0), parse);
            // Adding zero turns a negative zero into the positive one, which it must tie with.
            Some((weight? + 0.0, element))
        };
        // As in Redis, a bad weight does not stop the lookups, whose misses are announced.
        let weighted: Vec<_> = elements.into_iter().map(weigh).collect();
        let weighted = (weighted.into_iter().collect::<Option<_>>()).ok_or(
            CommandError::Message("ERR One or more scores can't be converted into double"),
        )?;
        Ok(self.arrange(weighted, |a, b| {
            a.0.total_cmp(&b.0).then_with(|| a.1.cmp(&b.1))
        }))
    }

    /// Sorts, keeping ties in their order, and applies LIMIT.
    fn arrange<W>(
        &self,
        mut weighted: Vec<(W, Element)>,
        order: impl Fn(&(W, Element), &(W, Element)) -> Ordering,
    ) -> Vec<Element> {
        weighted.sort_by(|a, b| match self.direction {
            Direction::Up => order(a, b),
            Direction::Down => order(b, a),
        });
        let selected = weighted.into_iter().skip(self.offset).take(self.count);
        selected.map(|(_, element)| element).collect()
    }
}

/// SORT key [BY pattern] [LIMIT offset count] [GET pattern ...] [ASC | DESC] [ALPHA] [STORE destination]
fn sort(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    run(db, args, true, reply)
}

/// SORT_RO key [BY pattern] [LIMIT offset count] [GET pattern ...] [ASC | DESC] [ALPHA]
fn sort_ro(db: &mut Db, args: Args, reply: &mut Reply) -> CommandResult {
    run(db, args, false, reply)
}

fn run(db: &mut Db, mut args: Args, may_store: bool, reply: &mut Reply) -> CommandResult {
    let key = args.key()?;
    let only_slot = db.settings().cluster_enabled.then(|| slot(key));
    let mut options = Options::parse(args, may_store, only_slot)?;
    let elements = options.select(db, key)?;
    let len = elements.len() * options.gets.len();
    let outputs =
        (elements.iter()).flat_map(|element| options.gets.iter().map(move |get| (get, element)));
    let Some(destination) = options.destination else {
        reply.array(len);
        outputs.for_each(|(get, element)| reply.bulk_or_null(get.look_up(db, element)));
        return Ok(());
    };
    let items: Vec<Element> = (outputs.map(|(get, element)| {
        get.look_up(db, element)
            .as_deref()
            .unwrap_or_default()
            .into()
    }))
    .collect();
    let mut list = db.replace::<List>(destination);
    items.iter().for_each(|item| list.push(End::Right, item));
    list.count_changes(items.len());
    list.commit("sortstore");
    // The order of equal weights is each server's own.
    db.rewrite_if_changed(&[&"DEL", &destination]);
    for batch in items.chunks(BATCH) {
        db.rewrite_if_changed(&[&"RPUSH", &destination, &batch]);
    }
    reply.count(len);
    Ok(())
}
