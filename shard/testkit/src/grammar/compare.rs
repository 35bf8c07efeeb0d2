//! When two servers' replies count as the same.

use std::mem::{discriminant, take};

use tessera_protocol::{Frame, parse_double};

use super::Command;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Compare {
    #[default]
    Exact,
    /// Items may come in any order, at every depth. A map's entries stay together.
    Unordered,
    /// The same, but a flat array is a list of pairs.
    Pairs,
    /// Numbers may differ by this much. Negative integers are codes, and must be equal.
    Within(f64),
    /// Only types, aggregates' lengths and errors must be equal.
    Shape,
}

impl Compare {
    pub fn agree(self, left: &Frame, right: &Frame) -> bool {
        if discriminant(left) != discriminant(right) {
            return false;
        }
        match (self, items(left).zip(items(right))) {
            _ if left == right => true,
            (Self::Exact, _) => false,
            (Self::Unordered | Self::Pairs, _) => self.sorted(left) == self.sorted(right),
            (_, Some((left, right))) => {
                left.len() == right.len()
                    && left
                        .iter()
                        .zip(right)
                        .all(|(left, right)| self.agree(left, right))
            }
            (Self::Shape, None) => !matches!(left, Frame::Error(_)),
            (Self::Within(tolerance), None) => (number(left).zip(number(right)))
                .is_some_and(|(left, right)| (left - right).abs() <= tolerance),
        }
    }

    /// The frame with its items in a standard order.
    pub fn sorted(self, frame: &Frame) -> Frame {
        let mut frame = frame.clone();
        self.sort(&mut frame);
        frame
    }

    fn sort(self, frame: &mut Frame) {
        let is_map = matches!(frame, Frame::Map(_));
        let (Frame::Array(list) | Frame::Set(list) | Frame::Push(list) | Frame::Map(list)) = frame
        else {
            return;
        };
        list.iter_mut().for_each(|item| self.sort(item));
        let flat = list.iter().all(|item| items(item).is_none());
        if is_map || (self == Self::Pairs && flat) {
            list.as_chunks_mut::<2>().0.sort();
        } else {
            list.sort();
        }
    }
}

fn items(frame: &Frame) -> Option<&[Frame]> {
    match frame {
        Frame::Array(items) | Frame::Set(items) | Frame::Push(items) | Frame::Map(items) => {
            Some(items)
        }
        _ => None,
    }
}

fn number(frame: &Frame) -> Option<f64> {
    match frame {
        Frame::Integer(value @ 0..) => Some(*value as f64),
        Frame::Bulk(text) | Frame::Double(text) => parse_double(text),
        _ => None,
    }
}

/// Compares one connection's replies in order, so that each of EXEC's results is compared in the
/// way of the command that was queued for it.
#[derive(Default)]
pub struct Judge {
    queued: Vec<Compare>,
}

impl Judge {
    pub fn agree(&mut self, command: &Command, expected: &Frame, actual: &Frame) -> bool {
        let is = |name: &[u8]| command.arguments[0].eq_ignore_ascii_case(name);
        match (expected, actual) {
            (Frame::Status(text), _) if text == b"QUEUED" => self.queued.push(command.compare),
            (Frame::Status(_), _) if is(b"MULTI") => self.queued.clear(),
            (Frame::Array(expected), Frame::Array(actual)) if is(b"EXEC") => {
                let mut ways = take(&mut self.queued).into_iter();
                return expected.len() == actual.len()
                    && (expected.iter().zip(actual)).all(|(expected, actual)| {
                        ways.next().unwrap_or_default().agree(expected, actual)
                    });
            }
            _ => {}
        }
        command.compare.agree(expected, actual)
    }
}
