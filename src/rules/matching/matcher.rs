//! Which rules a request must pass, under which keys, and at what cost.

use std::collections::{HashMap, HashSet};

use smallvec::SmallVec;

use super::client_key::ClientKey;
use super::condition::Conditions;
use super::exempt::Exempt;
use super::forwarding::{Origin, Proxies};
use super::headers;
use super::keys::{AddressUse, KeyFailure, KeyParts, simple_value};
use super::path::Path;
use super::pattern::{MethodPattern, Pattern};
use super::request::{Peer, RequestView, Tier, tier};
use super::routes::{Route, Routes};
use crate::DefaultHashBuilder;
use crate::rules::config::{OneOrMany, alternatives, read_items};
use crate::rules::{Key, Rule, RuleSet, RulesError};

/// A set has at most this many pairs of a path and a tier.
const MOST_ROUTES: usize = 100_000;

/// A match is a budget that a request must be charged to.
#[derive(Clone, Copy)]
pub(crate) struct Match {
    /// This is the rule's index in the set.
    pub(crate) rule: usize,
    pub(crate) key: ClientKey,
    pub(crate) cost: u64,
}

impl Match {
    /// A request that names too many keys has this cost, which no rule admits.
    const REFUSED: u64 = u64::MAX;

    /// Says how much of `in_flight` the request takes.
    pub(crate) fn places(&self) -> u64 {
        if self.cost == Self::REFUSED { Self::REFUSED } else { 1 }
    }
}

/// A guess is what a rule had to assume about a request. Only the operator can tell whether that
/// was right, so each is counted.
#[derive(Clone, Copy)]
pub(crate) enum Guess {
    MissingKey,
    MissingCost,
    ProxyKey,
    UnknownTier,
    UnusableQuota,
}

/// Rules in the order of the set, but with shadow rules last.
pub(crate) type RuleIndexes = SmallVec<[usize; 4]>;

/// A matcher is a set of rules that has been checked, arranged for looking requests up.
pub(crate) struct Matcher {
    rules: Vec<RuleMatcher>,
    /// If no rule has a path, a method or a tier, every request meets these, with nothing to look up.
    all_rules: Option<Box<[usize]>>,
    every_tier: Routes,
    /// This has every tier that `tier` or `exempt` names.
    by_tier: HashMap<Tier, Routes, DefaultHashBuilder>,
    default_tier: Option<Tier>,
    /// With no default tier, a request skips these rules for want of a known one.
    any_tier: Routes,
    exempt: Option<Box<Exempt>>,
    pub(crate) proxies: Proxies,
    pub(crate) ipv6_prefix: u8,
}

struct RuleMatcher {
    paths: Vec<Pattern>,
    methods: Option<Vec<MethodPattern>>,
    except: Vec<Pattern>,
    conditions: Conditions,
    exempt: Option<Box<Exempt>>,
    key: KeyParts,
    /// This is set if the rule has an exception, a condition or an exemption.
    may_skip: bool,
    is_shadow: bool,
}

impl Matcher {
    pub(crate) fn new(set: &RuleSet) -> Result<Self, RulesError> {
        check_size(set)?;
        if !(1..=128).contains(&set.ipv6_prefix) {
            return Err(RulesError::new("expected 1 to 128 bits").in_field("ipv6_prefix"));
        }
        let default_tier = set.default_tier.as_deref().map(tier_name).transpose();
        let mut matcher = Self {
            rules: Vec::with_capacity(set.rules.len()),
            all_rules: None,
            every_tier: Routes::default(),
            by_tier: HashMap::default(),
            default_tier: default_tier.map_err(|error| error.in_field("default_tier"))?,
            any_tier: Routes::default(),
            exempt: Exempt::new(&set.exempt)?,
            proxies: Proxies::new(set)?,
            ipv6_prefix: set.ipv6_prefix,
        };
        let mut names = HashSet::new();
        for (index, rule) in set.rules.iter().enumerate() {
            matcher.add(rule).map_err(|error| error.in_rule(index))?;
            if !names.insert(&rule.name) {
                let message = format!("{:?} is repeated: expected a name of its own", rule.name);
                return Err(RulesError::new(message).in_field("name").in_rule(index));
            }
        }
        let exempts = matcher.rules.iter().map(|rule| &rule.exempt).chain([&matcher.exempt]);
        for tier in exempts.flatten().flat_map(|exempt| &exempt.tiers) {
            matcher.by_tier.entry(tier.clone()).or_default();
        }
        // A misspelling here would silently leave most requests without a limit.
        if let Some((tier, text)) = matcher.default_tier.as_ref().zip(set.default_tier.as_ref())
            && !matcher.by_tier.contains_key(tier)
        {
            return Err(
                RulesError::unexpected(text, "a tier that some rule has").in_field("default_tier")
            );
        }
        if set
            .rules
            .iter()
            .all(|it| matches!(it, Rule { path: None, method: None, tier: None, .. }))
        {
            let mut rules = (0..set.rules.len()).collect();
            matcher.put_in_order(&mut rules);
            matcher.all_rules = Some(rules.into_boxed_slice());
        }
        Ok(matcher)
    }

    fn add(&mut self, rule: &Rule) -> Result<(), RulesError> {
        rule.check_name()?;
        rule.check_limits()?;
        let matcher = RuleMatcher::new(rule)?;
        let insert_into = |routes: &mut Routes| {
            for (pattern, path) in matcher.paths.iter().enumerate() {
                routes.insert(path, Route { rule: self.rules.len(), pattern });
            }
        };
        match alternatives("tier", &rule.tier, |text| tier_name(text))? {
            Some(tiers) => {
                for tier in tiers {
                    insert_into(self.by_tier.entry(tier).or_default());
                }
                if self.default_tier.is_none() {
                    insert_into(&mut self.any_tier);
                }
            }
            None => insert_into(&mut self.every_tier),
        }
        self.rules.push(matcher);
        Ok(())
    }

    /// Gives the parts of a rule's key.
    pub(crate) fn key_parts(&self, rule: usize) -> &[Key] {
        &self.rules[rule].key.parts
    }

    /// Gives the rules whose tier, path and method fit.
    #[inline]
    pub(crate) fn find_rules<'a>(
        &'a self,
        request: &impl RequestView,
        buffer: &'a mut RuleIndexes,
        guessed: &impl Fn(usize, Guess),
    ) -> &'a [usize] {
        self.all_rules.as_deref().unwrap_or_else(|| {
            self.look_up(request, buffer, guessed);
            buffer
        })
    }

    /// Says where the request came from, if it has an address.
    #[inline(always)]
    pub(crate) fn origin(&self, request: &impl RequestView) -> Option<Origin> {
        let Peer::Address(peer) = request.peer()? else { return None };
        Some(self.proxies.origin(peer, request))
    }

    /// Says whether nothing can let a request off a rule that it fits.
    #[inline]
    pub(crate) fn always_applies(&self, rule: usize) -> bool {
        !self.rules[rule].may_skip && self.exempt.is_none()
    }

    /// Says whether the request is exempt from every rule.
    #[inline]
    pub(crate) fn exempts(&self, request: &impl RequestView, origin: &Option<Origin>) -> bool {
        self.exempt.as_ref().is_some_and(|exempt| self.is_among(exempt, request, origin))
    }

    /// Whether one of the rule's exceptions, conditions or exemptions lets the request off.
    #[inline]
    pub(crate) fn skips(
        &self,
        rule: usize,
        request: &impl RequestView,
        origin: &Option<Origin>,
    ) -> bool {
        self.rules[rule].may_skip && self.lets_off(&self.rules[rule], request, origin)
    }

    #[inline(never)]
    fn lets_off(
        &self,
        rule: &RuleMatcher,
        request: &impl RequestView,
        origin: &Option<Origin>,
    ) -> bool {
        !rule.except.is_empty() && rule.is_exception(request)
            || !rule.conditions.apply_to(request)
            || rule.exempt.as_ref().is_some_and(|it| self.is_among(it, request, origin))
    }

    fn is_among(
        &self,
        exempt: &Exempt,
        request: &impl RequestView,
        origin: &Option<Origin>,
    ) -> bool {
        exempt.covers(request, *origin, || Some(self.tier_of(request.tier()).0?.0))
    }

    /// Writes the request's key to `found`, if it has just one under the rule, and otherwise returns
    /// false. It is written in place, as copying a fresh one stalls the processor.
    #[inline(always)]
    pub(crate) fn fill_key(
        &self,
        rule: usize,
        request: &impl RequestView,
        origin: impl FnOnce() -> Option<Origin>,
        found: &mut ClientKey,
        guessed: &impl Fn(usize, Guess),
    ) -> bool {
        let Some(part) = &self.rules[rule].key.simple else { return false };
        if !matches!(part, Key::Ip)
            && let Some(key) = simple_value(part, request)
        {
            *found = key;
            return true;
        }
        let Some(origin) = origin() else { return false };
        match origin.address.ipv4() {
            Some(octets) => *found = ClientKey::Ipv4(octets),
            None => *found = ClientKey::address(origin.address, self.ipv6_prefix),
        }
        report(rule, AddressUse::of(part), origin.is_proxy, guessed);
        true
    }

    /// Gives `found` each budget of the request under one rule. `None` if that needs an address,
    /// and there is none.
    #[inline(never)]
    pub(crate) fn each_key(
        &self,
        rule: usize,
        request: &impl RequestView,
        origin: &Option<Origin>,
        cost: u64,
        guessed: &impl Fn(usize, Guess),
        mut found: impl FnMut(Match),
    ) -> Option<()> {
        let address = || match (origin, request.peer()) {
            (Some(origin), _) => Some(ClientKey::address(origin.address, self.ipv6_prefix)),
            (_, Some(Peer::Name(name))) => Some(ClientKey::peer_name(name)),
            _ => None,
        };
        let RuleMatcher { key, paths, .. } = &self.rules[rule];
        match key.find(request, paths, address, |key| found(Match { rule, key, cost })) {
            Ok(used) => report(rule, used, origin.is_some_and(|it| it.is_proxy), guessed),
            Err(KeyFailure::NoAddress) => return None,
            Err(KeyFailure::TooManyKeys) => {
                let key = address().unwrap_or(ClientKey::EVERYBODY);
                found(Match { rule, key, cost: Match::REFUSED });
            }
        }
        Some(())
    }

    #[inline(never)]
    fn look_up(
        &self,
        request: &impl RequestView,
        rules: &mut RuleIndexes,
        guessed: &impl Fn(usize, Guess),
    ) {
        self.add_routes(&self.every_tier, request, rules);
        if !self.by_tier.is_empty() {
            let (tier, is_unknown) = self.tier_of(request.tier());
            if let Some((_, routes)) = tier {
                self.add_routes(routes, request, rules);
            }
            if is_unknown {
                let mut affected = RuleIndexes::new();
                self.add_routes(tier.map_or(&self.any_tier, |tier| tier.1), request, &mut affected);
                self.put_in_order(&mut affected);
                affected.into_iter().for_each(|rule| guessed(rule, Guess::UnknownTier));
            }
        }
        self.put_in_order(rules);
    }

    #[inline]
    fn add_routes(&self, routes: &Routes, request: &impl RequestView, rules: &mut RuleIndexes) {
        routes.find(|| request.target(), &mut |routes: &[Route]| {
            for &Route { rule, pattern } in routes {
                if self.rules[rule].covers_method(pattern, request) {
                    rules.push(rule);
                }
            }
        });
    }

    #[inline]
    fn put_in_order(&self, rules: &mut RuleIndexes) {
        let place = |rule: &usize| (self.rules[*rule].is_shadow, *rule);
        if !rules.is_sorted_by(|first, second| place(first) < place(second)) {
            rules.sort_unstable_by_key(place);
            rules.dedup();
        }
    }

    /// Gives the tier that a request is judged in: its own if a rule names that, or else the
    /// default. The flag says that the rules did not expect what it supplied.
    #[inline]
    fn tier_of(&self, supplied: Option<Tier>) -> (Option<(&Tier, &Routes)>, bool) {
        let known = |tier: &Option<Tier>| self.by_tier.get_key_value(tier.as_ref()?);
        match known(&supplied) {
            None => (known(&self.default_tier), supplied.is_some() || self.default_tier.is_none()),
            tier => (tier, false),
        }
    }
}

/// Reports what it means that a rule's key has the request's address in it.
#[inline]
fn report(rule: usize, used: AddressUse, is_proxy: bool, guessed: &impl Fn(usize, Guess)) {
    if used == AddressUse::StandIn {
        guessed(rule, Guess::MissingKey);
    }
    if used != AddressUse::None && is_proxy {
        guessed(rule, Guess::ProxyKey);
    }
}

impl RuleMatcher {
    fn new(rule: &Rule) -> Result<Self, RulesError> {
        let paths = match alternatives("path", &rule.path, |text| Pattern::parse(text))? {
            Some(paths) => paths,
            None => vec![Pattern::parse("/*")?],
        };
        Ok(Self {
            methods: alternatives("method", &rule.method, |text| MethodPattern::parse(text))?,
            except: read_items("except", &rule.except, |text| Pattern::parse(text))?,
            conditions: Conditions::new(rule)?,
            exempt: Exempt::new(&rule.exempt)?,
            key: KeyParts::new(rule, &paths)?,
            may_skip: rule.when_any.is_some()
                || rule.except.len() + rule.when.len() + rule.unless.len() + rule.exempt.len() > 0,
            is_shadow: rule.shadow,
            paths,
        })
    }

    #[inline]
    fn covers_method(&self, pattern: usize, request: &impl RequestView) -> bool {
        let covers = |method: &MethodPattern| method.covers(headers::method(request));
        self.methods.as_ref().is_none_or(|methods| methods.iter().any(covers))
            && self.paths[pattern].method.as_ref().is_none_or(covers)
    }

    fn is_exception(&self, request: &impl RequestView) -> bool {
        let (method, path) = (headers::method(request), Path::new(request.target()));
        self.except.iter().any(|it| it.covers_method(method) && it.surely_covers(path))
    }
}

fn check_size(set: &RuleSet) -> Result<(), RulesError> {
    if set.rules.len() > RuleSet::MAX_RULES {
        let message = format!("expected at most {} rules", RuleSet::MAX_RULES);
        return Err(RulesError::new(message).in_rule(RuleSet::MAX_RULES));
    }
    let count = |list: &Option<OneOrMany<String>>| list.as_ref().map_or(1, |list| list.len());
    let mut routes = 0_usize;
    for (index, rule) in set.rules.iter().enumerate() {
        routes = routes.saturating_add(count(&rule.path).saturating_mul(count(&rule.tier)));
        if routes > MOST_ROUTES {
            let message =
                format!("expected at most {MOST_ROUTES} pairs of a path and a tier in all");
            return Err(RulesError::new(message).in_field("path").in_rule(index));
        }
    }
    Ok(())
}

fn tier_name(text: &str) -> Result<Tier, RulesError> {
    tier(text.as_bytes())
        .filter(|tier| **tier != *b"*")
        .ok_or_else(|| RulesError::unexpected(text, "a tier's name, or the field left out"))
}
