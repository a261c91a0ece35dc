//! The coarse clock by which use is measured: it ticks as entries are inserted, and slowly as they
//! are read, so that hot and cold entries differ when insertions resume.
//!
//! A hit moves nothing. It writes the tick into its entry, if that is news. The entry is filed
//! under that tick later, when it comes up for eviction.

use crossbeam_utils::CachePadded;

use crate::sync::{AtomicU16, AtomicU64, Relaxed};

/// The clock ticks this often while as many entries are inserted as the cache holds.
pub(crate) const TICKS_PER_TURNOVER: u64 = 32;
/// A shard reports its insertions in lots of at most this many.
const LARGEST_LOT: u64 = 64;

/// While a cache is only read, each tick takes twice as many hits as the last, from one for each
/// entry up to this power of two. Every tick makes hits write again, so they must become rare.
const MOST_DOUBLINGS: u64 = 4;

#[derive(Default)]
pub(crate) struct Ticks {
    tick: AtomicU64,
    progress: CachePadded<Progress>,
}

/// A lot counts a shard's unreported insertions, up to its limit.
#[derive(Default, Clone, Copy)]
pub(crate) struct Lot {
    len: u64,
    limit: u64,
}

/// Races here only make a tick come early or late.
#[derive(Default)]
struct Progress {
    insertions: AtomicU64,
    lookups: AtomicU64,
    /// Lookups have made this many ticks since insertions last made one.
    read_only_ticks: AtomicU64,
}

impl Ticks {
    #[inline]
    pub(crate) fn now(&self) -> u64 {
        self.tick.load(Relaxed)
    }

    /// Counts an insertion into a cache of `len` entries, in a shard's lot.
    #[inline]
    pub(crate) fn count(&self, lot: &mut Lot, len: impl Fn() -> u64) {
        lot.len += 1;
        if lot.len >= lot.limit {
            self.report(lot, len());
        }
    }

    #[inline(never)]
    fn report(&self, lot: &mut Lot, len: u64) {
        let per_tick = (len / TICKS_PER_TURNOVER).max(1);
        let insertions =
            std::mem::replace(lot, Lot { len: 0, limit: per_tick.min(LARGEST_LOT) }).len;
        let before = self
            .progress
            .insertions
            .fetch_update(Relaxed, Relaxed, |progress| Some((progress + insertions) % per_tick));
        if before.is_ok_and(|before| before + insertions >= per_tick) {
            self.tick.fetch_add(1, Relaxed);
            self.progress.lookups.store(0, Relaxed);
            self.progress.read_only_ticks.store(0, Relaxed);
        }
    }

    /// Counts lookups in a cache that holds `len` entries when it is full.
    pub(crate) fn report_lookups(&self, lookups: u64, len: u64) {
        let Progress { lookups: total, read_only_ticks, .. } = &*self.progress;
        let doublings = read_only_ticks.load(Relaxed).min(MOST_DOUBLINGS);
        if total.fetch_add(lookups, Relaxed) + lookups >= len << doublings {
            total.store(0, Relaxed);
            read_only_ticks.store(doublings + 1, Relaxed);
            self.tick.fetch_add(1, Relaxed);
        }
    }
}

/// A stamp holds the low bits of the tick of last use, above the number of ticks with a hit since
/// the entry was filed. Races lose a use at worst, and wrapping misjudges an age at worst.
#[derive(Clone, Copy)]
pub(crate) struct Stamp(u16);

impl Stamp {
    const USE_BITS: u32 = 2;
    const MOST_USES: u16 = (1 << Self::USE_BITS) - 1;
    pub(crate) const TICK_BITS: u32 = u16::BITS - Self::USE_BITS;

    #[inline]
    pub(crate) fn new(tick: u64, uses: u16) -> Self {
        Self(((tick as u16) << Self::USE_BITS) | uses)
    }

    #[inline]
    pub(crate) fn uses(self) -> u16 {
        self.0 & Self::MOST_USES
    }

    #[inline]
    pub(crate) fn load(cell: &AtomicU16) -> Self {
        Self(cell.load(Relaxed))
    }

    #[inline]
    pub(crate) fn store(self, cell: &AtomicU16) {
        cell.store(self.0, Relaxed);
    }

    /// Notes a use. It writes at most once a tick.
    #[inline]
    pub(crate) fn touch(cell: &AtomicU16, tick: u64) {
        let old = Self::load(cell);
        if old.0 ^ Self::new(tick, 0).0 > Self::MOST_USES {
            Self::new(tick, Self::MOST_USES.min(old.uses() + 1)).store(cell);
        }
    }

    /// Gives the tick of last use. One that is a little ahead of a stale `now` counts as `now`.
    #[inline]
    pub(crate) fn tick(self, now: u64) -> u64 {
        const TICKS: u64 = 1 << Stamp::TICK_BITS;
        match now.wrapping_sub((self.0 >> Self::USE_BITS).into()) % TICKS {
            age if age > TICKS - TICKS_PER_TURNOVER => now,
            age => now.saturating_sub(age),
        }
    }
}

#[cfg(all(test, not(millpond_loom)))]
mod tests {
    use super::*;

    #[test]
    fn the_clock_ticks_32_times_a_turnover_however_insertions_are_reported() {
        for (len, per_tick) in [(0, 1), (63, 1), (320, 10), (3200, 100), (32_000, 1000)] {
            let (ticks, mut unreported) = (Ticks::default(), [Lot::default(); 3]);
            for inserted in 1..=5000 {
                ticks.count(&mut unreported[inserted as usize % 3], || len);
                assert!(unreported.iter().all(|lot| lot.len < per_tick.min(64)), "{len}");
                let reported = inserted - unreported.iter().map(|lot| lot.len).sum::<u64>();
                assert_eq!(ticks.now(), reported / per_tick, "{len}, after {inserted}");
            }
        }
    }

    #[test]
    fn ticks_from_lookups_alone_come_ever_more_seldom() {
        let ticks = Ticks::default();
        for lookups in 1..=500 {
            ticks.report_lookups(1, 10);
            let due = [10, 30, 70, 150, 310, 470].iter().filter(|&&at| at <= lookups);
            assert_eq!(ticks.now(), due.count() as u64);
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
        let stamp = AtomicU16::new(Stamp::new(5, 0).0);
        for (tick, uses) in [(5, 0), (6, 1), (6, 1), (7, 2), (9, 3), (9, 3), (10, 3)] {
            Stamp::touch(&stamp, tick);
            assert_eq!((Stamp::load(&stamp).tick(20), Stamp::load(&stamp).uses()), (tick, uses));
        }
    }
}
