//! The cache's deadlines.

use super::cache::{Watching, assert_whole, builder, get, holding, put};
use super::fixtures::{ModelClock, SECOND, Watched};
use super::race::{SHALLOW, USUAL, model, race};

#[test]
fn expiry_races_a_replacement() {
    model(USUAL, || {
        let clock = ModelClock::default();
        let cache = holding(builder(2).time_to_live(2 * SECOND).clock(clock.clone()), &[1]);
        clock.advance(SECOND);
        let (seen, ()) = race(
            &cache,
            |cache| get(cache, 1),
            |cache| {
                put(cache, 1, 2);
                clock.advance(SECOND);
            },
        );
        assert!(seen.is_some());
        assert_eq!(get(&cache, 1), Some(2));
        assert_whole(&cache);
    });
}

/// The key 1 has expired, and passing calls rest, as one has just removed the entry before it.
fn with_one_expired(others: &[u8]) -> (Watching, ModelClock) {
    let (clock, moment) = (ModelClock::default(), SECOND / 1_000_000);
    let cache = holding(builder(8).clock(clock.clone()), others);
    cache.insert_for(7, Watched::new(7), moment);
    cache.insert_for(1, Watched::new(1), 2 * moment);
    clock.advance(moment);
    cache.run_pending();
    clock.advance(moment);
    (cache, clock)
}

#[test]
fn raising_a_bound_does_not_forget_a_new_deadline() {
    // The key 2 is in the range beside the expired entry's, and in another page.
    for others in [&[2][..], &[2, 3, 4]] {
        model(SHALLOW, move || {
            let (cache, clock) = with_one_expired(others);
            race(&cache, |cache| cache.set_time_to_live(&2, SECOND), Watching::run_pending);
            clock.advance(SECOND);
            cache.run_pending();
            assert_eq!(cache.len(), others.len() - 1);
        });
    }
}

#[test]
fn a_range_that_is_looked_at_does_not_forget_a_loaded_entry() {
    model(USUAL, || {
        let clock = ModelClock::default();
        let cache = holding(builder(4).time_to_live(SECOND).clock(clock.clone()), &[1]);
        clock.advance(SECOND);
        let load = |cache: &Watching| cache.get_or_insert_with(2, || Watched::new(2)).get();
        race(&cache, load, |cache| cache.maintain());
        clock.advance(SECOND);
        cache.run_pending();
        assert_eq!(cache.len(), 0);
    });
}

#[test]
fn a_slow_hit_does_not_bring_a_deadline_forward() {
    model(USUAL, || {
        let clock = ModelClock::default();
        let cache = holding(builder(2).time_to_idle(4 * SECOND).clock(clock.clone()), &[1]);
        clock.advance(SECOND);
        race(
            &cache,
            |cache| get(cache, 1),
            |cache| {
                clock.advance(SECOND);
                get(cache, 1)
            },
        );
        clock.advance(3 * SECOND);
        assert!(cache.contains_key(&1));
        clock.advance(SECOND);
        cache.run_pending();
        assert_eq!(cache.len(), 0);
    });
}

#[test]
fn a_slow_call_does_not_revive_an_entry_that_was_found_expired() {
    let hit = |cache: &Watching| get(cache, 1).is_some();
    let prolong = |cache: &Watching| cache.set_time_to_live(&1, 4 * SECOND);
    for (is_idle_time, slow) in [(true, hit as fn(&Watching) -> bool), (false, prolong)] {
        model(USUAL, move || {
            let clock = ModelClock::default();
            let timed = match is_idle_time {
                true => builder(2).time_to_idle(4 * SECOND),
                false => builder(2).time_to_live(4 * SECOND),
            };
            let cache = holding(timed.clock(clock.clone()), &[1]);
            clock.advance(3 * SECOND);
            let walk = |cache: &Watching| {
                clock.advance(2 * SECOND);
                let mut is_seen = false;
                cache.for_each(|_, _| is_seen = true);
                is_seen
            };
            let (_, was_seen) = race(&cache, slow, walk);
            assert!(was_seen || !cache.contains_key(&1));
        });
    }
}
