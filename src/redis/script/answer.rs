//! The script's answer about one key.

use crate::limit::algorithm::{Availability, Figures};
use crate::{Algorithm, Decision};

/// What the algorithm said, and the lockout beside it. Times are in nanoseconds.
#[derive(Clone, Copy)]
pub(in crate::redis) struct KeyAnswer {
    pub(in crate::redis) availability: Availability,
    pub(in crate::redis) taken: u64,
    pub(in crate::redis) figures: Figures,
    pub(in crate::redis) locked_for: u64,
    /// What the script needs to know a charge again.
    pub(in crate::redis) receipt: [u64; 2],
    /// The call left and its reply came at these times on the store's timeline. Redis read its clock
    /// in between.
    pub(in crate::redis) sent: u64,
    pub(in crate::redis) received: u64,
}

impl KeyAnswer {
    pub(super) const NUMBERS: usize = 9;

    pub(in crate::redis) fn new(numbers: [u64; Self::NUMBERS], sent: u64, received: u64) -> Self {
        let [availability, taken, remaining, times @ .., at, era] = numbers;
        let [wait, refill, reset, locked_for] = times.map(|micros| micros.saturating_mul(1000));
        let availability = match availability {
            0 => Availability::Allowed,
            1 => Availability::Later,
            _ => Availability::Never,
        };
        let figures = Figures { remaining, wait, refill, reset };
        Self { availability, taken, figures, locked_for, receipt: [at, era], sent, received }
    }

    /// The same answer, with its times counted from `now`.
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
