//! The striped limiter's stated bounds.

use millpond::Algorithm::TokenBucket;
use millpond::{Clock, ManualClock, Quota, StripedLimiter};

use crate::model::conforms;
use crate::support::*;

fn striped(quota: Quota) -> (StripedLimiter, ManualClock) {
    let (builder, clock) = builder(TokenBucket, quota);
    (builder.build_striped().unwrap(), clock)
}

#[test]
fn one_thread_or_many_get_exactly_the_burst() {
    for count in [0, 1, 127, 128, 1001, 20_003] {
        let [alone, shared, whole] = [(); 3].map(|()| striped(Quota::per_hour(count)).0);
        assert_eq!(passed(count + 9, || alone.try_acquire()), count);
        assert_eq!(on_threads(|_| passed(count / 3 + 9, || shared.try_acquire())), count);
        assert_eq!(whole.try_acquire_n(u64::MAX).retry_after(), None);
        whole.refund(whole.reserve(count).unwrap());
        assert_eq!(whole.peek().remaining(), count);
    }
}

#[test]
fn it_never_admits_more_than_one_bucket_and_its_waits_are_true() {
    let mut rng = fastrand::Rng::with_seed(8);
    for burst in [5, 300, 1000, 20_000] {
        let quota = Quota::per_second(1024).with_burst(burst);
        let ((limiter, clock), mut admitted) = (striped(quota), Vec::new());
        for _ in 0..2000 {
            clock.advance(ms([0, 0, rng.u64(..3), rng.u64(..burst)][rng.usize(..4)]));
            let cost = [1, 1, rng.u64(1..=burst)][rng.usize(..3)];
            if let Some(wait) = limiter.try_acquire_n(cost).retry_after() {
                clock.advance(wait - NANO);
                assert!(!limiter.try_acquire_n(cost).is_allowed());
                clock.advance(NANO);
                assert!(limiter.try_acquire_n(cost).is_allowed());
            }
            admitted.push((clock.now(), cost));
        }
        // A token here is not whole nanoseconds, so it may come a nanosecond early.
        assert!(conforms(
            TokenBucket,
            Quota::new(1024, secs(1) - 1024 * NANO).with_burst(burst),
            &admitted
        ));
    }
}

#[test]
fn the_sustained_rate_is_whole() {
    let (limiter, clock) = striped(Quota::per_second(10_000));
    assert!(limiter.try_acquire_n(10_000).is_allowed());
    let admitted = (0..100).map(|_| {
        clock.advance(ms(10));
        passed(300, || limiter.try_acquire())
    });
    assert_eq!(admitted.sum::<u64>(), 10_000);
}

#[test]
fn an_open_batch_adds_nothing_to_a_later_burst_and_holds_back_little() {
    for opening in [1, 2, 17, 31, 32] {
        let (limiter, clock) = striped(Quota::per_second(12_800));
        assert_eq!(passed(opening, || limiter.try_acquire()), opening);
        clock.advance(secs(60));
        let burst = passed(13_000, || limiter.try_acquire());
        assert!((12_800 - 30..=12_800).contains(&burst), "{burst}");
    }
}
