//! Large strings.

use std::ops::Range;

use super::steps::{Body, Step};
use crate::rdb::codec::Begun;
use crate::rdb::tag;
use crate::table::Spill;
use crate::types::frozen::Pages;

struct StringBody(Pages<u8>);

pub(crate) fn begin(string: &[u8], step: &mut Step) -> Begun {
    let pages = Pages::new([string.len()], &step.freeze);
    (tag::STRING, Box::new(StringBody(pages)))
}

impl Body for StringBody {
    fn write(&mut self, value: &mut Spill, step: &mut Step) -> bool {
        let (pages, live) = (&mut self.0, value.bytes().expect("it is a string"));
        let is_complete = step.long_string(pages.extent(0..1), |page| pages.read(page, |_| live));
        pages.release_before(step.first_block_needed().unwrap_or(0));
        is_complete
    }

    fn thaw(&mut self, _: &mut Spill) -> Box<dyn Send> {
        Box::new(())
    }

    fn preserve(&mut self, string: &[u8], range: Range<usize>) {
        self.0.preserve(0, string, range);
    }
}
