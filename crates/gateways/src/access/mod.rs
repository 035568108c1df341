//! Who a request is from, and what they may do.

mod caller;
mod identify;
mod issuers;
mod jwt;
mod limits;
mod oidc;
mod operator;
mod tokens;

pub use caller::{Account, Caller, Guests, Principal};
pub use issuers::Issuers;
pub use limits::{Bucket, RateLimits};
pub use operator::Invitation;
pub use tokens::{NewToken, TokenRequest};
