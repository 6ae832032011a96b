//! Whether the Secrets that clusters name are there, with the right keys. No value is ever shown.

use std::collections::BTreeSet;

use serde_json::Value as Json;

use super::{Check, Finding, Needs, Observed, Verdict};
use crate::backend::Rendered;
use crate::model::backups::SEAM_CREDENTIALS;
use crate::model::secret::Locator;
use crate::model::spec::{BackendKind, SeamMode};
use crate::model::{Edition, Kind, LiveObject, Object, ObjectId, ObjectRole};

/// A Secret, or another object that stands for credentials.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Credentials {
    pub id: ObjectId,
    pub kind: Kind,
    keys: Vec<String>,
    /// Its keys, if varve writes it.
    pub rendered_keys: Option<BTreeSet<String>>,
    /// Why a key that may look optional is needed.
    note: &'static str,
}

impl Credentials {
    fn secret(namespace: &str, name: &str, keys: &[&str]) -> Self {
        let keys = keys.iter().map(|key| (*key).to_owned()).collect();
        Self { id: ObjectId::secret(namespace, name), kind: Kind::secret(), keys, rendered_keys: None, note: "" }
    }
}

pub(super) fn of(rendered: &Rendered) -> Vec<Credentials> {
    let objects = &rendered.release.objects;
    let edition = rendered.cluster.spec.edition;
    let mut all: Vec<Credentials> = objects.iter().filter_map(|object| named_by(object, edition)).collect();
    all.extend(named_by_settings(rendered));
    for credentials in &mut all {
        let written = objects.iter().find(|object| *object.id() == credentials.id);
        credentials.rendered_keys = written.map(|secret| secret.secret_keys().into_iter().map(str::to_owned).collect());
    }
    all
}

fn named_by(object: &Object, edition: Edition) -> Option<Credentials> {
    let spec = &object.manifest()["spec"];
    let secret = |reference: &Json, keys: &[&str]| {
        let namespace = reference["namespace"].as_str().unwrap_or(&object.id().namespace);
        Some(Credentials::secret(namespace, reference["name"].as_str()?, keys))
    };
    match object.id().kind.as_str() {
        "ProxmoxCluster" if edition == Edition::FIRST => secret(&spec["credentialsRef"], &["url", "token", "secret"]),
        "ProxmoxCluster" => Some(Credentials {
            note: "; unless `insecure` is \"false\", the provider accepts any certificate",
            ..secret(&spec["credentialsRef"], &["url", "token", "secret", "insecure"])?
        }),
        "VSphereCluster" if spec["identityRef"]["kind"] == "Secret" => {
            secret(&spec["identityRef"], &["username", "password"])
        }
        "VSphereCluster" => {
            let kind = Kind::new(&object.kind().api_version, spec["identityRef"]["kind"].as_str()?);
            let name = spec["identityRef"]["name"].as_str()?.to_owned();
            let id = ObjectId { group: kind.group().into(), kind: kind.kind.clone(), namespace: String::new(), name };
            Some(Credentials { id, kind, keys: Vec::new(), rendered_keys: None, note: "" })
        }
        "HetznerCluster" => {
            secret(&spec["hetznerSecretRef"], &[spec["hetznerSecretRef"]["key"]["hcloudToken"].as_str()?])
        }
        _ if object.role() == ObjectRole::Provider => secret(&spec["configSecret"], &[]),
        _ => None,
    }
}

fn named_by_settings(rendered: &Rendered) -> Vec<Credentials> {
    let spec = &rendered.cluster.spec;
    let mut all = Vec::new();
    for secret in rendered.secrets.values().filter(|secret| secret.is_used) {
        if let Locator::Kubernetes { namespace, name, key } = &secret.locator {
            all.push(Credentials::secret(namespace, name, &[key]));
        }
    }
    let is_on_seam = spec.backend == BackendKind::Seam;
    if is_on_seam && spec.seam.as_ref().is_some_and(|seam| seam.mode == Some(SeamMode::Import)) {
        all.push(Credentials::secret(&spec.namespace, &format!("seam-mc-{}-talosconfig", spec.name), &["talosconfig"]));
    }
    let makes_backups = crate::backend::why_unsupported(spec, &["backups"]).is_none();
    if makes_backups && let Some(bucket) = spec.backups.as_ref().and_then(|backups| backups.s3.as_ref()) {
        let own = bucket.credentials_secret.as_deref().map(|name| (spec.namespace.as_str(), name));
        let place = own.or(is_on_seam.then_some(SEAM_CREDENTIALS));
        let keys = ["accessKeyID", "secretAccessKey", "region"];
        all.extend(place.map(|(namespace, name)| Credentials::secret(namespace, name, &keys)));
    }
    all
}

pub(super) fn has_entry(secret: &LiveObject, key: &str) -> bool {
    secret["data"][key].as_str().is_some_and(|value| !value.is_empty())
}

pub(super) fn checks(needs: &Needs, observed: &Observed) -> Vec<Check> {
    let check = |(credentials, clusters): (&Credentials, _)| {
        Check::new(format!("credentials/{}", credentials.id), judge(credentials, observed), clusters)
    };
    needs.credentials.iter().map(check).collect()
}

fn judge(credentials: &Credentials, observed: &Observed) -> Finding {
    let Credentials { id, keys, note, .. } = credentials;
    let lacking =
        |has: &dyn Fn(&str) -> bool| keys.iter().filter(|key| !has(key)).cloned().collect::<Vec<_>>().join(", ");
    let (missing, state) = match (&credentials.rendered_keys, observed.objects.get(id)) {
        (Some(written), _) => (lacking(&|key| written.contains(key)), "is written by varve"),
        (None, Some(Ok(Some(found)))) => (lacking(&|key| has_entry(found, key)), "is there"),
        (None, Some(Err(why))) => return (Verdict::Unknown, format!("cannot read {id}: {why}")),
        (None, _) if keys.is_empty() => return (Verdict::Failed, format!("there is no {id}; create it")),
        (None, _) => {
            return (Verdict::Failed, format!("there is no {id}; create it with the keys {}{note}", keys.join(", ")));
        }
    };
    if missing.is_empty() {
        return (Verdict::Passed, format!("{id} {state}"));
    }
    (Verdict::Failed, format!("{id} lacks {missing}; add that{note}"))
}
