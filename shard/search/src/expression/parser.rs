//! Reads an expression by precedence climbing.

use std::cmp::Ordering;

use indexmap::IndexSet;

use super::functions::{Body, Function};
use super::lexer::{Lexer, Token, starts_with_escape};
use super::{Expression, MAX_NESTING, MAX_TOKENS, Node, Operator};
use crate::value::Value;
use crate::{Error, Result};

/// The precedence of comparisons. They do not chain, and `!` reaches over them.
const COMPARISON: u8 = 3;
/// The precedence of `^`, which groups from the right.
const POWER: u8 = 6;

fn operator(sign: &str) -> Option<(u8, Operator)> {
    Some(match sign {
        "||" => (1, Operator::Or),
        "&&" => (2, Operator::And),
        "==" => (COMPARISON, Operator::Equal(true)),
        "!=" => (COMPARISON, Operator::Equal(false)),
        "<" => (COMPARISON, Operator::Compare(Ordering::is_lt)),
        "<=" => (COMPARISON, Operator::Compare(Ordering::is_le)),
        ">" => (COMPARISON, Operator::Compare(Ordering::is_gt)),
        ">=" => (COMPARISON, Operator::Compare(Ordering::is_ge)),
        "+" => (4, Operator::Arithmetic(|a, b| a + b)),
        "-" => (4, Operator::Arithmetic(|a, b| a - b)),
        "*" => (5, Operator::Arithmetic(|a, b| a * b)),
        "/" => (5, Operator::Arithmetic(|a, b| a / b)),
        "%" => (5, Operator::Arithmetic(|a, b| a % b)),
        "^" => (POWER, Operator::Arithmetic(f64::powf)),
        _ => return None,
    })
}

pub(super) fn parse(text: &[u8]) -> Result<Expression> {
    let mut lexer = Lexer::new(text);
    let mut parser = Parser {
        token: lexer.token(true),
        lexer,
        tokens: 0,
        depth: 0,
        properties: IndexSet::new(),
        reads_terms: false,
    };
    let root = parser.run(0)?;
    if parser.token != Token::End {
        return Err(parser.syntax_error());
    }
    Ok(Expression {
        root,
        slots: (0..parser.properties.len()).collect(),
        properties: parser.properties.into_iter().map(Box::from).collect(),
        reads_terms: parser.reads_terms,
        terms_slot: None,
    })
}

struct Parser<'a> {
    lexer: Lexer<'a>,
    token: Token<'a>,
    tokens: usize,
    depth: usize,
    properties: IndexSet<&'a [u8]>,
    reads_terms: bool,
}

impl Parser<'_> {
    fn advance(&mut self) -> Result {
        self.tokens += 1;
        if self.tokens > MAX_TOKENS {
            let text = format!("SEARCH_LIMIT_OVER Expression has more than {MAX_TOKENS} tokens");
            return Err(text.into());
        }
        let operand_is_due = matches!(self.token, Token::Sign(sign) if sign != ")");
        self.token = self.lexer.token(operand_is_due);
        Ok(())
    }

    fn expect(&mut self, sign: &'static str) -> Result {
        if self.token != Token::Sign(sign) {
            return Err(self.syntax_error());
        }
        self.advance()
    }

    fn syntax_error(&self) -> Error {
        let start = format!(
            "SEARCH_EXPR Syntax error at offset {} near '",
            self.lexer.offset
        );
        Error::of(&[start.as_bytes(), self.lexer.near, b"'"])
    }

    /// Operands joined by operators of at least this precedence.
    fn run(&mut self, least: u8) -> Result<Node> {
        if self.depth == MAX_NESTING {
            let text = format!("SEARCH_LIMIT_OVER Expression nests deeper than {MAX_NESTING}");
            return Err(text.into());
        }
        self.depth += 1;
        let first = self.operand()?;
        let (mut rest, mut previous) = (Vec::new(), 0);
        while let Token::Sign(sign) = self.token
            && let Some((precedence, operator)) = operator(sign)
            && precedence >= least
        {
            if precedence == COMPARISON && previous == COMPARISON {
                return Err(self.syntax_error());
            }
            self.advance()?;
            rest.push((operator, self.run(POWER.min(precedence + 1))?));
            previous = precedence;
        }
        self.depth -= 1;
        if rest.is_empty() {
            return Ok(first);
        }
        Ok(Node::Run(Box::new(first), rest))
    }

    fn operand(&mut self) -> Result<Node> {
        let token = self.token;
        let node = match token {
            Token::Number(number) => Node::Literal(number.into()),
            Token::String(escaped) => Node::Literal(unescape(escaped)),
            Token::Property(name) => Node::Property(self.properties.insert_full(name).0),
            Token::Symbol(name) => return self.symbol(name),
            Token::Sign(sign @ ("(" | "!" | "-")) => return self.prefixed(sign),
            _ => return Err(self.syntax_error()),
        };
        self.advance()?;
        Ok(node)
    }

    fn prefixed(&mut self, sign: &str) -> Result<Node> {
        self.advance()?;
        Ok(match sign {
            "!" => match self.run(COMPARISON)? {
                Node::Not(operand) => *operand,
                operand => Node::Not(Box::new(operand)),
            },
            "-" => {
                let product = (Operator::Arithmetic(|a, b| a * b), self.run(POWER)?);
                Node::Run(Box::new(Node::Literal((-1.0).into())), vec![product])
            }
            _ => {
                let inner = self.run(0)?;
                self.expect(")")?;
                inner
            }
        })
    }

    fn symbol(&mut self, name: &[u8]) -> Result<Node> {
        self.advance()?;
        if self.token != Token::Sign("(") {
            return match name {
                b"NULL" => Ok(Node::Literal(Value::Null)),
                _ => Err(Error::of(&[b"SEARCH_EXPR Unknown symbol '", name, b"'"])),
            };
        }
        self.advance()?;
        let mut arguments = Vec::new();
        while self.token != Token::Sign(")") {
            if !arguments.is_empty() {
                self.expect(",")?;
            }
            arguments.push(self.run(0)?);
        }
        self.advance()?;
        let function = Function::find(name, arguments.len())?;
        self.reads_terms |= matches!(function.body, Body::MatchedTerms);
        Ok(Node::Call(function, arguments))
    }
}

fn unescape(text: &[u8]) -> Value {
    let kept = (0..text.len()).filter(|at| !starts_with_escape(&text[*at..]));
    Value::text(kept.map(|at| text[at]).collect::<Vec<_>>())
}
