//! Single-flight loading.
//!
//! A loader first inserts its entry as pending, without a value. Lookups pass over it, and other
//! loaders wait on it. A removal or an insertion takes it out like any entry, and then the loader
//! cannot fill it, so a stale value is never stored.

#![allow(unsafe_code)]

use std::ops::ControlFlow::{self, Break, Continue};
use std::pin::pin;
use std::ptr::NonNull;
use std::sync::Arc;

use super::Core;
use super::edit::Edit;
use super::extra::Extra;
use super::flight::{Flight, Landing, Passenger, Passengers};
use super::node::{Node, Ref};
use super::recency::Stamp;
use crate::cache::RemovalCause;
use crate::reclaim::{self, Guard};
use crate::sync::{AtomicUsize, Relaxed};
use crate::table::chained::Offer;

enum Role<'a, K, V: Send, X: Extra> {
    Hit(V),
    Load(Loader<'a, K, V, X>),
    /// The key comes back, in case this caller has to take over.
    Wait(Passenger<V>, Box<Node<K, V, X>>),
    /// The caller is inside the key's own loader.
    Reenter,
}

impl<K: Eq, V: Clone + Send, X: Extra> Core<K, V, X> {
    pub(in crate::cache) fn load<E>(
        &self,
        key: K,
        hash: u32,
        load: impl FnOnce() -> Result<V, E>,
    ) -> Result<V, Arc<E>>
    where
        E: Send + Sync + 'static,
    {
        let mut node = self.new_node(key, None, hash);
        loop {
            match self.take_role(node) {
                Role::Hit(value) => return Ok(value),
                Role::Reenter => return load().map_err(Arc::new),
                Role::Load(loader) => {
                    let result = loader.run(load);
                    return loader.finish(result);
                }
                Role::Wait(passenger, back) => match shared(passenger.wait()) {
                    Break(result) => return result,
                    Continue(()) => node = back,
                },
            }
        }
    }

    pub(in crate::cache) async fn load_async<E>(
        &self,
        key: K,
        hash: u32,
        load: impl Future<Output = Result<V, E>>,
    ) -> Result<V, Arc<E>>
    where
        E: Send + Sync + 'static,
    {
        let (mut node, mut load) = (self.new_node(key, None, hash), pin!(load));
        loop {
            match self.take_role(node) {
                Role::Hit(value) => return Ok(value),
                Role::Reenter => return load.await.map_err(Arc::new),
                Role::Load(loader) => {
                    let mut suspension = None;
                    let result = std::future::poll_fn(|context| {
                        let poll = loader.run(|| load.as_mut().poll(context));
                        if poll.is_pending() {
                            suspension.get_or_insert_with(|| self.suspend());
                        }
                        poll
                    })
                    .await;
                    return loader.finish(result);
                }
                Role::Wait(passenger, back) => match shared(passenger.await) {
                    Break(result) => return result,
                    Continue(()) => node = back,
                },
            }
        }
    }

    fn suspend(&self) -> Suspension<'_> {
        let loads = self.suspended_loads.fetch_add(1, Relaxed);
        self.table.grow(self.len() + loads, &reclaim::pin());
        Suspension(&self.suspended_loads)
    }

    fn take_role(&self, mut node: Box<Node<K, V, X>>) -> Role<'_, K, V, X> {
        let guard = &reclaim::pin();
        flight_of(&node).open();
        loop {
            let present;
            (node, present) = match self.table.offer(node, |a, b| a.key == b.key, guard) {
                Offer::Inserted(node) => {
                    return Role::Load(Loader { core: self, node: node.as_ptr() });
                }
                Offer::Occupied { offered, present } => (offered, present),
            };
            if let Some(value) = present.get().value() {
                if self.keep_if_fresh(present, true, guard) {
                    return Role::Hit(value.clone());
                }
            } else if flight_of(present.get()).is_running_here() {
                return Role::Reenter;
            } else if let Some(passenger) = flight_of(present.get()).board() {
                return Role::Wait(passenger, node);
            }
        }
    }
}

/// One of a cache's `suspended_loads`.
struct Suspension<'a>(&'a AtomicUsize);

impl Drop for Suspension<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// What a waiter makes of the loader's result. It goes on if there is none of its own type.
fn shared<V, E: Send + Sync + 'static>(landing: Landing<V>) -> ControlFlow<Result<V, Arc<E>>> {
    match landing {
        Landing::Value(value) => Break(Ok(value)),
        Landing::Error(error) => error.downcast().map_or(Continue(()), |error| Break(Err(error))),
        Landing::Abandoned => Continue(()),
    }
}

fn flight_of<K, V: Send, X>(node: &Node<K, V, X>) -> Flight<'_, V> {
    // SAFETY: it is always the node's own value type.
    unsafe { Flight::new(&node.links) }
}

/// The right to fill a pending node. The node has not been admitted, so by N3 it stays allocated
/// without a guard, however long the load takes.
struct Loader<'a, K, V: Send, X: Extra> {
    core: &'a Core<K, V, X>,
    node: NonNull<Node<K, V, X>>,
}

// SAFETY: it is a reference to the cache and to one of its nodes.
unsafe impl<K: Send + Sync, V: Send + Sync, X: Extra> Send for Loader<'_, K, V, X> {}
// SAFETY: as above.
unsafe impl<K: Send + Sync, V: Send + Sync, X: Extra> Sync for Loader<'_, K, V, X> {}

impl<K, V: Send, X: Extra> Loader<'_, K, V, X> {
    fn node(&self) -> &Node<K, V, X> {
        // SAFETY: N3.
        unsafe { self.node.as_ref() }
    }

    fn run<R>(&self, load: impl FnOnce() -> R) -> R {
        // SAFETY: the node is admitted only when the loader ends.
        let mark = |is_running| unsafe { flight_of(self.node()).set_running_here(is_running) };
        mark(true);
        let result = load();
        mark(false);
        result
    }

    fn finish<E: Send + Sync + 'static>(self, result: Result<V, E>) -> Result<V, Arc<E>>
    where
        V: Clone,
    {
        let (core, guard) = (self.core, &reclaim::pin());
        let result = result.map_err(Arc::new);
        let (mut now, mut refusal, mut late) = (None, None, None);
        if let Ok(value) = &result {
            // The weigher or `clone` may load this key too, and must not wait for itself.
            self.run(|| {
                now = core.now();
                refusal = core.measure(self.node(), value, now).err();
                if refusal.is_none() {
                    self.node().stamp.set(Stamp::new(core.recency.now(), 0));
                    // SAFETY: this is the node's loader.
                    late = unsafe { self.node().fill(value.clone()) }.err();
                }
            });
        }
        // Dropping `self` now would end the load twice.
        let loader = std::mem::ManuallyDrop::new(self);
        // SAFETY: as just said.
        let (node, mut passengers, edit) = unsafe { loader.end(now, guard) };
        edit.finish();
        passengers
            .tell(|| result.clone().map_or_else(|error| Landing::Error(error), Landing::Value));
        if let (Some(listener), Some(cause), Ok(value)) =
            (&core.settings.listener, refusal, &result)
        {
            listener(&node.get().key, value, cause);
        }
        drop(late);
        result
    }
}

/// A load's node, those who wait for it, and the bookkeeping that is left to finish.
type Ending<'g, K, V, X> = (Ref<'g, K, V, X>, Passengers<V>, Edit<'g, K, V, X>);

impl<'a, K, V: Send, X: Extra> Loader<'a, K, V, X> {
    /// Admits the node if it was filled, and removes it if not. Runs no user code.
    ///
    /// # Safety
    /// It is called once, and the loader is not used afterwards.
    unsafe fn end<'g>(&self, now: Option<u64>, guard: &'g Guard) -> Ending<'g, K, V, X>
    where
        'a: 'g,
    {
        // SAFETY: by N3 it cannot become garbage before its admission, which is under the guard.
        let (node, mut edit) = (unsafe { Ref::new(self.node) }, Edit::new(self.core, now, guard));
        let is_filled = node.get().value().is_some();
        // First, so that a waiter that finds the stack closed does not find the node pending again.
        if !is_filled {
            edit.remove(node, RemovalCause::Removed);
        }
        // SAFETY: the contract; the stack is closed before the one admission.
        unsafe {
            let passengers = flight_of(node.get()).close();
            if is_filled {
                edit.admit(node, false)
            } else {
                edit.admit_unloaded(node)
            }
            (node, passengers, edit)
        }
    }
}

/// The loader panicked or was cancelled.
impl<K, V: Send, X: Extra> Drop for Loader<'_, K, V, X> {
    fn drop(&mut self) {
        let guard = &reclaim::pin();
        // SAFETY: `finish` does not drop the loader.
        let (_, _passengers, edit) = unsafe { self.end(None, guard) };
        edit.finish();
    }
}
