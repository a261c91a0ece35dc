//! What version 0.1.0 stored is still read whole.

use millpond::{Algorithm, Quota};

use crate::server::Server;
use crate::{SECOND, take};

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_first_formats_headers_are_read_whole() {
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

/// `released.json` has what that version's script stored under a limit of 10 a minute: a name, the
/// string or the members and scores, and what it said 30 s and 65 s after `START`. That is what
/// remained, and the microseconds until all was back.
#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_bytes_that_the_released_script_wrote_give_the_answers_that_it_gave() {
    type Sample = (String, Vec<String>, [(u64, u128); 2]);
    let samples: Vec<Sample> = serde_json::from_str(include_str!("released.json")).unwrap();
    let server = Server::start();
    for (name, stored, answers) in samples {
        let (store, clock) = server.timed_store().await;
        let algorithm = name.split(' ').next().unwrap().parse::<Algorithm>().ok();
        let builder = store.limiter("api", Quota::per_minute(10)).max_keys(0);
        let limiter = builder.algorithm(algorithm.unwrap_or_default()).build().unwrap();
        let places = store.concurrency_limiter("api", 10).build().unwrap();
        let key = algorithm.map_or(places.redis_key(&name), |_| limiter.redis_key(&name));
        match &stored[..] {
            [text] => server.run::<()>(&["SET", &key, text]),
            members => {
                members.chunks(2).for_each(|it| server.run(&["ZADD", &key, &it[1], &it[0]]));
            }
        }
        for (pause, expected) in [30, 35].into_iter().zip(answers) {
            clock.advance(pause * SECOND);
            let got = if algorithm.is_some() {
                let decision = limiter.peek(&name).await.unwrap();
                // Writing it again in today's form must lose nothing.
                limiter.pause(&name, std::time::Duration::ZERO).await.unwrap();
                (decision.remaining(), decision.reset_after().as_micros())
            } else {
                (10 - places.in_flight(&name).await.unwrap(), 0)
            };
            assert_eq!(got, expected, "{name}");
        }
    }
}
