//! What the rules made of one request.

use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use arc_swap::Guard;

use super::CheckError;
use super::budget::{Budgets, Decisions};
use super::client_key::ClientKey;
use super::request::Facts;
use super::selector::{Loaded, Match, Matches, Selector};
use crate::{Decision, Quota};

/// The answer to one request, and each matching rule's part in it. While it lives, so does the
/// version of the rules that gave it.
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
    pub(super) rules: Version,
    pub(super) matches: Matches,
    pub(super) decisions: Decisions,
    pub(super) binding: Option<usize>,
}

/// The rules that gave a verdict.
pub(super) enum Version {
    Memory(Guard<Arc<Budgets>>),
    #[cfg(feature = "redis")]
    Shared(Arc<super::shared::SharedBudgets>),
}

impl Verdict {
    pub(super) fn judge(
        rules: Guard<Arc<Budgets>>,
        request: &impl Facts,
    ) -> Result<Self, CheckError> {
        let mut matches = Matches::new();
        rules.selector.select(request, &mut matches)?;
        let (decisions, binding) = rules
            .decide(&matches, |ruling| (Decisions::from_slice(ruling.decisions), ruling.binding));
        Ok(Self { rules: Version::Memory(rules), matches, decisions, binding })
    }

    /// Whether the request may go ahead. Shadow rules have no say in it.
    pub fn is_allowed(&self) -> bool {
        self.binding().is_none_or(|outcome| outcome.decision.is_allowed())
    }

    /// The denial with the longest wait, or else the admission with the least left. It is never a
    /// shadow rule's, so it is `None` if no other rule applies.
    pub fn binding(&self) -> Option<Outcome<'_>> {
        self.ruling().binding()
    }

    /// Every rule that applies, in the order of the set, but with shadow rules last.
    pub fn outcomes(&self) -> impl Iterator<Item = Outcome<'_>> {
        self.ruling().outcomes()
    }

    fn ruling(&self) -> Ruling<'_> {
        let Self { rules, matches, decisions, binding } = self;
        let selector = match rules {
            Version::Memory(rules) => &rules.selector,
            #[cfg(feature = "redis")]
            Version::Shared(rules) => &rules.selector,
        };
        Ruling { selector, matches, decisions, binding: *binding }
    }
}

/// A [`Verdict`] that borrows its parts, wherever the decisions were made.
#[derive(Clone, Copy)]
pub(crate) struct Ruling<'a> {
    pub(crate) selector: &'a Selector,
    pub(crate) matches: &'a [Match],
    /// One for each match.
    pub(crate) decisions: &'a [Decision],
    /// A position in both.
    pub(crate) binding: Option<usize>,
}

impl<'a> Ruling<'a> {
    #[inline]
    pub(crate) fn binding(self) -> Option<Outcome<'a>> {
        self.binding.map(|position| self.outcome(position))
    }

    #[inline]
    pub(crate) fn outcomes(self) -> impl Iterator<Item = Outcome<'a>> {
        (0..self.matches.len()).map(move |position| self.outcome(position))
    }

    #[inline]
    fn outcome(self, position: usize) -> Outcome<'a> {
        let Match { rule, key } = &self.matches[position];
        Outcome { loaded: self.selector.loaded(*rule), key, decision: &self.decisions[position] }
    }
}

impl fmt::Debug for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Verdict")
            .field("allowed", &self.is_allowed())
            .field("outcomes", &self.outcomes().collect::<Vec<_>>())
            .finish()
    }
}

/// What one rule made of one request.
///
/// ```
/// use millpond::Quota;
/// use millpond::rules::{Request, Rule, RuleLimiter, RuleSet};
///
/// let trial = Rule::new("trial", Quota::per_day(0)).shadow(true);
/// let limiter = RuleLimiter::new(RuleSet::new().rule(trial))?;
/// let verdict = limiter.check(&Request::new("GET", "/").peer("2001:db8::7".parse()?))?;
/// let outcome = verdict.outcomes().next().unwrap();
/// assert!(verdict.is_allowed() && !outcome.decision().is_allowed());
/// assert_eq!(outcome.client().to_string(), "2001:db8::/56");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy)]
pub struct Outcome<'a> {
    pub(crate) loaded: &'a Loaded,
    pub(crate) key: &'a ClientKey,
    pub(crate) decision: &'a Decision,
}

impl<'a> Outcome<'a> {
    /// The rule's name.
    #[inline]
    pub fn rule(&self) -> &'a str {
        &self.loaded.rule.name
    }

    /// The rule's quota.
    #[inline]
    pub fn quota(&self) -> Quota {
        self.loaded.rule.quota()
    }

    /// Whether the rule only counts and reports.
    pub fn is_shadow(&self) -> bool {
        self.loaded.rule.shadow
    }

    /// This rule's own decision. It took nothing if another rule denied the request.
    #[inline]
    pub fn decision(&self) -> Decision {
        *self.decision
    }

    /// Whose budget it was, as one line of printable ASCII: an address, an IPv6 network, a user,
    /// a header's value (which may be a secret), the digest of a long one, or `everybody`.
    pub fn client(&self) -> impl fmt::Display + Copy + Eq + Hash + use<> {
        *self.key
    }
}

impl fmt::Debug for Outcome<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outcome")
            .field("rule", &self.rule())
            .field("shadow", &self.is_shadow())
            .field("decision", self.decision)
            .finish_non_exhaustive()
    }
}
