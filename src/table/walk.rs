//! Visiting items without knowing their keys.
#![allow(unsafe_code)]

use super::bucket::{LANES, Probe, SEGMENT_BITS, from_home};
use super::concurrent::Table;
use super::guard::{Guard, NodeRef};
use super::index::{Segment, Stale};
use super::node::{Header, Number};
use crate::reclaim::HazardPointer;

/// Returns the hashes that have one bucket as their home, from this hash to the last.
fn rest_of_home(segment: Segment<'_, '_>, hash: u32) -> std::ops::RangeInclusive<u32> {
    let bits = SEGMENT_BITS + segment.array.shift + segment.array.log_len();
    hash..=hash | u32::MAX.checked_shr(bits).unwrap_or(0)
}

impl<T, H: Header<T>> Table<T, H> {
    /// Visits each key at most once, and every key that has an item throughout, in constant memory.
    /// Only the items that share one hash are held back while `visit` runs.
    pub(crate) fn for_each(
        &self,
        mut same_key: impl FnMut(&T, &T) -> bool,
        mut visit: impl FnMut(NodeRef<'_, T, H>),
    ) {
        let (mut next, mut hashes, mut guards) = (Some(0), Vec::new(), Vec::new());
        while let Some(first) = next {
            // Going by hash makes the position mean the same at every size of the index.
            let Ok(last) = self.hashes_at_home(first, &mut hashes) else { continue };
            next = last.checked_add(1);
            for &hash in &hashes {
                while self.guard_all(hash, &mut guards).is_err() {}
                // A key that was removed and inserted again may have been found in two lanes.
                for (index, guard) in guards.iter().enumerate() {
                    let has_later = guards[index + 1..].iter().any(|later| same_key(guard, later));
                    if !has_later || self.find_number(hash, guard.node().number()).is_some() {
                        visit(guard.node());
                    }
                }
                guards.clear();
            }
        }
    }

    /// Finds the node, if it is in the table under this hash.
    pub(crate) fn find_number(&self, hash: u32, number: Number) -> Option<Guard<'_, T, H>> {
        let mut pointer = self.index.hazards().inner_pointer();
        self.index.find(hash, &mut pointer, |found| found == number)?;
        // SAFETY: `find` leaves the hazard pointer on the node that it returns, and has checked it (H1).
        Some(unsafe { self.guard(number, pointer) })
    }

    /// Lists the hashes in use from `first` to the end of its home, and returns that end.
    fn hashes_at_home(&self, first: u32, hashes: &mut Vec<u32>) -> Result<u32, Stale> {
        let pointer = &mut self.index.hazards().inner_pointer();
        let segment = self.index.segment(first, pointer);
        let range = rest_of_home(segment, first);
        hashes.clear();
        for bucket in from_home(segment.array, first) {
            for lane in bucket.lanes() {
                if let Some(number) = segment.protect(lane, segment.pointer)? {
                    // SAFETY: `protect` has checked the hazard (H1), so by T2 the item stays for
                    // this read.
                    hashes.push(unsafe { NodeRef::new(&self.arena, number) }.hash());
                }
            }
            if !bucket.summary().has_any_overflow() {
                break;
            }
        }
        hashes.retain(|hash| range.contains(hash));
        hashes.sort_unstable();
        hashes.dedup();
        Ok(*range.end())
    }

    fn guard_all<'t>(&'t self, hash: u32, guards: &mut Vec<Guard<'t, T, H>>) -> Result<(), Stale> {
        let pointer = &mut self.index.hazards().inner_pointer();
        let segment = self.index.segment(hash, pointer);
        guards.clear();
        for (lane, _) in Probe::new(segment.array, hash) {
            let own = self.index.hazards().inner_pointer();
            // SAFETY: `protect` has put `own` on the node that it returns, and checked it (H1).
            let guard =
                segment.protect(lane, &own)?.map(|number| unsafe { self.guard(number, own) });
            guards.extend(guard.filter(|guard| guard.node().hash() == hash));
        }
        Ok(())
    }

    /// Among the first `size` nodes from `start` that have a `rank`, finds the lowest, or the first
    /// that is below `good_enough`. It goes once round the table if it must.
    pub(crate) fn sample(
        &self,
        start: u32,
        (size, good_enough): (usize, u64),
        mut rank: impl FnMut(Number, &H) -> Option<u64>,
    ) -> Option<Guard<'_, T, H>> {
        let mut pointer = self.index.hazards().inner_pointer();
        loop {
            let Ok(lowest) =
                self.lowest_header(start, (size, good_enough), &mut pointer, &mut rank)
            else {
                continue;
            };
            let (hash, number) = lowest?;
            if let Some(guard) = self.find_number(hash, number) {
                return Some(guard);
            }
        }
    }

    /// This protects no one node, so the one that it names may have gone.
    fn lowest_header(
        &self,
        start: u32,
        (size, good_enough): (usize, u64),
        pointer: &mut HazardPointer<'_>,
        rank: &mut impl FnMut(Number, &H) -> Option<u64>,
    ) -> Result<Option<(u32, Number)>, Stale> {
        // An empty stretch is no reason to go through a whole large table for more.
        const BUCKETS_PER_NODE: usize = 6;
        let (mut lowest, mut least, mut ranked, mut looks) = (None, u64::MAX, 0, 0);
        let mut hash = start;
        loop {
            let segment = self.index.segment(hash, pointer);
            segment.pointer.protect_headers();
            if !segment.is_current() {
                return Err(Stale);
            }
            for bucket in from_home(segment.array, start) {
                // All at once, so that the nodes' cache misses overlap.
                let mut numbers = [None; LANES + 1];
                let mut len = 0;
                for lane in bucket.lanes() {
                    numbers[len] = lane.load().node();
                    len += usize::from(numbers[len].is_some());
                }
                numbers
                    .into_iter()
                    .map_while(|number| number)
                    .for_each(|number| crate::cpu::prefetch(self.arena.node_address(number)));
                for number in numbers.into_iter().map_while(|number| number) {
                    // SAFETY: it was in the table under the hazard on headers (C2).
                    let node = unsafe { self.arena.node(number) };
                    let Some(rank) = rank(number, &node.header) else { continue };
                    ranked += 1;
                    if rank < least {
                        (lowest, least) = (Some((node.hash(), number)), rank);
                    }
                    if ranked >= size || rank < good_enough {
                        return Ok(lowest);
                    }
                }
                looks += 1;
                if lowest.is_some() && looks >= size * BUCKETS_PER_NODE {
                    return Ok(lowest);
                }
            }
            // Segments are never joined, so this comes back to the first.
            hash = segment.last_hash().wrapping_add(1);
            if self.index.segment(hash, pointer).last_hash().wrapping_sub(hash)
                >= start.wrapping_sub(hash)
            {
                return Ok(lowest);
            }
        }
    }
}
