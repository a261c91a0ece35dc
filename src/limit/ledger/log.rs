//! A sliding log's records: an array that is only appended to.
//!
//! Appending is a CAS on the first empty record's total, and that admits the request. The time
//! follows. A thread that finds it missing fills in its own, which is later, so the record only
//! counts for longer. A full or sealed array is copied, without its expired records.

use crate::clock::Timeline;
use crate::limit::algorithm::{Charge, Figures, Records, Request, SlidingLog, Verdict};
use crate::sync::{Acquire, AtomicU64, AtomicUsize, Backoff, MODEL, Relaxed, Release};
use crate::table::{AtomicWord, Word};

const NO_TIME: u64 = u64::MAX;
const LEAST_ROOM: usize = if MODEL { 1 } else { 8 };
/// An array is copied once it has more room than this for each record that counts.
const MOST_ROOM_PER_RECORD: usize = 64;

pub(super) struct Log {
    records: Box<[Record]>,
    /// At least this many records are complete.
    complete: AtomicUsize,
    /// At least this many have expired.
    expired: AtomicUsize,
    /// The admission that takes the last token notes when the next comes back, and its own time.
    /// Until then a flood is denied without a look at the records.
    full_until: AtomicU64,
    filled_at: AtomicU64,
}

struct Record {
    total: AtomicWord,
    time: AtomicU64,
}

#[derive(Clone, Copy)]
pub(super) struct Spend {
    pub(super) at: u64,
    pub(super) cost: u64,
}

/// The records that were there at one moment, all with their times.
struct Snapshot<'a> {
    records: &'a [Record],
    is_sealed: bool,
}

impl Records for Snapshot<'_> {
    #[inline]
    fn len(&self) -> usize {
        self.records.len()
    }

    #[inline]
    fn time(&self, index: usize) -> u64 {
        self.records[index].time.load(Relaxed)
    }

    #[inline]
    fn total_before(&self, index: usize) -> u64 {
        index.checked_sub(1).and_then(|last| self.records[last].total.load().state()).unwrap_or(0)
    }
}

impl Record {
    /// Gives the record a time unless it has one, and returns the time that it has.
    fn stamp(&self, now: u64) -> u64 {
        self.time.compare_exchange(NO_TIME, now, Relaxed, Relaxed).err().unwrap_or(now)
    }
}

impl Log {
    /// Has room to append at least one record, and enough to pay for the next copy.
    pub(super) fn new(spends: &[Spend], rule: &SlidingLog) -> Self {
        let least = LEAST_ROOM.min(usize::try_from(2 * rule.count).unwrap_or(usize::MAX));
        let room = (2 * spends.len()).max(least);
        let mut total = 0;
        let full = spends.iter().map(|spend| {
            total = (total + spend.cost) & Word::MAX_STATE;
            (Word::live(total), spend.at)
        });
        let mut records = Vec::with_capacity(room);
        let all = full.chain(std::iter::repeat((Word::EMPTY, NO_TIME))).take(room);
        records.extend(all.map(|(total, time)| Record {
            total: AtomicWord::new(total),
            time: AtomicU64::new(time),
        }));
        Self {
            records: records.into(),
            complete: AtomicUsize::new(spends.len()),
            expired: AtomicUsize::new(0),
            full_until: AtomicU64::new(0),
            filled_at: AtomicU64::new(0),
        }
    }

    /// The denial of one token, if the log is known to be full.
    #[inline(always)]
    pub(super) fn deny_one(&self, rule: &SlidingLog, time: &Timeline) -> Option<Figures> {
        // Pairs with the store in `decide`.
        let full_until = self.full_until.load(Acquire);
        if full_until == 0 {
            return None;
        }
        let filled_at = self.filled_at.load(Relaxed);
        let now = time.now().max(filled_at);
        (now < full_until).then(|| {
            let (wait, reset) = (full_until - now, rule.period.saturating_sub(now - filled_at));
            Figures { remaining: 0, wait, refill: wait, reset }
        })
    }

    /// Decides, or gives `None` if the log has to be copied first or `is_current` says no.
    #[inline(never)]
    pub(super) fn decide(
        &self,
        rule: &SlidingLog,
        time: &Timeline,
        request: Request,
        is_current: impl Fn() -> bool,
    ) -> Option<(Verdict, Figures, Option<Charge>)> {
        let mut backoff = Backoff::default();
        loop {
            // Read before the clock, so that it holds at `now` too.
            let expired = self.expired.load(Acquire);
            crate::cpu::prefetch(self.records.as_ptr().wrapping_add(expired));
            let seen = self.snapshot(time);
            let len = seen.len();
            let now = time.now().max(len.checked_sub(1).map_or(0, |last| seen.time(last)));
            if seen.is_sealed || !is_current() {
                return None;
            }
            let first = rule.first_live(&seen, expired, now);
            let (verdict, figures, taken) = rule.step(&seen, first, now, request);
            if taken == 0 {
                return Some((verdict, figures, None));
            }
            let is_roomy = self.records.len() > MOST_ROOM_PER_RECORD * (len - first + 1);
            let record = self.records.get(len).filter(|_| !is_roomy)?;
            let total = (seen.total_before(len) + taken) & Word::MAX_STATE;
            if record.total.replace(Word::EMPTY, Word::live(total)).is_ok() {
                let at = record.stamp(now);
                self.complete.fetch_max(len + 1, Release);
                if first != expired {
                    self.expired.store(first, Release);
                }
                if figures.remaining == 0 {
                    self.filled_at.fetch_max(at, Relaxed);
                    self.full_until.store(SlidingLog::HORIZON.min(now + figures.refill), Release);
                }
                return Some((verdict, figures, Some(Charge { at, state: total })));
            }
            backoff.pause();
        }
    }

    #[inline]
    fn snapshot(&self, time: &Timeline) -> Snapshot<'_> {
        let mut len = self.complete.load(Acquire);
        loop {
            let (record, total) = match self.records.get(len) {
                Some(record) => (record, record.total.load()),
                None => return Snapshot { records: &self.records, is_sealed: false },
            };
            if total.state().is_none() {
                return Snapshot {
                    records: &self.records[..len],
                    is_sealed: total == Word::SEALED,
                };
            }
            if record.time.load(Relaxed) == NO_TIME {
                let previous =
                    len.checked_sub(1).map_or(0, |last| self.records[last].time.load(Relaxed));
                record.stamp(time.now().max(previous).min(NO_TIME - 1));
            }
            len += 1;
        }
    }

    /// Stops all appending.
    pub(super) fn seal(&self, time: &Timeline) {
        loop {
            let seen = self.snapshot(time);
            match self.records.get(seen.len()) {
                Some(record) if !seen.is_sealed => {
                    _ = record.total.replace(Word::EMPTY, Word::SEALED)
                }
                _ => return,
            }
        }
    }

    /// The records that count at `now`.
    pub(super) fn spends(&self, rule: &SlidingLog, time: &Timeline, now: u64) -> Vec<Spend> {
        let seen = self.snapshot(time);
        let live = rule.first_live(&seen, 0, now)..seen.len();
        live.map(|index| Spend { at: seen.time(index), cost: seen.cost_between(index, index + 1) })
            .collect()
    }

    pub(super) fn is_idle(&self, rule: &SlidingLog, time: &Timeline, now: u64) -> bool {
        let seen = self.snapshot(time);
        rule.first_live(&seen, seen.len().saturating_sub(1), now) == seen.len()
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&*self.records)
    }
}
