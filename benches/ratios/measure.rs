//! Interleaved samples, and the medians of their paired ratios.

use std::time::Duration;

use crate::suite::cores;
use crate::suite::drive::{Latencies, Length, Runner, Sample, no_latencies};
use crate::suite::row::{Contender, Expect, Pace, Row};

/// The thread count at which single calls are timed.
pub const LATENCY_THREADS: usize = 8;
const LATENCY_ROUNDS: usize = 2;
const LARGE_TABLE: u32 = 100_000;

#[derive(Clone, Copy)]
pub struct Effort {
    pub rounds: usize,
    pub sample_time: Duration,
    pub with_latencies: bool,
}

pub struct Measured<'row> {
    pub row: &'row Row,
    pub runs: Vec<Run<'row>>,
}

/// A row at one thread count. Ours is the first score.
pub struct Run<'row> {
    pub threads: usize,
    pub scores: Vec<Score<'row>>,
}

pub struct Score<'row> {
    pub contender: &'row Contender,
    pub calls_per_second: f64,
    /// The hit or admit ratio.
    pub share: f64,
    pub is_share_right: bool,
    /// Ours ÷ this, round by round.
    pub ratio: Spread,
    pub latencies: Option<Latencies>,
}

pub struct Spread {
    pub lower_quartile: f64,
    pub median: f64,
    pub upper_quartile: f64,
}

impl Spread {
    fn of(values: impl Iterator<Item = f64>) -> Self {
        let mut sorted: Vec<f64> = values.collect();
        sorted.sort_by(f64::total_cmp);
        let quantile = |share: f64| {
            let place = share * (sorted.len() - 1) as f64;
            sorted[place.floor() as usize].midpoint(sorted[place.ceil() as usize])
        };
        Self {
            lower_quartile: quantile(0.25),
            median: quantile(0.5),
            upper_quartile: quantile(0.75),
        }
    }
}

/// A contender while it is being measured.
struct Entrant<'row, 'keys> {
    row: &'row Row,
    contender: &'row Contender,
    streams: &'keys [Vec<u32>],
    runner: Option<Runner<'keys>>,
    samples: Vec<Sample>,
    latencies: Option<Latencies>,
}

impl<'keys> Entrant<'_, 'keys> {
    fn take_turn<T>(&mut self, time: Duration, turn: impl FnOnce(&mut Runner, Length) -> T) -> T {
        let runner =
            self.runner.get_or_insert_with(|| self.row.start(self.contender, self.streams));
        // A lead-in wins the processor's caches back from the contender before.
        let (lead_in, length) = match self.row.pace {
            Pace::Timed => (Length::Time(time / 2), Length::Time(time)),
            Pace::Counted(calls) => (Length::Calls(calls / 4), Length::Calls(calls)),
            Pace::Fresh(calls) => (Length::Calls(0), Length::Calls(calls)),
        };
        runner.sample(lead_in);
        let outcome = turn(runner, length);
        if let Pace::Fresh(_) = self.row.pace {
            self.runner = None;
        }
        outcome
    }

    fn total(&self, part: fn(&Sample) -> f64) -> f64 {
        self.samples.iter().map(part).sum()
    }

    fn share(&self) -> f64 {
        let reads = self.total(|sample| sample.calls as f64) * self.row.keys.read_share();
        self.total(|sample| sample.passed as f64) / reads
    }

    fn is_share_right(&self, ours: &Self) -> bool {
        match &self.row.expect {
            Expect::Share(range) => range.contains(&self.share()),
            Expect::Alike => (self.share() - ours.share()).abs() <= 0.02,
            Expect::PerSecond(range) => {
                let seconds = self.total(|sample| sample.elapsed.as_secs_f64());
                range.contains(&(self.total(|sample| sample.passed as f64) / seconds))
            }
        }
    }
}

pub fn measure(row: &Row, threads: usize, effort: Effort) -> Run<'_> {
    let streams = &row.keys.streams(threads);
    // Threads that take turns on a core need a sample that spans many time slices, and a large
    // table takes long to come back into the processor's caches.
    let is_long = threads > cores() || row.preload >= LARGE_TABLE;
    let time = effort.sample_time * if is_long { 4 } else { 1 };
    let mut entrants: Vec<Entrant> = (row.contenders.iter())
        .map(|contender| Entrant {
            row,
            contender,
            streams,
            runner: None,
            samples: Vec::new(),
            latencies: None,
        })
        .collect();

    for round in 0..effort.rounds {
        let mut order: Vec<&mut Entrant> = entrants.iter_mut().collect();
        // There and back, so that a drift in the machine's speed favours no one.
        if round % 2 == 1 {
            order.reverse();
        }
        for entrant in order {
            let sample = entrant.take_turn(time, |runner, length| runner.sample(length));
            entrant.samples.push(sample);
        }
    }
    if effort.with_latencies && threads == LATENCY_THREADS {
        for _ in 0..LATENCY_ROUNDS {
            for entrant in &mut entrants {
                let mut total = entrant.latencies.take().unwrap_or_else(no_latencies);
                entrant.take_turn(time, |runner, length| runner.add_latencies(length, &mut total));
                entrant.latencies = Some(total);
            }
        }
    }

    let ours = &entrants[0];
    let scores = entrants.iter().map(|entrant| {
        let speeds = || entrant.samples.iter().map(Sample::calls_per_second);
        let pairs = ours.samples.iter().map(Sample::calls_per_second).zip(speeds());
        Score {
            contender: entrant.contender,
            calls_per_second: Spread::of(speeds()).median,
            share: entrant.share(),
            is_share_right: entrant.is_share_right(ours),
            ratio: Spread::of(pairs.map(|(ours, theirs)| ours / theirs)),
            latencies: entrant.latencies.clone(),
        }
    });
    Run { threads, scores: scores.collect() }
}
