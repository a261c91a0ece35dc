//! loom's side of the `sync` shim.

pub(crate) use loom::cell::UnsafeCell;
pub(crate) use loom::thread;

pub(crate) use super::atomics::*;
pub(crate) use super::epoch;

macro_rules! per_thread {
    (static $name:ident: $type:ty = const { $value:expr }) => {
        loom::thread_local!(static $name: $type = $value);
    };
    (static $name:ident: $type:ty = $value:expr) => {
        loom::thread_local!(static $name: $type = $value);
    };
}
pub(crate) use per_thread;

macro_rules! per_process {
    (static $name:ident: $type:ty = $value:expr) => {
        loom::lazy_static! { static ref $name: $type = $value; }
    };
}
pub(crate) use per_process;
