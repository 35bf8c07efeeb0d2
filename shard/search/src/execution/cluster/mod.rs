//! A query on the primaries of a cluster.
//!
//! The node that was asked, the **coordinator**, runs the query's function without any shard. Each
//! primary, a **member**, runs the same function on its own shards. Where the function needs something
//! of all members, they **post** theirs and the coordinator collects them.
//!
//! A member keeps nothing between two requests. If it needs a **sum** of posts that it has not been sent,
//! it stops there. It is then asked again, with that sum, and starts from the beginning.

mod candidates;
mod figures;
mod page;
mod sums;
#[cfg(test)]
mod tests;

use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub(super) use self::candidates::{fused_partial, nearest_partial};
pub(super) use self::page::whole_page;
pub use self::sums::count_documents;
pub(super) use self::sums::whole_census;
use super::{Answer, Execution, Rounds, lock};
use crate::pipeline::Order;
use crate::{Error, Result, wire};

/// A node's part in a query.
pub enum Party {
    /// It has all the keys.
    Sole,
    Coordinator,
    Member {
        /// It differs from those of the other members.
        number: u16,
        sums: Vec<u8>,
    },
}

#[derive(Default)]
pub(super) struct Mail {
    /// A member's posts since its last sum, and how many bytes of the sums it has read.
    pub(super) posts: Vec<u8>,
    read: usize,
    /// The coordinator's sums so far, and each member's posts since then, with how far they are read.
    sums: Vec<u8>,
    inboxes: Option<Vec<(Vec<u8>, usize)>>,
    waited_micros: i64,
    /// The census is summed even if no score needs that.
    pub(super) is_profiled: bool,
}

impl Execution {
    /// Runs a coordinator's part to its end. `ask` sends the sums to all members, and gives their posts.
    pub fn coordinate<E: From<Error>>(
        mut self,
        mut ask: impl FnMut(&[u8]) -> std::result::Result<Vec<Vec<u8>>, E>,
    ) -> std::result::Result<Answer, E> {
        loop {
            if let Poll::Ready(answer) = self.poll() {
                return Ok(answer?);
            }
            let (clock, mut mail) = (self.rounds.asking.clock, lock(&self.rounds.mail));
            let (began, posts) = (clock(), ask(&mail.sums)?);
            mail.inboxes = Some(posts.into_iter().map(|it| (it, 0)).collect());
            mail.waited_micros += (clock() - began).max(0);
        }
    }

    /// Some shard's tasks will be given keys to hide. Call it before the first round ends.
    pub fn expect_hidden_keys(&self) {
        self.rounds.hides_keys.store(true, Relaxed);
    }
}

fn take<T: DeserializeOwned>(bytes: &[u8], read: &mut usize) -> Result<T> {
    let mut rest = &bytes[*read..];
    let value = wire::take(&mut rest)?;
    *read = bytes.len() - rest.len();
    Ok(value)
}

impl Rounds {
    #[inline]
    pub(super) fn is_sole(&self) -> bool {
        matches!(self.asking.party, Party::Sole)
    }

    /// A document's place among those of all members.
    #[inline]
    pub(super) fn place(&self) -> impl Fn(Order) -> Order + use<> {
        let mark = match self.asking.party {
            Party::Member { number, .. } => Order::from(number) << (Order::BITS - u16::BITS),
            _ => 0,
        };
        move |order| order | mark
    }

    /// The time that a reply reports, which includes a coordinator's waits.
    pub(super) fn spent_ms(&self) -> f64 {
        self.budget.spent_ms() + lock(&self.mail).waited_micros as f64 / 1000.0
    }

    /// A member posts its items, and is left with none. The coordinator gets those of all members.
    pub(super) async fn gather<T>(&self, own: Vec<T>) -> Result<Vec<T>>
    where
        T: Serialize + DeserializeOwned,
    {
        match self.asking.party {
            Party::Sole => Ok(own),
            Party::Member { .. } => {
                let posts = &mut lock(&self.mail).posts;
                *posts = wire::append(std::mem::take(posts), &own);
                Ok(Vec::new())
            }
            Party::Coordinator => {
                let collect = |inboxes: &mut Vec<(Vec<u8>, usize)>| {
                    let mut all = Vec::new();
                    for (bytes, read) in inboxes {
                        all.extend(take::<Vec<T>>(bytes, read)?);
                    }
                    Ok(all)
                };
                std::future::poll_fn(|_| match &mut lock(&self.mail).inboxes {
                    Some(inboxes) => Poll::Ready(collect(inboxes)),
                    None => Poll::Pending,
                })
                .await
            }
        }
    }

    /// Gives every party what `add` makes of all members' values. It must precede any `gather`.
    pub(super) async fn sum<T>(&self, own: T, add: impl FnOnce(Vec<T>) -> Result<T>) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
    {
        match &self.asking.party {
            Party::Sole => Ok(own),
            Party::Member { sums, .. } => {
                if lock(&self.mail).read < sums.len() {
                    return take(sums, &mut lock(&self.mail).read);
                }
                self.gather(vec![own]).await?;
                std::future::pending().await
            }
            Party::Coordinator => {
                let sum = add(self.gather(Vec::new()).await?)?;
                let mail = &mut *lock(&self.mail);
                mail.sums = wire::append(std::mem::take(&mut mail.sums), &sum);
                mail.inboxes = None;
                Ok(sum)
            }
        }
    }
}
