//! An HTTP request, as rules see it.

use std::net::SocketAddr;

use http::request::Parts;
use http::{Extensions, HeaderValue};

use super::layer::Settings;
use crate::rules::{ClientKey, Facts, Peer};

pub(super) struct HttpFacts<'a> {
    pub(super) head: &'a Parts,
    pub(super) settings: &'a Settings,
}

impl Facts for HttpFacts<'_> {
    #[inline]
    fn method(&self) -> &str {
        self.head.method.as_str()
    }

    #[inline]
    fn target(&self) -> &str {
        self.head.uri.path()
    }

    #[inline]
    fn peer(&self) -> Option<Peer<'_>> {
        peer(&self.head.extensions).map(|socket| Peer::Address(socket.ip()))
    }

    fn user(&self) -> Option<ClientKey> {
        self.settings.user.as_ref()?(self.head)
    }

    fn tier(&self) -> Option<&str> {
        self.settings.tier.as_ref()?(self.head)
    }

    fn header(&self, name: &str) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.head.headers.get_all(name).into_iter().map(HeaderValue::as_bytes)
    }
}

#[inline]
fn peer(extensions: &Extensions) -> Option<SocketAddr> {
    #[cfg(feature = "axum")]
    if let Some(info) = extensions.get::<axum::extract::ConnectInfo<SocketAddr>>() {
        return Some(info.0);
    }
    #[cfg(feature = "tonic")]
    if let Some(info) = extensions.get::<tonic::transport::server::TcpConnectInfo>() {
        return info.remote_addr();
    }
    #[cfg(feature = "axum")]
    if let Some(mock) = extensions.get::<axum::extract::connect_info::MockConnectInfo<SocketAddr>>()
    {
        return Some(mock.0);
    }
    extensions.get().copied()
}
