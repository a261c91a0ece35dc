//! Which rules a request must pass, under which keys, and at what cost.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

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
use crate::rules::config::{Cost, OneOrMany};
use crate::rules::{Key, Rule, RuleSet, RulesError};

/// The most pairs of a path and a tier in a set.
const MOST_ROUTES: usize = 100_000;

/// A budget that a request must be charged to.
#[derive(Clone, Copy)]
pub(crate) struct Match {
    /// The rule's index in the set.
    pub(crate) rule: usize,
    pub(crate) key: ClientKey,
    pub(crate) cost: u64,
}

impl Match {
    /// The cost of a request that names too many keys. No rule admits it.
    const REFUSED: u64 = u64::MAX;

    /// What it takes of `in_flight`.
    pub(crate) fn places(&self) -> u64 {
        if self.cost == Self::REFUSED { Self::REFUSED } else { 1 }
    }
}

/// What a rule had to assume about a request. Only the operator can tell whether that was right,
/// so each is counted.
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

/// A set of rules that has been checked, arranged for looking requests up.
pub(crate) struct Matcher {
    rules: Vec<RuleMatcher>,
    /// If no rule has a path, a method or a tier, every request meets these, with nothing to look up.
    all_rules: Option<Box<[usize]>>,
    every_tier: Routes,
    /// It has every tier that `tier` or `exempt` names.
    by_tier: HashMap<Tier, Routes, DefaultHashBuilder>,
    default_tier: Option<Tier>,
    /// With no default tier, the rules that a request skips for want of a known one.
    any_tier: Routes,
    exempt: Option<Box<Exempt>>,
    proxies: Proxies,
    pub(crate) ipv6_prefix: u8,
}

struct RuleMatcher {
    paths: Vec<Pattern>,
    methods: Option<Vec<MethodPattern>>,
    except: Vec<Pattern>,
    conditions: Option<Conditions>,
    exempt: Option<Box<Exempt>>,
    key: KeyParts,
    /// The key, if it has one value and nothing lets a request off.
    simple_key: Option<Key>,
    cost: Cost,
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
        let mut matcher = RuleMatcher::new(rule)?;
        let always_applies = matcher.except.is_empty()
            && matcher.conditions.is_none()
            && matcher.exempt.is_none()
            && self.exempt.is_none();
        matcher.simple_key = matcher.key.simple().filter(|_| always_applies).cloned();
        let insert_into = |routes: &mut Routes| {
            for (pattern, path) in matcher.paths.iter().enumerate() {
                routes.insert(path, Route { rule: self.rules.len(), pattern });
            }
        };
        match alternatives("tier", &rule.tier, tier_name)? {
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

    pub(crate) fn is_trusted_proxy(&self, address: IpAddr) -> bool {
        self.proxies.is_trusted(address.into())
    }

    /// The parts of a rule's key.
    pub(crate) fn key_parts(&self, rule: usize) -> &[Key] {
        &self.rules[rule].key.0
    }

    /// Gives `found` its key, for a rule that always applies and has one key. Otherwise it returns
    /// false. The key is written in place, as copying a fresh one stalls the processor.
    #[inline(always)]
    pub(crate) fn fill_simple(
        &self,
        request: &impl RequestView,
        found: &mut Match,
        guessed: &impl Fn(usize, Guess),
    ) -> bool {
        let Some(source) = &self.rules[found.rule].simple_key else { return false };
        let is_by_value = !matches!(source, Key::Ip);
        if is_by_value && let Some(key) = simple_value(source, request) {
            found.key = key;
        } else if let Some(Peer::Address(peer)) = request.peer() {
            let origin = self.proxies.origin(peer, request);
            found.key.set_address(origin.address, self.ipv6_prefix);
            report_address(found.rule, &Some(origin), is_by_value, guessed);
        } else {
            return false;
        }
        true
    }

    /// Adds each budget of the request under `rules` to `list`, in their order. An error gives the
    /// rule that lacks an address.
    #[inline]
    pub(crate) fn find_keys<T: From<Match> + AsMut<Match>>(
        &self,
        request: &impl RequestView,
        rules: &[usize],
        list: &mut Vec<T>,
        guessed: &impl Fn(usize, Guess),
    ) -> Result<(), usize> {
        if rules.is_empty() {
            return Ok(());
        }
        let origin = &match request.peer() {
            Some(Peer::Address(peer)) => Some(self.proxies.origin(peer, request)),
            _ => None,
        };
        if self.exempts(&self.exempt, request, origin) {
            return Ok(());
        }
        for &rule in rules {
            let matcher = &self.rules[rule];
            if matcher.simple_key.is_none() && self.skips(matcher, request, origin) {
                continue;
            }
            let cost = match matcher.cost {
                Cost::Fixed(cost) => cost,
                Cost::App => request.cost().unwrap_or_else(|| {
                    guessed(rule, Guess::MissingCost);
                    1
                }),
            };
            let address_use = if let ([Key::Ip], Some(origin)) = (&matcher.key.0[..], origin) {
                // The key is written in place, as in `fill_simple`.
                list.push(Match { rule, key: ClientKey::Ipv4([0; 4]), cost }.into());
                let found = list.last_mut().expect("one was just added").as_mut();
                found.key.set_address(origin.address, self.ipv6_prefix);
                AddressUse::Part
            } else {
                self.add_keys(request, origin, (rule, cost), list).ok_or(rule)?
            };
            if address_use != AddressUse::None {
                report_address(rule, origin, address_use == AddressUse::StandIn, guessed);
            }
        }
        Ok(())
    }

    /// Adds the budgets under one rule. `None` if that needs an address, and there is none.
    #[inline(never)]
    fn add_keys<T: From<Match>>(
        &self,
        request: &impl RequestView,
        origin: &Option<Origin>,
        (rule, cost): (usize, u64),
        list: &mut Vec<T>,
    ) -> Option<AddressUse> {
        let address = || match (origin, request.peer()) {
            (Some(origin), _) => Some(ClientKey::address(origin.address, self.ipv6_prefix)),
            (_, Some(Peer::Name(name))) => Some(ClientKey::peer_name(name)),
            _ => None,
        };
        let RuleMatcher { key, paths, .. } = &self.rules[rule];
        match key.find(request, paths, address, |&key| list.push(Match { rule, key, cost }.into()))
        {
            Ok(address_use) => Some(address_use),
            Err(KeyFailure::NoAddress) => None,
            Err(KeyFailure::TooManyKeys) => {
                let key = address().unwrap_or(ClientKey::EVERYBODY);
                list.push(Match { rule, key, cost: Match::REFUSED }.into());
                Some(AddressUse::None)
            }
        }
    }

    #[inline]
    fn exempts(
        &self,
        exempt: &Option<Box<Exempt>>,
        request: &impl RequestView,
        origin: &Option<Origin>,
    ) -> bool {
        let tier = || Some(self.tier_of(request.tier()).0?.0);
        exempt.as_ref().is_some_and(|exempt| exempt.covers(request, *origin, tier))
    }

    #[inline(never)]
    fn skips(
        &self,
        rule: &RuleMatcher,
        request: &impl RequestView,
        origin: &Option<Origin>,
    ) -> bool {
        !rule.except.is_empty() && rule.is_exception(request)
            || rule.conditions.as_ref().is_some_and(|conditions| !conditions.apply_to(request))
            || self.exempts(&rule.exempt, request, origin)
    }

    /// The rules whose tier, path and method fit.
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

    /// The tier that a request is judged in: its own if a rule names that, or else the default. The
    /// flag says that the rules did not expect what it supplied.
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
fn report_address(
    rule: usize,
    origin: &Option<Origin>,
    stands_in: bool,
    guessed: &impl Fn(usize, Guess),
) {
    if stands_in {
        guessed(rule, Guess::MissingKey);
    }
    if origin.is_some_and(|origin| origin.is_proxy) {
        guessed(rule, Guess::ProxyKey);
    }
}

impl RuleMatcher {
    fn new(rule: &Rule) -> Result<Self, RulesError> {
        let paths = match alternatives("path", &rule.path, Pattern::parse)? {
            Some(paths) => paths,
            None => vec![Pattern::parse("/*")?],
        };
        Ok(Self {
            methods: alternatives("method", &rule.method, MethodPattern::parse)?,
            except: rule.except.read("except", |text| Pattern::parse(text))?,
            conditions: Conditions::new(rule)?,
            exempt: Exempt::new(&rule.exempt)?,
            key: KeyParts::new(rule, &paths)?,
            simple_key: None,
            cost: rule.cost,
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

/// A field that narrows a rule to one of its values, if it is there.
fn alternatives<T>(
    field: &str,
    list: &Option<OneOrMany<String>>,
    read: fn(&str) -> Result<T, RulesError>,
) -> Result<Option<Vec<T>>, RulesError> {
    match list {
        Some(list) if list.is_empty() => Err(RulesError::empty_list(field)),
        list => list.as_ref().map(|list| list.read(field, |text| read(text))).transpose(),
    }
}

fn tier_name(text: &str) -> Result<Tier, RulesError> {
    tier(text.as_bytes())
        .filter(|tier| **tier != *b"*")
        .ok_or_else(|| RulesError::unexpected(text, "a tier's name, or the field left out"))
}
