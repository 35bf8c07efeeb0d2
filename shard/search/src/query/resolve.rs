//! From the tree that FT.EXPLAIN shows to the one that is executed.

use super::syntax::{Expr, Op, Origin, VectorClause};
use super::{Form, Kind, Node, Query, Role, VectorQuery};
use crate::Result;
use crate::definition::{Definition, FieldMask};
use crate::request::Options;
use crate::settings::SearchSettings;
use crate::text::{MAX_PATTERN_LEN, Pattern};
use crate::words::Code;

/// The most KNN and VECTOR_RANGE clauses in a query. Each has its own copy of a vector.
pub const MAX_VECTOR_CLAUSES: usize = 1024;

pub(super) fn resolve(
    root: Expr,
    definition: &Definition,
    options: &Options,
    settings: &SearchSettings,
    role: Role,
) -> Result<Query> {
    let in_fields = match &options.in_fields[..] {
        [] => FieldMask::MAX,
        names => definition.text_fields(|field| names.contains(&field.name)),
    };
    let mut resolver = Resolver {
        definition,
        options,
        settings,
        role,
        in_fields,
        distances: Vec::new(),
        vectors: 0,
    };
    Ok(Query {
        root: resolver.node(root)?,
        distances: resolver.distances,
    })
}

struct Resolver<'a> {
    definition: &'a Definition,
    options: &'a Options,
    settings: &'a SearchSettings,
    role: Role,
    in_fields: FieldMask,
    distances: Vec<Vec<u8>>,
    vectors: usize,
}

impl Resolver<'_> {
    fn node(&mut self, mut expr: Expr) -> Result<Node> {
        let weight = expr.weight.unwrap_or(1.0);
        if let Op::Tag(field) = expr.op {
            return self.tags(field, expr.children, weight);
        }
        let mut children = Vec::with_capacity(expr.children.len());
        for child in std::mem::take(&mut expr.children) {
            children.push(self.node(child)?);
        }
        if expr.op == Op::Phrase && children.len() == 1 {
            return Ok(children.swap_remove(0));
        }
        Ok(Node {
            kind: self.kind(expr, children)?,
            weight,
        })
    }

    fn kind(&mut self, expr: Expr, mut children: Vec<Node>) -> Result<Kind> {
        let fields = if self.definition.field_masks {
            expr.fields & self.in_fields
        } else {
            FieldMask::MAX
        };
        let intersection = |children, slop: Option<u32>, in_order| Kind::Intersection {
            children,
            slop: slop.filter(|_| self.definition.offsets),
            in_order: in_order && self.definition.offsets,
        };
        if let Op::Geo(_, circle) = &expr.op {
            circle.check()?;
        }
        Ok(match expr.op {
            Op::Everything => Kind::Everything,
            Op::Term(text, origin) if fields != 0 => {
                let form = if let Origin::Expanded(form) = origin {
                    form
                } else {
                    Form::Word
                };
                Kind::Term { form, text, fields }
            }
            Op::Pattern(pattern) if self.is_usable(&pattern)? && fields != 0 => {
                let skips_marked = self.uses_suffix_trie(&pattern, expr.fields)?;
                Kind::Terms {
                    pattern,
                    fields,
                    skips_marked,
                }
            }
            Op::Phrase if !children.is_empty() => intersection(children, Some(0), true),
            Op::Intersection => intersection(
                children,
                expr.slop.or(self.options.slop),
                self.options.in_order || expr.in_order == Some(true),
            ),
            Op::Union => Kind::Union(children),
            Op::Not => Kind::Not(Box::new(children.swap_remove(0))),
            Op::Optional => Kind::Optional(Box::new(children.swap_remove(0))),
            Op::Numeric(field, range) if self.is_indexed(field, "NUMERIC") => {
                Kind::Numeric { field, range }
            }
            Op::Geo(field, circle) if self.is_indexed(field, "GEO") => Kind::Geo { field, circle },
            Op::Missing(field) => Kind::Missing { field },
            Op::Keys(keys) => Kind::Keys(keys),
            Op::Vector(clause) => Kind::Vector(Box::new(self.vector(*clause, children.pop())?)),
            _ => Kind::Nothing,
        })
    }

    /// The weight goes to each tag, and again to their union.
    fn tags(&self, field: usize, tags: Vec<Expr>, weight: f64) -> Result<Node> {
        if !self.is_indexed(field, "TAG") {
            return Ok(Node {
                kind: Kind::Nothing,
                weight,
            });
        }
        let mut nodes = Vec::with_capacity(tags.len());
        for tag in tags {
            let kind = match tag.op {
                Op::Term(tag, _) => Kind::Tag { field, tag },
                Op::Pattern(pattern) if self.is_usable(&pattern)? => Kind::Tags { field, pattern },
                Op::Pattern(_) => Kind::Nothing,
                _ => {
                    let text = |word: Expr| {
                        if let Op::Term(text, _) = word.op {
                            text
                        } else {
                            Vec::new()
                        }
                    };
                    let words: Vec<_> = tag.children.into_iter().map(text).collect();
                    Kind::Tag {
                        field,
                        tag: words.join(&b' '),
                    }
                }
            };
            nodes.push(Node {
                kind,
                weight: if self.role == Role::Whole {
                    weight
                } else {
                    0.0
                },
            });
        }
        Ok(if nodes.len() == 1 {
            nodes.swap_remove(0)
        } else {
            Node {
                kind: Kind::Union(nodes),
                weight,
            }
        })
    }

    fn vector(&mut self, clause: VectorClause, filter: Option<Node>) -> Result<VectorQuery> {
        self.vectors += 1;
        if self.vectors > MAX_VECTOR_CLAUSES {
            return Err(Code::LimitOver.error(format!(
                "A query is limited to {MAX_VECTOR_CLAUSES} vector clauses"
            )));
        }
        let name = &self.definition.fields[clause.field].name;
        let vector = self.options.params.get(&clause.param)?;
        let query = VectorQuery::new(
            self.definition,
            name,
            vector,
            clause.reach,
            filter,
            &clause.arguments,
        )?;
        if let Some(distance) = &clause.distance {
            if self.definition.field(distance).is_some() {
                return Err(Code::IndexExists.around(
                    "Property `",
                    distance,
                    "` already exists in schema",
                ));
            }
            if self.distances.contains(distance) {
                return Err(Code::FieldDup.around(
                    "Property `",
                    distance,
                    "` specified more than once",
                ));
            }
            // A KNN clause comes before the ranges in its filter.
            let at = if query.filter.is_some() {
                0
            } else {
                self.distances.len()
            };
            self.distances.insert(at, distance.clone());
        }
        Ok(VectorQuery {
            distance: clause.distance,
            ..query
        })
    }

    fn is_indexed(&self, field: usize, kind: &str) -> bool {
        let field = &self.definition.fields[field];
        field.indexed && field.kind.name() == kind
    }

    /// A prefix, suffix or infix that is too short matches nothing. A pattern that is too long is an error.
    fn is_usable(&self, pattern: &Pattern) -> Result<bool> {
        let (name, min_len) = match pattern {
            Pattern::Prefix(_) => ("PREFIX", self.settings.min_prefix),
            Pattern::Suffix(_) => ("SUFFIX", self.settings.min_prefix),
            Pattern::Infix(_) => ("INFIX", self.settings.min_prefix),
            Pattern::Wildcard(_) => ("Wildcard", 0),
            Pattern::Fuzzy(..) => ("Fuzzy", 0),
        };
        if String::from_utf8_lossy(pattern.text()).chars().count() > MAX_PATTERN_LEN {
            let message = format!(
                "{name} query string is too long. Maximum allowed length is {MAX_PATTERN_LEN}"
            );
            return Err(Code::LimitOver.error(message));
        }
        Ok(pattern.text().len() >= min_len)
    }

    /// Whether RediSearch would look in its trie of suffixes, which has only words.
    fn uses_suffix_trie(&self, pattern: &Pattern, fields: FieldMask) -> Result<bool> {
        let with_trie = self.definition.text_fields(|field| field.suffix_trie);
        if matches!(pattern, Pattern::Prefix(_) | Pattern::Fuzzy(..)) || with_trie == 0 {
            return Ok(false);
        } else if fields != FieldMask::MAX && fields & !with_trie != 0 {
            return Err(
                Code::Generic.error("Contains query on fields without WITHSUFFIXTRIE support")
            );
        }
        Ok(true)
    }
}
