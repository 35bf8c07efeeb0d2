//! The expressions of VSIM's FILTER.
//!
//! An expression becomes steps in postfix order, so neither reading nor running it recurses. As in
//! Redis, it is valid if every operator finds enough operands, wherever they stand.

use std::borrow::Cow;
use std::rc::Rc;

use tessera_protocol::parse_double_leniently;

use super::attributes::{field, split_at_quote, visit_items};
use crate::{CommandError, CommandResult};

/// Operands, operators and parentheses. A list is one.
const MAX_TOKENS: usize = 10_000;
const MAX_LEN: usize = 1 << 20;
/// Longer text is no number.
const MAX_NUMBER_LEN: usize = 255;
/// A search may do so much work, counted in bytes read, and so much more for each element and each
/// byte of attributes that it tests.
const WORK: usize = 1 << 28;
const WORK_PER_ELEMENT: usize = 1024;
const WORK_PER_BYTE: usize = 32;
/// What a step or an item of a list counts as.
const STEP_WORK: usize = 4;

const TOO_LONG: CommandError = CommandError::Message("ERR the FILTER expression is too long");
const TOO_MUCH_WORK: CommandError =
    CommandError::Message("ERR the FILTER expression takes too much work");

/// As C's `isspace`.
pub(super) fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

#[derive(Clone)]
pub(super) enum Scalar<'a> {
    Number(f64),
    Text(Cow<'a, [u8]>),
    Null,
}

#[derive(Clone)]
pub(super) enum Value<'a> {
    Scalar(Scalar<'a>),
    List(Rc<[Scalar<'a>]>),
    /// Attributes from the start of an array, whose items would take many times their room.
    Array(&'a [u8]),
}

impl Scalar<'_> {
    fn number(&self) -> f64 {
        match self {
            Self::Number(number) => *number,
            Self::Text(text) if text.len() <= MAX_NUMBER_LEN => {
                let nan = || str::from_utf8(text).ok()?.parse().ok();
                parse_double_leniently(text).or_else(nan).unwrap_or(0.0)
            }
            _ => 0.0,
        }
    }

    fn equals(&self, other: &Scalar) -> bool {
        match (self, other) {
            (Self::Text(one), Scalar::Text(other)) => one == other,
            (Self::Null, Scalar::Null) => true,
            (Self::Null, _) | (_, Scalar::Null) => false,
            _ => self.number() == other.number(),
        }
    }

    fn work(&self) -> usize {
        match self {
            Self::Text(text) => STEP_WORK + text.len(),
            _ => STEP_WORK,
        }
    }
}

impl<'a> Value<'a> {
    fn scalar(&self) -> &Scalar<'a> {
        match self {
            Self::Scalar(scalar) => scalar,
            Self::List(_) | Self::Array(_) => &Scalar::Number(0.0),
        }
    }

    fn is_true(&self) -> bool {
        match self {
            Self::Scalar(Scalar::Number(number)) => *number != 0.0,
            Self::Scalar(Scalar::Text(text)) => !text.is_empty(),
            Self::Scalar(Scalar::Null) => false,
            Self::List(_) | Self::Array(_) => true,
        }
    }

    /// Takes the work that it does from `work`, and gives nothing if that runs out.
    fn contains(&self, wanted: &Scalar, work: &mut usize) -> Option<bool> {
        let mut outcome = Some(false);
        let mut compare = |item: &Scalar| {
            if outcome == Some(false) {
                let left = work.checked_sub(item.work() + wanted.work().min(MAX_NUMBER_LEN));
                *work = left.unwrap_or(0);
                outcome = left.map(|_| item.equals(wanted));
            }
            outcome == Some(false)
        };
        match (self, wanted) {
            (Self::List(items), _) => _ = items.iter().all(compare),
            (Self::Array(text), _) => _ = visit_items(text, |item| _ = compare(&item)),
            (Self::Scalar(Scalar::Text(text)), Scalar::Text(part)) => {
                return Some(memchr::memmem::find(text, part).is_some());
            }
            _ => {}
        }
        outcome
    }
}

#[derive(Clone, Copy)]
enum Operator {
    Not,
    Power,
    Arithmetic(fn(f64, f64) -> f64),
    Order(fn(&f64, &f64) -> bool),
    Equal(bool),
    In,
    And,
    Or,
}

#[derive(Clone, Copy)]
enum Symbol {
    Open,
    Close,
    /// With its precedence.
    Operator(Operator, u8),
}

/// A spelling comes before those that it starts with.
const SYMBOLS: &[(&str, Symbol)] = {
    use Operator::{And, Arithmetic, Equal, In, Not, Or, Order, Power};
    &[
        ("(", Symbol::Open),
        (")", Symbol::Close),
        ("or", Symbol::Operator(Or, 0)),
        ("||", Symbol::Operator(Or, 0)),
        ("and", Symbol::Operator(And, 1)),
        ("&&", Symbol::Operator(And, 1)),
        ("==", Symbol::Operator(Equal(true), 2)),
        ("!=", Symbol::Operator(Equal(false), 2)),
        (">=", Symbol::Operator(Order(f64::ge), 2)),
        (">", Symbol::Operator(Order(f64::gt), 2)),
        ("<=", Symbol::Operator(Order(f64::le), 2)),
        ("<", Symbol::Operator(Order(f64::lt), 2)),
        ("in", Symbol::Operator(In, 2)),
        ("+", Symbol::Operator(Arithmetic(|a, b| a + b), 3)),
        ("-", Symbol::Operator(Arithmetic(|a, b| a - b), 3)),
        ("**", Symbol::Operator(Power, 5)),
        ("*", Symbol::Operator(Arithmetic(|a, b| a * b), 4)),
        ("/", Symbol::Operator(Arithmetic(|a, b| a / b), 4)),
        ("%", Symbol::Operator(Arithmetic(|a, b| a % b), 4)),
        ("not", Symbol::Operator(Not, 6)),
        ("!", Symbol::Operator(Not, 6)),
    ]
};

enum Step<'a> {
    Constant(Value<'a>),
    Field(&'a [u8]),
    Apply(Operator),
}

enum Token<'a> {
    Operand(Step<'a>),
    Symbol(Symbol),
}

/// The text that has yet to be read. After a failure, it starts where Redis reports the error.
struct Lexer<'a>(&'a [u8]);

impl<'a> Lexer<'a> {
    fn run(&mut self, start: usize, test: impl Fn(u8) -> bool) -> &'a [u8] {
        let len = start
            + self.0[start..]
                .iter()
                .take_while(|byte| test(**byte))
                .count();
        self.0.split_off(..len).unwrap_or_default()
    }

    fn peek(&mut self) -> Option<u8> {
        self.run(0, is_space);
        self.0.first().copied()
    }

    fn accept(&mut self, byte: u8) -> bool {
        self.peek() == Some(byte) && self.0.split_off_first().is_some()
    }

    /// A string keeps its backslashes, and an exponent has no sign.
    fn scalar(&mut self) -> Option<Scalar<'a>> {
        match self.peek()? {
            quote @ (b'"' | b'\'') => {
                let (text, rest) = split_at_quote(&self.0[1..], quote).unzip();
                self.0 = rest.unwrap_or_default();
                Some(Scalar::Text(text?.into()))
            }
            b'-' | b'0'..=b'9' => {
                let start = self.0;
                let text = self.run(1, |byte| b"0123456789.eE".contains(&byte));
                if text.len() > MAX_NUMBER_LEN {
                    self.0 = &start[MAX_NUMBER_LEN..];
                    return None;
                }
                str::from_utf8(text).ok()?.parse().ok().map(Scalar::Number)
            }
            _ => None,
        }
    }

    /// What follows the opening bracket.
    fn list(&mut self) -> Option<Value<'a>> {
        let mut items = Vec::new();
        while !self.accept(b']') {
            items.push(self.scalar()?);
            if !self.accept(b',') && self.peek()? != b']' {
                return None;
            }
        }
        Some(Value::List(items.into()))
    }

    fn token(&mut self, follows_operand: bool) -> Option<Token<'a>> {
        let is_in_name = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        let is_in_word = |byte: u8| byte.is_ascii_alphabetic() || b"+-*%/!()<>=|&".contains(&byte);
        let constant = |value| Token::Operand(Step::Constant(value));
        match *self.0 {
            [b'"' | b'\'' | b'0'..=b'9', ..] => Some(constant(Value::Scalar(self.scalar()?))),
            [b'-', b'0'..=b'9', ..] if !follows_operand => {
                Some(constant(Value::Scalar(self.scalar()?)))
            }
            [b'.', ref rest @ ..] if rest.first().is_none_or(|next| is_in_name(*next)) => {
                Some(Token::Operand(Step::Field(&self.run(1, is_in_name)[1..])))
            }
            [b'[', ref rest @ ..] => {
                self.0 = rest;
                self.list().map(constant)
            }
            [b'n', b'u', b'l', b'l', ref rest @ ..]
                if !rest.first().is_some_and(|next| is_in_word(*next)) =>
            {
                self.0 = rest;
                Some(constant(Value::Scalar(Scalar::Null)))
            }
            _ => {
                let mut symbols = SYMBOLS.iter();
                let found = symbols.find(|(text, _)| self.0.starts_with(text.as_bytes()));
                match found {
                    Some((text, _)) => self.0 = &self.0[text.len()..],
                    None => _ = self.run(0, is_in_word),
                }
                found.map(|(_, symbol)| Token::Symbol(*symbol))
            }
        }
    }
}

pub(crate) struct Filter<'a>(Vec<Step<'a>>);

impl<'a> Filter<'a> {
    /// The text ends at a zero byte.
    pub(crate) fn parse(text: &'a [u8]) -> CommandResult<Self> {
        if text.len() > MAX_LEN {
            return Err(TOO_LONG);
        }
        let error_at = |at: usize| {
            let near = &text[if at < text.len() { at } else { 0 }..];
            CommandError::echoing("ERR syntax error in FILTER expression near: ", near, "")
        };
        let len = memchr::memchr(0, text).unwrap_or(text.len());
        let (mut lexer, mut tokens) = (Lexer(&text[..len]), Vec::new());
        while lexer.peek().is_some() {
            if tokens.len() == MAX_TOKENS {
                return Err(TOO_LONG);
            }
            let follows_operand = matches!(
                tokens.last(),
                Some(Token::Operand(_) | Token::Symbol(Symbol::Close))
            );
            let token = lexer.token(follows_operand);
            tokens.push(token.ok_or_else(|| error_at(len - lexer.0.len()))?);
        }
        let steps = in_postfix_order(tokens).filter(|steps| gives_one_value(steps));
        steps.map(Self).ok_or_else(|| error_at(0))
    }

    /// Starts the tests of one search.
    pub(crate) fn tester(&self) -> Tester<'_> {
        Tester {
            steps: &self.0,
            stack: Vec::new(),
            work: WORK,
        }
    }
}

fn in_postfix_order(tokens: Vec<Token>) -> Option<Vec<Step>> {
    let (mut steps, mut waiting) = (Vec::new(), vec![Symbol::Open]);
    for token in tokens.into_iter().chain([Token::Symbol(Symbol::Close)]) {
        let symbol = match token {
            Token::Operand(step) => {
                steps.push(step);
                continue;
            }
            Token::Symbol(symbol) => symbol,
        };
        let least_precedence = match symbol {
            Symbol::Open => u8::MAX,
            Symbol::Close => 0,
            Symbol::Operator(Operator::Power, precedence) => precedence + 1,
            Symbol::Operator(_, precedence) => precedence,
        };
        // The first parenthesis encloses all, so nothing may follow its end.
        while let Symbol::Operator(operator, precedence) = *waiting.last()?
            && precedence >= least_precedence
        {
            waiting.pop();
            steps.push(Step::Apply(operator));
        }
        match symbol {
            Symbol::Close => _ = waiting.pop(),
            _ => waiting.push(symbol),
        }
    }
    waiting.is_empty().then_some(steps)
}

fn gives_one_value(steps: &[Step]) -> bool {
    let after = |values: usize, step: &Step| match step {
        Step::Apply(Operator::Not) => (values >= 1).then_some(values),
        Step::Apply(_) => (values >= 2).then(|| values - 1),
        _ => Some(values + 1),
    };
    steps.iter().try_fold(0, after) == Some(1)
}

pub(crate) struct Tester<'a> {
    steps: &'a [Step<'a>],
    stack: Vec<Value<'a>>,
    work: usize,
}

impl<'a> Tester<'a> {
    /// Attributes that lack a field which the expression names never pass.
    pub(crate) fn passes(&mut self, attributes: &'a [u8]) -> CommandResult<bool> {
        self.work += WORK_PER_ELEMENT + WORK_PER_BYTE * attributes.len();
        self.stack.clear();
        for step in self.steps {
            let (value, work) = match step {
                Step::Constant(value) => (Some(value.clone()), value.scalar().work()),
                Step::Field(name) => (field(attributes, name), attributes.len()),
                Step::Apply(operator) => {
                    let number = self.apply(*operator).ok_or(TOO_MUCH_WORK)?;
                    (Some(Value::Scalar(Scalar::Number(number))), STEP_WORK)
                }
            };
            self.work = self.work.checked_sub(work).ok_or(TOO_MUCH_WORK)?;
            match value {
                Some(value) => self.stack.push(value),
                None => return Ok(false),
            }
        }
        Ok(self.pop().is_true())
    }

    fn pop(&mut self) -> Value<'a> {
        self.stack.pop().expect("every step has its operands")
    }

    /// Gives nothing if the work runs out.
    fn apply(&mut self, operator: Operator) -> Option<f64> {
        let right = self.pop();
        let number = |value: &Value| value.scalar().number();
        let truth = match operator {
            Operator::Power => return Some(number(&self.pop()).powf(number(&right))),
            Operator::Arithmetic(apply) => return Some(apply(number(&self.pop()), number(&right))),
            Operator::Order(holds) => holds(&number(&self.pop()), &number(&right)),
            Operator::Equal(wanted) => self.pop().scalar().equals(right.scalar()) == wanted,
            Operator::In => right.contains(self.pop().scalar(), &mut self.work)?,
            Operator::And => self.pop().is_true() && right.is_true(),
            Operator::Or => self.pop().is_true() || right.is_true(),
            Operator::Not => !right.is_true(),
        };
        Some(truth.into())
    }
}
