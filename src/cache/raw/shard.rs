//! One thread's share of the bookkeeping: its entries' order, their expiry, and their garbage.
//!
//! An entry's shard is that of the thread that inserted it, so lists mostly stay on one core. The
//! shard is advice on what to evict. The table alone says what is in the cache.
//!
//! Invariant **H**: a node is on a list, or in the schedule, of its home shard if and only if its
//! place is `Listed`. By N3 it is allocated then. It becomes garbage only under the shard's flag,
//! so one that is found there outlives a guard that was taken before.

#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::ptr::NonNull;

use crossbeam_utils::CachePadded;

use super::extra::{Extra, NEVER};
use super::list::List;
use super::node::{Node, Place, Ref};
use super::recency::{Queue, Stamp};
use crate::reclaim::{Garbage, Guard, Retired};
use crate::sync::{AtomicBool, AtomicU64, Desk, Owner, Relaxed};

const LETTERS_PER_VISIT: usize = 32;
/// The oldest tick of an empty list.
pub(super) const NONE: u64 = u64::MAX;

type ShardDesk<K, V, X> = Desk<Books<K, V, X>, Letter<K, V, X>>;
type Pointer<K, V, X> = NonNull<Node<K, V, X>>;

pub(super) struct Shard<K, V, X: Extra> {
    desk: CachePadded<ShardDesk<K, V, X>>,
    pub(super) notice: CachePadded<Notice>,
}

/// What the last owner left for others to read. It changes rarely.
pub(super) struct Notice {
    /// For each queue, the tick of its oldest entry.
    pub(super) oldest: [AtomicU64; 2],
    /// When the next entry may expire.
    pub(super) due: AtomicU64,
    has_chores: AtomicBool,
}

pub(super) struct Books<K, V, X> {
    lists: [List; 2],
    schedule: BTreeSet<(u64, Pointer<K, V, X>)>,
    pub(super) garbage: Garbage<Node<K, V, X>>,
    /// The weight that has left since it last started a grace period early.
    pub(super) removed_weight: u64,
    pub(super) unreported_insertions: u64,
    pub(super) unreported_probation: i64,
    /// For each queue, the tick up to which no other shard is known to be much older.
    pub(super) trusted_until: [u64; 2],
    /// Whether mail was left unread.
    pub(super) has_backlog: bool,
}

pub(super) struct Letter<K, V, X>(News<K, V, X>);

enum News<K, V, X> {
    Admission(Pointer<K, V, X>, Queue, u64),
    Removal(Retired<Node<K, V, X>>),
}

// SAFETY: the pointers are to nodes, which any thread may read or drop (H, N3).
unsafe impl<K: Send + Sync, V: Send + Sync, X: Extra> Send for Books<K, V, X> {}
// SAFETY: as above.
unsafe impl<K: Send + Sync, V: Send + Sync, X: Extra> Send for Letter<K, V, X> {}

impl<K, V, X> Letter<K, V, X> {
    /// # Safety
    /// This is the node's one admission, and it goes to the node's home (N3).
    #[inline]
    pub(super) unsafe fn admission(node: Ref<'_, K, V, X>, queue: Queue, tick: u64) -> Self {
        Self(News::Admission(node.as_ptr(), queue, tick))
    }

    /// # Safety
    /// This goes to the node's home.
    #[inline]
    pub(super) unsafe fn removal(node: Retired<Node<K, V, X>>) -> Self {
        Self(News::Removal(node))
    }
}

/// The shard, while this thread has its flag.
pub(super) struct Held<'g, K, V, X: Extra> {
    pub(super) books: Owner<'g, Books<K, V, X>, Letter<K, V, X>>,
    pub(super) index: u8,
    notice: &'g Notice,
}

impl<K, V, X: Extra> Shard<K, V, X> {
    pub(super) fn new() -> Self {
        let books = Books {
            lists: [List::new(), List::new()],
            schedule: BTreeSet::new(),
            garbage: Garbage::default(),
            removed_weight: 0,
            unreported_insertions: 0,
            unreported_probation: 0,
            trusted_until: [0; 2],
            has_backlog: false,
        };
        let notice = Notice {
            oldest: [NONE; 2].map(AtomicU64::new),
            due: AtomicU64::new(NEVER),
            has_chores: AtomicBool::new(false),
        };
        Self { desk: Desk::new(books).into(), notice: notice.into() }
    }

    /// Takes the flag, if it is free, and reads some of the mail. This shard is number `index`.
    #[inline(always)]
    pub(super) fn try_hold<'g>(
        &'g self,
        index: u8,
        _guard: &'g Guard,
    ) -> Option<Held<'g, K, V, X>> {
        let mut books = self.desk.try_own()?;
        if books.has_backlog || self.desk.has_mail() {
            read_mail(&mut books, LETTERS_PER_VISIT);
        }
        Some(Held { books, index, notice: &self.notice })
    }

    pub(super) fn post(&self, letter: Letter<K, V, X>) {
        self.desk.post(letter);
    }

    pub(super) fn is_held(&self) -> bool {
        self.desk.is_taken()
    }

    pub(super) fn has_mail(&self) -> bool {
        self.desk.has_mail()
    }

    pub(super) fn has_chores(&self) -> bool {
        self.notice.has_chores.load(Relaxed) || self.has_mail()
    }

    /// Reads all the mail, so that every removed node is in the garbage.
    pub(super) fn close(&mut self) {
        read_mail(&mut self.desk.own(), usize::MAX);
    }
}

#[cold]
fn read_mail<K, V, X: Extra>(books: &mut Owner<'_, Books<K, V, X>, Letter<K, V, X>>, most: usize) {
    books.has_backlog =
        (0..most).all(|_| books.next_letter().map(|letter| books.file(letter)).is_some());
}

impl<K, V, X: Extra> Books<K, V, X> {
    #[inline(always)]
    pub(super) fn file(&mut self, letter: Letter<K, V, X>) {
        match letter.0 {
            News::Admission(pointer, queue, tick) => {
                // SAFETY: N3; this is the home shard, and the node is on no list yet.
                unsafe {
                    let node = pointer.as_ref();
                    if node.replace_place(Place::Unlisted) == Place::Removed {
                        self.garbage.push(Retired::new(pointer));
                    } else if node.value().is_some() {
                        self.list(pointer, queue, tick);
                        self.schedule(pointer);
                    }
                }
            }
            News::Removal(retired) => {
                // SAFETY: N3; this is the home shard.
                match unsafe { self.withdraw(retired.as_ptr(), Place::Removed) } {
                    // The admission makes the `Retired` anew.
                    Place::Unknown => {}
                    _ => self.garbage.push(retired),
                }
            }
        }
    }

    /// # Safety
    /// This is the node's home, it has been admitted and not removed, and it is on no list.
    #[inline(always)]
    unsafe fn list(&mut self, node: Pointer<K, V, X>, queue: Queue, tick: u64) {
        // SAFETY: the contract, and H.
        unsafe {
            node.as_ref().replace_place(Place::Listed(queue));
            self.lists[queue as usize].push(Node::as_links(node), tick);
        }
        self.unreported_probation += i64::from(queue == Queue::Probation);
    }

    /// # Safety
    /// The node is on this shard's list for `queue`.
    #[inline(always)]
    unsafe fn unlist(&mut self, node: Pointer<K, V, X>, queue: Queue) {
        // SAFETY: the contract.
        unsafe { self.lists[queue as usize].remove(Node::as_links(node)) };
        self.unreported_probation -= i64::from(queue == Queue::Probation);
    }

    /// # Safety
    /// The node is listed here, and is not in the schedule.
    #[inline(always)]
    unsafe fn schedule(&mut self, node: Pointer<K, V, X>) {
        // SAFETY: H.
        if let Some(measures) = unsafe { node.as_ref() }.extra.measures() {
            let deadline = measures.deadline.load(Relaxed);
            measures.scheduled.store(deadline, Relaxed);
            if deadline != NEVER {
                self.schedule.insert((deadline, node));
            }
        }
    }

    /// Gives the node a place that is not `Listed`, and returns the one that it had.
    ///
    /// # Safety
    /// This is the node's home, and it is allocated.
    #[inline(always)]
    unsafe fn withdraw(&mut self, node: Pointer<K, V, X>, new: Place) -> Place {
        // SAFETY: the contract, and H.
        unsafe {
            let old = node.as_ref().replace_place(new);
            if let Place::Listed(queue) = old {
                self.unlist(node, queue);
                if let Some(measures) = node.as_ref().extra.measures() {
                    self.removed_weight =
                        self.removed_weight.saturating_add(measures.weight.load(Relaxed));
                    self.schedule.remove(&(measures.scheduled.load(Relaxed), node));
                }
            }
            old
        }
    }
}

impl<'g, K, V, X: Extra> Held<'g, K, V, X> {
    /// The entry at the old end of a queue, and the tick under which it is filed.
    #[inline(always)]
    pub(super) fn oldest(&mut self, queue: Queue) -> Option<(Ref<'g, K, V, X>, u64)> {
        let (links, tick) = self.books.lists[queue as usize].oldest()?;
        // SAFETY: H.
        Some((unsafe { Ref::new(Node::from_links(links)) }, tick))
    }

    /// The entries of both queues, oldest first.
    pub(super) fn entries(&self) -> impl Iterator<Item = Ref<'g, K, V, X>> {
        // SAFETY: H.
        self.books
            .lists
            .iter()
            .flat_map(List::iter)
            .map(|links| unsafe { Ref::new(Node::from_links(links)) })
    }

    /// Moves a listed entry to the main queue, under `tick`.
    #[inline]
    pub(super) fn refile(&mut self, node: Ref<'g, K, V, X>, tick: u64, uses: u16) {
        node.get().stamp.set(Stamp::new(tick, uses));
        if let Some(queue) = self.queue_of(node) {
            // SAFETY: it is listed here.
            unsafe {
                self.books.unlist(node.as_ptr(), queue);
                self.books.list(node.as_ptr(), Queue::Main, tick);
            }
        }
    }

    /// Takes a listed entry that is leaving the table off its list, ahead of its removal.
    #[inline]
    pub(super) fn unlist(&mut self, node: Ref<'g, K, V, X>) {
        if self.queue_of(node).is_some() {
            // SAFETY: it is listed here.
            unsafe { self.books.withdraw(node.as_ptr(), Place::Unlisted) };
        }
    }

    /// The first entry in the schedule, if its time has come. It is scheduled anew, for the
    /// deadline that it has now.
    pub(super) fn next_due(&mut self, now: u64) -> Option<Ref<'g, K, V, X>> {
        let &(_, node) = self.books.schedule.first().filter(|(time, _)| *time <= now)?;
        // SAFETY: H.
        let found = unsafe { Ref::new(node) };
        if found.get().extra.deadline() > now {
            self.books.schedule.pop_first();
            // SAFETY: it is listed, and was just taken out of the schedule.
            unsafe { self.books.schedule(node) };
        }
        Some(found)
    }

    #[inline(always)]
    fn queue_of(&self, node: Ref<'g, K, V, X>) -> Option<Queue> {
        assert_eq!(node.get().home, self.index);
        // SAFETY: this is its home.
        if let Place::Listed(queue) = unsafe { node.get().place() } { Some(queue) } else { None }
    }

    /// Updates the notice. Returns the next expiry, if that has moved closer.
    #[inline(always)]
    pub(super) fn publish(&mut self, has_probation: bool) -> Option<u64> {
        let mut post_oldest = |queue: Queue| {
            let tick = self.books.lists[queue as usize].oldest().map_or(NONE, |(_, tick)| tick);
            post(&self.notice.oldest[queue as usize], tick);
        };
        post_oldest(Queue::Main);
        if has_probation {
            post_oldest(Queue::Probation);
        }
        let has_chores = self.books.has_backlog || self.books.garbage.len() > 0;
        if self.notice.has_chores.load(Relaxed) != has_chores {
            self.notice.has_chores.store(has_chores, Relaxed);
        }
        let due =
            self.books.schedule.first().filter(|_| X::IS_MEASURED).map_or(NEVER, |&(time, _)| time);
        (X::IS_MEASURED && post(&self.notice.due, due) > due).then_some(due)
    }
}

/// Writes only news, and returns the old value.
#[inline(always)]
fn post(notice: &AtomicU64, value: u64) -> u64 {
    let old = notice.load(Relaxed);
    if old != value {
        notice.store(value, Relaxed);
    }
    old
}
