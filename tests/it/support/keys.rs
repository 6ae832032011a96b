use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use super::{Repo, Run, run};

/// A program cut off from the developer's own keys and settings.
pub fn tool(program: &str, repo: &Repo) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", repo.scratch(""));
    command.env("SOPS_DISABLE_VERSION_CHECK", "1").current_dir(&repo.root);
    command
}

pub fn run_with_input(command: &mut Command, input: &str) -> Run {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input.as_bytes()).unwrap();
    std::io::Seek::rewind(&mut file).unwrap();
    run(command.stdin(Stdio::from(file)))
}

/// A key made by the real age-keygen, which encrypts with the real sops and age.
pub struct AgeKey {
    pub file: PathBuf,
    pub recipient: String,
}

impl AgeKey {
    pub fn new(repo: &Repo, name: &str) -> Self {
        let file = repo.scratch(name);
        run(tool("age-keygen", repo).arg("-o").arg(&file)).ok();
        Self { recipient: run(tool("age-keygen", repo).arg("-y").arg(&file)).ok().out.trim().into(), file }
    }

    /// `rule` holds more settings for its creation rule.
    pub fn sops(&self, repo: &Repo, path: &str, plain: &str, rule: &str) {
        let config = repo.scratch("sops.yaml");
        std::fs::write(&config, format!("creation_rules: [{{age: {}, {rule}}}]", self.recipient)).unwrap();
        let mut sops = tool("sops", repo);
        sops.arg("--config").arg(config).args(["encrypt", "--filename-override", path]);
        repo.write(path, run_with_input(&mut sops, plain).ok().out);
    }

    pub fn age(&self, repo: &Repo, path: &str, plain: &str, flags: &[&str]) {
        run_with_input(tool("age", repo).args(["-r", &self.recipient, "-o", path]).args(flags), plain).ok();
    }
}
