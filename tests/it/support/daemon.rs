use std::process::Command;

use reqwest::blocking::Client;
use serde_json::Value;

use super::{Background, Run, Site, eventually, run, varve};

pub const WEBHOOK_SECRET: &str = "canary-webhook-secret";

/// `varve run` with its servers on a free port of loopback.
pub struct Daemon {
    pub process: Background,
    pub address: String,
    pub client: Client,
}

impl std::ops::Deref for Daemon {
    type Target = Background;

    fn deref(&self) -> &Background {
        &self.process
    }
}

impl Site {
    /// It takes webhooks, and is ready when this returns.
    pub fn serve(&self, mut command: Command, arguments: &[&str]) -> Daemon {
        self.repo.write("../webhook-secret", WEBHOOK_SECRET);
        command.env("VARVE_LISTEN", "0").env("VARVE_WEBHOOK_SECRET_FILE", self.repo.scratch("webhook-secret"));
        let process = Background::spawn(command.arg("run").args(arguments));
        let address = process.address("the API and the fleet page");
        let daemon = Daemon { process, address, client: Client::builder().no_proxy().build().unwrap() };
        eventually("the daemon is ready", || daemon.get("/readyz").0 == 200);
        daemon
    }
}

impl Daemon {
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        let response = self.client.get(self.url() + path).send().unwrap();
        (response.status().as_u16(), response.text().unwrap())
    }

    pub fn json(&self, path: &str) -> Value {
        serde_json::from_str(&self.get(path).1).unwrap_or_default()
    }

    /// `series` is a metric's name and its labels, as they are printed.
    pub fn metric(&self, series: &str) -> Option<f64> {
        self.get("/metrics").1.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    /// As GitLab does.
    pub fn prompt(&self) {
        let request = self.client.post(self.url() + "/webhook").header("X-Gitlab-Token", WEBHOOK_SECRET);
        assert_eq!(request.send().unwrap().status(), 202);
    }

    /// With no kubeconfig and no repository.
    pub fn ask(&self, arguments: &[&str]) -> Run {
        run(varve().current_dir("/").args(arguments).args(["--server", &self.url()]))
    }

    /// Returns once two passes in a row have looked at no cluster.
    pub fn until_all_rest(&self) {
        let counts =
            || ["varve_pass_duration_seconds_count", "varve_clusters_planned_total"].map(|it| self.metric(it).unwrap());
        let mut since = counts();
        eventually("every cluster rests", || {
            let now = counts();
            if now[1] != since[1] {
                since = now;
            } else if now[0] < since[0] + 2.0 {
                self.prompt();
            }
            now[0] >= since[0] + 2.0
        });
    }
}
