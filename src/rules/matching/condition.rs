//! What `when`, `when_any` and `unless` ask of a request.

use std::ops::ControlFlow::{self, Break, Continue};

use smallvec::SmallVec;

use super::client_key::ClientKey;
use super::headers;
use super::parameters::{Occurrence, fold, in_cookies, in_query};
use super::request::RequestView;
use crate::rules::config::Redacted;
use crate::rules::{Key, Rule, RulesError};

const EXPECTED: &str = "\"user\", \"header:NAME\", \"query:NAME\", \"cookie:NAME\" or \
                        \"app:NAME\", perhaps with \"=VALUE\" after it";

pub(super) struct Conditions {
    all: Vec<Condition>,
    any: Option<Vec<Condition>>,
    none: Vec<Condition>,
}

impl Conditions {
    /// `None` if the rule has none.
    pub(super) fn new(rule: &Rule) -> Result<Option<Self>, RulesError> {
        let all = rule.when.read("when", Condition::parse)?;
        let none = rule.unless.read("unless", Condition::parse)?;
        let any = rule.when_any.as_ref().map(|list| list.read("when_any", Condition::parse));
        let any = any.transpose()?;
        if any.as_ref().is_some_and(Vec::is_empty) {
            return Err(RulesError::empty_list("when_any"));
        }
        Ok((any.is_some() || all.len() + none.len() > 0).then_some(Self { all, any, none }))
    }

    pub(super) fn apply_to(&self, request: &impl RequestView) -> bool {
        let may_hold = |condition: &Condition| condition.may_hold(request);
        self.all.iter().all(may_hold)
            && self.any.as_ref().is_none_or(|any| any.iter().any(may_hold))
            && !self.none.iter().any(|condition| condition.surely_holds(request))
    }
}

/// The kinds of [`Key`] that a condition can ask about.
enum ConditionSource {
    Header(String),
    Query(String),
    Cookie(String),
    /// The application's value of this name, or else its user.
    Supplied(Option<String>),
}

struct Condition {
    source: ConditionSource,
    value: Option<Vec<u8>>,
}

impl Condition {
    fn parse(text: &Redacted) -> Result<Self, RulesError> {
        let (source, value) = match text.0.split_once('=') {
            Some((source, value)) => (source, Some(value.trim())),
            None => (&*text.0, None),
        };
        let source = match source.parse().ok().filter(|_| value != Some("")) {
            Some(Key::Header(name)) => ConditionSource::Header(name),
            Some(Key::Query(name)) => ConditionSource::Query(name),
            Some(Key::Cookie(name)) => ConditionSource::Cookie(name),
            Some(Key::App(name)) => ConditionSource::Supplied(Some(name)),
            Some(Key::User) => ConditionSource::Supplied(None),
            Some(Key::Ip | Key::Global | Key::Path(_)) | None => {
                return Err(RulesError::unexpected(&text.shown(), EXPECTED));
            }
        };
        let value = value.map(|value| match &source {
            ConditionSource::Header(name) => headers::respelled(name, value.as_bytes()).into(),
            _ => value.into(),
        });
        Ok(Self { source, value })
    }

    /// Whether it holds for some server. A header's value may be a list, or have parameters.
    fn may_hold(&self, request: &impl RequestView) -> bool {
        let sent = match self.read(request) {
            Continue(sent) => sent,
            Break(holds) => return holds,
        };
        let Some(wanted) = self.value.as_deref().map(fold) else { return !sent.is_empty() };
        sent.iter().any(|Occurrence { value, .. }| {
            let mut items = value.split(|byte| b",;".contains(byte));
            fold(value) == wanted || items.any(|item| fold(item) == wanted)
        })
    }

    /// Whether it holds for every server.
    fn surely_holds(&self, request: &impl RequestView) -> bool {
        let sent = match self.read(request) {
            Continue(sent) => sent,
            Break(holds) => return holds,
        };
        let fits = |Occurrence { value, .. }: &Occurrence<'_>| match &self.value {
            Some(wanted) => value.trim_ascii() == wanted,
            None => !value.trim_ascii().is_empty(),
        };
        sent.iter().any(|occurrence| occurrence.is_certain) && sent.iter().all(fits)
    }

    /// What the client sent. What the application supplies has one reading, so that is decided here.
    fn read<'a>(
        &self,
        request: &'a impl RequestView,
    ) -> ControlFlow<bool, SmallVec<[Occurrence<'a>; 2]>> {
        let line = |value| Occurrence { value, is_certain: true };
        Continue(match &self.source {
            ConditionSource::Header(name) => {
                headers::all(request, name).into_iter().map(line).collect()
            }
            ConditionSource::Query(name) => in_query(request.query(), name).collect(),
            ConditionSource::Cookie(name) => in_cookies(request.header("cookie"), name).collect(),
            ConditionSource::Supplied(name) => {
                return Break(self.is_supplied(name.as_deref(), request));
            }
        })
    }

    fn is_supplied(&self, name: Option<&str>, request: &impl RequestView) -> bool {
        let (supplied, key_of): (_, fn(&[u8]) -> _) = match name {
            Some(name) => (request.value(name), ClientKey::app),
            None => (request.user(), ClientKey::user),
        };
        supplied.is_some() && self.value.as_deref().is_none_or(|value| key_of(value) == supplied)
    }
}
