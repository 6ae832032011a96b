//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::forge::Forge;
use crate::kube::{Api, SYSTEM_NAMESPACE};
use crate::model::{Selector, Version};
use crate::source::{Access, Source};

const EXIT_CODES: &str = "Exit codes: 0 fine, 1 the answer is no, 2 the job could not be done.";

/// Keeps a fleet of Talos clusters equal to a layered inventory in git.
#[derive(Parser)]
#[command(name = "varve", version, after_help = EXIT_CODES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub shared: Shared,
}

#[derive(Subcommand)]
pub enum Command {
    /// Start an inventory with one cluster
    Init {
        /// Where to write it [default: --repo]
        folder: Option<PathBuf>,
    },
    /// Check the inventory
    Validate {
        /// Check objects against the CRDs in this folder [default: the inventory's crds/]
        #[arg(long, env = "VARVE_CRDS", value_name = "DIR")]
        crds: Option<PathBuf>,
    },
    /// Show where a cluster's values come from, or which clusters use a line
    Explain {
        #[arg(value_name = "CLUSTER|FILE:LINE")]
        target: String,
        /// Only this setting, such as talos.version or pools.general.machine
        #[arg(value_name = "PATH")]
        setting: Option<String>,
    },
    /// Show what a pull request changes, why, and what that does to machines
    Preview(PreviewArgs),
    /// Show the fleet as a table
    List {
        /// Layer names, label keys or paths in the spec, such as site,talos.version
        #[arg(long, value_delimiter = ',')]
        columns: Vec<String>,
    },
    /// Print clusters' objects, or their merged specs
    Render(RenderArgs),
    /// Compare git with the live objects, using only get and list
    Drift,
    /// Make one pass of the daemon's loop
    Apply {
        /// Have the server check every write, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Run the daemon
    Run {
        /// How often to fetch
        #[arg(long, env = "VARVE_INTERVAL", default_value = "30s", value_parser = interval)]
        interval: Duration,
        /// Watch and log, and write nothing at all
        #[arg(long, env = "VARVE_READ_ONLY")]
        read_only: bool,
    },
    /// Show the fleet as the daemon last recorded it
    Status {
        /// Show this cluster in detail
        cluster: Option<String>,
    },
    /// Write inventory files for clusters that already exist
    Import(ImportArgs),
    /// Take on clusters that varve did not create, if that disrupts no machine
    Adopt {
        #[arg(value_name = "CLUSTER")]
        clusters: Vec<String>,
        /// Only show the plan
        #[arg(long)]
        dry_run: bool,
    },
    /// Let go of clusters, and leave them running
    Forget {
        #[arg(value_name = "CLUSTER", required = true)]
        clusters: Vec<String>,
    },
    /// List the built-in templates, or copy one into the inventory
    #[command(subcommand)]
    Template(TemplateCommand),
    /// Write the JSON Schemas of inventory files, for editors
    Schemas {
        #[arg(long, value_name = "DIR", default_value = "schemas")]
        out: PathBuf,
    },
    /// Print varve's own CRDs, or save the management cluster's
    Crds {
        #[command(subcommand)]
        command: Option<CrdsCommand>,
    },
    /// Run a local management cluster with simulated controllers
    Sandbox(SandboxArgs),
    /// Run the example inventory in a sandbox, and push a change to it
    Demo {
        /// Exit once the change has arrived
        #[arg(long)]
        once: bool,
        /// Use the upstream CRDs in this folder instead of permissive stand-ins
        #[arg(long, value_name = "DIR")]
        crds: Option<PathBuf>,
    },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
pub enum CrdsCommand {
    /// Save the management cluster's CRD schemas into the inventory, for `validate` and `preview`
    Pull,
}

#[derive(Args)]
pub struct PreviewArgs {
    /// What the change will be merged into, such as origin/main
    #[arg(long, env = "VARVE_BASE", value_name = "REV")]
    pub base: String,
    /// Check objects against the CRDs in this folder [default: the inventory's crds/]
    #[arg(long, env = "VARVE_CRDS", value_name = "DIR")]
    pub crds: Option<PathBuf>,
    /// Keep one comment on the pull request up to date
    #[arg(long)]
    pub comment: bool,
    /// [default: from the CI's variables]
    #[arg(long, env = "VARVE_FORGE")]
    pub forge: Option<Forge>,
    /// The forge's API, such as https://git.example/api/v1
    #[arg(long, env = "VARVE_FORGE_URL", value_name = "URL")]
    pub forge_url: Option<String>,
    /// The repository on the forge
    #[arg(long, env = "VARVE_FORGE_REPO", value_name = "OWNER/NAME")]
    pub forge_repo: Option<String>,
    /// The pull request or merge request
    #[arg(long, env = "VARVE_PULL_REQUEST", value_name = "NUMBER")]
    pub pull_request: Option<u64>,
}

#[derive(Args)]
pub struct ImportArgs {
    /// [default: all]
    #[arg(value_name = "CLUSTER")]
    pub clusters: Vec<String>,
    /// Read manifests from this folder or file instead of the management cluster
    #[arg(long, value_name = "PATH")]
    pub from: Option<PathBuf>,
    /// The label that names a layer [default: a label called like the layer]
    #[arg(long, value_name = "LAYER=LABEL")]
    pub layer: Vec<String>,
    /// A YAML file that gives each cluster's layers, as NAME: {site: fra1}
    #[arg(long, value_name = "FILE")]
    pub mapping: Option<PathBuf>,
    /// The Talos version of clusters whose objects do not tell
    #[arg(long, value_name = "VERSION")]
    pub talos_version: Option<Version>,
    /// Import patches that seem to hold secrets, writing those to the inventory
    #[arg(long)]
    pub allow_plaintext_secrets: bool,
    /// Write nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Args)]
pub struct RenderArgs {
    /// [default: all]
    #[arg(value_name = "CLUSTER")]
    pub clusters: Vec<String>,
    /// Write one folder per cluster here instead of printing
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// The merged specs instead of the objects
    #[arg(long)]
    pub spec: bool,
}

#[derive(Subcommand)]
pub enum TemplateCommand {
    /// List the templates that clusters can use
    List,
    /// Copy built-in templates into templates/, where they replace the originals
    Export {
        /// [default: all]
        #[arg(value_name = "NAME")]
        names: Vec<String>,
    },
}

#[derive(Args)]
pub struct SandboxArgs {
    /// Keep the kubeconfig, data and logs here [default: a temporary folder]
    #[arg(long, value_name = "DIR")]
    pub dir: Option<PathBuf>,
    /// Use the upstream CRDs in this folder instead of permissive stand-ins
    #[arg(long, value_name = "DIR")]
    pub crds: Option<PathBuf>,
    /// How long a simulated rollout takes
    #[arg(long, default_value = "2s", value_parser = duration)]
    pub pace: Duration,
    /// Run only etcd and kube-apiserver
    #[arg(long)]
    pub no_controllers: bool,
    /// Stop when standard input closes, so as not to outlive a script
    #[arg(long)]
    pub until_eof: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
    Yaml,
    #[value(alias = "md")]
    Markdown,
    Html,
    Junit,
    /// Annotations for GitHub and Gitea Actions
    Github,
}

#[derive(Args)]
#[command(next_help_heading = "Shared options")]
pub struct Shared {
    /// The inventory's repository: a local path or a git URL
    #[arg(
        long,
        global = true,
        env = "VARVE_REPO",
        hide_env_values = true,
        default_value = ".",
        value_name = "PATH|URL"
    )]
    pub repo: String,
    /// A branch, tag or commit [default: a path's work tree, a URL's default branch]
    #[arg(long, global = true, env = "VARVE_REV")]
    pub rev: Option<String>,
    /// The inventory's folder within the repository
    #[arg(long, global = true, env = "VARVE_PATH", value_name = "SUBDIR")]
    pub path: Option<String>,
    /// Only clusters with this name, layer or label; repeat to narrow
    #[arg(long, global = true, env = "VARVE_SELECT", value_name = "KEY=VALUE")]
    pub select: Vec<String>,
    /// The management cluster's kubeconfig
    #[arg(long, global = true, env = "VARVE_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The context in it
    #[arg(long, global = true, env = "VARVE_CONTEXT")]
    context: Option<String>,
    /// Not every command has every format [default: text]
    #[arg(short, long, global = true, env = "VARVE_OUTPUT", value_name = "FORMAT")]
    output: Option<Format>,
    /// Lets tests share one API server. A management cluster has one fleet.
    #[arg(long, global = true, hide = true, env = "VARVE_SYSTEM_NAMESPACE", default_value = SYSTEM_NAMESPACE)]
    pub system_namespace: String,
    #[command(flatten)]
    git: GitArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Remote repositories")]
struct GitArgs {
    /// A file with an HTTPS token; or set VARVE_GIT_TOKEN
    #[arg(long, global = true, hide_short_help = true, env = "VARVE_GIT_TOKEN_FILE", value_name = "FILE")]
    git_token_file: Option<PathBuf>,
    /// The user name sent with the token
    #[arg(
        long,
        global = true,
        hide_short_help = true,
        env = "VARVE_GIT_USERNAME",
        default_value = "x-access-token",
        value_name = "NAME"
    )]
    git_username: String,
    /// PEM certificates to trust besides the system's
    #[arg(long, global = true, hide_short_help = true, env = "VARVE_GIT_CA_FILE", value_name = "FILE")]
    git_ca_file: Option<PathBuf>,
    /// An SSH private key
    #[arg(long, global = true, hide_short_help = true, env = "VARVE_SSH_KEY", value_name = "FILE")]
    ssh_key: Option<PathBuf>,
    /// The SSH host keys to accept; an unknown host is always refused
    #[arg(long, global = true, hide_short_help = true, env = "VARVE_SSH_KNOWN_HOSTS", value_name = "FILE")]
    ssh_known_hosts: Option<PathBuf>,
    /// Where remotes are cached; safe to delete [default: ~/.cache/varve]
    #[arg(long, global = true, hide_short_help = true, env = "VARVE_CACHE_DIR", value_name = "DIR")]
    cache_dir: Option<PathBuf>,
}

fn duration(text: &str) -> Result<Duration, String> {
    let parsed = text.parse::<jiff::SignedDuration>().ok().and_then(|duration| duration.try_into().ok());
    parsed
        .filter(|duration| *duration <= Duration::from_secs(86_400 * 365))
        .ok_or_else(|| "expected a duration like 30s or 5m".into())
}

fn interval(text: &str) -> Result<Duration, String> {
    duration(text).and_then(|interval| {
        if interval.as_millis() < 100 { Err("it must be at least 100ms".into()) } else { Ok(interval) }
    })
}

impl Shared {
    pub fn source(&self) -> Result<Source> {
        let git = &self.git;
        let user_cache = std::env::var_os("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(std::env::home_dir()?.join(".cache")));
        let access = Access {
            cache: git.cache_dir.clone().unwrap_or_else(|| user_cache.unwrap_or_else(std::env::temp_dir).join("varve")),
            username: git.git_username.clone(),
            token: std::env::var("VARVE_GIT_TOKEN").ok().filter(|token| !token.is_empty()),
            token_file: git.git_token_file.clone(),
            ca_file: git.git_ca_file.clone(),
            ssh_key: git.ssh_key.clone(),
            known_hosts: git.ssh_known_hosts.clone(),
        };
        Source::open(&self.repo, self.path.as_deref(), access)
    }

    pub fn selector(&self) -> Result<Selector> {
        Selector::parse(&self.select).map_err(|message| anyhow!(message))
    }

    pub async fn api(&self) -> Result<Api> {
        Api::connect(self.kubeconfig.as_deref(), self.context.as_deref()).await
    }

    /// The chosen format, if it is text or one of the command's `others`.
    pub fn format(&self, others: &[Format]) -> Result<Format> {
        match self.output.unwrap_or(Format::Text) {
            format if format == Format::Text || others.contains(&format) => Ok(format),
            _ => {
                let names: Vec<String> = others
                    .iter()
                    .filter_map(|format| Some(format.to_possible_value()?.get_name().to_owned()))
                    .collect();
                bail!("this command's formats are text, {}", names.join(", "))
            }
        }
    }
}
