//! The part of `std::thread` that the `sync` shim offers. Within a race, parking gives up the turn.

use std::pin::pin;
use std::task::{Context, Poll};

use super::scheduler::Runner;
use crate::sync::thread_waker;

pub(crate) struct Thread(Option<Runner>);

impl Thread {
    pub(crate) fn unpark(&self) {
        self.0.iter().for_each(Runner::unpark);
    }
}

pub(crate) fn current() -> Thread {
    Thread(Runner::current())
}

pub(crate) fn park() {
    Runner::current().expect("outside a race, nobody could unpark this thread").park();
}

/// Polls the future only when it has been woken.
pub(super) fn block_on<F: Future>(future: F) -> F::Output {
    let (mut future, waker) = (pin!(future), thread_waker());
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => park(),
        }
    }
}
