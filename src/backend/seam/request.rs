//! Each action as the Seam object that asks for it, and whether the installed executor would do as asked.

use serde_json::{Value as Json, json};

use super::PLATFORM_API;
use crate::backend::Unsupported;
use crate::model::Kind;
use crate::model::backups::{self, ETCD, SEAM_CREDENTIALS};
use crate::model::operation::{Action, Step};
use crate::model::spec::{Ability, Spec};

pub fn honours(spec: &Spec, ability: Ability) -> bool {
    spec.seam.as_ref().is_some_and(|seam| seam.executor.honours.contains(&ability))
}

pub fn declare(ability: Ability) -> String {
    format!("if yours does better, add {} to `seam.executor.honours`", json!(ability).as_str().unwrap_or_default())
}

/// How Seam is asked for an action.
pub struct Form {
    pub kind: Kind,
    /// The object's `operation`, for a kind that has several.
    pub operation: Option<&'static str>,
    /// What its Job needs the runner to advertise.
    pub capability: &'static str,
}

pub fn form(action: Action) -> Option<Form> {
    let (kind, operation, capability) = match action {
        Action::EtcdBackup => ("EtcdMaintenance", Some("backup"), "etcd-backup"),
        Action::EtcdRestore => ("EtcdMaintenance", Some("restore"), "etcd-restore"),
        Action::EtcdDefrag => ("EtcdMaintenance", Some("defrag"), "etcd-defrag"),
        Action::Reboot => ("NodeOperation", Some("reboot"), "node-reboot"),
        Action::Rollback => ("NodeOperation", Some("rollback"), "node-rollback"),
        Action::RemoveNode => ("NodeOperation", Some("decommission"), "node-decommission"),
        Action::ScaleUp => ("NodeOperation", Some("scale-up"), "node-scale-up"),
        Action::Patch => ("NodeMaintenance", Some("patch"), "node-patch"),
        Action::Harden => ("NodeMaintenance", Some("hardening-apply"), "hardening-apply"),
        Action::RotateCredentials => ("NodeMaintenance", Some("credential-rotate"), "credential-rotate"),
        Action::RotatePki => ("PKIRotation", None, "pki-rotate"),
        Action::ConfigBackup => ("TalosMachineConfigBackup", None, "machineconfig-backup"),
        Action::ConfigRestore => ("TalosMachineConfigRestore", None, "machineconfig-restore"),
        Action::Drain => ("MaintenanceBundle", Some("drain"), "node-drain"),
        Action::Reset => ("ClusterReset", None, "cluster-reset"),
        Action::Upgrade => ("UpgradePolicy", None, "upgrade"),
        Action::ReplaceMachines | Action::Destroy => return None,
    };
    Some(Form { kind: Kind::new(PLATFORM_API, kind), operation, capability })
}

/// An upgrade's `upgradeType` and capability.
pub fn upgrade_type(step: &Step) -> (&'static str, &'static str) {
    match (&step.with.talos, &step.with.kubernetes) {
        (Some(_), Some(_)) => ("stack", "stack-upgrade"),
        (Some(_), None) => ("talos", "talos-upgrade"),
        _ => ("kubernetes", "kube-upgrade"),
    }
}

pub fn accept(step: &Step, spec: &Spec) -> Result<Vec<String>, Unsupported> {
    let action = step.action;
    match action {
        Action::Destroy => {
            let why = "Seam cannot `destroy` a cluster: deleting its TalosCluster spares the nodes, and loses their credentials";
            return Unsupported::because(why, "wipe it with `reset`, then let go of it with `varve forget`");
        }
        Action::ReplaceMachines => {
            return Unsupported::because("Seam does not create machines", "select only capi clusters");
        }
        Action::Harden if spec.hardening.is_none() => {
            return Unsupported::because("`harden` needs a profile", "set `hardening` for the cluster");
        }
        Action::EtcdBackup | Action::EtcdRestore | Action::ConfigBackup | Action::ConfigRestore
            if spec.backups.as_ref().is_none_or(|backups| backups.s3.is_none()) =>
        {
            return Unsupported::because(format!("`{action}` needs a bucket"), "set `backups.s3` for the cluster");
        }
        _ => {}
    }
    if matches!(action, Action::EtcdBackup | Action::ConfigBackup)
        && spec.backups.as_ref().is_some_and(|backups| !backups.recipients.is_empty())
    {
        return Unsupported::because(
            "Seam's executor would upload this unencrypted",
            "set `seam.executor.native`, or remove `backups.recipients`",
        );
    }
    let is_targeted = step.with.pool.is_some() || !step.with.named_nodes().is_empty();
    let shortfall = match action {
        Action::EtcdRestore => Some((Ability::EtcdRestore, "uploads the snapshot, and never starts etcd from it")),
        Action::ScaleUp => Some((Ability::ScaleUp, "only writes a request, and adds no node")),
        Action::Rollback => Some((Ability::Rollback, "has no handler")),
        Action::Patch => Some((Ability::Patch, "sends the patch as if it were a whole machine config")),
        Action::RotatePki => Some((Ability::PkiRotation, "stages the same configuration again, and rotates nothing")),
        Action::RotateCredentials => Some((Ability::CredentialRotation, "only deletes the Secrets that hold keys")),
        _ => None,
    };
    let needs_nodes = is_targeted || matches!(action, Action::Reboot | Action::Drain);
    let misses =
        needs_nodes.then_some((Ability::TargetNodes, "acts on the talosconfig's default nodes, whichever are named"));
    if let Some((ability, why)) = shortfall.into_iter().chain(misses).find(|(ability, _)| !honours(spec, *ability)) {
        return Unsupported::because(format!("for `{action}`, Seam's published executor {why}"), declare(ability));
    }
    let named = step.with.named_nodes();
    if let Some(unknown) = named.iter().find(|name| !spec.nodes.is_empty() && !spec.nodes.contains_key(*name)) {
        return Unsupported::because(format!("there is no node `{unknown}`"), "name one of the cluster's `nodes`");
    }
    match if named.is_empty() && needs_nodes { spec.nodes_in(step.with.pool.as_deref()) } else { named } {
        // To Seam, an empty list means every node.
        nodes if nodes.is_empty() && needs_nodes => Unsupported::because(
            format!("`{action}` finds no node to act on"),
            "list the cluster's `nodes`, or name some in `with`",
        ),
        nodes => Ok(nodes),
    }
}

/// Where a backup goes, and the Secret that Seam's Job reads the credentials from.
pub fn storage(spec: &Spec, key: &str) -> (Json, Json) {
    let Some(s3) = spec.backups.as_ref().and_then(|backups| backups.s3.as_ref()) else { return Default::default() };
    let secret = match &s3.credentials_secret {
        Some(name) => json!({"name": name, "namespace": spec.namespace}),
        None => json!({"namespace": SEAM_CREDENTIALS.0, "name": SEAM_CREDENTIALS.1}),
    };
    (json!({"bucket": s3.bucket, "key": key, "credentialsSecretRef": secret}), secret)
}

pub fn has_retries(kind: &Kind) -> bool {
    matches!(kind.kind.as_str(), "EtcdMaintenance" | "NodeOperation" | "NodeMaintenance" | "UpgradePolicy")
}

/// The object's `spec`, with nulls for what is left out.
pub fn spec_for(step: &Step, nodes: &[String], spec: &Spec, started: jiff::Timestamp) -> Json {
    let with = &step.with;
    let snapshot = || backups::key(&spec.name, ETCD, started);
    let (place, secret) = storage(spec, &with.snapshot.clone().unwrap_or_else(snapshot));
    let reference = |name: &str| json!({"name": name, "namespace": spec.namespace});
    let mut body = match step.action {
        Action::EtcdBackup => json!({"s3Destination": place, "etcdBackupS3SecretRef": secret}),
        Action::EtcdRestore => json!({"s3SnapshotPath": place, "etcdBackupS3SecretRef": secret}),
        Action::ConfigBackup => json!({"s3Destination": storage(spec, &spec.name).0, "s3BackupSecretRef": secret}),
        Action::ConfigRestore => {
            json!({"backupTimestamp": with.snapshot, "s3SourceBucket": place["bucket"], "s3BackupSecretRef": secret})
        }
        Action::RemoveNode => json!({"performWipe": with.wipe_disks}),
        Action::ScaleUp => json!({"targetNodeIP": with.address, "nodeRole": with.role, "replicaCount": with.replicas}),
        Action::Patch => json!({"patchSecretRef": with.secret.as_deref().map(reference)}),
        Action::Harden => json!({"hardeningProfileRef": reference(&spec.name)}),
        Action::RotateCredentials => {
            json!({"rotateServiceAccountKeys": with.service_account_keys.unwrap_or(true), "rotateOIDCCredentials": with.oidc})
        }
        Action::Reset => json!({"wipeDisks": with.wipe_disks}),
        Action::Upgrade => json!({
            "upgradeType": upgrade_type(step).0,
            "targetTalosVersion": with.talos,
            // The executor adds the `v` itself.
            "targetKubernetesVersion": with.kubernetes.as_ref().map(|version| version.without_v()),
        }),
        _ => json!({}),
    };
    let targets = if step.action == Action::Drain { "maintenanceTargetNodes" } else { "targetNodes" };
    body[targets] = json!(Some(nodes).filter(|nodes| !nodes.is_empty()));
    if let Some(Form { kind, operation, .. }) = form(step.action) {
        body["operation"] = json!(operation);
        // Whether to try again is a person's decision.
        body["maxRetry"] = json!(has_retries(&kind).then_some(1));
    }
    body
}
