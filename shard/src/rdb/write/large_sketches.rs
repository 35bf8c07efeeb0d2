//! The probabilistic types in steps. The bytes are those of [`super::sketches`].

use std::borrow::Cow;
use std::collections::VecDeque;
use std::ops::Range;

use super::Writer;
use super::sketches::{
    heap_bytes, item_bytes, word_bytes, write_bloom_with, write_count_min_head, write_cuckoo_with,
    write_t_digest_head, write_top_k_head,
};
use super::steps::{Body, OutputField, Step, object};
use crate::rdb::module::{Output, STRING};
use crate::rdb::sketches::HEAP_ENTRY;
use crate::table::Spill;
use crate::types::bloom::{ARRAYS_PER_LAYER, Bloom};
use crate::types::count_min::CountMin;
use crate::types::cuckoo::Cuckoo;
use crate::types::frozen::Paged;
use crate::types::sketch::Grid;
use crate::types::t_digest::TDigest;
use crate::types::top_k::TopK;

/// What merging a digest's node costs, in bytes of a step.
const COST_OF_A_NODE: usize = 16;

trait Word: Clone {
    fn bytes(words: Cow<'_, [Self]>) -> Cow<'_, [u8]>;
}

impl Word for u8 {
    fn bytes(words: Cow<'_, [Self]>) -> Cow<'_, [u8]> {
        words
    }
}

impl Word for u32 {
    fn bytes(words: Cow<'_, [Self]>) -> Cow<'_, [u8]> {
        word_bytes(&words).into()
    }
}

impl Word for [u32; 2] {
    fn bytes(words: Cow<'_, [Self]>) -> Cow<'_, [u8]> {
        word_bytes(words.as_flattened()).into()
    }
}

/// The fields of a sketch, with gaps for the strings that are made of its arrays.
#[derive(Default)]
struct Plan {
    out: Writer,
    /// Each string's arrays, and the bytes before it.
    strings: VecDeque<(Vec<u8>, Range<usize>)>,
}

impl Plan {
    fn new(write: impl FnOnce(&mut Output, &mut dyn FnMut(&mut Output, Range<usize>))) -> Self {
        let mut plan = Self::default();
        write(&mut Output(&mut plan.out), &mut |out, arrays| {
            let before = std::mem::take(&mut out.0.number(STRING).0);
            plan.strings.push_back((before, arrays));
        });
        plan
    }
}

struct ArraysBody<T> {
    arrays: fn(&mut Spill) -> &mut T,
    plan: Plan,
}

impl<T: Paged<Word: Word> + 'static> ArraysBody<T> {
    fn new(value: &mut Spill, arrays: fn(&mut Spill) -> &mut T, plan: Plan, step: &Step) -> Self {
        arrays(value).freeze_arrays(&step.freeze);
        Self { arrays, plan }
    }
}

impl<T: Paged<Word: Word> + 'static> Body for ArraysBody<T> {
    fn write(&mut self, value: &mut Spill, step: &mut Step) -> bool {
        let sketch = (self.arrays)(value);
        while let Some((before, arrays)) = self.plan.strings.front_mut() {
            step.put(|out| _ = out.raw(&std::mem::take(before)));
            let (pages, words) = sketch.pages().get().extent(arrays.clone());
            let (end, len) = (pages.end, words * size_of::<T::Word>());
            let is_complete =
                step.long_string((pages, len), |page| Word::bytes(sketch.frozen_page(page)));
            let first_needed = step.first_block_needed().unwrap_or(end);
            sketch.pages_mut().get_mut().release_before(first_needed);
            if !is_complete {
                return false;
            }
            self.plan.strings.pop_front();
        }
        step.out.raw(&std::mem::take(&mut self.plan.out.0));
        true
    }

    fn thaw(&mut self, value: &mut Spill) -> Box<dyn Send> {
        Box::new((self.arrays)(value).pages_mut().thaw())
    }
}

pub(crate) fn begin_bloom(value: &mut Spill, step: &mut Step) -> Box<dyn Body> {
    let plan = Plan::new(|out, string| {
        write_bloom_with(object(value), out, |out, layer| {
            string(
                out,
                layer * ARRAYS_PER_LAYER..(layer + 1) * ARRAYS_PER_LAYER,
            );
        });
    });
    Box::new(ArraysBody::new(value, object::<Bloom>, plan, step))
}

pub(crate) fn begin_cuckoo(value: &mut Spill, step: &mut Step) -> Box<dyn Body> {
    let plan = Plan::new(|out, string| {
        write_cuckoo_with(object(value), out, |out, table, _| {
            string(out, table..table + 1)
        });
    });
    Box::new(ArraysBody::new(value, object::<Cuckoo>, plan, step))
}

pub(crate) fn begin_count_min(value: &mut Spill, step: &mut Step) -> Box<dyn Body> {
    let plan = Plan::new(|out, string| {
        write_count_min_head(object(value), out);
        string(out, 0..1);
    });
    let grid: fn(&mut Spill) -> &mut _ = |value| object::<CountMin>(value).grid_mut();
    Box::new(ArraysBody::new(value, grid, plan, step))
}

struct TopKBody {
    cells: ArraysBody<Grid<[u32; 2]>>,
    draws: u64,
    /// The heap's pages and its length in bytes, until it has been written.
    heap: Option<(Range<usize>, usize)>,
    /// The pages whose items are due, and how many items of the first have been written.
    pages: Range<usize>,
    written: usize,
    /// An item that takes several steps.
    item: Option<Vec<u8>>,
}

pub(crate) fn begin_top_k(value: &mut Spill, step: &mut Step) -> Box<dyn Body> {
    let plan = Plan::new(|out, string| {
        write_top_k_head(object(value), out);
        string(out, 0..1);
        out.0.number(STRING);
    });
    let sketch: &mut TopK = object(value);
    let pages = sketch.leaders_mut().freeze(&step.freeze);
    let body = TopKBody {
        draws: sketch.draws(),
        heap: Some((pages.clone(), sketch.k() * HEAP_ENTRY)),
        pages,
        written: 0,
        item: None,
        cells: ArraysBody::new(value, |value| object::<TopK>(value).grid_mut(), plan, step),
    };
    Box::new(body)
}

impl Body for TopKBody {
    fn write(&mut self, value: &mut Spill, step: &mut Step) -> bool {
        if !self.cells.write(value, step) {
            return false;
        }
        let leaders = object::<TopK>(value).leaders_mut();
        if let Some(extent) = self.heap.clone() {
            let block = |page| {
                let spare = if page == 0 { self.draws } else { 0 };
                heap_bytes(leaders.frozen_page(page).into_iter(), spare).into()
            };
            if !step.long_string(extent, block) {
                return false;
            }
            self.heap = None;
        }
        while !self.pages.is_empty() {
            for (item, ..) in &leaders.frozen_page(self.pages.start)[self.written..] {
                let item = self.item.get_or_insert_with(|| item_bytes(item));
                if !(step.has_room()
                    && step.element(&[OutputField::Number(STRING), OutputField::String(item)]))
                {
                    return false;
                }
                (self.item, self.written) = (None, self.written + 1);
            }
            leaders.release_page(self.pages.start);
            (self.pages.start, self.written) = (self.pages.start + 1, 0);
        }
        true
    }

    fn thaw(&mut self, value: &mut Spill) -> Box<dyn Send> {
        let leaders = object::<TopK>(value).leaders_mut().thaw();
        Box::new((leaders, self.cells.thaw(value)))
    }
}

struct TDigestBody {
    nodes: usize,
    /// Means, and then weights.
    written: usize,
}

pub(crate) fn begin_t_digest(value: &mut Spill, step: &mut Step) -> Box<dyn Body> {
    let digest: &mut TDigest = object(value);
    write_t_digest_head(digest, &mut Output(&mut step.out));
    digest.freeze(&step.freeze);
    let (nodes, written) = (digest.nodes(), 0);
    Box::new(TDigestBody { nodes, written })
}

impl Body for TDigestBody {
    fn write(&mut self, value: &mut Spill, step: &mut Step) -> bool {
        let digest: &mut TDigest = object(value);
        if digest.sort_frozen() {
            return false;
        }
        while self.written < 2 * self.nodes {
            let (mean, weight) = digest.next_frozen().expect("it has nodes");
            self.written += 1;
            let number = if self.written <= self.nodes {
                mean
            } else {
                weight as f64
            };
            step.spent += COST_OF_A_NODE;
            if !step.put(|out| _ = Output(out).double(number)) {
                return false;
            }
        }
        true
    }

    fn thaw(&mut self, value: &mut Spill) -> Box<dyn Send> {
        Box::new(object::<TDigest>(value).thaw())
    }
}
