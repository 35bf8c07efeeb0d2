//! FT.GET and FT.MGET: the fields of those keys that are in an index.

use std::collections::BTreeMap;

use tessera_protocol::Reply;

use super::budget::{MAX_REPLY_BYTES, Watch, too_large};
use super::{Answer, Asking, Execution};
use crate::Result;
use crate::index::{DocumentId, View};

/// Names and values in turn.
type Fields = Vec<Vec<u8>>;

/// With `as_list` the reply is an array, with an element for each key.
pub fn documents(asking: Asking, keys: &[&[u8]], as_list: bool) -> Result<Execution> {
    let keys = Vec::from_iter(keys.iter().map(|key| key.to_vec()));
    let mut sorted = keys.clone();
    sorted.sort_unstable();
    let read = move |view: &View, watch: &Watch| {
        let found = view
            .find_all(&sorted)
            .into_iter()
            .filter(|id| view.sees(*id));
        let document = |id| {
            let fields = fields(view, id);
            watch.add_to_reply(size(&fields))?;
            Ok((view.documents.key(id).to_vec(), fields))
        };
        found.map(document).collect::<Result<Vec<_>>>()
    };
    asking
        .activity
        .note_use(&asking.schema.definition, asking.now);
    let timeout = asking.settings.timeout_ms;
    Ok(Execution::new(asking, timeout, async move |rounds| {
        let shares = rounds.ask(rounds.all(), read).await?;
        let found = BTreeMap::from_iter(shares.into_iter().flat_map(|(_, it)| it));
        // A key may be named many times.
        let mut sizes = keys.iter().filter_map(|key| found.get(key)).map(size);
        (sizes.try_fold(MAX_REPLY_BYTES, usize::checked_sub)).ok_or_else(too_large)?;
        Ok(Box::new(move |reply: &mut Reply| {
            if as_list {
                reply.array(keys.len());
            }
            keys.iter().for_each(|key| write(found.get(key), reply));
            Ok(())
        }) as Answer)
    }))
}

fn size(fields: &Fields) -> usize {
    fields.iter().map(|text| 16 + text.len()).sum()
}

/// Those that hold a document's language, score and payload are left out. JSON has none.
fn fields(view: &View, id: DocumentId) -> Fields {
    let (index, mut fields) = (&view.schema.definition, Fields::new());
    let special = [
        &index.language_field,
        &index.score_field,
        &index.payload_field,
    ];
    view.with_content(id, |content| {
        content.each_field(&mut |name, value| {
            if special.iter().all(|it| it.as_deref() != Some(name)) {
                fields.extend([name.to_vec(), value.to_vec()]);
            }
        });
        Some(())
    });
    fields
}

fn write(fields: Option<&Fields>, reply: &mut Reply) {
    let Some(fields) = fields else {
        return reply.null();
    };
    reply.array(fields.len());
    (fields.iter()).for_each(|text| reply.bulk_or_null(Some(text).filter(|text| !text.is_empty())));
}
