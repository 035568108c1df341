//! Clusters and NodePools as both APIs and the console need them: found by outside names, versioned, and written
//! within the tenant's limits.

mod address;
mod limits;
mod offer;
mod records;
mod store;
mod stored;
mod templates;

pub use offer::Offer;

pub use address::{API_LABEL, Address, OriginApi, new_pool, outside_name};
pub use records::{OPERATION_KIND, Stamp, TenantRecord};
pub(crate) use store::ensure_unprotected;
pub use store::{Write, ensure_deletable};
pub use stored::{Standing, Stored};
