//! The operators of a query, by precedence climbing.
//!
//! Two operands side by side are an intersection, and how tightly they bind depends on the token that the
//! second begins with. So in dialect 2, `-a b` negates only `a`, while `-a b*` negates both.

use super::lexer::{Class, Token, tokens};
use super::syntax::{Expr, Op};
use super::{MAX_DEPTH, check_added};
use crate::definition::{Definition, FieldKind};
use crate::request::Options;
use crate::text::{fold, unescape};
use crate::words::{Code, unsupported};
use crate::{Error, Result};

/// An operator takes the tokens that bind more tightly than its own level.
struct Levels {
    optional: u8,
    not: u8,
    field: u8,
    and: u8,
    or: u8,
    arrow: u8,
}

const FIRST_DIALECT: Levels = Levels {
    optional: 1,
    not: 3,
    field: 4,
    and: 5,
    or: 6,
    arrow: 7,
};
const LATER_DIALECTS: Levels = Levels {
    or: 1,
    optional: 2,
    not: 2,
    and: 2,
    field: 3,
    arrow: 3,
};

pub(super) struct Parser<'a> {
    pub(super) definition: &'a Definition,
    pub(super) options: &'a Options,
    /// Dialect 2 or later.
    pub(super) modern: bool,
    /// Only words may come here, and no fields.
    pub(super) text_only: bool,
    tokens: Vec<Token<'a>>,
    at: usize,
    depth: usize,
    /// How many fields have been named.
    fields_named: usize,
    param_bytes: usize,
    /// The first error in a value. It is reported only if the syntax is right.
    bad_value: Option<Error>,
}

pub(super) fn parse(text: &[u8], definition: &Definition, options: &Options) -> Result<Expr> {
    let mut parser = Parser {
        definition,
        options,
        modern: options.dialect > 1,
        text_only: false,
        tokens: tokens(text, options.dialect)?,
        at: 0,
        depth: 0,
        fields_named: 0,
        param_bytes: 0,
        bad_value: None,
    };
    let root = parser.query()?;
    parser.expect(Class::End)?;
    parser
        .bad_value
        .map_or(Ok(root.unwrap_or(Expr::leaf(Op::Nothing))), Err)
}

impl Token<'_> {
    pub(super) fn error(&self, message: &str) -> Error {
        Code::Syntax.around(
            &format!("{message} at offset {} near ", self.offset),
            self.near,
            "",
        )
    }

    pub(super) fn is_keyword(&self, keyword: &str) -> bool {
        self.class == Class::Word && self.text.eq_ignore_ascii_case(keyword.as_bytes())
    }
}

impl<'a> Parser<'a> {
    fn query(&mut self) -> Result<Option<Expr>> {
        let opened = self
            .tokens
            .iter()
            .take_while(|token| self.modern && token.class == Class::Sign(b'('))
            .count();
        let everything = self.tokens[opened].class == Class::Sign(b'*');
        let filter = if everything {
            self.at = opened + 1;
            (0..opened).try_for_each(|_| self.expect_sign(b')'))?;
            None
        } else if self.peek().class == Class::End {
            None
        } else {
            self.expression(0)?
        };
        if self.modern && self.take(Class::Arrow).is_some() {
            return self.knn(filter).map(Some);
        }
        Ok(if everything {
            Some(Expr::leaf(Op::Everything))
        } else {
            filter
        })
    }

    /// `None` if there are only stop words.
    fn expression(&mut self, level: u8) -> Result<Option<Expr>> {
        let fields_before = self.fields_named;
        self.nested(|parser| {
            let first = parser.operand()?;
            parser.operators(first, level, fields_before)
        })
    }

    fn nested(
        &mut self,
        parse: impl FnOnce(&mut Self) -> Result<Option<Expr>>,
    ) -> Result<Option<Expr>> {
        self.depth += 1;
        self.check_depth(self.depth)?;
        let expression = parse(self);
        self.depth -= 1;
        expression
    }

    /// What follows a first operand. `fields_before` is how many fields were named before that.
    fn operators(
        &mut self,
        mut left: Option<Expr>,
        level: u8,
        fields_before: usize,
    ) -> Result<Option<Expr>> {
        let mut in_union = false;
        while self.binding() > level {
            if self.peek().class == Class::Arrow {
                if self.modern && self.depth == 1 && self.ahead(1).class == Class::Sign(b'[') {
                    break;
                }
                self.attributes(left.as_mut())?;
                continue;
            }
            let (op, right) = match self.take_sign(b'|') {
                true if self.modern && in_union => {
                    (Op::Union, self.later_alternative(fields_before)?)
                }
                true => (Op::Union, self.expression(self.levels().or)?),
                false => (Op::Intersection, self.expression(self.levels().and)?),
            };
            in_union = op == Op::Union;
            left = Expr::join(op, left, right, self.modern);
            self.check_depth(left.as_ref().map_or(0, |left| left.depth))?;
        }
        Ok(left)
    }

    /// The third alternative of a union, or a later one. A union of words alone goes on with words alone. In
    /// any other, an alternative of words alone begins a union of its own with those that follow.
    fn later_alternative(&mut self, fields_before_union: usize) -> Result<Option<Expr>> {
        let fields_before = self.fields_named;
        let words_alone = fields_before == fields_before_union;
        let alternative = self.narrowed(words_alone, self.levels().or)?;
        if words_alone || self.fields_named > fields_before {
            return Ok(alternative);
        }
        self.nested(|parser| parser.operators(alternative, 0, fields_before))
    }

    fn narrowed(&mut self, text_only: bool, level: u8) -> Result<Option<Expr>> {
        let outer = self.text_only;
        self.text_only |= text_only;
        let expression = self.expression(level);
        self.text_only = outer;
        expression
    }

    fn operand(&mut self) -> Result<Option<Expr>> {
        if self.take_sign(b'(') {
            let inner = self.expression(0)?;
            self.expect_sign(b')').map(|()| inner)
        } else if self.take_sign(b'-') {
            Ok(self.expression(self.levels().not)?.map(Expr::negated))
        } else if self.take_sign(b'~') {
            Ok(self
                .expression(self.levels().optional)?
                .map(|child| Expr::new(Op::Optional, [child])))
        } else if self.peek().class == Class::Field && !self.text_only {
            self.scoped()
        } else {
            self.leaf()
        }
    }

    /// What begins with `@field`.
    fn scoped(&mut self) -> Result<Option<Expr>> {
        let name = self.advance();
        let field = self.field(name)?;
        if let Some(operator) = self.take(Class::Comparison) {
            return self.comparison(name, operator.text).map(Some);
        }
        let mask =
            |field: Option<usize>| field.map_or(0, |field| self.definition.fields[field].mask());
        let mut fields = mask(field);
        let listed = self.peek().class == Class::Sign(b'|');
        while self.take_sign(b'|') {
            let other = self.word()?;
            self.typed(name, "TEXT")?;
            fields |= self
                .typed(other, "TEXT")?
                .map_or(0, |field| self.definition.fields[field].mask());
        }
        self.expect_sign(b':')?;
        if !listed && self.take_sign(b'{') {
            return self.tags(name);
        }
        if !listed && self.take_sign(b'[') {
            return self.bracketed(name);
        }
        let mut operand = self.narrowed(self.modern, self.levels().field)?;
        self.typed(name, "TEXT")?;
        operand
            .iter_mut()
            .for_each(|operand| operand.restrict(fields));
        Ok(operand)
    }

    fn levels(&self) -> &'static Levels {
        if self.modern {
            &LATER_DIALECTS
        } else {
            &FIRST_DIALECT
        }
    }

    /// How tightly the next token binds to what precedes it, or 0 if it ends the expression.
    fn binding(&self) -> u8 {
        use Class::*;
        match (self.peek().class, self.modern) {
            (Arrow, _) => self.levels().arrow,
            (Sign(b'|'), _) => self.levels().or,
            (Sign(b'~'), _) => self.levels().optional,
            (Sign(b'-'), _) => self.levels().not,
            (Sign(b'"'), _) => 2,
            (Field, _) if self.text_only => 0,
            (Number | Prefix | Suffix | Infix | Sign(b'%'), _) | (Param | Wildcard, true) => 4,
            (Word | Quoted | Field | Sign(b'('), true) => 2,
            (Word | Field | Sign(b'('), false) => 4,
            _ => 0,
        }
    }

    fn check_depth(&self, depth: usize) -> Result {
        if depth > MAX_DEPTH {
            return Err(Code::Syntax
                .error("Parser stack overflow. Try moving nested parentheses more to the left"));
        }
        Ok(())
    }

    /// The number of the field that a token names. Only dialect 1 lets there be none.
    pub(super) fn field(&mut self, name: Token) -> Result<Option<usize>> {
        self.fields_named += 1;
        match self.definition.field(&unescape(name.text)) {
            None if self.modern => Err(name.error("Unknown field")),
            Some((_, field)) if field.is_shape() => Err(unsupported("GEOSHAPE")),
            found => Ok(found.map(|(number, _)| number)),
        }
    }

    /// As `field`. Only dialect 1 lets its type be wrong.
    pub(super) fn typed(&mut self, name: Token, kind: &str) -> Result<Option<usize>> {
        let field = self.field(name)?;
        let actual = field.map(|field| FieldKind::name(&self.definition.fields[field].kind));
        if self.modern && actual != Some(kind) {
            return Err(name.error(&format!("Expected a {kind} field")));
        }
        Ok(field)
    }

    pub(super) fn is_stop_word(&self, text: &[u8]) -> bool {
        !self.options.no_stop_words && self.definition.stop_words.contains(&fold(text))
    }

    /// Whether the next token is a word or a number. In dialect 1 a stop word is neither.
    pub(super) fn at_word(&self) -> bool {
        let token = self.peek();
        match token.class {
            Class::Word => self.modern || !self.is_stop_word(token.text),
            class => matches!(class, Class::Quoted | Class::Number),
        }
    }

    pub(super) fn at_value(&self) -> bool {
        self.at_word() || self.modern && self.peek().class == Class::Param
    }

    pub(super) fn word(&mut self) -> Result<Token<'a>> {
        if self.at_word() {
            Ok(self.advance())
        } else {
            Err(self.unexpected())
        }
    }

    /// A word, a number or a parameter.
    pub(super) fn value(&mut self) -> Result<Token<'a>> {
        if self.at_value() {
            Ok(self.advance())
        } else {
            Err(self.unexpected())
        }
    }

    /// A token's text, or the value of the parameter that it names.
    pub(super) fn text_of(&mut self, token: Token<'a>) -> &'a [u8] {
        if !token.is_param {
            return token.text;
        }
        let value = self.param(token.text);
        self.later(value).unwrap_or_default()
    }

    pub(super) fn param(&mut self, name: &[u8]) -> Result<&'a [u8]> {
        let value = self.options.params.get(name)?;
        self.param_bytes += value.len();
        check_added(self.param_bytes, "parameters").map(|()| value)
    }

    /// Keeps an error in a value until the whole query is parsed.
    pub(super) fn later<T>(&mut self, value: Result<T>) -> Option<T> {
        value
            .map_err(|error| self.bad_value.get_or_insert(error))
            .ok()
    }

    pub(super) fn ahead(&self, by: usize) -> Token<'a> {
        self.tokens[(self.at + by).min(self.tokens.len() - 1)]
    }

    pub(super) fn peek(&self) -> Token<'a> {
        self.ahead(0)
    }

    pub(super) fn advance(&mut self) -> Token<'a> {
        let token = self.peek();
        self.at += 1;
        token
    }

    pub(super) fn take(&mut self, class: Class) -> Option<Token<'a>> {
        (self.peek().class == class).then(|| self.advance())
    }

    pub(super) fn take_sign(&mut self, sign: u8) -> bool {
        self.take(Class::Sign(sign)).is_some()
    }

    pub(super) fn expect(&mut self, class: Class) -> Result<Token<'a>> {
        self.take(class).ok_or_else(|| self.unexpected())
    }

    pub(super) fn expect_sign(&mut self, sign: u8) -> Result {
        self.expect(Class::Sign(sign)).map(drop)
    }

    pub(super) fn unexpected(&self) -> Error {
        self.peek().error("Syntax error")
    }
}
