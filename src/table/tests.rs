use std::collections::HashMap;
use std::sync::Arc;

use super::{Table, top_half};

type Item = (u64, Arc<u64>);

fn spread(key: u64) -> u32 {
    top_half(key.wrapping_mul(0x9E37_79B9_7F4A_7C15))
}

fn contents(table: &Table<Item>) -> HashMap<u64, u64> {
    let mut seen = HashMap::new();
    table.for_each(|a, b| a.0 == b.0, |node| assert!(seen.insert(node.0, *node.1).is_none()));
    seen
}

#[test]
fn random_operations_match_a_map() {
    type Hash = fn(u64) -> u32;
    let hashes: [(Hash, u64); 4] = [
        (spread, 5000),
        // All in one segment, which is split twice.
        (|key| spread(key) >> 12, 12_000),
        (|key| spread(key % 7), 200),
        (|_| u32::MAX, 100),
    ];
    for (seed, (hash, keys)) in (0..).zip(hashes) {
        let (table, mut random) = (Table::<Item>::new(), fastrand::Rng::with_seed(seed));
        let (mut model, mut values, mut owned) = (HashMap::new(), Vec::new(), Vec::new());
        for step in 0..40_000 {
            let (key, is_filling) = (random.u64(..keys), step / 10_000 % 2 == 0);
            let item = (key, Arc::new(step));
            values.push(Arc::downgrade(&item.1));
            let found = table.find(hash(key), |item| item.0 == key);
            assert_eq!(found.as_ref().map(|item| *item.1), model.get(&key).copied());
            match (found, random.u8(..16)) {
                (Some(old), 0) => owned.push((table.to_owned(old.node()), *old.1)),
                (Some(old), 1) => {
                    assert!(table.replace(old.node(), item.clone()).is_ok());
                    assert!(table.replace(old.node(), item).is_err() && !table.remove(old.node()));
                    model.insert(key, step);
                }
                (found, _) if is_filling => {
                    assert_eq!(
                        table.insert(hash(key), item, |a, b| a.0 == b.0).is_ok(),
                        found.is_none()
                    );
                    model.entry(key).or_insert(step);
                }
                (Some(old), _) => assert!(table.remove(old.node()) && model.remove(&key).is_some()),
                (None, _) => table.maintain(),
            }
            if step % 5000 == 4999 {
                assert!(owned.drain(..owned.len() / 2).all(|(guard, value)| *guard.1 == value));
                assert_eq!((contents(&table), table.len()), (model.clone(), model.len()));
                table.trim();
            }
        }
        drop(table);
        let alive = |values: &[std::sync::Weak<u64>]| {
            values.iter().filter(|value| value.strong_count() > 0).count()
        };
        assert!(alive(&values) <= owned.len());
        assert!(owned.drain(..).all(|(guard, value)| *guard.1 == value));
        assert_eq!(alive(&values), 0);
    }
}

#[test]
fn racing_threads_never_give_a_key_two_items() {
    for hash in [spread, |key| spread(key % 3)] {
        let table = Table::<Item>::new();
        let churn = |seed| {
            let (mut random, mut added) = (fastrand::Rng::with_seed(seed), [0_i64; 64]);
            for _ in 0..5000 {
                let key = random.u64(..64);
                match table.insert(hash(key), (key, Arc::new(key)), |a, b| a.0 == b.0) {
                    Ok(_) => added[key as usize] += 1,
                    Err((_, old)) => {
                        added[key as usize] -= i64::from(table.remove(old.node()));
                        assert_eq!(*old.1, key);
                    }
                }
            }
            added
        };
        let added: Vec<_> = std::thread::scope(|scope| {
            let threads: Vec<_> = (0..16).map(|seed| scope.spawn(move || churn(seed))).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        let left = contents(&table);
        for key in 0..64 {
            let sum: i64 = added.iter().map(|added| added[key as usize]).sum();
            assert_eq!(sum, i64::from(left.contains_key(&key)));
        }
    }
}

#[test]
fn a_reference_outlives_the_table_though_its_removed_node_was_forgotten() {
    let (table, token) = (Table::new(), Arc::new(()));
    let guard = table.insert(1, token.clone(), |_, _| true).ok().unwrap();
    let reference = table.to_owned(guard.node());
    assert!(table.at(1).take_out(guard.node().number()).is_some());
    drop(guard);
    drop(table);
    assert_eq!(Arc::strong_count(&*reference), 2);
    drop(reference);
    assert_eq!(Arc::strong_count(&token), 1);
}

#[test]
fn a_node_that_was_taken_from_a_pool_and_comes_back_is_still_held_for_its_reader() {
    let (table, token) = (Table::new(), Arc::new(()));
    let guard = table.insert(1, token.clone(), |_, _| true).ok().unwrap();
    assert!(table.remove(guard.node()));
    let (number, _) = table.pools.iter().flat_map(|pool| pool.take_offers()).next().unwrap();
    table.pools.claim().retire(number, false, true);
    table.trim();
    assert_eq!(Arc::strong_count(&token), 2);
    drop(guard);
    table.trim();
    assert_eq!(Arc::strong_count(&token), 1);
}
