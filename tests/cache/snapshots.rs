//! Saving a cache's entries, and starting warm from them.

use std::error::Error;
use std::time::Duration;

use millpond::{Cache, CacheBuilder, Limiter, ManualClock, Policy, Quota};
use serde_json::{Value, json};

use crate::support::*;
use crate::task::Task;

/// Written at `START` plus 5 s. Every later release must open it.
const SAMPLE: &str = include_str!("snapshot-1.json");
const START: Duration = Duration::from_secs(1_700_000_000);

fn save(cache: &Cache<u64, u64>) -> String {
    serde_json::to_string(&cache.snapshot()).unwrap()
}

fn restore(cache: &Cache<u64, u64>, saved: &str) -> Result<(), Box<dyn Error>> {
    Ok(cache.restore(serde_json::from_str(saved)?)?)
}

/// A cache in a process that starts this many seconds after `START`.
fn started(builder: CacheBuilder<u64, u64>, seconds: u32) -> (Cache<u64, u64>, ManualClock) {
    let clock = ManualClock::new();
    clock.advance(START + seconds * SECOND);
    (builder.clock(clock.clone()).build(), clock)
}

fn timed() -> CacheBuilder<u64, u64> {
    Cache::builder(10)
        .time_to_live(60 * SECOND)
        .time_to_idle(30 * SECOND)
        .refresh_after(10 * SECOND)
}

fn seconds_left<const N: usize>(cache: &Cache<u64, u64>, keys: [u64; N]) -> [Option<u64>; N] {
    keys.map(|key| cache.time_left(&key).map(|left| left.as_secs()))
}

#[test]
fn this_release_writes_the_sample() {
    let (cache, clock) = started(timed(), 0);
    cache.insert(1, 10);
    cache.insert(2, 20);
    clock.advance(5 * SECOND);
    cache.insert_for(3, 30, 2 * SECOND);
    cache.insert_for(4, 40, Duration::MAX);
    cache.get(&1);
    assert_eq!(json!(cache.snapshot()), SAMPLE.parse::<Value>().unwrap());
}

#[test]
fn the_sample_opens_with_its_values_order_and_times() {
    let (cache, clock) = started(timed(), 6);
    restore(&cache, SAMPLE).unwrap();
    assert!(cache.iter().eq([(1, 10), (4, 40), (3, 30), (2, 20)]));
    assert_eq!(seconds_left(&cache, [1, 2, 3, 4]), [29, 24, 1, 29].map(Some));
    clock.advance(4 * SECOND);
    assert_eq!([1, 4].map(|key| cache.get_or_insert_with(key, || 0)), [0, 40]);
}

#[test]
fn time_goes_on_between_a_snapshot_and_its_restoring() {
    for (seconds, left) in [(7, vec![1, 4, 2]), (30, vec![1, 4]), (35, vec![])] {
        let (cache, _) = started(timed(), seconds);
        restore(&cache, SAMPLE).unwrap();
        assert_eq!((cache.len(), keys(&cache)), (left.len(), left));
    }
}

#[test]
fn an_entry_keeps_its_end_of_life_in_a_cache_with_other_settings() {
    let builder = || Cache::builder(10);
    let kinds = [
        (builder(), [54, 1, u64::MAX]),
        (builder().time_to_live(20 * SECOND), [54, 1, 20]),
        (builder().time_to_idle(9 * SECOND), [9, 1, 9]),
    ];
    for (builder, left) in kinds {
        let (cache, clock) = started(builder, 6);
        restore(&cache, SAMPLE).unwrap();
        assert_eq!(seconds_left(&cache, [1, 3, 4]), left.map(Some));
        clock.advance(SECOND);
        cache.run_pending();
        assert_eq!(cache.len(), 3);
    }
}

#[test]
fn times_carry_over_on_the_default_clock() {
    let before = Cache::builder(10).time_to_live(1000 * SECOND).build();
    fill(&before, [1]);
    let after = Cache::new(10);
    restore(&after, &save(&before)).unwrap();
    assert!((900 * SECOND..1001 * SECOND).contains(&after.time_left(&1).unwrap()));
}

#[test]
fn a_load_under_way_is_left_out_and_a_reload_is_due_again() {
    let (before, clock) = started(timed(), 0);
    fill(&before, [1]);
    clock.advance(10 * SECOND);
    let _loads =
        [1, 2].map(|key| Task::start(before.get_or_insert_with_async(key, std::future::pending())));
    let (after, _) = started(timed(), 10);
    restore(&after, &save(&before)).unwrap();
    assert_eq!((keys(&after), after.get_or_insert_with(1, || 5)), (vec![1], 5));
}

#[test]
fn an_entry_that_was_never_to_be_refreshed_is_not_due() {
    let [before, after] = [0, 1].map(|at| started(timed().refresh_after(Duration::MAX), at).0);
    fill(&before, [1]);
    restore(&after, &save(&before)).unwrap();
    assert_eq!(after.get_or_insert_with(1, || 5), 1);
}

#[test]
fn a_snapshot_larger_than_the_capacity_keeps_its_most_recent_entries() {
    for (from, to) in POLICIES.into_iter().flat_map(|from| POLICIES.map(|to| (from, to))) {
        let before = Cache::builder(2000).policy(from).build();
        fill(&before, 0..2000);
        (0..100).for_each(|key| _ = before.get(&key));
        let (after, _, removals) = observed(Cache::builder(400).policy(to));
        after.restore(before.snapshot()).unwrap();
        // The other policies know an entry's age to a 32nd of the cache.
        let oldest = if from == Policy::ExactLru { 1700 } else { 1700 + 2000 / 32 };
        assert!((0..100).chain(oldest..2000).all(|key| after.contains_key(&key)), "{from:?}");
        assert_eq!((after.len(), removals.take()), (400, vec![]));
    }
}

#[test]
fn a_restored_cache_evicts_what_the_old_one_would_have() {
    let [before, after] = [(); 2].map(|()| Cache::new(1000));
    for thread in 0..4 {
        on_threads(1, |_| fill(&before, 250 * thread..250 * thread + 250));
    }
    (0..250).for_each(|key| _ = before.get(&key));
    restore(&after, &save(&before)).unwrap();
    fill(&after, 1000..1400);
    assert_eq!(count_present(&after, (0..250).chain(750..1400)), 900);
}

#[test]
fn room_is_counted_by_weight_and_an_entry_that_could_never_fit_is_passed_over() {
    let before = Cache::new(10);
    fill(&before, [1, 5, 4, 99, 3]);
    let after = Cache::builder(10).weigher(|_, &value| value as usize).build();
    restore(&after, &save(&before)).unwrap();
    assert_eq!((keys(&after), after.weight()), (vec![3, 4], 7));
}

#[test]
fn restoring_replaces_and_evicts_nothing() {
    let before = Cache::new(10);
    fill(&before, [1, 2, 3, 4]);
    let (after, _, removals) = observed(Cache::builder(4));
    after.insert(4, 0);
    after.insert(9, 0);
    for _ in 0..2 {
        restore(&after, &save(&before)).unwrap();
        assert!(after.iter().eq([(3, 3), (2, 2), (9, 0), (4, 0)]));
    }
    assert_eq!(removals.take(), []);
}

#[test]
fn a_snapshot_that_is_cut_off_anywhere_is_refused() {
    let (cache, _) = started(timed(), 6);
    for end in 0..SAMPLE.trim_end().len() {
        assert!(restore(&cache, &SAMPLE[..end]).unwrap_err().to_string().contains("EOF"));
    }
    assert!(cache.is_empty());
}

#[test]
fn a_damaged_foreign_or_newer_snapshot_is_refused_with_the_cause() {
    let changed = |change: fn(&mut Value)| {
        let mut snapshot = SAMPLE.parse().unwrap();
        change(&mut snapshot);
        snapshot.to_string()
    };
    let limiter = Limiter::builder(Quota::per_second(1)).clock(ManualClock::new());
    let limiter = limiter.build_keyed::<u64>(10).unwrap();
    assert!(limiter.try_acquire(&1).is_allowed());
    let refusals = [
        (changed(|it| _ = it["entries"].as_array_mut().unwrap().pop()), "3 of its 4 entries"),
        (changed(|it| it["len"] = json!(u64::MAX)), "damaged"),
        (changed(|it| it["version"] = json!(2)), "has version 2, and this release reads up to 1"),
        (SAMPLE.replace(": 1,\n", ": 2,\n").replace("key", "name"), "has version 2"),
        (changed(|it| it["format"] = json!("other")), "not a snapshot of a millpond cache"),
        (changed(|it| it["entries"][3]["value"] = json!("text")), "expected u64"),
        (json!(limiter.snapshot()).to_string(), "not a snapshot of a millpond cache"),
        (serde_json::to_string(&limiter.snapshot()).unwrap(), "not a snapshot of a millpond cache"),
        (r#"{"name": "other"}"#.to_owned(), "not a snapshot of a millpond cache"),
        ("42".to_owned(), "expected a snapshot of a millpond cache"),
    ];
    for (saved, cause) in refusals {
        let (cache, _) = started(timed(), 6);
        fill(&cache, [1]);
        let error = restore(&cache, &saved).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        assert!(cache.iter().eq([(1, 1)]));
    }
}

/// As formats without field names write it.
#[test]
fn a_snapshot_can_be_read_from_a_sequence() {
    let cache = Cache::new(10);
    restore(&cache, r#"["millpond cache", 1, 1, [[7, 70, null, null, null]]]"#).unwrap();
    assert!(cache.iter().eq([(7, 70)]));
}

#[test]
fn keys_need_not_be_text_and_a_cache_may_be_empty() {
    let [before, after] = [(); 2].map(|()| Cache::<(u8, String), Option<Vec<u8>>>::new(10));
    for value in [None, Some(vec![1])] {
        after.restore(serde_json::from_value(json!(before.snapshot())).unwrap()).unwrap();
        assert!(after.iter().eq(before.iter()));
        before.insert((before.len() as u8, "\"a\"".to_owned()), value);
    }
}

#[test]
fn a_snapshot_has_each_lasting_key_while_other_threads_write() {
    let cache = Cache::new(1000);
    fill(&cache, 0..300);
    on_threads(8, |thread| {
        for _ in 0..4 {
            if thread % 2 == 0 {
                fill(&cache, 0..600);
            } else {
                let copy = Cache::new(600);
                copy.restore(cache.snapshot()).unwrap();
                assert_eq!(count_present(&copy, 0..300), 300);
            }
        }
    });
}
