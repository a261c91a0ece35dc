//! TLS, with a private CA and a client certificate.

use std::process::Command;

use millpond::Quota;
use millpond::redis::{Store, StoreBuilder};
use tempfile::TempDir;
use tokio::task::block_in_place;

use crate::server::Server;
use crate::{MINUTE, eventually, passes};

/// `ca`, and `server` and `client` which it signed, and an `other` CA.
struct Keys(TempDir);

impl Keys {
    fn new() -> Self {
        Self::for_name("IP:127.0.0.1")
    }

    fn for_name(name: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let signed = &*format!(
            "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE \
                      -addext subjectAltName={name}"
        );
        for (name, more) in [("ca", ""), ("other", ""), ("server", signed), ("client", signed)] {
            let arguments = format!(
                "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} \
                 -keyout {name}.key -out {name}.pem {more}"
            );
            let mut openssl = Command::new("openssl");
            let output = openssl.args(arguments.split_whitespace()).current_dir(&folder).output();
            assert!(output.as_ref().is_ok_and(|output| output.status.success()), "{output:?}");
        }
        Self(folder)
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    /// Its second port speaks TLS, and wants a client certificate.
    fn server(&self, file: &str, options: &[&str]) -> Server {
        let at = self.0.path().display();
        let file = format!(
            "tls-cert-file \"{at}/server.pem\"\ntls-key-file \"{at}/server.key\"\n\
             tls-ca-cert-file \"{at}/ca.pem\"\n{file}"
        );
        Server::with_file(&file, &[&["--tls-port", "BUS_PORT"], options].concat())
    }

    fn builder(&self, url: &str) -> StoreBuilder {
        let builder = Store::builder(url).timeout(MINUTE).ca_certificate(self.read("ca.pem"));
        builder.client_certificate(self.read("client.pem"), self.read("client.key"))
    }
}

async fn assert_works(builder: StoreBuilder, name: &str) {
    let limiter = builder.connect().await.unwrap().limiter(name, Quota::per_day(2));
    assert_eq!(passes(&limiter.build().unwrap(), "alice", 3).await, 2);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server and openssl"]
async fn a_private_ca_and_a_client_certificate_work_directly_and_through_a_sentinel() {
    let keys = Keys::new();
    let mut server = keys.server("", &[]);
    let url = format!("rediss://127.0.0.1:{}", server.bus_port);
    let limiter = keys.builder(&url).connect().await.unwrap().limiter("api", Quota::per_day(2));
    let limiter = limiter.build().unwrap();
    assert_eq!(passes(&limiter, "alice", 3).await, 2);
    block_in_place(|| server.restart());
    assert_eq!(passes(&limiter, "bob", 3).await, 2);

    let from_windows = format!("\u{feff}{}", keys.read("ca.pem").replace('\n', "\r\n"));
    assert_works(keys.builder(&url).ca_certificate(from_windows), "windows").await;

    let file =
        format!("tls-replication yes\nsentinel monitor main 127.0.0.1 {} 1", server.bus_port);
    let sentinel = keys.server(&file, &["--sentinel"]);
    let url = format!("rediss+sentinel://127.0.0.1:{}/main", sentinel.bus_port);
    assert_works(keys.builder(&url), "sentinel").await;
}

#[tokio::test]
#[ignore = "needs redis-server and openssl"]
async fn a_certificate_that_is_wrong_or_missing_is_named() {
    let keys = Keys::new();
    let server = keys.server("", &[]);
    let url = format!("rediss://127.0.0.1:{}", server.bus_port);
    let (right, [chain, key]) =
        (|| keys.builder(&url), ["client.pem", "client.key"].map(|name| keys.read(name)));
    for (builder, cause) in [
        (right().ca_certificate(keys.read("other.pem")), "UnknownIssuer"),
        (keys.builder(&url.replace("127.0.0.1", "localhost")), "not valid for name"),
        (right().ca_certificate("ca.pem"), "CA certificate cannot be used: expected the contents"),
        (right().client_certificate(&*chain, &*chain), "client key cannot be used"),
        (right().client_certificate(&*key, &*key), "client certificate cannot be used"),
        (right().client_certificate(&*chain, keys.read("other.key")), "client certificate cannot"),
        (Store::builder(&url).ca_certificate(keys.read("ca.pem")), "client certificate"),
        (keys.builder(&server.url()), "a URL that starts with rediss"),
    ] {
        let error = builder.connect().await.expect_err(cause);
        assert!(!error.is_unreachable(), "{error}");
        let error = error.to_string();
        assert!(error.contains(cause) && !error.contains(key.lines().nth(1).unwrap()), "{error}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server and openssl"]
async fn a_cluster_that_announces_addresses_is_verified_by_the_name_in_the_url() {
    for (name, host) in [("DNS:localhost", "localhost"), ("IP:127.0.0.1", "127.0.0.1")] {
        let (keys, bus_port) = (Keys::for_name(name), crate::server::free_port());
        let file = "cluster-enabled yes\ntls-cluster yes\ncluster-announce-ip 127.0.0.1";
        let node = keys.server(file, &["--cluster-port", &bus_port.to_string()]);
        node.run::<()>(&["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]);
        let is_ready = async || node.run::<String>(&["CLUSTER", "INFO"]).contains("state:ok");
        eventually("the cluster has formed", is_ready).await;
        let url = |host| format!("rediss://{host}:{}", node.bus_port);
        assert_works(keys.builder(&url(host)), "api").await;

        let wrong = if host == "localhost" { "127.0.0.1" } else { "localhost" };
        let error = keys.builder(&url(wrong)).connect().await.unwrap_err();
        assert!(error.to_string().contains("not valid for name"), "{error}");
    }
}
