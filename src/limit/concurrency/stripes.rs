//! References to one value that threads can clone without contending for its count.

use std::sync::Arc;

use crossbeam_utils::CachePadded;

use crate::sync::{home, parallelism};

/// This reference is counted on a cache line of its own.
pub(crate) type StripedArc<T> = Arc<CachePadded<Arc<T>>>;

/// These are a power of two of references, of which each thread clones one.
pub(crate) struct Stripes<T: ?Sized>(Arc<[StripedArc<T>]>);

impl<T: ?Sized> Stripes<T> {
    pub(crate) fn new(value: Arc<T>) -> Self {
        let stripes = 0..(2 * parallelism()).clamp(8, 64);
        Self(stripes.map(|_| Arc::new(Arc::clone(&value).into())).collect())
    }

    #[inline]
    pub(crate) fn get(&self) -> StripedArc<T> {
        Arc::clone(&self.0[home() & (self.0.len() - 1)])
    }
}

impl<T: ?Sized> Clone for Stripes<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}
