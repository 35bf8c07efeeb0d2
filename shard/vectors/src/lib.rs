//! Distances between vectors, and a graph that finds the nearest ones. No I/O, threads or clock.
//!
//! A [`Space`] says what vectors are and how far apart. A [`Graph`] holds vectors of one space, and
//! any number of threads may change and search it at once.

mod graph;
mod kernels;
mod linking;
mod loading;
mod projection;
mod quantisation;
mod search;
mod space;
mod store;
mod walk;

pub use graph::{BeforeChange, Graph, MAX_LEVEL, MAX_M, Node, Reader};
pub use loading::{Links, MalformedLinks};
pub use projection::Projection;
pub use quantisation::Quantisation;
pub use search::{Found, Limits, Neighbour};
pub use space::{Element, MAX_DIMENSION, Metric, Space, Vector};
