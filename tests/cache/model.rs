//! A plain exact LRU cache with weights and expiry, for the real one to be compared with.

use millpond::RemovalCause::{self, Evicted, Expired, Replaced};

use crate::support::Removal;

/// Times are in seconds.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub is_weighted: bool,
    pub time_to_live: Option<u64>,
    pub time_to_idle: Option<u64>,
    pub has_time_per_entry: bool,
}

pub fn weight_of(value: u64) -> usize {
    if value.is_multiple_of(31) { value as usize % 400 } else { value as usize % 5 }
}

pub fn time_of(value: u64) -> Option<u64> {
    (!value.is_multiple_of(3)).then_some(value % 47)
}

struct Entry {
    key: u64,
    value: u64,
    weight: usize,
    stored: u64,
    used: u64,
}

pub struct Model {
    settings: Settings,
    /// Most recent first. None has expired.
    entries: Vec<Entry>,
    capacity: usize,
    now: u64,
    pub removals: Vec<Removal>,
    pub hits: u64,
    pub misses: u64,
    pub evictions: u64,
    pub expirations: u64,
}

impl Model {
    pub fn new(capacity: usize, settings: Settings) -> Self {
        let (entries, removals) = (Vec::new(), Vec::new());
        Self {
            settings,
            entries,
            capacity,
            now: 0,
            removals,
            hits: 0,
            misses: 0,
            evictions: 0,
            expirations: 0,
        }
    }

    pub fn entries(&self) -> Vec<(u64, u64)> {
        self.entries.iter().map(|entry| (entry.key, entry.value)).collect()
    }

    pub fn weight(&self) -> usize {
        self.entries.iter().map(|entry| entry.weight).sum()
    }

    pub fn peek(&self, key: u64) -> Option<u64> {
        self.position(key).map(|index| self.entries[index].value)
    }

    pub fn get(&mut self, key: u64) -> Option<u64> {
        let Some(index) = self.position(key) else {
            self.misses += 1;
            return None;
        };
        self.hits += 1;
        self.entries[..=index].rotate_right(1);
        self.entries[0].used = self.now;
        Some(self.entries[0].value)
    }

    pub fn insert(&mut self, key: u64, value: u64) -> bool {
        let has_replaced = self.remove(key, Replaced).is_some();
        let weight = if self.settings.is_weighted { weight_of(value).max(1) } else { 1 };
        let entry = Entry { key, value, weight, stored: self.now, used: self.now };
        if self.has_expired(&entry) {
            self.removals.push((key, value, Expired));
        } else if weight > self.capacity {
            self.removals.push((key, value, Evicted));
        } else {
            self.entries.insert(0, entry);
            self.set_capacity(self.capacity);
        }
        has_replaced
    }

    pub fn remove(&mut self, key: u64, cause: RemovalCause) -> Option<u64> {
        let value = self.entries.remove(self.position(key)?).value;
        self.removals.push((key, value, cause));
        self.evictions += u64::from(cause == Evicted);
        self.expirations += u64::from(cause == Expired);
        Some(value)
    }

    pub fn pop(&mut self, cause: RemovalCause) -> Option<(u64, u64)> {
        let key = self.entries.last()?.key;
        self.remove(key, cause).map(|value| (key, value))
    }

    pub fn set_capacity(&mut self, capacity: usize) {
        self.capacity = capacity;
        while self.weight() > capacity {
            self.pop(Evicted);
        }
    }

    pub fn advance(&mut self, seconds: u64) {
        self.now += seconds;
        while let Some(entry) = self.entries.iter().find(|entry| self.has_expired(entry)) {
            self.remove(entry.key, Expired);
        }
    }

    fn position(&self, key: u64) -> Option<usize> {
        self.entries.iter().position(|entry| entry.key == key)
    }

    fn has_expired(&self, entry: &Entry) -> bool {
        let is_over =
            |since: u64, time: Option<u64>| time.is_some_and(|time| self.now >= since + time);
        is_over(entry.stored, self.settings.time_to_live)
            || is_over(entry.used, self.settings.time_to_idle)
            || (self.settings.has_time_per_entry && is_over(entry.stored, time_of(entry.value)))
    }
}
