//! The fleet page in headless Chromium. `make test-browser` runs these.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use base64::prelude::*;
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Background, Repo, Server, Site, eventually};

struct Browser {
    session: String,
    _driver: Background,
    _profile: tempfile::TempDir,
}

fn send(method: Method, url: &str, body: Value) -> reqwest::Result<Value> {
    let request = reqwest::blocking::Client::builder().no_proxy().build()?.request(method, url);
    Ok(if body.is_null() { request } else { request.json(&body) }.send()?.json::<Value>()?["value"].take())
}

impl Browser {
    fn start() -> Self {
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let (url, profile) = (format!("http://127.0.0.1:{port}"), tempfile::tempdir().unwrap());
        let driver = Background::spawn(Command::new("chromedriver").arg(format!("--port={port}")));
        eventually("chromedriver listens", || send(Method::GET, &format!("{url}/status"), Value::Null).is_ok());
        let mut arguments = [
            "headless",
            "disable-gpu",
            "disable-quic",
            "disable-dev-shm-usage",
            "no-first-run",
            "no-proxy-server",
            "disable-sync",
            "disable-background-networking",
            "disable-component-update",
            "window-size=1280,900",
            "hide-scrollbars",
            "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ]
        .map(str::to_owned)
        .to_vec();
        arguments.push(format!("user-data-dir={}", profile.path().display()));
        // Chromium's sandbox does not run as root.
        arguments.extend((profile.path().metadata().unwrap().uid() == 0).then(|| "no-sandbox".into()));
        let wanted = json!({"goog:chromeOptions": {"args": arguments}, "goog:loggingPrefs": {"browser": "ALL"}});
        let opened =
            send(Method::POST, &format!("{url}/session"), json!({"capabilities": {"alwaysMatch": wanted}})).unwrap();
        let id = opened["sessionId"].as_str().unwrap_or_else(|| panic!("{opened}"));
        Self { session: format!("{url}/session/{id}"), _driver: driver, _profile: profile }
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        let answer = send(Method::POST, &format!("{}/{path}", self.session), body).unwrap();
        assert!(answer["error"].is_null(), "{answer}");
        answer
    }

    fn evaluate(&self, script: &str) -> Value {
        self.post("execute/sync", json!({"script": script, "args": []}))
    }

    fn act(&self, selector: &str, action: &str, body: Value) {
        let found = self.post("element", json!({"using": "css selector", "value": selector}));
        self.post(
            &format!("element/{}/{action}", found.as_object().unwrap().values().next().unwrap().as_str().unwrap()),
            body,
        );
    }

    fn rows(&self) -> Value {
        self.evaluate("return document.querySelectorAll('tbody tr').length")
    }

    #[track_caller]
    fn until_it_shows(&self, texts: &[&str]) {
        eventually(&format!("the page shows {texts:?}"), || {
            let shown = self.evaluate(
                "return [...document.querySelectorAll('body > :not([hidden])')].map(it => it.textContent).join()",
            );
            texts.iter().all(|text| shown.as_str().unwrap().contains(text))
        });
    }

    fn photograph(&self, name: &str) {
        let picture = send(Method::GET, &format!("{}/screenshot", self.session), Value::Null).unwrap();
        let picture = BASE64_STANDARD.decode(picture.as_str().unwrap()).unwrap();
        std::env::var("SCREENSHOTS")
            .into_iter()
            .for_each(|folder| std::fs::write(format!("{folder}/{name}.png"), &picture).unwrap());
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        drop(send(Method::DELETE, &self.session, Value::Null));
    }
}

#[test]
#[ignore = "needs Chromium; `make test-browser` runs it"]
fn every_view_shows_the_example_in_mid_rollout() {
    let site = Site::of(Server::simulated(), "page", Repo::copy_of("inventory-example"));
    site.repo.append("clusters/acme/acme-staging-fra1.yaml", "drift: {action: report}\n").commit();
    let git = crate::support::GitServer::start(&site.repo);
    git.push(&site.repo, "main");
    let mut daemon = site.serve(git.grant(site.command()), &["--interval", "1s"]);
    eventually("the example is up", || site.fleet()["states"] == json!({"inSync": 12}));
    site.repo.request("renew-general", "action: replace-machines\nclusters: [acme-prod-fra1]\nwith: {pool: general}");
    site.repo.replace("sites/fra1.yaml", "v1.11.6", "v1.12.6").commit();
    git.push(&site.repo, "main");
    eventually("the early wave is done", || site.record("acme-staging-fra1")["rollout"]["finished"].is_string());
    let markup = "<img src=x onerror=document.title='run'>";
    let edit = json!({"spec": {"replicas": 9, "template": {"metadata": {"annotations": {"note": markup}}}}});
    site.server.patch("MachineDeployment", "acme-staging-fra1", "acme-staging-fra1-general", edit);

    let browser = Browser::start();
    browser.post("url", json!({"url": daemon.url()}));
    browser.until_it_shows(&["12 clusters", "1 drifted", "1 pending", "birch", "fra1", "v1.12.6"]);
    assert_eq!(browser.rows(), 12);
    browser.photograph("clusters");
    browser.act("#filter", "value", json!({"text": "birch fra1"}));
    assert_eq!(browser.rows(), 2);

    for (view, texts) in [
        (
            "rollouts",
            &["Wave prod", "acme-prod-fra1", "waiting for", "sites/fra1.yaml:3 talos.version v1.11.6 → v1.12.6"][..],
        ),
        ("drift", &["spec.replicas", "live 9", "someone", markup]),
        ("operations", &["renew-general", "replace-machines", "acme-prod-fra1"]),
        (
            "cluster/acme-prod-fra1",
            &["What waits", "talos.version", "sites/fra1.yaml:3", "overrides v1.12.6 defaults.yaml:"],
        ),
    ] {
        browser.act(&format!("a[href='#/{view}']"), "click", json!({}));
        browser.until_it_shows(texts);
        browser.photograph(view.split('/').next().unwrap());
    }
    let sources = browser.evaluate("return [document.title, ...new Set(performance.getEntriesByType('resource').map(it => new URL(it.name).origin))]");
    assert_eq!(
        (sources, browser.post("se/log", json!({"type": "browser"}))),
        (json!(["varve", daemon.url()]), json!([]))
    );
    daemon.process.terminate();
    browser.until_it_shows(&["The daemon does not answer"]);
}

#[test]
#[ignore = "needs Chromium; `make test-browser` runs it"]
fn it_asks_for_a_token_and_then_shows_a_thousand_clusters() {
    let site = Site::new(Server::bare(), "many", 1000);
    let daemon = site.serve(site.command(), &["--read-only", "--require-token"]);
    let browser = Browser::start();
    browser.post("url", json!({"url": daemon.url()}));
    browser.until_it_shows(&["A Kubernetes token"]);
    browser.act("#token", "value", json!({"text": "forged\n"}));
    browser.until_it_shows(&["does not accept this token"]);
    browser.act(
        "#token",
        "value",
        json!({"text": format!("{}\n", site.server.config["users"][0]["user"]["token"].as_str().unwrap())}),
    );
    browser.until_it_shows(&["1000 pending", "many-999"]);
    assert_eq!(browser.rows(), 1000);
    let redraw = "const start = performance.now(); document.querySelector('#filter').dispatchEvent(new Event('input')); \
                  return new Promise(done => requestAnimationFrame(() => setTimeout(() => done(Math.round(performance.now() - start)))))";
    println!("drawing 1,000 clusters took {} ms", browser.evaluate(redraw));
    browser.act("#filter", "value", json!({"text": "many-99"}));
    assert_eq!(browser.rows(), 11);
}
