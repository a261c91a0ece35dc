//! From a request to the rules that it must pass, and their keys. Nothing here holds state, and
//! every process finds the same keys.
//!
//! Servers disagree on what an oddly spelled request means, and the rules cannot know which server
//! stands behind them. So a request meets a rule if *any* reading does, is charged under the key of
//! *each* reading, and is let off only if *every* reading agrees.

mod address;
mod client;
mod client_key;
mod condition;
mod exempt;
mod forwarding;
mod headers;
mod keys;
mod matcher;
mod parameters;
mod path;
mod pattern;
mod request;
mod routes;

#[cfg(feature = "tower")]
pub(crate) use address::Address;
pub(super) use address::parse_network;
pub(super) use client::{Client, is_spelled, restored, spelled};
pub(crate) use client_key::ClientKey;
pub(super) use forwarding::FORWARDING_HEADERS;
pub(crate) use matcher::{Guess, Match, Matcher, RuleIndexes};
pub(super) use pattern::Pattern;
pub use request::Request;
pub(crate) use request::RequestView;
#[cfg(feature = "tower")]
pub(crate) use request::{Peer, Tier, tier};
