//! What an admitted request holds while it is served.

use std::cell::RefCell;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::active::ActiveRule;
use super::answers::{Answer, Spares, keep_spare, take_spare};
use super::backend::{KeyedRate, Rate};
use crate::rules::matching::Match;
use crate::sync::Exclusive;

/// The two are apart because the layer gives the places to the response's body.
#[derive(Clone, Default)]
pub(crate) struct Held {
    pub(crate) charges: Holds,
    pub(crate) places: Holds,
}

/// Clones share this list, and dropping the last one gives back what is in it.
#[derive(Clone, Default)]
pub(crate) struct Holds(Option<HoldList>);

type HoldList = Arc<AssertUnwindSafe<Vec<Hold>>>;

#[expect(dead_code, reason = "a permit is only held")]
#[expect(clippy::large_enum_variant, reason = "a box would be an allocation for each request")]
pub(super) enum Hold {
    Place(crate::Permit),
    #[cfg(feature = "redis")]
    PlaceOnRedis(crate::redis::SharedPermit),
    Charge(OpenCharge),
}

thread_local!(static SPARE: Spares<HoldList> = const { RefCell::new(Vec::new()) });

impl Holds {
    #[cfg(feature = "tower")]
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(super) fn push(&mut self, hold: Hold) {
        let list = self.0.get_or_insert_with(|| take_spare(&SPARE));
        Arc::get_mut(list).expect("a verdict is not cloned while it is decided").push(hold);
    }

    #[inline]
    pub(super) fn charges(&self) -> impl Iterator<Item = &OpenCharge> {
        let holds = self.0.as_ref().map_or(&[][..], |list| list);
        holds.iter().filter_map(|hold| if let Hold::Charge(it) = hold { Some(it) } else { None })
    }
}

impl Drop for Holds {
    #[inline]
    fn drop(&mut self) {
        #[inline(never)]
        fn give_back(mut list: HoldList) {
            if let Some(holds) = Arc::get_mut(&mut list) {
                holds.clear();
                keep_spare(&SPARE, holds.capacity(), list);
            }
        }
        if let Some(list) = self.0.take() {
            give_back(list);
        }
    }
}

#[cfg_attr(feature = "redis", allow(clippy::large_enum_variant, reason = "as for `Hold`"))]
pub(super) enum AnyReceipt {
    Memory(KeyedRate, crate::Receipt),
    #[cfg(feature = "redis")]
    Redis(crate::redis::SharedReceipt),
}

/// An open charge can be settled once, by whoever comes first. If nobody does, it stands.
pub(super) struct OpenCharge {
    pub(super) found: Match,
    /// The request costs this by now. It is only reported, and orders nothing.
    cost: AtomicU64,
    receipt: Exclusive<Option<AnyReceipt>>,
    /// The rule's [second limiter](ActiveRule::counted) gets the final cost.
    counted: Option<Rate>,
}

impl OpenCharge {
    pub(super) fn hold(active: &ActiveRule, answer: &Answer, receipt: AnyReceipt) -> Hold {
        let (found, counted) = (answer.found, active.counted(answer.plan.as_ref()));
        let charge =
            Self { found, cost: found.cost.into(), receipt: Exclusive::default(), counted };
        *charge.receipt.try_own().expect("nobody else has it yet") = Some(receipt);
        Hold::Charge(charge)
    }

    pub(super) fn cost(&self) -> u64 {
        self.cost.load(Relaxed)
    }

    pub(super) fn settle(&self, cost: u64) {
        // If another thread owns the receipt, that one came first.
        let Some(receipt) = self.receipt.try_own().and_then(|mut it| it.take()) else { return };
        self.cost.store(cost, Relaxed);
        if let Some(counted) = self.counted.as_ref().filter(|_| cost > 0) {
            counted.charge(&self.found.key, cost);
        }
        match receipt {
            AnyReceipt::Memory(rate, receipt) => _ = rate.settle(&self.found.key, receipt, cost),
            #[cfg(feature = "redis")]
            AnyReceipt::Redis(receipt) => receipt.settle_in_background(cost),
        }
    }
}

impl Drop for OpenCharge {
    fn drop(&mut self) {
        self.settle(self.cost());
    }
}
