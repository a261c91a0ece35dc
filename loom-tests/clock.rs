//! Steering the default clock.

use std::sync::Arc;

use super::harness::{model, race};
use crate::clock::Steering;

#[test]
fn nobody_reads_an_uncorrected_time_after_an_idle_spell() {
    const IDLE: u64 = 1_000_000_000_000;
    const SYSTEM: u64 = IDLE + IDLE / 2000;
    model(3, || {
        let read = |steering: &Steering| steering.now(|| IDLE, || SYSTEM);
        assert_eq!(race(&Arc::new(Steering::new(0)), read, read), (SYSTEM, SYSTEM));
    });
}
