mod fleet;
mod git_server;
mod gitea;
mod http;
mod process;
mod repo;
mod server;

pub use git_server::GitServer;
pub use gitea::Gitea;
pub use http::{loopback_identity, serve};
pub use process::{Background, Run, eventually, run, varve};
pub use repo::Repo;
pub use server::{Server, Site};
