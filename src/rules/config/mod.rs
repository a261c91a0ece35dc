//! What users write: plain data, and the checks that need no request.

mod cost;
mod duration;
mod key;
mod limits;
mod one_or_many;
mod redacted;
mod rule;
mod rule_set;
mod written;

pub(super) use cost::Cost;
pub use key::Key;
pub(super) use key::{header_name, value_name};
pub use one_or_many::OneOrMany;
pub(super) use one_or_many::{alternatives, read_items};
pub(super) use redacted::Redacted;
pub use rule::Rule;
pub use rule_set::RuleSet;
