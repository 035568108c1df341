//! Who a request is from, and what they may do.

mod admission;
mod caller;
mod code_flow;
mod connections;
mod identify;
mod issuers;
mod jwt;
mod kubeconfigs;
mod limits;
mod oidc;
mod revocation;
mod sign_ins;
mod tokens;

pub use admission::Admission;
pub use caller::{Account, Caller, Guests, Principal};
pub use code_flow::Realm;
pub use connections::{Connection, Connections};
pub use issuers::Issuers;
pub use kubeconfigs::{KubeconfigRequest, NewKubeconfig};
pub use limits::{Bucket, InFlight, RateLimits, Turn};
pub use revocation::{Revocation, Revoked};
pub use sign_ins::Invitation;
pub use tokens::{NewToken, TokenRequest};
