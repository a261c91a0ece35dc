//! References to nodes that keep their items from being dropped.
#![allow(unsafe_code)]

use std::ops::Deref;
use std::ptr::NonNull;

use super::arena::Arena;
use super::node::{HashOnly, Header, Node, Number};
use crate::reclaim::HeldHazard;
use crate::sync::{AtomicU64, Relaxed};

/// This refers to a node whose item stays for `'g`. It may have left the table.
pub(crate) struct NodeRef<'g, T, H = HashOnly> {
    pub(super) arena: &'g Arena<T, H>,
    node: &'g Node<T, H>,
    number: Number,
}

impl<T, H> Clone for NodeRef<'_, T, H> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, H> Copy for NodeRef<'_, T, H> {}

impl<'g, T, H> NodeRef<'g, T, H> {
    /// # Safety
    /// The node is the arena's, and has an item that stays for `'g` (T2).
    pub(super) unsafe fn new(arena: &'g Arena<T, H>, number: Number) -> Self {
        // SAFETY: the caller keeps the item for `'g`, so by C2 the node's chunk stays too.
        unsafe { Self::at(arena, arena.node(number), number) }
    }

    /// # Safety
    /// `node` is the arena's node with this number, and has an item that stays for `'g` (T2).
    pub(super) unsafe fn at(arena: &'g Arena<T, H>, node: &'g Node<T, H>, number: Number) -> Self {
        Self { arena, node, number }
    }

    pub(crate) fn item(self) -> &'g T {
        // SAFETY: a `NodeRef` is made only for a node whose item stays for `'g` (T2).
        unsafe { self.node.item() }
    }

    pub(crate) fn header(self) -> &'g H {
        &self.node.header
    }

    pub(crate) fn number(self) -> Number {
        self.number
    }

    pub(crate) fn hash(self) -> u32
    where
        H: Header<T>,
    {
        self.node.hash()
    }

    /// Finds one of the node's spare words, if its chunk has that one or the call `allocates` it.
    /// It starts as zero, and keeps its value when the node is reused.
    #[inline(always)]
    pub(crate) fn word(self, index: usize, allocates: bool) -> Option<&'g AtomicU64> {
        // SAFETY: the node has an item for `'g`, so by C2 its chunk's words stay.
        self.arena.word(self.number, index, allocates).map(|word| unsafe { word.as_ref() })
    }

    /// Writes a spare word that no other thread changes meanwhile. A zero allocates nothing.
    #[inline(always)]
    pub(crate) fn set_word(self, index: usize, bits: u64) {
        if let Some(word) = self.word(index, bits != 0) {
            word.store(bits, Relaxed);
        }
    }

    /// Drops the lifetime, for a struct that ends the node's protection when it is dropped, and so
    /// must hold no reference to it.
    pub(super) fn into_raw(self) -> RawNode<T, H> {
        RawNode { arena: self.arena.into(), node: self.node.into(), number: self.number }
    }
}

impl<T, H> Deref for NodeRef<'_, T, H> {
    type Target = T;

    fn deref(&self) -> &T {
        self.item()
    }
}

pub(super) struct RawNode<T, H> {
    pub(super) arena: NonNull<Arena<T, H>>,
    node: NonNull<Node<T, H>>,
    pub(super) number: Number,
}

// SAFETY: by T2 its holder shares the item and may come to drop it, which the bounds allow.
unsafe impl<T: Send + Sync, H: Send + Sync> Send for RawNode<T, H> {}
// SAFETY: a shared one gives only shared access to the item (T2) and the atomic header (T3).
unsafe impl<T: Send + Sync, H: Send + Sync> Sync for RawNode<T, H> {}

impl<T, H> Clone for RawNode<T, H> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, H> Copy for RawNode<T, H> {}

impl<T, H> RawNode<T, H> {
    /// # Safety
    /// The node's chunk stays for as long as the borrow (C2).
    pub(super) unsafe fn header(&self) -> &H {
        // SAFETY: by T3 a header is valid for as long as its chunk.
        unsafe { &(*self.node.as_ptr()).header }
    }

    /// # Safety
    /// The item stays for as long as the borrow (T2).
    #[inline]
    pub(super) unsafe fn get(&self) -> NodeRef<'_, T, H> {
        // SAFETY: the caller keeps the item (T2), and so its chunk (C2) and the arena.
        unsafe {
            NodeRef { arena: self.arena.as_ref(), node: self.node.as_ref(), number: self.number }
        }
    }
}

/// A guard holds a node under a hazard. It holds back that node, and nothing else.
pub(crate) struct Guard<'t, T, H = HashOnly> {
    node: RawNode<T, H>,
    claim: HeldHazard<'t>,
}

impl<'t, T, H> Guard<'t, T, H> {
    /// # Safety
    /// The claim is on this node, in its table's hazards, and has been checked (H1).
    pub(super) unsafe fn new(
        arena: &'t Arena<T, H>,
        number: Number,
        claim: HeldHazard<'t>,
    ) -> Self {
        // SAFETY: the caller has checked the hazard (H1), so by T2 the item stays with the claim.
        Self { node: unsafe { NodeRef::new(arena, number) }.into_raw(), claim }
    }

    /// Gives up the guard for its claim, and panics unless the node is this arena's.
    pub(super) fn into_claim(self, arena: &Arena<T, H>) -> (Number, HeldHazard<'t>) {
        assert!(std::ptr::eq(self.node.arena.as_ptr(), arena));
        (self.node.number, self.claim)
    }

    pub(crate) fn node(&self) -> NodeRef<'_, T, H> {
        // SAFETY: this guard's claim protects the node, so by T2 its item outlasts the borrow.
        unsafe { self.node.get() }
    }
}

impl<T, H> Deref for Guard<'_, T, H> {
    type Target = T;

    fn deref(&self) -> &T {
        self.node().item()
    }
}
