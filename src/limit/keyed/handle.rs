//! A counted reference from which threads can make others without sharing a cache line.
//!
//! `with_quota` may make a handle for every call. With one reference count, that would take longer
//! than the decision as soon as two threads did it.

use std::ops::Deref;
use std::sync::Arc;

use crate::limit::concurrency::stripes::{StripedArc, Stripes};

pub(super) enum Handle<T> {
    Direct(Arc<T>, Stripes<T>),
    OnStripe(StripedArc<T>),
}

impl<T> Handle<T> {
    pub(super) fn new(value: T) -> Self {
        let value = Arc::new(value);
        Self::Direct(Arc::clone(&value), Stripes::new(value))
    }

    /// Makes a clone that is counted on this thread's stripe.
    #[inline]
    pub(super) fn local(&self) -> Self {
        Self::OnStripe(match self {
            Self::Direct(_, stripes) => stripes.get(),
            Self::OnStripe(stripe) => Arc::clone(stripe),
        })
    }
}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        match self {
            Self::Direct(value, stripes) => Self::Direct(Arc::clone(value), stripes.clone()),
            Self::OnStripe(_) => self.local(),
        }
    }
}

impl<T> Deref for Handle<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        match self {
            Self::Direct(value, _) => value,
            Self::OnStripe(stripe) => stripe,
        }
    }
}
