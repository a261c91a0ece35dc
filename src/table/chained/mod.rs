//! A hash table that is one linked list in hash order, with buckets as short cuts into it.
//!
//! Growing adds buckets and never moves a node (Shalev and Shavit's split-ordered list). Removal
//! marks a node's own link and then unlinks it (Harris). Replacement is the same mark, with the
//! link turned to the new node in the same CAS, so no reader finds the key missing.
//!
//! Invariants:
//! - **T1** The list is sorted by hash. A new key goes last among those of its hash, so two
//!   insertions of one key meet at one link.
//! - **T2** A dead link never changes. The thread that marks it sees the node unlinked before it
//!   makes the node's one [`Retired`].
//! - **T3** So a node that is reached under a guard is not freed while that guard lives.

#![allow(unsafe_code)]

mod buckets;
mod link;

use std::marker::PhantomData;
use std::ptr::NonNull;

use buckets::Buckets;
pub(crate) use link::Link;
use link::{Next, Target};

use crate::reclaim::{Guard, Retired, each_despite_panics};

/// # Safety
/// Each method gives the same result for the node's whole life, and the link is a field of it.
pub(crate) unsafe trait Node {
    fn link(&self) -> &Link;
    fn hash(&self) -> u32;
}

pub(crate) struct Table<N: Node> {
    buckets: Buckets,
    owns: PhantomData<(Box<N>, *mut N)>,
}

// SAFETY: the table owns its nodes.
unsafe impl<N: Node + Send + Sync> Send for Table<N> {}
// SAFETY: any thread may read a node, or take it out.
unsafe impl<N: Node + Send + Sync> Sync for Table<N> {}

/// A node that is or was in the table, and stays allocated for `'g`.
pub(crate) struct Ref<'g, N>(NonNull<N>, PhantomData<&'g N>);

impl<N> Clone for Ref<'_, N> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<N> Copy for Ref<'_, N> {}

impl<'g, N> Ref<'g, N> {
    /// # Safety
    /// The table published `node`, and it is not freed during `'g`.
    #[inline(always)]
    pub(crate) unsafe fn new(node: NonNull<N>) -> Self {
        Self(node, PhantomData)
    }

    #[inline(always)]
    pub(crate) fn get(self) -> &'g N {
        // SAFETY: the contract of `new`.
        unsafe { self.0.as_ref() }
    }

    pub(crate) fn is_removed(self) -> bool
    where
        N: Node,
    {
        self.get().link().load().is_dead()
    }

    pub(crate) fn as_ptr(self) -> NonNull<N> {
        self.0
    }
}

/// What became of a node that was offered to the table.
pub(crate) enum Offer<'g, N> {
    Inserted(Ref<'g, N>),
    Occupied { offered: Box<N>, present: Ref<'g, N> },
}

/// A live link, the value that it had, and the node that the search stopped at.
struct Position<'g, N> {
    link: &'g Link,
    next: Next,
    found: Option<Ref<'g, N>>,
}

impl<N: Node> Table<N> {
    pub(crate) fn new() -> Self {
        crate::reclaim::prepare();
        Self { buckets: Buckets::new(), owns: PhantomData }
    }

    /// Starts fetching the bucket of a hash that will be needed soon. It needs no guard, so the
    /// fetch can overlap taking one.
    #[inline(always)]
    pub(crate) fn approach(&self, hash: u32) -> Approach<'_, N> {
        let bucket = self.buckets.nominal(hash);
        crate::cpu::prefetch(bucket);
        Approach { table: self, bucket, hash }
    }

    /// Like [`Approach::find`], but pending nodes count.
    pub(crate) fn find_any<'g>(
        &'g self,
        hash: u32,
        mut matches: impl FnMut(&N) -> bool,
        guard: &'g Guard,
    ) -> Option<Ref<'g, N>> {
        self.seek(hash, |node| node.hash() == hash && matches(node), guard).found
    }

    /// Inserts the node, unless one with the `same_key` is there.
    #[inline]
    pub(crate) fn offer<'g>(
        &'g self,
        offered: Box<N>,
        same_key: impl Fn(&N, &N) -> bool,
        guard: &'g Guard,
    ) -> Offer<'g, N> {
        let (hash, mut offered) = (offered.hash(), offered);
        loop {
            let at = self.seek(hash, |node| node.hash() == hash && same_key(node, &offered), guard);
            if let Some(present) = at.found {
                return Offer::Occupied { offered, present };
            }
            match self.splice(at.link, at.next, at.next, offered) {
                Ok(node) => return Offer::Inserted(node),
                Err(back) => offered = back,
            }
        }
    }

    /// Puts `new`, which has the same key, in the place of `old`, unless `old` has been removed.
    pub(crate) fn replace<'g>(
        &'g self,
        old: Ref<'g, N>,
        mut new: Box<N>,
        guard: &'g Guard,
    ) -> Result<(Ref<'g, N>, Retired<N>), Box<N>> {
        assert_eq!(old.get().hash(), new.hash());
        let link = old.get().link();
        loop {
            let next = link.load();
            if next.is_dead() {
                return Err(new);
            }
            match self.splice(link, next, next.dead(), new) {
                Ok(new) => return Ok((new, self.unlink(old, guard))),
                Err(back) => new = back,
            }
        }
    }

    /// Removes this very node, unless another thread has. Runs no user code.
    #[inline]
    pub(crate) fn remove(&self, node: Ref<'_, N>, guard: &Guard) -> Option<Retired<N>> {
        self.remove_unless(node, Next::is_dead, guard)
    }

    /// Removes the node only if it is still pending.
    #[inline]
    pub(crate) fn remove_pending(&self, node: Ref<'_, N>, guard: &Guard) -> Option<Retired<N>> {
        self.remove_unless(node, |next| next.is_dead() || !next.is_pending(), guard)
    }

    #[inline]
    fn remove_unless(
        &self,
        node: Ref<'_, N>,
        stays: impl Fn(Next) -> bool,
        guard: &Guard,
    ) -> Option<Retired<N>> {
        let link = node.get().link();
        loop {
            let next = link.load();
            if stays(next) {
                return None;
            }
            if link.replace(next, next.dead()) {
                return Some(self.unlink(node, guard));
            }
        }
    }

    /// The nodes from `hash` to the end, pending ones included, as far as `most_buckets` buckets
    /// reach. One that stays in the table meanwhile is seen once.
    pub(crate) fn walk<'g>(
        &'g self,
        hash: u32,
        most_buckets: usize,
        _guard: &'g Guard,
    ) -> impl Iterator<Item = Ref<'g, N>> {
        let (_, next) = self.buckets.entry_point(hash);
        // SAFETY: T3.
        let nodes = self.follow_from(next, most_buckets).map(|node| unsafe { Ref::new(node) });
        nodes.skip_while(move |node| node.get().hash() < hash)
    }

    /// A walk from `hash`, and then another from the start up to `hash`.
    pub(crate) fn cycle<'g>(
        &'g self,
        hash: u32,
        most_buckets: usize,
        guard: &'g Guard,
    ) -> impl Iterator<Item = Ref<'g, N>> {
        let rest =
            self.walk(0, most_buckets, guard).take_while(move |node| node.get().hash() < hash);
        self.walk(hash, most_buckets, guard).chain(rest)
    }

    /// How many buckets there are, once the growth that has begun is done.
    pub(crate) fn buckets(&self) -> usize {
        self.buckets.len()
    }

    /// Does a bounded share of the growth that `entries` call for.
    #[inline]
    pub(crate) fn grow(&self, entries: usize, guard: &Guard) {
        self.buckets.claim(entries).for_each(|start| self.split(start, guard));
    }

    /// Links a claimed bucket in. Until then, and if this thread stalls, its parent serves.
    fn split(&self, start: u32, guard: &Guard) {
        // SAFETY: `claim` gave it.
        let bucket = unsafe { self.buckets.get(start) };
        loop {
            let at = self.seek(start, |node| node.hash() == start, guard);
            bucket.prepare(at.next.target().pending());
            if at.link.replace(at.next, at.next.redirected(Next::bucket(start))) {
                bucket.finish();
                return;
            }
        }
    }

    /// Turns `link` from `next` to `node`, which then leads to `next`. `link` gets the `marks`.
    #[inline]
    fn splice<'g>(
        &'g self,
        link: &Link,
        next: Next,
        marks: Next,
        node: Box<N>,
    ) -> Result<Ref<'g, N>, Box<N>> {
        node.link().prepare(node.link().load().redirected(next));
        let node = NonNull::from(Box::leak(node));
        if link.replace(next, marks.redirected(Next::node(node))) {
            // SAFETY: it is published, and T3 holds for the caller's guard.
            Ok(unsafe { Ref::new(node) })
        } else {
            // SAFETY: it was never shared.
            Err(unsafe { Box::from_raw(node.as_ptr()) })
        }
    }

    /// Finishes the removal of a node that this thread marked.
    #[inline]
    fn unlink(&self, node: Ref<'_, N>, guard: &Guard) -> Retired<N> {
        let hash = node.get().hash();
        // Most nodes are first in their bucket.
        let (bucket, first) = self.buckets.entry_point(hash);
        if first != Next::node(node.0) || !bucket.replace(first, node.get().link().load().target())
        {
            self.seek(hash, |_| false, guard);
        }
        // SAFETY: T2. A search that passes all nodes of a hash unlinks each dead one.
        unsafe { Retired::new(node.0) }
    }

    /// Goes to the first live node that it should `stop` at, or else past all nodes of `hash`,
    /// and unlinks the dead nodes on the way.
    #[inline]
    fn seek<'g>(
        &'g self,
        hash: u32,
        mut stop: impl FnMut(&N) -> bool,
        _guard: &'g Guard,
    ) -> Position<'g, N> {
        let (mut link, mut next) = self.buckets.entry_point(hash);
        loop {
            match next.follow::<N>() {
                Target::Bucket(start) if is_past(start, hash) => {
                    return Position { link, next, found: None };
                }
                Target::Bucket(start) => {
                    // SAFETY: a link named it.
                    link = unsafe { self.buckets.get(start) };
                    next = link.load();
                }
                Target::Node(node) => {
                    // SAFETY: T3.
                    let node = unsafe { Ref::new(node) };
                    let after = node.get().link().load();
                    if after.is_dead() {
                        if link.replace(next, next.redirected(after)) {
                            next = next.redirected(after);
                        } else {
                            (link, next) = self.buckets.entry_point(hash);
                        }
                    } else if node.get().hash() > hash {
                        return Position { link, next, found: None };
                    } else if stop(node.get()) {
                        return Position { link, next, found: Some(node) };
                    } else {
                        (link, next) = (node.get().link(), after);
                    }
                }
            }
        }
    }

    /// The live nodes after a link. Each node's link is read before the node is yielded.
    /// Callers hold a guard, or `&mut self`.
    fn follow_from(&self, mut next: Next, mut buckets: usize) -> impl Iterator<Item = NonNull<N>> {
        std::iter::from_fn(move || {
            loop {
                match next.follow::<N>() {
                    Target::Bucket(0) => return None,
                    Target::Bucket(start) => {
                        buckets = buckets.checked_sub(1)?;
                        // SAFETY: a link named it.
                        next = unsafe { self.buckets.get(start) }.load();
                    }
                    Target::Node(node) => {
                        // SAFETY: T3.
                        next = unsafe { node.as_ref() }.link().load();
                        if !next.is_dead() {
                            return Some(node);
                        }
                    }
                }
            }
        })
    }
}

/// A lookup that has not begun.
pub(crate) struct Approach<'a, N: Node> {
    table: &'a Table<N>,
    bucket: &'a Link,
    hash: u32,
}

impl<'g, N: Node> Approach<'g, N> {
    /// The node of this hash that `matches`, unless it is pending. Writes nothing.
    #[inline(always)]
    pub(crate) fn find(
        &self,
        mut matches: impl FnMut(&N) -> bool,
        _guard: &'g Guard,
    ) -> Option<Ref<'g, N>> {
        let (buckets, hash) = (&self.table.buckets, self.hash);
        let mut next = self.bucket.load();
        if !next.is_ready() {
            next = buckets.entry_point(hash).1;
        }
        loop {
            match next.follow::<N>() {
                Target::Node(node) => {
                    // SAFETY: T3.
                    let node = unsafe { Ref::new(node) };
                    next = node.get().link().load();
                    if node.get().hash() == hash {
                        if next == next.target() && matches(node.get()) {
                            return Some(node);
                        }
                    } else if node.get().hash() > hash {
                        return None;
                    }
                }
                Target::Bucket(start) if is_past(start, hash) => return None,
                // SAFETY: a link named it.
                Target::Bucket(start) => next = unsafe { buckets.get(start) }.load(),
            }
        }
    }
}

/// Whether a bucket starts after `hash`, or is the end.
#[inline(always)]
fn is_past(start: u32, hash: u32) -> bool {
    start.wrapping_sub(1) >= hash
}

impl<N: Node> Drop for Table<N> {
    fn drop(&mut self) {
        let (_, first) = self.buckets.entry_point(0);
        each_despite_panics(self.follow_from(first, usize::MAX), |node| {
            // SAFETY: the table owns its live nodes, and every `Ref` borrowed it.
            drop(unsafe { Box::from_raw(node.as_ptr()) })
        });
    }
}
