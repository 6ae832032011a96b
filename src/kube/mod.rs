//! The management cluster's API server.

mod api;
mod connect;
mod crds;
mod examine;
mod identity;
mod lease;
mod observer;
mod records;
mod stored;

pub use api::{Api, ApiError, Patch};
pub use connect::Connection;
pub use crds::{definitions, install};
pub use examine::ServiceAccount;
pub use identity::{Permission, Verdict};
pub use lease::{AcquireMode, HeldByDaemon, Lease, LeaseGuard};
pub use observer::{ChangeSet, Observer};
pub use records::{RecordStore, SYSTEM_NAMESPACE};
