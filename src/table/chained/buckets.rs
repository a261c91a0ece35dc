//! The buckets: entry points into the list, in segments that never move.
//!
//! A bucket is named by the first hash that it covers. Each doubling adds one segment, with a
//! bucket in the middle of each old one, so the name's trailing zeros tell its segment.
//!
//! Invariant **K**: a segment pointer is null or an owned slice of `segment_len` links. It is set
//! before `mask` admits its buckets, and before any link names one of them.

#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr::{null_mut, slice_from_raw_parts_mut};

use crossbeam_utils::CachePadded;

use super::link::{Link, Next};
use crate::sync::{Acquire, AtomicPtr, AtomicU32, MODEL, Relaxed, Release, Zeroed, zeroed_slice};

// SAFETY: a link is one atomic pointer, null by default.
unsafe impl Zeroed for Link {}

const MOST_BUCKETS: u32 = 1 << (u32::BITS - Next::TAG_BITS);
const SPLITS_PER_CALL: u32 = if MODEL { 1 } else { 16 };

pub(super) struct Buckets {
    /// The bits of a hash that name its bucket.
    mask: AtomicU32,
    segments: [AtomicPtr<Link>; u32::BITS as usize + 1],
    /// How many buckets have been handed out for splitting, the first included.
    claimed: CachePadded<AtomicU32>,
}

impl Buckets {
    pub(super) fn new() -> Self {
        let buckets = Self {
            mask: AtomicU32::new(0),
            segments: std::array::from_fn(|_| AtomicPtr::new(null_mut())),
            claimed: AtomicU32::new(1).into(),
        };
        buckets.add_segment(u32::BITS);
        // SAFETY: its segment has just been added.
        unsafe { buckets.get(0) }.prepare(Next::END);
        buckets
    }

    pub(super) fn len(&self) -> usize {
        1 << self.mask.load(Relaxed).count_ones()
    }

    /// The nearest ready bucket at or before `hash`, and its value.
    #[inline(always)]
    pub(super) fn entry_point(&self, hash: u32) -> (&Link, Next) {
        // Pairs with the `fetch_or` in `claim`.
        let mut start = hash & self.mask.load(Acquire);
        loop {
            // SAFETY: the mask admits `start`, and so every bucket with fewer bits.
            let bucket = unsafe { self.get(start) };
            let next = bucket.load();
            if next.is_ready() {
                return (bucket, next);
            }
            start &= start - 1;
        }
    }

    /// The bucket of `hash`, ready or not.
    #[inline(always)]
    pub(super) fn nominal(&self, hash: u32) -> &Link {
        // SAFETY: the mask admits it.
        unsafe { self.get(hash & self.mask.load(Acquire)) }
    }

    /// # Safety
    /// `start` was admitted by the mask, read from a link, or given by `claim`.
    #[inline(always)]
    pub(super) unsafe fn get(&self, start: u32) -> &Link {
        let zeros = start.trailing_zeros();
        let index = (u64::from(start) >> (zeros + 1)) as usize;
        // SAFETY: by K the segment is there, and a name with these zeros indexes within it.
        unsafe { &*self.segments[zeros as usize].load(Relaxed).add(index) }
    }

    /// Hands this thread alone a few buckets to split off, while `entries` need more.
    #[inline]
    pub(super) fn claim(&self, entries: usize) -> impl Iterator<Item = u32> {
        // Unmodelled (acquire): pairs with the CAS in `claim_from`, so that the mask gains its bits
        // in order. loom orders updates as they run.
        let first = self.claimed.load(Acquire);
        let has_enough =
            first.is_power_of_two() && (entries <= entries_for(first) || first == MOST_BUCKETS);
        let numbers = if has_enough { 0..0 } else { self.claim_from(first) };
        numbers.map(|number| (2 * number + 1) << (31 - number.ilog2()))
    }

    fn claim_from(&self, first: u32) -> Range<u32> {
        let zeros = 31 - first.ilog2();
        if self.mask.load(Acquire) & (1 << zeros) == 0 {
            self.add_segment(zeros);
            self.mask.fetch_or(1 << zeros, Release);
        }
        let end = first + SPLITS_PER_CALL.min(first);
        // Unmodelled (release): pairs with the load in `claim`.
        match self.claimed.compare_exchange(first, end, Release, Relaxed) {
            Ok(_) => first..end,
            Err(_) => 0..0,
        }
    }

    fn add_segment(&self, zeros: u32) {
        let segment = Box::into_raw(zeroed_slice::<Link>(segment_len(zeros)));
        let place = &self.segments[zeros as usize];
        if place.compare_exchange(null_mut(), segment.cast(), Release, Acquire).is_err() {
            // SAFETY: it was never shared.
            drop(unsafe { Box::from_raw(segment) });
        }
    }
}

/// How many entries this many buckets serve. Small tables are sparser: there a mispredicted step
/// along a chain costs more than the memory.
#[inline]
fn entries_for(buckets: u32) -> usize {
    let per_entry = match buckets {
        _ if MODEL => 1,
        ..0x4_0000 => 4,
        _ => 2,
    };
    (buckets / per_entry) as usize
}

fn segment_len(zeros: u32) -> usize {
    1 << 31_u32.saturating_sub(zeros)
}

impl Drop for Buckets {
    fn drop(&mut self) {
        for (zeros, segment) in (0..).zip(&self.segments) {
            let first = segment.load(Relaxed);
            if !first.is_null() {
                // SAFETY: K.
                drop(unsafe { Box::from_raw(slice_from_raw_parts_mut(first, segment_len(zeros))) });
            }
        }
    }
}
