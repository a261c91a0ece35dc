//! Proof of a charge, for giving it back.
//!
//! Invariant **Y**: the bytes of a [`KeptKey::Inline`] are a value of the type that it names,
//! which is `Send` and `Sync` and has no destructor.

#![allow(unsafe_code)]

use std::any::{Any, TypeId};
use std::cell::RefCell;
use std::mem::{MaybeUninit, needs_drop};
use std::panic::AssertUnwindSafe;

use super::Decision;
use super::algorithm::{Charge, Refund};
use crate::debug::debug_fields;
use crate::sync::per_thread;

/// Proof that a cost was taken. It can be used once, with the limiter and key that it came from;
/// with any other it gives nothing. Dropping it keeps the charge.
///
/// ```
/// use millpond::{Limiter, ManualClock, Quota};
///
/// let limiter = Limiter::builder(Quota::per_hour(100)).clock(ManualClock::new()).build()?;
/// let receipt = limiter.reserve(30).expect("30 are there");
/// limiter.settle(receipt, 12);
/// assert_eq!(limiter.peek().remaining(), 88);
/// # Ok::<(), millpond::BuildError>(())
/// ```
///
/// ```compile_fail,E0382
/// # let limiter = millpond::Limiter::builder(millpond::Quota::per_hour(1)).build().unwrap();
/// let receipt = limiter.reserve(1).unwrap();
/// limiter.refund(receipt);
/// limiter.refund(receipt);
/// ```
#[derive(Debug)]
pub struct Receipt {
    pub(super) decision: Decision,
    pub(super) cost: u64,
    pub(super) charges: Charges,
}

impl Receipt {
    /// The decision that admitted the request.
    pub fn decision(&self) -> Decision {
        self.decision
    }

    /// What was taken.
    pub fn cost(&self) -> u64 {
        self.cost
    }
}

/// A record is one limiter's charge.
struct Record {
    /// These are the limiter's id and the key's hash. A record that is used up has neither.
    payer: (u64, u64),
    charge: Charge,
    tokens: u64,
    /// Two keys may have one hash.
    key: KeptKey,
}

/// This is a copy of a key of any type. A small one with no destructor takes no allocation.
enum KeptKey {
    Inline(TypeId, InlineKey),
    Boxed(AssertUnwindSafe<Box<dyn Any + Send + Sync>>),
}

type InlineKey = MaybeUninit<[u128; 3]>;

impl KeptKey {
    #[inline]
    fn new<K: Any + Send + Sync>(key: K) -> Self {
        let fits =
            size_of::<K>() <= size_of::<InlineKey>() && align_of::<K>() <= align_of::<InlineKey>();
        if !fits || needs_drop::<K>() {
            return Self::Boxed(AssertUnwindSafe(Box::new(key)));
        }
        let mut bytes = InlineKey::uninit();
        // SAFETY: the bytes are as large and as well aligned as the key.
        unsafe { bytes.as_mut_ptr().cast::<K>().write(key) };
        Self::Inline(TypeId::of::<K>(), bytes)
    }

    /// The borrow is unique, since a key may change itself through a shared one.
    #[inline]
    fn get<K: Any>(&mut self) -> Option<&mut K> {
        match self {
            Self::Boxed(key) => key.0.downcast_mut(),
            Self::Inline(key_type, bytes) => (*key_type == TypeId::of::<K>()).then(|| {
                // SAFETY: by Y the bytes are a `K`, and `new` has checked its alignment.
                unsafe { &mut *bytes.as_mut_ptr().cast::<K>() }
            }),
        }
    }
}

/// These are the charges of one request. It is public only so that the sealed `Engine` may name it.
pub struct Charges {
    first: Option<Record>,
    rest: Option<Rest>,
}

/// A composition's later charges are in a list that comes from the thread's spare ones, and goes back.
struct Rest(Vec<Record>);

const MOST_SPARE_LISTS: usize = 64;
per_thread!(static SPARE: RefCell<Vec<Vec<Record>>> = const { RefCell::new(Vec::new()) });

impl Rest {
    #[inline(never)]
    fn with(rest: Option<Self>, record: Record) -> Self {
        let spare = || SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten();
        let mut rest = rest.unwrap_or_else(|| Self(spare().unwrap_or_default()));
        rest.0.push(record);
        rest
    }
}

impl Drop for Rest {
    fn drop(&mut self) {
        self.0.clear();
        let _ = SPARE.try_with(|spare| {
            let mut spare = spare.borrow_mut();
            if spare.len() < MOST_SPARE_LISTS {
                spare.push(std::mem::take(&mut self.0));
            }
        });
    }
}

impl Charges {
    #[inline]
    pub(crate) fn new() -> Self {
        Self { first: None, rest: None }
    }

    /// Makes a receipt's charges whole, as copying them after a `push` would wait for its stores.
    #[inline(always)]
    pub(super) fn of_one<K: Any + Send + Sync>(
        payer: (u64, u64),
        key: impl FnOnce() -> K,
        charge: Option<Charge>,
        tokens: u64,
    ) -> Self {
        let record = |charge| Record { payer, charge, tokens, key: KeptKey::new(key()) };
        Self { first: charge.map(record), rest: None }
    }

    #[inline(always)]
    pub(super) fn push(
        &mut self,
        payer: (u64, u64),
        key: impl Any + Send + Sync,
        charge: Charge,
        tokens: u64,
    ) {
        let record = Record { payer, charge, tokens, key: KeptKey::new(key) };
        match &mut self.first {
            first @ None => _ = first.insert(record),
            _ => self.rest = Some(Rest::with(self.rest.take(), record)),
        }
    }

    /// Uses up one of the charges to the payer's key, for a refund of that `amount`.
    #[inline(always)]
    pub(super) fn redeem<K: Any>(
        &mut self,
        payer: (u64, u64),
        is_key: impl Fn(&K) -> bool,
        amount: Amount,
    ) -> Option<Refund> {
        let is_due =
            |it: &mut Record| it.payer == payer && it.key.get().is_some_and(|key| is_key(key));
        let record = match self.first.as_mut().and_then(|it| is_due(it).then_some(it)) {
            Some(first) => first,
            None => self.rest.as_mut()?.0.iter_mut().find_map(|it| is_due(it).then_some(it))?,
        };
        record.payer = (0, 0);
        let (tokens, is_rollback) = match amount {
            Amount::Exactly(most) => (most.min(record.tokens), false),
            Amount::Rollback => (record.tokens, true),
        };
        Some(Refund { charge: record.charge, tokens, is_rollback })
    }
}

// Keys stay out of logs.
debug_fields!(Charges);

/// This much of a charge goes back. It is public only so that the sealed `Engine` may name it.
#[derive(Clone, Copy, Debug)]
pub enum Amount {
    /// This many tokens go back, or all if there were fewer.
    Exactly(u64),
    /// The request did not pass after all, and as much goes back as cannot lead to over-admission.
    Rollback,
}
