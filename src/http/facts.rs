//! An HTTP request, as rules see it.

use http::HeaderValue;

use super::RequestHead;
use super::layer::Settings;
use crate::rules::{ClientKey, Facts, Peer};

pub(super) struct HttpFacts<'a> {
    pub(super) head: &'a RequestHead<'a>,
    pub(super) settings: &'a Settings,
}

impl Facts for HttpFacts<'_> {
    #[inline]
    fn method(&self) -> &str {
        self.head.method().as_str()
    }

    #[inline]
    fn target(&self) -> &str {
        self.head.uri().path()
    }

    #[inline]
    fn peer(&self) -> Option<Peer<'_>> {
        self.head.peer().map(Peer::Address)
    }

    fn user(&self) -> Option<ClientKey> {
        self.settings.user.as_ref()?(self.head)
    }

    fn tier(&self) -> Option<&str> {
        self.settings.tier.as_ref()?(self.head)
    }

    fn header(&self, name: &str) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.head.headers().get_all(name).into_iter().map(HeaderValue::as_bytes)
    }
}
