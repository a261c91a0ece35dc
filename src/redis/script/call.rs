//! One call of the script: its command, and its answers.

use std::sync::LazyLock;

use redis::{Cmd, RedisWrite, Script};

use crate::limit::algorithm::{Availability, Figures};
use crate::redis::key::KeyDigest;
use crate::{Algorithm, Decision};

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
/// The reply has so many numbers for each key.
const NUMBERS: usize = 9;

/// The script knows each operation by the name that `Debug` gives it.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Operation {
    Take,
    /// Take, but start no lockout.
    Wait,
    /// Take nothing, but let a denial start a lockout.
    Check,
    Peek,
    Charge,
    Refund,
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
    /// Says whether a decision that passes takes its cost.
    pub(in crate::redis) fn takes(self) -> bool {
        matches!(self, Self::Take | Self::Wait)
    }

    pub(in crate::redis) fn is_decision(self) -> bool {
        matches!(self, Self::Take | Self::Wait | Self::Check | Self::Peek)
    }
}

/// These are one key's part in a call.
#[derive(Default)]
pub(in crate::redis) struct KeyArguments {
    pub(in crate::redis) key: KeyDigest,
    pub(in crate::redis) redis_key: String,
    /// The text is a rate's config, or a permit's name.
    pub(in crate::redis) text: String,
    /// The span is a lockout, a pause or a permit's lease time, in microseconds.
    pub(in crate::redis) span: u64,
    pub(in crate::redis) cost: u64,
    /// The most tokens to take if they are there, or the most permits.
    pub(in crate::redis) most: u64,
    /// Only a refund has a receipt.
    pub(in crate::redis) receipt: Option<[u64; 2]>,
}

pub(in crate::redis) struct ScriptCall {
    pub(in crate::redis) operation: Operation,
    /// Microseconds since the Unix epoch, in place of the server's time.
    pub(in crate::redis) time: Option<u64>,
    /// There is at least one.
    pub(in crate::redis) keys: Vec<KeyArguments>,
}

impl ScriptCall {
    /// Says whether the script could have given this reply.
    pub(in crate::redis) fn accepts(&self, numbers: &[u64]) -> bool {
        let answers = if self.operation == Operation::Probe { 0 } else { self.keys.len() };
        numbers.len() == NUMBERS * answers
            || matches!(numbers, &[position] if position < self.keys.len() as u64)
    }

    /// Makes the command for a server that has seen the script.
    pub(in crate::redis) fn by_hash(&self) -> Cmd {
        self.command("EVALSHA", SCRIPT.get_hash())
    }

    /// Makes the command for any server, which then knows the script's hash.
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
        command.write_arg_fmt(format_args!("{:?}", self.operation));
        match self.time {
            Some(time) => command.arg(time),
            None => command.arg(""),
        };
        for KeyArguments { text, span, cost, most, receipt, .. } in &self.keys {
            command.arg(text).arg(span).arg(cost).arg(most).arg(receipt.as_slice().as_flattened());
        }
        command
    }
}

/// An answer holds what the algorithm said, and the lockout beside it. Times are in nanoseconds.
#[derive(Clone, Copy)]
pub(in crate::redis) struct KeyAnswer {
    pub(in crate::redis) availability: Availability,
    pub(in crate::redis) taken: u64,
    pub(in crate::redis) figures: Figures,
    pub(in crate::redis) locked_for: u64,
    /// The script knows a charge again by this.
    pub(in crate::redis) receipt: [u64; 2],
    /// The call left and its reply came at these times on the store's timeline. Redis read its clock
    /// in between.
    pub(in crate::redis) sent: u64,
    pub(in crate::redis) received: u64,
    /// The key had so many [changes](crate::redis::pending::PendingUpdates::changes) as the call left.
    pub(in crate::redis) changes: u64,
}

impl KeyAnswer {
    pub(in crate::redis) fn new(
        numbers: [u64; NUMBERS],
        sent: u64,
        received: u64,
        changes: u64,
    ) -> Self {
        let [availability, taken, remaining, times @ .., at, era] = numbers;
        let [wait, refill, reset, locked_for] = times.map(|micros| micros.saturating_mul(1000));
        let availability = match availability {
            0 => Availability::Allowed,
            1 => Availability::Later,
            _ => Availability::Never,
        };
        let (figures, receipt) = (Figures { remaining, wait, refill, reset }, [at, era]);
        Self { availability, taken, figures, locked_for, receipt, sent, received, changes }
    }

    /// Gives the same answer, with its times counted from `now`.
    #[inline]
    pub(in crate::redis) fn at(self, now: u64) -> Self {
        let Figures { remaining, wait, refill, reset } = self.figures;
        let age = now.saturating_sub(self.received);
        let [wait, refill, reset, locked_for] =
            [wait, refill, reset, self.locked_for].map(|time| time.saturating_sub(age));
        Self { figures: Figures { remaining, wait, refill, reset }, locked_for, ..self }
    }

    #[inline]
    pub(in crate::redis) fn decision(self, algorithm: Algorithm, cost: u64) -> Decision {
        let decision = Decision::new(algorithm, self.availability, self.figures.into());
        if self.locked_for > 0 { decision.locked_for(self.locked_for, cost) } else { decision }
    }
}
