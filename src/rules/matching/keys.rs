//! Whose budgets a request is charged to under one rule.

use smallvec::{SmallVec, smallvec};

use super::client_key::ClientKey;
use super::headers;
use super::parameters::{Occurrence, in_cookies, in_query};
use super::path::Path;
use super::pattern::Pattern;
use super::request::RequestView;
use crate::rules::config::read_items;
use crate::rules::{Key, Rule, RulesError};

/// One request can name at most this many budgets under one rule, by repeating a parameter.
const MOST_KEYS: usize = 8;
const MOST_PARTS: usize = 8;

/// Each value that some server would read. `None` is a reading in which there is none.
type KeyValues = SmallVec<[Option<ClientKey>; 1]>;

pub(super) enum KeyFailure {
    NoAddress,
    TooManyKeys,
}

/// This is a rule's `key`, with its names in their usual case.
pub(super) struct KeyParts {
    pub(super) parts: Vec<Key>,
    /// This is the only part, if there is just one and a request has just one value for it.
    pub(super) simple: Option<Key>,
}

/// This says what a request's address has to do with its keys under one rule.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum AddressUse {
    None,
    /// The rule asks for the address.
    Part,
    /// The address takes the place of a value that is missing.
    StandIn,
}

impl AddressUse {
    #[inline]
    pub(super) fn of(part: &Key) -> Self {
        if matches!(part, Key::Ip) { Self::Part } else { Self::StandIn }
    }
}

impl KeyParts {
    pub(super) fn new(rule: &Rule, paths: &[Pattern]) -> Result<Self, RulesError> {
        if !(1..=MOST_PARTS).contains(&rule.key.len()) {
            return Err(
                RulesError::new(format!("expected 1 to {MOST_PARTS} parts")).in_field("key")
            );
        }
        let check = |key: &Key| match key.to_string().parse()? {
            Key::Global if rule.key.len() > 1 => {
                Err(RulesError::new("\"global\" is one budget for everybody: expected it alone"))
            }
            Key::Path(name) if paths.iter().all(|path| path.position_of(&name).is_none()) => {
                Err(RulesError::new(format!("expected a `path` with a \"{{{name}}}\" segment")))
            }
            key => Ok(key),
        };
        let parts = read_items("key", &rule.key, check)?;
        let is_simple = match &parts[..] {
            [Key::Header(name)] => name != "host",
            parts => matches!(parts, [Key::Ip | Key::Global | Key::User | Key::App(_)]),
        };
        Ok(Self { simple: is_simple.then(|| parts[0].clone()), parts })
    }

    /// Gives `found` every key that some server's reading of the request gives, or else none.
    pub(super) fn find(
        &self,
        request: &impl RequestView,
        paths: &[Pattern],
        address: impl Fn() -> Option<ClientKey>,
        found: impl FnMut(ClientKey),
    ) -> Result<AddressUse, KeyFailure> {
        let mut address_use = AddressUse::None;
        let mut use_address = |how| {
            address_use = address_use.max(how);
            address().ok_or(KeyFailure::NoAddress)
        };
        let (mut columns, mut combinations) = (SmallVec::<[KeyValues; 3]>::new(), 1);
        for part in &self.parts {
            let mut values = match part {
                Key::Path(name) => in_path(request, paths, part, name),
                Key::Query(name) => distinct(in_query(request.query(), name), part),
                Key::Cookie(name) => distinct(in_cookies(request.header("cookie"), name), part),
                Key::Header(name) => in_header(request, name),
                Key::Ip | Key::Global | Key::User | Key::App(_) => {
                    smallvec![simple_value(part, request)]
                }
            };
            combinations *= values.len();
            if combinations > MOST_KEYS {
                return Err(KeyFailure::TooManyKeys);
            }
            // The address stands in for a part that says who asks, not for one that says what for.
            if !matches!(part, Key::Path(_) | Key::Query(_)) {
                for value in values.iter_mut().filter(|value| value.is_none()) {
                    *value = Some(use_address(AddressUse::of(part))?);
                }
            }
            columns.push(values);
        }
        let mut keys = SmallVec::<[ClientKey; 2]>::new();
        // Each combination's number has one digit for each part.
        for mut number in 0..combinations {
            let pick = |values: &KeyValues| {
                let value = values[number % values.len()];
                number /= values.len();
                value
            };
            let parts: SmallVec<[_; 4]> = columns.iter().map(pick).collect();
            keys.push(
                ClientKey::compound(&parts).map_or_else(|| use_address(AddressUse::StandIn), Ok)?,
            );
        }
        keys.sort_unstable_by(|a, b| a.tagged().cmp(&b.tagged()));
        keys.dedup();
        keys.into_iter().for_each(found);
        Ok(address_use)
    }
}

/// Gives the request's value for the part, or `None` where the address is to stand in.
#[inline]
pub(super) fn simple_value(key: &Key, request: &impl RequestView) -> Option<ClientKey> {
    match key {
        Key::Global => Some(ClientKey::EVERYBODY),
        Key::Header(name) => in_header(request, name)[0],
        Key::User => request.user(),
        Key::App(name) => request.value(name),
        Key::Ip | Key::Path(_) | Key::Query(_) | Key::Cookie(_) => None,
    }
}

/// Stops growing just past the limit, so that a long list takes linear time.
fn add(values: &mut KeyValues, value: Option<ClientKey>) {
    if values.len() <= MOST_KEYS && !values.contains(&value) {
        values.push(value);
    }
}

fn distinct<'a>(occurrences: impl Iterator<Item = Occurrence<'a>>, kind: &Key) -> KeyValues {
    let (mut values, mut is_there) = (KeyValues::new(), false);
    for Occurrence { value, is_certain } in occurrences {
        add(&mut values, ClientKey::of(kind, &value));
        is_there |= is_certain;
    }
    if !is_there {
        add(&mut values, None);
    }
    values
}

fn in_header(request: &impl RequestView, name: &str) -> KeyValues {
    let mut values = KeyValues::new();
    headers::read(request, name)
        .iter()
        .for_each(|value| add(&mut values, ClientKey::header(value)));
    if values.is_empty() { smallvec![None] } else { values }
}

fn in_path(request: &impl RequestView, paths: &[Pattern], kind: &Key, name: &str) -> KeyValues {
    let (path, mut values) = (Path::new(request.target()), KeyValues::new());
    let key_of = |segment: &[u8]| ClientKey::of(kind, segment);
    let mut read = |reading: &[&[u8]], is_ambiguous: bool| {
        for pattern in
            paths.iter().filter(|pattern| pattern.covers_method(headers::method(request)))
        {
            match pattern.position_of(name) {
                None if is_ambiguous => add(&mut values, None),
                // Any segment may end up in its place.
                Some(_) if is_ambiguous => {
                    reading.iter().for_each(|it| add(&mut values, key_of(it)))
                }
                position if pattern.covers(reading) => {
                    add(&mut values, position.and_then(|position| key_of(reading[position])));
                }
                _ => {}
            }
        }
    };
    if let Some(text) = path.lower_case() {
        read(&text.split(|&byte| byte == b'/').collect::<SmallVec<[_; 8]>>(), false);
    } else {
        let is_ambiguous = path.is_ambiguous();
        for reading in path.readings().into_iter().chain(is_ambiguous.then(|| path.reduced())) {
            read(&Vec::from_iter(reading.iter().map(Vec::as_slice)), is_ambiguous);
        }
    }
    if values.is_empty() { smallvec![None] } else { values }
}
