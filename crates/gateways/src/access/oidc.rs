//! Tokens from a tenant's own OpenID Connect provider.

use std::{
    collections::BTreeMap,
    error::Error,
    sync::Arc,
    time::{Duration, Instant},
};

use jsonwebtoken::{AlgorithmFamily, DecodingKey, TokenData, Validation, jwk::Jwk};
use kube::ResourceExt;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use stockman_api::{Grant, Member, Tenant, TenantIssuer, validation};

use super::{Caller, refusal, strict};
use crate::{
    Gateway,
    failure::{Cause, Result},
};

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

impl Gateway {
    pub(super) async fn check_foreign(
        &self,
        token: &str,
        unchecked: &TokenData<Value>,
        wanted: Option<&str>,
    ) -> Result<Caller> {
        let (header, claims) = (&unchecked.header, &unchecked.claims);
        let trusts = |tenant: &&Tenant| {
            tenant.spec.oidc.as_ref().is_some_and(|own| claims["iss"] == own.issuer)
        };
        let fit = |tenant: &&Tenant| {
            let is_addressed =
                tenant.spec.oidc.iter().any(|own| holds(&claims["aud"], &own.client_id));
            (is_addressed, !grants(tenant, claims).is_empty(), wanted == Some(&tenant.name_any()))
        };
        let tenant = self.view.unscoped().tenants.values().filter(trusts).max_by_key(fit).cloned();
        let usable = tenant.filter(|tenant| validation::tenant(tenant).is_ok());
        let Some((provider, tenant)) = usable.and_then(|t| Some((t.spec.oidc.clone()?, t))) else {
            return Err(Cause::Unauthenticated.with("no tenant trusts the token's issuer"));
        };
        let rules = strict(Validation::new(header.alg), &provider.issuer, &provider.client_id);
        let mut checked =
            Err(Cause::Unauthenticated.with("its issuer does not list the token's key"));
        for key in self.issuers.keys(&provider, header.kid.as_ref()).await? {
            checked =
                checked.or(jsonwebtoken::decode::<Value>(token, &key, &rules).map_err(refusal));
        }
        let claims = checked?.claims;
        let grants = grants(&tenant, &claims);
        if grants.is_empty() {
            return Err(Cause::Forbidden.with("the token's subject and groups have no role here"));
        }
        let subject = format!("oidc:{}", claims["sub"].as_str().unwrap_or_default());
        Ok(Caller { tenant, subject, token: None, grants })
    }
}

/// A claim may be one text or a list of them.
fn holds(claim: &Value, text: &str) -> bool {
    claim == text || claim.as_array().is_some_and(|items| items.iter().any(|item| item == text))
}

fn grants(tenant: &Tenant, claims: &Value) -> Vec<Grant> {
    let Some(provider) = &tenant.spec.oidc else { return Vec::new() };
    let groups = &claims[provider.groups_claim.as_deref().unwrap_or("groups")];
    let applies = |member: &&Member| {
        member.subject.as_ref().is_some_and(|subject| claims["sub"] == **subject)
            || member.group.as_ref().is_some_and(|group| holds(groups, group))
    };
    provider.members.iter().filter(applies).map(|member| member.grant.clone()).collect()
}

impl Issuers {
    /// Those with that id, or all of them for a token that names none.
    async fn keys(&self, provider: &TenantIssuer, id: Option<&String>) -> Result<Vec<DecodingKey>> {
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
                    tracing::warn!("cannot get the keys of {}: {error:?}", provider.issuer)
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

type Fetched<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

async fn fetch(provider: &TenantIssuer) -> Fetched<Vec<Jwk>> {
    let mut client = reqwest::Client::builder().https_only(true).timeout(Duration::from_secs(5));
    if let Some(ca) = &provider.ca {
        client = client.tls_certs_only(reqwest::Certificate::from_pem_bundle(ca.as_bytes())?);
    }
    let (client, issuer) = (client.build()?, provider.issuer.trim_end_matches('/'));
    let settings = get(&client, &format!("{issuer}/.well-known/openid-configuration")).await?;
    if settings["issuer"] != provider.issuer {
        return Err(format!("it calls itself {}", settings["issuer"]).into());
    }
    let set = get(&client, settings["jwks_uri"].as_str().ok_or("it names no jwks_uri")?).await?;
    // A key of a kind that is unknown here does not spoil the others.
    let keys = set["keys"].as_array().into_iter().flatten();
    Ok(keys.filter_map(|key| Jwk::deserialize(key).ok()).collect())
}

async fn get(client: &reqwest::Client, url: &str) -> Fetched<Value> {
    let (mut reply, mut bytes) = (client.get(url).send().await?.error_for_status()?, Vec::new());
    while let Some(chunk) = reply.chunk().await? {
        bytes.extend(chunk);
        if bytes.len() > LARGEST_REPLY {
            return Err("its reply is too large".into());
        }
    }
    Ok(serde_json::from_slice(&bytes)?)
}
