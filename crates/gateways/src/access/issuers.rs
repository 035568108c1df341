//! Fetches and caches the signing keys of tenants' OpenID providers.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jsonwebtoken::{AlgorithmFamily, DecodingKey, jwk::Jwk};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use stockman_api::TenantIssuer;
use tokio::time::Instant;

use crate::failure::{Cause, Result};

/// So that a key which the provider has withdrawn stops working.
const REFRESH: Duration = Duration::from_secs(600);
/// While the provider does not answer, its keys are trusted for this long.
const LONGEST_TRUST: Duration = Duration::from_secs(3600);
/// Tokens that name unknown keys must not make the manager hammer the provider.
const BETWEEN_TRIES: Duration = Duration::from_secs(5);
const LARGEST_REPLY: usize = 1 << 20;

/// By issuer and certificate authority.
#[derive(Default)]
pub struct Issuers(Mutex<BTreeMap<(String, Option<String>), SharedKeys>>);

type SharedKeys = Arc<tokio::sync::Mutex<Keys>>;

#[derive(Default)]
struct Keys {
    keys: Vec<Jwk>,
    fetched: Option<Instant>,
    tried: Option<Instant>,
}

impl Issuers {
    /// Those with that id, or all of them for a token that names none.
    pub async fn keys(
        &self,
        provider: &TenantIssuer,
        id: Option<&String>,
    ) -> Result<Vec<DecodingKey>> {
        let place = (provider.issuer.clone(), provider.ca.clone());
        let shared = self.0.lock().entry(place).or_default().clone();
        let mut held = shared.lock().await;
        let within = |at: Option<Instant>, age| at.is_some_and(|at| at.elapsed() < age);
        let is_named = |key: &&Jwk| id.is_none() || key.common.key_id.as_ref() == id;
        let is_current =
            within(held.fetched, REFRESH) && held.keys.iter().any(|key| is_named(&key));
        if !is_current && !within(held.tried, BETWEEN_TRIES) {
            match fetch(provider).await {
                Ok(keys) => (held.keys, held.fetched) = (keys, Some(Instant::now())),
                Err(error) => {
                    tracing::warn!("cannot get the keys of {}: {error}", provider.issuer)
                }
            }
            held.tried = Some(Instant::now());
        }
        if !within(held.fetched, LONGEST_TRUST) {
            return Err(Cause::Unavailable.with("the token's issuer does not answer"));
        }
        let keys =
            held.keys.iter().filter(is_named).filter_map(|key| DecodingKey::from_jwk(key).ok());
        // Anyone can sign with a shared secret that has been published.
        Ok(keys.filter(|key| key.family() != AlgorithmFamily::Hmac).take(8).collect())
    }
}

/// Any of these is tried again after `BETWEEN_TRIES`, since the tenant may mend its provider.
#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    /// Only reqwest's debug form names the cause.
    #[error("{0:?}")]
    Request(#[from] reqwest::Error),
    #[error("its reply is not JSON: {0}")]
    NotJson(#[from] serde_json::Error),
    #[error("its reply is too large")]
    TooLarge,
    #[error("it calls itself {0}")]
    OtherIssuer(Value),
    #[error("it names no {0} with https")]
    NoEndpoint(&'static str),
}

impl FetchError {
    /// The provider works, and does not accept what it was sent.
    pub fn is_refusal(&self) -> bool {
        let Self::Request(error) = self else { return false };
        error.status().is_some_and(|status| matches!(status.as_u16(), 400 | 401))
    }
}

type Fetched<T> = std::result::Result<T, FetchError>;

/// What a provider says of itself.
pub struct Discovery {
    client: reqwest::Client,
    settings: Value,
}

impl Discovery {
    pub fn endpoint(&self, name: &'static str) -> Fetched<url::Url> {
        let url = self.settings[name].as_str().and_then(|text| text.parse::<url::Url>().ok());
        url.filter(|url| url.scheme() == "https").ok_or(FetchError::NoEndpoint(name))
    }

    pub fn offers_scope(&self, scope: &str) -> bool {
        self.settings["scopes_supported"].as_array().is_some_and(|all| all.contains(&scope.into()))
    }

    pub async fn exchange(&self, form: &[(&str, &str)]) -> Fetched<Value> {
        let body = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
        let request = self.client.post(self.endpoint("token_endpoint")?);
        json_from(request.header("content-type", "application/x-www-form-urlencoded").body(body))
            .await
    }
}

pub async fn discover(provider: &TenantIssuer) -> Fetched<Discovery> {
    let mut client = reqwest::Client::builder().https_only(true).timeout(Duration::from_secs(5));
    if let Some(ca) = &provider.ca {
        client = client.tls_certs_only(reqwest::Certificate::from_pem_bundle(ca.as_bytes())?);
    }
    let (client, issuer) = (client.build()?, provider.issuer.trim_end_matches('/'));
    let settings =
        json_from(client.get(format!("{issuer}/.well-known/openid-configuration"))).await?;
    if settings["issuer"] != provider.issuer {
        return Err(FetchError::OtherIssuer(settings["issuer"].clone()));
    }
    Ok(Discovery { client, settings })
}

async fn fetch(provider: &TenantIssuer) -> Fetched<Vec<Jwk>> {
    let found = discover(provider).await?;
    let set = json_from(found.client.get(found.endpoint("jwks_uri")?)).await?;
    // A key of a kind that is unknown here does not spoil the others.
    let keys = set["keys"].as_array().into_iter().flatten();
    Ok(keys.filter_map(|key| Jwk::deserialize(key).ok()).collect())
}

async fn json_from(request: reqwest::RequestBuilder) -> Fetched<Value> {
    let (mut reply, mut bytes) = (request.send().await?.error_for_status()?, Vec::new());
    while let Some(chunk) = reply.chunk().await? {
        bytes.extend(chunk);
        if bytes.len() > LARGEST_REPLY {
            return Err(FetchError::TooLarge);
        }
    }
    Ok(serde_json::from_slice(&bytes)?)
}
