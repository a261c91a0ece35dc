//! loom's atomics, with four additions.
//!
//! - loom compares a write only with the last access to its atomic. After a load and a CAS, that is
//!   the writer's own load, and the race with the other thread's loads goes unexplored. So each
//!   side's loads leave a mark on an atomic of their own, which the other side's writes then touch.
//! - loom bounds preemptions, but not how many loads return an old value. Here both are bounded.
//! - An access to an atomic that has been dropped fails, unless its memory has been reused.
//! - Every ordering passes through [`sites`], which can weaken it.

use std::cell::{Cell, RefCell};
use std::panic::Location;
use std::sync::atomic::Ordering::{self, Relaxed};

use loom::sync::atomic as raw;

use super::race::{self, Side};
use super::sites::{self, Site};

/// What the two sides of a race have done to one atomic.
#[derive(Default)]
struct History {
    life: Life,
    marks: [raw::AtomicBool; 2],
    has_new_mark: [Cell<bool>; 2],
    has_touched: [Cell<bool>; 2],
    has_written: [Cell<bool>; 2],
    /// The sites that have used it, until it turns out to pass something between the sides.
    sites: RefCell<Vec<Site>>,
}

/// Holds a number that freed memory is unlikely to have, until it is dropped.
struct Life(u64);

impl Life {
    const ALIVE: u64 = 0xA11E_5EED_0DDB_A115;

    fn check(&self) {
        assert!(*std::hint::black_box(&self.0) == Self::ALIVE, "access after free");
    }
}

impl Default for Life {
    fn default() -> Self {
        Self(Self::ALIVE)
    }
}

impl Drop for Life {
    fn drop(&mut self) {
        self.0 = 0;
        std::hint::black_box(&self.0);
    }
}

impl History {
    fn note_load(&self, side: Side) {
        self.life.check();
        self.has_new_mark[side.index()].set(true);
        unexplored(|| _ = self.marks[side.index()].load(Relaxed));
    }

    fn note_write(&self, side: Side) {
        self.life.check();
        self.has_written[side.index()].set(true);
        if self.has_new_mark[side.other().index()].take() {
            // It fails, so it conflicts with the load and passes nothing on.
            let mark = &self.marks[side.other().index()];
            unexplored(|| _ = mark.compare_exchange(true, true, Relaxed, Relaxed));
        }
    }

    fn note_site(&self, side: Side, site: Site) {
        if sites::are_listed() {
            self.has_touched[side.index()].set(true);
            self.sites.borrow_mut().push(site);
            if self.has_touched[side.other().index()].get()
                && self.has_written.iter().any(Cell::get)
            {
                self.sites.take().into_iter().for_each(sites::reach);
            }
        }
    }
}

/// loom moves a switch that it wants here back to the real access, which has just been made.
fn unexplored(access: impl FnOnce()) {
    loom::stop_exploring();
    access();
    loom::explore();
}

#[track_caller]
pub(crate) fn fence(order: Ordering) {
    let site = Location::caller();
    if sites::are_listed() && race::side().is_some() {
        sites::reach(site);
    }
    match sites::orderings(site, order, Relaxed).0 {
        Relaxed => {}
        order => raw::fence(order),
    }
}

/// `$unlike` gives a value that differs from its argument.
macro_rules! atomic {
    ($name:ident $(<$pointee:ident>)?, $value:ty, $unlike:expr) => {
        pub(crate) struct $name$(<$pointee>)? {
            atomic: raw::$name$(<$pointee>)?,
            latest: Cell<$value>,
            history: History,
        }

        // SAFETY: loom runs all of a model's threads on one real thread.
        #[allow(unsafe_code)]
        unsafe impl$(<$pointee>)? Send for $name$(<$pointee>)? {}
        // SAFETY: that one real thread is the only one to share it.
        #[allow(unsafe_code)]
        unsafe impl$(<$pointee>)? Sync for $name$(<$pointee>)? {}

        impl$(<$pointee>)? Default for $name$(<$pointee>)? {
            fn default() -> Self {
                Self::new(Default::default())
            }
        }

        #[allow(dead_code, reason = "not every type has a use for every method")]
        impl$(<$pointee>)? $name$(<$pointee>)? {
            pub(crate) fn new(value: $value) -> Self {
                let (atomic, latest) = (raw::$name::new(value), Cell::new(value));
                Self { atomic, latest, history: History::default() }
            }

            /// For reading. loom cannot see the `Arc` that made this reference the only one.
            pub(crate) fn get_mut(&mut self) -> &$value {
                self.latest.get_mut()
            }

            #[track_caller]
            pub(crate) fn load(&self, order: Ordering) -> $value {
                self.read(Location::caller(), sites::orderings(Location::caller(), order, Relaxed).0)
            }

            #[track_caller]
            pub(crate) fn store(&self, value: $value, order: Ordering) {
                self.write(order, |order| {
                    self.atomic.store(value, order);
                    value
                }, |_| value);
            }

            #[track_caller]
            pub(crate) fn swap(&self, value: $value, order: Ordering) -> $value {
                self.write(order, |order| self.atomic.swap(value, order), |_| value)
            }

            #[track_caller]
            pub(crate) fn compare_exchange(
                &self,
                current: $value,
                new: $value,
                success: Ordering,
                failure: Ordering,
            ) -> Result<$value, $value> {
                let (success, failure) = sites::orderings(Location::caller(), success, failure);
                let result = self.atomic.compare_exchange(current, new, success, failure);
                self.wrote(Location::caller(), result.map_or_else(|found| found, |_| new));
                result
            }

            #[track_caller]
            pub(crate) fn fetch_update(
                &self,
                success: Ordering,
                failure: Ordering,
                mut update: impl FnMut($value) -> Option<$value>,
            ) -> Result<$value, $value> {
                let site = Location::caller();
                let mut current = self.read(site, sites::orderings(site, success, failure).1);
                loop {
                    let new = update(current).ok_or(current)?;
                    match self.compare_exchange(current, new, success, failure) {
                        Ok(old) => return Ok(old),
                        Err(found) => current = found,
                    }
                }
            }

            fn read(&self, site: Site, order: Ordering) -> $value {
                self.history.life.check();
                let Some(side) = race::side() else { return self.atomic.load(order) };
                let may_be_stale = self.history.has_written[side.other().index()].get();
                let value = if may_be_stale && !race::has_stale_loads_left() {
                    // An exchange always finds the latest value.
                    let absent = $unlike(self.latest.get());
                    let result = self.atomic.compare_exchange(absent, absent, order, order);
                    result.unwrap_or_else(|found| found)
                } else {
                    self.atomic.load(order)
                };
                if value != self.latest.get() {
                    race::count_stale_load();
                }
                self.history.note_load(side);
                self.history.note_site(side, site);
                value
            }

            #[track_caller]
            fn write(
                &self,
                order: Ordering,
                access: impl FnOnce(Ordering) -> $value,
                new: impl FnOnce($value) -> $value,
            ) -> $value {
                let old = access(sites::orderings(Location::caller(), order, Relaxed).0);
                self.wrote(Location::caller(), new(old));
                old
            }

            fn wrote(&self, site: Site, latest: $value) {
                self.latest.set(latest);
                if let Some(side) = race::side() {
                    self.history.note_write(side);
                    self.history.note_site(side, site);
                }
            }
        }
    };
}

macro_rules! integer {
    ($name:ident, $value:ty) => {
        atomic!($name, $value, std::ops::Not::not);
        integer!($name, $value, fetch_add: <$value>::wrapping_add, fetch_sub: <$value>::wrapping_sub);
        integer!($name, $value, fetch_max: Ord::max, fetch_min: Ord::min);
        integer!($name, $value, fetch_or: std::ops::BitOr::bitor, fetch_and: std::ops::BitAnd::bitand);
    };
    ($name:ident, $value:ty, $($method:ident: $operation:expr),+) => {
        #[allow(dead_code, reason = "not every type has a use for every method")]
        impl $name {$(
            #[track_caller]
            pub(crate) fn $method(&self, value: $value, order: Ordering) -> $value {
                self.write(order, |order| self.atomic.$method(value, order), |old| $operation(old, value))
            }
        )+}
    };
}

atomic!(AtomicBool, bool, std::ops::Not::not);
atomic!(AtomicPtr<T>, *mut T, |pointer: *mut T| pointer.map_addr(|bits| !bits));
integer!(AtomicI64, i64);
integer!(AtomicU16, u16);
integer!(AtomicU32, u32);
integer!(AtomicU64, u64);
integer!(AtomicUsize, usize);
