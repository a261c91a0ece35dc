//! What an admitted request holds while it is served.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::rules::matching::Match;
use crate::sync::AtomicBox;

/// A request's places in flight. Dropping the last clone frees them, and nothing else touches them.
pub(crate) type Permits = Arc<AssertUnwindSafe<Vec<Box<dyn Send + Sync>>>>;

/// Replaces what was charged with the cost that it is given.
pub(super) type Settle = Box<dyn FnOnce(u64) + Send + Sync>;

/// What a decision has gathered so far.
#[derive(Default)]
pub(crate) struct Acquired {
    pub(super) permits: Vec<Box<dyn Send + Sync>>,
    pub(super) charges: Vec<(Match, Settle)>,
}

/// A charge that can be settled once, by whoever comes first. If nobody does, it stands.
pub(super) struct OpenCharge {
    pub(super) rule: usize,
    /// What the request costs by now. It is only reported, and orders nothing.
    cost: AtomicU64,
    settle: AtomicBox<Settle>,
}

impl OpenCharge {
    pub(super) fn new((found, settle): (Match, Settle)) -> Self {
        let charge =
            Self { rule: found.rule, cost: found.cost.into(), settle: AtomicBox::default() };
        charge.settle.replace(Some(Box::new(settle)));
        charge
    }

    pub(super) fn cost(&self) -> u64 {
        self.cost.load(Relaxed)
    }

    pub(super) fn settle(&self, cost: u64) {
        if let Some(settle) = self.settle.replace(None) {
            self.cost.store(cost, Relaxed);
            settle(cost);
        }
    }
}

impl Drop for OpenCharge {
    fn drop(&mut self) {
        self.settle(self.cost());
    }
}
