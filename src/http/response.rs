//! The answers that the layer gives in place of the service's.

use http::header::{CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderName, HeaderValue, Method, Response, StatusCode, Version};

use super::head::RequestHead;
use super::settings::LayerSettings;
use crate::rules::{CheckError, Outcome};

const PLAIN_TEXT: HeaderValue = HeaderValue::from_static("text/plain; charset=utf-8");
const GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");
const GRPC_MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
const GRPC_PUSHBACK: HeaderName = HeaderName::from_static("grpc-retry-pushback-ms");
const RESOURCE_EXHAUSTED: HeaderValue = HeaderValue::from_static("8");
const INTERNAL: HeaderValue = HeaderValue::from_static("13");

const HOW_TO_GIVE_AN_ADDRESS: &str = "With axum, turn on millpond's `axum` feature and serve with \
    `into_make_service_with_connect_info::<SocketAddr>()`. With tonic, turn on its `tonic` \
    feature. Otherwise, insert the peer's `SocketAddr` into the request's extensions.";

pub(super) type Refusal = Response<Vec<u8>>;

#[cold]
pub(super) fn denial(
    head: &RequestHead<'_>,
    outcome: &Outcome<'_>,
    settings: &LayerSettings,
) -> Box<Refusal> {
    const STATUS: StatusCode = StatusCode::TOO_MANY_REQUESTS;
    const MESSAGE: &str = "Too many requests";
    let mut response = match (grpc(head, RESOURCE_EXHAUSTED, MESSAGE), &settings.denial_body) {
        (Some(mut response), _) => {
            response.headers_mut().insert(GRPC_PUSHBACK, pushback(outcome).into());
            response
        }
        (None, Some((content_type, body))) => {
            plain(head, STATUS, content_type.clone(), body(outcome))
        }
        (None, None) => plain(head, STATUS, PLAIN_TEXT, [MESSAGE, "\n"].concat().into()),
    };
    response.headers_mut().insert(RETRY_AFTER, outcome.retry_after_seconds().into());
    if let Some(fields) = settings.fields(outcome) {
        fields.add_to(STATUS, response.headers_mut());
    }
    Box::new(response)
}

/// Milliseconds, which clients read into 32 bits. A negative number tells them not to retry.
fn pushback(denial: &Outcome<'_>) -> i32 {
    let millis = denial.decision.retry_after().map(|wait| wait.as_nanos().div_ceil(1_000_000));
    millis.map_or(-1, |millis| millis.try_into().unwrap_or(i32::MAX))
}

#[cold]
pub(super) fn failure(head: &RequestHead<'_>, error: &CheckError) -> Box<Refusal> {
    let mut message = error.to_string();
    if matches!(error, CheckError::NoPeerAddress { .. }) {
        message = format!("{message}. {HOW_TO_GIVE_AN_ADDRESS}");
    }
    // A store's prefix can be any text, and gRPC puts the message in a header.
    let message = message.replace(|letter| !matches!(letter, ' '..='~'), "?");
    let response = grpc(head, INTERNAL, &message.replace('%', "%25"));
    let status = StatusCode::INTERNAL_SERVER_ERROR;
    Box::new(response.unwrap_or_else(|| plain(head, status, PLAIN_TEXT, message.into())))
}

fn plain(
    head: &RequestHead<'_>,
    status: StatusCode,
    content_type: HeaderValue,
    body: Vec<u8>,
) -> Refusal {
    let mut response = Response::new(body);
    // Over HTTP/2 a server sends whatever body it is given, and one for `HEAD` breaks the stream.
    if head.method() == Method::HEAD {
        let length = std::mem::take(response.body_mut()).len();
        response.headers_mut().insert(CONTENT_LENGTH, length.into());
    }
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, content_type);
    response
}

/// A gRPC error is a 200 with no body and the status in its headers. `None` for other requests.
fn grpc(head: &RequestHead<'_>, status: HeaderValue, message: &str) -> Option<Refusal> {
    let content_type = head.headers().get(CONTENT_TYPE)?;
    is_grpc(head, content_type.to_str().ok()?).then(|| {
        let mut response = plain(head, StatusCode::OK, content_type.clone(), Vec::new());
        let message = message.try_into().expect("the message is printable ASCII");
        response.headers_mut().extend([(GRPC_STATUS, status), (GRPC_MESSAGE, message)]);
        response
    })
}

/// Anyone else would take the 200 for success, and so would a cache.
fn is_grpc(head: &RequestHead<'_>, content_type: &str) -> bool {
    let protocol = content_type.split(['+', ';']).next().unwrap_or_default().trim();
    let is = |name| protocol.eq_ignore_ascii_case(name);
    head.method() == Method::POST
        && (is("application/grpc") && head.version >= Version::HTTP_2
            || is("application/grpc-web")
            || is("application/grpc-web-text"))
}
