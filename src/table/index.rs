//! The index: which nodes are in the table, by hash. It knows nodes only by their numbers.
//!
//! It starts with 256 segments, each an array of [buckets](super::bucket) that is replaced whole. One
//! that outgrows 1,024 buckets is split in 16. So a call copies about 4,000 nodes at most, however
//! large the table is, and threads resize different parts at once.
//!
//! Rules:
//! - **I1** A node is in the table if and only if a lane of its segment's current array holds it.
//!   It stays in that lane. Each change takes effect with one CAS, on a lane or on the segment.
//! - **I2** While a lane holds a node it has the node's tag, and each bucket that the node passed
//!   counts it. Whoever removes the node, or fails to commit it, then clears the tag.
//! - **I3** An inserter reserves a free lane by tagging it, fences, and then looks at every lane with
//!   that tag. It cancels the empty ones and compares the nodes. Only then does it commit. If its
//!   tagging replaced a summary of the home with no sign of such a lane, it need not look.
//! - **I4** A frozen lane never changes its node. An array is replaced only when all its lanes are
//!   frozen, by a copy with exactly one call's change, so a failed CAS means that a call succeeded.
//!
//! Races:
//! - *Two threads insert one key into different lanes.* By I3 the one whose fence is later sees the
//!   other's lane. It finds a node there and gives up, or cancels the reservation first.
//! - *They cancel each other again and again.* After a few tries each inserts by copying the
//!   segment (I4), so insertion is lock-free and not merely free of waiting.
//! - *An inserter cancels a lane that is being freed.* The mark stays, and costs that lane's next
//!   reserver one try. Only a reserver clears it, so no cancelled reservation ever commits.
//! - *A lane is reused between the reads of its tag and of its node.* The tag is only a hint: the
//!   reader protects the node, sees that the lane still holds it, and compares keys.
//! - *A reader is still in an array that has been replaced.* A miss there was true when the array
//!   was frozen or loaded, whichever was later. A node in a frozen lane may have been removed
//!   since, so it counts only if the array is still current.
//! - *A thread stalls while it copies.* Any writer that meets a frozen lane makes its own copy.

use super::bucket::{
    Bucket, LANES, Lane, Probe, SEGMENT_BITS, fraction_of, from_home, place, segment_of,
};
use super::node::Number;
use crate::reclaim::{Array, Arrays, BRANCH_BITS, HazardPointer, Hazards, KEPT_BYTES};
use crate::sync::{
    AlignedBox, AtomicUsize, Backoff, MODEL, Relaxed, fence_after_update, one_call_in, scatter,
};

pub(super) const SEGMENTS: usize = 1 << SEGMENT_BITS;
const LEAST_BUCKETS: usize = if MODEL { 1 } else { 2 };
const MOST_BUCKETS: usize = if cfg!(millpond_loom) {
    2
} else if MODEL {
    4
} else {
    1024
};
/// After this many splits a segment only grows. A good hash never needs more.
const MOST_SPLITS: u32 = 3;
/// A segment grows when eight buckets hold this many nodes, and shrinks at an eighth of that.
const NODES_PER_EIGHT_BUCKETS: usize = if MODEL { 16 } else { 31 };
const TRIES_BEFORE_COPYING: usize = if MODEL { 1 } else { 8 };

/// This trait tells the index what it needs to know of the nodes.
pub(super) trait Nodes: Copy {
    /// Says about how many nodes there are.
    fn estimate(self) -> usize;

    /// The index calls this only under a hazard on headers, for a node that was in the table after
    /// that was published. The answer is arbitrary if the node has left since.
    fn hash(self, number: Number) -> u32;
}

pub(super) struct Index {
    segments: Arrays<Bucket, SEGMENTS>,
    /// `keep_some` looks at this segment next. The lengths are the table's when it began its last
    /// rounds.
    cursor: AtomicUsize,
    earlier_lens: [AtomicUsize; 2],
}

/// The array has been replaced, so the call must start again.
pub(super) struct Stale;

/// This refers to one segment's array, which the hazard pointer protects.
#[derive(Clone, Copy)]
pub(super) struct Segment<'s, 'a> {
    index: &'s Index,
    /// This is one of the segment's hashes.
    hash: u32,
    pub(super) array: Array<'s, Bucket>,
    pub(super) pointer: &'s HazardPointer<'a>,
}

impl Index {
    pub(super) fn new() -> Self {
        // Frozen, so that a segment's first insertion gives it an array of its own.
        let empty = AlignedBox::<Bucket>::new(1);
        empty[0].lanes().for_each(Lane::freeze);
        let earlier_lens = Default::default();
        Self { segments: Arrays::new(empty), cursor: AtomicUsize::new(0), earlier_lens }
    }

    #[inline]
    pub(super) fn hazards(&self) -> &Hazards {
        self.segments.hazards()
    }

    /// Returns the hash's home bucket, if reading it needs no hazard.
    #[inline]
    pub(super) fn kept_home(&self, hash: u32) -> Option<&Bucket> {
        Some(self.segments.load_kept(segment_of(hash))?.at(fraction_of(hash)))
    }

    #[inline]
    pub(super) fn prefetch_home(&self, hash: u32) {
        crate::cpu::prefetch(self.segments.address_at(segment_of(hash), fraction_of(hash)));
    }

    /// Finds the segment that has this hash.
    #[inline]
    pub(super) fn segment<'s, 'a>(
        &'s self,
        hash: u32,
        pointer: &'s mut HazardPointer<'a>,
    ) -> Segment<'s, 'a> {
        let (array, pointer) = self.segments.load_at(segment_of(hash), fraction_of(hash), pointer);
        Segment { index: self, hash, array, pointer }
    }

    /// Gives what `visit` makes of each segment in turn.
    fn each_segment<R>(
        &self,
        mut visit: impl FnMut(Segment<'_, '_>) -> R,
    ) -> impl Iterator<Item = R> {
        let mut next = Some(0);
        std::iter::from_fn(move || {
            let pointer = &mut self.hazards().inner_pointer();
            let segment = self.segment(next?, pointer);
            next = segment.last_hash().checked_add(1);
            Some(visit(segment))
        })
    }

    /// Lists the nodes in the index, for when the table is dropped.
    pub(super) fn numbers(&self) -> impl Iterator<Item = Number> {
        let list =
            |it: Segment<'_, '_>| Vec::from_iter(it.lanes().filter_map(|it| it.load().node()));
        self.each_segment(list).flatten()
    }

    /// Finds the first node with this tag that `matches`, which is called with the node protected.
    /// The hazard pointer goes on protecting the one that is returned.
    #[inline]
    pub(super) fn find(
        &self,
        hash: u32,
        pointer: &mut HazardPointer<'_>,
        mut matches: impl FnMut(Number) -> bool,
    ) -> Option<Number> {
        loop {
            if let Ok(found) = self.segment(hash, pointer).find(hash, None, &mut matches) {
                return found;
            }
        }
    }

    /// Adds a node, unless one is there that `matches`. That is then protected, and returned.
    #[inline]
    pub(super) fn insert(
        &self,
        (hash, new): (u32, Number),
        nodes: impl Nodes,
        pointer: &mut HazardPointer<'_>,
        mut matches: impl FnMut(Number) -> bool,
    ) -> Result<(), Number> {
        let (mut tries, mut backoff) = (0, Backoff::default());
        loop {
            let segment = self.segment(hash, pointer);
            let has_room = fits(segment.share(nodes), segment.array.len());
            let may_reserve = has_room && tries < TRIES_BEFORE_COPYING;
            if may_reserve && let Some(reservation) = Reservation::new(segment.array, hash) {
                let found = segment.find(hash, Some(reservation.lane), &mut matches);
                if let Ok(Some(present)) = found {
                    return Err(present);
                } else if found.is_ok() && reservation.commit(new) {
                    return Ok(());
                }
                tries += 1;
                backoff.pause();
                continue;
            }
            segment.freeze();
            match segment.find(hash, None, &mut matches) {
                Ok(Some(present)) => return Err(present),
                Ok(None) if segment.copy(None, Some((hash, new)), nodes) => break,
                _ => {}
            }
        }
        self.free_retired(pointer);
        Ok(())
    }

    /// Takes `old` out, and puts `new` in its place. Returns false if `old` is not in the table.
    #[inline(never)]
    pub(super) fn replace(
        &self,
        hash: u32,
        old: Number,
        new: Option<Number>,
        nodes: impl Nodes,
    ) -> bool {
        let pointer = &mut self.hazards().inner_pointer();
        loop {
            let segment = self.segment(hash, pointer);
            let holds_old = |(lane, _): &(Lane<'_>, usize)| lane.load().node() == Some(old);
            let Some((lane, distance)) = Probe::new(segment.array, hash).find(holds_old) else {
                return false;
            };
            if lane.replace(old, new) {
                if new.is_none() {
                    uncount_overflow(segment.array, hash, distance);
                    if segment.may_be_sparse(nodes) && segment.shrink_now_and_then(nodes) {
                        self.free_retired(pointer);
                    }
                }
                return true;
            }
            if lane.load().is_frozen() {
                segment.freeze();
                if lane.load().node() == Some(old)
                    && segment.copy(Some(old), new.map(|new| (hash, new)), nodes)
                {
                    self.free_retired(pointer);
                    return true;
                }
            }
        }
    }

    /// The pointer lets go first, so as not to hold back the array that its call has just replaced.
    /// One that the call's location holds is left to the next copy or maintenance.
    #[cold]
    fn free_retired(&self, pointer: &mut HazardPointer<'_>) {
        pointer.release();
        self.segments.free_retired();
    }

    /// Keeps the next arrays of a small table that has stopped growing, so that lookups need not
    /// protect them.
    pub(super) fn keep_some(&self, len: usize) {
        const SEGMENTS_PER_CALL: usize = if MODEL { 1 } else { 2 };
        const MOST_BYTES_PER_NODE: usize = 16;
        self.segments.free_retired();
        if len > KEPT_BYTES / MOST_BYTES_PER_NODE {
            return;
        }
        let first = self.cursor.fetch_add(SEGMENTS_PER_CALL, Relaxed) % SEGMENTS;
        let [last_round, this_round] = &self.earlier_lens;
        if first == 0 {
            last_round.store(this_round.swap(len, Relaxed), Relaxed);
        }
        if len - len / 16 <= last_round.load(Relaxed) {
            (first..first + SEGMENTS_PER_CALL).for_each(|number| self.segments.keep(number, 0));
        }
    }

    /// Does a passing call's share of keeping and shrinking arrays.
    pub(super) fn maintain(&self, nodes: impl Nodes) {
        let pointer = &mut self.hazards().inner_pointer();
        self.segment(scatter(), pointer).shrink(nodes);
        pointer.release();
        self.keep_some(nodes.estimate());
    }

    pub(super) fn shrink(&self, nodes: impl Nodes) {
        self.each_segment(|segment| segment.shrink(nodes)).for_each(drop);
        self.segments.free_retired();
    }
}

/// Says whether this many buckets are enough for the nodes.
#[inline]
fn fits(nodes: usize, buckets: usize) -> bool {
    8 * nodes < NODES_PER_EIGHT_BUCKETS * buckets
}

fn buckets_for(nodes: usize) -> usize {
    (8 * nodes / NODES_PER_EIGHT_BUCKETS + 1).next_power_of_two().max(LEAST_BUCKETS)
}

/// Makes an array of `len` buckets with these nodes, for a segment that is `shift` bits deep in
/// splits.
fn filled(
    len: usize,
    shift: u32,
    nodes: impl Iterator<Item = (u32, Number)>,
) -> AlignedBox<Bucket> {
    let buckets = AlignedBox::new(len);
    nodes.for_each(|node| place(&buckets, shift, node));
    buckets
}

#[inline]
fn uncount_overflow(array: Array<'_, Bucket>, hash: u32, distance: usize) {
    from_home(array, hash).take(distance).for_each(|bucket| bucket.count_overflow(hash, -1));
}

impl<'s> Segment<'s, '_> {
    /// Returns the lane's node, protected by `pointer`.
    #[inline]
    pub(super) fn protect(
        self,
        lane: Lane<'_>,
        pointer: &HazardPointer<'_>,
    ) -> Result<Option<Number>, Stale> {
        let mut seen = lane.load();
        while let Some(number) = seen.node() {
            pointer.protect_node(number.bits());
            if std::mem::replace(&mut seen, lane.load()) == seen {
                return if seen.is_frozen() && !self.is_current() {
                    Err(Stale)
                } else {
                    Ok(Some(number))
                };
            }
        }
        Ok(None)
    }

    #[inline]
    pub(super) fn home(self) -> &'s Bucket {
        self.array.at(fraction_of(self.hash))
    }

    pub(super) fn is_current(self) -> bool {
        self.array.is_current()
    }

    pub(super) fn last_hash(self) -> u32 {
        self.hash | u32::MAX >> (SEGMENT_BITS + self.array.shift)
    }

    /// Estimates the segment's nodes from the table's length. Long segments take up to a ninth off,
    /// each another part, or all would grow at the same length, and one writer would meet every
    /// copy.
    #[inline]
    fn share(self, nodes: impl Nodes) -> usize {
        let even = nodes.estimate() >> (SEGMENT_BITS + self.array.shift);
        let is_long = !MODEL && (self.array.shift > 0 || self.array.len() >= MOST_BUCKETS / 4);
        even - ((even as u64 * u64::from(self.hash / 9 * u32::from(is_long))) >> u32::BITS) as usize
    }

    /// An inserter passes its `own` lane, and cancels the other reservations (I3).
    #[inline]
    fn find(
        self,
        hash: u32,
        own: Option<Lane<'_>>,
        matches: &mut impl FnMut(Number) -> bool,
    ) -> Result<Option<Number>, Stale> {
        for (lane, _) in Probe::new(self.array, hash) {
            match own {
                Some(own) if own.is(lane) => continue,
                Some(_) => lane.cancel(),
                None => {}
            }
            if let Some(number) =
                self.protect(lane, self.pointer)?.filter(|&number| matches(number))
            {
                return Ok(Some(number));
            }
        }
        Ok(None)
    }

    pub(super) fn lanes(self) -> impl Iterator<Item = Lane<'s>> {
        self.array.as_slice().iter().flat_map(Bucket::lanes)
    }

    #[cold]
    #[inline(never)]
    fn freeze(self) {
        self.lanes().for_each(Lane::freeze);
    }

    /// Replaces the frozen array by one of a fitting size, with one change (I4).
    #[cold]
    #[inline(never)]
    fn copy(
        self,
        removed: Option<Number>,
        added: Option<(u32, Number)>,
        nodes: impl Nodes,
    ) -> bool {
        self.pointer.protect_headers();
        if !self.is_current() {
            return false;
        }
        // In passes, so that no branch stands between the nodes' cache misses.
        let mut kept = vec![(0, None); self.array.len() * LANES + 1];
        let mut len = 0;
        for lane in self.lanes() {
            kept[len].1 = lane.load().node();
            len += usize::from(kept[len].1.is_some() & (kept[len].1 != removed));
        }
        kept.truncate(len);
        for (hash, number) in &mut kept {
            *hash = number.map_or(0, |number| nodes.hash(number));
        }
        kept.extend(added.map(|(hash, number)| (hash, Some(number))));

        let (shift, share) = (self.array.shift, self.share(nodes));
        let nodes = || kept.iter().filter_map(|&(hash, number)| Some((hash, number?)));
        let len = buckets_for(kept.len().max(share));
        if len <= MOST_BUCKETS || shift == MOST_SPLITS * BRANCH_BITS {
            return self.index.segments.replace(self.array, filled(len, shift, nodes()));
        }
        let part_of = |hash| ((fraction_of(hash) << shift) >> (u32::BITS - BRANCH_BITS)) as usize;
        let mut parts = vec![Vec::new(); 1 << BRANCH_BITS];
        nodes().for_each(|node| parts[part_of(node.0)].push(node));
        self.index.segments.split(self.array, |part| {
            let len = buckets_for(parts[part].len()).max(len >> BRANCH_BITS);
            filled(len, shift + BRANCH_BITS, parts[part].iter().copied())
        })
    }

    pub(super) fn may_be_sparse(self, nodes: impl Nodes) -> bool {
        let (len, even) = (self.array.len(), nodes.estimate() >> (SEGMENT_BITS + self.array.shift));
        !self.array.is_kept() && len > LEAST_BUCKETS && fits(even * 8, len)
    }

    /// Counting takes a pass over the array, and with a poor hash it may never find it sparse. A call
    /// that removes many expired entries should also seldom copy more than one long array.
    #[cold]
    fn shrink_now_and_then(self, nodes: impl Nodes) -> bool {
        one_call_in((self.array.len() as u32 / 4).max(1)) && self.shrink(nodes)
    }

    fn shrink(self, nodes: impl Nodes) -> bool {
        let len = || self.lanes().filter(|lane| lane.load().node().is_some()).count();
        self.may_be_sparse(nodes) && fits(2 * len(), self.array.len()) && {
            self.freeze();
            self.copy(None, None, nodes)
        }
    }
}

/// A reservation holds a lane that has a hash's tag, and is counted in the buckets before it.
/// Dropping it undoes that.
struct Reservation<'s> {
    array: Array<'s, Bucket>,
    hash: u32,
    lane: Lane<'s>,
    distance: usize,
}

impl<'s> Reservation<'s> {
    /// Reserves a lane, unless the array is crowded or being replaced. It must then be replaced.
    #[inline]
    fn new(array: Array<'s, Bucket>, hash: u32) -> Option<Self> {
        for (distance, bucket) in from_home(array, hash).enumerate() {
            let is_frozen = bucket.lanes().next().is_some_and(|lane| lane.load().is_frozen());
            while !is_frozen && let Some(reserved) = bucket.reserve(bucket.summary(), hash) {
                if let Ok(lane) = reserved {
                    // Unmodelled (fence): this is I3's. It counts only if a third call frees a lane
                    // at the home meanwhile.
                    fence_after_update();
                    return Some(Self { array, hash, lane, distance });
                }
            }
            if is_frozen || 4 * (distance + 1) > 3 * array.len() {
                uncount_overflow(array, hash, distance);
                break;
            }
            bucket.count_overflow(hash, 1);
        }
        None
    }

    #[inline]
    fn commit(self, number: Number) -> bool {
        let is_done = self.lane.commit(number);
        if is_done {
            std::mem::forget(self);
        }
        is_done
    }
}

impl Drop for Reservation<'_> {
    #[cold]
    fn drop(&mut self) {
        self.lane.vacate();
        uncount_overflow(self.array, self.hash, self.distance);
    }
}
