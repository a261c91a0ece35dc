//! The gateway example, as a process on loopback.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use axum::http::{Response, Version};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::loopback::Client;

pub const ACME: &str = "Bearer key-a";

pub struct Gateway {
    process: Child,
    pub client: Client,
}

impl Gateway {
    /// A folder with the built-in rules and accounts, after these replacements. Nothing refills
    /// during a test, and no month ends: months start two weeks from now.
    pub fn folder(changes: &[(&str, &str)]) -> TempDir {
        let in_two_weeks =
            std::time::SystemTime::now() + std::time::Duration::from_secs(14 * 86_400);
        let month =
            format!("/month starting at {}\"", humantime::format_rfc3339_seconds(in_two_weeks));
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in [
            ("rules.toml", include_str!("../../examples/gateway/rules.toml")),
            ("accounts.toml", include_str!("../../examples/gateway/accounts.toml")),
        ] {
            let text = changes.iter().fold(text.to_owned(), |text, it| text.replace(it.0, it.1));
            let text = text.replace("/min\"", "/year\"").replace("/month\"", &month);
            fs::write(folder.path().join(name), text).unwrap();
        }
        folder
    }

    pub fn command(folder: &Path, options: &[&str]) -> Command {
        let mut command = crate::programs::example("gateway");
        command.current_dir(folder).args(["--listen", "127.0.0.1:0"]).args(options);
        command.env("ADMIN_TOKEN", "letmein");
        if folder.join("rules.toml").exists() {
            command.args(["--rules", "rules.toml", "--accounts", "accounts.toml"]);
        }
        command
    }

    pub fn start(folder: &Path, options: &[&str]) -> Self {
        let process = Self::command(folder, options).stdout(Stdio::piped()).spawn().unwrap();
        let client = Client { address: ([127, 0, 0, 1], 0).into(), version: Version::HTTP_11 };
        let mut gateway = Self { process, client };
        let line = BufReader::new(gateway.process.stdout.as_mut().unwrap()).lines().next();
        let line = line.expect("the gateway starts").unwrap();
        gateway.client.address = line.replace("listening on http://", "").parse().unwrap();
        gateway
    }

    /// As a service manager does.
    pub fn stop(mut self) {
        let kill = format!("kill -TERM {}", self.process.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        assert!(self.process.wait().unwrap().success());
    }

    pub async fn complete(&self, who: &str, words: usize, most: u32) -> Response<Incoming> {
        let call = json!({ "prompt": "word ".repeat(words), "max_tokens": most }).to_string();
        let headers = [("authorization", who), ("content-type", "application/json")];
        self.client.open("POST /v1/complete", &headers, call).await
    }

    /// Makes a call that uses no tokens. Gives `200`, or the rule that denies it.
    pub async fn call(&self, who: &str) -> String {
        let response = self.complete(who, 0, 1).await;
        let answer = if response.status() == 200 { "200" } else { denier(&response) }.to_owned();
        response.collect().await.unwrap();
        answer
    }

    pub async fn json(&self, line: &str, who: &str) -> Value {
        serde_json::from_str(self.client.send(line, &[("authorization", who)]).await.body())
            .unwrap()
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

pub fn denier(response: &Response<Incoming>) -> &str {
    assert_eq!(response.status(), 429);
    response.headers()["ratelimit"].to_str().unwrap().split('"').nth(1).unwrap()
}
