//! Commands for one bare-metal cluster's configs and credentials.

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use clap::Args;
use serde_json::{Value as Json, json};

use super::inspect::{load, member, print_errors};
use super::shared::Shared;
use super::{Answer, print};
use crate::backend::{Fleet, Rendered};
use crate::diagnostic::suggestion;
use crate::executor::read_bundle;
use crate::machineconfig::bundle::{Bundle, all_at, with_versions};
use crate::model::Scope;
use crate::model::spec::{BackendKind, Role};
use crate::model::time::Period;
use crate::secret::Sources;
use crate::talos::pki::Pair;

#[derive(Args)]
pub struct CredentialArgs {
    cluster: String,
    /// How long it is valid
    #[arg(long, default_value = "1h", value_name = "DURATION")]
    ttl: Period,
    /// For Talos a role, and for Kubernetes a group [default: os:admin, system:masters]
    #[arg(long)]
    role: Option<String>,
}

pub enum Wanted<'a> {
    MachineConfig { node: &'a str, reveal: bool },
    Talosconfig(&'a CredentialArgs),
    Kubeconfig(&'a CredentialArgs),
    Bundle,
}

impl CredentialArgs {
    pub fn cluster(&self) -> &str {
        &self.cluster
    }

    /// The authority's certificate, and a new certificate and key from it, in base64.
    fn issue(&self, bundle: &Bundle, authority: &str, default_role: &str) -> Result<[String; 3]> {
        let issued = Pair::authority(bundle, authority).issue(
            self.role.as_deref().unwrap_or(default_role),
            self.ttl.0,
            Vec::new(),
        )?;
        let trusted =
            bundle.pem(&format!("certs.{authority}.crt")) + &bundle.pem(&format!("certs.{authority}.other.crt"));
        Ok([trusted, issued.crt, issued.key].map(|pem| BASE64_STANDARD.encode(pem)))
    }
}

pub fn bare_metal<'a>(fleet: &'a Fleet, name: &str) -> Result<&'a Rendered> {
    let rendered = member(fleet, name)?.rendered.as_deref().context("it has errors")?;
    let backend = rendered.cluster.spec.backend;
    ensure!(
        backend == BackendKind::Talos,
        "`{name}` is on {backend}, which makes its own machine configs and credentials"
    );
    Ok(rendered)
}

/// The management cluster has the current ones, since a rotation changes them only there.
async fn secrets(shared: &Shared, rendered: &Rendered) -> Result<(Bundle, Sources)> {
    let (spec, api) = (&rendered.cluster.spec, shared.api().await);
    let api = if rendered.bundle.is_empty() { Some(api?) } else { api.ok() };
    let sources = Sources::new(shared.secret_options(), api.clone());
    let stored = match &api {
        Some(api) => read_bundle(api, &spec.namespace, &spec.name).await?,
        None => None,
    };
    let bundle = match stored {
        Some(bundle) => Some(bundle),
        None => sources.bundle(&rendered.bundle).await.map_err(|error| anyhow!(error.why))?,
    };
    Ok((bundle.context("the cluster has no secrets yet; they are made when it is first applied")?, sources))
}

fn config_of<'a>(rendered: &'a Rendered, node: &str) -> Result<&'a str> {
    let machine = rendered.release.objects.iter().find(|object| object.scope() == Scope::Node(node.into()));
    let Some(config) = machine.and_then(|machine| machine.manifest()["spec"]["config"].as_str()) else {
        let known: Vec<&str> = rendered.cluster.spec.nodes.keys().map(String::as_str).collect();
        bail!("there is no node `{node}`; {}", suggestion(node, &known).unwrap_or_default());
    };
    Ok(config)
}

pub async fn show(shared: &Shared, name: &str, wanted: Wanted<'_>) -> Result<Answer> {
    shared.format(&[super::shared::Format::Yaml])?;
    let Some((snapshot, fleet)) = tokio::task::block_in_place(|| load(shared))? else { return Ok(Answer::No) };
    if print_errors(&fleet.problems([member(&fleet, name)?]), &snapshot) {
        return Ok(Answer::No);
    }
    let rendered = bare_metal(&fleet, name)?;
    let (spec, versions) = (&rendered.cluster.spec, all_at(&rendered.cluster.spec.kubernetes.version));
    if let Wanted::MachineConfig { node, reveal: false } = wanted {
        return print(&with_versions(config_of(rendered, node)?, &versions)).map(|()| Answer::Fine);
    }
    let (bundle, sources) = secrets(shared, rendered).await?;
    let yaml = |file: Json| crate::yaml::to_string(&file);
    print(&match wanted {
        Wanted::MachineConfig { node, .. } => {
            let values = sources.values(&rendered.secrets).await.map_err(|error| anyhow!(error.why))?;
            bundle.fill(config_of(rendered, node)?, &versions, &values).map_err(|why| anyhow!(why))?.text()
        }
        Wanted::Talosconfig(args) => {
            let [ca, crt, key] = args.issue(&bundle, "os", "os:admin")?;
            let endpoints: Vec<_> =
                spec.nodes.values().filter(|node| node.role == Role::ControlPlane).map(|node| &node.address).collect();
            yaml(
                json!({"context": name, "contexts": {name: {"endpoints": endpoints, "ca": ca, "crt": crt, "key": key}}}),
            )
        }
        Wanted::Kubeconfig(args) => {
            let [ca, crt, key] = args.issue(&bundle, "k8s", "system:masters")?;
            let server = spec.network.endpoint.as_ref().map(|endpoint| format!("https://{}", endpoint.authority()));
            yaml(json!({
                "apiVersion": "v1",
                "kind": "Config",
                "clusters": [{"name": name, "cluster": {"server": server, "certificate-authority-data": ca}}],
                "users": [{"name": name, "user": {"client-certificate-data": crt, "client-key-data": key}}],
                "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
                "current-context": name,
            }))
        }
        Wanted::Bundle => {
            ensure!(!bundle.is_rotating(), "its authorities are being rotated; export them once that has finished");
            let sealed = crate::secret::encrypt(&bundle.text(), &fleet.settings.config.secrets.recipients, true);
            String::from_utf8(sealed.map_err(|why| anyhow!(why))?)?
        }
    })?;
    Ok(Answer::Fine)
}
