//! A state that does not fit its word: a log, a lockout, other terms, or any [`Extras`].
//!
//! Requests, refunds and lockouts change it in place. Everything else is fixed, so any other change
//! freezes it and replaces it.

use super::account::{Account, Extras};
use super::log::Log;
use super::slot::{Retry, StateSlot};
use crate::clock::Timeline;
use crate::limit::algorithm::{Arithmetic, Config, Fingerprint, Meter, SlidingLog, Terms, Usage};
use crate::limit::{Algorithm, Quota};
use crate::sync::{Acquire, AtomicU64, Relaxed, SeqCst};

/// This is set in the status and then in the usage. Each stays readable, and never changes again.
const FROZEN: u64 = 1 << 63;
const PLAN: u64 = 1 << 62;

/// When a lockout ends, below the marks `FROZEN` and `PLAN`.
pub(super) struct Status(AtomicU64);

impl Status {
    pub(super) fn new(locked_until: u64, is_plan: bool) -> Self {
        Self(AtomicU64::new(locked_until.min(PLAN - 1) | if is_plan { PLAN } else { 0 }))
    }

    #[inline]
    pub(super) fn is_plan(&self) -> bool {
        self.0.load(Relaxed) & PLAN != 0
    }

    #[inline]
    pub(super) fn locked_until(&self) -> u64 {
        self.0.load(Relaxed) % PLAN
    }

    /// Whether the state is not frozen, and is under a plan exactly if the call is.
    #[inline]
    pub(super) fn is_open(&self, is_plan: bool) -> bool {
        self.0.load(Relaxed) / PLAN == u64::from(is_plan)
    }

    /// Moves the lockout's end, if it is still where it was `found`.
    pub(super) fn lock(&self, found: u64, until: u64) -> Result<(), Retry> {
        let lock = |bits| (bits & !PLAN == found).then_some((bits & PLAN) | until.min(PLAN - 1));
        // Unmodelled (SeqCst): as for `StateSlot::store`.
        self.0.fetch_update(SeqCst, Relaxed, lock).map(drop).map_err(|_| Retry::Lost)
    }
}

#[repr(C, align(16))]
pub(super) struct BoxedState {
    pub(super) status: Status,
    pub(super) extras: Option<Box<Extras>>,
    pub(super) body: Body,
}

// Every key that brings a plan has one of these.
const _: () = assert!(cfg!(millpond_loom) || size_of::<BoxedState>() <= 80);

pub(super) enum Body {
    Word(AtomicU64, Fingerprint, Quota),
    Log(Log, SlidingLog),
}

impl BoxedState {
    pub(super) fn new(account: Account<'_>) -> Self {
        let Account { config, now, usage, mut extras, .. } = account;
        let body = match config.arithmetic {
            Arithmetic::Word(meter) => {
                let word = meter.pack(usage);
                extras.wide = word.is_none().then_some(usage);
                Body::Word(AtomicU64::new(word.unwrap_or(0)), config.fingerprint, config.quota)
            }
            Arithmetic::Log(rule) => {
                let log = account.log.unwrap_or_else(|| Log::new(&account.entries, &rule, now));
                Body::Log(log, rule)
            }
        };
        let status = Status::new(account.locked_until, account.is_plan);
        Self { status, extras: extras.are_needed(now).then(|| Box::new(extras)), body }
    }

    pub(super) fn terms(&self) -> Terms {
        match self.body {
            Body::Word(_, fingerprint, quota) => {
                Terms { quota, algorithm: fingerprint.algorithm() }
            }
            Body::Log(_, SlidingLog { count, period }) => {
                let quota = Quota::new(count, std::time::Duration::from_nanos(period));
                Terms { quota, algorithm: Algorithm::SlidingLog }
            }
        }
    }

    #[inline]
    pub(super) fn own(&self) -> Option<&Config> {
        self.extras.as_ref()?.own.as_ref()
    }

    /// Whether the state would fit its word again.
    #[inline]
    pub(super) fn is_plain(&self, now: u64) -> bool {
        matches!(self.body, Body::Word(..))
            && !self.status.is_plan()
            && self.status.locked_until() <= now
            && self.extras.as_ref().is_none_or(|extras| !extras.are_needed(now))
    }

    /// A reading of a box's word, unless that is frozen.
    #[inline(always)]
    pub(super) fn slot(word: &AtomicU64) -> Option<StateSlot<'_>> {
        // Pairs with `StateSlot::store`, as `StateWord`'s load does.
        let bits = word.load(Acquire);
        (bits < FROZEN).then(|| StateSlot::new(word, bits, bits, 0))
    }

    /// The usage in this box's `word`, frozen or not, or else the wide one.
    fn usage(&self, word: &AtomicU64, meter: &Meter) -> Usage {
        let wide = self.extras.as_ref().and_then(|extras| extras.wide);
        wide.unwrap_or_else(|| meter.unpack(word.load(Acquire) % FROZEN))
    }

    /// Closes the state to change. Whoever meets it then replaces it.
    pub(super) fn freeze(&self, time: &Timeline) {
        // Unmodelled (SeqCst): as for `StateSlot::store`.
        self.status.0.fetch_or(FROZEN, SeqCst);
        match &self.body {
            Body::Log(log, rule) => log.freeze(rule, time),
            // Unmodelled (SeqCst): as for `StateSlot::store`.
            Body::Word(word, ..) => _ = word.fetch_or(FROZEN, SeqCst),
        }
    }

    /// A copy of the state. `config` is that of its own terms.
    pub(super) fn account<'a>(&self, config: Config, time: &'a Timeline) -> Account<'a> {
        let mut account = Account::new(config, time, 0);
        match (&self.body, &config.arithmetic) {
            (Body::Log(log, rule), _) => account.entries = log.entries(rule, time, time.now()),
            (Body::Word(word, ..), Arithmetic::Word(meter)) => {
                account.usage = self.usage(word, meter)
            }
            (Body::Word(..), Arithmetic::Log(_)) => unreachable!("a log's terms make a log"),
        }
        account.extras = self.extras.as_deref().copied().unwrap_or_default();
        account.extras.wide = None;
        (account.is_plan, account.locked_until) =
            (self.status.is_plan(), self.status.locked_until());
        account.now = time.now();
        account
    }

    /// Whether the state has equalled a new one since that time. `config` gives that of its terms.
    pub(super) fn is_idle(&self, config: impl Fn() -> Config, time: &Timeline, since: u64) -> bool {
        self.status.locked_until() <= since
            && self.extras.as_ref().is_none_or(|extras| extras.have_lapsed(since))
            && match &self.body {
                Body::Log(log, rule) => log.is_idle(rule, time, since),
                Body::Word(word, ..) => matches!(config().arithmetic, Arithmetic::Word(meter)
                    if meter.is_idle(self.usage(word, &meter), time, since)),
            }
    }
}
