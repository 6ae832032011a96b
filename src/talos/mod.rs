//! Talos nodes over their own API, the certificates for that, and where backups go.

mod client;
pub mod facts;
mod hardware;
pub mod pki;
mod refusal;
pub mod storage;
mod tls;

pub use client::{Delivery, Node, NodeError, NodeState, PORT};
pub use hardware::Hardware;
pub use tls::{Credentials, provider};

pub mod machine {
    tonic::include_proto!("machine");
}

pub mod cosi {
    tonic::include_proto!("cosi.resource");

    /// Each resource's namespace and type.
    pub const CONFIG: (&str, &str) = ("config", "MachineConfigs.config.talos.dev");
    pub const EXTENSIONS: (&str, &str) = ("runtime", "ExtensionStatuses.runtime.talos.dev");
    pub const STATUS: (&str, &str) = ("runtime", "MachineStatuses.runtime.talos.dev");
    pub const SYSTEM: (&str, &str) = ("hardware", "SystemInformations.hardware.talos.dev");
    pub const LINKS: (&str, &str) = ("network", "LinkStatuses.net.talos.dev");
    pub const NODE_NAME: (&str, &str) = ("k8s", "Nodenames.kubernetes.talos.dev");
    pub const PLATFORM: (&str, &str) = ("runtime", "PlatformMetadatas.talos.dev");
    pub const SECURITY: (&str, &str) = ("runtime", "SecurityStates.talos.dev");
    pub const DISKS: (&str, &str) = ("runtime", "Disks.block.talos.dev");
    pub const SYSTEM_DISK: (&str, &str) = ("runtime", "SystemDisks.block.talos.dev");
    pub const VOLUMES: (&str, &str) = ("runtime", "VolumeStatuses.block.talos.dev");
    pub const UNATTENDED: (&str, &str) = ("runtime", "UnattendedInstallStatuses.runtime.talos.dev");
    pub const PODS: (&str, &str) = ("k8s", "StaticPods.kubernetes.talos.dev");
    pub const MANIFESTS: (&str, &str) = ("controlplane", "Manifests.kubernetes.talos.dev");
    /// The static pods, and the resource that holds each one's configuration.
    pub const STATIC_PODS: [(&str, (&str, &str)); 3] = [
        ("kube-apiserver", ("controlplane", "APIServerConfigs.kubernetes.talos.dev")),
        ("kube-controller-manager", ("controlplane", "ControllerManagerConfigs.kubernetes.talos.dev")),
        ("kube-scheduler", ("controlplane", "SchedulerConfigs.kubernetes.talos.dev")),
    ];
}
