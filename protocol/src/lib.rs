//! The Redis wire protocol (RESP2 and RESP3), its number formats and its hash slots. No I/O.

mod double;
mod extended;
mod frame;
mod head;
mod integer;
mod output;
mod reply;
mod request;
mod shared;
mod slot;
mod words;

pub use double::{DoubleText, parse_double, parse_double_leniently};
pub use extended::{Decimal, Extended};
pub use frame::{Frame, FrameError, encode_request};
pub use head::Head;
pub use integer::{IntegerText, parse_integer};
pub use output::{Inserts, Output};
pub use reply::{Aggregate, Protocol, Reply, write_header};
pub use request::{Limits, Parsed, ProtocolError, RequestParser, Span};
pub use shared::Shared;
pub use slot::{SLOTS, hash_tag, slot};
pub use words::{UnbalancedQuotes, split_words};
