//! The cache behind its public face. Keys arrive here already hashed.
//!
//! The table decides what is in the cache. Everything else follows it: the counts in [`usage`],
//! and the lists in each [`shard`], which [`evict`] consults.

mod edit;
mod evict;
mod extra;
mod flight;
mod list;
mod load;
mod node;
mod probation;
mod read;
mod recency;
mod shard;
mod upkeep;
mod usage;
mod walk;
mod write;

use crossbeam_utils::CachePadded;
use extra::NEVER;
pub(super) use extra::{Extra, Measures};
use node::Node;
use probation::Probation;
use recency::Recency;
use shard::Shard;
use usage::{Change, Usage};

use super::Policy;
use super::settings::Settings;
use super::stats::Counters;
use crate::clock::Timeline;
use crate::sync::{AtomicBool, AtomicU64, AtomicUsize, MODEL, Relaxed, SeqCst, home, parallelism};
use crate::table::chained::Table;

const MOST_SHARDS: usize = 1 << u8::BITS;
const SHARDS_PER_CORE: usize = 4;
const LEAST_CAPACITY_PER_SHARD: usize = if MODEL { 1 } else { 64 };

pub(super) struct Core<K, V, X: Extra> {
    table: Table<Node<K, V, X>>,
    /// A power of two of them.
    shards: Box<[Shard<K, V, X>]>,
    capacity: AtomicUsize,
    /// Whether every use moves its entry, and all entries go to the first shard.
    exact: AtomicBool,
    /// Whether one call has made more garbage than passing calls would soon drop.
    has_glut: AtomicBool,
    recency: Recency,
    usage: CachePadded<Usage>,
    /// No scheduled entry expires before this.
    next_due: CachePadded<AtomicU64>,
    /// Async loads that have had to wait. The table grows for their nodes too.
    suspended_loads: CachePadded<AtomicUsize>,
    probation: Option<Box<Probation>>,
    /// Present if entries can expire.
    time: Option<Timeline>,
    pub(super) counters: Option<Counters>,
    /// Whether removals are counted or listened to.
    is_observed: bool,
    pub(super) settings: Settings<K, V>,
}

impl<K, V, X: Extra> Core<K, V, X> {
    pub(super) fn new(capacity: usize, mut settings: Settings<K, V>) -> Self {
        let most = if MODEL { 2 } else { MOST_SHARDS.min(SHARDS_PER_CORE * parallelism()) };
        let shards = match settings.policy {
            Policy::ExactLru => 1,
            _ => 1 << (capacity / LEAST_CAPACITY_PER_SHARD).clamp(1, most).ilog2(),
        };
        Self {
            table: Table::new(),
            shards: (0..shards).map(|_| Shard::new()).collect(),
            capacity: AtomicUsize::new(capacity),
            exact: AtomicBool::new(settings.policy.is_exact(capacity)),
            has_glut: AtomicBool::new(false),
            recency: Recency::default(),
            usage: CachePadded::default(),
            next_due: AtomicU64::new(NEVER).into(),
            suspended_loads: CachePadded::default(),
            probation: (settings.policy == Policy::ScanResistant)
                .then(|| Box::new(Probation::new())),
            time: settings.expires().then(|| Timeline::start(settings.clock.take())),
            counters: settings.has_stats.then(Counters::default),
            is_observed: settings.has_stats || settings.listener.is_some(),
            settings,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.usage.entries() as usize
    }

    pub(super) fn weight(&self) -> usize {
        self.usage
            .total(&Change::default(), self.is_weighted())
            .max(0)
            .try_into()
            .unwrap_or(usize::MAX)
    }

    #[inline(always)]
    pub(super) fn capacity(&self) -> usize {
        // Unmodelled (SeqCst, acquire): see `fence_after_update`.
        self.capacity.load(SeqCst)
    }

    #[inline(always)]
    fn is_exact(&self) -> bool {
        self.exact.load(Relaxed)
    }

    #[inline(always)]
    fn is_weighted(&self) -> bool {
        X::IS_MEASURED && self.settings.weigher.is_some()
    }

    #[inline(always)]
    fn weight_of(&self, node: &Node<K, V, X>) -> Option<u64> {
        self.is_weighted().then(|| node.extra.weight())
    }

    #[inline(always)]
    fn has_room_for(&self, node: &Node<K, V, X>) -> bool {
        node.extra.weight() <= self.capacity() as u64
    }

    #[inline(always)]
    fn is_over(&self, change: &Change) -> bool {
        self.usage.total(change, self.is_weighted()) > self.capacity() as i128
    }

    /// `None` if nothing expires. It may run a user's clock, so no flag is held.
    #[inline(always)]
    fn now(&self) -> Option<u64> {
        self.time.as_ref().filter(|_| X::IS_MEASURED).map(|time| time.now().min(NEVER - 1))
    }

    /// The shard that this thread inserts into.
    #[inline(always)]
    fn home(&self) -> u8 {
        if self.is_exact() { 0 } else { (home() & (self.shards.len() - 1)) as u8 }
    }

    #[inline(always)]
    fn new_node(&self, key: K, value: Option<V>, hash: u32) -> Box<Node<K, V, X>> {
        Node::new(key, value, hash, self.home(), self.recency.now())
    }
}

impl<K, V, X: Extra> Drop for Core<K, V, X> {
    fn drop(&mut self) {
        // Mail can point to nodes that the table owns, so it is read before the table goes.
        self.shards.iter_mut().for_each(Shard::close);
        // Two destructors that panic in different fields would abort the process.
        let shards = std::mem::take(&mut self.shards);
        crate::reclaim::each_despite_panics(shards, drop);
    }
}
