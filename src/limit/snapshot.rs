//! A limiter's debts as data that outlives the process.
//!
//! The format names no word or offset of the limiter that wrote it. Each state is its terms, a Unix
//! time, and what was owed at that time. Times are in nanoseconds, and the others count from
//! that one. Every number fits 63 bits, as TOML needs.
//!
//! Version 2 adds one field, `more`, after those of version 1. Formats without field names cannot
//! tell that it is missing, so the version is read first.

use std::collections::HashSet;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::algorithm::{Config, Debt, Spent, Terms, Tokens};
use super::state::Account;
use super::{Algorithm, Overflow, Quota};
use crate::clock::{Timeline, nanos};
use crate::restore::check_version;
use crate::{ManualClock, RestoreError};

const VERSION: u32 = 2;

/// The debts, plans, lockouts and pauses of a limiter. Write it with serde, in any format.
///
/// ```
/// use millpond::{Limiter, Quota};
///
/// let builder = Limiter::builder(Quota::per_day(1));
/// let before = builder.clone().build_keyed::<String>(1000)?;
/// assert!(before.try_acquire("alice").is_allowed());
/// let saved = serde_json::to_string(&before.snapshot())?;
///
/// let after = builder.build_keyed::<String>(1000)?;
/// after.restore(serde_json::from_str(&saved)?)?;
/// assert!(!after.try_acquire("alice").is_allowed());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct LimiterSnapshot<K = ()>(pub(super) SnapshotFields<K>);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename = "LimiterSnapshot")]
pub(super) struct SnapshotFields<K> {
    pub(super) version: u32,
    /// The pause of all keys ends at this Unix time.
    pub(super) paused_until: u64,
    pub(super) keys: Vec<(K, SavedState)>,
    /// In version 1, this owes as much as any shared budget did.
    pub(super) overflow: Option<SavedState>,
    #[serde(default)]
    pub(super) more: More,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct More {
    /// A limiter without keys has its state here. Version 1 had that under the key `()`.
    pub(super) only: Option<SavedState>,
    /// The `keys` at these positions were under a plan.
    pub(super) plans: Vec<usize>,
    /// Those at these positions had inherited debt from a shared budget, for this long.
    pub(super) inherited: Vec<(usize, u64)>,
    pub(super) budgets: Option<SavedBudgets>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct SavedBudgets {
    pub(super) seed: [u32; 4],
    pub(super) len: u32,
    pub(super) check: u32,
    /// This has the number and state of each budget that is in debt.
    pub(super) states: Vec<(u32, SavedState)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct SavedState {
    quota: Quota,
    algorithm: Algorithm,
    /// This is a Unix time.
    at: u64,
    /// These are whole tokens, and parts in 2^63 of one.
    owed: [u64; 2],
    ages: SavedAges,
    drains_in: u64,
    /// In version 1, late costs had filled every window for this long, and `owed` came after that.
    overdrawn_for: u64,
    pub(super) locked_for: u64,
    /// These tokens are set aside, until `hidden_for` has passed.
    hidden: [u64; 2],
    hidden_for: u64,
}

/// Only version 1 writes `Opened` and `Windows`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum SavedAges {
    Unknown,
    Opened {
        age: u64,
    },
    Windows {
        previous: u64,
        current: u64,
    },
    /// Each is an age and a cost.
    Records(Vec<(u64, u64)>),
}

/// This is a limiter's timeline, with the system clock read once for a whole snapshot.
#[derive(Clone, Copy)]
pub(super) struct UnixTime<'a> {
    timeline: &'a Timeline,
    start: u64,
}

impl<'a> UnixTime<'a> {
    pub(super) fn of(timeline: &'a Timeline) -> Self {
        Self { timeline, start: nanos(timeline.unix(0)) }
    }

    /// Returns the Unix nanoseconds at that time of the limiter.
    pub(super) fn at(self, now: u64) -> u64 {
        self.start.saturating_add(now)
    }
}

impl<'de, K: Deserialize<'de>> Deserialize<'de> for LimiterSnapshot<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        const FIELDS: &[&str] = &["version", "paused_until", "keys", "overflow", "more"];
        deserializer
            .deserialize_struct("LimiterSnapshot", FIELDS, AnyVersion(PhantomData))
            .map(Self)
    }
}

struct AnyVersion<K>(PhantomData<K>);

impl<'de, K: Deserialize<'de>> Visitor<'de> for AnyVersion<K> {
    type Value = SnapshotFields<K>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a snapshot of a limiter")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<SnapshotFields<K>, A::Error> {
        SnapshotFields::deserialize(MapAccessDeserializer::new(map))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut fields: A) -> Result<SnapshotFields<K>, A::Error> {
        fn next<'de, T: Deserialize<'de>, A: SeqAccess<'de>>(from: &mut A) -> Result<T, A::Error> {
            from.next_element()?.ok_or_else(|| Error::custom("the snapshot ends too soon"))
        }
        let fields = &mut fields;
        let version = check_version("limiter", next(fields)?, VERSION).map_err(Error::custom)?;
        let (paused_until, keys, overflow) = (next(fields)?, next(fields)?, next(fields)?);
        let more = if version == 1 { More::default() } else { next(fields)? };
        Ok(SnapshotFields { version, paused_until, keys, overflow, more })
    }
}

impl<K> LimiterSnapshot<K> {
    pub(super) fn new(paused_until: u64, keys: Vec<(K, SavedState)>, more: More) -> Self {
        Self(SnapshotFields { version: VERSION, paused_until, keys, overflow: None, more })
    }

    /// Keys that are made equal add up their debts when they are restored.
    #[cfg(feature = "rules")]
    pub(crate) fn keys_mut(&mut self) -> impl Iterator<Item = &mut K> {
        self.0.keys.iter_mut().map(|(key, _)| key)
    }

    /// If this passes, restoring cannot fail.
    pub(crate) fn check(&self) -> Result<(), RestoreError> {
        let SnapshotFields { version, keys, overflow, more, .. } = &self.0;
        check_version("limiter", *version, VERSION)?;
        let damaged = |part: &str, cause: &str| {
            RestoreError::new(format!("{part} of the snapshot is damaged: {cause}"))
        };
        let mut positions = more.plans.iter().chain(more.inherited.iter().map(|(index, _)| index));
        if positions.any(|&index| index >= keys.len()) {
            return Err(damaged("the list of keys", "it is too short"));
        }
        let is_in_range = |SavedBudgets { len, states, .. }: &SavedBudgets| {
            let mut seen = HashSet::new();
            (1..=Overflow::MOST_BUDGETS).contains(&(*len as usize))
                && states.iter().all(|&(it, _)| (it < *len || it == u32::MAX) && seen.insert(it))
        };
        if !more.budgets.as_ref().is_none_or(is_in_range) {
            return Err(damaged("the list of budgets", "a number is out of range or repeated"));
        }
        let budgets = more.budgets.iter().flat_map(|it| &it.states).map(|(_, state)| state);
        let states = keys.iter().map(|(_, state)| state).chain(overflow).chain(&more.only);
        states.chain(budgets).zip(1..).try_for_each(|(state, position): (_, u64)| {
            state.check().map_err(|cause| damaged(&format!("state {position}"), &cause))
        })
    }
}

impl LimiterSnapshot {
    pub(super) fn without_keys(debt: &Debt, at: u64) -> Self {
        Self::new(0, Vec::new(), More { only: SavedState::new(debt, at), ..More::default() })
    }

    /// For each state that is not paid by now, gives what is left of it at any time of the limiter.
    pub(super) fn unpaid(&self, time: &Timeline) -> impl Iterator<Item = impl Fn(u64) -> Debt> {
        let states = self.0.keys.iter().map(|((), state)| state).chain(&self.0.more.only);
        let time = UnixTime::of(time);
        states.filter_map(move |state| state.unless_paid(time, false, 0))
    }
}

impl SavedState {
    /// Gives `None` if the debt is nothing.
    pub(super) fn new(debt: &Debt, at: u64) -> Option<Self> {
        let [whole, fraction] = debt.tokens.into();
        let records: Vec<_> = debt.spent.iter().map(|it| (it.age, fit(it.cost))).collect();
        (!debt.is_clear()).then(|| Self {
            quota: debt.terms.quota,
            algorithm: debt.terms.algorithm,
            at,
            owed: [fit(whole), fraction],
            ages: if records.is_empty() { SavedAges::Unknown } else { SavedAges::Records(records) },
            drains_in: fit(debt.drains_in),
            overdrawn_for: 0,
            locked_for: fit(debt.locked_for),
            hidden: [fit(debt.aside), 0],
            hidden_for: fit(debt.aside_for),
        })
    }

    /// Makes a state that owes as much as either of two.
    pub(super) fn covering(self, other: Self) -> Self {
        Self {
            at: self.at.max(other.at),
            owed: self.owed.max(other.owed),
            ages: SavedAges::Unknown,
            drains_in: self.drains_in.max(other.drains_in),
            locked_for: self.locked_for.max(other.locked_for),
            hidden: self.hidden.max(other.hidden),
            hidden_for: self.hidden_for.max(other.hidden_for),
            ..other
        }
    }

    /// Gives what is left of this at any time of the limiter, unless nothing is left by now. Until
    /// then it ages under its own terms, on a timeline that starts when it was saved.
    pub(super) fn unless_paid(
        &self,
        time: UnixTime<'_>,
        is_budget: bool,
        inherited_for: u64,
    ) -> Option<impl Fn(u64) -> Debt> {
        let (origin, clock) = (Duration::from_nanos(self.at), ManualClock::new());
        clock.advance(origin);
        let (then, config) = (Timeline::start(Some(Arc::new(clock))), self.config().ok()?);
        let config = if is_budget { config.for_budgets(origin) } else { config };
        let debt = Debt { inherited_for, ..self.debt() };
        let debt_at = move |now| {
            let mut account = Account::new(config, &then, 0);
            account.add(&debt);
            account.debt(time.at(now).saturating_sub(self.at))
        };
        (!debt_at(time.timeline.now()).is_clear()).then_some(debt_at)
    }

    pub(super) fn terms(&self) -> Terms {
        Terms { quota: self.quota, algorithm: self.algorithm }
    }

    fn config(&self) -> Result<Config, String> {
        let config = Config::new(self.quota, self.algorithm, Duration::from_nanos(self.at));
        config.map_err(|error| error.to_string())
    }

    fn check(&self) -> Result<(), String> {
        self.config()?;
        let (Debt { tokens, spent, .. }, period) = (self.debt(), self.terms().period());
        let all = spent.iter().fold(Tokens::ZERO, |sum, it| sum + Tokens::whole(it.cost));
        let this_window = spent.last().filter(|it| it.age == 0).map_or(0, |it| it.cost);
        let is_consistent = spent.is_sorted_by(|older, younger| older.age >= younger.age)
            && spent.iter().all(|it| it.age <= period)
            && match self.algorithm {
                _ if spent.is_empty() => true,
                // Costs that were too large to save were cut down.
                _ if self.owed[0] == fit(u64::MAX) => true,
                Algorithm::FirstHitWindow => all <= tokens,
                Algorithm::SlidingLog => all == tokens,
                Algorithm::SlidingCounter => (Tokens::whole(this_window)..=all).contains(&tokens),
                _ => false,
            };
        let cause = || format!("its ages do not match what it owes under {}", self.algorithm);
        is_consistent.then_some(()).ok_or_else(cause)
    }

    fn debt(&self) -> Debt {
        let (count, period) = (self.quota.count(), self.terms().period());
        let windows = self.overdrawn_for.div_ceil(period);
        let tokens = Tokens::from(self.owed) + Tokens::whole(windows.saturating_mul(count));
        let spent = match self.ages {
            SavedAges::Unknown => Vec::new(),
            SavedAges::Opened { age } => {
                let age =
                    if windows > 0 { (period - self.overdrawn_for % period) % period } else { age };
                vec![(age, tokens.rounded_up().min(count))]
            }
            SavedAges::Windows { previous, current } => {
                vec![(self.at % period + 1, previous), (0, current)]
            }
            SavedAges::Records(ref records) => records.clone(),
        };
        Debt {
            terms: self.terms(),
            tokens,
            spent: spent.into_iter().map(|(age, cost)| Spent { age, cost }).collect(),
            drains_in: self.drains_in,
            aside: Tokens::from(self.hidden).rounded_up(),
            aside_for: self.hidden_for,
            locked_for: self.locked_for,
            inherited_for: 0,
        }
    }
}

/// Keeps a number within 63 bits.
pub(super) fn fit(number: u64) -> u64 {
    number.min(i64::MAX as u64)
}
