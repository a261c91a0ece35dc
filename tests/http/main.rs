//! Rules, and the layer that enforces them.

#![cfg(all(feature = "rules", not(millpond_loom)))]

mod backends;
mod clients;
#[cfg(feature = "axum")]
mod closures;
mod deciding;
#[cfg(feature = "axum")]
mod direct;
#[cfg(all(feature = "axum", feature = "metrics", unix))]
mod example;
mod file;
mod forms;
#[cfg(all(feature = "axum", feature = "metrics", unix))]
mod gateway;
#[cfg(feature = "tonic")]
mod grpc;
mod guesses;
#[cfg(feature = "axum")]
mod in_flight;
#[cfg(feature = "axum")]
mod loopback;
mod mastodon;
mod matching;
mod operating;
#[cfg(all(feature = "axum", feature = "metrics", unix))]
mod process;
#[cfg(all(feature = "axum", feature = "metrics", unix))]
#[path = "../programs/mod.rs"]
mod programs;
#[cfg(feature = "axum")]
mod protocol;
mod reload;
#[cfg(feature = "axum")]
mod server;
#[cfg(feature = "axum")]
mod settling;
mod snapshot;
mod stored;
#[cfg(feature = "axum")]
mod versions;
#[cfg(all(feature = "axum", feature = "tokio"))]
mod waiting;
mod warnings;

use millpond::ManualClock;
use millpond::rules::{Request, RuleLimiter, RuleSet};

macro_rules! in_memory {
    ($($scenario:ident),*) => {$(
        #[tokio::test]
        async fn $scenario() {
            let clock = ManualClock::new();
            let its_clock = clock.clone();
            let build = Box::new(move |rules| RuleLimiter::with_clock(rules, its_clock.clone()).unwrap().into());
            backends::$scenario(backends::Backend { clock, build }).await;
        }
    )*};
}
backends::with_scenarios!(in_memory);

/// Makes two tests of each async function that takes a version of HTTP.
#[cfg(feature = "axum")]
macro_rules! over_both_versions {
    ($($test:ident),*) => {$(
        mod $test {
            #[tokio::test]
            async fn http1() {
                super::$test(axum::http::Version::HTTP_11).await;
            }

            #[tokio::test]
            async fn http2() {
                super::$test(axum::http::Version::HTTP_2).await;
            }
        }
    )*};
}
#[cfg(feature = "axum")]
use over_both_versions;

fn limiter(toml: &str) -> (RuleLimiter, ManualClock) {
    let clock = ManualClock::new();
    (RuleLimiter::with_clock(RuleSet::from_toml(toml).unwrap(), clock.clone()).unwrap(), clock)
}

fn request<'a>(method: &'a str, target: &'a str) -> Request<'a> {
    Request::new(method, target).peer([192, 0, 2, 7].into())
}

/// How many of `tries` such requests pass.
fn admitted(limiter: &RuleLimiter, request: &Request<'_>, tries: usize) -> usize {
    (0..tries).filter(|_| limiter.check(request).unwrap().is_allowed()).count()
}

/// The names of the rules that apply.
fn applied(limiter: &RuleLimiter, request: &Request<'_>) -> Vec<String> {
    limiter.check(request).unwrap().outcomes().map(|outcome| outcome.rule().to_owned()).collect()
}

/// Each rule's allowed and denied requests.
fn counts(limiter: &RuleLimiter) -> Vec<(u64, u64)> {
    limiter.stats().iter().map(|rule| (rule.allowed(), rule.denied())).collect()
}
