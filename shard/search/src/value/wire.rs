//! Values as the nodes of a cluster send them.

use std::cell::Cell;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_bytes::Bytes;

use super::Value;

/// Above what a JSON document and the lists around it can have, and within any thread's stack.
const MAX_DEPTH: usize = 160;

thread_local! {
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// It borrows its parts when it is sent, and owns them when it is received.
#[derive(Serialize, Deserialize)]
enum Form<Text, One, Items, Pairs> {
    Null,
    Number(f64),
    Text(Text),
    Array(Items),
    Map(Pairs),
    Matches(One, One),
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let form = match self {
            Self::Null => Form::Null,
            Self::Number(number) => Form::Number(*number),
            Self::Text(text) => Form::Text(Bytes::new(text)),
            Self::Array(items) => Form::Array(&**items),
            Self::Map(pairs) => Form::Map(&**pairs),
            Self::Matches(matches) => Form::Matches(&matches.first, &matches.shown),
        };
        form.serialize(serializer)
    }
}

type Received<'a> = Form<&'a [u8], Value, Vec<Value>, Vec<(Value, Value)>>;

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let depth = DEPTH.get();
        if depth == MAX_DEPTH {
            return Err(D::Error::custom("a value is nested too deeply"));
        }
        DEPTH.set(depth + 1);
        let form = Received::deserialize(deserializer);
        DEPTH.set(depth);
        Ok(match form? {
            Form::Null => Self::Null,
            Form::Number(number) => Self::Number(number),
            Form::Text(text) => Self::text(text),
            Form::Array(items) => Self::Array(items.into()),
            Form::Map(pairs) => Self::Map(pairs.into()),
            Form::Matches(first, shown) => Self::matches(first, shown),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::{decode, encode};

    #[test]
    fn nesting_and_lengths_are_limited() {
        let nested = |depth| [&[3, 1].repeat(depth)[..], &[0]].concat();
        let deepest: Value = decode(&nested(MAX_DEPTH - 1)).unwrap();
        assert_eq!(encode(&deepest), nested(MAX_DEPTH - 1));
        assert!(decode::<Value>(&nested(1 << 20)).is_err());
        for kind in [2, 3, 4] {
            assert!(decode::<Value>(&encode(&(kind as u8, u64::MAX >> 1))).is_err());
        }
    }
}
