//! When entries expire or come due for a refresh. Their times are in their nodes' spare words.
//!
//! Rule: a call that finds a deadline passed sets it to zero with a CAS before it acts on that, and
//! a call that puts a deadline off does so with a CAS too. So a hit that read the clock early and
//! then stalled cannot revive an entry that another call has been told is gone.

mod schedule;
mod time;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use schedule::Schedule;
use time::Time;
pub(crate) use time::{NEVER, NO_TIME};

use super::entry::EntryRef;
use super::entry::word::{END_OF_LIFE, IDLE_AT, REFRESH_AT};
use super::settings::CacheSettings;
use crate::clock::{Clock, Timeline};
use crate::cpu::cold_path;
use crate::sync::{AtomicBool, AtomicU64, OnceBox, Relaxed, scatter};

/// This refresh time says that the reloaded value is about to replace the entry.
const BEING_REPLACED: u64 = NEVER - 1;
const LATEST: u64 = NEVER - 2;
/// A failed refresh is tried again after this part of the refresh time, and no sooner than this.
const RETRY_SHARE: u64 = 4;
const LEAST_RETRY: u64 = 1_000_000;

/// These are an entry's times in nanoseconds. In the settings they count from its storing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Deadlines {
    pub(crate) life: u64,
    pub(crate) idle: u64,
    pub(crate) refresh: u64,
}

impl Deadlines {
    pub(crate) const NONE: Self = Self { life: NEVER, idle: NEVER, refresh: NEVER };

    /// Reads an entry's times. One that is being reloaded has no time for its refresh.
    pub(crate) fn of<K, V>(entry: EntryRef<'_, K, V>) -> Self {
        let get = |index| entry.word(index, false).map_or(NEVER, |word| Time(word).get());
        let refresh = Some(get(REFRESH_AT)).filter(|&time| time <= LATEST).unwrap_or(NEVER);
        Self { life: get(END_OF_LIFE), idle: get(IDLE_AT), refresh }
    }

    /// The entry is expired from this time on.
    #[inline]
    pub(crate) fn earliest(self) -> u64 {
        self.life.min(self.idle)
    }
}

/// Gives the earliest of the times in these words.
#[inline]
pub(crate) fn earliest_in(words: [Option<&AtomicU64>; 2]) -> u64 {
    let [life, idle] = words.map(|word| word.map_or(NEVER, |word| Time(word).get()));
    life.min(idle)
}

/// Gives a deadline that is still ahead the time that `change` makes of it, and returns true. Follows
/// the rule above for one that is not.
#[inline]
fn change_unless_passed(word: &AtomicU64, now: u64, change: impl Fn(u64) -> u64) -> bool {
    let step = |old| Some(if old > now { change(old) } else { 0 }).filter(|&new| new != old);
    let (Ok(old) | Err(old)) = Time(word).update(step);
    old > now
}

pub(crate) struct Expiry {
    after: Deadlines,
    refresh_jitter: u64,
    /// This is set for good once entries may have times.
    pub(crate) is_timed: AtomicBool,
    clock: Option<Arc<dyn Clock>>,
    timeline: OnceBox<Timeline>,
}

impl Expiry {
    /// Starts the clock if it is needed. The first start of the default clock in a process
    /// calibrates it, which only a constructor may.
    pub(crate) fn new<K, V>(settings: &CacheSettings<K, V>) -> Self {
        let CacheSettings { times: after, refresh_jitter, has_stats, .. } = *settings;
        let (clock, timeline) = (settings.clock.clone(), OnceBox::default());
        let is_timed = settings.is_timed();
        if is_timed || has_stats {
            timeline.get_or_init(|| Timeline::start(clock.clone()));
        }
        Self { after, refresh_jitter, is_timed: AtomicBool::new(is_timed), clock, timeline }
    }

    #[inline]
    pub(crate) fn is_timed(&self) -> bool {
        self.is_timed.load(Relaxed)
    }

    #[inline]
    pub(crate) fn timeline(&self) -> &Timeline {
        self.timeline.get_or_init(|| Timeline::start_without_blocking(self.clock.clone()))
    }

    /// Reads the clock, which may be the user's.
    #[inline(always)]
    pub(crate) fn now(&self) -> u64 {
        self.timeline().now().min(LATEST)
    }

    /// Gives the time that the caller has read, or else the present.
    #[inline]
    pub(crate) fn now_unless_known(&self, known: u64) -> u64 {
        if known == NO_TIME { self.now() } else { known }
    }

    /// Gives the times of a value that is stored `now`.
    #[inline(always)]
    pub(crate) fn deadlines(&self, now: u64) -> Deadlines {
        let jitter = || (u128::from(self.refresh_jitter) * u128::from(scatter())) >> u32::BITS;
        let refresh = match self.after.refresh {
            NEVER => NEVER,
            age => now.saturating_add(age.saturating_sub(jitter() as u64)),
        };
        Deadlines {
            life: now.saturating_add(self.after.life),
            idle: now.saturating_add(self.after.idle),
            refresh: if refresh > LATEST { NEVER } else { refresh },
        }
    }

    /// Writes the times of an entry whose value no other thread can see yet. The node's last entry
    /// may have had times, even if this call began before any did.
    #[inline(always)]
    pub(crate) fn write<K, V>(&self, entry: EntryRef<'_, K, V>, deadlines: Deadlines) {
        if self.is_timed() {
            cold_path();
            entry.set_word(END_OF_LIFE, Time::bits(deadlines.life));
            if self.after.idle != NEVER {
                entry.set_word(IDLE_AT, Time::bits(deadlines.idle));
            }
            if self.refreshes() {
                entry.set_word(REFRESH_AT, Time::bits(deadlines.refresh));
            }
        }
    }

    /// Says whether an entry that has a value has not expired. If so, a use restarts its time to idle.
    #[inline]
    pub(crate) fn is_live<K, V>(&self, entry: EntryRef<'_, K, V>, now: u64, is_use: bool) -> bool {
        let holds = |word, least| change_unless_passed(word, now, |deadline| deadline.max(least));
        entry.word(END_OF_LIFE, false).is_none_or(|life| Time(life).is_after(now) || holds(life, 0))
            && (self.after.idle == NEVER || {
                let least = if is_use { now.saturating_add(self.after.idle) } else { 0 };
                entry.word(IDLE_AT, false).is_none_or(|idle| holds(idle, least))
            })
    }

    pub(crate) fn time_left<K, V>(&self, entry: EntryRef<'_, K, V>, now: u64) -> Duration {
        match Deadlines::of(entry).earliest() {
            NEVER => Duration::MAX,
            end => Duration::from_nanos(end.saturating_sub(self.now_unless_known(now))),
        }
    }

    /// Moves the entry's end of life, and returns false if that has passed.
    pub(crate) fn set_end_of_life<K, V>(entry: EntryRef<'_, K, V>, now: u64, end: u64) -> bool {
        entry.word(END_OF_LIFE, true).is_some_and(|word| change_unless_passed(word, now, |_| end))
    }

    #[inline]
    pub(crate) fn refreshes(&self) -> bool {
        self.after.refresh != NEVER
    }

    pub(crate) fn is_refresh_due<K, V>(&self, entry: EntryRef<'_, K, V>, now: u64) -> bool {
        self.refreshes() && entry.word(REFRESH_AT, false).is_some_and(|it| Time(it).get() <= now)
    }

    /// Puts a refresh that is due off `until` then, and returns true for one caller.
    pub(crate) fn claim_refresh<K, V>(entry: EntryRef<'_, K, V>, now: u64, until: u64) -> bool {
        let claim = |word| Time(word).update(|due| (due <= now).then_some(until)).is_ok();
        entry.word(REFRESH_AT, false).is_some_and(claim)
    }

    /// Ends the caller's claim on a refresh, which is due again at this time.
    pub(crate) fn release_refresh<K, V>(entry: EntryRef<'_, K, V>, time: u64) {
        entry.word(REFRESH_AT, false).inspect(|word| _ = Time(word).update(|_| Some(time)));
    }

    /// Marks an entry whose refresh the caller has claimed, just before the new value is stored.
    pub(crate) fn mark_being_replaced<K, V>(entry: EntryRef<'_, K, V>) {
        Self::release_refresh(entry, BEING_REPLACED);
    }

    pub(crate) fn is_being_replaced<K, V>(entry: EntryRef<'_, K, V>) -> bool {
        entry.word(REFRESH_AT, false).is_some_and(|word| Time(word).get() == BEING_REPLACED)
    }

    /// Says when a refresh that fails `now` is due again.
    pub(crate) fn retry_time(&self, now: u64) -> u64 {
        now.saturating_add((self.after.refresh / RETRY_SHARE).max(LEAST_RETRY)).min(LATEST)
    }
}
