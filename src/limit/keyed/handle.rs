//! A counted reference from which threads can make others without sharing a cache line.
//!
//! `with_quota` may make a handle for every call. With one reference count, that would take longer
//! than the decision as soon as two threads did it.

use std::ops::Deref;
use std::sync::Arc;

use crossbeam_utils::CachePadded;

use crate::sync::{OnceBox, home, parallelism};

const MOST_STRIPES: usize = 32;

/// One reference to the value, with a count of its own.
type Stripe<T> = Arc<CachePadded<Arc<T>>>;
type Stripes<T> = OnceBox<Box<[Stripe<T>]>>;

pub(super) enum Handle<T> {
    Direct(Arc<T>, Arc<Stripes<T>>),
    OnStripe(Stripe<T>),
}

impl<T> Handle<T> {
    pub(super) fn new(value: T) -> Self {
        Self::Direct(Arc::new(value), Arc::default())
    }

    /// A clone that is counted on this thread's stripe.
    #[inline(always)]
    pub(super) fn local(&self) -> Self
    where
        T: Send + Sync,
    {
        let Self::Direct(value, stripes) = self else { return self.clone() };
        let stripes = stripes.get().unwrap_or_else(|| stripes.get_or_init(|| new_stripes(value)));
        Self::OnStripe(Arc::clone(&stripes[home() & (stripes.len() - 1)]))
    }
}

#[cold]
fn new_stripes<T>(value: &Arc<T>) -> Box<[Stripe<T>]> {
    (0..MOST_STRIPES.min(2 * parallelism())).map(|_| Arc::new(Arc::clone(value).into())).collect()
}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        match self {
            Self::Direct(value, stripes) => Self::Direct(Arc::clone(value), Arc::clone(stripes)),
            Self::OnStripe(stripe) => Self::OnStripe(Arc::clone(stripe)),
        }
    }
}

impl<T> Deref for Handle<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        match self {
            Self::Direct(value, _) => value,
            Self::OnStripe(stripe) => stripe,
        }
    }
}
