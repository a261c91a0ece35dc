//! A counted reference from which threads can make others without sharing a cache line.
//!
//! `with_quota` may make a handle for every call. With one reference count, that would take longer
//! than the decision as soon as two threads did it.

use std::ops::Deref;
use std::sync::Arc;

use crossbeam_utils::CachePadded;

use crate::sync::{OnceBox, home, parallelism};

const MOST_STRIPES: usize = 32;

type Stripe<T> = Arc<CachePadded<Arc<T>>>;

pub(super) struct Handle<T> {
    stripe: Stripe<T>,
    /// A handle that was made on a stripe does without these, as they have one count.
    stripes: Option<Arc<OnceBox<Box<[Stripe<T>]>>>>,
}

impl<T> Handle<T> {
    pub(super) fn new(value: T) -> Self {
        Self { stripe: Arc::new(Arc::new(value).into()), stripes: Some(Arc::default()) }
    }

    /// A clone that is counted on this thread's stripe.
    #[inline]
    pub(super) fn local(&self) -> Self
    where
        T: Send + Sync,
    {
        let stripe = self.stripes.as_ref().map_or(&self.stripe, |stripes| {
            let stripe = |_| Arc::new(Arc::clone(&**self.stripe).into());
            let stripes = stripes
                .get_or_init(|| (0..MOST_STRIPES.min(2 * parallelism())).map(stripe).collect());
            &stripes[home() & (stripes.len() - 1)]
        });
        Self { stripe: Arc::clone(stripe), stripes: None }
    }
}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        Self { stripe: Arc::clone(&self.stripe), stripes: self.stripes.clone() }
    }
}

impl<T> Deref for Handle<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.stripe
    }
}
