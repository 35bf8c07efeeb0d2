//! The arguments of FT.SEARCH.

use indexmap::IndexMap;

use super::{Filter, Limit, Options};
use crate::Result;
use crate::definition::{Definition, KeyType};
use crate::query::{Query, Role};
use crate::settings::SearchSettings;
use crate::text::{Markup, Summary, Tags};
use crate::words::{Code, OfOption, Read, Words};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sort {
    /// The name of a field, or the name of a distance.
    pub name: Vec<u8>,
    pub descending: bool,
}

/// An item of RETURN.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Returned {
    /// A field's name, a distance's, a field of the hash or a JSON path.
    pub path: Vec<u8>,
    /// What the reply calls it.
    pub name: Vec<u8>,
}

/// Places in the lists of a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Marks {
    tags: Option<usize>,
    summary: Option<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SearchRequest {
    pub query: Vec<u8>,
    /// `no_content` is also set by `RETURN 0`.
    pub options: Options,
    /// The offset and the count together are within the most results that the settings allow.
    pub limit: Limit,
    pub sort: Option<Sort>,
    /// No name is repeated. `None` is the whole document.
    pub returned: Option<Vec<Returned>>,
    tags: Vec<Tags>,
    summaries: Vec<Summary>,
    marks_of_all: Marks,
    /// The FIELDS of HIGHLIGHT and SUMMARIZE.
    marks: IndexMap<Vec<u8>, Marks>,
}

impl SearchRequest {
    /// Reads `FT.SEARCH index arguments…`.
    pub fn parse(arguments: &[&[u8]], settings: &SearchSettings) -> Result<Self> {
        let mut words = Words::new(arguments);
        let mut request = Self {
            query: words
                .next()
                .ok_or_else(|| Code::ParseArgs.error("No query string provided"))?
                .to_vec(),
            options: Options::new(settings),
            limit: Limit {
                offset: 0,
                count: 10,
            },
            sort: None,
            returned: None,
            tags: Vec::new(),
            summaries: Vec::new(),
            marks_of_all: Marks::default(),
            marks: IndexMap::new(),
        };
        let mut returned = None;
        let mut empty_filter = false;
        while !words.is_empty() {
            let rest = words.rest();
            match words.one_of(&[
                "LIMIT",
                "RETURN",
                "SORTBY",
                "FILTER",
                "GEOFILTER",
                "HIGHLIGHT",
                "SUMMARIZE",
            ]) {
                Some("LIMIT") => {
                    request.limit = Limit::read(&mut words, settings.max_search_results, settings)?
                }
                Some("RETURN") => returned = Some(words.list().of("RETURN")?),
                Some("SORTBY") => request.read_sort(&mut words)?,
                Some(option @ ("FILTER" | "GEOFILTER")) => {
                    let read = if option == "FILTER" {
                        Filter::read_numeric
                    } else {
                        Filter::read_geo
                    };
                    request.options.filters.push(read(&mut words)?);
                    empty_filter |= rest[2..rest.len() - words.len()]
                        .iter()
                        .any(|word| word.is_empty());
                }
                Some(option) => {
                    let read = request.read_marks(&mut words, option == "HIGHLIGHT");
                    read.map_err(|_| Code::ParseArgs.error(format!("Bad arguments for {option}")))?;
                }
                None if request.options.read_anywhere(&mut words, settings)? => {}
                None if request.options.read_leading(&mut words)? => {}
                None if words.keyword("GROUPBY") => {
                    return Err(Code::QueryBad.error(
                        "option `GROUPBY` is mutually exclusive with simple (i.e. search) options",
                    ));
                }
                None => return Err(words.unknown("<main>")),
            }
        }
        if empty_filter && request.options.dialect > 1 {
            return Err(Code::ParseArgs.error("Numeric/Geo filter value/s cannot be empty"));
        }
        for (given, option) in [
            (request.options.add_scores, "ADDSCORES"),
            (request.options.cursor.is_some(), "WITHCURSOR"),
        ] {
            if given {
                return Err(
                    Code::ParseArgs.error(format!("{option} is not supported on FT.SEARCH"))
                );
            }
        }
        if let Some(list) = returned {
            request.read_returned(list)?;
        }
        request.options.ranks = request.sort.is_none() || request.has_markup();
        request.limit.count = request
            .limit
            .count
            .min(settings.max_search_results - request.limit.offset);
        Ok(request)
    }

    /// Checks the request against an index, and parses its query.
    pub fn resolve(
        &self,
        definition: &Definition,
        settings: &SearchSettings,
        resp3: bool,
    ) -> Result<Query> {
        if self.has_markup() && definition.key_type == KeyType::Json {
            return Err(
                Code::QueryBad.error("HIGHLIGHT/SUMMARIZE is not supported with JSON indexes")
            );
        }
        if self.has_markup() && !definition.highlighting {
            return Err(Code::QueryBad.error(
                "Cannot use HIGHLIGHT/SUMMARIZE because NOOFSETS was specified at index level",
            ));
        }
        self.options.check(definition, resp3)?;
        let query = Query::parse(
            &self.query,
            definition,
            &self.options,
            settings,
            Role::Whole,
        )?;
        let in_schema = |name: &Vec<u8>| definition.field(name).is_some();
        if let Some(Sort { name, .. }) = &self.sort
            && self.limit.count > 0
            && !in_schema(name)
            && !query.distances.contains(name)
        {
            return Err(Code::PropNotFound.around(
                "Property `",
                name,
                "` not loaded nor in schema",
            ));
        }
        if self.options.no_content {
            return Ok(query);
        }
        if let Some(returned) = &self.returned {
            if let Some(item) = returned
                .iter()
                .find(|item| self.markup(&item.name).is_some() && !in_schema(&item.path))
            {
                return Err(Code::QueryBad.around("Property `", &item.name, "` is not in schema"));
            }
        } else if let Some(name) = self.marks.keys().find(|name| !in_schema(name)) {
            return Err(Code::PropNotFound.around("No such property `", name, "`"));
        }
        Ok(query)
    }

    /// Whether HIGHLIGHT or SUMMARIZE was given.
    pub fn has_markup(&self) -> bool {
        !self.tags.is_empty() || !self.summaries.is_empty()
    }

    /// What to do to the string that the reply has under this name.
    pub fn markup(&self, name: &[u8]) -> Option<Markup<'_>> {
        let own = match self.marks.get(name) {
            Some(own) => *own,
            None if self.returned.is_none() && !self.marks.is_empty() => return None,
            None => Marks::default(),
        };
        let tags = own.tags.or(self.marks_of_all.tags).map(|at| &self.tags[at]);
        let summary = own
            .summary
            .or(self.marks_of_all.summary)
            .map(|at| &self.summaries[at]);
        (tags.is_some() || summary.is_some()).then_some(Markup { tags, summary })
    }

    fn read_sort(&mut self, words: &mut Words) -> Result {
        if self.sort.is_some() {
            return Err(Code::ParseArgs.error("Multiple SORTBY steps are not allowed"));
        }
        let name = words
            .next()
            .ok_or_else(|| Code::ParseArgs.error("Bad SORTBY arguments"))?
            .to_vec();
        self.sort = Some(Sort {
            name,
            descending: words.one_of(&["ASC", "DESC"]) == Some("DESC"),
        });
        if words.keyword("MAX") {
            return Err(Code::ParseArgs.error("SORTBY MAX is not supported by FT.SEARCH"));
        }
        Ok(())
    }

    fn read_returned(&mut self, mut list: Words) -> Result {
        self.options.no_content |= list.is_empty();
        let mut paths = IndexMap::new();
        while let Some(path) = list.next() {
            let name = match list.keyword("AS") {
                false => path,
                true if list.keyword("AS") => {
                    return Err(Code::ParseArgs.error("Alias for RETURN cannot be `AS`"));
                }
                true => list.next().ok_or_else(|| {
                    Code::ParseArgs.error("RETURN path AS name - must be accompanied with NAME")
                })?,
            };
            paths.entry(name).or_insert(path);
        }
        let item = |(name, path): (&[u8], &[u8])| Returned {
            path: path.to_vec(),
            name: name.to_vec(),
        };
        let mut returned: Vec<_> = paths.into_iter().map(item).collect();
        // Fields that HIGHLIGHT or SUMMARIZE names come first.
        returned.sort_by_key(|item| self.marks.get_index_of(&item.name).unwrap_or(usize::MAX));
        self.returned = Some(returned);
        Ok(())
    }

    fn read_marks(&mut self, words: &mut Words, highlight: bool) -> Read<()> {
        let names = if words.keyword("FIELDS") {
            words.list()?.rest()
        } else {
            &[]
        };
        let given = if highlight {
            let mut tags = Tags {
                open: "<b>".into(),
                close: "</b>".into(),
            };
            while words.keyword("TAGS") {
                tags = Tags {
                    open: words.word()?.to_vec(),
                    close: words.word()?.to_vec(),
                };
            }
            self.tags.push(tags);
            Marks {
                tags: Some(self.tags.len() - 1),
                summary: None,
            }
        } else {
            let mut summary = Summary {
                fragments: 3,
                words: 20,
                separator: "... ".into(),
            };
            while let Some(option) = words.one_of(&["FRAGS", "LEN", "SEPARATOR"]) {
                match option {
                    "FRAGS" => summary.fragments = words.integer()?,
                    "LEN" => summary.words = words.integer()?,
                    _ => summary.separator = words.word()?.to_vec(),
                }
            }
            self.summaries.push(summary);
            Marks {
                tags: None,
                summary: Some(self.summaries.len() - 1),
            }
        };
        let add = |marks: &mut Marks| {
            *marks = Marks {
                tags: given.tags.or(marks.tags),
                summary: given.summary.or(marks.summary),
            }
        };
        if names.is_empty() {
            add(&mut self.marks_of_all);
        }
        names
            .iter()
            .for_each(|name| add(self.marks.entry(name.to_vec()).or_default()));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::words::split;

    #[test]
    fn options_come_in_any_order() {
        let line = "x RETURN 5 a b AS c a HIGHLIGHT FIELDS 1 c SUMMARIZE LEN 4 SORTBY n desc LIMIT 999999 5 DIALECT 3";
        let request = SearchRequest::parse(&split(line), &SearchSettings::default()).unwrap();
        let paths: Vec<_> = request
            .returned
            .iter()
            .flatten()
            .map(|item| &item.path[..])
            .collect();
        assert_eq!(paths, [b"b", b"a"]);
        assert!(
            request
                .markup(b"c")
                .is_some_and(|markup| markup.tags.is_some() && markup.summary.is_some())
        );
        assert!(
            request
                .markup(b"a")
                .is_some_and(|markup| markup.tags.is_none())
        );
        assert_eq!(
            request.limit,
            Limit {
                offset: 999_999,
                count: 1
            }
        );
        assert!(request.sort.unwrap().descending && request.options.returns_all_values());
    }
}
