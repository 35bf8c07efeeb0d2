//! FT.SYNUPDATE and FT.SYNDUMP.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use indexmap::IndexSet;
use tessera_protocol::Reply;

use crate::Result;
use crate::text::fold;
use crate::words::{Code, Words};

/// The most terms that have synonyms, in one index.
pub const MAX_SYNONYMS: usize = 1_000_000;
pub const MAX_GROUPS_PER_SYNONYM: usize = 4096;
/// Each of a group's terms has a copy of its name.
const MAX_GROUP_NAME: usize = 1024;
const BUCKETS: usize = 256;

/// Each term with how many came before it, and its groups.
type Bucket = HashMap<Vec<u8>, (usize, Vec<Vec<u8>>)>;

/// The groups that each folded term belongs to, in the order in which they were given.
///
/// Every FT.SYNUPDATE changes a clone, so clones share the buckets that are the same.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Synonyms {
    /// None while there is no term.
    buckets: Vec<Arc<Bucket>>,
    len: usize,
    most_groups: usize,
}

fn bucket_of(term: &[u8]) -> usize {
    FixedState::default().hash_one(term) as usize % BUCKETS
}

impl Synonyms {
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Of any one term.
    pub fn most_groups(&self) -> usize {
        self.most_groups
    }

    pub fn groups_of(&self, term: &[u8]) -> &[Vec<u8>] {
        if self.is_empty() {
            return &[];
        }
        self.buckets[bucket_of(term)]
            .get(term)
            .map_or(&[], |(_, groups)| groups)
    }

    /// The oldest term first.
    pub fn iter(
        &self,
    ) -> impl ExactSizeIterator<Item = (&Vec<u8>, &Vec<Vec<u8>>)> + DoubleEndedIterator {
        let mut all = Vec::from_iter(self.buckets.iter().flat_map(|bucket| bucket.iter()));
        all.sort_unstable_by_key(|(_, (place, _))| *place);
        all.into_iter().map(|(term, (_, groups))| (term, groups))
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
        if group.len() > MAX_GROUP_NAME {
            let text = format!("The name of a synonym group is limited to {MAX_GROUP_NAME} bytes");
            return Err(Code::LimitOver.error(text));
        }
        let joins = |term: &[u8]| !self.groups_of(term).iter().any(|known| known == group);
        let joining: IndexSet<_> = terms
            .into_iter()
            .map(fold)
            .filter(|term| joins(term))
            .collect();
        let counts = || joining.iter().map(|term| self.groups_of(term).len());
        if self.len + counts().filter(|&count| count == 0).count() > MAX_SYNONYMS {
            return Err("Maximum synonym terms limit reached".into());
        }
        if counts().any(|count| count == MAX_GROUPS_PER_SYNONYM) {
            return Err("Maximum group IDs per term limit reached".into());
        }
        for term in joining {
            if self.is_empty() {
                self.buckets = vec![Arc::default(); BUCKETS];
            }
            let bucket = Arc::make_mut(&mut self.buckets[bucket_of(&term)]);
            let (_, groups) = bucket
                .entry(term.into_owned())
                .or_insert((self.len, Vec::new()));
            self.len += usize::from(groups.is_empty());
            groups.push(group.to_vec());
            self.most_groups = self.most_groups.max(groups.len());
        }
        Ok(())
    }

    /// Replies to FT.SYNDUMP. The newest term comes first, as it does within a bucket of Redis's table.
    pub fn dump(&self, reply: &mut Reply) {
        reply.map(self.len);
        for (term, groups) in self.iter().rev() {
            reply.bulk(term);
            reply.array(groups.len());
            groups.iter().for_each(|group| reply.bulk(group));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_update_copies_only_the_buckets_of_its_terms() {
        let terms = Vec::from_iter((0..5000).map(|it| it.to_string().into_bytes()));
        let mut old = Synonyms::default();
        old.add(b"g", terms.iter().map(Vec::as_slice)).unwrap();
        let mut new = old.clone();
        new.update(b"h", &[b"7"]).unwrap();
        let pairs = old.buckets.iter().zip(&new.buckets);
        assert_eq!(pairs.filter(|(a, b)| !Arc::ptr_eq(a, b)).count(), 1);
        assert_eq!(old.groups_of(b"7"), [b"g"]);
        assert_eq!(new.groups_of(b"7"), [b"g", b"h"]);
        assert!(new.iter().map(|(term, _)| term).eq(&terms));
        assert!(new.update(&[b'g'; MAX_GROUP_NAME + 1], &[b"7"]).is_err());
    }
}
