//! Who a request is from, and what they may do.

mod admission;
mod caller;
mod connections;
mod identify;
mod issuers;
mod jwt;
mod kubeconfigs;
mod limits;
mod oidc;
mod operator;
mod revocation;
mod tokens;

pub use admission::Admission;
pub use caller::{Account, Caller, Guests, Principal};
pub use connections::{Connection, Connections};
pub use issuers::Issuers;
pub use kubeconfigs::{KubeconfigRequest, NewKubeconfig};
pub use limits::{Bucket, InFlight, RateLimits, Turn};
pub use operator::Invitation;
pub use revocation::{Revocation, Revoked};
pub use tokens::{NewToken, TokenRequest};
