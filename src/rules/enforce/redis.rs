//! Rules' state on Redis.

use std::hash::RandomState;
use std::time::Duration;

use super::acquired::Acquired;
use super::active::Limits;
use super::answers::Answer;
use super::backend::{Backend, Mode, Rate};
use crate::clock::nanos;
use crate::limit::algorithm::{Availability, Figures};
use crate::redis::{Operation, SharedConcurrencyLimiter, SharedLimiter, Store, StoreError, decide};
use crate::rules::matching::{ClientKey, Match};
use crate::rules::{CheckError, Rule, RulesError};
use crate::{Cache, Clock, Decision, Quota};

#[derive(Clone)]
pub(crate) struct Redis(pub(super) Store);

#[derive(Clone)]
pub(crate) struct RedisRate {
    limiter: SharedLimiter,
    redis: Redis,
    /// Redis knows only digests, so these are the only clients that can be listed: those that this
    /// process denied last, each with the time of that.
    denied: Cache<ClientKey, (Decision, Duration), RandomState>,
}

impl Clock for Redis {
    fn now(&self) -> Duration {
        self.0.now()
    }
}

impl Backend for Redis {
    type Rate = RedisRate;
    type Cap = SharedConcurrencyLimiter;

    /// The store takes a digest of every key, so a secret needs none here.
    fn store_as(_: &mut ClientKey) {}

    fn rate(&self, rule: &Rule, quota: Quota) -> Result<RedisRate, RulesError> {
        let mut builder = self.0.limiter(&rule.name, quota).algorithm(rule.algorithm);
        if let Some(lease) = rule.lease {
            builder = builder.lease(lease.batch, lease.lifetime);
        }
        let builder = builder.max_keys(rule.max_keys);
        // A lockout that the limiter does not start by itself must still be one that Redis can hold.
        builder.clone().lockout(rule.lockout).build().map_err(|error| {
            let field = if builder.clone().build().is_ok() { "lockout" } else { "limit" };
            RulesError::new(error).in_field(field)
        })?;
        Ok(RedisRate {
            limiter: builder.lockout(rule.lockout_on_denial()).build().map_err(RulesError::new)?,
            redis: self.clone(),
            denied: Cache::builder(rule.max_keys).hasher(RandomState::new()).build(),
        })
    }

    fn cap(&self, rule: &Rule, limit: u64) -> Result<Self::Cap, RulesError> {
        let builder = self.0.concurrency_limiter(&rule.name, limit).max_keys(rule.max_keys);
        builder.build().map_err(|error| RulesError::new(error).in_field("in_flight"))
    }

    fn carry_rate(new: RedisRate, old: &RedisRate, rule: &Rule) -> RedisRate {
        RedisRate { limiter: new.limiter.carried_from(&old.limiter, rule.max_keys), ..old.clone() }
    }

    fn carry_cap(new: Self::Cap, old: &Self::Cap, rule: &Rule) -> Self::Cap {
        new.carried_from(old, rule.max_keys)
    }

    async fn decide(
        limits: &Limits<'_, Self>,
        answers: &mut [Answer],
        mode: Mode,
        acquired: &mut Acquired,
    ) -> Result<bool, CheckError> {
        // Asking about requests that are already denied would let a flood through to Redis.
        if mode == Mode::Check {
            return Ok(false);
        }
        // For each claim: its answer, and whether it is for `in_flight`.
        let (mut claims, mut origins) = (Vec::new(), Vec::new());
        // An admission ends only a denial that came before it was asked for.
        let mut listed = Vec::new();
        for (at, answer) in answers.iter().enumerate() {
            let (found, key) = (&answer.found, answer.found.key.to_bytes());
            let active = &limits.rules[found.rule];
            if let Some(rate) = limits.rate(found.rule) {
                let claim = rate.limiter.claim(&key).cost(found.cost);
                claims.push(if active.rule.is_settled_later() {
                    claim.with_receipt()
                } else {
                    claim
                });
                origins.push((at, false));
                if mode == Mode::Take && rate.denied.contains_key(&found.key) {
                    listed.push((at, rate));
                }
            }
            if let Some(cap) = active.cap() {
                claims.push(cap.claim(&key).cost(found.places()));
                origins.push((at, true));
            }
        }
        let operation = if mode == Mode::Peek { Operation::Peek } else { Operation::Take };
        let results = decide(&claims, operation).await;
        for ((at, is_in_flight), result) in
            origins.into_iter().zip(results.map_err(CheckError::Key)?)
        {
            if let Some(decision) = result.decision {
                answers[at].record(decision, is_in_flight);
            }
            if let Some(receipt) = result.receipt {
                let settle = |cost| receipt.settle_in_background(cost);
                acquired.charges.push((answers[at].found, Box::new(settle)));
            }
            acquired.permits.extend(result.permit.map(|permit| Box::new(permit) as _));
        }
        for (at, rate) in listed {
            if answers[at].decision.is_some_and(|decision| decision.is_allowed()) {
                rate.denied.invalidate(&answers[at].found.key);
            }
        }
        Ok(!answers.iter().any(Answer::is_denied))
    }
}

impl Rate for RedisRate {
    fn with_plan(&self, quota: Quota) -> Option<Self> {
        Some(Self { limiter: self.limiter.with_quota(quota).ok()?, ..self.clone() })
    }

    async fn ask(&self, found: &Match) -> Option<Decision> {
        self.limiter.peek_n(found.key.to_bytes(), found.cost).await.ok()
    }

    fn record(&self, key: &ClientKey, cost: u64) {
        self.limiter.charge_in_background(key.to_bytes(), cost);
    }

    async fn lock_out(&self, key: &ClientKey, time: Duration) {
        // During an outage the fallback takes the lockout, and the request is denied either way.
        let _ = self.limiter.pause(key.to_bytes(), time).await;
    }

    async fn forgive(&self, key: &ClientKey) -> Result<bool, CheckError> {
        let owed = self.limiter.reset(key.to_bytes()).await.map_err(|error| match error {
            StoreError::Key(error) => CheckError::Key(error),
            _ => CheckError::Outage,
        })?;
        self.denied.invalidate(key);
        Ok(owed)
    }

    fn note_denial(&self, key: &ClientKey, denial: &Decision) {
        // A cost that can never pass says nothing about the client's next request.
        if denial.retry_after().is_some() {
            self.denied.insert(*key, (*denial, self.redis.now()));
        }
    }

    fn owing(&self, _: u64) -> Vec<(ClientKey, Decision)> {
        let now = self.redis.now();
        let by_now = |(key, (denial, at)): (ClientKey, (Decision, Duration))| {
            let wait = nanos((at + denial.retry_after()?).saturating_sub(now));
            let availability = if wait > 0 { Availability::Later } else { Availability::Allowed };
            let figures = Figures { wait, ..Figures::default() };
            let decision = Decision::new(denial.algorithm(), availability, figures.into());
            Some((
                key,
                if denial.is_locked_out() && wait > 0 {
                    decision.locked_for(wait, 1)
                } else {
                    decision
                },
            ))
        };
        self.denied.iter().filter_map(by_now).collect()
    }
}
