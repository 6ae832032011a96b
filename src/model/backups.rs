//! The `backups` section of a spec.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Where backups go, and how often. With this set, an etcd backup also comes before each upgrade.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Backups {
    pub s3: Bucket,
    pub etcd: Option<Recurring>,
    pub machine_configs: Option<Recurring>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Bucket {
    pub bucket: String,
    /// A Secret in the cluster's namespace. On Seam it defaults to seam-system/seam-etcd-backup-config.
    #[schemars(extend("format" = "dns-name"))]
    pub credentials_secret: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Recurring {
    pub every: super::time::Period,
}
