//! A cluster's two kinds of subnet, and their defaults.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SubnetKind {
    Pods,
    Services,
}

impl SubnetKind {
    pub const ALL: [Self; 2] = [Self::Pods, Self::Services];

    /// As Cluster API has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pods => "pods",
            Self::Services => "services",
        }
    }

    pub fn setting(self) -> &'static str {
        match self {
            Self::Pods => "network.podSubnets",
            Self::Services => "network.serviceSubnets",
        }
    }

    /// Its key under `network`.
    pub fn key(self) -> &'static str {
        self.setting().trim_start_matches("network.")
    }

    /// Talos's own default, and so most likely that of the management cluster too.
    pub fn usual(self) -> &'static str {
        match self {
            Self::Pods => "10.244.0.0/16",
            Self::Services => "10.96.0.0/12",
        }
    }

    /// For machines that live inside the management cluster's network.
    pub fn nested(self) -> &'static str {
        match self {
            Self::Pods => "10.243.0.0/16",
            Self::Services => "10.95.0.0/16",
        }
    }

    pub fn is_default(self, subnet: &str) -> bool {
        subnet == self.usual() || subnet == self.nested()
    }
}
