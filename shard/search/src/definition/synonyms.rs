//! FT.SYNUPDATE and FT.SYNDUMP.

use indexmap::{IndexMap, IndexSet};
use tessera_protocol::Reply;

use crate::Result;
use crate::text::fold;
use crate::words::Words;

/// The most terms that have synonyms, in one index.
pub const MAX_SYNONYMS: usize = 1_000_000;
pub const MAX_GROUPS_PER_SYNONYM: usize = 4096;

/// The groups that each folded term belongs to, in the order in which they were given.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Synonyms(IndexMap<Vec<u8>, Vec<Vec<u8>>>);

impl Synonyms {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn groups_of(&self, term: &[u8]) -> &[Vec<u8>] {
        self.0.get(term).map_or(&[], Vec::as_slice)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Vec<u8>, &Vec<Vec<u8>>)> {
        self.0.iter()
    }

    /// Reads `FT.SYNUPDATE index group arguments…`, and tells whether existing keys are to be indexed again. An
    /// error changes nothing.
    pub fn update(&mut self, group: &[u8], arguments: &[&[u8]]) -> Result<bool> {
        let mut words = Words::new(arguments);
        let scan = !words.keyword("SKIPINITIALSCAN");
        self.add(group, words)?;
        Ok(scan)
    }

    pub(super) fn add<'a>(
        &mut self,
        group: &[u8],
        terms: impl IntoIterator<Item = &'a [u8]>,
    ) -> Result {
        let joins = |term: &[u8]| !self.groups_of(term).iter().any(|known| known == group);
        let joining: IndexSet<_> = terms
            .into_iter()
            .map(fold)
            .filter(|term| joins(term))
            .collect();
        let counts = || joining.iter().map(|term| self.groups_of(term).len());
        if self.0.len() + counts().filter(|&count| count == 0).count() > MAX_SYNONYMS {
            return Err("Maximum synonym terms limit reached".into());
        }
        if counts().any(|count| count == MAX_GROUPS_PER_SYNONYM) {
            return Err("Maximum group IDs per term limit reached".into());
        }
        for term in joining {
            self.0
                .entry(term.into_owned())
                .or_default()
                .push(group.to_vec());
        }
        Ok(())
    }

    /// Replies to FT.SYNDUMP. The newest term comes first, as it does within a bucket of Redis's table.
    pub fn dump(&self, reply: &mut Reply) {
        reply.map(self.0.len());
        for (term, groups) in self.0.iter().rev() {
            reply.bulk(term);
            reply.array(groups.len());
            groups.iter().for_each(|group| reply.bulk(group));
        }
    }
}
