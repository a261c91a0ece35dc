//! The customers, their plans and their own quotas.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use millpond::Quota;
use serde::Deserialize;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Account {
    pub name: String,
    key: String,
    /// The rules know this as the tier.
    pub plan: String,
    calls: Option<Quota>,
}

impl Account {
    /// The quota under the rule `calls`. `None` leaves the rule's own, which is the free plan's.
    pub fn calls(&self) -> Option<Quota> {
        self.calls.or((self.plan == "pro").then_some(Quota::per_month(100_000)))
    }
}

#[derive(Deserialize)]
struct Accounts {
    account: Vec<Account>,
}

/// The account with this API key, from the file or else from the built-in ones.
pub fn find(file: Option<&Path>, key: &str) -> Result<Option<Account>> {
    let text = file.map(fs::read_to_string).transpose().context("cannot read the accounts")?;
    let all: Accounts = toml::from_str(text.as_deref().unwrap_or(include_str!("accounts.toml")))?;
    Ok(all.account.into_iter().find(|account| crate::is_same_secret(&account.key, key)))
}
