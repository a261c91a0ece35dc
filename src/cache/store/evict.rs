//! Choosing what leaves a full cache.
#![allow(unsafe_code)]

use super::edit::Edit;
use crate::cache::entry::word::{END_OF_LIFE, IDLE_AT};
use crate::cache::entry::{EntryHeader, EntryLocation, Queue, value_of};
use crate::cache::expiry::{Deadlines, NEVER, earliest_in};
use crate::cache::policy::RemovalCause;
use crate::cache::recency::{NO_TICK, Oldest, Stamp, TICKS_PER_TURNOVER};
use crate::cpu::cold_path;
use crate::sync::{MODEL, Relaxed, fence_after_update, one_call_in, scatter};
use crate::table::{Number, Range, UsageChange};

/// An eviction refiles no more entries than this, and then takes a large sample instead.
const MOST_LOOKS: usize = if MODEL { 3 } else { 1024 };
const MOST_EARLY_LOOKS: usize = if MODEL { 2 } else { 32 };
/// An eviction takes no more steps than this in the schedule, to find an entry that has expired.
const MOST_EXPIRY_STEPS: usize = 16;
/// A thread evicts from its own shard unless another is older by more ticks than this.
const TOLERANCE: u64 = if MODEL { 0 } else { 2 };
/// A shard that is owned has to be older by more ticks than this.
const BUSY_TOLERANCE: u64 = 8 * TOLERANCE;
/// A shard that was inserted into this few ticks ago counts as this much younger.
const ACTIVE_TICKS: u64 = if MODEL { 0 } else { 3 };
const ACTIVE_TOLERANCE: u64 = 2 * TOLERANCE;
/// Eviction through the table takes the oldest of this many entries.
const SAMPLE: usize = if MODEL { 2 } else { 6 };
const LARGE_SAMPLE: usize = 16 * SAMPLE;
/// A thread replaces a whole cache of stalled entries in about this many runs, each in one shard.
const RUNS: usize = 64;

/// A victim is the oldest node of a queue in the edit's shard, with its location in the table.
pub(super) type Victim<'s, K, V> = (Oldest<'s>, EntryLocation<'s, K, V>);

/// A sample finds a victim in the table, where the lists do not lead to it.
#[derive(Clone, Copy)]
enum Sample {
    /// The victim is the oldest of this many.
    Of(usize),
    /// The victim is an old entry that was last used before this tick, in a shard whose lists
    /// cannot be used.
    Before(u64),
}

impl<'s, K, V> Edit<'s, K, V> {
    /// Finds the entry that a new one of this weight will push out, if the edit's shard has it at
    /// hand.
    ///
    /// An insertion asks this first. A load cannot pass an atomic update, so the victim's would
    /// otherwise come one after another, behind all the insertion's own.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn victim_of(&mut self, weight: u64) -> Option<Victim<'s, K, V>> {
        let store = self.store;
        if !store.is_over(&UsageChange::of(1, weight)) || store.schedule.is_due(self.now) {
            return None;
        }
        let queue = self.queue_to_evict_from(false);
        let mut oldest = self.shard.trusted_oldest(queue)?;
        if oldest.stamp().uses() > 0 {
            let queue = self.refile_used()?;
            oldest = self.shard.oldest(queue)?;
        }
        Some((oldest, store.entries.at(oldest.hash())))
    }

    /// Evicts until the cache fits, sparing the `newcomer`, which comes with its weight.
    ///
    /// Whoever raises a count looks at the total afterwards. So the last of several racing calls
    /// sees all of them, and leaves the cache within its capacity.
    #[inline(never)]
    pub(super) fn make_room(&mut self, newcomer: Option<(Number, u64)>) {
        let store = self.store;
        loop {
            fence_after_update();
            // The capacity may have been lowered since its weight was checked.
            let spared =
                newcomer.filter(|new| new.1.max(1) <= store.capacity() as u64).map(|new| new.0);
            let has_evicted = store.is_over(&self.change)
                && (store.schedule.is_due(self.now) && self.expire_any(self.now)
                    || self.remove_oldest(spared, RemovalCause::Evicted));
            if has_evicted && self.change.len < 0 {
                // Others must not evict the same excess again.
                self.report();
            } else if !has_evicted && !self.report() {
                return;
            }
        }
    }

    #[cold]
    fn expire_any(&mut self, now: u64) -> bool {
        let (schedule, len) = (&self.store.schedule, self.change.len);
        (0..MOST_EXPIRY_STEPS).take_while(|_| schedule.is_due(now)).any(|_| {
            self.expire(now);
            self.change.len < len
        })
    }

    /// Takes one step in the schedule, which removes the expired entries among at most 64.
    #[inline(never)]
    pub(super) fn expire(&mut self, now: u64) {
        self.store.schedule.step(now, |range| self.expire_range(range, now));
    }

    /// Returns the earliest deadline of the entries that stay.
    fn expire_range(&mut self, range: Range, now: u64) -> u64 {
        let (store, mut earliest) = (self.store, NEVER);
        for (number, header, words) in store.entries.hold(range).nodes([END_OF_LIFE, IDLE_AT]) {
            let deadline = earliest_in(words);
            if deadline > now {
                earliest = earliest.min(deadline);
            // A free node keeps its last entry's times, but mostly has no links.
            } else if header.links.load(Relaxed) != 0
                && let Some(entry) = store.entries.find_number(header.hash.load(Relaxed), number)
                && value_of(entry.node()).is_some()
            {
                if store.expiry.is_live(entry.node(), now, false) {
                    earliest = earliest.min(Deadlines::of(entry.node()).earliest().max(now + 1));
                } else {
                    self.remove(entry.node(), RemovalCause::Expired);
                }
            }
        }
        earliest
    }

    /// Removes the entry that the policy values least, or finds that another call just has. Returns
    /// false if there is none at all.
    pub(super) fn remove_oldest(&mut self, spared: Option<Number>, cause: RemovalCause) -> bool {
        let mut sample = Sample::Of(LARGE_SAMPLE);
        // After that, a long run of used entries must not cost one of them its place.
        for _ in 0..MOST_LOOKS {
            let queue = self.queue_to_evict_from(spared.is_some());
            let oldest = match self.shard.trusted_oldest(queue) {
                None => self.find_oldest(queue).map(|queue| self.shard.oldest(queue)),
                oldest => Ok(oldest),
            };
            let is_spared = |oldest: &Oldest<'_>| Some(oldest.number) == spared;
            let oldest = oldest.map(|oldest| match oldest {
                Some(oldest) if is_spared(&oldest) => self.oldest_elsewhere(oldest.queue),
                oldest => oldest,
            });
            match oldest.map(|oldest| oldest.filter(|oldest| !is_spared(oldest))) {
                // SAFETY: it has just been read from the shard.
                Ok(Some(oldest)) if unsafe { self.refile_if_used(oldest) } => continue,
                Ok(Some(oldest)) => {
                    // SAFETY: it has just been read from the shard, and was not refiled.
                    unsafe { self.evict((oldest, self.store.entries.at(oldest.hash())), cause) };
                    return true;
                }
                Ok(None) => sample = Sample::Of(SAMPLE),
                Err(stranded) => sample = stranded,
            }
            break;
        }
        self.remove_sampled(sample, spared, cause)
    }

    /// # Safety
    /// This edit found the victim, and has changed no list since.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) unsafe fn evict(
        &mut self,
        (oldest, location): Victim<'s, K, V>,
        cause: RemovalCause,
    ) {
        // SAFETY: both come from this edit's shard, and the caller has left it as it was.
        if let Some(removed) = unsafe { self.shard.remove(oldest, location) } {
            self.remember(oldest.hash(), oldest.queue, oldest.stamp());
            self.dismiss(removed, cause, false);
        }
    }

    /// Refiles a few entries, and gives the queue that then has a victim at its old end.
    #[inline(never)]
    fn refile_used(&mut self) -> Option<Queue> {
        for _ in 0..MOST_EARLY_LOOKS {
            let queue = self.queue_to_evict_from(false);
            let oldest = self.shard.trusted_oldest(queue)?;
            // SAFETY: it has just been read from the shard.
            if !unsafe { self.refile_if_used(oldest) } {
                return Some(queue);
            }
        }
        None
    }

    /// # Safety
    /// It comes from the edit's shard, which has changed no list since.
    #[inline(always)]
    unsafe fn refile_if_used(&mut self, oldest: Oldest<'s>) -> bool {
        let Some(credit) = oldest.stamp().uses().checked_sub(1) else { return false };
        let keeps_credit = self.store.probation.is_some() && oldest.queue == Queue::Main;
        let tick = oldest.stamp().tick(self.store.ticks.now());
        // SAFETY: the caller has just read it from the shard.
        unsafe { self.shard.refile(oldest, tick, if keeps_credit { credit } else { 0 }) };
        true
    }

    #[inline]
    fn queue_to_evict_from(&mut self, has_newcomer: bool) -> Queue {
        let Some(probation) = &self.store.probation else { return Queue::Main };
        cold_path();
        // A newcomer that is on its list already is not to count.
        let unreported = self.shard.state().unreported_probation - i64::from(has_newcomer);
        let is_full = probation.is_full(unreported, self.store.len() as u64);
        if is_full { Queue::Probation } else { Queue::Main }
    }

    /// Takes the shard that has about the oldest entry of this queue, or else of the other queue.
    #[inline(never)]
    fn find_oldest(&mut self, queue: Queue) -> Result<Queue, Sample> {
        self.compare_shards(queue)?;
        if self.shard.oldest_tick(queue) != NO_TICK || self.store.probation.is_none() {
            return Ok(queue);
        }
        let other = if queue == Queue::Main { Queue::Probation } else { Queue::Main };
        if self.shard.trusted_oldest(other).is_some() {
            return Ok(other);
        }
        self.compare_shards(other).map(|()| other)
    }

    /// Takes the free shard that has the oldest entry of this queue, however young that is.
    #[cold]
    fn oldest_elsewhere(&mut self, queue: Queue) -> Option<Oldest<'s>> {
        let free = self.store.entries.pools().filter(|shard| !shard.is_owned());
        let (tick, index) = free.map(|it| (it.shared.oldest_tick(queue), it.index())).min()?;
        if tick != NO_TICK && self.switch_to(index) { self.shard.oldest(queue) } else { None }
    }

    fn compare_shards(&mut self, queue: Queue) -> Result<(), Sample> {
        let (store, own, own_tick) =
            (self.store, self.shard.index(), self.shard.oldest_tick(queue));
        let (now, is_exact) = (store.ticks.now(), store.is_exact());
        // Under an exact policy the other shards hold only what overlapping calls put there, and
        // lose a tie.
        let lead = if is_exact { 0 } else { TOLERANCE + 1 };
        let is_behind = |tick: u64, lead: u64| tick != NO_TICK && tick + lead <= own_tick;
        let (mut rival_tick, mut rival, mut busy_tick, mut is_idle) =
            (NO_TICK, own, NO_TICK, false);
        for shard in store.entries.pools().filter(|shard| shard.index() != own) {
            let mut tick = shard.shared.oldest_tick(queue);
            // Taking from a shard that another thread is filling slows both of them.
            let is_active = !is_exact && shard.shared.active_tick() + ACTIVE_TICKS > now;
            tick = tick.saturating_add(if is_active { ACTIVE_TOLERANCE } else { 0 });
            if tick >= rival_tick {
            } else if is_behind(tick, lead) && shard.is_owned() {
                busy_tick = busy_tick.min(tick);
            } else {
                (rival_tick, rival, is_idle) = (tick, shard.index(), !is_active);
            }
        }
        // A main queue behind probation lasts longer than its lists tell ticks apart, so another shard
        // only seems older. Its entries are compared with this shard's victim one by one.
        if queue == Queue::Main
            && store.probation.is_some()
            && is_behind(rival_tick.min(busy_tick), lead)
            && let Some(oldest) = self.shard.oldest(queue)
        {
            let stamp = oldest.stamp();
            return if stamp.uses() > 0 { Ok(()) } else { Err(Sample::Before(stamp.tick(now))) };
        }
        if is_behind(rival_tick, lead) && self.switch_to(rival) {
            // Inserting where it evicts lets this thread own one shard a call, not two.
            if is_idle && !is_exact && store.probation.is_none() {
                store.home_cell().store(rival, Relaxed);
            }
            return Ok(());
        }
        // The table would offer its oldest entries, which probation is there to protect.
        if queue == Queue::Main && own_tick != NO_TICK && is_behind(busy_tick, BUSY_TOLERANCE + 1) {
            return Err(Sample::Before(own_tick.min(now)));
        }
        // Other shards only get younger, and an empty one starts at the present. An owned one is
        // left alone for this tick.
        let bound = rival_tick.min(now) + lead;
        self.shard.state().trusted_before[queue as usize] = match busy_tick {
            NO_TICK => bound,
            _ => bound.min(if is_exact { 0 } else { own_tick.saturating_add(1) }),
        };
        Ok(())
    }

    /// Evicts through the table, so that stalled owners cannot keep the cache over its capacity.
    #[cold]
    fn remove_sampled(
        &mut self,
        sample: Sample,
        spared: Option<Number>,
        cause: RemovalCause,
    ) -> bool {
        let (store, now) = (self.store, self.store.ticks.now());
        let (size, before) = match sample {
            Sample::Of(size) => (size, 0),
            Sample::Before(tick) if store.probation.is_some() => (LARGE_SAMPLE / 2, tick),
            Sample::Before(tick) => (2 * SAMPLE, tick),
        };
        // The edit's own shard may be new, and then even hot entries are older than its own.
        let good_enough = before.min(now.saturating_sub(TICKS_PER_TURNOVER));
        // Behind probation, each use that an entry has to its credit is worth one more pass.
        let has_passes = store.probation.is_some() && before > 0;
        let pass = if has_passes { now.saturating_sub(before) } else { 0 };
        let rank = |number, header: &EntryHeader| {
            let stamp = Stamp::load(&header.stamp);
            let is_eligible = header.place().has_value() && Some(number) != spared;
            is_eligible.then(|| stamp.tick(now) + u64::from(stamp.uses()) * pass)
        };
        let Some(entry) = store.entries.sample(scatter(), (size, good_enough), rank) else {
            return false;
        };
        let (entry, header) = (entry.node(), entry.node().header());
        match (rank(entry.number(), header), sample) {
            // Few are that old, so the edit's own shard is trusted until its next tick.
            (Some(rank), Sample::Before(tick)) if rank >= tick => {
                let own_tick = self.shard.oldest_tick(Queue::Main);
                self.shard.state().trusted_before[Queue::Main as usize] =
                    own_tick.saturating_add(1);
            }
            (Some(_), _) if self.remove(entry, cause) => {
                self.remember(entry.hash(), header.place().queue(), Stamp::load(&header.stamp));
                self.spread_if_owned(header.place().shard());
            }
            _ => {}
        }
        true
    }

    /// Now and then moves this thread's home, if it evicts from an owned shard while many stall. Each
    /// of those holds back all its nodes, so no shard should take over the whole cache.
    fn spread_if_owned(&self, index: u16) {
        let (entries, run) = (&self.store.entries, self.store.len().div_ceil(RUNS).max(RUNS));
        let is_stalled = index != self.shard.index() && entries.pool(index).is_owned();
        if is_stalled && entries.has_added_pools() && one_call_in(run as u32) {
            let free = (0..8).map(|_| entries.some_pool()).find(|shard| !shard.is_owned());
            free.inspect(|shard| self.store.home_cell().store(shard.index(), Relaxed));
        }
    }

    #[inline]
    fn remember(&self, hash: u32, queue: Queue, stamp: Stamp) {
        if let Some(probation) = &self.store.probation {
            cold_path();
            let used = stamp.tick(self.store.ticks.now());
            probation.remember(hash, queue, used, self.store.len() as u64);
        }
    }
}
