//! The clocks, hashes and values that several models use.

#![allow(unsafe_code)]

use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use loom::cell::UnsafeCell;

pub(super) const SECOND: Duration = Duration::from_secs(1);

/// A clock that, like a real one, always shows the latest time and orders nothing else.
#[derive(Clone, Default)]
pub(super) struct ModelClock(Arc<Dial>);

#[derive(Default)]
struct Dial {
    nanos: std::sync::atomic::AtomicU64,
    /// Never changes. It shows loom that a reading and an advance are worth reordering.
    access: crate::sync::AtomicBool,
}

impl ModelClock {
    pub(super) fn advance(&self, by: Duration) {
        let _ = self.0.access.compare_exchange(true, true, Relaxed, Relaxed);
        self.0.nanos.fetch_add(crate::clock::nanos(by), Relaxed);
    }
}

impl crate::Clock for ModelClock {
    fn now(&self) -> Duration {
        self.0.access.load(Relaxed);
        Duration::from_nanos(self.0.nanos.load(Relaxed))
    }
}

/// A clock that stands still, and so adds no executions.
pub(super) struct Stopped;

impl crate::Clock for Stopped {
    fn now(&self) -> Duration {
        Duration::ZERO
    }
}

/// Gives a number the hash that puts it at that many sixteenths of the table.
#[derive(Clone, Default)]
pub(super) struct Sixteenths(u64);

impl BuildHasher for Sixteenths {
    type Hasher = Self;

    fn build_hasher(&self) -> Self {
        Self(0)
    }
}

impl Hasher for Sixteenths {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = u64::from(bytes[0]);
    }

    fn finish(&self) -> u64 {
        const UNDOES_THE_MIXING: u64 = 0xF1DE_83E1_9937_733D;
        (self.0 << 60).wrapping_mul(UNDOES_THE_MIXING)
    }
}

/// Plain data on which loom sees every race, a read against the drop included.
pub(super) struct Watched {
    value: UnsafeCell<u8>,
    drops: Option<Arc<AtomicUsize>>,
}

// SAFETY: loom fails the model on any unsynchronised access.
unsafe impl Sync for Watched {}

impl Watched {
    const DROPPED: u8 = 0xDD;

    pub(super) fn new(value: u8) -> Self {
        Self { value: UnsafeCell::new(value), drops: None }
    }

    pub(super) fn counted(value: u8, drops: &Arc<AtomicUsize>) -> Self {
        Self { value: UnsafeCell::new(value), drops: Some(Arc::clone(drops)) }
    }

    pub(super) fn get(&self) -> u8 {
        // SAFETY: as for `Sync`.
        let value = self.value.with(|value| unsafe { *value });
        assert_ne!(value, Self::DROPPED, "read after drop");
        value
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        // SAFETY: as for `Sync`.
        self.value.with_mut(|value| unsafe { *value = Self::DROPPED });
        if let Some(drops) = &self.drops {
            drops.fetch_add(1, Relaxed);
        }
    }
}

impl Clone for Watched {
    fn clone(&self) -> Self {
        Self::new(self.get())
    }
}

impl PartialEq for Watched {
    fn eq(&self, other: &Self) -> bool {
        self.get() == other.get()
    }
}

impl Eq for Watched {}

impl std::hash::Hash for Watched {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u8(self.get());
    }
}
