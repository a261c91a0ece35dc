//! Deciding on the budgets of a request, and counting the result.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use arc_swap::Guard;

use super::answers::{Answer, while_in_flight};
use super::backend::Backend;
use super::held::Held;
use super::reload::RulesVersion;
use super::{Verdict, memory};
use crate::limit::algorithm::Attempt;
use crate::rules::CheckError;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Take,
    /// The request has been denied, so nothing is taken, but going over starts a lockout.
    Check,
    /// Writes nothing.
    Peek,
}

/// The future nests so deeply that, without a box, proving a caller's `Send` could overflow.
pub(crate) type LateVerdict = Pin<Box<dyn Future<Output = Result<Verdict, CheckError>> + Send>>;

impl Verdict {
    /// Decides on budgets that are in memory.
    #[inline]
    pub(crate) fn decide_now(mut self, mode: Mode) -> Self {
        let (version, answers) = (&**self.version, &mut self.answers.0[..]);
        let is_plain = |answer: &Answer| version.rules[answer.found.rule].is_plain;
        self.is_allowed = if mode == Mode::Take && answers.iter().all(is_plain) {
            // For plain rules, this is all that `RulesVersion::decide` comes to.
            let passes =
                answers.is_empty() || memory::ask_rates(version, answers, Attempt::take(0), None);
            version.count(answers, passes);
            passes
        } else {
            at_once(version.decide(answers, mode, &mut self.held)).expect("only Redis can fail")
        };
        self
    }

    /// Decides on budgets that may be on Redis.
    pub(crate) fn decide_later(mut self, mode: Mode) -> LateVerdict {
        // A thread has only a few cheap guards, and one must not be tied up by a wait.
        self.version = Guard::from_inner(Arc::clone(&self.version));
        Box::pin(async move {
            self.is_allowed =
                self.version.decide(&mut self.answers.0, mode, &mut self.held).await?;
            Ok(self)
        })
    }
}

impl RulesVersion {
    /// Decides on the enforced rules together, then on each shadow rule alone, and counts. It says
    /// whether the request passes.
    async fn decide(
        &self,
        answers: &mut [Answer],
        mode: Mode,
        held: &mut Held,
    ) -> Result<bool, CheckError> {
        let first_shadow = answers.partition_point(|it| !self.rules[it.found.rule].rule.shadow);
        let (enforced, shadows) = answers.split_at_mut(first_shadow);
        let passes = self.decide_together(enforced, mode, held).await?;
        // A shadow rule is charged just when it would be if it were enforced.
        let shadow_mode = if mode == Mode::Take && !passes { Mode::Check } else { mode };
        for shadow in shadows.chunk_by_mut(Answer::has_rule_of) {
            // Its failure, like its denial, is not the request's.
            let _ = self.decide_together(shadow, shadow_mode, held).await;
        }
        if mode == Mode::Take {
            for answer in answers.iter_mut().filter(|it| it.is_denied() && !it.is_in_flight) {
                self.lock_out_if_counted(answer).await;
                #[cfg(feature = "redis")]
                super::redis::note_denial(self, answer);
            }
            self.count(answers, passes);
        }
        Ok(passes)
    }

    /// Fills in `answers`, all or nothing, and says whether all allow the request. If not, some
    /// may stay undecided, and `held` gains nothing.
    async fn decide_together(
        &self,
        answers: &mut [Answer],
        mode: Mode,
        held: &mut Held,
    ) -> Result<bool, CheckError> {
        match self.backend {
            Backend::Memory(_) => Ok(memory::decide(self, answers, mode, held)),
            #[cfg(feature = "redis")]
            Backend::Redis(_) => super::redis::decide(self, answers, mode, held).await,
        }
    }

    /// Locks a denied client out if it is over the limit on counted requests alone. Otherwise its
    /// requests in flight are in the way, and may yet be refunded.
    async fn lock_out_if_counted(&self, answer: &mut Answer) {
        let Answer { found, plan, decision: Some(denial), .. } = answer else { return };
        // A shared budget holds what strangers spent, and a cost that can never pass is no attempt.
        if denial.is_locked_out() || denial.is_overflow() || denial.retry_after().is_none() {
            return;
        }
        let (active, plan) = (&self.rules[found.rule], plan.as_ref());
        let Some((rate, counted)) = plan.or(active.rate()).zip(active.counted(plan)) else {
            return;
        };
        let Some(alone) = counted.peek(found).await else { return };
        if alone.is_allowed() {
            *denial = while_in_flight(denial.algorithm(), false, denial.remaining());
        } else if !alone.is_overflow() {
            rate.lock_out(&found.key, active.rule.lockout).await;
            *denial = rate.peek(found).await.filter(|it| !it.is_allowed()).unwrap_or(*denial);
        }
    }

    /// Counts each rule once: its first denial, or else its last answer if the request passes. Room
    /// that went unused because another rule denied is in neither count.
    #[inline]
    fn count(&self, answers: &[Answer], passes: bool) {
        for answers in answers.chunk_by(Answer::has_rule_of) {
            let counted =
                answers.iter().find(|it| it.is_denied()).or(answers.last().filter(|_| passes));
            if let Some(Answer { found, decision: Some(decision), .. }) = counted {
                self.rules[found.rule].counters.count(decision);
            }
        }
    }
}

/// Gives the result of a future that only touches memory.
pub(super) fn at_once<T>(future: impl Future<Output = T>) -> T {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => result,
        Poll::Pending => unreachable!("nothing in memory waits"),
    }
}
