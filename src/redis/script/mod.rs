//! The script, how it is called, and what it answers. `call.lua` has the other side.

mod call;
mod config;

pub(crate) use call::Operation;
pub(super) use call::{KeyAnswer, KeyArguments, ScriptCall};
pub(super) use config::{LONGEST_SPAN, MOST_TOKENS, ScriptConfig, micros};
