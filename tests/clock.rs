//! The default clock, on a machine that sleeps and whose system time is stepped.
//!
//! This program defines `clock_gettime`, so the standard library and the crate both read its times.

#![cfg(all(target_os = "linux", target_env = "gnu", target_pointer_width = "64"))]
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::time::{Duration, UNIX_EPOCH};

use millpond::{Algorithm, Cache, Limiter, Quota};

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;

static SLEPT: AtomicI64 = AtomicI64::new(0);
static STEPPED: AtomicI64 = AtomicI64::new(0);

#[unsafe(no_mangle)]
extern "C" fn clock_gettime(clock: c_int, time: &mut [i64; 2]) -> c_int {
    const REALTIME: c_int = 0;
    const BOOTTIME: c_int = 7;
    unsafe extern "C" {
        safe fn __clock_gettime(clock: c_int, time: &mut [i64; 2]) -> c_int;
    }
    let status = __clock_gettime(clock, time);
    time[0] += match clock {
        REALTIME => SLEPT.load(SeqCst) + STEPPED.load(SeqCst),
        BOOTTIME => SLEPT.load(SeqCst),
        _ => 0,
    };
    status
}

/// Adds seconds to `SLEPT` or `STEPPED`, and waits until the default clock must have noticed.
fn pass(kind: &AtomicI64, seconds: i64) {
    kind.fetch_add(seconds, SeqCst);
    std::thread::sleep(Duration::from_millis(10));
}

fn unix_time() -> i64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs() as i64
}

/// Runs `test` alone, at noon UTC, for a sleep and for a step in each direction.
fn for_each_upset(test: impl Fn(&AtomicI64, i64)) {
    static MACHINE: Mutex<()> = Mutex::new(());
    let _alone = MACHINE.lock();
    for (kind, seconds) in [(&SLEPT, 2 * HOUR), (&STEPPED, 2 * HOUR), (&STEPPED, -2 * HOUR)] {
        pass(&STEPPED, 12 * HOUR - unix_time() % DAY);
        test(kind, seconds);
    }
}

fn is_sleep(kind: &AtomicI64) -> bool {
    std::ptr::eq(kind, &SLEPT)
}

/// The margin is for a loaded machine.
#[track_caller]
fn assert_about(time: Option<Duration>, seconds: i64) {
    let is_near = |time: Duration| time.as_secs().abs_diff(seconds as u64) < 120;
    assert!(time.is_some_and(is_near), "{time:?} is not {seconds} s");
}

#[test]
fn a_sleep_ages_entries_and_debts_and_a_step_does_not() {
    for_each_upset(|kind, seconds| {
        let (timed, plain) = (Cache::builder(9).time_to_live(10 * MINUTE).build(), Cache::new(9));
        timed.insert(1, 1);
        plain.insert_for(1, 1, 10 * MINUTE);
        let limiters = [Algorithm::TokenBucket, Algorithm::SlidingLog, Algorithm::FirstHitWindow]
            .map(|it| Limiter::builder(Quota::per_hour(1)).algorithm(it).build().unwrap());
        assert!(limiters.iter().all(|limiter| limiter.try_acquire().is_allowed()));

        pass(kind, seconds);
        assert_eq!([timed.get(&1), plain.get(&1)], [(!is_sleep(kind)).then_some(1); 2]);
        assert!(limiters.iter().all(|limiter| limiter.peek().is_allowed() == is_sleep(kind)));
    });
}

#[test]
fn aligned_windows_still_end_at_midnight() {
    for_each_upset(|kind, seconds| {
        let daily = Limiter::builder(Quota::per_day(1)).algorithm(Algorithm::FixedWindow);
        let [used, unused] = [(); 2].map(|()| daily.clone().build().unwrap());
        let monthly = Limiter::builder(Quota::per_month(1)).build().unwrap();
        assert!(used.try_acquire().is_allowed() && monthly.try_acquire().is_allowed());

        pass(kind, seconds);
        assert_about(used.peek().retry_after(), 12 * HOUR - seconds);
        assert_about(Some(unused.try_acquire().reset_after()), 12 * HOUR - seconds);
        let part_of_a_day = |wait: Duration| Duration::from_secs(wait.as_secs() % DAY as u64);
        assert_about(monthly.peek().retry_after().map(part_of_a_day), 12 * HOUR - seconds);
        pass(&SLEPT, 12 * HOUR - seconds + 1);
        assert!(used.try_acquire().is_allowed());
    });
}

#[test]
fn a_step_of_many_periods_holds_nobody_in_a_short_window() {
    for_each_upset(|kind, seconds| {
        for algorithm in [Algorithm::FixedWindow, Algorithm::SlidingCounter] {
            let limiter =
                Limiter::builder(Quota::per_minute(1)).algorithm(algorithm).build().unwrap();
            assert!(limiter.try_acquire().is_allowed());
            pass(kind, seconds - 7);
            assert!(limiter.peek().retry_after() <= Some(3 * MINUTE), "{algorithm}");
            pass(&SLEPT, 3 * 60);
            assert!(limiter.try_acquire().is_allowed(), "{algorithm}");
        }
    });
}

#[test]
fn a_wait_that_is_told_afterwards_is_long_enough() {
    for_each_upset(|kind, seconds| {
        for algorithm in [Algorithm::FixedWindow, Algorithm::SlidingCounter] {
            // The window has just begun, so a step back leads to a time before it.
            pass(&STEPPED, 6 * HOUR - unix_time() % (6 * HOUR));
            let limiter = Limiter::builder(Quota::new(1, 6 * 60 * MINUTE)).algorithm(algorithm);
            let limiter = limiter.build().unwrap();
            assert!(limiter.try_acquire().is_allowed());
            pass(kind, seconds);
            pass(&SLEPT, limiter.peek().retry_after().unwrap().as_secs() as i64 + 1);
            assert!(limiter.try_acquire().is_allowed(), "{algorithm}, {seconds} s");
        }
    });
}

#[cfg(feature = "serde")]
#[test]
fn a_restart_keeps_the_lockouts_and_lifetimes_that_began_afterwards() {
    for_each_upset(|kind, seconds| {
        let builder = Limiter::builder(Quota::per_hour(1)).lockout(90 * MINUTE);
        let new_limiter = || builder.clone().build_keyed::<u8>(9).unwrap();
        let new_cache = || Cache::<u8, u8>::builder(9).time_to_live(30 * MINUTE).build();
        let (limiter, cache) = (new_limiter(), new_cache());

        pass(kind, seconds);
        assert!(limiter.try_acquire(&1).is_allowed() && limiter.try_acquire(&1).is_locked_out());
        cache.insert(1, 1);
        let snapshots = (limiter.snapshot(), cache.snapshot());
        pass(&SLEPT, 10 * 60);

        let (limiter, cache) = (new_limiter(), new_cache());
        limiter.restore(snapshots.0).unwrap();
        cache.restore(snapshots.1).unwrap();
        assert_about(limiter.peek(&1).retry_after(), 80 * 60);
        assert_about(cache.time_left(&1), 20 * 60);
    });
}
