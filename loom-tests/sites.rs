//! The places in the source that name an ordering, for `scripts/orderings.py`.
//!
//! - With `MILLPOND_LIST_SITES` set, a model prints the sites through which its threads meet.
//! - `MILLPOND_WEAKEN="src/file.rs:12:34 Release Relaxed"` gives one site other orderings. The
//!   second is for a CAS that fails. A `Relaxed` fence is none.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::env;
use std::panic::Location;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release, SeqCst};

pub(super) type Site = &'static Location<'static>;

struct Weakening {
    file: String,
    position: (u32, u32),
    orderings: (Ordering, Ordering),
}

static ARE_LISTED: LazyLock<bool> = LazyLock::new(|| env::var_os("MILLPOND_LIST_SITES").is_some());
static WEAKENING: LazyLock<Option<Weakening>> = LazyLock::new(|| {
    let text = env::var("MILLPOND_WEAKEN").ok()?;
    Some(Weakening::parse(&text).expect("MILLPOND_WEAKEN is FILE:LINE:COLUMN ORDERING ORDERING"))
});
thread_local!(static REACHED: RefCell<BTreeSet<Site>> = const { RefCell::new(BTreeSet::new()) });

impl Weakening {
    fn parse(text: &str) -> Option<Self> {
        let words: Vec<_> = text.split([':', ' ']).collect();
        let [file, line, column, success, failure] = words[..] else { return None };
        let ordering = |name| {
            let all = [Relaxed, Acquire, Release, AcqRel, SeqCst];
            all.into_iter().find(|order| format!("{order:?}") == name)
        };
        Some(Self {
            file: file.to_owned(),
            position: (line.parse().ok()?, column.parse().ok()?),
            orderings: (ordering(success)?, ordering(failure)?),
        })
    }
}

/// The orderings that are in force at a site that asks for these.
pub(super) fn orderings(site: Site, success: Ordering, failure: Ordering) -> (Ordering, Ordering) {
    match &*WEAKENING {
        Some(weak) if weak.position == (site.line(), site.column()) && weak.file == site.file() => {
            weak.orderings
        }
        _ => (success, failure),
    }
}

pub(super) fn are_listed() -> bool {
    *ARE_LISTED
}

pub(super) fn reach(site: Site) {
    REACHED.with_borrow_mut(|reached| reached.insert(site));
}

pub(super) fn print_reached() {
    REACHED.take().iter().for_each(|site| println!("reached {site}"));
}
