//! Seeded random runs that hold every kind of limiter to the model of debt, answer for answer.

use std::time::Duration;

use fastrand::Rng;
use millpond::Algorithm::{FirstHitWindow, FixedWindow, TokenBucket};
use millpond::{
    Algorithm, Clock, KeyedLimiter, Limiter, LimiterBuilder, ManualClock, Quota, RateLimit, Receipt,
};

use crate::arithmetic::tick;
use crate::model::{Answer, KeyModel, ModelReceipt, Terms};
use crate::support::*;

const KEYS: usize = 2;
const STEPS: usize = 150;
const ORIGIN: Duration = secs(1_800_000_000);

enum Subject {
    Single(Limiter),
    Keyed(KeyedLimiter<u64>),
}

struct Run {
    random: Rng,
    clock: ManualClock,
    /// Periods are a few dozen of these. With the longer one, some quotas are monthly.
    unit: Duration,
    lockout: Duration,
    terms: Terms,
    own: [Option<Terms>; KEYS],
    subject: Subject,
    models: Vec<KeyModel>,
    open: Vec<(usize, Receipt, ModelReceipt)>,
    story: Vec<String>,
}

/// Every count divides every period, so a bucket's answers are exact to the nanosecond.
fn any_terms(random: &mut Rng, unit: Duration, algorithm: Algorithm) -> Terms {
    let count = *random.choice(&[0, 1, 2, 3, 5, 6, 10, 10, 12, 20, 30]).unwrap();
    let quota = Quota::new(count, unit * *random.choice(&[12, 60, 60, 60, 120]).unwrap());
    let start = ORIGIN + secs(random.u64(..40 * 86_400));
    match (algorithm, random.u8(..6)) {
        (TokenBucket, 0) => Terms::new(algorithm, quota.with_burst(random.u64(1..25))),
        (FirstHitWindow, _) if count > 0 => {
            Terms::new(algorithm, quota).with_tick(tick(quota), Duration::ZERO)
        }
        (FixedWindow, 0) => Terms::starting_at(quota, start),
        (FixedWindow, 1 | 2) if unit > secs(1) => Terms::new(algorithm, Quota::per_month(count)),
        (FixedWindow, 3) if unit > secs(1) => Terms::starting_at(Quota::per_month(count), start),
        _ => Terms::new(algorithm, quota),
    }
}

fn builder_of(terms: Terms, lockout: Duration, clock: &ManualClock) -> LimiterBuilder {
    Limiter::builder(terms.quota).algorithm(terms.algorithm).lockout(lockout).clock(clock.clone())
}

impl Run {
    fn new(seed: u64, is_keyed: bool) -> Self {
        let (mut random, clock) = (Rng::with_seed(seed), ManualClock::new());
        clock.advance(ORIGIN + ms(random.u64(..1_000_000_000)));
        let unit = if seed.is_multiple_of(3) { secs(12 * 3600) } else { secs(1) };
        let lockout = if seed.is_multiple_of(4) { 20 * unit } else { Duration::ZERO };
        let terms = any_terms(&mut random, unit, Algorithm::ALL[(seed / 12 % 6) as usize]);
        let builder = builder_of(terms, lockout, &clock);
        let subject = match is_keyed {
            true => Subject::Keyed(builder.build_keyed(100).unwrap()),
            false => Subject::Single(builder.build().unwrap()),
        };
        let models = vec![KeyModel::new(terms, lockout); if is_keyed { KEYS } else { 1 }];
        let (own, open, story) =
            ([None; KEYS], Vec::new(), vec![format!("seed {seed}: {terms:?}")]);
        Self { random, clock, unit, lockout, terms, own, subject, models, open, story }
    }

    fn handle(&self, plan: Option<Terms>) -> AnyLimiter {
        match (&self.subject, plan) {
            (Subject::Single(limiter), _) => Box::new(limiter.clone()),
            (Subject::Keyed(limiter), None) => Box::new(limiter.clone()),
            (Subject::Keyed(limiter), Some(plan)) => {
                Box::new(limiter.with_quota(plan.quota).unwrap())
            }
        }
    }

    fn compare(&self, ours: impl Into<Answer>, expected: Answer) {
        assert_eq!(ours.into(), expected, "{:#?}", self.story);
    }

    fn step(&mut self) {
        let pause = self.unit * self.random.u32(..20_000) / 1000;
        self.clock.advance([Duration::ZERO, pause][self.random.usize(..2)]);
        let (now, key, cost) =
            (self.clock.now(), self.random.usize(..self.models.len()), self.random.u64(..7));
        let other = any_terms(&mut self.random, self.unit, self.terms.algorithm);
        // A key often brings the same plan again.
        let last = Some(self.models[key].terms()).filter(|it| it.algorithm == other.algorithm);
        let plan = [None, None, None, last, last, Some(other)][self.random.usize(..6)];
        let plan = plan.filter(|_| matches!(self.subject, Subject::Keyed(_)));
        let (limiter, number, action) = (self.handle(plan), &(key as u64), self.random.u8(..24));
        self.story.push(format!("{now:?}: action {action}, key {key}, cost {cost}, plan {plan:?}"));

        match (action, &self.subject) {
            (0..=2, subject) => {
                let algorithm =
                    [self.terms.algorithm, *self.random.choice(Algorithm::ALL).unwrap()];
                let algorithm = algorithm[self.random.usize(..2)];
                self.terms = any_terms(&mut self.random, self.unit, algorithm);
                self.story.push(format!("changed to {:?}", self.terms));
                match subject {
                    Subject::Single(it) => it.set_algorithm(algorithm, self.terms.quota).unwrap(),
                    Subject::Keyed(it) => it.set_algorithm(algorithm, self.terms.quota).unwrap(),
                }
                self.models.iter_mut().for_each(|it| it.set_limiters_terms(now, self.terms));
            }
            (3, Subject::Keyed(keyed)) => {
                self.own[key] = self.own[key].is_none().then_some(other);
                self.story.push(format!("its own quota is {:?}", self.own[key]));
                match self.own[key] {
                    Some(own) => keyed.set_key_quota(number, own.quota).unwrap(),
                    None => keyed.clear_key_quota(number),
                }
                self.models[key].set_own_terms(now, self.own[key]);
            }
            (4, _) => {
                limiter.charge(number, 5 * cost);
                self.models[key].charge(now, plan, 5 * cost);
            }
            (5..=8, _) if !self.open.is_empty() => {
                let (key, receipt, expected) =
                    self.open.remove(self.random.usize(..self.open.len()));
                assert_eq!(limiter.settle(&(key as u64), receipt, cost), 0);
                self.models[key].settle(now, plan, expected, cost);
            }
            (9, subject) if cost < 3 => {
                match subject {
                    Subject::Single(it) => it.reset(),
                    Subject::Keyed(it) => it.reset(number),
                };
                self.models[key].reset();
            }
            (10, subject) if cost < 3 => {
                match subject {
                    Subject::Single(it) => it.pause(pause),
                    Subject::Keyed(it) => it.pause(number, pause).unwrap(),
                }
                self.models[key].pause(now, pause);
            }
            #[cfg(feature = "serde")]
            (11, _) => self.restart(pause),
            _ => {
                let ours = limiter.reserve(number, cost);
                let (expected, receipt) = self.models[key].take(now, plan, cost);
                let decision = ours.as_ref().map_or_else(|denial| *denial, Receipt::decision);
                self.compare(decision, expected);
                self.open.extend(ours.ok().zip(receipt).map(|(ours, model)| (key, ours, model)));
            }
        }
        self.refund_void_receipts();
        let plan = plan.filter(|plan| plan.algorithm == self.terms.algorithm);
        for (key, model) in self.models.iter().enumerate() {
            let ours = self.handle(plan).peek_n(&(key as u64), cost);
            self.compare(ours, model.peek(self.clock.now(), plan, cost));
        }
    }

    fn refund_void_receipts(&mut self) {
        let (limiter, models) = (self.handle(None), &self.models);
        for (key, receipt, _) in self.open.extract_if(.., |it| !models[it.0].is_current(&it.2)) {
            limiter.refund(&(key as u64), receipt);
        }
    }

    /// The model knows nothing of a restart.
    #[cfg(feature = "serde")]
    fn restart(&mut self, downtime: Duration) {
        use crate::snapshots::through_every_format;

        // A key's own quota takes the algorithm in force, so it can be set again only under that.
        if self.own.iter().flatten().any(|own| own.algorithm != self.terms.algorithm) {
            return;
        }
        self.open.clear();
        let builder = builder_of(self.terms, self.lockout, &self.clock);
        match &mut self.subject {
            Subject::Single(limiter) => {
                let saved = through_every_format(limiter.snapshot());
                self.clock.advance(downtime);
                *limiter = builder.build().unwrap();
                limiter.restore(saved).unwrap();
            }
            Subject::Keyed(limiter) => {
                let saved = through_every_format(limiter.snapshot());
                self.clock.advance(downtime);
                *limiter = builder.build_keyed(100).unwrap();
                for (key, own) in (0..).zip(self.own) {
                    own.inspect(|own| limiter.set_key_quota(&key, own.quota).unwrap());
                }
                limiter.restore(saved).unwrap();
            }
        }
    }
}

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("MILLPOND_SOAK").map_or(1, |times| times.parse().unwrap()) * 72
}

#[test]
fn a_single_limiter_answers_as_the_model_does() {
    for mut run in seeds().map(|seed| Run::new(seed, false)) {
        (0..STEPS).for_each(|_| run.step());
    }
}

#[test]
fn a_keyed_limiter_answers_as_the_model_does() {
    for mut run in seeds().map(|seed| Run::new(seed, true)) {
        (0..STEPS).for_each(|_| run.step());
    }
}

/// Stripes may hold less than one bucket: each keeps its own fraction, and a full one wastes its
/// refill. The second happens only while the bucket is partly full, so it is kept nearly empty.
#[test]
fn stripes_hold_no_more_than_the_model_and_lose_only_their_fractions() {
    let stripes = 2 * std::thread::available_parallelism().unwrap().get().next_power_of_two();
    for seed in seeds() {
        let (mut random, quota) = (Rng::with_seed(seed), Quota::per_second(1000).with_burst(4000));
        let (builder, clock) = builder(TokenBucket, quota);
        let mut limiter = builder.clone().build_striped().unwrap();
        let mut model = KeyModel::new(Terms::new(TokenBucket, quota), Duration::ZERO);
        let (mut open, is_kept_low) = (Vec::new(), seed % 2 == 0);
        for step in 0..STEPS {
            let left = limiter.peek().remaining();
            if is_kept_low && left > 60 {
                limiter.charge(left - 30);
                model.charge(clock.now(), None, left - 30);
            }
            clock.advance(ms(random.u64(..if is_kept_low { 40 } else { 1500 })));
            let (now, cost) = (clock.now(), random.u64(1..if is_kept_low { 50 } else { 2500 }));
            match random.u8(..8) {
                0 => {
                    limiter.charge(2 * cost);
                    model.charge(now, None, 2 * cost);
                }
                1 | 2 if !open.is_empty() => {
                    let (receipt, expected) = open.swap_remove(random.usize(..open.len()));
                    limiter.settle(receipt, cost / 2);
                    model.settle(now, None, expected, cost / 2);
                }
                #[cfg(feature = "serde")]
                3 => {
                    let saved = crate::snapshots::through_every_format(limiter.snapshot());
                    limiter = builder.clone().build_striped().unwrap();
                    limiter.restore(saved).unwrap();
                    open.clear();
                }
                _ => open.extend(limiter.reserve(cost).map(|receipt| {
                    (receipt, model.take(now, None, cost).1.expect("one bucket admits it too"))
                })),
            }
            let (ours, most) = (limiter.peek().remaining(), model.peek(now, None, 1).remaining);
            let least = if is_kept_low { most.saturating_sub(stripes as u64) } else { 0 };
            assert!((least..=most).contains(&ours), "seed {seed}, step {step}: {ours} of {most}");
        }
    }
}
