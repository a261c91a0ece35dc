//! Lets a thread sleep until a waker is called.

use std::sync::Arc;
use std::task::{Wake, Waker};

use super::thread;

/// Returns a waker that unparks the calling thread.
pub(crate) fn thread_waker() -> Waker {
    struct Unpark(thread::Thread);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    Arc::new(Unpark(thread::current())).into()
}
