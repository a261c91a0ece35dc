//! The script, how it is called, and what it answers. `call.lua` has the other side.

mod answer;
mod call;
mod config;

pub(super) use answer::KeyAnswer;
pub(crate) use call::Operation;
pub(super) use call::{KeyArguments, ScriptCall};
pub(super) use config::{LONGEST_SPAN, MOST_TOKENS, ScriptConfig, micros};
