//! Definitions as the commands that make them, by which one node copies another's. Its replicas and its
//! append-only file get the same commands.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tessera_search::definition::Definition;
use tessera_search::wire;

use crate::search::HOST;
use crate::{CommandResult, Db, OwnedArgs};

type Words = Vec<Vec<u8>>;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Copied {
    name: Vec<u8>,
    /// FT.CREATE, and any FT.ALTER and FT.SYNUPDATE.
    requests: Vec<Words>,
    aliases: BTreeSet<Vec<u8>>,
}

/// It is the same on every machine.
pub(super) fn hash(value: &impl Serialize) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&wire::encode(value))
}

pub(super) fn digest(definition: &Definition) -> u64 {
    hash(&Copied::of(definition).requests)
}

impl Copied {
    pub(super) fn of(definition: &Definition) -> Self {
        let mut requests = definition.requests();
        requests.retain(|words| words[0] != b"FT.ALIASADD");
        Self {
            name: definition.name.clone(),
            requests,
            aliases: definition.aliases.iter().cloned().collect(),
        }
    }

    /// Without its aliases.
    fn definition(&self) -> CommandResult<Definition> {
        let mut made = None;
        for words in &self.requests {
            match (
                &Vec::from_iter(words.iter().map(Vec::as_slice))[..],
                &mut made,
            ) {
                ([b"FT.CREATE", _, rest @ ..], None) => {
                    made = Some(Definition::create(&self.name, rest, &HOST)?)
                }
                ([b"FT.ALTER", _, rest @ ..], Some(made)) => _ = made.alter(rest, false, &HOST)?,
                ([b"FT.SYNUPDATE", _, group, rest @ ..], Some(made)) => {
                    _ = made.synonyms.update(group, rest)?
                }
                _ => return Err(wire::malformed().into()),
            }
        }
        let made = made.filter(|made| Self::of(made).requests == self.requests);
        Ok(made.ok_or_else(wire::malformed)?)
    }
}

/// Every index and alias that any of the nodes has. Of two definitions with one name it takes the longer,
/// since changes only add.
pub(super) fn union(all: impl Iterator<Item = Copied>) -> Vec<Copied> {
    let rank = |it: &Copied| (wire::encode(&it.requests).len(), hash(&it.requests));
    let mut by_name = BTreeMap::<Vec<u8>, Copied>::new();
    for index in all {
        let kept = (by_name.entry(index.name.clone())).or_insert_with(|| index.clone());
        if rank(&index) > rank(kept) {
            kept.requests = index.requests;
        }
        kept.aliases.extend(index.aliases);
    }
    let (mut indexes, mut taken) = (Vec::from_iter(by_name.into_values()), BTreeSet::new());
    for index in &mut indexes {
        index.aliases.retain(|alias| taken.insert(alias.clone()));
    }
    indexes
}

impl Db<'_> {
    /// Makes its indexes these. Keys stay, and so does an index that differs only by aliases.
    pub(super) fn copy_indexes(&mut self, wanted: &[Copied]) -> CommandResult {
        let aliases = BTreeMap::from_iter(
            (wanted.iter()).flat_map(|it| it.aliases.iter().map(|alias| (alias, &it.name))),
        );
        // An index may be given the name of an alias, but not the other way round.
        let is_shadowing = |index: &Copied| aliases.contains_key(&index.name);
        let (mut steps, mut kept) = (Vec::new(), BTreeSet::<&[u8]>::new());
        for index in wanted {
            let same = self.same_index(&index.name, hash(&index.requests));
            let stays = same.is_ok() && !is_shadowing(index);
            kept.extend(stays.then_some(&index.name[..]));
            steps.push((index, (!stays).then(|| index.definition()).transpose()?));
        }
        for (name, id) in self.indexes().by_name.clone() {
            if !kept.contains(&*name) {
                self.delete_index(id, false);
                continue;
            }
            for alias in self.index(id).schema().definition.aliases.clone() {
                if aliases.get(&alias).is_none_or(|holder| holder[..] != *name) {
                    self.run_definer(&[&b"ft.aliasdel"[..], &alias])?;
                }
            }
        }
        steps.sort_by_key(|(index, _)| is_shadowing(index));
        for (index, definition) in steps {
            if let Some(definition) = definition {
                self.make_copy(index, definition)?;
            }
            for alias in &index.aliases {
                if self.index_aliased(alias).is_none() {
                    self.run_definer(&[&b"ft.aliasadd"[..], alias, &index.name])?;
                }
            }
        }
        Ok(())
    }

    fn make_copy(&mut self, index: &Copied, definition: Definition) -> CommandResult {
        wire::check(self.index_named(&index.name).is_none())?;
        let mut requests = index.requests.clone();
        // The keys that a replica has indexed before it had the synonyms must be indexed again.
        let rescan = (requests.last_mut()).filter(|words| words[0] == b"FT.SYNUPDATE");
        let scans = rescan.map(|words| words.remove(3)).is_some() || !definition.skip_initial_scan;
        self.create_index(definition, scans)?;
        for words in requests {
            self.record(&[&OwnedArgs::from_iter(words).args()]);
        }
        Ok(())
    }
}
