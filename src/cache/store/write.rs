//! Inserting, changing and removing entries. Each takes effect with one CAS in the table.
#![allow(unsafe_code)]

use std::time::Duration;

use equivalent::Equivalent;

use super::CacheStore;
use super::edit::Edit;
use super::evict::Victim;
use super::read::Found;
use crate::cache::entry::{
    self, EntryLocation, EntryRef, Place, PublishedEntry, Queue, ValueGuard, value_of, word,
};
use crate::cache::expiry::{Deadlines, Expiry, NEVER, NO_TIME};
use crate::cache::policy::RemovalCause;
use crate::cache::recency::Stamp;
use crate::cache::{Change, Computed};
use crate::clock::nanos;
use crate::cpu::cold_path;
use crate::reclaim::after_dropping;
use crate::sync::{fence_after_update, maintenance_is_due};
use crate::table::{Number, UsageChange};

/// A lifetime says how long a new value may live.
#[derive(Clone, Copy)]
pub(crate) enum Lifetime {
    /// The cache's settings decide.
    Usual,
    /// This time stands in for any time to live in the settings.
    Own(Duration),
    /// A snapshot had these times, where they are not `NEVER`.
    #[cfg(feature = "serde")]
    Restored(Deadlines),
}

/// The user's functions have said this of a value that is about to be stored.
#[derive(Clone, Copy)]
pub(super) struct Measures {
    pub(super) now: u64,
    /// The weight is zero if there is no weigher.
    weight: u64,
    deadlines: Deadlines,
}

impl<K, V> CacheStore<K, V> {
    /// Runs the weigher, or gives zero if there is none.
    #[inline]
    pub(crate) fn weigh(&self, key: &K, value: &V) -> u64 {
        // A weight of 0 would let the cache grow without bound.
        self.settings.weigher.as_ref().map_or(0, |weigher| {
            cold_path();
            weigher(key, value).max(1) as u64
        })
    }

    /// Runs user code. It reads the clock if entries have times, unless the caller knows the `now`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn measure(&self, (key, value): (&K, &V), lifetime: Lifetime, now: u64) -> Measures {
        let weight = self.weigh(key, value);
        if !matches!(lifetime, Lifetime::Usual) {
            self.start_timing();
        } else if !self.expiry.is_timed() {
            return Measures { now: NO_TIME, weight, deadlines: Deadlines::NONE };
        }
        cold_path();
        let now = self.expiry.now_unless_known(now);
        let mut deadlines = self.expiry.deadlines(now);
        if let Lifetime::Own(time) = lifetime {
            deadlines.life = now.saturating_add(nanos(time));
        } else if let Some(time) =
            self.settings.time_per_entry.as_ref().and_then(|it| it(key, value))
        {
            deadlines.life = deadlines.life.min(now.saturating_add(nanos(time)));
        }
        // A restored entry keeps its end of life, and is idle or fresh for no longer than a new one.
        #[cfg(feature = "serde")]
        if let Lifetime::Restored(Deadlines { life, idle, refresh }) = lifetime {
            let Deadlines { life: usual, .. } = deadlines;
            deadlines.life = if life == NEVER { usual } else { life };
            deadlines.idle = deadlines.idle.min(if deadlines.idle == NEVER { NEVER } else { idle });
            deadlines.refresh = deadlines.refresh.min(refresh);
        }
        Measures { now, weight, deadlines }
    }

    /// Says why the value cannot be stored, if it has expired already or is too heavy.
    #[inline]
    pub(super) fn refusal(&self, measures: &Measures) -> Option<RemovalCause> {
        if measures.deadlines.earliest() <= measures.now {
            return Some(RemovalCause::Expired);
        }
        (measures.weight.max(1) > self.capacity() as u64).then_some(RemovalCause::Evicted)
    }

    /// Notes the deadline of an entry that has just been given it with an atomic update.
    #[inline]
    fn schedule(&self, number: Number, deadline: u64) {
        if deadline != NEVER {
            cold_path();
            let range = self.entries.range_of(number);
            fence_after_update();
            self.schedule.add(range, || self.entries.ranges_in(range.page), deadline);
        }
    }

    /// Removes the key's entry if `select` makes something of its value. With `cancels`, a load in
    /// progress is not stored either.
    pub(crate) fn remove<Q: Equivalent<K> + ?Sized, R>(
        &self,
        (key, hash): (&Q, u32),
        cancels: bool,
        mut select: impl FnMut(&V) -> Option<R>,
    ) -> Option<R> {
        loop {
            match self.find(key, &self.entries.at(hash), NO_TIME, false) {
                Found::Value(entry, _) => {
                    let selected = select(entry.value())?;
                    if self.remove_entry(entry, RemovalCause::Removed) {
                        return Some(selected);
                    }
                }
                Found::Loading(entry) if cancels && !self.cancel_load(entry.node()) => {}
                _ => return None,
            }
        }
    }

    /// Removes the entry that would be evicted next, and reads it.
    pub(crate) fn pop<R>(&self, read: impl FnOnce(&K, &V) -> R) -> Option<R> {
        while self.len() > 0 {
            let (mut notices, now) = (self.notices(), self.now());
            let mut edit = Edit::new(self, now);
            (edit.keeps_departures, notices.drops_at_once) = (true, true);
            let has_found = edit.remove_oldest(None, RemovalCause::Removed);
            edit.defer_to(&mut notices);
            let removed = notices.entries().find(|(_, cause)| *cause == RemovalCause::Removed);
            if !has_found {
                break;
            } else if let Some((entry, _)) = removed {
                let copy = value_of(entry.node()).map(|value| read(&entry.node().key, value));
                return after_dropping(notices, copy);
            }
        }
        None
    }

    /// Moves the end of the key's value, and returns false if it has none.
    pub(crate) fn set_time_to_live<Q: Equivalent<K> + ?Sized>(
        &self,
        key: &Q,
        hash: u32,
        time: Duration,
    ) -> bool {
        self.start_timing();
        let now = self.expiry.now();
        let end = now.saturating_add(nanos(time));
        while let Found::Value(entry, _) = self.find(key, &self.entries.at(hash), now, false) {
            if !Expiry::set_end_of_life(entry.node(), now, end) {
                continue;
            } else if end <= now {
                self.remove_entry(entry, RemovalCause::Expired);
            } else {
                self.schedule(entry.node().number(), end);
            }
            return true;
        }
        false
    }
}

impl<K: Eq, V> CacheStore<K, V> {
    /// Stores the value, and says whether the key had one. That one stays, unless `overwrites`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn insert(
        &self,
        key: K,
        value: V,
        hash: u32,
        lifetime: Lifetime,
        overwrites: bool,
    ) -> bool {
        let measures = self.measure((&key, &value), lifetime, NO_TIME);
        self.try_insert((key, value), hash, &measures, overwrites)
            .unwrap_or_else(|pair| self.insert_after_race(pair, hash, measures, overwrites))
    }

    /// The loop is kept apart, as the compiler would prepare for its later rounds in every call.
    #[cold]
    #[inline(never)]
    fn insert_after_race(
        &self,
        mut pair: (K, V),
        hash: u32,
        measures: Measures,
        overwrites: bool,
    ) -> bool {
        loop {
            match self.try_insert(pair, hash, &measures, overwrites) {
                Ok(had_value) => return had_value,
                Err(back) => pair = back,
            }
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn try_insert(
        &self,
        pair: (K, V),
        hash: u32,
        measures: &Measures,
        overwrites: bool,
    ) -> Result<bool, (K, V)> {
        let location = self.entries.at(hash);
        match self.find(&pair.0, &location, measures.now, false) {
            Found::Nothing => self.try_put(pair, location, measures, None).map(|()| false),
            Found::Value(..) if !overwrites => Ok(true),
            Found::Value(old, _) => {
                self.try_put(pair, location, measures, Some(old)).map(|()| true)
            }
            Found::Loading(entry) => {
                self.cancel_load(entry.node());
                Err(pair)
            }
        }
    }

    /// Does what `decide` makes of the key's value. That runs again if another call is first.
    pub(crate) fn compute(
        &self,
        mut key: K,
        hash: u32,
        mut decide: impl FnMut(Option<&V>) -> Change<V>,
    ) -> Computed {
        loop {
            let (old, loading) = match self.find(&key, &self.entries.at(hash), NO_TIME, false) {
                Found::Value(entry, _) => (Some(entry), None),
                Found::Loading(entry) => (None, Some(entry)),
                Found::Nothing => (None, None),
            };
            let (change, had_value) = (decide(old.as_ref().map(ValueGuard::value)), old.is_some());
            let outcome = |with, without| if had_value { with } else { without };
            match change {
                Change::Keep => return outcome(Computed::Kept, Computed::Absent),
                _ if loading.as_ref().is_some_and(|entry| !self.cancel_load(entry.node())) => {}
                Change::Remove => {
                    if old.is_none_or(|old| self.remove_entry(old, RemovalCause::Removed)) {
                        return outcome(Computed::Removed, Computed::Absent);
                    }
                }
                Change::Put(value) => {
                    let measures = self.measure((&key, &value), Lifetime::Usual, NO_TIME);
                    match self.try_put((key, value), self.entries.at(hash), &measures, old) {
                        Ok(()) => return outcome(Computed::Replaced, Computed::Inserted),
                        Err((back, _)) => key = back,
                    }
                }
            }
        }
    }

    /// Stores the value if the key's entry is still `old`, which has a value, or it still has none.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn try_put<'s>(
        &'s self,
        pair: (K, V),
        location: EntryLocation<'s, K, V>,
        measures: &Measures,
        old: Option<ValueGuard<'_, K, V>>,
    ) -> Result<(), (K, V)> {
        if let Some(cause) = self.refusal(measures) {
            return self.refuse(pair, cause, old);
        }
        let mut edit = Edit::new(self, measures.now);
        edit.put(pair, location, measures, old.as_ref().map(ValueGuard::node))?;
        drop(old);
        edit.finish();
        self.expire_in_passing(measures.now);
        if maintenance_is_due() {
            self.maintain(false);
        }
        Ok(())
    }

    #[cold]
    fn refuse(
        &self,
        (key, value): (K, V),
        cause: RemovalCause,
        old: Option<ValueGuard<'_, K, V>>,
    ) -> Result<(), (K, V)> {
        if old.is_some_and(|old| !self.remove_entry(old, RemovalCause::Replaced)) {
            return Err((key, value));
        }
        self.tell_listener(&key, &value, cause);
        Ok(())
    }
}

/// A plan says where a new value is to be listed, and what it will push out.
pub(super) struct Plan<'s, K, V> {
    pub(super) place: Place,
    tick: u64,
    victim: Option<Victim<'s, K, V>>,
}

impl<'s, K: Eq, V> Edit<'s, K, V> {
    /// Puts a value in the place of `old`, or adds it, and makes room. The key and value come back if
    /// another call has changed the key first.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn put(
        &mut self,
        (key, value): (K, V),
        location: EntryLocation<'s, K, V>,
        measures: &Measures,
        old: Option<EntryRef<'_, K, V>>,
    ) -> Result<(), (K, V)> {
        old.inspect(|old| self.shard.prefetch_neighbours(old.header()));
        let plan = self.plan(location.hash(), measures, old.is_some());
        let new =
            entry::allocate(&mut self.shard.0, location.hash(), key, Some((value, plan.place)));
        self.write_measures(new.node(), measures, &plan);
        let published = match old {
            None => location.publish(new, |new, other| new.key == other.key),
            Some(old) => match location.exchange(old.number(), new) {
                Ok((published, replaced)) => {
                    self.unlist(old, replaced, RemovalCause::Replaced);
                    Ok(published)
                }
                Err(new) => Err(new),
            },
        };
        match published {
            // SAFETY: it was allocated for the plan's place. Only a replacement, which has no victim,
            // has changed a list.
            Ok(entry) => unsafe { self.admit(&entry, measures, plan) },
            Err(new) => {
                let (key, value) = new.into_owned();
                return Err((key, value.expect("it was given one")));
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn plan(
        &mut self,
        hash: u32,
        measures: &Measures,
        replaces: bool,
    ) -> Plan<'s, K, V> {
        let queue = if replaces { Queue::Main } else { self.queue_for(hash, measures) };
        let victim = if replaces { None } else { self.victim_of(measures.weight) };
        let place = Place::listed(self.shard.index(), queue);
        Plan { place, tick: self.store.ticks.now(), victim }
    }

    #[inline]
    fn queue_for(&mut self, hash: u32, measures: &Measures) -> Queue {
        let Some(probation) = &self.store.probation else { return Queue::Main };
        cold_path();
        let (store, len) = (self.store, self.store.len() as u64);
        // While the cache fills, the main queue takes what probation has no room for.
        let is_on_probation = !probation.recall(hash, store.ticks.now(), len)
            && (store.is_over(&UsageChange::of(1, measures.weight))
                || !probation.is_full(self.shard.state().unreported_probation, len));
        if is_on_probation { Queue::Probation } else { Queue::Main }
    }

    /// Writes the stamp, times and weight of an entry whose value no other thread can see yet.
    #[inline(always)]
    pub(super) fn write_measures(
        &self,
        entry: EntryRef<'_, K, V>,
        measures: &Measures,
        plan: &Plan<'s, K, V>,
    ) {
        Stamp::new(plan.tick, 0).store(&entry.header().stamp);
        self.store.expiry.write(entry, measures.deadlines);
        if measures.weight > 0 {
            cold_path();
            entry.set_word(word::WEIGHT, measures.weight);
        }
    }

    /// Lists, schedules and counts an entry that has just got its value, and makes room for it.
    ///
    /// # Safety
    /// This edit made the plan, gave the entry its place, and calls this once. If there is a victim, it
    /// has changed no list since.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) unsafe fn admit(
        &mut self,
        entry: &PublishedEntry<'s, K, V>,
        measures: &Measures,
        Plan { place, tick, victim }: Plan<'s, K, V>,
    ) {
        let (store, number) = (self.store, entry.number());
        store.schedule(number, measures.deadlines.earliest());
        if let Some(victim) = victim {
            // SAFETY: the caller has left the lists as they were.
            unsafe { self.evict(victim, RemovalCause::Evicted) };
        }
        // SAFETY: its place names the edit's shard, so by S3 nobody else frees it meanwhile.
        unsafe { self.shard.admit((number, entry.header()), place.queue(), tick) };
        store.ticks.count(&mut self.shard.state().lot, || store.len() as u64);
        self.change.add(UsageChange::of(1, measures.weight));
        // Unmodelled (fence): a call that leaves the counts as they were still sees a lowered
        // capacity, whose setter may have missed both of its entries.
        fence_after_update();
        if !self.change.is_empty() || store.is_over(&self.change) {
            self.make_room(Some((number, measures.weight)));
        }
    }
}
