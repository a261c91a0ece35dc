//! A sliding log's records: an array that is only appended to.
//!
//! Appending is a CAS on the first empty record's total, and that admits the request. The expiry
//! follows. A thread that finds it missing fills in its own, which is later, so the record only
//! counts for longer. A full or frozen array is copied, without what has expired or been refunded.

use super::Retry;
use super::log_refunds::LogRefunds;
use crate::clock::Timeline;
use crate::limit::algorithm::{
    Attempt, Availability, Figures, MAX_STATE, Records, Refund, SlidingLog,
};
use crate::sync::{Acquire, AtomicU32, AtomicU64, MODEL, OnceBox, Relaxed, Release, SeqCst};

const NO_EXPIRY: u64 = u64::MAX;
/// In place of a total, this says that there is no record yet.
const EMPTY: u64 = u64::MAX;
/// In place of a total, this says that there will never be a record here or later.
const SEALED: u64 = u64::MAX - 1;
const LEAST_ROOM: usize = if MODEL { 1 } else { 8 };
/// An array is copied once it has more room than this for each record that counts.
const MOST_ROOM_PER_RECORD: usize = 64;

#[repr(C)]
pub(super) struct Log {
    records: Box<[LogRecord]>,
    /// The admission that takes the last token notes when the next comes back, and when its own
    /// does. Until then a flood is denied without a look at the records.
    full_until: AtomicU64,
    empty_at: AtomicU64,
    refunds: OnceBox<LogRefunds>,
    /// At least this many records are complete.
    complete: AtomicU32,
    /// At least this many have expired.
    expired: AtomicU32,
}

struct LogRecord {
    /// This sums the costs up to and with this record's, modulo `MAX_STATE + 1`.
    total: AtomicU64,
    expiry: AtomicU64,
}

/// An entry is a record as plain data.
#[derive(Clone, Copy)]
pub(super) struct LogEntry {
    pub(super) expiry: u64,
    pub(super) cost: u64,
}

pub(super) struct LogStep {
    pub(super) availability: Availability,
    pub(super) figures: Figures,
    /// If a record was appended, these are its time and its index.
    pub(super) record: Option<(u64, u64)>,
}

/// These records were there at one moment, all with their expiry.
struct Prefix<'a> {
    records: &'a [LogRecord],
    refunds: Option<&'a LogRefunds>,
    is_sealed: bool,
}

impl Prefix<'_> {
    #[inline]
    fn total_before(&self, index: usize) -> u64 {
        index.checked_sub(1).map_or(0, |last| self.records[last].total.load(Relaxed))
    }

    fn cost_before_refunds(&self, index: usize) -> u64 {
        self.total_before(index + 1).wrapping_sub(self.total_before(index)) & MAX_STATE
    }

    /// Gives the later of `now` and the last admitter's time.
    #[inline]
    fn time(&self, rule: &SlidingLog, now: u64) -> u64 {
        let last_expiry = self.records.last().map_or(0, |last| last.expiry.load(Relaxed));
        now.max(last_expiry.saturating_sub(rule.period))
    }
}

impl Records for Prefix<'_> {
    #[inline]
    fn len(&self) -> usize {
        self.records.len()
    }

    #[inline]
    fn expiry(&self, index: usize) -> u64 {
        self.records[index].expiry.load(Relaxed)
    }

    #[inline]
    fn cost_from(&self, index: usize) -> u64 {
        let charged = self.total_before(self.len()).wrapping_sub(self.total_before(index));
        charged.wrapping_sub(self.refunds.map_or(0, |refunds| refunds.sum_from(index))) & MAX_STATE
    }
}

impl LogRecord {
    /// Gives the record an expiry unless it has one, and returns the one that it has.
    #[inline]
    fn complete(&self, expiry: u64) -> u64 {
        self.expiry.compare_exchange(NO_EXPIRY, expiry, Relaxed, Relaxed).err().unwrap_or(expiry)
    }
}

/// Says when a record that is made at `now` expires.
#[inline]
pub(super) fn expiry_at(rule: &SlidingLog, now: u64) -> u64 {
    now.min(SlidingLog::HORIZON) + rule.period
}

impl Log {
    /// Leaves room to append at least one record, and enough to pay for the next copy. The entries
    /// are in order of expiry.
    pub(super) fn new(entries: &[LogEntry], rule: &SlidingLog, now: u64) -> Self {
        let now = now.max(entries.last().map_or(0, |last| last.expiry.saturating_sub(rule.period)));
        let entries = &entries[entries.partition_point(|spend| spend.expiry <= now)..];
        let least = LEAST_ROOM.min(usize::try_from(2 * rule.count).unwrap_or(usize::MAX));
        let room = (2 * entries.len()).max(least).max(1);
        let mut total = 0_u64;
        let record = |index| {
            let (total, expiry) =
                entries.get(index).map_or((EMPTY, NO_EXPIRY), |spend: &LogEntry| {
                    total = total.saturating_add(spend.cost).min(MAX_STATE);
                    (total, spend.expiry)
                });
            LogRecord { total: AtomicU64::new(total), expiry: AtomicU64::new(expiry) }
        };
        Self {
            records: (0..room).map(record).collect(),
            refunds: OnceBox::default(),
            complete: AtomicU32::new(entries.len() as u32),
            expired: AtomicU32::new(0),
            full_until: AtomicU64::new(0),
            empty_at: AtomicU64::new(0),
        }
    }

    /// Denies one token, if the log is known to be full.
    #[inline]
    pub(super) fn deny_one(&self, rule: &SlidingLog, now: u64) -> Option<Figures> {
        // Pairs with the store in `step`.
        let full_until = self.full_until.load(Acquire);
        let empty_at = self.empty_at.load(Relaxed);
        let now = now.max(empty_at.saturating_sub(rule.period));
        (now < full_until && self.refunds.get().is_none()).then(|| {
            let (wait, reset) = (full_until - now, empty_at.saturating_sub(now));
            Figures { remaining: 0, wait, refill: wait, reset }
        })
    }

    /// Decides, and appends what was taken. With `is_forced`, that is the cost in any case.
    #[inline(never)]
    pub(super) fn step(
        &self,
        rule: &SlidingLog,
        time: &Timeline,
        now: u64,
        attempt: Attempt,
        is_forced: bool,
    ) -> Result<LogStep, Retry> {
        // This is read before the records, so that it holds at the last one's time.
        let expired = self.expired.load(Acquire) as usize;
        crate::cpu::prefetch(self.records.as_ptr().wrapping_add(expired));
        let seen = self.prefix(rule, time);
        if seen.is_sealed {
            return Err(Retry::OnCopy);
        }
        let (len, now) = (seen.len(), seen.time(rule, now));
        let first = SlidingLog::first_after(&seen, expired, now);
        let (availability, figures, taken) = rule.step(&seen, first, now, attempt);
        let cost = match taken {
            _ if is_forced => attempt.cost.min(MAX_STATE - seen.cost_from(first)),
            1.. => taken,
            // The sums may have included the refund of a later record than `seen` has.
            0 if seen.refunds.is_some() && self.total(len) <= MAX_STATE => {
                return Err(Retry::Lost);
            }
            0 => return Ok(LogStep { availability, figures, record: None }),
        };
        if first > 0 && self.records.len() > MOST_ROOM_PER_RECORD * (len - first + 1) {
            return Err(Retry::OnCopy);
        }
        let total = (seen.total_before(len) + cost) & MAX_STATE;
        let expiry = self.append(len, total, expiry_at(rule, now))?;
        if first != expired {
            // Unmodelled (release): whoever skips these records sees the time of the new one.
            self.expired.store(first as u32, Release);
        }
        if is_forced {
            self.full_until.store(0, Relaxed);
        } else if figures.remaining == 0 {
            self.empty_at.fetch_max(expiry, Relaxed);
            self.full_until.store(SlidingLog::HORIZON.min(now + figures.refill), Release);
        }
        Ok(LogStep { availability, figures, record: Some((expiry - rule.period, len as u64)) })
    }

    #[inline]
    fn append(&self, index: usize, total: u64, expiry: u64) -> Result<u64, Retry> {
        let record = self.records.get(index).ok_or(Retry::OnCopy)?;
        // Unmodelled (SeqCst): as for `StateWord::swap_if`.
        record.total.compare_exchange(EMPTY, total, SeqCst, Relaxed).map_err(|_| Retry::Lost)?;
        let expiry = record.complete(expiry);
        // A late store may lower it, which only costs the next reader a few steps.
        self.complete.store((index + 1) as u32, Release);
        Ok(expiry)
    }

    /// Gives the tokens back to the record that was charged, if that is still there.
    pub(super) fn refund(
        &self,
        rule: &SlidingLog,
        time: &Timeline,
        refund: Refund,
    ) -> Result<(), Retry> {
        let (seen, expiry) = (self.prefix(rule, time), refund.charge.at + rule.period);
        let has_expiry = |&index: &usize| index < seen.len() && seen.expiry(index) == expiry;
        // A copy merges the records of one instant into the first of them. They expire together,
        // so any of them that has the tokens will do.
        let holds_tokens = |&index: &usize| {
            let refunded = seen.refunds.map_or(0, |refunds| refunds.of_record(index));
            seen.cost_before_refunds(index) - refunded >= refund.tokens
        };
        let index = usize::try_from(refund.charge.mark).ok().filter(has_expiry);
        let index = index.filter(holds_tokens).or_else(|| {
            let first = SlidingLog::first_after(&seen, 0, expiry - 1);
            (first..).take_while(has_expiry).find(holds_tokens)
        });
        let Some(index) = index else {
            // The tokens may be spread over several records, which a copy merges.
            let first = SlidingLog::first_after(&seen, 0, expiry - 1);
            return if has_expiry(&(first + 1)) { Err(Retry::OnCopy) } else { Ok(()) };
        };
        let refunds = self.refunds.get_or_init(|| LogRefunds::new(self.records.len()));
        refunds.add(index, seen.cost_before_refunds(index), refund.tokens)
    }

    #[inline]
    fn total(&self, index: usize) -> u64 {
        // Unmodelled (acquire): pairs with the CAS in `append`, and keeps a reading of the clock
        // behind it. A model's clock is never stale.
        self.records.get(index).map_or(EMPTY, |record| record.total.load(Acquire))
    }

    #[inline(always)]
    fn prefix(&self, rule: &SlidingLog, time: &Timeline) -> Prefix<'_> {
        let mut len = self.complete.load(Acquire) as usize;
        loop {
            let (total, records) = (self.total(len), &self.records[..len]);
            if total > MAX_STATE {
                return Prefix { records, refunds: self.refunds.get(), is_sealed: total == SEALED };
            }
            if self.records[len].expiry.load(Relaxed) == NO_EXPIRY {
                let previous = records.last().map_or(0, |last| last.expiry.load(Relaxed));
                self.records[len].complete(expiry_at(rule, time.now()).max(previous));
            }
            len += 1;
        }
    }

    /// Stops all appending and refunding.
    pub(super) fn freeze(&self, rule: &SlidingLog, time: &Timeline) {
        while let Some(record) = self.records.get(self.prefix(rule, time).len()) {
            // Unmodelled (SeqCst): as for `StateWord::swap_if`.
            if let Ok(_) | Err(SEALED) =
                record.total.compare_exchange(EMPTY, SEALED, SeqCst, Relaxed)
            {
                break;
            }
        }
        self.refunds.get_or_init(|| LogRefunds::new(0)).freeze();
    }

    /// Gives what is left of the records that expire after `since`, with those of one instant as one.
    pub(super) fn entries(&self, rule: &SlidingLog, time: &Timeline, since: u64) -> Vec<LogEntry> {
        let seen = self.prefix(rule, time);
        let live = SlidingLog::first_after(&seen, 0, since)..seen.len();
        let mut entries = Vec::<LogEntry>::with_capacity(live.len());
        for index in live {
            let refunded = seen.refunds.map_or(0, |refunds| refunds.of_record(index));
            let (expiry, cost) = (seen.expiry(index), seen.cost_before_refunds(index) - refunded);
            match entries.last_mut() {
                Some(last) if last.expiry == expiry => last.cost += cost,
                _ if cost > 0 => entries.push(LogEntry { expiry, cost }),
                _ => {}
            }
        }
        entries
    }

    /// Says whether the log has equalled a new one since that time.
    pub(super) fn is_idle(&self, rule: &SlidingLog, time: &Timeline, since: u64) -> bool {
        let seen = self.prefix(rule, time);
        let is_refunded = || {
            seen.refunds.is_some() && seen.cost_from(SlidingLog::first_after(&seen, 0, since)) == 0
        };
        seen.len().checked_sub(1).is_none_or(|last| seen.expiry(last) <= since)
            || (seen.time(rule, since) == since && is_refunded())
    }
}
