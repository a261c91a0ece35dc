//! One JSON object a line, as Caddy and Traefik write, or any server with the usual names.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::entry::{Entry, method_and_target, status, without_dash, without_port};
use crate::report::excerpt;
use crate::time;

// A field's names, the best first. Traefik's `time` is when the line was written, to the second.
const TIME: &str = "ts StartUTC StartLocal msec time_iso8601 time_local start_time unix_seconds \
                    unix_millis timestamp @timestamp time";
const CLIENT: &str = "request.client_ip request.remote_ip ClientHost remote_addr client_ip \
                      remote_ip client ip request.remote_addr ClientAddr \
                      downstream_remote_address";
const USER: &str = "user_id ClientUsername remote_user user username";
const TIER: &str = "tier";
const METHOD: &str = "request.method RequestMethod request_method http_method method";
const TARGET: &str = "request.uri RequestPath request_uri uri path url";
const QUERY: &str = "args query_string";
const STATUS: &str = "DownstreamStatus status_code response_code status";

/// Holds the last line's client, user, tier, method and target, which its entry borrows.
#[derive(Default)]
pub struct JsonLines([String; 5]);

impl JsonLines {
    /// `None` for one of the server's own messages.
    pub fn parse(&mut self, line: &str) -> Result<Option<Entry<'_>>> {
        let object: Value = serde_json::from_str(line)
            .with_context(|| format!("expected a JSON object, in {}", excerpt(line)))?;
        let field = |names| first_field(&object, names).unwrap_or_default();
        self.0 = [CLIENT, USER, TIER, METHOD, TARGET].map(field);
        let [client, user, tier, method, target] = &mut self.0;

        // Caddy's other loggers repeat a request that failed.
        let logger = object["logger"].as_str().filter(|_| object["request"].is_object());
        let is_repeat = logger.is_some_and(|name| !name.starts_with("http.log.access"));
        let is_message = !field("msg").is_empty() && method.is_empty() && client.is_empty();
        if is_repeat || is_message {
            return Ok(None);
        }
        ensure!(!client.is_empty(), "it has no client: {}", expected(CLIENT));
        let time = field(TIME);
        ensure!(!time.is_empty(), "it has no time: {}", expected(TIME));
        let time = time::any(&time).with_context(|| {
            format!("its time is {}: expected a Unix time or ISO 8601", excerpt(&time))
        })?;

        // nginx's `request` is the line as it was sent, and its `uri` has no query.
        let (request, query) = (field("request"), field(QUERY));
        if let (verb, sent) = method_and_target(&request)
            && sent.starts_with('/')
        {
            (*method, *target) = (verb.to_owned(), sent.to_owned());
        } else if !query.is_empty() && !target.is_empty() && !target.contains('?') {
            *target = format!("{target}?{query}");
        }
        let has_port = client.parse::<SocketAddr>().is_ok();
        let client = without_port(client).filter(|_| has_port).unwrap_or(client);
        Ok(Some(Entry { time, client, user, tier, method, target, status: status(&field(STATUS)) }))
    }
}

/// The first of these fields that holds a number, or some text.
fn first_field(object: &Value, names: &str) -> Option<String> {
    names.split(' ').find_map(|name| match name.split('.').fold(object, |outer, it| &outer[it]) {
        Value::String(text) if !without_dash(text.trim()).is_empty() => {
            Some(text.trim().to_owned())
        }
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    })
}

fn expected(names: &str) -> String {
    format!("expected one of the fields {}", names.replace(' ', ", "))
}
