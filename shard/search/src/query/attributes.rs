//! `=>{$weight: 2; $slop: 1}`

use super::lexer::Class;
use super::parser::Parser;
use super::syntax::{Expr, Op, VectorClause};
use crate::Result;
use crate::words::{Code, choose, parse_decimal};

impl Parser<'_> {
    /// Reads an arrow and its attributes. Those of a stop word are not looked at.
    pub(super) fn attributes(&mut self, target: Option<&mut Expr>) -> Result {
        self.expect(Class::Arrow)?;
        self.expect_sign(b'{')?;
        let mut attributes = Vec::new();
        loop {
            if let Some(name) = self.take(Class::Param) {
                self.expect_sign(b':')?;
                let value = self.value()?;
                let value = if value.is_param {
                    self.param(value.text)?
                } else {
                    value.text
                };
                attributes.push((name.text, value));
            }
            if !self.take_sign(b';') {
                break;
            }
        }
        self.expect_sign(b'}')?;
        let Some(target) = target else { return Ok(()) };
        attributes
            .into_iter()
            .try_for_each(|(name, value)| self.apply(target, name, value))
    }

    fn apply(&mut self, target: &mut Expr, name: &[u8], value: &[u8]) -> Result {
        let invalid =
            || Code::Syntax.error([b"Invalid value (", value, b") for `", name, b"`"].concat());
        let flag = || {
            choose(
                &[("true", true), ("1", true), ("false", false), ("0", false)],
                value,
            )
            .ok_or_else(invalid)
        };
        match (&name.to_ascii_lowercase()[..], &mut target.op) {
            _ if value.is_empty() => return Err(invalid()),
            (b"weight", _) => {
                target.weight = Some(
                    parse_decimal(value)
                        .filter(|weight| *weight >= 0.0)
                        .ok_or_else(invalid)?,
                )
            }
            (b"slop", _) => {
                let slop = str::from_utf8(value)
                    .ok()
                    .and_then(|value| value.parse::<i64>().ok());
                let slop = slop.filter(|slop| *slop >= -1).ok_or_else(invalid)?;
                target.slop = slop.min(i32::MAX.into()).try_into().ok();
            }
            (b"inorder", _) => target.in_order = Some(flag()?),
            (b"phonetic", _) => target.phonetic = Some(flag()?),
            (b"yield_distance_as", Op::Vector(clause)) => self.name_distance(clause, value),
            (b"shard_k_ratio", Op::Vector(_)) => check_shard_ratio(value)?,
            (b"ef_runtime" | b"epsilon" | b"hybrid_policy" | b"batch_size", Op::Vector(clause)) => {
                clause.arguments.push((name.to_vec(), value.to_vec()));
            }
            _ => return Err(Code::OptionInvalid.around("Invalid attribute ", name, "")),
        }
        Ok(())
    }

    fn name_distance(&mut self, clause: &mut VectorClause, name: &[u8]) {
        let default = self.default_distance(clause.field);
        if let Some(earlier) = clause.distance.replace(name.to_vec())
            && !earlier.eq_ignore_ascii_case(&default)
        {
            let twice = [
                b"Distance field was specified twice for vector query: ",
                &earlier[..],
                b" and ",
                name,
            ];
            self.later::<()>(Err(Code::FieldDup.error(twice.concat())));
        }
    }
}

/// The ratio lets a node of a cluster give fewer than K results. Here each always gives K.
fn check_shard_ratio(value: &[u8]) -> Result {
    match parse_decimal(value) {
        Some(ratio) if ratio > 0.0 && ratio <= 1.0 => Ok(()),
        Some(ratio) => Err(Code::QueryBad.error(format!(
            "Invalid shard k ratio value: Shard k ratio must be greater than 0 and at most 1 (got {})",
            super::explain::general(ratio)
        ))),
        None => Err(Code::QueryBad.around("Invalid shard k ratio value '", value, "'")),
    }
}
