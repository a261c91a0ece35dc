//! How many callers wait for each key. Only keys with waiters take memory.

use crate::reclaim;
use crate::sync::{AtomicUsize, Relaxed};
use crate::table::{Map, top_half};

pub(crate) struct Queue {
    max_waiters: usize,
    counts: Box<Map<Count>>,
}

/// Keys are told apart by their whole hash here. A collision only shares a bound.
struct Count {
    key_hash: u64,
    /// Once this is zero it stays so, and the count is removed.
    waiters: AtomicUsize,
}

impl Count {
    fn is_closed(&self) -> bool {
        self.waiters.load(Relaxed) == 0
    }
}

/// One waiter's place in the count.
pub(crate) struct Seat<'a> {
    queue: &'a Queue,
    key_hash: u64,
}

impl Queue {
    pub(crate) fn new(max_waiters: usize) -> Self {
        Self { max_waiters, counts: Box::default() }
    }

    pub(crate) fn join(&self, key_hash: u64) -> Option<Seat<'_>> {
        if self.max_waiters == 0 {
            return None;
        }
        let (hash, guard) = (top_half(key_hash), &reclaim::pin());
        let is_ours = |count: &Count| count.key_hash == key_hash;
        let one_more =
            |waiters: usize| (1..self.max_waiters).contains(&waiters).then(|| waiters + 1);
        loop {
            let count = self.counts.find(hash, is_ours, guard);
            let has_joined =
                match count.map(|count| count.waiters.fetch_update(Relaxed, Relaxed, one_more)) {
                    Some(Ok(_)) => true,
                    Some(Err(1..)) => return None,
                    Some(Err(0)) | None => {
                        let first = Count { key_hash, waiters: AtomicUsize::new(1) };
                        let same_key = |other: &Count, _: &Count| is_ours(other);
                        self.counts.insert(hash, first, same_key, Count::is_closed, guard)
                    }
                };
            if has_joined {
                return Some(Seat { queue: self, key_hash });
            }
        }
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let (counts, hash, guard) = (&self.queue.counts, top_half(self.key_hash), &reclaim::pin());
        let count = counts.find(hash, |count| count.key_hash == self.key_hash, guard);
        if count.is_some_and(|count| count.waiters.fetch_sub(1, Relaxed) == 1) {
            counts.remove(
                hash,
                |count| count.key_hash == self.key_hash && count.is_closed(),
                guard,
            );
        }
    }
}
