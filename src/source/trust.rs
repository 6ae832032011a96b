//! Accepting only commits that a trusted key has signed. OpenSSH and GnuPG do the verifying.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::Snapshot;

/// Given to the process, and never read from the inventory. The files are read at each check.
#[derive(Clone, Default)]
pub struct Trust {
    pub allowed_signers: Option<PathBuf>,
    pub gpg_keyring: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0} is not trusted: {1}")]
pub struct Untrusted(String, &'static str);

impl Trust {
    pub fn check(&self, snapshot: &Snapshot) -> Result<()> {
        if self.allowed_signers.is_none() && self.gpg_keyring.is_none() {
            return Ok(());
        }
        let refuse = |why: &'static str| Err(Untrusted(snapshot.revision.id().into(), why).into());
        let Some((signature, payload)) = snapshot.signature() else { return refuse("it is not a signed commit") };
        let folder = tempfile::tempdir()?;
        std::fs::write(folder.path().join("signature"), &signature)?;
        std::fs::write(folder.path().join("payload"), payload)?;
        let read = |file: &Path| std::fs::read(file).with_context(|| format!("cannot read {}", file.display()));
        let is_good = match (&self.allowed_signers, &self.gpg_keyring) {
            (Some(signers), _) if signature.starts_with(b"-----BEGIN SSH SIGNATURE") => {
                verify_ssh(folder.path(), &read(signers)?)?
            }
            (_, Some(keyring)) if signature.starts_with(b"-----BEGIN PGP SIGNATURE") => {
                verify_pgp(folder.path(), &read(keyring)?)?
            }
            _ => return refuse("no trusted keys were given for its kind of signature"),
        };
        if is_good { Ok(()) } else { refuse("its signature is not a valid one by a trusted key") }
    }
}

fn run(folder: &Path, program: &str, arguments: &[&str]) -> Result<Output> {
    let payload = std::fs::File::open(folder.join("payload"))?;
    Command::new(program)
        .args(arguments)
        .current_dir(folder)
        .stdin(payload)
        .output()
        .with_context(|| format!("cannot run {program}"))
}

fn verify_ssh(folder: &Path, signers: &[u8]) -> Result<bool> {
    std::fs::write(folder.join("signers"), signers)?;
    let principals = run(folder, "ssh-keygen", &["-Y", "find-principals", "-f", "signers", "-s", "signature"])?.stdout;
    for principal in String::from_utf8_lossy(&principals).lines() {
        if run(
            folder,
            "ssh-keygen",
            &["-Y", "verify", "-n", "git", "-f", "signers", "-s", "signature", "-I", principal],
        )?
        .status
        .success()
        {
            return Ok(true);
        }
    }
    Ok(false)
}

fn verify_pgp(folder: &Path, keyring: &[u8]) -> Result<bool> {
    std::fs::write(folder.join("keyring.gpg"), without_armor(keyring).context("the GPG keyring's armor is damaged")?)?;
    let output = run(
        folder,
        "gpgv",
        &["--homedir", ".", "--keyring", "./keyring.gpg", "--status-fd", "1", "signature", "payload"],
    )?;
    let statuses = String::from_utf8_lossy(&output.stdout)
        .lines()
        .filter_map(|line| Some(line.strip_prefix("[GNUPG:] ")?.split(' ').next()?.to_owned()))
        .collect::<Vec<_>>();
    // gpgv also succeeds for a key that has expired or was revoked.
    let has = |status: &str| statuses.iter().any(|found| found == status);
    Ok(output.status.success()
        && has("GOODSIG")
        && !["KEYEXPIRED", "KEYREVOKED", "EXPKEYSIG", "REVKEYSIG", "EXPSIG"].into_iter().any(has))
}

/// gpgv reads only binary keyrings, and people export armored ones.
fn without_armor(keyring: &[u8]) -> Option<Vec<u8>> {
    let Some(text) = str::from_utf8(keyring).ok().filter(|text| text.contains("-----BEGIN PGP")) else {
        return Some(keyring.to_vec());
    };
    let blocks = text.split("-----BEGIN PGP PUBLIC KEY BLOCK-----").skip(1).map(|block| {
        let lines = block.lines().map(str::trim).take_while(|line| !line.starts_with(['=', '-']));
        BASE64_STANDARD.decode(lines.filter(|line| !line.contains(':')).collect::<String>()).ok()
    });
    Some(blocks.collect::<Option<Vec<_>>>()?.concat())
}
