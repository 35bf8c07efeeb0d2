//! The arguments of FT.PROFILE.

use crate::Result;
use crate::words::Words;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Profiled {
    Search,
    Aggregate,
    Hybrid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Profile<'a> {
    pub command: Profiled,
    /// LIMITED: the terms that a pattern stands for are not listed.
    pub limited: bool,
    /// What follows the index's name in the command itself.
    pub arguments: &'a [&'a [u8]],
}

impl<'a> Profile<'a> {
    /// Reads `FT.PROFILE index arguments…`.
    pub fn parse(arguments: &'a [&'a [u8]]) -> Result<Self> {
        let mut words = Words::new(arguments);
        let commands = [
            ("SEARCH", Profiled::Search),
            ("AGGREGATE", Profiled::Aggregate),
            ("HYBRID", Profiled::Hybrid),
        ];
        let command = words
            .choice(&commands)
            .or(Err("No `SEARCH`, `AGGREGATE`, or `HYBRID` provided"))?;
        let limited = words.keyword("LIMITED");
        if !words.keyword("QUERY") {
            return Err("The QUERY keyword is expected".into());
        }
        Ok(Self {
            command,
            limited,
            arguments: words.rest(),
        })
    }
}
