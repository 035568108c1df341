//! Who a request is from, and what they may do.

mod caller;
mod identify;
mod issuers;
mod jwt;
mod kubeconfigs;
mod limits;
mod oidc;
mod operator;
mod revocation;
mod tokens;

pub use caller::{Account, Caller, Guests, Principal};
pub use issuers::Issuers;
pub use kubeconfigs::{KubeconfigRequest, NewKubeconfig};
pub use limits::{Bucket, RateLimits};
pub use operator::Invitation;
pub use revocation::{Revocation, Revoked};
pub use tokens::{NewToken, TokenRequest};
