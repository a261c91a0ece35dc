//! What has been given back of a log's records, kept beside them so that a refund copies nothing.
//!
//! A refund first claims its tokens in the record's own count, which is what a copy of the log
//! reads and freezes. Then it adds them to a binary indexed tree, which is what requests read. Any
//! sum reads exactly one of the nodes that a refund adds to, so it sees all of that refund or none.

use super::Retry;
use crate::sync::{Acquire, AtomicU64, Relaxed, Release};

const FROZEN: u64 = 1 << 63;

pub(super) struct LogRefunds(Box<[RefundNode]>);

#[derive(Default)]
struct RefundNode {
    of_record: AtomicU64,
    /// This sums this record and the next `span(index) - 1`, and wraps.
    of_span: AtomicU64,
}

impl LogRefunds {
    /// With no records, it takes no refund: that freezes a log which has had none.
    pub(super) fn new(records: usize) -> Self {
        Self((0..records).map(|_| RefundNode::default()).collect())
    }

    /// Gives back `tokens` of a record that cost `cost`, or none of them.
    pub(super) fn add(&self, index: usize, cost: u64, tokens: u64) -> Result<(), Retry> {
        let node = self.0.get(index).ok_or(Retry::OnCopy)?;
        let claim = |before: u64| Some(before + tokens).filter(|&after| after <= cost);
        node.of_record.fetch_update(Relaxed, Relaxed, claim).map_err(|found| match found {
            FROZEN.. => Retry::OnCopy,
            _ => Retry::Lost,
        })?;
        let covering = std::iter::successors(Some(index), |&at| at.checked_sub(span(at)));
        // Unmodelled (release): whoever counts the refund in `sum_from` finds its record. The
        // hazard on the log fences too.
        covering.for_each(|at| _ = self.0[at].of_span.fetch_add(tokens, Release));
        Ok(())
    }

    /// Sums what was given back of this record and all later ones.
    pub(super) fn sum_from(&self, mut index: usize) -> u64 {
        let mut sum = 0_u64;
        while let Some(node) = self.0.get(index) {
            sum = sum.wrapping_add(node.of_span.load(Acquire));
            index += span(index);
        }
        sum
    }

    pub(super) fn of_record(&self, index: usize) -> u64 {
        self.0.get(index).map_or(0, |node| node.of_record.load(Relaxed) % FROZEN)
    }

    pub(super) fn freeze(&self) {
        self.0.iter().for_each(|node| _ = node.of_record.fetch_or(FROZEN, Relaxed));
    }
}

fn span(index: usize) -> usize {
    1 << (index + 1).trailing_zeros()
}
