//! Reads a table entry's `syntax` into the argument tree of COMMAND DOCS.
//!
//! | Notation | Meaning |
//! |---|---|
//! | `WORD`, `name` | A literal; a value |
//! | `[a \| b]`, `<a \| b>` | At most one of these; exactly one |
//! | `a b [a b ...]`, `[a b ...]`, `[a] ...` | Once or more; any number of times; the same |

use std::iter::Peekable;

/// The notation's structure, before repetitions and tokens are recognised.
#[derive(Clone, PartialEq)]
enum Piece {
    Word(&'static str),
    Ellipsis,
    Optional(Vec<Vec<Piece>>),
    Required(Vec<Vec<Piece>>),
}

#[derive(Debug, PartialEq)]
pub(super) enum Shape {
    /// Only the token.
    Token,
    Value(&'static str),
    OneOf(Vec<Argument>),
    Block(Vec<Argument>),
}

#[derive(Debug, PartialEq)]
pub(super) struct Argument {
    /// The literal that comes first.
    pub(super) token: Option<&'static str>,
    pub(super) shape: Shape,
    pub(super) optional: bool,
    pub(super) multiple: bool,
    /// Each repetition has the token again.
    pub(super) multiple_token: bool,
}

impl Argument {
    fn new(token: Option<&'static str>, shape: Shape) -> Self {
        Self {
            token,
            shape,
            optional: false,
            multiple: false,
            multiple_token: false,
        }
    }

    fn repeated(mut self) -> Self {
        (self.multiple, self.multiple_token) = (true, self.token.is_some());
        self
    }
}

/// `None` means unbalanced brackets, or a `|` outside any.
pub(super) fn parse(syntax: &'static str) -> Option<Vec<Argument>> {
    let mut lexemes = lexemes(syntax).peekable();
    let pieces = read_sequence(&mut lexemes)?;
    lexemes.next().is_none().then(|| arguments(&pieces))
}

fn lexemes(syntax: &'static str) -> impl Iterator<Item = &'static str> {
    const MARKS: [char; 5] = ['[', ']', '<', '>', '|'];
    (syntax.split_whitespace())
        .flat_map(|word| word.split_inclusive(MARKS))
        .flat_map(|part| {
            let (word, mark) = part.split_at(part.trim_end_matches(MARKS).len());
            [word, mark]
        })
        .filter(|lexeme| !lexeme.is_empty())
}

fn read_sequence(lexemes: &mut Peekable<impl Iterator<Item = &'static str>>) -> Option<Vec<Piece>> {
    let mut pieces = Vec::new();
    while let Some(lexeme) = lexemes.next_if(|next| !["]", ">", "|"].contains(next)) {
        pieces.push(match lexeme {
            "[" => Piece::Optional(read_alternatives(lexemes, "]")?),
            "<" => Piece::Required(read_alternatives(lexemes, ">")?),
            "..." => Piece::Ellipsis,
            word => Piece::Word(word),
        });
    }
    Some(pieces)
}

fn read_alternatives(
    lexemes: &mut Peekable<impl Iterator<Item = &'static str>>,
    close: &str,
) -> Option<Vec<Vec<Piece>>> {
    let mut alternatives = vec![read_sequence(lexemes)?];
    while lexemes.next_if_eq(&"|").is_some() {
        alternatives.push(read_sequence(lexemes)?);
    }
    (lexemes.next()? == close).then_some(alternatives)
}

/// The pieces that `[a b ...]` repeats.
fn repetition(piece: &Piece) -> Option<&[Piece]> {
    match piece {
        Piece::Optional(only) if only.len() == 1 => only[0].strip_suffix(&[Piece::Ellipsis]),
        _ => None,
    }
}

/// Works from the end, because an ellipsis or a token changes what is next to it.
fn arguments(mut pieces: &[Piece]) -> Vec<Argument> {
    let mut reversed: Vec<Argument> = Vec::new();
    while let Some(piece) = pieces.split_off_last() {
        let argument = match (piece, repetition(piece)) {
            (_, Some(repeated)) => {
                let before = pieces.strip_suffix(repeated);
                pieces = before.unwrap_or(pieces);
                let mut argument = sequence(repeated).repeated();
                argument.optional |= before.is_none();
                argument
            }
            (Piece::Ellipsis, _) => {
                let (before, last) = pieces.split_at(pieces.len().saturating_sub(1));
                pieces = before;
                sequence(last).repeated()
            }
            (Piece::Word(name), _) if name.contains(char::is_lowercase) => {
                Argument::new(None, Shape::Value(name))
            }
            (Piece::Word(token), _) => {
                match reversed.pop_if(|next| next.token.is_none() && !next.optional) {
                    Some(next) => Argument {
                        token: Some(token),
                        ..next
                    },
                    None => Argument::new(Some(token), Shape::Token),
                }
            }
            (Piece::Required(alternatives), _) => one_of(alternatives),
            (Piece::Optional(alternatives), _) => Argument {
                optional: true,
                ..one_of(alternatives)
            },
        };
        reversed.push(argument);
    }
    reversed.reverse();
    reversed
}

fn sequence(pieces: &[Piece]) -> Argument {
    match <[Argument; 1]>::try_from(arguments(pieces)) {
        Ok([only]) => only,
        Err(several) => Argument::new(None, Shape::Block(several)),
    }
}

fn one_of(alternatives: &[Vec<Piece>]) -> Argument {
    if let [only] = alternatives {
        return sequence(only);
    }
    let alternatives = alternatives.iter().map(|pieces| sequence(pieces));
    Argument::new(None, Shape::OneOf(alternatives.collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `?` is optional, `+` is multiple, and `++` is multiple with the token.
    fn outline(arguments: &[Argument], separator: &str) -> String {
        let one = |argument: &Argument| {
            let shape = match &argument.shape {
                Shape::Token => String::new(),
                Shape::Value(name) => (*name).into(),
                Shape::OneOf(parts) => format!("({})", outline(parts, "|")),
                Shape::Block(parts) => format!("({})", outline(parts, " ")),
            };
            let plus = usize::from(argument.multiple) + usize::from(argument.multiple_token);
            let (plus, question) = ("+".repeat(plus), "?".repeat(argument.optional.into()));
            format!("{}{shape}{plus}{question}", argument.token.unwrap_or(""))
        };
        let parts: Vec<_> = arguments.iter().map(one).collect();
        parts.join(separator)
    }

    #[test]
    fn finds_tokens_choices_and_repetitions() {
        for (syntax, expected) in [
            ("", ""),
            ("key [NX | EX seconds] [GET]", "key (NX|EXseconds)? GET?"),
            ("key value [key value ...]", "(key value)+"),
            ("[section ...]", "section+?"),
            ("[GET pattern [GET pattern ...]]", "GETpattern++?"),
            ("[WEIGHTS weight [weight ...]]", "WEIGHTSweight+?"),
            ("[GET type offset] ...", "(GETtype offset)+?"),
            ("[AGGREGATE <SUM | MIN>]", "AGGREGATE(SUM|MIN)?"),
            ("[start [end]] <* | id>", "(start end?)? (*|id)"),
        ] {
            assert_eq!(outline(&parse(syntax).unwrap(), " "), expected);
        }
    }

    #[test]
    fn refuses_unbalanced_or_ambiguous_notation() {
        for syntax in ["[a", "a]", "<a]", "key MIN | MAX"] {
            assert_eq!(parse(syntax), None, "{syntax}");
        }
    }
}
