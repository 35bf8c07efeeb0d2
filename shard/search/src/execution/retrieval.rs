//! The rounds that every query begins with, and what they leave for the shards to match by.

use std::sync::Arc;

use super::census::{Census, Share};
use super::clause::{Test, Tree};
use super::cluster::whole_census;
use super::nearest::{self, Neighbours};
use super::scoring::Scoring;
use super::{Rounds, Workload};
use crate::Result;
use crate::query::{Node, Reach};
use crate::request::Options;

const EXPANSIONS_CUT: &str = "Max prefix expansions limit was reached";

#[derive(Clone)]
pub(super) struct Retrieval {
    pub(super) tree: Arc<Tree>,
    pub(super) scoring: Arc<Scoring>,
    /// By shard.
    pub(super) shares: Arc<[Share]>,
    /// What the tree's vector clauses have found, as far as they have run.
    pub(super) neighbours: Vec<Arc<Neighbours>>,
    is_cut: bool,
}

impl Retrieval {
    pub(super) async fn prepare(
        rounds: &Rounds,
        root: Node,
        options: &Options,
    ) -> Result<Arc<Self>> {
        let root = Arc::new(root);
        let (mut census, shares) = Census::take(rounds, root.clone()).await?;
        if !rounds.is_sole() {
            census = Box::pin(whole_census(rounds, census, (&root, options))).await?;
        }
        let tree = Arc::new(Tree::new(&root, &mut census));
        let mut retrieval = Self {
            scoring: Arc::new(Scoring::new(&census, &tree, options)),
            tree,
            shares: shares.into(),
            neighbours: Vec::new(),
            is_cut: census.is_cut,
        };
        for clause in &retrieval.tree.clone().vectors {
            let vectors = census.vectors.get(clause.query.field).copied().unwrap_or(0);
            let found = nearest::find(rounds, &retrieval, vectors).await?;
            retrieval.neighbours.push(Arc::new(found));
        }
        Ok(Arc::new(retrieval))
    }

    /// The shards that may have matches.
    pub(super) fn workload(&self) -> Workload {
        match self.tree.root.test {
            Test::Near(clause) => Workload::of(self.neighbours[clause].counts().enumerate()),
            _ => Workload::of(self.shares.iter().map(|share| share.size).enumerate()),
        }
    }

    /// The shards that may have documents that pass a vector clause's filter.
    pub(super) fn candidates(&self, clause: usize) -> Workload {
        let is_root = matches!(self.tree.root.test, Test::Near(root) if root == clause);
        let size = |share: &Share| if is_root { share.size } else { share.documents };
        Workload::of(self.shares.iter().map(size).enumerate())
    }

    /// The KNN clause, which can only be the root, and its K.
    pub(super) fn knn(&self) -> Option<(usize, usize)> {
        let Test::Near(clause) = self.tree.root.test else {
            return None;
        };
        match self.tree.vectors[clause].query.reach {
            Reach::Nearest(k) => Some((clause, k)),
            Reach::Within(_) => None,
        }
    }

    /// Whether so many documents, or fewer, match.
    pub(super) fn has_at_most(&self, count: usize) -> bool {
        match self.tree.root.test {
            Test::Near(clause) => match self.tree.vectors[clause].query.reach {
                Reach::Nearest(k) => k <= count,
                Reach::Within(_) => self.workload().size <= count,
            },
            _ => self.workload().size <= count,
        }
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        Vec::from_iter(self.is_cut.then(|| EXPANSIONS_CUT.into()))
    }
}
