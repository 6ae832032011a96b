//! Where Talos runs. Each platform has an installer of its own.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Platform {
    Akamai,
    Aws,
    Azure,
    CloudStack,
    #[serde(rename = "digital-ocean")]
    DigitalOcean,
    #[serde(rename = "equinixMetal")]
    EquinixMetal,
    Exoscale,
    Gcp,
    Hcloud,
    #[default]
    Metal,
    NoCloud,
    OpenNebula,
    OpenStack,
    Oracle,
    Scaleway,
    UpCloud,
    Vmware,
    Vultr,
}

impl Platform {
    pub fn name(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().into()
    }
}
