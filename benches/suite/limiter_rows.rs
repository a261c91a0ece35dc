//! The limiters' workloads, with their contenders and targets.

use std::time::Duration;

use millpond::Algorithm::{
    self, FirstHitWindow, FixedWindow, LeakyBucket, SlidingCounter, SlidingLog, TokenBucket,
};
use millpond::{Limiter, Quota};

use super::limiters::{
    Fold, Sip, concurrency, governor, governor_addresses, governor_kept, governor_keyed,
    governor_strings, governor_swept, governor_twice, keyed, keyed_addresses_with_stats,
    keyed_changed, keyed_from, keyed_on_plan, keyed_settling, keyed_strings, mutex_bucket,
    mutex_logs, semaphore, single, single_kept, striped, two_keyed,
};
use super::row::Section::{Algorithms, Configured, Main, More, Upkeep};
use super::row::{Contender, Expect, Pace, Row};
use super::{SIZES, cores, idle};

/// The fastest rate that governor can hold.
const ALLOW_ALL: Quota = Quota::per_second(1_000_000_000);
/// Spent while the contender warms up.
const DENY_ALL: Quota = Quota::new(1, Duration::from_secs(365 * 86_400));
const BUSY: Quota = Quota::per_second(100);
const HOURLY: Quota = Quota::per_hour(100);

const USERS: u32 = 10_000;
const MILLION: u32 = 1_000_000;

/// [`BUSY`] sustains a million calls a second over [`USERS`]. A slow contender leaves cold keys
/// unspent, and a pause between samples saves up as much as a second's worth.
const BUSY_ADMISSIONS: Expect = Expect::PerSecond(5e5..=1e7);

pub fn all() -> Vec<Row> {
    let algorithms = [FixedWindow, FirstHitWindow, SlidingCounter, LeakyBucket];
    let mut rows: Vec<Row> = (bucket_rows().into_iter().chain(keyed_rows()).chain(more_rows()))
        .chain(configured_rows())
        .chain(option_rows())
        .chain(algorithms.into_iter().flat_map(algorithm_rows))
        .chain(new_key_rows())
        .chain(SIZES.map(sized_row))
        .collect();
    idle::add_rows(&mut rows, &["keyed-allowed", "keyed-reclaim"]);
    rows
}

fn bucket_rows() -> [Row; 3] {
    let against =
        |ours, quota, least| vec![ours, governor(quota).target(least), mutex_bucket(quota)];
    let allowed = against(single(TokenBucket, ALLOW_ALL), ALLOW_ALL, [1.0, 1.2, 1.2]);
    let denied = against(single(TokenBucket, DENY_ALL), DENY_ALL, [1.0; 3]);
    // On many cores the stripes would use up a billion a second.
    let ample = Quota::per_second(ALLOW_ALL.count() * (cores() as u64 / 2).clamp(1, 10));
    let stripes = against(striped(ample), ALLOW_ALL, [2.5, 12.0, 12.0]);
    [
        Row::new(Main, "bucket-allowed", "one bucket, all allowed", allowed),
        Row::new(Main, "bucket-denied", "one bucket, all denied", denied).expect(Expect::NONE),
        Row::new(Main, "striped", "striped bucket, all allowed", stripes),
    ]
}

fn keyed_contenders(quota: Quota, count: u32, least: [f64; 3]) -> Vec<Contender> {
    vec![
        keyed(TokenBucket, quota, 2 * count),
        governor_keyed::<Fold>(quota).target(least),
        governor_keyed::<Sip>(quota),
    ]
}

fn keyed_rows() -> [Row; 3] {
    let users = |quota| keyed_contenders(quota, USERS, [1.25, 2.0, 2.0]);
    let million = keyed_contenders(HOURLY, MILLION, [2.0, 2.5, 2.5]);
    [
        Row::new(Main, "keyed-allowed", "10,000 keys, all allowed", users(ALLOW_ALL))
            .zipf(USERS, 1.0),
        Row::new(Main, "keyed-busy", "10,000 keys, 100 a second each", users(BUSY))
            .zipf(USERS, 1.0)
            .expect(BUSY_ADMISSIONS),
        Row::new(Main, "keyed-million", "1,000,000 keys, 100 an hour each", million)
            .zipf(MILLION, 0.7)
            .pace(Pace::Counted(600_000))
            .expect(Expect::Alike),
    ]
}

fn more_rows() -> [Row; 4] {
    let permits = vec![concurrency(10_000), semaphore(10_000).target([1.0, 1.2, 1.2])];
    let whole = vec![single_kept(ALLOW_ALL), governor_kept(ALLOW_ALL)];
    let strings = vec![
        keyed_strings(ALLOW_ALL, USERS),
        governor_strings::<Fold>(ALLOW_ALL, USERS).target([1.1, 1.8, 1.8]),
        governor_strings::<Sip>(ALLOW_ALL, USERS),
    ];
    let logs = vec![keyed(SlidingLog, BUSY, 2 * USERS), mutex_logs(BUSY).target([1.0, 1.2, 1.2])];
    [
        Row::new(More, "bucket-kept", "one bucket, with the whole answer kept", whole),
        Row::new(More, "concurrency", "concurrency limit: take and release", permits),
        Row::new(More, "keyed-strings", "10,000 String keys, all allowed", strings)
            .zipf(USERS, 1.0),
        // A log gives nothing back for a second, so a short run may admit only the cold keys.
        Row::new(More, "sliding-log", "sliding log: 10,000 keys, 100 a second each", logs)
            .zipf(USERS, 1.0)
            .expect(Expect::PerSecond(1e4..=1e7)),
    ]
}

fn configured_rows() -> [Row; 4] {
    let (quota, max_keys) = (ALLOW_ALL, 2 * USERS);
    let row = |name, title, ours: fn(Quota, u32) -> Contender, peer: Contender, least| {
        let contenders = vec![ours(quota, max_keys), peer.target(least)];
        Row::new(Configured, name, title, contenders).zipf(USERS, 1.0)
    };
    let plain = keyed(TokenBucket, quota, max_keys).named("our plain limiter");
    [
        row(
            "keyed-stats",
            "10,000 addresses, with statistics",
            keyed_addresses_with_stats,
            governor_addresses(quota),
            [1.0, 1.5, 1.5],
        ),
        row(
            "keyed-composite",
            "a Composite of two keyed limits",
            two_keyed,
            governor_twice::<2>(quota),
            [1.0, 1.2, 1.2],
        ),
        row(
            "keyed-settle",
            "reserve, then settle",
            keyed_settling,
            governor_twice::<1>(quota),
            [0.8, 1.0, 1.0],
        ),
        row("keyed-plan", "a plan with every call", keyed_on_plan, plain, [0.4; 3]),
    ]
}

/// What the builder's options cost.
fn option_rows() -> [Row; 3] {
    let against_plain = |name, title, quota, ours| {
        let plain = keyed(TokenBucket, quota, 2 * USERS).named("our plain limiter");
        let contenders = vec![ours, plain.target([0.8; 3])];
        Row::new(More, name, &format!("10,000 keys, {title}"), contenders).zipf(USERS, 1.0)
    };
    let lockout = |name, title, quota| {
        let builder = Limiter::builder(quota).lockout(Duration::from_secs(60));
        against_plain(name, title, quota, keyed_from(builder, 2 * USERS))
    };
    [
        against_plain(
            "keyed-changed",
            "after a live change, all allowed",
            ALLOW_ALL,
            keyed_changed(ALLOW_ALL, 2 * USERS),
        ),
        lockout("lockout-allowed", "with a lockout, all allowed", ALLOW_ALL),
        lockout("lockout-denied", "with a lockout, all denied", DENY_ALL).expect(Expect::NONE),
    ]
}

fn algorithm_rows(algorithm: Algorithm) -> [Row; 3] {
    let against_bucket = |name, title, make: &dyn Fn(Algorithm) -> Contender| {
        let bucket = make(TokenBucket).named("our token bucket").target([0.8; 3]);
        let (name, title) = (format!("{algorithm}-{name}"), format!("{algorithm}: {title}"));
        Row::new(Algorithms, &name, &title, vec![make(algorithm), bucket])
    };
    // No quota that fits the sliding counter lasts for ever at this speed, so samples start anew.
    // The leaky bucket has no burst to spend, and denies two calls that read the same time.
    let (ample, expect) = match algorithm {
        LeakyBucket => (ALLOW_ALL, Expect::Share(0.9..=1.0)),
        _ => (Quota::per_day(4_000_000), Expect::ALL),
    };
    [
        against_bucket("allowed", "all allowed", &|algorithm| single(algorithm, ample))
            .pace(Pace::Fresh(3_000_000))
            .expect(expect),
        against_bucket("denied", "all denied", &|algorithm| single(algorithm, DENY_ALL))
            .expect(Expect::NONE),
        against_bucket("keyed", "10,000 keys, 100 an hour each", &|algorithm| {
            keyed(algorithm, HOURLY, 2 * USERS)
        })
        .zipf(USERS, 1.0)
        .expect(Expect::Share(0.0..=0.5)),
    ]
}

fn new_key_rows() -> [Row; 3] {
    let least = [1.0, 1.2, 1.2];
    let growth =
        vec![keyed(TokenBucket, HOURLY, 2 * MILLION), governor_keyed::<Fold>(HOURLY).target(least)];
    // Each key's debt drains in a millisecond.
    let (brief, max_keys) = (Quota::per_second(1000), 1 << 17);
    let flood = vec![
        keyed(TokenBucket, brief, max_keys),
        governor_swept::<Fold>(brief, max_keys).target(least),
    ];
    let logs = vec![
        keyed(SlidingLog, Quota::new(1, Duration::from_millis(1)), max_keys),
        keyed(TokenBucket, brief, max_keys).named("our token bucket"),
    ];
    [
        // A key whose sweep finds no room shares a budget, and this quota has no burst to spare.
        Row::new(Upkeep, "log-reclaim", "1,000,000 new keys through 131,072 logs", logs)
            .new_keys(MILLION)
            .expect(Expect::NEARLY_ALL),
        Row::new(Upkeep, "keyed-growth", "1,000,000 new keys", growth).new_keys(MILLION),
        Row::new(Upkeep, "keyed-reclaim", "1,000,000 new keys through 131,072 entries", flood)
            .new_keys(MILLION),
    ]
}

fn sized_row(size: u32) -> Row {
    // Every call passes, and leaves a debt that keeps its key in the table.
    let lasting = Quota::new(100_000, Duration::from_secs(60 * 86_400));
    let contenders = vec![keyed(TokenBucket, lasting, 2 * size), governor_keyed::<Fold>(lasting)];
    Row::sized(size, "keyed", "keyed limiter", contenders)
}
