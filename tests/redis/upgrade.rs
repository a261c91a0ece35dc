//! State that version 0.1.0 wrote.

use millpond::{Algorithm, Quota};

use crate::server::Server;
use crate::{SECOND, take};

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_released_formats_bytes_are_read_whole() {
    let server = Server::start();
    let (store, clock) = server.timed_store().await;
    clock.advance(30 * SECOND);
    // What remains at 10 a minute, and the seconds until all is back.
    let samples = [
        ("token_bucket 10 60000000 10 1728000024000000 7 30000000 0 0 0", 4, 33),
        ("token_bucket 10 60000000 10 1728000024000000 1 0 1728000130000000 0 0", 0, 100),
        ("token_bucket 4 60000000 4 1728000030000000 4 0 0 5 1728000084000000", 1, 54),
        ("leaky_bucket 10 60000000 10 1728000024000000 3 0 0 0 0", 0, 12),
        ("fixed_window 10 60000000 10 1728000024000000 7 0 0 0 0", 3, 30),
        ("fixed_window 10 60000000 10 1728000024000000 35 0 0 0 0", 0, 30),
        ("first_hit_window 10 60000000 10 1728000024000000 7 1728000010000000 0 0 0", 3, 40),
        ("first_hit_window 10 60000000 10 1728000024000000 35 1728000010000000 0 0 0", 0, 40),
        ("sliding_counter 10 60000000 10 1728000024000000 2 8 0 0 0", 4, 90),
        ("sliding_log 10 60000000 10 1728000024000000 16 1728000024000000 0 0 0", 3, 54),
    ];
    for (sample, remaining, reset) in samples {
        let algorithm = sample.split(' ').next().unwrap().parse().unwrap();
        let limiter = store.limiter("api", Quota::per_minute(10)).algorithm(algorithm);
        let limiter = limiter.build().unwrap();
        let (key, header) = (limiter.redis_key(sample), format!("millpond/1 {sample}"));
        let records = "1727999960000000 5 1728000001000000 9 1728000024000000 12".split(' ');
        let command = match algorithm {
            Algorithm::SlidingLog => {
                ["ZADD", &key, "-1", &header].into_iter().chain(records).collect()
            }
            _ => vec!["SET", &key, &header],
        };
        server.run::<()>(&command);
        let decision = take(&limiter, sample, 0).await;
        assert_eq!(
            (decision.remaining(), decision.reset_after()),
            (remaining, reset * SECOND),
            "{sample}"
        );
    }
}
