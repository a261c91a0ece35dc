//! The values of one report, on their way to the recorder.

use std::collections::BTreeMap;
use std::mem;

use metrics::Label;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Series {
    name: String,
    help: &'static str,
    labels: Vec<Label>,
}

/// Values of one series add up. Public only so that the sealed `ReportedLimiter` may name it.
#[derive(Default)]
#[expect(missing_debug_implementations, reason = "it cannot be named outside the crate")]
pub struct Samples {
    /// The values that are added next are named `millpond_KIND_...`, and have these labels.
    pub(super) kind: &'static str,
    pub(super) labels: Vec<Label>,
    counters: BTreeMap<Series, u64>,
    gauges: BTreeMap<Series, f64>,
}

impl Samples {
    pub(super) fn counter(&mut self, name: &'static str, value: u64, help: &'static str) {
        let name = format!("millpond_{}_{name}_total", self.kind);
        let series = Series { name, help, labels: self.labels.clone() };
        *self.counters.entry(series).or_default() += value;
    }

    pub(super) fn gauge(&mut self, name: &'static str, value: u64, help: &'static str) {
        let name = format!("millpond_{}_{name}", self.kind);
        let series = Series { name, help, labels: self.labels.clone() };
        *self.gauges.entry(series).or_default() += value as f64;
    }

    /// Exporters differ in what they make of a counter's absolute value, but all add increments up.
    pub(super) fn record(self, last: &mut Samples) {
        for (series, value) in self.counters {
            metrics::describe_counter!(series.name.clone(), series.help);
            let counter = metrics::counter!(series.name.clone(), series.labels.clone());
            let before = last.counters.insert(series, value).unwrap_or(0);
            // A rule that is removed and comes back can start again from zero.
            counter.increment(value.checked_sub(before).unwrap_or(value));
        }
        let mut gone = mem::replace(&mut last.gauges, self.gauges);
        gone.retain(|series, _| !last.gauges.contains_key(series));
        let zeros = gone.keys().map(|series| (series, &0.0));
        for (series, value) in last.gauges.iter().chain(zeros) {
            metrics::describe_gauge!(series.name.clone(), series.help);
            metrics::gauge!(series.name.clone(), series.labels.clone()).set(*value);
        }
    }
}
