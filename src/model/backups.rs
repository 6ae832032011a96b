//! The `backups` section of a spec.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Where backups go, and how often. With this set, an etcd backup also comes before each upgrade.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Backups {
    pub s3: Option<Bucket>,
    /// In place of `s3`: a folder within the daemon's --backup-dir.
    #[schemars(extend("format" = "dns-label"))]
    pub folder: Option<String>,
    /// The age public keys to encrypt to. Machine configs are saved only encrypted.
    #[serde(default)]
    pub recipients: Vec<String>,
    pub etcd: Option<Recurring>,
    pub machine_configs: Option<Recurring>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Bucket {
    pub bucket: String,
    /// A Secret in the cluster's namespace, with accessKeyID, secretAccessKey, region and perhaps endpoint. On Seam it defaults to seam-system/seam-etcd-backup-config.
    #[schemars(extend("format" = "dns-name"))]
    pub credentials_secret: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Recurring {
    pub every: Option<super::time::Period>,
    /// How many to keep, whether scheduled or not. Left out, all.
    #[schemars(range(min = 1))]
    pub keep: Option<u32>,
}

/// The namespace and name of the S3 credentials that Seam falls back on.
pub const SEAM_CREDENTIALS: (&str, &str) = ("seam-system", "seam-etcd-backup-config");

/// A kind of backup's folder and file.
pub type Place = (&'static str, &'static str);
pub const ETCD: Place = ("etcd", "snapshot.db");
pub const CONFIGS: Place = ("machineconfigs", "configs.json");

/// Stored backups are found by this, so it never changes.
pub fn key(cluster: &str, (folder, file): Place, time: jiff::Timestamp) -> String {
    format!("{cluster}/{folder}/{}/{file}", time.strftime("%Y%m%dt%H%M%Sz"))
}
