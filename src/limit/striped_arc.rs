//! A counted reference from which threads can make others without sharing a cache line.
//!
//! A permit or a plan makes one for every call. With one reference count, that would take longer
//! than the decision as soon as two threads did it.

use std::ops::Deref;
use std::sync::Arc;

use crossbeam_utils::CachePadded;

use crate::sync::{home, parallelism};

/// A stripe holds one count of the value, and is counted on a cache line of its own.
pub(super) type ArcStripe<T> = CachePadded<Arc<T>>;

pub(super) enum StripedArc<T: ?Sized> {
    /// The stripes are a power of two, of which each thread clones one.
    Direct(Arc<T>, Arc<[Arc<ArcStripe<T>>]>),
    OnStripe(Arc<ArcStripe<T>>),
}

impl<T: ?Sized> StripedArc<T> {
    pub(super) fn new(value: Arc<T>) -> Self {
        let stripes = 0..(2 * parallelism()).clamp(8, 64);
        let stripes = stripes.map(|_| Arc::new(Arc::clone(&value).into())).collect();
        Self::Direct(value, stripes)
    }

    /// Makes a reference that is counted on this thread's stripe.
    #[inline]
    pub(super) fn stripe(&self) -> Arc<ArcStripe<T>> {
        Arc::clone(match self {
            Self::Direct(_, stripes) => &stripes[home() & (stripes.len() - 1)],
            Self::OnStripe(stripe) => stripe,
        })
    }
}

impl<T: ?Sized> Clone for StripedArc<T> {
    fn clone(&self) -> Self {
        match self {
            Self::Direct(value, stripes) => Self::Direct(Arc::clone(value), Arc::clone(stripes)),
            Self::OnStripe(stripe) => Self::OnStripe(Arc::clone(stripe)),
        }
    }
}

impl<T: ?Sized> Deref for StripedArc<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        match self {
            Self::Direct(value, _) => value,
            Self::OnStripe(stripe) => stripe,
        }
    }
}
