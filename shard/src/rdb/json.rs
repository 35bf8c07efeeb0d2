//! A JSON document, as RedisJSON saves it: one string, of text in version 3 and of CBOR in version 4.

use std::cell::RefCell;

use super::codec::Codec;
use super::module::{Input, ModuleCodec, STRING};
use super::write::steps::{Body, Step, object};
use super::write::stored;
use super::{Error, Loading, Result};
use crate::table::Spill;
use crate::types::json::{Document, Encoding, MAX_SIZE, decode, parse};
use crate::value::Value;

pub(crate) static CODEC: Codec = Codec::Module(ModuleCodec {
    versions: 3..=4,
    read,
    write: |entry, out| _ = out.string(&stored::<Document>(entry).root().encoded()),
    begin,
});

fn read(version: u16, input: &mut Input, _: &mut Loading) -> Result<Value<'static>> {
    let packed = match (version, input.string()?) {
        (3, text) => (str::from_utf8(&text).ok()).and_then(|text| parse(text, None).ok()),
        (_, item) => decode(&item),
    };
    let packed = packed.filter(|packed| packed.bytes.len() <= MAX_SIZE);
    packed.map(Document::value).ok_or(Error::Damaged)
}

struct DocumentBody(Option<RefCell<Encoding>>);

fn begin(value: &mut Spill, step: &mut Step) -> Box<dyn Body> {
    step.out.number(STRING);
    let encoding = object::<Document>(value).freeze(&step.freeze);
    Box::new(DocumentBody(Some(encoding.into())))
}

impl Body for DocumentBody {
    fn write(&mut self, _: &mut Spill, step: &mut Step) -> bool {
        let encoding = self.0.as_ref().expect("the value is frozen");
        let (len, size) = (encoding.borrow().len(), step.freeze.step.div_ceil(2));
        step.long_string((0..len.div_ceil(size), len), |number| {
            let block = number * size..len.min((number + 1) * size);
            encoding.borrow_mut().read(block).into()
        })
    }

    fn thaw(&mut self, value: &mut Spill) -> Box<dyn Send> {
        object::<Document>(value).thaw();
        Box::new(self.0.take())
    }
}

#[cfg(test)]
mod tests {
    use tessera_protocol::Frame;

    use crate::Settings;
    use crate::rdb::payload::seal;
    use crate::testing::Keyspace;

    #[test]
    fn both_versions_are_read_and_the_later_is_written() {
        let payload = |version: u8, body: &[u8]| {
            let id = b"\x07\x81\x45\xe2\x52\x38\xdf\x91\x2c";
            seal(
                [id, &[version, 5, body.len() as u8][..], body, &[0]].concat(),
                8,
            )
        };
        let written = Frame::Bulk(payload(4, b"\xa1\x61a\x82\x01\x21"));
        for (version, body, is_sound) in [
            (3, &br#"{"a": [1, -2]}"#[..], true),
            (4, b"\xa1\x61a\xd8\x48\x42\x01\xfe", true),
            (3, b"{", false),
            (4, b"", false),
            (2, b"1", false),
        ] {
            let mut keyspace = Keyspace::new(1, &Settings::default());
            keyspace.call(
                b"restore",
                [&b"k"[..], b"0", &payload(version, body)]
                    .into_iter()
                    .collect(),
            );
            let dumped = keyspace.call(b"dump", ["k"].into_iter().collect());
            assert_eq!(&dumped, if is_sound { &written } else { &Frame::NullBulk });
        }
    }
}
