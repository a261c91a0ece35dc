//! The cache's workloads, with their contenders and targets.

use super::caches::{
    ManyLocks, Moka, MokaExpiring, OneLock, Ours, OursExpiring, Quick, Scc, Ufo, numbers, strings,
};
use super::keys::Keys;
use super::row::Section::{Main, More, Upkeep};
use super::row::{Contender, Expect, Row, Section};
use super::{SIZES, configured, idle, loading, references};

const MILLION: u32 = 1_000_000;
const HOT_KEYS: u32 = 16_384;
/// Room for all of [`HOT_KEYS`].
const AMPLE: u32 = 32_768;
const MIXED_HITS: Expect = Expect::Share(0.75..=0.88);
const AGAINST_SCC: [f64; 3] = [0.9, 1.0, 1.0];

pub fn all() -> Vec<Row> {
    let mut rows = vec![
        hits(),
        mixed(),
        churn(),
        string_hits(),
        loading_hits(),
        reference_hits(),
        writes(),
        filling(),
    ];
    if cfg!(feature = "slow-peers") {
        rows.push(expiring_hits());
    }
    rows.extend(configured::all());
    rows.extend(SIZES.map(sized));
    idle::add_rows(&mut rows, &["cache-hits-plain", "cache-churn-plain"]);
    rows
}

/// Ours, the peers that the row is `judged` by, and then every other peer.
fn with_all_peers<const N: usize>(capacity: u32, judged: [Contender; N]) -> Vec<Contender> {
    let mut others = vec![
        numbers::<Quick<_>>(capacity),
        numbers::<Scc<_>>(capacity),
        numbers::<ManyLocks<_>>(capacity),
        numbers::<OneLock<_>>(capacity),
    ];
    if cfg!(feature = "slow-peers") {
        others.extend([numbers::<Moka<_>>(capacity), numbers::<Ufo<_>>(capacity)]);
    }
    others.retain(|other| judged.iter().all(|peer| peer.name != other.name));
    [numbers::<Ours<_>>(capacity)].into_iter().chain(judged).chain(others).collect()
}

/// Makes a row from its section, the end of its name, its title, and its contenders at a capacity.
pub type Workload = fn(Section, &str, &str, Sizer) -> Row;
type Sizer<'a> = &'a dyn Fn(u32) -> Vec<Contender>;

pub fn hits_row(section: Section, name: &str, title: &str, at: Sizer) -> Row {
    Row::new(section, &format!("cache-hits-{name}"), title, at(AMPLE))
        .zipf(HOT_KEYS, 1.0)
        .expect(Expect::NEARLY_ALL)
}

pub fn mixed_row(section: Section, name: &str, title: &str, at: Sizer) -> Row {
    Row::new(section, &format!("cache-mixed-{name}"), title, at(100_000))
        .zipf(MILLION, 1.0)
        .preload(100_000)
        .expect(MIXED_HITS)
}

pub fn churn_row(section: Section, name: &str, title: &str, at: Sizer) -> Row {
    Row::new(section, &format!("cache-churn-{name}"), title, at(10_000))
        .zipf(MILLION, 0.7)
        .preload(10_000)
        .expect(Expect::Share(0.11..=0.28))
}

fn hits() -> Row {
    hits_row(Main, "plain", "cache hits: 16,384 keys, capacity 32,768", &|capacity| {
        with_all_peers(capacity, [numbers::<Quick<_>>(capacity).target([1.25, 2.0, 2.0])])
    })
}

fn mixed() -> Row {
    mixed_row(Main, "plain", "cache mixed: 1,000,000 keys, capacity 100,000", &|capacity| {
        let quick = numbers::<Quick<_>>(capacity).target([1.2, 1.5, 1.5]);
        with_all_peers(capacity, [quick, numbers::<Scc<_>>(capacity).target(AGAINST_SCC)])
    })
}

fn churn() -> Row {
    churn_row(Main, "plain", "cache churn: 1,000,000 keys, capacity 10,000", &|capacity| {
        let locked = numbers::<ManyLocks<_>>(capacity).target([1.2, 1.5, 1.2]).tail_target(2.0);
        with_all_peers(capacity, [locked, numbers::<Scc<_>>(capacity).target(AGAINST_SCC)])
    })
}

fn writes() -> Row {
    let capacity = 100_000;
    let contenders = vec![
        numbers::<Ours<_>>(capacity),
        numbers::<Quick<_>>(capacity).target([1.0, 1.2, 1.2]),
        numbers::<Scc<_>>(capacity),
    ];
    let row = Row::new(More, "cache-writes", "cache mixed, half of the calls inserts", contenders);
    Row { keys: Keys::Zipf { count: MILLION, exponent: 1.0, writes: 0.5 }, ..row }
        .preload(capacity)
        .expect(MIXED_HITS)
}

fn filling() -> Row {
    let contenders = vec![
        numbers::<Ours<_>>(MILLION),
        numbers::<Quick<_>>(MILLION).target([1.0, 1.2, 1.2]),
        numbers::<Scc<_>>(MILLION),
    ];
    Row::new(Upkeep, "cache-growth", "filling a cache of 1,000,000", contenders)
        .new_keys(MILLION)
        .expect(Expect::NONE)
}

fn string_hits() -> Row {
    let contenders =
        vec![strings::<Ours<_>>(AMPLE, HOT_KEYS), strings::<Quick<_>>(AMPLE, HOT_KEYS)];
    Row::new(More, "cache-strings", "cache hits: 16,384 String keys", contenders)
        .zipf(HOT_KEYS, 1.0)
        .expect(Expect::NEARLY_ALL)
}

fn loading_hits() -> Row {
    let mut contenders = vec![loading::ours(AMPLE), loading::quick(AMPLE).target([1.0; 3])];
    if cfg!(feature = "slow-peers") {
        contenders.push(loading::moka(AMPLE));
    }
    Row::new(More, "cache-loading", "cache hits through a loading call", contenders)
        .zipf(HOT_KEYS, 1.0)
        .expect(Expect::NEARLY_ALL)
}

fn reference_hits() -> Row {
    let mut contenders = vec![references::ours(AMPLE), references::quick(AMPLE).target([1.0; 3])];
    if cfg!(feature = "slow-peers") {
        contenders.push(references::moka(AMPLE));
    }
    Row::new(More, "cache-references", "cache hits that hold a reference", contenders)
        .zipf(HOT_KEYS, 1.0)
        .expect(Expect::NEARLY_ALL)
}

fn expiring_hits() -> Row {
    let contenders =
        vec![numbers::<OursExpiring<_>>(AMPLE), numbers::<MokaExpiring<_>>(AMPLE).target([5.0; 3])];
    Row::new(More, "cache-ttl", "cache hits with a time to live", contenders)
        .zipf(HOT_KEYS, 1.0)
        .expect(Expect::NEARLY_ALL)
}

fn sized(size: u32) -> Row {
    // A little spare room, as a sharded peer evicts from a full shard before the whole is full.
    let capacity = size + size / 8;
    let contenders = vec![numbers::<Ours<_>>(capacity), numbers::<Quick<_>>(capacity)];
    Row::sized(size, "cache", "cache hits", contenders).expect(Expect::NEARLY_ALL)
}
