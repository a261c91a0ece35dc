//! Counting the writes that would take a cache line away from another core.
//!
//! Threads take turns, one call each, and every atomic access goes through a model of which of
//! them hold each line. So the counts do not depend on how many cores the machine has.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use fastrand::Rng;

use super::harness::make_home;

const THREADS: u8 = 8;
const LINE: usize = 64;

#[derive(Clone, Copy, Default, Debug)]
pub(super) struct Writes {
    pub(super) all: f64,
    pub(super) shared: f64,
}

#[derive(Default)]
struct Memory {
    /// For each line, a bit for each thread that holds it.
    holders: BTreeMap<usize, u8>,
    writes: Writes,
}

thread_local!(static CORE: Cell<Option<(u8, Arc<Mutex<Memory>>)>> = const { Cell::new(None) });

pub(super) fn access(address: usize, is_write: bool) {
    let Some((own, memory)) = CORE.try_with(Cell::take).unwrap_or_default() else { return };
    {
        let Memory { holders, writes } = &mut *memory.lock().unwrap();
        let holders = holders.entry(address / LINE).or_default();
        if is_write {
            writes.all += 1.0;
            writes.shared += f64::from(*holders & !own != 0);
        }
        *holders = if is_write { own } else { *holders | own };
    }
    CORE.set(Some((own, memory)));
}

/// The writes per call in the second half of `calls`. The first half warms up.
pub(super) fn writes_per_call(name: &str, calls: u32, call: impl Fn(&mut Rng) + Sync) -> Writes {
    let (memory, call) = (&Arc::new(Mutex::new(Memory::default())), &call);
    let (senders, turns): (Vec<_>, Vec<_>) = (0..THREADS).map(|_| mpsc::channel()).unzip();
    senders[0].send(0).unwrap();
    thread::scope(|scope| {
        let nexts = senders.into_iter().cycle().skip(1);
        for ((index, turn), next) in (0..THREADS).zip(turns).zip(nexts) {
            scope.spawn(move || {
                make_home(index);
                CORE.set(Some((1 << index, Arc::clone(memory))));
                let mut random = Rng::with_seed(index.into());
                for done in turn.iter().take((calls / u32::from(THREADS)) as usize) {
                    if done == calls / 2 {
                        memory.lock().unwrap().writes = Writes::default();
                    }
                    call(&mut random);
                    let _ = next.send(done + 1);
                }
                CORE.set(None);
            });
        }
    });
    let (Writes { all, shared }, counted) = (memory.lock().unwrap().writes, f64::from(calls / 2));
    let writes = Writes { all: all / counted, shared: shared / counted };
    println!("{name}: {:.3} writes a call, {:.3} to shared lines", writes.all, writes.shared);
    writes
}
