//! The keyed limiter's table, in which a key and its state share a cache line.
//!
//! The cache's table finds a node through an index, which is two cache misses. A limiter's whole
//! decision is little more than one, so its states lie in the slots themselves. On the cache's table,
//! one thread ran at 0.86 of governor with 10,000 keys, 0.53 with a million and 0.29 in a flood of
//! new keys, where the targets are 1.25, 2 and 1.
//!
//! ```text
//! a hash:     | segment (8 bits) | group ... | tag | ...
//! a segment:  an array of groups, probed linearly, and replaced whole
//! a slot:     free ─▶ pending ─▶ unseeded ─▶ a state ─▶ dead       and an entry ─▶ frozen
//! ```
//!
//! Rules:
//! - **U1** A slot is used once. So whatever a search has passed can never come to hold its key.
//! - **U2** An inserter claims the first free slot of its search by a CAS on the group's tags, writes
//!   its key, and publishes it by a CAS on the word. It does not go past a pending slot with its own
//!   tag. So a key has at most one live entry.
//! - **U3** An array is replaced only when its groups are sealed and its entries frozen, by a copy
//!   without the dead ones. Freezing kills a pending slot. The states of the current arrays are the
//!   table's.
//! - **U4** Whoever finds its slot frozen or its group sealed makes a copy too, and the first to finish wins. An
//!   inserter's copy has its key in it, so a failed CAS means that another call got further.
//! - **U5** A copy is under the version that was the latest once the old array had been loaded, and
//!   moves each inline state to that. So the versions of a segment's arrays only go forward.
//!
//! A live change publishes a version, and then copies each segment until that has it (U5) and moves
//! the boxed states. A request looks only at its own array's version. So for each key the change
//! happens at one moment of the changer's call, and a stalled changer delays nobody.
//!
//! Races:
//! - *Two threads insert one key.* The later meets the earlier's claim or entry. After a short pause
//!   it no longer waits for a claim: it freezes the array, and inserts by copying.
//! - *A request and a copy.* Its CAS on the word comes before the freezing one and is copied, or it
//!   fails. A boxed state is not copied, only its address, so work in place on it still counts.
//! - *A reader is still in an array that has been replaced.* Every word there is frozen or dead, so
//!   it can change nothing. A miss there was true at some moment of the call.
//! - *An insertion's copy has read the old version, and a change passes.* The copier marked the
//!   segment as used before that, so the changer replaces its array, even an empty one. The copy's
//!   CAS then fails, or the changer copies again.
//! - *Two changes overlap.* Either one's copies go to the later version, which serves both.

#![allow(unsafe_code)]

use std::hash::{BuildHasher, Hash};
use std::mem::needs_drop;
use std::ops::Range;
use std::sync::Arc;

use super::group::{
    Group, SEGMENT_BITS, SLOTS, SearchEnd, fraction_of, new_array, place, search, segment_of,
};
use super::room::Room;
use crate::AsKey;
use crate::cpu::prefetch;
use crate::limit::algorithm::Config;
use crate::limit::state::{Decider, Settings, StateWord, Version};
use crate::reclaim::{Array, Arrays, HazardPointer, Swap, each_despite_panics};
use crate::sync::{
    AtomicBool, AtomicU32, Backoff, LINE_BYTES, MODEL, Relaxed, SeqCst, fence, one_call_in,
};
use crate::table::hash_of;

const SEGMENTS: usize = 1 << SEGMENT_BITS;
/// An array is copied when this many hundredths of its slots have been used.
const MOST_USED: usize = 80;
/// A copy is at most this full, or the second if keys come and go, so that it lasts.
const MOST_LOAD: [usize; 2] = [60, 45];
/// In a larger array than this, one insertion in `SAMPLE` is counted, for all of them.
const MOST_GROUPS_COUNTED: usize = 64;
const SAMPLE: u32 = 8;
/// A small array in which keys are found often is kept for good, and then needs no hazard.
const MOST_BYTES_KEPT: usize = 8192;
const HITS_BEFORE_KEEPING: u32 = 256;
const MOST_GROUPS_SWEPT_WHOLE: usize = if MODEL { 0 } else { 4 };
/// A copier looks this often whether another has finished first.
const GROUPS_PER_LOOK: usize = 16;
const PAUSES_FOR_A_CLAIM: u32 = if MODEL { 0 } else { 3 };

/// What the fast path reads comes first.
#[repr(C)]
pub(super) struct KeyTable<K, S> {
    pub(super) settings: Settings,
    hasher: S,
    /// Once keys come and go, no array lasts, and those that were kept would only pile up.
    has_reclaimed: AtomicBool,
    segments: Arrays<Group<K>, SEGMENTS>,
    /// These count roughly each segment's slots that have been used, and those that are dead.
    used: [AtomicU32; SEGMENTS],
    dead: [AtomicU32; SEGMENTS],
    latest: Swap<Arc<Version>>,
    pub(super) room: Room,
}

impl<K, S> KeyTable<K, S> {
    /// Gives a hazard for [`find`](Self::find).
    #[inline]
    pub(super) fn hazard(&self) -> HazardPointer<'_> {
        self.segments.hazards().pointer()
    }

    /// Gives the limiter's terms.
    pub(super) fn config(&self) -> Config {
        self.latest.read(|latest| latest.config)
    }

    /// Publishes the version that `next` makes of the latest, if any, and gives the latest.
    pub(super) fn publish<E>(
        &self,
        next: impl Fn(&Version) -> Result<Option<Version>, E>,
    ) -> Result<Arc<Version>, E> {
        loop {
            let old = self.latest.read(Arc::clone);
            let Some(new) = next(&old)?.map(Arc::new) else { return Ok(old) };
            if self.latest.replace_if(|found| Arc::ptr_eq(found, &old), Arc::clone(&new)) {
                return Ok(new);
            }
        }
    }
}

impl<K: Hash + Eq + Clone, S: BuildHasher> KeyTable<K, S> {
    pub(super) fn new(settings: Settings, config: Config, max_keys: usize, hasher: S) -> Self {
        let latest = Swap::new(Arc::new(Version::first(config)));
        // It is sealed, so that a segment's first insertion gives it an array of its own.
        let empty = new_array(1, latest.read(Arc::clone));
        empty[0].seal();
        let [used, dead] = [(); 2].map(|()| std::array::from_fn(|_| AtomicU32::new(0)));
        let (segments, room) = (Arrays::new(empty), Room::new(max_keys));
        let has_reclaimed = AtomicBool::new(false);
        Self { settings, hasher, has_reclaimed, segments, used, dead, latest, room }
    }

    #[inline]
    pub(super) fn hash<Q: Hash + ?Sized>(&self, key: &Q) -> u64 {
        hash_of(&self.hasher, key)
    }

    /// Finds the key's state, which may be dead or frozen by now.
    #[inline(always)]
    pub(super) fn find<'a, Q: AsKey<K> + ?Sized>(
        &'a self,
        hash: u64,
        key: &Q,
        hazard: &'a mut HazardPointer<'_>,
    ) -> Option<Decider<'a>> {
        let segment = segment_of(hash);
        let mut wants_keeping = false;
        let array = match self.segments.load_kept(segment) {
            Some(array) => array,
            None => {
                // The group arrives while the hazard is published.
                let group = self.segments.address_at(segment, fraction_of(hash));
                prefetch(group);
                prefetch(group.wrapping_byte_add(LINE_BYTES));
                let (array, _) = self.segments.load(segment, hazard);
                // A kept array would keep its dead keys too.
                wants_keeping = !needs_drop::<K>()
                    && size_of_val(&*array) <= MOST_BYTES_KEPT
                    && !self.has_reclaimed.load(Relaxed);
                array
            }
        };
        let end = search(array.as_slice(), hash, |other| key.equivalent(other));
        let SearchEnd::Found(slot) = end else { return None };
        if wants_keeping {
            self.note_hit(segment);
        }
        Some(slot.state(&self.settings))
    }

    #[cold]
    #[inline(never)]
    fn note_hit(&self, segment: usize) {
        if one_call_in(HITS_BEFORE_KEEPING) {
            // An array may be the last to name its version.
            self.segments.keep(segment, size_of::<Version>());
        }
    }

    /// Runs `operation` on the key's state, if it has one, until that gives a result.
    #[inline(never)]
    pub(super) fn update<Q: AsKey<K> + ?Sized, R>(
        &self,
        hash: u64,
        key: &Q,
        operation: &mut dyn FnMut(Decider<'_>) -> Option<R>,
    ) -> Option<R> {
        let (segment, hazard) = (segment_of(hash), &mut self.hazard());
        loop {
            let (array, _) = self.segments.load(segment, hazard);
            let end = search(array.as_slice(), hash, |other| key.equivalent(other));
            let SearchEnd::Found(slot) = end else { return None };
            if let Some(result) = operation(slot.state(&self.settings)) {
                return Some(result);
            } else if slot.word().is_frozen() {
                self.copy(segment, array, None);
                self.free_old_arrays(hazard);
            }
        }
    }

    /// Brings every state that follows the limiter's terms to at least the version of this number.
    pub(super) fn catch_up(&self, number: u64) {
        let hazard = &mut self.hazard();
        let has_caught_up = |state: Decider<'_>| {
            !state.word.is_boxed() || state.catch_up().is_some() || !state.word.is_frozen()
        };
        // Pairs with the fence in `copy`: a segment's first copy is seen here, or sees the version.
        fence(SeqCst);
        for segment in (0..SEGMENTS).filter(|&segment| self.used[segment].load(Relaxed) > 0) {
            loop {
                let (array, _) = self.segments.load(segment, hazard);
                let states =
                    || array.iter().flat_map(Group::slots).map(|it| it.state(&self.settings));
                if array[0].version().number >= number && states().all(has_caught_up) {
                    break;
                }
                self.copy(segment, array, None);
                self.free_old_arrays(hazard);
            }
        }
    }

    /// Gives the key an unseeded entry, unless it has one. If it did, it calls `on_added`, and then
    /// perhaps `operation` on the new state (K1). `None` means that the key is to be looked up.
    #[inline]
    pub(super) fn insert<Q: AsKey<K> + ?Sized, R>(
        &self,
        hash: u64,
        key: &Q,
        on_added: impl FnOnce(),
        operation: impl FnOnce(Decider<'_>) -> Option<R>,
    ) -> Option<R> {
        let (segment, hazard) = (segment_of(hash), &mut self.hazard());
        let (mut owned, mut pauses, mut backoff) = (None, 0, Backoff::default());
        loop {
            let new = owned.take().unwrap_or_else(|| key.to_key());
            // Otherwise the caller would never find it, and insert for ever.
            assert!(key.equivalent(&new), "a limiter's key must equal a copy of itself");
            let (array, _) = self.segments.load(segment, hazard);
            let used = self.used[segment].load(Relaxed) as usize;
            let has_room = 100 * used < MOST_USED * SLOTS * array.len();
            match search(array.as_slice(), hash, |other| key.equivalent(other)) {
                SearchEnd::Found(_) => return None,
                SearchEnd::Free(free) if has_room && !free.is_sealed() => {
                    match free.fill(hash, new) {
                        Ok(slot) => {
                            on_added();
                            self.count_use(segment, array.len());
                            return operation(slot.state(&self.settings));
                        }
                        Err(returned) => owned = returned,
                    }
                }
                SearchEnd::Blocked if pauses < PAUSES_FOR_A_CLAIM => {
                    (owned, pauses) = (Some(new), pauses + 1);
                    backoff.pause();
                }
                _ => {
                    self.copy(segment, array, Some((hash, new))).then(on_added);
                    self.free_old_arrays(hazard);
                    return None;
                }
            }
        }
    }

    #[inline]
    fn count_use(&self, segment: usize, groups: usize) {
        if groups <= MOST_GROUPS_COUNTED {
            self.used[segment].fetch_add(1, Relaxed);
        } else if one_call_in(SAMPLE) {
            self.used[segment].fetch_add(SAMPLE, Relaxed);
        }
    }

    /// Offers the states in a range of the hashes' top halves to `kill`, which says whether it did.
    /// The range may wrap.
    #[inline]
    pub(super) fn sweep(&self, hashes: Range<u64>, mut kill: impl FnMut(Decider<'_>) -> bool) {
        const FRACTION_BITS: u32 = u32::BITS - SEGMENT_BITS;
        let (mut start, hazard) = (hashes.start, &mut self.hazard());
        while start < hashes.end {
            let base = start >> FRACTION_BITS << FRACTION_BITS;
            let end = hashes.end.min(base + (1 << FRACTION_BITS));
            let segment = (start >> FRACTION_BITS) as usize % SEGMENTS;
            let range = std::mem::replace(&mut start, end)..end;
            if self.used[segment].load(Relaxed) == 0 {
                continue;
            }
            let (array, _) = self.segments.load(segment, hazard);
            let [first, last] = [range.start, range.end]
                .map(|hash| ((hash - base) * array.len() as u64).div_ceil(1 << FRACTION_BITS));
            // A copy between two sweeps moves keys about, and in a small array most of them.
            let is_small = array.len() <= MOST_GROUPS_SWEPT_WHOLE;
            let groups = if is_small { &array[..] } else { &array[first as usize..last as usize] };
            let (mut killed, mut is_frozen) = (0, false);
            for group in groups {
                killed += group.sweep(|slot| {
                    let is_killed = kill(slot.state(&self.settings));
                    is_frozen |= !is_killed && slot.word().is_frozen();
                    is_killed
                });
            }
            if is_frozen || (killed > 0 && self.is_worth_clearing(segment, killed, array.len())) {
                self.copy(segment, array, None);
                self.free_old_arrays(hazard);
            }
        }
    }

    /// Counts dead slots. They hold on to their keys, and to an array that could shrink.
    fn is_worth_clearing(&self, segment: usize, killed: u32, groups: usize) -> bool {
        if !MODEL && !self.has_reclaimed.load(Relaxed) {
            self.has_reclaimed.store(true, Relaxed);
        }
        let dead = u64::from(self.dead[segment].fetch_add(killed, Relaxed)) + u64::from(killed);
        let used = u64::from(self.used[segment].load(Relaxed));
        if needs_drop::<K>() { 5 * dead > used } else { groups > 1 && 8 * dead > 7 * used }
    }

    /// Gives each key at most once, and every key that has an entry throughout. No more than one
    /// segment's are copied at a time.
    pub(super) fn keys(&self) -> impl Iterator<Item = K> {
        (0..SEGMENTS).flat_map(|segment| {
            let hazard = &mut self.hazard();
            let (array, _) = self.segments.load(segment, hazard);
            let slots = array.iter().flat_map(Group::slots).filter(|slot| slot.entry().is_some());
            // A key that was found twice has died in its first slot by now.
            let slots: Vec<_> = slots.collect();
            slots.iter().filter_map(|slot| slot.entry().cloned()).collect::<Vec<_>>()
        })
    }

    /// Freezes the array and replaces it (U3, U5). This gives true if that has `added` the key.
    #[cold]
    #[inline(never)]
    fn copy(&self, segment: usize, array: Array<'_, Group<K>>, added: Option<(u64, K)>) -> bool {
        let most: usize = array.iter().map(Group::seal).sum();
        if !array.is_current() {
            return false;
        }
        let keys_come_and_go = 8 * self.dead[segment].load(Relaxed) as usize > most;
        let load = MOST_LOAD[usize::from(keys_come_and_go && !needs_drop::<K>())];
        if most == 0 {
            self.used[segment].fetch_max(1, Relaxed);
        }
        // Pairs with the fence in `catch_up`.
        fence(SeqCst);
        let len = (100 * (most + 1)).div_ceil(load * SLOTS).next_power_of_two();
        let groups = new_array(len, self.latest.read(Arc::clone));
        let version = groups[0].version();
        let has_changed = !version.config.is_equivalent(&array[0].version().config);
        // These own the boxes that moved states need, until the array does.
        let (mut len, mut new_boxes) = (0_usize, Vec::new());
        for (index, group) in array.iter().enumerate() {
            if index % GROUPS_PER_LOOK == GROUPS_PER_LOOK - 1 && !array.is_current() {
                return false;
            }
            for slot in group.slots() {
                slot.word().freeze();
                if let Some(key) = slot.entry() {
                    let moved =
                        has_changed.then(|| slot.state(&self.settings).moved_to(version)).flatten();
                    let state = moved.as_ref().unwrap_or(slot.word());
                    // SAFETY: the groups are new, only one copy of an array replaces it, and a new
                    // box is dropped only if this copy does not.
                    unsafe { place(&groups, self.hash(key), key.clone(), Some(state)) };
                    new_boxes.extend(moved.filter(StateWord::is_boxed));
                    len += 1;
                }
            }
        }
        let added = added.filter(|(hash, key)| {
            !matches!(search(&groups, *hash, |other| other == key), SearchEnd::Found(_))
        });
        // SAFETY: no other thread sees the new groups, and no state is taken over.
        let is_added =
            added.map(|(hash, key)| unsafe { place(&groups, hash, key, None) }).is_some();
        len += usize::from(is_added);
        // This is never zero, as a sweep skips such a segment and this store may be late.
        let used = u32::try_from(len).unwrap_or(u32::MAX).max(1);
        let is_replaced = self.segments.replace(array, groups);
        if is_replaced {
            new_boxes.into_iter().for_each(std::mem::forget);
            self.used[segment].store(used, Relaxed);
            self.dead[segment].store(0, Relaxed);
        }
        is_replaced && is_added
    }

    /// The hazard goes first, or it would hold back the array that its call has just replaced.
    #[inline(always)]
    fn free_old_arrays<'a>(&'a self, hazard: &mut HazardPointer<'a>) {
        *hazard = self.segments.hazards().pointer();
        self.segments.free_retired();
    }
}

impl<K, S> Drop for KeyTable<K, S> {
    fn drop(&mut self) {
        // One key's destructor that panics must not keep the later arrays from being dropped.
        each_despite_panics(0..SEGMENTS, |segment| {
            let hazard = &mut self.hazard();
            let (array, _) = self.segments.load(segment, hazard);
            each_despite_panics(array.iter(), |group| {
                for slot in group.slots().filter(|slot| slot.entry().is_some()) {
                    // SAFETY: by U3 the state is the table's, and only this word drops it.
                    unsafe { StateWord::pending().take_over(Some(slot.word())) };
                }
                // SAFETY: the table is being dropped, so nothing uses the group's keys again.
                unsafe { group.drop_keys() };
            });
        });
    }
}
