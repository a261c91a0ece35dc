//! Proof of a charge, for giving it back.

use super::Decision;
use super::algorithm::{Charge, Meter};
use super::scheme::{Amendment, Outcome, TermsId};
use crate::sync::{Acquire, AtomicU64, OnceBox, Relaxed, Release};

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
    pub(super) stamps: Stamps,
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

/// One charge to one word or log.
#[derive(Clone, Copy, Default, Debug)]
pub struct Stamp {
    /// The limiter or stripe.
    pub(super) issuer: TermsId,
    pub(super) terms: TermsId,
    pub(super) key_hash: u64,
    pub(super) resets: u64,
    pub(super) charge: Charge,
    pub(super) tokens: u64,
    pub(super) is_booking: bool,
}

impl Stamp {
    pub(super) fn undo(&self, meter: &Meter, state: u64, now: u64) -> u64 {
        if self.is_booking {
            meter.cancel(state, now, self.charge, self.tokens)
        } else {
            meter.refund(state, now, self.charge, self.tokens)
        }
    }
}

/// The charges of one request. The first few need no allocation.
///
/// Public only so that the sealed `Engine` may name it.
#[derive(Default, Debug)]
pub struct Stamps {
    first: [Option<Stamp>; 2],
    rest: Vec<Stamp>,
}

impl Stamps {
    pub(super) fn push(&mut self, stamp: Stamp) {
        match self.first.iter_mut().find(|place| place.is_none()) {
            Some(place) => *place = Some(stamp),
            None => self.rest.push(stamp),
        }
    }

    pub(super) fn booking(&self) -> Option<&Stamp> {
        self.first[0].as_ref().filter(|stamp| stamp.is_booking)
    }

    /// Takes up to `tokens` off the stamps that are `wanted`, and hands `undo` each part.
    pub(super) fn redeem(
        &mut self,
        mut tokens: u64,
        wanted: impl Fn(&Stamp) -> bool,
        mut undo: impl FnMut(&Stamp),
    ) {
        for stamp in self.first.iter_mut().flatten().chain(&mut self.rest) {
            let part = stamp.tokens.min(tokens);
            if part > 0 && wanted(stamp) {
                stamp.tokens -= part;
                tokens -= part;
                undo(&Stamp { tokens: part, ..*stamp });
            }
        }
    }
}

/// Stamps one limiter's charges, and remembers which keys were reset since.
///
/// A reset forgives a charge, so refunding it too would over-admit. Resets are counted in a fixed
/// array by hash, with the last key's fingerprint. When in doubt, a refund gives nothing.
pub(super) struct Issuer {
    id: TermsId,
    counters: usize,
    resets: OnceBox<Box<[Resets]>>,
}

#[derive(Default)]
struct Resets {
    /// How many have begun, above the last key's fingerprint.
    begun: AtomicU64,
    running: AtomicU64,
}

struct Running<'a>(&'a Resets);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        // Unmodelled (release): pairs with the load in `resets_for_stamp`, so that a charge after
        // that follows the reset. loom orders updates as they run.
        self.0.running.fetch_sub(1, Release);
    }
}

impl Issuer {
    const ONE_RESET: u64 = 1 << 32;

    pub(super) fn new(counters: usize) -> Self {
        Self { id: TermsId::unique(), counters, resets: OnceBox::default() }
    }

    fn index(&self, key_hash: u64) -> usize {
        (key_hash >> 32) as usize % self.counters
    }

    fn resets(&self, key_hash: u64) -> Option<&Resets> {
        self.resets.get().map(|counters| &counters[self.index(key_hash)])
    }

    /// A running reset may yet forgive the charge, so the stamp is then out of date at once.
    fn resets_for_stamp(&self, key_hash: u64) -> u64 {
        self.resets(key_hash).map_or(0, |resets| {
            // Pairs with the update in `reset`, so a reset that has begun shows as running.
            let begun = resets.begun.load(Acquire);
            // Unmodelled (acquire): see `Running`.
            let is_running = resets.running.load(Acquire) > 0;
            if is_running { begun.wrapping_sub(2 * Self::ONE_RESET) } else { begun }
        })
    }

    /// Runs `forgive`, and voids the key's stamps from before its end.
    pub(super) fn reset<R>(&self, key_hash: u64, forgive: impl FnOnce() -> R) -> R {
        let counters =
            self.resets.get_or_init(|| (0..self.counters).map(|_| Resets::default()).collect());
        let resets = &counters[self.index(key_hash)];
        resets.running.fetch_add(1, Relaxed);
        let _running = Running(resets);
        let next = |last: u64| {
            Some((last | (Self::ONE_RESET - 1)).wrapping_add(1) | (key_hash % Self::ONE_RESET))
        };
        let _ = resets.begun.fetch_update(Release, Relaxed, next);
        forgive()
    }

    pub(super) fn was_reset(&self, stamp: &Stamp) -> bool {
        // Whoever has seen the state that a reset left has seen it begin.
        let now = self.resets(stamp.key_hash).map_or(0, |resets| resets.begun.load(Relaxed));
        match (now / Self::ONE_RESET).wrapping_sub(stamp.resets / Self::ONE_RESET) {
            0 => false,
            1 => now % Self::ONE_RESET == stamp.key_hash % Self::ONE_RESET,
            _ => true,
        }
    }

    /// Makes a decision, and stamps what it took.
    #[inline]
    pub(super) fn stamp(
        &self,
        key_hash: u64,
        tokens: u64,
        stamps: Option<&mut Stamps>,
        decide: impl FnOnce() -> Outcome,
    ) -> Decision {
        let resets = if stamps.is_some() { self.resets_for_stamp(key_hash) } else { 0 };
        let Outcome { decision, terms, charge } = decide();
        if let Some((stamps, charge)) = stamps.zip(charge) {
            let is_booking = !decision.is_allowed();
            stamps.push(Stamp {
                issuer: self.id,
                terms,
                key_hash,
                resets,
                charge,
                tokens,
                is_booking,
            });
        }
        decision
    }

    /// Redeems up to `tokens` of the stamps that this limiter issued for the key.
    pub(super) fn redeem(
        &self,
        key_hash: u64,
        tokens: u64,
        stamps: &mut Stamps,
        amend: impl Fn(Amendment<'_>),
    ) {
        let wanted = |stamp: &Stamp| stamp.issuer == self.id && stamp.key_hash == key_hash;
        stamps.redeem(tokens, wanted, |stamp| {
            amend(Amendment::GiveBack(stamp, &|| !self.was_reset(stamp)))
        });
    }
}
