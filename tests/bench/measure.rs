//! Timing a process, and printing a result beside its target.

use std::process::{Command, Stdio};
use std::time::Instant;

#[derive(Clone, Copy)]
pub struct Cost {
    pub seconds: f64,
    /// Peak resident memory.
    pub mebibytes: f64,
}

/// The argument that makes this program measure another.
pub const HELPER: &str = "measure";

/// From start to exit, with its output discarded. It must succeed.
///
/// A child's peak memory starts at its parent's, so a fresh copy of this program is the parent.
pub fn once(command: &mut Command) -> Cost {
    let mut helper = Command::new(std::env::current_exe().unwrap());
    helper
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .current_dir(command.get_current_dir().unwrap_or("/".as_ref()));
    helper.envs(command.get_envs().filter_map(|(key, value)| Some((key, value?))));
    let answer =
        crate::support::run(helper.arg(HELPER).arg(command.get_program()).args(command.get_args())).ok().json();
    Cost { seconds: answer[0].as_f64().unwrap(), mebibytes: answer[1].as_f64().unwrap() }
}

#[expect(clippy::zombie_processes, reason = "wait4 reaps it")]
pub fn help(command: &[String]) {
    let started = Instant::now();
    let child = Command::new(&command[0]).args(&command[1..]).stdout(Stdio::null()).spawn().unwrap();
    // SAFETY: the structure is plain numbers, and both pointers outlive the call.
    let (status, usage) = unsafe {
        let (mut status, mut usage) = (0, std::mem::zeroed::<libc::rusage>());
        libc::wait4(child.id() as libc::pid_t, &mut status, 0, &mut usage);
        (status, usage)
    };
    assert_eq!(status, 0, "{command:?}");
    println!("[{}, {}]", started.elapsed().as_secs_f64(), usage.ru_maxrss as f64 / 1024.0);
}

pub fn middle(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub fn median(runs: usize, mut job: impl FnMut() -> Cost) -> Cost {
    let (seconds, mebibytes) = (0..runs).map(|_| job()).map(|cost| (cost.seconds, cost.mebibytes)).unzip();
    Cost { seconds: middle(seconds), mebibytes: middle(mebibytes) }
}

pub fn show(job: &str, cost: Cost) -> Cost {
    println!("{job:<58} {:>8.3} s {:>6.0} MiB", cost.seconds, cost.mebibytes);
    cost
}

pub fn at_least(what: &str, value: f64, target: f64) {
    println!("  {what:<56} {value:>8.2}   at least {target}: {}", if value >= target { "met" } else { "MISSED" });
}

pub fn at_most(what: &str, value: f64, target: f64) {
    println!("  {what:<56} {value:>8.2}   at most {target}: {}", if value <= target { "met" } else { "MISSED" });
}
