//! What loads, but cannot mean what it says.

use std::fmt;

use super::config::{OneOrMany, Redacted};
use super::error::ErrorLocation;
use super::matching::{FORWARDING_HEADERS, Pattern, parse_network};
use super::{Key, Rule, RuleSet, RulesError};
use crate::Algorithm;

/// These are the methods of RFC 9110, of WebDAV and of caching proxies.
const METHODS: &str = "GET HEAD POST PUT PATCH DELETE OPTIONS CONNECT TRACE QUERY PURGE BAN LINK \
                       UNLINK PROPFIND PROPPATCH MKCOL MKCALENDAR COPY MOVE LOCK UNLOCK REPORT SEARCH";

/// Something that loads, but cannot mean what it says. It prints as a [`RulesError`] does, with the
/// spelling that works.
///
/// ```
/// use millpond::rules::RuleSet;
///
/// let rules = RuleSet::from_toml("[[rule]]\nname = 'a'\npath = '/u/<id>'\nlimit = '1/s'")?;
/// let warning = &rules.warnings()[0];
/// assert_eq!((warning.line(), warning.field()), (Some(3), Some("path")));
/// assert!(warning.to_string().contains("/u/{id}"));
/// # Ok::<(), millpond::rules::RulesError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RulesWarning(RulesError);

impl RulesWarning {
    /// The line, counted from 1, if the rules came from TOML.
    pub fn line(&self) -> Option<usize> {
        self.0.line()
    }

    /// The field that it is about.
    pub fn field(&self) -> Option<&str> {
        self.0.field()
    }

    pub(super) fn into_location(self) -> ErrorLocation {
        *self.0.location
    }
}

impl fmt::Display for RulesWarning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl RuleSet {
    /// What loads, but cannot mean what it says. Print these whenever you load rules.
    pub fn warnings(&self) -> Vec<RulesWarning> {
        let in_rules = self.rules.iter().enumerate().flat_map(|(index, rule)| {
            about_rule(rule).into_iter().map(move |warning| warning.in_rule(index))
        });
        let locate = |mut warning: RulesError| {
            warning.location.line = self.source.lines.get(&warning.location).copied();
            warning.location.file = warning.location.line.and(self.source.file.clone());
            RulesWarning(warning)
        };
        let above_rules = [about_proxies(self), about_items("exempt", &self.exempt, about_exempt)];
        let all = above_rules.into_iter().flatten().chain(in_rules).chain(about_default_tier(self));
        all.map(locate).collect()
    }
}

fn about_default_tier(rules: &RuleSet) -> Option<RulesError> {
    let first_tier = |(index, rule): (usize, &Rule)| {
        Some((
            index,
            rule.tier.as_ref()?.first().filter(|tier| about_tier(tier).is_none())?.clone(),
        ))
    };
    let (index, tier) = rules.rules.iter().enumerate().find_map(first_tier)?;
    let message = format!(
        "a request with no tier, or an unknown one, skips every rule that has a tier: write \
         `default_tier = {tier:?}` at the top"
    );
    rules.default_tier.is_none().then(|| RulesError::new(message).in_field("tier").in_rule(index))
}

fn about_proxies(rules: &RuleSet) -> Vec<RulesError> {
    let mut warnings = about_items("trusted_proxies", &rules.trusted_proxies, |text| {
        (text.trim().ends_with("/0") && parse_network(text).is_some()).then(|| {
            "this lets every client choose its own address: list only your proxies".to_owned()
        })
    });
    let is_default =
        rules.forwarding_header.eq_ignore_ascii_case(&RuleSet::new().forwarding_header);
    if rules.trusted_proxies.is_empty() && !is_default {
        let message = "it is never read: list your proxies in `trusted_proxies`";
        warnings.push(RulesError::new(message).in_field("forwarding_header"));
    }
    warnings
}

fn about_rule(rule: &Rule) -> Vec<RulesError> {
    fn items(list: &Option<OneOrMany<String>>) -> &[String] {
        list.as_deref().unwrap_or_default()
    }
    let mut warnings = Vec::new();
    warnings.extend(about_items("path", items(&rule.path), |text| about_path(text)));
    warnings.extend(about_items("except", &rule.except, |text| about_path(text)));
    warnings.extend(about_exceptions(rule));
    warnings.extend(about_items("method", items(&rule.method), |text| about_method(text)));
    warnings.extend(about_items("tier", items(&rule.tier), |text| about_tier(text)));
    warnings.extend(about_items("key", &rule.key, about_key));
    warnings.extend(about_items("exempt", &rule.exempt, about_exempt));
    let when_any = rule.when_any.as_deref().unwrap_or_default();
    for (field, list) in [("when", &*rule.when), ("when_any", when_any), ("unless", &rule.unless)] {
        warnings.extend(about_items(field, list, |text| about_condition(field, text)));
    }
    warnings.extend(about_counter(rule));
    warnings
}

fn about_items<T>(
    field: &str,
    items: &[T],
    about: impl Fn(&T) -> Option<String>,
) -> Vec<RulesError> {
    let each = |(index, item)| Some(RulesError::new(about(item)?).in_field(field).in_item(index));
    items.iter().enumerate().filter_map(each).collect()
}

fn split_list(text: &str) -> Vec<&str> {
    text.split([',', '|']).map(str::trim).collect()
}

fn about_path(text: &str) -> Option<String> {
    let (method, path) = Pattern::split_method(text);
    let parts = split_list(path);
    if parts.len() > 1 && parts.iter().all(|part| part.starts_with('/')) {
        return Some(format!("this is read as one path: for several, write {parts:?}"));
    }
    let bare = path.trim_start_matches('^').trim_end_matches('$');
    if let Some((before, rest)) = bare.split_once('(')
        && let Some((choices, after)) = rest.split_once(')').filter(|(it, _)| it.contains('|'))
    {
        let method = method.map(|method| format!("{method} ")).unwrap_or_default();
        let choices = choices.split('|');
        let paths: Vec<_> = choices.map(|it| format!("{method}{before}{it}{after}")).collect();
        return Some(format!("this is read as plain text, not as a pattern: write {paths:?}"));
    }
    let bare = bare.replace("[^/]", "[_]");
    let mut segments: Vec<_> = bare.trim_end_matches("/?").split('/').map(str::to_owned).collect();
    let (last, mut has_wildcard) =
        (segments.len() - 1, path.starts_with('^') || path.ends_with('$'));
    for (index, segment) in segments.iter_mut().enumerate() {
        let is_enclosed = |ends: &str| {
            segment.len() > 2 && segment.starts_with(&ends[..1]) && segment.ends_with(&ends[1..])
        };
        let is_named = is_enclosed("<>") || is_enclosed("[]");
        let is_regex = segment.contains(['\\', '|']) && !segment.contains(char::is_whitespace)
            || [".+", "]+", ")+", "]*"].iter().any(|sign| segment.contains(sign))
            || segment == ".*" && path.starts_with('^');
        if !is_named && !is_regex {
            continue;
        }
        let name = segment.trim_matches(['<', '>', '[', ']']).rsplit(':').next().unwrap_or("id");
        let is_rest = [".+", ".*"].contains(&segment.as_str()) || name.starts_with("...");
        *segment = match super::config::value_name(name) {
            _ if is_rest && index == last => "*".to_owned(),
            Ok(name) if is_named => format!("{{{name}}}"),
            _ if has_wildcard && index < last => format!("{{id{index}}}"),
            _ => "{id}".to_owned(),
        };
        has_wildcard = true;
    }
    let works = method.into_iter().chain([&*segments.join("/")]).collect::<Vec<_>>().join(" ");
    has_wildcard.then(|| format!("this is read as plain text, not as a pattern: write {works:?}"))
}

/// Compares each exception with each path, so only lists of a size that people write.
fn about_exceptions(rule: &Rule) -> Vec<RulesError> {
    const MOST_PATHS: usize = 64;
    let Some(paths) = rule.path.as_ref().filter(|paths| paths.len() <= MOST_PATHS) else {
        return Vec::new();
    };
    let paths: Vec<_> = paths.iter().flat_map(|text| Pattern::parse(text)).collect();
    about_items("except", &rule.except, |text| {
        let exception = Pattern::parse(text).ok().filter(|_| about_path(text).is_none())?;
        (!paths.iter().any(|path| path.overlaps(&exception)))
            .then(|| "none of the rule's paths covers it: write the whole path".to_owned())
    })
}

fn about_method(text: &str) -> Option<String> {
    let is_known = METHODS.split(' ').any(|known| known.eq_ignore_ascii_case(text.trim()));
    (!is_known)
        .then(|| format!("{:?} is no usual method, such as \"GET\" or \"POST\"", text.trim()))
}

fn about_tier(text: &str) -> Option<String> {
    let parts = split_list(text);
    (parts.len() > 1).then(|| format!("this is read as one tier: for several, write {parts:?}"))
}

/// Conditions have no operators, wildcards or lists.
fn about_condition(field: &str, condition: &Redacted) -> Option<String> {
    const OPERATORS: [char; 7] = ['!', '<', '>', '~', '^', '$', '*'];
    // A longer value may be a secret.
    let shown =
        |value: &str| if value.trim().len() <= 6 { value.trim() } else { "VALUE" }.to_owned();
    let (source, value) = condition.0.split_once('=').unwrap_or((&condition.0, ""));
    let (source, value) = (source.trim(), value.trim());
    let name = source.split(OPERATORS).next().unwrap_or_default().trim();
    let (values, equal) = (split_list(value), shown(value.trim_start_matches('=')));
    let works = if source.ends_with('!') {
        let opposite = if field == "unless" { "when" } else { "unless" };
        format!("{opposite} = \"{name}={equal}\"")
    } else if name != source
        || value.starts_with('~')
        || value.ends_with('*') && !value.contains('/')
    {
        format!("{field} = \"{name}\"")
    } else if value.starts_with('=') {
        format!("{field} = \"{name}={equal}\"")
    } else if values.len() > 1 {
        let each: Vec<_> = values.iter().map(|value| format!("{name}={}", shown(value))).collect();
        format!("{} = {each:?}", if field == "unless" { field } else { "when_any" })
    } else {
        return None;
    };
    Some(format!("a condition has no operators, wildcards or lists: write `{works}`"))
}

fn about_exempt(client: &Redacted) -> Option<String> {
    let (kind, names) = client.0.split_once(':').filter(|_| !client.0.contains('='))?;
    let name = |name: &&str| format!("{kind}:{}", name.rsplit(':').next().unwrap_or_default());
    match &split_list(names)[..] {
        [only] if only.ends_with('*') => {
            Some("this is read as one name, with no wildcard".to_owned())
        }
        [_] => None,
        names => {
            let each: Vec<_> = names.iter().map(name).collect();
            Some(format!("this is read as one client: for several, write {each:?}"))
        }
    }
}

fn about_key(key: &Key) -> Option<String> {
    let Key::Header(name) = key else { return None };
    FORWARDING_HEADERS.iter().any(|header| header.eq_ignore_ascii_case(name)).then(|| {
        "a client can forge this header for a new budget: write \"ip\", with `trusted_proxies`"
            .to_owned()
    })
}

/// The last window's one request weighs on the whole of the next, so nothing fits beside it.
fn about_counter(rule: &Rule) -> Option<RulesError> {
    let holds_one = rule.quota()?.count().checked_div(rule.cost.or_one()) == Some(1);
    let message = "a sliding_counter with room for one request denies clients that keep to the \
                   limit, up to half of the time: write \"sliding_log\"";
    (holds_one && rule.algorithm == Algorithm::SlidingCounter)
        .then(|| RulesError::new(message).in_field("algorithm"))
}
