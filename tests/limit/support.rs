//! Limiters on manual clocks, and small things that every module needs.

use std::sync::Barrier;
use std::time::Duration;

use millpond::{Algorithm, Decision, Limiter, LimiterBuilder, ManualClock, Quota, RateLimit};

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
    AdjustableSingle,
    AdjustableKeyed,
}

impl Shape {
    pub const ALL: [Self; 4] =
        [Self::Single, Self::Keyed, Self::AdjustableSingle, Self::AdjustableKeyed];

    pub fn build(self, builder: LimiterBuilder) -> AnyLimiter {
        match self {
            Self::Single => Box::new(builder.build().unwrap()),
            Self::Keyed => Box::new(builder.build_keyed::<u64>(100).unwrap()),
            Self::AdjustableSingle => Self::Single.build(builder.adjustable()),
            Self::AdjustableKeyed => Self::Keyed.build(builder.adjustable()),
        }
    }
}

/// A limiter of each shape, each on its own clock.
pub fn shapes(
    algorithm: Algorithm,
    quota: Quota,
) -> impl Iterator<Item = (AnyLimiter, ManualClock)> {
    Shape::ALL.into_iter().map(move |shape| {
        let (builder, clock) = builder(algorithm, quota);
        (shape.build(builder), clock)
    })
}

pub fn algorithms() -> impl Iterator<Item = Algorithm> + Clone {
    Algorithm::ALL.iter().copied()
}

/// A builder for every algorithm, plain and adjustable.
pub fn builders(quota: Quota) -> impl Iterator<Item = (Algorithm, LimiterBuilder, ManualClock)> {
    algorithms().flat_map(move |algorithm| {
        [std::convert::identity, LimiterBuilder::adjustable].map(|option| {
            let (builder, clock) = builder(algorithm, quota);
            (algorithm, option(builder), clock)
        })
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
