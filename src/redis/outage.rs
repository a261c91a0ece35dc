//! The choice of who answers while Redis cannot.

/// What answers while Redis cannot. [`Decision::is_fallback`](crate::Decision::is_fallback) tells
/// such answers apart.
///
/// ```no_run
/// use millpond::redis::{Outage, Store};
///
/// # fn example(store: Store) -> Result<(), Box<dyn std::error::Error>> {
/// let codes = store.limiter("otp", "3/10min".parse()?).on_outage(Outage::Deny).build()?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outage {
    /// A limiter in this process, which starts from what Redis last said of each key. N processes
    /// then admit up to N times the limit, unless each has only a
    /// [share](super::StoreBuilder::fallback_share).
    #[default]
    Local,
    /// Allows every cost that the quota could ever allow.
    Allow,
    /// Denies, with a second to wait. A cost of 0 still passes.
    Deny,
}
