//! Keyed permits beside a map of counts.

use std::hint::black_box;

use dashmap::{DashMap, Entry};
use foldhash::fast::RandomState as Foldhash;
use millpond::KeyedConcurrencyLimiter;

use super::drive::subject;
use super::row::{Contender, Row, Section};

const USERS: u32 = 10_000;
const LIMIT: u64 = 1000;

pub fn rows() -> [Row; 2] {
    let row = |section, name, title, held| {
        let contenders = vec![ours(held), map_of_counts(held).target([0.8, 1.2, 1.2])];
        Row::new(section, name, title, contenders).zipf(USERS, 1.0)
    };
    [
        row(Section::Configured, "keyed-permit", "a keyed permit, taken and dropped", 0),
        row(
            Section::More,
            "keyed-permit-busy",
            "a keyed permit, with 1,000 others in flight",
            1000,
        ),
    ]
}

/// The keys that have a permit throughout, which the workload does not use.
fn held_keys(held: u64) -> impl Iterator<Item = u64> {
    (0..held).map(|key| !key)
}

fn ours(held: u64) -> Contender {
    Contender::new("millpond", move || {
        let limiter = KeyedConcurrencyLimiter::<u64>::new(LIMIT, 100_000);
        let permits = Vec::from_iter(held_keys(held).map(|key| limiter.try_acquire(&key)));
        subject(move |key| {
            let _held = &permits;
            black_box(limiter.try_acquire(&u64::from(key))).is_some()
        })
    })
}

/// It removes a count that falls to zero. Unlike ours, it has no bound on keys, and its permit
/// cannot outlive a borrow.
fn map_of_counts(held: u64) -> Contender {
    Contender::new("DashMap of counts", move || {
        let counts: DashMap<u64, u64, Foldhash> = held_keys(held).map(|key| (key, 1)).collect();
        subject(move |key| {
            let mut count = counts.entry(key.into()).or_insert(0);
            if *count >= LIMIT {
                return false;
            }
            *count += 1;
            drop(count);
            if let Entry::Occupied(mut count) = counts.entry(black_box(key.into())) {
                *count.get_mut() -= 1;
                if *count.get() == 0 {
                    count.remove();
                }
            }
            true
        })
    })
}
