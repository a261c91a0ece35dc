//! Where the next sweep of a table begins.

use crate::sync::{AtomicU64, Relaxed};

/// It goes round the hashes in order, so the next stretch is always the longest unswept, and it
/// keeps its place when the table changes its size.
#[derive(Default)]
pub(crate) struct Cursor(AtomicU64);

impl Cursor {
    /// The first hash of the next `stretch` of a table of `len` places. Both are powers of two.
    pub(super) fn advance(&self, stretch: usize, len: usize) -> u64 {
        let last_offset = u64::MAX >> (len / stretch).max(1).ilog2();
        self.0.fetch_add(last_offset.wrapping_add(1), Relaxed) & !last_offset
    }
}
