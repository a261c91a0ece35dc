//! Wrong URLs, passwords, settings, quotas and keys.

use std::io::Write;
use std::net::TcpListener;
use std::time::Duration;

use millpond::redis::{SharedLimiterBuilder, Store, StoreBuilder, try_acquire_all};
use millpond::{Algorithm, Quota};
use tokio::net::TcpSocket;

use crate::server::Server;
use crate::{MINUTE, SECOND, passes};

const PASSWORD: &str = "hunter2";

async fn assert_refused(builder: StoreBuilder, cause: &str) {
    assert!(!format!("{builder:?}").contains(PASSWORD));
    let error = builder.connect().await.unwrap_err();
    assert!(error.to_string().contains(cause), "{error}");
    assert_eq!(error.is_unreachable(), ["refused", "no answer within 2s"].contains(&cause));
    assert!(!format!("{error} {error:?}").contains(PASSWORD), "{error}");
}

/// Bound, so that nothing else can listen there.
fn closed_port() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    (socket, address)
}

#[tokio::test]
async fn a_wrong_url_is_refused_without_its_password() {
    let (_port, address) = closed_port();
    for url in [
        "",
        "HOST",
        "http://:hunter2@HOST",
        "redis://:hunter2@",
        "redis://:hunter2@HOST99999",
        "redis://:hunter2@HOST/first",
        "redis://:hunter2/x@HOST",
        "redis://:x@HOST#hunter2@HOST",
        "redis://HOST?protocol=hunter2",
    ] {
        let builder = Store::builder(url.replace("HOST", &address));
        assert_refused(builder, "URL is wrong: expected redis://").await;
    }
    assert_refused(Store::builder(format!("redis://:hunter2@{address}")), "refused").await;
}

#[tokio::test]
async fn what_is_not_redis_is_refused_with_its_address() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let builder = || Store::builder(format!("redis://:{PASSWORD}@{address}"));
    assert_refused(builder().timeout(Duration::ZERO), "timeout").await;
    assert_refused(builder().timeout(Duration::MAX), "timeout").await;
    assert_refused(builder().fallback_share(0), "share").await;

    let web_server = std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").unwrap();
        (listener, stream)
    });
    assert_refused(builder(), &format!("Redis at {address} cannot be used")).await;
    let _silent = web_server.join().unwrap();
    assert_refused(builder(), "no answer within 2s").await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_wrong_password_user_or_database_is_refused_at_start() {
    let options = "--requirepass p@ss/hunter2 --user reader on >hunter2 ~* +@read +@connection";
    let server = Server::with_options(&options.split(' ').collect::<Vec<_>>());
    let at = |login: &str, path: &str| {
        Store::builder(format!("redis://{login}127.0.0.1:{}{path}", server.port)).timeout(MINUTE)
    };
    for login in ["", ":hunter2@", "nobody:hunter2@"] {
        assert_refused(at(login, ""), "password is wrong or missing").await;
    }
    assert_refused(at("reader:hunter2@", ""), "permission").await;
    assert_refused(at(":p%40ss%2Fhunter2@", "/99"), "database").await;

    let store = at(":p%40ss%2Fhunter2@", "/3").connect().await.unwrap();
    let limiter = store.limiter("api", Quota::per_day(1));
    assert!(!format!("{store:?} {limiter:?}").contains(PASSWORD));
    assert_eq!(passes(&limiter.build().unwrap(), "alice", 2).await, 1);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn what_cannot_be_computed_exactly_is_refused() {
    let server = Server::start();
    let (store, year) = (server.store().await, 365 * 1440 * MINUTE);
    let with = |quota| store.limiter("api", quota);
    let plain = || with(Quota::per_second(5));
    let cases: [(SharedLimiterBuilder, &str); 11] = [
        (with(Quota::per_day(10_u64.pow(15) + 1)).algorithm(Algorithm::SlidingLog), "10^15"),
        (with(Quota::new(1, Duration::from_nanos(1500))), "whole number of microseconds"),
        (with(Quota::new(1, 51 * year)).algorithm(Algorithm::FixedWindow), "50 years"),
        (with(Quota::new(1, year).with_burst(51)), "refill within 50 years"),
        (plain().lockout(Duration::MAX), "50 years"),
        (with(Quota::new(1, Duration::ZERO)), "period is zero"),
        (with(Quota::per_day(1).with_burst(2)).algorithm(Algorithm::SlidingLog), "burst"),
        (plain().lease(0, SECOND), "above zero"),
        (plain().lease(5, Duration::ZERO), "above zero"),
        (plain().lease(5, SECOND).algorithm(Algorithm::LeakyBucket), "leaky_bucket"),
        (plain().lease(5, SECOND).lockout(SECOND), "lockout"),
    ];
    for (builder, cause) in cases {
        let error = builder.build().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    let unbounded = with(Quota::per_day(5)).lease(u64::MAX, Duration::MAX).build().unwrap();
    assert_eq!(passes(&unbounded, "alice", 9).await, 5);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_foreign_key_is_an_error_for_that_key_and_is_left_as_it_is() {
    let server = Server::start();
    let (store, _) = server.timed_store().await;
    let other = store.limiter("other", Quota::per_day(1)).build().unwrap();
    let log_header =
        "millpond/1 sliding_log 5 60000000 5 1728000000000000 1 1728000000000000 0 0 0";
    let contents: [&[&str]; 12] = [
        &["RPUSH", "x"],
        &["HSET", "a", "b"],
        &["SET", ""],
        &["SET", "17"],
        &["SET", "millpond/2 token_bucket 5 60000000 5 0 0 0 0 0 0"],
        &["SET", "millpond/1 gcra 5 60000000 5 0 0 0 0 0 0"],
        &["SET", "millpond/1 token_bucket 5 0 5 0 0 0 0 0 0"],
        &["SET", "millpond/1 token_bucket 5 60000000 5 0 99999999999999999999 0 0 0 0"],
        &["SET", log_header],
        &["ZADD", "1", "x"],
        &["ZADD", "-1", "millpond/1 token_bucket 5 60000000 5 0 0 0 0 0 0"],
        &["ZADD", "-1", log_header, "1728000000000000", "x"],
    ];
    for &algorithm in Algorithm::ALL {
        let limiter = store.limiter("api", Quota::per_minute(5)).algorithm(algorithm);
        let limiter = limiter.build().unwrap();
        let key = limiter.redis_key("alice");
        for content in contents {
            server.run::<()>(&["DEL", &key]);
            server.run::<()>(&[&[content[0], &key], &content[1..]].concat());
            let before: Vec<u8> = server.run(&["DUMP", &key]);
            let error = limiter.try_acquire("alice").await.expect_err(content.last().unwrap());
            assert_eq!(error.redis_key(), key);
            let claims = [other.claim("alice"), limiter.claim("alice")];
            assert_eq!(try_acquire_all(&claims).await.unwrap_err(), error);
            assert_eq!(server.run::<Vec<u8>>(&["DUMP", &key]), before);
            assert_eq!(server.run::<i64>(&["PTTL", &key]), -1);
        }
        assert_eq!(passes(&limiter, &algorithm.to_string(), 1).await, 1);
    }
    assert_eq!(passes(&other, "alice", 2).await, 1);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_key_that_is_claimed_twice_is_an_error() {
    let server = Server::start();
    let limiter = server.store().await.limiter("api", Quota::per_day(1)).build().unwrap();
    let error = try_acquire_all(&[limiter.claim("alice"); 2]).await.unwrap_err();
    assert!(error.to_string().contains("claimed twice"), "{error}");
    let claims = [limiter.claim("alice"), limiter.claim("bob")];
    assert!(try_acquire_all(&claims).await.unwrap().is_allowed());
}
