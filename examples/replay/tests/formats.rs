//! The same requests, as each server writes them.

use std::time::Duration;

use super::{assert_refused, json, resaved};
use crate::entry::Entry;
use crate::formats::Format;

const LIMIT: &str = "limit --limit 1/min";
/// 2020-01-01T00:00:00Z.
const START: u64 = 1_577_836_800;

/// Seconds after [`START`], client, method, path, query and status.
const REQUESTS: [(u64, &str, &str, &str, &str, u16); 5] = [
    (0, "192.0.2.1", "GET", "/", "", 200),
    (1, "192.0.2.1", "POST", "/otp", "a=1", 401),
    (2, "2001:db8::1", "GET", "/a/b", "", 404),
    (30, "2001:db8::1", "GET", "/", "", 200),
    (59, "192.0.2.2", "GET", "/", "", 200),
];

/// Each format's header, and its line with a `$name` for each part.
const FORMATS: [(&str, &str); 25] = [
    ("", r#"$ip - - [01/Jan/2020:00:00:$ss +0000] "$method $target HTTP/1.1" $status 5"#),
    (
        "",
        r#"a.example:443 $ip - - [01/Jan/2020:00:00:$ss +0000] "$method $target HTTP/2" $status 5"#,
    ),
    (
        "",
        r#"a.example $ip - - [01/Jan/2020:01:00:$ss +0100] "$method $target" $status 5 "-" "a b""#,
    ),
    // Caddy, among its other messages, and before version 2.5.
    (
        r#"{"level":"info","ts":1577836000.5,"msg":"serving initial configuration"}
{"level":"error","ts":1577836800,"logger":"http.log.error","msg":"refused","request":{"remote_ip":"192.0.2.1","method":"GET"}}"#,
        r#"{"ts":$unix.0,"logger":"http.log.access.log0","msg":"handled request","request":{"remote_ip":"10.0.0.1","client_ip":"$ip","method":"$method","uri":"$target"},"user_id":"","status":$status}"#,
    ),
    (
        "",
        r#"{"ts":$unix000,"request":{"remote_addr":"$socket","method":"$method","uri":"$target"},"status":$status}"#,
    ),
    // Traefik, and nginx.
    (
        "",
        r#"{"ClientAddr":"$socket","ClientHost":"$ip","ClientUsername":"-","DownstreamStatus":$status,"RequestMethod":"$method","RequestPath":"$target","StartUTC":"2020-01-01T00:00:$ss.000000000Z","level":"info","msg":"","time":"2020-01-01T00:09:00Z"}"#,
    ),
    (
        "",
        r#"{"time_local":"01/Jan/2020:00:00:$ss +0000","remote_addr":"$ip","request":"$method $target HTTP/1.1","status":"$status"}"#,
    ),
    // Other programs' names, and numbers as a data frame writes them.
    (
        "",
        r#"{"timestamp":"2020-01-01T00:00:$ssZ","ip":"$ip","method":"$method","uri":"$target","status":$status.0}"#,
    ),
    (
        "",
        r#"{"msec":null,"time":$unix,"remote_addr":"$ip","method":"$method","uri":"$path","args":"$query","status":"$status OK"}"#,
    ),
    ("time,client,method,path,status,user", "$unix.0,$ip,$method,$target,$status.0,-"),
    // HAProxy: through syslog, among its messages, and on standard output.
    (
        "Jan  1 00:00:00 lb haproxy[14]: Proxy web started.\n\
         Jan  1 00:00:00 lb haproxy[14]: [NOTICE]   (14) : New worker (15) forked\n\
         Jan  1 00:00:00 lb haproxy[14]: 192.0.2.9:1 [01/Jan/2020:00:00:00.000] web/1: SSL handshake failure",
        r#"Jan  1 00:09:00 lb haproxy[14]: $ip:5$ss [01/Jan/2020:00:00:$ss.000] web~ app/a 1/0/3/6/10 $status 27 - - ---- 1/1/1/1/0 0/0 {a [b] c} {} "$method $target HTTP/1.1""#,
    ),
    (
        "[NOTICE]   (1) : Loading success.",
        r#"$ip:5$ss [01/Jan/2020:00:00:$ss.000] web web/<NOSRV> -1/-1/-1/-1/+0 $status +0 - - PR-- 1/1/0/0/0 0/0 "$method $target HTTP/1.1""#,
    ),
    // Envoy, among its messages, and Istio with and without a forwarding header.
    (
        "[2020-01-01 00:00:00.000][1][info][main] [source/server/server.cc:9] starting",
        r#"[2020-01-01T00:00:$ss.000Z] "$method $target HTTP/1.1" $status - 0 5 2 - "$ip" "a" 1 2 3 4 "b" "id" "a.example" "10.0.0.1:80""#,
    ),
    (
        "",
        r#"[2020-01-01T00:00:$ss.000Z] "$method $target HTTP/2" $status - via_upstream - "-" 0 5 2 1 "$ip" "a b" "id" "a.example" "10.0.0.1:80" inbound|80|| 10.0.0.2:1 10.0.0.1:80 10.0.0.3:1 - default"#,
    ),
    (
        "",
        r#"[2020-01-01T00:00:$ss.000Z] "$method $target HTTP/2" $status - via_upstream - "-" 0 5 2 1 "-" "a b" "id" "a.example" "10.0.0.1:80" inbound|80|| 10.0.0.2:1 10.0.0.1:80 $socket - default"#,
    ),
    // IIS, whose fields have changed, and CloudFront.
    (
        "#Software: IIS\n#Fields: c-ip time date\n#Date: 2020-01-01 00:00:00\n\
         #Fields: date time s-ip cs-method cs-uri-stem cs-uri-query cs-username c-ip cs(User-Agent) sc-status",
        "2020-01-01 00:00:$ss 10.0.0.1 $method $path $query - $ip \"a+b $status",
    ),
    (
        "#Version: 1.0\n#Fields: date time x-edge-location c-ip cs-method cs-uri-stem sc-status cs-uri-query",
        "2020-01-01\t00:00:$ss\tLAX 1\t$ip\t$method\t$path\t$status\t$query",
    ),
    // The Application and the Classic Load Balancer.
    (
        "",
        r#"h2 2020-01-01T00:00:$ss.000000Z app/web/50dc $ip:5$ss 10.0.0.1:80 0.000 0.001 0.000 $status 200 34 366 "$method https://a.example:443$target HTTP/2.0" "a b" - -"#,
    ),
    (
        "",
        r#"2020-01-01T00:00:$ss.000000Z web $socket - -1 -1 -1 $status 0 0 0 "$method http://a.example:80$target HTTP/1.1" "-" - -"#,
    ),
    ("unix_seconds,client,method,path,status", "$unix,$ip,$method,$target,$status"),
    ("unix_seconds,client,method,path,status", "2020-01-01T00:00:$ssZ,$ip,$method,$target,$status"),
    ("unix_millis,client,method,path,status", "$unix000,$ip,$method,$target,$status"),
    ("Timestamp;client;method;path;status", "$unix000000;$ip;$method;$target;$status"),
    ("time,client,method,path,status", "2020-01-01 00:00:$ss,$ip,$method,$target,$status"),
    ("time,client,method,path,status", "2019-12-31T19:00:$ss.0-0500,$ip,$method,$target,$status"),
];

fn target(path: &str, query: &str) -> String {
    if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") }
}

fn written((header, template): (&str, &str)) -> String {
    let lines = REQUESTS.map(|(second, ip, method, path, query, status)| {
        let socket = std::net::SocketAddr::new(ip.parse().unwrap(), 50_000 + second as u16);
        let parts = [
            ("$ip", ip.to_owned()),
            ("$socket", socket.to_string()),
            ("$ss", format!("{second:02}")),
            ("$unix", (START + second).to_string()),
            ("$method", method.to_owned()),
            ("$target", target(path, query)),
            ("$path", path.to_owned()),
            ("$query", if query.is_empty() { "-" } else { query }.to_owned()),
            ("$status", status.to_string()),
        ];
        parts.iter().fold(format!("{template}\n"), |line, (name, part)| line.replace(name, part))
    });
    format!("{header}\n{}", lines.concat()).trim_start().to_owned()
}

#[test]
fn every_format_gives_the_same_requests() {
    for log in FORMATS.map(written) {
        let (mut format, mut requests) = (Format::default(), REQUESTS.into_iter());
        for line in log.lines() {
            let Some(entry) = format.parse(line).unwrap() else { continue };
            let (second, client, method, path, query, status) = requests.next().unwrap();
            let (time, target) = (Duration::from_secs(START + second), &target(path, query));
            let (status, empty) = (Some(status), Entry::default());
            assert_eq!(entry, Entry { time, client, method, target, status, ..empty }, "{line}");
        }
        assert_eq!(requests.len(), 0, "{log}");
    }
}

#[test]
fn every_format_gives_the_same_report_however_it_is_saved() {
    let expected = json(LIMIT, written(FORMATS[0]));
    assert_eq!([&expected["requests"], &expected["allowed"]], [5, 3]);
    for log in FORMATS.map(written) {
        assert!(resaved(&log).iter().all(|content| json(LIMIT, content) == expected), "{log}");
    }
}

#[test]
fn a_log_whose_last_line_is_cut_off_is_refused_or_counted() {
    let logs = FORMATS.into_iter().filter(|(header, _)| !header.contains("client"));
    for log in logs.map(written) {
        let cut = format!("{log}{}", &log.lines().last().unwrap()[..40]);
        assert_refused(LIMIT, &cut, "--skip-bad-lines");
        let report = json(&format!("{LIMIT} --skip-bad-lines"), cut);
        assert_eq!([&report["requests"], &report["skipped"]], [5, 1]);
    }
}

#[test]
fn a_request_that_haproxy_cut_short_still_counts() {
    let head = "10.0.0.1:1 [01/Jan/2020:00:00:00.000] a a/a 0/0/0/0/0 200 1 - - ---- 1/1/1/1/0 0/0";
    let line = format!("{head} \"GET /?{}", "a".repeat(1024));
    assert_eq!(json(LIMIT, &line[..1024])["requests"], 1);
    assert_refused(LIMIT, &line[..200], "a request in quotes");
}

#[test]
fn the_user_chooses_from_a_list_of_addresses() {
    for list in ["$ip, 10.0.0.2, 10.0.0.1", "$ip,10.0.0.1", "\"$ip, 10.0.0.1\"", "$ip 10.0.0.1"] {
        let log = written(("", &FORMATS[0].1.replace("$ip", list)));
        assert_refused(LIMIT, &log, "line 1: its client is a list of addresses");
        assert_eq!(json(&format!("{LIMIT} --address first"), &log)["allowed"], 3);
        assert_eq!(json(&format!("{LIMIT} --address last"), &log)["allowed"], 1);
    }
    assert_eq!(json(LIMIT, "time,client\n1,\"Lee, Ann\"\n2,\"Lee, Bo\"\n")["allowed"], 2);
}

#[test]
fn what_a_format_lacks_is_named() {
    for (content, cause) in [
        ("#Fields: date time cs-method\n", "line 1: `#Fields:` lacks `c-ip`"),
        ("#Fields: date time c-ip\n01/02/2020 00:00:00 a\n", "line 2: its time is"),
        (r#"{"ts":1,"who":"a"}"#, "it has no client: expected one of the fields request.client_ip"),
        (r#"{"when":1,"ClientHost":"a"}"#, "it has no time"),
        (r#"{"ts":"noon","ClientHost":"a"}"#, "its time is \"noon\""),
        (
            r#"[2020-01-01T00:00:00Z] "GET / HTTP/2" 200 - 0 5 2 1 "-" "a" "b" "c" "10.0.0.1:80""#,
            "use_remote_address",
        ),
        ("Jan 1 00:00:00 lb haproxy[1]: Connect from 10.0.0.1:1 to 10.0.0.2:80", "option httplog"),
        (
            "10.0.0.1:1 [01/Jan/2020:00:00:00.000] db db/a 0/0/5 212 -- 0/0/0/0/3 0/0",
            "option httplog",
        ),
        ("unix_seconds,client\n1577836800000,a\n", "name their column `unix_millis`"),
        ("time,client\n01/02/2020 10:00,a\n", "`time` is \"01/02/2020 10:00\""),
    ] {
        assert_refused(LIMIT, content, cause);
    }
}
