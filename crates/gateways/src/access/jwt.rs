//! The rules that hold for every kind of token.

use axum::http::{HeaderMap, header};
use jiff::Timestamp;
use jsonwebtoken::{Validation, errors::ErrorKind};
use stockman_api::Digest;

use crate::failure::{Cause, Failure};

pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

pub fn strict(mut rules: Validation, issuer: &str, audience: &str) -> Validation {
    rules.set_issuer(&[issuer]);
    rules.set_audience(&[audience]);
    rules.set_required_spec_claims(&["iss", "aud", "sub", "exp"]);
    rules.validate_nbf = true;
    rules
}

/// A token whose checksum is on record needs no key, so it outlives a rotation, and nobody who has a
/// key can make another with its id.
pub fn check_recorded(token: &str, checksum: &str, expires: Timestamp) -> Result<(), Failure> {
    if Digest::of(token).to_string() != checksum {
        return Err(refusal(ErrorKind::InvalidSignature.into()));
    }
    if expires <= Timestamp::now() {
        return Err(refusal(ErrorKind::ExpiredSignature.into()));
    }
    Ok(())
}

pub fn refusal(error: jsonwebtoken::errors::Error) -> Failure {
    Cause::Unauthenticated.with(match error.kind() {
        ErrorKind::ExpiredSignature => "the token has expired",
        ErrorKind::ImmatureSignature => "the token is not valid yet",
        ErrorKind::InvalidAudience => "the token is for another audience",
        _ => "the token is not valid",
    })
}
