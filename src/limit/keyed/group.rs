//! The groups of a [table](super::table), each a word of tags and a few slots, and the search
//! through them.
//!
//! ```text
//!  byte 7   6 ............... 0
//! | sealed | a tag for each slot |   0: free   1: dead   0x80 + 7 bits of the hash: in use
//! ```
//! Slots are claimed from the lowest up, so a search ends at a group whose last slot is free.
//!
//! Invariant **G**: a slot's key is written once, by the thread that set its tag, before that
//! thread lets go of the array. It is read only after the word has shown an entry, and is dropped
//! with the group. A slot's word never drops its state: the table does.
//!
//! Invariant **J**: all groups of an array that can be searched point to one version. The first of
//! them owns a count of its `Arc`, so that a copy does not update that count for each group.

#![allow(unsafe_code)]

use std::mem::{ManuallyDrop, MaybeUninit, needs_drop};
use std::sync::Arc;

use crate::limit::state::{Decider, Occupancy, Settings, StateWord, Version};
use crate::reclaim::each_despite_panics;
use crate::sync::{AlignedBox, AtomicU64, LINE_BYTES, MODEL, Relaxed, SeqCst, UnsafeCell};

/// With their tags and version, this many slots of 16 bytes fill two cache lines.
pub(super) const SLOTS: usize = if MODEL { 3 } else { 7 };
pub(super) const SEGMENT_BITS: u32 = if MODEL { 0 } else { 8 };

/// These are the lowest bit of each slot's tag, and the highest.
const LOW_BITS: u64 = (u64::MAX / 0xFF) >> (8 * (8 - SLOTS));
const HIGH_BITS: u64 = LOW_BITS << 7;
const SEALED: u64 = 1 << 56;
const OWNS_VERSION: usize = 1;
/// Slots fill from the lowest up, so a wide group's later lines are seldom needed.
const MOST_LINES_FETCHED: usize = 4;

#[derive(Clone, Copy)]
struct Tags(u64);

impl Tags {
    #[inline]
    fn of_hash(hash: u64) -> u64 {
        u64::from((hash >> 24) as u8 | 0x80)
    }

    /// Gives the slots that may have this hash.
    #[inline]
    fn matching(self, hash: u64) -> SlotSet {
        let differences = self.0 ^ (Self::of_hash(hash) * LOW_BITS);
        SlotSet(differences.wrapping_sub(LOW_BITS) & !differences & HIGH_BITS)
    }

    #[inline]
    fn in_use(self) -> SlotSet {
        SlotSet(self.0 & HIGH_BITS)
    }

    #[inline]
    fn is_full(self) -> bool {
        (self.0 >> (8 * (SLOTS - 1))) as u8 != 0
    }

    /// Counts the slots that are in use or dead.
    #[inline]
    fn claimed(self) -> usize {
        (u64::BITS - (self.0 % SEALED).leading_zeros()).div_ceil(8) as usize
    }

    /// The group is not full.
    #[inline]
    fn with_next(self, hash: u64) -> u64 {
        self.0 | (Self::of_hash(hash) << (8 * self.claimed()))
    }
}

/// This names some of a group's slots, as the high bits of their tags.
struct SlotSet(u64);

impl Iterator for SlotSet {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        let index = (self.0 != 0).then(|| self.0.trailing_zeros() as usize / 8);
        self.0 &= self.0.wrapping_sub(1);
        index
    }
}

#[repr(C)]
pub(super) struct Group<K> {
    /// The tags only point the way. A slot's word publishes its key.
    tags: AtomicU64,
    /// This is the same in all groups of an array (D5), but for the mark `OWNS_VERSION`.
    version: *const Version,
    slots: [KeySlot<K>; SLOTS],
}

#[repr(C)]
struct KeySlot<K> {
    word: ManuallyDrop<StateWord>,
    key: UnsafeCell<MaybeUninit<K>>,
}

// SAFETY: by G a key is shared only once it is complete, and any thread may drop it.
unsafe impl<K: Send + Sync> Sync for Group<K> {}
// SAFETY: by J the pointer stands for an `Arc<Version>`, which is `Send`.
unsafe impl<K: Send> Send for Group<K> {}

/// Makes an array of `len` empty groups.
pub(super) fn new_array<K>(len: usize, version: Arc<Version>) -> AlignedBox<Group<K>> {
    let (mut groups, version) = (AlignedBox::<Group<K>>::new(len), Arc::into_raw(version));
    groups.iter_mut().for_each(|group| group.version = version);
    groups[0].version = version.map_addr(|address| address | OWNS_VERSION);
    groups
}

impl<K> Default for Group<K> {
    #[inline]
    fn default() -> Self {
        let slot = |_| KeySlot {
            word: ManuallyDrop::new(StateWord::pending()),
            key: UnsafeCell::new(MaybeUninit::uninit()),
        };
        Self {
            tags: AtomicU64::new(0),
            version: std::ptr::null(),
            slots: std::array::from_fn(slot),
        }
    }
}

impl<K> Drop for Group<K> {
    fn drop(&mut self) {
        if self.version.addr() & OWNS_VERSION != 0 {
            // SAFETY: by J this group owns that count, and the whole array is being dropped.
            drop(unsafe { Arc::from_raw(self.version_pointer()) });
        }
        // SAFETY: the group is being dropped, so nothing reads or writes its keys again.
        unsafe { self.drop_keys() };
    }
}

impl<K> Group<K> {
    #[inline]
    fn version_pointer(&self) -> *const Version {
        self.version.map_addr(|address| address & !OWNS_VERSION)
    }

    #[inline]
    pub(super) fn version(&self) -> &Version {
        // SAFETY: by J the group's own array keeps the version alive.
        unsafe { &*self.version_pointer() }
    }

    #[inline]
    fn tags(&self) -> Tags {
        Tags(self.tags.load(Relaxed))
    }

    #[inline]
    fn slots_in(&self, set: SlotSet) -> impl Iterator<Item = SlotRef<'_, K>> {
        set.map(|index| {
            // SAFETY: a set has no bits outside `HIGH_BITS`.
            unsafe { std::hint::assert_unchecked(index < SLOTS) };
            SlotRef { group: self, index }
        })
    }

    /// Gives every slot that has an entry, and perhaps some that are pending or have just died.
    #[inline]
    pub(super) fn slots(&self) -> impl Iterator<Item = SlotRef<'_, K>> {
        self.slots_in(self.tags().in_use())
    }

    /// Lets no more slots be claimed, and counts [those in use](Self::slots).
    #[inline]
    pub(super) fn seal(&self) -> usize {
        Tags(self.tags.fetch_or(SEALED, Relaxed)).in_use().0.count_ones() as usize
    }

    /// Offers each slot to `kill`, which says whether it did, and counts those.
    #[inline]
    pub(super) fn sweep(&self, mut kill: impl FnMut(&SlotRef<'_, K>) -> bool) -> u32 {
        let killed: u64 = self.slots().map(|it| u64::from(kill(&it)) << (8 * it.index)).sum();
        if killed != 0 {
            let mark_dead = |tags: u64| Some((tags & !(killed * 0xFF)) | killed);
            let _ = self.tags.fetch_update(Relaxed, Relaxed, mark_dead);
        }
        killed.count_ones()
    }

    /// # Safety
    /// Nothing reads or writes the group's keys again.
    pub(super) unsafe fn drop_keys(&self) {
        if needs_drop::<K>() {
            let claimed = Tags(self.tags.swap(0, Relaxed)).claimed();
            each_despite_panics(&self.slots[..claimed], |slot| {
                // SAFETY: by G each claimed slot has a key, and the caller is its last user.
                slot.key.with_mut(|key| unsafe { (*key).assume_init_drop() });
            });
        }
    }
}

pub(super) struct SlotRef<'a, K> {
    group: &'a Group<K>,
    index: usize,
}

/// This is the first free slot of a search, as it was then.
pub(super) struct FreeSlot<'a, K> {
    group: &'a Group<K>,
    tags: Tags,
}

pub(super) enum SearchEnd<'a, K> {
    Found(SlotRef<'a, K>),
    Free(FreeSlot<'a, K>),
    /// Every slot is claimed, or one with this tag is pending. By U2 the key is not beyond that.
    Blocked,
}

#[inline]
pub(super) fn segment_of(hash: u64) -> usize {
    hash.checked_shr(u64::BITS - SEGMENT_BITS).unwrap_or(0) as usize
}

/// Says how far through its segment the key's own group lies.
#[inline]
pub(super) fn fraction_of(hash: u64) -> u32 {
    (hash >> (u32::BITS - SEGMENT_BITS)) as u32
}

#[inline]
fn home_of(hash: u64, groups: usize) -> usize {
    ((u64::from(fraction_of(hash)) * groups as u64) >> u32::BITS) as usize
}

/// Goes from the key's own group, once round. The groups are a power of two.
#[inline(always)]
pub(super) fn search<'a, K>(
    groups: &'a [Group<K>],
    hash: u64,
    matches: impl Fn(&K) -> bool,
) -> SearchEnd<'a, K> {
    let home = home_of(hash, groups.len());
    let mut index = home;
    loop {
        // SAFETY: it starts as a fraction of the length, and wraps below it.
        let group = unsafe { groups.get_unchecked(index) };
        // The slot's line arrives while the tags are compared.
        for line in 1..size_of::<Group<K>>().div_ceil(LINE_BYTES).min(MOST_LINES_FETCHED) {
            crate::cpu::prefetch(std::ptr::from_ref(group).wrapping_byte_add(line * LINE_BYTES));
        }
        let tags = group.tags();
        for slot in group.slots_in(tags.matching(hash)) {
            match slot.word().occupancy() {
                // SAFETY: the word has shown an entry, so by G the key is complete.
                Occupancy::Entry if matches(unsafe { slot.key() }) => {
                    return SearchEnd::Found(slot);
                }
                Occupancy::Pending => return SearchEnd::Blocked,
                _ => {}
            }
        }
        if !tags.is_full() {
            return SearchEnd::Free(FreeSlot { group, tags });
        }
        index = (index + 1) & (groups.len() - 1);
        if index == home {
            return SearchEnd::Blocked;
        }
    }
}

impl<'a, K> FreeSlot<'a, K> {
    #[inline]
    pub(super) fn is_sealed(&self) -> bool {
        self.tags.0 >= SEALED
    }

    /// Makes the key an unseeded entry here, in a group that was not sealed. If the tags have
    /// changed, the key comes back. If the slot is frozen before it is published, the key is lost
    /// with it.
    #[inline]
    pub(super) fn fill(self, hash: u64, key: K) -> Result<SlotRef<'a, K>, Option<K>> {
        let Self { group, tags } = self;
        // Unmodelled (SeqCst): see `fence_after_update` in `Budgets::seed_for`.
        if group.tags.compare_exchange(tags.0, tags.with_next(hash), SeqCst, Relaxed).is_err() {
            return Err(Some(key));
        }
        let slot = SlotRef { group, index: tags.claimed() };
        // SAFETY: this thread has set the tag, so by G it alone writes the key.
        unsafe { slot.write_key(key) };
        if slot.word().publish() { Ok(slot) } else { Err(None) }
    }
}

/// Adds a key to groups that have room. It takes over an `old` state, or else is unseeded.
///
/// # Safety
/// No other thread can see the groups, and of all the arrays that take over from one slot, only one
/// is ever put in the table.
#[inline]
pub(super) unsafe fn place<K>(groups: &[Group<K>], hash: u64, key: K, old: Option<&StateWord>) {
    let mut index = home_of(hash, groups.len());
    while groups[index].tags().is_full() {
        index = (index + 1) & (groups.len() - 1);
    }
    let (group, tags) = (&groups[index], groups[index].tags());
    let slot = SlotRef { group, index: tags.claimed() };
    // SAFETY: no other thread sees the slot, which G needs, and only one copy will own the state.
    unsafe {
        slot.write_key(key);
        slot.word().take_over(old);
    }
    group.tags.store(tags.with_next(hash), Relaxed);
}

impl<'a, K> SlotRef<'a, K> {
    #[inline]
    pub(super) fn word(&self) -> &'a StateWord {
        &self.group.slots[self.index].word
    }

    #[inline]
    pub(super) fn state(&self, settings: &'a Settings) -> Decider<'a> {
        Decider::new(settings, self.word(), self.group.version())
    }

    /// Gives the key, if the slot has an entry.
    #[inline]
    pub(super) fn entry(&self) -> Option<&'a K> {
        // SAFETY: the word has shown an entry, so by G the key is complete.
        (self.word().occupancy() == Occupancy::Entry).then(|| unsafe { self.key() })
    }

    /// # Safety
    /// G allows reading the key.
    #[inline]
    unsafe fn key(&self) -> &'a K {
        // SAFETY: the caller has seen the word publish the key, which then never changes (G).
        self.group.slots[self.index].key.with(|key| unsafe { (*key).assume_init_ref() })
    }

    /// # Safety
    /// G allows writing the key.
    #[inline]
    unsafe fn write_key(&self, key: K) {
        let cell = &self.group.slots[self.index].key;
        // SAFETY: the caller has claimed the slot, and nobody reads it before it is published (G).
        cell.with_mut(|place| unsafe { place.write(MaybeUninit::new(key)) });
    }
}
