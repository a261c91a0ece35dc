//! A node: a header that lasts as long as its chunk, and room for one item.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::num::NonZero;

use crate::sync::{AtomicU32, Relaxed, UnsafeCell};

/// A number names a node within its table, in 30 bits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug)]
pub(crate) struct Number(NonZero<u32>);

impl Number {
    pub(crate) const BITS: u32 = 30;
    const MASK: u32 = (1 << Self::BITS) - 1;
    pub(super) const LAST: Self = Self(NonZero::new(Self::MASK).unwrap());

    /// Makes a number, unless the bits are zero or do not fit.
    #[inline]
    pub(crate) fn from_bits(bits: u32) -> Option<Self> {
        // SAFETY: zero wraps round, and fails the test.
        (bits.wrapping_sub(1) < Self::MASK).then(|| Self(unsafe { NonZero::new_unchecked(bits) }))
    }

    #[inline]
    pub(crate) fn bits(self) -> u32 {
        self.0.get()
    }
}

/// A header holds the atomic fields that the table's user keeps in front of each item.
///
/// # Safety
/// `hash` always gives the same field, and only the table or a tombstone's holder writes to it.
pub(crate) unsafe trait Header<T>: Default + Send + Sync {
    /// This is what is dropped when the item's time has come.
    type Owned;
    /// The user keeps this in each pool, for the pool's owner.
    type Local: Default + Send;
    /// The user keeps this beside each pool, for every thread.
    type Shared: Default + Send + Sync;

    /// Gives the field for the item's hash. Once the item is gone, the table chains the node
    /// through it.
    fn hash(&self) -> &AtomicU32;

    /// # Safety
    /// `item` was moved out of this header's node.
    unsafe fn own(&self, item: T) -> Self::Owned;
}

#[derive(Default)]
pub(crate) struct HashOnly(AtomicU32);

// SAFETY: `hash` gives the one field, which is private, so only the table writes to it.
unsafe impl<T> Header<T> for HashOnly {
    type Owned = T;
    type Local = ();
    type Shared = ();

    fn hash(&self) -> &AtomicU32 {
        &self.0
    }

    unsafe fn own(&self, item: T) -> T {
        item
    }
}

#[repr(C)]
pub(super) struct Node<T, H> {
    pub(super) header: H,
    item: UnsafeCell<MaybeUninit<T>>,
}

// SAFETY: by rule T2 of the table, an item is written and moved out only while nobody reads it.
unsafe impl<T: Send + Sync, H: Sync> Sync for Node<T, H> {}

impl<T, H: Default> Default for Node<T, H> {
    fn default() -> Self {
        Self { header: H::default(), item: UnsafeCell::new(MaybeUninit::uninit()) }
    }
}

impl<T, H> Node<T, H> {
    /// Tells AddressSanitizer whether there is an item, or reuse would hide a use after free.
    #[inline]
    pub(super) fn set_poisoned(&self, is_poisoned: bool) {
        #[cfg(millpond_asan)]
        {
            unsafe extern "C" {
                safe fn __asan_poison_memory_region(start: *const (), bytes: usize);
                safe fn __asan_unpoison_memory_region(start: *const (), bytes: usize);
            }
            let set = if is_poisoned {
                __asan_poison_memory_region
            } else {
                __asan_unpoison_memory_region
            };
            self.item.with(|item| set(item.cast(), size_of::<T>()));
        }
        let _ = is_poisoned;
    }

    /// # Safety
    /// It has an item, which stays for as long as the reference.
    pub(super) unsafe fn item(&self) -> &T {
        // SAFETY: the caller knows that there is an item, which by T2 is only shared meanwhile.
        self.item.with(|item| unsafe { (*item).assume_init_ref() })
    }

    /// # Safety
    /// It has no item, and is the caller's alone.
    pub(super) unsafe fn put(&self, item: T) {
        self.set_poisoned(false);
        // SAFETY: the node is the caller's alone (T1), so nobody reads the place that this writes.
        self.item.with_mut(|place| unsafe { place.write(MaybeUninit::new(item)) });
    }

    /// # Safety
    /// It has an item, which nobody reads or will read.
    #[inline]
    pub(super) unsafe fn take(&self) -> T {
        // SAFETY: the caller knows that there is an item, and that nobody reads it again (T2).
        let item = self.item.with_mut(|item| unsafe { (*item).assume_init_read() });
        self.set_poisoned(true);
        item
    }
}

impl<T, H: Header<T>> Node<T, H> {
    /// # Safety
    /// The node has an item, which nobody reads or will read.
    pub(super) unsafe fn take_owned(&self) -> H::Owned {
        // SAFETY: nobody reads the item again (T2), and it comes from this header's own node.
        unsafe { self.header.own(self.take()) }
    }

    pub(super) fn hash(&self) -> u32 {
        self.header.hash().load(Relaxed)
    }

    /// Returns the next node in a chain of those without items.
    pub(super) fn next(&self) -> Option<Number> {
        Number::from_bits(self.hash())
    }

    pub(super) fn set_next(&self, next: Option<Number>) {
        self.header.hash().store(next.map_or(0, Number::bits), Relaxed);
    }
}
