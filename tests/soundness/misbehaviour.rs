//! `Hash`, `Eq`, `Clone` and `Drop` that panic, lie or call back in.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;
use std::thread;

use fastrand::Rng;

use crate::spy::{SITES, Site, with_hook};
use crate::subject::{KEYS, Subject, for_each_subject};

const CALLS: usize = 2500;

/// The payload of the panics that these tests cause.
struct Planned;

/// Lets only planned panics, and a limiter's refusal of a lying key, pass.
fn survive(call: impl FnOnce()) {
    if let Err(panic) = catch_unwind(AssertUnwindSafe(call)) {
        let is_refusal =
            panic.downcast_ref::<&str>().is_some_and(|text| text.contains("must equal a copy"));
        if !panic.is::<Planned>() && !is_refusal {
            resume_unwind(panic);
        }
    }
}

fn panic_as_planned() -> Option<u64> {
    // A destructor that panics while its thread unwinds aborts any program.
    if thread::panicking() { None } else { resume_unwind(Box::new(Planned)) }
}

/// Makes random calls, during which one in `odds` of the visits to `sites` misbehaves.
fn exercise(
    subject: &Subject,
    (sites, odds): (&[Site], u32),
    seed: u64,
    mut misbehave: impl FnMut(&mut Rng, Site) -> Option<u64> + 'static,
) {
    let (mut random, times) = (Rng::with_seed(seed), Rc::new(Cell::new(0)));
    let (mut dice, sites, counter) = (random.fork(), sites.to_vec(), Rc::clone(&times));
    let hook = move |site| {
        if !sites.contains(&site) || dice.u32(..odds) != 0 {
            return None;
        }
        counter.set(counter.get() + 1);
        misbehave(&mut dice, site)
    };
    with_hook(hook, || (0..CALLS).for_each(|_| survive(|| subject.call(&mut random))));
    assert!(times.get() > 10);
}

fn call_back(subject: &Subject) -> impl FnMut(&mut Rng, Site) -> Option<u64> + use<> {
    let subject = subject.clone();
    move |random, _| {
        (0..random.u8(1..8)).for_each(|_| survive(|| subject.call(random)));
        None
    }
}

#[test]
fn each_trait_may_panic() {
    for site in SITES {
        println!("{site:?}");
        for_each_subject(|subject| {
            let census = subject.census;
            exercise(&subject, (&[site], 12), 1, move |_, site| {
                if site == Site::Drop {
                    census.excuse_the_result();
                }
                panic_as_planned()
            });
            subject.assert_whole();
        });
    }
}

#[test]
fn each_trait_may_call_back_in() {
    for site in SITES {
        println!("{site:?}");
        for_each_subject(|subject| {
            exercise(&subject, (&[site], 12), 2, call_back(&subject));
            subject.assert_whole();
        });
    }
}

#[test]
fn hash_eq_and_clone_may_lie() {
    for site in [Site::Hash, Site::Eq, Site::Clone] {
        println!("{site:?}");
        for_each_subject(|subject| {
            exercise(&subject, (&[site], 4), 3, |random, _| Some(random.u64(..8)));
            subject.assert_whole();
        });
    }
}

#[test]
fn a_key_may_equal_nothing_not_even_itself() {
    for_each_subject(|subject| {
        exercise(&subject, (&[Site::Eq], 1), 4, |_, _| Some(u64::MAX));
        subject.assert_whole();
    });
}

#[test]
fn every_destructor_may_panic_when_the_owner_is_dropped() {
    for_each_subject(|subject| {
        let mut random = Rng::with_seed(5);
        (0..CALLS).for_each(|_| subject.call(&mut random));
        with_hook(
            |_| panic_as_planned(),
            || {
                assert!(catch_unwind(AssertUnwindSafe(|| drop(subject))).is_err());
            },
        );
    });
}

#[test]
fn all_of_it_may_happen_on_several_threads_at_once() {
    for_each_subject(|subject| {
        let misbehave = |seed| {
            // Loaders on two threads that load each other's keys would wait for ever.
            let mut call_back = call_back(&subject.without_loads());
            exercise(&subject, (&SITES, 30), seed, move |random, site| match random.u8(..3) {
                0 if site != Site::Drop => panic_as_planned(),
                1 => Some(random.u64(..KEYS)),
                _ => call_back(random, site),
            });
        };
        thread::scope(|scope| (0..3).for_each(|seed| _ = scope.spawn(move || misbehave(seed))));
        subject.assert_whole();
    });
}
