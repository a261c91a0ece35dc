//! Which rules a request must pass, and under which keys.

use std::collections::{HashMap, HashSet};

use smallvec::SmallVec;

use super::client_key::ClientKey;
use super::exempt::Exempt;
use super::forwarding::{Origin, Proxies};
use super::key::header_name;
use super::path::Pattern;
use super::request::{Facts, Peer};
use super::routes::Routes;
use super::{CheckError, Key, Rule, RuleSet, RulesError};
use crate::DefaultHashBuilder;

/// A rule that applies to a request.
#[derive(Clone, Copy)]
pub(crate) struct Match {
    /// Its index in the set.
    pub(crate) rule: usize,
    pub(crate) key: ClientKey,
}

/// In the order of the set, but with shadow rules last.
pub(crate) type Matches = SmallVec<[Match; 2]>;

/// A set of rules that has been checked, arranged for looking requests up.
pub(crate) struct Selector {
    rules: Vec<Checked>,
    every_tier: Routes,
    by_tier: HashMap<String, Routes, DefaultHashBuilder>,
    default_tier: Option<String>,
    exempt: Option<Box<Exempt>>,
    has_exemptions: bool,
    proxies: Proxies,
    ipv6_prefix: u8,
}

/// A rule in force.
pub(crate) struct Loaded {
    pub(crate) rule: Rule,
    /// Where the layer keeps the rule's `RateLimit-Policy`, so that it is written only once.
    #[cfg(feature = "tower")]
    pub(crate) policy: crate::sync::OnceBox<Vec<u8>>,
}

impl Loaded {
    pub(crate) fn new(rule: Rule) -> Self {
        Self {
            rule,
            #[cfg(feature = "tower")]
            policy: Default::default(),
        }
    }
}

struct Checked {
    loaded: Loaded,
    /// In upper case.
    method: Option<String>,
    /// With a header's name in lower case.
    key: Key,
    exempt: Option<Box<Exempt>>,
}

impl Selector {
    pub(crate) fn new(set: &RuleSet) -> Result<Self, RulesError> {
        if set.rules.len() > RuleSet::MAX_RULES {
            let message = format!("expected at most {} rules", RuleSet::MAX_RULES);
            return Err(RulesError::new(message).in_rule(RuleSet::MAX_RULES));
        }
        if !(1..=128).contains(&set.ipv6_prefix) {
            return Err(RulesError::new("expected 1 to 128 bits").in_field("ipv6_prefix"));
        }
        let mut selector = Self {
            rules: Vec::with_capacity(set.rules.len()),
            every_tier: Routes::default(),
            by_tier: HashMap::default(),
            default_tier: optional("default_tier", &set.default_tier, tier)?,
            exempt: Exempt::new(&set.exempt)?,
            has_exemptions: !set.exempt.is_empty(),
            proxies: Proxies::new(set)?,
            ipv6_prefix: set.ipv6_prefix,
        };
        let mut names = HashSet::new();
        for (index, rule) in set.rules.iter().enumerate() {
            selector.add(rule).map_err(|error| error.in_rule(index))?;
            if !names.insert(&rule.name) {
                let message = format!("{:?} is repeated: expected a name of its own", rule.name);
                return Err(RulesError::new(message).in_field("name").in_rule(index));
            }
        }
        // A misspelling here would silently leave most requests without a limit.
        if let Some(tier) = &selector.default_tier
            && !selector.by_tier.contains_key(tier)
        {
            return Err(
                RulesError::unexpected(tier, "a tier that some rule has").in_field("default_tier")
            );
        }
        Ok(selector)
    }

    fn add(&mut self, rule: &Rule) -> Result<(), RulesError> {
        rule.check_name()?;
        rule.check_limit()?;
        let pattern = Pattern::parse(rule.path.as_deref().unwrap_or("/*"))
            .map_err(|error| error.in_field("path"))?;
        let routes = match optional("tier", &rule.tier, tier)? {
            Some(tier) => self.by_tier.entry(tier).or_default(),
            None => &mut self.every_tier,
        };
        routes.insert(&pattern, self.rules.len());
        let key = match &rule.key {
            Key::Header(name) => Key::Header(header_name(name).map_err(|e| e.in_field("key"))?),
            key => key.clone(),
        };
        let method = optional("method", &rule.method, method)?;
        let exempt = Exempt::new(&rule.exempt)?;
        self.has_exemptions |= exempt.is_some();
        self.rules.push(Checked { loaded: Loaded::new(rule.clone()), method, key, exempt });
        Ok(())
    }

    #[inline]
    pub(crate) fn rule(&self, index: usize) -> &Rule {
        &self.loaded(index).rule
    }

    #[inline]
    pub(crate) fn loaded(&self, index: usize) -> &Loaded {
        &self.rules[index].loaded
    }

    pub(crate) fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.rules.iter().map(|checked| &checked.loaded.rule)
    }

    /// Fills `matches`, which starts empty.
    #[inline]
    pub(crate) fn select(
        &self,
        request: &impl Facts,
        matches: &mut Matches,
    ) -> Result<(), CheckError> {
        self.find(request, matches);
        if matches.is_empty() {
            return Ok(());
        }
        let peer = request.peer();
        let origin = match peer {
            Some(Peer::Address(address)) => Some(self.proxies.origin(address, request)),
            _ => None,
        };
        if self.has_exemptions {
            self.drop_exempt(request, origin, matches);
        }
        for Match { rule, key } in matches {
            let checked = &self.rules[*rule];
            let named = match &checked.key {
                Key::Ip => None,
                Key::Global => continue,
                Key::Header(name) => request.header_key(name),
                Key::User => request.user(),
            };
            match (named, origin, peer) {
                (Some(named), ..) => *key = named,
                (_, Some(origin), _) => *key = ClientKey::address(origin.address, self.ipv6_prefix),
                (_, _, Some(Peer::Name(name))) => *key = ClientKey::peer_name(name),
                _ => return Err(CheckError::no_peer_address(&checked.loaded.rule)),
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn drop_exempt(&self, request: &impl Facts, origin: Option<Origin>, matches: &mut Matches) {
        let exempts = |exempt: &Option<Box<Exempt>>| {
            exempt.as_ref().is_some_and(|exempt| exempt.covers(request, origin))
        };
        if exempts(&self.exempt) {
            matches.clear();
        }
        matches.retain(|found| !exempts(&self.rules[found.rule].exempt));
    }

    #[inline]
    fn routes_of(&self, tier: &str) -> Option<&Routes> {
        if tier.bytes().any(|byte| byte.is_ascii_uppercase()) {
            return self.by_tier.get(&tier.to_ascii_lowercase());
        }
        self.by_tier.get(tier)
    }

    /// The rules whose tier, path and method fit, without their keys yet.
    #[inline]
    fn find(&self, request: &impl Facts, matches: &mut Matches) {
        let mut found = |rules: &[usize]| {
            for &index in rules {
                if self.rules[index].covers_method(request) {
                    matches.push(Match { rule: index, key: ClientKey::Everybody });
                }
            }
        };
        let target = request.target();
        self.every_tier.find(target, &mut found);
        if !self.by_tier.is_empty()
            && let Some(tier) = request.tier().or(self.default_tier.as_deref())
            && let Some(routes) = self.routes_of(tier)
        {
            routes.find(target, &mut found);
        }
        if matches.len() > 1 {
            matches.sort_unstable_by_key(|found| (self.rule(found.rule).shadow, found.rule));
        }
    }
}

impl Checked {
    /// Servers answer `HEAD` with their `GET` handler, so it must not get round a rule on `GET`.
    #[inline]
    fn covers_method(&self, request: &impl Facts) -> bool {
        let is = |method| request.method().eq_ignore_ascii_case(method);
        self.method.as_deref().is_none_or(|method| is(method) || method == "GET" && is("HEAD"))
    }
}

fn optional(
    field: &str,
    text: &Option<String>,
    read: fn(&str) -> Result<String, RulesError>,
) -> Result<Option<String>, RulesError> {
    text.as_deref().map(read).transpose().map_err(|error| error.in_field(field))
}

fn method(text: &str) -> Result<String, RulesError> {
    let method = text.trim().to_ascii_uppercase();
    let is_word = method.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-');
    if !is_word || ["", "ANY", "ALL"].contains(&method.as_str()) {
        let expected = "one method, such as \"POST\" (leave the field out for every method)";
        return Err(RulesError::unexpected(text, expected));
    }
    Ok(method)
}

fn tier(text: &str) -> Result<String, RulesError> {
    match text.trim() {
        "" | "*" => Err(RulesError::unexpected(text, "a tier's name, or the field left out")),
        tier => Ok(tier.to_ascii_lowercase()),
    }
}
