//! Proof of a charge, for giving it back.
//!
//! Invariant **Y**: the bytes of a [`KeptKey::Inline`] are a value of the type that it names,
//! which is `Send` and `Sync` and has no destructor.

#![allow(unsafe_code)]

use std::any::{Any, TypeId};
use std::cell::RefCell;
use std::fmt;
use std::mem::{MaybeUninit, needs_drop};
use std::panic::AssertUnwindSafe;

use super::Decision;
use super::algorithm::{Charge, Refund};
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

/// One limiter's charge.
struct Record {
    issuer: u64,
    hash: u64,
    charge: Charge,
    tokens: u64,
    key: Option<KeptKey>,
}

/// A copy of a key of any type. A small one with no destructor takes no allocation.
enum KeptKey {
    Inline(KeyType, InlineKey),
    Boxed(AssertUnwindSafe<Box<dyn Any + Send + Sync>>),
}

type InlineKey = MaybeUninit<[u64; 6]>;
type KeyType = fn() -> TypeId;

impl KeptKey {
    #[inline]
    fn new<K: Any + Send + Sync>(key: K) -> Self {
        if needs_drop::<K>() || size_of::<K>() > size_of::<InlineKey>() {
            return Self::Boxed(AssertUnwindSafe(Box::new(key)));
        }
        let mut bytes = InlineKey::uninit();
        // SAFETY: the key is no larger than the bytes, and the write needs no alignment.
        unsafe { bytes.as_mut_ptr().cast::<K>().write_unaligned(key) };
        Self::Inline(TypeId::of::<K>, bytes)
    }

    #[inline]
    fn into_key<K: Any>(self) -> Option<K> {
        match self {
            Self::Boxed(key) => key.0.downcast().ok().map(|key| *key),
            Self::Inline(key_type, bytes) => (key_type() == TypeId::of::<K>()).then(|| {
                // SAFETY: by Y the bytes are a `K`, and they are used up here.
                unsafe { bytes.as_ptr().cast::<K>().read_unaligned() }
            }),
        }
    }
}

/// The charges of one request. It is public only so that the sealed `Engine` may name it.
pub struct Charges {
    first: Option<Record>,
    rest: Option<Rest>,
    /// Two keys may have one hash, so a receipt keeps them. A rollback has its own call's keys.
    keeps_keys: bool,
}

/// The later charges of a composition. Their list comes from the thread's spare ones, and goes back.
struct Rest(Vec<Option<Record>>);

const MOST_SPARE_LISTS: usize = 64;
per_thread!(static SPARE: RefCell<Vec<Vec<Option<Record>>>> = const { RefCell::new(Vec::new()) });

impl Rest {
    #[inline(never)]
    fn with(rest: Option<Self>, record: Record) -> Self {
        let spare = || SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten();
        let mut rest = rest.unwrap_or_else(|| Self(spare().unwrap_or_default()));
        rest.0.push(Some(record));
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
    pub(crate) fn for_receipt() -> Self {
        Self { first: None, rest: None, keeps_keys: true }
    }

    #[inline]
    pub(crate) fn for_rollback() -> Self {
        Self { keeps_keys: false, ..Self::for_receipt() }
    }

    /// Records that the limiter `issuer` has charged the key with this hash.
    #[inline(always)]
    pub(super) fn push<K: Any + Send + Sync>(
        &mut self,
        (issuer, hash): (u64, u64),
        key: impl FnOnce() -> K,
        charge: Charge,
        tokens: u64,
    ) {
        let key = self.keeps_keys.then(|| KeptKey::new(key()));
        let record = Record { issuer, hash, charge, tokens, key };
        match self.first {
            None => self.first = Some(record),
            Some(_) => self.rest = Some(Rest::with(self.rest.take(), record)),
        }
    }

    /// Takes out the earliest record that `is_wanted`.
    #[inline(always)]
    fn take(&mut self, is_wanted: impl Fn(&mut Record) -> bool) -> Option<Record> {
        self.first.take_if(&is_wanted).or_else(|| {
            self.rest.as_mut()?.0.iter_mut().find_map(|place| place.take_if(&is_wanted))
        })
    }

    /// Moves that limiter's earliest charge into a receipt of its own.
    #[cfg(feature = "rules")]
    pub(super) fn split_off(&mut self, issuer: u64, cost: u64, decision: Decision) -> Receipt {
        let first = self.take(|record| record.issuer == issuer);
        Receipt { decision, cost, charges: Self { first, rest: None, keeps_keys: true } }
    }

    /// Uses up one of that limiter's charges to the key, for a refund of that `amount`.
    #[inline(always)]
    pub(super) fn redeem<K: Any>(
        &mut self,
        (issuer, hash): (u64, u64),
        is_key: impl Fn(&K) -> bool,
        amount: Amount,
    ) -> Option<Refund> {
        let record = self.take(|record| (record.issuer, record.hash) == (issuer, hash))?;
        let Record { charge, tokens, key, .. } = record;
        let (tokens, is_rollback) = match amount {
            Amount::Exactly(most) => (tokens.min(most), false),
            Amount::Rollback => (tokens, true),
        };
        let is_good = key.is_none_or(|key| key.into_key().is_some_and(|key| is_key(&key)));
        is_good.then_some(Refund { charge, tokens, is_rollback })
    }
}

/// Keys stay out of logs.
impl fmt::Debug for Charges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Charges").finish_non_exhaustive()
    }
}

/// How much of a charge goes back. It is public only so that the sealed `Engine` may name it.
#[derive(Clone, Copy, Debug)]
pub enum Amount {
    /// This many tokens, or all if there were fewer.
    Exactly(u64),
    /// As much as cannot lead to over-admission, for a request that did not pass after all.
    Rollback,
}
