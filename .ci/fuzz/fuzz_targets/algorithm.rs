//! Text names an algorithm exactly if it has that name's letters, and an error is one short line.

#![no_main]

use libfuzzer_sys::fuzz_target;
use millpond::Algorithm;

fuzz_target!(|text: &str| {
    let letters: String = text.trim().chars().filter(|c| !"-_ ".contains(*c)).collect();
    let is_named = |name: &str| name.eq_ignore_ascii_case(&letters);
    let expected = Algorithm::ALL.iter().copied().find(|known| is_named(&format!("{known:?}")));
    let expected = expected.or(is_named("SlidingWindow").then_some(Algorithm::SlidingLog));

    let parsed = text.parse::<Algorithm>();
    assert_eq!(parsed.as_ref().ok(), expected.as_ref());
    if let Err(error) = parsed {
        let message = error.to_string();
        assert!(message.len() < 1000 && !message.contains(char::is_control), "{message}");
    }
});
