//! One entry: a single allocation that the table and a shard's list both run through.
//!
//! Invariants:
//! - **N1** The value is there if and only if the link is not pending. Only the loader that
//!   inserted a pending node touches its value, until it clears the mark. Then it is only read.
//! - **N2** Only the owner of the home shard touches `place`.
//! - **N3** Every published node sends its home shard one admission and, once removed, one
//!   removal, in either order. It becomes garbage after both, so it is allocated until then.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ptr::NonNull;

use super::extra::Extra;
use super::list::Links;
use super::recency::{AtomicStamp, Queue};
use crate::sync::UnsafeCell;
use crate::table::chained::{self, Link};

/// What a hit reads is kept together, after the list's links.
#[repr(C)]
pub(super) struct Node<K, V, X> {
    pub(super) links: Links,
    link: Link,
    pub(super) hash: u32,
    pub(super) stamp: AtomicStamp,
    pub(super) home: u8,
    place: UnsafeCell<Place>,
    pub(super) key: K,
    value: UnsafeCell<MaybeUninit<V>>,
    pub(super) extra: X,
}

pub(super) type Ref<'g, K, V, X> = chained::Ref<'g, Node<K, V, X>>;

/// What the home shard knows of a node.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) enum Place {
    /// Nothing yet.
    Unknown,
    Listed(Queue),
    /// It was admitted, is on no list, and its removal is on the way.
    Unlisted,
    /// Its removal came first.
    Removed,
}

// SAFETY: by N1 the value is shared only for reading, and by N2 `place` is never shared.
unsafe impl<K: Sync, V: Send + Sync, X: Sync> Sync for Node<K, V, X> {}

// SAFETY: both are fields that nothing assigns to.
unsafe impl<K, V, X> chained::Node for Node<K, V, X> {
    #[inline(always)]
    fn link(&self) -> &Link {
        &self.link
    }

    #[inline(always)]
    fn hash(&self) -> u32 {
        self.hash
    }
}

impl<K, V, X: Extra> Node<K, V, X> {
    /// Without a value, the node is pending.
    #[inline]
    pub(super) fn new(key: K, value: Option<V>, hash: u32, home: u8, tick: u64) -> Box<Self> {
        Box::new(Self {
            links: Links::default(),
            link: if value.is_some() { Link::default() } else { Link::pending() },
            hash,
            stamp: AtomicStamp::new(tick),
            home,
            place: UnsafeCell::new(Place::Unknown),
            key,
            value: UnsafeCell::new(value.map_or(MaybeUninit::uninit(), MaybeUninit::new)),
            extra: X::default(),
        })
    }
}

impl<K, V, X> Node<K, V, X> {
    /// `None` while the value is being loaded, or if it never was.
    #[inline(always)]
    pub(super) fn value(&self) -> Option<&V> {
        // SAFETY: N1.
        (!self.link.is_pending())
            .then(|| self.value.with(|value| unsafe { (*value).assume_init_ref() }))
    }

    /// Gives a pending node its value, or gives the value back if the node has been removed.
    ///
    /// # Safety
    /// The caller is the node's loader, or has not published it.
    pub(super) unsafe fn fill(&self, value: V) -> Result<(), V> {
        // SAFETY: N1.
        self.value.with_mut(|place| unsafe { place.write(MaybeUninit::new(value)) });
        if self.link.finish() {
            return Ok(());
        }
        // SAFETY: N1; the node is still pending.
        Err(self.value.with(|place| unsafe { (*place).assume_init_read() }))
    }

    /// Sets the value of a node that is not published.
    pub(super) fn set_value(&mut self, value: V) {
        let old =
            if self.link.is_pending() {
                // SAFETY: `&mut self` shows that it is not published.
                unsafe { self.fill(value) }.err()
            } else {
                // SAFETY: N1, and `&mut self`.
                Some(self.value.with_mut(|place| unsafe {
                    std::mem::replace((*place).assume_init_mut(), value)
                }))
            };
        drop(old);
    }

    /// # Safety
    /// The caller owns the home shard.
    #[inline]
    pub(super) unsafe fn place(&self) -> Place {
        // SAFETY: N2.
        self.place.with(|place| unsafe { *place })
    }

    /// # Safety
    /// The caller owns the home shard.
    #[inline]
    pub(super) unsafe fn replace_place(&self, new: Place) -> Place {
        // SAFETY: N2.
        self.place.with_mut(|place| unsafe { place.replace(new) })
    }

    #[inline]
    pub(super) fn as_links(node: NonNull<Self>) -> NonNull<Links> {
        node.cast()
    }

    /// The inverse of `as_links`.
    #[inline]
    pub(super) fn from_links(links: NonNull<Links>) -> NonNull<Self> {
        links.cast()
    }
}

impl<K, V, X> Drop for Node<K, V, X> {
    #[inline]
    fn drop(&mut self) {
        if std::mem::needs_drop::<V>() && !self.link.is_pending() {
            // SAFETY: N1.
            self.value.with_mut(|value| unsafe { (*value).assume_init_drop() });
        }
    }
}
