//! Clients as people write them: in `exempt`, and for an operator to list and reset.

use super::address::{Network, parse_network};
use super::client_key::{self, ClientKey};
use super::headers::respelled;
use crate::rules::Key;

/// Somebody that `exempt` or an operator names.
pub(crate) enum Client {
    Network(Network),
    /// Whoever has this value under this kind of key.
    Value(Key, ClientKey),
}

impl Client {
    /// Reads an address, a network, `global`, `user:NAME` or `KIND:NAME=VALUE`.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (kind, value) = match text.split_once(':') {
            Some((kind, name)) if kind.parse() == Ok(Key::User) => (kind, name),
            _ => text.split_once('=').unwrap_or((text, "")),
        };
        let Ok(kind) = kind.parse() else { return parse_network(text).map(Self::Network) };
        ClientKey::of(&kind, value.as_bytes()).map(|key| Self::Value(kind, key))
    }

    /// This client's one key under a rule with these parts, if it has only one.
    pub(crate) fn only_key(&self, parts: &[Key], ipv6_prefix: u8) -> Option<ClientKey> {
        match (self, parts) {
            (Self::Value(kind, key), [only]) if kind == only => Some(*key),
            // The address stands in for any value that is missing.
            (Self::Network(network), [only]) if *only != Key::Global => {
                let [first, last] =
                    [network.start(), network.end()].map(|it| ClientKey::address(*it, ipv6_prefix));
                (first == last).then_some(first)
            }
            _ => None,
        }
    }

    /// Says whether this client is a part of `key`, under a rule with these parts.
    pub(crate) fn is_in(&self, key: &ClientKey, parts: &[Key]) -> bool {
        key.concealed().parts().zip(parts).any(|(part, its_kind)| match (self, part) {
            (_, None) => false,
            (Self::Value(kind, value), Some(part)) => kind == its_kind && value.concealed() == part,
            (Self::Network(network), Some(part)) => part
                .network()
                .is_some_and(|its| its.start() <= network.end() && network.start() <= its.end()),
        })
    }
}

/// Gives a key of a rule with these parts, spelled as in `exempt`, but with a digest for each
/// secret.
pub(crate) fn spelled(key: &ClientKey, parts: &[Key]) -> String {
    let spell = |(part, kind): (Option<ClientKey>, &Key)| match (part, kind) {
        (None, _) => "-".to_owned(),
        (Some(ClientKey::EVERYBODY), _) => Key::Global.to_string(),
        (Some(part), _) if !part.is_value() => part.to_string(),
        (Some(part), Key::User) => format!("user:{part}"),
        (Some(part), kind) => format!("{kind}={part}"),
    };
    key.concealed().parts().zip(parts).map(spell).collect::<Vec<_>>().join(" ")
}

/// Gives the key that a snapshot's key stands for, under a rule with these parts. Version 0.1 saved
/// short values in clear, and headers as they were sent.
pub(crate) fn restored(key: &ClientKey, parts: &[Key]) -> ClientKey {
    let respell =
        |(index, part): (usize, Option<ClientKey>)| match (part?.tagged(), parts.get(index)) {
            ((b'h', value), Some(Key::Header(name))) => {
                ClientKey::header(&respelled(&name.trim().to_ascii_lowercase(), value))
            }
            _ => part,
        };
    let respelled = ClientKey::compound(&Vec::from_iter(key.parts().enumerate().map(respell)));
    respelled.unwrap_or(*key).concealed()
}

/// Says whether [`spelled`] could have given this text.
pub(crate) fn is_spelled(text: &str) -> bool {
    text.split(' ')
        .any(|part| part.starts_with(client_key::DIGEST) || Client::parse(part).is_some())
}
