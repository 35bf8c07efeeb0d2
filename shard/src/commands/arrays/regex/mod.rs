//! ARGREP's regular expressions, which run as lazily built DFAs.
//!
//! Such an automaton takes one step for each byte, and otherwise works only to build a state. So a
//! limit on its size and on how often it builds states bounds the work of any pattern.

mod syntax;

use regex_automata::Input;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson::{Compiler, Config, WhichCaptures};

use crate::{CommandError, CommandResult};

/// The bytes that a command's expressions may take together when compiled, and again for states.
const MAX_MEMORY: usize = 8 << 20;
/// Once its states have filled their memory so often, a search must read this much for each new one.
const FREE_REFILLS: usize = 3;
const MIN_BYTES_PER_STATE: usize = 1000;

pub(super) const TOO_COMPLEX: CommandError =
    CommandError::Message("ERR the pattern is too complex for this search");

pub(super) struct Regex {
    automaton: DFA,
    states: Cache,
}

impl Regex {
    /// It is one of `sharers` in its command.
    pub(super) fn new(pattern: &[u8], ignores_case: bool, sharers: usize) -> CommandResult<Self> {
        let (tree, memory) = (syntax::parse(pattern, ignores_case)?, MAX_MEMORY / sharers);
        let for_bytes = Config::new()
            .utf8(false)
            .which_captures(WhichCaptures::None)
            .nfa_size_limit(Some(memory));
        let compiled = Compiler::new().configure(for_bytes).build_from_hir(&tree);
        let bounded = DFA::config()
            .cache_capacity(memory)
            .minimum_cache_clear_count(Some(FREE_REFILLS))
            .minimum_bytes_per_state(Some(MIN_BYTES_PER_STATE));
        let automaton = DFA::builder()
            .configure(bounded)
            .build_from_nfa(compiled.or(Err(TOO_COMPLEX))?)
            .or(Err(TOO_COMPLEX))?;
        let states = automaton.create_cache();
        Ok(Self { automaton, states })
    }

    /// Whether it matches any part of the text.
    #[inline]
    pub(super) fn matches(&mut self, text: &[u8]) -> CommandResult<bool> {
        let input = Input::new(text).earliest(true);
        let found = self.automaton.try_search_fwd(&mut self.states, &input);
        found.map(|end| end.is_some()).or(Err(TOO_COMPLEX))
    }
}
