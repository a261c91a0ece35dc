//! The coarse clock by which use is measured: it ticks as entries are inserted.
//!
//! A hit moves nothing. It writes the tick into its entry, if that is news. The entry is filed
//! under that tick later, when it comes up for eviction.

use crossbeam_utils::CachePadded;

use crate::sync::{AtomicU16, AtomicU64, Relaxed};

/// The clock ticks this often while as many entries are inserted as the cache holds.
const TICKS_PER_TURNOVER: u64 = 32;
/// A shard reports its insertions in lots of at most this many.
const LARGEST_LOT: u64 = 64;

/// The lists of a shard. Only [`Policy::ScanResistant`](crate::Policy) uses probation.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) enum Queue {
    Main,
    Probation,
}

#[derive(Default)]
pub(super) struct Recency {
    tick: AtomicU64,
    /// Insertions since the last tick.
    progress: CachePadded<AtomicU64>,
}

impl Recency {
    #[inline(always)]
    pub(super) fn now(&self) -> u64 {
        self.tick.load(Relaxed)
    }

    /// Counts an insertion into a cache of `len` entries, in a shard's `unreported` ones.
    #[inline]
    pub(super) fn count(&self, unreported: &mut u64, len: u64) {
        *unreported += 1;
        if *unreported >= insertions_per_tick(len).min(LARGEST_LOT) {
            self.report(std::mem::take(unreported), len);
        }
    }

    pub(super) fn report(&self, insertions: u64, len: u64) {
        let per_tick = insertions_per_tick(len);
        let before = self
            .progress
            .fetch_update(Relaxed, Relaxed, |progress| Some((progress + insertions) % per_tick));
        if before.is_ok_and(|before| before + insertions >= per_tick) {
            self.tick.fetch_add(1, Relaxed);
        }
    }
}

#[inline]
fn insertions_per_tick(len: u64) -> u64 {
    (len / TICKS_PER_TURNOVER).max(1)
}

/// The low bits of the tick of last use, above the number of ticks in which the entry was hit
/// since it was filed. Races lose a use at worst, and wrapping misjudges an age at worst.
#[derive(Clone, Copy)]
pub(super) struct Stamp(u16);

impl Stamp {
    const USE_BITS: u32 = 2;
    const MOST_USES: u16 = (1 << Self::USE_BITS) - 1;
    pub(super) const TICK_BITS: u32 = u16::BITS - Self::USE_BITS;

    #[inline(always)]
    pub(super) fn new(tick: u64, uses: u16) -> Self {
        Self(((tick as u16) << Self::USE_BITS) | uses)
    }

    #[inline(always)]
    pub(super) fn uses(self) -> u16 {
        self.0 & Self::MOST_USES
    }

    /// The tick of last use. One that is a little ahead of a stale `now` counts as `now`.
    #[inline]
    pub(super) fn tick(self, now: u64) -> u64 {
        const TICKS: u64 = 1 << Stamp::TICK_BITS;
        match now.wrapping_sub((self.0 >> Self::USE_BITS).into()) % TICKS {
            age if age > TICKS - TICKS_PER_TURNOVER => now,
            age => now.saturating_sub(age),
        }
    }
}

pub(super) struct AtomicStamp(AtomicU16);

impl AtomicStamp {
    #[inline]
    pub(super) fn new(tick: u64) -> Self {
        Self(AtomicU16::new(Stamp::new(tick, 0).0))
    }

    #[inline(always)]
    pub(super) fn get(&self) -> Stamp {
        Stamp(self.0.load(Relaxed))
    }

    #[inline(always)]
    pub(super) fn set(&self, stamp: Stamp) {
        self.0.store(stamp.0, Relaxed);
    }

    /// Writes at most once a tick.
    #[inline(always)]
    pub(super) fn touch(&self, tick: u64) {
        let old = self.get();
        if old.0 ^ Stamp::new(tick, 0).0 > Stamp::MOST_USES {
            self.set(Stamp::new(tick, Stamp::MOST_USES.min(old.uses() + 1)));
        }
    }
}

#[cfg(all(test, not(millpond_loom)))]
mod tests {
    use super::*;

    #[test]
    fn the_clock_ticks_32_times_a_turnover_however_insertions_are_reported() {
        for (len, per_tick) in [(0, 1), (63, 1), (320, 10), (3200, 100), (32_000, 1000)] {
            let (recency, mut unreported) = (Recency::default(), [0; 3]);
            for inserted in 1..=5000 {
                recency.count(&mut unreported[inserted as usize % 3], len);
                assert!(unreported.iter().all(|&lot| lot < per_tick.min(64)), "{len}");
                let reported = inserted - unreported.iter().sum::<u64>();
                assert_eq!(recency.now(), reported / per_tick, "{len}, after {inserted}");
            }
        }
    }

    #[test]
    fn a_stamp_gives_its_tick_back_and_is_never_ahead_of_now() {
        for tick in [31, 16_383, 16_384, 1 << 40] {
            let stamp = Stamp::new(tick, 3);
            for age in [0, 1, 1000, (1 << Stamp::TICK_BITS) - 32] {
                assert_eq!(stamp.tick(tick + age), tick);
            }
            for stale in [tick - 1, tick - 31] {
                assert_eq!(stamp.tick(stale), stale);
            }
        }
    }

    #[test]
    fn a_stamp_counts_up_to_three_ticks_with_a_hit() {
        let stamp = AtomicStamp::new(5);
        for (tick, uses) in [(5, 0), (6, 1), (6, 1), (7, 2), (9, 3), (9, 3), (10, 3)] {
            stamp.touch(tick);
            assert_eq!((stamp.get().tick(20), stamp.get().uses()), (tick, uses));
        }
    }
}
