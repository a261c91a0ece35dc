//! What a row of the table is made of.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::rc::Rc;

use super::cores;
use super::drive::{Length, Runner, Subject};
use super::keys::Keys;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Section {
    /// Caches and limiters as servers configure them
    Configured,
    /// The same with no options
    Main,
    /// What each of the cache's options costs
    Options,
    /// String keys, live changes, the sliding log, and other uses of the cache
    More,
    /// Each one-word algorithm against the token bucket
    Algorithms,
    /// Calls that grow the table or reclaim keys
    Upkeep,
    /// Time per call, from 10^4 to 10^7 entries
    Scale,
    /// With 4,000 idle threads, against the same with none
    Idle,
    /// Heap bytes per entry, and peaks under 64 threads
    Heap,
    /// Hit ratios on the files in --traces
    Traces,
}

#[derive(Clone)]
pub struct Row {
    pub section: Section,
    pub name: String,
    pub title: String,
    pub keys: Keys,
    /// How many of the hottest keys a contender sees once each before it is measured.
    pub preload: u32,
    pub pace: Pace,
    pub expect: Expect,
    /// Ours, then the peer that the row is judged by, then the other peers.
    pub contenders: Vec<Contender>,
}

/// How long a sample is.
#[derive(Clone, Copy)]
pub enum Pace {
    /// A fixed time, for workloads that reach a steady state.
    Timed,
    /// A fixed number of calls, so that all contenders go through the same states.
    Counted(usize),
    /// A fixed number of calls on a contender that was just built.
    Fresh(usize),
}

/// What must pass for a throughput to count.
#[derive(Clone)]
pub enum Expect {
    /// This share of the calls.
    Share(RangeInclusive<f64>),
    /// This many calls a second, however many are made.
    PerSecond(RangeInclusive<f64>),
    /// The share that the first contender passes, within two points.
    Alike,
}

impl Expect {
    pub const ALL: Self = Self::Share(1.0..=1.0);
    pub const NONE: Self = Self::Share(0.0..=0.0);
    pub const NEARLY_ALL: Self = Self::Share(0.99..=1.0);
}

impl Row {
    /// A timed row with no keys, on which every call passes.
    pub fn new(section: Section, name: &str, title: &str, contenders: Vec<Contender>) -> Self {
        let (name, title) = (name.to_owned(), title.to_owned());
        let (keys, pace, expect) = (Keys::Unused, Pace::Timed, Expect::ALL);
        Self { section, name, title, keys, preload: 0, pace, expect, contenders }
    }

    /// A row on `size` uniform keys that are all there.
    pub fn sized(size: u32, name: &str, title: &str, contenders: Vec<Contender>) -> Self {
        let power = size.ilog10();
        let (name, title) =
            (format!("{name}-1e{power}"), format!("{title}, 10^{power} uniform keys"));
        Self::new(Section::Scale, &name, &title, contenders).zipf(size, 0.0)
    }

    pub fn zipf(self, count: u32, exponent: f64) -> Self {
        Self { keys: Keys::zipf(count, exponent), preload: count, ..self }
    }

    /// Every call has a key that no call had before.
    pub fn new_keys(self, count: u32) -> Self {
        Self { keys: Keys::Distinct { count }, ..self.pace(Pace::Fresh(count as usize)) }
    }

    pub fn preload(self, preload: u32) -> Self {
        Self { preload, ..self }
    }

    pub fn pace(self, pace: Pace) -> Self {
        Self { pace, ..self }
    }

    pub fn expect(self, expect: Expect) -> Self {
        Self { expect, ..self }
    }

    /// For most rows: 1, 2 and 8, each power of two up to the number of cores, and that number.
    pub fn thread_counts(&self) -> Vec<usize> {
        if matches!(self.section, Section::Algorithms | Section::Options | Section::Scale) {
            return vec![1];
        }
        let powers = (0..=cores().ilog2()).map(|power| 1 << power);
        powers.chain([1, 2, 8, cores()]).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Builds a contender. Unless it is to be fresh, it is loaded and has warmed up.
    pub fn start<'keys>(&self, contender: &Contender, streams: &'keys [Vec<u32>]) -> Runner<'keys> {
        let subject = (contender.build)();
        if let Pace::Fresh(_) = self.pace {
            return Runner::new(subject, streams);
        }
        // Coldest first, so that a cache ends up with the hottest.
        subject.call_each(&(0..self.preload).rev().collect::<Vec<_>>());
        let mut runner = Runner::new(subject, streams);
        // Enough for the largest cache that evicts to turn over, and reach its steady hit ratio.
        runner.sample(Length::Calls((5 * self.preload as usize).clamp(100_000, 500_000)));
        runner
    }
}

#[derive(Clone)]
pub struct Contender {
    pub name: &'static str,
    /// The least that our throughput ÷ this one's should be at one thread, at two, and at more.
    pub target: Option<[f64; 3]>,
    /// The most that our p99.9 ÷ this one's should be.
    pub tail_target: Option<f64>,
    pub build: Rc<dyn Fn() -> Box<dyn Subject>>,
}

impl Contender {
    pub fn new(name: &'static str, build: impl Fn() -> Box<dyn Subject> + 'static) -> Self {
        Self { name, target: None, tail_target: None, build: Rc::new(build) }
    }

    pub fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    pub fn target(self, least: [f64; 3]) -> Self {
        Self { target: Some(least), ..self }
    }

    pub fn tail_target(self, most: f64) -> Self {
        Self { tail_target: Some(most), ..self }
    }

    pub fn target_at(&self, threads: usize) -> Option<f64> {
        self.target.map(|least| least[threads.min(3) - 1])
    }
}
