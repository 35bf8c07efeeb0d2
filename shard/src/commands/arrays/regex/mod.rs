//! ARGREP's regular expressions, which run as lazily built DFAs.
//!
//! Such an automaton takes one step for each byte, and otherwise works only to build a state. So a
//! limit on its size and on how often it builds states bounds the work of any pattern.

mod syntax;

use std::cell::RefCell;

use regex_automata::Input;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson::{Compiler, Config, WhichCaptures};

use crate::{CommandError, CommandResult};

/// The bytes that a command's expressions may take together when compiled, and again for states.
const MAX_MEMORY: usize = 8 << 20;
/// Once its states have filled their memory so often, a search must read this much for each new one.
const FREE_REFILLS: usize = 3;
const MIN_BYTES_PER_STATE: usize = 1000;

/// How many expressions a thread keeps for later commands, and the most bytes that each may take.
const MAX_KEPT: usize = 8;
const MAX_KEPT_MEMORY: usize = 32 << 10;

thread_local! {
    /// The latest is last. Compiling takes longer than searching a hundred elements.
    #[expect(clippy::vec_box, reason = "they come and go boxed")]
    static KEPT: RefCell<Vec<Box<Regex>>> = const { RefCell::new(Vec::new()) };
}

pub(super) const TOO_COMPLEX: CommandError =
    CommandError::Message("ERR the pattern is too complex for this search");

pub(super) struct Regex {
    /// What it was made from.
    pattern: Box<[u8]>,
    options: (bool, usize),
    automaton: DFA,
    states: Cache,
}

impl Regex {
    /// It is one of `sharers` in its command.
    pub(super) fn new(
        pattern: &[u8],
        ignores_case: bool,
        sharers: usize,
    ) -> CommandResult<Box<Self>> {
        let options = (ignores_case, sharers);
        let kept = KEPT.with_borrow_mut(|kept| {
            let found = kept
                .iter()
                .position(|it| *it.pattern == *pattern && it.options == options);
            found.map(|position| kept.remove(position))
        });
        if let Some(regex) = kept {
            return Ok(regex);
        }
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
        Ok(Box::new(Self {
            pattern: pattern.into(),
            options,
            automaton,
            states,
        }))
    }

    /// Leaves a small one for a later command, unless it has used up some of its refills.
    pub(super) fn keep(self: Box<Self>) {
        let memory = self.automaton.get_nfa().memory_usage() + self.states.memory_usage();
        if memory <= MAX_KEPT_MEMORY && self.states.clear_count() == 0 {
            KEPT.with_borrow_mut(|kept| {
                if kept.len() == MAX_KEPT {
                    kept.remove(0);
                }
                kept.push(self);
            });
        }
    }

    /// Whether it matches any part of the text. `None` says that it is too complex.
    #[inline]
    pub(super) fn matches(&mut self, text: &[u8]) -> Option<bool> {
        let input = Input::new(text).earliest(true);
        let found = self.automaton.try_search_fwd(&mut self.states, &input);
        found.ok().map(|end| end.is_some())
    }
}
