//! `varve sandbox`.

use anyhow::Result;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::args::SandboxArgs;
use super::{Answer, print, print_stderr};
use crate::daemon::shutdown;
use crate::sandbox::{Options, Sandbox};

pub fn describe(options: &Options) -> String {
    let crds = if options.crds.is_some() { "upstream CRDs" } else { "permissive stand-in CRDs" };
    let controllers =
        if options.pace.is_some() { "simulated controllers that make no machines" } else { "no controllers" };
    format!("real etcd and kube-apiserver on loopback, {crds}, and {controllers}")
}

pub async fn sandbox(args: &SandboxArgs) -> Result<Answer> {
    let temporary = tempfile::Builder::new().prefix("varve-sandbox-").tempdir()?;
    let folder = std::path::absolute(args.dir.as_deref().unwrap_or(temporary.path()))?;
    std::fs::create_dir_all(&folder)?;
    let options = Options {
        crds: args.crds.clone(),
        pace: (!args.no_controllers).then_some(args.pace),
        has_strict_nodes: args.strict_nodes,
    };
    let serve = async {
        print_stderr(&format!("starting {}\n", describe(&options)));
        let mut sandbox = Sandbox::start(&folder, &options).await?;
        print(&format!("export KUBECONFIG={}\n", sandbox.local.kubeconfig.display()))?;
        print_stderr("ready; Ctrl-C stops it\n");
        if !args.until_eof {
            std::future::pending::<()>().await;
        }
        let mut lines = BufReader::new(tokio::io::stdin()).split(b'\n');
        while let Some(line) = lines.next_segment().await? {
            if let Some(server) = String::from_utf8_lossy(&line).trim().strip_prefix("restart ") {
                sandbox.local.restart(server).await?;
                print(&format!("restarted {server}\n"))?;
            }
        }
        Ok(Answer::Fine)
    };
    tokio::select! { result = serve => result, () = shutdown()? => Ok(Answer::Fine) }
}
