//! A vector set, as Redis saves it. Quoted fields are strings, and the others are numbers.
//!
//! ```text
//! set:     | dimension | size | M << 8, quantisation | flags | [input dimension | "matrix"] | element ... |
//! element: | "name" | ["attributes"] | "vector" | count of the rest | id | version << 24, level | layer ... |
//!          | scale << 32, norm |
//! layer:   | count | capacity | id ... | [worst link] |
//! ```
//!
//! Only elements of version 1 have worst links. Version 0 is written, and Redis then finds them itself.

use std::collections::HashMap;

use tessera_vectors::{Links, MAX_LEVEL, Node, Projection, Quantisation, Vector};

use super::codec::Codec;
use super::module::{Input, ModuleCodec, Output, STRING};
use super::write::steps::{Body, OutputField, Step, object};
use super::write::{Writer, stored_object};
use super::{Error, Result, ensure};
use crate::table::{Entry, Spill};
use crate::types::vector_set::{Element, Saved, VectorSet};
use crate::value::{Object, Value};

pub(crate) static CODEC: Codec = Codec::Module(ModuleCodec {
    versions: 0..=0,
    read: |_, input, _| read(input).map(Value::object),
    write,
    begin,
});

const HAS_PROJECTION: usize = 1;
const HAS_ATTRIBUTES: usize = 2;
const QUANTISATIONS: [Quantisation; 3] =
    [Quantisation::None, Quantisation::Q8, Quantisation::Binary];
/// The earliest files leave M as 0.
const FORMER_M: usize = 16;

fn number(input: &mut Input) -> Result<usize> {
    Ok(input.unsigned()? as usize)
}

fn read(input: &mut Input) -> Result<VectorSet> {
    let (dimension, len) = (number(input)?, number(input)?);
    let (form, flags) = (number(input)?, number(input)?);
    let quantisation = *QUANTISATIONS.get(form & 0xff).ok_or(Error::Damaged)?;
    let m = Some(form >> 8 & 0xffff)
        .filter(|m| *m > 0)
        .unwrap_or(FORMER_M);
    let mut projection = None;
    if flags & HAS_PROJECTION != 0 {
        let input_dimension = number(input)?;
        let matrix = Projection::from_bytes(input.string()?, input_dimension, dimension);
        projection = Some(matrix.ok_or(Error::Damaged)?);
    }
    let mut set = VectorSet::new(quantisation, dimension, m, projection).ok_or(Error::Damaged)?;
    ensure(len > 0)?;

    let (mut nodes, mut linked_ids) = (HashMap::new(), Vec::new());
    for _ in 0..len {
        let name = input.string()?;
        let attributes = (flags & HAS_ATTRIBUTES != 0)
            .then(|| input.string())
            .transpose()?;
        let bytes = input.string()?.into();
        let numbers: Result<Vec<_>> = (0..input.unsigned()?).map(|_| input.unsigned()).collect();
        let (id, layers, floats) = parse_numbers(&numbers?).ok_or(Error::Damaged)?;
        let [norm, scale] = [floats, floats >> 32].map(|bits| f32::from_bits(bits as u32));
        // Redis leaves the scale uninitialised unless it is used.
        let scale = if quantisation == Quantisation::Q8 {
            scale
        } else {
            0.0
        };

        let (element, before) = (
            Element::new(&name, &attributes.unwrap_or_default(), norm),
            set.memory(),
        );
        let node = set.push_unlinked(element, &Vector { bytes, scale }, layers.len() - 1);
        input.expand(set.memory() - before)?;
        ensure(id > 0 && nodes.insert(id, node.ok_or(Error::Damaged)?).is_none())?;
        set.insertions = set.insertions.max(id);
        linked_ids.push(layers);
    }
    let resolve = |ids: Vec<u64>| ids.iter().map(|id| nodes.get(id).copied()).collect();
    let links = (linked_ids.into_iter()).map(|layers| layers.into_iter().map(resolve).collect());
    let links: Option<Vec<Links>> = links.collect();
    set.connect(links.ok_or(Error::Damaged)?)
        .or(Err(Error::Damaged))?;
    Ok(set)
}

/// An element's id, those that it links to in each layer, and its two floats.
fn parse_numbers(numbers: &[u64]) -> Option<(u64, Vec<Vec<u64>>, u64)> {
    let (&[id, form], mut rest) = numbers.split_first_chunk()?;
    let (version, level) = (form as usize >> 24 & 0xff, form as usize & 0xff);
    if version > 1 || level > MAX_LEVEL {
        return None;
    }
    let layers = (0..=level).map(|_| {
        let count = rest.split_off(..2)?[0];
        let ids = rest.split_off(..count as usize)?;
        rest.split_off(..version).map(|_| ids.to_vec())
    });
    Some((id, layers.collect::<Option<_>>()?, *rest.first()?))
}

/// What writing the elements needs to know of the set.
struct Layout {
    m: usize,
    has_attributes: bool,
    /// The ids follow the numbers and end at the count of insertions, which is thus saved too.
    first_id: usize,
}

impl Layout {
    /// Writes what comes before the matrix.
    fn begin(set: &VectorSet, out: &mut Output) -> Self {
        let (m, has_attributes) = (set.graph().m(), set.with_attributes() > 0);
        let flags = HAS_PROJECTION * usize::from(set.projection.is_some())
            + HAS_ATTRIBUTES * usize::from(has_attributes);
        out.unsigned(&[
            set.dimension(),
            set.len(),
            m << 8 | set.quantisation as usize,
            flags,
        ]);
        if let Some(projection) = &set.projection {
            out.unsigned(&[projection.input_dimension()]);
        }
        let first_id = set.insertions as usize - set.len() + 1;
        Self {
            m,
            has_attributes,
            first_id,
        }
    }

    fn strings<'a>(&self, saved: &'a Saved) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let Element {
            name, attributes, ..
        } = saved.element;
        let attributes = (self.has_attributes).then(|| attributes.as_deref().unwrap_or_default());
        [Some(&**name), attributes, Some(&*saved.vector.bytes)]
            .into_iter()
            .flatten()
    }

    fn write_numbers(&self, saved: &Saved, out: &mut Output) {
        let id = |node: &Node| self.first_id + *node as usize;
        let count = 3 + saved
            .links
            .iter()
            .map(|links| 2 + links.len())
            .sum::<usize>();
        out.unsigned(&[count, id(&saved.node), saved.links.len() - 1]);
        for (layer, links) in saved.links.iter().enumerate() {
            out.unsigned(&[links.len(), self.m << usize::from(layer == 0)]);
            links.iter().for_each(|link| _ = out.unsigned(&[id(link)]));
        }
        let [scale, norm] = [saved.vector.scale, saved.element.norm].map(|x| x.to_bits() as usize);
        out.unsigned(&[scale << 32 | norm]);
    }
}

fn write(entry: Entry, out: &mut Output) {
    let set: &VectorSet = stored_object(entry);
    let (layout, reader) = (Layout::begin(set, out), set.graph().read());
    if let Some(projection) = &set.projection {
        out.string(projection.bytes());
    }
    for saved in reader.nodes().map(|node| set.saved(&reader, node)) {
        layout
            .strings(&saved)
            .for_each(|string| _ = out.string(string));
        layout.write_numbers(&saved, out);
    }
}

struct SetBody {
    layout: Layout,
    is_past_matrix: bool,
}

fn begin(value: &mut Spill, step: &mut Step) -> Box<dyn Body> {
    let set: &mut VectorSet = object(value);
    set.freeze(&step.freeze);
    Box::new(SetBody {
        layout: Layout::begin(set, &mut Output(&mut step.out)),
        is_past_matrix: false,
    })
}

fn string_field(bytes: &[u8]) -> [OutputField<'_>; 2] {
    [OutputField::Number(STRING), OutputField::String(bytes)]
}

impl Body for SetBody {
    fn write(&mut self, value: &mut Spill, step: &mut Step) -> bool {
        let set: &mut VectorSet = object(value);
        if let Some(projection) = set.projection.as_ref().filter(|_| !self.is_past_matrix) {
            self.is_past_matrix = step.element(&string_field(projection.bytes()));
            return false;
        }
        let mut numbers = Writer::default();
        while step.has_room() {
            let reader = set.graph().read();
            let Some(saved) = set.frozen_element(&reader) else {
                return true;
            };
            numbers.0.clear();
            self.layout.write_numbers(&saved, &mut Output(&mut numbers));
            let mut fields = Vec::from_iter(self.layout.strings(&saved).flat_map(string_field));
            fields.push(OutputField::Raw(&numbers.0));
            if !step.element(&fields) {
                return false;
            }
            drop(reader);
            set.advance_frozen();
        }
        false
    }

    fn thaw(&mut self, value: &mut Spill) -> Box<dyn Send> {
        Box::new(object::<VectorSet>(value).thaw())
    }
}
