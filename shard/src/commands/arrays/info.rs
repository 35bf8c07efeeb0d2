//! ARINFO.

use tessera_protocol::Reply;

use super::reply_index;
use crate::types::array::{Array, Layout, Slicing};
use crate::{Args, CommandError, CommandResult, Db};

/// ARINFO key [FULL]
pub(super) fn arinfo(db: &mut Db, mut args: Args, reply: &mut Reply) -> CommandResult {
    let (key, is_full) = (args.key()?, args.keyword("FULL"));
    args.finish()?;
    let slicing = Slicing::of(db.settings());
    let array = db.read::<Array>(key)?.ok_or(CommandError::NoSuchKey)?;
    let layout = Layout::of(array, slicing);
    let (Layout { dense, sparse, .. }, (size, directories)) = (&layout, layout.top_directory());
    let numbers = [
        ("count", array.count() as u64),
        ("len", array.len()),
        // As in Redis, a cursor that is past the last index shows as 0.
        ("next-insert-index", array.cursor() % u64::MAX),
        ("slices", dense.count + sparse.count),
        ("directory-size", size),
        ("super-dir-entries", directories),
        ("slice-size", slicing.size),
        ("dense-slices", dense.count),
        ("sparse-slices", sparse.count),
    ];
    let averages = [
        ("avg-dense-size", dense.capacity, dense.count),
        ("avg-dense-fill", dense.elements, dense.capacity),
        ("avg-sparse-size", sparse.capacity, sparse.count),
    ];
    let (numbers, averages) = match is_full {
        true => (&numbers[..], &averages[..]),
        false => (&numbers[..7], &[][..]),
    };
    reply.map(numbers.len() + averages.len());
    for (name, number) in numbers {
        reply.bulk(name);
        reply_index(reply, *number);
    }
    for (name, total, count) in averages {
        reply.bulk(name);
        reply.double(*total as f64 / (*count).max(1) as f64);
    }
    Ok(())
}
