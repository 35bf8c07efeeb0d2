//! What happens to a parsed query before it is explained or resolved: filters, checks, stems and synonyms.

use super::syntax::{Expr, Op, Origin};
use super::{Form, MAX_TOKENS, Role, check_added, parser};
use crate::Result;
use crate::definition::{Definition, Field, FieldKind, FieldMask};
use crate::request::{Filter, Options};
use crate::words::{Code, unsupported};

pub(super) fn prepare(
    text: &[u8],
    definition: &Definition,
    options: &Options,
    role: Role,
) -> Result<Expr> {
    let mut root = parser::parse(text, definition, options)?;
    let mut pass = Pass {
        definition,
        options,
        role,
        phonetic_fields: definition.text_fields(Field::is_phonetic),
        terms: 0,
        group_bytes: 0,
    };
    let mut filters = options
        .filters
        .iter()
        .map(|filter| pass.filter(filter))
        .collect::<Result<Vec<_>>>()?;
    filters.extend(
        options
            .in_keys
            .clone()
            .map(|keys| Expr::leaf(Op::Keys(keys))),
    );
    filters.reverse();
    if !filters.is_empty() {
        if root.is_knn() {
            filters.append(&mut root.children);
            root.children = if filters.len() == 1 {
                filters
            } else {
                vec![Expr::new(Op::Intersection, filters)]
            };
        } else if root.op == Op::Intersection {
            root.children.splice(..0, filters);
        } else {
            root = Expr::new(Op::Intersection, filters.into_iter().chain([root]));
        }
    }
    pass.check(&root)?;
    if !options.verbatim {
        pass.expand(&mut root)?;
    }
    Ok(root)
}

fn lacks_empty_values() -> crate::Error {
    Code::Syntax
        .error("Use `INDEXEMPTY` in field creation in order to index and query for empty strings")
}

struct Pass<'a> {
    definition: &'a Definition,
    options: &'a Options,
    role: Role,
    phonetic_fields: FieldMask,
    terms: usize,
    group_bytes: usize,
}

impl Pass<'_> {
    fn filter(&self, filter: &Filter) -> Result<Expr> {
        let (Filter::Numeric(name, _) | Filter::Geo(name, _)) = filter;
        let found = self
            .definition
            .field(name)
            .map(|(number, field)| (number, &field.kind));
        let (before, after) = match (filter, found) {
            (Filter::Numeric(_, range), Some((field, FieldKind::Numeric))) => {
                return Ok(Expr::leaf(Op::Numeric(field, *range)));
            }
            (Filter::Geo(_, circle), Some((field, FieldKind::Geo))) => {
                return Ok(Expr::leaf(Op::Geo(field, *circle)));
            }
            _ if self.options.dialect == 1 => return Ok(Expr::leaf(Op::Nothing)),
            (Filter::Numeric(..), Some(_)) => ("Field is not a numeric field, field: ", ""),
            (Filter::Numeric(..), None) => ("Unknown Field '", "'"),
            (Filter::Geo(..), Some(_)) => ("Field is not a geo field, field: ", ""),
            (Filter::Geo(..), None) => ("Unknown Field, field: ", ""),
        };
        Err(Code::QueryBad.around(before, name, after))
    }

    fn check(&self, expr: &Expr) -> Result {
        let fields = &self.definition.fields;
        if self.role == Role::HybridFilter && expr.weight.is_some() {
            return Err(Code::WeightNotAllowed
                .error("Weight attributes are not allowed in FT.HYBRID VSIM FILTER"));
        }
        if let (Op::Term(..) | Op::Pattern(_), Some(language)) =
            (&expr.op, self.definition.language.lack())
        {
            return Err(unsupported(language));
        }
        let asks_order = self.options.slop.or(expr.slop).is_some()
            || self.options.in_order
            || expr.in_order.is_some();
        let is_scored = self.role == Role::HybridText
            || self.options.ranks
            || self.options.with_scores
            || self.options.add_scores;
        match &expr.op {
            // Redis checks this only in a query that it scores.
            Op::Tag(field) if is_scored && !fields[*field].index_empty => {
                let is_empty = |tag: &Expr| matches!(&tag.op, Op::Term(text, _) if text.is_empty());
                let has_empty = expr.children.iter().any(is_empty);
                return (!has_empty).then_some(()).ok_or_else(lacks_empty_values);
            }
            Op::Tag(_) => return Ok(()),
            Op::Vector(_) if self.role != Role::Whole => {
                let side = if self.role == Role::HybridText {
                    "SEARCH"
                } else {
                    "VSIM FILTER"
                };
                let message = format!("Vector expressions are not allowed in FT.HYBRID {side}");
                return Err(Code::VectorNotAllowed.error(message));
            }
            Op::Intersection | Op::Phrase if asks_order => {
                if let Some(field) = fields
                    .iter()
                    .find(|field| field.undefined_order && field.mask() & expr.fields != 0)
                {
                    let message =
                        "slop/inorder are not supported for field with undefined ordering `";
                    return Err(Code::OrderOptionBad.around(message, &field.name, "`"));
                }
            }
            Op::Term(text, _) if text.is_empty() => {
                let with_empty = self.definition.text_fields(|field| field.index_empty);
                let allowed =
                    [0, FieldMask::MAX].contains(&expr.fields) || expr.fields & with_empty != 0;
                if !allowed {
                    return Err(lacks_empty_values());
                }
            }
            // On other indexes Redis checks nothing, and a reversed range is empty.
            Op::Numeric(field, range)
                if range.min.value > range.max.value && self.definition.skips_empty_values() =>
            {
                let ends = format!(":[{:.6} {:.6}]", range.min.value, range.max.value);
                return Err(Code::Syntax.around(
                    "Invalid numeric range (min > max): @",
                    &fields[*field].name,
                    &ends,
                ));
            }
            _ => {}
        }
        expr.children.iter().try_for_each(|child| self.check(child))
    }

    /// A word becomes the union of itself, its synonym groups, its stem, and the word that its stem spells.
    /// Only the word itself keeps its weight.
    fn expand(&mut self, expr: &mut Expr) -> Result {
        let Op::Term(word, Origin::Written) = &expr.op else {
            return expr
                .children
                .iter_mut()
                .try_for_each(|child| self.expand(child));
        };
        let stemmed = match expr.fields {
            FieldMask::MAX => FieldMask::MAX,
            fields => fields & !self.definition.text_fields(Field::is_nostem),
        };
        if word.is_empty() || stemmed == 0 {
            return Ok(());
        }
        match (expr.phonetic, expr.fields & self.phonetic_fields != 0) {
            (Some(_), false) => {
                return Err(Code::QueryBad.error("field does not support phonetics"));
            }
            (None | Some(true), true) => return Err(unsupported("PHONETIC")),
            _ => {}
        }
        let term = |form, text: &[u8], fields| Expr {
            fields,
            ..Expr::leaf(Op::Term(text.to_vec(), Origin::Expanded(form)))
        };
        let mut others = Vec::new();
        if self.options.synonyms {
            let groups = self.definition.synonyms.groups_of(word).iter();
            self.group_bytes += groups.clone().map(Vec::len).sum::<usize>();
            check_added(self.group_bytes, "synonym groups")?;
            others.extend(groups.map(|group| term(Form::Synonym, group, expr.fields)));
        }
        if self.options.stems {
            let stem = self
                .options
                .language
                .unwrap_or(self.definition.language)
                .stem(word);
            others.push(term(Form::Stem, &stem, stemmed));
            others.extend((*stem != **word).then(|| term(Form::Word, &stem, stemmed)));
        }
        self.terms += others.len();
        if self.terms > MAX_TOKENS {
            return Err(Code::LimitOver.error(format!("A query is limited to {MAX_TOKENS} terms")));
        }
        if !others.is_empty() {
            let union = Expr {
                fields: expr.fields,
                ..Expr::leaf(Op::Union)
            };
            others.insert(0, std::mem::replace(expr, union));
            expr.children = others;
        }
        Ok(())
    }
}
