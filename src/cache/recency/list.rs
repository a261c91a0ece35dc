//! An intrusive doubly linked list in order of last use, with an entry point for each tick.
//!
//! Each recent tick has a ring of its own, and older ticks are merged into one. So an entry that
//! was hit a while ago can be filed where it belongs in constant time.
//!
//! A member's links are one word, with the newer neighbour in the high half. It is never zero, and
//! its bit 62 is never set.

use crate::cache::entry::EntryHeader;
use crate::sync::{MODEL, Relaxed, Release};
use crate::table::Number;

const RINGS: u64 = if MODEL { 2 } else { 64 };

/// An empty list has this as its oldest tick.
pub(crate) const NO_TICK: u64 = u64::MAX;

/// Finds a member's header.
pub(super) trait Members<'a>: Fn(Number) -> &'a EntryHeader + Copy {}

impl<'a, F: Fn(Number) -> &'a EntryHeader + Copy> Members<'a> for F {}

/// A link names a member, or the head of a ring.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Link(u32);

impl Link {
    const HEAD: u32 = 1 << 31;

    #[inline]
    fn head(tick: u64) -> Self {
        Self(Self::HEAD | (tick % RINGS) as u32)
    }

    #[inline]
    fn member(self) -> Option<Number> {
        Number::from_bits(self.0)
    }

    #[inline]
    fn ring(self) -> usize {
        self.0 as usize % RINGS as usize
    }
}

#[derive(Clone, Copy)]
struct Neighbours {
    older: Link,
    newer: Link,
}

impl Neighbours {
    #[inline]
    fn load(member: &EntryHeader) -> Self {
        let bits = member.links.load(Relaxed);
        Self { older: Link(bits as u32), newer: Link((bits >> u32::BITS) as u32) }
    }

    #[inline]
    fn store(self, member: &EntryHeader) {
        // Unmodelled (release): pairs with a waiter that comes too late, in `Flights::join`.
        member.links.store(u64::from(self.newer.0) << u32::BITS | u64::from(self.older.0), Release);
    }
}

pub(super) struct List {
    /// A head comes after its ring's newest member, and before its oldest.
    heads: [Neighbours; RINGS as usize],
    /// Every member is in a ring of `oldest..=newest`, which spans fewer than `RINGS` ticks. The
    /// oldest ring has a member, unless its tick is `NO_TICK`.
    oldest: u64,
    newest: u64,
}

impl Default for List {
    fn default() -> Self {
        let empty =
            |ring| Neighbours { older: Link::head(ring as u64), newer: Link::head(ring as u64) };
        Self { heads: std::array::from_fn(empty), oldest: NO_TICK, newest: 0 }
    }
}

impl List {
    #[inline]
    fn edit(&mut self, link: Link, member: Option<&EntryHeader>, edit: impl Fn(&mut Neighbours)) {
        let Some(member) = member else { return edit(&mut self.heads[link.ring()]) };
        let mut neighbours = Neighbours::load(member);
        edit(&mut neighbours);
        neighbours.store(member);
    }

    #[inline]
    fn join<'a>(&mut self, older: Link, newer: Link, members: impl Members<'a>) {
        let (older_member, newer_member) =
            (older.member().map(members), newer.member().map(members));
        self.edit(older, older_member, |neighbours| neighbours.newer = newer);
        self.edit(newer, newer_member, |neighbours| neighbours.older = older);
    }

    #[inline]
    fn ends(&self, tick: u64) -> Neighbours {
        self.heads[Link::head(tick).ring()]
    }

    /// Files a member as the newest of its tick, or of the oldest tick that still has a ring.
    #[inline]
    pub(super) fn push<'a>(
        &mut self,
        member: (Number, &EntryHeader),
        mut tick: u64,
        members: impl Members<'a>,
    ) {
        if tick > self.newest || tick < self.oldest {
            tick = self.extend_to(tick, members);
        }
        let (link, older, head) = (Link(member.0.bits()), self.ends(tick).older, Link::head(tick));
        Neighbours { older, newer: head }.store(member.1);
        self.edit(older, older.member().map(members), |neighbours| neighbours.newer = link);
        self.heads[head.ring()].older = link;
    }

    /// Takes a member off without changing its own links.
    #[inline]
    pub(super) fn remove<'a>(&mut self, member: &EntryHeader, members: impl Members<'a>) {
        let Neighbours { older, newer } = Neighbours::load(member);
        self.join(older, newer, members);
        if older == newer {
            self.skip_empty_rings();
        }
    }

    /// Takes the oldest member off, and returns the next one if that has the same tick.
    #[inline]
    pub(super) fn remove_oldest<'a>(
        &mut self,
        member: &EntryHeader,
        members: impl Members<'a>,
    ) -> Option<&'a EntryHeader> {
        let Neighbours { older: head, newer } = Neighbours::load(member);
        self.heads[head.ring()].newer = newer;
        let Some(next) = newer.member().map(members) else {
            self.heads[head.ring()].older = head;
            self.skip_empty_rings();
            return None;
        };
        Neighbours { older: head, ..Neighbours::load(next) }.store(next);
        Some(next)
    }

    #[cold]
    fn skip_empty_rings(&mut self) {
        let has_member = |&tick: &u64| self.ends(tick).newer.member().is_some();
        self.oldest = (self.oldest..=self.newest).find(has_member).unwrap_or(NO_TICK);
    }

    #[inline]
    pub(super) fn oldest(&self) -> Option<Number> {
        self.ends(self.oldest).newer.member()
    }

    #[inline]
    pub(super) fn oldest_tick(&self) -> u64 {
        self.oldest
    }

    /// Gives the members before and after this one, where they have the same tick.
    #[inline]
    pub(super) fn neighbours(member: &EntryHeader) -> [Option<Number>; 2] {
        let Neighbours { older, newer } = Neighbours::load(member);
        [older.member(), newer.member()]
    }

    /// Gives every member with its tick, oldest first.
    pub(super) fn iter<'a>(
        &self,
        members: impl Members<'a>,
    ) -> impl Iterator<Item = (Number, u64)> {
        (self.oldest..=self.newest).flat_map(move |tick| {
            let next = move |&member: &Number| Self::neighbours(members(member))[1];
            std::iter::successors(self.ends(tick).newer.member(), next)
                .map(move |member| (member, tick))
        })
    }

    /// Makes room for a member of this tick, and returns the tick to file it under. The rings that a
    /// new tick leaves behind are merged into the oldest one that remains.
    #[cold]
    #[inline(never)]
    fn extend_to<'a>(&mut self, tick: u64, members: impl Members<'a>) -> u64 {
        let kept = tick.max(self.newest).saturating_sub(RINGS - 1);
        let mut merged: Option<(Link, Link)> = None;
        for old in self.oldest..=self.newest.min(kept) {
            let Neighbours { newer: first, older: last } = self.ends(old);
            if first.member().is_some() {
                self.join(Link::head(old), Link::head(old), members);
                merged.inspect(|&(_, end)| self.join(end, first, members));
                merged = Some((merged.map_or(first, |(start, _)| start), last));
            }
        }
        if let Some((first, last)) = merged {
            self.join(Link::head(kept), first, members);
            self.join(last, Link::head(kept), members);
        }
        (self.oldest, self.newest) = (self.oldest.min(tick).max(kept), self.newest.max(tick));
        tick.max(kept)
    }
}

#[cfg(all(test, not(millpond_loom)))]
mod tests {
    use super::*;

    #[test]
    fn random_operations_match_a_sorted_vector() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let headers: Vec<EntryHeader> = (0..=40).map(|_| EntryHeader::default()).collect();
            let members = |number: Number| &headers[number.bits() as usize];
            let (mut list, mut model) = (List::default(), Vec::<(u64, Number)>::new());
            let (mut now, mut newest) = (0, 0_u64);
            for _ in 0..500 {
                now += [0, 0, 1, 1, 7, 63, 64, 65, 500][random.usize(..9)]
                    * u64::from(random.u8(..4) == 0);
                let member = Number::from_bits(random.u32(1..=40)).unwrap();
                if let Some(index) = model.iter().position(|&(_, listed)| listed == member) {
                    model.remove(index);
                    if index == 0 && random.bool() {
                        list.remove_oldest(members(member), members);
                    } else {
                        list.remove(members(member), members);
                    }
                } else {
                    let tick = now.saturating_sub(random.u64(..80) * u64::from(random.bool()));
                    list.push((member, members(member)), tick, members);
                    newest = newest.max(tick);
                    let least = newest.saturating_sub(RINGS - 1);
                    model.push((tick, member));
                    model.iter_mut().for_each(|(tick, _)| *tick = least.max(*tick));
                    model.sort_by_key(|&(tick, _)| tick);
                }
                assert_eq!(
                    list.oldest().map(|member| (member, list.oldest_tick())),
                    model.first().map(|&(tick, member)| (member, tick)),
                    "seed {seed}"
                );
                assert!(
                    list.iter(members).eq(model.iter().map(|&(tick, member)| (member, tick))),
                    "seed {seed}"
                );
                let is_linked_back = |(member, _): (Number, u64)| {
                    let older = Neighbours::load(members(member)).older;
                    let neighbours = older
                        .member()
                        .map_or(list.heads[older.ring()], |older| Neighbours::load(members(older)));
                    neighbours.newer.member() == Some(member)
                };
                assert!(list.iter(members).all(is_linked_back), "seed {seed}");
            }
        }
    }
}
