//! Plain data that one thread at a time may edit, and that nobody ever waits for.
//!
//! A thread that finds the desk taken leaves a letter in its inbox and goes on. A letter that
//! lands just as the owner lets go stays there for the next owner, so nothing may depend on a
//! letter being read soon.
//!
//! Invariants:
//! - **D1** Only the thread that set `taken`, or one with `&mut Desk`, touches `private`.
//! - **D2** `inbox` owns its chain of letters. Pushing and taking the whole chain are the only
//!   operations, so the CAS is right even if the first letter's address has been reused. The
//!   pointer that it compared is then stale, so letters are chained by exposed address.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::{null_mut, with_exposed_provenance_mut};

use super::{Acquire, AtomicBool, AtomicPtr, Relaxed, Release, UnsafeCell};

pub(crate) struct Desk<T, M> {
    taken: AtomicBool,
    inbox: AtomicPtr<Letter<M>>,
    private: UnsafeCell<Private<T, M>>,
}

struct Private<T, M> {
    data: T,
    /// Letters taken from the inbox and not yet read.
    backlog: *mut Letter<M>,
}

struct Letter<M> {
    message: M,
    next: UnsafeCell<usize>,
}

// SAFETY: by D1 and D2, the data and the messages move between threads but are never shared.
unsafe impl<T: Send, M: Send> Send for Desk<T, M> {}
// SAFETY: as above.
unsafe impl<T: Send, M: Send> Sync for Desk<T, M> {}

impl<T, M> Desk<T, M> {
    pub(crate) fn new(data: T) -> Self {
        Self {
            taken: AtomicBool::new(false),
            inbox: AtomicPtr::new(null_mut()),
            private: UnsafeCell::new(Private { data, backlog: null_mut() }),
        }
    }

    #[inline]
    pub(crate) fn try_own(&self) -> Option<Owner<'_, T, M>> {
        // Pairs with the store in `Owner::drop`.
        let won = self.taken.compare_exchange(false, true, Acquire, Relaxed).is_ok();
        won.then(|| Owner { desk: self, borrows: PhantomData })
    }

    #[cold]
    pub(crate) fn post(&self, message: M) {
        let letter = Box::into_raw(Box::new(Letter { message, next: UnsafeCell::new(0) }));
        letter.expose_provenance();
        let mut first = self.inbox.load(Relaxed);
        loop {
            // SAFETY: the letter is ours until the CAS gives it to the inbox (D2).
            unsafe { (*letter).next.with_mut(|next| *next = first.addr()) };
            // Pairs with the swap in `next_letter`.
            match self.inbox.compare_exchange(first, letter, Release, Relaxed) {
                Ok(_) => return,
                Err(newer) => first = newer,
            }
        }
    }

    pub(crate) fn is_taken(&self) -> bool {
        self.taken.load(Relaxed)
    }

    pub(crate) fn has_mail(&self) -> bool {
        !self.inbox.load(Relaxed).is_null()
    }

    /// Owns the desk by having the only reference to it.
    pub(crate) fn own(&mut self) -> Owner<'_, T, M> {
        Owner { desk: self, borrows: PhantomData }
    }
}

impl<T, M> Drop for Desk<T, M> {
    fn drop(&mut self) {
        let mut owner = self.own();
        while owner.next_letter().is_some() {}
    }
}

/// Proof that this thread holds the desk.
pub(crate) struct Owner<'a, T, M> {
    desk: &'a Desk<T, M>,
    borrows: PhantomData<&'a mut T>,
}

impl<T, M> Owner<'_, T, M> {
    #[inline]
    fn private(&mut self) -> &mut Private<T, M> {
        // SAFETY: D1, and the borrow of `self` keeps this reference the only one.
        self.desk.private.with_mut(|private| unsafe { &mut *private })
    }

    /// Takes one letter, in no particular order.
    #[inline]
    pub(crate) fn next_letter(&mut self) -> Option<M> {
        let desk = self.desk;
        let backlog = &mut self.private().backlog;
        if backlog.is_null() {
            if !desk.has_mail() {
                return None;
            }
            *backlog = desk.inbox.swap(null_mut(), Acquire);
        }
        // SAFETY: only an owner empties the inbox, so the chain is not empty, and it is ours (D2).
        let letter = unsafe { Box::from_raw(*backlog) };
        // SAFETY: as above.
        *backlog = with_exposed_provenance_mut(letter.next.with(|next| unsafe { *next }));
        Some(letter.message)
    }
}

impl<T, M> Deref for Owner<'_, T, M> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: D1.
        self.desk.private.with(|private| unsafe { &(*private).data })
    }
}

impl<T, M> DerefMut for Owner<'_, T, M> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.private().data
    }
}

impl<T, M> Drop for Owner<'_, T, M> {
    #[inline]
    fn drop(&mut self) {
        self.desk.taken.store(false, Release);
    }
}
