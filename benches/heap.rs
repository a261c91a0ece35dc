//! Heap bytes per entry, with `u64` keys and values: what is asked of the allocator, without the
//! allocator's own overhead.

mod suite;

use std::alloc::System;

use clap::Parser;
use millpond::{Algorithm, Quota};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

use suite::caches::{Moka, OneLock, Ours, Quick, Scc, numbers};
use suite::limiters::{Sip, governor_keyed, keyed};
use suite::markdown::Table;
use suite::row::Contender;
use suite::{SIZES, is_selected};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// No key's debt drains during the run, so none can be reclaimed.
const QUOTA: Quota = Quota::per_day(1);

type ForSize = fn(u32) -> Contender;

/// What is stored, who stores it, and our target at a million entries.
const LINES: [(&str, ForSize, Option<u32>); 7] = [
    ("cache entry", numbers::<Ours<_>>, Some(68)),
    ("cache entry", numbers::<OneLock<_>>, None),
    ("cache entry", numbers::<Quick<_>>, None),
    ("cache entry", numbers::<Scc<_>>, None),
    ("cache entry", numbers::<Moka<_>>, None),
    ("limited key", |size| keyed(Algorithm::TokenBucket, QUOTA, 2 * size), Some(36)),
    ("limited key", |_| governor_keyed::<Sip>(QUOTA), None),
];

#[derive(Parser)]
struct Options {
    /// Only these peers beside millpond
    #[arg(short, long, value_delimiter = ',')]
    contender: Vec<String>,
    /// No sizes above 10^6
    #[arg(short, long)]
    quick: bool,
    /// Cargo passes this under `cargo bench`, and not under `cargo test`
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    let options = Options::parse();
    let sizes = match (options.bench, options.quick) {
        (false, _) if cfg!(debug_assertions) => &SIZES[..1],
        (_, true) => &SIZES[..3],
        _ => &SIZES,
    };
    let header = ["per", "contender"].map(String::from).into_iter();
    let mut table =
        Table::new(header.chain(sizes.iter().map(|size| format!("10^{}", size.ilog10()))));
    for (unit, sized, target) in LINES {
        let name = sized(1).name;
        if target.is_none() && !is_selected(name, &options.contender) {
            continue;
        }
        let cells = sizes.iter().map(|&size| {
            let bytes = bytes_per_entry(&sized(size), size);
            match target.filter(|_| size == 1_000_000) {
                Some(most) if bytes.round() > most.into() => format!("{bytes:.1} ✗ ({most})"),
                Some(most) => format!("{bytes:.1} ✓ ({most})"),
                None => format!("{bytes:.1}"),
            }
        });
        table.push([unit.to_owned(), format!("`{name}`")].into_iter().chain(cells));
    }
    println!("## Heap bytes, by the number of entries\n\n{table}");
}

/// The bytes in use once `size` keys have gone in, over `size`.
fn bytes_per_entry(contender: &Contender, size: u32) -> f64 {
    let keys: Vec<u32> = (0..size).collect();
    let region = Region::new(ALLOCATOR);
    let subject = (contender.build)();
    subject.call_each(&keys);
    let change = region.change();
    drop(subject);
    // Some peers free lazily. What they leave behind must not be credited to the next.
    for _ in 0..size / 16 {
        crossbeam_epoch::pin().flush();
    }
    (change.bytes_allocated as f64 - change.bytes_deallocated as f64) / f64::from(size)
}
