//! The freeze tests' side of the `sync` shim: real atomics, on which each access is a step.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{self, Ordering};

use super::harness::step;

#[derive(Default)]
#[repr(transparent)]
pub(crate) struct Stepping<A>(A);

impl<A> Deref for Stepping<A> {
    type Target = A;

    fn deref(&self) -> &A {
        step();
        &self.0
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

            /// Has a step before its load, and another before each CAS.
            #[allow(dead_code, reason = "not every type has a use for it")]
            pub(crate) fn fetch_update(
                &self,
                success: Ordering,
                failure: Ordering,
                mut update: impl FnMut($value) -> Option<$value>,
            ) -> Result<$value, $value> {
                self.deref().fetch_update(success, failure, |old| update(old).inspect(|_| step()))
            }
        }
    )+};
}

stepping!(AtomicBool: bool, AtomicPtr<T>: *mut T, AtomicI64: i64, AtomicUsize: usize);
stepping!(AtomicU16: u16, AtomicU32: u32, AtomicU64: u64);
