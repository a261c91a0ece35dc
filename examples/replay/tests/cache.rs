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

/// [`TRACE`] as rows, in which `$n` is the row's number.
fn table(header: &str, row: &str) -> String {
    let rows = TRACE.lines().enumerate();
    let rows = rows.map(|(n, key)| row.replace("$n", &n.to_string()).replace("$key", key) + "\n");
    format!("{header}\n{}", rows.collect::<String>())
}

#[test]
fn a_table_gives_its_column_of_keys() {
    let expected = json("cache --capacity 2", TRACE);
    for (option, header, row) in [
        ("", "time,key,size", "$n,$key,5"),
        ("", "Time\tKey", "$n\t$key"),
        ("", "\"time\"; \"KEY\";", "$n;\"$key;x\";"),
        ("", ",key", "$n,$key"),
        ("", "key", "$key,x"),
        ("", "# time key size", "$n   $key 5"),
        ("", "Cache trace\n# exported\ntime,key\n,", "$n,$key"),
        (" --column object_id", "time|Object ID|key", "$n|$key|$n"),
        (" --column url", "url", "$key"),
    ] {
        for content in resaved(&table(header, row)) {
            assert_eq!(json(&format!("cache --capacity 2{option}"), content), expected, "{header}");
        }
    }
    assert_eq!(json("cache --capacity 9", table("n,key", "$n,$key").repeat(2))["requests"], 14);
    assert_eq!(json("cache --capacity 9", b"n,key\n1,\xe9\n2,\xe8\n3,\xe9\n")["hits"], 1);
}

#[test]
fn a_table_with_no_such_column_names_those_that_it_has() {
    let (command, urls) = ("cache --capacity 2", table("time,url,size", "$n,$key,5"));
    assert_refused(command, &urls, "\"time, url, size\": choose with --column");
    assert_refused(command, format!("A title\n{urls}"), "time, url, size");
    assert_refused("cache --capacity 2 --column id", &urls, "no column `id`");
    assert_refused("cache --capacity 2 --column id", TRACE, "no header with a column `id`");
    assert_refused(command, table("key,key", "$n,$key"), "2 columns named `key`");
    assert_refused(command, "key,n\n\"a\nb\",1\n", "line 2: a quote is not closed");
    assert_refused(command, "n,key\n1,a\n2,\n", "line 3: its key is empty");
    assert_refused(command, "n,key\n1,a\n2,b,c\n", "line 3: it has 3 fields");
}

#[test]
fn keys_that_only_look_like_rows_stay_whole() {
    let expected = json("cache --capacity 2", TRACE);
    for (row, warnings) in
        [("user,$key", 1), ("$key|$key", 1), ("7;$key", 1), ("key $key", 0), ("/$key?a=1", 0)]
    {
        let report = json("cache --capacity 2", table("", row));
        assert_eq!(
            [&report["requests"], &report["hits"]],
            [&expected["requests"], &expected["hits"]]
        );
        assert_eq!(report["warnings"].as_array().unwrap().len(), warnings, "{row}");
    }
}
