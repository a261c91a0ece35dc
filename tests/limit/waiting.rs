//! Threads that wait.

use millpond::{Clock, Quota, WaitError};

use crate::support::*;

#[test]
fn a_wait_that_cannot_succeed_fails_at_once_and_takes_nothing() {
    for (_, builder, _) in builders(Quota::per_minute(2)) {
        let limiter = builder.max_waiters(0).build().unwrap();
        assert_eq!(limiter.acquire_within(3, secs(999)), Err(WaitError::NeverPasses));
        assert_eq!(limiter.acquire_within(2, secs(0)), Ok(()));
        let reset = limiter.peek().reset_after();
        assert_eq!(limiter.acquire_within(1, secs(29)), Err(WaitError::Deadline));
        assert_eq!(limiter.acquire(), Err(WaitError::QueueFull));
        assert_eq!(limiter.peek().reset_after(), reset);
    }
}

#[test]
fn blocked_threads_all_pass_and_none_early() {
    for (algorithm, builder, clock) in builders(Quota::per_second(1)) {
        let limiter = builder.build().unwrap();
        let mut times = std::thread::scope(|scope| {
            let waiters = [(); 4].map(|()| scope.spawn(|| limiter.acquire().map(|()| clock.now())));
            while !waiters.iter().all(|waiter| waiter.is_finished()) {
                std::thread::sleep(ms(1));
                clock.advance(ms(250));
            }
            waiters.map(|waiter| waiter.join().unwrap().unwrap())
        });
        times.sort();
        assert!((0..4).all(|turn| times[turn] >= secs(turn as u64)), "{algorithm}: {times:?}");
    }
}
