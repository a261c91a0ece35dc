//! Several limits that a request must pass together.

use std::fmt;
use std::sync::Arc;

use super::algorithm::{Attempt, Availability, Figures};
use super::composition::all_or_nothing;
use super::engine::Engine;
use super::forward::ByKey;
use super::receipt::{Amount, Charges};
use super::wait::Positions;
use super::{Algorithm, Decision, RateLimit, Receipt};

/// Any number of named limits on requests of type `R`, all or nothing.
///
/// Every limit is checked before any is charged, so a denial takes nothing. If another thread
/// wins a token between the check and the charge, the limits charged so far are rolled back, less
/// what a bucket has refilled meanwhile. For that moment a racing caller can see them charged and be
/// denied. Nobody is ever over-admitted.
///
/// Waiters follow the first limit's clock, and count against no limit's `max_waiters`. Clones share
/// their limits.
///
/// ```
/// use millpond::{Composite, Limiter, Quota};
///
/// struct Call {
///     user: String,
/// }
///
/// let per_user = Limiter::builder(Quota::per_minute(1)).build_keyed::<String>(100_000)?;
/// let limits = Composite::new()
///     .limit("global", Limiter::builder(Quota::per_minute(10)).build()?)
///     .limit_by("user", per_user, |call: &Call| &call.user);
///
/// let call = Call { user: "alice".into() };
/// assert!(limits.try_acquire(&call).is_allowed());
/// let answer = limits.try_acquire(&call);
/// assert_eq!((answer.is_allowed(), answer.limit()), (false, Some("user")));
/// # Ok::<(), millpond::BuildError>(())
/// ```
pub struct Composite<R: ?Sized = ()> {
    limits: Vec<Member<R>>,
}

type CostFn<R> = dyn Fn(&R) -> u64 + Send + Sync;

struct Member<R: ?Sized> {
    name: Arc<str>,
    limiter: Arc<dyn Engine<R>>,
    own_cost: Option<Arc<CostFn<R>>>,
}

impl<R: ?Sized> Member<R> {
    #[inline]
    fn cost(&self, request: &R, calls_cost: u64) -> u64 {
        self.own_cost.as_ref().map_or(calls_cost, |cost_of| cost_of(request))
    }
}

impl<R: ?Sized> Composite<R> {
    /// No limits yet: everything passes.
    pub fn new() -> Self {
        Self { limits: Vec::new() }
    }

    /// Adds a limit that has no key, or whose key is the request itself.
    #[must_use]
    pub fn limit(
        mut self,
        name: impl Into<Arc<str>>,
        limiter: impl RateLimit<R> + 'static,
    ) -> Self {
        self.limits.push(Member { name: name.into(), limiter: Arc::new(limiter), own_cost: None });
        self
    }

    /// Adds a limit whose key is a part of the request.
    #[must_use]
    pub fn limit_by<K: ?Sized + 'static>(
        mut self,
        name: impl Into<Arc<str>>,
        limiter: impl RateLimit<K> + 'static,
        key: impl Fn(&R) -> &K + Send + Sync + 'static,
    ) -> Self
    where
        R: 'static,
    {
        let limiter = Arc::new(ByKey::new(limiter, key, |key, request| key(request)));
        self.limits.push(Member { name: name.into(), limiter, own_cost: None });
        self
    }

    /// Gives the limit that was added last a cost of its own, in place of each call's.
    ///
    /// [`settle`](Self::settle) and [`charge`](Self::charge) are about the call's cost, so they
    /// leave such a limit alone. [`refund`](Self::refund) gives back to every limit.
    ///
    /// ```
    /// use millpond::{Composite, Limiter, ManualClock, Quota};
    ///
    /// let limiter = |count| Limiter::builder(Quota::per_minute(count)).clock(ManualClock::new());
    /// let (requests, tokens) = (limiter(60).build()?, limiter(9000).build()?);
    /// let limits = Composite::new()
    ///     .limit("requests", requests.clone())
    ///     .cost(|_| 1)
    ///     .limit("tokens", tokens.clone());
    ///
    /// let receipt = limits.reserve(&(), 500).expect("both have room");
    /// limits.settle(&(), receipt, 800);
    /// assert_eq!((requests.peek().remaining(), tokens.peek().remaining()), (59, 8200));
    /// # Ok::<(), millpond::BuildError>(())
    /// ```
    ///
    /// # Panics
    /// If no limit has been added.
    #[must_use]
    pub fn cost(mut self, cost: impl Fn(&R) -> u64 + Send + Sync + 'static) -> Self {
        let last = self.limits.last_mut().expect("`cost` follows the `limit` that it is for");
        last.own_cost = Some(Arc::new(cost));
        self
    }

    /// Takes one token from every limit, or from none.
    #[inline]
    pub fn try_acquire(&self, request: &R) -> CompositeDecision<'_> {
        self.try_acquire_n(request, 1)
    }

    /// Takes `cost` tokens from every limit, or from none.
    pub fn try_acquire_n(&self, request: &R, cost: u64) -> CompositeDecision<'_> {
        self.decide(request, Attempt::take(cost), None)
    }

    /// Whether one token would pass every limit. Takes nothing.
    pub fn peek(&self, request: &R) -> CompositeDecision<'_> {
        self.decide(request, Attempt::peek(1), None)
    }

    /// [`RateLimit::reserve`], with the name of the limit that denies.
    ///
    /// # Errors
    /// The denial.
    pub fn reserve(&self, request: &R, cost: u64) -> Result<Receipt, CompositeDecision<'_>> {
        let mut charges = Charges::new();
        let answer = self.decide(request, Attempt::take(cost), Some(&mut charges));
        let decision = answer.decision;
        if answer.is_allowed() { Ok(Receipt { decision, cost, charges }) } else { Err(answer) }
    }

    #[inline(always)]
    fn decide(
        &self,
        request: &R,
        attempt: Attempt,
        charges: Option<&mut Charges>,
    ) -> CompositeDecision<'_> {
        let member = move |index: usize| {
            let member = &self.limits[index];
            (&*member.limiter, request, member.cost(request, attempt.cost))
        };
        let (mut binding, mut least) = (CompositeDecision::new(None), (true, u64::MAX, usize::MAX));
        all_or_nothing(
            self.limits.len(),
            attempt,
            member,
            #[inline(always)]
            |index, decision| {
                let (is_allowed, slack) = decision.slack();
                if (is_allowed, slack, index) <= least {
                    (binding.decision, least) = (*decision, (is_allowed, slack, index));
                }
            },
            charges,
        );
        binding.limit = self.limits.get(least.2).map(|member| &*member.name);
        binding
    }

    /// Gives the limits that take each call's cost.
    fn on_call_cost(&self) -> impl Iterator<Item = &dyn Engine<R>> {
        self.limits.iter().filter(|member| member.own_cost.is_none()).map(|member| &*member.limiter)
    }
}

/// A [`Composite`]'s answer: the decision of the limit that binds, and its name.
///
/// ```
/// use millpond::{Composite, Limiter, Quota};
///
/// let limits = Composite::new()
///     .limit("second", Limiter::builder(Quota::per_second(10)).build()?)
///     .limit("day", Limiter::builder(Quota::per_day(1000)).build()?);
/// let answer = limits.try_acquire(&());
/// assert_eq!((answer.limit(), answer.decision().remaining()), (Some("second"), 9));
/// # Ok::<(), millpond::BuildError>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "a request may go ahead only if the decision allows it"]
pub struct CompositeDecision<'a> {
    decision: Decision,
    limit: Option<&'a str>,
}

impl<'a> CompositeDecision<'a> {
    /// Takes the decision of the limit that binds, if there is any.
    #[inline]
    pub(crate) fn new(binding: Option<(&'a str, Decision)>) -> Self {
        let unlimited = || {
            let figures = Figures { remaining: u64::MAX, ..Figures::default() };
            Decision::new(Algorithm::default(), Availability::Allowed, figures.into())
        };
        let (limit, decision) = binding.unzip();
        Self { decision: decision.unwrap_or_else(unlimited), limit }
    }

    /// Whether every limit allowed the request.
    #[inline]
    pub fn is_allowed(&self) -> bool {
        self.decision.is_allowed()
    }

    /// The denial with the longest wait, or else the admission with the least left.
    pub fn decision(&self) -> Decision {
        self.decision
    }

    /// The name of the limit that made that decision. `None` only if there are no limits.
    pub fn limit(&self) -> Option<&'a str> {
        self.limit
    }
}

impl<R: ?Sized> RateLimit<R> for Composite<R> {}

impl<R: ?Sized> Engine<R> for Composite<R> {
    fn request(&self, key: &R, attempt: Attempt, charges: Option<&mut Charges>) -> Decision {
        self.decide(key, attempt, charges).decision
    }

    fn give_back(&self, key: &R, amount: Amount, charges: &mut Charges) {
        self.limits.iter().for_each(|member| member.limiter.give_back(key, amount, charges));
    }

    fn overdraw(&self, key: &R, cost: u64) -> bool {
        self.on_call_cost().filter(|limiter| !limiter.overdraw(key, cost)).count() == 0
    }

    fn settle_charges(&self, key: &R, taken: u64, actual: u64, charges: &mut Charges) -> u64 {
        let settle = |limiter: &dyn Engine<R>| limiter.settle_charges(key, taken, actual, charges);
        self.on_call_cost().map(settle).fold(0, u64::max)
    }

    fn line_up(&self, key: &R, cost: u64, positions: &mut Positions) {
        positions.ignore_max_waiters();
        for member in &self.limits {
            member.limiter.line_up(key, member.cost(key, cost), positions);
        }
    }
}

impl<R: ?Sized> Default for Composite<R> {
    fn default() -> Self {
        Self::new()
    }
}

impl<R: ?Sized> Clone for Composite<R> {
    fn clone(&self) -> Self {
        let clone = |Member { name, limiter, own_cost }: &Member<R>| Member {
            name: Arc::clone(name),
            limiter: Arc::clone(limiter),
            own_cost: own_cost.clone(),
        };
        Self { limits: self.limits.iter().map(clone).collect() }
    }
}

impl<R: ?Sized> fmt::Debug for Composite<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limits: Vec<_> = self.limits.iter().map(|it| (&it.name, &it.limiter)).collect();
        f.debug_tuple("Composite").field(&limits).finish()
    }
}
