//! The scenarios that rules pass in memory, and the keys that an old version left in Redis.

#[path = "../http/backends.rs"]
mod backends;
#[path = "../http/stored.rs"]
mod stored;

use millpond::rules::{Request, RuleSet, SharedRuleLimiter};

use crate::server::Server;

macro_rules! on_redis {
    ($($scenario:ident),*) => {$(
        #[tokio::test]
        #[ignore = "needs redis-server"]
        async fn $scenario() {
            let server = Server::start();
            let (store, clock) = server.timed_store().await;
            let build = Box::new(move |rules| SharedRuleLimiter::new(rules, store.clone()).unwrap());
            backends::$scenario(backends::Backend { clock, build }).await;
        }
    )*};
}
backends::with_scenarios!(on_redis);

#[tokio::test]
#[ignore = "needs redis-server"]
async fn every_kind_of_client_has_the_key_that_an_old_version_gave_it() {
    let server = Server::start();
    let limiter = SharedRuleLimiter::new(stored::rules(), server.timed_store().await.0).unwrap();
    for (client, _) in stored::clients() {
        assert!(limiter.check(&client).await.unwrap().is_allowed());
    }
    for key in include_str!("../http/stored-redis-keys.txt").lines() {
        assert!(server.run::<bool>(&["EXISTS", key]), "{key}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn logins_in_flight_in_one_process_start_no_lockout_in_another() {
    let server = Server::start();
    let text = "rule = [{ name = 'a', key = 'user', limit = '2/h', count_status = 401, lockout = '1day' }]";
    let process = async || {
        SharedRuleLimiter::new(RuleSet::from_toml(text).unwrap(), server.timed_store().await.0)
            .unwrap()
    };
    let (first, second, third) = (process().await, process().await, process().await);
    let login = Request::new("POST", "/").user("alice");
    let is_locked_out = async |process: &SharedRuleLimiter| {
        let denial = process.check(&login).await.unwrap().binding().unwrap().decision();
        assert!(!denial.is_allowed());
        denial.is_locked_out()
    };
    let in_flight = [first.check(&login).await.unwrap(), first.check(&login).await.unwrap()];
    assert!(!is_locked_out(&second).await);
    in_flight.iter().for_each(|verdict| verdict.finish(401));
    assert!(is_locked_out(&first).await && is_locked_out(&third).await);
}
