//! Observes the fleet into a snapshot, asks the planner, and carries out what it says.

mod act;
pub mod addons;
pub mod backups;
pub mod commands;
mod external;
mod fleet;
mod images;
pub mod journal;
pub mod lease;
mod metrics;
mod observe;
mod passes;
mod raw;
pub mod sites;
pub mod steps;
pub mod store;
mod store_health;
mod takeover;
mod traffic;

pub use act::write::{FIELD_MANAGER, create, store_api};
pub use fleet::{Fleet, NotReady, Providers, Settings, State};
pub use images::{ImageStore, LoadedImage};
pub use observe::{
    credentials::{read_credentials, secret_files},
    nodes::summarise,
};
pub use raw::Raw;

/// A client error without the layers of wrapping that say nothing to a person.
pub fn describe(error: &kube::Error) -> String {
    if let kube::Error::Api(status) = error {
        return status.message.clone();
    }
    let causes =
        std::iter::successors(Some(error as &dyn std::error::Error), |cause| cause.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}

fn panicked() -> stockman_api::Fault {
    stockman_api::Fault::transient("the manager has failed at this; see its log")
}

fn fault(error: kube::Error) -> stockman_api::Fault {
    stockman_api::Fault::transient(describe(&error))
}

/// Treats "not found" as success, as a repeated deletion must.
fn gone<T>(result: kube::Result<T>) -> kube::Result<()> {
    match result {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        other => other.map(drop),
    }
}
