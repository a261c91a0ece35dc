//! Every workload, with its contenders and targets.

use std::time::Duration;

use millpond::Algorithm::{
    self, FirstHitWindow, FixedWindow, LeakyBucket, SlidingCounter, SlidingLog, TokenBucket,
};
use millpond::Quota;

use super::caches::{
    ManyLocks, Moka, MokaExpiring, OneLock, Ours, OursExpiring, Quick, Scc, Ufo, numbers, strings,
    with_writes,
};
use super::keys::Keys;
use super::limiters::{
    Fold, Sip, governor, governor_keyed, governor_strings, governor_swept, keyed, keyed_strings,
    mutex_bucket, mutex_logs, single, striped,
};
use super::row::Section::{self, Algorithms, Main, More, Scale, Upkeep};
use super::row::{Contender, Expect, Pace, Row};
use super::{SIZES, cores};

/// The fastest rate that governor can hold.
const ALLOW_ALL: Quota = Quota::per_second(1_000_000_000);
/// Spent while the contender settles.
const DENY_ALL: Quota = Quota::new(1, Duration::from_secs(365 * 86_400));
const BUSY: Quota = Quota::per_second(100);
const HOURLY: Quota = Quota::per_hour(100);

const USERS: u32 = 10_000;
const MILLION: u32 = 1_000_000;
const HOT_KEYS: u32 = 16_384;

/// [`BUSY`] sustains a million calls a second over [`USERS`]. A slow contender leaves cold keys
/// unspent, and a pause between samples saves up as much as a second's worth.
const BUSY_ADMISSIONS: Expect = Expect::PerSecond(5e5..=1e7);

/// Ours and every peer, with `$peer` first and held to the target.
macro_rules! caches {
    ($make:ident $arguments:tt, $peer:ident $(>= $one:literal / $two:literal)?, $($other:ident),*) => {
        vec![
            $make::<Ours<_>> $arguments,
            $make::<$peer<_>> $arguments $(.target($one, $two))?,
            $($make::<$other<_>> $arguments),*
        ]
    };
}

pub fn all() -> Vec<Row> {
    let scale = SIZES.into_iter().flat_map(scale_rows);
    let algorithms = [FixedWindow, FirstHitWindow, SlidingCounter, LeakyBucket];
    (bucket_rows().into_iter().chain(keyed_rows()).chain(cache_rows()).chain(more_rows()))
        .chain(algorithms.into_iter().flat_map(algorithm_rows))
        .chain(upkeep_rows())
        .chain(scale)
        .collect()
}

/// A timed row with no keys, on which every call passes.
fn row(section: Section, name: &str, title: &str, contenders: Vec<Contender>) -> Row {
    let (name, title) = (name.to_owned(), title.to_owned());
    let (keys, pace, expect) = (Keys::Unused, Pace::Timed, Expect::ALL);
    Row { section, name, title, keys, preload: 0, pace, expect, contenders }
}

impl Row {
    fn zipf(self, count: u32, exponent: f64) -> Self {
        Self { keys: Keys::zipf(count, exponent), preload: count, ..self }
    }

    /// Every call has a key that no call had before.
    fn new_keys(self, count: u32) -> Self {
        Self { keys: Keys::Distinct { count }, ..self.pace(Pace::Fresh(count as usize)) }
    }

    fn preload(self, preload: u32) -> Self {
        Self { preload, ..self }
    }

    fn pace(self, pace: Pace) -> Self {
        Self { pace, ..self }
    }

    fn expect(self, expect: Expect) -> Self {
        Self { expect, ..self }
    }
}

fn bucket_rows() -> [Row; 3] {
    let against =
        |ours, quota, one, two| vec![ours, governor(quota).target(one, two), mutex_bucket(quota)];
    let allowed = against(single(TokenBucket, ALLOW_ALL), ALLOW_ALL, 1.0, 1.2);
    let denied = against(single(TokenBucket, DENY_ALL), DENY_ALL, 1.0, 1.0);
    // On many cores the stripes would use up a billion a second.
    let ample = Quota::per_second(ALLOW_ALL.count() * (cores() as u64 / 2).clamp(1, 10));
    let stripes = against(striped(ample), ALLOW_ALL, 1.5, 5.0);
    [
        row(Main, "bucket-allowed", "one bucket, all allowed", allowed),
        row(Main, "bucket-denied", "one bucket, all denied", denied).expect(Expect::NONE),
        row(Main, "striped", "striped bucket, all allowed", stripes),
    ]
}

fn keyed_contenders(quota: Quota, count: u32) -> Vec<Contender> {
    let ours = keyed(TokenBucket, quota, 2 * count);
    vec![ours, governor_keyed::<Sip>(quota), governor_keyed::<Fold>(quota).target(1.0, 1.0)]
}

fn keyed_rows() -> [Row; 3] {
    let keyed_row = |name, title, quota, count, exponent| {
        let mut contenders = keyed_contenders(quota, count);
        contenders[1].target = Some([2.0, 2.0]);
        row(Main, name, title, contenders).zipf(count, exponent)
    };
    [
        keyed_row("keyed-allowed", "10,000 keys, all allowed", ALLOW_ALL, USERS, 1.0),
        keyed_row("keyed-busy", "10,000 keys, 100 a second each", BUSY, USERS, 1.0)
            .expect(BUSY_ADMISSIONS),
        keyed_row("keyed-million", "1,000,000 keys, 100 an hour each", HOURLY, MILLION, 0.7)
            .pace(Pace::Counted(600_000))
            .expect(Expect::Alike),
    ]
}

fn cache_rows() -> [Row; 3] {
    let hits = caches!(numbers(32_768), Quick >= 1.25 / 2.0, Moka, Ufo, Scc, OneLock, ManyLocks);
    let mixed = caches!(numbers(100_000), Quick >= 1.0 / 1.5, Moka, Ufo, Scc, OneLock, ManyLocks);
    let churn = caches!(numbers(10_000), ManyLocks >= 1.0 / 1.0, Quick, Moka, Ufo, Scc, OneLock);
    [
        row(Main, "cache-hits", "cache hits: 16,384 keys, capacity 32,768", hits)
            .zipf(HOT_KEYS, 1.0)
            .expect(Expect::NEARLY_ALL),
        row(Main, "cache-mixed", "cache mixed: 1,000,000 keys, capacity 100,000", mixed)
            .zipf(MILLION, 1.0)
            .preload(100_000)
            .expect(Expect::Share(0.75..=0.88)),
        row(Main, "cache-churn", "cache churn: 1,000,000 keys, capacity 10,000", churn)
            .zipf(MILLION, 0.7)
            .preload(10_000)
            .expect(Expect::Share(0.11..=0.28)),
    ]
}

fn more_rows() -> [Row; 5] {
    let limited_strings = vec![
        keyed_strings(ALLOW_ALL, USERS),
        governor_strings::<Sip>(ALLOW_ALL, USERS),
        governor_strings::<Fold>(ALLOW_ALL, USERS).target(1.0, 1.0),
    ];
    let logs = vec![keyed(SlidingLog, BUSY, 2 * USERS), mutex_logs(BUSY).target(0.0, 1.0)];
    let cached_strings = caches!(strings(32_768, HOT_KEYS), Quick, Moka, Scc, ManyLocks);
    let writes = caches!(with_writes(100_000), Quick, Moka, Ufo, Scc, ManyLocks);
    let expiring = vec![
        numbers::<OursExpiring<_>>(32_768),
        numbers::<MokaExpiring<_>>(32_768).target(5.0, 5.0),
    ];
    [
        row(More, "keyed-strings", "10,000 String keys, all allowed", limited_strings)
            .zipf(USERS, 1.0),
        // A log gives nothing back for a second, so a short run may admit only the cold keys.
        row(More, "sliding-log", "sliding log: 10,000 keys, 100 a second each", logs)
            .zipf(USERS, 1.0)
            .expect(Expect::PerSecond(1e4..=1e7)),
        row(More, "cache-strings", "cache hits: 16,384 String keys", cached_strings)
            .zipf(HOT_KEYS, 1.0)
            .expect(Expect::NEARLY_ALL),
        Row {
            keys: Keys::Zipf { count: MILLION, exponent: 1.0, writes: 0.5 },
            ..row(More, "cache-writes", "cache mixed, half of the calls inserts", writes)
                .preload(100_000)
                .expect(Expect::Share(0.75..=0.88))
        },
        row(More, "cache-ttl", "cache hits with a time to live", expiring)
            .zipf(HOT_KEYS, 1.0)
            .expect(Expect::NEARLY_ALL),
    ]
}

fn algorithm_rows(algorithm: Algorithm) -> [Row; 3] {
    let against_bucket = |name, title, make: &dyn Fn(Algorithm) -> Contender| {
        let bucket = Contender { name: "our token bucket", ..make(TokenBucket).target(0.8, 0.8) };
        let (name, title) = (format!("{algorithm}-{name}"), format!("{algorithm}: {title}"));
        row(Algorithms, &name, &title, vec![make(algorithm), bucket])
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

fn upkeep_rows() -> [Row; 3] {
    // Each key's debt drains in a millisecond.
    let (brief, max_keys) = (Quota::per_second(1000), 1 << 17);
    let flood = vec![
        keyed(TokenBucket, brief, max_keys),
        governor_swept::<Sip>(brief, max_keys),
        governor_swept::<Fold>(brief, max_keys).target(1.0, 1.0),
    ];
    let filling = caches!(numbers(MILLION), Quick, Scc, ManyLocks);
    [
        row(Upkeep, "keyed-growth", "1,000,000 new keys", keyed_contenders(HOURLY, MILLION))
            .new_keys(MILLION),
        row(Upkeep, "keyed-reclaim", "1,000,000 new keys through 131,072 entries", flood)
            .new_keys(MILLION),
        row(Upkeep, "cache-growth", "filling a cache of 1,000,000", filling)
            .new_keys(MILLION)
            .expect(Expect::NONE),
    ]
}

fn scale_rows(size: u32) -> [Row; 2] {
    let power = size.ilog10();
    let sized = |name, title, contenders| {
        let (name, title) =
            (format!("{name}-1e{power}"), format!("{title}, 10^{power} uniform keys"));
        row(Scale, &name, &title, contenders).zipf(size, 0.0)
    };
    // Every call passes, and leaves a debt that keeps its key in the table.
    let lasting = Quota::new(100_000, Duration::from_secs(60 * 86_400));
    // A little spare room, as a sharded peer evicts from a full shard before the whole is full.
    let caches = caches!(numbers(size + size / 8), Quick, Moka, OneLock);
    [
        sized("keyed", "keyed limiter", keyed_contenders(lasting, size)),
        sized("cache", "cache hits", caches).expect(Expect::NEARLY_ALL),
    ]
}
