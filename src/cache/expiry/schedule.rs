//! Finds the entries that have expired, with no list of them.
//!
//! Each [range](Range) of 64 nodes has a *bound*: none of its entries expires before that. The bounds
//! of a page are the leaves of a tree, in which each parent bounds 16 children, and one more bound
//! covers all the pages.
//!
//! ```text
//! soonest --> each page's tree:   | root | inner bounds ... | ... range 2 | range 1 | range 0 |
//! ```
//!
//! A new entry mostly expires after its neighbours, so scheduling it is one load. An entry that
//! leaves, or whose time is put off, changes nothing here: its bound is then early, and is put right
//! when it comes due. No step looks at more than one range and one path of at most seven bounds.
//!
//! Rules:
//! - **EX1** Whoever gives an entry an earlier deadline fences, and then lowers its range's bound.
//!   If that moves, it goes on to lower each bound above.
//! - **EX2** Whoever raises a bound fences, looks at everything just below it again, and lowers it to
//!   what it finds. Of the two fences one is first, so no deadline is missed.
//!
//! Races:
//! - *Two threads find one range due.* The one whose CAS raises its bound looks at it, and the other
//!   goes on to another range.
//! - *A thread stalls between EX2's steps, or within EX1's.* Expired entries of that one range, or
//!   those that were scheduled meanwhile, stay until it resumes. They are never returned.

use crossbeam_utils::CachePadded;

use super::time::{NEVER, Time};
use crate::sync::{AtomicU64, MODEL, OnceBox, Relaxed, fence_after_update, home, zeroed};
use crate::table::{PAGES, Range};

const CHILDREN: usize = if MODEL { 2 } else { 16 };
/// Once they have caught up, passing calls leave what expires for this many nanoseconds. They then
/// find many entries at once, and the bound that every hit reads is seldom written.
const REST: u64 = 1_000_000;

#[derive(Default)]
pub(crate) struct Schedule {
    /// These are the bound on all the pages, and the time until which passing calls rest.
    times: CachePadded<[AtomicU64; 2]>,
    trees: [OnceBox<Box<[AtomicU64]>>; PAGES],
}

impl Schedule {
    #[inline]
    fn soonest(&self) -> Time<'_> {
        Time(&self.times[0])
    }

    /// Says whether an entry may have expired.
    #[inline]
    pub(crate) fn is_due(&self, now: u64) -> bool {
        !self.soonest().is_after(now)
    }

    /// Says whether a passing call is to look for expired entries.
    #[inline]
    pub(crate) fn wants_work(&self, now: u64) -> bool {
        self.is_due(now) && self.times[1].load(Relaxed) <= now
    }

    /// Notes a deadline in the range, whose page has `ranges`. The caller has just fenced (EX1).
    #[inline(always)]
    pub(crate) fn add(&self, range: Range, ranges: impl Fn() -> usize, deadline: u64) {
        let leaf = self.trees[range.page].get().map(|tree| &tree[tree.len() - 1 - range.index]);
        if deadline < leaf.map_or(NEVER, |leaf| Time(leaf).get()) {
            self.add_earlier(range, ranges(), deadline);
        }
    }

    #[cold]
    fn add_earlier(&self, range: Range, ranges: usize, deadline: u64) {
        let len = ranges + (ranges - 1).div_ceil(CHILDREN - 1);
        let tree = self.trees[range.page].get_or_init(|| zeroed(len));
        self.lower(tree, len - 1 - range.index, deadline);
    }

    /// Lowers every bound on the path, as whoever made one early enough may have stalled there.
    fn lower(&self, tree: &[AtomicU64], index: usize, time: u64) {
        let path = std::iter::successors(Some(index), |&index| parent(index));
        for bound in path.map(|index| Time(&tree[index])).chain([self.soonest()]) {
            bound.lower(time);
            fence_after_update();
        }
    }

    /// Takes one step towards a schedule with nothing due. If it finds a range that is, `expire`
    /// removes that range's expired entries, and gives the earliest deadline of the others.
    pub(crate) fn step(&self, now: u64, expire: impl FnOnce(Range) -> u64) {
        let roots = || self.trees.iter().filter_map(|tree| Some(Time(&tree.get()?[0])));
        let pages = self.trees.iter().enumerate().filter_map(|(page, it)| Some((page, it.get()?)));
        if let Some((page, tree)) = { pages }.find(|(_, tree)| Time(&tree[0]).get() <= now) {
            let mut index = 0;
            while let Some(child) = due_child(tree, index, now) {
                index = child;
            }
            if children(tree, index).is_empty()
                && Time(&tree[index]).update(|old| (old <= now).then_some(NEVER)).is_ok()
            {
                // Unmodelled (fence): this is EX2's, but the hazard that `expire` takes fences too.
                fence_after_update();
                self.lower(tree, index, expire(Range { page, index: tree.len() - 1 - index }));
            }
            let path = std::iter::successors(Some(index), |&index| parent(index));
            for index in path.filter(|&index| !children(tree, index).is_empty()) {
                let below = || tree[children(tree, index)].iter().map(Time);
                if !raise(Time(&tree[index]), below, now, |time| self.lower(tree, index, time)) {
                    return;
                }
            }
        }
        if raise(self.soonest(), roots, now, |time| self.soonest().lower(time)) {
            self.times[1].store(now.saturating_add(REST), Relaxed);
        }
    }
}

/// Raises a bound to the earliest of those `below` it, and returns false if one of them is due. If one
/// has moved meanwhile, it calls `lower` with that time (EX2).
fn raise<'a, I: Iterator<Item = Time<'a>>>(
    bound: Time<'_>,
    below: impl Fn() -> I,
    now: u64,
    lower: impl Fn(u64),
) -> bool {
    let earliest = || below().map(Time::get).min().unwrap_or(NEVER);
    let new = earliest();
    if new > now && bound.update(|old| (old <= now).then_some(new)).is_ok() {
        fence_after_update();
        Some(earliest()).filter(|&time| time < new).into_iter().for_each(lower);
    }
    new > now
}

fn parent(index: usize) -> Option<usize> {
    Some(index.checked_sub(1)? / CHILDREN)
}

fn children(tree: &[AtomicU64], index: usize) -> std::ops::Range<usize> {
    let first = (CHILDREN * index + 1).min(tree.len());
    first..(first + CHILDREN).min(tree.len())
}

/// Threads start at different children, so that they work on different ranges.
fn due_child(tree: &[AtomicU64], index: usize, now: u64) -> Option<usize> {
    let all = children(tree, index);
    let middle = (all.start + 7 * (home() % CHILDREN) % CHILDREN).min(all.end);
    (all.start..middle)
        .rev()
        .chain((middle..all.end).rev())
        .find(|&it| Time(&tree[it]).get() <= now)
}
