//! Tells the manager's own tokens from those of a tenant's OpenID provider.

use axum::http::HeaderMap;
use jsonwebtoken::dangerous::insecure_decode;
use serde_json::Value;

use super::{
    caller::Caller,
    jwt::{bearer, refusal},
};
use crate::{
    failure::{Cause, Result},
    gateway::Gateway,
};

impl Gateway {
    /// `wanted` picks among tenants that share an OpenID provider.
    pub(crate) async fn identify(
        &self,
        headers: &HeaderMap,
        wanted: Option<&str>,
    ) -> Result<Caller> {
        let missing =
            || Cause::Unauthenticated.with("send a token, as `Authorization: Bearer TOKEN`");
        let token = bearer(headers).ok_or_else(missing)?;
        // Until the signature is checked, this only says whose key to check it with.
        let unchecked = insecure_decode::<Value>(token).map_err(refusal)?;
        if unchecked.claims["iss"] == self.own_issuer() {
            self.check_own(token)
        } else {
            self.check_foreign(token, &unchecked, wanted).await
        }
    }
}
