//! A cache's entries as data that outlives the process.

use std::cell::LazyCell;
use std::hash::{BuildHasher, Hash};

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};

use super::Cache;
use super::expiry::{Deadlines, NEVER};
use super::store::Lifetime;
use crate::RestoreError;
use crate::clock::nanos;
use crate::restore::check_version;

const FORMAT: &str = "millpond cache";
const VERSION: u32 = 1;

/// The entries of a [`Cache`], with their order of use and their times. Write it with serde, in any
/// format. Reading one that is cut off, is not a cache's, or is of a later version is an error.
///
/// ```
/// use millpond::Cache;
///
/// let before = Cache::<String, u32>::new(100);
/// before.insert("a".to_owned(), 1);
/// let saved = serde_json::to_string(&before.snapshot())?;
///
/// let after = Cache::<String, u32>::new(100);
/// after.restore(serde_json::from_str(&saved)?)?;
/// assert_eq!(after.get("a"), Some(1));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(expecting = "a snapshot of a millpond cache")]
pub struct CacheSnapshot<K, V> {
    format: FormatName,
    #[serde(deserialize_with = "known_version")]
    version: u32,
    /// A format without an end mark could be cut off between two entries.
    len: u64,
    /// The most recent entry comes first.
    entries: Vec<SavedEntry<K, V>>,
}

/// Times are in Unix nanoseconds.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct SavedEntry<K, V> {
    key: K,
    value: V,
    expires_at: Option<u64>,
    idle_at: Option<u64>,
    refresh_at: Option<u64>,
}

/// The name has a type of its own, as serde asks a field's type what to make of its absence.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
struct FormatName(&'static str);

impl<'de> Deserialize<'de> for FormatName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let cause = match String::deserialize(deserializer) {
            Ok(format) if format == FORMAT => return Ok(Self(FORMAT)),
            Ok(_) => "it names another format".to_owned(),
            Err(error) => error.to_string(),
        };
        Err(D::Error::custom(format_args!("this is not a snapshot of a millpond cache: {cause}")))
    }
}

fn known_version<'de, D: Deserializer<'de>>(from: D) -> Result<u32, D::Error> {
    check_version("cache", u32::deserialize(from)?, VERSION).map_err(D::Error::custom)
}

impl<K, V, S> Cache<K, V, S>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
    S: BuildHasher,
{
    /// Copies of the entries, for [`restore`](Self::restore). Other calls go on meanwhile, as for
    /// [`for_each`](Self::for_each). Their order is as exact as the [policy](crate::Policy).
    pub fn snapshot(&self) -> CacheSnapshot<K, V>
    where
        K: Clone,
        V: Clone,
    {
        let store = &self.shared.store;
        let origin = LazyCell::new(|| nanos(store.expiry.timeline().unix(0)));
        let unix = |time: u64| time.saturating_add(*origin);
        let unless_never = |time: u64| (time != NEVER).then(|| unix(time));
        let entries = store.copies(true, |entry, value| {
            let Deadlines { life, idle, refresh } = Deadlines::of(entry);
            SavedEntry {
                key: entry.key.clone(),
                value: value.clone(),
                expires_at: unless_never(life),
                idle_at: unless_never(idle),
                // One that is being reloaded has no time, and is due.
                refresh_at: store.expiry.refreshes().then(|| unless_never(refresh).unwrap_or(0)),
            }
        });
        let len = entries.len() as u64;
        CacheSnapshot { format: FormatName(FORMAT), version: VERSION, len, entries }
    }

    /// Adds a snapshot's entries, in their order of use.
    ///
    /// Time has gone on since it was taken: entries that have expired are left out, and the others
    /// keep their end of life. One that had none gets this cache's time to live. An entry is idle,
    /// or comes due for a refresh, only if this cache has such a time, and no later than a new one.
    ///
    /// A key that has a value keeps it, and nothing is evicted: if there is not room for all, the
    /// most recent are added. They count as newer than what was there, so restore before serving.
    ///
    /// # Errors
    /// If entries are missing from the snapshot. Nothing is then added.
    pub fn restore(&self, snapshot: CacheSnapshot<K, V>) -> Result<(), RestoreError> {
        let (store, CacheSnapshot { len, entries, .. }) = (&self.shared.store, snapshot);
        if entries.len() as u64 != len {
            let found = entries.len();
            return Err(RestoreError::new(format!(
                "the snapshot is damaged: it has {found} of its {len} entries"
            )));
        }
        let origin = LazyCell::new(|| nanos(store.expiry.timeline().unix(0)));
        let local = |time: Option<u64>| time.map_or(NEVER, |time| time.saturating_sub(*origin));
        let (mut room, mut kept) =
            (store.capacity().saturating_sub(store.weight()) as u64, Vec::new());
        for SavedEntry { key, value, expires_at, idle_at, refresh_at } in entries {
            let [life, idle, refresh] = [expires_at, idle_at, refresh_at].map(local);
            let saved = Deadlines { life, idle, refresh };
            let weight = store.weigh(&key, &value).max(1);
            let has_expired = saved.earliest() != NEVER && saved.earliest() <= store.expiry.now();
            if has_expired || weight > store.capacity() as u64 || self.contains_key(&key) {
                continue;
            }
            let Some(left) = room.checked_sub(weight) else { break };
            // A cache without times stays without them, and as fast.
            let has_times = saved.life != NEVER || store.settings.is_timed();
            let lifetime = if has_times { Lifetime::Restored(saved) } else { Lifetime::Usual };
            kept.push((key, value, lifetime));
            room = left;
        }
        for (key, value, lifetime) in kept.into_iter().rev() {
            let hash = self.hash(&key);
            store.insert(key, value, hash, lifetime, false);
        }
        Ok(())
    }
}
