//! A composition against the same limits, asked one after the other.

use std::cmp::Reverse;
use std::time::Duration;

use fastrand::Rng;
use millpond::Algorithm::{self, TokenBucket};
use millpond::{Composite, Decision, KeyedLimiter, Limiter, ManualClock, Quota, Receipt};

use crate::support::*;

/// One limit is built twice: for the composition, and to be asked alone.
struct Twins {
    composed: KeyedLimiter<u64>,
    alone: KeyedLimiter<u64>,
    own_cost: Option<u64>,
}

impl Twins {
    fn new(random: &mut Rng, clock: &ManualClock) -> Self {
        let algorithm =
            *random.choice(Algorithm::ALL).filter(|_| random.bool()).unwrap_or(&TokenBucket);
        let quota = Quota::new(random.u64(2..40), ms(random.u64(1..20) * 50));
        let lockout = ms(if random.u8(..5) == 0 { 70 } else { 0 });
        let builder = Limiter::builder(quota).algorithm(algorithm).clock(clock.clone());
        let plan = (random.u8(..6) == 0).then(|| Quota::per_second(random.u64(5..50)));
        let [composed, alone] = [(); 2].map(|()| {
            let limiter = builder.clone().lockout(lockout).stats().build_keyed(10).unwrap();
            plan.map_or(limiter.clone(), |plan| limiter.with_quota(plan).unwrap())
        });
        Self { composed, alone, own_cost: (random.u8(..5) == 0).then(|| random.u64(..3)) }
    }

    fn cost(&self, calls_cost: u64) -> u64 {
        self.own_cost.unwrap_or(calls_cost)
    }
}

/// Takes from every limit if all have room. Otherwise only those that deny are asked in earnest.
fn take_from_each(limits: &[Twins], key: &u64, cost: u64) -> Vec<Result<Receipt, Decision>> {
    let peek = |limit: &Twins| limit.alone.peek_n(key, limit.cost(cost));
    let passes = limits.iter().all(|limit| peek(limit).is_allowed());
    let ask = |limit| match peek(limit) {
        room if room.is_allowed() && !passes => Err(room),
        _ => limit.alone.reserve(key, limit.cost(cost)),
    };
    limits.iter().map(ask).collect()
}

fn binding(decisions: impl Iterator<Item = Decision>) -> (String, Decision) {
    let (index, decision) = (decisions.enumerate())
        .min_by_key(|(_, it)| match it.is_allowed() {
            true => (Reverse(None), it.remaining()),
            false => (Reverse(Some(it.retry_after().unwrap_or(Duration::MAX))), 0),
        })
        .unwrap();
    (index.to_string(), decision)
}

#[test]
fn any_number_of_limits_decide_count_and_settle_as_they_would_alone() {
    let mut outcomes = [0; 2];
    for seed in 0..200 {
        let (random, clock) = (&mut Rng::with_seed(seed), ManualClock::new());
        let limits = Vec::from_iter((0..1 + seed % 11).map(|_| Twins::new(random, &clock)));
        let composite = limits.iter().enumerate().fold(Composite::new(), |all, (index, limit)| {
            let all = all.limit(index.to_string(), limit.composed.clone());
            limit.own_cost.into_iter().fold(all, |all, cost| all.cost(move |_| cost))
        });
        for step in 0..100 {
            clock.advance(ms(random.u64(..8).pow(3)));
            let (key, cost, actual) = (&random.u64(..2), random.u64(..4), random.u64(..5));
            if random.u8(..40) == 0 {
                let limit = random.choice(&limits).unwrap();
                [&limit.composed, &limit.alone].iter().for_each(|it| it.pause_all(ms(30)));
            }
            let peeks = limits.iter().map(|limit| limit.alone.peek_n(key, limit.cost(cost)));
            let shown = |it: &dyn std::fmt::Debug| format!("{it:?} at step {step} of seed {seed}");
            assert_eq!(shown(&composite.peek_n(key, cost)), shown(&binding(peeks).1));

            let each = take_from_each(&limits, key, cost);
            let decisions =
                each.iter().map(|it| it.as_ref().map_or_else(|it| *it, Receipt::decision));
            let (name, expected) = binding(decisions);
            outcomes[usize::from(expected.is_allowed())] += 1;
            if random.bool() {
                let answer = composite.try_acquire_n(key, cost);
                assert_eq!(
                    shown(&(answer.limit(), answer.decision())),
                    shown(&(Some(name), expected))
                );
            } else if let Ok(receipt) = composite.reserve(key, cost) {
                assert_eq!(shown(&receipt.decision()), shown(&expected));
                composite.settle(key, receipt, actual);
                for (limit, receipt) in limits.iter().zip(each).filter(|it| it.0.own_cost.is_none())
                {
                    limit.alone.settle(key, receipt.unwrap(), actual);
                }
            }
            for Twins { composed, alone, .. } in &limits {
                let state = |it: &KeyedLimiter<u64>| shown(&(it.peek(key), it.stats()));
                assert_eq!(state(composed), state(alone));
            }
        }
    }
    assert!(outcomes.iter().all(|&count| count > 4000), "{outcomes:?}");
}
