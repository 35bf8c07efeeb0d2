//! The proof that a script touches only its declared keys.
//!
//! It parses the script and follows a few values. It holds if
//!
//! - `redis.call` and `redis.pcall` are only ever called on the spot, with a literal command name;
//! - each argument that the command takes as a key is an element of `KEYS`, or a local variable
//!   that starts as one and is never assigned to;
//! - `KEYS` is only indexed, measured, unpacked or iterated, so that nothing can change it;
//! - the script has no other way to those tables: it uses neither `_G` nor `load`.
//!
//! Whatever the parser does not recognise fails the proof, which costs only speed.

mod calls;
mod lexer;
#[cfg(test)]
mod tests;

use tessera_shard::{Begin, Find, Flags, Reach};

pub(super) use self::calls::calls_only_key_commands;
use self::lexer::{Lexer, Token};
use crate::command::names;

/// Looking up a variable takes time in proportion to the source, so longer ones are not tried.
const MAX_SOURCE: usize = 64 * 1024;

const BINARY: [&str; 15] = [
    "+", "-", "*", "/", "%", "^", "..", "==", "~=", "<", "<=", ">", ">=", "and", "or",
];

/// `code` must have compiled, which also bounds its nesting.
pub(super) fn is_confined(code: &[u8]) -> bool {
    let mut lexer = Lexer(code);
    let mut parser = Parser {
        token: lexer.next(),
        lexer,
        locals: Vec::new(),
    };
    code.len() <= MAX_SOURCE && parser.statements().is_some() && parser.token == Token::End
}

/// What is known of an expression.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Value<'a> {
    /// A declared key, or nil.
    Key,
    /// Any number of those.
    UnpackedKeys,
    Text(&'a [u8]),
    Unknown,
    /// Any number of unknown values.
    Several,
    Unpack,
    /// `ipairs` or `pairs`.
    Iterate,
    // Code that the parser does not follow must not get hold of these four.
    Keys,
    KeysIterator,
    Api,
    Call,
}

impl Value<'_> {
    /// The value, if it may go anywhere.
    fn released(self) -> Option<Self> {
        (!matches!(
            self,
            Self::Keys | Self::KeysIterator | Self::Api | Self::Call
        ))
        .then_some(self)
    }

    /// The first of its values.
    fn single(self) -> Self {
        match self {
            Self::UnpackedKeys => Self::Key,
            Self::Several => Self::Unknown,
            other => other,
        }
    }
}

fn release_all(values: &[Value]) -> Option<()> {
    values
        .iter()
        .try_for_each(|value| value.released().map(drop))
}

/// Whether a list of expressions yields a declared key or nothing at an index.
fn is_key_at(values: &[Value], index: usize) -> bool {
    match values.get(index) {
        Some(value) => value.single() == Value::Key,
        None => values.last() != Some(&Value::Several),
    }
}

/// Whether the arguments of a `redis.call` make a command that stays on declared keys.
fn is_confined_command(words: &[Value]) -> bool {
    let [Value::Text(name), ..] = words else {
        return false;
    };
    let Some(entry) = names::get(name) else {
        return false;
    };
    let command = &entry.command;
    let is_plain = entry.subcommands.is_empty()
        && !command.flags.contains(Flags::NOSCRIPT)
        && matches!(command.reach, Reach::Keys | Reach::EachKey(_))
        && (command.key_finder.is_none() || entry.key_run.is_some());
    is_plain
        && command
            .keys
            .iter()
            .all(|spec| match (spec.begin, spec.find) {
                (
                    Begin::Index(first),
                    Find::Range {
                        last,
                        step,
                        limit: 0,
                    },
                ) => {
                    // A run to the end covers one place more, which stands for any further values.
                    let last = usize::try_from(last)
                        .map_or(first + words.len() + step, |last| first + last);
                    (first..=last)
                        .step_by(step)
                        .all(|index| is_key_at(words, index))
                }
                _ => false,
            })
}

/// Each method reads one of Lua's productions, and returns `None` if the proof fails.
struct Parser<'a> {
    lexer: Lexer<'a>,
    token: Token<'a>,
    /// The variables in scope, innermost last, and whether each holds a declared key.
    locals: Vec<(&'a [u8], bool)>,
}

impl<'a> Parser<'a> {
    fn advance(&mut self) -> Token<'a> {
        std::mem::replace(&mut self.token, self.lexer.next())
    }

    fn is_at(&self, marks: &[&str]) -> bool {
        marks
            .iter()
            .any(|mark| self.token == Token::Mark(mark.as_bytes()))
    }

    fn accept(&mut self, mark: &str) -> bool {
        self.is_at(&[mark]).then(|| self.advance()).is_some()
    }

    fn expect(&mut self, mark: &str) -> Option<()> {
        self.accept(mark).then_some(())
    }

    fn name(&mut self) -> Option<&'a [u8]> {
        match self.advance() {
            Token::Name(name) => Some(name),
            _ => None,
        }
    }

    fn list<T>(&mut self, item: fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.accept(",") {
            items.push(item(self)?);
        }
        Some(items)
    }

    fn scoped(&mut self, inside: impl FnOnce(&mut Self) -> Option<()>) -> Option<()> {
        let outer = self.locals.len();
        inside(self)?;
        self.locals.truncate(outer);
        Some(())
    }

    fn is_at_end_of_block(&self) -> bool {
        self.token == Token::End || self.is_at(&["end", "else", "elseif", "until"])
    }

    fn statements(&mut self) -> Option<()> {
        while !self.is_at_end_of_block() {
            self.statement()?;
            self.accept(";");
        }
        Some(())
    }

    fn block_to_end(&mut self) -> Option<()> {
        self.scoped(Self::statements)?;
        self.expect("end")
    }

    fn statement(&mut self) -> Option<()> {
        if matches!(self.token, Token::Name(_) | Token::Mark(b"(")) {
            return self.call_or_assignment();
        }
        match self.advance() {
            Token::Mark(b"local") => self.local(),
            Token::Mark(b"if") => self.conditional(),
            Token::Mark(b"for") => self.scoped(Self::for_loop),
            Token::Mark(b"function") => self.function_statement(),
            Token::Mark(b"do") => self.block_to_end(),
            Token::Mark(b"while") => {
                self.plain_expression()?;
                self.expect("do")?;
                self.block_to_end()
            }
            Token::Mark(b"repeat") => self.scoped(|parser| {
                parser.statements()?;
                parser.expect("until")?;
                parser.plain_expression().map(drop)
            }),
            Token::Mark(b"return") if self.is_at_end_of_block() || self.is_at(&[";"]) => Some(()),
            Token::Mark(b"return") => self.list(Self::plain_expression).map(drop),
            Token::Mark(b"break") => Some(()),
            _ => None,
        }
    }

    fn call_or_assignment(&mut self) -> Option<()> {
        let targets = self.list(Self::suffixed)?;
        if !self.accept("=") {
            return release_all(&targets);
        }
        self.list(Self::plain_expression)?;
        targets
            .iter()
            .all(|target| *target == Value::Unknown)
            .then_some(())
    }

    fn local(&mut self) -> Option<()> {
        if self.accept("function") {
            let name = self.name()?;
            self.locals.push((name, false));
            return self.function_body(false);
        }
        let names = self.list(Self::name)?;
        let values = if self.accept("=") {
            self.list(Self::plain_expression)?
        } else {
            Vec::new()
        };
        for (index, name) in names.into_iter().enumerate() {
            let is_given = index < values.len() || values.last() == Some(&Value::UnpackedKeys);
            self.locals
                .push((name, is_given && is_key_at(&values, index)));
        }
        Some(())
    }

    fn conditional(&mut self) -> Option<()> {
        loop {
            self.plain_expression()?;
            self.expect("then")?;
            self.scoped(Self::statements)?;
            if !self.accept("elseif") {
                self.accept("else");
                return self.block_to_end();
            }
        }
    }

    fn for_loop(&mut self) -> Option<()> {
        let names = self.list(Self::name)?;
        let is_generic = self.advance() == Token::Mark(b"in");
        let values = self.list(Self::expression)?;
        let is_over_keys = is_generic && values == [Value::KeysIterator];
        if !is_over_keys {
            release_all(&values)?;
        }
        let variables = names.into_iter().enumerate();
        self.locals
            .extend(variables.map(|(index, name)| (name, is_over_keys && index == 1)));
        self.expect("do")?;
        self.block_to_end()
    }

    fn function_statement(&mut self) -> Option<()> {
        let name = self.name()?;
        (self.variable(name)? == Value::Unknown).then_some(())?;
        while self.accept(".") {
            self.name()?;
        }
        let is_method = self.accept(":") && self.name().is_some();
        self.function_body(is_method)
    }

    fn function_body(&mut self, is_method: bool) -> Option<()> {
        self.expect("(")?;
        self.scoped(|parser| {
            parser
                .locals
                .extend(is_method.then_some((&b"self"[..], false)));
            loop {
                match parser.advance() {
                    Token::Name(name) => parser.locals.push((name, false)),
                    Token::Mark(b"...") => parser.locals.push((b"arg", false)),
                    Token::Mark(b",") => {}
                    Token::Mark(b")") => return parser.block_to_end(),
                    _ => return None,
                }
            }
        })
    }

    fn variable(&self, name: &[u8]) -> Option<Value<'a>> {
        Some(
            match (self.locals.iter().rfind(|(local, _)| *local == name), name) {
                (Some((_, true)), _) => Value::Key,
                (None, b"KEYS") => Value::Keys,
                (None, b"redis" | b"server") => Value::Api,
                (None, b"unpack") => Value::Unpack,
                (None, b"ipairs" | b"pairs") => Value::Iterate,
                (None, b"_G" | b"load" | b"loadstring") => return None,
                _ => Value::Unknown,
            },
        )
    }

    fn plain_expression(&mut self) -> Option<Value<'a>> {
        self.expression()?.released()
    }

    /// An operator's result is unknown, so precedence does not matter.
    fn expression(&mut self) -> Option<Value<'a>> {
        let mut value = self.operand()?;
        while self.is_at(&BINARY) {
            self.advance();
            release_all(&[value, self.operand()?])?;
            value = Value::Unknown;
        }
        Some(value)
    }

    fn operand(&mut self) -> Option<Value<'a>> {
        let mut innermost = None;
        while self.is_at(&["not", "-", "#"]) {
            innermost = Some(self.advance());
        }
        match (innermost, self.simple()?) {
            (None, value) => Some(value),
            // `^` binds more tightly, and would hand the table to a metamethod.
            (Some(Token::Mark(b"#")), Value::Keys) if !self.is_at(&["^"]) => Some(Value::Unknown),
            (_, value) => value.released().and(Some(Value::Unknown)),
        }
    }

    fn simple(&mut self) -> Option<Value<'a>> {
        if matches!(self.token, Token::Name(_) | Token::Mark(b"(")) {
            return self.suffixed();
        }
        match self.advance() {
            Token::Text(text) => return Some(Value::Text(text)),
            Token::Mark(b"...") => return Some(Value::Several),
            Token::Number | Token::Mark(b"nil" | b"true" | b"false") => {}
            Token::Mark(b"{") => self.table()?,
            Token::Mark(b"function") => self.function_body(false)?,
            _ => return None,
        }
        Some(Value::Unknown)
    }

    fn table(&mut self) -> Option<()> {
        while !self.accept("}") {
            if self.accept("[") {
                self.index()?;
                self.expect("=")?;
            } else if matches!(self.token, Token::Name(_)) && { self.lexer }.next()
                == Token::Mark(b"=")
            {
                self.advance();
                self.advance();
            }
            self.plain_expression()?;
            if self.is_at(&[",", ";"]) {
                self.advance();
            }
        }
        Some(())
    }

    fn index(&mut self) -> Option<()> {
        self.plain_expression()?;
        self.expect("]")
    }

    /// A variable or a parenthesis, and the fields and calls that follow it.
    fn suffixed(&mut self) -> Option<Value<'a>> {
        let mut value = match self.advance() {
            Token::Name(name) => self.variable(name)?,
            Token::Mark(b"(") => {
                let inner = self.plain_expression()?;
                self.expect(")")?;
                inner.single()
            }
            _ => return None,
        };
        loop {
            value = if self.accept(".") {
                match (value, self.name()?) {
                    (Value::Api, b"call" | b"pcall") => Value::Call,
                    (Value::Api, _) => Value::Unknown,
                    _ => value.released().and(Some(Value::Unknown))?,
                }
            } else if self.accept("[") {
                self.index()?;
                match value {
                    Value::Keys => Value::Key,
                    _ => value.released().and(Some(Value::Unknown))?,
                }
            } else if self.accept(":") {
                value.released().and(self.name())?;
                self.call(Value::Unknown)?
            } else if matches!(self.token, Token::Text(_) | Token::Mark(b"(" | b"{")) {
                self.call(value)?
            } else {
                return Some(value);
            };
        }
    }

    fn call(&mut self, function: Value) -> Option<Value<'a>> {
        let arguments = if !self.accept("(") {
            vec![self.simple()?]
        } else if self.accept(")") {
            Vec::new()
        } else {
            let arguments = self.list(Self::expression)?;
            self.expect(")").and(Some(arguments))?
        };
        let (result, others) = match (function, &arguments[..]) {
            (Value::Unpack, [Value::Keys, bounds @ ..]) => (Value::UnpackedKeys, bounds),
            (Value::Iterate, [Value::Keys]) => (Value::KeysIterator, &[][..]),
            (Value::Call, words) => {
                is_confined_command(words).then_some((Value::Several, words))?
            }
            (_, all) => function.released().and(Some((Value::Several, all)))?,
        };
        release_all(others).and(Some(result))
    }
}
