//! One round on an inline state, in the stages that a composition needs: read the word, work the
//! admission out, and store it once every other limit is known to have room.

use super::settings::{Settings, Version};
use super::view::View;
use super::word::Packed;
use crate::clock::Timeline;
use crate::limit::Decision;
use crate::limit::algorithm::{Attempt, Availability, Charge, Meter};

/// This is one reading of a word that holds a usage, for a request of this cost. It is public only
/// so that the sealed `Engine` may name it.
#[derive(Clone, Copy)]
#[expect(missing_debug_implementations, reason = "no user can name it")]
pub struct FoundWord<'a> {
    pub(super) settings: &'a Settings,
    pub(super) version: &'a Version,
    pub(super) contents: (&'a Meter, Packed<'a>),
    pub(crate) cost: u64,
    /// `prepare` sets the time and, if it admits the cost, the usage to store and its mark.
    pub(super) now: u64,
    pub(super) next: Option<(u64, u64)>,
}

impl<'a> FoundWord<'a> {
    #[inline]
    pub(crate) fn time(&self) -> &'a Timeline {
        &self.settings.time
    }

    /// Gives the admission, if this `kind` of attempt takes the cost at the time that `clock` has
    /// read since the word was (D1). Nothing is taken yet.
    #[inline(always)]
    pub(crate) fn prepare(
        &mut self,
        kind: Attempt,
        clock: &Timeline,
        now: u64,
    ) -> Option<Decision> {
        let ((meter, packed), time) = (self.contents, self.time());
        self.now = time.now_beside(clock, now);
        let now = Some(self.now).filter(|&now| self.settings.paused_until() <= now)?;
        let (step, usage) =
            meter.step_packed(packed.usage, time, now, kind.with_cost(self.cost))?;
        self.next = Some((usage, step.next?.mark));
        Some(Decision::new(self.version.config.algorithm, Availability::Allowed, step.reading))
    }

    #[inline]
    pub(crate) fn is_admitted(&self) -> bool {
        self.next.is_some()
    }

    /// Takes and counts what `prepare` admitted, unless the word has changed.
    #[inline]
    pub(crate) fn commit(&mut self) -> bool {
        self.next.take_if(|(usage, _)| self.contents.1.store(*usage).is_err());
        self.next.inspect(|_| self.settings.counts.count_admission()).is_some()
    }

    /// Gives the charge that `commit` has made, if it has been called and has made one.
    pub(crate) fn charge(&self) -> Option<Charge> {
        let (Version { config, era, .. }, (_, mark)) = (self.version, self.next?);
        Some(Charge { at: self.now, mark, terms: config.fingerprint, era: *era })
    }

    /// Makes and counts a dry run, unless it needs the limiter's loop, as the start of a lockout does.
    #[inline(always)]
    pub(crate) fn check(&self, attempt: Attempt) -> Option<Decision> {
        let Self { settings, version, contents, now, .. } = *self;
        let view = View::inline(settings, version, contents, now, settings.paused_until());
        let (decision, _) = view.attempt(attempt.dry_run()).ok()?;
        settings.counts.count(attempt, &decision);
        Some(decision)
    }
}
