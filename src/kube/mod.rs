//! The management cluster's API server.

mod api;
mod crds;
mod lease;
mod observer;
mod records;

pub use api::{Api, ApiError, Patch};
pub use crds::{definitions, install};
pub use lease::{HeldByDaemon, Lease, Patience, Tenure};
pub use observer::Observer;
pub use records::{RecordStore, SYSTEM_NAMESPACE};
