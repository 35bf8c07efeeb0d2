//! Hashes. One is [`packed`] as long as Redis's listpack lasts, and with few fields also after it has
//! [outgrown](super::outgrown) that. From then on it is a [`Hashtable`].

mod allocations;
mod directory;
mod edit;
mod packed;
#[cfg(test)]
mod tests;
mod visible;

pub(crate) use packed::PackedHash;
pub(crate) use visible::Visible;

pub(crate) use super::dict::Element as Field;
use super::hashtable::Hashtable;
use super::text::Text;
use crate::db::Write;
use crate::value::{Object, Stored, Value};
use crate::{Millis, PackLimits};

/// The latest deadline that a field can have, as in Redis.
pub(crate) const MAX_DEADLINE: Millis = (1 << 46) - 1;

/// A field as it is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FieldText<'a> {
    pub(crate) key: Text<'a>,
    pub(crate) value: Text<'a>,
    pub(crate) deadline: Option<Millis>,
}

impl<'a> From<Field<'a>> for FieldText<'a> {
    #[inline]
    fn from(field: Field<'a>) -> Self {
        Self {
            key: Text::Borrowed(field.key),
            value: Text::Borrowed(field.value),
            deadline: field.deadline,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Hash(pub(crate) Hashtable);

impl Hash {
    /// The value that holds these fields, whose names are distinct.
    pub(crate) fn value(fields: &[Field], limits: PackLimits, seed: u64) -> Value<'static> {
        if let Some(bytes) = packed::encode(fields, limits) {
            return Value::packed::<Self>(bytes);
        }
        let mut table = Hashtable::new(fields.len(), limits, seed);
        fields.iter().for_each(|field| _ = table.insert(*field));
        Value::object(Self(table))
    }
}

impl Object for Hash {
    fn memory(&self) -> usize {
        self.0.memory()
    }

    fn is_empty(&self) -> bool {
        self.0.len() == 0
    }

    fn encoding(&self) -> &'static str {
        "hashtable"
    }

    fn duplicate(&self) -> Box<dyn Object> {
        Box::new(self.clone())
    }

    fn next_deadline(&self) -> Option<Millis> {
        self.0.next_deadline()
    }

    fn expired_parts(&self, now: Millis, limit: usize) -> Vec<Box<[u8]>> {
        let mut fields = self.0.expired(now, limit);
        fields.sort_by_key(|field| field.deadline);
        fields.iter().map(|field| field.key.into()).collect()
    }

    fn expire_parts(&mut self, now: Millis, limit: usize) -> usize {
        self.0.expire(now, limit)
    }
}

impl<'a> Stored<'a, Hash> {
    /// What a missing key stands for.
    pub(crate) const EMPTY: Self = Self::Packed(&[]);

    pub(crate) fn len(self) -> usize {
        match self {
            Self::Packed(bytes) => PackedHash::new(bytes).len(),
            Self::Object(hash) => hash.0.len(),
        }
    }

    /// A time before which no field expires, if any has a deadline.
    #[inline]
    fn next_deadline(self) -> Option<Millis> {
        match self {
            Self::Packed(bytes) => PackedHash::new(bytes).next_deadline(),
            Self::Object(hash) => hash.next_deadline(),
        }
    }

    #[inline]
    pub(crate) fn field(self, name: &[u8]) -> Option<FieldText<'a>> {
        match self {
            Self::Packed(bytes) => PackedHash::new(bytes).field(name),
            Self::Object(hash) => hash.0.get(name).map(FieldText::from),
        }
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = FieldText<'a>> {
        let (packed, table) = match self {
            Self::Packed(bytes) => (bytes, None),
            Self::Object(hash) => (&[][..], Some(&hash.0)),
        };
        let unpacked = table.into_iter().flat_map(Hashtable::iter);
        (PackedHash::new(packed).iter()).chain(unpacked.map(FieldText::from))
    }

    /// Gives the field at a position below `len()` in constant time.
    pub(crate) fn by_position(self) -> impl Fn(usize) -> FieldText<'a> {
        let listed: Vec<_> = match self {
            Self::Packed(bytes) if PackedHash::new(bytes).directory().is_none() => {
                self.iter().collect()
            }
            _ => Vec::new(),
        };
        move |position| match self {
            Self::Packed(bytes) if listed.is_empty() => PackedHash::new(bytes).nth(position),
            Self::Packed(_) => listed[position],
            Self::Object(hash) => hash.0.nth(position).into(),
        }
    }

    /// One step of a scan, and the next cursor. A packed hash takes one step.
    pub(crate) fn scan(self, cursor: u64, count: usize) -> (Vec<FieldText<'a>>, u64) {
        let Self::Object(hash) = self else {
            return (self.iter().collect(), 0);
        };
        let (found, next) = hash.0.scan(cursor, count);
        (found.into_iter().map(FieldText::from).collect(), next)
    }
}

impl Write<'_, Hash> {
    /// Sets a field's value and deadline. Tells whether the field is new.
    pub(crate) fn insert(&mut self, field: Field) -> bool {
        if let Some(deadline) = field.deadline {
            self.note_deadline(field.key, deadline, |hash| hash.field(field.key)?.deadline);
        }
        if let Some(hash) = self.object() {
            return hash.0.insert(field);
        }
        (self.insert_packed(field)).unwrap_or_else(|| self.unpack().0.insert(field))
    }

    #[cold]
    fn unpack(&mut self) -> &mut Hash {
        let (seed, limits) = (self.rng().u64(..), self.settings().hash_max_listpack);
        let mut table = Hashtable::new(self.get().len() + 1, limits, seed);
        for field in self.get().iter() {
            table.insert(Field {
                deadline: field.deadline,
                ..Field::new(&field.key, &field.value)
            });
        }
        self.set_object(Hash(table))
    }

    /// Sets fields, without deadlines. Tells how many are new.
    pub(crate) fn insert_all<'p>(
        &mut self,
        pairs: impl ExactSizeIterator<Item = (&'p [u8], &'p [u8])> + Clone,
    ) -> usize {
        let fields = pairs.map(|(name, value)| Field::new(name, value));
        if matches!(self.get(), Stored::Packed([])) && self.pack_all(fields.clone()) {
            return fields.len();
        }
        fields.filter(|field| self.insert(*field)).count()
    }

    /// Sets or clears the deadline of a field that exists.
    pub(crate) fn set_deadline(&mut self, name: &[u8], deadline: Option<Millis>) {
        if let Some(deadline) = deadline {
            self.note_deadline(name, deadline, |hash| hash.field(name)?.deadline);
        }
        match self.object() {
            Some(hash) => hash.0.set_deadline(name, deadline),
            None => self.set_packed_deadline(name, deadline),
        }
    }

    /// Tells whether the field was there.
    pub(crate) fn remove(&mut self, name: &[u8]) -> bool {
        match self.object() {
            Some(hash) => hash.0.remove(name),
            None => self.remove_packed(name),
        }
    }
}
