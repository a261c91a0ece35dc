//! Clients that rules do not apply to.

use std::collections::{BTreeMap, HashSet};

use super::address::Networks;
use super::client::Client;
use super::client_key::ClientKey;
use super::forwarding::Origin;
use super::headers;
use super::request::{RequestView, Tier, tier};
use crate::rules::config::{Redacted, read_items};
use crate::rules::{Key, RulesError};

const EXPECTED: &str =
    "an address, a network, \"user:NAME\", \"tier:NAME\" or \"header:NAME=VALUE\"";

#[derive(Default)]
pub(super) struct Exempt {
    networks: Networks,
    users: HashSet<ClientKey>,
    headers: BTreeMap<String, HashSet<ClientKey>>,
    pub(super) tiers: HashSet<Tier>,
}

impl Exempt {
    /// Reads the exemptions, unless there are none.
    pub(super) fn new(list: &[Redacted]) -> Result<Option<Box<Self>>, RulesError> {
        let (mut exempt, mut networks) = (Self::default(), Vec::new());
        let mut add = |text: &str| {
            if let Some((kind, name)) = text.split_once(':')
                && kind.trim().eq_ignore_ascii_case("tier")
            {
                exempt.tiers.insert(tier(name.as_bytes())?);
                return Some(());
            }
            match Client::parse(text)? {
                Client::Network(network) => networks.push(network),
                Client::Value(Key::User, user) => _ = exempt.users.insert(user),
                Client::Value(Key::Header(name), value) => {
                    exempt.headers.entry(name).or_default().insert(value);
                }
                Client::Value(..) => return None,
            }
            Some(())
        };
        read_items("exempt", list, |item| {
            add(&item.0).ok_or_else(|| RulesError::unexpected(&item.shown(), EXPECTED))
        })?;
        exempt.networks = Networks::new(networks);
        Ok((!list.is_empty()).then(|| Box::new(exempt)))
    }

    #[inline(never)]
    pub(super) fn covers<'a>(
        &self,
        request: &impl RequestView,
        origin: Option<Origin>,
        tier: impl FnOnce() -> Option<&'a Tier>,
    ) -> bool {
        let has_header = |(name, exempt): (&String, &HashSet<_>)| {
            let sent = headers::read(request, name);
            let is_exempt =
                |value: &[u8]| ClientKey::header(value).is_some_and(|it| exempt.contains(&it));
            !sent.is_empty() && sent.iter().all(|value| is_exempt(value))
        };
        // A proxy's own exemption does not pass to a client that it failed to name.
        origin.is_some_and(|origin| origin.is_client && self.networks.contains(origin.address))
            || !self.users.is_empty()
                && request.user().is_some_and(|user| self.users.contains(&user))
            || !self.tiers.is_empty() && tier().is_some_and(|tier| self.tiers.contains(tier))
            || self.headers.iter().any(has_header)
    }
}
