//! The script, how it is called, and what it answers. `lua/decide.lua` has the other side.

use std::sync::LazyLock;

use redis::{Cmd, Script};

use super::terms::Terms;
use crate::limit::algorithm::{Figures, Verdict};
use crate::{Algorithm, Decision};

const SOURCE: &str = concat!(
    include_str!("lua/numbers.lua"),
    include_str!("lua/meters.lua"),
    include_str!("lua/log.lua"),
    include_str!("lua/account.lua"),
    include_str!("lua/decide.lua"),
);
static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(SOURCE));

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) enum Mode {
    Take,
    /// Take nothing, but let a denial start a lockout.
    Check,
    Peek,
}

/// One key's part in a call.
pub(super) struct Question<'a> {
    pub(super) redis_key: String,
    pub(super) terms: &'a Terms,
    pub(super) cost: u64,
    /// How much to take if it is there. It is more than the cost for a lease.
    pub(super) most: u64,
}

pub(super) struct Call<'a> {
    pub(super) mode: Mode,
    /// Microseconds since the Unix epoch, in place of the server's time.
    pub(super) time: Option<u64>,
    pub(super) questions: &'a [Question<'a>],
}

impl Call<'_> {
    /// A call that touches no key.
    pub(super) const PROBE: Self = Self { mode: Mode::Peek, time: None, questions: &[] };

    /// For a server that has seen the script.
    pub(super) fn by_hash(&self) -> Cmd {
        self.command("EVALSHA", SCRIPT.get_hash())
    }

    /// For any server. It then knows the script's hash.
    pub(super) fn in_full(&self) -> Cmd {
        self.command("EVAL", SOURCE)
    }

    fn command(&self, name: &str, script: &str) -> Cmd {
        let keys = self.questions.len();
        let mut command = Cmd::with_capacity(5 + 5 * keys, script.len() + 32 + 160 * keys);
        command.arg(name).arg(script).arg(keys);
        for question in self.questions {
            command.arg(&question.redis_key);
        }
        command.arg(match self.mode {
            Mode::Take => "take",
            Mode::Check => "check",
            Mode::Peek => "peek",
        });
        match self.time {
            Some(time) => command.arg(time),
            None => command.arg(""),
        };
        for Question { terms, cost, most, .. } in self.questions {
            command.arg(&terms.text).arg(terms.lockout).arg(cost).arg(most);
        }
        command
    }
}

pub(super) enum Reply {
    /// One for each question.
    Answers(Vec<Answer>),
    /// The key of the question at this position holds something else.
    Foreign(usize),
}

impl Reply {
    pub(super) fn parse(numbers: &[u64], questions: usize) -> Option<Self> {
        match numbers.as_chunks() {
            (answers, []) if answers.len() == questions => {
                Some(Self::Answers(answers.iter().map(Answer::new).collect()))
            }
            ([], &[position]) if position < questions as u64 => {
                Some(Self::Foreign(position as usize))
            }
            _ => None,
        }
    }
}

/// What the algorithm said, and the lockout beside it. Times are in nanoseconds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Answer {
    pub(super) verdict: Verdict,
    pub(super) taken: u64,
    pub(super) figures: Figures,
    pub(super) locked_for: u64,
}

impl Answer {
    fn new(&[verdict, taken, remaining, times @ ..]: &[u64; 7]) -> Self {
        let [wait, refill, reset, locked_for] = times.map(|micros| micros.saturating_mul(1000));
        let verdict = match verdict {
            0 => Verdict::Allowed,
            1 => Verdict::Later,
            _ => Verdict::Never,
        };
        Self { verdict, taken, figures: Figures { remaining, wait, refill, reset }, locked_for }
    }

    /// The same answer, so many nanoseconds later.
    #[inline]
    pub(super) fn aged(self, by: u64) -> Self {
        let Figures { remaining, wait, refill, reset } = self.figures;
        let [wait, refill, reset, locked_for] =
            [wait, refill, reset, self.locked_for].map(|time| time.saturating_sub(by));
        Self { figures: Figures { remaining, wait, refill, reset }, locked_for, ..self }
    }

    #[inline]
    pub(super) fn decision(self, algorithm: Algorithm, cost: u64) -> Decision {
        let decision = Decision::new(algorithm, self.verdict, self.figures.into());
        if self.locked_for > 0 { decision.locked_for(self.locked_for, cost) } else { decision }
    }
}
