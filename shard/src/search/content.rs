//! Hashes and JSON documents as an index reads them.

use std::any::Any;
use std::borrow::Cow;
use std::sync::Arc;

use tessera_search::content::{self, Content, Host, Image, JsonForm, JsonPath, Keyspace};
use tessera_search::definition::{KeyType, PathShape};
use tessera_search::index::NEVER;
use tessera_search::value::Value as Cell;

use crate::Millis;
use crate::memory::allocated_size;
use crate::table::Entry;
use crate::tables::Tables;
use crate::types::hash::{Hash, Visible};
use crate::types::json::{Document, Json, Path, Printer, Style, Values, View, Work};
use crate::types::text::Text;
use crate::value::{Object, Stored, ValueType};

pub(crate) const HOST: Host = Host {
    parse_path,
    allocated_size,
};

fn parse_path(text: &[u8]) -> Option<(JsonPath, PathShape)> {
    let path = Path::parse(str::from_utf8(text).ok()?, &mut Work::on(0)).ok()?;
    let shape = PathShape {
        single: path.is_root() || path.last().is_some(),
        ordered: path.is_ordered(),
    };
    Some((Arc::new(path), shape))
}

/// A key's value, if it is of a type that indexes take.
#[derive(Clone, Copy)]
pub(super) enum Live<'a> {
    Hash(Visible<'a>),
    Json(Json<'a>),
}

pub(super) fn key_type(entry: Entry) -> Option<KeyType> {
    match entry.kind() {
        Hash::KIND => Some(KeyType::Hash),
        Document::KIND => Some(KeyType::Json),
        _ => None,
    }
}

impl<'a> Live<'a> {
    fn of(entry: Entry<'a>, horizon: Millis) -> Option<Self> {
        Some(match key_type(entry)? {
            KeyType::Hash => Self::Hash(entry.typed::<Hash>().ok()?.visible(horizon)),
            KeyType::Json => Self::Json(entry.typed::<Document>().ok()?.root()),
        })
    }

    /// What is left of it at a time, and until when it stays so.
    pub(super) fn at(entry: Entry<'a>, now: Millis) -> Option<(Self, Millis)> {
        let live = Self::of(entry, now).filter(|_| !entry.is_expired(now))?;
        let inner = entry.inner_deadline().unwrap_or(NEVER);
        if let Self::Hash(hash) = live
            && inner < now
        {
            hash.iter().next()?;
        }
        Some((live, entry.deadline().unwrap_or(NEVER).min(inner.max(now))))
    }

    fn values(self, path: &JsonPath) -> Option<(Values<'a>, Work)> {
        let (Self::Json(root), Some(path)) = (self, path.downcast_ref::<Path>()) else {
            return None;
        };
        let mut work = Work::on(root.size());
        Some((path.select(root, &mut work).ok()?, work))
    }

    fn text(self, name: &[u8]) -> Option<Cow<'a, [u8]>> {
        let Self::Hash(hash) = self else {
            return None;
        };
        Some(match hash.get(name)? {
            Text::Borrowed(bytes) => bytes.into(),
            number => number.to_vec().into(),
        })
    }

    fn selected(self, path: &JsonPath) -> Option<Vec<content::Json<'a>>> {
        let outline = |value: Json<'a>| match value.view() {
            View::Array(array) => {
                content::Json::Array(array.entries().map(|(_, it)| scalar(it)).collect())
            }
            _ => scalar(value),
        };
        Some(self.values(path)?.0.into_iter().map(outline).collect())
    }
}

impl Content for Live<'_> {
    fn field(&self, name: &[u8]) -> Option<Cow<'_, [u8]>> {
        self.text(name)
    }

    fn each_field(&self, visit: &mut dyn FnMut(&[u8], &[u8])) {
        if let Self::Hash(hash) = self {
            hash.iter()
                .for_each(|field| visit(&field.key, &field.value));
        }
    }

    fn select(&self, path: &JsonPath) -> Option<Vec<content::Json<'_>>> {
        self.selected(path)
    }

    fn value(&self, path: &JsonPath, form: JsonForm) -> Option<Cell> {
        let (values, work) = self.values(path)?;
        let (first, most) = (*values.first()?, work.bytes_left());
        if form == JsonForm::First {
            return plain(first, most);
        }
        let first = match first.array() {
            Some(array) => array.entries().next()?.1,
            None => first,
        };
        let all = match form {
            JsonForm::Expanded if values.iter().map(|it| it.size()).sum::<usize>() > most => None,
            JsonForm::Expanded => Some(Cell::Array(values.into_iter().map(expanded).collect())),
            _ => printed(most, |it| it.array(values, Printer::value).ok()),
        };
        Some(Cell::matches(plain(first, most)?, all?))
    }
}

fn scalar(value: Json<'_>) -> content::Json<'_> {
    match value.view() {
        View::Null => content::Json::Null,
        View::Bool(is_so) => content::Json::Bool(is_so),
        View::Number(number) => content::Json::Number(number.to_f64()),
        View::String(text) => content::Json::String(text.into()),
        View::Array(_) | View::Object(_) => content::Json::Other,
    }
}

fn printed(most: usize, print: impl FnOnce(&mut Printer) -> Option<()>) -> Option<Cell> {
    let mut text = Vec::new();
    print(&mut Printer::new(&mut text, &Style::default(), most))?;
    Some(Cell::text(text))
}

/// An array or an object is its text.
fn plain(value: Json, most: usize) -> Option<Cell> {
    match value.container() {
        Some(_) => printed(most, |printer| printer.value(value).ok()),
        None => Some(expanded(value)),
    }
}

fn expanded(value: Json) -> Cell {
    match value.view() {
        View::Null => Cell::Null,
        View::Bool(is_so) => is_so.into(),
        View::Number(number) => number.to_f64().into(),
        View::String(text) => Cell::text(text),
        View::Array(array) => Cell::Array(array.entries().map(|(_, it)| expanded(it)).collect()),
        View::Object(object) => {
            let member = |(name, value)| (Cell::text(name), expanded(value));
            Cell::Map(object.entries().map(member).collect())
        }
    }
}

/// A copy of a value that is about to change.
enum Copied {
    PackedHash(Vec<u8>, Millis),
    Hash(Box<dyn Object>, Millis),
    PackedJson(Vec<u8>),
    Json(Document),
}

pub(super) fn image(entry: Entry, horizon: Millis) -> Option<Image> {
    Some(Box::new(match (key_type(entry)?, entry.bytes()) {
        (KeyType::Hash, Some(bytes)) => Copied::PackedHash(bytes.into(), horizon),
        (KeyType::Hash, None) => Copied::Hash(entry.object()?.duplicate(), horizon),
        (KeyType::Json, Some(bytes)) => Copied::PackedJson(bytes.into()),
        (KeyType::Json, None) => Copied::Json(entry.typed::<Document>().ok()?.draft()),
    }))
}

impl Copied {
    fn live(&self) -> Live<'_> {
        match self {
            Self::PackedHash(bytes, horizon) => {
                Live::Hash(Stored::<Hash>::Packed(bytes).visible(*horizon))
            }
            Self::Hash(object, horizon) => {
                let hash = (&**object as &dyn Any).downcast_ref::<Hash>();
                Live::Hash(Stored::Object(hash.expect("it is a hash's copy")).visible(*horizon))
            }
            Self::PackedJson(bytes) => Live::Json(Stored::<Document>::Packed(bytes).root()),
            Self::Json(document) => Live::Json(Stored::Object(document).root()),
        }
    }
}

impl Content for Copied {
    fn field(&self, name: &[u8]) -> Option<Cow<'_, [u8]>> {
        self.live().text(name)
    }

    fn each_field(&self, visit: &mut dyn FnMut(&[u8], &[u8])) {
        self.live().each_field(visit);
    }

    fn select(&self, path: &JsonPath) -> Option<Vec<content::Json<'_>>> {
        self.live().selected(path)
    }

    fn value(&self, path: &JsonPath, form: JsonForm) -> Option<Cell> {
        self.live().value(path, form)
    }
}

impl Keyspace for Tables {
    fn content(&self, key: &[u8], horizon: Millis) -> Option<Box<dyn Content + '_>> {
        Some(Box::new(Live::of(
            self.entry(super::DATABASE, key)?,
            horizon,
        )?))
    }
}
