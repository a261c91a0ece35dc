//! Limiters on manual clocks, and small things that every module needs.

use std::sync::Barrier;
use std::time::Duration;

use millpond::{
    Algorithm, Clock, Decision, Limiter, LimiterBuilder, ManualClock, Quota, RateLimit,
};

pub const KEY: &u64 = &7;
pub const NANO: Duration = Duration::from_nanos(1);
pub const YEAR: Duration = secs(365 * 86_400);

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

pub fn builder(algorithm: Algorithm, quota: Quota) -> (LimiterBuilder, ManualClock) {
    let clock = ManualClock::new();
    (Limiter::builder(quota).algorithm(algorithm).clock(clock.clone()), clock)
}

pub fn single(algorithm: Algorithm, quota: Quota) -> (Limiter, ManualClock) {
    let (builder, clock) = builder(algorithm, quota);
    (builder.build().unwrap(), clock)
}

pub type AnyLimiter = Box<dyn RateLimit<u64>>;

/// The ways of keeping one key's state, which must all answer alike.
#[derive(Clone, Copy, Debug)]
pub enum Shape {
    Single,
    Keyed,
    /// A single limiter that was built with another quota, and then changed.
    Changed,
    /// A keyed limiter with another quota, to which each call brings this one.
    Plan,
}

impl Shape {
    pub const ALL: [Self; 4] = [Self::Single, Self::Keyed, Self::Changed, Self::Plan];

    pub fn build(self, algorithm: Algorithm, quota: Quota, clock: impl Clock) -> AnyLimiter {
        let first =
            if matches!(self, Self::Single | Self::Keyed) { quota } else { Quota::per_day(3) };
        let builder = Limiter::builder(first).algorithm(algorithm).clock(clock);
        match self {
            Self::Single | Self::Changed => {
                let limiter = builder.build().unwrap();
                limiter.set_quota(quota).unwrap();
                Box::new(limiter)
            }
            Self::Keyed => Box::new(builder.build_keyed::<u64>(100).unwrap()),
            Self::Plan => {
                Box::new(builder.build_keyed::<u64>(100).unwrap().with_quota(quota).unwrap())
            }
        }
    }
}

/// A limiter of each shape, each on its own clock.
pub fn shapes(
    algorithm: Algorithm,
    quota: Quota,
) -> impl Iterator<Item = (AnyLimiter, ManualClock)> {
    Shape::ALL.into_iter().map(move |shape| {
        let clock = ManualClock::new();
        (shape.build(algorithm, quota, clock.clone()), clock)
    })
}

pub fn algorithms() -> impl Iterator<Item = Algorithm> + Clone {
    Algorithm::ALL.iter().copied()
}

/// A builder for every algorithm.
pub fn builders(quota: Quota) -> impl Iterator<Item = (Algorithm, LimiterBuilder, ManualClock)> {
    algorithms().map(move |algorithm| {
        let (builder, clock) = builder(algorithm, quota);
        (algorithm, builder, clock)
    })
}

/// How many single requests pass at one instant.
pub fn at_once(algorithm: Algorithm, count: u64) -> u64 {
    if algorithm == Algorithm::LeakyBucket { 1 } else { count }
}

pub fn passed(requests: u64, mut ask: impl FnMut() -> Decision) -> u64 {
    (0..requests).filter(|_| ask().is_allowed()).count() as u64
}

/// Runs `work` on four threads that start together, and adds up the results.
pub fn on_threads(work: impl Fn(u64) -> u64 + Sync) -> u64 {
    let (start, work) = (&Barrier::new(4), &work);
    std::thread::scope(|scope| {
        let threads = [0, 1, 2, 3].map(|number| {
            scope.spawn(move || {
                start.wait();
                work(number)
            })
        });
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    })
}

/// Every key of this type has the same hash.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Colliding(pub u8);

impl std::hash::Hash for Colliding {
    fn hash<H: std::hash::Hasher>(&self, _: &mut H) {}
}
