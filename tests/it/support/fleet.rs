use super::Repo;

const DEFAULTS: &str = "\
backend: capi
talos:
  version: v1.11.6
  configVersion: v1.11
  schematic: {extensions: [siderolabs/qemu-guest-agent]}
  patches:
    clock: {machine: {time: {servers: ['${vars.ntp}']}}}
    network: {cluster: {network: {cni: {name: none}}, proxy: {disabled: true}}}
kubernetes: {version: v1.33.7}
machine: {cores: 2, memory: 4Gi, disk: 40Gi}
controlPlane: {replicas: 1}
pools:
  general: {replicas: 2}
";

const PROVIDER: &str = "\
network: {endpoint: '${vars.net}.10'}
machine:
  images: {v1.11.6: 111, v1.12.6: 112, v1.13.9: 113}
infrastructure:
  template: proxmox
  sourceNode: pve1
  bridge: vmbr0
  dnsServers: ['${vars.dns}']
  ipv4: {addresses: ['${vars.net}.20-${vars.net}.250'], gateway: '${vars.net}.1', prefix: 24}
";

const ENVIRONMENTS: [(&str, &str); 3] = [
    ("dev", "labels: {tier: bronze}\n"),
    ("staging", "labels: {tier: silver}\ncontrolPlane: {replicas: 3}\n"),
    (
        "prod",
        "labels: {tier: gold}\ncontrolPlane: {replicas: 3}\nworkers: {machine: {cores: 8, memory: 32Gi}}\npools: {general: {replicas: 5}}\n",
    ),
];

impl Repo {
    /// An inventory without layers, whose clusters have these settings and the usual versions.
    pub fn flat(clusters: &[(&str, &str)]) -> Self {
        let repo = Self::empty();
        repo.write("varve.yaml", "format: 1\nlayers: []\n").write(
            "defaults.yaml",
            "talos: {version: v1.11.6, configVersion: v1.11}\nkubernetes: {version: v1.33.7}\n",
        );
        for (name, settings) in clusters {
            repo.write(&format!("clusters/{name}.yaml"), settings);
        }
        repo
    }

    /// The preview of the work tree against the last commit.
    pub fn preview(&self) -> super::Run {
        self.varve(&["preview", "--base", "HEAD", "-o", "json"])
    }

    /// Cluster `PREFIX-N` stands in `clusters/PREFIX-N.yaml`. It is in environment N % 3, site N / 3 % 12 and
    /// customer N % 25. Every tenth is Seam's, every seventh has an autoscaled pool, and customer 7 locks Talos.
    pub fn generated(prefix: &str, clusters: usize) -> Self {
        let repo = Self::empty();
        repo.write("varve.yaml", "format: 1\nrollout: {waves: [{name: all, maxParallel: 100000}]}\n")
            .write("defaults.yaml", DEFAULTS)
            .write("providers/proxmox.yaml", PROVIDER);
        for number in 0..clusters {
            let ((environment, settings), site, customer) = (ENVIRONMENTS[number % 3], number / 3 % 12, number % 25);
            let extra = match customer {
                7 => "talos: {version: v1.11.6}\nlocked: [talos.version]\n",
                5 | 10 | 15 | 20 => "talos: {schematic: {extensions: {$append: [siderolabs/iscsi-tools]}}}\n",
                _ => "",
            };
            repo.write(&format!("environments/{environment}.yaml"), settings);
            repo.write(&format!("customers/k{customer}.yaml"), format!("labels: {{account: a{customer}}}\n{extra}"));
            repo.write(
                &format!("sites/s{site}.yaml"),
                format!("vars:\n  ntp: ntp.s{site}.example\n  dns: 127.0.53.{}\n", site + 1),
            );
            let layers = format!("environment: {environment}, customer: k{customer}, site: s{site}");
            let net = format!("127.{}.{}", 1 + number / 250, number % 250);
            let own = match (number % 10, number % 7) {
                (9, _) => format!(
                    "layers: {{{layers}}}\nbackend: seam\nseam: {{mode: import, role: tenant}}\nnetwork: {{endpoint: {net}.10}}\n"
                ),
                (_, 6) => format!(
                    "layers: {{{layers}, provider: proxmox}}\nvars: {{net: {net}}}\npools: {{batch: {{autoscale: {{min: 1, max: 10}}}}}}\n"
                ),
                _ => format!("layers: {{{layers}, provider: proxmox}}\nvars: {{net: {net}}}\n"),
            };
            repo.write(&format!("clusters/{prefix}-{number}.yaml"), own);
        }
        repo
    }
}
