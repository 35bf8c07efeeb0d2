//! Suggestions, as RediSearch saves them.
//!
//! ```text
//! | count | suggestion ... |      suggestion: | text, 0 | score | payload, 0 | a count that only indexes use |
//! ```
//!
//! Version 0 ends a suggestion at its score, and version 1 at its payload.

use super::codec::Codec;
use super::module::{Input, ModuleCodec, Output};
use super::write::steps::{Body, Step, object};
use super::write::stored_object;
use super::{Error, Result};
use crate::table::Spill;
use crate::types::suggestions::{Suggestion, Suggestions, Text};
use crate::value::Value;

pub(crate) static CODEC: Codec = Codec::Module(ModuleCodec {
    versions: 0..=2,
    read: |version, input, _| read(version, input).map(Value::object),
    write: |entry, out| {
        let all: &Suggestions = stored_object(entry);
        out.unsigned(&[all.len()]);
        all.iter()
            .for_each(|(text, suggestion)| write(text, suggestion, out));
    },
    begin: |value, step| {
        let all: &mut Suggestions = object(value);
        all.freeze(&step.freeze);
        Output(&mut step.out).unsigned(&[all.len()]);
        Box::new(SuggestionsBody)
    },
});

fn terminated(input: &mut Input) -> Result<Vec<u8>> {
    let mut bytes = input.string()?;
    bytes.pop().map(|_| bytes).ok_or(Error::Damaged)
}

fn read(version: u16, input: &mut Input) -> Result<Suggestions> {
    let mut all = Suggestions::default();
    for _ in 0..input.unsigned()? {
        let (text, score) = (Text::new(&terminated(input)?), input.double()? as f32);
        let payload = (version >= 1).then(|| terminated(input)).transpose()?;
        if version >= 2 {
            input.unsigned()?;
        }
        all.insert(
            text,
            Suggestion {
                score,
                payload: payload.unwrap_or_default().into(),
            },
        );
    }
    if all.len() == 0 {
        Err(Error::Empty)
    } else {
        Ok(all)
    }
}

fn write(text: &Text, suggestion: &Suggestion, out: &mut Output) {
    out.string(&[text.bytes(), b"\0"].concat())
        .double(suggestion.score.into());
    out.string(&[&suggestion.payload[..], b"\0"].concat())
        .unsigned(&[0]);
}

struct SuggestionsBody;

impl Body for SuggestionsBody {
    fn write(&mut self, value: &mut Spill, step: &mut Step) -> bool {
        object::<Suggestions>(value).read_frozen(|text, suggestion| {
            step.put(|out| _ = suggestion.inspect(|it| write(text, it, &mut Output(out))))
        })
    }

    fn thaw(&mut self, value: &mut Spill) -> Box<dyn Send> {
        Box::new(object::<Suggestions>(value).thaw())
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use crate::Settings;
    use crate::testing::{Keyspace, load};

    #[test]
    fn a_snapshot_has_the_suggestions_of_its_instant() {
        let (mut keyspace, rng) = (
            Keyspace::new(1, &Settings::default()),
            &mut Rng::with_seed(1),
        );
        (0..1000).for_each(|_| _ = keyspace.run("ft.sugadd a W### 1# PAYLOAD ##", rng));
        let before = keyspace.data();
        keyspace.begin(256);
        while keyspace.step(rng) {
            for line in [
                "ft.sugadd a W### 2 INCR",
                "ft.sugadd a w### 1",
                "ft.sugdel a W###",
            ] {
                keyspace.run(line, rng);
            }
        }
        assert!(keyspace.pieces > 20);
        assert_eq!(load(&keyspace.finish()), before);
    }
}
