//! Times the release binary on a generated fleet. `make bench ARGS=10000` sets its size.

#[allow(dead_code, unused_imports, reason = "shared with the tests, which use all of it")]
#[path = "it/support/mod.rs"]
mod support;

use std::process::Command;
use std::time::{Duration, Instant};

use support::{Repo, Server, Site, run};

const RUNS: usize = 7;

fn median(mut job: impl FnMut()) -> Duration {
    let mut times: Vec<Duration> = (0..RUNS)
        .map(|_| {
            let start = Instant::now();
            job();
            start.elapsed()
        })
        .collect();
    times.sort();
    times[RUNS / 2]
}

fn main() {
    let clusters = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(1000);
    let repo = Repo::generated("bench", clusters);
    repo.commit();
    let time =
        |job: &str, arguments: &[&str]| println!("{job:<34} {:>8.2?}", median(|| drop(repo.varve(arguments).ok())));
    println!("{clusters} clusters, median of {RUNS} runs");
    time("validate", &["validate"]);
    time("render", &["render"]);
    time("render, from a commit", &["render", "--rev", "HEAD"]);
    repo.replace("defaults.yaml", "version: v1.11.6", "version: v1.12.6");
    time("preview of a fleet-wide edit", &["preview", "--base", "main", "-o", "markdown"]);
    repo.git(&["checkout", "."]);

    let site = Site::of(Server::bare(), "bench", repo);
    let rendered = site.repo.write("rendered", site.repo.varve(&["render"]).ok().out).root.join("rendered");
    let once = |job: &str, command: &mut Command| {
        let start = Instant::now();
        let code = run(command).code;
        println!("{job:<34} {:>8.1?}  (one run, exit {code})", start.elapsed());
        start.elapsed()
    };
    once("first apply", site.command().arg("apply"));
    once("apply with nothing to do", site.command().arg("apply"));
    let drift = median(|| drop(site.varve(&["drift"]).ok()));
    println!("{:<34} {drift:>8.1?}", "drift");
    let diff = once(
        "kubectl diff --server-side",
        site.server.kubectl().args(["diff", "--server-side", "--force-conflicts", "-f"]).arg(rendered),
    );
    println!("drift is {:.1} times faster", diff.as_secs_f64() / drift.as_secs_f64());
}
