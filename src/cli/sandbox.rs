//! `varve sandbox`.

use anyhow::Result;

use super::args::SandboxArgs;
use super::{Answer, print, tell};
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
    let options = Options { crds: args.crds.clone(), pace: (!args.no_controllers).then_some(args.pace) };
    let serve = async {
        tell(&format!("starting {}\n", describe(&options)));
        let sandbox = Sandbox::start(&folder, &options).await?;
        print(&format!("export KUBECONFIG={}\n", sandbox.kubeconfig.display()))?;
        tell("ready; Ctrl-C stops it\n");
        if !args.until_eof {
            std::future::pending::<()>().await;
        }
        tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await?;
        Ok(Answer::Fine)
    };
    tokio::select! { result = serve => result, () = shutdown()? => Ok(Answer::Fine) }
}
