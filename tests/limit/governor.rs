//! The token bucket beside governor, on the same random requests. They differ in three ways.

use std::num::NonZeroU32;
use std::time::Duration;

use governor::clock::{Clock as _, FakeRelativeClock};
use governor::middleware::NoOpMiddleware;
use governor::nanos::Nanos;
use governor::state::{InMemoryState, NotKeyed};
use millpond::{Algorithm, Limiter, ManualClock, Quota};

use crate::support::*;

struct Pair {
    ours: Limiter,
    theirs:
        governor::RateLimiter<NotKeyed, InMemoryState, FakeRelativeClock, NoOpMiddleware<Nanos>>,
    clocks: (ManualClock, FakeRelativeClock),
}

/// A pass, or else the wait if there is one.
type Outcome = Result<(), Option<Duration>>;

impl Pair {
    fn new(per_second: u32, burst: u32) -> Self {
        let quota = Quota::per_second(per_second.into()).with_burst(burst.into());
        let (ours, clock) = single(Algorithm::TokenBucket, quota);
        let quota = governor::Quota::per_second(per_second.try_into().unwrap())
            .allow_burst(burst.try_into().unwrap());
        let fake = FakeRelativeClock::default();
        let theirs = governor::RateLimiter::direct_with_clock(quota, fake.clone());
        Self { ours, theirs, clocks: (clock, fake) }
    }

    fn advance(&self, by: Duration) {
        self.clocks.0.advance(by);
        self.clocks.1.advance(by);
    }

    fn ask(&self, cost: u32) -> (Outcome, Outcome) {
        let ours = self.ours.try_acquire_n(cost.into());
        let theirs = match self.theirs.check_n(NonZeroU32::new(cost).unwrap()) {
            Ok(answer) => answer.map_err(|denial| Some(denial.wait_time_from(self.clocks.1.now()))),
            Err(_) => Err(None),
        };
        (if ours.is_allowed() { Ok(()) } else { Err(ours.retry_after()) }, theirs)
    }
}

#[test]
fn they_agree_when_a_token_takes_whole_nanoseconds() {
    let mut rng = fastrand::Rng::with_seed(5);
    for _ in 0..200 {
        let (rate, burst) = ([1, 2, 5, 40, 1000, 1_000_000][rng.usize(..6)], rng.u32(1..30));
        let pair = Pair::new(rate, burst);
        for _ in 0..200 {
            let tokens = [0.0, rng.f64(), rng.f64() * 2.0 * f64::from(burst)][rng.usize(..3)];
            pair.advance((secs(1) / rate).mul_f64(tokens));
            let (ours, theirs) = pair.ask([1, rng.u32(1..=burst + 1)][rng.usize(..2)]);
            assert_eq!(ours, theirs, "{rate} a second, burst {burst}");
        }
    }
}

/// governor rounds the time per token down to a nanosecond, so it runs fast.
#[test]
fn governor_rounds_its_rate_up() {
    let pair = Pair::new(600_000_000, 2_000_000_000);
    assert_eq!(pair.ask(2_000_000_000), (Ok(()), Ok(())));
    pair.advance(secs(1));
    assert_eq!(pair.ask(1_000_000_000), (Err(Some(NANO * 666_666_667)), Ok(())));
}

/// The same rounding makes its waits short, by under a nanosecond a token.
#[test]
fn governor_waits_a_little_less() {
    let pair = Pair::new(3, 3);
    assert_eq!(pair.ask(3), (Ok(()), Ok(())));
    assert_eq!(pair.ask(3), (Err(Some(secs(1))), Err(Some(secs(1) - NANO))));
}

/// A token takes governor at least a nanosecond, so above 10^9 a second it runs slow.
#[test]
fn governor_stops_at_a_token_a_nanosecond() {
    let pair = Pair::new(3_000_000_000, 3_000_000_000);
    assert_eq!(pair.ask(3_000_000_000), (Ok(()), Ok(())));
    pair.advance(secs(1));
    assert_eq!(pair.ask(3_000_000_000), (Ok(()), Err(Some(secs(2)))));
}
