//! How many entries there are, without making threads that add keys contend.
//!
//! An entry needs one of the `max_keys` places. A stripe keeps a few that its threads free, and
//! uses those first. When the total runs out and a sweep frees nothing, threads take from each
//! other's stripes.
//!
//! A call takes or gives back its own places in one atomic update. It never moves others between
//! the total and a stripe, as they would be out of reach if it stalled halfway.

use crossbeam_utils::CachePadded;

use crate::sync::{AtomicUsize, MODEL, Relaxed, home, parallelism};

/// Places that would take a stripe above this go back to the total.
const MOST_SPARE: usize = 64;

pub(in crate::limit) struct EntryCount {
    max_keys: AtomicUsize,
    /// Entries, running calls and stripes hold this many places.
    drawn: CachePadded<AtomicUsize>,
    spare: Box<[CachePadded<AtomicUsize>]>,
}

/// This many places. They are given back unless this is forgotten.
pub(in crate::limit) struct HeldPlaces<'a> {
    count: &'a EntryCount,
    pub(in crate::limit) len: usize,
}

impl EntryCount {
    pub(in crate::limit) fn new(max_keys: usize) -> Self {
        let stripes = if MODEL { 1 } else { (2 * parallelism()).clamp(8, 64) };
        let spare = (0..stripes).map(|_| CachePadded::default()).collect();
        Self { max_keys: AtomicUsize::new(max_keys), drawn: CachePadded::default(), spare }
    }

    pub(in crate::limit) fn len(&self) -> usize {
        let drawn = self.drawn.load(Relaxed);
        drawn.saturating_sub(self.spare.iter().map(|spare| spare.load(Relaxed)).sum())
    }

    /// Gives an upper bound on `len` that reads only a count which seldom changes.
    #[inline]
    pub(in crate::limit) fn at_most(&self) -> usize {
        self.drawn.load(Relaxed)
    }

    /// Gives a lower bound on `len` that is as cheap.
    #[inline]
    pub(in crate::limit) fn at_least(&self) -> usize {
        self.at_most().saturating_sub(MOST_SPARE * self.spare.len())
    }

    #[inline]
    pub(in crate::limit) fn max_keys(&self) -> usize {
        self.max_keys.load(Relaxed)
    }

    pub(in crate::limit) fn set_max_keys(&self, max_keys: usize) {
        self.max_keys.store(max_keys, Relaxed);
        self.spare
            .iter()
            .for_each(|spare| _ = self.drawn.fetch_sub(spare.swap(0, Relaxed), Relaxed));
    }

    #[inline]
    pub(in crate::limit) fn holding(&self, len: usize) -> HeldPlaces<'_> {
        HeldPlaces { count: self, len }
    }

    /// Takes one place from this thread's stripe or from the total.
    #[inline]
    pub(in crate::limit) fn take(&self) -> Option<HeldPlaces<'_>> {
        (take_from(self.own_stripe()) || self.draw()).then(|| self.holding(1))
    }

    /// Takes one place from anywhere, unless all are in use.
    #[inline]
    pub(in crate::limit) fn take_any(&self) -> Option<HeldPlaces<'_>> {
        self.take().or_else(|| self.spare.iter().any(take_from).then(|| self.holding(1)))
    }

    fn draw(&self) -> bool {
        let max_keys = self.max_keys();
        let draw = |drawn: usize| (drawn < max_keys).then(|| drawn + 1);
        self.drawn.fetch_update(Relaxed, Relaxed, draw).is_ok()
    }

    #[inline]
    fn own_stripe(&self) -> &CachePadded<AtomicUsize> {
        &self.spare[home() & (self.spare.len() - 1)]
    }
}

#[inline]
fn take_from(spare: &CachePadded<AtomicUsize>) -> bool {
    spare.fetch_update(Relaxed, Relaxed, |spare| spare.checked_sub(1)).is_ok()
}

impl Drop for HeldPlaces<'_> {
    #[inline]
    fn drop(&mut self) {
        let count = self.count;
        if self.len == 0 {
            return;
        }
        let keep = |spare: usize| Some(spare + self.len).filter(|&spare| spare <= MOST_SPARE);
        if count.drawn.load(Relaxed) > count.max_keys()
            || count.own_stripe().fetch_update(Relaxed, Relaxed, keep).is_err()
        {
            count.drawn.fetch_sub(self.len, Relaxed);
        }
    }
}
