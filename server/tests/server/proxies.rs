//! The files in `proxies/` on the real programs, with only their ports changed.

use std::process::Command;

use crate::client::Client;
use crate::process::{Process, Server, Site, free_address, wait_until};

const RULES: &str = include_str!("../../proxies/rules.toml");
const NGINX: &str = include_str!("../../proxies/nginx.conf");
const NGINX_MAIN: &str = "daemon off; master_process off; pid nginx.pid; events {}
    http {
        access_log off;
        client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
        scgi_temp_path temp; uwsgi_temp_path temp;
        include site;
    }";
const MORE_RULES: &str = "
    [[rule]]
    name = 'users'
    path = '/users'
    key = 'user'
    unless = 'header:x-tier'
    limit = '1/day'

    [[rule]]
    name = 'search'
    when = ['header:host=shop.test', 'query:q']
    limit = '1/day'
";

struct Stack {
    client: Client,
    limiter: Server,
    proxy: Process,
    _application: Server,
    site: Site,
}

impl Stack {
    fn start(proxy: &str, configuration: &str) -> Self {
        let rules = RULES.replace("\"site\"", "\"site\"\nexcept = \"/free\"");
        let site = Site::new(&(rules + MORE_RULES));
        // A server with no rules answers 200 to everything.
        site.write("application/rules.toml", "rule = []");
        let application = Server::start(site.command("").current_dir(site.path("application")));
        let flags = format!("--proxy {proxy} --user-header X-User --tier-header X-Tier --admin 0");
        let (limiter, address) = (site.start(&flags), free_address());
        let configuration = configuration
            .replace(":8080", &format!(":{}", address.port()))
            .replace(":3000", ":APPLICATION")
            .replace(":8429", &format!(":{}", limiter.client.server.port()))
            .replace(":APPLICATION", &format!(":{}", application.client.server.port()));
        let (file, arguments) = match proxy {
            "nginx" => ("site", "-p . -c nginx.conf -e stderr"),
            "caddy" => ("Caddyfile", "run"),
            _ => {
                let command = configuration.lines().find_map(|it| it.strip_prefix("#   traefik "));
                ("traefik-dynamic.yml", command.unwrap())
            }
        };
        site.write("nginx.conf", NGINX_MAIN);
        site.write(file, &configuration);
        let mut command = Command::new(proxy);
        command.args(arguments.split(' ')).current_dir(site.folder());
        if proxy == "traefik" {
            // Otherwise it would look beyond loopback.
            command.arg("--global.checkNewVersion=false");
        }
        command.envs(["HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"].map(|it| (it, site.folder())));
        let (proxy, client) = (Process::listening(&mut command, address), Client::of(address));
        wait_until(|| client.status("GET /free", &[]) != 404);
        Self { client, limiter, proxy, _application: application, site }
    }
}

/// Holds a proxy to what the manual says of all three.
fn limits_a_site(stack: Stack, has_fields_on_admissions: bool) {
    let client = stack.client.at(2);
    let free = client.send("GET /free", &[]);
    assert_eq!((free.status, free.header("ratelimit")), (200, None));
    let admission = client.send_body("POST /login", &[], "user=ann");
    assert_eq!((admission.status, admission.header("retry-after")), (200, None));
    let left = admission.header("ratelimit").map(|field| field.starts_with("\"login\";r=4;"));
    assert_eq!(left, has_fields_on_admissions.then_some(true));
    assert_eq!(client.statuses("POST /login", &[]), [200; 4]);

    let denial = client.send("POST /login?next=/", &[]);
    assert_eq!((denial.status, &denial.body[..]), (429, "Too many requests\n"));
    assert!((800..=901).contains(&denial.retry_after()));
    assert!(denial.header("ratelimit").unwrap().starts_with("\"login\";r=0;"));
    assert_eq!(denial.header("ratelimit-policy"), Some("\"login\";q=5;w=900"));
    assert_eq!(client.status("GET /login", &[]), 200);
    assert_eq!(stack.client.at(3).status("POST /login", &[]), 200);

    for forged in [
        &["X-Original-URI: /free", "X-Original-Method: GET"][..],
        &["X-Forwarded-Uri: /free", "X-Forwarded-Method: GET"],
        &["X-Forwarded-For: 192.0.2.1", "X-Real-IP: 192.0.2.1", "Forwarded: for=192.0.2.1"],
        &["Connection: X-Forwarded-For, X-Forwarded-Uri, X-Forwarded-Method, X-Original-URI"],
        &["Connection: Upgrade", "Upgrade: websocket"],
    ] {
        assert_eq!(client.status("POST /login", forged), 429, "{forged:?}");
    }
    for target in
        ["/%6cogin", "/login/", "/free/../login", "http://site.test/login", "/login?/free"]
    {
        assert_eq!(client.status(&format!("POST {target}"), &[]), 429, "{target}");
    }
    assert_eq!(client.status("GET /users", &["X-User: ann"]), 200);
    assert_eq!(client.status("GET /users", &["X-User: bo", "X-Tier: paid"]), 429);
    let shop = ["Host: shop.test", "X-Forwarded-Host: site.test"];
    assert_eq!(client.statuses("GET /?q=1", &shop), [200, 429]);
    assert_eq!(client.status("GET /", &shop), 200);
    assert_eq!(stack.limiter.metric(&["millpond_server_errors_total"]), 0);

    stack.limiter.stop();
    assert!([500, 502].contains(&client.status("GET /free", &[])), "{}", stack.proxy.log());
}

#[test]
#[ignore = "needs nginx"]
fn nginx_limits_a_site() {
    limits_a_site(Stack::start("nginx", NGINX), true);
}

#[test]
#[ignore = "needs caddy"]
fn caddy_limits_a_site() {
    limits_a_site(Stack::start("caddy", include_str!("../../proxies/Caddyfile")), true);
}

#[test]
#[ignore = "needs traefik"]
fn traefik_limits_a_site() {
    limits_a_site(
        Stack::start("traefik", include_str!("../../proxies/traefik-dynamic.yml")),
        false,
    );
}

#[test]
#[ignore = "needs nginx"]
fn nginx_charges_once_through_internal_redirects_and_keeps_its_own_403() {
    let locations = "root .;
        location /spa/ { try_files $uri /pages/; }
        location /named/ { try_files $uri @pages; }
        location @pages { try_files /pages/index.html =404; }
        location /pages/ { client_max_body_size 9m; }
        location /private/ { deny all; }
        location / {";
    let stack = Stack::start("nginx", &NGINX.replacen("location / {", locations, 1));
    stack.site.write("pages/index.html", "hello");
    let charged = || stack.limiter.metric(&["rule=\"site\"", "allowed"]);
    for (before, path) in (0..).zip(["/spa/a", "/named/a", "/pages/"]) {
        let answer = stack.client.send(&format!("GET {path}"), &[]);
        assert_eq!((&answer.body[..], charged()), ("hello", before + 1));
        assert_eq!(answer.header("ratelimit-policy"), Some("\"site\";q=300;w=60"));
    }
    assert_eq!(stack.client.statuses("GET /spa/a?q", &["Host: shop.test"]), [200, 429]);
    assert_eq!(stack.client.status("GET /private/", &[]), 403);
    assert_eq!(stack.client.status("GET /.millpond", &[]), 404);
    assert_eq!(stack.client.send_body("GET /pages/", &[], &"a".repeat(2 << 20)).status, 200);
}
