//! Looking at clients, and forgiving them.

use std::time::Duration;

use millpond::rules::{AnyRuleLimiter, RuleSet};

use crate::{admitted, counts, limiter, request};

const RULES: &str = "rule = [
    { name = 'user', key = 'user', limit = '2/min', lockout = '1h' },
    { name = 'all', key = 'global', limit = '10/min' },
]";

#[test]
fn a_peek_takes_nothing_counts_nothing_and_starts_no_lockout() {
    let ((limiter, clock), alice) = (limiter(RULES), request("GET", "/").user("alice"));
    let peek = || limiter.peek(&alice).unwrap().binding().unwrap().decision();
    assert_eq!([peek().remaining(), peek().remaining()], [2, 2]);
    assert_eq!(admitted(&limiter, &alice, 2), 2);
    assert_eq!(peek().retry_after(), Some(Duration::from_secs(30)));
    clock.advance(Duration::from_secs(30));
    assert_eq!((admitted(&limiter, &alice, 1), counts(&limiter)), (1, vec![(3, 0); 2]));
}

#[test]
fn keys_that_do_not_fit_are_counted() {
    let (limiter, _) =
        limiter("rule = [{ name = 'a', key = 'user', limit = '9/h', max_keys = 1 }]");
    for user in ["a", "b", "c"] {
        admitted(&limiter, &request("GET", "/").user(user), 1);
    }
    assert_eq!((limiter.stats()[0].allowed(), limiter.stats()[0].overflowed()), (3, 2));
}

#[tokio::test]
async fn one_type_holds_either_limiter() {
    let (any, alice) =
        (AnyRuleLimiter::from(limiter("rule = []").0), request("GET", "/").user("alice"));
    any.reload(RuleSet::from_toml(RULES).unwrap()).unwrap();
    for passes in [true, true, false] {
        assert_eq!(any.peek(&alice).await.unwrap().is_allowed(), passes);
        assert_eq!(any.check(&alice).await.unwrap().is_allowed(), passes);
    }
    any.reset(&alice).await.unwrap();
    assert!(any.check(&alice).await.unwrap().is_allowed());
    assert_eq!((any.stats()[0].allowed(), any.stats()[0].denied()), (3, 1));
}
