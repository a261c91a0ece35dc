//! One bucket of the index, and the search through those that follow it.
//!
//! ```text
//! a hash:   | segment (8 bits, and 4 for each split) | home bucket ... |  ... tag (8 bits) |
//! a bucket: | 4 overflow counts (4 bits each) | 6 tags | lane | lane | lane | lane | lane | lane |
//!             '----------- one 64-bit word ----------'   '-------- 32 bits each --------------'
//! a lane:   | frozen | claimed | a node's number, or for a claimed lane whether it was cancelled |
//! ```

use super::node::Number;
use crate::reclaim::Array;
use crate::sync::{AtomicU32, AtomicU64, MODEL, Relaxed, SeqCst};

pub(super) const LANES: usize = if MODEL { 2 } else { 6 };
pub(super) const SEGMENT_BITS: u32 = if MODEL { 0 } else { 8 };

const EACH_TAG: u64 = (u64::MAX / 0xFF) >> (64 - 8 * LANES);
const FIRST_COUNT_BIT: u32 = 48;
/// A count that has reached this stays there.
const MOST_OVERFLOW: u64 = 0xF;

#[inline(always)]
pub(super) fn segment_of(hash: u32) -> usize {
    (u64::from(hash) >> (u32::BITS - SEGMENT_BITS)) as usize
}

/// Says how far through its segment a hash is at home.
#[inline(always)]
pub(super) fn fraction_of(hash: u32) -> u32 {
    hash << SEGMENT_BITS
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Lane(u32);

impl Lane {
    const FROZEN: u32 = 1 << 31;
    const CLAIMED: u32 = 1 << Number::BITS;

    pub(super) const EMPTY: Self = Self(0);
    /// The lane is an inserter's, until that commits its node.
    pub(super) const RESERVED: Self = Self(Self::CLAIMED);
    /// The lane is still that inserter's, but it may not commit.
    pub(super) const CANCELLED: Self = Self(Self::CLAIMED | 1);

    #[inline(always)]
    pub(super) fn of(number: Number) -> Self {
        Self(number.bits())
    }

    #[inline(always)]
    pub(super) fn node(self) -> Option<Number> {
        Number::from_bits(self.0 & !Self::FROZEN)
    }

    /// Returns the node, unless the lane is frozen.
    #[inline(always)]
    pub(super) fn thawed_node(self) -> Option<Number> {
        Number::from_bits(self.0)
    }

    #[inline(always)]
    pub(super) fn is_frozen(self) -> bool {
        self.0 & Self::FROZEN != 0
    }
}

/// Unmodelled (SeqCst, and acquire where a fence follows): every access to a lane or a summary
/// is in one total order, so a call's change is in place before it returns.
#[derive(Default)]
pub(super) struct AtomicLane(AtomicU32);

impl AtomicLane {
    /// Pairs with `replace`, which publishes a node.
    #[inline(always)]
    pub(super) fn load(&self) -> Lane {
        Lane(self.0.load(SeqCst))
    }

    #[inline(always)]
    pub(super) fn replace(&self, current: Lane, new: Lane) -> bool {
        self.0.compare_exchange(current.0, new.0, SeqCst, SeqCst).is_ok()
    }

    /// Ends a reservation, whether or not it was cancelled or frozen.
    pub(super) fn vacate(&self) {
        self.0.fetch_and(Lane::FROZEN, SeqCst);
    }

    #[inline]
    pub(super) fn freeze(&self) {
        if !self.load().is_frozen() {
            self.0.fetch_or(Lane::FROZEN, SeqCst);
        }
    }
}

/// A summary holds a bucket's tags and overflow counts.
#[derive(Clone, Copy)]
pub(super) struct Summary(u64);

impl Summary {
    /// Finds the lanes that have this hash's tag, and now and then one that does not. SSE2 does
    /// this in fewer instructions, but its answer comes later.
    #[inline(always)]
    pub(super) fn matches(self, hash: u32) -> Matches {
        let differences = self.0 ^ (EACH_TAG * u64::from(hash as u8));
        Matches(differences.wrapping_sub(EACH_TAG) & !differences & (EACH_TAG << 7))
    }

    /// Says whether a node with this hash may have passed this bucket for a later one.
    #[inline(always)]
    pub(super) fn has_overflow(self, hash: u32) -> bool {
        self.overflow(hash) != 0
    }

    pub(super) fn has_any_overflow(self) -> bool {
        self.0 >> FIRST_COUNT_BIT != 0
    }

    #[inline(always)]
    fn overflow(self, hash: u32) -> u64 {
        (self.0 >> Self::count_shift(hash)) & MOST_OVERFLOW
    }

    #[inline(always)]
    fn count_shift(hash: u32) -> u32 {
        FIRST_COUNT_BIT + (hash & 0b1100)
    }

    fn with_overflow(self, hash: u32, change: i64) -> Option<Self> {
        let changed = self.0.wrapping_add_signed(change << Self::count_shift(hash));
        (self.overflow(hash) < MOST_OVERFLOW).then_some(Self(changed))
    }

    /// Returns what to add, wrapping, to give a lane this hash's tag.
    #[inline(always)]
    fn retagging(self, lane: usize, hash: u32) -> u64 {
        let old = (self.0 >> (8 * lane)) as u8;
        u64::from(hash as u8).wrapping_sub(old.into()) << (8 * lane)
    }
}

pub(super) struct Matches(u64);

impl Iterator for Matches {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        let lane = (self.0 != 0).then(|| self.0.trailing_zeros() as usize / 8)?;
        self.0 &= self.0 - 1;
        Some(lane)
    }
}

#[derive(Default)]
#[repr(C)]
pub(super) struct Bucket {
    summary: AtomicU64,
    pub(super) lanes: [AtomicLane; LANES],
}

impl Bucket {
    #[inline(always)]
    pub(super) fn summary(&self) -> Summary {
        Summary(self.summary.load(SeqCst))
    }

    #[inline(always)]
    pub(super) fn first_match(&self, summary: Summary, hash: u32) -> Option<&AtomicLane> {
        self.lanes.get(summary.matches(hash).next()?)
    }

    /// Reserves an empty lane, and gives it the hash's tag. Returns it, and the summary until then.
    /// It fails if there is none, or another thread takes the first one.
    #[inline(always)]
    pub(super) fn try_reserve(&self, hash: u32) -> Option<(usize, Summary)> {
        let (index, lane) = self.first_empty_lane()?;
        lane.replace(Lane::EMPTY, Lane::RESERVED).then(|| {
            (index, Summary(self.summary.fetch_add(self.summary().retagging(index, hash), SeqCst)))
        })
    }

    /// Inserts into a node's home, unless there is a sign of a rival. Every inserter of one hash
    /// updates this summary, with its tag or with a count, so the later of two sees the other (I3).
    #[inline(always)]
    pub(super) fn try_insert(&self, hash: u32, new: Number) -> bool {
        let Some((index, before)) = self.try_reserve(hash) else { return false };
        // A tag outlasts its node, so a key that returns often meets its own.
        let is_no_rival = |lane: usize| self.lanes[lane].load() == Lane::EMPTY;
        let mut others = Matches(before.matches(hash).0 & !(0x80 << (8 * index)));
        let is_alone = !before.has_overflow(hash) && (others.0 == 0 || others.all(is_no_rival));
        let is_done = is_alone && self.lanes[index].replace(Lane::RESERVED, Lane::of(new));
        if !is_done {
            self.lanes[index].vacate();
        }
        is_done
    }

    /// Finds an empty lane without a branch for each, which could not be predicted.
    #[inline(always)]
    pub(super) fn first_empty_lane(&self) -> Option<(usize, &AtomicLane)> {
        let mut first = LANES;
        for (index, lane) in self.lanes.iter().enumerate().rev() {
            first = std::hint::select_unpredictable(lane.load() == Lane::EMPTY, index, first);
        }
        Some((first, self.lanes.get(first)?))
    }

    #[inline]
    pub(super) fn count_overflow(&self, hash: u32, change: i64) {
        let update = |bits| Summary(bits).with_overflow(hash, change).map(|summary| summary.0);
        let _ = self.summary.fetch_update(SeqCst, Relaxed, update);
    }
}

/// Adds a node to buckets that no other thread can see yet. `lens` counts each one's nodes.
#[inline]
pub(super) fn place(
    buckets: &[Bucket],
    lens: &mut [u8],
    shift: u32,
    (hash, number): (u32, Number),
) {
    let mut index =
        ((u64::from(fraction_of(hash) << shift) * buckets.len() as u64) >> u32::BITS) as usize;
    loop {
        let (bucket, lane) = (&buckets[index], usize::from(lens[index]));
        let summary = Summary(bucket.summary.load(Relaxed));
        if lane < LANES {
            bucket.summary.store(summary.0.wrapping_add(summary.retagging(lane, hash)), Relaxed);
            bucket.lanes[lane].0.store(number.bits(), Relaxed);
            lens[index] += 1;
            return;
        }
        bucket.summary.store(summary.with_overflow(hash, 1).unwrap_or(summary).0, Relaxed);
        index = (index + 1) & (buckets.len() - 1);
    }
}

/// Lists a hash's buckets, from its home once round the array.
#[inline(always)]
pub(super) fn from_home(array: Array<'_, Bucket>, hash: u32) -> impl Iterator<Item = &Bucket> {
    let (buckets, home) = (array.as_slice(), array.index_at(fraction_of(hash)));
    (home..home + buckets.len()).map(move |index| &buckets[index & (buckets.len() - 1)])
}

/// A probe visits every lane that may hold a node with one hash, and says how many buckets it lies
/// past the home.
pub(super) struct Probe<'a> {
    array: Array<'a, Bucket>,
    hash: u32,
    distance: usize,
    bucket: &'a Bucket,
    summary: Summary,
    matches: Matches,
}

impl<'a> Probe<'a> {
    #[inline(always)]
    pub(super) fn new(array: Array<'a, Bucket>, hash: u32) -> Self {
        let bucket = array.at(fraction_of(hash));
        let summary = bucket.summary();
        Self { array, hash, distance: 0, bucket, summary, matches: summary.matches(hash) }
    }
}

impl<'a> Iterator for Probe<'a> {
    type Item = (&'a AtomicLane, usize);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(lane) = self.matches.next() {
                return Some((self.bucket.lanes.get(lane)?, self.distance));
            }
            let buckets = self.array.as_slice();
            if !self.summary.has_overflow(self.hash) || self.distance + 1 == buckets.len() {
                return None;
            }
            self.distance += 1;
            let index = self.array.index_at(fraction_of(self.hash)) + self.distance;
            self.bucket = &buckets[index & (buckets.len() - 1)];
            self.summary = self.bucket.summary();
            self.matches = self.summary.matches(self.hash);
        }
    }
}
