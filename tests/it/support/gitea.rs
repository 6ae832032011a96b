use std::net::TcpListener;
use std::process::Command;

use reqwest::Method;
use serde_json::{Value, json};

use super::{Background, Repo, eventually, run};

/// A real Gitea on loopback, with user `owner` and the repository `owner/fleet`.
pub struct Gitea {
    pub url: String,
    pub ssh_port: u16,
    pub token: String,
    _process: Background,
    folder: tempfile::TempDir,
}

fn gitea(folder: &std::path::Path) -> Command {
    let mut command = Command::new("gitea");
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", folder);
    command.arg("--work-path").arg(folder).arg("--config").arg(folder.join("app.ini"));
    command
}

fn add_user(folder: &std::path::Path, name: &str) -> String {
    let email = format!("{name}@varve.invalid");
    let arguments = [
        "admin",
        "user",
        "create",
        "--username",
        name,
        "--email",
        &email,
        "--random-password",
        "--must-change-password=false",
        "--access-token",
    ];
    let said = run(gitea(folder).args(arguments)).ok().out;
    said.lines().find(|line| line.starts_with("Access token")).unwrap().rsplit(' ').next().unwrap().to_owned()
}

impl Gitea {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let [port, ssh_port] = [(); 2]
            .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
            .map(|listener| listener.local_addr().unwrap().port());
        let url = format!("http://127.0.0.1:{port}");
        let host_key = folder.path().join("host-key").display().to_string();
        run(Command::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f", &host_key])).ok();
        // The first setting is Gitea's own switch for CI machines, where tests run as root.
        let settings = format!(
            "I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true\n\
             [server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {port}\nROOT_URL = {url}/\nOFFLINE_MODE = true\n\
             START_SSH_SERVER = true\nSSH_LISTEN_HOST = 127.0.0.1\nSSH_PORT = {ssh_port}\nBUILTIN_SSH_SERVER_USER = git\nSSH_SERVER_HOST_KEYS = {host_key}\n\
             [database]\nDB_TYPE = sqlite3\n[security]\nINSTALL_LOCK = true\n[oauth2]\nENABLED = false\n\
             [webhook]\nALLOWED_HOST_LIST = loopback\n[cron.update_checker]\nENABLED = false\n[indexer]\nISSUE_INDEXER_TYPE = db\n[log]\nLEVEL = Warn\n"
        );
        std::fs::write(folder.path().join("app.ini"), settings).unwrap();
        run(gitea(folder.path()).arg("migrate")).ok();
        let token = add_user(folder.path(), "owner");
        let process = Background::spawn(gitea(folder.path()).arg("web"));
        eventually("Gitea listens", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
        let server = Self { url, ssh_port, token, _process: process, folder };
        server.api(Method::POST, "/user/repos", json!({"name": "fleet", "default_branch": "main"}));
        server
    }

    /// Returns the user's token.
    pub fn add_user(&self, name: &str) -> String {
        add_user(self.folder.path(), name)
    }

    pub fn host_key(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("host-key.pub")).unwrap()
    }

    /// Until this is dropped, the server's git waits on a pipe, while its SSH goes on answering.
    pub fn hang(&self) -> impl Drop + use<> {
        struct Pipe {
            path: std::path::PathBuf,
            _open: std::fs::File,
        }
        impl Drop for Pipe {
            fn drop(&mut self) {
                drop(std::fs::remove_file(&self.path));
            }
        }
        let path = self.folder.path().join("data/gitea-repositories/owner/fleet.git/objects/info/alternates");
        run(Command::new("mkfifo").arg(&path)).ok();
        Pipe { _open: std::fs::File::options().read(true).write(true).open(&path).unwrap(), path }
    }

    #[track_caller]
    pub fn api(&self, method: Method, path: &str, body: Value) -> Value {
        let client = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
        let response = client
            .request(method, format!("{}/api/v1{path}", self.url))
            .bearer_auth(&self.token)
            .json(&body)
            .send()
            .unwrap();
        assert!(response.status().is_success(), "{path}: {:?}", response.text());
        response.json().unwrap()
    }

    /// The HTML that Gitea makes of a comment.
    pub fn render(&self, markdown: &str) -> String {
        let request =
            reqwest::blocking::Client::new().post(format!("{}/api/v1/markdown", self.url)).bearer_auth(&self.token);
        request
            .json(&json!({"Text": markdown, "Mode": "comment", "Context": "owner/fleet"}))
            .send()
            .unwrap()
            .text()
            .unwrap()
    }

    pub fn push(&self, repo: &Repo, branch: &str) {
        repo.git(&[
            "push",
            &format!("{}/owner/fleet.git", self.url.replace("://", &format!("://owner:{}@", self.token))),
            branch,
        ]);
        let url = format!("{}/api/v1/repos/owner/fleet/branches/{branch}", self.url);
        eventually("Gitea knows the branch", || reqwest::blocking::get(&url).unwrap().status().is_success());
    }
}
