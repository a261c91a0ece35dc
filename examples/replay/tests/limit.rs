use std::time::Duration;

use super::{assert_refused, gzipped, json, replay_path, resaved, saved};
use crate::entry::Entry;
use crate::formats::common_log::parse;
use crate::lines::LONGEST_LINE;

const LIMIT: &str = "limit --limit 1/min";
const TABLE: &str = "unix_seconds\tclient\n100\ta\n101\ta\n101\tb\n160\ta\n";
const LOG: &str = r#"192.0.2.1 - - [01/Jan/2020:00:00:00 +0000] "GET / HTTP/1.1" 200 5
192.0.2.1 - ann [01/Jan/2020:01:00:01 +0100] "POST /otp HTTP/1.1" 200 - "-" "curl/8"
2001:db8::1 - - [01/Jan/2020:00:00:01 +0000] "-" 400 0
192.0.2.1 - ann [31/Dec/2019:19:01:00 -0500] "POST /otp?again HTTP/1.1" 200 5
"#;

#[test]
fn logs_and_tables_read_the_same_however_they_are_saved() {
    let retyped = [
        TABLE.replace('\t', ","),
        TABLE.replace('\t', " ; "),
        format!("# exported\n{TABLE}\t\n# end\n"),
        "Client,Note,Unix Seconds\n\"a\",\"x,y\",100.0\na,,101\n#b,,101\na,,160,\n".to_owned(),
    ];
    for content in resaved(LOG).into_iter().chain(resaved(TABLE)).chain(retyped.map(Vec::from)) {
        let report = json(LIMIT, content);
        assert_eq!([&report["requests"], &report["allowed"]], [4, 3]);
    }
}

#[test]
fn each_algorithm_meets_a_window_boundary_in_its_own_way() {
    let table = format!("unix_seconds,client\n{}{}", "59,a\n".repeat(100), "61,a\n".repeat(100));
    let names =
        "token_bucket,fixed_window,first_hit_window,sliding_log,sliding_counter,leaky_bucket";
    let report = json(&format!("limit --limit 100/min --algorithm {names}"), &table);
    let allowed: Vec<_> =
        report["results"].as_array().unwrap().iter().map(|each| &each["allowed"]).collect();
    assert_eq!(allowed, [103, 200, 100, 100, 101, 2]);
    assert_eq!(json("limit --limit 100/min --burst 10", &table)["allowed"], 13);
}

#[test]
fn a_log_that_is_minutes_out_of_order_gives_the_sorted_logs_answer() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut requests: Vec<_> = (0..5000).map(|n| (n / 2, rng.u8(..10), rng.u64(..=300))).collect();
    let replay = |requests: &[(u64, u8, u64)]| {
        let rows = requests.iter().map(|(time, client, _)| format!("{time},{client}\n"));
        let table = format!("unix_seconds,client\n{}", rows.collect::<String>());
        json("limit --limit 3/10s --algorithm token_bucket,fixed_window,sliding_log", table)
    };
    let sorted = replay(&requests);
    requests.sort_by_key(|(time, _, duration)| time + duration);
    let unordered = replay(&requests);
    assert_eq!(unordered["results"], sorted["results"]);
    assert_ne!(sorted["results"][0]["denied"], 0);
    assert!(unordered["out_of_order"].as_u64() > Some(1000));
    assert_eq!([&sorted["out_of_order"], &unordered["too_late"]], [0, 0]);
}

#[test]
fn a_line_too_late_to_be_put_in_order_holds_the_clock() {
    // At its own time the last request would be denied.
    let report = json(LIMIT, "unix_seconds,client\n0,a\n60,b\n400,b\n58,a\n");
    assert_eq!([&report["allowed"], &report["out_of_order"], &report["too_late"]], [4, 1, 1]);
}

#[test]
fn bad_lines_are_skipped_and_counted_on_request() {
    let skipping = format!("{LIMIT} --skip-bad-lines");
    let (first, rest) = LOG.split_once('\n').unwrap();
    let long = "x".repeat(2 * LONGEST_LINE);
    let mut cut_gzip = [gzipped(LOG), gzipped(first)].concat();
    cut_gzip.truncate(cut_gzip.len() - 20);
    for (content, skipped) in [
        (format!("{LOG}{}", &first[..30]).into_bytes(), 1),
        (format!("{}\n{LOG}", &first[30..]).into(), 1),
        (format!("{first}\nnonsense\n\0\0\0\n{long}\n{rest}").into(), 3),
        (format!("{LOG}{}\n", first.replace("2020", "1999")).into(), 1),
        (cut_gzip, 1),
    ] {
        assert_refused(LIMIT, &content, "line ");
        let report = json(&skipping, content);
        assert_eq!([&report["requests"], &report["allowed"], &report["skipped"]], [4, 3, skipped]);
    }
    let cut = saved(format!("{LOG}192.0"));
    let text = replay_path(&skipping, cut.path()).unwrap();
    assert!(text.contains("Bad lines skipped: 1") && text.contains("line 5: expected"), "{text}");
    assert_refused(LIMIT, format!("{LOG}192.0"), "--skip-bad-lines");
    assert_refused(&skipping, format!("{first}\nx\ny\n"), "most lines are bad");
}

#[test]
fn fractions_of_a_second_are_exact() {
    let table = "unix_seconds,client\n1800000000.1,a\n1800000001.099999999,a\n1800000001.1,a\n";
    assert_eq!(json("limit --limit 1/s --algorithm sliding_log", table)["denied"], 1);
}

#[test]
fn a_client_cannot_hide_in_its_user_name_or_request() {
    let line = r#"h - x [y] z [01/Jan/1970:00:01:00 +0000] "GET /a"b HTTP/1.0" 200 1 "-" "\" 1 2""#;
    let time = Duration::from_secs(60);
    let (user, target, status) = ("x [y] z", "/a\"b", Some(200));
    let entry = Entry { time, client: "h", user, tier: "", method: "GET", target, status };
    assert_eq!(parse(line), Ok(entry));
}

#[test]
fn a_line_cut_before_its_size_is_refused() {
    let line = LOG.lines().next().unwrap();
    assert!((0..line.len()).all(|length| parse(&line[..length]).is_err()));
}

#[test]
fn bad_input_names_its_line_and_cause() {
    let backwards: String = (0..200).rev().map(|minute| format!("{},a\n", minute * 60)).collect();
    for (content, cause) in [
        (format!("{LOG}\nnonsense\n"), "line 6: expected a [time]"),
        (LOG.replace("31/Dec", "32/Dec"), "line 4: expected a time"),
        (LOG.replace("2019", "1968"), "line 4: expected a time"),
        (format!("Jan 1 00:00:00 web nginx: {LOG}"), "just a client"),
        (TABLE.replace("client", "host"), "neither a header"),
        (TABLE.replace("client", "client\tclient"), "line 1: the header has 2 columns"),
        (TABLE.replace("160", "1.6E+2"), "line 5: `unix_seconds` is \"1.6E+2\""),
        (TABLE.replace("160", "1800000000000"), "line 5: its time is centuries away"),
        (TABLE.replace("160", "#N/A"), "line 5: `unix_seconds` is \"#N/A\""),
        (TABLE.replace("160", "1800000000"), "line 5: it is over ten years"),
        (TABLE.replace("\tb", "\t"), "line 4: `client` is empty"),
        (TABLE.replace("\tb", "\tb\tc"), "line 4: it has 3 fields"),
        (format!("unix_seconds,client\n{backwards}"), "sort the file"),
        ("unix_seconds,client\n".to_owned(), "has no requests"),
    ] {
        assert_refused(LIMIT, content, cause);
    }
    assert_refused("limit --limit 1/min --algorithm fixed_window --burst 2", LOG, "burst");
}

#[cfg(feature = "rules")]
#[test]
fn rules_report_who_would_have_been_denied() {
    let rules = super::saved(
        "[[rule]]\nname = 'trial'\nlimit = '1/day'\nshadow = true\n\
         [[rule]]\nname = 'otp'\nmethod = 'POST'\npath = '/otp'\nkey = 'user'\nlimit = '1/h'\n\
         [[rule]]\nname = 'idle'\npath = '/none'\nlimit = '1/h'\n",
    );
    let command = format!("limit --rules {}", rules.path().display());
    let report = json(&command, LOG);
    assert_eq!([&report["requests"], &report["allowed"]], [4, 3]);
    let [trial, otp, idle] = [0, 1, 2].map(|place| &report["rules"][place]);
    assert_eq!([&trial["matched"], &otp["matched"], &idle["matched"]], [4, 2, 0]);
    assert_eq!(trial["most_denied"][0]["client"], "192.0.2.1");
    assert_eq!(otp["most_denied"], serde_json::json!([{ "client": "ann", "denied": 1 }]));
    assert_eq!(
        json(&command, TABLE)["missing_columns"],
        serde_json::json!(["method", "path", "user"])
    );
}

#[cfg(feature = "rules")]
#[test]
fn rules_see_the_logged_status_and_report_their_warnings() {
    let rules = saved(
        "[[rule]]\nname = 'failures'\nlimit = '1/h'\ncount_status = [401]\n\
         [[rule]]\nname = 'typo'\npath = '/u/<id>'\nlimit = '1/h'\n",
    );
    let table = "time,client,status\n1,a,200\n2,a,200\n3,a,401\n4,a,200\n";
    let report = json(&format!("limit --rules {}", rules.path().display()), table);
    assert_eq!(report["allowed"], 3);
    let [warning] = &report["warnings"].as_array().unwrap()[..] else { panic!("{report}") };
    assert!(warning.as_str().unwrap().contains("{id}"), "{warning}");
}

#[cfg(feature = "rules")]
#[test]
fn what_the_rules_read_and_the_log_lacks_is_named() {
    let rules = saved(
        "default_tier = 'free'\n\
         [[rule]]\nname = 'a'\ntier = 'free'\nlimit = '1/h'\ncount_status = 401\n\
         [[rule]]\nname = 'b'\nkey = 'user'\nwhen = 'header:x-key=hunter2'\nlimit = '1/h'\n",
    );
    let log = saved(
        r#"{"ts":1,"ip":"a","method":" GET ","uri":"/","status":200.0,"user":7}
           {"ts":2,"ip":"a","method":"\u0016","uri":"x","status":"fine"}"#,
    );
    let command = format!("limit --rules {}", rules.path().display());
    let report = super::json_of_path(&command, log.path());
    assert_eq!(report["allowed"], 2);
    assert_eq!(report["missing_columns"], serde_json::json!(["tier", "header:x-key"]));
    let counts = serde_json::json!({ "method": 1, "path": 1, "status": 1, "user": 1, "tier": 2 });
    assert_eq!(report["missing"], counts);
    let text = replay_path(&command, log.path()).unwrap();
    assert!(text.contains("`status` is missing in 1 of 2 requests") && !text.contains("hunter2"));
}

#[test]
fn months_and_aligned_windows_follow_the_logs_dates() {
    let times =
        ["01-30T12", "01-31T14", "01-31T16", "02-01T00", "02-28T23", "02-29T16", "03-01T00"];
    let rows = times.map(|time| format!("2024-{time}:00:00Z,a\n"));
    let table = format!("time,client\n{}", rows.concat());
    for (count, start, allowed) in [
        ("1/month", None, 3),
        ("2/month", None, 5),
        ("3/month", Some("2023-01-01T00:00:00+09:00"), 7),
        ("2/month", Some("2023-01-31T15:00:00Z"), 6),
        ("1/week", Some("2024-01-01"), 2),
    ] {
        let quota = start.map_or(count.to_owned(), |start| format!("{count}~starting~at~{start}"));
        let report = json(&format!("limit --limit {quota}"), &table);
        assert_eq!(report["allowed"], allowed, "{quota}");
        if cfg!(feature = "rules") {
            let start = start.map(|start| format!("starting_at = '{start}'")).unwrap_or_default();
            let rules = saved(format!("[[rule]]\nname = 'a'\nlimit = '{count}'\n{start}"));
            let report = json(&format!("limit --rules {}", rules.path().display()), &table);
            assert_eq!(report["allowed"], allowed, "{quota}");
        }
    }
    assert_refused("limit --limit 1/month --algorithm sliding_log", &table, "fixed");
}
