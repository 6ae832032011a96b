mod fleet;
mod gate;
mod git_server;
mod gitea;
mod http;
mod keys;
mod process;
mod repo;
mod server;
mod vault;

pub use git_server::GitServer;
pub use gitea::Gitea;
pub use http::{loopback_identity, serve};
pub use keys::{AgeKey, run_with_input, tool};
pub use process::{Background, Run, eventually, run, varve};
pub use repo::Repo;
pub use server::{Server, Site};
pub use vault::Vault;
