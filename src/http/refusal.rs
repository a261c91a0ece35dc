//! The answers that the layer gives in place of the service's.

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderName, HeaderValue, Response, StatusCode};

use super::RequestHead;
use super::fields::{Fields, retry_after};
use super::layer::Settings;
use crate::rules::{CheckError, Outcome};

const PLAIN_TEXT: HeaderValue = HeaderValue::from_static("text/plain; charset=utf-8");
const GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");
const GRPC_MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
const RESOURCE_EXHAUSTED: HeaderValue = HeaderValue::from_static("8");
const INTERNAL: HeaderValue = HeaderValue::from_static("13");

pub(super) type Refusal = Response<Vec<u8>>;

#[cold]
pub(super) fn denial(
    head: &RequestHead<'_>,
    outcome: &Outcome<'_>,
    settings: &Settings,
) -> Refusal {
    const STATUS: StatusCode = StatusCode::TOO_MANY_REQUESTS;
    const MESSAGE: &str = "Too many requests";
    let mut response =
        grpc(head, RESOURCE_EXHAUSTED, MESSAGE).unwrap_or_else(|| match &settings.denial_body {
            Some((content_type, body)) => plain(STATUS, content_type.clone(), body(outcome)),
            None => plain(STATUS, PLAIN_TEXT, [MESSAGE, "\n"].concat().into()),
        });
    response.headers_mut().insert(RETRY_AFTER, retry_after(outcome).into());
    if settings.sends_fields {
        Fields::new(outcome).add_to(response.headers_mut());
    }
    response
}

#[cold]
pub(super) fn no_peer_address(head: &RequestHead<'_>, error: &CheckError) -> Refusal {
    let message = format!(
        "{error}. With axum, turn on millpond's `axum` feature and serve with \
         `into_make_service_with_connect_info::<SocketAddr>()`. With tonic, turn on its `tonic` \
         feature. Otherwise, insert the peer's `SocketAddr` into the request's extensions."
    );
    internal_error(head, message)
}

#[cfg(feature = "redis")]
#[cold]
pub(super) fn unusable_key(head: &RequestHead<'_>, error: &crate::redis::KeyError) -> Refusal {
    // The store's prefix can be any text, and gRPC puts the message in a header.
    let printable = |letter: char| if matches!(letter, ' '..='~') { letter } else { '?' };
    internal_error(head, error.to_string().chars().map(printable).collect())
}

fn internal_error(head: &RequestHead<'_>, message: String) -> Refusal {
    grpc(head, INTERNAL, &message)
        .unwrap_or_else(|| plain(StatusCode::INTERNAL_SERVER_ERROR, PLAIN_TEXT, message.into()))
}

fn plain(status: StatusCode, content_type: HeaderValue, body: Vec<u8>) -> Refusal {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, content_type);
    response
}

/// A gRPC error is a 200 with no body and the status in its headers. `None` for other requests.
fn grpc(head: &RequestHead<'_>, status: HeaderValue, message: &str) -> Option<Refusal> {
    let content_type = head.headers().get(CONTENT_TYPE)?;
    content_type.as_bytes().starts_with(b"application/grpc").then(|| {
        let mut response = plain(StatusCode::OK, content_type.clone(), Vec::new());
        let message = message.try_into().expect("messages and rules' names are plain ASCII");
        response.headers_mut().extend([(GRPC_STATUS, status), (GRPC_MESSAGE, message)]);
        response
    })
}
