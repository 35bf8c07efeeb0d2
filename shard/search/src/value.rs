//! The values in a row of results: how they convert, compare and print.

mod number;
mod text;
mod wire;

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use tessera_protocol::Reply;

pub use number::NumberText;
pub use text::Text;

/// A value of a row. A clone never allocates. A property that a row lacks is `None`, not `Null`.
///
/// `Eq`, `Ord` and `Hash` are those of sorting and grouping: a total order, in which null comes
/// before numbers, then texts, arrays and maps. Expressions use `compare` and `equals` instead.
#[derive(Clone, Debug, Default)]
pub enum Value {
    #[default]
    Null,
    Number(f64),
    Text(Text),
    Array(Arc<[Value]>),
    Map(Arc<[(Value, Value)]>),
    Matches(Arc<Matches>),
}

/// What a JSON path matched, from dialect 3 on.
#[derive(Debug)]
pub struct Matches {
    /// What sorting, grouping and expressions see.
    first: Value,
    /// What a reply shows.
    shown: Value,
}

/// How a reply shows values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    /// Numbers are strings.
    #[default]
    String,
    /// Numbers are integers or doubles.
    Expand,
}

impl Value {
    pub fn text(bytes: impl AsRef<[u8]>) -> Self {
        Self::Text(bytes.as_ref().into())
    }

    /// The matches of a JSON path from dialect 3 on. `first` is the first match, or its first
    /// element if it is an array. `shown` is the array of all matches: as JSON text, or as an
    /// `Array` for FORMAT EXPAND.
    pub fn matches(first: Self, shown: Self) -> Self {
        let first = first.plain().clone();
        Self::Matches(Arc::new(Matches { first, shown }))
    }

    /// The value that computations see, which is never `Matches`.
    pub fn plain(&self) -> &Self {
        match self {
            Self::Matches(matches) => &matches.first,
            _ => self,
        }
    }

    pub fn as_text(&self) -> Option<&[u8]> {
        match self.plain() {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// A number, or a text that is nothing but one.
    pub fn to_number(&self) -> Option<f64> {
        match self.plain() {
            Self::Number(number) => Some(*number),
            Self::Text(text) => number::parse(text),
            _ => None,
        }
    }

    pub fn is_true(&self) -> bool {
        match self.plain() {
            Self::Number(number) => *number != 0.0,
            Self::Text(text) => !text.is_empty(),
            Self::Array(items) => !items.is_empty(),
            _ => false,
        }
    }

    /// The elements of an array, or else the value alone.
    pub fn elements(&self) -> &[Self] {
        match self {
            Self::Array(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    /// The order of an expression's `<`, in which a text beside a number is read as a number.
    /// `None` if it is not one. Values with no order between them, such as NaN, count as equal.
    pub fn compare(&self, other: &Self) -> Option<Ordering> {
        use Value::{Array, Null, Number, Text};
        Some(match (self.plain(), other.plain()) {
            (Null, _) | (_, Null) | (Text(_), Text(_)) => self.cmp(other),
            (Number(_) | Text(_), Number(_) | Text(_)) => {
                (self.to_number()?.partial_cmp(&other.to_number()?)).unwrap_or(Ordering::Equal)
            }
            (Array(left), Array(right)) => {
                let mut orders = left.iter().zip(&**right).map(|(a, b)| a.compare(b));
                (orders.find(|order| *order != Some(Ordering::Equal)))
                    .unwrap_or(Some(left.len().cmp(&right.len())))?
            }
            (Text(text), _) => text.len().cmp(&0),
            (_, Text(text)) => 0.cmp(&text.len()),
            _ => Ordering::Equal,
        })
    }

    /// An expression's `==`.
    pub fn equals(&self, other: &Self) -> bool {
        self.compare(other) == Some(Ordering::Equal)
    }

    pub fn write(&self, format: Format, reply: &mut Reply) {
        match self {
            Self::Null => reply.null(),
            Self::Number(number) => match (format, number::whole(*number)) {
                (Format::String, _) => reply.bulk(NumberText::new(*number)),
                (Format::Expand, Some(whole)) => reply.integer(whole),
                (Format::Expand, None) => reply.double(*number),
            },
            Self::Text(text) => reply.bulk(&**text),
            Self::Array(items) => {
                reply.array(items.len());
                items.iter().for_each(|item| item.write(format, reply));
            }
            Self::Map(pairs) => {
                reply.map(pairs.len());
                for (name, value) in &**pairs {
                    name.write(format, reply);
                    value.write(format, reply);
                }
            }
            Self::Matches(matches) => matches.shown.write(format, reply),
        }
    }

    /// Writes the value as WITHSORTKEYS shows it: `#` and a number, `$` and a text, or null.
    pub fn write_sort_key(&self, reply: &mut Reply) {
        match self.plain() {
            Self::Number(number) => {
                reply.bulk([b"#", NumberText::with_digits(*number, 17).as_ref()].concat());
            }
            Self::Text(text) => reply.bulk([b"$", &**text].concat()),
            _ => reply.null(),
        }
    }

    /// The bytes that the value holds on the heap, counting shared ones in full.
    pub fn memory(&self) -> usize {
        let whole = |value: &Self| size_of::<Self>() + value.memory();
        match self {
            Self::Null | Self::Number(_) => 0,
            Self::Text(text) => text.memory(),
            Self::Array(items) => items.iter().map(whole).sum(),
            Self::Map(pairs) => pairs.iter().map(|(a, b)| whole(a) + whole(b)).sum(),
            Self::Matches(matches) => whole(&matches.first) + whole(&matches.shown),
        }
    }

    fn rank(&self) -> u8 {
        match self.plain() {
            Self::Null => 0,
            Self::Number(_) => 1,
            Self::Text(_) => 2,
            Self::Array(_) => 3,
            Self::Map(_) | Self::Matches(_) => 4,
        }
    }
}

impl From<f64> for Value {
    fn from(number: f64) -> Self {
        Self::Number(number)
    }
}

impl From<bool> for Value {
    fn from(truth: bool) -> Self {
        Self::Number(f64::from(u8::from(truth)))
    }
}

impl Ord for Value {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self.plain(), other.plain()) {
            (Self::Number(a), Self::Number(b)) => {
                (a.partial_cmp(b)).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()))
            }
            (Self::Text(a), Self::Text(b)) => (**a).cmp(b),
            (Self::Array(a), Self::Array(b)) => a.cmp(b),
            (Self::Map(a), Self::Map(b)) => a.cmp(b),
            _ => self.rank().cmp(&other.rank()),
        }
    }
}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self.plain() {
            // Adding zero gives both zeros the same bits.
            Self::Number(number) if !number.is_nan() => (number + 0.0).to_bits().hash(state),
            Self::Text(text) => (**text).hash(state),
            Self::Array(items) => items.hash(state),
            Self::Map(pairs) => pairs.hash(state),
            other => other.rank().hash(state),
        }
    }
}

/// The order of two rows by one sort key. A missing value comes last in both directions.
pub fn sort_order(a: Option<&Value>, b: Option<&Value>, descending: bool) -> Ordering {
    match (a, b) {
        (Some(a), Some(b)) if descending => b.cmp(a),
        (Some(a), Some(b)) => a.cmp(b),
        _ => a.is_none().cmp(&b.is_none()),
    }
}

#[cfg(test)]
mod tests {
    use std::hash::BuildHasher;

    use super::*;

    #[test]
    fn a_value_is_three_words() {
        assert_eq!(size_of::<Option<Value>>(), 24);
    }

    #[test]
    fn sorting_is_a_total_order() {
        let rising = [
            Value::Null,
            f64::NEG_INFINITY.into(),
            9.0.into(),
            Value::matches(10.0.into(), Value::text("[10,1]")),
            f64::NAN.into(),
            Value::text("10"),
            Value::text("9"),
            Value::text("a text that is too long to be held inline"),
            Value::Array([].into()),
        ];
        for (i, a) in rising.iter().enumerate() {
            for (j, b) in rising.iter().enumerate() {
                assert_eq!(a.cmp(b), i.cmp(&j), "{a:?} {b:?}");
            }
            assert!(sort_order(Some(a), None, true).is_lt());
            assert!(sort_order(Some(a), None, false).is_lt());
        }
    }

    #[test]
    fn equal_values_hash_alike() {
        let hash = |value| foldhash::fast::FixedState::default().hash_one::<Value>(value);
        assert_eq!(hash(0.0.into()), hash((-0.0).into()));
        assert_eq!(hash(f64::NAN.into()), hash((-f64::NAN).into()));
        assert_eq!(
            hash(Value::matches(1.0.into(), Value::Null)),
            hash(1.0.into())
        );
    }
}
