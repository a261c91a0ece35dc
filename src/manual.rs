//! The manual, which is also the package's `docs` folder. These modules hold no code.
//!
//! | for | read |
//! |--|--|
//! | caching | [`cache`], [`from_moka`] |
//! | limiting in a program | [`limiters`], [`algorithms`], [`waiting`], [`concurrency`], [`from_governor`] |
//! | limiting a server | [`rules`], [`http`], [`server`], [`redis`] |
//! | watching and sizing | [`metrics`], [`replay`] |
//! | upgrading | [`changelog`] |
//! | reference | [`guarantees`], [`performance`], [`architecture`], [`redis_format`] |

/// Makes a module of a page. The page always shows, and its examples run if `$feature` is on.
macro_rules! page {
    ($name:ident, $file:literal $(, $feature:literal)?) => {
        #[cfg_attr(any(not(doctest), all($(feature = $feature)?)), doc = include_str!($file))]
        #[cfg_attr(not(doctest), doc = include_str!("manual.html"))]
        pub mod $name {}
    };
}

page!(algorithms, "../docs/algorithms.md");
page!(architecture, "../docs/architecture.md");
page!(cache, "../docs/cache.md", "serde");
page!(changelog, "../CHANGELOG.md");
page!(concurrency, "../docs/concurrency.md");
page!(from_governor, "../docs/from-governor.md");
page!(from_moka, "../docs/from-moka.md");
page!(guarantees, "../docs/guarantees.md");
page!(http, "../docs/http.md", "tower");
page!(limiters, "../docs/limiters.md", "tokio");
page!(metrics, "../docs/metrics.md", "metrics");
page!(performance, "../docs/performance.md");
page!(redis, "../docs/redis.md", "redis");
page!(redis_format, "../docs/redis-format.md");
page!(replay, "../docs/replay.md");
page!(rules, "../docs/rules.md", "rules");
page!(server, "../docs/server.md");
page!(waiting, "../docs/waiting.md", "tokio");

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
