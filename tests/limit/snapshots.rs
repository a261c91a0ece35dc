//! Saving a limiter's debts, and taking them up after a restart.

use millpond::Algorithm::{FixedWindow, SlidingLog, TokenBucket};
use millpond::{Clock, KeyedLimiter, Limiter, LimiterSnapshot, ManualClock, Overflow, Quota};

use crate::model::Answer;
use crate::support::*;

const TEN: Quota = Quota::per_minute(10);
const SAMPLE: &str = include_str!("snapshots/1-mixed.json");

/// Writes and reads the snapshot with field names and without them.
pub fn through_every_format<K: serde::Serialize + serde::de::DeserializeOwned>(
    snapshot: LimiterSnapshot<K>,
) -> LimiterSnapshot<K> {
    let snapshot: LimiterSnapshot<K> =
        serde_json::from_value(serde_json::to_value(snapshot).unwrap()).unwrap();
    postcard::from_bytes(&postcard::to_allocvec(&snapshot).unwrap()).unwrap()
}

#[test]
fn a_limiter_that_restarts_answers_as_one_that_does_not() {
    let mut rng = fastrand::Rng::with_seed(12);
    for (algorithm, builder, clock) in builders(TEN) {
        let builder = builder.lockout(secs(45));
        let keyed = || builder.clone().build_keyed::<u64>(9).unwrap();
        let single = || builder.clone().build().unwrap();
        clock.advance(ms(12_345));
        let (steady, mut restarted, mut alone) = (keyed(), keyed(), single());
        for step in 0..400 {
            let saved = (
                through_every_format(restarted.snapshot()),
                through_every_format(alone.snapshot()),
            );
            clock.advance(ms([0, rng.u64(..30_000)][rng.usize(..2)]));
            if rng.bool() {
                (restarted, alone) = (keyed(), single());
                restarted.restore(saved.0).unwrap();
                alone.restore(saved.1).unwrap();
            }
            let cost = rng.u64(..6);
            if rng.u8(..20) == 0 {
                [&steady, &restarted].into_iter().for_each(|it| it.charge(KEY, 5 * cost));
                alone.charge(5 * cost);
            }
            let expected = Answer::from(steady.try_acquire_n(KEY, cost));
            let answers = [restarted.try_acquire_n(KEY, cost), alone.try_acquire_n(cost)];
            assert_eq!(answers.map(Answer::from), [expected; 2], "{algorithm}, {step}");
        }
    }
}

#[test]
fn a_drained_key_gets_nothing_from_a_restart_with_any_algorithm() {
    for (old, new) in algorithms().flat_map(|old| algorithms().map(move |new| (old, new))) {
        let (builder, clock) = builder(old, TEN);
        let before = builder.clone().overflow(Overflow::Share(4)).build_keyed::<u64>(2).unwrap();
        (0..3).for_each(|key| assert!(before.try_acquire_n(&key, 10).is_allowed()));
        let after = builder.algorithm(new).build_keyed::<u64>(9).unwrap();
        after.restore(through_every_format(before.snapshot())).unwrap();
        // The last key was on an overflow budget, and the hash seed is new.
        assert!((0..3).all(|key| !after.try_acquire(&key).is_allowed()), "{old} to {new}");
        clock.advance(secs(120));
        assert!((0..3).all(|key| after.try_acquire_n(&key, 10).is_allowed()), "{old} to {new}");
    }
}

#[test]
fn a_restore_adds_to_what_is_there_under_the_new_quota() {
    for algorithm in algorithms().filter(|&each| at_once(each, 2) == 2) {
        let (before, _) = single(algorithm, TEN);
        let (after, _) = single(algorithm, Quota::per_minute(25));
        assert!(before.try_acquire_n(7).is_allowed() && after.try_acquire_n(4).is_allowed());
        after.restore(before.snapshot()).unwrap();
        assert_eq!(after.peek().remaining(), 14, "{algorithm}");
    }
}

#[test]
fn no_lockout_or_pause_ends_even_if_its_key_finds_no_room() {
    for (algorithm, builder, clock) in builders(TEN) {
        let before = builder.clone().build_keyed::<u64>(9).unwrap();
        (0..3).for_each(|key| before.pause(&key, secs(600)).unwrap());
        before.pause_all(secs(100));
        let after = builder.overflow(Overflow::Share(1)).build_keyed::<u64>(1).unwrap();
        after.restore(through_every_format(before.snapshot())).unwrap();
        clock.advance(secs(599));
        assert!((0..3).all(|key| after.try_acquire(&key).is_locked_out()), "{algorithm}");
        clock.advance(secs(1));
        assert!(after.try_acquire(&0).is_allowed());

        before.pause_all(secs(100));
        after.restore(before.snapshot()).unwrap();
        assert_eq!(after.peek(&9).retry_after().map(|wait| wait >= secs(100)), Some(true));
    }
}

#[test]
fn a_clock_that_is_behind_the_snapshot_forgives_nothing() {
    for (algorithm, builder, clock) in builders(TEN) {
        clock.advance(YEAR);
        let before = builder.clone().build().unwrap();
        assert!(before.try_acquire_n(10).is_allowed());
        let after = builder.clock(ManualClock::new()).build().unwrap();
        after.restore(before.snapshot()).unwrap();
        assert!(after.peek().retry_after().is_some_and(|wait| wait <= secs(120)), "{algorithm}");
    }
}

#[test]
fn stripes_save_and_take_over_a_debt() {
    let (builder, clock) = builder(TokenBucket, Quota::per_minute(6000));
    let [before, after] = [(); 2].map(|()| builder.clone().build_striped().unwrap());
    assert!(before.try_acquire_n(4000).is_allowed());
    let saved = through_every_format(before.snapshot());
    clock.advance(secs(10));
    after.restore(saved).unwrap();
    assert_eq!(after.peek().remaining(), 3000);

    let paused = builder.build().unwrap();
    paused.pause(secs(9));
    assert!(after.restore(paused.snapshot()).unwrap_err().to_string().contains("pause"));
}

/// The clock shows half a minute after the sample was taken.
fn for_sample(algorithm: millpond::Algorithm) -> KeyedLimiter<String> {
    let clock = ManualClock::new();
    clock.advance(secs(1_800_000_010 + 30) - clock.now());
    Limiter::builder(TEN).algorithm(algorithm).clock(clock).build_keyed(9).unwrap()
}

#[test]
fn the_sample_of_version_1_opens() {
    let limiter = for_sample(SlidingLog);
    limiter.restore(serde_json::from_str(SAMPLE).unwrap()).unwrap();
    let left = ["bucket", "window", "first hit", "counter", "log", "new"];
    assert_eq!(left.map(|key| limiter.peek(key).remaining()), [6, 6, 7, 5, 4, 8]);
    assert_eq!(limiter.peek("log").refill_after(), secs(25));
    assert_eq!(limiter.peek("locked").retry_after(), Some(secs(570)));
}

#[test]
fn a_bad_snapshot_says_why_and_changes_nothing() {
    let damages = [
        ("\"version\": 1", "\"version\": 3", "version 3"),
        ("\"quota\": \"8/min\"", "\"quota\": \"8/0s\"", "period is zero"),
        ("[5000000000, 2]", "[5000000000, 3]", "state 5"),
        ("\"current\": 3", "\"current\": 30", "sliding_counter"),
    ];
    for (good, bad, cause) in damages {
        let limiter = for_sample(FixedWindow);
        let error = limiter.restore(serde_json::from_str(&SAMPLE.replace(good, bad)).unwrap());
        assert!(error.unwrap_err().to_string().contains(cause), "{cause}");
        assert!(limiter.is_empty() && limiter.peek("new").remaining() == 10);
    }
}

/// A saved budget may stand for a million of the limiter's, so each repeat would multiply the work.
#[test]
fn a_budget_that_is_saved_twice_is_refused() {
    let builder = builder(TokenBucket, TEN).0.overflow(Overflow::Share(1));
    let [before, after] = [(); 2].map(|()| builder.clone().build_keyed::<u64>(1).unwrap());
    [1, 2].iter().for_each(|key| before.charge(key, 1));
    let mut saved = serde_json::to_value(before.snapshot()).unwrap();
    let states = saved["more"]["budgets"]["states"].as_array_mut().unwrap();
    states.push(states[0].clone());
    let error = after.restore(serde_json::from_value(saved).unwrap()).unwrap_err();
    assert!(error.to_string().contains("repeated"), "{error}");
}

#[test]
fn no_number_in_a_snapshot_can_cause_a_panic() {
    let numbers = SAMPLE.match_indices(|c: char| c.is_ascii_digit()).map(|(at, _)| at);
    for start in numbers.filter(|&at| matches!(&SAMPLE[at - 1..at], " " | "[")) {
        let rest = SAMPLE[start..].trim_start_matches(|c: char| c.is_ascii_digit());
        for (number, algorithm) in
            [0, u64::MAX].into_iter().flat_map(|it| algorithms().map(move |a| (it, a)))
        {
            let Ok(snapshot) = serde_json::from_str(&format!("{}{number}{rest}", &SAMPLE[..start]))
            else {
                continue;
            };
            let builder = builder(algorithm, TEN).0.overflow(Overflow::Share(1));
            let limiter = builder.build_keyed::<String>(9).unwrap();
            let is_restored = limiter.restore(snapshot).is_ok();
            assert_eq!(limiter.debtors().is_empty(), !is_restored);
        }
    }
}

/// The rows are what version 0.1 told each key two seconds after it wrote the samples: what was
/// left, and the seconds until all was back.
#[test]
fn what_version_0_1_wrote_opens_whole_from_json_and_postcard() {
    use millpond::Algorithm::{FirstHitWindow, LeakyBucket, SlidingCounter};
    let rows = [
        (TokenBucket, [(8, 11), (0, 203), (0, 593), (0, 53), (1, 53), (0, 86_393)]),
        (FixedWindow, [(7, 48), (0, 228), (0, 593), (0, 48), (0, 48), (0, 57_588)]),
        (FirstHitWindow, [(3, 28), (0, 233), (0, 593), (0, 53), (0, 108), (0, 86_393)]),
        (SlidingLog, [(3, 53), (0, 53), (0, 593), (0, 53), (0, 108), (0, 86_393)]),
        (SlidingCounter, [(3, 108), (0, 108), (0, 593), (0, 108), (0, 108), (0, 143_988)]),
        (LeakyBucket, [(0, 11), (0, 203), (0, 593), (0, 53), (0, 53), (0, 86_393)]),
    ];
    fn both_formats<K: serde::de::DeserializeOwned>(name: &str) -> [LimiterSnapshot<K>; 2] {
        let path = format!("{}/tests/limit/snapshots/1-{name}", env!("CARGO_MANIFEST_DIR"));
        let [json, bytes] =
            ["json", "postcard"].map(|it| std::fs::read(format!("{path}.{it}")).unwrap());
        [serde_json::from_slice(&json).unwrap(), postcard::from_bytes(&bytes).unwrap()]
    }
    let at_that_time = |algorithm| {
        let (builder, clock) = builder(algorithm, TEN);
        clock.advance(secs(1_800_000_012));
        builder
    };
    let figures = |it: millpond::Decision| (it.remaining(), it.reset_after().as_secs());
    for (algorithm, expected) in rows {
        for snapshot in both_formats(&algorithm.to_string()) {
            let limiter = at_that_time(algorithm).build_keyed::<String>(9).unwrap();
            limiter.set_key_quota("lowered", Quota::per_minute(2)).unwrap();
            limiter.restore(snapshot).unwrap();
            let plan = limiter.with_quota(Quota::per_day(100)).unwrap().peek("plan");
            let keys = ["spent", "overdrawn", "paused", "lowered", "stranger"];
            let answers = keys.map(|key| limiter.peek(key)).into_iter().chain([plan]).map(figures);
            assert_eq!(Vec::from_iter(answers), expected, "{algorithm}");
            // Whatever the lower quota had set aside comes back.
            limiter.clear_key_quota("lowered");
            assert!(!limiter.peek_n("lowered", 2).is_allowed(), "{algorithm}");
        }
    }
    for snapshot in both_formats("single") {
        let limiter = at_that_time(TokenBucket).build().unwrap();
        limiter.restore(snapshot).unwrap();
        assert_eq!(figures(limiter.peek()), (8, 11));
    }
}

#[test]
fn a_later_version_is_named_even_without_field_names() {
    let error = serde_json::from_str::<LimiterSnapshot>("[3, {}]").unwrap_err();
    assert!(error.to_string().contains("version 3"), "{error}");
}

#[test]
fn every_kind_of_snapshot_goes_through_toml() {
    fn through_toml<K: serde::Serialize + serde::de::DeserializeOwned>(
        snapshot: LimiterSnapshot<K>,
    ) -> LimiterSnapshot<K> {
        toml::from_str(&toml::to_string(&snapshot).unwrap()).unwrap()
    }
    for (algorithm, builder, _) in builders(TEN) {
        for cost in [0, 7, u64::MAX] {
            let [before, after] = [(); 2].map(|()| builder.clone().build().unwrap());
            before.charge(cost);
            after.restore(through_toml(before.snapshot())).unwrap();
            assert_eq!(after.peek().remaining(), before.peek().remaining(), "{algorithm}");

            let [before, after] = [(); 2].map(|()| builder.clone().build_keyed::<u64>(1).unwrap());
            [1, 2].iter().for_each(|key| before.charge(key, cost));
            after.restore(through_toml(before.snapshot())).unwrap();
            assert!(
                [1, 2]
                    .iter()
                    .all(|key| after.peek(key).remaining() == before.peek(key).remaining())
            );
        }
    }
}

#[test]
fn a_plan_outlives_a_restart() {
    for (algorithm, builder, clock) in builders(Quota::per_minute(100)) {
        let [before, after] = [(); 2].map(|()| builder.clone().build_keyed::<u64>(9).unwrap());
        let on_plan =
            |limiter: &KeyedLimiter<u64>| limiter.with_quota(Quota::per_day(100)).unwrap();
        assert!(on_plan(&before).try_acquire_n(KEY, 100).is_allowed());
        after.restore(through_every_format(before.snapshot())).unwrap();
        clock.advance(secs(60));
        assert_eq!(passed(100, || on_plan(&after).try_acquire(KEY)), 0, "{algorithm}");
    }
}

#[test]
fn each_shared_budget_is_restored_as_itself_however_many_there_are_now() {
    let quota = Quota::per_day(5);
    for (algorithm, builder, clock) in builders(quota) {
        for budgets in [16_384, 5000, 100_000] {
            let mut limiter = builder.clone().build_keyed::<u64>(1).unwrap();
            assert!([1, 2].iter().all(|key| limiter.try_acquire_n(key, 5).is_allowed()));
            let restart = |limiter: &KeyedLimiter<u64>| {
                let builder = builder.clone().overflow(Overflow::Share(budgets));
                let restarted = builder.build_keyed::<u64>(1).unwrap();
                restarted.restore(through_every_format(limiter.snapshot())).unwrap();
                restarted
            };
            limiter = restart(&limiter);
            assert!(!limiter.try_acquire(&2).is_allowed(), "{algorithm}");
            let served = (100..200).filter(|key| limiter.peek(key).is_allowed()).count();
            assert!(served >= 97, "{algorithm}: {served}");
            for _ in 0..4 {
                clock.advance(secs(12 * 3600));
                limiter = restart(&limiter);
            }
            assert!(limiter.peek_n(&2, 5).is_allowed(), "{algorithm}");
        }
    }
}

#[test]
fn a_budget_that_cannot_be_told_apart_is_owed_by_all_and_never_renewed() {
    for (algorithm, builder, clock) in builders(TEN) {
        let build = || builder.clone().build_keyed::<u64>(0).unwrap();
        let (before, mut after) = (build(), build());
        // Each has chosen a seed of its own by now.
        assert!(before.try_acquire_n(&1, 10).is_allowed() && after.try_acquire(&2).is_allowed());
        after.restore(before.snapshot()).unwrap();
        for step in 0..12 {
            assert!(step > 0 || (1..4).all(|key| !after.try_acquire(&key).is_allowed()));
            let restarted = build();
            restarted.restore(through_every_format(after.snapshot())).unwrap();
            assert_eq!(
                Answer::from(restarted.peek(&1)),
                Answer::from(after.peek(&1)),
                "{algorithm}"
            );
            after = restarted;
            clock.advance(secs(10));
        }
        assert!(after.peek_n(&1, 10).is_allowed(), "{algorithm}");
    }
}

#[test]
fn a_key_that_owes_nothing_is_not_saved() {
    for (_, builder, clock) in builders(TEN) {
        let limiter = builder.build_keyed::<String>(9).unwrap();
        assert!(limiter.try_acquire("paid").is_allowed());
        clock.advance(secs(180));
        assert!(limiter.try_acquire("owing").is_allowed());
        let saved = serde_json::to_string(&limiter.snapshot()).unwrap();
        assert!(saved.contains("owing") && !saved.contains("paid"), "{saved}");
    }
}
