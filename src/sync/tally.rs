//! Counts that many threads add to without fighting over a cache line.
//!
//! The first half of the stripes belong to the threads that hold those [leases](super::home), and
//! one writer needs no atomic update. Other threads share the second half.

use crossbeam_utils::CachePadded;

use super::home::{home, lease};
use super::{AtomicU64, Relaxed, parallelism};

/// A tally holds `N` counts, each summed over a power of two of stripes.
pub(crate) struct Tally<const N: usize>(Box<[CachePadded<[AtomicU64; N]>]>);

impl<const N: usize> Tally<N> {
    /// Makes a tally that keeps up to `most` threads apart. `most` is a power of two.
    pub(crate) fn new(most: usize) -> Self {
        let stripe = |_| std::array::from_fn(|_| AtomicU64::new(0)).into();
        Self((0..2 * most.min((2 * parallelism()).max(8))).map(stripe).collect())
    }

    #[inline(always)]
    pub(crate) fn add_one(&self, count: usize) {
        self.add(count, 1);
    }

    #[inline(always)]
    pub(crate) fn add(&self, count: usize, amount: u64) {
        match self.0[..self.0.len() / 2].get(lease()) {
            Some(own) => own[count].store(own[count].load(Relaxed).wrapping_add(amount), Relaxed),
            None => self.add_to_shared(count, amount),
        }
    }

    #[inline(never)]
    fn add_to_shared(&self, count: usize, amount: u64) {
        let half = self.0.len() / 2;
        self.0[half + (home() & (half - 1))][count].fetch_add(amount, Relaxed);
    }

    pub(crate) fn sums(&self) -> [u64; N] {
        std::array::from_fn(|count| {
            self.0.iter().map(|stripe| stripe[count].load(Relaxed)).fold(0, u64::wrapping_add)
        })
    }
}
