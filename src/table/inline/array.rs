//! One array of slots, each of which gets a key once and keeps it.
//!
//! Invariants:
//! - **A1** Only the thread that claimed a slot touches its key, until it publishes it. From then
//!   on the word `has_key`, and the key is only read.
//! - **A2** Of the slots with equal keys, only the first in probe order ever holds an entry. A
//!   slot is used only after earlier claims for its hash are cancelled, so none can come before it.

#![allow(unsafe_code)]

use std::mem::{MaybeUninit, needs_drop};

use crossbeam_utils::CachePadded;

use crate::reclaim::{Dismantle, each_despite_panics};
use crate::sync::{AtomicPtr, AtomicUsize, MODEL, Relaxed, UnsafeCell, Zeroed, zeroed_slice};
use crate::table::{AtomicWord, Word};

pub(super) struct Slot<K> {
    pub(super) word: AtomicWord,
    key: UnsafeCell<MaybeUninit<K>>,
}

impl<K> Default for Slot<K> {
    fn default() -> Self {
        Self { word: AtomicWord::default(), key: UnsafeCell::new(MaybeUninit::uninit()) }
    }
}

// SAFETY: zero is `Word::EMPTY`, and the key may be anything.
unsafe impl<K> Zeroed for Slot<K> {}
// SAFETY: by A1 a key is written by one thread, then shared, and dropped by any.
unsafe impl<K: Send + Sync> Sync for Slot<K> {}

impl<K> Slot<K> {
    /// The word, and the key if there is one.
    #[inline(always)]
    pub(super) fn read(&self) -> (Word, Option<&K>) {
        let word = self.word.load();
        // SAFETY: A1.
        (word, word.has_key().then(|| self.key.with(|key| unsafe { (*key).assume_init_ref() })))
    }
}

/// Where a search of one array ended.
pub(super) enum Probe<'a, K> {
    Found(&'a Slot<K>, Word),
    Empty(&'a Slot<K>),
    /// The key is not here and never will be.
    Onward,
}

pub(super) struct Array<K> {
    slots: Box<[Slot<K>]>,
    /// Turns a hash into an index.
    shift: u32,
    /// The array that takes over from this one. The table owns it.
    pub(super) next: AtomicPtr<Array<K>>,
    pub(super) progress: CachePadded<Progress>,
    /// The slots before this one have had their keys dropped.
    dismantled: usize,
}

#[derive(Default)]
pub(super) struct Progress {
    claims: AtomicUsize,
    /// The slots before this one have been handed out for moving.
    pub(super) handed_out: AtomicUsize,
    /// The slots before this one are known to have moved.
    pub(super) moved: AtomicUsize,
}

impl<K> Array<K> {
    const LEAST_SLOTS: usize = if MODEL { 2 } else { 16 };
    const KEYS_DROPPED_PER_CALL: usize = 128;

    pub(super) fn with_room_for(keys: usize) -> Box<Self> {
        let mut len = Self::LEAST_SLOTS;
        while keys_for(len) < keys {
            len *= 2;
        }
        Box::new(Self {
            slots: zeroed_slice(len),
            shift: u64::BITS - len.ilog2(),
            next: AtomicPtr::default(),
            progress: CachePadded::default(),
            dismantled: 0,
        })
    }

    pub(super) fn slots(&self) -> &[Slot<K>] {
        &self.slots
    }

    /// Every slot once, in the probe order of `hash`.
    #[inline(always)]
    pub(super) fn from(&self, hash: u64) -> impl Iterator<Item = &Slot<K>> {
        let (first, len) = ((hash >> self.shift) as usize, self.slots.len());
        // SAFETY: the length is a power of two, so the masked index is in range.
        (first..first + len)
            .map(move |index| unsafe { self.slots.get_unchecked(index & (len - 1)) })
    }

    /// Searches among the live entries only, up to the first slot that is empty or sealed.
    #[inline(always)]
    pub(super) fn find_live(&self, hash: u64, matches: impl Fn(&K) -> bool) -> Option<&Slot<K>> {
        for slot in self.from(hash) {
            let word = slot.word.load();
            if word.state().is_some() {
                // SAFETY: A1.
                if slot.key.with(|key| matches(unsafe { (*key).assume_init_ref() })) {
                    return Some(slot);
                }
            } else if word == Word::EMPTY || word == Word::SEALED {
                break;
            }
        }
        None
    }

    /// Searches without writing. `passed` sees each slot without a key on the way.
    #[inline(always)]
    pub(super) fn probe<'a>(
        &'a self,
        hash: u64,
        matches: impl Fn(&K) -> bool,
        mut passed: impl FnMut(&'a Slot<K>, Word),
    ) -> Probe<'a, K> {
        for slot in self.from(hash) {
            match slot.read() {
                (word, Some(key)) if matches(key) => return Probe::Found(slot, word),
                (_, Some(_)) => {}
                (Word::EMPTY, None) => return Probe::Empty(slot),
                (Word::SEALED, None) => break,
                (word, None) => passed(slot, word),
            }
        }
        Probe::Onward
    }

    /// Searches, and makes a result other than `Empty` final by cancelling rival claims (A2).
    /// Claims are left alone otherwise, so two threads cannot cancel each other for ever.
    pub(super) fn settle(&self, hash: u64, matches: impl Fn(&K) -> bool) -> Probe<'_, K> {
        let claim = Word::claimed(hash);
        loop {
            let mut rival = None;
            let probe = self.probe(hash, &matches, |slot, word| {
                if word == claim {
                    rival = Some(slot);
                }
            });
            match rival {
                Some(slot) if !matches!(probe, Probe::Empty(_)) => {
                    _ = slot.word.replace(claim, Word::ABANDONED)
                }
                _ => return probe,
            }
        }
    }

    /// Tries to give an empty slot its key.
    pub(super) fn fill(&self, slot: &Slot<K>, hash: u64, key: K) {
        let claim = Word::claimed(hash);
        if slot.word.replace(Word::EMPTY, claim).is_err() {
            return;
        }
        self.progress.claims.fetch_add(1, Relaxed);
        // SAFETY: A1; this thread made the claim.
        slot.key.with_mut(|place| unsafe { place.write(MaybeUninit::new(key)) });
        if slot.word.replace(claim, Word::BORN).is_err() {
            // SAFETY: A1; the key was never published.
            slot.key.with_mut(|place| unsafe { (*place).assume_init_drop() });
        }
    }

    pub(super) fn is_crowded(&self) -> bool {
        self.progress.claims.load(Relaxed) >= keys_for(self.slots.len())
    }

    fn drop_keys(&mut self, most: usize) {
        let first = self.dismantled;
        self.dismantled = if needs_drop::<K>() { first.saturating_add(most) } else { usize::MAX }
            .min(self.slots.len());
        if needs_drop::<K>() {
            let keyed =
                self.slots[first..self.dismantled].iter().filter(|slot| slot.word.load().has_key());
            each_despite_panics(keyed, |slot| {
                // SAFETY: A1 and `&mut self`; `dismantled` has passed these slots, so it happens once.
                slot.key.with_mut(|key| unsafe { (*key).assume_init_drop() })
            });
        }
    }
}

/// How many keys this many slots serve. Small arrays are sparser: there a mispredicted probe
/// costs more than the memory.
fn keys_for(slots: usize) -> usize {
    match slots {
        _ if MODEL => slots / 2,
        ..0x2_0000 => slots / 4,
        _ => slots / 4 * 3,
    }
}

impl<K> Dismantle for Array<K> {
    fn dismantle(&mut self) -> bool {
        self.drop_keys(Self::KEYS_DROPPED_PER_CALL);
        self.dismantled == self.slots.len()
    }
}

impl<K> Drop for Array<K> {
    fn drop(&mut self) {
        self.drop_keys(usize::MAX);
    }
}
