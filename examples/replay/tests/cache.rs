use super::{assert_refused, gzipped, json, replay_path, resaved, saved};
use crate::lines::LONGEST_LINE;

const TRACE: &str = "a\nb\na\nc\nb\nc\na\n";

#[test]
fn hits_are_those_of_a_plain_lru() {
    let mut rng = fastrand::Rng::with_seed(7);
    let keys: Vec<u8> = (0..2000).map(|_| rng.u8(..40)).collect();
    let (mut recent, mut hits) = (Vec::new(), 0);
    for key in &keys {
        hits += u64::from(recent.contains(key));
        recent.retain(|other| other != key);
        recent.insert(0, *key);
        recent.truncate(16);
    }
    let trace: String = keys.iter().map(|key| format!("{key}\n")).collect();
    let report = json("cache --capacity 16 --policy Exact-LRU", trace);
    assert_eq!([&report["requests"], &report["hits"]], [2000, hits]);
}

#[test]
fn a_trace_reads_the_same_however_it_is_saved() {
    for content in resaved(TRACE) {
        assert_eq!(json("cache --capacity 2", content), json("cache --capacity 2", TRACE));
    }
}

#[test]
fn keys_that_are_not_utf8_stay_distinct() {
    assert_eq!(json("cache --capacity 9", b"caf\xe9\ncaf\xe8\ncaf\xe9\n")["hits"], 1);
}

#[test]
fn threads_make_each_request_once() {
    let hits = json("cache --capacity 9 --threads 4", "a\n".repeat(1000))["hits"].as_u64().unwrap();
    assert!((996..=999).contains(&hits), "{hits}");
}

#[test]
fn several_capacities_give_a_table_and_curves() {
    let svg = saved("");
    let command =
        format!("cache --capacity 0,2,3 --policy lru,exact_lru --svg {}", svg.path().display());
    let text = replay_path(&command, saved(TRACE).path()).unwrap();
    let hits: Vec<_> =
        text.lines().skip(3).filter_map(|row| row.split_whitespace().nth(2)).collect();
    assert_eq!(hits, ["0", "0", "2", "2", "4", "4"]);
    let drawn = std::fs::read_to_string(svg).unwrap();
    assert_eq!(drawn.matches("<circle").count(), 6);
    assert!(drawn.contains("exact_lru") && !drawn.contains("scan_resistant"));
}

#[test]
fn bad_input_names_its_cause() {
    let command = "cache --capacity 2";
    assert_refused(command, "\n \n", "has no keys");
    assert_refused(command, "a\nb\0\n", "line 2: it has a NUL byte");
    assert_refused(command, "a\rb\r", "line 1: it has a lone carriage return");
    assert_refused(
        command,
        format!("a\n\n{}", "b".repeat(LONGEST_LINE + 1)),
        "line 3: it is longer",
    );
    let whole = gzipped(TRACE);
    assert_refused(command, &whole[..whole.len() - 4], "unexpected end of file");
    assert_refused("cache --capacity 10,000", TRACE, "write 10000");
    assert_refused("cache --capacity 2 --policy lfu", TRACE, "scan_resistant");
}
