//! The plans that each thread has used lately.
//!
//! Working out a quota's arithmetic takes longer than a decision, and a plan may come with every
//! call. A thread's plans are its own, so counting references to them causes no contention.

use std::cell::Cell;
use std::sync::Arc;

use super::settings::Settings;
use crate::limit::BuildError;
use crate::limit::algorithm::{Config, Terms};
use crate::sync::per_thread;

const PLACES: usize = 16;

/// A plan, and the id of the limiter whose timeline it is on.
type Place = Cell<Option<(u64, Arc<Config>)>>;

per_thread!(static RECENT: [Place; PLACES] = const { [const { Cell::new(None) }; PLACES] });

impl Settings {
    /// The arithmetic of these terms on the limiter's timeline.
    #[inline(always)]
    pub(crate) fn plan(&self, terms: Terms) -> Result<Arc<Config>, BuildError> {
        let mixed = terms.quota.count()
            ^ (terms.quota.period().as_secs() ^ (self.id << 20)).rotate_left(32);
        let index = (mixed.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 56) as usize % PLACES;
        let plan = match RECENT.try_with(|recent| recent[index].take()).ok().flatten() {
            Some((id, plan))
                if id == self.id
                    && plan.quota == terms.quota
                    && plan.algorithm == terms.algorithm =>
            {
                plan
            }
            other => self.work_out(terms, other.map(|(_, plan)| plan))?,
        };
        let kept = Some((self.id, Arc::clone(&plan)));
        let _ = RECENT.try_with(|recent| recent[index].set(kept));
        Ok(plan)
    }

    /// It reuses the allocation of the `old` plan, unless a handle still has that.
    #[cold]
    fn work_out(&self, terms: Terms, old: Option<Arc<Config>>) -> Result<Arc<Config>, BuildError> {
        let config = Config::new(terms.quota, terms.algorithm, self.time.origin())?;
        let mut plan = old.unwrap_or_else(|| Arc::new(config));
        *Arc::make_mut(&mut plan) = config;
        Ok(plan)
    }
}
