//! A proxy's question about one request, and the answer.

use std::borrow::Cow;
use std::fmt;
use std::mem::{Discriminant, discriminant};
use std::net::IpAddr;

use anyhow::Result;
use hyper::header::{CONNECTION, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Response, StatusCode};
use millpond::rules::{AnyRuleLimiter, CheckError, Request, Verdict};
use millpond::{KeyedLimiter, Limiter, Quota};

use crate::connections::{Handler, plain};
use crate::options::{Options, Proxy};

/// A header's name, and its usual spelling for messages.
struct Header(HeaderName, &'static str);

static ORIGINAL: [Header; 2] = [
    Header(HeaderName::from_static("x-original-method"), "X-Original-Method"),
    Header(HeaderName::from_static("x-original-uri"), "X-Original-URI"),
];
static FORWARDED: [Header; 2] = [
    Header(HeaderName::from_static("x-forwarded-method"), "X-Forwarded-Method"),
    Header(HeaderName::from_static("x-forwarded-uri"), "X-Forwarded-Uri"),
];
static FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");

pub struct Questions {
    limiter: AnyRuleLimiter,
    proxy: Option<Proxy>,
    user_header: Option<HeaderName>,
    tier_header: Option<HeaderName>,
    /// nginx drops the body that names a fault, so each kind is also logged, once a minute.
    logged_faults: KeyedLimiter<Discriminant<Fault>>,
}

/// Why a question has no verdict.
enum Fault {
    Untrusted(IpAddr),
    Missing(&'static [Header; 2]),
    Repeated(HeaderName),
    Check(CheckError),
}

impl Questions {
    pub fn new(options: &Options, limiter: AnyRuleLimiter) -> Result<Self> {
        Ok(Self {
            limiter,
            proxy: options.proxy,
            user_header: options.user_header.clone(),
            tier_header: options.tier_header.clone(),
            logged_faults: Limiter::builder(Quota::per_minute(1)).build_keyed(16)?,
        })
    }

    async fn judge(&self, head: &Parts, peer: IpAddr) -> Result<Verdict, Fault> {
        let (method, target, host, user, tier);
        let mut request = match self.proxy {
            None => Request::from(head),
            Some(_) if !self.limiter.is_trusted_proxy(peer) => return Err(Fault::Untrusted(peer)),
            // Each proxy passes on the others' headers as the client wrote them. The question's own
            // target is not read either, as Caddy puts the client's query in it.
            Some(proxy) => {
                let headers = if proxy == Proxy::Nginx { &ORIGINAL } else { &FORWARDED };
                [method, target] = required(head, headers)?;
                host = optional(head, Some(&FORWARDED_HOST))?;
                let request = Request::new(&method, &target).headers(&head.headers);
                if let Some(host) = &host { request.host(host) } else { request }
            }
        };
        user = optional(head, self.user_header.as_ref())?;
        if let Some(user) = user.as_deref() {
            request = request.user(user);
        }
        tier = optional(head, self.tier_header.as_ref())?;
        if let Some(tier) = tier.as_deref() {
            request = request.tier(tier);
        }
        self.limiter.check(&request.peer(peer)).await.map_err(Fault::Check)
    }

    fn tell(&self, verdict: &Verdict) -> Response<String> {
        let mut response = Response::default();
        match self.proxy {
            _ if verdict.is_allowed() => {}
            // `auth_request` makes a 429 a 500, and closes its connection after any body.
            Some(Proxy::Nginx) => *response.status_mut() = StatusCode::FORBIDDEN,
            _ => response = plain(StatusCode::TOO_MANY_REQUESTS, "Too many requests"),
        }
        for (name, value) in verdict.headers() {
            let value = HeaderValue::try_from(value).expect("a verdict's fields are ASCII");
            response.headers_mut().insert(HeaderName::from_static(name), value);
        }
        response
    }

    fn refuse(&self, fault: &Fault) -> Response<String> {
        metrics::counter!("millpond_server_errors_total").increment(1);
        if self.logged_faults.try_acquire(&discriminant(fault)).is_allowed() {
            tracing::error!("cannot judge a request: {fault}");
        }
        let is_ours = matches!(fault, Fault::Check(_));
        let status =
            if is_ours { StatusCode::INTERNAL_SERVER_ERROR } else { StatusCode::BAD_REQUEST };
        let mut response = plain(status, fault);
        if let Fault::Untrusted(_) = fault {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }
}

impl Handler for Questions {
    async fn answer(&self, head: &Parts, peer: IpAddr) -> Response<String> {
        match self.judge(head, peer).await {
            Ok(verdict) => self.tell(&verdict),
            Err(fault) => self.refuse(&fault),
        }
    }
}

/// A header that comes twice may be the client's beside the proxy's, so neither is believed.
fn optional<'a>(head: &'a Parts, name: Option<&HeaderName>) -> Result<Option<Cow<'a, str>>, Fault> {
    let Some(name) = name else { return Ok(None) };
    let mut lines = head.headers.get_all(name).into_iter();
    match (lines.next(), lines.next()) {
        (_, Some(_)) => Err(Fault::Repeated(name.clone())),
        (line, None) => Ok(line
            .filter(|line| !line.is_empty())
            .map(|it| String::from_utf8_lossy(it.as_bytes()))),
    }
}

fn required<'a>(
    head: &'a Parts,
    headers: &'static [Header; 2],
) -> Result<[Cow<'a, str>; 2], Fault> {
    match [optional(head, Some(&headers[0].0))?, optional(head, Some(&headers[1].0))?] {
        [Some(method), Some(target)] => Ok([method, target]),
        _ => Err(Fault::Missing(headers)),
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Untrusted(peer) => {
                write!(f, "{} is not in the rules file's `trusted_proxies`", peer.to_canonical())
            }
            Self::Missing([Header(_, method), Header(_, target)]) => write!(
                f,
                "{method} or {target} is missing: set both in the proxy, or correct --proxy"
            ),
            Self::Repeated(name) => {
                write!(f, "the header {name} is repeated: the proxy must replace the client's")
            }
            Self::Check(error) => error.fmt(f),
        }
    }
}
