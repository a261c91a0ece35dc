//! What the rules made of one request.

use std::cmp::Reverse;
use std::iter;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::Guard;

use super::answers::{Answer, Answers};
use super::fields::HeaderDraft;
use super::held::{Held, OpenCharge};
use super::outcome::Outcome;
use super::reload::RulesVersion;
use crate::debug::debug_fields;
use crate::rules::Rule;
use crate::rules::config::Cost;

/// The answer to one request, and each matching rule's part in it. While it or a clone lives,
/// the request is in flight, and the version of the rules that gave it stays in memory.
///
/// ```
/// use millpond::Quota;
/// use millpond::rules::{Request, Rule, RuleLimiter, RuleSet};
///
/// let limiter = RuleLimiter::new(
///     RuleSet::new()
///         .rule(Rule::new("day", Quota::per_day(1000)))
///         .rule(Rule::new("minute", Quota::per_minute(10))),
/// )?;
/// let verdict = limiter.check(&Request::new("GET", "/").peer("192.0.2.7".parse()?))?;
/// assert!(verdict.is_allowed());
/// assert_eq!(verdict.outcomes().count(), 2);
/// assert_eq!(verdict.binding().map(|outcome| outcome.rule()), Some("minute"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "a request may go ahead only if the verdict allows it"]
pub struct Verdict {
    pub(super) version: Guard<Arc<RulesVersion>>,
    pub(crate) answers: Answers,
    pub(crate) held: Held,
    pub(super) is_allowed: bool,
}

impl Verdict {
    #[inline]
    pub(super) fn new(
        version: Guard<Arc<RulesVersion>>,
        answers: Answers,
        is_allowed: bool,
    ) -> Self {
        Self { version, answers, held: Held::default(), is_allowed }
    }

    #[inline]
    pub(super) fn of_one(version: Guard<Arc<RulesVersion>>, answer: &Answer) -> Self {
        let mut answers = Answers::new();
        answers.0.extend(iter::once_with(|| Answer { plan: None, ..*answer }));
        Self::new(version, answers, !answer.is_denied())
    }

    /// Whether the request may go ahead. Shadow rules have no say in it.
    #[inline]
    pub fn is_allowed(&self) -> bool {
        self.is_allowed
    }

    /// The denial with the longest wait, or else the admission with the least left, where a rate
    /// goes before `in_flight`. It is never a shadow rule's, so it is `None` if no other rule applies.
    pub fn binding(&self) -> Option<Outcome<'_>> {
        let slack = |it: &Outcome<'_>| match it.decision.is_allowed() {
            true => (Reverse(None), it.is_in_flight(), it.remaining()),
            false => (Reverse(Some(it.decision.retry_after().unwrap_or(Duration::MAX))), false, 0),
        };
        self.outcomes().filter(|outcome| !outcome.is_shadow()).min_by_key(slack)
    }

    /// The HTTP status for this verdict: 200 if the request may go ahead, and 429 if not.
    pub fn status(&self) -> u16 {
        if self.is_allowed() { 200 } else { 429 }
    }

    /// The header fields that go with [`status`](Self::status), with their names in lower case:
    /// `retry-after` on a denial, then `ratelimit-policy` and `ratelimit` for the rule that
    /// [binds](Self::binding). They allow for what has been settled or refunded by now.
    ///
    /// ```
    /// use millpond::rules::{Key, Request, Rule, RuleLimiter, RuleSet};
    /// use millpond::{ManualClock, Quota};
    ///
    /// let rules = RuleSet::new().rule(Rule::new("api", Quota::per_minute(6)).key(Key::Global));
    /// let verdict = RuleLimiter::with_clock(rules, ManualClock::new())?.check(&Request::new("GET", "/"))?;
    /// let lines: Vec<_> = verdict.headers().map(|(name, value)| format!("{name}: {value}")).collect();
    /// assert_eq!(lines, [r#"ratelimit-policy: "api";q=6;w=60"#, r#"ratelimit: "api";r=5;t=10"#]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn headers(&self) -> impl Iterator<Item = (&'static str, String)> + use<> {
        let binding = self.binding();
        let denial = binding.filter(|outcome| !outcome.decision.is_allowed());
        let retry_after = denial.map(|it| ("retry-after", it.retry_after_seconds().to_string()));
        let fields =
            binding.map(|outcome| outcome.fields(HeaderDraft::Draft11)).into_iter().flatten();
        retry_after.into_iter().chain(["ratelimit-policy", "ratelimit"].into_iter().zip(fields))
    }

    /// Every rule that applies, in the order of the set, but with shadow rules last. A rule comes
    /// once for each of its keys, if the request names several.
    pub fn outcomes(&self) -> impl Iterator<Item = Outcome<'_>> {
        self.answers.0.iter().filter_map(|answer| self.outcome(answer))
    }

    /// Replaces the estimate that rules with `cost = "app"` were charged with the actual `cost`,
    /// as [`settle`](crate::RateLimit::settle) describes. Only the first call,
    /// on any clone, counts. On Redis it is sent in the background.
    ///
    /// ```
    /// use millpond::rules::{Key, Request, Rule, RuleLimiter, RuleSet};
    /// use millpond::{ManualClock, Quota};
    ///
    /// let tokens = Rule::new("tokens", Quota::per_minute(1000)).key(Key::User).app_cost();
    /// let limiter = RuleLimiter::with_clock(RuleSet::new().rule(tokens), ManualClock::new())?;
    /// let request = Request::new("POST", "/chat").user("alice").cost(600);
    /// limiter.check(&request)?.settle(50);
    /// assert!(limiter.check(&request)?.is_allowed());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn settle(&self, cost: u64) {
        for (charge, _) in self.charges().filter(|(_, rule)| rule.cost == Cost::App) {
            charge.settle(cost);
        }
    }

    /// Gives the response's status. Rules whose `count_status` lacks it refund the request, unless
    /// it has been settled. The layer calls this for you.
    pub fn finish(&self, status: u16) {
        for (charge, rule) in self.charges() {
            match (&rule.count_status, rule.cost) {
                (Some(counted), _) if !counted.contains(&status) => charge.settle(0),
                (_, Cost::Fixed(cost)) => charge.settle(cost),
                (_, Cost::App) => {}
            }
        }
    }

    fn charges(&self) -> impl Iterator<Item = (&OpenCharge, &Rule)> {
        self.held.charges.charges().map(|it| (it, &self.version.rules[it.found.rule].rule))
    }

    #[inline]
    fn outcome<'a>(&'a self, answer: &'a Answer) -> Option<Outcome<'a>> {
        let charge = self.held.charges.charges().find(|it| it.found.rule == answer.found.rule);
        let cost = charge.map_or(answer.found.cost, OpenCharge::cost);
        Some(Outcome { cost, ..self.version.outcome(answer)? })
    }
}

impl Clone for Verdict {
    fn clone(&self) -> Self {
        let version = Guard::from_inner(Arc::clone(&self.version));
        Self { version, answers: self.answers.clone(), held: self.held.clone(), ..*self }
    }
}

debug_fields!(Verdict, |it| {
    allowed: it.is_allowed(),
    outcomes: it.outcomes().collect::<Vec<_>>(),
});
