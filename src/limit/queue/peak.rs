//! Giving a table's memory back after a crowd has left, when no later call may come to do so.

use crate::sync::{AtomicUsize, Relaxed};
use crate::table::Table;

/// A table that never held this many items is not worth trimming.
const SMALL: usize = 256;
/// A larger one is trimmed each time that it has shrunk by this factor, and when it is empty.
const FALL: usize = 8;

/// This is the most items that a table has held since it was last trimmed.
#[derive(Default)]
pub(crate) struct Peak(AtomicUsize);

impl Peak {
    /// Says whether the table has been large, and has not been empty since.
    #[inline]
    pub(crate) fn is_set(&self) -> bool {
        self.0.load(Relaxed) > 0
    }

    /// Call this after each removal, with the number of items left and with no guard held.
    #[inline]
    pub(crate) fn trim_if_fallen<T>(&self, len: usize, table: &Table<T>) {
        let peak = self.0.load(Relaxed);
        if len > peak && len >= SMALL {
            self.0.store(len, Relaxed);
        } else if (len == 0 && peak > 0) || len < peak / FALL {
            // 1 stands for a table that is small again, and is still to be trimmed when empty.
            self.0.store(if len < SMALL { len.min(1) } else { len }, Relaxed);
            table.trim();
        }
    }
}
