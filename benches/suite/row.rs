//! What a row of the table is made of.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::cores;
use super::drive::{Length, Runner, Subject};
use super::keys::Keys;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Section {
    /// The nine headline workloads
    Main,
    /// String keys, a write-heavy mix, a time to live and the sliding log
    More,
    /// Each one-word algorithm against the token bucket
    Algorithms,
    /// Calls that grow the table or reclaim keys
    Upkeep,
    /// Time per call, from 10^4 to 10^7 entries
    Scale,
    /// Heap bytes per entry, from 10^4 to 10^7 entries
    Heap,
    /// Hit ratios on the files in --traces
    Traces,
}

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
    /// 1, 2 and 8, each power of two up to the number of cores, and that number.
    pub fn thread_counts(&self) -> Vec<usize> {
        if self.section == Section::Scale {
            return vec![1];
        }
        let powers = (0..=cores().ilog2()).map(|power| 1 << power);
        powers.chain([1, 2, 8, cores()]).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Builds a contender. Unless it is to be fresh, it is loaded and has settled.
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

pub struct Contender {
    pub name: &'static str,
    /// The least that ours ÷ this should be, at one thread and at two. Zero sets no target.
    pub target: Option<[f64; 2]>,
    pub build: Box<dyn Fn() -> Box<dyn Subject>>,
}

impl Contender {
    pub fn new(name: &'static str, build: impl Fn() -> Box<dyn Subject> + 'static) -> Self {
        Self { name, target: None, build: Box::new(build) }
    }

    pub fn target(self, one_thread: f64, two_threads: f64) -> Self {
        Self { target: Some([one_thread, two_threads]), ..self }
    }

    /// With more than two threads no peer should be ahead, unless it may be at two.
    pub fn target_at(&self, threads: usize) -> Option<f64> {
        match threads {
            1 | 2 => self.target.map(|target| target[threads - 1]).filter(|&least| least > 0.0),
            _ => Some(self.target.map_or(1.0, |[_, two]| two.min(1.0))),
        }
    }
}
