//! An intrusive doubly linked list in order of last use, with an entry point for each tick.
//!
//! Each recent tick has a ring of its own, and older ticks are merged into one. So an entry that
//! was hit a while ago can be filed where it belongs in constant time.
//!
//! Invariant **L**: every ring is circular through its head, and each other member is allocated
//! and in no other ring. Only the list's holder touches the members' links.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use crate::sync::{AtomicPtr, MODEL, Relaxed, Release};

const RINGS: u64 = if MODEL { 2 } else { 64 };

/// Atomic only because a loading entry, which is on no list yet, lends them to its waiters.
#[derive(Default)]
pub(super) struct Links {
    pub(super) older: AtomicPtr<Links>,
    pub(super) newer: AtomicPtr<Links>,
}

/// # Safety
/// Both are allocated, and the caller holds their list.
#[inline(always)]
unsafe fn join(older: *mut Links, newer: *mut Links) {
    // SAFETY: the contract.
    unsafe {
        // Unmodelled (release): pairs with a late `Flight::board`.
        (*older).newer.store(newer, Release);
        (*newer).older.store(older, Relaxed);
    }
}

pub(super) struct List {
    /// A head comes after its ring's newest member, and before its oldest.
    heads: NonNull<[Links; RINGS as usize]>,
    /// Every member is in a ring of `oldest..=newest`, which spans fewer than `RINGS` ticks.
    oldest: u64,
    newest: u64,
}

// SAFETY: it owns its heads, and by L its holder may touch the members' links from any thread.
unsafe impl Send for List {}

impl List {
    pub(super) fn new() -> Self {
        let heads = Box::leak(Box::new(std::array::from_fn(|_| Links::default()))).into();
        let list = Self { heads, oldest: 0, newest: 0 };
        // SAFETY: the heads were just allocated.
        (0..RINGS).for_each(|tick| unsafe { join(list.head(tick), list.head(tick)) });
        list
    }

    #[inline(always)]
    fn head(&self, tick: u64) -> *mut Links {
        self.heads.as_ptr().cast::<Links>().wrapping_add((tick % RINGS) as usize)
    }

    /// The ring's oldest and newest members, which are its head if it is empty.
    #[inline(always)]
    fn ends(&self, tick: u64) -> (*mut Links, *mut Links) {
        // SAFETY: the list owns its heads.
        let head = unsafe { &*self.head(tick) };
        (head.newer.load(Relaxed), head.older.load(Relaxed))
    }

    #[inline(always)]
    fn oldest_in(&self, tick: u64) -> Option<NonNull<Links>> {
        NonNull::new(self.ends(tick).0).filter(|member| member.as_ptr() != self.head(tick))
    }

    /// Files a member as the newest of its tick, or of the oldest tick that still has a ring.
    ///
    /// # Safety
    /// It is on no list, and stays allocated until it is taken off this one.
    #[inline]
    pub(super) unsafe fn push(&mut self, member: NonNull<Links>, tick: u64) {
        if tick > self.newest {
            self.advance(tick);
        }
        let tick = tick.max(self.newest.saturating_sub(RINGS - 1));
        self.oldest = self.oldest.min(tick);
        // SAFETY: L and the contract.
        unsafe {
            join(self.ends(tick).1, member.as_ptr());
            join(member.as_ptr(), self.head(tick));
        }
    }

    /// # Safety
    /// It is on this list.
    #[inline]
    pub(super) unsafe fn remove(&mut self, member: NonNull<Links>) {
        // SAFETY: L and the contract.
        unsafe { join(member.as_ref().older.load(Relaxed), member.as_ref().newer.load(Relaxed)) };
    }

    /// The oldest member, and its ring's tick.
    #[inline]
    pub(super) fn oldest(&mut self) -> Option<(NonNull<Links>, u64)> {
        loop {
            match self.oldest_in(self.oldest) {
                Some(member) => return Some((member, self.oldest)),
                None if self.oldest == self.newest => return None,
                None => self.oldest += 1,
            }
        }
    }

    /// Every member, oldest first.
    pub(super) fn iter(&self) -> impl Iterator<Item = NonNull<Links>> {
        (self.oldest..=self.newest).flat_map(move |tick| {
            std::iter::successors(self.oldest_in(tick), move |member| {
                // SAFETY: L.
                NonNull::new(unsafe { member.as_ref() }.newer.load(Relaxed))
                    .filter(|next| next.as_ptr() != self.head(tick))
            })
        })
    }

    /// Merges the rings that `tick` leaves behind into the oldest one that remains.
    #[cold]
    fn advance(&mut self, tick: u64) {
        let kept = tick.saturating_sub(RINGS - 1);
        let mut merged: Option<(*mut Links, *mut Links)> = None;
        for old in self.oldest..=self.newest.min(kept) {
            if self.oldest_in(old).is_some() {
                let (first, last) = self.ends(old);
                // SAFETY: L; the ring is emptied, and its members go on the end of `merged`.
                unsafe {
                    join(self.head(old), self.head(old));
                    merged.inspect(|&(_, end)| join(end, first));
                }
                merged = Some((merged.map_or(first, |(start, _)| start), last));
            }
        }
        if let Some((first, last)) = merged {
            // SAFETY: L; the ring of `kept` is empty now.
            unsafe {
                join(self.head(kept), first);
                join(last, self.head(kept));
            }
        }
        (self.oldest, self.newest) = (self.oldest.max(kept), tick);
    }
}

impl Drop for List {
    fn drop(&mut self) {
        // SAFETY: `new` leaked this box.
        drop(unsafe { Box::from_raw(self.heads.as_ptr()) });
    }
}

#[cfg(all(test, not(millpond_loom)))]
mod tests {
    use super::*;

    #[test]
    fn random_operations_match_a_sorted_vector() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let members: Vec<Links> = (0..40).map(|_| Links::default()).collect();
            let (mut list, mut model, mut now) =
                (List::new(), Vec::<(u64, NonNull<Links>)>::new(), 0);
            let mut newest = 0_u64;
            for _ in 0..500 {
                now += [0, 0, 1, 1, 7, 63, 64, 65, 500][random.usize(..9)]
                    * u64::from(random.u8(..4) == 0);
                let member = NonNull::from(&members[random.usize(..members.len())]);
                if let Some(index) = model.iter().position(|&(_, listed)| listed == member) {
                    model.remove(index);
                    // SAFETY: the model says that it is listed.
                    unsafe { list.remove(member) };
                } else {
                    let tick = now.saturating_sub(random.u64(..80) * u64::from(random.bool()));
                    // SAFETY: the model says that it is not listed, and `members` outlives the loop.
                    unsafe { list.push(member, tick) };
                    newest = newest.max(tick);
                    model.push((tick.max(newest.saturating_sub(RINGS - 1)), member));
                    model
                        .iter_mut()
                        .for_each(|(tick, _)| *tick = newest.saturating_sub(RINGS - 1).max(*tick));
                    model.sort_by_key(|&(tick, _)| tick);
                }
                assert_eq!(
                    list.oldest(),
                    model.first().map(|&(tick, member)| (member, tick)),
                    "seed {seed}"
                );
                assert!(list.iter().eq(model.iter().map(|&(_, member)| member)), "seed {seed}");
                // SAFETY: every member and head is allocated.
                assert!(list.iter().all(|member| unsafe {
                    (*member.as_ref().older.load(Relaxed)).newer.load(Relaxed)
                } == member.as_ptr()));
            }
        }
    }
}
