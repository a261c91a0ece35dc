//! Streams, readers and writers that wait, on tokio's paused time.

use futures_util::{StreamExt, stream};
use millpond::Algorithm::{SlidingCounter, TokenBucket};
use millpond::{
    AcquireOwned, Algorithm, Composite, Limiter, PacedReader, PacedStream, PacedWriter, Quota,
    TokioClock, WaitError,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
use tokio::time::{Instant, sleep, timeout};

use crate::support::*;

fn limiter(algorithm: Algorithm, count: u64) -> Limiter {
    let builder = Limiter::builder(Quota::per_second(count)).algorithm(algorithm);
    builder.clock(TokioClock::new()).build().unwrap()
}

fn bytes(len: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..len).map(|_| random.u8(..)).collect()
}

#[tokio::test(start_paused = true)]
async fn an_owned_future_outlives_its_limiter_and_key() {
    let builder = Limiter::builder(Quota::per_second(1)).clock(TokioClock::new());
    let (per_host, start) = (builder.build_keyed::<String>(9).unwrap(), Instant::now());
    let turn = |host: String| AcquireOwned::new(per_host.clone(), host.as_str(), 1, ms(1500));
    let turns = ["a", "a", "b", "a"].map(|host| tokio::spawn(turn(host.to_owned())));
    drop(per_host);
    let mut results = Vec::new();
    for turn in turns {
        results.push(turn.await.unwrap());
    }
    assert_eq!(results, [Ok(()), Ok(()), Ok(()), Err(WaitError::Deadline)]);
    assert_eq!(start.elapsed(), secs(1));
}

#[tokio::test(start_paused = true)]
async fn a_stream_takes_one_token_an_item_and_none_for_its_end() {
    let (limiter, start) = (limiter(TokenBucket, 2), Instant::now());
    let paced = PacedStream::new(stream::iter(0..5), limiter.clone(), &());
    let items = paced.map(move |item| (item.unwrap(), start.elapsed().as_millis()));
    let items: Vec<_> = tokio::spawn(items.collect()).await.unwrap();
    assert_eq!(items, [(0, 0), (1, 0), (2, 500), (3, 1000), (4, 1500)]);
    assert_eq!((start.elapsed(), limiter.peek().retry_after()), (ms(1500), Some(ms(500))));
}

#[tokio::test(start_paused = true)]
async fn a_stream_loses_no_item_to_an_error_or_a_timeout() {
    let limiter = limiter(TokenBucket, 0);
    let mut paced = PacedStream::new(stream::iter(0..3), limiter.clone(), &());
    assert_eq!(paced.next().await, Some(Err(WaitError::NeverPasses)));
    limiter.set_quota(Quota::per_second(1)).unwrap();
    assert_eq!(paced.next().await, Some(Ok(0)));
    assert!(timeout(ms(10), paced.next()).await.is_err());
    assert_eq!(paced.next().await, Some(Ok(1)));
    assert!(timeout(ms(10), paced.next()).await.is_err());
    assert_eq!(paced.into_parts().1, Some(2));
}

#[tokio::test(start_paused = true)]
async fn bytes_move_whole_and_at_the_quota_under_each_algorithm() {
    for (algorithm, count) in algorithms().flat_map(|one| [(one, 10), (one, 1000), (one, 50_000)]) {
        let sent = bytes(20 * count as usize);
        let slowest = if algorithm == SlidingCounter { ms(22_300) } else { ms(20_100) };

        let (start, mut read) = (Instant::now(), Vec::new());
        let mut reader = PacedReader::new(&sent[..], limiter(algorithm, count), &());
        reader.read_to_end(&mut read).await.unwrap();
        let reading = start.elapsed();

        let mut writer = PacedWriter::new(Vec::new(), limiter(algorithm, count), &());
        writer.write_all(&sent).await.unwrap();
        let writing = start.elapsed() - reading;

        assert!(read == sent && writer.into_inner() == sent);
        for time in [reading, writing] {
            assert!((secs(19)..=slowest).contains(&time), "{algorithm}, {count}: {time:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_bytes_that_move_are_charged() {
    let [down, up] = [(); 2].map(|()| limiter(TokenBucket, 1000));
    // The pipe takes 7 bytes at a time.
    let (near, mut far) = duplex(7);
    let mut near = PacedWriter::new(PacedReader::new(near, down.clone(), &()), up.clone(), &());
    let peer = tokio::spawn(async move {
        far.read_exact(&mut [0; 100]).await.unwrap();
        far.write_all(&[1; 30]).await.unwrap();
    });
    near.write_all(&[0; 100]).await.unwrap();
    assert_eq!(near.read_to_end(&mut Vec::with_capacity(8192)).await.unwrap(), 30);
    peer.await.unwrap();
    assert_eq!((up.peek().remaining(), down.peek().remaining()), (900, 970));
}

#[tokio::test(start_paused = true)]
async fn a_reader_loses_no_byte_to_timeouts_errors_or_a_lowered_quota() {
    let (sent, limiter) = (bytes(5000), limiter(TokenBucket, 1000));
    let mut reader = PacedReader::new(&sent[..], limiter.clone(), &());
    let mut read = Vec::with_capacity(4000);
    assert!(timeout(ms(1500), reader.read_to_end(&mut read)).await.is_err());

    let before = read.len();
    limiter.set_quota(Quota::per_second(2)).unwrap();
    assert!(timeout(secs(900), reader.read_to_end(&mut read)).await.is_err());
    assert!((1..=1802).contains(&(read.len() - before)));

    limiter.set_quota(Quota::per_second(0)).unwrap();
    let error = reader.read_to_end(&mut read).await.unwrap_err();
    assert_eq!(error.downcast::<WaitError>().unwrap(), WaitError::NeverPasses);

    let (rest, held) = reader.into_parts();
    assert!([&read, &held, rest].concat() == sent);
}

#[tokio::test(start_paused = true)]
async fn writers_share_a_limiter_evenly() {
    let (limiter, start) = (limiter(TokenBucket, 1000), Instant::now());
    assert!(limiter.try_acquire_n(1000).is_allowed());
    let writers = [(); 2].map(|()| {
        let mut writer = PacedWriter::new(Vec::new(), limiter.clone(), &());
        tokio::spawn(async move { writer.write_all(&[0; 5000]).await.map(|()| start.elapsed()) })
    });
    sleep(secs(20)).await;
    for writer in writers {
        assert!((ms(9800)..=secs(10)).contains(&writer.await.unwrap().unwrap()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_piece_fits_every_limit_of_a_composition() {
    for counts in [[1000, 100], [100, 1000]] {
        let [first, second] = counts.map(|count| limiter(TokenBucket, count));
        let both = Composite::new().limit("first", first).limit("second", second);
        let (mut writer, start) = (PacedWriter::new(Vec::new(), both, &()), Instant::now());
        writer.write_all(&bytes(2000)).await.unwrap();
        assert_eq!(start.elapsed().as_secs(), 19);
    }
    // No piece is small enough if the cost does not depend on the bytes.
    let never = Composite::new().limit("fixed", limiter(TokenBucket, 10)).cost(|()| 50);
    let error = PacedWriter::new(Vec::new(), never, &()).write(&bytes(99)).await.unwrap_err();
    assert_eq!(error.downcast::<WaitError>().ok(), Some(WaitError::NeverPasses));
}
