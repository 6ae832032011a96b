//! What the daemon serves: gRPC, HTTP, who may use them, and peers.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::sync::atomic::Ordering;

use serde_json::{Value, json};

use crate::support::{
    AgeKey, Background, Daemon, GitServer, Run, Server, Site, WEBHOOK_SECRET, eventually, loopback_identity, run,
    run_with_input, varve,
};

fn grpcurl(daemon: &Daemon, request: Value, method: &str) -> Command {
    let mut command = Command::new("grpcurl");
    command.args(["-plaintext", "-d", &request.to_string(), &daemon.address, method]);
    command
}

fn call(daemon: &Daemon, method: &str, request: Value) -> Run {
    run(&mut grpcurl(daemon, request, &format!("varve.v1.FleetService/{method}")))
}

/// Pushed to its git server.
fn served(prefix: &str, clusters: usize) -> (Site, GitServer, Daemon) {
    let site = Site::new(Server::bare(), prefix, clusters);
    let (git, commit) = (GitServer::start(&site.repo), site.repo.commit());
    git.push(&site.repo, "main");
    let daemon = site.serve(git.grant(site.command()), &["--interval", "1h"]);
    site.until_applied(&commit);
    (site, git, daemon)
}

#[test]
fn grpcurl_finds_and_calls_every_method() {
    let (site, git, daemon) = served("grpc", 2);
    let listed = run(Command::new("grpcurl").args(["-plaintext", &daemon.address, "list"])).ok();
    listed.says("varve.v1.FleetService").says("grpc.health.v1.Health");
    let health = run(&mut grpcurl(&daemon, json!({"service": "varve.v1.FleetService"}), "grpc.health.v1.Health/Check"));
    assert_eq!(health.ok().json()["status"], "SERVING");

    let fleet = call(&daemon, "GetFleet", json!({"select": ["environment=dev"]})).ok().json();
    assert_eq!((&fleet["fleet"]["role"], fleet["clusters"].as_array().unwrap().len()), (&json!("leader"), 1));
    assert_eq!(fleet["clusters"][0]["talosVersion"], "v1.11.6");
    let values = call(&daemon, "GetCluster", json!({"name": "grpc-1"})).ok().json()["values"].take();
    let replicas = values.as_array().unwrap().iter().find(|it| it["path"] == "controlPlane.replicas").unwrap();
    assert_eq!(replicas["origin"], json!({"valueJson": "3", "file": "environments/staging.yaml", "line": 2}));
    assert_eq!(replicas["overridden"][0]["file"], "defaults.yaml");
    call(&daemon, "GetCluster", json!({"name": "nobody"})).says("NotFound");

    let mut watch = grpcurl(&daemon, json!({}), "varve.v1.FleetService/Watch").stdout(Stdio::piped()).spawn().unwrap();
    let mut stream =
        serde_json::Deserializer::from_reader(BufReader::new(watch.stdout.take().unwrap())).into_iter::<Value>();
    assert_eq!(stream.next().unwrap().unwrap()["clusters"].as_array().unwrap().len(), 2);
    site.repo.request("again", "action: replace-machines\nclusters: [grpc-0]\nwith: {pool: general}");
    let commit = site.repo.append("clusters/grpc-1.yaml", "labels: {new: label}\n").commit();
    git.push(&site.repo, "main");
    assert_eq!(call(&daemon, "Sync", json!({})).ok().json()["commit"], commit);
    let is_it = |cluster: &Value| cluster["attributes"]["new"] == "label";
    assert!(stream.any(|news| news.unwrap()["clusters"].as_array().is_some_and(|all| all.iter().any(is_it))));
    watch.kill().and_then(|()| watch.wait()).unwrap();

    let history = |cluster: &str| call(&daemon, "ListOperations", json!({"cluster": cluster})).ok().json();
    eventually("it is listed", || history("grpc-0")["operations"][0]["commit"] == commit);
    assert_eq!(history("grpc-1"), json!({}));
    assert_eq!(
        call(&daemon, "GetDrift", json!({"select": ["name=grpc-1"]})).ok().json()["clusters"][0]["state"],
        "inSync"
    );
    assert_eq!(call(&daemon, "Preview", json!({"rev": "main"})).ok().json()["summary"], "No cluster changes");
}

#[test]
fn status_and_drift_say_through_a_server_what_they_say_directly() {
    let site = Site::new(Server::bare(), "remote", 3);
    site.repo.append("clusters/remote-1.yaml", "drift: {action: report}\n").commit();
    let daemon = site.serve(site.command(), &["--rev", "main"]);
    site.server.patch("MachineDeployment", "remote-1", "remote-1-general", json!({"spec": {"replicas": 9}}));
    eventually("the drift shows", || daemon.json("/v1/fleet")["clusters"][1]["findings"][0]["liveJson"] == "9");
    eventually("it is counted", || site.fleet()["states"]["drifted"] == 1);

    let [mut direct, through] =
        [site.varve(&["status", "-o", "json"]), daemon.ask(&["status", "-o", "json"])].map(|it| it.ok().json());
    assert_eq!(direct["clusters"].take(), through["clusters"]);
    daemon.ask(&["status", "remote-1"]).ok().says("MachineDeployment/remote-1/remote-1-general").says("Drifted");
    daemon.ask(&["status", "remote-9"]).exits(2).says("did you mean");
    for format in ["text", "json", "junit"] {
        let arguments = ["drift", "--select", "site=s0", "-o", format];
        assert_eq!(
            daemon.ask(&arguments).exits(1).out,
            site.varve(&[&arguments[..], &["--rev", "main"]].concat()).exits(1).out
        );
    }
    daemon.ask(&["drift", "--select", "site=nowhere"]).exits(2).says("matches no cluster");

    let mut watch =
        varve().args(["status", "--watch", "--server", &daemon.url()]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("1 drifted")));
    site.repo.replace("clusters/remote-1.yaml", "report", "heal").commit();
    assert!(lines.any(|line| line.unwrap().contains("3 inSync")));
    watch.kill().and_then(|()| watch.wait()).unwrap();
}

#[test]
fn a_servers_preview_consults_the_live_fleet_and_decrypts_and_applies_nothing() {
    let (site, git, daemon) = served("asked", 2);
    let propose = |edit: &dyn Fn()| {
        site.repo.git(&["checkout", "-B", "change", "main"]);
        edit();
        site.repo.commit();
        git.push(&site.repo, "change:refs/pull/7/head");
        daemon.ask(&["preview", "--rev", "refs/pull/7/head", "-o", "json"])
    };
    let before = (site.versions(), site.record("asked-0"));
    let key = AgeKey::new(&site.repo, "key");
    let previewed = propose(&|| {
        let sealed = run_with_input(Command::new("age").args(["--armor", "--recipient", &key.recipient]), "canary");
        site.repo.write("password.age", sealed.out).append("clusters/asked-1.yaml", "talos: {version: v1.12.6}\n");
        site.use_secrets("asked-0", json!({"password": {"age": "password.age"}}));
    });
    let previewed = previewed.ok().omits("canary");
    assert_eq!(
        (&previewed.cluster("asked-1")["impact"], &previewed.cluster("asked-1")["causes"][0]["line"]),
        (&json!("replace"), &json!(3))
    );
    assert_eq!(previewed.cluster("asked-0")["objects"][0]["kind"], "Secret");
    assert_eq!((site.versions(), site.record("asked-0")), before);
    assert!(site.server.get("Secret", "asked-0", "out").is_null());

    // Only the live cluster can tell that this name is taken.
    site.server.create("ConfigMap", "asked-0", "taken", json!({}));
    let object = "objects: {a: {apiVersion: v1, kind: ConfigMap, metadata: {name: taken}}}\n";
    propose(&|| _ = site.repo.append("clusters/asked-0.yaml", object)).ok().says("ConfigMap/asked-0/taken exists");
    propose(&|| _ = site.repo.append("clusters/asked-0.yaml", "typo: 1\n")).exits(1).says("unknown key `typo`");

    // An autoscaler's pool has grown, which git cannot know.
    site.repo.git(&["checkout", "main"]);
    let commit = site.repo.append("clusters/asked-0.yaml", "pools: {batch: {autoscale: {min: 1, max: 9}}}\n").commit();
    git.push(&site.repo, "main");
    daemon.prompt();
    site.until_applied(&commit);
    site.server.patch("MachineDeployment", "asked-0", "asked-0-batch", json!({"spec": {"replicas": 7}}));
    let refused =
        propose(&|| _ = site.repo.replace("clusters/asked-0.yaml", "autoscale: {min: 1, max: 9}", "replicas: 2"));
    assert_eq!(refused.exits(1).cluster("asked-0")["refused"][0]["file"], "clusters/asked-0.yaml");
    site.varve(&["preview", "--base", "main"]).ok();

    daemon.ask(&["preview", "--rev", "refs/heads/*:refs/x/*"]).exits(2).says("a revision is the name of");
    daemon.ask(&["preview", "--rev", "nowhere"]).exits(2).says("there is no branch or tag").omits(GitServer::TOKEN);
    daemon.ask(&["preview"]).exits(2).says("--server needs --rev");
}

#[test]
fn beyond_loopback_it_takes_tls_and_a_token_with_the_right_role() {
    let site = Site::new(Server::bare(), "guard", 1);
    site.varve(&["run", "--listen", "192.0.2.1:8443"]).exits(2).says("give --tls-cert-file");
    let file = |name: &str| site.repo.scratch(name).display().to_string();
    let rotate = || {
        let identity = loopback_identity();
        site.repo.write("../tls.crt", identity.cert.pem()).write("../tls.key", identity.signing_key.serialize_pem());
    };
    rotate();
    site.repo.commit();
    let tls = ["--tls-cert-file", &file("tls.crt"), "--tls-key-file", &file("tls.key")];
    let viewer = json!([{"kind": "ServiceAccount", "name": "viewer", "namespace": site.system}]);
    let values = json!({"viewers": viewer, "api": {"tlsSecretName": "tls"}});
    let flags = [&["--listen", "0", "--probe-listen", "0", "--require-token"], &tls[..]].concat();
    let daemon = crate::support::chart::daemon_under(&site, values, &flags);
    let (url, probes) = (format!("https://{}", daemon.address("the API and the fleet page")), daemon.address("probes"));
    let plain = |path: &str| {
        reqwest::blocking::Client::builder().no_proxy().build().unwrap().get(format!("http://{probes}{path}")).send()
    };
    eventually("it is ready", || plain("/readyz").is_ok_and(|answer| answer.status() == 200));
    assert_eq!(plain("/v1/fleet").unwrap().status(), 404);

    ["viewer", "stranger"]
        .iter()
        .for_each(|name| drop(site.server.create("ServiceAccount", &site.system, name, json!({}))));
    let token = |name: &str, audience| site.server.token(&site.system, name, audience);
    let ask = |token: &str, arguments: &[&str]| {
        run(varve()
            .args(arguments)
            .args(["--server", &url, "--server-ca-file", &file("tls.crt")])
            .env("VARVE_SERVER_TOKEN", token))
    };
    let good = token("viewer", Some("varve"));
    eventually("the role is in force", || ask(&good, &["status"]).code == 0);
    ask(&token("viewer", None), &["preview", "--rev", "main"]).ok();
    ask("", &["status"]).exits(2).says("this needs a Kubernetes token");
    ask("forged", &["drift"]).exits(2).says("does not accept this token");
    ask(&token("viewer", Some("another")), &["status"]).exits(2).says("does not accept this token");
    ask(&token("stranger", None), &["status"]).exits(2).says("stranger may not list managedclusters");
    let mut sync = Command::new("grpcurl");
    sync.args([
        "-cacert",
        &file("tls.crt"),
        "-H",
        &format!("authorization: Bearer {good}"),
        &url[8..],
        "varve.v1.FleetService/Sync",
    ]);
    run(&mut sync).says("PermissionDenied").says("may not create fleets/sync");
    run(varve().args(["status", "--server", "http://192.0.2.1:1"]).env("VARVE_SERVER_TOKEN", "a"))
        .exits(2)
        .says("only over https");

    rotate();
    let authority = reqwest::Certificate::from_pem(site.repo.read("../tls.crt").as_bytes()).unwrap();
    let client = reqwest::blocking::Client::builder().no_proxy().tls_certs_only([authority]).build().unwrap();
    let get = |path: &str, token: &str| {
        client.get(format!("{url}{path}")).bearer_auth(token).send().unwrap().status().as_u16()
    };
    let paths = ["/", "/healthz", "/v1/fleet", "/v1/clusters/guard-0", "/v1/operations"];
    assert_eq!(
        (paths.map(|path| get(path, "")), paths.map(|path| get(path, &good))),
        ([200, 200, 401, 401, 401], [200; 5])
    );
    site.repo.write("../tls.key", "half written");
    ask(&good, &["status"]).ok();
    assert!(daemon.log().contains("keeping the old TLS certificate") && !daemon.log().contains(&good));
}

#[test]
fn on_loopback_another_sites_page_can_neither_read_nor_start_anything() {
    let site = Site::new(Server::bare(), "rebind", 1);
    let daemon = site.serve(site.command(), &["--read-only"]);
    assert!(daemon.address.starts_with("127.0.0.1:"));
    let rebound = daemon.client.get(daemon.url() + "/v1/fleet").header("Host", "elsewhere.example");
    assert_eq!(rebound.send().unwrap().status(), 403);
    let form = daemon.client.post(daemon.url() + "/varve.v1.FleetService/Sync").header("Content-Type", "text/plain");
    assert_eq!(form.body(vec![0; 5]).send().unwrap().status(), 404);
    let shown = daemon.json("/v1/fleet");
    let own = shown["clusters"].as_array().unwrap().iter().find(|it| it["name"] == "rebind-0").unwrap();
    assert_eq!(
        (&shown["fleet"]["role"], &own["state"], &own["backend"]),
        (&json!("readOnly"), &json!("pending"), &json!("capi"))
    );
}

#[test]
fn peers_show_as_one_fleet_and_an_unreachable_one_as_unknown() {
    let [here, there] = ["here", "there"].map(|prefix| Site::new(Server::bare(), prefix, 1));
    let far = there.serve(there.command(), &[]);
    let near = here.serve(here.command(), &["--interval", "200ms", "--peer", &format!("far={}", far.url())]);
    let states = || {
        let all = near.ask(&["status", "-o", "json"]).ok().json()["clusters"].take();
        all.as_array()
            .unwrap()
            .iter()
            .map(|it| format!("{} {}", it["name"], it["state"]).replace('"', ""))
            .collect::<Vec<_>>()
    };
    eventually("both show", || states() == ["far/there-0 inSync", "here-0 inSync"]);
    assert!(near.json("/v1/clusters/far/there-0")["values"].to_string().contains("clusters/there-0.yaml"));
    near.ask(&["drift"]).says("not checked: the clusters of peer far");

    let address = far.address.clone();
    drop(far);
    eventually("it is unknown", || states() == ["far/there-0 unknown", "here-0 inSync"]);
    near.ask(&["status"]).ok().says("peer far is unknown: cannot reach");
    assert_eq!(
        (near.metric(r#"varve_peer_up{peer="far"}"#), near.metric(r#"varve_clusters{state="unknown"}"#)),
        (Some(0.0), Some(0.0))
    );

    let _back = Background::spawn(there.command().args([
        "run",
        "--listen",
        &address,
        "--peer",
        &format!("near={}", near.url()),
    ]));
    eventually("it is back, without an echo", || states() == ["far/there-0 inSync", "here-0 inSync"]);
}

#[test]
fn a_verified_webhook_prompts_a_fetch_whichever_replica_it_reaches() {
    let (site, git, leader) = served("hook", 1);
    let post = |header: &str, value: &str, body: Vec<u8>| {
        leader
            .client
            .post(leader.url() + "/webhook")
            .header(header, value)
            .body(body)
            .send()
            .map(|it| it.status().as_u16())
    };
    let body = br#"{"ref": "refs/heads/elsewhere", "after": "0000"}"#;
    let key = aws_lc_rs::hmac::Key::new(aws_lc_rs::hmac::HMAC_SHA256, WEBHOOK_SECRET.as_bytes());
    let signature: String =
        aws_lc_rs::hmac::sign(&key, body).as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    let proofs = [
        ("X-Hub-Signature-256", format!("sha256={signature}")),
        ("X-Gitea-Signature", signature),
        ("X-Gitlab-Token", WEBHOOK_SECRET.into()),
    ];

    let fetches = || git.fetches.load(Ordering::SeqCst);
    let before = fetches();
    for (header, proof) in &proofs {
        assert_eq!(post(header, &proof[..proof.len() - 1], body.into()).unwrap(), 401);
    }
    assert_eq!(post(proofs[0].0, &proofs[0].1, b"another body".into()).unwrap(), 401);
    assert_eq!(post(proofs[2].0, &proofs[2].1, vec![b' '; (1 << 20) + 1]).unwrap(), 413);
    assert_eq!(fetches(), before);
    for (replicas, (header, proof)) in (3..).zip(&proofs) {
        let commit = site.resize(replicas);
        git.push(&site.repo, "main");
        assert_eq!(post(header, proof, body.into()).unwrap(), 202);
        site.until_applied(&commit);
    }

    let mut command = git.grant(site.command());
    command.env("VARVE_CACHE_DIR", site.repo.scratch("second-cache"));
    let standby = site.serve(command, &["--interval", "1h"]);
    assert_eq!(standby.json("/v1/fleet")["fleet"]["role"], "standby");
    let commit = site.resize(7);
    git.push(&site.repo, "main");
    standby.prompt();
    site.until_applied(&commit);
    eventually("the standby shows it", || standby.json("/v1/fleet")["clusters"][0]["released"]["id"] == commit);

    site.repo.write("../webhook-secret", "rotated\n");
    assert_eq!(
        [WEBHOOK_SECRET, "rotated"].map(|secret| post("X-Gitlab-Token", secret, Vec::new()).unwrap()),
        [401, 202]
    );
}

#[test]
fn idle_connections_are_closed_to_make_room_for_a_probe() {
    let site = Site::new(Server::bare(), "crowded", 1);
    let daemon = site.serve(site.command(), &["--read-only"]);
    let connect = |_| {
        let mut stream = TcpStream::connect(&daemon.address).unwrap();
        stream.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0").unwrap();
        stream.read_exact(&mut [0; 9]).unwrap();
        stream
    };
    let mut idle: Vec<TcpStream> = (0..300).map(connect).collect();
    assert_eq!(daemon.get("/healthz").0, 200);
    // Left alone, the server would wait longer than this before it so much as pinged.
    idle[0].set_read_timeout(Some(std::time::Duration::from_secs(20))).unwrap();
    idle[0].read_to_end(&mut Vec::new()).unwrap();
}
