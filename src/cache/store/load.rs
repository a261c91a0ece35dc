//! Deciding who loads a key, and storing what they bring.
//!
//! A loader first inserts its entry as loading, without a value. Lookups pass over it, and other
//! loaders wait on it. A removal or an insertion cancels it, and then the loader cannot fill it.
//! Only the loader retires such an entry (E), so it needs no hazard and no counted reference.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ptr;

use super::CacheStore;
use super::edit::Edit;
use super::notices::Notices;
use super::reload::{Due, Reload};
use super::waiters::{LoadResult, Waiter, Waiters};
use super::write::Lifetime;
use crate::cache::entry::{self, Place, PublishedEntry, value_of};
use crate::cache::expiry::NO_TIME;
use crate::cache::policy::RemovalCause;
use crate::reclaim::after_dropping;
use crate::sync::per_thread;
use crate::table::Number;

/// A role says what a loading call is to do about one key.
pub(crate) enum Role<K, V: Send + Sync> {
    Hit(V),
    Load,
    /// The key comes back, in case this caller has to take over.
    Wait(Waiter<V>, K),
}

/// A load is one call's duty to load one key, from when it takes that role. Dropping it gives the
/// duty up. It is changed in place, as moving it would cost a sixth of the whole load.
pub(crate) struct Load<'s, K: Eq, V: Send + Sync> {
    store: &'s CacheStore<K, V>,
    /// The entry is here until the load ends. A reload has none, and nor has a call that is inside
    /// its key's own loader.
    entry: Option<PublishedEntry<'s, K, V>>,
    reload: Option<Box<Replacement<'s, K, V>>>,
}

/// A reload holds its claim, the key of the new entry, and the old value.
type Replacement<'s, K, V> = (Reload<'s, K, V>, K, V);

impl<'s, K: Eq, V: Clone + Send + Sync> Load<'s, K, V> {
    pub(crate) fn new(store: &'s CacheStore<K, V>) -> Self {
        Self { store, entry: None, reload: None }
    }

    /// Takes a role for a key that was just missed, or found `due`. A caller that has other loads to
    /// finish gives `notices`, and then no listener runs meanwhile.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn take_role(
        &mut self,
        (key, hash): (K, u32),
        due: Option<Box<Due<K, V>>>,
        notices: Option<&mut Notices<'s, K, V>>,
    ) -> Role<K, V> {
        match due {
            Some(due) => self.role_in_reload(key, *due),
            None => match self.insert_entry(key, hash) {
                Ok(()) => Role::Load,
                Err(key) => self.role_among_others(key, hash, notices),
            },
        }
    }

    /// Inserts a loading entry. The key comes back if it has an entry.
    #[inline(always)]
    fn insert_entry(&mut self, key: K, hash: u32) -> Result<(), K> {
        let new = entry::allocate(&mut self.store.own_shard().0, hash, key, None);
        let published = self.store.entries.at(hash).publish(new, |new, other| new.key == other.key);
        self.entry = Some(published.map_err(|new| new.into_owned().0)?);
        Ok(())
    }

    #[cold]
    fn role_in_reload(&mut self, key: K, due: Due<K, V>) -> Role<K, V> {
        let (old, reload) = self.store.begin_reload(due);
        let Some(reload) = reload else { return after_dropping(key, Role::Hit(old)) };
        self.reload = Some(Box::new((reload, key, old)));
        Role::Load
    }

    /// Takes a role for a key that had an entry a moment ago.
    #[cold]
    #[inline(never)]
    fn role_among_others(
        &mut self,
        mut key: K,
        hash: u32,
        mut notices: Option<&mut Notices<'s, K, V>>,
    ) -> Role<K, V> {
        let store = self.store;
        loop {
            let Some(present) = store.entries.at(hash).find(|entry| entry.key == key) else {
                let Err(back) = self.insert_entry(key, hash) else { return Role::Load };
                key = back;
                continue;
            };
            let entry = present.node();
            match value_of(entry) {
                Some(value) if store.expiry.is_live(entry, store.now(), true) => {
                    store.note_use(entry);
                    return after_dropping(key, Role::Hit(value.clone()));
                }
                Some(_) => {
                    let mut edit = Edit::new(store, NO_TIME);
                    edit.remove(entry, RemovalCause::Expired);
                    edit.end(notices.as_deref_mut());
                }
                None if entry.header().place() == Place::CANCELLED => _ = store.cancel_load(entry),
                None if is_loading_here(store.address(), entry.number()) => return Role::Load,
                None => {
                    if let Some(waiter) = store.flights.join(entry.header()) {
                        return Role::Wait(waiter, key);
                    }
                }
            }
        }
    }

    /// Names the entry that other callers wait on, if there is one.
    pub(crate) fn number(&self) -> Option<Number> {
        self.entry.as_ref().map(PublishedEntry::number)
    }

    /// Stores the result, which came at `now` if that is known, and tells the waiters. It gives the
    /// caller's answer: the result, or for a failed reload the old value unless that has expired.
    ///
    /// Listeners and destructors may wait for those waiters, so they run last, or are left to `notices`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn finish(
        &mut self,
        result: LoadResult<V>,
        now: u64,
        notices: Option<&mut Notices<'s, K, V>>,
    ) -> LoadResult<V> {
        let (store, Some(entry), LoadResult::Value(value)) = (self.store, &self.entry, &result)
        else {
            return self.finish_without_filling(result, now, notices);
        };
        // SAFETY: by E only this loader retires the entry.
        let (number, node) = (entry.number(), unsafe { entry.node() });
        // All the user code comes first. If it panics, dropping `self` ends the load.
        let (copy, measures) = while_loading(store.address(), &move |it| it == number, || {
            (value.clone(), store.measure((&node.key, value), Lifetime::Usual, now))
        });
        if let Some(cause) = store.refusal(&measures) {
            let refused = (store.to_owned(node), copy, cause);
            return self.give_up(result, Some(refused), notices);
        }
        let mut edit = Edit::new(store, measures.now);
        let plan = edit.plan(node.hash(), &measures, false);
        edit.write_measures(node, &measures, &plan);
        // SAFETY: this is its loader, which has the shard, and gives the entry up if this succeeds.
        let filled = unsafe { entry::fill(entry, copy, plan.place) };
        let is_awaited = match filled {
            Ok(is_awaited) => is_awaited,
            Err(copy) => {
                drop(edit);
                let result = self.give_up(result, None, notices);
                drop(copy);
                return result;
            }
        };
        let entry = self.entry.take().expect("it has just been filled");
        // SAFETY: the edit has had the entry's shard since it got its place, so S3 keeps the header.
        let waiters = is_awaited.then(|| store.flights.close(unsafe { entry.header() }));
        // SAFETY: `fill` gave it the plan's place, and no list has changed.
        unsafe { edit.admit(&entry, &measures, plan) };
        let may_run_user_code = notices.is_none();
        match waiters {
            Some(waiters) => tell(waiters, &result, edit, notices),
            None => edit.end(notices),
        }
        if may_run_user_code {
            store.expire_in_passing(measures.now);
        }
        result
    }

    #[inline(never)]
    fn finish_without_filling(
        &mut self,
        result: LoadResult<V>,
        now: u64,
        notices: Option<&mut Notices<'s, K, V>>,
    ) -> LoadResult<V> {
        let (store, Some(reload)) = (self.store, self.reload.take()) else {
            return self.give_up(result, None, notices);
        };
        let ((reload, key, old), mut own) = (*reload, store.notices());
        // Rust leaks a result that is being returned when a destructor panics, so all go first.
        let answer = match &result {
            LoadResult::Value(value) => {
                let measures = store.measure((&key, value), Lifetime::Usual, now);
                reload.finish(Some(((key, value.clone()), measures)), notices.unwrap_or(&mut own));
                drop(old);
                result
            }
            LoadResult::Absent => {
                reload.finish(None, notices.unwrap_or(&mut own));
                drop((key, old));
                result
            }
            _ => {
                let has_failed = matches!(result, LoadResult::Error(_));
                let old = Some(old).filter(|_| has_failed && store.is_live(reload.entry()));
                drop((reload, key));
                let Some(old) = old else { return result };
                drop(result);
                LoadResult::Value(old)
            }
        };
        drop(own);
        answer
    }

    /// Ends a load that stores nothing. The listener hears of a value that was `refused`.
    #[cold]
    fn give_up(
        &mut self,
        result: LoadResult<V>,
        refused: Option<(entry::OwnedEntry<K, V>, V, RemovalCause)>,
        notices: Option<&mut Notices<'s, K, V>>,
    ) -> LoadResult<V> {
        let mut own = self.store.notices();
        let notices = notices.unwrap_or(&mut own);
        notices.refused.extend(refused);
        if let Some((waiters, edit)) = self.retire_entry() {
            tell(waiters, &result, edit, Some(notices));
        }
        drop(own);
        result
    }
}

impl<'s, K: Eq, V: Send + Sync> Load<'s, K, V> {
    fn retire_entry(&mut self) -> Option<(Waiters<V>, Edit<'s, K, V>)> {
        let (store, entry) = (self.store, self.entry.take()?);
        // SAFETY: by E only this loader retires the entry. Once it is cancelled and this has tried to
        // take it out, it has left the table.
        let (waiters, removed) = unsafe {
            store.cancel_load(entry.node());
            (store.flights.close(entry.header()), store.entries.assume_removed(entry.number()))
        };
        let mut edit = Edit::new(store, NO_TIME);
        edit.shard.0.retire(removed, 0, false);
        Some((waiters, edit))
    }
}

/// Lets go of the edit, tells the waiters, and only then runs or leaves the edit's user code.
#[cold]
fn tell<'s, K, V: Clone + Send + Sync>(
    waiters: Waiters<V>,
    result: &LoadResult<V>,
    edit: Edit<'s, K, V>,
    notices: Option<&mut Notices<'s, K, V>>,
) {
    let mut own = edit.store.notices();
    // If a copy panics, the waiters are dropped, and so woken, before the notices are.
    let mut waiters = waiters;
    edit.defer_to(notices.unwrap_or(&mut own));
    waiters.tell(|| result.clone());
}

/// Dropping an unfinished load, after a panic or a cancellation, lets a waiter take over.
impl<K: Eq, V: Send + Sync> Drop for Load<'_, K, V> {
    #[inline]
    fn drop(&mut self) {
        #[cold]
        fn abandon<K: Eq, V: Send + Sync>(load: &mut Load<'_, K, V>) {
            let mut notices = load.store.notices();
            if let Some((_waiters, edit)) = load.retire_entry() {
                edit.defer_to(&mut notices);
            }
        }

        if self.entry.is_some() {
            abandon(self);
        }
    }
}

/// One call on this thread's stack is running these loads.
struct Running<'a> {
    store: usize,
    is_own: &'a dyn Fn(Number) -> bool,
    outer: *const Running<'a>,
}

per_thread!(static INNERMOST: Cell<*const Running<'static>> = const { Cell::new(ptr::null()) });

/// Runs user code, which must not wait for its own entries in the store at this address.
#[inline]
pub(crate) fn while_loading<R>(
    store: usize,
    is_own: &dyn Fn(Number) -> bool,
    run: impl FnOnce() -> R,
) -> R {
    struct OuterLoads(*const Running<'static>);

    impl Drop for OuterLoads {
        #[inline]
        fn drop(&mut self) {
            INNERMOST.with(|innermost| innermost.set(self.0));
        }
    }

    let outer = INNERMOST.with(Cell::get);
    let running = Running { store, is_own, outer };
    let _restore = OuterLoads(outer);
    INNERMOST.with(|innermost| innermost.set(ptr::from_ref(&running).cast()));
    run()
}

/// Says whether the caller is inside this entry's own loader, and would wait for itself.
fn is_loading_here(store: usize, number: Number) -> bool {
    // SAFETY: `while_loading` keeps each in the chain only while its frame is on this stack.
    let follow = |running: *const Running<'static>| unsafe { running.as_ref() };
    let mut chain =
        std::iter::successors(follow(INNERMOST.with(Cell::get)), |running| follow(running.outer));
    chain.any(|running| running.store == store && (running.is_own)(number))
}
