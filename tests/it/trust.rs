//! Only signed commits are applied. Real git signs them.

use crate::support::{Repo, Server, Site, eventually, run, tool};

fn commit_signed(repo: &Repo, format: &str, key: &str) -> String {
    repo.git(&["add", "--all"]);
    let settings = [
        format!("gpg.format={format}"),
        format!("user.signingkey={key}"),
        "user.name=test".into(),
        "user.email=test@varve.invalid".into(),
    ];
    let mut git = tool("git", repo);
    run(git.args(settings.iter().flat_map(|setting| ["-c", setting])).args([
        "commit",
        "-S",
        "--allow-empty",
        "-m",
        "Edit",
    ]))
    .ok();
    repo.git(&["rev-parse", "HEAD"])
}

#[test]
fn the_daemon_keeps_the_last_signed_commit_in_force() {
    let site = Site::new(Server::bare(), "signed", 1);
    let repo = &site.repo;
    for key in ["../good", "../other"] {
        run(tool("ssh-keygen", repo).args(["-q", "-t", "ed25519", "-N", "", "-f", key])).ok();
    }
    repo.write("../signers", format!("*@varve.invalid namespaces=\"git\" {}", repo.read("../good.pub")));
    let first = commit_signed(repo, "ssh", "../good");
    site.varve(&["apply", "--allowed-signers", "../signers"]).exits(1).says("worktree is not trusted");
    let _daemon = site.daemon(&["--rev", "main", "--allowed-signers", "../signers"]);
    eventually("the signed commit is applied", || site.fleet()["applied"]["commit"] == first);
    let replicas = || site.pool("signed-0", "general")["spec"]["replicas"].take();
    let is_refused = |commit: &str| {
        eventually("the Fleet shows it", || site.fleet().to_string().contains(&format!("{commit} is not trusted")));
        assert_eq!((replicas(), &site.fleet()["applied"]["commit"]), (2.into(), &first.as_str().into()));
    };

    is_refused(&repo.replace("defaults.yaml", "{replicas: 2}", "{replicas: 3}").commit());
    is_refused(&commit_signed(repo, "ssh", "../other"));
    let trees = [&first, "HEAD"].map(|commit| repo.git(&["rev-parse", &format!("{commit}^{{tree}}")]));
    repo.write("../edited", repo.git(&["cat-file", "commit", &first]).replace(&trees[0], &trees[1]) + "\n");
    let edited = repo.git(&["hash-object", "-t", "commit", "-w", "../edited"]);
    repo.git(&["update-ref", "refs/heads/main", &edited]);
    is_refused(&edited);

    site.server.patch(
        "MachineDeployment",
        "signed-0",
        "signed-0-general",
        serde_json::json!({"spec": {"replicas": 1}}),
    );
    eventually("the last good commit still heals", || replicas() == 2);
    commit_signed(repo, "ssh", "../good");
    eventually("the next signed commit is applied", || replicas() == 3);
}

#[test]
fn a_gpg_signature_counts_only_while_its_key_is_trusted() {
    let site = Site::new(Server::bare(), "pgp", 1);
    let gpg = |arguments: &[&str]| run(tool("gpg", &site.repo).arg("--batch").args(arguments)).ok().out;
    for name in ["good@varve.invalid", "other@varve.invalid"] {
        gpg(&["--passphrase", "", "--quick-generate-key", name, "ed25519", "sign"]);
    }
    let commits = ["good@varve.invalid", "other@varve.invalid"].map(|key| commit_signed(&site.repo, "openpgp", key));
    gpg(&["--output", "../binary", "--export", "good@varve.invalid"]);
    site.repo.write("../armored", gpg(&["--armor", "--export", "good@varve.invalid"]));
    let listing = gpg(&["--with-colons", "--list-keys", "good@varve.invalid"]);
    let fingerprint = listing.lines().find_map(|line| line.strip_prefix("fpr")).unwrap().trim_matches(':');
    let revocation = site.repo.read(&format!("../.gnupg/openpgp-revocs.d/{fingerprint}.rev"));
    site.repo.write("../revocation", revocation.replace(":-----BEGIN", "-----BEGIN"));
    gpg(&["--import", "../revocation"]);
    gpg(&["--output", "../revoked", "--export", "good@varve.invalid"]);
    run(tool("gpgconf", &site.repo).args(["--kill", "all"])).ok();

    for (commit, keyring, code) in
        [(0, "../binary", 0), (0, "../armored", 0), (1, "../binary", 1), (0, "../revoked", 1), (0, "../absent", 2)]
    {
        site.varve(&["apply", "--dry-run", "--rev", &commits[commit], "--gpg-keyring", keyring]).exits(code);
    }
}
