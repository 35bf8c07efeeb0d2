//! FT.EXPLAIN and FT.EXPLAINCLI.

use tessera_protocol::Reply;

use super::syntax::{Expr, Op, Origin, VectorClause};
use super::{End, Form, Reach, Role, check_added, expand, resolve};
use crate::Result;
use crate::definition::{Definition, FieldMask};
use crate::request::Options;
use crate::settings::SearchSettings;
use crate::text::Pattern;

/// The text of FT.EXPLAIN, which is its reply as a bulk string.
pub fn explain(
    text: &[u8],
    definition: &Definition,
    options: &Options,
    settings: &SearchSettings,
) -> Result<Vec<u8>> {
    let root = expand::prepare(text, definition, options, Role::Whole)?;
    let mut printer = Printer {
        definition,
        out: Vec::new(),
    };
    printer.expr(&root, 0)?;
    resolve::resolve(root, definition, options, settings, Role::Whole)?;
    Ok(printer.out)
}

/// Replies to FT.EXPLAINCLI, given the text of FT.EXPLAIN.
pub fn reply_lines(text: &[u8], reply: &mut Reply) {
    let lines = || text.split(|&byte| byte == b'\n');
    reply.array(lines().count());
    lines().for_each(|line| reply.status(line));
}

/// As C's `%g` writes it.
pub(super) fn general(value: f64) -> String {
    let scientific = format!("{value:.5e}");
    let Some((digits, exponent)) = scientific.split_once('e') else {
        return scientific;
    };
    let shortest = |text: &str| text.parse().unwrap_or(value);
    match exponent.parse().unwrap_or(0) {
        -4..=5 => shortest(&scientific).to_string(),
        exponent => format!("{}e{exponent:+03}", shortest(digits)),
    }
}

struct Printer<'a> {
    definition: &'a Definition,
    out: Vec<u8>,
}

impl Printer<'_> {
    fn put(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        self.out.extend_from_slice(text.as_ref());
        self
    }

    fn name(&mut self, field: usize) -> &mut Self {
        self.put(&self.definition.fields[field].name)
    }

    fn expr(&mut self, expr: &Expr, depth: usize) -> Result {
        self.put("  ".repeat(depth));
        self.scope(expr);
        self.head(&expr.op);
        if !expr.children.is_empty() || expr.op == Op::Phrase {
            self.put("\n");
            expr.children
                .iter()
                .try_for_each(|child| self.expr(child, depth + 1))?;
            self.put("  ".repeat(depth)).put("}");
        }
        if let Op::Vector(clause) = &expr.op {
            self.put(if expr.children.is_empty() {
                ""
            } else {
                " => {"
            })
            .vector(clause);
        }
        self.attributes(expr);
        check_added(self.put("\n").out.len(), "explanation")
    }

    fn scope(&mut self, expr: &Expr) {
        if expr.fields == 0 {
            self.put("@NULL:");
        } else if expr.fields != FieldMask::MAX && !matches!(expr.op, Op::Numeric(..) | Op::Geo(..))
        {
            let fields = self
                .definition
                .fields
                .iter()
                .filter(|field| field.mask() & expr.fields != 0);
            let names: Vec<_> = fields.map(|field| &field.name[..]).collect();
            self.put("@").put(names.join(&b'|')).put(":");
        }
    }

    fn head(&mut self, op: &Op) {
        let sign = |end: End| if end.inclusive { "<=" } else { "<" };
        match op {
            Op::Nothing => self.put("<empty>"),
            Op::Everything => self.put("<WILDCARD>"),
            Op::Term(text, Origin::Expanded(form)) => {
                let mark = match form {
                    Form::Word => "",
                    Form::Stem => "+",
                    Form::Synonym => "~",
                };
                self.put(mark).put(text).put("(expanded)")
            }
            Op::Term(text, _) if text.is_empty() => self.put("\"\""),
            Op::Term(text, _) => self.put(text),
            Op::Pattern(Pattern::Prefix(text)) => self.put("PREFIX{").put(text).put("*}"),
            Op::Pattern(Pattern::Suffix(text)) => self.put("SUFFIX{*").put(text).put("}"),
            Op::Pattern(Pattern::Infix(text)) => self.put("INFIX{*").put(text).put("*}"),
            Op::Pattern(Pattern::Wildcard(text)) => self.put("WILDCARD{").put(text).put("}"),
            Op::Pattern(Pattern::Fuzzy(text, _)) => self.put("FUZZY{").put(text).put("}"),
            Op::Intersection => self.put("INTERSECT {"),
            Op::Phrase => self.put("EXACT {"),
            Op::Union => self.put("UNION {"),
            Op::Not => self.put("NOT{"),
            Op::Optional => self.put("OPTIONAL{"),
            Op::Tag(field) => self.put("TAG:@").name(*field).put(" {"),
            Op::Numeric(field, range) => {
                self.put(format!(
                    "NUMERIC {{{:.6} {} @",
                    range.min.value,
                    sign(range.min)
                ))
                .name(*field);
                self.put(format!(" {} {:.6}}}", sign(range.max), range.max.value))
            }
            Op::Geo(field, circle) => {
                self.put("GEO ")
                    .name(*field)
                    .put(format!(":{{{:.6},{:.6}", circle.longitude, circle.latitude));
                self.put(format!(
                    " --> {:.6} {}}}",
                    circle.radius,
                    circle.unit.name()
                ))
            }
            Op::Missing(field) => self.put("ISMISSING{").name(*field).put("}"),
            // Redis lists the numbers of documents here, which belong to shards.
            Op::Keys(_) => self.put("IDS {}"),
            Op::Vector(_) => self.put("VECTOR {"),
        };
    }

    fn vector(&mut self, clause: &VectorClause) {
        self.put(match clause.reach {
            Reach::Nearest(k) => format!("K={k} nearest vectors to `$"),
            Reach::Within(radius) => format!(
                "Vectors that are within {} distance radius from `$",
                general(radius)
            ),
        });
        self.put(&clause.param)
            .put("` in vector index associated with field @")
            .name(clause.field);
        for (name, value) in &clause.arguments {
            self.put(", ").put(name).put(" = ").put(value);
        }
        if let Some(distance) = &clause.distance {
            self.put(", yields distance as `").put(distance).put("`");
        }
        self.put("}");
    }

    fn attributes(&mut self, expr: &Expr) {
        let weight = expr
            .weight
            .filter(|weight| *weight != 1.0)
            .map(|weight| format!("$weight: {};", general(weight)));
        if let Op::Term(..) = expr.op {
            self.put(weight.map_or(String::new(), |weight| format!(" => {{{weight}}}")));
            return;
        }
        let in_order = expr.in_order == Some(true);
        let slop = expr.slop.map(|slop| format!("$slop: {slop};"));
        let order = (in_order || slop.is_some()).then(|| format!("$inorder: {in_order};"));
        let all: Vec<_> = [weight, slop, order].into_iter().flatten().collect();
        if !all.is_empty() {
            self.put(format!(" => {{ {} }}", all.join(" ")));
        }
    }
}
