//! A map from a database and a key to something kept about that key.

use foldhash::HashMap;

pub(crate) struct KeyMap<V> {
    databases: Vec<HashMap<Box<[u8]>, V>>,
    len: usize,
}

impl<V> Default for KeyMap<V> {
    fn default() -> Self {
        let (databases, len) = (Vec::new(), 0);
        Self { databases, len }
    }
}

impl<V: Default> KeyMap<V> {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn get_mut(&mut self, database: u16, key: &[u8]) -> Option<&mut V> {
        self.databases.get_mut(usize::from(database))?.get_mut(key)
    }

    pub(crate) fn get_or_default(&mut self, database: u16, key: &[u8]) -> &mut V {
        let database = usize::from(database);
        if self.databases.len() <= database {
            self.databases.resize_with(database + 1, HashMap::default);
        }
        self.databases[database]
            .entry(key.into())
            .or_insert_with(|| {
                self.len += 1;
                V::default()
            })
    }

    pub(crate) fn remove(&mut self, database: u16, key: &[u8]) {
        if let Some(map) = self.databases.get_mut(usize::from(database)) {
            self.len -= usize::from(map.remove(key).is_some());
            if map.capacity() > 64 + map.len() * 8 {
                map.shrink_to(map.len() * 2);
            }
        }
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &V> {
        self.databases.iter().flat_map(HashMap::values)
    }

    pub(crate) fn keys(&self, database: u16) -> impl Iterator<Item = &[u8]> {
        let map = self.databases.get(usize::from(database));
        map.into_iter().flat_map(|map| map.keys().map(|key| &**key))
    }
}
