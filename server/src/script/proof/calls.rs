//! A weaker proof, for cluster mode: that a script calls only commands that stay on their keys.
//!
//! There a script with a shebang has every key checked against its slot, so it is enough to know the
//! commands. The proof holds if `redis.call`, `redis.pcall` and the names that they are assigned to
//! are only ever called, and with the literal name of such a command.

use tessera_shard::Reach;

use super::lexer::{Lexer, Token};
use crate::command::names;

fn stays_on_keys(name: &[u8]) -> bool {
    names::get(name).is_some_and(|entry| {
        entry.subcommands.is_empty()
            && matches!(entry.command.reach, Reach::Keys | Reach::EachKey(_))
    })
}

/// Whether these tokens, which follow a function, call it with such a command.
fn is_plain_call(tokens: &[Token]) -> bool {
    matches!(tokens, [Token::Mark(b"("), Token::Text(name), Token::Mark(b"," | b")"), ..] if stays_on_keys(name))
}

pub(in crate::script) fn calls_only_key_commands(code: &[u8]) -> bool {
    use Token::{Mark, Name};
    let mut lexer = Lexer(code);
    let tokens = std::iter::repeat_with(|| lexer.next()).take_while(|token| *token != Token::End);
    let tokens: Vec<Token> = tokens.take(super::MAX_SOURCE).collect();
    let (mut aliases, mut rest) = (foldhash::HashSet::default(), &tokens[..]);
    loop {
        let (is_plain, len) = match rest {
            [] => return tokens.len() < super::MAX_SOURCE,
            [
                Mark(b"local"),
                Name(alias),
                Mark(b"="),
                Name(b"redis" | b"server"),
                Mark(b"."),
                Name(b"call" | b"pcall"),
                after @ ..,
            ] if !matches!(after, [Mark(b"(" | b"{") | Token::Text(_), ..]) => {
                aliases.insert(*alias);
                (true, 6)
            }
            [
                Name(b"redis" | b"server"),
                Mark(b"."),
                Name(b"call" | b"pcall"),
                after @ ..,
            ] => (is_plain_call(after), 3),
            [Name(b"redis" | b"server"), Mark(b"."), Name(_), ..] => (true, 3),
            [
                Name(b"redis" | b"server" | b"_G" | b"load" | b"loadstring"),
                ..,
            ] => (false, 1),
            [Name(name), after @ ..] if aliases.contains(name) => (is_plain_call(after), 1),
            _ => (true, 1),
        };
        if !is_plain {
            return false;
        }
        rest = &rest[len..];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holds_only_if_every_command_is_known() {
        for (code, holds) in [
            ("return redis.call('get', KEYS[1] .. ':x')", true),
            (
                "local r = redis.call; redis.log(1, 'x'); return r('SET', ARGV[1], 1)",
                true,
            ),
            ("local n = redis.call('incr', 'a') return n", true),
            ("local r = redis.call; return r('publish', 'a', 1)", false),
            ("local r = redis.call; return pcall(r, 'get', 'a')", false),
            ("return redis.call(ARGV[1], KEYS[1])", false),
            ("return redis.call('get' .. 'x')", false),
            ("return redis['call']('dbsize')", false),
            ("return _G.redis.call('get', 'a')", false),
        ] {
            assert_eq!(calls_only_key_commands(code.as_bytes()), holds, "{code}");
        }
    }
}
