//! The limiters, through the public API.

mod arithmetic;
mod budgets;
mod carrying;
mod cases;
mod changes;
mod composition;
mod composition_model;
mod concurrency;
mod debts;
mod errors;
mod floods;
mod governor;
mod keys;
mod late_costs;
mod lockouts;
mod model;
mod operating;
mod overflow;
#[cfg(feature = "tokio")]
mod pacing;
mod quotas;
mod races;
mod refunds;
#[cfg(feature = "serde")]
mod snapshots;
mod striped;
mod support;
mod waiting;
#[cfg(feature = "tokio")]
mod waiting_async;
#[cfg(feature = "tokio")]
mod waiting_model;
#[cfg(feature = "tokio")]
mod waiting_order;
