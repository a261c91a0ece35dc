//! Finding, adding, replacing and removing the nodes of one hash. None of these runs a destructor,
//! and all leave the table's usage to the caller.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use super::bucket::{Bucket, Lane, Summary};
use super::concurrent::Table;
use super::guard::{Guard, NodeRef};
use super::node::{Header, Number};
use super::writer::{NewNode, Published, Removed};
use crate::reclaim::{Hazard, HeldHazard};

/// A location is one look at a hash's home bucket. A lookup and the change that follows it share
/// that look, and each takes the longer way through the index if it is not enough.
pub(crate) struct Location<'t, T, H: Header<T>> {
    table: &'t Table<T, H>,
    hash: u32,
    home: Home<'t>,
    /// This protects the home's array, unless that is kept.
    _hazard: Option<HeldHazard<'t>>,
}

#[derive(Clone, Copy)]
enum Home<'t> {
    /// This lane has the hash's tag, and so most likely its node.
    Match(Lane<'t>),
    /// By this summary, no node or reservation had the hash.
    Vacant(&'t Bucket, Summary),
    /// A node may have passed the bucket, or its array is about to shrink.
    Unknown,
}

impl<T, H: Header<T>> Table<T, H> {
    #[inline(always)]
    pub(crate) fn at(&self, hash: u32) -> Location<'_, T, H> {
        let (bucket, _hazard) = match self.index.kept_home(hash) {
            None => self.protect_home(hash),
            bucket => (bucket, None),
        };
        let home = match bucket.map(|bucket| (bucket, bucket.summary())) {
            None => Home::Unknown,
            Some((bucket, summary)) => match bucket.first_match(summary, hash) {
                Some(lane) => Home::Match(lane),
                None if summary.has_overflow(hash) => Home::Unknown,
                None => Home::Vacant(bucket, summary),
            },
        };
        Location { table: self, hash, home, _hazard }
    }

    /// Protects the hash's home bucket, unless its array may need to shrink, which only the longer
    /// way sees to.
    #[cold]
    #[inline(never)]
    fn protect_home(&self, hash: u32) -> (Option<&Bucket>, Option<HeldHazard<'_>>) {
        let mut pointer = self.index.hazards().inner_pointer();
        let segment = self.index.segment(hash, &mut pointer);
        let home = (!segment.may_be_sparse(self)).then(|| NonNull::from(segment.home()));
        let claim = home.and(pointer.into_claim());
        // SAFETY: by R2 the array stays while it is kept or under the claim, which the caller holds
        // for as long as the reference.
        (home.map(|home| unsafe { home.as_ref() }), claim)
    }

    /// Runs a rare lookup in a function of its own. Its answer comes back in two registers, so the
    /// usual answer, which it meets afterwards, need not pass through memory either.
    #[inline]
    pub(crate) fn out_of_line<'t>(
        &'t self,
        find: impl FnOnce() -> Option<Guard<'t, T, H>>,
    ) -> Option<Guard<'t, T, H>> {
        #[inline(never)]
        fn call<R>(run: impl FnOnce() -> R) -> R {
            run()
        }

        let (number, claim) = call(move || find().map(|guard| guard.into_claim(&self.arena)))?;
        // SAFETY: the number and the claim come from a guard of this table, so H1 was met.
        Some(unsafe { Guard::new(&self.arena, number, claim) })
    }

    #[inline]
    fn search(&self, hash: u32, mut matches: impl FnMut(&T) -> bool) -> Option<Guard<'_, T, H>> {
        let mut pointer = self.index.hazards().pointer();
        let number = self.index.find(hash, &mut pointer, |number| {
            // SAFETY: the index calls this with the node protected (H1), so by T2 its item stays.
            let node = unsafe { NodeRef::new(&self.arena, number) };
            node.hash() == hash && matches(node.item())
        })?;
        // SAFETY: `find` leaves the hazard pointer on the node that it returns, and has checked it (H1).
        Some(unsafe { self.guard(number, pointer) })
    }

    /// Adds the node, or gives the one that has the same key.
    ///
    /// # Safety
    /// These are a new node's. A reference to its item must not outlast the call that publishes it.
    #[inline(never)]
    pub(super) unsafe fn insert_among_rivals(
        &self,
        (hash, number): (u32, Number),
        item: *const T,
        mut same_key: impl FnMut(&T, &T) -> bool,
    ) -> Option<Guard<'_, T, H>> {
        let matches = |other| {
            // SAFETY: the index has protected `other` (H1), and by T1 the unpublished item is ours.
            let (other, item) = unsafe { (NodeRef::new(&self.arena, other), &*item) };
            other.hash() == hash && same_key(item, other.item())
        };
        let mut pointer = self.index.hazards().inner_pointer();
        let rival = self.index.insert((hash, number), self, &mut pointer, matches).err()?;
        // SAFETY: `insert` leaves the hazard pointer on the node that it returns, and has checked it (H1).
        Some(unsafe { self.guard(rival, pointer) })
    }
}

impl<'t, T, H: Header<T>> Location<'t, T, H> {
    pub(crate) fn hash(&self) -> u32 {
        self.hash
    }

    /// Finds the item that `matches`. In a small table that is mostly one CAS for a hit, and none for
    /// a miss.
    #[inline(always)]
    pub(crate) fn find(&self, mut matches: impl FnMut(&T) -> bool) -> Option<Guard<'t, T, H>> {
        let Self { table, hash, .. } = *self;
        if let Home::Vacant(..) = self.home {
            return None;
        } else if let Home::Match(lane) = self.home
            && let seen = lane.load()
            && let Some(number) = seen.thawed_node()
            && let Some(claim) = table.index.hazards().try_claim(Hazard::of_node(number.bits()))
            && lane.load() == seen
            // SAFETY: the lane is not frozen, so by I4 it was in the current array.
            && let guard = unsafe { Guard::new(&table.arena, number, claim) }
            && matches(&guard)
        {
            return Some(guard);
        }
        table.out_of_line(move || table.search(hash, matches))
    }

    /// Handles the usual insertion, whose home has room and no sign of a rival (I3).
    pub(super) fn try_insert(&self, new: Number) -> bool {
        matches!(self.home, Home::Vacant(bucket, seen) if bucket.insert(seen, self.hash, new))
    }

    /// Adds a node that has this hash, unless an item has the `same_key`.
    #[inline]
    pub(crate) fn publish(
        &self,
        new: NewNode<'t, T, H>,
        same_key: impl FnMut(&T, &T) -> bool,
    ) -> Result<Published<'t, T, H>, NewNode<'t, T, H>> {
        let (table, number) = (self.table, new.number_in(self.table));
        if self.try_insert(number)
            // SAFETY: the number and item are those of `new`, which by T1 is this thread's.
            || unsafe { table.insert_among_rivals((self.hash, number), new.node().item(), same_key) }.is_none()
        {
            return Ok(new.into_published());
        }
        Err(new)
    }

    /// Puts a node that has this hash in the place of `old`, unless that has left the table.
    #[inline]
    #[expect(clippy::type_complexity, reason = "a name would only hide the pair")]
    pub(crate) fn exchange(
        &self,
        old: Number,
        new: NewNode<'t, T, H>,
    ) -> Result<(Published<'t, T, H>, Removed<'t, T, H>), NewNode<'t, T, H>> {
        match self.replace(old, Some(new.number_in(self.table))) {
            Some(removed) => Ok((new.into_published(), removed)),
            None => Err(new),
        }
    }

    /// Takes the node out, if it is in the table under this hash.
    pub(crate) fn take_out(&self, number: Number) -> Option<Removed<'t, T, H>> {
        self.replace(number, None)
    }

    #[inline]
    fn replace(&self, old: Number, new: Option<Number>) -> Option<Removed<'t, T, H>> {
        let is_done = matches!(self.home, Home::Match(lane) if lane.replace(old, new))
            || self.table.index.replace(self.hash, old, new, self.table);
        // SAFETY: by T1 the CAS that took the node out gave it to this thread.
        is_done.then(|| unsafe { self.table.assume_removed(old) })
    }
}
