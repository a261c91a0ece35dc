//! HTTP as plain text, so that a test can send what a library would correct.

use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};

use socket2::{Domain, Socket, Type};

use crate::process::PATIENCE;

#[derive(Clone, Copy)]
pub struct Client {
    pub server: SocketAddr,
    source: IpAddr,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    head: String,
    pub body: String,
}

impl Client {
    pub fn of(server: SocketAddr) -> Self {
        Self { server, source: server.ip() }
    }

    /// The client at `127.0.0.host`.
    pub fn at(self, host: u8) -> Self {
        Self { source: [127, 0, 0, host].into(), ..self }
    }

    pub fn connect(self) -> TcpStream {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::new(self.source, 0).into()).unwrap();
        socket.connect(&self.server.into()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.into()
    }

    /// `request` is a method and a target.
    pub fn send(self, request: &str, headers: &[&str]) -> Answer {
        self.send_body(request, headers, "")
    }

    pub fn send_body(self, request: &str, headers: &[&str], body: &str) -> Answer {
        let mut lines = vec![format!("{request} HTTP/1.1"), "Connection: close".to_owned()];
        if !headers.iter().any(|line| line.starts_with("Host:")) {
            lines.push("Host: site.test".to_owned());
        }
        lines.push(format!("Content-Length: {}", body.len()));
        lines.extend(headers.iter().map(ToString::to_string));
        let mut stream = self.connect();
        // A server may answer and close before it has read everything.
        let _ = stream.write_all(format!("{}\r\n\r\n{body}", lines.join("\r\n")).as_bytes());
        Answer::read(stream)
    }

    pub fn status(self, request: &str, headers: &[&str]) -> u16 {
        self.send(request, headers).status
    }

    pub fn statuses<const N: usize>(self, request: &str, headers: &[&str]) -> [u16; N] {
        [(); N].map(|()| self.status(request, headers))
    }
}

impl Answer {
    /// Reads until the server closes the connection.
    pub fn read(mut stream: TcpStream) -> Self {
        let mut bytes = Vec::new();
        let outcome = stream.read_to_end(&mut bytes);
        let text = String::from_utf8(bytes).unwrap();
        let (head, body) = text.split_once("\r\n\r\n").unwrap_or_else(|| panic!("{outcome:?}"));
        Self { status: head[9..12].parse().unwrap(), head: head.to_owned(), body: body.to_owned() }
    }

    #[track_caller]
    pub fn header(&self, name: &str) -> Option<&str> {
        let lines = self.head.lines().filter_map(|line| line.split_once(':'));
        let mut values = lines.filter(|line| line.0.eq_ignore_ascii_case(name));
        let value = values.next().map(|line| line.1.trim());
        assert_eq!(values.next(), None, "{name} is repeated");
        value
    }

    pub fn retry_after(&self) -> u64 {
        self.header("retry-after").unwrap().parse().unwrap()
    }

    pub fn json(&self) -> serde_json::Value {
        assert_eq!(self.status, 200, "{}", self.body);
        serde_json::from_str(&self.body).unwrap()
    }
}
