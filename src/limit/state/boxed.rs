//! A state that does not fit its word: a log, a lockout, other terms, or any [`Extras`].
//!
//! Requests, refunds and lockouts change it in place. Everything else is fixed, so any other change
//! freezes it and replaces it.

use std::time::Duration;

use super::Retry;
use super::account::{Account, Extras};
use super::log::Log;
use super::word::StateWord;
use crate::clock::Timeline;
use crate::limit::algorithm::{Arithmetic, Config, Fingerprint, Meter, SlidingLog, Terms, Usage};
use crate::limit::{Algorithm, Quota};
use crate::sync::{AtomicU64, Relaxed, SeqCst};

const FROZEN: u64 = 1 << 63;
const PLAN: u64 = 1 << 62;

/// This holds the end of a lockout, below the marks `FROZEN` and `PLAN`.
pub(super) struct Status(AtomicU64);

impl Status {
    pub(super) fn new(locked_until: u64, is_plan: bool) -> Self {
        Self(AtomicU64::new(locked_until.min(PLAN - 1) | if is_plan { PLAN } else { 0 }))
    }

    pub(super) fn is_plan(&self) -> bool {
        self.0.load(Relaxed) & PLAN != 0
    }

    pub(super) fn locked_until(&self) -> u64 {
        self.0.load(Relaxed) % PLAN
    }

    /// Gives the lockout's end, if the state is not frozen and is on a plan exactly if the call is.
    #[inline]
    pub(super) fn open_to(&self, is_plan: bool) -> Option<u64> {
        Some(self.0.load(Relaxed) ^ if is_plan { PLAN } else { 0 }).filter(|&until| until < PLAN)
    }

    /// Locks the state out, unless it is frozen or its lockout ends after `latest`.
    pub(super) fn lock(&self, latest: u64, until: u64) -> Result<(), Retry> {
        let [latest, until] = [latest, until].map(|time| time.min(PLAN - 1));
        let lock = |bits| (bits & !PLAN <= latest).then_some((bits & PLAN) | until);
        // Unmodelled (SeqCst): as for `StateWord::swap_if`.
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
    /// The word is always inline. It is not used if the extras have a wide usage.
    Word(StateWord, Fingerprint, Quota),
    Log(Log, SlidingLog),
}

impl BoxedState {
    /// Puts the account in a private word, and in a box only if a word cannot say it all.
    pub(super) fn word_for(account: Account<'_>) -> StateWord {
        let Account { config, now, usage, mut extras, is_plan, locked_until, .. } = account;
        let is_plain = !is_plan && locked_until <= now && extras.have_lapsed(now);
        let body = match config.arithmetic {
            Arithmetic::Word(meter) => match meter.pack(usage).and_then(StateWord::inline) {
                Some(word) if is_plain => return word,
                word => {
                    extras.wide = word.is_none().then_some(usage);
                    Body::Word(word.unwrap_or_default(), config.fingerprint, config.quota)
                }
            },
            Arithmetic::Log(rule) => match account.log {
                None if is_plain && account.entries.is_empty() => return StateWord::default(),
                None => Body::Log(Log::new(&account.entries, &rule, now), rule),
                Some(log) => Body::Log(log, rule),
            },
        };
        let extras = extras.are_needed(now).then(|| Box::new(extras));
        StateWord::boxed(Self { status: Status::new(locked_until, is_plan), extras, body })
    }

    pub(super) fn terms(&self) -> Terms {
        match self.body {
            Body::Word(_, fingerprint, quota) => {
                Terms { quota, algorithm: fingerprint.algorithm() }
            }
            Body::Log(_, SlidingLog { count, period }) => {
                let quota = Quota::new(count, Duration::from_nanos(period));
                Terms { quota, algorithm: Algorithm::SlidingLog }
            }
        }
    }

    #[inline]
    pub(super) fn own(&self) -> Option<&Config> {
        self.extras.as_ref()?.own.as_ref()
    }

    #[inline]
    pub(super) fn wide(&self) -> Option<&Usage> {
        self.extras.as_ref()?.wide.as_ref()
    }

    fn usage(&self, word: &StateWord, meter: &Meter) -> Usage {
        self.wide().copied().unwrap_or_else(|| meter.unpack(word.usage().expect("it is inline")))
    }

    /// Closes the state to change, though it stays readable. Whoever meets it then replaces it.
    pub(super) fn freeze(&self, time: &Timeline) {
        // Unmodelled (SeqCst): as for `StateWord::swap_if`.
        self.status.0.fetch_or(FROZEN, SeqCst);
        match &self.body {
            Body::Word(word, ..) => word.freeze(),
            Body::Log(log, rule) => log.freeze(rule, time),
        }
    }

    /// Copies the state. `config` is that of its own terms.
    pub(super) fn account<'a>(&self, config: Config, time: &'a Timeline) -> Account<'a> {
        let mut account = Account::new(config, time, 0);
        match (&self.body, &config.arithmetic) {
            (Body::Log(log, rule), _) => account.entries = log.entries(rule, time, time.now()),
            (Body::Word(word, ..), Arithmetic::Word(meter)) => {
                account.usage = self.usage(word, meter);
            }
            (Body::Word(..), Arithmetic::Log(_)) => unreachable!("a log's terms make a log"),
        }
        account.extras = self.extras.as_deref().copied().unwrap_or_default();
        account.extras.wide = None;
        account.is_plan = self.status.is_plan();
        account.locked_until = self.status.locked_until();
        account.now = time.now();
        account
    }

    /// Says whether the state has equalled a new one since then. `config` gives that of its terms.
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
