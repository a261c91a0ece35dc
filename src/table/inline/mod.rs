//! An open-addressed table whose slots hold a key and one [`Word`].
//!
//! A slot keeps its key for the life of its array, so readers need no validation. A reclaimed
//! entry leaves a vacant slot that the same key can use again. When an array is crowded, a new
//! one, sized for the entries that are left, takes over a few slots per call. An entry moves by
//! being frozen, copied and marked as moved, and any thread can finish that for another.
//!
//! Invariants:
//! - **I1** The table owns the chain of arrays from `root`. The thread that takes the first one
//!   off the chain retires it, so an array reached under a guard outlives that guard.
//! - **I2** A key is used in a later array only once it has no future in the earlier ones: its
//!   slot there is marked as moved, or its probe ends at a sealed slot.
//! - **I3** Only the root's entries move. So a frozen entry's new slot stays `BORN` until the
//!   entry arrives, and is never `BORN` again.

#![allow(unsafe_code)]

mod array;

use std::marker::PhantomData;
use std::ptr::{self, NonNull, null_mut};

use array::{Array, Probe, Slot};
use crossbeam_utils::CachePadded;

use super::{AtomicWord, Cursor, Word};
use crate::reclaim::{Bin, Guard, Retired, each_despite_panics};
use crate::sync::{AcqRel, Acquire, AtomicPtr, AtomicU64, AtomicUsize, MODEL, Relaxed, Release};

const SLOTS_MOVED_PER_CALL: usize = if MODEL { 2 } else { 64 };
const SLOTS_CHECKED_PER_CALL: usize = 8 * SLOTS_MOVED_PER_CALL;
const SLOTS_PER_SWEEP: usize = 256;

pub(crate) struct Table<K> {
    root: AtomicPtr<Array<K>>,
    /// The address and the length of a recent root's slots. They are only ever prefetched.
    hint: [AtomicUsize; 2],
    tickets: CachePadded<AtomicU64>,
    bin: Bin<Array<K>>,
    owns: PhantomData<Box<Array<K>>>,
}

/// What an operation needs to know to move other keys than its own.
pub(crate) struct Mover<'g, K> {
    pub(crate) hash: &'g dyn Fn(&K) -> u64,
    /// About how many entries there are.
    pub(crate) entries: &'g dyn Fn() -> usize,
    pub(crate) guard: &'g Guard,
}

impl<K> Default for Table<K> {
    fn default() -> Self {
        crate::reclaim::prepare();
        Self {
            root: AtomicPtr::new(Box::into_raw(Array::with_room_for(0))),
            hint: Default::default(),
            tickets: CachePadded::default(),
            bin: Bin::default(),
            owns: PhantomData,
        }
    }
}

impl<K: Clone + Eq> Table<K> {
    /// Starts fetching the key's slot. It needs no guard, so the fetch can overlap taking one.
    #[inline(always)]
    pub(crate) fn prefetch(&self, hash: u64) {
        if !MODEL {
            let [first, len] = [0, 1].map(|part| self.hint[part].load(Relaxed));
            let index = ((u128::from(hash) * len as u128) >> u64::BITS) as usize;
            crate::cpu::prefetch(ptr::without_provenance::<Slot<K>>(first).wrapping_add(index));
        }
    }

    /// The common case of `find`: the key has a live entry in the first array.
    #[inline(always)]
    pub(crate) fn find_at_rest<'g>(
        &'g self,
        hash: u64,
        matches: impl Fn(&K) -> bool,
        guard: &'g Guard,
    ) -> Option<&'g AtomicWord> {
        self.root(guard).find_live(hash, matches).map(|slot| &slot.word)
    }

    /// The key's word, if it has an entry. That may have moved on by the time it is read.
    pub(crate) fn find<'g>(
        &'g self,
        hash: u64,
        matches: impl Fn(&K) -> bool,
        mover: &Mover<'_, K>,
        guard: &'g Guard,
    ) -> Option<&'g AtomicWord> {
        for array in self.arrays(guard) {
            match array.probe(hash, &matches, |_, _| ()) {
                Probe::Found(slot, word) if word.is_entry() => return Some(&slot.word),
                Probe::Found(slot, word) if word.is_frozen() => self.evacuate(array, slot, mover),
                Probe::Found(_, Word::MOVED) | Probe::Onward => {}
                Probe::Found(..) | Probe::Empty(_) => break,
            }
        }
        None
    }

    /// Gives the key an unseeded entry and returns true, unless it has an entry.
    pub(crate) fn publish(
        &self,
        hash: u64,
        matches: impl Fn(&K) -> bool,
        make_key: impl Fn() -> K,
        mover: &Mover<'_, K>,
    ) -> bool {
        self.tidy(mover);
        let unseeded = Word::unseeded(self.tickets.fetch_add(1, Relaxed));
        let mut array = self.root(mover.guard);
        loop {
            let (slot, word);
            (array, slot, word) = self.place(array, hash, &matches, &make_key, mover);
            if word != Word::BORN && word != Word::VACANT {
                return false;
            }
            if slot.word.replace(word, unseeded).is_ok() {
                return true;
            }
        }
    }

    /// Visits the words of the next stretch, in each array.
    pub(crate) fn sweep(&self, cursor: &Cursor, mut visit: impl FnMut(&AtomicWord), guard: &Guard) {
        let longest = self.arrays(guard).map(|array| array.slots().len()).fold(0, usize::max);
        let hash = cursor.advance(SLOTS_PER_SWEEP, longest);
        for array in self.arrays(guard) {
            array.from(hash).take(SLOTS_PER_SWEEP).for_each(|slot| visit(&slot.word));
        }
    }

    /// Does a bounded share of the moving and freeing that is outstanding.
    pub(crate) fn tidy(&self, mover: &Mover<'_, K>) {
        let root = self.root(mover.guard);
        if self.after(root).is_some() {
            self.move_some(root, mover);
        }
        self.bin.empty_some(1, 1, mover.guard);
    }

    /// The key's slot in `array` or a later one, made if need be. It has not moved.
    fn place<'g>(
        &'g self,
        mut array: &'g Array<K>,
        hash: u64,
        matches: &dyn Fn(&K) -> bool,
        make_key: &dyn Fn() -> K,
        mover: &Mover<'_, K>,
    ) -> (&'g Array<K>, &'g Slot<K>, Word) {
        loop {
            match array.settle(hash, matches) {
                Probe::Found(_, Word::MOVED) | Probe::Onward => array = self.extend(array, mover),
                Probe::Found(slot, word) => return (array, slot, word),
                Probe::Empty(slot) if array.is_crowded() || self.after(array).is_some() => {
                    self.extend(array, mover);
                    let _ = slot.word.replace(Word::EMPTY, Word::SEALED);
                }
                Probe::Empty(slot) => {
                    let key = make_key();
                    // Otherwise the search would never find it, and fill one slot after another.
                    assert!(matches(&key), "a limiter's key must equal a copy of itself");
                    array.fill(slot, hash, key);
                }
            }
        }
    }

    /// The array after this one, made if need be.
    fn extend<'g>(&'g self, array: &'g Array<K>, mover: &Mover<'_, K>) -> &'g Array<K> {
        loop {
            if let Some(next) = self.after(array) {
                return next;
            }
            // Room for the keys that arrive during the move, and for enough more to pay for it.
            let entries = (mover.entries)();
            let keys = entries + entries / 2 + array.slots().len() / 32;
            let new = Box::into_raw(Array::with_room_for(keys));
            // Pairs with the load in `after`.
            if array.next.compare_exchange(null_mut(), new, Release, Relaxed).is_err() {
                // SAFETY: it was never shared.
                drop(unsafe { Box::from_raw(new) });
            }
        }
    }

    /// Threads first share the slots out. Then they check them in order, which finishes the share
    /// of any thread that stalled.
    fn move_some(&self, root: &Array<K>, mover: &Mover<'_, K>) {
        let (slots, progress) = (root.slots(), &root.progress);
        let evacuate = |first: usize, most: usize| {
            slots.iter().skip(first).take(most).for_each(|slot| self.evacuate(root, slot, mover));
        };
        if progress.handed_out.load(Relaxed) < slots.len() {
            evacuate(
                progress.handed_out.fetch_add(SLOTS_MOVED_PER_CALL, Relaxed),
                SLOTS_MOVED_PER_CALL,
            );
            return;
        }
        // Unmodelled (acquire): passes on to whoever retires the root that the earlier slots have
        // moved. No model has an array large enough.
        let first = progress.moved.load(Acquire);
        evacuate(first, SLOTS_CHECKED_PER_CALL);
        if first + SLOTS_CHECKED_PER_CALL < slots.len() {
            // Unmodelled (release): pairs with the load above.
            progress.moved.fetch_max(first + SLOTS_CHECKED_PER_CALL, Release);
            return;
        }
        let current = ptr::from_ref(root).cast_mut();
        // Unmodelled (acquire, release): whoever finds the new root finds every entry in it,
        // whichever thread moved it. It takes three threads to show.
        if let Ok(old) =
            self.root.compare_exchange(current, root.next.load(Relaxed), AcqRel, Relaxed)
        {
            let slots = self.root(mover.guard).slots();
            self.hint[0].store(slots.as_ptr().addr(), Relaxed);
            self.hint[1].store(slots.len(), Relaxed);
            // SAFETY: I1; the root is never null.
            self.bin.push(unsafe { Retired::new(NonNull::new_unchecked(old)) });
        }
    }

    /// Leaves a slot of the root with nothing that the later arrays lack.
    fn evacuate(&self, root: &Array<K>, slot: &Slot<K>, mover: &Mover<'_, K>) {
        loop {
            let (word, key) = slot.read();
            let next = match (word, key) {
                (Word::SEALED | Word::ABANDONED | Word::MOVED, _) => return,
                (Word::EMPTY, _) => Word::SEALED,
                (_, None) => Word::ABANDONED,
                (Word::BORN | Word::VACANT, _) => Word::MOVED,
                (_, Some(_)) if word.is_entry() => word.frozen(),
                (_, Some(key)) => {
                    let (later, hash) = (self.extend(root, mover), (mover.hash)(key));
                    let (_, new, found) =
                        self.place(later, hash, &|other| other == key, &|| key.clone(), mover);
                    // If the entry moved long ago, `new` may be waiting for a fresh one instead.
                    if found == Word::BORN && slot.word.load() == word {
                        let _ = new.word.replace(Word::BORN, word.thawed());
                    }
                    Word::MOVED
                }
            };
            let _ = slot.word.replace(word, next);
        }
    }
}

impl<K> Table<K> {
    #[inline(always)]
    fn root<'g>(&'g self, _guard: &'g Guard) -> &'g Array<K> {
        // Pairs with the CAS in `move_some`.
        let root = self.root.load(Acquire);
        // SAFETY: I1.
        unsafe { &*root }
    }

    fn after<'g>(&'g self, array: &'g Array<K>) -> Option<&'g Array<K>> {
        let next = array.next.load(Acquire);
        // SAFETY: I1; a later array is retired later.
        unsafe { next.as_ref() }
    }

    /// Looks for each next array only when it is asked for, as one may have been added meanwhile.
    fn arrays<'g>(&'g self, guard: &'g Guard) -> impl Iterator<Item = &'g Array<K>> {
        let mut last = None;
        std::iter::from_fn(move || {
            last = Some(last.map_or_else(|| Some(self.root(guard)), |array| self.after(array))?);
            last
        })
    }
}

impl<K> Drop for Table<K> {
    fn drop(&mut self) {
        let mut next = self.root.load(Relaxed);
        let arrays = std::iter::from_fn(|| {
            // SAFETY: I1, and every reference borrowed the table.
            let array = unsafe { Box::from_raw(NonNull::new(next)?.as_ptr()) };
            next = array.next.load(Relaxed);
            Some(array)
        });
        each_despite_panics(arrays, drop);
    }
}
