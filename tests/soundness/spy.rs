//! A key and value that knows whether it is alive, and whose traits do what a test tells them.

use std::cell::Cell;
use std::collections::HashSet;
use std::hash::{Hash, Hasher};
use std::sync::Mutex;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Site {
    Hash,
    Eq,
    Clone,
    Drop,
}

pub const SITES: [Site; 4] = [Site::Hash, Site::Eq, Site::Clone, Site::Drop];

/// Runs in each of a spy's trait methods, and returns a number for it to use instead of its own.
type Hook = Box<dyn FnMut(Site) -> Option<u64>>;

thread_local!(static HOOK: Cell<Option<Hook>> = const { Cell::new(None) });

/// Runs `test` with the hook set on this thread. The hook does not run inside itself.
pub fn with_hook(hook: impl FnMut(Site) -> Option<u64> + 'static, test: impl FnOnce()) {
    HOOK.set(Some(Box::new(hook)));
    test();
    HOOK.take();
}

fn run_hook(site: Site) -> Option<u64> {
    struct Running(Option<Hook>);
    impl Drop for Running {
        fn drop(&mut self) {
            HOOK.set(self.0.take());
        }
    }

    let hook = HOOK.try_with(Cell::take).ok()??;
    Running(Some(hook)).0.as_mut()?(site)
}

/// Makes spies, and records their lives.
#[derive(Clone, Copy)]
pub struct Census(&'static Mutex<Records>);

#[derive(Default)]
struct Records {
    born: u64,
    alive: HashSet<u64>,
    may_leak: HashSet<u64>,
    /// Counted, as a panic would be taken for one of the test's own.
    uses_after_drop: u64,
}

impl Census {
    /// It lasts for good, so that a spy owns no memory and the sanitizer reports only the crate's.
    pub fn new() -> Self {
        static ALL: Mutex<Vec<Census>> = Mutex::new(Vec::new());
        let census = Self(Box::leak(Box::default()));
        ALL.lock().unwrap().push(census);
        census
    }

    /// Rust leaks a function's result if one of its locals panics when dropped. A call's result
    /// is among the last two spies that it made.
    pub fn excuse_the_result(&self) {
        let mut records = self.0.lock().unwrap();
        let latest = [records.born - 1, records.born];
        records.may_leak.extend(latest);
    }

    pub fn spy(&self, number: u64) -> Spy {
        let mut records = self.0.lock().unwrap();
        records.born += 1;
        let serial = records.born;
        records.alive.insert(serial);
        Spy { number, serial, census: *self }
    }

    #[track_caller]
    pub fn assert_each_was_dropped_once(&self) {
        let records = self.0.lock().unwrap();
        assert!(records.born > 0);
        let leaked = records.alive.difference(&records.may_leak).count();
        assert_eq!((records.uses_after_drop, leaked), (0, 0), "(misused, leaked)");
    }
}

pub struct Spy {
    number: u64,
    serial: u64,
    census: Census,
}

impl Spy {
    pub fn number(&self) -> u64 {
        let mut records = self.census.0.lock().unwrap();
        records.uses_after_drop += u64::from(!records.alive.contains(&self.serial));
        self.number
    }

    /// It must still be alive after whatever the hook has done.
    fn number_at(&self, site: Site) -> u64 {
        run_hook(site).unwrap_or(self.number())
    }
}

impl Hash for Spy {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        // Keys collide in fours, so that `Eq` has a say.
        hasher.write_u64(self.number_at(Site::Hash) / 4);
    }
}

impl PartialEq for Spy {
    fn eq(&self, other: &Self) -> bool {
        self.number_at(Site::Eq) == other.number()
    }
}

impl Eq for Spy {}

impl Clone for Spy {
    fn clone(&self) -> Self {
        self.census.spy(self.number_at(Site::Clone))
    }
}

impl Drop for Spy {
    fn drop(&mut self) {
        self.number();
        self.census.0.lock().unwrap().alive.remove(&self.serial);
        run_hook(Site::Drop);
    }
}
