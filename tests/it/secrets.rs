//! Secrets from files made by the real sops and age, and that none of them leaks.

use base64::prelude::*;
use serde_json::{Value, json};

use crate::support::{AgeKey, Background, GitServer, Proxy, Repo, Server, Site, eventually, run, run_with_input, tool};

const FILE: &str = "secrets/a.sops.yaml";
const PATCH: &str =
    "talos: {patches: {login: {machine: {registries: {config: {r: {auth: {password: '${secrets.a}'}}}}}}}}\n";

fn with_key(prefix: &str, clusters: usize) -> (Site, AgeKey) {
    let mut site = Site::new(Server::bare(), prefix, clusters);
    let key = AgeKey::new(&site.repo, "key");
    site.env.push(("SOPS_AGE_KEY_FILE", key.file.clone().into()));
    (site, key)
}

#[test]
fn whatever_sops_writes_is_read() {
    let (site, key) = with_key("sops", 1);
    let plain = "# top\ntext: 'a: \"b\"'\nint: 42\nfloat: 1.5\nbool: true\nempty: ''\nnothing: null\ndate: 2026-01-02\n\
                 time: 2026-01-02T03:04:05Z\nhex: 0x1F\nbig: 1e3\nlist:\n  # inside\n  - one # beside\n  - {deep: two}\nlines: |\n  é\n  b\nz_unencrypted: 7\n";
    let expected =
        json!({"text": "a: \"b\"", "int": "42", "float": "1.5", "bool": "true", "empty": "", "lines": "é\nb\n"});
    let from = |file: &str| -> Value {
        expected.as_object().unwrap().keys().map(|name| (name, json!({"sops": file, "key": name}))).collect()
    };
    let as_json = serde_yaml::from_str::<Value>(plain).unwrap().to_string();
    for (file, text, rule) in [
        (FILE, plain, ""),
        (FILE, plain, "encrypted_regex: '^(text|lines)$'"),
        (FILE, plain, "encrypted_regex: '^(text|lines|int|float|bool|empty)$', mac_only_encrypted: true"),
        (FILE, &format!("first: 1\n---\n{plain}---\nlast: [1]\n"), ""),
        ("secrets/a.json", &as_json, ""),
        ("secrets/a.json", &as_json, "encrypted_regex: '^text$'"),
    ] {
        key.sops(&site.repo, file, text, rule);
        site.use_secrets("sops-0", from(file));
        site.apply().ok();
        assert_eq!(site.secret("sops-0", "out"), expected, "{file} {rule}");
        site.varve(&["apply"]).ok().says("0 objects written");
    }
    key.sops(&site.repo, FILE, plain, "");
    site.use_secrets(
        "sops-0",
        json!({"one": {"sops": FILE, "key": "list[0]"}, "two": {"sops": FILE, "key": "list[1].deep"}}),
    );
    site.apply().ok();
    assert_eq!(site.secret("sops-0", "out"), json!({"one": "one", "two": "two"}));
}

#[test]
fn a_bad_mac_or_a_wrong_key_blocks_only_the_clusters_that_need_the_secret() {
    let (mut site, key) = with_key("mac", 2);
    key.sops(&site.repo, FILE, "a: one\nb: two\nc_unencrypted: three\n", "");
    site.use_secrets("mac-0", json!({"a": {"sops": FILE, "key": "a"}}));
    site.apply().ok();
    let good = site.repo.read(FILE);
    site.repo.replace("defaults.yaml", "{replicas: 2}", "{replicas: 3}");
    let assert_blocked = |site: &Site, why: &str| {
        let report = site.apply().exits(1).says(why).says(FILE);
        assert_eq!(
            [&report.cluster("mac-0")["reason"], &report.cluster("mac-1")["reason"]],
            ["SecretUnavailable", "InSync"]
        );
        assert_eq!(site.secret("mac-0", "out"), json!({"a": "one"}));
        site.varve(&["secret", "check"]).exits(1).says(why);
    };
    let without_b: String =
        good.lines().filter(|line| !line.starts_with("b: ")).flat_map(|line| [line, "\n"]).collect();
    for tampered in [good.replace("three", "four"), without_b] {
        site.repo.write(FILE, tampered);
        assert_blocked(&site, "does not match its MAC");
    }
    site.repo.write(FILE, &good);
    site.env = vec![("SOPS_AGE_KEY_FILE", AgeKey::new(&site.repo, "other").file.into())];
    assert_blocked(&site, "none of the age keys opens it");
    site.env.clear();
    assert_blocked(&site, "found no age key");

    site.varve(&["secret", "check", "--age-key-file", "../key"]).ok();
    run(site.command().args(["secret", "check"]).env("SOPS_AGE_KEY", site.repo.read("../key"))).ok();
    site.repo.write("../config/sops/age/keys.txt", site.repo.read("../key"));
    run(site.command().args(["secret", "check"]).env("XDG_CONFIG_HOME", site.repo.scratch("config"))).ok();

    site.repo.write(FILE, good.replace("    age:", "    pgp:"));
    site.varve(&["validate"]).exits(1).says("encrypted to pgp, and varve reads only plain age");
}

#[test]
fn age_files_and_inline_values_are_encrypted_read_and_rekeyed() {
    let (mut site, key) = with_key("age", 1);
    site.repo.append("varve.yaml", &format!("secrets: {{recipients: [{}]}}\n", key.recipient));
    key.age(&site.repo, "binary.age", "one\n", &[]);
    key.age(&site.repo, "armored.age", "two", &["--armor"]);
    let inline = run_with_input(site.command().args(["secret", "encrypt"]), "three\n").ok().out;
    assert_eq!(run_with_input(tool("age", &site.repo).args(["-d", "-i", "../key"]), &inline).ok().out, "three");
    site.use_secrets(
        "age-0",
        json!({"a": {"age": "binary.age"}, "b": {"age": "armored.age"}, "c": {"inline": inline}}),
    );
    site.repo.append("clusters/age-0.yaml", "# stays\n");
    site.apply().ok();
    assert_eq!(site.secret("age-0", "out"), json!({"a": "one\n", "b": "two", "c": "three"}));

    let next = AgeKey::new(&site.repo, "next");
    site.repo.replace("varve.yaml", &key.recipient, &next.recipient).commit();
    run(site.repo.command().args(["secret", "rekey", "--age-key-file", "../next"]))
        .exits(1)
        .says("nothing was changed");
    assert_eq!(site.repo.git(&["status", "--short"]), "");
    site.varve(&["secret", "rekey"]).ok().says("rewrote 3 files");
    site.varve(&["secret", "check"]).exits(1).says("0 of 3 secrets");
    site.env = vec![("SOPS_AGE_KEY_FILE", next.file.into())];
    site.varve(&["apply"]).ok().says("0 objects written");
    assert!(site.repo.read("clusters/age-0.yaml").ends_with("# stays\n"));
}

#[test]
fn a_value_reaches_machines_only_with_its_revision() {
    let (site, key) = with_key("rev", 1);
    let file = "clusters/rev-0.yaml";
    key.sops(&site.repo, FILE, "a: one\n", "");
    site.repo.append(file, &format!("{PATCH}secrets: {{a: {{sops: {FILE}, key: a}}}}\n"));
    site.varve(&["validate"]).exits(1).says("would stand in plain text in a Talos").says(file);
    site.repo.replace(file, "key: a", "key: a, allowInObjects: true, revision: 1");
    site.apply().ok();
    let config = || site.server.get("TalosControlPlane", "rev-0", "rev-0-control-plane")["spec"].to_string();
    assert!(config().contains(r#"password: \"one\""#) || config().contains("password: one"), "{}", config());
    let before = site.versions();

    key.sops(&site.repo, FILE, "a: one\n", "");
    site.varve(&["apply"]).ok().says("0 objects written");
    site.repo.commit();
    key.sops(&site.repo, FILE, "a: two\n", "");
    let preview = || site.repo.varve(&["preview", "--base", "main", "-o", "json"]).ok();
    assert_eq!(preview().json()["secrets"][0]["held"], true);
    assert_eq!(site.apply().exits(1).says("raise its `revision`").cluster("rev-0")["reason"], "SecretChanged");
    assert_eq!(site.versions(), before);

    // Healing another field would carry the value in.
    let resize = |replicas: u32| {
        site.server.patch("TalosControlPlane", "rev-0", "rev-0-control-plane", json!({"spec": {"replicas": replicas}}))
    };
    resize(0);
    assert_eq!(site.apply().exits(1).cluster("rev-0")["reason"], "SecretChanged");
    assert!(!config().contains("password: two"));
    resize(1);

    site.repo.replace(file, "revision: 1", "revision: 2");
    assert_eq!([&preview().cluster("rev-0")["impact"], &preview().json()["secrets"][0]["impact"]], ["replace"; 2]);
    assert_eq!(site.apply().ok().cluster("rev-0")["impact"], "replace");
    assert!(config().contains("password: two"));
}

#[test]
fn while_a_change_waits_a_cluster_still_grows_and_takes_new_credentials() {
    let (site, key) = with_key("wait", 1);
    let file = "clusters/wait-0.yaml";
    key.sops(&site.repo, FILE, "a: one\nb: first\n", "");
    site.repo.append(file, &format!(
        "{PATCH}secrets: {{a: {{sops: {FILE}, key: a, allowInObjects: true, revision: 1}}, b: {{sops: {FILE}, key: b}}}}\n\
         infrastructure: {{credentials: {{url: u, token: t1, secret: '${{secrets.b}}'}}}}\n\
         maintenance: {{windows: {{rare: {{start: '0 2 29 2 *', duration: 1m}}}}}}\n"
    ));
    site.apply().ok();
    key.sops(&site.repo, FILE, "a: two\nb: second\n", "");
    site.repo
        .replace(file, "revision: 1", "revision: 2")
        .replace(file, "t1", "t2")
        .append(file, "pools: {general: {replicas: 3}}\n");
    assert_eq!(site.apply().ok().cluster("wait-0")["reason"], "WaitingForWindow");
    let spec = site.server.get("TalosControlPlane", "wait-0", "wait-0-control-plane")["spec"].take();
    assert!(spec.to_string().contains("password: one"), "{spec}");
    assert_eq!(site.pool("wait-0", "general")["spec"]["replicas"], 3);
    assert_eq!(site.secret("wait-0", "proxmox-credentials"), json!({"url": "u", "token": "t2", "secret": "second"}));

    site.server.patch("Secret", "wait-0", "proxmox-credentials", json!({"stringData": {"note": "theirs"}}));
    key.sops(&site.repo, FILE, "a: two\nb: third\n", "");
    site.apply().ok();
    assert_eq!(site.secret("wait-0", "proxmox-credentials")["secret"], "third");
}

#[test]
fn back_ends_credentials_are_written_shared_rotated_and_kept() {
    let (site, key) = with_key("cred", 10);
    site.server.create("Namespace", "", "cred-shared", json!({}));
    site.server.create("Secret", "cred-shared", "source", json!({"stringData": {"token": "mine"}}));
    key.sops(&site.repo, FILE, "a: one\n", "");
    let secrets = format!("secrets: {{a: {{sops: {FILE}, key: a}}, b: {{kubernetes: source, key: token}}}}\n");
    let credentials =
        "infrastructure: {credentials: {url: 'https://127.0.0.1', token: '${secrets.b}', secret: '${secrets.a}'}}\n";
    for name in ["cred-0", "cred-1"] {
        site.repo.append(&format!("clusters/{name}.yaml"), &format!("namespace: cred-shared\n{secrets}{credentials}"));
    }
    site.repo.append("clusters/cred-9.yaml", &secrets).replace(
        "clusters/cred-9.yaml",
        "tenant}",
        "tenant, talosconfig: '${secrets.a}'}",
    );
    site.apply().ok();
    let shared = || site.secret("cred-shared", "proxmox-credentials");
    assert_eq!(shared(), json!({"url": "https://127.0.0.1", "token": "mine", "secret": "one"}));
    assert_eq!(site.secret("seam-tenant-cred-9", "seam-mc-cred-9-talosconfig"), json!({"talosconfig": "one"}));

    let before = site.versions();
    key.sops(&site.repo, FILE, "a: two\n", "");
    site.apply().ok();
    assert_eq!((&shared()["secret"], site.versions()), (&json!("two"), before));
    site.repo.remove("clusters/cred-0.yaml").replace("clusters/cred-1.yaml", credentials, "");
    site.apply().ok();
    assert_eq!(shared()["secret"], "two");
}

#[test]
fn a_cluster_reads_only_what_it_is_granted_and_ciphertext_is_never_rendered() {
    let site = Site::new(Server::bare(), "c", 1);
    let (repo, key) = (&site.repo, AgeKey::new(&site.repo, "key"));
    for customer in ["k0", "k0x"] {
        key.sops(repo, &format!("secrets/{customer}/a.yaml"), "a: one\n", "");
    }
    std::os::unix::fs::symlink("../k0x/a.yaml", repo.root.join("secrets/k0/link.yaml")).unwrap();
    let is_allowed = |kind: &str, place: &str| {
        site.use_secrets("c-0", json!({"a": {kind: place, "key": "a"}}));
        let run = repo.varve(&["validate"]);
        run.code == 0 || run.says("may not read secrets").code == 0
    };
    assert!(is_allowed("kubernetes", "c-0/a") && !is_allowed("kubernetes", "other/a"));
    let grant = "{files: ['secrets/{customer}'], vault: ['kv/{customer}'], namespaces: [other]}";
    repo.append("varve.yaml", &format!("secrets: {{access: [{grant}, {{select: {{customer: k1}}, vault: [kv]}}]}}\n"));
    for (kind, place, expected) in [
        ("sops", "secrets/k0/a.yaml", true),
        ("sops", "secrets/k0x/a.yaml", false),
        ("sops", "secrets/k0/../k0x/a.yaml", false),
        ("sops", "secrets/k0/link.yaml", false),
        ("vault", "kv/k0/a", true),
        ("vault", "kv/k1/a", false),
        ("kubernetes", "other/a", true),
        ("kubernetes", "c-0/a", false),
    ] {
        assert_eq!(is_allowed(kind, place), expected, "{place}");
    }

    let repo = Repo::generated("c", 1);
    key.sops(&repo, FILE, "machine: {token: one}\n", "");
    repo.append("clusters/c-0.yaml", &format!("talos: {{patches: {{p: {{$file: {FILE}}}}}}}\n"));
    repo.varve(&["render"]).exits(1).says("this is SOPS ciphertext");
}

#[test]
fn a_canary_shows_nowhere_even_when_the_server_echoes_it() {
    const CANARY: &str = "CANARY/7f3a9c41e5d8b206";
    let (mut site, key) = with_key("leak", 3);
    site.env.extend([("VARVE_LOG", "trace".into()), ("TMPDIR", site.repo.scratch("").into())]);
    key.sops(&site.repo, FILE, &format!("a: {CANARY}\n"), "");
    let git = GitServer::start(&site.repo);
    site.repo.commit();
    let declared = format!("secrets: {{a: {{sops: {FILE}, key: a, allowInObjects: true}}}}\n");
    site.repo.append("clusters/leak-0.yaml", &format!("{PATCH}{declared}"));
    site.use_secrets("leak-0", json!({"a": {"sops": FILE, "key": "a", "allowInObjects": true}}));
    // The server refuses both, and quotes the value.
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: a}, immutable: '${secrets.a}'}";
    let service = "{apiVersion: v1, kind: Service, metadata: {name: a}, spec: {type: '${secrets.a}'}}";
    site.repo.append("clusters/leak-1.yaml", &format!("{declared}objects: {{a: {secret}}}\n"));
    site.repo.append("clusters/leak-2.yaml", &format!("{declared}objects: {{a: {service}}}\n"));
    site.repo.commit();
    git.push(&site.repo, "main");

    let mut seen = String::new();
    let mut look = |commands: &[&str]| {
        for arguments in commands {
            let run = site.varve(&arguments.split(' ').collect::<Vec<_>>());
            assert!(run.code < 2, "{run:?}");
            seen += &(run.out + &run.err);
        }
    };
    look(&["apply --dry-run", "apply", "apply -o json", "validate", "render", "render --spec", "explain leak-0"]);
    look(&["preview --base HEAD~", "preview --base HEAD~ -o html", "secret check", "status -o json", "status leak-1"]);
    assert_eq!(site.secret("leak-0", "out")["a"], CANARY);
    site.server.patch("Secret", "leak-0", "out", json!({"stringData": {"a": format!("{CANARY}!"), "b": CANARY}}));
    let moved =
        json!([{"op": "add", "path": "/spec/controlPlaneConfig/controlplane/strategicPatches/-", "value": CANARY}]);
    site.server.patch("TalosControlPlane", "leak-0", "leak-0-control-plane", moved);
    look(&["drift", "drift -o json", "drift -o html", "drift -o junit"]);

    let mut daemon = Background::spawn(git.grant(site.command()).arg("run"));
    eventually("the Secret is healed", || site.secret("leak-0", "out")["a"] == CANARY);
    daemon.until_logged("its message is withheld");
    daemon.terminate();
    seen += &daemon.log();
    seen.extend(["ManagedCluster", "Fleet", "Event"].map(|kind| site.server.get(kind, &site.system, "").to_string()));
    let forms = (0..3).map(|skip| BASE64_STANDARD.encode(&CANARY[skip..skip + 18])).chain([CANARY.into()]);
    for form in forms {
        assert_eq!(seen.lines().find(|line| line.contains(&form)), None);
        run(tool("grep", &site.repo).args(["-rlF", &form, ".."])).exits(1);
    }
}

#[test]
fn only_the_secrets_that_varve_renders_are_downloaded() {
    let (site, name) = (Site::new(Server::bare(), "discreet", 1), "discreet-0");
    let own = "objects: {own: {apiVersion: v1, kind: Secret, metadata: {name: own}, stringData: {a: mine}}}\n";
    site.repo.append("clusters/discreet-0.yaml", own).commit();
    let [before, after] = ["a stranger's key", "a stranger's new key"].map(|text| BASE64_STANDARD.encode(text));
    site.server.create("Secret", "default", "discreet-stranger", json!({"data": {"a": before}}));
    let proxy = Proxy::start(&site);
    for command in ["apply", "drift"] {
        run(proxy.command(&site).arg(command)).ok();
    }

    let daemon = site.serve(proxy.command(&site), &["--interval", "1h", "--rev", "main"]);
    daemon.until_all_rest();
    let value = || site.server.get("Secret", name, "own")["data"]["a"].take();
    let mine = value();
    site.server.patch("Secret", "default", "discreet-stranger", json!({"data": {"a": after}}));
    site.server.patch("Secret", name, "own", json!({"data": {"a": "ZWRpdGVk"}}));
    eventually("its own is healed", || value() == mine);
    site.server.delete("Secret", name, "own");
    eventually("and made again", || value() == mine);

    let received = proxy.received();
    assert!(received.contains(mine.as_str().unwrap()));
    assert!(!received.contains(&before) && !received.contains(&after));
}
