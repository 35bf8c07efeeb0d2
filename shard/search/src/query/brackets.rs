//! Numbers, places and vectors: what a query has in square brackets, and comparisons.

use super::lexer::{Class, Token};
use super::parser::Parser;
use super::syntax::{Expr, Op, VectorClause};
use super::{End, NumericRange, Reach};
use crate::text::{Circle, Unit};
use crate::words::{Code, parse_decimal, unsupported};
use crate::{Error, Result};

#[derive(Clone, Copy)]
struct Number<'a> {
    token: Token<'a>,
    sign: f64,
    inclusive: bool,
}

fn not_a_number(token: Token, value: &[u8]) -> Error {
    Code::NumericValueInvalid.error(
        [
            b"Invalid numeric value (",
            value,
            b") for parameter `",
            token.text,
            b"`",
        ]
        .concat(),
    )
}

impl<'a> Parser<'a> {
    /// What follows `@field:[`.
    pub(super) fn bracketed(&mut self, name: Token) -> Result<Option<Expr>> {
        if self.modern && matches!(self.peek().class, Class::Word | Class::Quoted) {
            return self.vector_range(name);
        }
        let min = self.number(true)?;
        let range = if self.modern && min.inclusive && self.take_sign(b']') {
            let end = End {
                value: self.evaluate(min),
                inclusive: true,
            };
            NumericRange { min: end, max: end }
        } else {
            let max = self.number(true)?;
            if !self.take_sign(b']') {
                if self.modern && !(min.inclusive && max.inclusive) {
                    return Err(self.unexpected());
                }
                return self.circle(name, min, max);
            }
            NumericRange {
                min: self.end(min, true),
                max: self.end(max, false),
            }
        };
        Ok(self
            .typed(name, "NUMERIC")?
            .map(|field| Expr::leaf(Op::Numeric(field, range))))
    }

    pub(super) fn comparison(&mut self, name: Token, operator: &[u8]) -> Result<Expr> {
        let number = self.number(false)?;
        let end = End {
            value: self.evaluate(number),
            inclusive: operator.len() == 2,
        };
        let open = |value| End {
            value,
            inclusive: true,
        };
        let range = match operator[0] {
            b'>' => NumericRange {
                min: end,
                max: open(f64::INFINITY),
            },
            b'<' => NumericRange {
                min: open(f64::NEG_INFINITY),
                max: end,
            },
            _ => NumericRange { min: end, max: end },
        };
        let expr = Expr::leaf(
            self.typed(name, "NUMERIC")?
                .map_or(Op::Nothing, |field| Op::Numeric(field, range)),
        );
        Ok(if operator == b"!=" {
            expr.negated()
        } else {
            expr
        })
    }

    fn circle(
        &mut self,
        name: Token,
        longitude: Number<'a>,
        latitude: Number<'a>,
    ) -> Result<Option<Expr>> {
        let radius = self.number(!self.modern)?;
        if !self.modern && self.peek().class == Class::Number {
            return Err(self.unexpected());
        }
        let unit = self.value()?;
        self.expect_sign(b']')?;
        let field = self.typed(name, "GEO")?;
        let [longitude, latitude, radius] =
            [longitude, latitude, radius].map(|number| self.evaluate(number));
        let unit = Unit::named(self.text_of(unit))
            .ok_or_else(|| Code::Syntax.error("Invalid GeoFilter unit"));
        let circle = self.later(unit).map(|unit| Circle {
            longitude,
            latitude,
            radius,
            unit,
        });
        Ok(field
            .zip(circle)
            .map(|(field, circle)| Expr::leaf(Op::Geo(field, circle))))
    }

    /// Dialect 1 takes signs and parentheses in any order. The others take one parenthesis first, and
    /// one minus before a parameter.
    fn number(&mut self, may_exclude: bool) -> Result<Number<'a>> {
        let mut inclusive = !(may_exclude && self.take_sign(b'('));
        let mut minuses = 0;
        loop {
            if self.take_sign(b'-') {
                minuses += 1;
            } else if !self.modern && self.take_sign(b'(') {
                inclusive = false;
            } else {
                break;
            }
        }
        let param = if self.modern && minuses < 2 {
            self.take(Class::Param)
        } else {
            None
        };
        let token = param.map_or_else(|| self.expect(Class::Number), Ok)?;
        Ok(Number {
            token,
            inclusive,
            sign: if minuses % 2 == 0 { 1.0 } else { -1.0 },
        })
    }

    fn evaluate(&mut self, number: Number<'a>) -> f64 {
        let text = self.text_of(number.token);
        let value = parse_decimal(text).filter(|_| !text.is_empty());
        self.later(value.ok_or_else(|| not_a_number(number.token, text)))
            .unwrap_or(0.0)
            * number.sign
    }

    fn end(&mut self, number: Number<'a>, is_min: bool) -> End {
        if !number.token.is_param {
            return End {
                value: self.evaluate(number),
                inclusive: number.inclusive,
            };
        }
        let end = End::parse(self.text_of(number.token), is_min, number.sign);
        let end = self.later(end).unwrap_or(End {
            value: 0.0,
            inclusive: true,
        });
        End {
            inclusive: end.inclusive && number.inclusive,
            ..end
        }
    }

    fn vector_range(&mut self, name: Token) -> Result<Option<Expr>> {
        let command = self.advance();
        if self.peek().class == Class::Param && self.ahead(1).class == Class::Sign(b']') {
            if ["WITHIN", "CONTAINS", "DISJOINT", "INTERSECTS"]
                .iter()
                .any(|word| command.is_keyword(word))
            {
                return Err(unsupported("GEOSHAPE"));
            }
            let offset = self.peek().offset;
            return Err(Code::Syntax.error(format!(
                "Syntax error: Expecting a geoshape predicate at offset {offset}"
            )));
        }
        let radius = self.number(false)?;
        let vector = self.expect(Class::Param)?;
        if !command.is_keyword("VECTOR_RANGE") {
            return Err(command.error("Syntax error: expecting vector similarity range command"));
        }
        self.expect_sign(b']')?;
        self.text_of(vector);
        let reach = Reach::Within(self.evaluate(radius));
        let clause = self.clause(name, reach, vector)?;
        Ok(Some(Expr::leaf(Op::Vector(Box::new(clause)))))
    }

    /// What follows the arrow of `filter=>[KNN k @field $vector …]`.
    pub(super) fn knn(&mut self, filter: Option<Expr>) -> Result<Expr> {
        self.expect_sign(b'[')?;
        let command = self
            .take(Class::Quoted)
            .map_or_else(|| self.expect(Class::Word), Ok)?;
        let count = self.peek();
        if count.class != Class::Param
            && !(count.class == Class::Number && count.text.iter().all(u8::is_ascii_digit))
        {
            return Err(self.unexpected());
        }
        self.advance();
        let name = self.expect(Class::Field)?;
        self.field(name)?;
        let vector = self.expect(Class::Param)?;
        self.text_of(vector);
        let text = self.text_of(count);
        let k = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
        let k = k
            .or((!count.is_param).then_some(usize::MAX))
            .ok_or_else(|| not_a_number(count, text));
        let reach = Reach::Nearest(self.later(k).unwrap_or(0));
        let mut clause = self.clause(name, reach, vector)?;
        if !command.is_keyword("KNN") {
            return Err(command.error("Syntax error: Expecting Vector Similarity command"));
        }
        clause.distance = Some(self.default_distance(clause.field));
        while let Some(argument) = self.take(Class::Word).or_else(|| self.take(Class::Quoted)) {
            let value = self.value()?;
            let value = self.text_of(value).to_vec();
            if argument.is_keyword("AS") {
                clause.distance = Some(value);
                break;
            }
            clause.arguments.push((argument.text.to_vec(), value));
        }
        self.expect_sign(b']')?;
        let mut knn = Expr::new(Op::Vector(Box::new(clause)), filter);
        if self.peek().class == Class::Arrow {
            self.attributes(Some(&mut knn))?;
        }
        Ok(knn)
    }

    pub(super) fn default_distance(&self, field: usize) -> Vec<u8> {
        [b"__", &self.definition.fields[field].name[..], b"_score"].concat()
    }

    fn clause(&mut self, name: Token, reach: Reach, vector: Token) -> Result<VectorClause> {
        Ok(VectorClause {
            field: self
                .typed(name, "VECTOR")?
                .ok_or_else(|| name.error("Unknown field"))?,
            reach,
            param: vector.text.to_vec(),
            arguments: Vec::new(),
            distance: None,
        })
    }
}
