//! One call of the script, as a command.

use std::sync::LazyLock;

use redis::{Cmd, Script};

use super::answer::KeyAnswer;

const SOURCE: &str = concat!(
    include_str!("numbers.lua"),
    include_str!("call.lua"),
    include_str!("meters.lua"),
    include_str!("log.lua"),
    include_str!("account.lua"),
    include_str!("permits.lua"),
    include_str!("decide.lua"),
    include_str!("update.lua"),
);
static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(SOURCE));

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Operation {
    Take,
    /// Take, but start no lockout.
    Wait,
    /// Take nothing, but let a denial start a lockout.
    Check,
    Peek,
    Charge,
    Refund {
        receipt: [u64; 2],
    },
    Reset,
    Pause,
    SetQuota,
    ClearQuota,
    Renew,
    Release,
    /// Change nothing, and fail if another call on the key would.
    Probe,
}

impl Operation {
    /// Whether a decision that passes takes its cost.
    pub(in crate::redis) fn takes(self) -> bool {
        matches!(self, Self::Take | Self::Wait)
    }

    pub(in crate::redis) fn is_decision(self) -> bool {
        matches!(self, Self::Take | Self::Wait | Self::Check | Self::Peek)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Take => "take",
            Self::Wait => "wait",
            Self::Check => "check",
            Self::Peek => "peek",
            Self::Charge => "charge",
            Self::Refund { .. } => "refund",
            Self::Reset => "reset",
            Self::Pause => "pause",
            Self::SetQuota => "set_quota",
            Self::ClearQuota => "clear_quota",
            Self::Renew => "renew",
            Self::Release => "release",
            Self::Probe => "probe",
        }
    }
}

/// One key's part in a call.
#[derive(Default)]
pub(in crate::redis) struct KeyArguments {
    pub(in crate::redis) redis_key: String,
    /// A rate's config, or a permit's name.
    pub(in crate::redis) text: String,
    /// A lockout, a pause or a permit's lease time, in microseconds.
    pub(in crate::redis) span: u64,
    pub(in crate::redis) cost: u64,
    /// The most tokens to take if they are there, or the most permits.
    pub(in crate::redis) most: u64,
}

pub(in crate::redis) struct ScriptCall {
    pub(in crate::redis) operation: Operation,
    /// Microseconds since the Unix epoch, in place of the server's time.
    pub(in crate::redis) time: Option<u64>,
    /// There is at least one.
    pub(in crate::redis) keys: Vec<KeyArguments>,
}

impl ScriptCall {
    /// Whether the script could have given this reply.
    pub(in crate::redis) fn accepts(&self, numbers: &[u64]) -> bool {
        let answers = if self.operation == Operation::Probe { 0 } else { self.keys.len() };
        numbers.len() == KeyAnswer::NUMBERS * answers
            || matches!(numbers, &[position] if position < self.keys.len() as u64)
    }

    /// For a server that has seen the script.
    pub(in crate::redis) fn by_hash(&self) -> Cmd {
        self.command("EVALSHA", SCRIPT.get_hash())
    }

    /// For any server. It then knows the script's hash.
    pub(in crate::redis) fn in_full(&self) -> Cmd {
        self.command("EVAL", SOURCE)
    }

    fn command(&self, name: &str, script: &str) -> Cmd {
        let keys = self.keys.len();
        let mut command = Cmd::with_capacity(5 + 5 * keys, script.len() + 32 + 160 * keys);
        command.arg(name).arg(script).arg(keys);
        for key in &self.keys {
            command.arg(&key.redis_key);
        }
        command.arg(self.operation.name());
        match self.time {
            Some(time) => command.arg(time),
            None => command.arg(""),
        };
        for KeyArguments { text, span, cost, most, .. } in &self.keys {
            command.arg(text).arg(span).arg(cost).arg(most);
        }
        if let Operation::Refund { receipt: [at, era] } = self.operation {
            command.arg(at).arg(era);
        }
        command
    }
}
