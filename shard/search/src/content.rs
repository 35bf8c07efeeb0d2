//! How an index reads keys, which are the shard's.

use std::any::Any;
use std::borrow::Cow;
use std::sync::Arc;

use crate::definition::PathShape;
use crate::value::Value;

/// Milliseconds since the Unix epoch.
pub type Millis = i64;

/// A JSON path in the form that the shard evaluates.
pub type JsonPath = Arc<dyn Any + Send + Sync>;

/// What an index needs of its surroundings.
#[derive(Clone, Copy)]
pub struct Host {
    /// Gives `None` for a malformed path.
    pub parse_path: fn(&[u8]) -> Option<(JsonPath, PathShape)>,
    /// What a request for so many bytes takes from the allocator.
    pub allocated_size: fn(usize) -> usize,
}

/// As much of a JSON value as an index looks at.
pub enum Json<'a> {
    Null,
    Bool(bool),
    Number(f64),
    String(Cow<'a, [u8]>),
    /// An array inside one is `Other`.
    Array(Vec<Json<'a>>),
    Other,
}

/// How a reply shows what a JSON path selects.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum JsonForm {
    First,
    /// The text of an array of all.
    All,
    /// All, as RESP3 values.
    Expanded,
}

/// A hash or a JSON document. The methods for the other type find nothing.
pub trait Content {
    fn field(&self, name: &[u8]) -> Option<Cow<'_, [u8]>>;

    fn each_field(&self, visit: &mut dyn FnMut(&[u8], &[u8]));

    /// `None` if the path takes too much work.
    fn select(&self, path: &JsonPath) -> Option<Vec<Json<'_>>>;

    fn value(&self, path: &JsonPath, form: JsonForm) -> Option<Value>;
}

/// What a document was before a change.
pub type Image = Box<dyn Content + Send>;

/// One shard's keys.
pub trait Keyspace {
    /// Without the fields whose deadlines are before `horizon`.
    fn content(&self, key: &[u8], horizon: Millis) -> Option<Box<dyn Content + '_>>;
}
