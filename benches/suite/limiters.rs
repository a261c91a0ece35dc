//! Each limiter in its best ordinary set-up. All read the CPU's counter for the time.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::hint::black_box;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, Mutex};

use dashmap::DashMap;
use foldhash::fast::RandomState as Foldhash;
use governor::RateLimiter;
use governor::clock::DefaultClock;
use governor::middleware::StateInformationMiddleware;
use governor::state::keyed::DashMapStateStore;
use millpond::{Algorithm, Composite, ConcurrencyLimiter, Limiter, LimiterBuilder, Quota};
use tokio::sync::Semaphore;

use super::caches::{Key, lock};
use super::drive::subject;
use super::keys::names;
use super::row::Contender;

const FITS: &str = "the quota fits";

pub fn single(algorithm: Algorithm, quota: Quota) -> Contender {
    Contender::new("millpond", move || {
        let limiter = Limiter::builder(quota).algorithm(algorithm).build().expect(FITS);
        subject(move |_| limiter.try_acquire().is_allowed())
    })
}

/// The other rows read only `is_allowed`, so the compiler may drop the rest of the decision.
pub fn single_kept(quota: Quota) -> Contender {
    Contender::new("millpond", move || {
        let limiter = Limiter::builder(quota).build().expect(FITS);
        subject(move |_| black_box(limiter.try_acquire()).is_allowed())
    })
}

pub fn striped(quota: Quota) -> Contender {
    Contender::new("millpond", move || {
        let limiter = Limiter::builder(quota).build_striped().expect(FITS);
        subject(move |_| limiter.try_acquire().is_allowed())
    })
}

pub fn keyed(algorithm: Algorithm, quota: Quota, max_keys: u32) -> Contender {
    keyed_from(Limiter::builder(quota).algorithm(algorithm), max_keys)
}

pub fn keyed_from(builder: LimiterBuilder, max_keys: u32) -> Contender {
    Contender::new("millpond", move || {
        let limiter = builder.clone().build_keyed::<u64>(max_keys as usize).expect(FITS);
        subject(move |key| limiter.try_acquire(&u64::from(key)).is_allowed())
    })
}

/// It is built with another quota, and then changed to this one.
pub fn keyed_changed(quota: Quota, max_keys: u32) -> Contender {
    Contender::new("millpond", move || {
        let builder = Limiter::builder(Quota::per_second(7));
        let limiter = builder.build_keyed::<u64>(max_keys as usize).expect(FITS);
        limiter.set_quota(quota).expect(FITS);
        subject(move |key| limiter.try_acquire(&u64::from(key)).is_allowed())
    })
}

pub fn keyed_strings(quota: Quota, count: u32) -> Contender {
    Contender::new("millpond", move || {
        let limiter =
            Limiter::builder(quota).build_keyed::<String>(2 * count as usize).expect(FITS);
        let names = names(count);
        subject(move |key| limiter.try_acquire(&names[key as usize]).is_allowed())
    })
}

pub fn keyed_addresses_with_stats(quota: Quota, max_keys: u32) -> Contender {
    Contender::new("millpond", move || {
        let limiter = Limiter::builder(quota).stats().build_keyed(max_keys as usize).expect(FITS);
        subject(move |key| limiter.try_acquire(&address(key)).is_allowed())
    })
}

fn address(key: u32) -> IpAddr {
    Ipv4Addr::from_bits(key).into()
}

pub fn two_keyed(quota: Quota, max_keys: u32) -> Contender {
    Contender::new("millpond", move || {
        let keyed = || Limiter::builder(quota).build_keyed::<u64>(max_keys as usize).expect(FITS);
        let limits = Composite::<u64>::new().limit("first", keyed()).limit("second", keyed());
        subject(move |key| limits.try_acquire(&key.into()).is_allowed())
    })
}

/// The actual cost is by turns below the estimate and above it, so every settlement writes.
pub fn keyed_settling(quota: Quota, max_keys: u32) -> Contender {
    Contender::new("millpond", move || {
        let limiter = Limiter::builder(quota).build_keyed::<u64>(max_keys as usize).expect(FITS);
        subject(move |key| {
            let (key, actual) = (u64::from(key), if key % 2 == 0 { 1 } else { 3 });
            limiter.reserve(&key, 2).map(|receipt| limiter.settle(&key, receipt, actual)).is_ok()
        })
    })
}

/// Every call brings the quota, as if it had just been looked up.
pub fn keyed_on_plan(quota: Quota, max_keys: u32) -> Contender {
    Contender::new("millpond", move || {
        let builder = Limiter::builder(Quota::per_second(7));
        let limiter = builder.build_keyed::<u64>(max_keys as usize).expect(FITS);
        subject(move |key| {
            let on_plan = limiter.with_quota(black_box(quota)).expect(FITS);
            on_plan.try_acquire(&u64::from(key)).is_allowed()
        })
    })
}

/// Takes a permit, and drops it.
pub fn concurrency(limit: u32) -> Contender {
    Contender::new("millpond", move || {
        let limiter = ConcurrencyLimiter::new(limit.into());
        subject(move |_| limiter.try_acquire().is_some())
    })
}

/// With owned permits, which like ours can outlive a borrow.
pub fn semaphore(limit: u32) -> Contender {
    Contender::new("tokio Semaphore", move || {
        let semaphore = Arc::new(Semaphore::new(limit as usize));
        subject(move |_| semaphore.clone().try_acquire_owned().is_ok())
    })
}

/// A hasher that governor is run with.
pub trait GovernorHasher: BuildHasher + Clone + Default + Send + Sync + 'static {
    const NAME: &'static str;
}

pub type Sip = std::hash::RandomState;
pub type Fold = Foldhash;

impl GovernorHasher for Sip {
    const NAME: &'static str = "governor";
}

impl GovernorHasher for Fold {
    const NAME: &'static str = "governor, foldhash";
}

pub fn governor(quota: Quota) -> Contender {
    Contender::new("governor", move || {
        let limiter = RateLimiter::direct(governor_quota(quota));
        subject(move |_| limiter.check().is_ok())
    })
}

/// With the middleware that tells what is left, as our decision does.
pub fn governor_kept(quota: Quota) -> Contender {
    Contender::new("governor, with its state", move || {
        let limiter = RateLimiter::direct(governor_quota(quota))
            .with_middleware::<StateInformationMiddleware>();
        subject(move |_| black_box(limiter.check()).is_ok())
    })
}

pub fn governor_keyed<S: GovernorHasher>(quota: Quota) -> Contender {
    Contender::new(S::NAME, move || {
        let limiter = governor_map::<u64, S>(quota);
        subject(move |key| limiter.check_key(&key.into()).is_ok())
    })
}

pub fn governor_addresses(quota: Quota) -> Contender {
    Contender::new(Fold::NAME, move || {
        let limiter = governor_map::<IpAddr, Fold>(quota);
        subject(move |key| limiter.check_key(&address(key)).is_ok())
    })
}

/// Two checks, of two limiters or of one. Their keys have a type of their own, so that they share no
/// code with `governor_keyed`.
pub fn governor_twice<const LIMITERS: usize>(quota: Quota) -> Contender {
    Contender::new(Fold::NAME, move || {
        let limiters = [(); LIMITERS].map(|()| governor_map::<Id<LIMITERS>, Fold>(quota));
        subject(move |key| {
            (0..2).all(|check| limiters[check % LIMITERS].check_key(&Id(key.into())).is_ok())
        })
    })
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Id<const KIND: usize>(u64);

pub fn governor_strings<S: GovernorHasher>(quota: Quota, count: u32) -> Contender {
    Contender::new(S::NAME, move || {
        let (limiter, names) = (governor_map::<String, S>(quota), names(count));
        subject(move |key| limiter.check_key(&names[key as usize]).is_ok())
    })
}

/// governor drops keys only when told to. One call in `max_keys` tells it.
pub fn governor_swept<S: GovernorHasher>(quota: Quota, max_keys: u32) -> Contender {
    assert!(max_keys.is_power_of_two());
    Contender::new(S::NAME, move || {
        // With a type of key of its own, so that it shares no code with `governor_keyed`.
        let limiter = governor_map::<i64, S>(quota);
        subject(move |key| {
            if key & (max_keys - 1) == 0 {
                limiter.retain_recent();
            }
            limiter.check_key(&key.into()).is_ok()
        })
    })
}

fn governor_map<K: Key, S: GovernorHasher>(
    quota: Quota,
) -> RateLimiter<K, DashMapStateStore<K, S>, DefaultClock> {
    RateLimiter::dashmap_with_hasher(governor_quota(quota), S::default())
}

fn governor_quota(quota: Quota) -> governor::Quota {
    let narrow = |count| u32::try_from(count).expect(FITS);
    governor::Quota::with_period(quota.period() / narrow(quota.count()))
        .expect(FITS)
        .allow_burst(narrow(quota.burst()).try_into().expect(FITS))
}

/// The token bucket that people write by hand, behind a mutex.
pub fn mutex_bucket(quota: Quota) -> Contender {
    Contender::new("mutex bucket", move || {
        let (clock, burst) = (quanta::Clock::new(), quota.burst() as f64);
        let per_nanosecond = quota.count() as f64 / quota.period().as_nanos() as f64;
        let state = Mutex::new((burst, clock.raw()));
        subject(move |_| {
            let now = clock.raw();
            let (tokens, refilled_at) = &mut *lock(&state);
            let refill = clock.delta_as_nanos(*refilled_at, now) as f64 * per_nanosecond;
            *refilled_at = now.max(*refilled_at);
            *tokens = burst.min(*tokens + refill);
            let is_allowed = *tokens >= 1.0;
            *tokens -= f64::from(is_allowed);
            is_allowed
        })
    })
}

/// The sliding log that people write by hand: a queue of times for each key, behind a mutex.
pub fn mutex_logs(quota: Quota) -> Contender {
    Contender::new("DashMap of Mutex<VecDeque>", move || {
        let (clock, period) = (quanta::Clock::new(), quota.period().as_nanos() as u64);
        let logs = DashMap::<u64, Mutex<VecDeque<u64>>, Foldhash>::default();
        subject(move |key| {
            let key = u64::from(key);
            let entry = logs.get(&key).unwrap_or_else(|| logs.entry(key).or_default().downgrade());
            let (now, mut log) = (clock.raw(), lock(&entry));
            while log.front().is_some_and(|&oldest| clock.delta_as_nanos(oldest, now) >= period) {
                log.pop_front();
            }
            let is_allowed = (log.len() as u64) < quota.count();
            if is_allowed {
                log.push_back(now);
            }
            is_allowed
        })
    })
}
