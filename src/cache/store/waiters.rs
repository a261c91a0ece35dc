//! The callers who wait for an entry that is being loaded.
//!
//! A loading entry is on no list, so it lends its links to its waiters. They own a [`Flight`]
//! together, and the entry has only a weak reference to it, in a box. So when the last waiter gives
//! up, all of it is freed.
//!
//! ```text
//! links:   | 0 | NEW_LINKS | a quarter of the box's address, or zero |
//! ```
//!
//! Rules:
//! - **W1** A waiter marks the entry as awaited before it touches the links. A loader that finds
//!   that mark, or a cancelled entry, *closes* the links before the entry is listed or retired.
//! - **W2** The links own their box. Whoever's CAS takes it out retires it.
//! - **W3** A waiter takes a mailbox, fences, and checks that the links are as they were. The loader
//!   closes them, fences, and visits every mailbox that is taken. So a waiter is told, or sees that
//!   it is too late.
#![allow(unsafe_code)]

use std::pin::Pin;
use std::ptr::{self, NonNull};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};

use crate::cache::entry::{EntryHeader, NEW_LINKS};
use crate::reclaim::{BoxReclaimer, ProtectedBox, each_despite_panics, ignoring_panic};
use crate::sync::{
    Acquire, AtomicBox, AtomicU64, AtomicUsize, MODEL, OnceBox, Relaxed, Release, SeqCst, fence,
};

/// Closed links are not zero, which would say that the entry has left its list.
const CLOSED: u64 = 1;
const GROUP_LEN: usize = if MODEL { 1 } else { 64 };

/// A loader tells its waiters this.
#[derive(Clone)]
pub(crate) enum LoadResult<V> {
    Value(V),
    /// The source has no value.
    Absent,
    Error(Arc<dyn std::any::Any + Send + Sync>),
    /// The loader panicked or was cancelled, so a waiter takes over.
    Abandoned,
}

/// Each side swaps its own message in, so the later of them gets the other's.
enum Message<V> {
    Waker(Waker),
    Result(LoadResult<V>),
}

struct MailboxGroup<V> {
    /// Each mailbox has a bit here.
    taken: AtomicU64,
    mailboxes: [AtomicBox<Message<V>>; GROUP_LEN],
}

/// A flight is a block of mailboxes for one load's waiters. The next block is twice as long.
struct Flight<V> {
    groups: Box<[MailboxGroup<V>]>,
    claims: AtomicUsize,
    next: OnceBox<Self>,
}

impl<V: Send + Sync> Flight<V> {
    fn new(groups: usize) -> Self {
        let group = |_| MailboxGroup {
            taken: AtomicU64::new(0),
            mailboxes: std::array::from_fn(|_| AtomicBox::default()),
        };
        let groups = (0..groups).map(group).collect();
        Self { groups, claims: AtomicUsize::new(0), next: OnceBox::default() }
    }

    fn blocks(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |block| block.next.get())
    }

    /// Takes a free mailbox, and returns its block's position and its own in that.
    fn take_mailbox(&self) -> (usize, usize) {
        let (mut block, mut depth) = (self, 0);
        loop {
            let (claims, len) = (block.claims.fetch_add(1, Relaxed), block.groups.len());
            let take =
                |bits: u64| (bits.trailing_ones() < GROUP_LEN as u32).then(|| bits | (bits + 1));
            // Blocks mostly fill in order, so the count says where to start.
            let first = claims / GROUP_LEN;
            for group in (first..first + len).filter(|_| first < len).map(|group| group % len) {
                // Unmodelled (acquire): pairs with the release in `Waiter::drop`.
                if let Ok(bits) = block.groups[group].taken.fetch_update(Acquire, Relaxed, take) {
                    return (depth, group * GROUP_LEN + bits.trailing_ones() as usize);
                }
            }
            block.claims.fetch_sub(1, Relaxed);
            (block, depth) = (block.next.get_or_init(|| Self::new(2 * len)), depth + 1);
        }
    }
}

/// Frees the boxes of a cache's loads.
pub(super) struct Flights<V>(BoxReclaimer<Weak<Flight<V>>>);

impl<V> Default for Flights<V> {
    fn default() -> Self {
        Self(BoxReclaimer::default())
    }
}

impl<V: Send + Sync> Flights<V> {
    /// Reads the links, with their box and its flight if they have those.
    #[expect(clippy::type_complexity, reason = "a name would only hide the three")]
    fn load(
        &self,
        links: &AtomicU64,
    ) -> (u64, Option<ProtectedBox<'_, Weak<Flight<V>>>>, Option<Arc<Flight<V>>>) {
        let (bits, boxed) = self.0.load(links, |bits| {
            let address = if bits & NEW_LINKS == 0 { 0 } else { (bits << 2) as usize };
            NonNull::new(ptr::with_exposed_provenance_mut(address))
        });
        // SAFETY: by W2 the box came from `join`, and the hazard keeps it.
        let flight = boxed.as_ref().and_then(|it| unsafe { it.pointer.as_ref() }.upgrade());
        (bits, boxed, flight)
    }

    /// Changes the links if they are as `load` found them.
    fn replace(
        &self,
        links: &AtomicU64,
        (bits, boxed): (u64, Option<ProtectedBox<'_, Weak<Flight<V>>>>),
        new: u64,
    ) -> bool {
        let is_done = links.compare_exchange(bits, new, Release, Relaxed).is_ok();
        if let Some(boxed) = boxed.filter(|_| is_done) {
            // SAFETY: by W2 the CAS has just taken the box out, and only this reclaimer reads it.
            unsafe { self.0.retire(boxed) };
        }
        is_done
    }

    /// Makes the caller a waiter, unless the loader has finished.
    pub(super) fn join(&self, entry: &EntryHeader) -> Option<Waiter<V>> {
        while entry.mark_awaited() {
            let (bits, boxed, flight) = self.load(&entry.links);
            let (flight, bits) = match flight {
                _ if bits & NEW_LINKS == 0 => break,
                Some(flight) => (flight, bits),
                None => {
                    let flight = Arc::new(Flight::new(1));
                    let weak = Box::into_raw(Box::new(Arc::downgrade(&flight)));
                    let new = NEW_LINKS | weak.expose_provenance() as u64 >> 2;
                    if !self.replace(&entry.links, (bits, boxed), new) {
                        // SAFETY: the CAS failed, so by W2 the links never owned the box.
                        drop(unsafe { Box::from_raw(weak) });
                        continue;
                    }
                    (flight, new)
                }
            };
            let waiter = Waiter { position: flight.take_mailbox(), flight };
            fence(SeqCst);
            // Unmodelled (acquire): a waiter that is too late then sees the entry's new place.
            return (entry.links.load(Acquire) == bits).then_some(waiter);
        }
        None
    }

    /// Lets no more waiters join. The loader calls this once the entry is no longer loading (W1).
    #[cold]
    pub(super) fn close(&self, entry: &EntryHeader) -> Waiters<V> {
        loop {
            let (bits, boxed, flight) = self.load(&entry.links);
            if self.replace(&entry.links, (bits, boxed), CLOSED) {
                return Waiters(flight);
            }
        }
    }
}

/// These waited for a finished load. Unless they are told its result, they are told to take over.
pub(super) struct Waiters<V: Send + Sync>(Option<Arc<Flight<V>>>);

impl<V: Send + Sync> Waiters<V> {
    pub(super) fn tell(&mut self, result: impl Fn() -> LoadResult<V>) {
        let Some(flight) = &self.0 else { return };
        // Unmodelled (fence): this is W3's, but the scan that retired the box fences too.
        fence(SeqCst);
        let taken = flight.blocks().flat_map(|block| &block.groups).flat_map(|group| {
            let taken = group.taken.load(Relaxed);
            (0..GROUP_LEN).filter(move |bit| taken >> bit & 1 == 1).map(|bit| &group.mailboxes[bit])
        });
        each_despite_panics(taken, |mailbox| {
            let message = mailbox.replace(Some(Box::new(Message::Result(result()))));
            if let Some(Message::Waker(waker)) = message.map(|message| *message) {
                ignoring_panic(|| waker.wake());
            }
        });
        self.0 = None;
    }
}

impl<V: Send + Sync> Drop for Waiters<V> {
    fn drop(&mut self) {
        self.tell(|| LoadResult::Abandoned);
    }
}

pub(crate) struct Waiter<V: Send + Sync> {
    flight: Arc<Flight<V>>,
    position: (usize, usize),
}

impl<V: Send + Sync> Waiter<V> {
    fn block(&self) -> (&Flight<V>, &MailboxGroup<V>, usize) {
        let (depth, index) = self.position;
        let block = self.flight.blocks().nth(depth).expect("it has a mailbox there");
        (block, &block.groups[index / GROUP_LEN], index % GROUP_LEN)
    }
}

impl<V: Send + Sync> Future for Waiter<V> {
    type Output = LoadResult<V>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<LoadResult<V>> {
        let ((_, group, bit), waker) = (self.block(), Message::Waker(context.waker().clone()));
        match group.mailboxes[bit].replace(Some(Box::new(waker))).map(|message| *message) {
            Some(Message::Result(result)) => Poll::Ready(result),
            _ => Poll::Pending,
        }
    }
}

impl<V: Send + Sync> Drop for Waiter<V> {
    fn drop(&mut self) {
        let (block, group, bit) = self.block();
        let _message = group.mailboxes[bit].replace(None);
        // Unmodelled (release): the mailbox is emptied before its next waiter fills it. loom never
        // reorders two updates.
        group.taken.fetch_and(!(1 << bit), Release);
        block.claims.fetch_sub(1, Relaxed);
    }
}
