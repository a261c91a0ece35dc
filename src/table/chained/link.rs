//! The word that leads from a bucket or node to whatever comes next in hash order.

use std::ptr::{self, NonNull};

use crate::sync::{Acquire, AtomicPtr, Relaxed, SeqCst};

/// Its alignment leaves three tag bits in a pointer to any node that holds one.
#[derive(Default)]
#[repr(align(8))]
pub(crate) struct Link(AtomicPtr<()>);

impl Link {
    /// Pairs with `replace`, which publishes nodes, and the values of nodes that were pending.
    #[inline(always)]
    pub(super) fn load(&self) -> Next {
        Next(self.0.load(Acquire))
    }

    /// For a link that no other thread follows yet.
    #[inline]
    pub(super) fn prepare(&self, next: Next) {
        self.0.store(next.0, Relaxed);
    }

    #[inline]
    pub(super) fn replace(&self, current: Next, new: Next) -> bool {
        // Unmodelled (SeqCst, acquire): as for `AtomicWord::replace`.
        self.0.compare_exchange(current.0, new.0, SeqCst, Relaxed).is_ok()
    }

    /// Whether the node that holds this link was inserted as pending, and is not finished.
    #[inline]
    pub(crate) fn is_pending(&self) -> bool {
        self.load().is_pending()
    }

    /// A link for a node that is to be inserted as pending.
    pub(crate) fn pending() -> Self {
        Self(AtomicPtr::new(Next::END.pending().0))
    }

    /// Clears the pending mark, unless the node has been removed.
    pub(crate) fn finish(&self) -> bool {
        loop {
            let next = self.load();
            if next.is_dead() || self.replace(next, next.target()) {
                return !next.is_dead();
            }
        }
    }
}

/// A link's value: a target, and two marks that describe the link's own holder.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Next(*mut ());

pub(super) enum Target<N> {
    Node(NonNull<N>),
    /// The bucket whose hashes start here. Zero is the end of the table.
    Bucket(u32),
}

impl Next {
    /// The holder has been removed, and this link will not change again.
    const DEAD: usize = 1;
    /// The holder is not ready: a node without its value, or a bucket that is being split off.
    const PENDING: usize = 2;
    const BUCKET: usize = 4;
    const MARKS: usize = Self::DEAD | Self::PENDING;
    pub(super) const TAG_BITS: u32 = 3;

    pub(super) const END: Self = Self::bucket(0);

    pub(super) const fn bucket(start: u32) -> Self {
        Self(ptr::without_provenance_mut(start as usize | Self::BUCKET))
    }

    pub(super) fn node<N>(node: NonNull<N>) -> Self {
        Self(node.as_ptr().cast())
    }

    #[inline(always)]
    pub(super) fn follow<N>(self) -> Target<N> {
        let target = self.target().0;
        match NonNull::new(target) {
            Some(node) if target.addr() & Self::BUCKET == 0 => Target::Node(node.cast()),
            _ => Target::Bucket((target.addr() & !Self::BUCKET) as u32),
        }
    }

    #[inline(always)]
    pub(super) fn is_dead(self) -> bool {
        self.0.addr() & Self::DEAD != 0
    }

    #[inline(always)]
    pub(super) fn is_pending(self) -> bool {
        self.0.addr() & Self::PENDING != 0
    }

    /// Whether the bucket that holds this is known to be part of the list.
    #[inline(always)]
    pub(super) fn is_ready(self) -> bool {
        !self.0.is_null() && !self.is_pending()
    }

    pub(super) fn dead(self) -> Self {
        Self(self.0.map_addr(|bits| bits | Self::DEAD))
    }

    pub(super) fn pending(self) -> Self {
        Self(self.0.map_addr(|bits| bits | Self::PENDING))
    }

    #[inline(always)]
    pub(super) fn target(self) -> Self {
        Self(self.0.map_addr(|bits| bits & !Self::MARKS))
    }

    /// This link's marks with the other's target.
    #[inline]
    pub(super) fn redirected(self, to: Self) -> Self {
        Self(to.target().0.map_addr(|bits| bits | (self.0.addr() & Self::MARKS)))
    }
}
