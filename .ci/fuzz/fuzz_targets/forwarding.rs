//! Nothing that a client writes in a forwarding header changes whose budget is charged, and
//! neither does the way in which a proxy spells the address.

#![no_main]

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use millpond::rules::{Request, Rule, RuleLimiter, RuleSet};
use millpond::{ManualClock, Quota};

const PROXY: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 0, 1));

/// A header's name, and a limiter that reads it. A count of 0 keeps no state between inputs.
static READERS: LazyLock<[(&str, RuleLimiter); 3]> = LazyLock::new(|| {
    ["x-forwarded-for", "forwarded", "x-real-ip"].map(|header| {
        let rules = RuleSet::new()
            .trusted_proxy(PROXY.to_string())
            .forwarding_header(header)
            .ipv6_prefix(128)
            .rule(Rule::new("all", Quota::per_second(0)));
        (header, RuleLimiter::with_clock(rules, ManualClock::new()).unwrap())
    })
});

fn charged(limiter: &RuleLimiter, peer: IpAddr, header: &str, lines: &[&[u8]]) -> String {
    let request = Request::new("GET", "/").peer(peer);
    let request = lines.iter().fold(request, |request, line| request.header(header, *line));
    limiter.check(&request).unwrap().binding().unwrap().client().to_string()
}

fn spellings(address: IpAddr, port: u16) -> [String; 5] {
    let long = match address {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    };
    [
        address.to_string(),
        SocketAddr::new(address, port).to_string(),
        long.segments().map(|segment| format!("{segment:04X}")).join(":"),
        format!("[{long}]"),
        format!("[{long}%eth{port}]:{port}"),
    ]
}

fuzz_target!(|input: (IpAddr, u16, u8, &[u8])| {
    let (client, port, choice, forged) = (input.0, input.1, usize::from(input.2), input.3);
    if client.to_canonical() == PROXY {
        return;
    }
    let (header, limiter) = &READERS[choice % 3];
    let direct = |peer| charged(limiter, peer, header, &[]);
    let forwarded = |lines: &[&[u8]]| charged(limiter, PROXY, header, lines);
    let expected = direct(client);
    assert_eq!(charged(limiter, client, header, &[forged]), expected);

    let address = &spellings(client, port)[choice % 5];
    let hops = match *header {
        "forwarded" => format!(r#"by=_a;For="{address}";host="\",;", for={PROXY}"#),
        "x-forwarded-for" => format!("{address} ,{PROXY}"),
        _ => address.clone(),
    };
    assert_eq!(forwarded(&[forged, hops.as_bytes()]), expected);
    assert_eq!(forwarded(&[&[forged, b", ", hops.as_bytes()].concat()]), expected);

    // The same bytes as a proxy's own words: an address that std can read is read alike.
    let alone = forwarded(&[forged]);
    let text = String::from_utf8_lossy(forged);
    let written = text.parse().or(text.parse().map(|socket: SocketAddr| socket.ip()));
    if let Ok(address) = written {
        assert_eq!(alone, direct(if *header == "forwarded" { PROXY } else { address }));
    }
});
