//! TLS, with a crypto provider that needs no set-up.

use std::fmt::Display;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use crate::redis::error::ConnectError;

/// These are the contents of PEM files.
#[derive(Clone, Default)]
pub(in crate::redis) struct Certificates {
    pub(in crate::redis) authority: Option<Vec<u8>>,
    /// A client has a chain and its private key.
    pub(in crate::redis) client: Option<(Vec<u8>, Vec<u8>)>,
}

impl Certificates {
    pub(super) fn is_empty(&self) -> bool {
        self.authority.is_none() && self.client.is_none()
    }

    /// Makes a connector, with the process's default provider if the program has installed one.
    pub(super) fn connector(&self) -> Result<TlsConnector, ConnectError> {
        let provider = CryptoProvider::get_default().cloned();
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
        let provider = provider.unwrap_or_else(|| Arc::new(ring::default_provider()));
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| unusable("crypto provider", error))?
            .with_root_certificates(self.roots()?);
        let config = match &self.client {
            None => builder.with_no_client_auth(),
            Some((chain, key)) => {
                // The parser's message may quote the key.
                let key = PrivateKeyDer::from_pem_slice(without_bom(key))
                    .map_err(|_| unusable("client key", "it is no unencrypted key in PEM form"))?;
                builder
                    .with_client_auth_cert(parse("client certificate", chain)?, key)
                    .map_err(|error| unusable("client certificate", error))?
            }
        };
        Ok(Arc::new(config).into())
    }

    fn roots(&self) -> Result<RootCertStore, ConnectError> {
        let mut roots = RootCertStore::empty();
        if let Some(pem) = &self.authority {
            for certificate in parse("CA certificate", pem)? {
                roots.add(certificate).map_err(|error| unusable("CA certificate", error))?;
            }
        } else {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        if roots.is_empty() {
            return Err(unusable("system's trust store", "it is empty, so set `ca_certificate`"));
        }
        Ok(roots)
    }
}

/// This secures the connections to a host of the URL, and to the servers that it names.
#[derive(Clone)]
pub(super) struct Tls {
    pub(super) connector: TlsConnector,
    pub(super) host_in_url: String,
}

impl Tls {
    /// A cluster or a sentinel may announce bare addresses, with a certificate for the URL's host
    /// alone. That is the name which the user trusts, so it serves for any such address.
    pub(super) async fn connect<F: Future<Output = io::Result<TcpStream>>>(
        &self,
        host: &str,
        dial: impl Fn() -> F,
    ) -> io::Result<TlsStream<TcpStream>> {
        if host != self.host_in_url
            && host.parse::<IpAddr>().is_ok()
            && let Ok(stream) = self.handshake(&self.host_in_url, dial().await?).await
        {
            return Ok(stream);
        }
        self.handshake(host, dial().await?).await
    }

    async fn handshake(&self, name: &str, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let name = ServerName::try_from(name.to_owned()).map_err(io::Error::other)?;
        let stream = self.connector.connect(name, stream).await;
        stream.map_err(|error| io::Error::other(format!("the TLS handshake failed: {error}")))
    }
}

fn parse(what: &str, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, ConnectError> {
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(without_bom(pem)).collect();
    let certificates = parsed.ok().filter(|certificates| !certificates.is_empty());
    certificates.ok_or_else(|| unusable(what, "expected the contents of a PEM file"))
}

fn without_bom(pem: &[u8]) -> &[u8] {
    pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem)
}

fn unusable(what: &str, cause: impl Display) -> ConnectError {
    ConnectError::new(format!("the {what} cannot be used: {cause}"))
}
