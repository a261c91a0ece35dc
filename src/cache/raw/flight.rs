//! The callers who wait for an entry that is being loaded.
//!
//! A pending node is on no list, so it lends its links: `newer` heads a stack of waiters, and
//! `older` names the thread that is running the loader. Both carry a tag that no list pointer has.
//!
//! Invariant **F**: while the stack is open it owns one reference to each seat in it. Seats are
//! only pushed, and the loader takes them all when it closes the stack, before the node is listed.

#![allow(unsafe_code)]

use std::any::Any;
use std::marker::PhantomData;
use std::pin::Pin;
use std::ptr::{self, null_mut};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use super::list::Links;
use crate::sync::{AcqRel, Acquire, AtomicBox, AtomicPtr, Relaxed, Release, thread, thread_number};

const TAG: usize = 1;

/// What a loader tells its waiters.
pub(super) enum Landing<V> {
    Value(V),
    Error(Arc<dyn Any + Send + Sync>),
    /// It panicked or was cancelled, so one of them takes over.
    Abandoned,
}

struct Seat<V> {
    next: AtomicPtr<Links>,
    /// Each side fills one of these and then empties the other, so one of them sees both.
    landing: AtomicBox<Landing<V>>,
    waker: AtomicBox<Waker>,
}

/// The links of a node that was inserted as pending, with values of type `V`.
pub(super) struct Flight<'a, V>(&'a Links, PhantomData<V>);

impl<'a, V: Send> Flight<'a, V> {
    /// # Safety
    /// Every flight made from these links has the same `V`.
    pub(super) unsafe fn new(links: &'a Links) -> Self {
        Self(links, PhantomData)
    }

    /// Call this before the node is published.
    pub(super) fn open(&self) {
        self.0.newer.store(ptr::without_provenance_mut(TAG), Relaxed);
    }

    /// Returns `None` if the loader has finished.
    pub(super) fn board(&self) -> Option<Passenger<V>> {
        let seat = Arc::new(Seat {
            next: AtomicPtr::default(),
            landing: AtomicBox::default(),
            waker: AtomicBox::default(),
        });
        let raw = Arc::into_raw(Arc::clone(&seat));
        let push = |first: *mut Links| {
            seat.next.store(first, Relaxed);
            (first.addr() & TAG != 0)
                .then(|| raw.cast_mut().cast::<Links>().map_addr(|bits| bits | TAG))
        };
        // Pairs with the swap in `close`, and with the list's later stores: a caller that comes too
        // late then sees that the node is no longer pending.
        // Unmodelled (failure): without it, a late caller could retry for ever on a stale link. The
        // models bound stale loads.
        if self.0.newer.fetch_update(Release, Acquire, push).is_ok() {
            return Some(Passenger(seat));
        }
        // SAFETY: the stack never took this reference.
        drop(unsafe { Arc::from_raw(raw) });
        None
    }

    /// # Safety
    /// The node has not been admitted.
    pub(super) unsafe fn close(&self) -> Passengers<V> {
        // Unmodelled (release): pairs with a late `board`.
        Passengers(self.0.newer.swap(null_mut(), AcqRel), PhantomData)
    }

    /// # Safety
    /// The node has not been admitted.
    pub(super) unsafe fn set_running_here(&self, is_running: bool) {
        self.0.older.store(if is_running { this_thread() } else { null_mut() }, Relaxed);
    }

    /// Whether the caller is inside this very loader, and would wait for itself.
    pub(super) fn is_running_here(&self) -> bool {
        self.0.older.load(Relaxed) == this_thread()
    }
}

fn this_thread() -> *mut Links {
    ptr::without_provenance_mut((thread_number() << 1) | TAG)
}

/// The waiters of a finished load. Those that are not told anything are told to take over.
pub(super) struct Passengers<V: Send>(*mut Links, PhantomData<V>);

impl<V: Send> Passengers<V> {
    pub(super) fn tell(&mut self, landing: impl Fn() -> Landing<V>) {
        loop {
            let first = self.0.map_addr(|bits| bits & !TAG).cast::<Seat<V>>();
            if first.is_null() {
                return;
            }
            // Cloning a value can panic, so the seat stays in the stack until that is done.
            let landing = Box::new(landing());
            // SAFETY: F; `close` passed the stack's references to `self`.
            let seat = unsafe { Arc::from_raw(first) };
            self.0 = seat.next.load(Relaxed);
            seat.landing.replace(Some(landing));
            if let Some(waker) = seat.waker.replace(None) {
                waker.wake();
            }
        }
    }
}

impl<V: Send> Drop for Passengers<V> {
    fn drop(&mut self) {
        self.tell(|| Landing::Abandoned);
    }
}

pub(super) struct Passenger<V>(Arc<Seat<V>>);

impl<V: Send> Passenger<V> {
    fn check(&self, waker: &Waker) -> Option<Landing<V>> {
        self.0.waker.replace(Some(Box::new(waker.clone())));
        self.0.landing.replace(None).map(|landing| *landing)
    }

    /// Blocks the thread.
    pub(super) fn wait(self) -> Landing<V> {
        struct Unpark(thread::Thread);
        impl Wake for Unpark {
            fn wake(self: Arc<Self>) {
                self.0.unpark();
            }
        }

        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        loop {
            match self.check(&waker) {
                Some(landing) => return landing,
                None => thread::park(),
            }
        }
    }
}

impl<V: Send> Future for Passenger<V> {
    type Output = Landing<V>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Landing<V>> {
        self.check(context.waker()).map_or(Poll::Pending, Poll::Ready)
    }
}
