//! Who is behind a command, and with which of the store's three roles.
//!
//! A person shows the manager the credential that they show the store, so revoking it ends both.

use axum::{
    extract::{Request, State},
    http::{HeaderMap, header},
    middleware::Next,
    response::Response,
};
use jiff::Timestamp;
use k8s_openapi::api::{
    authentication::v1::{TokenReview, UserInfo},
    authorization::v1::SubjectAccessReview,
};
use kube::{Api, Client};
use serde_json::{Value, from_value, json};
use stockman_api::{AccessRole, Opens, keys};
use stockman_pki::ManagerCredentials;
use stockman_planner::Snapshot;

use crate::{
    peer::{Peer, Unverified},
    refusal::Refusal,
    server::{Server, Shared},
    tls,
};

/// Anyone may send a token, and each costs the store up to four requests.
const REVIEWS_PER_SECOND: u32 = 20;

#[derive(Clone, Debug, PartialEq)]
pub struct Person {
    /// As the audit log has it.
    pub subject: String,
    pub role: AccessRole,
}

impl Person {
    fn named(user: &str, role: AccessRole) -> Self {
        Self { subject: format!("operator:{user}"), role }
    }
}

/// Adds the [`Person`] to a request that has one.
pub async fn identify(
    State(server): Shared,
    mut request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let holder = request.extensions().get::<Peer>().and_then(|peer| peer.0.clone());
    let holder =
        holder.filter(|own| own.group.as_deref() == Some(ManagerCredentials::OPERATOR_GROUP));
    let person = match (holder, request.extensions().get::<Unverified>()) {
        (Some(holder), _) => Some(Person { subject: holder.user, role: AccessRole::Admin }),
        (None, Some(Unverified(Some(chain)))) => by_kubeconfig(&server.view.unscoped(), chain),
        (None, Some(Unverified(None))) => by_token(&server, request.headers().clone()).await?,
        (None, None) => None,
    };
    if let Some(person) = person {
        request.extensions_mut().insert(person);
    }
    Ok(next.run(request).await)
}

/// The state is the least role that the routes behind this need.
pub async fn require(
    State(least): State<AccessRole>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    match request.extensions().get::<Person>().map(|person| person.role) {
        Some(role) if role >= least => Ok(next.run(request).await),
        Some(role) => Err(Refusal::forbidden(format!(
            "this needs the role {}, and the kubeconfig has the role {}",
            least.name(),
            role.name()
        ))),
        None => Err(Refusal::forbidden("this needs a kubeconfig of the store that still works")),
    }
}

fn by_kubeconfig(fleet: &Snapshot, chain: &tls::Chain) -> Option<Person> {
    let record = fleet.issued.get(&stockman_pki::issuer_name(chain.first()?)?)?;
    let spec = &record.spec;
    let works = spec.opens == Opens::Store
        && spec.expires.0 > Timestamp::now()
        && record.metadata.deletion_timestamp.is_none()
        && tls::is_signed_by(chain, &spec.verifier);
    works.then(|| Person::named(&spec.user, spec.role))
}

/// For a store that is another cluster, whose people and service accounts only it knows.
async fn by_token(server: &Server, headers: HeaderMap) -> Result<Option<Person>, Refusal> {
    let sent = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let Some(token) = sent.and_then(|value| value.strip_prefix("Bearer ")) else { return Ok(None) };
    if !server.token_reviews.lock().take(REVIEWS_PER_SECOND) {
        return Err(Refusal::unavailable("too many tokens are being checked; try again"));
    }
    let reviewed = review(&server.view.store, token).await;
    reviewed.map_err(|_| Refusal::unavailable("the store cannot check the token"))
}

async fn review(store: &Client, token: &str) -> kube::Result<Option<Person>> {
    let asked =
        from_value(json!({ "spec": { "token": token } })).map_err(kube::Error::SerdeError)?;
    let answer = Api::<TokenReview>::all(store.clone()).create(&Default::default(), &asked).await?;
    let known = answer.status.filter(|status| status.authenticated == Some(true));
    let Some(user) = known.and_then(|status| status.user) else { return Ok(None) };
    // Whoever may read that Secret has every key already.
    let secrets =
        json!({ "verb": "get", "resource": "secrets", "namespace": keys::SYSTEM_NAMESPACE });
    let clusters = |verb| json!({ "verb": verb, "resource": "clusters", "group": "stockman.dev" });
    let signs = [
        (AccessRole::Admin, secrets),
        (AccessRole::Edit, clusters("patch")),
        (AccessRole::View, clusters("list")),
    ];
    for (role, right) in signs {
        if may(store, &user, right).await? {
            return Ok(Some(Person::named(user.username.as_deref().unwrap_or_default(), role)));
        }
    }
    Ok(None)
}

async fn may(store: &Client, user: &UserInfo, right: Value) -> kube::Result<bool> {
    let spec = json!({
        "user": user.username, "uid": user.uid, "groups": user.groups, "extra": user.extra,
        "resourceAttributes": right,
    });
    let asked = from_value(json!({ "spec": spec })).map_err(kube::Error::SerdeError)?;
    let reviews = Api::<SubjectAccessReview>::all(store.clone());
    Ok(reviews.create(&Default::default(), &asked).await?.status.is_some_and(|own| own.allowed))
}
