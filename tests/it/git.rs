//! Reading an inventory from wherever it is.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use crate::support::{GitServer, Gitea, Repo, Run, run};

fn cores(run: Run) -> serde_json::Value {
    run.ok().json()[0]["machine.cores"].take()
}

const LIST: [&str; 5] = ["list", "-o", "json", "--columns", "machine.cores"];

#[test]
fn branches_tags_commits_and_subfolders_read_the_same_locally_and_remotely() {
    let repo = Repo::generated("c", 1);
    fs::create_dir(repo.root.join("infra")).unwrap();
    repo.commit();
    repo.git(&[
        "mv",
        "varve.yaml",
        "defaults.yaml",
        "clusters",
        "customers",
        "environments",
        "providers",
        "sites",
        "infra",
    ]);
    let first = repo.commit();
    repo.git(&["tag", "--annotate", "v1", "--message", "v1"]);
    repo.git(&["switch", "--create", "side"]);
    repo.replace("infra/defaults.yaml", "cores: 2", "cores: 3").commit();
    repo.git(&["switch", "main"]);
    repo.replace("infra/defaults.yaml", "cores: 2", "cores: 4").commit();
    repo.replace("infra/defaults.yaml", "cores: 4", "cores: 5");
    let git = GitServer::start(&repo);
    git.push(&repo, "refs/*:refs/*");

    let list = |mut command: Command, rev: &[&str]| run(command.args(LIST).args(["--path", "infra"]).args(rev));
    for (rev, expected) in [("v1", 2), (&first, 2), (&first[..9], 2), ("side", 3), ("main", 4), ("refs/heads/side", 3)]
    {
        assert_eq!(cores(list(repo.command(), &["--rev", rev])), expected, "{rev}");
        assert_eq!(cores(list(git.grant(repo.command()), &["--rev", rev])), expected, "{rev}");
    }
    assert_eq!(cores(list(repo.command(), &[])), 5);
    assert_eq!(cores(list(git.grant(repo.command()), &[])), 4);
    assert_eq!(cores(list(repo.command(), &["--repo", "../served/fleet.git"])), 4);
    assert_eq!(cores(repo.varve(&[&LIST[..], &["--repo", "infra", "--rev", "side"]].concat())), 3);

    git.push(&repo, ":side");
    list(git.grant(repo.command()), &["--rev", "side"]).exits(2).says("no branch or tag `side`");
}

#[test]
fn https_needs_the_token_and_the_ca_and_never_shows_the_token() {
    let repo = Repo::generated("c", 1);
    let git = GitServer::start(&repo);
    repo.commit();
    git.push(&repo, "main");
    let validate = || {
        let mut command = git.grant(repo.command());
        command.arg("validate");
        command
    };
    run(validate().env_remove("VARVE_GIT_CA_FILE")).exits(2).says("certificate");
    run(validate().env_remove("VARVE_GIT_TOKEN")).exits(2).says("asks for a token");
    run(validate().env("VARVE_GIT_TOKEN", "canary-wrong")).exits(2).omits("canary");
    run(validate().env("VARVE_REPO", git.url.replace("://", "://me:canary-wrong@")).env_remove("VARVE_GIT_TOKEN"))
        .exits(2)
        .omits("canary");
    fs::write(repo.scratch("token"), "\n").unwrap();
    run(validate().args(["--git-token-file", "../token"])).exits(2).says("../token is empty");
    fs::write(repo.scratch("token"), format!("{}\n", GitServer::TOKEN)).unwrap();
    run(validate().env_remove("VARVE_GIT_TOKEN").args(["--git-token-file", "../token"])).ok();
}

#[test]
fn a_deleted_or_corrupt_cache_recovers() {
    let repo = Repo::generated("c", 1);
    let git = GitServer::start(&repo);
    repo.commit();
    git.push(&repo, "main");
    let check = || assert_eq!(cores(run(git.grant(repo.command()).args(LIST))), 2);
    check();
    let damages: [fn(Vec<u8>) -> Vec<u8>; 3] = [
        |_| Vec::new(),
        |bytes| bytes[..bytes.len() / 2].to_vec(),
        |bytes| bytes.iter().enumerate().map(|(at, byte)| if at > bytes.len() / 2 { !byte } else { *byte }).collect(),
    ];
    for pattern in ["*.pack", "*.idx", "HEAD", "config", "main"] {
        for damage in damages {
            let files =
                run(Command::new("find").arg(repo.scratch("cache")).args(["-type", "f", "-name", pattern])).ok().out;
            assert_ne!(files, "", "{pattern}");
            for file in files.lines() {
                let bytes = fs::read(file).unwrap();
                fs::remove_file(file).unwrap();
                fs::write(file, damage(bytes)).unwrap();
            }
            check();
        }
    }
    fs::remove_dir_all(repo.scratch("cache")).unwrap();
    check();
}

#[test]
fn ssh_needs_the_key_and_a_known_host_and_gives_up_on_a_server_that_hangs() {
    let repo = Repo::generated("c", 1);
    repo.commit();
    let gitea = Gitea::start();
    gitea.push(&repo, "main");
    let path = |name: &str| repo.scratch(name).display().to_string();
    let public = |key: &str| {
        run(Command::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f", &path(key)])).ok();
        fs::read_to_string(path(&format!("{key}.pub"))).unwrap()
    };
    gitea.api(reqwest::Method::POST, "/user/keys", serde_json::json!({"title": "varve", "key": public("user")}));
    for (name, key) in [("host.known", gitea.host_key()), ("stranger.known", public("stranger"))] {
        fs::write(path(name), format!("[127.0.0.1]:{} {key}", gitea.ssh_port)).unwrap();
    }

    let url = format!("ssh://git@127.0.0.1:{}/owner/fleet.git", gitea.ssh_port);
    let validate = |key: &str, known: &str| {
        let mut command = repo.command();
        command.args(["validate", "--repo", &url, "--ssh-key", &path(key), "--ssh-known-hosts", &path(known)]);
        command.env("VARVE_CACHE_DIR", path("someone's cache"));
        command
    };
    let hanging = gitea.hang();
    run(validate("user", "host.known").arg("--git-timeout=3s")).exits(2).says("it took more than 3s");
    drop(hanging);
    run(&mut validate("user", "host.known")).ok().says("1 cluster is valid");
    run(&mut validate("stranger", "host.known")).exits(2).says("refused the SSH key");
    run(&mut validate("user", "stranger.known")).exits(2);
}

#[test]
fn submodules_and_links_that_leave_the_repository_are_errors() {
    let repo = Repo::generated("c", 1);
    let both = |code: i32, text: &str| {
        repo.varve(&["validate"]).exits(code).says(text);
        repo.varve(&["validate", "--rev", &repo.commit()]).exits(code).says(text);
    };
    fs::rename(repo.root.join("sites"), repo.root.join("places")).unwrap();
    symlink("places", repo.root.join("sites")).unwrap();
    both(0, "1 cluster is valid");

    fs::create_dir(repo.scratch("outside")).unwrap();
    for target in [repo.scratch("outside"), "../../outside".into(), "../.git".into(), ".".into(), "nowhere".into()] {
        symlink(&target, repo.root.join("clusters/more")).unwrap();
        both(1, "cannot read `clusters/more`");
        repo.remove("clusters/more");
    }

    repo.write(".gitmodules", "[submodule \"more\"]\n\tpath = clusters/more\n\turl = ../more\n");
    fs::create_dir(repo.root.join("clusters/more")).unwrap();
    repo.git(&["update-index", "--add", "--cacheinfo", &format!("160000,{},clusters/more", repo.commit())]);
    both(1, "is a git submodule");
}
