//! What a key owes, in a form that any algorithm can take over.

/// A number of tokens, with its fraction, as `units / per_token`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Debt {
    units: u128,
    per_token: u64,
    pub(super) detail: Detail,
}

/// What lets the same algorithm carry on exactly where it was.
#[derive(Clone, Copy, Debug)]
pub(super) enum Detail {
    None,
    Opened { at: u64 },
    Counts { period: u64, previous: u64, current: u64 },
}

impl Debt {
    pub(crate) fn whole(tokens: u64) -> Self {
        Self::fraction(tokens.into(), 1)
    }

    pub(super) fn fraction(units: u128, per_token: u64) -> Self {
        Self { units, per_token, detail: Detail::None }
    }

    pub(super) fn with(self, detail: Detail) -> Self {
        Self { detail, ..self }
    }

    pub(super) fn is_zero(self) -> bool {
        self.units == 0
    }

    /// Rounded up.
    pub(crate) fn tokens(self) -> u64 {
        self.in_units(1)
    }

    /// Rounded up, with `per_token` units to a token.
    pub(super) fn in_units(self, per_token: u64) -> u64 {
        let (old, new) = (u128::from(self.per_token), u128::from(per_token));
        let units = (self.units / old)
            .saturating_mul(new)
            .saturating_add((self.units % old * new).div_ceil(old));
        units.try_into().unwrap_or(u64::MAX)
    }
}
