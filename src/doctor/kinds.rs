//! Whether each kind is served, in the version that varve renders.

use super::{Check, Finding, Needs, Observed, Verdict};
use crate::backend;
use crate::model::Kind;

pub enum Served {
    Yes,
    InAnotherVersion(Kind),
    No,
}

pub(super) fn checks(needs: &Needs, observed: &Observed) -> Vec<Check> {
    let check = |(kind, clusters): (&Kind, _)| {
        Check::new(format!("crd/{}.{}", kind.kind, kind.group()), judge(kind, observed), clusters)
    };
    needs.kinds.iter().map(check).collect()
}

fn judge(kind: &Kind, observed: &Observed) -> Finding {
    let is_varves_own = kind.group().ends_with("varve.dev");
    match &observed.served[kind] {
        Served::Yes => (Verdict::Passed, format!("{kind} is served")),
        _ if is_varves_own && observed.may_install_crds => {
            (Verdict::Passed, "varve installs its own CRDs when it first applies".into())
        }
        _ if is_varves_own => {
            let why = format!("varve's CRDs are not installed, and {} may not install them", observed.identity);
            (Verdict::Failed, format!("{why}; run `varve crds | kubectl apply -f -`"))
        }
        Served::InAnotherVersion(other) => {
            let way_out = match other.api_version.as_str() {
                "cluster.x-k8s.io/v1beta1" | "addons.cluster.x-k8s.io/v1beta1" => {
                    "set `capi.apiVersion: v1beta1`, or upgrade Cluster API"
                }
                "cluster.x-k8s.io/v1beta2" | "addons.cluster.x-k8s.io/v1beta2" => "remove `capi.apiVersion`",
                _ => "install a release of its provider that serves that version",
            };
            (
                Verdict::Failed,
                format!("{} is served as {}, and not as {}; {way_out}", kind.kind, other.api_version, kind.api_version),
            )
        }
        Served::No => (Verdict::Failed, backend::not_installed(kind)),
    }
}
