//! Counted references, for holding a node for long. Any number of them cost a scan nothing.
//!
//! ```text
//! a node's count:   | retired | tombstone | references (30 bits) |
//! ```
//!
//! Rules:
//! - **O1** A reference is taken only while something else protects the node. A reclaimer reads
//!   the count after its scan, so it sees the hazard or the reference.
//! - **O2** A reclaimer that finds references sets `retired` and leaves the item to the last of
//!   them, with one count on the arena's `Arc`. So they may outlive the table.
//! - **O3** If it also hands out the node as a tombstone, it sets that bit. The last reference and
//!   the tombstone's holder each clear their own bit, and the second of them frees the node.
#![allow(unsafe_code)]

use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;

use super::arena::Arena;
use super::guard::{NodeRef, RawNode};
use super::node::{HashOnly, Header, Number};
use crate::sync::{AcqRel, Acquire, AtomicU32, Relaxed, Release};

const RETIRED: u32 = 1 << 31;
const TOMBSTONE: u32 = 1 << 30;
const REFERENCES: u32 = TOMBSTONE - 1;

/// This guard holds a node under a reference count. It holds back that node, and nothing else.
pub(crate) struct OwnedGuard<T, H: Header<T> = HashOnly> {
    node: RawNode<T, H>,
    count: NonNull<AtomicU32>,
}

// SAFETY: `count` is atomic, and by O2 any holder may come to drop the item, which is `Send`.
unsafe impl<T: Send + Sync, H: Header<T>> Send for OwnedGuard<T, H> {}
// SAFETY: a shared one gives only shared access to the item (T2), which is `Sync`.
unsafe impl<T: Send + Sync, H: Header<T>> Sync for OwnedGuard<T, H> {}

impl<T, H: Header<T>> OwnedGuard<T, H> {
    #[inline]
    pub(super) fn new(arena: &Arc<Arena<T, H>>, node: NodeRef<'_, T, H>) -> Self {
        assert!(std::ptr::eq(node.arena, &**arena));
        // SAFETY: the node is protected, so by C2 its chunk stays.
        let count = unsafe { arena.count(node.number(), true) }.expect("it was allocated");
        // Only leaking them can get this far.
        if count.fetch_add(1, Relaxed) & REFERENCES > REFERENCES / 2 {
            std::process::abort();
        }
        let mut node = node.into_raw();
        // `Arc::from_raw` needs a pointer that was made from the `Arc`.
        node.arena = NonNull::new(Arc::as_ptr(arena).cast_mut()).expect("an Arc is not null");
        Self { node, count: count.into() }
    }

    pub(crate) fn node(&self) -> NodeRef<'_, T, H> {
        // SAFETY: by O1 a reclaimer sees this reference, and by O2 it then leaves the item alone.
        unsafe { self.node.get() }
    }

    /// # Safety
    /// This was the last reference, and the node has been retired.
    #[cold]
    unsafe fn reclaim(&mut self) {
        // SAFETY: by O2 the arena's count and the item are ours, and by O3 the node is if the
        // tombstone's holder has let go.
        let item = unsafe {
            let arena = Arc::from_raw(self.node.arena.as_ptr());
            let item = arena.node(self.node.number).take_owned();
            // Unmodelled (acquire, release): the first to clear its bit is done with the node
            // before the second frees it (O3). No model goes on to reuse it.
            if self.count.as_ref().fetch_and(!RETIRED, AcqRel) & TOMBSTONE == 0 {
                arena.give_back(self.node.number, None);
            }
            item
        };
        drop(item);
    }
}

impl<T, H: Header<T>> Deref for OwnedGuard<T, H> {
    type Target = T;

    fn deref(&self) -> &T {
        self.node().item()
    }
}

impl<T, H: Header<T>> Drop for OwnedGuard<T, H> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this reference keeps the chunk (C2) and, by O2, the arena.
        let before = unsafe { self.count.as_ref() }.fetch_sub(1, AcqRel);
        if before & !TOMBSTONE == RETIRED | 1 {
            // SAFETY: the count showed that this was the last reference to a retired node (O2).
            unsafe { self.reclaim() };
        }
    }
}

/// Leaves the item to the node's references, if it has any (O2).
///
/// # Safety
/// The node is the caller's to reclaim, and no hazard is on it.
#[inline]
pub(super) unsafe fn leave_to_references<T, H>(
    arena: &Arc<Arena<T, H>>,
    number: Number,
    is_tombstone: bool,
) -> bool {
    // SAFETY: the node is the caller's and not yet free, so by C2 its chunk stays.
    let Some(count) = (unsafe { arena.count(number, false) }) else { return false };
    // Pairs with the subtraction in `drop`, which follows a reference's last access.
    if count.load(Acquire) == 0 {
        return false;
    }
    let (theirs, marks) =
        (Arc::clone(arena), if is_tombstone { RETIRED | TOMBSTONE } else { RETIRED });
    // Unmodelled (release): passes the item on to the last reference. The scan has fenced too.
    let is_left =
        count.fetch_update(Release, Acquire, |bits| (bits > 0).then_some(bits | marks)).is_ok();
    if is_left {
        std::mem::forget(theirs);
    }
    is_left
}

/// Says whether a node has references, and has not been left to them.
pub(super) fn is_only_referenced(count: &AtomicU32) -> bool {
    (1..=REFERENCES).contains(&count.load(Relaxed))
}

/// Lets go of a tombstone, and says whether the caller is to free its node (O3).
///
/// # Safety
/// The caller holds the tombstone.
#[inline]
pub(super) unsafe fn release_tombstone<T, H>(arena: &Arena<T, H>, number: Number) -> bool {
    // SAFETY: a tombstone is not free (O3), so by C2 its chunk stays.
    unsafe { arena.count(number, false) }.is_none_or(|count| {
        // Unmodelled (acquire, release): pairs with the update in `OwnedGuard::reclaim`.
        count.load(Relaxed) == 0 || count.fetch_and(!TOMBSTONE, AcqRel) & RETIRED == 0
    })
}
