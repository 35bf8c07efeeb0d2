//! The first round: what each shard has of a query's terms, and the sums.

use std::collections::BTreeSet;
use std::sync::Arc;

use tessera_protocol::Reply;

use super::budget::Watch;
use super::{Answer, Asking, Execution, Rounds};
use crate::Result;
use crate::definition::FieldKind;
use crate::index::terms::{TermBytes, Vocabulary, is_marked, text_of};
use crate::index::{Epoch, View};
use crate::query::{Form, Kind, MAX_TOKENS, Node};
use crate::text::Pattern;
use crate::words::Code;

/// The terms that a pattern stands for, in order, each with how many documents have it.
pub(super) type Expansion = Vec<(TermBytes, usize)>;

/// Of one shard, or the sums of all. Terms and patterns are in the order of the query's tree.
#[derive(Default)]
pub(super) struct Census {
    pub(super) documents: usize,
    pub(super) total_length: u64,
    pub(super) counts: Vec<usize>,
    pub(super) expansions: Vec<Expansion>,
    /// Some pattern stands for more terms than it may.
    pub(super) is_cut: bool,
    /// By field number.
    pub(super) vectors: Vec<usize>,
}

/// What stays of one shard's census.
#[derive(Clone, Copy)]
pub(super) struct Share {
    pub(super) epoch: Epoch,
    pub(super) documents: usize,
    /// About how many postings and documents matching will read. With none, nothing matches.
    pub(super) size: usize,
}

/// The one term that a leaf stands for, if it does.
pub(super) fn term_of(kind: &Kind) -> Option<TermBytes> {
    Some(match kind {
        Kind::Term { form, text, .. } => match form {
            Form::Word => Vocabulary::Words.term(text),
            Form::Stem => Vocabulary::Stems.term(text),
            Form::Synonym => Vocabulary::SynonymGroups.term(text),
        },
        Kind::Tag { field, tag } => Vocabulary::Tags(*field).term(tag),
        Kind::Missing { field } => Vocabulary::missing(*field),
        _ => return None,
    })
}

struct Counter<'a> {
    view: &'a View<'a>,
    watch: &'a Watch<'a>,
    most: usize,
    census: Census,
    expanded: usize,
}

fn too_many_terms() -> crate::Error {
    Code::LimitOver.error(format!(
        "The query's patterns stand for more than {MAX_TOKENS} terms"
    ))
}

impl Counter<'_> {
    /// Gives the node's share of `Share::size`.
    fn count(&mut self, node: &Node) -> Result<usize> {
        let view = self.view;
        self.watch.spend(8 + view.hidden.len())?;
        if let Some(term) = term_of(&node.kind) {
            let count = view.terms.find(&term).map_or(0, |id| view.count(id));
            self.census.counts.push(count);
            return Ok(count);
        }
        Ok(match &node.kind {
            Kind::Terms {
                pattern,
                skips_marked,
                ..
            } => self.expand((Vocabulary::Words, pattern), *skips_marked)?,
            Kind::Tags { field, pattern } => {
                self.expand((Vocabulary::Tags(*field), pattern), false)?
            }
            Kind::Numeric { field, range } => view.numbers(*field).estimate(range),
            Kind::Keys(keys) => keys.len(),
            Kind::Intersection { children, .. } => (children.iter())
                .try_fold(usize::MAX, |least, it| {
                    self.count(it).map(|it| least.min(it))
                })?,
            Kind::Union(children) => children
                .iter()
                .map(|it| self.count(it))
                .sum::<Result<_>>()?,
            Kind::Not(child) | Kind::Optional(child) => self.count(child).map(|_| view.len())?,
            Kind::Vector(query) => query
                .filter
                .as_ref()
                .map_or(Ok(view.len()), |it| self.count(it))?,
            Kind::Nothing => 0,
            _ => view.len(),
        })
    }

    /// One more than the most tells that there are more.
    fn expand(&mut self, wanted: (Vocabulary, &Pattern), skips_marked: bool) -> Result<usize> {
        let (view, mut expansion) = (self.view, Expansion::new());
        let add = |id, term: &[u8]| {
            if !(skips_marked && is_marked(term))
                && let count @ 1.. = view.count(id)
            {
                expansion.push((TermBytes::from_slice(term), count));
            }
            expansion.len() <= self.most
        };
        (view.terms).scan(wanted, |steps| self.watch.spend(steps), add)?;
        self.expanded += expansion.len().min(self.most);
        let size = expansion.iter().map(|(_, count)| count).sum();
        self.census.expansions.push(expansion);
        (self.expanded <= MAX_TOKENS)
            .then_some(size)
            .ok_or_else(too_many_terms)
    }
}

impl Census {
    fn of(root: &Node, most: usize, view: &View, watch: &Watch) -> Result<(Self, Share)> {
        let census = Self {
            documents: view.len(),
            total_length: view.total_length(),
            vectors: match view.schema.graphs.iter().any(Option::is_some) {
                true => view.vector_counts().collect(),
                false => Vec::new(),
            },
            ..Self::default()
        };
        let mut counter = Counter {
            view,
            watch,
            most,
            census,
            expanded: 0,
        };
        let share = Share {
            epoch: view.epoch,
            documents: view.len(),
            size: counter.count(root)?,
        };
        Ok((counter.census, share))
    }

    pub(super) fn add(mut self, other: Self) -> Self {
        self.is_cut |= other.is_cut;
        self.documents += other.documents;
        self.total_length += other.total_length;
        (self.counts.iter_mut().zip(other.counts)).for_each(|(sum, count)| *sum += count);
        (self.vectors.iter_mut().zip(other.vectors)).for_each(|(sum, count)| *sum += count);
        (self.expansions.iter_mut().zip(other.expansions)).for_each(|(all, more)| all.extend(more));
        self
    }

    /// Also gives each shard's share.
    pub(super) async fn take(rounds: &Rounds, root: Arc<Node>) -> Result<(Self, Vec<Share>)> {
        let most = rounds.asking.settings.max_expansions;
        let count = move |view: &View, watch: &Watch| Self::of(&root, most, view, watch);
        let (parts, shares): (Vec<_>, _) = (rounds
            .ask(rounds.all(), count)
            .await?
            .into_iter()
            .map(|(_, it)| it))
        .unzip();
        let sum = parts.into_iter().reduce(Self::add).unwrap_or_default();
        Ok((sum.settle(most)?, shares))
    }

    /// Merges the expansions of a sum, and cuts each to the most terms.
    pub(super) fn settle(mut self, most: usize) -> Result<Self> {
        for expansion in &mut self.expansions {
            expansion.sort_by(|one, other| one.0.cmp(&other.0));
            expansion.dedup_by(|next, first| {
                let is_same = next.0 == first.0;
                first.1 = first.1.saturating_add(if is_same { next.1 } else { 0 });
                is_same
            });
            self.is_cut |= expansion.len() > most;
            expansion.truncate(most);
        }
        match self.expansions.iter().map(Vec::len).sum() {
            ..=MAX_TOKENS => Ok(self),
            _ => Err(too_many_terms()),
        }
    }
}

/// FT.TAGVALS index field
pub fn tag_values(asking: Asking, words: &[&[u8]]) -> Result<Execution> {
    let [field] = words else {
        return Err("ERR wrong number of arguments for 'FT.TAGVALS' command".into());
    };
    let field = match asking.schema.definition.field(field) {
        Some((number, field)) if matches!(field.kind, FieldKind::Tag(_)) => number,
        Some(_) => return Err(Code::AttrBad.error("Not a tag field")),
        None => return Err(Code::AttrBad.error("No such field")),
    };
    let list = move |view: &View, watch: &Watch| {
        let (all, mut tags) = (
            (Vocabulary::Tags(field), &Pattern::Prefix(Vec::new())),
            Vec::new(),
        );
        let add = |id, term: &[u8]| {
            tags.extend((view.count(id) > 0).then(|| text_of(term).to_vec()));
            true
        };
        view.terms
            .scan(all, |steps| watch.spend(steps), add)
            .map(|()| tags)
    };
    let timeout = asking.settings.timeout_ms;
    Ok(Execution::new(asking, timeout, async move |rounds| {
        let lists = rounds.ask(rounds.all(), list).await?;
        let mut tags = BTreeSet::from_iter(lists.into_iter().flat_map(|(_, tags)| tags));
        if !rounds.is_sole() {
            tags = BTreeSet::from_iter(rounds.gather(Vec::from_iter(tags)).await?);
        }
        Ok(Box::new(move |reply: &mut Reply| {
            reply.set(tags.len());
            tags.iter().for_each(|tag| reply.bulk(tag));
            Ok(())
        }) as Answer)
    }))
}
