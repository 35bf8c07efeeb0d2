//! Words, phrases, patterns and tags.

use super::MAX_TOKENS;
use super::lexer::{Class, Token};
use super::parser::Parser;
use super::syntax::{Expr, Op, Origin};
use crate::Result;
use crate::text::{Pattern, fold, is_separator, unescape};
use crate::words::{Code, parse_decimal};

fn term(text: &[u8], origin: Origin) -> Expr {
    Expr::leaf(Op::Term(normalize(text, true), origin))
}

fn normalize(text: &[u8], folded: bool) -> Vec<u8> {
    let text = unescape(text);
    if folded {
        fold(&text).into_owned()
    } else {
        text
    }
}

impl<'a> Parser<'a> {
    /// An operand that holds no other.
    pub(super) fn leaf(&mut self) -> Result<Option<Expr>> {
        let token = self.peek();
        match token.class {
            Class::Sign(b'%') => self.fuzzy().map(Some),
            Class::Sign(b'"') => self.quoted_words(),
            Class::Quoted => self.quoted_text(),
            Class::Prefix | Class::Suffix | Class::Infix | Class::Wildcard => {
                Ok(Some(self.pattern(true)))
            }
            Class::Word if self.modern && !self.text_only && token.is_keyword("ismissing") => {
                self.missing()
            }
            Class::Word if !token.text.is_empty() && self.is_stop_word(token.text) => {
                self.advance();
                Ok(None)
            }
            _ if self.modern => {
                let token = self.value()?;
                let text = self.text_of(token);
                let is_number = token.class != Class::Word && parse_decimal(text).is_some();
                Ok(Some(term(
                    text,
                    if is_number {
                        Origin::Verbatim
                    } else {
                        Origin::Written
                    },
                )))
            }
            _ => self.run_of_words().map(Some),
        }
    }

    /// In dialect 1 a run of words is one operand. Only its first two may be numbers.
    fn run_of_words(&mut self) -> Result<Expr> {
        let first = term(self.word()?.text, Origin::Written);
        let mut words = Vec::new();
        while self.at_word() && (words.is_empty() || self.peek().class == Class::Word) {
            words.push(term(self.advance().text, Origin::Written));
        }
        Ok(if words.is_empty() {
            first
        } else {
            Expr::new(Op::Intersection, [first].into_iter().chain(words))
        })
    }

    /// A phrase in dialect 1. In the others, a quote is a token only if nothing closes it.
    fn quoted_words(&mut self) -> Result<Option<Expr>> {
        self.advance();
        if self.modern {
            self.take(Class::Param);
            return Err(self.unexpected());
        }
        let mut words = Vec::new();
        while let Some(word) = self.take(Class::Word).or_else(|| self.take(Class::Number)) {
            words.push(word.text);
        }
        if words.is_empty() {
            return Err(self.unexpected());
        }
        self.expect_sign(b'"')?;
        let mut phrase = self.phrase(&words);
        Ok(phrase
            .as_mut()
            .and_then(|phrase| phrase.children.pop_if(|_| words.len() == 1))
            .or(phrase))
    }

    fn quoted_text(&mut self) -> Result<Option<Expr>> {
        let mut escaped = false;
        let splits = |&byte: &u8| {
            let splits = !escaped && byte != b'$' && is_separator(byte);
            escaped = !escaped && byte == b'\\';
            splits
        };
        let words = self
            .advance()
            .text
            .split(splits)
            .filter(|word| !word.is_empty());
        let words: Vec<_> = words.take(MAX_TOKENS + 1).collect();
        if words.len() > MAX_TOKENS {
            return Err(Code::LimitOver.error(format!("A phrase is limited to {MAX_TOKENS} words")));
        }
        Ok(self.phrase(&words))
    }

    /// Stop words have no positions in documents, so they are left out of phrases too.
    fn phrase(&self, words: &[&[u8]]) -> Option<Expr> {
        let kept = words.iter().filter(|word| !self.is_stop_word(word));
        let phrase = Expr::new(Op::Phrase, kept.map(|word| term(word, Origin::Verbatim)));
        (words.is_empty() || !phrase.children.is_empty()).then_some(phrase)
    }

    fn fuzzy(&mut self) -> Result<Expr> {
        let edits = (0..3).take_while(|_| self.take_sign(b'%')).count();
        let token = self.take(Class::Word).map_or_else(|| self.value(), Ok)?;
        (0..edits).try_for_each(|_| self.expect_sign(b'%'))?;
        let text = normalize(self.text_of(token), true);
        Ok(Expr::leaf(Op::Pattern(Pattern::Fuzzy(text, edits as u8))))
    }

    fn pattern(&mut self, folded: bool) -> Expr {
        let token = self.advance();
        let text = self.text_of(token);
        Expr::leaf(Op::Pattern(match token.class {
            Class::Prefix => Pattern::Prefix(normalize(text, folded)),
            Class::Suffix => Pattern::Suffix(normalize(text, folded)),
            Class::Infix => Pattern::Infix(normalize(text, folded)),
            _ => {
                let mut escaped = false;
                let mut text = if folded {
                    fold(text).into_owned()
                } else {
                    text.to_vec()
                };
                text.retain(|&byte| {
                    escaped = !escaped && byte == b'\\';
                    !escaped
                });
                Pattern::Wildcard(text)
            }
        }))
    }

    fn missing(&mut self) -> Result<Option<Expr>> {
        self.advance();
        self.expect_sign(b'(')?;
        let name = self.expect(Class::Field)?;
        let field = self.field(name)?;
        self.expect_sign(b')')?;
        match field.filter(|&field| self.definition.fields[field].index_missing) {
            Some(field) => Ok(Some(Expr::leaf(Op::Missing(field)))),
            None => Err(name.error("'ismissing' requires defining the field with 'INDEXMISSING'")),
        }
    }

    /// What follows `@field:{`.
    pub(super) fn tags(&mut self, name: Token) -> Result<Option<Expr>> {
        let field = self.field(name)?;
        let folded = !field.is_some_and(|field| self.definition.fields[field].is_case_sensitive());
        let mut tags = Vec::new();
        loop {
            tags.push(self.tag(folded)?);
            // Dialect 1 takes any number of closing braces, and goes on with the list after them.
            while !self.modern && self.take_sign(b'}') {}
            if !self.take_sign(b'|') {
                break;
            }
        }
        if self.modern {
            self.expect_sign(b'}')?;
        }
        Ok(self
            .typed(name, "TAG")?
            .map(|field| Expr::new(Op::Tag(field), tags)))
    }

    fn tag(&mut self, folded: bool) -> Result<Expr> {
        let word = |text| Expr::leaf(Op::Term(normalize(text, folded), Origin::Verbatim));
        match self.peek().class {
            Class::Prefix | Class::Suffix | Class::Infix | Class::Wildcard => {
                return Ok(self.pattern(folded));
            }
            Class::Word if !self.at_word() => return Ok(word(self.advance().text)),
            _ => {}
        }
        let mut words = Vec::new();
        while words.is_empty() || self.at_value() {
            let token = self.value()?;
            words.push(word(self.text_of(token)));
            // Dialect 1 passes over stop words, but only after two other words.
            while words.len() > 1 && !self.at_word() && self.take(Class::Word).is_some() {}
        }
        Ok(if words.len() == 1 {
            words.swap_remove(0)
        } else {
            Expr::new(Op::Intersection, words)
        })
    }
}
