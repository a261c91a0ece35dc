//! The `sync` shim for freeze tests and random schedules: real atomics whose accesses are steps.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{self, Ordering};

use super::before_access;

#[derive(Default)]
#[repr(transparent)]
pub(crate) struct Stepping<A>(A);

impl<A> Stepping<A> {
    fn access(&self, is_write: bool) -> &A {
        before_access(std::ptr::from_ref(self).addr(), is_write);
        &self.0
    }
}

/// Every access but `load` and `fetch_update` comes this way, and writes.
impl<A> Deref for Stepping<A> {
    type Target = A;

    fn deref(&self) -> &A {
        self.access(true)
    }
}

impl<A> DerefMut for Stepping<A> {
    fn deref_mut(&mut self) -> &mut A {
        &mut self.0
    }
}

macro_rules! stepping {
    ($($name:ident $(<$pointee:ident>)?: $value:ty),+) => {$(
        pub(crate) type $name$(<$pointee>)? = Stepping<atomic::$name$(<$pointee>)?>;

        impl$(<$pointee>)? $name$(<$pointee>)? {
            pub(crate) const fn new(value: $value) -> Self {
                Self(atomic::$name::new(value))
            }

            pub(crate) fn load(&self, ordering: Ordering) -> $value {
                self.access(false).load(ordering)
            }

            /// Has a step before its load, and another before each CAS.
            #[allow(dead_code, reason = "not every type has a use for it")]
            pub(crate) fn fetch_update(
                &self,
                success: Ordering,
                failure: Ordering,
                mut update: impl FnMut($value) -> Option<$value>,
            ) -> Result<$value, $value> {
                let update = |old| update(old).inspect(|_| _ = self.access(true));
                self.access(false).fetch_update(success, failure, update)
            }
        }
    )+};
}

stepping!(AtomicBool: bool, AtomicPtr<T>: *mut T, AtomicI64: i64, AtomicUsize: usize);
stepping!(AtomicU16: u16, AtomicU32: u32, AtomicU64: u64);
