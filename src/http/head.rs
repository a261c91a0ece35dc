//! A request without its body, for the application's closures and for rules.

use std::net::SocketAddr;

use http::header::{ACCESS_CONTROL_REQUEST_METHOD, ORIGIN, UPGRADE};
use http::{Extensions, HeaderMap, Method, Request, Uri, Version};

use crate::debug::debug_fields;
use crate::rules::Address;

/// What the layer's closures see of a request: all but its body.
///
/// ```
/// use millpond::Quota;
/// use millpond::http::{RateLimitLayer, RequestHead};
///
/// fn tenant(request: &RequestHead<'_>) -> Option<String> {
///     request.uri().path().split('/').nth(1).map(str::to_owned)
/// }
/// let layer = RateLimitLayer::keyed(Quota::per_second(50), tenant)?;
/// # Ok::<(), millpond::BuildError>(())
/// ```
#[derive(Clone, Copy)]
pub struct RequestHead<'a> {
    method: &'a Method,
    uri: &'a Uri,
    headers: &'a HeaderMap,
    extensions: &'a Extensions,
    pub(super) version: Version,
}

impl<'a> RequestHead<'a> {
    #[inline]
    pub(super) fn of<B>(request: &'a Request<B>) -> Self {
        Self {
            method: request.method(),
            uri: request.uri(),
            headers: request.headers(),
            extensions: request.extensions(),
            version: request.version(),
        }
    }

    /// The method.
    #[inline]
    pub fn method(&self) -> &'a Method {
        self.method
    }

    /// The target, as the client spelled it.
    #[inline]
    pub fn uri(&self) -> &'a Uri {
        self.uri
    }

    /// The headers.
    #[inline]
    pub fn headers(&self) -> &'a HeaderMap {
        self.headers
    }

    /// What the server and outer layers have attached.
    #[inline]
    pub fn extensions(&self) -> &'a Extensions {
        self.extensions
    }

    /// Says whether the connection, or the stream, may outlive the response, as a WebSocket does.
    pub(super) fn asks_for_upgrade(&self) -> bool {
        self.method == Method::CONNECT || self.headers.contains_key(UPGRADE)
    }

    pub(super) fn is_preflight(&self) -> bool {
        self.method == Method::OPTIONS
            && self.headers.contains_key(ORIGIN)
            && self.headers.contains_key(ACCESS_CONTROL_REQUEST_METHOD)
    }

    #[inline]
    pub(super) fn peer(&self) -> Option<Address> {
        #[cfg(feature = "axum")]
        use axum::extract::connect_info::{ConnectInfo, MockConnectInfo};

        let extensions = self.extensions;
        #[cfg(feature = "axum")]
        if let Some(info) = extensions.get::<ConnectInfo<SocketAddr>>() {
            return Some(Address::from(&info.0));
        }
        #[cfg(feature = "tonic")]
        if let Some(info) = extensions.get::<tonic::transport::server::TcpConnectInfo>() {
            return info.remote_addr().as_ref().map(Address::from);
        }
        #[cfg(feature = "axum")]
        if let Some(mock) = extensions.get::<MockConnectInfo<SocketAddr>>() {
            return Some(Address::from(&mock.0));
        }
        extensions.get::<SocketAddr>().map(Address::from)
    }
}

// Headers and queries hold secrets, so they stay out of logs.
debug_fields!(RequestHead<'_>, |it| { method: it.method, path: it.uri.path() });
