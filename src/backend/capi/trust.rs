//! How the Proxmox provider checks its server's certificate. A wrong setting cuts it off from every machine.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::backend::Rendered;
use crate::backend::harmless::names_another_server;
use crate::diagnostic::Diagnostic;
use crate::model::{Effect, Impact, Object, Release, Scope};

/// The label that the provider's credentials carry.
const SECRET_TYPE: &str = "platform.ionos.com/secret-type";

fn credentials(release: &Release) -> Option<&Object> {
    release.objects.iter().find(|object| object.id().is_secret() && object.label(SECRET_TYPE).is_some())
}

/// Without the entry, the provider accepts any certificate.
fn is_verified(credentials: &Object) -> bool {
    credentials.manifest()["data"]["insecure"] == BASE64_STANDARD.encode("false")
}

/// Starting to verify, or trusting another CA, goes wave by wave.
pub fn effect(old: &Release, new: &Release) -> Option<Effect> {
    let trust = |release: &Release| {
        let secret = credentials(release)?;
        let authority = ["data", "stringData"].map(|section| secret.manifest()[section]["root_ca"].clone());
        Some((is_verified(secret), authority))
    };
    (trust(old)? != trust(new)?).then_some(Effect { scope: Scope::Cluster, impact: Impact::InPlace, machines: Some(0) })
}

/// The provider finds each machine by its number, so one Secret cannot serve the old server's machines and the new one's.
pub fn another_server(old: &Release, rendered: &Rendered) -> Option<Diagnostic> {
    let (before, after) = (credentials(old)?, credentials(&rendered.release)?);
    names_another_server("url", before.manifest(), after.manifest()).then(|| {
        let at = rendered.cluster.tree.nearest(&["infrastructure", "credentials", "url"]).at();
        Diagnostic::error(at, "`infrastructure.credentials.url` names another Proxmox than the one with the cluster's machines")
            .help("if it is the same Proxmox at a new address, replace `credentials` by `credentialsSecret` in one commit, and bring it back in the next")
    })
}

pub fn warning(old: &Release, new: &Release, rendered: &Rendered) -> Option<Diagnostic> {
    let (before, after) = (credentials(old)?, credentials(new)?);
    if is_verified(before) || !is_verified(after) || after.secret_keys().contains("root_ca") {
        return None;
    }
    let at = rendered.cluster.tree.nearest(&["infrastructure", "credentials"]).at();
    let warning =
        Diagnostic::warning(at, "the provider starts to verify Proxmox's certificate, against public CAs alone");
    Some(warning.help("if your own CA signed it, as on a new Proxmox, add that as `root_ca`"))
}
