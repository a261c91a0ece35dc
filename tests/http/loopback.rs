//! Real servers on loopback, and a client for them.

use std::net::SocketAddr;

use axum::Router;
use axum::http::{Request, Response, Version};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::{client, server};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use millpond::http::RateLimitLayer;
use tokio::net::{TcpListener, TcpStream};
use tower::{Layer, ServiceBuilder};

pub async fn listen(version: Version) -> (TcpListener, Client) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = Client { address: listener.local_addr().unwrap(), version };
    (listener, client)
}

/// An axum server that answers `ok` on every path. It ends with the test's runtime.
pub async fn serve(layer: RateLimitLayer, version: Version) -> Client {
    let (listener, client) = listen(version).await;
    let app = Router::new().fallback("ok").layer(layer);
    let app = app.into_make_service_with_connect_info::<SocketAddr>();
    tokio::spawn(axum::serve(listener, app).into_future());
    client
}

/// A plain hyper server, with the layer around the whole router.
pub async fn serve_around(layer: RateLimitLayer, router: Router, version: Version) -> Client {
    let (listener, client) = listen(version).await;
    let app = layer.layer(router);
    tokio::spawn(async move {
        while let Ok((stream, peer)) = listener.accept().await {
            let with_peer = move |mut request: Request<Incoming>| {
                request.extensions_mut().insert(peer);
                request
            };
            let service = ServiceBuilder::new().map_request(with_peer).service(app.clone());
            let (stream, service) = (TokioIo::new(stream), TowerToHyperService::new(service));
            if version == Version::HTTP_2 {
                let mut server = server::conn::http2::Builder::new(TokioExecutor::new());
                tokio::spawn(server.enable_connect_protocol().serve_connection(stream, service));
            } else {
                let server = server::conn::http1::Builder::new();
                tokio::spawn(server.serve_connection(stream, service).with_upgrades());
            }
        }
    });
    client
}

/// Sends each request on a new connection, and so from a new port.
pub struct Client {
    pub address: SocketAddr,
    pub version: Version,
}

impl Client {
    /// Gives the response as soon as its head has come. Over HTTP/2, `host` goes as `:authority`,
    /// and a `GET` with `upgrade` as an extended `CONNECT`.
    pub async fn open(
        &self,
        line: &str,
        headers: &[(&str, &str)],
        body: String,
    ) -> Response<Incoming> {
        let (method, target) = line.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(target);
        let request = headers.iter().fold(request, |request, line| request.header(line.0, line.1));
        let mut request = request.body(body).unwrap();
        let stream = TokioIo::new(TcpStream::connect(self.address).await.unwrap());
        request.headers_mut().entry("host").or_insert("localhost".try_into().unwrap());
        if self.version != Version::HTTP_2 {
            let (mut sender, connection) = client::conn::http1::handshake(stream).await.unwrap();
            tokio::spawn(connection.with_upgrades());
            return sender.send_request(request).await.unwrap();
        }
        if target.starts_with('/') {
            let host = request.headers_mut().remove("host").unwrap();
            *request.uri_mut() =
                format!("http://{}{target}", host.to_str().unwrap()).parse().unwrap();
        }
        if let Some(protocol) = request.headers_mut().remove("upgrade") {
            *request.method_mut() = "CONNECT".parse().unwrap();
            request.extensions_mut().insert(hyper::ext::Protocol::from(protocol.to_str().unwrap()));
        }
        let (mut sender, connection) =
            client::conn::http2::handshake(TokioExecutor::new(), stream).await.unwrap();
        tokio::spawn(connection);
        sender.send_request(request).await.unwrap()
    }

    pub async fn send(&self, line: &str, headers: &[(&str, &str)]) -> Response<String> {
        let (head, body) = self.open(line, headers, String::new()).await.into_parts();
        let body = body.collect().await.unwrap().to_bytes();
        Response::from_parts(head, String::from_utf8(body.into()).unwrap())
    }

    pub async fn status(&self, line: &str, headers: &[(&str, &str)]) -> u16 {
        self.send(line, headers).await.status().as_u16()
    }

    /// The status, `RateLimit-Policy`, `RateLimit` and `Retry-After`, on one line.
    pub async fn limits(&self, line: &str, headers: &[(&str, &str)]) -> String {
        let response = self.send(line, headers).await;
        let fields = ["ratelimit-policy", "ratelimit", "retry-after"]
            .iter()
            .flat_map(|name| response.headers().get_all(*name))
            .map(|value| format!(" {}", value.to_str().unwrap()));
        format!("{}{}", response.status().as_u16(), fields.collect::<String>())
    }
}
