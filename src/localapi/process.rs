//! A child process that cannot outlive this one.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail};

/// A watchdog waits on a pipe from this process, and kills its own process group when the pipe closes.
/// That happens however this process ends, `kill -9` included.
const SUPERVISE: &str = r#"exec 3<&0; (read -r _ <&3; kill -9 0) & exec "$@" </dev/null 3<&-"#;

pub struct Process {
    name: String,
    child: Child,
    log: PathBuf,
    command: Command,
}

impl Process {
    pub fn spawn(program: &Path, arguments: &[impl AsRef<OsStr>], log: &Path) -> Result<Self> {
        let name = program.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let search = std::env::var_os("PATH").unwrap_or_default();
        if !std::env::split_paths(&search).any(|folder| folder.join(program).is_file()) {
            bail!("`{name}` is not on PATH; in varve's repository, `make demo` installs it");
        }
        let output = std::fs::File::create(log)?;
        let mut command = Command::new("sh");
        command.args(["-c", SUPERVISE, "sh"]).arg(program).args(arguments).process_group(0);
        // Settings meant for a real installation must not steer the sandbox.
        for (key, _) in std::env::vars_os().filter(|(key, _)| {
            let key = key.to_string_lossy().to_uppercase();
            ["VARVE_", "ETCD_", "KUBE"].iter().any(|prefix| key.starts_with(prefix)) || key.ends_with("_PROXY")
        }) {
            command.env_remove(key);
        }
        let child = command
            .stdin(Stdio::piped())
            .stdout(output.try_clone()?)
            .stderr(output)
            .spawn()
            .with_context(|| format!("cannot start {name}"))?;
        Ok(Self { name, child, log: log.to_owned(), command })
    }

    /// Kills it, as a power cut would, and starts it again.
    pub fn restart(&mut self) -> Result<()> {
        self.child.wait()?;
        self.child = self.command.spawn().with_context(|| format!("cannot start {}", self.name))?;
        Ok(())
    }

    /// Fails with the end of its log if it has stopped.
    pub fn check(&mut self) -> Result<()> {
        let Some(status) = self.child.try_wait()? else { return Ok(()) };
        let log = std::fs::read_to_string(&self.log).unwrap_or_default();
        let lines: Vec<&str> = log.lines().collect();
        bail!("{} stopped ({status}):\n{}", self.name, lines[lines.len().saturating_sub(10)..].join("\n"))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        if let Err(error) = self.child.wait() {
            tracing::warn!("cannot wait for {}: {error}", self.name);
        }
    }
}
