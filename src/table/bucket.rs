//! One bucket of the index, and the search through those that follow it.
//!
//! ```text
//! a hash:   | segment (8 bits, and 4 for each split) | home bucket ... |  ... tag (8 bits) |
//! a bucket: | 4 overflow counts (4 bits each) | 6 tags | lane | lane | lane | lane | lane | lane |
//!             '---------- its summary, 64 bits --------'   '-------- 32 bits each --------------'
//! a lane:   | frozen | cancelled | a node's number, or zero |
//! ```
//!
//! A tag is zero while its lane is free.
//!
//! Unmodelled (SeqCst): every access to a lane or a summary is in one total order, so a call's change
//! is in place before it returns.

use std::num::NonZero;

use super::node::Number;
use crate::reclaim::Array;
use crate::sync::{AtomicU32, AtomicU64, MODEL, Relaxed, SeqCst};

pub(super) const LANES: usize = if MODEL { 2 } else { 6 };
pub(super) const SEGMENT_BITS: u32 = if MODEL { 0 } else { 8 };

const EACH_TAG: u64 = (u64::MAX / 0xFF) >> (64 - 8 * LANES);
const FIRST_COUNT_BIT: u32 = 48;
/// A count that has reached this stays there.
const MOST_OVERFLOW: u64 = 0xF;

pub(super) fn segment_of(hash: u32) -> usize {
    (u64::from(hash) >> (u32::BITS - SEGMENT_BITS)) as usize
}

/// Says how far through its segment a hash is at home.
pub(super) fn fraction_of(hash: u32) -> u32 {
    hash << SEGMENT_BITS
}

#[inline]
fn tag_of(hash: u32) -> u64 {
    (hash as u8).max(1).into()
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct LaneState(u32);

impl LaneState {
    const FROZEN: u32 = 1 << 31;
    const EMPTY: Self = Self(0);
    /// Whoever has reserved the lane, or next does, may not put a node in it.
    const CANCELLED: Self = Self(1 << Number::BITS);

    #[inline]
    pub(super) fn node(self) -> Option<Number> {
        Number::from_bits(self.0 & !Self::FROZEN)
    }

    /// Returns the node, unless the lane is frozen.
    #[inline]
    pub(super) fn thawed_node(self) -> Option<Number> {
        Number::from_bits(self.0)
    }

    pub(super) fn is_frozen(self) -> bool {
        self.0 & Self::FROZEN != 0
    }
}

/// A lane holds one of a bucket's nodes.
#[derive(Clone, Copy)]
pub(super) struct Lane<'a> {
    bucket: &'a Bucket,
    index: usize,
}

impl Lane<'_> {
    /// Pairs with `exchange`, which publishes a node.
    #[inline]
    pub(super) fn load(self) -> LaneState {
        LaneState(self.bucket.lanes[self.index].load(SeqCst))
    }

    #[inline]
    fn exchange(self, current: LaneState, new: LaneState) -> bool {
        self.bucket.lanes[self.index].compare_exchange(current.0, new.0, SeqCst, SeqCst).is_ok()
    }

    /// Puts a node into a lane that the caller has reserved, unless that is cancelled or frozen.
    #[inline]
    pub(super) fn commit(self, new: Number) -> bool {
        self.exchange(LaneState::EMPTY, LaneState(new.bits()))
    }

    /// Keeps the lane's reserver from committing, unless it has.
    pub(super) fn cancel(self) {
        self.exchange(LaneState::EMPTY, LaneState::CANCELLED);
    }

    /// Ends the caller's reservation, whether or not it was cancelled or frozen.
    #[cold]
    pub(super) fn vacate(self) {
        self.bucket.lanes[self.index].fetch_and(LaneState::FROZEN, SeqCst);
        self.free();
    }

    /// Puts `new` in the place of `old`, or without it frees the lane. It fails if that is frozen.
    #[inline]
    pub(super) fn replace(self, old: Number, new: Option<Number>) -> bool {
        let is_done = self.exchange(LaneState(old.bits()), LaneState(new.map_or(0, Number::bits)));
        if is_done && new.is_none() {
            self.free();
        }
        is_done
    }

    #[inline]
    fn free(self) {
        self.bucket.summary.fetch_and(!(0xFF << (8 * self.index)), SeqCst);
    }

    #[inline]
    pub(super) fn freeze(self) {
        if !self.load().is_frozen() {
            self.bucket.lanes[self.index].fetch_or(LaneState::FROZEN, SeqCst);
        }
    }

    pub(super) fn is(self, other: Self) -> bool {
        std::ptr::eq(self.bucket, other.bucket) && self.index == other.index
    }
}

/// A summary holds a bucket's tags and overflow counts.
#[derive(Clone, Copy)]
pub(super) struct Summary(u64);

impl Summary {
    /// Sets the top bit of each byte that has this tag, and now and then of a later one that does
    /// not. SSE2 does this in fewer instructions, but its answer comes later.
    fn with_tag(self, tag: u64) -> u64 {
        let differences = self.0 ^ (EACH_TAG * tag);
        differences.wrapping_sub(EACH_TAG) & !differences & (EACH_TAG << 7)
    }

    /// Says whether a node with this hash may have passed this bucket for a later one.
    #[inline]
    pub(super) fn has_overflow(self, hash: u32) -> bool {
        self.overflow(hash) != 0
    }

    pub(super) fn has_any_overflow(self) -> bool {
        self.0 >> FIRST_COUNT_BIT != 0
    }

    #[inline]
    fn overflow(self, hash: u32) -> u64 {
        (self.0 >> Self::count_shift(hash)) & MOST_OVERFLOW
    }

    fn count_shift(hash: u32) -> u32 {
        FIRST_COUNT_BIT + (hash & 0b1100)
    }

    fn with_overflow(self, hash: u32, change: i64) -> Option<Self> {
        let changed = self.0.wrapping_add_signed(change << Self::count_shift(hash));
        (self.overflow(hash) < MOST_OVERFLOW).then_some(Self(changed))
    }
}

#[derive(Default)]
#[repr(C)]
pub(super) struct Bucket {
    summary: AtomicU64,
    lanes: [AtomicU32; LANES],
}

impl Bucket {
    #[inline]
    pub(super) fn summary(&self) -> Summary {
        Summary(self.summary.load(SeqCst))
    }

    #[inline]
    pub(super) fn lanes(&self) -> impl Iterator<Item = Lane<'_>> {
        (0..LANES).map(|index| Lane { bucket: self, index })
    }

    /// Returns the first of the lanes that `Summary::with_tag` found.
    #[inline]
    fn first_of(&self, found: u64) -> Option<Lane<'_>> {
        let index = NonZero::new(found)?.trailing_zeros() as usize / 8;
        (index < LANES).then_some(Lane { bucket: self, index })
    }

    #[inline]
    pub(super) fn first_match(&self, summary: Summary, hash: u32) -> Option<Lane<'_>> {
        self.first_of(summary.with_tag(tag_of(hash)))
    }

    /// Gives a free lane the hash's tag, if there is one. It fails if the summary has changed.
    #[inline]
    pub(super) fn reserve(&self, summary: Summary, hash: u32) -> Option<Result<Lane<'_>, u64>> {
        let lane = self.first_of(summary.with_tag(0))?;
        let tagged = summary.0 | tag_of(hash) << (8 * lane.index);
        Some(self.summary.compare_exchange(summary.0, tagged, SeqCst, Relaxed).map(|_| lane))
    }

    /// Inserts into a node's home, if that still has this summary. Every inserter of one hash updates
    /// that, with its tag or with a count, so the later of two sees the other (I3).
    #[inline]
    pub(super) fn insert(&self, summary: Summary, hash: u32, new: Number) -> bool {
        let Some(Ok(lane)) = self.reserve(summary, hash) else { return false };
        lane.commit(new) || {
            lane.vacate();
            false
        }
    }

    #[inline]
    pub(super) fn count_overflow(&self, hash: u32, change: i64) {
        let update = |bits| Summary(bits).with_overflow(hash, change).map(|summary| summary.0);
        let _ = self.summary.fetch_update(SeqCst, Relaxed, update);
    }
}

/// Adds a node to buckets that no other thread can see yet, for a segment that is `shift` bits deep
/// in splits.
#[inline]
pub(super) fn place(buckets: &[Bucket], shift: u32, (hash, number): (u32, Number)) {
    let home = (u64::from(fraction_of(hash) << shift) * buckets.len() as u64) >> u32::BITS;
    for bucket in (home as usize..).map(|index| &buckets[index & (buckets.len() - 1)]) {
        let summary = Summary(bucket.summary.load(Relaxed));
        if let Some(Lane { index, .. }) = bucket.first_of(summary.with_tag(0)) {
            bucket.summary.store(summary.0 | tag_of(hash) << (8 * index), Relaxed);
            return bucket.lanes[index].store(number.bits(), Relaxed);
        }
        bucket.summary.store(summary.with_overflow(hash, 1).unwrap_or(summary).0, Relaxed);
    }
}

/// Lists a hash's buckets, from its home once round the array.
#[inline]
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
    matches: u64,
}

impl<'a> Probe<'a> {
    #[inline]
    pub(super) fn new(array: Array<'a, Bucket>, hash: u32) -> Self {
        let bucket = array.at(fraction_of(hash));
        let summary = bucket.summary();
        Self { array, hash, distance: 0, bucket, summary, matches: summary.with_tag(tag_of(hash)) }
    }
}

impl<'a> Iterator for Probe<'a> {
    type Item = (Lane<'a>, usize);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(lane) = self.bucket.first_of(self.matches) {
                self.matches &= self.matches - 1;
                return Some((lane, self.distance));
            }
            let buckets = self.array.as_slice();
            if !self.summary.has_overflow(self.hash) || self.distance + 1 == buckets.len() {
                return None;
            }
            self.distance += 1;
            let index = self.array.index_at(fraction_of(self.hash)) + self.distance;
            self.bucket = &buckets[index & (buckets.len() - 1)];
            self.summary = self.bucket.summary();
            self.matches = self.summary.with_tag(tag_of(self.hash));
        }
    }
}
