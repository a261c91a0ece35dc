//! The example server, as a process on loopback.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use axum::http::Version;

use crate::loopback::Client;

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[tokio::test]
async fn the_example_answers_on_every_path_that_its_rules_let_through() {
    let mut command = crate::programs::example("server");
    command.args(["--rules", "examples/server/rules.toml", "--listen", "127.0.0.1:0"]);
    let mut server = Running(command.stdout(Stdio::piped()).spawn().unwrap());
    let line = BufReader::new(server.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    let address = line.replace("listening on http://", "").parse().unwrap();
    let client = Client { address, version: Version::HTTP_11 };
    for status in [200, 200, 200, 429] {
        assert_eq!(client.status("POST /otp", &[]).await, status);
    }
    assert_eq!(client.status("DELETE /any/path", &[]).await, 200);
}
