//! Finds, makes, changes and drops indexes. All but finding needs every shard.

use std::sync::Arc;

use tessera_search::definition::{Definition, Statistics};
use tessera_search::dictionaries::Dictionaries;
use tessera_search::execution::Activity;
use tessera_search::index::{Partition, Schema, statistics};
use tessera_search::words::Code;

use super::{HOST, Index, IndexId, Indexes};
use crate::{CommandResult, Context, Db, Expiring, Garbage, Shard};

impl Indexes {
    fn link(&mut self, id: IndexId) {
        self.edition.forget(id);
        let definition = &self.all[id].schema().definition;
        self.by_name.insert(definition.name[..].into(), id);
        (self.by_alias).extend(definition.aliases.iter().map(|it| (it[..].into(), id)));
        for prefix in definition.prefixes.iter().filter(|_| !self.is_loading) {
            let prefixes = self.by_prefix.entry(prefix.len()).or_default();
            prefixes.entry(prefix[..].into()).or_default().push(id);
        }
    }

    fn unlink(&mut self, id: IndexId) {
        let definition = &self.all[id].schema().definition;
        self.by_name.remove(&definition.name[..]);
        (definition.aliases.iter()).for_each(|alias| _ = self.by_alias.remove(&alias[..]));
        for prefix in &definition.prefixes {
            if let Some(prefixes) = self.by_prefix.get_mut(&prefix.len())
                && let Some(ids) = prefixes.get_mut(&prefix[..])
            {
                ids.retain(|other| *other != id);
                if ids.is_empty() {
                    prefixes.remove(&prefix[..]);
                }
                if prefixes.is_empty() {
                    self.by_prefix.remove(&prefix.len());
                }
            }
        }
    }

    fn remove(&mut self, id: IndexId) -> Index {
        self.unlink(id);
        self.viewed.remove(&id);
        self.building.remove(&id);
        self.joint.members.remove(&id);
        let index = self.all.remove(id);
        self.memory = [0, 1].map(|side| self.memory[side] - index.memory[side]);
        index
    }

    pub(crate) fn definitions(&self) -> impl ExactSizeIterator<Item = &Definition> {
        self.iter().map(|index| &index.schema().definition)
    }

    fn unused(&self, context: &Context) -> impl Iterator<Item = IndexId> {
        let is_unused = |index: &Index| {
            context.expiring == Expiring::Delete
                && (index.activity).has_lapsed(&index.schema().definition, context.now)
        };
        (self.all.iter()).filter_map(move |(id, index)| is_unused(index).then_some(id))
    }
}

impl Shard {
    /// Whether `Db::drop_unused_indexes` has work. Only the first shard says so. It also closes the
    /// cursors that have been idle for too long.
    pub fn has_unused_index(&self, context: &Context) -> bool {
        let indexes = &self.observers.indexes;
        self.number == 0 && {
            (indexes.iter()).for_each(|index| index.activity.close_idle_cursors(context.now));
            !self.settings.cluster_enabled && indexes.unused(context).next().is_some()
        }
    }
}

impl Db<'_> {
    pub(crate) fn indexes(&self) -> &Indexes {
        &self.shards[0].observers.indexes
    }

    /// The first held shard's.
    pub(crate) fn index(&self, id: IndexId) -> &Index {
        &self.indexes().all[id]
    }

    pub(crate) fn index_named(&self, name: &[u8]) -> Option<IndexId> {
        self.indexes().by_name.get(name).copied()
    }

    pub(crate) fn index_aliased(&self, alias: &[u8]) -> Option<IndexId> {
        self.indexes().by_alias.get(alias).copied()
    }

    /// By its name or an alias.
    pub(crate) fn find_index(&self, name: &[u8]) -> CommandResult<IndexId> {
        let id = (self.index_named(name)).or_else(|| self.index_aliased(name));
        Ok(id.ok_or_else(|| Code::IndexNotFound.around("Index not found: ", name, ""))?)
    }

    pub(crate) fn create_index(&mut self, definition: Definition, scans: bool) -> CommandResult {
        let schema = Arc::new(Schema::new(definition, HOST)?);
        let other = self.indexes().iter().next().map(|it| &*it.activity);
        let (activity, mut id) = (Arc::new(Activity::new(self.now(), other)), 0);
        for shard in self.shards.iter_mut() {
            let partition = Partition::new(schema.clone(), shard.number, shard.rng.u64(..));
            let indexes = &mut shard.observers.indexes;
            id = indexes.all.insert(Index::new(partition, activity.clone()));
            indexes.link(id);
        }
        if scans {
            self.begin_backfill(id);
        }
        Ok(())
    }

    fn begin_backfill(&mut self, id: IndexId) {
        for shard in self.shards.iter_mut() {
            let (indexes, keys) = shard.indexes_and_keys(self.context.now);
            if !indexes.is_loading {
                indexes.begin_backfill(id, keys);
            }
        }
    }

    /// The new definition has all fields of the old.
    pub(crate) fn redefine_index(
        &mut self,
        id: IndexId,
        new: Definition,
        scans: bool,
    ) -> CommandResult {
        let schema = Arc::new(self.index(id).schema().revise(new)?);
        self.finish_inquiries(id);
        for shard in self.shards.iter_mut() {
            let indexes = &mut shard.observers.indexes;
            indexes.unlink(id);
            indexes.edit(id, |index| index.partition.revise(schema.clone()));
            indexes.link(id);
        }
        if scans {
            self.begin_backfill(id);
        }
        Ok(())
    }

    /// Its keys stay.
    pub(crate) fn drop_index(&mut self, id: IndexId) {
        self.finish_inquiries(id);
        for shard in self.shards.iter_mut() {
            let index = shard.observers.indexes.remove(id);
            (self.context.garbage).push(Garbage::new(index.memory[0], index));
        }
    }

    /// Drops an index, with its keys if asked to, and records that as Redis does.
    pub(crate) fn delete_index(&mut self, id: IndexId, with_documents: bool) {
        let (schema, mut documents) = (self.index(id).schema().clone(), Vec::new());
        for shard in self.shards.iter_mut().filter(|_| with_documents) {
            let (indexes, keys) = shard.indexes_and_keys(self.context.now);
            documents.extend(indexes.edit(id, |index| {
                index.catch_up(keys);
                index.documents(keys)
            }));
        }
        self.drop_index(id);
        documents.retain(|(_, key)| !self.routes().imports(key));
        documents.sort_unstable();
        self.select(super::DATABASE);
        for (_, key) in documents {
            if self.remove(&key) {
                self.rewrite_if_changed(&[&"DEL", &key]);
            }
        }
        let name = &schema.definition.name[..];
        self.record(&[&"FT._DROPINDEXIFX", &name, &"_FORCEKEEPDOCS"]);
    }

    /// Drops the temporary indexes whose time has run out, with their keys.
    pub fn drop_unused_indexes(&mut self) {
        for id in Vec::from_iter(self.indexes().unused(self.context)) {
            self.delete_index(id, true);
        }
    }

    /// Drops all indexes, before their keys go or change places, and gives their definitions.
    pub(crate) fn take_indexes(&mut self) -> Vec<Definition> {
        let definitions = self.indexes().definitions().cloned().collect();
        for id in Vec::from_iter(self.indexes().by_name.values().copied()) {
            self.drop_index(id);
        }
        definitions
    }

    /// The other shards let go of the words meanwhile, so that a change need not copy them.
    pub(crate) fn edit_dictionaries<T>(
        &mut self,
        change: impl FnOnce(&mut Dictionaries) -> T,
    ) -> T {
        let copies = (self.shards.iter_mut())
            .map(|shard| std::mem::take(&mut shard.observers.indexes.dictionaries));
        let mut dictionaries = copies.reduce(|first, _| first).unwrap_or_default();
        let outcome = change(&mut dictionaries);
        for shard in self.shards.iter_mut() {
            shard.observers.indexes.dictionaries = dictionaries.clone();
        }
        outcome
    }

    /// Makes indexes over the keys that are there.
    pub fn restore_indexes(&mut self, definitions: Vec<Definition>) -> CommandResult {
        for definition in definitions {
            let is_taken = |alias: &Vec<u8>| self.index_aliased(alias).is_some();
            if self.index_named(&definition.name).is_some()
                || definition.aliases.iter().any(is_taken)
            {
                return Err(Code::IndexExists.error("Index already exists").into());
            }
            self.create_index(definition, true)?;
        }
        Ok(())
    }

    pub(crate) fn index_statistics(&mut self, id: IndexId) -> Statistics {
        for shard in self.shards.iter_mut() {
            let (indexes, keys) = shard.indexes_and_keys(self.context.now);
            indexes.edit(id, |index| index.catch_up(keys));
        }
        let parts = || self.shards.iter().map(|it| &it.observers.indexes.all[id]);
        let mut sum = statistics(parts().map(|index| &index.partition));
        if parts().any(Index::is_building) {
            let shares = self
                .shards
                .iter()
                .map(|it| it.observers.indexes.progress(id));
            let done: f64 = shares.map(|it| it.unwrap_or(1.0)).sum();
            sum.progress = Some(done / self.total as f64);
            sum.out_of_memory = self.context.is_out_of_memory;
        }
        self.report_usage(id, &mut sum);
        sum
    }

    /// Adds the figures of queries and cursors.
    pub(super) fn report_usage(&self, id: IndexId, sum: &mut Statistics) {
        self.index(id).activity.report(sum);
        let cursors = self.indexes().iter().map(|it| it.activity.cursor_count());
        sum.all_cursors = cursors.sum::<usize>() as u64;
        sum.all_idle_cursors = sum.all_cursors;
        sum.cursor_limit = self.settings().search.cursors_per_index as u64;
    }
}
