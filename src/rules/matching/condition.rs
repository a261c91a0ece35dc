//! What `when`, `when_any` and `unless` ask of a request.

use smallvec::SmallVec;

use super::client_key::ClientKey;
use super::headers;
use super::keys::simple_value;
use super::parameters::{Occurrence, fold, in_cookies, in_query};
use super::request::RequestView;
use crate::rules::config::{Redacted, alternatives, read_items};
use crate::rules::{Key, Rule, RulesError};

const EXPECTED: &str = "\"user\", \"header:NAME\", \"query:NAME\", \"cookie:NAME\" or \
                        \"app:NAME\", perhaps with \"=VALUE\" after it";

pub(super) struct Conditions {
    all: Vec<Condition>,
    any: Option<Vec<Condition>>,
    none: Vec<Condition>,
}

impl Conditions {
    pub(super) fn new(rule: &Rule) -> Result<Self, RulesError> {
        Ok(Self {
            all: read_items("when", &rule.when, Condition::parse)?,
            none: read_items("unless", &rule.unless, Condition::parse)?,
            any: alternatives("when_any", &rule.when_any, Condition::parse)?,
        })
    }

    pub(super) fn apply_to(&self, request: &impl RequestView) -> bool {
        let may_hold = |it: &Condition| it.holds(request, Condition::for_some_server);
        self.all.iter().all(may_hold)
            && self.any.as_ref().is_none_or(|any| any.iter().any(may_hold))
            && !self.none.iter().any(|it| it.holds(request, Condition::for_every_server))
    }
}

struct Condition {
    source: Key,
    value: Option<Vec<u8>>,
}

impl Condition {
    fn parse(text: &Redacted) -> Result<Self, RulesError> {
        let (source, value) = match text.0.split_once('=') {
            Some((source, value)) => (source, Some(value.trim().as_bytes())),
            None => (&*text.0, None),
        };
        match source.parse().ok().filter(|_| value != Some(b"")) {
            Some(Key::Ip | Key::Global | Key::Path(_)) | None => {
                Err(RulesError::unexpected(&text.shown(), EXPECTED))
            }
            Some(Key::Header(name)) => {
                let value = value.map(|value| headers::respelled(&name, value).into());
                Ok(Self { source: Key::Header(name), value })
            }
            Some(source) => Ok(Self { source, value: value.map(Vec::from) }),
        }
    }

    /// `test` judges what the client sent. What the application supplies has only one reading.
    fn holds(
        &self,
        request: &impl RequestView,
        test: fn(&Self, &[Occurrence<'_>]) -> bool,
    ) -> bool {
        let line = |value| Occurrence { value, is_certain: true };
        let sent: SmallVec<[_; 2]> = match &self.source {
            Key::Header(name) => headers::all(request, name).into_iter().map(line).collect(),
            Key::Query(name) => in_query(request.query(), name).collect(),
            Key::Cookie(name) => in_cookies(request.header("cookie"), name).collect(),
            kind => {
                let supplied = simple_value(kind, request);
                let is_wanted = |wanted| ClientKey::of(kind, wanted) == supplied;
                return supplied.is_some() && self.value.as_deref().is_none_or(is_wanted);
            }
        };
        test(self, &sent)
    }

    /// A header's value may be a list, or have parameters.
    fn for_some_server(&self, sent: &[Occurrence<'_>]) -> bool {
        let Some(wanted) = self.value.as_deref().map(fold) else { return !sent.is_empty() };
        sent.iter().any(|Occurrence { value, .. }| {
            let mut items = value.split(|byte| b",;".contains(byte));
            fold(value) == wanted || items.any(|item| fold(item) == wanted)
        })
    }

    fn for_every_server(&self, sent: &[Occurrence<'_>]) -> bool {
        let fits = |Occurrence { value, .. }: &Occurrence<'_>| match &self.value {
            Some(wanted) => value.trim_ascii() == wanted,
            None => !value.trim_ascii().is_empty(),
        };
        sent.iter().any(|occurrence| occurrence.is_certain) && sent.iter().all(fits)
    }
}
