//! Reads a grammar file.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::sync::Arc;

use tessera_protocol::split_words;

use super::Audience;
use super::compare::Compare;

pub(super) type Pools = HashMap<String, Arc<Node>>;

pub(super) struct Template {
    pub(super) weight: u32,
    pub(super) body: Node,
    pub(super) intact: bool,
    pub(super) only_for: Option<Audience>,
}

pub(super) enum Node {
    /// One argument.
    Word(Vec<Piece>),
    Pool(Arc<Node>),
    /// Any template of the named family.
    Family(String),
    /// Weighted alternatives, each a sequence.
    Choice(Vec<(u32, Vec<Node>)>),
    Repeat {
        item: Box<Node>,
        times: Times,
        counted: bool,
    },
    Compare(Compare),
    NextCommand,
}

pub(super) enum Times {
    Between(RangeInclusive<usize>),
    AsCounted,
}

/// A part of an argument.
pub(super) enum Piece {
    Literal(Vec<u8>),
    Integer(RangeInclusive<i64>),
    /// An alphabet and a length.
    Random(RangeInclusive<u8>, RangeInclusive<usize>),
    Pool(Arc<Node>),
    /// Has one value throughout a template.
    Bound(String, Box<Piece>),
}

/// Adds the file's pools to `pools`, and gives its templates. An error starts with its line number.
pub(super) fn parse(text: &str, pools: &mut Pools) -> Result<Vec<Template>, String> {
    let mut templates = Vec::new();
    for (number, line) in logical_lines(text) {
        let definition = line
            .split_once(" = ")
            .filter(|(name, _)| !name.trim_end().contains(' '));
        let mut parser = Parser {
            rest: definition.map_or(&line, |(_, body)| body),
            pools,
            intact: false,
            only_for: None,
        };
        let located = |problem| format!("{number}: {problem}");
        let weight = if definition.is_none() {
            parser.weight()
        } else {
            1
        };
        let body = Node::Choice(parser.alternatives("").map_err(located)?);
        let Parser {
            intact, only_for, ..
        } = parser;
        match definition {
            None => templates.push(Template {
                weight,
                body,
                intact,
                only_for,
            }),
            Some(_) if intact || only_for.is_some() => {
                return Err(located(
                    "this mark belongs on a template, not in a pool".into(),
                ));
            }
            Some((name, _)) => drop(pools.insert(name.trim_end().into(), Arc::new(body))),
        }
    }
    Ok(templates)
}

/// Drops comments, and joins each indented line to the one before.
fn logical_lines(text: &str) -> Vec<(usize, String)> {
    let mut lines: Vec<(usize, String)> = Vec::new();
    for (index, line) in text.lines().enumerate() {
        match lines.last_mut() {
            _ if line.trim().is_empty() || line.starts_with('#') => {}
            Some((_, last)) if line.starts_with(' ') => last.push_str(line),
            _ => lines.push((index + 1, line.into())),
        }
    }
    lines
}

struct Parser<'a> {
    rest: &'a str,
    pools: &'a Pools,
    intact: bool,
    only_for: Option<Audience>,
}

impl<'a> Parser<'a> {
    fn eat(&mut self, token: &str) -> bool {
        self.rest
            .strip_prefix(token)
            .map(|rest| self.rest = rest)
            .is_some()
    }

    fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        taken
    }

    /// Takes text up to the next character that has a meaning.
    fn bare(&mut self) -> &'a str {
        let special = self.rest.find(|letter| " ()[]|;<\"".contains(letter));
        let end = special.into_iter().chain(self.rest.find("...")).min();
        self.take(end.unwrap_or(self.rest.len()))
    }

    fn weight(&mut self) -> u32 {
        let weighted = (self.rest.trim_start().split_once(": "))
            .and_then(|(number, rest)| Some((number.parse().ok()?, rest)));
        let (weight, rest) = weighted.unwrap_or((1, self.rest));
        self.rest = rest;
        weight
    }

    /// Reads up to `close`, which is empty for the end of the line.
    fn alternatives(&mut self, close: &str) -> Result<Vec<(u32, Vec<Node>)>, String> {
        let mut options = Vec::new();
        loop {
            let (weight, mut nodes) = (self.weight(), Vec::new());
            loop {
                self.rest = self.rest.trim_start();
                if self.rest.is_empty() || self.rest.starts_with(['|', ')', ']']) {
                    break;
                }
                nodes.extend(self.item()?);
            }
            options.push((weight, nodes));
            if !self.eat("|") {
                let closed = if close.is_empty() {
                    self.rest.is_empty()
                } else {
                    self.eat(close)
                };
                return closed
                    .then_some(options)
                    .ok_or("unbalanced brackets".into());
            }
        }
    }

    fn item(&mut self) -> Result<Option<Node>, String> {
        if self.eat(";") {
            return Ok(Some(Node::NextCommand));
        }
        if self.eat("@") {
            return self.mark();
        }
        let counted = self.eat("#");
        let item = self.atom()?;
        if !self.eat("...") {
            return if counted {
                Err("# needs a repeated part".into())
            } else {
                Ok(Some(item))
            };
        }
        let times = match self.bare() {
            "" => Times::Between(1..=4),
            "#" => Times::AsCounted,
            bounds => Times::Between(range(bounds)?),
        };
        Ok(Some(Node::Repeat {
            item: Box::new(item),
            times,
            counted,
        }))
    }

    fn mark(&mut self) -> Result<Option<Node>, String> {
        let mut compare = None;
        match self.bare() {
            "intact" => self.intact = true,
            "oracle-only" => self.only_for = Some(Audience::Oracle),
            "simulator-only" => self.only_for = Some(Audience::Simulator),
            "unordered" => compare = Some(Compare::Unordered),
            "pairs" => compare = Some(Compare::Pairs),
            "shape" => compare = Some(Compare::Shape),
            mark => {
                let tolerance = mark
                    .strip_prefix("within=")
                    .and_then(|number| number.parse().ok());
                compare = Some(Compare::Within(
                    tolerance.ok_or(format!("unknown mark @{mark}"))?,
                ));
            }
        }
        Ok(compare.map(Node::Compare))
    }

    fn atom(&mut self) -> Result<Node, String> {
        if self.eat("(") {
            return Ok(Node::Choice(self.alternatives(")")?));
        }
        if self.eat("[") {
            let present = Node::Choice(self.alternatives("]")?);
            return Ok(Node::Choice(vec![(1, vec![present]), (1, Vec::new())]));
        }
        if self.eat("<from ") {
            return Ok(Node::Family(self.angled()?.into()));
        }
        let mut pieces = Vec::new();
        while let Some(piece) = self.piece()? {
            pieces.push(piece);
        }
        match pieces.as_slice() {
            [] => Err(format!("expected a word before: {}", self.rest)),
            [Piece::Pool(pool)] => Ok(Node::Pool(pool.clone())),
            _ => Ok(Node::Word(pieces)),
        }
    }

    fn piece(&mut self) -> Result<Option<Piece>, String> {
        if self.eat("<") {
            let name = self.angled()?;
            return Ok(Some(match name.split_once(':') {
                Some((source, _)) => Piece::Bound(name.into(), Box::new(self.source(source)?)),
                None => self.source(name)?,
            }));
        }
        if self.rest.starts_with('"') {
            let (length, words) = (self.rest.match_indices('"').skip(1))
                .find_map(|(at, _)| Some((at + 1, split_words(&self.rest.as_bytes()[..=at]).ok()?)))
                .ok_or("unbalanced quotes")?;
            self.take(length);
            return Ok(Some(Piece::Literal(words.concat())));
        }
        let text = self.bare();
        Ok((!text.is_empty()).then(|| Piece::Literal(text.into())))
    }

    /// Takes text up to `>`.
    fn angled(&mut self) -> Result<&'a str, String> {
        let (inside, rest) = self.rest.split_once('>').ok_or("< without >")?;
        self.rest = rest;
        Ok(inside)
    }

    fn source(&self, name: &str) -> Result<Piece, String> {
        Ok(match name.split_once(' ') {
            Some(("bytes", length)) => Piece::Random(0..=255, range(length)?),
            Some(("letters", length)) => Piece::Random(b'a'..=b'z', range(length)?),
            _ if name.contains("..") => Piece::Integer(range(name)?),
            _ => Piece::Pool(
                self.pools
                    .get(name)
                    .ok_or(format!("no pool <{name}> above this line"))?
                    .clone(),
            ),
        })
    }
}

/// `low..high`, or one number for both.
fn range<T: FromStr + PartialOrd>(text: &str) -> Result<RangeInclusive<T>, String> {
    let (low, high) = text.split_once("..").unwrap_or((text, text));
    match (low.parse(), high.parse()) {
        (Ok(low), Ok(high)) if low <= high => Ok(low..=high),
        _ => Err(format!("bad range {text}")),
    }
}
